import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import fracopt as fo

X, CODES = fo.datasets.make_three_gaussians(1500, separation=0.7)
Y = np.array(["low", "middle", "high"])[CODES]


@parametrize_with_checks([fo.BeamF(max_iter=2, inner_iter=2)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("as_published", [True, False])
def test_it_is_beam_f_on_the_training_rows(as_published):
    options = {"as_published": as_published, "regularization": 0.01, "max_iter": 3, "inner_iter": 2}
    model = fo.BeamF(**options).fit(X, Y)
    plain = LogisticRegression().fit(X, Y)
    np.testing.assert_array_equal(
        model.result_.x, fo.beam_f(Y, plain.predict_proba(X), **options).x
    )
    assert model.rule_.score_before == pytest.approx(f1_score(Y, plain.predict(X), average="macro"))
    assert model.score(X, Y) == pytest.approx(f1_score(Y, model.predict(X), average="macro"))
    assert model.score(X, Y) > model.rule_.score_before + 0.02
    assert 1 <= model.n_iter_ <= 3


def test_cross_validation_rejects_a_penalty_that_is_too_strong():
    search = GridSearchCV(fo.BeamF(max_iter=3), {"regularization": [30.0, 0.0]}, cv=3).fit(X, Y)
    assert search.best_params_ == {"regularization": 0.0}


def test_its_classifier_is_saved_as_a_rule(tmp_path):
    model = fo.BeamF(regularization=30.0).fit(X, Y)
    model.rule_.save(tmp_path / "rule.json")
    rule, proba = fo.Rule.load(tmp_path / "rule.json"), model.estimator_.predict_proba(X)
    assert rule.randomized
    expected = model.result_.mixture.predict(proba, random_state=1)
    np.testing.assert_array_equal(rule.predict(proba, random_state=1), expected)
    assert np.mean(rule.per_class["f1_after"]) == pytest.approx(model.result_.value)
    assert rule.assess(Y, proba).after == pytest.approx(model.result_.value)


def test_rows_that_come_one_at_a_time_draw_different_rules():
    model = fo.BeamF(regularization=30.0).fit(X, Y)
    nearly_equal = np.array([[0.7, 0.7]]) + 1e-9 * np.arange(40)[:, None]
    assert len({model.predict([row])[0] for row in nearly_equal}) > 1


def test_weights_reach_a_pipelines_model():
    weights = np.where(Y == "middle", 5.0, 1.0)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    model = fo.BeamF(pipeline, max_iter=1).fit(X, Y, sample_weight=weights)
    pipeline.fit(X, Y, logisticregression__sample_weight=weights)
    np.testing.assert_allclose(model.estimator_[-1].coef_, pipeline[-1].coef_)


def test_a_model_without_probabilities_is_refused():
    with pytest.raises(TypeError, match="LinearSVC has no predict_proba"):
        fo.BeamF(LinearSVC()).fit(X, Y)
