"""Constraints on a large table, and tuning under a time limit."""

import itertools

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_score, recall_score

import fracopt as fo
from fracopt.classification.oracles.sample import Sample
from fracopt.classification.tuning import strategies
from tests.classification.helpers import class_weighted

Y, PROBA = fo.datasets.make_probabilities(30_000, priors=1 / np.arange(1, 9), random_state=3)
FLOOR = fo.at_least("recall", 0.8, label=7)


@pytest.mark.parametrize("more", [[], [fo.at_least("precision", 0.8, label=1)]])
def test_a_large_table_counts_half_as_many_rules_and_scores_as_well(more, monkeypatch):
    passes, count, found = [], Sample.count, []
    monkeypatch.setattr(Sample, "count", lambda *args: passes.append(len(args[1])) or count(*args))
    for size in (np.inf, 0):
        monkeypatch.setattr(strategies, "LARGE_TABLE", size)
        passes.clear()
        predicted = fo.tune(Y, PROBA, constraints=[FLOOR, *more]).predict(PROBA)
        assert recall_score(Y, predicted, average=None)[7] >= 0.8
        assert not more or precision_score(Y, predicted, average=None)[1] >= 0.8
        found.append((f1_score(Y, predicted, average="macro"), sum(passes)))
    assert found[1][0] > found[0][0] - 0.001
    assert found[1][1] < found[0][1] / 2


@pytest.mark.parametrize("groups", [None, Y[::-1] % 2])
def test_a_time_limit_gives_the_best_feasible_rule_so_far(groups, monkeypatch):
    scores = []
    for ticks in (10, 40):
        monkeypatch.setattr("time.monotonic", itertools.count().__next__)
        with pytest.warns(UserWarning, match="time_limit"):
            rule = fo.tune(Y, PROBA, constraints=FLOOR, sensitive_features=groups, time_limit=ticks)
        predicted = rule.predict(PROBA, sensitive_features=groups)
        assert recall_score(Y, predicted, average=None)[7] >= 0.8
        assert (rule.result.status, rule.result.interrupted) == (fo.Status.LIMIT_REACHED, False)
        scores.append(rule.score_after)
    assert scores[0] <= scores[1]


def test_no_time_at_all_still_gives_a_rule_or_says_why_not():
    with pytest.warns(UserWarning, match="time_limit"):
        rule = fo.tune(Y, PROBA, time_limit=0)
    assert rule.score_after >= rule.score_before
    with pytest.raises(fo.UnmetConstraintsError, match="time_limit"):
        fo.tune(Y, PROBA, constraints=[FLOOR, fo.at_least("accuracy", 0.99)], time_limit=0)
    with pytest.raises(ValueError, match="time_limit"):
        fo.tune(Y, PROBA, time_limit=-1)


@pytest.mark.parametrize("recalibrated", [False, True])
@pytest.mark.parametrize("confidence", [None, 0.9])
@pytest.mark.parametrize(("name", "label"), [("recall", 7), ("precision", 1)])
def test_no_time_at_all_does_as_well_as_one_class_weight(name, label, confidence, recalibrated):
    y, proba = Y[:4000], class_weighted(Y, PROBA)[:4000] if recalibrated else PROBA[:4000]
    figure, score = fo.Metric(name, pos_label=label), fo.Metric("macro_f1")
    floor = fo.at_least(name, 0.8, label=label, confidence=confidence)
    with pytest.warns(UserWarning, match="time_limit"):
        rule = fo.tune(y, proba, constraints=floor, time_limit=0)
    assert figure.score(y, rule.predict(proba)) >= 0.8
    own = np.arange(8) == label
    by_hand = [(proba * np.where(own, 2.0**k, 1)).argmax(axis=1) for k in range(-9, 10)]
    level = 0.9 if confidence else 0.82
    best = max(score.score(y, each) for each in by_hand if figure.score(y, each) >= level)
    assert rule.score_after > best - 0.01
