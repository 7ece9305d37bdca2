"""Nonlinear constraints: solve over the stored atoms, and ask the oracle about the Lagrangian."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import Array
from fracopt.core.objective import Composite, is_concave
from fracopt.core.ratios import MinOfRatios, Ratios, sum_of_ratios
from fracopt.solvers.alternating import starts
from fracopt.solvers.columns import Round, generate_column
from fracopt.solvers.denominators import positive_denominators
from fracopt.solvers.frank_wolfe import local_ending
from fracopt.solvers.pool import Pool
from fracopt.solvers.restricted import FEASIBILITY, NOTHING_FEASIBLE, PROVEN_INFEASIBLE
from fracopt.solvers.search import OUT_OF_ITERATIONS, Ending, Search
from fracopt.solvers.steps import finite_slopes

#: Rounds without any gain after which a start is given up.
PATIENCE = 5
#: The search for a feasible point aims this far inside, since its last steps are the slowest.
INSIDE = 1e-6
#: SLSQP runs to the limit of float64, because the gap is first order in the error of its answer.
SLSQP_OPTIONS = {"ftol": 1e-15, "maxiter": 100}


class Step(NamedTuple):
    weights: Array
    value: float
    column: Round


def climb_constrained(
    search: Search, slacks: list[Composite], n_starts: int, rng: np.random.Generator, max_iter: int
) -> Ending:
    """Maximize subject to ``slack(x) >= 0``. Only concave functions allow any proof."""
    pool, objective = search.pool, search.objective
    if isinstance(objective, Ratios):
        objective, _ = positive_denominators(objective, pool)
    goals = _smooth_pieces(objective)
    convex_set = all(map(is_concave, slacks))
    provable = convex_set and is_concave(objective)
    ending, highest = NOTHING_FEASIBLE, -np.inf
    closest, least_slack = pool.atom(pool.any_atom()), -np.inf
    for weights in islice(starts(search, rng), n_starts):
        for step in islice(_steps(search, slacks, [], weights), max_iter):
            weights = step.weights
            if step.value >= INSIDE:
                break
        if step.value < -FEASIBILITY:
            if step.value > least_slack:
                closest, least_slack = weights, step.value
            if convex_set and step.column.bound < -FEASIBILITY:
                ending = PROVEN_INFEASIBLE
                break
            continue
        latest = _optimize(search, goals, slacks, weights, provable, max_iter)
        if search.value > highest:
            ending, highest = latest, search.value
        if search.closed:
            break
    if search.weights is None:
        search.offer(closest)
    return ending


def _optimize(
    search: Search,
    goals: list[Composite],
    slacks: list[Composite],
    weights: Array,
    provable: bool,
    max_iter: int,
) -> Ending:
    for count, step in enumerate(_steps(search, goals, slacks, weights), 1):
        search.offer(step.weights)
        if provable:
            search.tighten(step.column.bound)
        search.record(step.weights, gap=step.column.promise - step.value)
        if count == max_iter:
            return OUT_OF_ITERATIONS
    return local_ending(search.pool, step.column.promise - step.value <= search.tol)


def _steps(
    search: Search, goals: Sequence[Composite], slacks: Sequence[Composite], weights: Array
) -> Iterator[Step]:
    """Raise the least goal from a feasible mixture, with one oracle call per step."""
    pool, idle, scale = search.pool, 0, 0.0
    while True:
        x = pool.point(weights)
        value = _least(goals, x)
        tangents, smooth = _tangents([*goals, *slacks], x)
        rows = tangents[len(goals) :] if slacks else None
        if rows is not None:  # x may miss a constraint by rounding; keep it in the linear program
            rows = rows.shifted(np.maximum(-rows(x), 0.0))
        column = generate_column(pool, tangents[: len(goals)], rows)
        yield Step(weights, value, column if smooth else column._replace(bound=np.inf))
        gap = max(column.promise, column.value) - value
        scale = max(scale, abs(value), min(gap, 1.0))
        if gap <= search.precision(scale) or idle == PATIENCE:
            return
        face = (pool.padded(weights) > 0) | (pool.padded(column.weights) > 0)
        face[column.atom] = True
        moved = _reoptimize(pool, face, goals, slacks, pool.padded(weights), scale)
        x = pool.point(moved)
        gained = _least(goals, x) > value and _least(slacks, x) >= -FEASIBILITY
        weights, idle = (moved, 0) if gained else (weights, idle + 1)


def _reoptimize(
    pool: Pool,
    face: Array,
    goals: Sequence[Composite],
    slacks: Sequence[Composite],
    weights: Array,
    scale: float,
) -> Array:
    """Solve ``max t, goals >= t, slacks >= 0`` over the face's atoms, in z = (weights, t)."""
    from scipy.optimize import minimize

    functions = [(f, f.terms(pool.points[face])) for f in [*goals, *slacks]]
    is_goal = np.arange(len(functions)) < len(goals)
    units = np.where(is_goal, scale, 1.0)
    last = np.eye(1, face.sum() + 1, face.sum())[0]

    def mixture(z: Array) -> Array:
        shares = np.maximum(z[:-1], np.finfo(float).tiny)  # SLSQP may step off the simplex
        return np.asarray(shares / shares.sum())

    def margins(z: Array) -> Array:
        values = np.array([f.outer(mixture(z) @ atoms) for f, atoms in functions])
        return np.asarray(values / units - is_goal * z[-1])

    def jacobian(z: Array) -> Array:
        shares = mixture(z)
        rises = np.array([atoms @ finite_slopes(f, shares @ atoms)[0] for f, atoms in functions])
        rises -= (rises @ shares)[:, None]
        return np.column_stack([rises / units[:, None], -1.0 * is_goal])

    solution = minimize(
        lambda z: -z[-1],
        np.append(weights[face], _least(goals, pool.point(weights)) / scale),
        jac=lambda z: -last,
        method="SLSQP",
        bounds=[(0, 1)] * face.sum() + [(None, None)],
        constraints=[
            {"type": "ineq", "fun": margins, "jac": jacobian},
            {"type": "eq", "fun": lambda z: z[:-1].sum() - 1, "jac": lambda z: 1 - last},
        ],
        options=SLSQP_OPTIONS,
    )
    moved = np.zeros(len(weights))
    moved[face] = np.where(solution.x[:-1] > np.finfo(float).eps, solution.x[:-1], 0.0)
    return moved / moved.sum() if moved.any() else weights


def _least(functions: Sequence[Composite], x: Array) -> float:
    return min((float(f.values(x)) for f in functions), default=np.inf)


def _tangents(functions: Sequence[Composite], x: Array) -> tuple[Affine, bool]:
    """Return the tangent planes at x, and whether none of them is vertical."""
    slopes = [finite_slopes(f, f.terms(x)) for f in functions]
    matrix = np.array([f.terms.direction(s) for f, (s, _) in zip(functions, slopes, strict=True)])
    values = np.array([f.values(x) for f in functions])
    return Affine(matrix, values - matrix @ x, functions[0].shape), all(ok for _, ok in slopes)


def _smooth_pieces(objective: Composite) -> list[Composite]:
    if not isinstance(objective, MinOfRatios):
        return [objective]
    a, b = objective.numerators, objective.denominators
    return [sum_of_ratios(a[i], b[i], np.ones(1)) for i in range(len(objective))]
