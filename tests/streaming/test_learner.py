"""What both learners promise."""

import pickle
import tracemalloc
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import datasets
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, recall_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fracopt as fo
from tests.streaming.helpers import blobs, patchy, same_model

both = pytest.mark.parametrize("cls", [fo.SPADE, fo.STAMP])


def score(cls, y, predicted):
    if cls is fo.STAMP:
        return f1_score(y, predicted)
    return recall_score(y, predicted, average=None).min()


# The checks use several pairs of labels, so no one pos_label could serve F1 in all of them.
@parametrize_with_checks([fo.SPADE(), fo.STAMP("cohen_kappa"), fo.STAMP("cohen_kappa", batch=True)])
def test_estimator_checks(estimator, check):
    check(estimator)


@both
@settings(max_examples=15, deadline=None, derandomize=True)
@given(cuts=st.sets(st.integers(1, 799), max_size=8), radius=st.sampled_from([0.01, None]))
def test_chunks_formats_and_pickling_change_no_bit(cls, cuts, radius):
    X, y = patchy(800)
    learner = cls(radius=radius)
    for k, rows in enumerate(np.split(np.arange(800), sorted(cuts))):
        learner.partial_fit(sparse.csr_array(X[rows]) if k % 2 else X[rows], y[rows]).predict(X)
        learner = pickle.loads(pickle.dumps(learner))
    assert same_model(learner, cls(radius=radius).partial_fit(X, y))


@both
@pytest.mark.parametrize("width", [3, 8, 19])
def test_dense_features_that_appear_out_of_order_change_no_bit(cls, width):
    rng = np.random.default_rng(0)
    y = rng.random(2000) < 0.3
    X = rng.normal(size=(2000, width)) + y[:, None]
    X[np.arange(2000)[:, None] < rng.permutation(width)] = 0
    assert same_model(cls().partial_fit(X, y), cls().partial_fit(sparse.csr_array(X), y))


@both
def test_a_learner_resumes_from_a_read_only_map(cls, tmp_path):
    X, y = patchy(600)
    joblib.dump(cls().partial_fit(X[:300], y[:300]), tmp_path / "learner")
    resumed = joblib.load(tmp_path / "learner", mmap_mode="r").partial_fit(X[300:], y[300:])
    assert same_model(resumed, cls().partial_fit(X, y))


@both
@pytest.mark.parametrize("first", ["no", "yes, longer"])
@pytest.mark.parametrize("classes", [None, ["yes, longer", "no"]])
def test_a_stream_may_begin_with_one_class(cls, first, classes):
    X, y = blobs(500)
    y = np.where(y, "yes, longer", "no")
    y[:30] = first
    cls = partial(cls, pos_label="yes, longer")
    learner = cls().partial_fit(X[:10], [first] * 10, classes=classes)
    learner.partial_fit(X[10:30], y[10:30])
    assert set(learner.predict(X)) == {first}
    for row in range(30, 60):
        assert np.isfinite(learner.partial_fit(X[[row]], y[[row]]).intercept_)
    assert same_model(learner.partial_fit(X[60:], y[60:]), cls().partial_fit(X, y))


def with_entry(X, value):
    X = X.copy()
    X[7, 2] = value
    return X


def out_of_bounds(X):
    X = sparse.csr_array(X)
    X.indices[-1] = 99
    return X


@both
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (with_entry(X, np.nan), y), "nan at row 7, column 2"),
        (lambda X, y: (sparse.csr_array(with_entry(X, np.inf)), y), "inf at row 7, column 2"),
        (lambda X, y: (with_entry(X, 1e200), y), "magnitude above"),
        (lambda X, y: (out_of_bounds(X), y), "malformed"),
        (lambda X, y: (X[:, :3], y), "3 features"),
        (lambda X, y: (X, y[1:]), "inconsistent numbers"),
        (lambda X, y: (X[:0], y[:0]), "0 sample"),
        (lambda X, y: (X, np.where(np.arange(50) == 9, 2, y)), "label 2 at row 9"),
        (lambda X, y: (X, np.where(y, np.nan, 0)), "NaN"),
        (lambda X, y: (X, y, [0, 2]), "stream so far"),
        (lambda X, y: (X, y, [0, 1, 2]), "two labels"),
    ],
)
def test_a_bad_chunk_is_refused_with_the_model_unchanged(cls, spoil, message):
    X, y = blobs(50)
    learner = cls().partial_fit(X, y.astype(int))
    before = pickle.dumps(learner)
    with pytest.raises(ValueError, match=message):
        learner.partial_fit(*spoil(X, y.astype(int)))
    assert pickle.dumps(learner) == before


@both
def test_a_refused_start_or_refit_leaves_no_trace(cls):
    X, y = blobs(50)
    learner = cls()
    with pytest.raises(ValueError, match="Only binary"):
        learner.partial_fit(X, np.arange(50) % 3)
    assert vars(learner) == vars(cls())
    with pytest.raises(NotFittedError):
        learner.predict(X)
    before = pickle.dumps(learner.fit(X, y))
    with pytest.raises(ValueError, match="only one class"):
        learner.fit(X[:, :2], np.zeros(50))
    assert pickle.dumps(learner) == before


@both
@pytest.mark.parametrize(
    "bad",
    [
        {"step_size": 0},
        {"radius": np.nan},
        {"n_passes": 1.5},
        {"surrogate": "yes"},
        {"pos_label": "absent"},
        {"metric": "f2"},
        {"random_state": -1},
    ],
)
def test_a_bad_parameter_is_named(cls, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        cls(**bad).fit(*blobs(50))


def test_the_metric_cannot_change_within_a_stream_but_the_step_can():
    X, y = blobs(50)
    learner = fo.STAMP().fit(X, y).set_params(step_size=0.5).partial_fit(X, y)
    with pytest.raises(ValueError, match="metric has changed"):
        learner.set_params(metric="jaccard").partial_fit(X, y)


@both
def test_unsorted_and_repeated_entries_are_summed_without_touching_the_input(cls):
    X, y = blobs(100)
    columns = np.tile([3, 1, 0, 2, 1], 100)
    data = (X * [1, 0.5, 1, 1])[:, [3, 1, 0, 2, 1]].ravel()
    messy = sparse.csr_array((data.copy(), columns.copy(), np.arange(101) * 5), shape=X.shape)
    assert same_model(cls().fit(messy, y), cls().fit(X, y))
    assert np.array_equal(messy.indices, columns)
    assert np.array_equal(messy.data, data)


@both
def test_float32_is_read_in_place(cls):
    X, y = blobs(5000, width=200)
    X = X.astype(np.float32)
    expected = cls().partial_fit(X.astype(np.float64), y)
    cls().partial_fit(X[:50], y[:50]).predict(X[:50])  # compiling takes memory of its own
    tracemalloc.start()
    learner = cls().partial_fit(X, y)
    learner.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert same_model(learner, expected)


@both
def test_memory_does_not_grow_with_the_stream(cls):
    short, long = (cls().partial_fit(*blobs(n)) for n in (1000, 200_000))
    assert len(pickle.dumps(long)) <= len(pickle.dumps(short)) + 8  # wider integers
    assert long.n_seen_ == 200_000
    assert (np.diff(long.history_["n_seen"]) > 0).all()


@both
@pytest.mark.parametrize(
    ("factor", "shift"),
    [(1e-6, 0), (1e6, 0), ([1e-100, 1, 1e3, 1e100], 0), (1, 1e9), (1e-3, [5, -1e3, 0, 1])],
)
def test_units_and_origins_of_the_features_do_not_matter(cls, factor, shift):
    X, y = blobs(3000)
    moved = X * factor + shift
    assert np.mean(cls().fit(moved, y).predict(moved) == cls().fit(X, y).predict(X)) > 0.995


@both
def test_scores_are_linear_in_every_format(cls):
    X, y = patchy(500)
    learner = cls().fit(X, y)
    expected = X @ learner.coef_[0] + learner.intercept_[0]
    assert learner.decision_function(X) == pytest.approx(expected)
    assert learner.decision_function(sparse.coo_array(X)) == pytest.approx(expected)
    assert learner.decision_function(sparse.csr_matrix(X[:2])) == pytest.approx(expected[:2])
    assert learner.decision_function(sparse.csr_array((2, 30))) == pytest.approx(
        [learner.intercept_[0]] * 2
    )


@both
def test_data_frames_keep_their_names(cls):
    X, y = blobs(200)
    frame = pd.DataFrame(X, columns=list("abcd"))
    learner = cls(pos_label="b").partial_fit(
        frame, pd.Series(np.where(y, "b", "a"), dtype="category")
    )
    assert set(learner.predict(frame)) == {"a", "b"}
    with pytest.raises(ValueError, match="feature names"):
        learner.partial_fit(frame[list("badc")], np.where(y, "b", "a"))


@both
@pytest.mark.parametrize(
    ("load", "label"),
    [(datasets.load_breast_cancer, 0), (datasets.load_wine, 1), (datasets.load_digits, 8)],
)
def test_defaults_suit_small_unscaled_data(cls, load, label):
    X, y = load(return_X_y=True)
    y = y == label
    peer = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
    own, other = (score(cls, y, cross_val_predict(model, X, y)) for model in (cls(), peer))
    assert own > other - 0.04


@both
def test_one_pass_nears_the_best_classifier_of_a_very_rare_class(cls):
    X, y = blobs(200_000, share=0.002, gap=1.5)
    X_test, y_test = blobs(200_000, share=0.002, gap=1.5, seed=1)
    total = X_test.sum(axis=1)  # the likelihood ratio is a function of this
    best = max(score(cls, y_test, total > cut) for cut in (2.9, 3, 3.1, 6, 6.5, 7))
    assert score(cls, y_test, cls().partial_fit(X, y).predict(X_test)) > best - 0.04


@both
def test_features_without_information_give_a_finite_model(cls):
    y = blobs(200)[1]
    learner = cls().fit(np.tile([0.0, 0.1, 1e-200], (200, 1)), y)
    assert not learner.coef_.any()
    assert np.isfinite(learner.intercept_).all()


def shifted_gaussians(rows, seed):
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < 0.1
    return rng.normal(size=(rows, 4)) + 1.3 * y[:, None], y


@pytest.mark.parametrize("learner", [fo.SPADE, fo.STAMP])
@pytest.mark.parametrize("row", [0, 9, 30, 2500, 4999])
@pytest.mark.parametrize("size", [1e6, -1e100])
def test_one_outlier_does_not_ruin_the_model(learner, row, size):
    (X, y), (new, truth) = shifted_gaussians(5000, 0), shifted_gaussians(5000, 1)
    metric = fo.Metric(learner().metric)
    clean = metric.score(truth, learner().partial_fit(X, y).predict(new))
    X[row] *= size
    with pytest.warns(UserWarning, match="outlier"):
        model = learner().partial_fit(X, y)
    assert metric.score(truth, model.predict(new)) > clean - 0.025


def one_flag(density):
    """Return one feature that is 1 in about this share of the rows, and tells the class."""
    rng = np.random.default_rng(0)
    flag = rng.random(8000) < density
    return flag[:, None] * 1.0, (flag == (density < 0.5)) ^ (rng.random(8000) < 0.02)


@pytest.mark.filterwarnings("ignore:The stream has an outlier")
@pytest.mark.parametrize("density", [0.02, 0.09, 0.16, 0.4, 0.97])
@pytest.mark.parametrize("size", [25, 1e6, -1e50])
@pytest.mark.parametrize("position", [0, 2, 14, 40])
def test_an_outlier_does_not_silence_a_flag(density, size, position):
    X, y = one_flag(density)
    spoilt = X.copy()
    spoilt[np.flatnonzero(X)[position]] = size
    expected = (X[:, 0] == 1) == (density < 0.5)
    dense, stored = (fo.STAMP().partial_fit(each, y) for each in (spoilt, sparse.csr_array(spoilt)))
    assert np.array_equal(dense.predict(X), expected)
    assert same_model(dense, stored)


@pytest.mark.filterwarnings("ignore:The stream has an outlier")
def test_an_outlier_may_be_the_first_change_of_a_constant_feature():
    X, y = blobs(6000, gap=3, width=1)
    X[:200], X[200] = 5.0, 1e9
    assert f1_score(y[201:], fo.STAMP().partial_fit(X, y).predict(X[201:])) > 0.85


@pytest.mark.parametrize("density", [0.09, 0.4])
def test_an_outlier_does_not_silence_a_feature_in_the_batch_form(density):
    X, y = one_flag(density)
    spoilt = X.copy()
    spoilt[np.flatnonzero(X)[2]] = 1e6
    assert np.array_equal(fo.STAMP(batch=True).fit(spoilt, y).predict(X), X[:, 0] == 1)


@pytest.mark.parametrize("learner", [fo.SPADE(), fo.STAMP(), fo.STAMP(batch=True)], ids=repr)
def test_a_feature_that_is_constant_but_for_rounding_gets_no_weight(learner):
    X, y = blobs(2000)
    shares = np.random.default_rng(0).dirichlet(np.ones(30), 2000)
    X = np.column_stack([X, np.resize([0.3, 0.1 + 0.2], 2000), -7e8 * shares.sum(axis=1)])
    assert not learner.fit(X, y).coef_[0, -2:].any()
    assert np.mean(learner.predict(X.astype(np.float32)) == learner.predict(X)) > 0.999


@pytest.mark.parametrize("learner", [fo.SPADE(), fo.STAMP(), fo.STAMP(batch=True)], ids=repr)
@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_with_more_features_than_rows_the_cut_suits_new_rows(learner, stored):
    def wide(rows, seed):
        X, y = blobs(rows, share=0.15, gap=0, width=500, seed=seed)
        X[:, :8] += y[:, None]
        return stored(X * (X > 1) if stored is sparse.csr_array else X + 3), y

    (X, y), (new, truth) = wide(400, 0), wide(2000, 1)
    scores, metric = learner.fit(X, y).decision_function(new), fo.Metric(learner.metric)
    best = max(metric.score(truth, scores > cut) for cut in np.quantile(scores, np.r_[0.5:1:0.02]))
    assert metric.score(truth, scores > 0) > best - 0.06


@both
@pytest.mark.parametrize("direction", [1, -1])
def test_a_sorted_chunk_is_shuffled_and_a_sorted_stream_does_not_predict(cls, direction):
    X, y = shifted_gaussians(3000, 0)
    clean = score(cls, y, cls().partial_fit(X, y).predict(X))
    order = np.argsort(y)[::direction]
    assert score(cls, y, cls().partial_fit(X[order], y[order]).predict(X)) > clean - 0.02
    learner = cls()
    for label in y[order[[0, -1]]]:
        learner.partial_fit(X[y == label], y[y == label])
    with pytest.raises(ValueError, match="sorted by class"):
        learner.predict(X)
    boundary = np.count_nonzero(y == y[order[0]]) - 5  # a mixed chunk, but hardly
    head, tail = np.split(order, [boundary])
    with pytest.raises(ValueError, match="sorted by class"):
        cls().partial_fit(X[head], y[head]).partial_fit(X[tail], y[tail]).predict(X)
    later = shifted_gaussians(10_000, 1)
    fresh = score(cls, y, cls().partial_fit(*later).predict(X))
    assert score(cls, y, learner.partial_fit(*later).predict(X)) > fresh - 0.03


@both
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "y",
    [
        ["a", np.nan] * 2,
        ("a", "b", None, "b"),
        np.ma.masked_equal([0, 1, 1, 0], 1),
        pd.Series(["a", "b", None, "b"], dtype=object),
        pd.Series(["a", "b", None, "b"], dtype="string"),
        pd.Series(["a", "b", None, "b"], dtype="category"),
        pd.Series([True, False, None, True], dtype="boolean"),
    ],
)
def test_a_missing_label_is_refused(cls, method, y):
    with pytest.raises(ValueError, match=r"missing|masked|NaN"):
        getattr(cls(), method)(np.eye(4), y)


@both
def test_masked_features_are_refused(cls):
    X, y = blobs(50)
    with pytest.raises(ValueError, match="masked"):
        cls().fit(np.ma.masked_greater(X, 2), y)
    with pytest.raises(ValueError, match="masked"):
        cls().fit(X, y).predict(np.ma.masked_greater(X, 2))
