"""One ratio, through the linear problems ``max a(x) - t b(x)``."""

from functools import partial
from typing import Literal, TypeAlias, cast

import numpy as np

from fracopt.core.arrays import Array
from fracopt.core.checks import check_choice
from fracopt.core.mixture import Mixture
from fracopt.core.oracle import Oracle
from fracopt.core.problem import is_one_ratio
from fracopt.core.ratios import SumOfRatios, ratio_bound
from fracopt.core.result import Result
from fracopt.solvers.oracle.denominators import positive_denominators
from fracopt.solvers.oracle.frank_wolfe import local_stop
from fracopt.solvers.search import OUT_OF_ITERATIONS, ROUNDING, Callback, Search, Solver, StopReason

Method: TypeAlias = Literal["newton", "bisection"]


def dinkelbach(
    objective: SumOfRatios,
    oracle: Oracle,
    *,
    method: Method = "newton",
    tol: float = 1e-6,
    rtol: float = 0.0,
    max_iter: int = 200,
    time_limit: float | None = None,
    callback: Callback | None = None,
) -> Result[Mixture]:
    """Maximize one ratio ``a(x) / b(x)``, globally if the oracle is exact.

    The maximum is at least t exactly when ``F(t) = max a(x) - t b(x)`` is at least 0, so each
    oracle call tests one level t. The answer is a single point of the oracle's, never a mixture:
    on an integer set it is an integer point.

    Parameters
    ----------
    objective
        A `SumOfRatios` with one ratio.
    oracle
        The feasible set.
    method
        ``"newton"`` is Dinkelbach's update ``t = a(x) / b(x)``, which converges superlinearly.
        ``"bisection"`` halves a bracket, which it derives from the least denominator.
    tol
        The gap at which to stop. It shrinks with a ratio that is smaller than 1.
    rtol
        The same gap, as a share of the value. Meeting either one is enough.
    max_iter, time_limit
        Limits in steps and in seconds.
    callback
        Called with each `Iterate`; returning True stops the solve. ``detail["level"]`` is t,
        and ``detail["excess"]`` is F(t).

    Examples
    --------
    >>> import fracopt as fo
    >>> f = fo.SumOfRatios([[5, 1]], [[1, 2]], a0=[1], b0=[3])
    >>> r = fo.dinkelbach(f, fo.Polytope(A_ub=[[2, 2], [1, -1]], b_ub=[7, 1.5], lower=0))
    >>> r.status.name, r.x
    ('OPTIMAL', array([2.5, 1. ]))
    """
    check_choice("method", method, ("newton", "bisection"))
    if not is_one_ratio(objective):
        raise ValueError(f"dinkelbach needs one ratio, but got {objective!r}. Use maximize.")
    search = Search(
        objective,
        oracle,
        tol=tol,
        rtol=rtol,
        max_iter=max_iter,
        time_limit=time_limit,
        callback=callback,
    )
    if method == "newton":
        return search.run(DINKELBACH)
    return search.run(Solver("dinkelbach", "bisection", partial(solve_ratio, method=method)))


def solve_ratio(search: Search, method: Method = "newton") -> StopReason:
    """Test levels for the search's objective, which is one ratio, until the bracket is narrow."""
    pool, f = search.pool, cast(SumOfRatios, search.objective)
    if method == "newton" and (engine := pool.oracle.large()):
        direction = engine.lead(f.numerators.scaled(f.weights), f.denominators)
        if direction is not None:
            pool.maximize(direction)
    f, (floor,) = positive_denominators(f, pool)
    a, b = f.numerators.scaled(f.weights), f.denominators
    search.update_best_atom()
    scale, least_seen = float(np.abs(f.values(pool.points)).max()), float(b(pool.points).min())
    level, high = search.value, np.inf  # the bracket runs from the best value up to `high`
    for _ in range(search.max_steps):
        parametric = a - b.scaled(level)
        atom, linear_bound = pool.maximize(parametric.direction(np.ones(1)))
        excess, ratio = float(parametric(pool.points[atom])[0]), search.update_best(pool.atom(atom))
        search.update_bound(float(ratio_bound(level, linear_bound + parametric.offset[0], floor)))
        search.record(cast(Array, search.weights), level=level, excess=excess)
        low, scale = search.value, max(scale, abs(search.value))
        high = min(high, level + (excess / least_seen if ratio > level + ROUNDING * scale else 0.0))
        narrow = high - low <= search.precision(scale)
        # A small floor magnifies any error in F, unless F is tested where it is clearly negative.
        above = low + search.allowed_gap / 2
        if narrow and (search.closed or search.bound == np.inf or level == above):
            return local_stop(pool, converged=True)
        level = above if narrow else (low + high) / 2 if method == "bisection" else low
    return OUT_OF_ITERATIONS


DINKELBACH = Solver("dinkelbach", "Dinkelbach", solve_ratio)
