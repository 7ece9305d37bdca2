"""Problems for the solvers' tests, with their cvxpy twins."""

import cvxpy as cp
import numpy as np
from scipy.special import xlogy

import fracopt as fo

THREE = fo.SumOfRatios([[1, 9, 4], [5, 0, 2], [2, 6, 2]], [[1, 3, 9], [1, 1, 6], [6, 2, 8]])
ONE = fo.SumOfRatios([[1, 9, 4]], [[1, 3, 8]])
BOWL = fo.Objective(lambda x: -x @ x, lambda x: -2 * x, "concave", shape=(3,))
CONCAVE = ["quadratic", "roots", "logarithms", "entropy"]


def polytope(rng, n=5):
    """Return a polytope in the unit cube, with an equality half of the time, and a point inside."""
    inside, A = rng.uniform(0.2, 0.8, n), rng.normal(size=(n + 2, n))
    E = rng.normal(size=(rng.integers(2), n))
    return fo.Polytope(A, A @ inside + rng.random(n + 2), E, E @ inside, 0, 1), inside


def ratios(rng, p, n=5):
    """Return ratios with signed numerators, weights and denominators, defined on the unit cube."""
    signs = rng.choice([-1, 1], p)
    B, b0 = signs[:, None] * rng.random((p, n)), signs * rng.uniform(0.1, 1, p)
    return fo.SumOfRatios(rng.normal(size=(p, n)), B, rng.normal(size=p), b0, rng.normal(size=p))


def concave(kind, rng, n=5):
    """Return a concave objective, and the same as a function of a cvxpy variable."""
    c = rng.uniform(0.2, 1, n)
    value, gradient, twin = {
        "quadratic": (
            lambda x: -(x - c) @ (x - c),
            lambda x: 2 * (c - x),
            lambda x: -cp.sum_squares(x - c),
        ),
        "roots": (lambda x: c @ np.sqrt(x), lambda x: c / 2 / np.sqrt(x), lambda x: c @ cp.sqrt(x)),
        "logarithms": (lambda x: c @ np.log(x), lambda x: c / x, lambda x: c @ cp.log(x)),
        "entropy": (
            lambda x: -xlogy(x, x).sum(),
            lambda x: -np.log(x) - 1,
            lambda x: cp.sum(cp.entr(x)),
        ),
    }[kind]
    return fo.Objective(value, gradient, "concave"), twin


def cvxpy_maximum(objective, X, more=lambda x: []):
    """Maximize ``objective(x)`` over a polytope or a simplex and the constraints ``more(x)``."""
    x = cp.Variable(X.shape)
    if isinstance(X, fo.Simplex):
        rows = [x >= 0, cp.sum(x) == 1]
    else:
        rows = [X.A_ub @ x <= X.b_ub, x >= X.lower, x <= X.upper]
        rows += [X.A_eq @ x == X.b_eq] if len(X.b_eq) else []
    problem = cp.Problem(cp.Maximize(objective(x)), rows + more(x))
    problem.solve(solver="CLARABEL")
    assert problem.status == cp.OPTIMAL
    return problem.value


def excess(f, level, inside):
    """Return (m, c) such that the one ratio `f` reaches `level` just where ``m @ x + c >= 0``."""
    sign, weight = np.sign(f.B[0] @ inside + f.b0[0]), f.weights[0]
    return sign * (weight * f.A[0] - level * f.B[0]), sign * (weight * f.a0[0] - level * f.b0[0])


def vertex(direction):
    """A user's oracle for the simplex, which returns a bare point."""
    return np.eye(len(direction))[direction.argmax()]


def assert_proven(result, optimum, tol=1e-6):
    """The reference is accurate to about 1e-7."""
    assert result.status is fo.Status.OPTIMAL
    assert abs(result.value - optimum) <= tol + 1e-7
    sign = 1 if result.sense == "max" else -1
    assert all(sign * (step.bound - optimum) >= -2e-7 for step in (*result.history, result))


def assert_met(result):
    assert result.constraints
    for constraint in result.constraints:
        f = constraint.quantity
        value = f(result.x) if callable(f) else np.vdot(f, result.x)
        assert constraint.sign * (value - constraint.level) >= -1e-8
