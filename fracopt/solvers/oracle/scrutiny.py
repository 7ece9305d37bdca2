"""A last look at a solver's point, on the user's own data: what rounding can have done to it."""

import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import EPSILON, Array
from fracopt.core.objective import Composite
from fracopt.core.problem import RATIOS, Problem, is_linear, kind_of
from fracopt.sets.program import FEASIBILITY

#: Numbers that differ, or cancel, by more than this factor are worth naming.
ILL_SCALED = 1e6


def evaluation_noise(f: Composite, x: Array) -> float:
    """Return by how much rounding in the objective's affine terms can move its value at x."""
    if f.user_defined or f.problem_kind:
        return 0.0
    slopes = np.abs(f.outer_gradient(f.terms(x)))
    return EPSILON * float(np.where(slopes < np.inf, slopes, 0.0) @ f.terms.absolute()(np.abs(x)))


def relative_misses(rows: Affine, x: Array) -> Array:
    """Return by what share of its terms at x each of ``rows(x) >= 0`` is broken."""
    return -rows(x) / np.maximum(rows.absolute()(np.abs(x)), np.finfo(float).tiny)


def broken_constraint(problem: Problem, x: Array) -> str:
    """Name a linear constraint that x misses by more than the solvers' tolerance, if any."""
    for index, condition in enumerate(problem.conditions):
        if is_linear(condition):
            f = condition.quantity
            signs = np.where(f.denominators(x) < 0, -1.0, 1.0)
            f = f.with_parts(f.numerators.scaled(signs), f.denominators.scaled(signs))
            miss = relative_misses(f.slack_rows(condition.sign, condition.level), x).max()
            if miss > 10 * FEASIBILITY:
                return f"Constraint {index} is ill-scaled, and missed by {miss:.0e} of its terms."
    return ""


def ill_scaled_ratio(f: Composite, x: Array, points: Array) -> str:
    """Name the ratio that cancels most at x, or whose denominator varies most over the points."""
    if kind_of(f) not in RATIOS:
        return ""
    outcomes, count = f.terms(x), len(f.terms) // 2
    denominators = np.abs(f.terms(points)[:, count:])
    cancelled = f.terms.absolute()(np.abs(x)) / np.where(outcomes == 0, np.inf, np.abs(outcomes))
    faults = {
        "the numerator of ratio {} cancels to 1 part in {:.0e}": cancelled[:count],
        "the denominator of ratio {} cancels to 1 part in {:.0e}": cancelled[count:],
        "the denominator of ratio {} varies by a factor of {:.0e}": denominators.max(axis=0)
        / denominators.min(axis=0),
        "ratio {} is as large as {:.0e}": np.abs(outcomes[:count] / outcomes[count:]),
    }
    fault, sizes = max(faults.items(), key=lambda item: item[1].max())
    return fault.format(sizes.argmax(), sizes.max()) if sizes.max() > ILL_SCALED else ""
