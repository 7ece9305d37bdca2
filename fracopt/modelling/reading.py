"""Read a cvxpy problem as a `RatioProgram`, or say what keeps it outside the class."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from fracopt.core.ratios import ratio_ends
from fracopt.modelling.constraints import are_positive, convex_region
from fracopt.modelling.outer import OuterFunction
from fracopt.modelling.spellings import standard, with_convex_ratios
from fracopt.modelling.split import Ratio, Split
from fracopt.modelling.terms import compile_terms
from fracopt.sets.compilation import claim_ids
from fracopt.solvers.conic.assembly import assemble, needed
from fracopt.solvers.conic.problem import Outer, RatioProgram
from fracopt.solvers.conic.terms import RatioTerms


def read(
    variables: Sequence[cp.Variable],
    objective: cp.Expression,
    sign: float,
    constraints: Sequence[cp.Constraint],
) -> RatioProgram:
    """Read the problem that maximizes ``sign * objective``. Its x is the variables' entries."""
    claim_ids([objective, *constraints])
    region = convex_region(variables, [standard(c) for c in constraints])
    split = _split(variables, standard(objective), sign, region.constraints)
    function = OuterFunction(split, sign)
    if not function.directions.any():  # every weight is 0
        split = Split(cp.Constant(sign * function.offset))
        function = OuterFunction(split, sign)
    terms = compile_terms(variables, region.constraints, [*split.ratios, *region.guards])
    terms.make_denominators_positive(needed(terms, function.directions))
    _check_arguments(function, terms)

    def outer(hypograph: bool) -> Outer:
        if hypograph:
            function.forgo_levels()
        return function.increasing()

    return assemble(terms, function.directions, outer)


def _check_arguments(function: OuterFunction, terms: RatioTerms) -> None:
    """Prove the signs on which the outer function's monotonicity rests."""
    if not function.assumed:
        return
    used, size = np.flatnonzero(function.directions), function.size
    for index in used[(terms.bounds[0, used] < 0) & (terms.sides[used] >= 0)]:
        terms.is_nonnegative(index)
    n, d = terms.bounds[:, :size], terms.bounds[:, terms.count :][:, :size]
    function.check_arguments(ratio_ends(n, d))


def _split(variables: Sequence[Any], objective: Any, sign: float, region: list[Any]) -> Split:
    """Split the objective, with the ratios that are convex functions written as such."""
    convex, denominators = with_convex_ratios(objective)
    suffices = denominators and (sign * convex).is_concave()
    if suffices and are_positive(variables, region, denominators):
        return Split(convex)
    split, denominators = Split(objective), []
    for number, ratio in enumerate(split.ratios):
        (top, above), (bottom, below) = map(with_convex_ratios, ratio[1:3])
        split.ratios[number] = Ratio(ratio.stated, top, bottom, ratio.variable)
        denominators += above + below
    if denominators and not are_positive(variables, region, denominators):
        return Split(objective)
    return split
