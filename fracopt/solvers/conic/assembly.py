"""Build a `RatioProgram` from its terms, and refuse ratios that it could not state exactly."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fracopt.core.arrays import Array, Mask
from fracopt.core.errors import Unsupported
from fracopt.solvers.conic.attainment import check_pole
from fracopt.solvers.conic.homogeneous import is_unbounded
from fracopt.solvers.conic.problem import Outer, RatioProgram
from fracopt.solvers.conic.terms import RatioTerms


def needed(terms: RatioTerms, directions: Array) -> Mask:
    """Mark the ratios that must be defined: those that count in the objective, and constraints'."""
    return np.append(directions != 0, np.ones(terms.count - len(directions), bool))


def assemble(terms: RatioTerms, directions: Array, outer: Callable[[bool], Outer]) -> RatioProgram:
    """Return the problem that maximizes a function of ratios, whose denominators are positive.

    Parameters
    ----------
    terms
        The objective's ratios, and then any of the constraints' whose denominators may vanish.
    directions
        For each ratio of the objective: 1 if the function rises with it, -1 if it falls, else 0.
    outer
        Returns the function of the ratios that count, each times its direction. Its argument says
        whether it must have a hypograph.
    """
    used, count = np.flatnonzero(directions), terms.count
    signs = np.ones(2 * count)
    signs[used] = directions[used]
    terms.flip(signs)
    for index in used.tolist():
        _check_curvature(terms, index, maximized=directions[index] > 0)
    vanishing = np.flatnonzero(needed(terms, directions) & (terms.bounds[0, count:] == 0))
    both, below = np.array([used, count + used]), count + vanishing

    def true_terms(x: Array) -> Array:
        every = terms(x)  # where a constraint's ratio is undefined, so are the objective's
        return np.asarray(every[both] * (every[below] > 0).all())

    # An epigraph variable can be positive where its denominator is not. A numerator then shows it.
    watched = vanishing[(terms.sides[below] <= 0) | np.isin(vanishing, used)]
    problem = RatioProgram(
        engine=terms.engine,
        x=terms.x,
        s=terms.maps[both[0]],
        t=terms.maps[both[1]],
        t_side=terms.sides[both[1]],
        bounds=terms.bounds[:, both],
        true_terms=true_terms,
        signs=directions[used],
        outer=outer(False),
        name=lambda index: terms.name(used[index]),
        vanishing=terms.maps[watched + count * (terms.sides[count + watched] <= 0)],
        vanishing_name=lambda index: f"the denominator of {terms.name(watched[index])}",
        condition=terms.condition,
        integer=terms.integer,
    )
    if terms.integer is None:
        for index, zero in terms.zeros.items():
            if index - count in used:
                check_pole(problem, problem.stated(zero), f"the denominator of {terms.name(index)}")
    elif problem.program.cones.size or len(vanishing) or is_unbounded(problem):
        return replace(problem, outer=outer(True))  # an integer solver could not take its levels
    return problem


def _check_curvature(terms: RatioTerms, index: int, *, maximized: bool) -> None:
    """Refuse a ratio whose hypograph and epigraph variables would not be tight at the optimum."""
    below = terms.count + index
    aim = "maximized" if maximized else "minimized"
    good, bad = ("concave", "convex") if maximized else ("convex", "concave")
    constant = not terms.sides[below] and not terms.maps[below].magnitudes().any()
    if constant and terms.sides[index] > 0:
        raise Unsupported(f"{terms.name(index)} is {bad}, but a term that is {aim} must be {good}.")
    low, high = terms.bounds[:, index]
    if terms.sides[below] < 0 and high > 0 and terms.sides[index] <= 0:
        # The hypograph variable of a denominator serves only a ratio that is never positive.
        flip = np.where(np.arange(2 * terms.count) == index, -1.0, 1.0)
        terms.flip(flip)
        terms.is_nonnegative(index)
        terms.flip(flip)
        high = terms.bounds[1, index]
    if (
        terms.sides[index] > 0
        or (terms.sides[below] < 0 < high)
        or (terms.sides[below] > 0 > low and high <= 0)
    ):
        raise Unsupported(
            f"{terms.name(index)} is {terms.curvature(index)} over {terms.curvature(below)}. A "
            f"ratio that is {aim} must be {good} over {bad}, with a numerator that is not negative "
            "unless the denominator is affine."
        )
