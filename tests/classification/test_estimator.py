"""`MetricTunedClassifier` as a scikit-learn user meets it."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import confusion_matrix, recall_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    PredefinedSplit,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import fracopt as fo
from fracopt import MetricTunedClassifier as Tuned
from fracopt.classification.rules import intervals
from tests.classification.helpers import macro_f


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    """Every fit ends with an assessment, whose interval these tests do not read."""
    monkeypatch.setattr(intervals, "RESAMPLES", 5)


def data(n_samples, weights):
    options = {"n_informative": 4, "n_classes": len(weights), "flip_y": 0, "random_state": 0}
    return make_classification(n_samples, 6, weights=weights, **options)


X_ALL, Y_ALL = data(3600, [0.8, 0.15, 0.05])
X, Y, X_NEW, Y_NEW = X_ALL[:600], Y_ALL[:600], X_ALL[600:], Y_ALL[600:]
WEIGHTS = np.random.default_rng(0).integers(1, 5, len(Y)) * np.where(Y == 1, 3.0, 1.0)


def shuffled(folds):
    return StratifiedKFold(folds, shuffle=True, random_state=0)


FOLDS = shuffled(5)


def out_of_fold(estimator, cv=FOLDS, **options):
    return cross_val_predict(estimator, X, Y, cv=cv, method="predict_proba", **options)


def assert_same_rule(model, rule):
    assert model.rule_.score_before == pytest.approx(rule.score_before)
    assert model.rule_.score_after == pytest.approx(rule.score_after)
    assert np.array_equal(model.predict(X_NEW), rule.predict(model.estimator_.predict_proba(X_NEW)))


@parametrize_with_checks([Tuned(LogisticRegression()), Tuned(RidgeClassifier(), "g_mean", cv=2)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_tuning_is_out_of_fold():
    """A full tree is perfect on its own rows, so any leak would show."""
    tree = DecisionTreeClassifier(random_state=0)
    model = Tuned(tree).fit(X, Y)
    assert model.estimator_.score(X, Y) == 1
    assert model.rule_.score_before == pytest.approx(
        macro_f(Y, cross_val_predict(tree, X, Y, cv=FOLDS))
    )
    assert model.rule_.score_after < 0.9
    assert not hasattr(tree, "classes_")


@pytest.mark.parametrize("metric", ["macro_f1", "g_mean", "cohen_kappa"])
def test_the_rule_is_that_of_tune_on_cross_val_predict(metric):
    model = Tuned(GaussianNB(), metric).fit(X, Y)
    assert_same_rule(model, fo.tune(Y, out_of_fold(GaussianNB()), metric))


@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), RidgeClassifier(), LinearSVC()], ids=repr
)
@pytest.mark.parametrize("binary", [False, True])
def test_tuning_helps_on_new_rows_and_the_scores_agree_with_the_predictions(estimator, binary):
    y, y_new = (Y == 1, Y_NEW == 1) if binary else (Y, Y_NEW)
    model = Tuned(estimator, "balanced_accuracy").fit(X, y)
    predicted, scores = model.predict(X_NEW), model.decision_function(X_NEW)
    before = recall_score(y_new, model.estimator_.predict(X_NEW), average="macro")
    assert recall_score(y_new, predicted, average="macro") > before + 0.03
    assert np.array_equal(scores > 0 if binary else scores.argmax(axis=1), predicted)


def test_two_class_decision_scores_get_their_best_threshold():
    y = Y == 1
    scores = cross_val_predict(RidgeClassifier(), X, y, cv=FOLDS, method="decision_function")
    hits = np.cumsum(y[np.argsort(-scores)])
    best = np.max(2 * hits / (y.sum() + np.arange(1, len(y) + 1)))
    assert Tuned(RidgeClassifier(), "f1").fit(X, y).rule_.score_after == pytest.approx(best)


def test_a_precomputed_kernel_is_cut_in_rows_and_columns():
    on_features = Tuned(SVC(kernel="linear", C=0.1)).fit(X, Y)
    on_kernel = Tuned(SVC(kernel="precomputed", C=0.1)).fit(X @ X.T, Y)
    assert np.mean(on_kernel.predict(X_NEW @ X.T) == on_features.predict(X_NEW)) > 0.99


def masks():
    odd = np.arange(len(Y)) % 2 == 1
    return [(odd, ~odd), ((~odd).tolist(), odd.tolist())]


@pytest.mark.parametrize(
    "cv",
    [
        KFold(3, shuffle=True, random_state=0),
        ShuffleSplit(4, test_size=0.5, random_state=0),
        TimeSeriesSplit(2),
        PredefinedSplit(np.arange(len(Y)) % 3 - 1),
        masks(),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_any_splitter_gives_its_own_held_out_rows(cv):
    folds = cv if isinstance(cv, list) else list(cv.split(X, Y))
    proba = [GaussianNB().fit(X[a], Y[a]).predict_proba(X[b]) for a, b in folds]
    rule = fo.tune(np.concatenate([Y[b] for _, b in folds]), np.concatenate(proba))
    assert_same_rule(Tuned(GaussianNB(), cv=cv).fit(X, Y), rule)


def test_groups_go_to_the_splitter():
    groups = np.arange(len(Y)) % 7
    model = Tuned(GaussianNB(), cv=GroupKFold(3)).fit(X, Y, groups=groups)
    assert_same_rule(model, fo.tune(Y, out_of_fold(GaussianNB(), GroupKFold(3), groups=groups)))


def test_parallel_folds_give_the_same_rule():
    with joblib.parallel_config(backend="threading"):  # processes take seconds to start
        model = Tuned(GaussianNB(), n_jobs=2).fit(X, Y)
    assert_same_rule(model, fo.tune(Y, out_of_fold(GaussianNB())))


@pytest.mark.parametrize("wrap", [lambda base: base, FrozenEstimator], ids=["plain", "frozen"])
def test_a_prefit_estimator_is_used_as_it_is(wrap):
    base = GaussianNB().fit(X_NEW, Y_NEW)
    means = base.theta_.copy()
    model = Tuned(wrap(base), cv="prefit").fit(X, Y)
    assert np.array_equal(base.theta_, means)
    assert_same_rule(model, fo.tune(Y, base.predict_proba(X)))


def test_only_a_frozen_prefit_estimator_survives_cloning():
    base = RidgeClassifier().fit(X_NEW, Y_NEW)
    frozen = clone(Tuned(FrozenEstimator(base), cv="prefit")).fit(X, Y)
    assert frozen.rule_.score_before == pytest.approx(macro_f(Y, base.predict(X)))
    with pytest.raises(NotFittedError, match="FrozenEstimator"):
        clone(Tuned(base, cv="prefit")).fit(X, Y)


def test_a_prefit_estimator_may_know_more_classes_than_the_data_but_not_fewer():
    base, two = GaussianNB().fit(X, Y), Y_NEW < 2
    with pytest.warns(UserWarning, match="no rows of the class 2"):
        model = Tuned(base, cv="prefit").fit(X_NEW[two], Y_NEW[two])
    assert model.classes_.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match=r"label 2 at row .* outside the classes"):
        Tuned(RidgeClassifier().fit(X_NEW[two], Y_NEW[two]), cv="prefit").fit(X, Y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", [LogisticRegression(), RidgeClassifier()], ids=repr)
def test_a_class_may_be_rarer_than_the_folds(estimator):
    far = np.full((3, X.shape[1]), 12.0)
    model = Tuned(estimator).fit(np.vstack([far, X]), np.append([-1] * 3, Y))
    assert model.predict(far).tolist() == [-1] * 3
    assert macro_f(Y_NEW, model.predict(X_NEW), labels=[0, 1, 2]) > 0.4


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC()], ids=repr)
def test_a_class_of_one_row_does_not_spoil_the_others(estimator):
    def g_mean(model):
        return fo.Metric("g_mean").score(Y_NEW, model.predict(X_NEW), labels=[0, 1, 2])

    with pytest.warns(UserWarning, match="class -1, so that class cannot be tuned"):
        model = Tuned(estimator, "g_mean").fit(np.vstack([X[:1], X]), np.append(-1, Y))
    assert model.classes_.tolist() == [-1, 0, 1, 2]
    assert g_mean(model) > g_mean(Tuned(estimator, "g_mean").fit(X, Y)) - 0.04


@pytest.mark.parametrize("estimator", [LogisticRegression(), RidgeClassifier()], ids=repr)
def test_a_fold_may_have_one_class_to_train_on(estimator):
    y = np.arange(40) == 0
    model = Tuned(estimator).fit(X[:40], y)
    assert model.rule_.per_class["support"] == pytest.approx([39 / 40, 1 / 40])
    assert model.predict(X_NEW).mean() < 0.1


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_data_frames_and_string_labels(dtype):
    names, index = np.array(["a", "b", "c"]), np.arange(len(Y))[::-1]
    frame = pd.DataFrame(X, columns=list("uvwxyz"), index=index).assign(colour="red")
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough")
    model = Tuned(make_pipeline(columns, GaussianNB()))
    model.fit(frame, pd.Series(names[Y], index=index, dtype=dtype))
    assert model.feature_names_in_.tolist() == frame.columns.tolist()
    assert np.array_equal(model.predict(frame), names[Tuned(GaussianNB()).fit(X, Y).predict(X)])


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.coo_matrix, np.ndarray.tolist])
def test_sparse_and_listed_features(container):
    counts = np.maximum(X, 0).round()
    expected = Tuned(MultinomialNB()).fit(counts, Y).predict(counts)
    model = Tuned(MultinomialNB()).fit(container(counts), Y)
    assert np.array_equal(model.predict(container(counts)), expected)


def test_a_list_of_texts():
    texts, y = ["good fine day"] * 12 + ["buy pills"] * 3, ["ok"] * 12 + ["spam"] * 3
    pipeline = make_pipeline(CountVectorizer(), MultinomialNB())
    with pytest.raises(ValueError, match="pos_label"):
        Tuned(pipeline, "f1").fit(texts, y)
    model = Tuned(pipeline, fo.Metric("f1", pos_label="spam")).fit(texts, y)
    assert model.predict(["pills buy", "fine day good"]).tolist() == ["spam", "ok"]


def test_sample_weights_reach_the_folds_the_final_model_and_the_tuning():
    model = Tuned(GaussianNB()).fit(X, Y, sample_weight=WEIGHTS)
    proba = out_of_fold(GaussianNB(), params={"sample_weight": WEIGHTS})
    assert_same_rule(model, fo.tune(Y, proba, sample_weight=WEIGHTS))
    assert model.estimator_.class_count_ == pytest.approx(np.bincount(Y, WEIGHTS))


@pytest.mark.parametrize("routing", [False, True])
def test_sample_weights_reach_the_last_step_of_a_pipeline(routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        scaler, last = StandardScaler(), GaussianNB()
        if routing:
            scaler.set_fit_request(sample_weight=False)
            last.set_fit_request(sample_weight=True)
        model = Tuned(make_pipeline(scaler, last)).fit(X, Y, sample_weight=WEIGHTS)
    assert model.estimator_[-1].class_count_ == pytest.approx(np.bincount(Y, WEIGHTS))


def test_weights_that_the_estimator_cannot_take_are_announced_and_still_tuned_with():
    with pytest.warns(UserWarning, match="KNeighborsClassifier takes no sample_weight"):
        model = Tuned(KNeighborsClassifier()).fit(X, Y, sample_weight=WEIGHTS)
    predicted = cross_val_predict(KNeighborsClassifier(), X, Y, cv=FOLDS)
    assert model.rule_.score_before == pytest.approx(macro_f(Y, predicted, sample_weight=WEIGHTS))


def test_a_grid_search_over_a_pipeline_picks_the_metric_that_it_scores_by():
    pipeline = make_pipeline(StandardScaler(), Tuned(LogisticRegression(), cv=3))
    grid = {
        "metrictunedclassifier__metric": ["accuracy", fo.Metric(lambda c: c.recall.mean())],
        "metrictunedclassifier__estimator__max_iter": [500],
    }
    search = GridSearchCV(pipeline, grid, scoring="recall_macro", cv=2, error_score="raise")
    assert search.fit(X, Y).best_index_ == 1
    assert search.best_estimator_[-1].estimator_.max_iter == 500


def test_a_grid_search_can_be_the_estimator():
    search = GridSearchCV(GaussianNB(), {"var_smoothing": [1e-9]}, cv=2)
    assert_same_rule(
        Tuned(search, cv=3).fit(X, Y), fo.tune(Y, out_of_fold(GaussianNB(), shuffled(3)))
    )


def test_constraints_hold_on_the_out_of_fold_predictions():
    constraints = [fo.at_least("recall", 0.8, label=2), fo.at_most("predicted_share", 0.2, label=1)]
    model = Tuned(GaussianNB(), constraints=constraints).fit(X, Y)
    predicted = model.rule_.predict(out_of_fold(GaussianNB()))
    assert np.mean(predicted[Y == 2] == 2) >= 0.8
    assert np.mean(predicted == 1) <= 0.2


def test_unmet_constraints_leave_the_model_unfitted():
    model = Tuned(GaussianNB(), constraints=[fo.at_least("accuracy", 0.999)])
    with pytest.raises(fo.UnmetConstraintsError):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_repeated_splits_do_not_shrink_a_confidence_margin():
    y = Y == 1
    folds = list(StratifiedKFold(3).split(X, y))
    floor = [fo.at_least("recall", 0.8, confidence=0.95)]
    once, often = (Tuned(GaussianNB(), "f1", cv, constraints=floor) for cv in (folds, folds * 9))
    assert often.fit(X, y).rule_.constraints == once.fit(X, y).rule_.constraints


@pytest.mark.parametrize(
    "metric", ["g_mean", fo.Metric("cost", costs=[[0, 1, 1], [4, 0, 2], [9, 3, 0]])], ids=str
)
def test_score_is_the_tuned_metric_and_higher_is_better(metric):
    model, weights = Tuned(GaussianNB(), metric).fit(X, Y), 1.0 + Y_NEW
    counts = confusion_matrix(Y_NEW, model.predict(X_NEW), sample_weight=weights)
    expected = np.prod(counts.diagonal() / counts.sum(axis=1)) ** (1 / 3)
    if metric != "g_mean":
        expected = -np.sum(counts * [[0, 1, 1], [4, 0, 2], [9, 3, 0]]) / counts.sum()
        assert model.score(X_NEW[Y_NEW == 0], Y_NEW[Y_NEW == 0]) < 0  # two classes are absent
    assert model.score(X_NEW, Y_NEW, weights) == pytest.approx(expected)


def test_sorted_rows_tune_as_well_as_shuffled_ones():
    features, y = fo.datasets.make_three_gaussians(1500)
    new, order = fo.datasets.make_three_gaussians(5000, random_state=1), features[:, 1].argsort()
    model = Tuned(KNeighborsClassifier(15))
    expected = model.fit(features, y).score(*new)
    assert model.fit(features[order], y[order]).score(*new) > expected - 0.02


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("size", [1e4, -1e12])
def test_outlying_scores_do_not_spoil_the_scale(binary, size, tmp_path):
    y, y_new = (Y == 1, Y_NEW == 1) if binary else (Y, Y_NEW)
    base, spoilt = RidgeClassifier().fit(X, y), X_NEW.copy()
    spoilt[:3] *= size
    clean = Tuned(base, cv="prefit").fit(X_NEW, y_new).score(X_NEW, y_new)
    model = Tuned(base, cv="prefit").fit(spoilt, y_new)
    assert model.score(X_NEW, y_new) > clean - 0.015
    model.rule_.save(tmp_path / "rule.json")
    rule, scores = fo.Rule.load(tmp_path / "rule.json"), base.decision_function(X_NEW)
    assert np.array_equal(rule.predict(scores), model.predict(X_NEW))
    assert rule.assess(y_new, scores).after == pytest.approx(model.score(X_NEW, y_new))
    assert not binary or np.array_equal(scores > rule.threshold, model.predict(X_NEW))


def test_floors_and_ceilings_get_a_margin_unless_they_or_the_model_say_otherwise():
    def constraints(first, second):
        return [
            fo.at_least("recall", 0.7, label=1, confidence=first),
            fo.at_most("predicted_share", 0.1, label=2, confidence=second),
        ]

    for confidence in (0.9, None):
        options = {} if confidence else {"confidence": None}
        model = Tuned(GaussianNB(), constraints=constraints(None, 0.6), **options).fit(X, Y)
        rule = fo.tune(Y, out_of_fold(GaussianNB()), constraints=constraints(confidence, 0.6))
        assert dict(model.rule_.constraints) == pytest.approx(dict(rule.constraints), abs=0.02)


def test_too_few_rows_for_the_margin_name_the_way_out():
    model = Tuned(GaussianNB(), constraints=[fo.at_least("recall", 0.95, label=2)])
    with pytest.raises(fo.UnmetConstraintsError, match="confidence=None"):
        model.fit(X, Y)
    assert model.set_params(confidence=None).fit(X, Y).rule_.constraints[0][1] >= 0.95


def test_the_time_limit_reaches_the_tuning():
    with pytest.warns(UserWarning, match="time_limit"):
        hurried = Tuned(GaussianNB(), time_limit=1e-6).fit(X, Y)
    assert hurried.rule_.score_after >= hurried.rule_.score_before
    assert (
        Tuned(GaussianNB(), time_limit=600).fit(X, Y).report()
        == Tuned(GaussianNB()).fit(X, Y).report()
    )


def test_a_model_that_is_worse_than_guessing_is_still_tuned():
    scores = np.random.default_rng(0).random((500, 1))
    model = Tuned(Scores(), "f1", "prefit").fit(scores, scores[:, 0] < 0.3)
    assert model.rule_.score_after > model.rule_.score_before


@pytest.mark.parametrize("y", [["a", np.nan] * 5, np.ma.masked_equal([0, 1, 2, 1, 0] * 2, 2)])
def test_a_missing_label_is_refused(y):
    with pytest.raises(ValueError, match=r"missing|masked"):
        Tuned(GaussianNB()).fit(X[:10], y)


class Scores(ClassifierMixin, BaseEstimator):
    """Gives its one feature as the probability of class 1."""

    classes_ = np.array([0, 1])

    def predict_proba(self, X):
        return np.hstack([1 - X, X])


def test_a_randomized_model_draws_anew_for_each_call_and_repeats_with_its_seed():
    scores, y = np.array([[0.9], [0.8], [0.7], [0.6], [0.5], [0.4]]), [1, 1, 0, 0, 0, 1]
    floor = [fo.at_least("recall", 0.9)]
    model = Tuned(Scores(), "f1", "prefit", constraints=floor, randomized=True, confidence=None)
    model.fit(scores, y)
    twin = pickle.loads(pickle.dumps(model))
    draws = [model.predict(scores[-1:])[0] for _ in range(400)]
    assert model.rule_.score_after == pytest.approx(9 / 13)
    assert np.mean(draws) == pytest.approx(0.7, abs=0.07)  # recall is (2 + 0.7) / 3
    assert [twin.predict(scores[-1:])[0] for _ in range(30)] == draws[:30]
    model.fit(scores, y)
    assert [model.predict(scores[-1:])[0] for _ in range(30)] == draws[:30]


@pytest.mark.parametrize(
    "options",
    [
        {"metric": fo.Metric("cohen_kappa", weights="linear")},
        {"metric": "f1", "constraints": [fo.at_least("matthews_corrcoef", 0.1)]},
    ],
)
def test_a_fitted_model_pickles(options):
    model = Tuned(RidgeClassifier(), **options).fit(X, Y > 0 if "constraints" in options else Y)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X_NEW), model.predict(X_NEW))


class Untrainable(Scores):
    def fit(self, X, y):
        raise AssertionError("Training began.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "macro_f"}, "nearest known ones"),
        ({"metric": "f1"}, "about one class"),
        ({"constraints": [fo.at_least("recall", 0.9, label="2")]}, "'2' is not one of the classes"),
        ({"cv": "prefitted"}, "cv must be a number, a splitter or 'prefit'"),
        ({"cv": 1}, "cv must be at least 2"),
        ({"cv": []}, "at least one split"),
        ({"cv": GroupKFold()}, "groups"),
        ({"constraints": [fo.at_least("accuracy", 0.5, label=1)]}, "not about one class"),
        ({"confidence": 90}, "confidence must be None, or"),
        ({"time_limit": -1}, "time_limit"),
        ({"random_state": -1}, "random_state must be"),
    ],
)
def test_a_bad_setting_is_reported_before_any_training(options, message):
    with pytest.raises(ValueError, match=message):
        Tuned(Untrainable(), **options).fit(X, Y)


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (Tuned(LinearRegression()), {}, TypeError, "predict_proba or decision_function"),
        (Tuned(SVC(decision_function_shape="ovo")), {}, ValueError, "one score per class"),
        (Tuned(GaussianNB()), {"groups": Y}, ValueError, "groups needs a splitter"),
        (Tuned(Scores(), cv="prefit"), {"groups": Y}, ValueError, "groups needs a splitter"),
        (Tuned(GaussianNB()), {"sample_weight": -WEIGHTS}, ValueError, "non-negative"),
        (Tuned(GaussianNB()), {"sample_weight": [1, 2]}, ValueError, "sample_weight has 2"),
    ],
)
def test_a_bad_estimator_or_argument_is_explained(model, options, error, message):
    with pytest.raises(error, match=message):
        model.fit(X, Y, **options)
