"""Sums of ratios, by alternating maximization of Benson's biconcave form."""

from functools import partial
from itertools import islice, product
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from fracopt.core.arrays import Array
from fracopt.core.biconcave import Biconcave
from fracopt.core.checks import RandomState, check_choice
from fracopt.core.mixture import Mixture
from fracopt.core.oracle import Oracle
from fracopt.core.problem import require_sum
from fracopt.core.ratios import SumOfRatios
from fracopt.core.result import Result, Status
from fracopt.solvers.oracle.batched import ascend_together
from fracopt.solvers.oracle.denominators import positive_denominators
from fracopt.solvers.oracle.frank_wolfe import ascend, local_stop, tangents
from fracopt.solvers.oracle.multistart import multistart, starts
from fracopt.solvers.oracle.pool import Pool
from fracopt.solvers.oracle.steps import STEPS, Variant
from fracopt.solvers.search import OUT_OF_ITERATIONS, Callback, Search, Solver, StopReason

#: Frank-Wolfe steps per update of u. The paper reports convergence within 3 to 7.
INNER_STEPS = 5
#: A ratio is lifted above zero by this share of its range. At zero its u is 0 and it could never
#: rise again; a large lift makes the concave steps short.
LIFT = 0.01


def alternate(
    search: Search,
    form: Biconcave,
    weights: Array,
    variant: Variant,
    start: int,
    min_gain: float = -np.inf,
) -> StopReason:
    """Algorithm 1 of the BEAM-F paper, from one start.

    Benson's form of the sum is ``sum_i w_i (2 u_i sqrt(a_i(x)) - u_i^2 b_i(x))``. It is concave in
    u and in x, and each step maximizes it in one of them.
    """
    value = search.update_best(weights)
    for _ in range(search.max_steps):
        # Step I: the best u for this x, in closed form: u_i = sqrt(a_i(x)) / b_i(x).
        u = form.best_u(search.pool.point(weights))
        # Step II: Frank-Wolfe on x, for this u.
        steps = list(islice(tangents(search, form.concave(u), weights, variant), INNER_STEPS))
        # The form touches the sum where Step II began, so the first gap is the sum's own.
        search.record(weights, gap=steps[0].gap, start=start)
        if len(steps) == 1:
            return local_stop(search.pool, steps[0].converged)
        weights, previous = steps[-1].weights, value
        value = search.update_best(weights)
        if value - previous <= min_gain:
            return StopReason(Status.STALLED, "The gains fell below tol. Nothing is proven.")
    return OUT_OF_ITERATIONS


def alternating_maximization(
    objective: SumOfRatios,
    oracle: Oracle,
    *,
    n_starts: int = 20,
    variant: Variant = "corrective",
    x0: ArrayLike | None = None,
    tol: float = 1e-6,
    rtol: float = 0.0,
    max_iter: int = 1000,
    time_limit: float | None = None,
    random_state: RandomState = 0,
    callback: Callback | None = None,
) -> Result[Mixture]:
    """Find a good local maximum of a sum of ratios: the solver at the heart of BEAM-F.

    The paper's variants alternate ``u = Biconcave(f).best_u(x)`` with Frank-Wolfe steps on x; the
    default takes a shortcut to the same kind of limit. The value never falls, and the limit is a
    stationary point. No number of starts proves it optimal; `branch_and_bound` does.

    Parameters
    ----------
    objective
        A `SumOfRatios`. Numerators and weights may have any sign.
    oracle
        The feasible set.
    n_starts
        The number of starts. They share the oracle's answers.
    variant
        ``"vanilla"`` and ``"pairwise"`` take such Frank-Wolfe steps on the concave form, as in
        the paper. ``"corrective"`` does not alternate: between oracle calls it maximizes the sum
        itself over the stored atoms' weights, which takes far fewer calls.
    x0
        A feasible point to use as the first start.
    tol
        The Frank-Wolfe gap at which a start stops. It shrinks with an objective smaller than 1.
    rtol
        The same gap, as a share of the value. Meeting either one is enough.
    max_iter, time_limit
        Limits in updates of u per start, and in seconds overall.
    random_state
        Seeds the starts.
    callback
        Called with each `Iterate`; returning True stops the solve. ``detail["start"]`` numbers
        the start, and ``detail["gap"]`` is the Frank-Wolfe gap.

    Examples
    --------
    >>> import fracopt as fo
    >>> f = fo.SumOfRatios([[1, 9, 4], [5, 0, 2], [2, 6, 2]], [[1, 3, 9], [1, 1, 6], [6, 2, 8]])
    >>> r = fo.alternating_maximization(f, fo.Simplex(3))
    >>> r.status.name, round(r.value, 6)
    ('STATIONARY', 6.430022)
    """
    check_choice("variant", variant, STEPS)
    require_sum(objective)
    limits: dict[str, Any] = {
        "tol": tol,
        "rtol": rtol,
        "max_iter": max_iter,
        "time_limit": time_limit,
    }
    begin: dict[str, Any] = {"x0": x0, "n_starts": n_starts, "random_state": random_state}
    return Search(objective, oracle, callback=callback, **begin, **limits).run(_solver(variant))


def solve_sum(search: Search, variant: Variant = "corrective") -> StopReason:
    """Ascend from each start: by Algorithm 1, or by corrective Frank-Wolfe on the sum itself."""
    f, _ = positive_denominators(cast(SumOfRatios, search.objective), search.pool)
    search.objective = f
    if variant == "corrective":
        return multistart(search, starts(search), partial(ascend, search, variant=variant))
    form = benson_form(f, search.pool)
    return multistart(search, starts(search), partial(alternate, search, form, variant=variant))


def _solver(variant: Variant) -> Solver:
    method = f"Benson's alternation, with {variant} Frank-Wolfe steps"
    if variant == "corrective":
        method = "corrective Frank-Wolfe on the sum itself, in place of Benson's alternation"
    return Solver("alternating_maximization", method, partial(solve_sum, variant=variant))


def benson_form(f: SumOfRatios, pool: Pool) -> Biconcave:
    """Return Benson's form of `f`, with each signed ratio lifted just above zero on the set."""
    signed = f.numerators.scaled(np.sign(f.weights))
    for i, side in product(range(len(f)), (-1.0, 1.0)):
        # Dinkelbach's steps give the pool the atoms at both ends of each ratio's range.
        a, b, level = signed[i].scaled(side), f.denominators[i], -np.inf
        while level < (level := float((a(pool.points) / b(pool.points)).max())):
            pool.maximize((a - b.scaled(level)).direction(np.ones(1)))
    ratios = signed(pool.points) / f.denominators(pool.points)
    lift = LIFT * np.maximum(np.ptp(ratios, axis=0), np.abs(ratios).max(axis=0))
    return Biconcave(f, shift=lift - ratios.min(axis=0))


LOCAL_SUM = _solver("corrective")._replace(batched=ascend_together)
