"""The factorable form, its derivatives and its translation to SCIP, beside cvxpy's own values."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fracopt.modelling.general.lowering import lower
from fracopt.modelling.general.smooth import SmoothProgram
from fracopt.modelling.general.translation import Translation
from fracopt.sets import scip

X = cp.Variable((2, 3), bounds=[0.2, 2])
POINT = np.array([[0.4, 1.7, 0.9], [1.3, 0.6, 1.1]])
C = np.array([[1.0, -2, 0], [0.5, 3, -1]])
u, v = X[0], X[1]
EXPRESSIONS = [
    X.T @ X + C.T @ X + X.T @ C,
    cp.multiply(X, v) / X[:, :1] + C / u,
    cp.vstack([cp.cumsum(X, axis=1) ** 2, X[::-1, [2, 0, 0]]]),
    cp.reshape(X, (3, 2), order="F") ** -1.5 + cp.trace(cp.diag(u) @ cp.kron(C[:1].T, X[:1])),
    cp.sum(cp.reshape(X, (1, 2, 3), order="C") ** 3, axis=(0, 2)),
    cp.log1p(X) + cp.entr(X) - cp.logistic(X) + cp.xexp(X) + cp.kl_div(X, X[::-1]),
    cp.huber(X - 1, 0.35) + cp.abs(X - 1) - cp.minimum(X, v, 1.2) + cp.pos(X - 1) ** 2,
    cp.max(X, axis=0) - cp.min(X, axis=0) + cp.max(cp.abs(X - 1), axis=0) + cp.prod(X, axis=0),
    cp.norm(X - 1, 2, axis=1) ** 2 + cp.norm(X - 1, 1, axis=1) + cp.log_sum_exp(X, axis=1),
    cp.pnorm(u - v, 3) - cp.pnorm(u, -1) + cp.geo_mean(v, [1, 0, 2]) + cp.norm(X, "fro"),
    cp.quad_form(u, C.T @ C - np.eye(3)) + cp.quad_over_lin(u, v[0]) + cp.dist_ratio(u, *C),
    cp.nlp.sin(X) + cp.nlp.tan(X / 2) + cp.nlp.tanh(X) + cp.nlp.sinh(X) - cp.nlp.asinh(X),
]


def weighted(expression):
    weights = np.random.default_rng(0).normal(size=expression.shape)
    return cp.sum(cp.multiply(weights, expression))


def value_at(expression, point):
    X.value = point.reshape(X.shape)
    return expression.value


def test_cvxpy_still_has_the_differentiation_engine_that_we_use():
    from cvxpy.reductions.solvers.nlp_solvers import nlp_solver

    used = "objective constraints gradient jacobian jacobianstructure hessian hessianstructure"
    missing = [name for name in used.split() if not hasattr(nlp_solver.Oracles, name)]
    assert not missing, "cvxpy has changed `Oracles`: adapt modelling/general/derivatives.py."


@pytest.mark.parametrize("number", range(len(EXPRESSIONS)))
def test_values_ranges_derivatives_and_scip_agree_with_cvxpy(number):
    cost, x = weighted(EXPRESSIONS[number]), POINT.ravel()
    program = lower(cp.Problem(cp.Minimize(cost)))
    assert (program.cost @ program.lift(x))[0] == pytest.approx(value_at(cost, x), rel=1e-12)
    samples = program.lift(np.random.default_rng(0).uniform(0.2, 2, (6, 50))).T
    assert ((program.ranges[0] <= samples) & (samples <= program.ranges[1])).all()

    smooth = SmoothProgram(program)
    z, step = smooth.lift(x), 1e-6 * np.arange(1, 7)
    at = smooth.linearize(z, z)
    assert at.cost == pytest.approx(value_at(cost, x), rel=1e-12)
    change = at.gradient @ (smooth.lift(x + step) - smooth.lift(x - step))
    assert change == pytest.approx(value_at(cost, x + step) - value_at(cost, x - step), rel=1e-6)

    near = cp.Problem(cp.Minimize(cost), [X >= POINT, X <= POINT + 1e-7])
    translation = Translation(lower(near), x, 1e-6)
    assert scip.run(translation.model, 60) == "solved"
    assert_allclose(translation.bound(), value_at(cost, x), rtol=1e-4, atol=1e-4)
