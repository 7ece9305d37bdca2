"""Scores from labels and from confusion matrices, and the scikit-learn scorer."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, f1_score
from sklearn.model_selection import GridSearchCV, cross_val_score

import fracopt as fo
from tests.metrics.helpers import costs

MACRO_F = fo.Metric("macro_f1")
Y, P = np.random.default_rng(0).choice(3, (2, 200), p=[0.6, 0.3, 0.1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("y", "p", "labels", "expected"),
    [
        ([0, 0, 1, 1], [0, 0, 1, 1], [0, 1, 2], 2 / 3),
        ([0, 0, 1, 1], [0, 0, 1, 1], None, 1),
        ([0, 0, 1, 1], [0, 2, 1, 1], None, 5 / 9),
        ([0, 0, 1, 1], [0, 2, 1, 1], [0, 1], 5 / 6),
        ([0, 1, 2], [1, 2, 0], None, 0),
        ([0, 0, 0, 1], [0, 0, 0, 0], None, 3 / 7),
        ([0, 0, 0, 0, 1, 1], [0, 0, 1, 1, 1, 1], None, 2 / 3),
        ([3, 7, 7, 3], [3, 7, 3, 3], None, 11 / 15),
    ],
)
def test_macro_f_of_small_cases(y, p, labels, expected):
    assert MACRO_F.score(y, p, labels=labels) == pytest.approx(expected)
    assert f1_score(y, p, labels=labels, average="macro", zero_division=0) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(("positive", "expected"), [("f", 2 / 3), ("o", 0.8)])
def test_f1_depends_on_the_positive_class(positive, expected):
    score = fo.Metric("f1", pos_label=positive).score(list("fooo"), list("ffoo"))
    assert score == pytest.approx(expected)


def test_a_large_float32_weight_does_not_swallow_a_small_one():
    weights = np.array([2**24, 1, 1], dtype=np.float32)
    cell_in_rows = fo.Metric(lambda c: c[0, 0] / c.support[1])
    score = cell_in_rows.score([0, 0, 1], [0, 0, 1], sample_weight=weights)
    assert score == pytest.approx(16777217, abs=1e-6)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        lambda y: y.astype(np.uint8),
        lambda y: y.astype(float),
        lambda y: y[:, None],
        lambda y: y * 10**12 - 5,
        lambda y: np.array(["b", "c", "a"])[y],
        lambda y: np.array([b"b", b"c", b"a"])[y],
        lambda y: np.datetime64("2020-01-01") + y,
        lambda y: pd.Series(y, index=np.arange(len(y))[::-1], dtype="Int64"),
        lambda y: pd.Series(np.array(["b", "c", "a"])[y], dtype="category"),
        lambda y: pd.Series(np.array(["b", "c", "a"])[y], dtype="string"),
    ],
)
def test_the_type_of_the_labels_does_not_matter(convert):
    assert MACRO_F.score(convert(Y), convert(P)) == pytest.approx(f1_score(Y, P, average="macro"))


@pytest.mark.parametrize("labels", [[0, 1], [1, 0], [1, -1], [True, False]])
def test_one_is_positive_by_default_in_any_order(labels):
    positive, negative = sorted(labels, reverse=True)
    y, p = [positive, positive, negative], [positive, negative, negative]
    assert fo.Metric("recall").score(y, p, labels=labels) == pytest.approx(0.5)


def test_a_sample_without_the_positive_class_scores_zero():
    assert fo.Metric("f1").score([0, 0], [0, 0]) == 0
    assert fo.Metric("f1", pos_label="spam").score(["ok", "ok"], ["ok", "ok"]) == 0


def test_a_lone_class_is_not_assumed_to_be_the_positive_one():
    with pytest.raises(ValueError, match=r"'ok' do not tell.*pos_label"):
        fo.Metric("f1").score(["ok", "ok"], ["ok", "ok"])


def test_a_one_class_metric_of_three_classes_needs_its_class():
    with pytest.raises(ValueError, match="about one class, and there are 3"):
        fo.Metric("f1").score(Y, P)
    with pytest.raises(ValueError, match="5 is not one of the classes 0, 1, 2"):
        fo.Metric("f1", pos_label=5).score(Y, P)


@pytest.mark.parametrize(
    "metric",
    [
        *map(fo.Metric, ["accuracy", "cohen_kappa", "matthews_corrcoef"]),
        fo.Metric("cost", costs=costs(2)),
    ],
    ids=repr,
)
def test_a_metric_of_the_whole_matrix_refuses_a_selection_of_classes(metric):
    with pytest.raises(ValueError, match="labels must list every class"):
        metric.score(Y, P, labels=[0, 1])


def test_integer_weights_are_repeated_rows_and_inputs_stay_as_they_were():
    weights = np.random.default_rng(1).integers(0, 4, len(Y)).astype(float)
    y, p, w = Y.copy(), P.copy(), weights.copy()
    repeated = MACRO_F.score(Y.repeat(w.astype(int)), P.repeat(w.astype(int)))
    assert MACRO_F.score(y, p, sample_weight=w) == pytest.approx(repeated)
    assert np.array_equal([y, p, w], [Y, P, weights])


@pytest.mark.parametrize("n", [2, 3])
def test_rounding_is_not_divided_by_rounding(n):
    rng = np.random.default_rng(0)
    negative_predictive_value = fo.Metric(lambda c: (c.tn / (c.tn + c.fn))[0])
    for _ in range(20):
        y, w = rng.integers(n, size=5000), rng.random(5000)
        assert negative_predictive_value.score(y, np.zeros_like(y), sample_weight=w) == 0


@pytest.mark.parametrize(
    "confusion", [[[0, 7], [3, 0]], [[0, 1], [8, 0]], [[0, 99_999, 0], [1, 0, 0], [2, 0, 0]]]
)
def test_a_count_that_cancels_is_exactly_zero(confusion):
    """The first class has no true negatives, though tn is computed as 1 less three shares."""
    assert fo.Metric(lambda c: c.fn[0] / c.tn[0]).score_confusion(confusion) == 0
    assert fo.Metric(lambda c: c.tn.geometric_mean()).score_confusion(confusion) == 0
    assert fo.Metric(lambda c: c.fn[0] / (1 - c.actual.sum())).score_confusion(confusion) == 0


@pytest.mark.parametrize(
    ("y", "p", "options", "message"),
    [
        ([0, 1], [0, 1, 1], {}, "y_true has 2, y_pred has 3"),
        ([], [], {}, "no rows"),
        ([0, np.nan], [0, 1], {}, "y_true has a missing label .* at row 1"),
        (["a", "b"], ["a", None], {}, "y_pred has a missing label .* at row 1"),
        (pd.Series(["a", pd.NA], dtype="string"), ["a", "a"], {}, "missing label .* at row 1"),
        ([0, 1], [0.2, 0.9], {}, "not scores or probabilities"),
        ([0, 1], [0.2, 0.9], {"labels": [0, 1]}, "not scores or probabilities"),
        ([0, 1], ["0", "1"], {}, "mixes labels of types"),
        ([0, 1], ["0", "1"], {"labels": [0, 1]}, "mixes labels of types"),
        ([0, 1], np.eye(2), {}, "y_pred must hold one label per row"),
        ([0, 1], [0, 1], {"labels": [0, 0, 1]}, "names a class twice"),
        ([0, 1], [0, 1], {"labels": ["a"]}, "None of the given labels occurs"),
        ([0, 1], [0, 1], {"labels": []}, "None of the given labels occurs"),
        ([0, 1], [0, 1], {"sample_weight": [1, -1]}, "non-negative, but is -1.0 at row 1"),
        ([0, 1], [0, 1], {"sample_weight": [0, 0]}, "zero for every row"),
        ([0, 1], [0, 1], {"sample_weight": [1]}, "sample_weight has 1"),
        ([0, 1], [0, 1], {"sample_weight": [1e308, 1e308]}, "sample_weight is too large"),
    ],
)
def test_bad_labels_and_weights_are_explained(y, p, options, message):
    with pytest.raises(ValueError, match=message):
        MACRO_F.score(y, p, **options)


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, pd.DataFrame, sparse.csr_array, lambda C: C / C.sum()]
)
def test_a_confusion_matrix_may_hold_counts_or_shares(convert):
    score = MACRO_F.score_confusion(convert(confusion_matrix(Y, P)))
    assert score == pytest.approx(f1_score(Y, P, average="macro"))


def test_the_truth_is_in_the_rows():
    C, labels = [[8, 2], [0, 5]], ["a", "b"]
    assert fo.Metric("recall", pos_label="a").score_confusion(C, labels=labels) == pytest.approx(
        0.8
    )
    assert fo.Metric("precision", pos_label="a").score_confusion(C, labels=labels) == 1


@pytest.mark.parametrize(
    ("confusion", "labels", "message"),
    [
        ([[1, 2, 3], [4, 5, 6]], None, "square matrix"),
        ([[1, -2], [4, 5]], None, "non-negative"),
        ([[0, 0], [0, 0]], None, "not all zero"),
        ([[1, np.nan], [0, 1]], None, "NaN"),
        ([[1e308, 1e308], [0, 1]], None, "too large"),
        ([[1, 0], [0, 1]], ["a"], "labels names 1 classes, but there are 2"),
    ],
)
def test_a_bad_confusion_matrix_is_explained(confusion, labels, message):
    with pytest.raises(ValueError, match=message):
        MACRO_F.score_confusion(confusion, labels=labels)


@pytest.fixture(scope="module")
def data():
    return make_classification(
        300, n_informative=4, n_classes=3, weights=[0.7, 0.2, 0.1], random_state=0
    )


def test_the_scorer_matches_scikit_learns_in_cross_validation(data):
    scorer = pickle.loads(pickle.dumps(MACRO_F.scorer()))
    ours = cross_val_score(LogisticRegression(), *data, scoring=scorer)
    assert ours == pytest.approx(cross_val_score(LogisticRegression(), *data, scoring="f1_macro"))


def test_the_scorer_matches_scikit_learns_in_a_grid_search(data):
    scoring = {"ours": fo.Metric(lambda c: c.recall.mean()).scorer(), "theirs": "recall_macro"}
    grid = {"tol": [1e3, 1e-4]}  # the first stops before any step
    search = GridSearchCV(LogisticRegression(), grid, scoring=scoring, refit="ours")
    results = search.fit(*data).cv_results_
    assert results["mean_test_ours"] == pytest.approx(results["mean_test_theirs"])
    assert search.best_params_ == {"tol": 1e-4}


def test_the_scorer_negates_a_loss_and_takes_weights_and_labels(data):
    X, y = data
    model, weights = LogisticRegression().fit(X, y), np.linspace(1, 3, len(y))
    scorer = fo.Metric("cost", costs=costs(4)).scorer(labels=[3, 2, 1, 0])
    expected = np.average(costs(4)[3 - y, 3 - model.predict(X)], weights=weights)
    assert scorer(model, X, y, sample_weight=weights) == pytest.approx(-expected)


def test_a_bare_metric_as_scoring_says_what_to_do(data):
    with pytest.raises(TypeError, match=r"\.scorer\(\) for scoring="):
        cross_val_score(LogisticRegression(), *data, scoring=MACRO_F, error_score="raise")
