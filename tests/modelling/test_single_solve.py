"""One ratio, or a convex program, takes one solve and gives a clean point."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fracopt as fo
from fracopt.sets import highs
from fracopt.sets.clarabel import Model


@pytest.fixture
def solves(monkeypatch):
    """A list that gains an entry for each run of Clarabel or HiGHS."""
    runs = []
    for owner, name in (Model, "solve"), (highs, "run"):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=original: runs.append(f) or f(*a))
    return runs


def risk_model(rng, size):
    return np.vstack([rng.normal(0, 0.03, (3, size)), np.diag(rng.uniform(0.03, 0.1, size))])


def has_dust(x):
    return bool(((x != 0) & (np.abs(x) < 1e-9)).any())


def test_a_backtest_that_is_fed_its_own_answers(solves):
    rng, size = np.random.default_rng(0), 60
    risk, held = risk_model(rng, size), np.full(size, 1 / size)
    x, y, total = cp.Variable(size), cp.Variable(size), cp.Variable(nonneg=True)
    for _ in range(6):
        returns = rng.normal(0.005, 0.01, size)
        ours, by_hand = (
            [z >= 0, z <= 0.2 * k, cp.sum(z) == k, cp.norm1(z - k * held) <= 0.5 * k]
            for z, k in [(x, 1.0), (y, total)]
        )
        solves.clear()
        result = fo.solve(cp.Problem(cp.Maximize(returns @ x / cp.norm(risk @ x)), ours))
        assert (result.status, len(solves)) == (fo.Status.OPTIMAL, 1)
        transformed = cp.Problem(cp.Maximize(returns @ y), [cp.norm(risk @ y) <= 1, *by_hand])
        assert result.value == pytest.approx(transformed.solve(solver=cp.CLARABEL), rel=1e-5)
        held = result.x
        assert not has_dust(held)


def test_the_tangency_portfolio_with_short_sales(solves):
    rng, x = np.random.default_rng(1), cp.Variable(8)
    risk, returns = risk_model(rng, 8), rng.uniform(0.005, 0.02, 8)
    result = fo.solve(cp.Problem(cp.Maximize(returns @ x / cp.norm(risk @ x)), [cp.sum(x) == 1]))
    exact = np.linalg.solve(risk.T @ risk, returns)
    assert (result.status, result.condition, len(solves)) == (fo.Status.OPTIMAL, "", 1)
    assert result.bound >= np.sqrt(returns @ exact)
    assert_allclose(result.x, exact / exact.sum(), atol=1e-4)


def test_a_market_neutral_portfolio_whose_set_holds_zero(solves):
    rng, x = np.random.default_rng(1), cp.Variable(8)
    risk, returns = risk_model(rng, 8), rng.uniform(0.005, 0.02, 8)
    rules = [cp.sum(x) == 0, cp.norm1(x) <= 2]
    result = fo.solve(cp.Problem(cp.Maximize(returns @ x / cp.norm(risk @ x)), rules))
    best, hedge = np.linalg.solve(risk.T @ risk, np.column_stack([returns, np.ones(8)])).T
    exact = np.sqrt(returns @ (best - hedge * best.sum() / hedge.sum()))
    assert (result.status, result.attained, len(solves)) == (fo.Status.OPTIMAL, True, 1)
    assert result.value == pytest.approx(exact, abs=1e-8)
    assert np.abs(result.x).sum() > 0.01


@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm])
def test_least_squares_is_proven_though_no_variable_has_a_bound(loss, solves):
    rng, x = np.random.default_rng(2), cp.Variable(5)
    A, b = rng.normal(size=(40, 5)), rng.normal(size=40)
    result = fo.solve(cp.Problem(cp.Minimize(loss(A @ x - b))))
    assert (result.status, result.condition, len(solves)) == (fo.Status.OPTIMAL, "", 1)
    assert result.bound <= loss(A @ np.linalg.lstsq(A, b)[0] - b).value <= result.value + 1e-12


def test_a_cost_per_unit_over_many_hours(solves):
    output, sizes = np.random.default_rng(1).random((1500, 2)), cp.Variable(2)
    cost = (900 + [400, 1100] @ sizes) / cp.mean(80 * cp.minimum(output @ sizes, 1))
    result = fo.solve(cp.Problem(cp.Minimize(cost), [sizes >= 0, sizes <= 4]))
    grid = np.linspace(1, 2.5, 1501)  # the second source is too expensive to build
    best = ((900 + 400 * grid) / np.minimum(np.outer(output[:, 0], grid), 1).mean(0) / 80).min()
    assert result.status is fo.Status.OPTIMAL
    assert len(solves) <= 2
    assert (result.value, result.x[1]) == (pytest.approx(best, rel=1e-6), 0)


w = cp.Variable(3, nonneg=True)
SHARPE = [1, 2, -1] @ w / cp.norm(w)


@pytest.mark.parametrize(
    "objective",
    [
        SHARPE,
        cp.minimum(SHARPE, 9 * w[0] / (w[2] + 1)),
        cp.sqrt(w[0]) / (w[2] + 1) + cp.sqrt(w[1]) / (w[2] + 2),
        cp.log1p(w[0]) + cp.log1p(w[1]) - w[2],
    ],
)
def test_an_entry_at_its_bound_is_exactly_there(objective):
    result = fo.solve(cp.Problem(cp.Maximize(objective), [cp.sum(w) == 1]))
    assert result.x[2] == 0
    assert result.x.sum() == pytest.approx(1, abs=1e-9)
