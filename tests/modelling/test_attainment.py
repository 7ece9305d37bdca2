"""Unbounded sets, and denominators that touch zero: optima, suprema, and no limit at all."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import fracopt as fo
from fracopt.core.errors import PoleError

a, b, c, t = (cp.Variable(nonneg=True, name=name) for name in "abct")
y = cp.Variable(name="y")


def most(objective, *constraints):
    return cp.Problem(cp.Maximize(objective), list(constraints))


def least(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints))


UNITS = [2 * b + 5 * c, 4 * b + 2 * c, 5 * b + 5 * c]
QUALITIES = 3 * a / (b + c / 2 + 1), 2 * b / (a / 2 + c + 1), c / (a + b / 2 + 1)
RETURN, VARIANCE = 0.05 * a + 0.09 * b + 0.07 * c, 0.001 * a**2 + 0.004 * b**2 + 0.002 * c**2
OUTPUT = cp.minimum(a, 1) + cp.minimum(a / 2 + b, 1)
ATTAINED = {
    "an unbounded set": (most((a + 5 * b + 7) / (3 * a + 3 * b + 2), 3 * a + b >= 3), 2),
    "a share": (most(a + 4 * b + 3 * c, 2 * a + b + c <= 12, b <= 5, a / (a + b + c) >= 0.2), 31),
    "a cone": (most(a / UNITS[2], *[a <= u for u in UNITS], b >= 2 * c), 0.6),
    "a cone of ratios": (most(a / UNITS[2], *[a / u <= 1 for u in UNITS], b >= 2 * c), 0.6),
    "nearly a cone": (most(a / UNITS[2], *[a <= u for u in UNITS], b >= 2 * c, c >= 1e-6), 0.6),
    "zero far away": (least((4 + 2 * a + 3 * b) / t, t <= OUTPUT, a <= 2, b <= 2), 3.75),
    "concave zero far away": (least((4 + 2 * a + 3 * b) / OUTPUT, a <= 2, b <= 2), 3.75),
    "an epigraph": (most(RETURN / t, t >= VARIANCE, a + b + c == 1), 108.990949),
    "over variance": (most(RETURN / VARIANCE, a + b + c == 1), 108.990949),
    "the least": (most(cp.minimum(*QUALITIES), a + b + c <= 6), 0.870856),
    "the least of a stack": (most(cp.min(cp.hstack(QUALITIES)), a + b + c <= 6), 0.870856),
    "variables": (
        most((3 * a + b + 1) / (a + 2 * b + t + 2), a + b + t <= 4, a <= t + 1, t <= 2),
        17 / 12,
    ),
    "a sum on an unbounded set": (most(cp.log1p(a) / (a + 1) + cp.log1p(b) / (b + 1)), 2 / np.e),
    "a least sum on an unbounded set": (
        least((a + 1) / cp.log1p(a) + (b + 1) / cp.log1p(b)),
        2 * np.e,
    ),
    "a sum on a cone": (most((a + 2 * b) / (2 * a + b) + (3 * a + b) / (a + 3 * b)), 3.5),
    "a sum with 0/0": (most(a / (a + b) + c / (c + t), a + b + c + t <= 1), 2),
    "a negative denominator": (least(1 / y, y >= -3, y <= -1), -1),
    "a logarithm near 0": (most(cp.log(a) / a, a <= 10), 1 / np.e),
    "a sum of queues": (least(a / (2 - a) + b / (2 - b), a + b == 2), 2),
    "a sum of reciprocals": (least(1 / (1 + a / (b + 1)) + 4 / (1 + b / (a + 1)), a + b <= 1), 3),
    "a sum of powers": (
        most((1 + a / (b + 1)) ** 0.3 + (1 + b / (a + 1)) ** 0.3, a + b <= 1),
        2**0.3 + 1,
    ),
    "no weight": (most(0 * (a / (a + 1)) + 1, a <= 1), 1),
    "no ratio": (least(cp.square(y - 1) + 2), 2),
    "no objective": (least(0, a / (b + 1) >= 2, a <= 5), 0),
}


@pytest.mark.parametrize("name", ATTAINED)
def test_an_optimum_that_is_attained_is_proven(name):
    problem, optimum = ATTAINED[name]
    result = fo.solve(problem, certify="sum" in name)
    assert (result.status, result.attained) == (fo.Status.OPTIMAL, True)
    assert result.value == pytest.approx(optimum, abs=2e-6)
    assert problem.objective.value == pytest.approx(optimum, abs=2e-6)
    assert all(constraint.violation() <= 1e-8 for constraint in problem.constraints)


n = cp.Variable(integer=True, name="n")
APPROACHED = {
    "at infinity": (most(a / (a + 1)), 1),
    "a reciprocal": (least(1 / (a + 1)), 0),
    "slowly": (least(2 / (a**0.25 + 1)), 0),
    "quickly": (least(cp.exp(-a) + (y - 1) ** 2), 0),
    "in one of two ratios": (most(a / (a + 1) + b / (2 * b + 1), b <= 1), 4 / 3),
    "beside a concave term": (most(a / (a + 1) - (b - 1) ** 2), 1),
    "past a local peak": (most(1 / (a + 1) + 2 * a / (a + 1e4) - b), 2),
    "as a ratio grows without limit": (least(cp.logistic((-3 * a - b - 1) / (a + 1))), 0),
    "at a constraint's 0/0": (least(a + b, a / (a + b) >= 0.2), 0),
    "at the objective's 0/0": (most((a - a**2) / a, a <= 1), 1),
    "with floors on a cone": (most(a / (b + c), a <= b, c >= 1e-3), 1),
    "in integers": (most(n / (n + 1), n >= 0), 1),
}


@pytest.mark.parametrize("name", APPROACHED)
def test_a_supremum_that_is_not_attained_gives_a_point_near_it(name):
    problem, supremum = APPROACHED[name]
    result, sign = fo.solve(problem), 1 if isinstance(problem.objective, cp.Maximize) else -1
    assert not result.attained
    assert problem.objective.value == pytest.approx(supremum, rel=1e-6, abs=1e-6)
    assert sign * (result.bound - supremum) >= -1e-12
    assert all(constraint.violation() <= 1e-8 for constraint in problem.constraints)


UNBOUNDED = "objective is unbounded"
WITHOUT_ANSWER = [
    (most(1 / a, a <= 1), PoleError, UNBOUNDED),
    (most(1 / y**2, cp.abs(y - 0.3) <= 1), PoleError, UNBOUNDED),
    (
        most(3 / (y / 10 - a / 10 + 1) ** 2, cp.norm(cp.hstack([y + a, 1])) <= 3),
        PoleError,
        UNBOUNDED,
    ),
    (most(1 / (y + a / 10 - 3) ** 2, cp.abs(3 * a + 2 * b - 1) <= 5), PoleError, UNBOUNDED),
    (most(b / (a + 1) + 1e-3 / a, a <= 1, b <= 1), PoleError, f"{UNBOUNDED}.* 0.001 / a"),
    (most(a / (b + 1), b <= 1), fo.UnboundedSetError, UNBOUNDED),
    (most(a + b / (b + 2), b <= 1), fo.UnboundedSetError, UNBOUNDED),
    (most(cp.log1p(a / (b + 1)) + b / (b + 2), b <= 1), fo.UnboundedSetError, UNBOUNDED),
    (most(cp.sqrt(a) + a / (a + 1)), fo.UnboundedSetError, UNBOUNDED),
    (most(a / (b + 1) + a / (cp.huber(a) + 1), b <= 4), fo.UnboundedSetError, UNBOUNDED),
    (most(cp.log1p(a) / (b + 1) + a / (a**2 + 1), b <= 4), fo.UnboundedSetError, UNBOUNDED),
    (most(100 / (a + 1) + a / 1000), fo.UnboundedSetError, UNBOUNDED),
    (most(100 / (a + b + 1) + cp.sqrt(cp.minimum(a, b)) / 1e6), fo.UnboundedSetError, UNBOUNDED),
    (most(cp.log1p(a**0.5 / (cp.huber(n) + 1)), n >= 0, n <= 3), fo.UnboundedSetError, UNBOUNDED),
    (most(cp.minimum(n / (b + 1), n / (b + 2)), n >= 0, b <= 1), fo.UnboundedSetError, UNBOUNDED),
    (most(1 / y, cp.abs(y) <= 1), fo.DenominatorError, "changes sign"),
    (least(a / cp.log(b), b >= 0.5, b <= 3, a >= 1), fo.DenominatorError, "changes sign"),
    (most(a / (b + 1), cp.norm(cp.hstack([a, b])) <= 1, a + b >= 2), fo.EmptySetError, "empty"),
    (most(a, a / (a + b + 1) >= 2), fo.EmptySetError, "empty"),
]


@pytest.mark.parametrize("certify", [False, True])
@pytest.mark.parametrize(("problem", "error", "words"), WITHOUT_ANSWER)
def test_a_problem_without_an_answer_says_why(problem, error, words, certify):
    with pytest.raises(error, match=words):
        fo.solve(problem, certify=certify)


GRID = np.append(0, np.geomspace(1e-3, 1e14, 400_001))
FAR_PEAKS = [
    lambda f, x: f.sqrt(x) - x / 1e6 + x / (x + 1),
    lambda f, x: f.log1p(x) / 10 - x / 1e9 + 1 / (x + 1),
    lambda f, x: f.minimum((x + 1) / (x**2 + 1), -((x - 2) ** 2 + 1) / (x + 1)),
    lambda f, x: f.minimum(x / (x**2 + 9), -((x - 5) ** 2 + 2) / (x + 3)),
]


@pytest.mark.parametrize("objective", FAR_PEAKS)
def test_a_bounded_objective_on_an_unbounded_set_reaches_the_best_of_a_grid(objective):
    best, result = objective(np, GRID).max(), fo.solve(most(objective(cp, a)))
    assert result.value == pytest.approx(best, rel=1e-5)
    assert result.bound >= best - 1e-12


@pytest.mark.parametrize("power", [1.5, 3, 1.37])
def test_an_optimum_at_the_apex_of_a_cone(power):
    result = fo.solve(most(1 / (n**power + 1), n >= 0, n <= 3))
    assert (result.status, result.value) == (fo.Status.OPTIMAL, 1)


class TestMaximize:
    def test_a_polytope_that_is_unbounded(self):
        f, X = fo.SumOfRatios([[1, 5]], [[3, 3]], [7], [2]), fo.Polytope([[-3, -1]], [-3], lower=0)
        result = fo.maximize(f, X)
        assert (result.status, result.value) == (fo.Status.OPTIMAL, pytest.approx(2))
        assert_allclose(result.x, [0, 3])

    @pytest.mark.parametrize(("share", "status"), [(0.2, "OPTIMAL"), (2, None)])
    def test_a_share_with_zero_in_the_set(self, share, status):
        X = fo.Polytope([[2, 1, 1], [0, 1, 0]], [12, 5], lower=0)
        floor = fo.at_least(fo.SumOfRatios([[1, 0, 0]], [[1, 1, 1]]), share)
        if status is None:  # only 0/0 is left
            with pytest.raises(fo.DenominatorError, match="constraint 0, ratio 0"):
                fo.maximize([1, 4, 3], X, constraints=[floor])
        else:
            result = fo.maximize([1, 4, 3], X, constraints=[floor])
            assert (result.status.name, result.constraints) == (status, (floor,))
            assert_allclose(result.x, [2, 5, 3])

    def test_constraints_that_no_point_meets_are_a_status(self):
        floor = fo.at_least(fo.SumOfRatios([[1, 0]], [[1, 1]], b0=[1]), 2)
        result = fo.maximize([1, 1], fo.Polytope(lower=[0, 0]), constraints=[floor])
        assert result.status is fo.Status.INFEASIBLE

    @pytest.mark.parametrize("lower", [0, 1e-6])
    def test_a_cone(self, lower):
        X = fo.Polytope([[1, -2, -5], [1, -4, -2], [1, -5, -5], [0, -1, 2]], 0, lower=lower)
        result = fo.maximize(fo.SumOfRatios([[1, 0, 0]], [[0, 5, 5]]), X)
        assert result.status is fo.Status.OPTIMAL
        assert_allclose(result.x / result.x[2], [9, 2, 1], rtol=1e-6)

    def test_a_zero_far_from_the_optimum(self):
        x = cp.Variable(3, bounds=[0, 2])
        X = fo.CvxpySet(x, [x[2] <= cp.minimum(x[0], 1) + cp.minimum(x[0] / 2 + x[1], 1)])
        result = fo.minimize(fo.SumOfRatios([[2, 3, 0]], [[0, 0, 1]], a0=[4]), X)
        assert (result.status, x.value) == (fo.Status.OPTIMAL, None)
        assert_allclose(result.x, [1, 0.5, 2])

    def test_a_supremum_and_a_pole(self):
        result = fo.maximize(fo.SumOfRatios([[1]], [[1]], b0=[1]), fo.Polytope(lower=[0]))
        assert (result.status, result.attained) == (fo.Status.OPTIMAL, False)
        assert 1 - 1e-6 <= result.value < 1 <= result.bound
        with pytest.raises(PoleError, match=UNBOUNDED):
            fo.maximize(fo.SumOfRatios([[0]], [[1]], a0=[1]), fo.Polytope(lower=[0], upper=1))

    @pytest.mark.parametrize("options", [{}, {"certify": False}, {"x0": [0, 0]}])
    def test_a_local_peak_does_not_hide_an_unbounded_ray(self, options):
        # The peak is at 0. The objective is unbounded only along x[0] == 2 * x[1].
        f = fo.SumOfRatios([[0, 0], [0, 1e-3]], [[1, 0], [1, -2]], a0=[100, 0], b0=1)
        with pytest.raises(fo.UnboundedSetError, match=UNBOUNDED) as caught:
            fo.maximize(f, fo.Polytope([[-1, 2]], [0], lower=0), **options)
        assert_allclose(caught.value.direction, [1, 0.5])

    def test_the_least_and_the_greatest_ratio(self):
        B = [[0, 1, 0.5], [0.5, 0, 1], [1, 0.5, 0]]
        f = fo.SumOfRatios(np.eye(3), B, b0=1, weights=[3, 2, 1])
        X = fo.Polytope([[1, 1, 1]], [6], lower=0)
        for result in fo.maximize(f.min(), X), fo.minimize((-f).max(), X):
            assert result.status is fo.Status.OPTIMAL
            assert abs(result.value) == pytest.approx(0.870856, abs=1e-6)
        capped = fo.maximize([0, 0, 1], X, constraints=[fo.at_most(f.max(), 2)], certify=True)
        assert f.max()(capped.x) == pytest.approx(2)


@pytest.mark.parametrize("gain", [1, 20, 500])
def test_an_efficiency_without_idle_power_has_no_maximum_but_has_one_with_a_trace_of_it(gain):
    result = fo.solve(most(cp.log1p(gain * a) / a, a <= 2))
    assert not result.attained
    assert result.value == pytest.approx(gain, rel=1e-6)
    grid = np.geomspace(1e-7, 2, 100_000)
    result = fo.solve(most(cp.log1p(gain * a) / (a + 1e-6), a <= 2))
    assert result.attained
    assert result.value == pytest.approx(np.max(np.log1p(gain * grid) / (grid + 1e-6)), rel=1e-5)


@pytest.mark.parametrize("floor", [0, 1e-6])
@pytest.mark.parametrize("seed", range(3))
def test_efficiency_analysis_on_a_cone_equals_its_linear_program(seed, floor):
    rng = np.random.default_rng(seed)
    inputs, outputs = rng.integers(5, 40, (2, 6, 2)) * rng.choice([1, 10], (2, 1, 2))
    u, v = cp.Variable(2, nonneg=True), cp.Variable(2, nonneg=True)
    scores = (outputs @ u) / (inputs @ v)
    for k in range(6):
        result = fo.solve(cp.Problem(cp.Maximize(scores[k]), [scores <= 1, u >= floor, v >= floor]))
        rows = np.hstack([outputs, -inputs]), np.zeros(6), [[0, 0, *inputs[k]]], [1]
        assert result.status is fo.Status.OPTIMAL
        assert result.value == pytest.approx(-linprog([*-outputs[k], 0, 0], *rows).fun, abs=1e-6)
        assert scores.value.max() <= 1 + 1e-8
