"""BEAM-F's search: Algorithm 1 from given starts, with the paper's optional regularizer."""

from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from fracopt.core.biconcave import Biconcave
from fracopt.core.objective import Composite, Objective
from fracopt.core.oracle import OracleAnswer
from fracopt.core.problem import as_objective
from fracopt.core.ratios import SumOfRatios
from fracopt.solvers.multistart import multistart
from fracopt.solvers.oracle.alternating import alternate, benson_form
from fracopt.solvers.oracle.denominators import positive_denominators
from fracopt.solvers.oracle.frank_wolfe import ascend
from fracopt.solvers.oracle.pool import Pool
from fracopt.solvers.oracle.problem import OracleProblem
from fracopt.solvers.oracle.search import OracleSearch
from fracopt.solvers.oracle.steps import Variant
from fracopt.solvers.stops import OUT_OF_ITERATIONS, StopReason


@dataclass(frozen=True, eq=False, kw_only=True)
class BeamProblem(OracleProblem):
    """It maximizes ``regularized(ratios, regularization)``."""

    ratios: SumOfRatios
    regularization: float
    starts: list[OracleAnswer]


def from_given_starts(search: OracleSearch) -> StopReason:
    problem, pool = cast(BeamProblem, search.problem), search.pool
    starts = [pool.add(start.point, start.witness) for start in problem.starts]
    search.count_calls(len(starts))
    form = _RegularizedForm(_biconcave(problem.ratios, pool), problem.regularization)
    variant, tol = cast(Variant, search.options.variant), search.options.absolute_tolerance
    reason = multistart(
        search, map(pool.atom, starts), partial(alternate, search, form, variant, min_gain=tol)
    )
    if pool.heuristic or reason is not OUT_OF_ITERATIONS:
        return reason
    # Toward an optimum inside a face, plain Frank-Wolfe steps zigzag without end.
    return ascend(search, "corrective", search.weights, len(starts))


def regularized(f: Composite, strength: float) -> Composite:
    """Return ``f(x) - strength / 2 * ||x||^2``."""
    if not strength:
        return f
    penalized = Objective(
        lambda x: f(x) - strength / 2 * np.vdot(x, x), lambda x: f.gradient(x) - strength * x
    )
    return as_objective(penalized, f.shape)


def _biconcave(f: SumOfRatios, pool: Pool) -> Biconcave:
    """Return Benson's form, with a shift only if some numerator can be negative."""
    signed = f.numerators.scaled(np.sign(f.weights))
    if signed.matrix.min() >= 0 and signed.offset.min() >= 0:
        return Biconcave(f)
    return benson_form(positive_denominators(f, pool)[0], pool)


class _RegularizedForm(Biconcave):
    def __init__(self, form: Biconcave, strength: float) -> None:
        super().__init__(form.f, shift=form.shift)
        self.strength = strength

    def concave(self, u: ArrayLike) -> Composite:
        return regularized(super().concave(u), self.strength)
