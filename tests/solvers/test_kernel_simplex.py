"""The compiled simplex method alone, beside HiGHS."""

import numpy as np
import pytest
from scipy.optimize import linprog

from fracopt.solvers.tree.kernel.ranges import maximize_ratios
from fracopt.solvers.tree.kernel.tableau import BASIC, LOWER, MAX_AGE, UPPER, new_tableau

pytestmark = pytest.mark.usefixtures("kernel")


def tableau(A, low, high, lower, upper):
    m, n = A.shape
    lp = new_tableau(m, n + 1)
    lp.matrix[:, :n], lp.sizes[n + 1 :] = A, np.abs(A).sum(axis=1)
    lp.bounds[:] = np.r_[lower, 1, low], np.r_[upper, 1, high]
    return lp


def solve(lp, costs):
    """Return the proven bound and the vertex."""
    row, one = np.r_[costs, 0.0][None], np.eye(1, len(costs) + 1, len(costs))
    point, proof = np.zeros(row.shape), np.zeros((1, 2))
    maximize_ratios(lp, row, one, point, proof)
    return proof.sum(), point[0, :-1]


def by_highs(costs, A, low, high, lower, upper):
    rows, sides = np.vstack([A, -A]), np.r_[high, -low]
    kept = np.isfinite(sides)
    run = linprog(-costs, rows[kept], sides[kept], bounds=np.c_[lower, upper])
    assert run.status in (0, 2)
    return -run.fun if run.status == 0 else -np.inf


def program(kind, rng):
    m, n = rng.integers(1, 25, 2)
    A, inside = rng.normal(size=(m, n)), rng.random(n)
    lower, upper = np.zeros(n), np.ones(n)
    if kind == "assignment":  # every vertex is degenerate, and one row is redundant
        A = np.vstack([np.kron(np.eye(6), np.ones(6)), np.kron(np.ones(6), np.eye(6))])
        return A, np.ones(12), np.ones(12), np.zeros(36), np.ones(36)
    if kind == "cone":  # many rows meet in the first vertex
        A = rng.integers(-2, 3, (3 * n, n)) * 1.0
        return A, np.full(3 * n, -np.inf), np.zeros(3 * n), lower, upper
    if kind == "repeated":  # each row three times, all through one corner
        A = np.repeat(rng.integers(-1, 2, (m, n)) * 1.0, 3, axis=0)
        return A, A @ inside.round(), np.full(3 * m, np.inf), lower, upper
    low, high = A @ inside + rng.choice([0, 0.3, np.inf], (2, m)) * [[-1], [1]]
    if kind == "fixed":
        lower[::2] = upper[::2] = inside[::2]
    if kind == "maybe empty":
        low, high = np.array([low, high]) + rng.normal(0, 0.5, m)
    return A, low, high, lower, upper


@pytest.mark.parametrize(
    "kind", ["ranged", "fixed", "maybe empty", "assignment", "cone", "repeated"]
)
def test_agrees_with_highs_from_cold_and_warm_starts(kind):
    rng, empty = np.random.default_rng(len(kind)), 0
    for _ in range(12):
        A, low, high, lower, upper = data = program(kind, rng)
        lp, n = tableau(*data), len(lower)
        for costs in rng.normal(size=n), rng.integers(-1, 2, n) * 1.0, np.zeros(n):
            (bound, x), best = solve(lp, costs), by_highs(costs, *data)
            assert bound == pytest.approx(best, abs=1e-8)
            empty += best == -np.inf
            if best > -np.inf:
                assert costs @ x == pytest.approx(best, abs=1e-8)
                assert min(*(A @ x - low), *(high - A @ x), *(x - lower), *(upper - x)) > -1e-9
    assert (0 < empty < 36) == (kind == "maybe empty")


def test_beales_cycling_example():
    A = np.array([[0.25, -8, -1, 9], [0.5, -12, -0.5, 3]])
    lp = tableau(A, [-np.inf] * 2, [0, 0], np.zeros(4), [9, 9, 1, 9])
    assert solve(lp, np.array([0.75, -20, 0.5, -6]))[0] == pytest.approx(1.25)


def test_any_statuses_are_a_start_even_if_they_are_no_basis():
    rng = np.random.default_rng(0)
    for kind in ["ranged", "assignment", "repeated"] * 5:
        data = program(kind, rng)
        lp, costs = tableau(*data), rng.normal(size=len(data[-1]))
        lp.status[:] = rng.choice([LOWER, UPPER, BASIC], len(lp.status))
        assert solve(lp, costs)[0] == pytest.approx(by_highs(costs, *data), abs=1e-8)


@pytest.mark.parametrize("error", [1e-6, 1e-2, 10.0, np.nan])
def test_a_corrupted_tableau_cannot_make_the_bound_false(error):
    rng = np.random.default_rng(0)
    for _ in range(10):
        data = program("ranged", rng)
        lp, costs = tableau(*data), rng.normal(size=len(data[-1]))
        solve(lp, -costs)
        assert lp.counts[0] < MAX_AGE  # or it would be rebuilt before use
        lp.table[:, : len(lp.basic)] += error * rng.normal(size=(len(lp.table), len(lp.basic)))
        assert solve(lp, costs)[0] >= by_highs(costs, *data) - 1e-9
