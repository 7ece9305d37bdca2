"""Constraints that hold ratios, restated so that cvxpy's rules show them to be convex."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality, NonNeg, Zero

from fracopt.core.errors import EmptySetError
from fracopt.modelling.levels import Entangled, levels
from fracopt.modelling.spellings import curvature, flat, shown, with_convex_ratios
from fracopt.modelling.split import Ratio, Split
from fracopt.modelling.terms import compile_terms
from fracopt.solvers.conic.terms import RatioTerms

#: The values that each kind of constraint allows its expression.
ALLOWED = {
    Inequality: (-np.inf, 0.0),
    NonNeg: (0.0, np.inf),
    Equality: (0.0, 0.0),
    Zero: (0.0, 0.0),
}


class Region(NamedTuple):
    """Convex constraints, and the denominators in them that must be kept from zero."""

    constraints: list[Any]
    guards: list[Ratio]


def convex_region(variables: Sequence[Any], constraints: Sequence[Any]) -> Region:
    """Multiply each ratio out, or write it as a convex function."""
    convex = [constraint for constraint in constraints if constraint.is_dcp()]
    region, pending = Region([*convex], []), []
    for constraint in constraints:
        if constraint.is_dcp():
            continue
        try:
            pending.append((constraint, *_demands(constraint)))
        except Entangled:
            restated, denominators = with_convex_ratios(constraint)
            if not (restated.is_dcp() and are_positive(variables, convex, denominators)):
                raise ValueError(_outside_class(constraint)) from None
            region.constraints.append(restated)
    if not pending:
        return region
    ratios = [ratio for _, own, _ in pending for ratio in own]
    terms, ends = compile_terms(variables, convex, ratios), np.hstack([each[2] for each in pending])
    terms.make_denominators_positive(np.isfinite(ends).any(axis=0))
    start = 0
    for constraint, own, _ in pending:
        for ratio in own:
            entries = slice(start, start := start + ratio.stated.size)
            region.constraints.extend(
                _multiplied_out(constraint, ratio, terms, entries, ends[:, entries])
            )
            if terms.integer is not None or not terms.bounds[0, terms.count :][entries].all():
                region.guards.append(ratio)
    return region


def are_positive(variables: Sequence[Any], constraints: Sequence[Any], each: list[Any]) -> bool:
    """Whether these denominators are positive on the set. It is an error if one changes sign."""
    one = cp.Constant(1.0)
    terms = compile_terms(variables, constraints, [Ratio(one / d, one, d, None) for d in each])
    terms.make_denominators_positive(np.ones(terms.count, bool))
    return bool((terms.signs > 0).all())


def _demands(constraint: Any) -> tuple[list[Ratio], Any]:
    """Return a constraint's ratios, and the ends between which each of their entries must lie."""
    if type(constraint) not in ALLOWED:
        raise Entangled
    split = Split(constraint.expr)
    ends = levels(split.outer, split.variables, *ALLOWED[type(constraint)])
    if ends is None:
        raise EmptySetError(f"The set is empty: no point meets {shown(constraint)}.")
    if not all(r.numerator.is_dcp() and r.denominator.is_dcp() for r in split.ratios):
        raise Entangled
    return split.ratios, ends


def _multiplied_out(
    constraint: Any, ratio: Ratio, terms: RatioTerms, entries: slice, ends: Any
) -> list[Any]:
    signs = terms.signs[entries]
    n, d = (flat(side + np.zeros(ratio.stated.shape)) for side in ratio[1:3])
    rows, exact = [], ends[0] == ends[1]
    for end, direction in (ends[0], 1.0), (ends[1], -1.0):
        # A floor of 0 or less on a ratio that is never negative asks nothing.
        least = np.sort(direction * terms.bounds[:, entries], axis=0)[0]
        asked = np.isfinite(end) & ~((least >= 0) & (direction * end <= 0))
        if n.is_affine() and d.is_affine():
            asked = np.where(exact, direction > 0, asked)
        factors = direction * signs
        kinds = np.where(asked, 9 * factors + 3 * np.sign(end) + exact, np.nan)
        for kind in np.unique(kinds[asked]):  # cvxpy knows a vector's sign only if it has just one
            at = np.flatnonzero(kinds == kind)
            slack = factors[at[0]] * n[at] - cp.multiply(factors[at] * end[at], d[at])
            if not slack.is_concave():
                raise ValueError(_not_convex(constraint, ratio, direction))
            rows.append(slack == 0 if exact[at[0]] and slack.is_affine() else slack >= 0)
    return rows


def _not_convex(constraint: Any, ratio: Ratio, direction: float) -> str:
    bound, need = (
        ("floor", "concave over convex") if direction > 0 else ("cap", "convex over concave")
    )
    if ratio.denominator.is_constant():
        return _outside_class(constraint)
    return (
        f"The constraint {shown(constraint)} is not convex. It puts a {bound} on "
        f"{shown(ratio.stated)}, which is {curvature(ratio.numerator)} over "
        f"{curvature(ratio.denominator)}. A {bound} needs {need}, and a level that is not negative "
        "unless the denominator is affine."
    )


def _outside_class(constraint: Any) -> str:
    sides = ", and ".join(f"{shown(side)} is {curvature(side)}" for side in constraint.args)
    return (
        f"The constraint {shown(constraint)} is not known to be convex: {sides}. It must follow "
        "cvxpy's DCP rules, or compare each ratio with a constant. A sum of ratios can only be the "
        "objective. To maximize a floor under several ratios, make their cp.min the objective."
    )
