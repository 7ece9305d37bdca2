import cvxpy as cp
import numpy as np
import pytest

import fracopt as fo
from fracopt.core.ratios import MinOfRatios
from tests.solvers.problems import assert_met, assert_proven, cvxpy_maximum, polytope, ratios


def least(f):
    return MinOfRatios(f.numerators, f.denominators)


def test_the_value_of_a_matrix_game_lies_on_a_kink():
    payoffs = [[0, 1, -1], [-1, 0, 1], [1, -1, 0]]
    result = fo.maximize(least(fo.SumOfRatios(payoffs, np.zeros((3, 3)), b0=1)), fo.Simplex(3))
    assert_proven(result, 0)
    assert result.x == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("constrained", [False, True])
def test_a_minimum_of_signed_ratios_agrees_with_cvxpy(seed, constrained):
    rng = np.random.default_rng(seed)
    (X, inside), f = polytope(rng), least(ratios(rng, 4))
    constraints = [fo.at_most(np.ones(5), inside.sum())] * constrained
    optimum = fo.references.charnes_cooper(f, X, constraints=constraints).value
    assert_proven(fo.maximize(f, X, constraints=constraints), optimum)


@pytest.mark.parametrize("seed", range(3))
def test_a_floor_on_a_minimum_holds_for_every_ratio(seed):
    rng = np.random.default_rng(seed)
    (X, inside), c, (A, B) = polytope(rng), rng.normal(size=5), rng.random((2, 3, 5))
    f = least(fo.SumOfRatios(A, B, b0=1))
    result = fo.maximize(c, X, constraints=[fo.at_least(f, f(inside))])
    assert_proven(
        result, cvxpy_maximum(lambda x: c @ x, X, lambda x: [A @ x >= f(inside) * (B @ x + 1)])
    )
    assert_met(result)


@pytest.mark.parametrize("seed", range(3))
def test_a_minimum_under_a_concave_floor_agrees_with_cvxpy(seed):
    rng = np.random.default_rng(seed)
    (X, z), A = polytope(rng), rng.normal(size=(3, 5))
    near = fo.Objective(lambda x: -(x - z) @ (x - z), lambda x: 2 * (z - x), "concave")
    f = least(fo.SumOfRatios(A, 0 * A, b0=1))
    optimum = cvxpy_maximum(lambda x: cp.min(A @ x), X, lambda x: [cp.norm(x - z) <= 0.2])
    assert_proven(fo.maximize(f, X, constraints=[fo.at_least(near, -0.04)]), optimum)
