"""Complex variables and data, against cvxpy's own solves and closed forms."""

import cvxpy as cp
import numpy as np
import pytest

import fracopt as fo
from fracopt.modelling.model import CvxpyModel, set_values

rng = np.random.default_rng(0)


def gaussian(*shape):
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


A, b = gaussian(4, 3), gaussian(4)
R = A.conj().T @ A
z, Z = cp.Variable(3, complex=True), cp.Variable((3, 2), complex=True)
X, u, x = cp.Variable((3, 3), hermitian=True), cp.Variable(3, imag=True), cp.Variable(3)

EXPRESSIONS = {
    "moduli": cp.sum(cp.abs(A @ Z)) + cp.abs(z[0]) + cp.norm1(z) + cp.norm_inf(z) + cp.pnorm(z, 3),
    "squares": cp.sum(cp.abs(A @ Z)[1:, 0] ** 2) + cp.sum_squares(2 * cp.abs(Z).T),
    "axes": cp.max(cp.norm(Z, axis=0)) + cp.min(cp.sum_squares(Z, axis=1)) + cp.norm(Z, "fro"),
    "forms": cp.quad_form(z, R) + cp.quad_form(x, R) - cp.quad_form(u, R - 3 * np.eye(3)),
    "products": cp.real(z.conj() @ R @ z) + cp.imag(cp.sum(cp.multiply(z, u + x) / (z + 1j))),
    "matrices": cp.real(cp.trace(R @ X)) + cp.lambda_max(X) + cp.normNuc(Z) + cp.sigma_max(Z.H),
    "tiny data": 1e8 * cp.abs(1e-8 * A[0] @ z),
    "real variable": cp.sum_squares(A @ x - b) / (1 + cp.abs(cp.Parameter(complex=True, value=1j))),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_the_real_problem_has_the_stated_values(name):
    model = CvxpyModel(cp.Problem(cp.Minimize(EXPRESSIONS[name])))
    point = np.random.default_rng(1).standard_normal(model.shape).ravel()
    set_values(model.variables, point)
    assert not any(leaf.is_complex() for leaf in model.variables + model.problem.constants())
    assert model.evaluate(point) == (pytest.approx(model.problem.objective.value), "")


CONVEX = {
    "equality": (cp.norm1(z), [A[:2] @ z == b[:2]]),
    "zero forcing": (-cp.real(A[0] @ z), [A[1:3] @ z == 0, cp.norm(z) <= 2]),
    "hermitian": (cp.real(cp.trace(R @ X)), [X >> 0, cp.real(cp.trace(X)) == 1]),
    "mixed": (cp.sum_squares(A @ (x + u) - b), [x >= 0.5, cp.abs(u) <= 0.1]),
    "cone": (cp.real(A[0] @ z) + x[0] ** 2, [cp.SOC(x[0] + 1, z - 1j), x[1:] == 0]),
}


@pytest.mark.parametrize("name", CONVEX)
def test_convex_problems_agree_with_cvxpy(name):
    problem = cp.Problem(cp.Minimize(CONVEX[name][0]), CONVEX[name][1])
    expected = problem.solve(cp.CLARABEL)
    values = [variable.value for variable in problem.variables()]
    result = fo.solve(problem)
    assert result.status is fo.Status.OPTIMAL
    assert result.value == pytest.approx(expected, abs=1e-6) == problem.objective.value
    assert result.x == pytest.approx(
        np.concatenate([np.ravel(v) for v in values]).reshape(result.x.shape), abs=2e-3
    )
    for variable in problem.variables():
        assert np.iscomplexobj(variable.value) == variable.is_complex()


def test_complex_duals_are_the_slopes_of_the_optimum():
    def solved(side, floor):
        constraints = [A[:2] @ X[:, 0] == side, X >> floor]
        return fo.solve(cp.Problem(cp.Minimize(cp.sum_squares(X)), constraints)).value, constraints

    floor, step, tilt = 0.8 * np.eye(3), 1e-3 * b[2:], 1e-4 * R
    duals = [constraint.dual_value for constraint in solved(b[:2], floor)[1]]
    by_side = solved(b[:2] + step, floor)[0] - solved(b[:2] - step, floor)[0]
    by_floor = solved(b[:2], floor + tilt)[0] - solved(b[:2], floor - tilt)[0]
    assert by_side / 2 == pytest.approx(-np.vdot(duals[0], step).real, rel=1e-2)
    assert by_floor / 2 == pytest.approx(np.vdot(duals[1], tilt).real, rel=1e-2)


def test_attributes_of_complex_variables_hold():
    diagonal = cp.Variable((3, 3), complex=True, diag=True)
    result = fo.solve(cp.Problem(cp.Minimize(cp.sum_squares(diagonal - A[:3]))))
    assert result.x == pytest.approx(np.diag(np.diag(A)), abs=1e-5)
    definite = cp.Variable((3, 3), complex=True, PSD=True)
    result = fo.solve(cp.Problem(cp.Minimize(cp.sum_squares(definite - R + 5 * np.eye(3)))))
    shortfalls = np.minimum(np.linalg.eigvalsh(R) - 5, 0)
    assert result.value == pytest.approx(shortfalls @ shortfalls, rel=1e-5) != 0


def test_starts_steps_and_results_are_in_the_stated_variables():
    problem = cp.Problem(cp.Maximize(cp.abs(A[0] @ Z[:, 0] + 1) - cp.sum_squares(Z)))
    steps = []
    result = fo.solve(problem, x0=gaussian(3, 2), n_starts=1, callback=steps.append)
    assert result.x[:, 0] == pytest.approx(A[0].conj() / 2, abs=1e-4)
    for point in Z.value, steps[-1].x, result.history[-1].x, result.mixture.point:
        assert point == pytest.approx(result.x)
    with pytest.raises(ValueError, match=r"points have shape \(3, 2\)"):
        fo.solve(problem, x0=np.ones(12))
    with pytest.raises(ValueError, match="Hermitian"):
        fo.solve(cp.Problem(cp.Minimize(cp.sum_squares(X))), x0=A[:3])


def test_a_complex_parameter_is_read_at_each_solve():
    target = cp.Parameter(3, complex=True)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(z - target)), [cp.abs(z) <= 10])
    for target.value in A[0], A[1], A[2]:
        assert fo.solve(problem).x == pytest.approx(target.value, abs=1e-3)


def test_an_empty_set_names_the_stated_constraints():
    constraints = [cp.abs(z) <= 1, cp.imag(z[0]) <= 5, z[1] == 2j]
    with pytest.raises(fo.EmptySetError, match="positions 0, 2"):
        fo.solve(cp.Problem(cp.Minimize(cp.norm(z)), constraints))
