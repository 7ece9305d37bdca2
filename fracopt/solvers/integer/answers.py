"""The best of an oracle's own answers, beside the bound on their convex hull."""

import math
from typing import Any

import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import Array, dense
from fracopt.core.errors import DenominatorError, LimitReached
from fracopt.core.objective import Composite
from fracopt.core.problem import RATIOS, kind_of
from fracopt.core.result import Status
from fracopt.sets.program import FEASIBILITY
from fracopt.solvers.oracle.steps import finite_slopes
from fracopt.solvers.search import NOTHING_FEASIBLE, Search, Solver, StopReason

#: Questions per start, each about a random tilt of the gradient at a good point.
TRIES = 10
#: The spreads of the tilts, in turn, as shares of each slope.
TILTS = (0.0, 0.03, 0.1, 0.3, 1.0)

BEST_SEEN = StopReason(
    Status.STALLED,
    "The best of the oracle's answers that were seen. Any bound is that of their convex hull, "
    "which no single answer need reach.",
)


def among_answers(solver: Solver) -> Solver:
    """Return a solver that runs on the hull, and then keeps to single answers near its optimum."""

    def run(search: Search) -> StopReason:
        try:
            reason = _on_hull(solver, search)
            if reason.status is not Status.INFEASIBLE and search.weights is not None:
                _ask_around(search, search.pool.point(search.weights))
        except (LimitReached, KeyboardInterrupt):
            if _defined(search) and not _settle(search):
                search.closest, search.weights = search.weights, None
            raise
        feasible = _settle(search)
        if reason.status is Status.INFEASIBLE:
            return reason
        return (
            NOTHING_FEASIBLE
            if not feasible
            else reason
            if reason.status is Status.LIMIT_REACHED
            else BEST_SEEN
        )

    return solver._replace(run=run, method=f"{solver.method}, then a search among single answers")


def _on_hull(solver: Solver, search: Search) -> StopReason:
    """Run the solver. If an answer makes 0/0, the hull has no bound, but the others still count."""
    pool = search.base
    try:
        return solver.run(search)
    except DenominatorError:
        pool.checks.clear()
        for denominators in _denominators(search):
            rows = dense(denominators.matrix)
            pool.maximize_each(np.vstack([rows, -rows, rows.sum(axis=0), -rows.sum(axis=0)]))
            values = denominators(pool.points)
            if ((values < 0).any(axis=0) & (values > 0).any(axis=0)).any():
                raise
        if not _defined(search):
            raise
    search.bound = math.inf
    _settle(search)
    return BEST_SEEN


def _denominators(search: Search) -> list[Affine]:
    functions: list[Any] = [search.objective, *(c.quantity for c in search.problem.conditions)]
    return [f.denominators for f in functions if kind_of(f) in RATIOS]


def _defined(search: Search) -> list[int]:
    """Return the answers at which no denominator is zero."""
    answers = np.array(list(search.base.answered), dtype=int)
    for denominators in _denominators(search):
        answers = answers[denominators(search.base.points[answers]).all(axis=1)]
    return list(answers.tolist())


def _ask_around(search: Search, mixed: Array) -> None:
    """Answers near the hull's optimum are best for directions near its gradient."""
    pool, rng, f = search.base, search.rng, search.objective
    prices = [each.quantity.scaled(each.sign) for each in search.problem.conditions]
    for number in range(TRIES * search.n_starts):
        index, feasible = _best(search)
        if feasible and search.bound - f.values(pool.points[index]) <= search.allowed_gap:
            return
        search.check_time()
        x, tilt = (mixed, pool.points[index])[number % 2], TILTS[number // 2 % len(TILTS)]
        direction = _tilted(f, x, tilt, rng)
        for g in prices:
            pull = _tilted(g, x, 0.0, rng)
            direction += (
                rng.exponential() * pull * np.linalg.norm(direction) / (np.linalg.norm(pull) or 1)
            )
        pool.maximize(direction * np.exp(tilt * rng.standard_normal(len(x))))


def _tilted(f: Composite, x: Array, tilt: float, rng: np.random.Generator) -> Array:
    slopes, _ = finite_slopes(f, f.terms(x))
    return f.terms.direction(slopes * np.exp(tilt / 3 * rng.standard_normal(len(slopes))))


def _best(search: Search) -> tuple[int, bool]:
    """Return the best answer that meets the constraints, or else the one that comes nearest."""
    answers = _defined(search)
    points, misses = search.base.points[answers], np.zeros(len(answers))
    for each in search.problem.conditions:
        values = each.quantity.values(points)
        size = np.maximum(abs(each.level), np.abs(values).max()) or 1.0
        misses = np.maximum(misses, each.sign * (each.level - values) / size - FEASIBILITY)
    best = np.lexsort([-search.objective.values(points), misses])[0]
    return answers[best], bool(misses[best] <= 0)


def _settle(search: Search) -> bool:
    """Make the best answer the search's point, and say whether it meets the constraints."""
    if not search.base.answered:
        search.base.maximize(np.zeros(math.prod(search.base.shape)))
    index, feasible = _best(search)
    search.pool, search.weights = search.base, None
    search.update_best(search.base.atom(index))
    return feasible
