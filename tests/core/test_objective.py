import numpy as np
import pytest
from scipy import stats
from scipy.optimize import approx_fprime

import fracopt as fo
from fracopt.core.affine import Affine
from fracopt.core.means import Mean
from fracopt.core.objective import Scaled
from fracopt.core.ratios import MinOfRatios

A, B = np.random.default_rng(0).random((2, 3, 4))
X = np.array([0.3, 0.9, 0.5, 0.2])
TOPS, BOTTOMS = Affine(A, np.zeros(3), (4,)), Affine(B, np.ones(3), (4,))


@pytest.mark.parametrize(
    ("f", "formula", "curvature"),
    [
        (Mean(TOPS, "geometric"), lambda x: stats.gmean(A @ x), "concave"),
        (Mean(TOPS, "harmonic"), lambda x: stats.hmean(A @ x), "concave"),
        (Mean(TOPS, "quadratic"), lambda x: stats.pmean(A @ x, 2), "convex"),
        (
            Scaled(Mean(TOPS, "quadratic"), -2, 1),
            lambda x: 1 - 2 * stats.pmean(A @ x, 2),
            "concave",
        ),
        (-Mean(TOPS, "harmonic"), lambda x: -stats.hmean(A @ x), "convex"),
        (MinOfRatios(TOPS, BOTTOMS), lambda x: (A @ x / (B @ x + 1)).min(), "unknown"),
    ],
)
def test_built_in_objectives_match_their_formulas(f, formula, curvature):
    assert f(X) == pytest.approx(formula(X))
    assert f.gradient(X) == pytest.approx(approx_fprime(X, formula), abs=1e-6)
    assert f.curvature == curvature


@pytest.mark.parametrize("kind", ["geometric", "harmonic"])
def test_a_mean_with_a_zero_term_points_toward_raising_it(kind):
    mean = Mean(Affine(np.eye(3), np.zeros(3), (3,)), kind)
    gradient = mean.gradient([0.5, 0, 0.5])
    assert mean([0.5, 0, 0.5]) == 0
    assert np.isfinite(gradient).all()
    assert gradient.argmax() == 1


def test_an_object_with_a_gradient_is_an_objective_of_matrices():
    target = np.array([[0.1, 0.2], [0.3, 0.4]])

    class Distance:
        curvature, shape = "convex", (2, 2)

        def __call__(self, x):
            return ((x - target) ** 2).sum()

        def gradient(self, x):
            return 2 * (x - target)

    result = fo.minimize(Distance(), fo.Simplex(4))
    assert result.status is fo.Status.OPTIMAL
    assert result.x == pytest.approx(target, abs=1e-6)


@pytest.mark.parametrize(
    ("value", "gradient", "message"),
    [
        (lambda x: x, lambda x: x, "value must be one number"),
        (lambda x: None, lambda x: x, "value must be one number"),
        (lambda x: np.nan, lambda x: x, "value is NaN at x"),
        (lambda x: -np.inf, lambda x: x, "not finite"),
        (sum, lambda x: x[:2], r"gradient has shape \(2,\)"),
        (sum, lambda x: x * np.nan, "gradient is NaN at x"),
    ],
)
def test_a_faulty_objective_is_named(value, gradient, message):
    with pytest.raises(ValueError, match=message):
        fo.maximize(fo.Objective(value, gradient), fo.Simplex(3))


def test_a_curvature_that_the_solve_refutes_gives_no_proof():
    convex = fo.Objective(lambda x: x @ x, lambda x: 2 * x, "concave")
    with pytest.raises(ValueError, match="declared curvature"):
        fo.maximize(convex, fo.Simplex(3), x0=[0.3, 0.3, 0.4])


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"curvature 'concav'.*'concave'"):
        fo.Objective(sum, sum, "concav")
    with pytest.raises(TypeError, match="gradient must be a function"):
        fo.Objective(sum, [1, 1])
