import itertools

import cvxpy as cp
import numpy as np
import pytest

import fracopt as fo
from tests.solvers.problems import ONE, THREE, assert_proven, polytope, ratios

pytestmark = pytest.mark.parametrize("method", ["newton", "bisection"])


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
@pytest.mark.parametrize(
    ("integer", "point", "value"), [(False, [2.5, 1], 29 / 15), (True, [2, 1], 12 / 7)]
)
def test_the_point_does_not_depend_on_the_numerators_scale(method, scale, integer, point, value):
    A, b, x = np.array([[2, 2], [1, -1]]), [7, 1.5], cp.Variable(2, integer=True)
    X = fo.CvxpySet(x, [x >= 0, A @ x <= b]) if integer else fo.Polytope(A, b, lower=0)
    f = fo.SumOfRatios([[5 * scale, scale]], [[1, 2]], a0=scale, b0=3)
    result = fo.dinkelbach(f, X, method=method)
    assert result.status is fo.Status.OPTIMAL
    assert result.x == pytest.approx(point)
    assert result.value / scale == pytest.approx(value)


def test_binary_variables(method):
    f, X = (
        fo.SumOfRatios([[6, 5, 1]], [[3, 2, 4]], b0=1),
        fo.CvxpySet(cp.Variable(3, boolean=True), []),
    )
    result = fo.dinkelbach(f, X, method=method)
    assert_proven(result, 11 / 6)
    assert result.x.tolist() == [1, 1, 0]


def test_a_numerator_may_be_negative(method):
    f = fo.SumOfRatios([[-2]], [[4]], a0=-1, b0=1)
    result = fo.dinkelbach(f, fo.Polytope(lower=[0], upper=[1]), method=method)
    assert_proven(result, -0.6)
    assert result.x.tolist() == [1]


@pytest.mark.parametrize("seed", range(8))
def test_negative_weights_and_denominators_agree_with_charnes_cooper(method, seed):
    rng = np.random.default_rng(seed)
    X, f = polytope(rng)[0], ratios(rng, 1)
    assert_proven(fo.dinkelbach(f, X, method=method), fo.references.charnes_cooper(f, X).value)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_the_answer_is_the_best_single_point_of_a_hull(method, scale):
    rng = np.random.default_rng(0)
    points = np.array(list(itertools.product([0.0, 1.0], repeat=5)))
    for _ in range(20):
        g = ratios(rng, 1)
        f = fo.SumOfRatios(g.A, g.B, g.a0, g.b0, scale)
        result = fo.dinkelbach(f, fo.ConvexHull(points), method=method)
        assert result.status is fo.Status.OPTIMAL
        assert result.mixture.witnesses == (np.argmax([f(point) for point in points]),)


def test_the_history_traces_the_parametric_function(method):
    history = fo.dinkelbach(ONE, fo.Simplex(3), method=method).history
    assert len(history) > 1
    for step in history:
        parametric = ONE.A[0] - step.detail["level"] * ONE.B[0]
        assert step.detail["excess"] == pytest.approx(parametric.max())


def test_bad_arguments_are_named(method):
    with pytest.raises(ValueError, match="needs one ratio"):
        fo.dinkelbach(THREE, fo.Simplex(3), method=method)
    with pytest.raises(ValueError, match=f"Unknown method .*'{method}'"):
        fo.dinkelbach(ONE, fo.Simplex(3), method=method[:-1])
