from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import fracopt as fo

KAPPA = fo.Metric("cohen_kappa", weights="quadratic")
SCORES = {
    KAPPA: lambda y, p, **kw: sk.cohen_kappa_score(y, p, weights="quadratic", **kw),
    "macro_f1": lambda y, p, **kw: sk.f1_score(y, p, average="macro", zero_division=0, **kw),
    "macro_precision": lambda y, p, **kw: sk.precision_score(
        y, p, average="macro", zero_division=0, **kw
    ),
    "matthews_corrcoef": sk.matthews_corrcoef,
    "balanced_accuracy": sk.balanced_accuracy_score,
}


def small(seed, n=3):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(14) % n)
    return y, np.round(y + rng.normal(size=14)).clip(-1, n) * 7.0, rng.choice([0.5, 1, 4], 14)


def every_prediction(score, n):
    edges = np.append(np.unique(score), np.inf)
    return [
        np.searchsorted(cuts, score, "right")
        for cuts in combinations_with_replacement(edges, n - 1)
    ]


def grades(rows, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.choice(5, rows, p=[0.05, 0.2, 0.4, 0.3, 0.05])
    return y, 1 + 0.5 * y + 0.4 * rng.normal(size=rows)


@pytest.mark.parametrize("metric", SCORES, ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_it_equals_enumeration_with_ties_and_weights(metric, seed):
    y, score, w = small(seed, n := 2 + seed % 3)
    rule = fo.tune_cuts(y, score, metric, sample_weight=w)
    best = max(SCORES[metric](y, p, sample_weight=w) for p in every_prediction(score, n))
    assert rule.score_after == pytest.approx(best)
    assert SCORES[metric](y, rule.predict(score), sample_weight=w) == pytest.approx(best)
    assert (np.diff(rule.cuts) >= 0).all()


@pytest.mark.parametrize("seed", range(6))
def test_it_equals_enumeration_under_constraints(seed):
    y, score, w = small(seed)
    floor = fo.at_least("recall", 0.7, label=1)
    feasible = [
        p
        for p in every_prediction(score, 3)
        if w[(y == 1) & (p == 1)].sum() >= 0.7 * w[y == 1].sum()
    ]
    rule = fo.tune_cuts(y, score, KAPPA, sample_weight=w, constraints=floor)
    assert rule.score_after == pytest.approx(
        max(SCORES[KAPPA](y, p, sample_weight=w) for p in feasible)
    )
    mixed = fo.tune_cuts(y, score, KAPPA, sample_weight=w, constraints=floor, randomized=True)
    assert mixed.score_after >= rule.score_after


def test_one_ratio_is_proven_and_a_sum_is_not():
    y, score = grades(3000)
    rule = fo.tune_cuts(y, score, KAPPA)
    assert rule.result.status is fo.Status.OPTIMAL
    assert rule.result.bound == pytest.approx(SCORES[KAPPA](y, rule.predict(score)), abs=1e-6)
    assert rule.score_before == pytest.approx(SCORES[KAPPA](y, score.round().clip(0, 4)))
    assert fo.tune_cuts(y, score).result.status is not fo.Status.OPTIMAL
    ordered = np.sort(score)
    assert np.isin(rule.cuts, ordered[:-1] / 2 + ordered[1:] / 2).all()


@pytest.mark.parametrize("metric", ["macro_f1", "min_f1", "f1_of_means"])
def test_the_search_for_many_rows_matches_trying_all_cuts(metric, monkeypatch):
    y, score = grades(400)
    exact = fo.tune_cuts(y.clip(1, 3), score, metric)
    monkeypatch.setattr("fracopt.classification.tuning.single_rules.enumeration.MAX_RULES", 0)
    assert fo.tune_cuts(y.clip(1, 3), score, metric).score_after == pytest.approx(exact.score_after)


def test_a_raw_score_has_a_threshold():
    y, score = [1, 1, 0, 1, 0, 0, 1, 0], np.arange(90, 10, -10)
    goal = {"metric": fo.Metric("recall", pos_label=0), "constraints": fo.at_least("recall", 0.75)}
    rule = fo.tune_cuts(y, score, **goal)
    assert (rule.score_after, rule.threshold) == (0.75, 55)
    assert "1 above 55" in rule.report()
    rule = fo.tune(y, score / 100, **goal)
    assert rule.threshold == pytest.approx(0.55)
    assert "1 above 0.55" in rule.report()


@pytest.mark.parametrize(
    "metric", ["f1", fo.Metric("cost", costs=[[0, 1], [7, 0]]), lambda c: -c[1, 0] * 3 - c[0, 1]]
)
@pytest.mark.parametrize("labelled", [True, False])
def test_the_threshold_reproduces_any_rule_for_two_classes(metric, labelled):
    y, proba = fo.datasets.make_probabilities(500, priors=[4, 1])
    rule, grid = fo.tune(y if labelled else None, proba, metric), np.linspace(0, 1, 997)
    assert np.array_equal(rule.predict(grid), grid > rule.threshold)


def test_a_rule_says_why_it_has_no_threshold():
    rule = fo.tune(*fo.datasets.make_probabilities(200))
    with pytest.raises(AttributeError, match="two classes"):
        _ = rule.threshold
    with pytest.raises(AttributeError, match="tune_cuts"):
        _ = rule.cuts


def test_the_order_comes_from_classes_or_a_categorical_and_a_wrong_one_warns():
    codes, score = grades(1000)
    names = np.array(["none", "mild", "fair", "grave", "acute"])
    expected = fo.tune_cuts(codes, score, KAPPA).cuts
    graded = pd.Categorical(names[codes], names, ordered=True)
    assert np.array_equal(fo.tune_cuts(graded, score, KAPPA).cuts, expected)
    assert np.array_equal(fo.tune_cuts(names[codes], score, KAPPA, names).cuts, expected)
    with pytest.raises(ValueError, match=r"order of the classes .* is not known.*classes="):
        fo.tune_cuts(names[codes], score, KAPPA)
    with pytest.raises(ValueError, match="score falls as the classes rise"):
        fo.tune_cuts(codes, -score, KAPPA)
    with pytest.warns(UserWarning, match="classes="):
        fo.tune_cuts(names[codes], score, KAPPA, classes=names[[0, 2, 1, 3, 4]])


@pytest.mark.parametrize(
    "score", [[-1.7e308, -1e308, 1e308, 1.7e308], [1, 1, np.nextafter(1, 2), 2], [3] * 4]
)
def test_extreme_scores_are_cut_where_they_were_counted(score):
    rule = fo.tune_cuts([0, 0, 1, 1], score, "accuracy")
    assert (
        rule.score_after
        == np.mean(rule.predict(score) == [0, 0, 1, 1])
        == (0.5 if score[0] == 3 else 1)
    )


@pytest.mark.parametrize(
    ("y", "score", "options", "cause"),
    [
        ([0, 1], [0, np.nan], {}, "NaN at row 1"),
        ([0, 1], [[0, 1], [1, 0]], {}, "one number per row"),
        ([0, 1], [1, 2, 3], {}, "lengths differ"),
        ([1, 1], [1, 2], {}, "only one class"),
        ([0, 2], [1, 2], {"classes": [0, 1]}, "label 2 at row 1"),
        (np.arange(999) / 7, np.arange(999), {}, "continuous"),
        ([0, 1], [1, 2], {"constraints": fo.parity("recall", 0.1)}, "groups"),
    ],
)
def test_bad_input_names_the_cause(y, score, options, cause):
    with pytest.raises(ValueError, match=cause):
        fo.tune_cuts(y, score, **options)


def test_without_time_the_cuts_are_no_worse_than_those_that_need_no_search():
    codes, score = grades(1000)
    with pytest.warns(UserWarning, match="time"):
        free = fo.tune_cuts(codes, score, time_limit=1e-9)
    assert free.score_after >= free.score_before
    assert free.result.status is fo.Status.LIMIT_REACHED
    floor = fo.at_least("recall", 0.999, label=2)
    with pytest.warns(UserWarning, match="time"):
        rule = fo.tune_cuts(codes, score, constraints=[floor], time_limit=1e-9)
    assert (rule.predict(score)[codes == 2] == 2).all()
