"""Dual values, beside cvxpy's own and beside finite differences of the optimum."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fracopt as fo

RNG = np.random.default_rng(0)
G, H, COSTS = RNG.uniform(0.2, 1, (4, 3)), RNG.normal(size=(2, 3)), np.array([3.0, -1, 2])
S = np.array([[2.0, 0.5], [0.5, 1]])


def convex_problems():
    x, X, Z = cp.Variable(3), cp.Variable((2, 3)), cp.Variable((2, 2), symmetric=True)
    yield cp.Maximize(COSTS @ x), [G @ x <= 1, x >= -1, x[0] <= 0.7]
    yield cp.Minimize(COSTS @ x), [cp.sum(x) == 1, 2 * x <= 3, x[2] == -0.25]
    yield cp.Minimize(cp.sum_squares(x - 2)), [H @ x == 1, cp.norm(x, 1) <= 4, x[0] <= 0.5]
    yield cp.Maximize(cp.sum(cp.log(x))), [G @ x <= 1, cp.NonNeg(0.2 - x[1])]
    yield cp.Maximize(COSTS @ x), [cp.SOC(2 - x[0], x[1:] - 1), cp.exp(x[2]) <= 3, x >= -4]
    yield cp.Maximize(x[0] - x[2]), [cp.ExpCone(x[0], x[1], x[2]), x[1] == 2]
    yield cp.Minimize(cp.trace(S @ Z)), [Z >> 0, Z[0, 1] == 1]
    yield cp.Minimize(cp.sum_squares(X - H)), [X >= 0, cp.sum(X, axis=0) <= 0.3]


@pytest.mark.parametrize("parts", list(convex_problems()), ids=lambda parts: "")
def test_a_convex_problem_gets_what_cvxpy_gives_it(parts):
    problem = cp.Problem(*parts)
    value = problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    expected = [[dual.value for dual in c.dual_variables] for c in problem.constraints]
    fo.solve(problem)
    assert (problem.status, problem.value) == ("optimal", pytest.approx(value, abs=1e-5))
    for constraint, duals in zip(problem.constraints, expected, strict=True):
        for variable, dual in zip(constraint.dual_variables, duals, strict=True):
            assert np.shape(variable.value) == np.shape(dual)
            assert_allclose(variable.value, dual, atol=1e-3)


p, GAINS = cp.Variable(3, nonneg=True), np.array([20.0, 8, 3])
RATES, SHARES = cp.log1p(cp.multiply(GAINS, p)), p / (G[:3] @ p + 0.5)
BUDGET = [(cp.sum(p), "<=", 0.4), (p[0], "<=", 0.1)]
#: The objective, and each constraint as its left side, its relation and its right side.
MODELS = {
    "affine ratio": (cp.Maximize((GAINS @ p) / (cp.sum(p) + 1)), BUDGET),
    "curved ratio": (cp.Maximize(cp.sum(RATES) / (cp.sum(p) + 2)), BUDGET),
    "unbounded set": (cp.Maximize(cp.sum(RATES) / (cp.sum(p) + 2)), [(p[1] - p[2], "==", 0.5)]),
    "function of a ratio": (cp.Minimize(cp.exp((cp.sum(p) + 2) / cp.sum(RATES))), BUDGET),
    "least": (cp.Maximize(cp.min(RATES / (p + 2))), BUDGET[:1]),
    "least of affine": (cp.Maximize(cp.min(cp.multiply([1, 2, 3], SHARES))), BUDGET),
    "affine sum": (cp.Maximize([3, 2, 1] @ SHARES), BUDGET),
    "curved sum": (cp.Maximize(cp.sum(RATES / (p + 2))), BUDGET),
    "sum of logarithms": (cp.Maximize(cp.sum(cp.log1p(5 * SHARES))), BUDGET),
    "ratio floors": (cp.Minimize(GAINS @ p), [(SHARES, ">=", np.array([0.2, 0.3, 0.1]))]),
    "rate floors": (cp.Minimize(cp.sum(p)), [(2 * cp.log1p(SHARES[::-1]), ">=", np.ones(3) / 2)]),
    "least floor": (cp.Minimize(GAINS @ p), [(cp.min(SHARES), ">=", 0.2)]),
    "ratio cap": (cp.Maximize(GAINS @ p), [(SHARES[0], "<=", 0.2), (cp.sum(p), "<=", 1)]),
    "ratio equation": (cp.Maximize(GAINS @ p), [(-p[2] / (-1 - p[0]), "==", 0.2), *BUDGET[:1]]),
    "distance": (cp.Maximize(p[1] - p[0]), [(cp.abs(SHARES[0] - 0.3), "<=", 0.1), *BUDGET[:1]]),
    "curved floor": (cp.Maximize(p[0]), [(RATES[0] / (p[0] + 0.4), ">=", 2), (cp.sum(p), "<=", 9)]),
    "product": (cp.Maximize(RATES[0] * RATES[1] * p[2]), BUDGET),
    "floor on a sum": (cp.Minimize(GAINS @ p), [(cp.sum(RATES / (p + 2)), ">=", 1.2), BUDGET[1]]),
    "curved equation": (
        cp.Minimize(GAINS @ p),
        [(cp.multiply(p[:2], p[2]), "==", np.array([0.2, 0.3]))],
    ),
}


def solved(objective, rows):
    relations = {"<=": "__le__", ">=": "__ge__", "==": "__eq__"}
    problem = cp.Problem(objective, [getattr(a, relations[r])(b) for a, r, b in rows])
    fo.solve(problem, tol=1e-9, n_starts=3)
    return problem


@pytest.mark.parametrize("name", MODELS)
def test_a_dual_is_the_rate_at_which_the_optimum_moves(name):
    objective, rows = MODELS[name]
    duals = [constraint.dual_value for constraint in solved(objective, rows).constraints]
    sense = 1 if isinstance(objective, cp.Maximize) else -1
    for k, (left, relation, right) in enumerate(rows):
        way = 1e-3 * np.arange(1, 1 + np.size(right)).reshape(np.shape(right))
        up, down = (
            solved(objective, [*rows[:k], (left, relation, right + step), *rows[k + 1 :]]).value
            for step in (way, -way)
        )
        rate = sense * (-1 if relation == ">=" else 1) * (up - down) / 2
        assert np.shape(duals[k]) == np.shape(right)
        assert np.sum(duals[k] * way) == pytest.approx(rate, rel=2e-3, abs=1e-7)
    assert max(np.abs(dual).max() for dual in duals) > 1e-2


x, n = cp.Variable(), cp.Variable(integer=True)


@pytest.mark.parametrize(
    ("objective", "constraint", "options"),
    [
        (x, cp.square(x) <= 0, {}),  # the optimum rises as the root of the right side
        (cp.sqrt(x), x <= 0, {}),
        (-((x / (p[0] + 1)) ** 1.5), cp.abs(x) + p[0] <= 1, {}),  # at the edge of a domain
        (n / (cp.abs(n) + 1) + 0 * x, cp.abs(n - 2) <= 1.5, {}),
        (cp.sum(RATES / (p + 2)), cp.sum(p) <= 0.4, {"max_iter": 1, "n_starts": 1}),
    ],
)
def test_where_no_multiplier_exists_there_is_none(objective, constraint, options):
    constraint.save_dual_value(7.0)
    problem = cp.Problem(cp.Maximize(objective), [constraint])
    fo.solve(problem, **options)
    assert problem.value is not None
    assert constraint.dual_value is None
