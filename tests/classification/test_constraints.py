import pickle

import numpy as np
import pytest
from scipy.stats import binom
from sklearn import metrics

import fracopt as fo
from tests.classification.helpers import class_weighted, expected_confusion, macro_f, sample

Y, PROBA = sample()


def recall(label):
    return lambda y, p: np.mean(p[y == label] == label)


def precision(label):
    return lambda y, p: metrics.precision_score(y, p, average=None, zero_division=0)[label]


def share(label):
    return lambda y, p: np.mean(p == label)


CASES = [
    [(fo.at_least("recall", 0.9, label=3), recall(3))],
    [(fo.at_least("recall", 1.0, label=3), recall(3))],
    [(fo.at_most("recall", 0.2, label=1), recall(1))],
    [(fo.at_least("precision", 0.8, label=2), precision(2))],
    [(fo.at_most("precision", 0.3, label=2), precision(2))],
    [(fo.at_most("predicted_share", 0.005, label=3), share(3))],
    [(fo.at_least("predicted_share", 0.4, label=1), share(1))],
    [(fo.at_least("balanced_accuracy", 0.69), metrics.balanced_accuracy_score)],
    [(fo.at_least("min_recall", 0.65), lambda y, p: min(recall(k)(y, p) for k in range(4)))],
    [
        (
            fo.at_least("macro_precision", 0.72),
            lambda y, p: np.mean([precision(k)(y, p) for k in range(4)]),
        )
    ],
    [
        (fo.at_least("recall", 0.8, label=3), recall(3)),
        (fo.at_least("precision", 0.7, label=1), precision(1)),
        (fo.at_most("predicted_share", 0.03, label=2), share(2)),
    ],
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: repr([c for c, _ in case]))
@pytest.mark.parametrize("metric", ["macro_f1", "accuracy", "g_mean"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_rules_own_predictions_meet_the_constraints(case, metric, weighted):
    proba = class_weighted(Y, PROBA) if weighted else PROBA
    rule = fo.tune(Y, proba, metric, constraints=[constraint for constraint, _ in case])
    predicted = rule.predict(proba)
    assert not rule.randomized
    assert rule.score_after == pytest.approx(fo.Metric(metric).score(Y, predicted))
    for (constraint, score), (_, reached) in zip(case, rule.constraints, strict=True):
        assert reached == pytest.approx(score(Y, predicted))
        assert constraint.sign * (score(Y, predicted) - constraint.level) >= -1e-12


@pytest.mark.parametrize("seed", range(3))
def test_a_floor_costs_less_than_raising_one_weight(seed):
    y, proba = sample(seed=seed)
    raised = (proba * [1, 1, 1, weight] for weight in np.geomspace(1, 1e4, 400))
    baseline = next(p for p in (r.argmax(axis=1) for r in raised) if recall(3)(y, p) >= 0.9)
    rule = fo.tune(y, proba, constraints=[fo.at_least("recall", 0.9, label=3)])
    assert rule.score_after > macro_f(y, baseline)


def test_a_slack_constraint_costs_nothing():
    rule = fo.tune(Y, PROBA, constraints=[fo.at_least("recall", 0.01, label=3)])
    np.testing.assert_array_equal(rule.predict(PROBA), fo.tune(Y, PROBA).predict(PROBA))


def test_a_floor_is_met_where_the_model_gives_probability_zero():
    proba = PROBA.round(1)
    proba /= proba.sum(axis=1, keepdims=True)
    assert np.mean(proba[Y == 3, 3] > 0) < 0.9
    rule = fo.tune(Y, proba, constraints=[fo.at_least("recall", 0.9, label=3)])
    assert recall(3)(Y, rule.predict(proba)) >= 0.9


def test_constraints_name_classes_by_label_and_follow_the_weights():
    names, weights = np.array(["ok", "late", "lost", "fraud"]), 1 + np.arange(len(Y)) % 5
    floor = fo.at_least("recall", 0.9, label="fraud")
    predicted = fo.tune(names[Y], PROBA, "macro_f1", names, weights, [floor]).predict(PROBA)
    assert np.average(predicted[Y == 3] == "fraud", weights=weights[Y == 3]) >= 0.9


class TestMixtures:
    Y, SCORES = np.array([1, 1, 0, 0, 0, 1]), np.array([0.9, 0.8, 0.7, 0.6, 0.5, 0.4])
    FLOOR = fo.at_least("recall", 0.9, label=1)

    def test_one_threshold_by_default(self):
        rule = fo.tune(self.Y, self.SCORES, "f1", constraints=[self.FLOOR])
        assert rule.score_after == pytest.approx(2 / 3)
        assert rule.predict(self.SCORES).all()

    def test_a_mixture_does_better_on_request(self):
        rule = fo.tune(self.Y, self.SCORES, "f1", constraints=[self.FLOOR], randomized=True)
        assert rule.score_after == pytest.approx(9 / 13)
        y, predicted = (
            np.tile(self.Y, 20_000),
            rule.predict(np.tile(self.SCORES, 20_000), random_state=0),
        )
        assert metrics.f1_score(y, predicted) == pytest.approx(9 / 13, abs=0.005)
        assert metrics.recall_score(y, predicted) == pytest.approx(0.9, abs=0.005)

    def test_the_error_says_when_only_a_mixture_will_do(self):
        band = [self.FLOOR, fo.at_most("predicted_share", 0.9, label=1)]
        with pytest.raises(fo.UnmetConstraintsError, match="randomized=True") as caught:
            fo.tune(self.Y, self.SCORES, "f1", constraints=band)
        assert caught.value.randomized_would_do
        rule = fo.tune(self.Y, self.SCORES, "f1", constraints=band, randomized=True)
        confusion = expected_confusion(rule, self.Y, self.SCORES)
        assert confusion[1, 1] / confusion[1].sum() >= 0.9 - 1e-8
        assert confusion[:, 1].sum() <= 0.9 + 1e-8

    def test_many_classes_mix_too(self):
        y, proba = np.arange(30) % 3, np.full((30, 3), 1 / 3)
        floors = [fo.at_least("recall", 0.3, label=label) for label in range(3)]
        with pytest.raises(fo.UnmetConstraintsError, match="randomized=True"):
            fo.tune(y, proba, constraints=floors)
        rule = fo.tune(y, proba, constraints=floors, randomized=True)
        assert (3 * expected_confusion(rule, y, proba).diagonal() >= 0.3 - 1e-8).all()


@pytest.mark.parametrize("randomized", [False, True])
@pytest.mark.parametrize("priors", [[9, 1], [7, 2, 1]])
def test_impossible_constraints_fail_with_the_closest_figures(priors, randomized):
    y, proba = sample(1000, priors=priors)
    floors = [fo.at_least("recall", 0.95, label=1), fo.at_least("precision", 0.95, label=1)]
    with pytest.raises(fo.UnmetConstraintsError, match=r"closest.*recall of 1 >= 0.95") as caught:
        fo.tune(y, proba, constraints=floors, randomized=randomized)
    error = pickle.loads(pickle.dumps(caught.value))  # as it comes back from a joblib worker
    assert not error.randomized_would_do
    assert list(error.closest) == [repr(floor) for floor in floors]
    assert 0 < min(error.closest.values()) < 0.95


@pytest.mark.parametrize("priors", [[9, 1], [7, 2, 1]])
def test_infeasibility_is_claimed_only_with_an_exact_oracle(priors):
    y, proba = sample(1000, priors=priors)
    with pytest.raises(fo.UnmetConstraintsError) as caught:
        fo.tune(y, proba, constraints=[fo.at_least("recall", 0.95, label=k) for k in (0, 1)])
    assert ("No mixture of rules can" in str(caught.value)) == (len(priors) == 2)


def test_a_precision_floor_that_is_only_just_met_is_not_called_infeasible():
    floor = fo.at_least("precision", 0.75, label=1)
    rule = fo.tune([1, 1, 1, 0, 0], [0.9, 0.9, 0.9, 0.9, 0.1], "f1", constraints=[floor])
    assert rule.result.value == pytest.approx(6 / 7)
    assert rule.result.status is fo.Status.STATIONARY


def test_a_mixture_reaches_a_precision_of_one():
    y, scores = [1, 1, 0, 0, 0, 1], [0.9, 0.8, 0.7, 0.6, 0.5, 0.4]
    constraints = [
        fo.at_least("precision", 1, label=1),
        fo.at_least("predicted_share", 0.2, label=1),
        fo.at_most("predicted_share", 0.3, label=1),
    ]
    rule = fo.tune(y, scores, "f1", constraints=constraints, randomized=True)
    np.testing.assert_allclose(expected_confusion(rule, y, scores)[:, 1], [0, 0.3], atol=1e-8)


def test_a_thin_feasible_set_does_not_discredit_the_oracle():
    proba = np.random.default_rng(1).dirichlet([0.1] * 3, 15)
    rule = fo.tune(None, proba, constraints=[fo.at_least("recall", 1, label=2)])
    assert proba[rule.predict(proba) == 2, 2].sum() == pytest.approx(proba[:, 2].sum())


@pytest.mark.parametrize("flip", [False, True])
def test_two_classes_are_told_apart_where_one_column_rounds_to_one(flip):
    small = np.array([0.9, 1e-18, 1e-19, 1e-30, 1e-31])
    y, proba, classes = [0, 0, 0, 1, 1], np.column_stack([small, 1 - small]), [0, 1]
    if flip:
        proba, classes = proba[:, ::-1], [1, 0]
    floor = fo.at_least("precision", 0.9, label=1)
    assert fo.tune(y, proba, "f1", classes, constraints=[floor]).predict(proba).tolist() == y


@pytest.mark.parametrize("odds", [1e-25, 1e-80])
def test_a_precision_floor_is_met_for_an_overconfident_model(odds):
    rows = [[0.9, 0.1, 0], [0.1, 0.9, 0], [odds, odds, 1], [odds**2, odds**2, 1]]
    y, proba = np.repeat([0, 1, 0, 2], 50), np.repeat(rows, 50, axis=0)
    rule = fo.tune(y, proba, constraints=[fo.at_least("precision", 0.9, label=2)])
    assert precision(2)(y, rule.predict(proba)) >= 0.9


def test_a_class_with_no_rows_can_be_constrained():
    kept = Y < 3
    with pytest.warns(UserWarning, match="no rows"):
        rule = fo.tune(
            Y[kept],
            PROBA[kept],
            classes=range(4),
            constraints=[fo.at_least("predicted_share", 0.1, label=3)],
        )
    assert np.mean(rule.predict(PROBA[kept]) == 3) >= 0.1


@pytest.mark.parametrize("quantity", ["predicted_share", fo.Metric("predicted_share")])
def test_a_percentage_is_refused_as_a_level(quantity):
    with pytest.raises(ValueError, match="from 0 to 1, not 2"):
        fo.at_most(quantity, 2, label=1)


def test_a_metric_of_ones_own_may_be_a_percentage_whatever_its_name():
    percent = fo.Metric(lambda c: 100 * c.recall[c.positive], name="recall")
    rule = fo.tune(Y, PROBA, constraints=[fo.at_least(percent, 90, label=1)])
    assert np.mean(rule.predict(PROBA)[Y == 1] == 1) >= 0.9


def test_predicting_nothing_does_not_meet_a_precision_floor():
    with pytest.raises(fo.UnmetConstraintsError):
        fo.tune([0, 1, 0], [0.9, 0.5, 0.1], constraints=[fo.at_least("precision", 0.9, label=1)])


class TestMargin:
    def test_it_is_as_strict_as_the_exact_binomial_test(self):
        floor = fo.at_least("recall", 0.8, label=3, confidence=0.95)
        hits = np.sum(fo.tune(Y, PROBA, constraints=[floor]).predict(PROBA)[Y == 3] == 3)
        assert 0.005 < binom.sf(hits - 1, np.sum(Y == 3), 0.8) <= 0.05

    @pytest.mark.parametrize(
        ("name", "level", "score"),
        [
            ("recall", 0.8, recall(1)),
            ("precision", 0.75, precision(1)),
            ("f1", 0.42, metrics.f1_score),
        ],
    )
    def test_it_makes_a_floor_hold_on_new_data(self, name, level, score):
        y_new, proba_new = sample(50_000, 99, priors=[9, 1])
        metric, held = "accuracy" if name == "recall" else "recall", {None: [], 0.95: []}
        for seed in range(30):
            y, proba = sample(4000, seed, priors=[9, 1])
            for confidence, outcomes in held.items():
                floor = fo.at_least(name, level, label=1, confidence=confidence)
                try:
                    rule = fo.tune(y, proba, metric, constraints=[floor])
                except fo.UnmetConstraintsError:
                    continue
                outcomes.append(score(y_new, rule.predict(proba_new)) >= level)
        assert len(held[0.95]) >= 20
        assert np.mean(held[None]) < 0.7
        assert np.mean(held[0.95]) >= 0.85

    def test_it_vanishes_for_huge_weights(self):
        floor = fo.at_least("f1", 0.3, label=3, confidence=0.95)
        rule = fo.tune(Y, PROBA, "accuracy", None, np.full(len(Y), 1e17), [floor])
        assert metrics.f1_score(Y == 3, rule.predict(PROBA) == 3) >= 0.3

    def test_too_few_rows_are_named_as_the_cause(self):
        y, proba = sample(200)
        with pytest.raises(fo.UnmetConstraintsError, match="More rows, or a lower confidence"):
            fo.tune(y, proba, constraints=[fo.at_least("recall", 0.9, label=3, confidence=0.95)])


@pytest.mark.parametrize(
    ("constraints", "error", "message"),
    [
        ([fo.at_least("recall", 0.9, label="fraud")], ValueError, "fraud"),
        ([fo.at_least("recall", 0.9)], ValueError, "label"),
        ([fo.at_least("macro_f1", 0.5, label=1)], ValueError, "not about one class"),
        ([("recall", 0.9)], TypeError, "at_least"),
    ],
)
def test_bad_constraints_are_refused(constraints, error, message):
    with pytest.raises(error, match=message):
        fo.tune(Y, PROBA, constraints=constraints)
