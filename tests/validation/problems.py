"""Seeded problems, and answers to them that owe nothing to cvxpy."""

from dataclasses import replace

import numpy as np

import fracopt as fo

THREE_RATIOS = fo.SumOfRatios([[1, 9, 4], [5, 0, 2], [2, 6, 2]], [[1, 3, 9], [1, 1, 6], [6, 2, 8]])
ONE_RATIO = fo.SumOfRatios([[5, 1]], [[1, 2]], a0=[1], b0=[3])


def kite():
    return fo.Polytope(A_ub=[[2, 2], [1, -1]], b_ub=[7, 1.5], lower=0)


def random_polytope(rng, size=6):
    """A bounded polytope of non-negative points, with an equality half of the time."""
    inside, A = rng.uniform(0.2, 0.8, size), rng.standard_normal((size + 2, size))
    A_eq = rng.standard_normal((rng.integers(2), size))
    return fo.Polytope(A, A @ inside + rng.random(len(A)), A_eq, A_eq @ inside, 0, 2)


def random_ratios(rng, count, size=6, signed=False):
    A = rng.standard_normal((count, size)) if signed else rng.random((count, size))
    offsets = rng.uniform(0.1, 1, (2, count))
    return fo.SumOfRatios(A, rng.random((count, size)), *offsets, rng.uniform(0.5, 2, count))


def random_distribution(seed, n_points=5, n_classes=3):
    rng = np.random.default_rng(seed)
    mass = rng.dirichlet(np.ones(n_points))
    return fo.DiscreteDistribution(mass, rng.dirichlet(np.ones(n_classes), n_points))


def simplex_grid(steps=600):
    i, j = np.triu_indices(steps + 1)
    return np.column_stack([i, j - i, steps - j]) / steps


def failed(report):
    return {name for name, check in report.checks.items() if check.outcome == "failed"}


def moved(result, objective, x):
    """The result at another point, consistent in every other way."""
    x = np.array(x, dtype=float)
    mixture = fo.Mixture(np.ones(1), x[None], (None,))
    return replace(result, x=x, value=objective(x), mixture=mixture)
