import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import fracopt as fo
from fracopt.streaming import kernels
from tests.streaming.helpers import CONCAVE, blobs, patchy

DUAL_SETS = {
    "min_recall": kernels.MIN,
    "h_mean": kernels.H_MEAN,
    "q_mean": kernels.Q_MEAN,
    "g_mean": kernels.G_MEAN,
}


def dual_constraints(name, duals, floor):
    return {
        "min_recall": [cp.sum(duals) == 1],
        "h_mean": [cp.sum(cp.sqrt(duals)) >= np.sqrt(2), duals <= 2],
        "q_mean": [cp.sum_squares(duals) <= 0.5],
        "g_mean": [cp.geo_mean(duals) >= 0.5, duals <= np.sqrt((1 + floor) / floor) / 2],
    }[name]


def conjugate(name, duals):
    return kernels.conjugate_slope(DUAL_SETS[name]) * (sum(duals) - 1)


@pytest.mark.parametrize("floor", [1.0, 0.02])
@pytest.mark.parametrize("name", DUAL_SETS)
def test_projection_is_the_nearest_point_of_the_dual_set(name, floor):
    duals, target = cp.Variable(2, nonneg=True), cp.Parameter(2)
    constraints = dual_constraints(name, duals, floor)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(duals - target)), constraints)
    rng = np.random.default_rng(0)
    special = [[0, 0], [0.5, 0.5], [9, 0.01], [-5, 1.9], [-3, -3], [2, 0], [9, 9]]
    for point in np.vstack([special, rng.normal(0.5, 0.4, (20, 2)), rng.normal(0, 3, (20, 2))]):
        target.value = point
        problem.solve(solver=cp.CLARABEL)
        found = np.array(kernels.project(DUAL_SETS[name], *point, floor))
        assert found == pytest.approx(duals.value, abs=1e-3)
        assert np.sum((found - point) ** 2) == pytest.approx(problem.value, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("name", DUAL_SETS)
def test_conjugate_agrees_with_its_definition(name):
    recalls, duals = cp.Variable(2), cp.Parameter(2)
    gap = duals @ recalls - CONCAVE[name](*recalls)
    # The box keeps the infimum attained on the boundary of the set, and holds a minimizer.
    problem = cp.Problem(cp.Minimize(gap), [cp.abs(recalls) <= 10])
    for point in np.random.default_rng(0).uniform(0, 1.5, (10, 2)):
        duals.value = np.array(kernels.project(DUAL_SETS[name], *point, 0.05))
        assert conjugate(name, duals.value) == pytest.approx(problem.solve(), abs=1e-5)


@pytest.mark.parametrize("name", DUAL_SETS)
def test_dual_set_and_conjugate_give_back_the_metric(name):
    floor = 0.05
    for recalls in np.random.default_rng(0).uniform(floor, 1, (5, 2)):
        duals = cp.Variable(2, nonneg=True)
        bound = cp.Minimize(duals @ recalls - conjugate(name, duals))
        least = cp.Problem(bound, dual_constraints(name, duals, floor)).solve()
        assert least == pytest.approx(CONCAVE[name](*recalls).value, abs=1e-6)


@pytest.mark.parametrize("radius", [0.01, 100])
def test_lazy_average_and_norm_equal_the_plain_ones(radius):
    X, y = patchy(400)
    X = np.sign(X[:, :12])  # rare features, whose scale is then fixed
    X[:40] = 0  # too late to seem common
    learner = fo.SPADE(radius=radius, step_size=30)
    total, mass = np.zeros(X.shape[1]), 0
    for row in range(len(y)):
        stream = learner.partial_fit(X[[row]], y[[row]])._model
        w = stream.state["shrink"] * stream.features["weight"]
        assert w @ w == pytest.approx(stream.state["squared_norm"], abs=1e-9 * radius**2)
        assert np.linalg.norm(w) <= radius * (1 + 1e-9)
        total, mass = total + stream.steps * w, mass + stream.steps
    assert total.any()
    assert learner.coef_[0] == pytest.approx(total / mass, rel=1e-6, abs=1e-12)


def test_only_common_features_are_centred_and_they_are_standardized():
    X, y = patchy(20_000)
    X[:, -1] = 1e9 + 3 * X[:, -1]
    stream = fo.SPADE().partial_fit(sparse.csr_array(X), y)._model
    entries = stream.centred[: stream.state["n_centred"]]
    density = (X != 0).mean(axis=0)
    assert set(np.flatnonzero(density > 0.2)) <= set(entries["column"])
    assert density[entries["column"]].min() > 0.12
    (entry,) = entries[entries["column"] == 29]
    assert entry["centre"] == pytest.approx(X[:, -1].mean(), abs=0.1)
    assert 1 / stream.features["scale"][-1] == pytest.approx(X[:, -1].std(), rel=0.05)


def test_an_outlier_leaves_the_model_usable():
    X, y = blobs(20_000, gap=1.5)
    X[10_000, 0] = 1e12
    assert fo.STAMP().partial_fit(X, y).score(X, y) > 0.9
