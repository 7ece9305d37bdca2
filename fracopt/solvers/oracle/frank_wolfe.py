"""The Frank-Wolfe method."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fracopt.core.arrays import Array
from fracopt.core.checks import check_choice
from fracopt.core.mixture import Mixture
from fracopt.core.objective import Composite, is_concave
from fracopt.core.oracle import Oracle
from fracopt.core.result import HEURISTIC_STALL, Result, Status
from fracopt.solvers.oracle.denominators import positive_denominators
from fracopt.solvers.oracle.multistart import multistart, starts
from fracopt.solvers.oracle.pool import Pool
from fracopt.solvers.oracle.steps import STEPS, Variant, finite_slopes
from fracopt.solvers.search import OUT_OF_ITERATIONS, Callback, Search, Solver, StopReason

#: Stored atoms are re-optimized to this share of the tolerance, so that what remains of the gap
#: is the oracle's doing.
INNER_PRECISION = 0.01
#: A gap below this share of the terms that sum to it is rounding.
CANCELLATION = 1e-15
#: Rounding can lower the value by a hair, but not this many times in a row; a wrong gradient does.
MAX_FALLS = 10
#: Oracle calls per `polish`. Most converge within five.
POLISH_STEPS = 20


def frank_wolfe(
    objective: Any,
    oracle: Oracle,
    *,
    variant: Variant = "corrective",
    x0: ArrayLike | None = None,
    tol: float = 1e-6,
    rtol: float = 0.0,
    max_iter: int = 1000,
    time_limit: float | None = None,
    callback: Callback | None = None,
) -> Result[Mixture]:
    """Maximize a differentiable function by asking the oracle about its gradient.

    At x the oracle gives ``s = argmax <gradient(x), s>``, and x moves toward s by a line search.
    For a concave objective and an exact oracle, ``objective(x) + <gradient(x), s - x>`` bounds the
    optimum, and the result is `OPTIMAL` once that gap closes. Otherwise it is at best stationary.

    Parameters
    ----------
    objective
        An `Objective`, ``Biconcave(f).concave(u)``, a `SumOfRatios`, or linear coefficients.
    oracle
        The feasible set.
    variant
        ``"vanilla"`` moves toward s; ``"pairwise"`` moves weight to s from the worst atom;
        ``"corrective"`` re-optimizes all stored atoms, and needs the fewest oracle calls.
    x0
        A feasible starting point.
    tol
        The gap at which to stop. It shrinks with an objective that is smaller than 1.
    rtol
        The same gap, as a share of the value. Meeting either one is enough.
    max_iter, time_limit
        Limits in steps and in seconds.
    callback
        Called with each `Iterate`; returning True stops the solve. ``detail["gap"]`` is
        ``<gradient(x), s - x>``, which a heuristic oracle can make negative.

    Examples
    --------
    >>> import numpy as np, fracopt as fo
    >>> c = np.array([2.0, 1.0])
    >>> g = fo.Objective(lambda x: c @ np.sqrt(x), lambda x: c / 2 / np.sqrt(x), "concave")
    >>> r = fo.frank_wolfe(g, fo.Simplex(2))
    >>> r.status, r.x.round(6)
    (<Status.OPTIMAL: 'optimal'>, array([0.8, 0.2]))
    """
    check_choice("variant", variant, STEPS)
    limits: dict[str, Any] = {
        "tol": tol,
        "rtol": rtol,
        "max_iter": max_iter,
        "time_limit": time_limit,
    }
    search = Search(objective, oracle, x0=x0, callback=callback, **limits)
    if search.problem.kind == "minimum of ratios":
        raise TypeError("frank_wolfe stalls at the kinks of a minimum. Use maximize.")
    if search.problem.kind == "linear" and x0 is None:
        return search.run(ONE_CALL)
    run = partial(solve_smooth, variant=variant)
    return search.run(Solver("frank_wolfe", f"{variant} Frank-Wolfe", run))


class Tangent(NamedTuple):
    """A mixture, and what the oracle says about the gradient there."""

    weights: Array
    gap: float  # <gradient, oracle's point - x>
    proven_gap: float  # the same with the oracle's bound
    converged: bool


def tangents(
    search: Search, objective: Composite, weights: Array, variant: Variant
) -> Iterator[Tangent]:
    """Yield Frank-Wolfe's iterates, one per oracle call, until it converges or cannot move."""
    pool, largest_gap = search.pool, 0.0
    value, falls = -np.inf, 0
    while True:
        x = pool.point(weights)
        outcomes = objective.terms(x)
        slopes, smooth = finite_slopes(objective, outcomes)
        gradient = objective.terms.direction(slopes)
        atom, bound = pool.maximize(gradient)
        gap = float(gradient @ (pool.points[atom] - x))
        previous, value = value, float(objective.outer(outcomes))
        falls = falls + 1 if value < previous else 0
        largest_gap = max(largest_gap, min(gap, 1.0)) if smooth else largest_gap
        precision = search.precision(max(largest_gap, abs(value) if abs(value) < np.inf else 0.0))
        if smooth:  # where terms cancel, their rounding is larger than the value suggests
            precision = max(precision, CANCELLATION * float(np.abs(slopes) @ np.abs(outcomes)))
        proven_gap = bound - float(gradient @ x) if smooth else np.inf
        yield Tangent(weights, gap, proven_gap, abs(gap) <= precision)
        if abs(gap) <= precision or falls == MAX_FALLS:
            return
        before = pool.padded(weights)
        atoms = objective.terms(pool.points)
        weights = STEPS[variant](objective, atoms, before, atom, INNER_PRECISION * precision)
        if np.array_equal(weights, before):
            return
        search.update_best(weights)


def ascend(search: Search, weights: Array, variant: Variant, **detail: Any) -> StopReason:
    """Run Frank-Wolfe on the search's own objective, from the given mixture."""
    concave = is_concave(search.objective)
    search.update_best(weights)
    for count, tangent in enumerate(tangents(search, search.objective, weights, variant), 1):
        value = search.update_best(tangent.weights)
        if concave and np.isfinite(value):
            search.update_bound(value + tangent.proven_gap)
        search.record(tangent.weights, gap=tangent.gap, **detail)
        if count == search.max_steps and not tangent.converged:
            return OUT_OF_ITERATIONS
    return local_stop(search.pool, tangent.converged)


def polish(search: Search, weights: Array) -> None:
    """Ascend briefly, and leave no steps in the history."""
    search.check_time()
    for _ in islice(tangents(search, search.objective, weights, "corrective"), POLISH_STEPS):
        search.check_time()


def solve_smooth(search: Search, variant: Variant = "corrective") -> StopReason:
    """Run Frank-Wolfe from x0, or from the centre of the oracle's answers, and other starts."""
    search.objective, _ = positive_denominators(search.objective, search.pool)
    if search.start is None:
        find_finite_centre(search.pool, search.objective)
    if search.n_starts == 1 or is_concave(search.objective):
        return ascend(search, next(starts(search)), variant)
    return multistart(search, starts(search), partial(ascend, search, variant=variant))


def local_stop(pool: Pool, converged: bool) -> StopReason:
    """Say what can be claimed of a point from which the method found no way up."""
    if pool.heuristic:
        return StopReason(Status.STALLED, HEURISTIC_STALL)
    if not converged:
        return StopReason(
            Status.STALLED,
            "No step improves the point, though the gap is above tol. Raise tol, and check the "
            "gradient and the oracle.",
        )
    return StopReason(
        Status.STATIONARY,
        "A stationary point, not proven optimal. For ratios, or for a concave objective on an "
        "oracle that states no bound, pass certify=True to maximize or minimize.",
    )


def solve_linear(search: Search) -> StopReason:
    """Maximize a linear objective, which takes one answer of the oracle's."""
    pool, f = search.pool, search.objective
    gradient = f.terms.direction(f.outer_gradient(f.terms.offset))
    atom, bound = pool.maximize(gradient)
    positive_denominators(f, pool)
    value = search.update_best(pool.atom(atom))
    search.update_best_atom()  # a heuristic's answer may be worse than x0
    search.update_bound(value + (bound - float(gradient @ pool.points[atom])))
    search.record(pool.atom(atom), gap=0.0)
    return local_stop(pool, converged=True)


def find_finite_centre(pool: Pool, objective: Composite) -> None:
    """Add atoms until the objective is finite at their centre, as a logarithm requires."""
    pool.any_atom()
    for _ in range(pool.points.shape[1]):
        outcomes = objective.terms(pool.point(pool.centre()))
        if np.isfinite(objective.outer(outcomes)):
            return
        pool.maximize(objective.terms.direction(finite_slopes(objective, outcomes)[0]))


ONE_CALL = Solver("frank_wolfe", "one oracle call", solve_linear)
FRANK_WOLFE = Solver("frank_wolfe", "Frank-Wolfe", solve_smooth)
