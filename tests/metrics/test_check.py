"""The report on a newly defined metric."""

import numpy as np
import pytest

import fracopt as fo
from tests.metrics.helpers import fbeta_matrices, named

SUPPORTS, LABELS = [70, 20, 10], ["a", "b", "c"]


@pytest.mark.parametrize(
    ("name", "solver", "used", "guarantee"),
    [
        ("cost", "one oracle call", "linear", "the global optimum"),
        ("cohen_kappa", "Dinkelbach", "dinkelbach", "the global optimum"),
        ("g_mean", "Frank-Wolfe", "frank_wolfe", "the global optimum"),
        ("min_recall", "generalized Dinkelbach", "generalized_dinkelbach", "the global optimum"),
        ("min_f1", "generalized Dinkelbach", "generalized_dinkelbach", "the global optimum"),
        ("macro_f1", "Frank-Wolfe on the sum itself", "frank_wolfe", "a stationary point"),
        ("matthews_corrcoef", "Frank-Wolfe", "frank_wolfe", "none"),
    ],
)
def test_the_solver_and_guarantee_are_those_of_a_real_solve(name, solver, used, guarantee):
    D = fo.DiscreteDistribution(
        [0.5, 0.3, 0.2], [[0.8, 0.1, 0.1], [0.3, 0.5, 0.2], [0.1, 0.3, 0.6]]
    )
    metric = named(name, 3)
    report = metric.check(D.supports)
    solve = fo.maximize if metric.greater_is_better else fo.minimize
    result = solve(metric.objective(D.supports), D, certify=False)
    assert (report.solver, result.solver) == (solver, used)
    tuned = fo.tune(*fo.datasets.make_probabilities(300), metric).result
    assert tuned.solver == used
    assert report.guarantee.startswith(guarantee)
    assert (result.status is fo.Status.OPTIMAL) == (guarantee == "the global optimum")


@pytest.mark.parametrize("name", fo.Metric.names())
def test_perfect_and_constant_classifiers_score_as_their_predictions_do(name, monkeypatch):
    monkeypatch.setattr("fracopt.metrics.check.SAMPLES", 30)
    metric, y = named(name, 3, pos_label="b"), np.repeat(LABELS, SUPPORTS)
    report = metric.check(SUPPORTS, labels=LABELS)
    assert report.perfect == pytest.approx(metric.score(y, y))
    assert report.constant == pytest.approx({k: metric.score(y, [k] * len(y)) for k in LABELS})
    assert (report.harmful_correction is None) == (name != "predicted_share")


@pytest.mark.parametrize(
    ("metric", "supports", "vanishing"),
    [
        ("macro_f1", SUPPORTS, ()),
        ("macro_f1", [5, 0, 5], (1,)),
        ("macro_precision", SUPPORTS, (0, 1, 2)),
        ("cohen_kappa", SUPPORTS, ()),
        ("g_mean", SUPPORTS, ()),
        (lambda c: (c.tn / (c.tn + c.fn))[1:].sum(), [0.1, 0.7, 0.2], (0, 1)),
    ],
)
def test_denominators_that_can_vanish_are_listed(metric, supports, vanishing):
    report = fo.Metric(metric).check(supports)
    assert (report.vanishing, report.sign_changes) == (vanishing, ())
    assert ("never zero" in repr(report)) == (not vanishing)


def test_a_denominator_of_both_signs_gets_no_guarantee_and_cannot_be_tuned():
    metric = fo.Metric(lambda c: c.tp[0] / (c.tp[0] - c.fp[0]))
    report = metric.check(SUPPORTS)
    assert (report.sign_changes, report.solver) == ((0,), "none")
    assert "WARNING: of both signs" in repr(report)
    with pytest.raises(fo.DenominatorError):
        fo.tune(*fo.datasets.make_probabilities(300), metric)


def test_a_transposed_matrix_shows_as_a_harmful_correction():
    utility = np.array([[1, 0, 0], [0, 2, 0], [3, 0, 9]])

    def check(matrix):
        return fo.Metric(lambda c: c.inner(matrix)).check(SUPPORTS, labels=LABELS)

    assert check(utility).harmful_correction is None
    assert check(utility.T).harmful_correction == ("a", "c")
    assert "Is a matrix transposed?" in repr(check(utility.T))


def test_transposed_recall_matrices_show_in_the_kind_and_the_denominators():
    A, B = fbeta_matrices(3, beta=0)  # precision: what recall becomes when it is transposed
    recall = fo.Metric(fo.SumOfRatios(A, B.transpose(0, 2, 1))).check(SUPPORTS)
    transposed = fo.Metric(fo.SumOfRatios(A, B)).check(SUPPORTS)
    assert (recall.kind, recall.vanishing) == ("linear", ())
    assert (transposed.kind, transposed.vanishing) == ("sum of ratios", (0, 1, 2))


def test_a_loss_is_judged_by_its_negative():
    def miss_rates(c):
        return (1 - c.recall).quadratic_mean()

    undeclared = fo.Metric(miss_rates).check(SUPPORTS)
    declared = fo.Metric(miss_rates, greater_is_better=False).check(SUPPORTS)
    assert undeclared.kind == "general"
    assert "greater_is_better=False" in repr(undeclared)
    assert (declared.kind, declared.harmful_correction) == ("concave", None)
    assert declared.constant[0] == pytest.approx(np.sqrt(2 / 3))


def test_the_report_stays_short_for_many_classes():
    text = repr(fo.Metric("macro_precision").check(np.arange(1, 1001)))
    assert "and 990 more" in text
    assert len(text) < 1000


@pytest.mark.parametrize(
    ("supports", "message"),
    [(3, "each class's count or share"), ([1, -1], "non-negative"), ([], "not all zero")],
)
def test_bad_supports_are_explained(supports, message):
    with pytest.raises(ValueError, match=message):
        fo.Metric("macro_f1").check(supports)


@pytest.mark.parametrize("supports", [[50, 30, 20], [7, 1, 3, 11]])
def test_a_sound_metric_gets_the_matrix_of_its_harmful_correction_and_no_blame(supports):
    metric = fo.Metric("cohen_kappa", weights="quadratic")
    report = metric.check(supports)
    (i, j), corrected = report.harmful_correction, report.harmful_at.copy()
    corrected[i, [i, j]] += np.array([1, -1]) * corrected[i, j] / 100
    assert metric.score_confusion(corrected) < metric.score_confusion(report.harmful_at)
    assert f"{report.harmful_at[0, 0]:.4f}".rstrip("0") in repr(report)
    assert "WARNING" not in repr(report)
    assert set(report.constant.values()) == {0}
