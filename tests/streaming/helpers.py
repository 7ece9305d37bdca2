"""Data for the streaming tests, and the surrogate problems in cvxpy."""

import cvxpy as cp
import numpy as np

CONCAVE = {
    "min_recall": lambda P, N: cp.minimum(P, N),
    "h_mean": lambda P, N: cp.harmonic_mean(cp.hstack([P, N])),
    "q_mean": lambda P, N: 1 - cp.norm(cp.pos(cp.hstack([1 - P, 1 - N]))) / np.sqrt(2),
    "g_mean": lambda P, N: cp.geo_mean(cp.hstack([P, N])),
}


def blobs(n, share=0.2, gap=1.0, width=4, seed=0):
    """Return two Gaussian classes, whose means differ by `gap` in every feature."""
    rng = np.random.default_rng(seed)
    y = rng.random(n) < share
    return rng.normal(size=(n, width)) + gap * y[:, None], y


def patchy(n, seed=0):
    """Return features of every density, some of which come or go halfway."""
    X, y = blobs(n, width=30, gap=0.7, seed=seed)
    X *= np.random.default_rng(seed + 1).random(X.shape) < np.geomspace(0.01, 1, 30)
    X[: n // 2, -2] = X[n // 20 :, -3] = X[:, 3] = 0
    return X, y


def same_model(first, second):
    return (
        np.array_equal(first.coef_, second.coef_)
        and np.array_equal(first.intercept_, second.intercept_)
        and np.array_equal(first.history_, second.history_)
        and np.array_equal(first.classes_, second.classes_)
    )


def mean_rewards(model, X, y):
    rewards = np.minimum(1, np.where(y, 1, -1) * model.decision_function(X))
    return rewards[y].mean(), rewards[~y].mean()


def reward_expressions(X, y, radius, unit=1.0):
    """Return both mean rewards and the ball, all multiplied by `unit`."""
    w, bias = cp.Variable(X.shape[1]), cp.Variable()
    P = cp.mean(cp.minimum(unit, X[y] @ w + bias))
    N = cp.mean(cp.minimum(unit, -(X[~y] @ w + bias)))
    return P, N, [cp.norm(cp.multiply(X.std(axis=0), w)) <= radius * unit]


def best_ratio(parts, X, y, radius):
    """Maximize a ratio of the rewards, by the Charnes-Cooper transformation."""
    unit, P, N = cp.Variable(nonneg=True), cp.Variable(), cp.Variable()
    most_P, most_N, ball = reward_expressions(X, y, radius, unit)
    a, b = parts(*cells(P, N, y.mean(), unit))
    return cp.Problem(cp.Maximize(a), [b == 1, most_P >= P, most_N >= N, *ball]).solve()


def cells(P, N, p, unit=1.0):
    """Return tp, fp, fn and tn."""
    return p * P, (1 - p) * (unit - N), p * (unit - P), (1 - p) * N
