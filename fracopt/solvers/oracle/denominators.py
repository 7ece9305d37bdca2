"""Check that no denominator vanishes on the set, and make them all positive."""

import math
from typing import TypeVar, cast

import numpy as np

from fracopt.core.arrays import Array, dense
from fracopt.core.checks import check_affordable
from fracopt.core.errors import DenominatorError
from fracopt.core.objective import Composite
from fracopt.core.ratios import Ratios
from fracopt.solvers.oracle.pool import Pool

#: A denominator below this share of the terms that sum to it is zero but for rounding.
VANISHING = 1e-12
#: A floor above this share of those terms is far above its own rounding.
EVIDENT = 1e-3
#: A heuristic proves no floor. It is asked about each denominator only if there are so few.
MAX_PROBES = 100

ObjectiveT = TypeVar("ObjectiveT", bound=Composite)


def positive_denominators(
    f: ObjectiveT, pool: Pool, what: str = "ratio"
) -> tuple[ObjectiveT, Array]:
    """Return the same function with positive denominators, and a proven floor under each.

    This costs one oracle call for each denominator that is not constant. The floor is 0 where the
    oracle proves nothing. A heuristic can miss a zero, so all later atoms are checked too.
    """
    if not isinstance(f, Ratios):
        return f, np.zeros(0)
    first = pool.any_atom()
    signs = np.where(f.denominators(pool.points[first]) < 0, -1.0, 1.0)
    numerators, denominators = f.numerators.scaled(signs), f.denominators.scaled(signs)
    sizes = denominators.absolute()

    def check(point: Array) -> None:
        values, rounding = denominators(point), VANISHING * sizes(np.abs(point))
        if (values <= rounding).any():
            ratio = int(np.argmax(values <= rounding))
            fault = "changes sign" if values[ratio] < -rounding[ratio] else "reaches zero"
            raise DenominatorError(
                f"The denominator of {what} {ratio} {fault} on the feasible set. "
                "Shrink the set so that it keeps one sign."
            )

    for point in pool.points:
        check(point)
    pool.checks.append(check)
    floors = denominators.offset.copy()
    varying = np.flatnonzero(denominators.magnitudes())
    if engine := pool.oracle.large():  # the variables' ranges may prove a floor without a solve
        low = denominators.enclose(engine.program.ranges)[0]
        evident = low > EVIDENT * sizes(np.abs(pool.points[first]))
        floors[evident], varying = low[evident] * (1 - EVIDENT), varying[~evident[varying]]
    if varying.size and not (pool.heuristic and varying.size > MAX_PROBES):
        rows = denominators[varying].matrix
        check_affordable("The denominators", math.prod(rows.shape), "Use fewer ratios.")
        floors[varying] -= pool.bounds(-dense(rows))
    return cast(ObjectiveT, f.with_parts(numerators, denominators)), np.maximum(floors, 0.0)
