import cvxpy as cp
import numpy as np
import pytest
from scipy.stats import norm

import fracopt as fo
from tests.streaming.helpers import CONCAVE, blobs, mean_rewards, reward_expressions, same_model


@pytest.mark.parametrize("radius", [0.7, 100])
@pytest.mark.parametrize("name", CONCAVE)
def test_it_approaches_the_optimum_of_the_surrogate(name, radius):
    X, y = blobs(200)
    X[y] *= [2, 1, 1, 1.5]  # so that the four metrics have different optima
    P, N, ball = reward_expressions(X, y, radius)
    best = cp.Problem(cp.Maximize(CONCAVE[name](P, N)), ball).solve()
    gaps = []
    for passes in (2, 1000):
        learner = fo.SPADE(name, surrogate=True, radius=radius, n_passes=passes).fit(X, y)
        gaps.append(abs(best - CONCAVE[name](*mean_rewards(learner, X, y)).value))
    assert gaps[1] < min(0.003, gaps[0])


@pytest.mark.parametrize("name", CONCAVE)
def test_it_nears_the_best_threshold_on_a_known_distribution(name):
    rng = np.random.default_rng(0)
    y = rng.random(100_000) < 0.1
    x = np.where(y, rng.normal(2, 3, len(y)), rng.normal(0, 0.5, len(y)))
    learner = fo.SPADE(name).partial_fit(x[:, None], y)

    def value(cut):
        return CONCAVE[name](norm.sf(cut, 2, 3), norm.cdf(cut, 0, 0.5)).value

    best = max(map(value, np.linspace(0, 1.5, 61)))
    assert value(-learner.intercept_[0] / learner.coef_[0, 0]) > best - 0.005


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("min_recall", lambda c: (c.tp / (c.tp + c.fn)).min()),
        (
            "min_recall",
            fo.Metric(lambda c: 1 - (c.tp / (c.tp + c.fn)).min(), greater_is_better=False),
        ),
        ("g_mean", fo.Objective(lambda C: 3 * np.sqrt(np.prod(np.diag(C) / C.sum(1))), np.sign)),
    ],
)
def test_a_metric_is_recognised_however_it_is_written(name, spelling):
    X, y = blobs(200)
    assert same_model(fo.SPADE(spelling).fit(X, y), fo.SPADE(name).fit(X, y))


@pytest.mark.parametrize(
    ("metric", "advice"),
    [
        ("f1", "STAMP"),
        ("balanced_accuracy", "STAMP"),
        ("macro_f1", "tune"),
        ("min_f1", "tune"),
        (lambda c: c.tp.min(), "tune"),
        (fo.Metric("g_mean", greater_is_better=False), "tune"),
    ],
)
def test_a_wrong_metric_says_what_to_use(metric, advice):
    with pytest.raises(ValueError, match=f"fracopt.{advice}"):
        fo.SPADE(metric).fit(*blobs(50))


def test_pos_label_only_names_the_duals():
    X, y = blobs(500)
    usual, swapped = fo.SPADE().fit(X, y), fo.SPADE(pos_label=False).fit(X, y)
    assert np.array_equal(usual.coef_, swapped.coef_)
    assert np.array_equal(usual.history_["alpha"], swapped.history_["beta"])
    assert usual.history_["alpha"] + usual.history_["beta"] == pytest.approx(1)
