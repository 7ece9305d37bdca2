"""The same problem, written in many ways, and what `solve` does with the user's objects."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fracopt as fo
from fracopt.modelling.model import CvxpyModel, set_values

W = np.array([1.0, 2.0, 3.0])
SUMS = {
    "matmul": lambda n, d: W @ (n / d),
    "matmul on the right": lambda n, d: (n / d) @ W,
    "sparse": lambda n, d: cp.sum(sparse.diags_array(W) @ (n / d)),
    "python": lambda n, d: sum(W[i] * n[i] / d[i] for i in range(3)),
    "indexed": lambda n, d: sum(w * r for w, r in zip(W, n / d, strict=True)),
    "multiply": lambda n, d: cp.sum(cp.multiply(W, n / d)),
    "hstack": lambda n, d: W @ cp.hstack([n[i] / d[i] for i in range(3)]),
    "mean": lambda n, d: 3 * cp.mean(cp.multiply(W, n) / d),
    "inv_pos": lambda n, d: W @ cp.multiply(n, cp.inv_pos(d)),
    "reciprocal": lambda n, d: cp.multiply(W, n) @ (1 / d),
    "power": lambda n, d: W @ cp.multiply(d**-1, n),
    "negated twice": lambda n, d: -(W @ (n / -d)),
    "upside down": lambda n, d: cp.sum(W / (d / n)),
    "matrix": lambda n, d: cp.sum(cp.vstack([n, n]) / cp.vstack([d, d]) @ W) / 2,
    "with an unused ratio": lambda n, d: np.append(W, 0) @ cp.hstack([n / d, d[:1] / n[:1]]),
}


@pytest.mark.parametrize("name", SUMS)
def test_each_spelling_of_a_sum_has_the_same_optimum(name):
    x = cp.Variable(3)
    problem = cp.Problem(cp.Maximize(SUMS[name](cp.log(x), x)), [x >= 1.5, x <= 9])
    result = fo.solve(problem, certify=True)
    assert result.status is fo.Status.OPTIMAL
    assert result.value == pytest.approx(6 / np.e, abs=1e-6)
    assert_allclose(x.value, np.e, atol=1e-2)


SPREAD, MEAN = np.array([[4, 1, 0], [1, 9, 2], [0, 2, 16]]) / 100, np.array([5, 8, 10]) / 100
ROOT = np.linalg.cholesky(SPREAD).T


@pytest.mark.parametrize(
    "risk",
    [
        lambda x: cp.norm(ROOT @ x),
        lambda x: cp.sqrt(cp.quad_form(x, SPREAD)),
        lambda x: cp.sum_squares(ROOT @ x) ** 0.5,
        lambda x: cp.sqrt(4 * cp.sum((ROOT @ x) ** 2)) / 2,
        lambda x: cp.sqrt(cp.quad_form(x, cp.Parameter((3, 3), PSD=True, value=SPREAD))),
    ],
)
@pytest.mark.parametrize(
    "region", [lambda x: [cp.sum(x) == 1], lambda x: [x >= 0], lambda x: [cp.norm(x) <= 1], None]
)
def test_a_sharpe_ratio_has_its_closed_form(risk, region):
    x = cp.Variable(3)
    result = fo.solve(cp.Problem(cp.Maximize(MEAN @ x / risk(x)), region(x) if region else []))
    assert result.status is fo.Status.OPTIMAL
    assert result.value == pytest.approx(np.sqrt(MEAN @ np.linalg.solve(SPREAD, MEAN)), abs=1e-6)


def test_a_changed_parameter_is_used_even_if_its_sign_changes():
    x, idle, weight = cp.Variable(nonneg=True), cp.Parameter(), cp.Parameter()
    problem = cp.Problem(cp.Maximize(weight * x / (x + idle)), [x >= 1, x <= 3])
    with pytest.raises(ValueError, match="has no value"):
        fo.solve(problem)
    for idle.value, weight.value, optimum in [(1, 1, 3 / 4), (2, 1, 3 / 5), (2, -3, -1)]:
        assert fo.solve(problem).value == pytest.approx(optimum)
        assert problem.objective.value == pytest.approx(optimum)


def test_a_matrix_variable_keeps_its_attributes_and_its_shape():
    X, A = cp.Variable((3, 3), PSD=True), np.array([[2.0, 1, 0], [1, -1, 3], [0, 3, 1]])
    result = fo.solve(cp.Problem(cp.Maximize(cp.trace(A @ X) / cp.trace(X)), [cp.trace(X) <= 1]))
    assert result.value == pytest.approx(np.linalg.eigvalsh(A)[-1], abs=1e-6)
    assert_allclose(result.x, X.value)
    assert np.linalg.eigvalsh(X.value)[0] >= -1e-9


def test_x_holds_several_variables_in_order_and_can_start_a_solve():
    problem = cp.Problem(
        cp.Maximize(
            1 / (cp.sum_squares(Y := cp.Variable((2, 2))) + 1)
            + 2 / (cp.sum_squares(Y - 9) + 1)
            - cp.abs(v := cp.Variable(bounds=[1, 2]))
        )
    )
    near = fo.solve(problem, x0=[0, 0, 0, 0.5, 2], n_starts=1)
    assert_allclose(near.x, [*Y.value.ravel(), v.value])
    assert_allclose(near.x, [0, 0, 0, 0, 1], atol=1e-2)
    assert_allclose(fo.solve(problem, x0=near.x).x, [9, 9, 9, 9, 1], atol=1e-2)
    with pytest.raises(ValueError, match="outside the feasible set"):
        fo.solve(problem, x0=[0, 0, 0, 0, 5])


def test_affine_ratios_give_the_vertex_and_the_tree_of_maximize():
    A, B = np.array([[1, 9, 4], [5, 0, -2], [2, 6, 2]]), np.array([[1, 3, 9], [1, 1, 6], [6, 2, 8]])
    x = cp.Variable(3, nonneg=True)
    problem = cp.Problem(cp.Minimize(cp.sum(A @ x / (B @ x)) + x[2] - 1), [cp.sum(x) == 1])
    f = fo.SumOfRatios(A, B) + fo.SumOfRatios([[0, 0, 1]], [[0, 0, 0]], b0=[1]) - 1
    ours, twin = fo.solve(problem, certify=True), fo.minimize(f, fo.Simplex(3), certify=True)
    assert ours.value == pytest.approx(twin.value, abs=1e-9)
    assert_allclose(ours.x, twin.x, atol=1e-9)


def test_ratios_that_are_convex_functions_need_no_tree():
    a, b = cp.Variable(nonneg=True), cp.Variable(nonneg=True)
    stated = cp.Problem(cp.Minimize(50 / a + a + b**2 / a), [1 / a + 1 / b <= 1])
    by_hand = 50 * cp.inv_pos(a) + a + cp.quad_over_lin(b, a)
    optimum = cp.Problem(cp.Minimize(by_hand), [cp.inv_pos(a) + cp.inv_pos(b) <= 1]).solve()
    result = fo.solve(stated)
    assert (result.status, result.solver) == (fo.Status.OPTIMAL, "conic")
    assert result.value == pytest.approx(optimum, abs=1e-6)


@pytest.mark.parametrize(
    ("constraint", "optimum"),
    [
        (lambda x: x[0] / cp.sum(x) == 0.25, 4 / 3),
        (lambda x: cp.abs(x[0] / (x[1] + 1) - 0.3) <= 0.1, 1.8),
        (lambda x: x / (x[::-1] + 1) <= [0.25, 2], 1.5),
        (lambda x: cp.log1p(x[0] / (x[1] + 1)) >= np.log(1.8), 1.25),
        (lambda x: cp.max(x / -(x + 1)) >= -0.2, 1.25),  # one of several floors
    ],
)
def test_ratio_constraints_in_many_forms(constraint, optimum):
    x = cp.Variable(2, bounds=[0, 1])
    problem = cp.Problem(cp.Maximize(cp.sum(x)), [constraint(x)])
    assert fo.solve(problem).value == pytest.approx(optimum, abs=1e-6)


def test_a_light_term_still_makes_a_sum():
    x = cp.Variable(2, bounds=[0, 1])
    ratios = cp.multiply([1e14, 1], cp.sqrt(x)) / (x + 0.25)
    result = fo.solve(cp.Problem(cp.Maximize(np.array([1e-14, 1]) @ ratios)), certify=True)
    assert result.value == pytest.approx(2, abs=1e-6)


def test_validate_confirms_a_proof_and_sees_through_a_false_one():
    from dataclasses import replace

    x = cp.Variable(bounds=[0, 9])
    problem = cp.Problem(cp.Maximize(1 / (x**2 + 1) + 2 / ((x - 9) ** 2 + 1)), [x <= 8.5])
    low, best = fo.solve(problem, x0=[0], n_starts=1), fo.solve(problem, certify=True)
    assert fo.validate(best, problem).verdict == "optimal"
    assert fo.validate(low, problem).shortfall == pytest.approx(best.value - low.value, abs=1e-6)
    for false in (
        replace(low, status=fo.Status.OPTIMAL, bound=low.value),
        replace(best, value=best.value + 1),
        replace(best, x=np.array([9.0]), value=2 + 1 / 82, bound=3.0),
    ):
        assert fo.validate(false, problem).verdict == "wrong"
    assert x.value == best.x[0]
    one = cp.Problem(cp.Maximize(cp.sqrt(x) - x))
    assert fo.validate(fo.solve(one), one).optimum == pytest.approx(0.25)


ROWS = np.random.default_rng(0).uniform(-1, 1, (18, 3))
LOOPS = {
    "entries": lambda X, w, i: cp.sqrt(X[i % 3, -1 - i % 2]) / (X[i % 2, 0] + 1 + i),
    "rows": lambda X, w, i: (ROWS[i] @ w + 3) / (cp.square(abs(ROWS[i]) @ w) + 1),
    "signs": lambda X, w, i: (-1) ** i * ROWS[i, 0] * w[i % 3] / (cp.sum(w) + 1),
    "settings": lambda X, w, i: w[0] ** (0.3 + 0.4 * (i % 2)) / (cp.huber(w[1], i // 9 / 4) + 1),
    "curvatures": lambda X, w, i: (cp.min(w + i) if i % 2 else cp.sum(w)) / (cp.norm(X - i) + 1),
}


@pytest.mark.parametrize("name", LOOPS)
def test_ratios_written_in_a_loop_keep_their_values_and_estimates(name):
    X, w = cp.Variable((3, 2), bounds=[0, 1]), cp.Variable(3, bounds=[0, 1])
    ratios = [LOOPS[name](X, w, i) for i in range(18)]
    problem = cp.Problem(cp.Maximize(sum(ratios)), [cp.sum(X) + cp.sum(w) <= 3])
    program = CvxpyModel(problem).ratio_program()
    tight = program.s.direction(np.ones(18)) - program.t.direction(program.t_side)
    z = program.engine.maximize(tight).point
    set_values(problem.variables(), program.x(z))
    stated = [ratio.value for ratio in ratios]
    assert_allclose(np.divide(*program.true_terms(program.x(z))), stated, rtol=1e-12, atol=1e-12)
    assert_allclose(program.s(z) / program.t(z), stated, atol=1e-6)
