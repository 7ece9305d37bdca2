from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, logit
from sklearn import metrics as sk
from sklearn.metrics import balanced_accuracy_score

import fracopt as fo


def data(rows=1500, n=20, seed=0):
    rng = np.random.default_rng(seed)
    proba = expit(rng.normal(size=(rows, n)) * 1.5 - np.linspace(1, 4.5, n))
    return rng.random((rows, n)) < proba, proba


def macro_f(Y, predicted, **options):
    return sk.f1_score(Y, predicted, average="macro", zero_division=0, **options)


@pytest.mark.parametrize("average", ["micro", "macro", "weighted"])
@pytest.mark.parametrize("family", ["f1", "precision", "recall", "jaccard"])
@pytest.mark.parametrize(("n", "form"), [(2, np.asarray), (50, sparse.csr_matrix)])
def test_scores_equal_scikit_learns(family, average, n, form):
    (Y, proba), w = data(60, n), np.random.default_rng(0).random(60)
    Y, predicted = form(Y.astype(int)), form(proba > 0.3)
    for options in ({}, {"sample_weight": w, "labels": [1, 0]}):
        expected = getattr(sk, f"{family}_score")(
            Y, predicted, average=average, zero_division=0, **options
        )
        assert fo.Metric(f"{average}_{family}").score(Y, predicted, **options) == pytest.approx(
            expected
        )
    hamming = fo.Metric(lambda c: 1 - (c.tp + c.tn).mean())
    assert hamming.score(Y, predicted) == pytest.approx(sk.hamming_loss(Y, predicted))


@pytest.mark.parametrize(
    "metric", ["macro_f1", "micro_f1", "macro_precision", "f1_of_means", "min_f1"]
)
@pytest.mark.parametrize("floor", [0, 0.9])
def test_few_rows_get_the_best_thresholds(metric, floor):
    rng = np.random.default_rng(1)
    Y, proba, w = rng.random((9, 3)) < 0.5, rng.integers(1, 6, (9, 3)) / 6, rng.random(9)
    metric = fo.Metric(metric)
    each = [proba > cuts for cuts in product(np.arange(0.5, 6) / 6, repeat=3)]
    met = [p for p in each if np.sum(w @ (p & Y)) >= floor * np.sum(w @ Y)]
    constraints = [fo.at_least("micro_recall", floor)] * bool(floor)
    rule = fo.tune_multilabel(Y, proba, metric, sample_weight=w, constraints=constraints)
    assert rule.score_after == pytest.approx(max(metric.score(Y, p, sample_weight=w) for p in met))
    assert metric.score(Y, proba > rule.threshold, sample_weight=w) == pytest.approx(
        rule.score_after
    )


@pytest.mark.parametrize("top_k", [None, 1, 4])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_figures_are_those_of_the_predictions_dense_or_sparse(top_k, dtype):
    Y, proba = data()
    proba = np.where(proba > 0.15, proba.round(2), 0).astype(
        dtype
    )  # ties, and rows of few candidates
    proba[3] = 0
    weights, stored = np.arange(len(Y)) % 3, sparse.csr_array(proba.astype(np.float64))
    rule = fo.tune_multilabel(Y, proba, top_k=top_k, sample_weight=weights)
    predicted = rule.predict(proba)
    assert rule.score_after == pytest.approx(macro_f(Y, predicted, sample_weight=weights))
    assert rule.score_after > rule.score_before
    other = fo.tune_multilabel(
        sparse.coo_array(Y), stored.tocsc(), top_k=top_k, sample_weight=weights
    )
    assert np.array_equal(other.predict(stored).toarray(), predicted)
    candidates = (proba > 0).sum(axis=1)
    if top_k is None:
        assert not predicted[proba == 0].any()
        assert rule.score_before == pytest.approx(macro_f(Y, proba > 0.5, sample_weight=weights))
    else:
        assert candidates.min() < top_k
        assert (predicted.sum(axis=1) == top_k).all()
        assert np.array_equal((predicted * (proba > 0)).sum(axis=1), np.minimum(candidates, top_k))


def test_blocks_change_no_prediction(monkeypatch):
    Y, proba = data(300)
    rule, stored = fo.tune_multilabel(Y, proba, top_k=3), sparse.csr_matrix(proba * (proba > 0.4))
    expected = rule.predict(stored)
    assert isinstance(expected, sparse.csr_matrix)
    monkeypatch.setattr("fracopt.classification.data.label_table.BLOCK_ENTRIES", 7)
    assert (rule.predict(stored) != expected).nnz == 0
    assert rule.predict(proba[:0]).shape == (0, 20)


@pytest.mark.parametrize("top_k", [None, 3])
@pytest.mark.parametrize("weighted", [False, True])
def test_it_nears_the_rule_that_knows_the_truth(top_k, weighted):
    (Y, proba), (new_Y, new) = data(), data(20_000, seed=1)
    best = fo.tune_multilabel(new_Y, new, top_k=top_k).score_after
    if weighted:  # as after training with class weights
        proba, new = (expit(logit(each) - logit(Y.mean(axis=0))) for each in (proba, new))
    rule = fo.tune_multilabel(Y, proba, top_k=top_k)
    assessment = rule.assess(new_Y, new)
    assert assessment.after == pytest.approx(macro_f(new_Y, rule.predict(new)))
    assert assessment.after > best - 0.008
    assert assessment.verdict == "tuning helps"


@pytest.mark.parametrize("top_k", [None, 3])
def test_constraints_hold_on_the_labels(top_k):
    Y, proba = data()
    floors = [fo.at_least("recall", 0.8, label=17), fo.at_most("predicted_share", 0.1, label=0)]
    rule = fo.tune_multilabel(Y, proba, top_k=top_k, constraints=floors)
    predicted = rule.predict(proba)
    assert predicted[Y[:, 17], 17].mean() >= 0.8
    assert predicted[:, 0].mean() <= 0.1
    assert rule.score_after > fo.tune_multilabel(Y, proba, top_k=top_k).score_after - 0.03


@pytest.mark.parametrize("top_k", [None, 2])
def test_a_label_with_no_positives_is_left_to_the_model(top_k):
    Y, proba = data()
    Y[:, 5] = False
    with pytest.warns(UserWarning, match="no positives of the label 5"):
        rule = fo.tune_multilabel(Y, proba, top_k=top_k)
    assert np.array_equal(rule.predict(proba)[:, 5], proba[:, 5] > 0.5)


def test_data_frames_name_the_labels_in_any_order():
    Y, proba = (pd.DataFrame(each, columns=list("abcd")) for each in data(n=4))
    rule = fo.tune_multilabel(Y, proba[list("dcba")], fo.Metric("f1", pos_label="c"))
    assert rule.score_after == pytest.approx(
        sk.f1_score(Y["c"], rule.predict(proba[list("badc")])[:, 2])
    )
    assert fo.assess(Y, proba, top_k=1).cross_fitted


@pytest.mark.parametrize(
    ("Y", "proba", "options", "cause"),
    [
        ([[1, 2]], [[0.5, 0.5]], {}, "0 and 1, but has 2 at row 0"),
        ([0, 1], [[0.5, 0.5]], {}, "rows by labels"),
        ([[1, 0]], [[0.5, -2]], {}, "-2 at row 0, column 1.*expit"),
        ([[1, 0]], [[0.5, np.nan]], {}, "NaN at row 0"),
        ([[1, 0]], [[0.5, 0.1, 0.1]], {}, r"shape \(1, 2\), but proba has \(1, 3\)"),
        ([[0, 0]], [[0.5, 0.1]], {}, "no positives"),
        ([[1, 1]], [[0.5, 0.1]], {"top_k": 3}, "only 2 labels"),
        ([[1, 1]], [[0.5, 0.1]], {"metric": "accuracy"}, "Hamming"),
        ([[1, 1]], [[0.5, 0.1]], {"metric": "f1"}, "macro average"),
    ],
)
def test_bad_input_names_the_cause(Y, proba, options, cause):
    with pytest.raises(ValueError, match=cause):
        fo.tune_multilabel(Y, proba, **options)


def few_labels(rows=400):
    rng = np.random.default_rng(0)
    proba = rng.beta(1, [2, 4, 8], (rows, 3))
    return (rng.random(proba.shape) < proba).astype(int), proba


@pytest.mark.filterwarnings("ignore")
def test_balanced_accuracy_is_the_mean_of_each_labels_own():
    truth, proba = few_labels()
    truth, proba = np.c_[truth, [[0, 1]] * len(truth)], np.c_[proba, proba[:, :2]]
    rule = fo.tune_multilabel(truth, proba, "balanced_accuracy")
    each = map(balanced_accuracy_score, truth.T, rule.predict(proba).T)
    assert rule.score_before < rule.score_after == pytest.approx(np.mean(list(each)))


@pytest.mark.parametrize("name", ["g_mean", "h_mean", "q_mean", "min_recall"])
def test_a_metric_that_predicting_everything_would_perfect_is_refused(name):
    truth, proba = few_labels()
    with pytest.raises(ValueError, match="needs one label per row"):
        fo.tune_multilabel(truth, proba, name)
    with pytest.raises(ValueError, match="needs one label per row"):
        fo.Metric(name).score(truth, truth)


@pytest.mark.parametrize("weight", [1e6, 4e11, 1e13, 1e30, 1e100])
@pytest.mark.parametrize("proba", [[[0.8, 0.2], [0.3, 0.6]], [[1, 0.5], [0.5, 1]]])
def test_huge_weights_give_the_rule_of_small_ones(weight, proba):
    rule = fo.tune_multilabel(np.eye(2), proba, sample_weight=[weight] * 2)
    assert rule.threshold == pytest.approx(fo.tune_multilabel(np.eye(2), proba).threshold)


def test_a_row_of_weight_zero_does_not_move_a_threshold():
    truth, proba = few_labels()
    kept = np.arange(len(truth)) % 4 == 0
    rule = fo.tune_multilabel(truth, proba, sample_weight=kept)
    assert rule.threshold == pytest.approx(fo.tune_multilabel(truth[kept], proba[kept]).threshold)


@pytest.mark.parametrize("rows", [100, 2000])
def test_without_time_the_rule_still_meets_a_floor(rows):
    truth, proba = few_labels(rows)
    floor = fo.at_least("recall", 0.99, label=2)
    with pytest.warns(UserWarning, match="time"):
        rule = fo.tune_multilabel(truth, proba, constraints=[floor], time_limit=1e-9)
    assert rule.predict(proba)[truth[:, 2] == 1, 2].mean() >= 0.99
    assert rule.score_after >= fo.Metric("macro_f1").score(truth, np.ones_like(truth))
    assert rule.result.status is fo.Status.LIMIT_REACHED
