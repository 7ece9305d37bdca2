from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_score, recall_score

import fracopt as fo
from tests.classification.helpers import macro_f
from tests.roc_hulls import best_on_roc_hulls

pytestmark = pytest.mark.filterwarnings("ignore:The group", "ignore:The best single rule")

PARITIES = {
    "demographic parity": ("predicted_share", None),
    "equal opportunity": ("recall", 1),
    "equalized odds": ("recall", None),
}


def data(rows, n=2, groups=3, seed=0):
    """Groups that differ in their class shares and in how good the model is."""
    rng, parts = np.random.default_rng(seed), []
    for k in range(groups):
        priors, separation = rng.dirichlet(np.full(n, 8)), rng.uniform(0.8, 1.6)
        y, proba = fo.datasets.make_probabilities(
            rows, priors=priors, separation=separation, random_state=rng
        )
        parts.append((y, proba, np.full(rows, f"g{k}")))
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


def chances(rule, proba, groups):
    """Each row's chance of each class, from the decisions' own predictions."""
    each = [
        d.predict(proba, sensitive_features=groups)[:, None] == rule.classes for d in rule.decisions
    ]
    return np.tensordot(rule.weights, each, axes=1)


def gap(name, label, y, predicted, groups):
    figures = [
        predicted[own].mean(axis=0)
        if name == "predicted_share"
        else [predicted[own & (y == k), k].mean() for k in np.unique(y)]
        for own in (groups == g for g in np.unique(groups))
    ]
    return np.ptp(figures, axis=0)[slice(None) if label is None else label].max()


@pytest.mark.parametrize("metric", ["accuracy", "f1"])
@pytest.mark.parametrize("parity", PARITIES)
@pytest.mark.parametrize("tolerance", [0, 0.02])
def test_a_mixture_for_two_classes_equals_the_linear_program(metric, parity, tolerance):
    (y, proba, groups), (name, label) = data(400), PARITIES[parity]
    fair = fo.parity(name, tolerance, label)
    rule = fo.tune(
        y, proba[:, 1], metric, sensitive_features=groups, constraints=fair, randomized=True
    )
    best = best_on_roc_hulls(metric, name, label, tolerance, y, proba[:, 1], groups)
    assert rule.score_after == pytest.approx(best, abs=1e-5)
    assert rule.result.status is fo.Status.OPTIMAL
    reached = gap(name, label, y, chances(rule, proba[:, 1], groups), groups)
    assert rule.constraints[0][1] == pytest.approx(reached, abs=1e-9)
    assert reached <= tolerance + 1e-8


@pytest.mark.parametrize(
    ("y", "score", "name", "free"),
    [
        ([1, 1, 1, 0, 1, 0, 0, 0], [0.9, 0.8, 0.6, 0.3, 0.7, 0.5, 0.4, 0.2], "predicted_share", 1),
        ([1, 1, 0, 0, 1, 0, 1, 0], [0.9, 0.7, 0.4, 0.2, 0.8, 0.6, 0.5, 0.3], "recall", 7 / 8),
    ],
)
def test_exact_parity_on_eight_rows(y, score, name, free):
    options = {"metric": "accuracy", "sensitive_features": [0, 0, 0, 0, 1, 1, 1, 1]}
    assert fo.tune(y, score, **options).score_after == free
    assert fo.tune(y, score, **options, constraints=fo.parity(name, 0)).score_after == 0.75


@pytest.mark.parametrize("figure", [recall_score, precision_score, f1_score])
def test_a_single_rule_equals_enumeration(figure):
    y, proba, groups = data(14, groups=2, seed=3)
    score, first, best = proba[:, 1], groups == "g0", 0
    for a, b in product(np.append(score[first], 2), np.append(score[~first], 2)):
        p = score >= np.where(first, a, b)
        own = [figure(y[rows], p[rows], zero_division=0) for rows in (first, ~first)]
        best = max(best, np.mean(p == y) * (np.ptp(own) <= 0.1))
    fair = fo.parity(figure.__name__.removesuffix("_score"), 0.1, label=1)
    rule = fo.tune(y, score, "accuracy", sensitive_features=groups, constraints=fair)
    assert rule.score_after == pytest.approx(best)
    cuts = np.where(first, rule.threshold["g0"], rule.threshold["g1"])
    assert np.array_equal(rule.predict(score, sensitive_features=groups), score > cuts)


@pytest.mark.parametrize("name", ["predicted_share", "recall"])
def test_three_classes_do_as_well_as_maximize_on_a_plain_oracle(name):
    y, proba, groups = data(500, n=3, groups=2)
    rows = [groups == "g0", groups == "g1"]
    oracles = [fo.PluginOracle(proba[own], y[own]) for own in rows]

    def both(direction):
        return np.ravel(
            [
                o.maximize(d.reshape(3, 3)).point
                for o, d in zip(oracles, direction.reshape(2, 9), strict=True)
            ]
        )

    f, limits = fo.Metric("macro_f1").objective(np.bincount(y)), []
    for k in range(3):
        own = [fo.Metric(name, pos_label=k).objective(o.supports) for o in oracles]
        lead = np.append(
            own[0].gradient(np.diag(oracles[0].supports)),
            -own[1].gradient(np.diag(oracles[1].supports)),
        )
        limits += [fo.at_most(lead, 0.02), fo.at_least(lead, -0.02)]
    whole = fo.SumOfRatios(*(np.tile(part.reshape(3, 9), 2) for part in (f.A, f.B)), weights=1 / 3)
    plain = fo.maximize(whole, both, constraints=limits)
    # To equalize recalls the better group must lose in every class, which takes a mixture.
    for randomized, margin in [(True, 0.005), (False, 0.06 if name == "recall" else 0.005)]:
        fair = {"sensitive_features": groups, "constraints": fo.parity(name, 0.02)}
        rule = fo.tune(y, proba, **fair, randomized=randomized)
        assert gap(name, None, y, chances(rule, proba, groups), groups) <= 0.02 + 1e-8
        assert rule.score_after >= plain.value - margin


def test_parity_works_beside_other_constraints_and_weights():
    y, proba, groups = data(300)
    weights = np.random.default_rng(0).integers(3, size=len(y))
    both = [fo.parity("predicted_share", 0.03), fo.at_least("recall", 0.9)]
    rule = fo.tune(
        y, proba, "f1", sample_weight=weights, sensitive_features=groups, constraints=both
    )
    y, proba, groups = (np.repeat(each, weights, axis=0) for each in (y, proba, groups))
    predicted = rule.predict(proba, sensitive_features=groups)
    assert recall_score(y, predicted) >= 0.9
    assert gap("predicted_share", None, y, np.eye(2)[predicted], groups) <= 0.03
    table = pd.DataFrame(rule.per_group).set_index("group")
    own = groups == "g1"
    assert table.loc["g1", "f1_after"] == pytest.approx(f1_score(y[own], predicted[own]))
    assert table.loc["g1", "predicted_share of 1_before"] == pytest.approx(
        np.mean(proba[own, 1] > 0.5)
    )
    assert (
        f"{table.loc['g1', 'f1_before']:.3f} -> {table.loc['g1', 'f1_after']:.3f}" in rule.report()
    )


def test_several_columns_mean_their_intersections(tmp_path):
    y, proba, groups = data(200, groups=4)
    frame = pd.DataFrame(
        {"old": groups > "g1", "site": np.where(np.isin(groups, ["g0", "g2"]), "a", "b")}
    )
    fair = {"constraints": fo.parity("predicted_share", 0.05)}
    expected = fo.tune(y, proba, sensitive_features=groups, **fair).predict(
        proba, sensitive_features=groups
    )
    fo.tune(y, proba, sensitive_features=frame, **fair).save(tmp_path / "rule.json")
    rule = fo.Rule.load(tmp_path / "rule.json")
    for form in (frame, frame[["site", "old"]], frame.to_numpy(), frame.to_numpy().tolist()):
        assert np.array_equal(rule.predict(proba, sensitive_features=form), expected)
    with pytest.raises(ValueError, match=r"group \(True, 'c'\) at row 0"):
        rule.predict([0.5], sensitive_features=[(True, "c")])


def test_small_groups_and_a_better_mixture_get_a_warning():
    y, proba, groups = data(3000, groups=2)
    groups[:40] = "ww"
    with pytest.warns(UserWarning, match="group 'ww' is too small"):
        fo.tune(y, proba, sensitive_features=groups, constraints=fo.parity("recall", 0.05, 1))
    groups[(groups == "ww") & (y == 1)] = "g0"
    with pytest.warns(UserWarning, match="'ww' has too few rows to have a recall of 1"):
        rule = fo.tune(
            y, proba, sensitive_features=groups, constraints=fo.parity("recall", 0.05, 1)
        )
    assert rule.per_group["recall of 1_after"][2] is None
    y, proba, groups = data(500)
    with pytest.warns(UserWarning, match="randomized=True"):
        fo.tune(y, proba, sensitive_features=groups, constraints=fo.parity("recall", 0.001))
    with pytest.raises(fo.UnmetConstraintsError, match="randomized=True"):
        fo.tune(
            y,
            proba,
            sensitive_features=groups,
            constraints=[fo.parity("recall", 0), fo.at_least("accuracy", 0.65)],
        )


def test_assess_shows_the_gap_on_other_rows():
    y, proba, groups = data(1200)
    fair = {"constraints": fo.parity("recall", 0.01, label=1)}
    rule = fo.tune(y[::2], proba[::2], sensitive_features=groups[::2], **fair)
    y, proba, groups = y[1::2], proba[1::2], groups[1::2]
    (check,) = rule.assess(y, proba, sensitive_features=groups).constraints
    assert check.value == pytest.approx(gap("recall", 1, y, chances(rule, proba, groups), groups))
    assert check.interval[0] < check.value < check.interval[1]
    assert not check.held
    groups[0] = "zz"  # no fold both tunes on this group and holds it out
    assert "gap between groups in recall of 1" in str(
        fo.assess(y, proba, sensitive_features=groups, **fair)
    )


def test_the_estimator_takes_groups():
    X, y = fo.datasets.make_three_gaussians(900)
    y, groups = y == 2, X[:, 0] > 0.8
    model = fo.MetricTunedClassifier(
        LogisticRegression(), constraints=[fo.parity("predicted_share", 0.05)]
    )
    predicted = model.fit(X, y, sensitive_features=groups).predict(X, sensitive_features=groups)
    assert abs(predicted[groups].mean() - predicted[~groups].mean()) < 0.08
    assert np.array_equal(model.decision_function(X, groups) > 0, predicted)
    assert model.score(X, y, sensitive_features=groups) == pytest.approx(macro_f(y, predicted))
    with pytest.raises(ValueError, match="needs sensitive_features"):
        model.predict(X)
    with pytest.raises(ValueError, match="Give sensitive_features"):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("groups", "cause"),
    [(["a", None, "b"], "missing .* row 1"), ([0, 1], "lengths differ"), ([1, "a", 2], "no order")],
)
def test_bad_groups_name_the_cause(groups, cause):
    with pytest.raises(ValueError, match=cause):
        fo.tune([0, 1, 1], [0.2, 0.6, 0.7], sensitive_features=groups)


def test_thirty_groups_are_mixed_one_by_one_and_equal_the_linear_program():
    y, proba, groups = data(150, groups=30)
    fair = fo.parity("predicted_share", 0.02)
    rule = fo.tune(
        y, proba[:, 1], "f1", sensitive_features=groups, constraints=fair, randomized=True
    )
    best = best_on_roc_hulls("f1", "predicted_share", None, 0.02, y, proba[:, 1], groups)
    assert rule.score_after == pytest.approx(best, abs=1e-6)
    assert gap("predicted_share", None, y, chances(rule, proba[:, 1], groups), groups) < 0.02 + 1e-8
    assert rule.result.n_oracle_calls < 100


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["f1", "accuracy", "macro_f1"])
def test_a_group_of_one_class_can_still_get_the_other(metric, dtype):
    y, groups = [0, 0, 1, 1, 0, 0, 1, 1], list("aaaabbcc")
    score = np.array([0.1, 0.2, 0.8, 0.9, 0.1, 0.6, 0.4, 0.7], dtype)
    rule = fo.tune(y, score, metric, sensitive_features=groups)
    assert rule.threshold == pytest.approx({"a": 0.5, "b": 0.8, "c": 0.2})
    assert rule.predict([1.0, 0.0], sensitive_features=["b", "c"]).tolist() == [1, 0]


def test_a_group_of_one_class_is_counted_rightly_at_0_and_1():
    y, score, groups = [0, 1, 0, 1], [0.2, 0.8, 1.0, 0.0], list("aabc")
    rule = fo.tune(y, score, "accuracy", sensitive_features=groups)
    assert rule.predict(score, sensitive_features=groups).tolist() == y
