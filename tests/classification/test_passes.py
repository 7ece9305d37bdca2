"""Small work runs in NumPy, and gives what the compiled passes give, bit for bit."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fracopt as fo
from fracopt.classification.data import kernels, passes
from tests.classification.test_kernels import problem


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "n"), [(1, 2), (3001, 3), (9000, 32), (700, 33), (40, 300)])
def test_counts_are_equal_with_any_weights(rows, n, dtype):
    proba, labels, _, *rules = problem(rows, n, dtype)
    for weights in (None, np.random.default_rng(0).lognormal(0, 3, rows)):
        own = passes.count_in_numpy(proba, labels, weights, *rules)
        assert_array_equal(own, kernels.count(proba, labels, weights, *rules))
        own = passes.count_in_numpy(proba, None, weights, *rules)
        assert_array_equal(own, kernels.count_expected(proba, weights, *rules))


@pytest.mark.parametrize("n", [5, 40])
def test_the_first_class_wins_a_tie(n):
    proba = np.random.default_rng(0).multinomial(4, np.ones(n) / n, 5000) / 4
    labels, size = proba.argmax(axis=1), np.getbufsize()
    counts = passes.count_in_numpy(proba, labels, None, np.ones((1, n)), np.zeros((1, n)))
    assert_array_equal(counts[0], np.tile(np.bincount(labels, minlength=n), 2))
    assert np.getbufsize() == size


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, -1e-9, 0.9, None])
def test_the_same_row_is_bad(bad, monkeypatch):
    monkeypatch.setattr(passes, "_compiles", lambda *_: False)
    proba = problem(100, 5, np.float64)[0]
    proba[[70, 90], 2] = proba[[70, 90], 2] if bad is None else bad
    assert passes.first_bad_row(proba, 1e-6) == kernels.first_bad_row(proba, 1e-6)
    assert passes.first_bad_row(proba, 1e-6) == (-1 if bad is None else 70)


@pytest.mark.parametrize("constraints", [[], [fo.at_least("recall", 0.8, label=0)]])
def test_a_rule_does_not_depend_on_the_path(constraints, monkeypatch):
    y, proba = fo.datasets.make_probabilities(3000, priors=[2, 10, 30, 58])
    proba = (proba / [2, 10, 30, 58] / (proba @ (1 / np.array([2, 10, 30, 58])))[:, None]).astype(
        "f"
    )
    weights, found = np.random.default_rng(0).random(3000), []
    for compiles in (False, True):
        monkeypatch.setattr(passes, "_compiles", lambda *_, answer=compiles: answer)
        rule = fo.tune(y, proba, sample_weight=weights, constraints=constraints)
        found.append([rule.score_after, *rule.decisions[0].gains, *rule.decisions[0].offsets])
    assert found[0] == found[1]


def test_only_large_or_long_work_loads_the_compiler():
    code = """
import sys, fracopt as fo
y, proba = fo.datasets.make_probabilities(10_000, priors=range(1, 11))
fo.tune(y, proba).predict(proba)
print(sorted({"numba", "scipy", "highspy", "cvxpy", "sklearn"} & set(sys.modules)))
for _ in range(300):
    fo.tune(y, proba)
print("numba" in sys.modules)
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["[]", "True"]
