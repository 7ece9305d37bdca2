"""The estimator treats its parts as scikit-learn's own meta-estimators do."""

import warnings

import numpy as np
import pandas as pd
import pyarrow
import pytest
import sklearn
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression as LR
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import cohen_kappa_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneGroupOut,
    StratifiedKFold,
    TunedThresholdClassifierCV,
    cross_validate,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import fracopt as fo

pytestmark = pytest.mark.filterwarnings("ignore:The rule does not suit")

T = fo.MetricTunedClassifier
X, Y = np.arange(12.0)[:, None], np.array([0, 0, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1])
W, Y3 = 1 + 8 * Y, np.repeat([0, 1, 2], 4)
PLAIN, WEIGHTED = (LR().fit(X, Y, w).predict_proba(X) for w in (None, W))


def search(estimator, name="C"):
    return GridSearchCV(estimator, {name: [1]}, cv=2)


@pytest.mark.filterwarnings("ignore:The scoring")
@pytest.mark.parametrize(
    "estimator",
    [
        search(LR()),
        make_pipeline(search(LR())),
        search(make_pipeline(LR()), "logisticregression__C"),
    ],
)
def test_weights_reach_through_a_search(estimator):
    assert np.allclose(T(estimator, cv=2).fit(X, Y, W).estimator_.predict_proba(X), WEIGHTED)


@pytest.mark.filterwarnings("error:.*takes no sample_weight")
@pytest.mark.parametrize(
    "estimator",
    [
        VotingClassifier([("lr", LR())], voting="soft"),
        StackingClassifier([("lr", LR())], cv=2),
        RFE(LR(), n_features_to_select=1),
        make_pipeline(StandardScaler(), VotingClassifier([("lr", LR())], voting="soft")),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_weights_reach_an_estimator_whose_signature_does_not_name_them(estimator):
    features, prefix = np.hstack([X, X % 2]), "votingclassifier__" * hasattr(estimator, "steps")
    expected = sklearn.clone(estimator).fit(features, Y, **{f"{prefix}sample_weight": W})
    model = T(estimator, cv=2).fit(features, Y, W)
    assert np.allclose(model.estimator_.predict_proba(features), expected.predict_proba(features))


@pytest.mark.parametrize(
    "estimator",
    [
        OneVsRestClassifier(LR()),
        make_pipeline(KNeighborsClassifier(2)),
        VotingClassifier([("knn", KNeighborsClassifier(2))], voting="soft"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_wrapper_that_refuses_weights_is_fitted_without_and_announced(estimator):
    with pytest.warns(UserWarning, match="tuning only"):
        model = T(estimator, cv=2).fit(X, Y, W)
    assert model.rule_.per_class["support"] == pytest.approx([0.1, 0.9])


def test_groups_reach_a_search_inside_under_metadata_routing():
    inner = GridSearchCV(LR(), {"C": [1]}, cv=LeaveOneGroupOut())
    features, y = fo.datasets.make_three_gaussians(200)
    with sklearn.config_context(enable_metadata_routing=True):
        for cv in (2, GroupKFold(3)):
            model = T(inner, cv=cv).fit(features, y == 2, groups=np.arange(200) % 3)
            assert model.estimator_.n_splits_ == 3
        with pytest.raises(ValueError, match="groups needs a splitter"):
            T(LR(), cv=2).fit(X, Y, groups=Y)


@pytest.mark.filterwarnings("ignore:The group", "ignore:The best single rule")
def test_a_scorer_passes_the_groups_to_predict_under_metadata_routing():
    features, y = fo.datasets.make_three_gaussians(300)
    y, params, f1 = y == 2, {"sensitive_features": np.arange(300) % 2}, fo.Metric("f1").scorer()
    model = T(LR(), "f1", cv=2)
    options = {"params": params, "cv": 2, "error_score": "raise"}
    with sklearn.config_context(enable_metadata_routing=True):
        expected = cross_validate(model, features, y, **options)["test_score"]
        for each in (model, make_pipeline(model)):
            scores = cross_validate(each, features, y, scoring={"f1": f1}, **options)
            assert scores["test_f1"] == pytest.approx(expected)
        assert cross_validate(LR(), features, y, scoring=f1, **options)["test_score"].min() > 0.8
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        cross_validate(model, features, y, scoring=f1, **options)


@pytest.mark.parametrize("routing", [False, True])
def test_a_scorer_serves_scikit_learns_threshold_tuning(routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        ours, theirs = (
            TunedThresholdClassifierCV(LR(), scoring=scoring, cv=2).fit(X, Y).best_threshold_
            for scoring in (fo.Metric("f1").scorer(), "f1")
        )
    assert ours == theirs


@pytest.mark.filterwarnings("ignore:The group")
@pytest.mark.parametrize("table", [dict, pd.DataFrame, pyarrow.table])
def test_sensitive_columns_are_matched_by_name(table):
    features, y = fo.datasets.make_three_gaussians(400)
    a, b = np.random.default_rng(0).integers(2, size=(2, 400))
    model = T(LR(), "f1", cv=2).fit(features, y == 2, sensitive_features=table({"a": a, "b": b}))
    numbered = T(LR(), "f1", cv=2).fit(features, y == 2, sensitive_features=2 * a + b)
    expected = numbered.predict(features, 2 * a + b)
    assert np.array_equal(model.predict(features, table({"b": b, "a": a})), expected)
    assert model.assessment_ == numbered.assessment_


def test_metadata_routing_is_followed():
    def fitted(estimator, cv=2, **metadata):
        return T(estimator, cv=cv).fit(X, Y, **metadata).estimator_.predict_proba(X)

    with sklearn.config_context(enable_metadata_routing=True):
        asking = LR().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        assert np.allclose(fitted(search(asking), sample_weight=W), WEIGHTED)
        assert np.allclose(fitted(LR(), sample_weight=W), WEIGHTED)
        assert np.allclose(
            fitted(LR().set_fit_request(sample_weight=False), sample_weight=W), PLAIN
        )
        assert np.allclose(fitted(LR().set_fit_request(sample_weight="own"), own=W), WEIGHTED)
        assert np.allclose(fitted(LR(), GroupKFold(2), groups=np.arange(12) % 4), PLAIN)
        with pytest.raises(TypeError, match="unknown"):
            fitted(LR(), unknown=W)
        fair = T(LR(), cv=2, constraints=[fo.parity("predicted_share", 0.5)])
        features, labels = fo.datasets.make_three_gaussians(200)
        params = {"sensitive_features": np.arange(200) % 2}
        scores = cross_validate(
            fair, features, labels == 2, params=params, cv=2, error_score="raise"
        )
        assert scores["test_score"].min() > 0.7


def test_fit_parameters_reach_the_estimator_and_are_cut_by_fold():
    estimator = SGDClassifier(random_state=0, max_iter=1, tol=None)
    model = T(estimator, cv=2).fit(X, Y, coef_init=[[1000.0]])
    assert model.estimator_.coef_ == sklearn.clone(estimator).fit(X, Y, coef_init=[[1000.0]]).coef_
    model = T(make_pipeline(LR()), cv=2).fit(X, Y, logisticregression__sample_weight=W)
    assert np.allclose(model.estimator_.predict_proba(X), WEIGHTED)


def test_a_share_as_cv_is_one_stratified_split():
    model = T(LR(), cv=0.5).fit(X, Y)
    assert model.assessment_.rows == 6
    assert model.rule_.per_class["support"].tolist() == [0.5, 0.5]
    with pytest.raises(ValueError, match="between 0 and 1"):
        T(LR(), cv=2.5).fit(X, Y)


def test_scores_for_pairs_are_refused_in_any_wrapper():
    pairs = SVC(decision_function_shape="ovo")
    chosen = GridSearchCV(SVC(), {"decision_function_shape": ["ovo"]}, cv=2)
    for model in (
        T(FrozenEstimator(sklearn.clone(pairs).fit(X, Y3)), cv="prefit"),
        T(chosen, cv=2),
    ):
        with pytest.raises(ValueError, match="one score per class"):
            model.fit(X, Y3)
    assert T(OneVsRestClassifier(pairs), cv=2).fit(X, Y3).score(X, Y3) > 0.7


class Numbered(LR):
    """Takes only the labels 0 to k - 1, as XGBoost does."""

    def fit(self, X, y):
        if np.max(y) >= len(np.unique(y)):
            raise ValueError("Invalid classes inferred")
        return super().fit(X, y)


@pytest.mark.filterwarnings("ignore:The tuning data has no rows")
def test_a_fold_may_leave_a_gap_in_the_labels():
    y = [0] * 6 + [1] + [2] * 5
    assert np.array_equal(*(T(model, cv=2).fit(X, y).predict(X) for model in (Numbered(), LR())))


def test_a_rule_that_does_not_suit_the_refitted_model_warns():
    y = np.isin(np.arange(12), [6, 9, 10, 11]).astype(int)
    with pytest.warns(UserWarning, match="does not suit.*Shuffle"):
        T(LR(), "f1", cv=StratifiedKFold(2)).fit(X, y)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        T(LR(), "f1", cv=4).fit(X, y)


def test_the_report_leads_with_the_estimate(tmp_path):
    features, y = fo.datasets.make_three_gaussians(1500)
    model = T(LR()).fit(features, y)
    assert model.report().startswith(str(model.assessment_))
    assert model.assessment_.before == pytest.approx(model.rule_.score_before)
    # The tuning score is optimistic on average, though not on every sample.
    others = [
        T(LR()).fit(*fo.datasets.make_three_gaussians(1500, random_state=k)) for k in range(8)
    ]
    assert np.mean([each.rule_.score_after - each.assessment_.after for each in others]) > 0.003
    model.rule_.save(tmp_path / "rule.json")
    assert fo.Rule.load(tmp_path / "rule.json").report() == model.report()


def test_an_ordered_target_sets_kappas_distances():
    (features, codes), kappa = (
        fo.datasets.make_three_gaussians(600),
        fo.Metric("cohen_kappa", weights="quadratic"),
    )
    y = pd.Series(pd.Categorical.from_codes(codes, ["low", "mid", "high"], ordered=True))
    model, expected = (T(LR(), kappa).fit(features, each) for each in (y, codes))
    assert model.rule_.score_before == pytest.approx(expected.rule_.score_before)
    assert model.assessment_.before == pytest.approx(expected.assessment_.before)
    words = np.asarray(y)
    assert model.score(features, words) == pytest.approx(
        cohen_kappa_score(
            words, model.predict(features), labels=y.cat.categories, weights="quadratic"
        )
    )
    with pytest.raises(ValueError, match="order of the classes"):
        T(LR(), kappa).fit(features, words)


def test_any_table_becomes_an_array():
    import polars
    import xarray

    y, proba = [0, 0, 1, 1], np.array([[0.9, 0.1], [0.7, 0.3], [0.6, 0.4], [0.2, 0.8]])
    columns = {"a": proba[:, 0], "b": proba[:, 1]}
    for table in (xarray.DataArray(proba), pyarrow.table(columns), polars.DataFrame(columns)):
        for labels in (xarray.DataArray(y), pyarrow.array(y), polars.Series(y)):
            assert fo.tune(labels, table).predict(table).tolist() == y
    assert fo.tune(list("aabb"), proba).predict(
        pyarrow.table(columns).select([1, 0])
    ).tolist() == list("aabb")
    for features in (
        pyarrow.table({"x": X[:, 0]}),
        polars.DataFrame({"x": X[:, 0]}),
        xarray.DataArray(X),
    ):
        assert np.array_equal(
            T(LR(), cv=2).fit(features, Y).predict(features), T(LR(), cv=2).fit(X, Y).predict(X)
        )
