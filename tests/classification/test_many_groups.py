"""Parities among many groups: their scores, their memory and their limits."""

import itertools
import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_score

import fracopt as fo
from tests.roc_hulls import best_on_roc_hulls

pytestmark = pytest.mark.filterwarnings("ignore:The group", "ignore:The best single rule")

SHARES = fo.parity("predicted_share", 0.03)


def data(groups, priors, rows=150):
    y, proba = fo.datasets.make_probabilities(groups * rows, priors=priors, random_state=groups)
    return y, proba, np.arange(len(y)) % groups


def largest_gap(predicted, groups):
    counts = np.array([np.bincount(predicted[groups == g], None, 4) for g in np.unique(groups)])
    return np.ptp(counts / counts.sum(axis=1, keepdims=True), axis=0).max()


def test_a_single_rule_for_twenty_groups_comes_near_the_best_mixture():
    y, proba, groups = data(20, [7, 3])
    rule = fo.tune(y, proba, "accuracy", sensitive_features=groups, constraints=SHARES)
    assert largest_gap(rule.predict(proba, sensitive_features=groups), groups) <= 0.03 + 1e-12
    best = best_on_roc_hulls("accuracy", "predicted_share", None, 0.03, y, proba[:, 1], groups)
    assert best - 0.006 < rule.score_after <= best + 1e-9


def test_a_search_cut_short_still_scores_about_what_argmax_does(monkeypatch):
    y, proba, groups = data(24, [4, 3, 2, 1])
    monkeypatch.setattr("time.monotonic", itertools.count().__next__)
    with pytest.warns(UserWarning, match="time_limit"):
        rule = fo.tune(y, proba, sensitive_features=groups, constraints=SHARES, time_limit=15)
    predicted = rule.predict(proba, sensitive_features=groups)
    assert largest_gap(predicted, groups) <= 0.03 + 1e-12
    assert f1_score(y, predicted, average="macro") > rule.score_before - 0.02


def test_parity_of_precision_for_three_classes_costs_little():
    y, proba, groups = data(5, [5, 3, 2], rows=500)
    fair = fo.parity("precision", 0.03)
    rule = fo.tune(y, proba, "accuracy", sensitive_features=groups, constraints=fair)
    predicted = rule.predict(proba, sensitive_features=groups)
    each = [precision_score(y[groups == g], predicted[groups == g], average=None) for g in range(5)]
    assert np.ptp(each, axis=0).max() <= 0.03 + 1e-12
    assert np.mean(predicted == y) > rule.score_before - 0.005


def test_memory_grows_in_proportion_to_the_groups():
    def peak(count):
        y, proba, groups = data(count, [1, 1], rows=30)
        tracemalloc.start()
        fo.tune(
            y, proba, "accuracy", sensitive_features=groups, constraints=SHARES, randomized=True
        )
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(10)  # loads what is needed
    assert peak(64) < 6 * peak(16)


@pytest.mark.parametrize(("groups", "n", "limit"), [(100, 300, "400"), (101, 20, "2,000")])
def test_too_many_figures_are_refused_before_any_is_formed(groups, n, limit, monkeypatch):
    y, proba, members = data(groups, np.ones(n), rows=40)
    monkeypatch.delattr("fracopt.metrics.parity._expression")
    with pytest.raises(ValueError, match=f"{n} classes in each of {groups} groups.*{limit}"):
        fo.tune(y, proba, classes=range(n), sensitive_features=members, constraints=SHARES)
