import math
from itertools import product

import numpy as np
import pytest
from scipy.optimize import brentq
from sklearn.metrics import confusion_matrix

import fracopt as fo
from tests.classification.helpers import expected_confusion, macro_f, macro_f_of, sample
from tests.metrics.helpers import fbeta_matrices

Y, PROBA = sample()


@pytest.mark.parametrize("variant", ["vanilla", "pairwise", "corrective"])
@pytest.mark.parametrize("regularization", [0.0, 0.05])
def test_the_value_is_the_macro_f_of_the_randomized_classifier(variant, regularization):
    result = fo.beam_f(Y, PROBA, variant=variant, regularization=regularization)
    confusion = expected_confusion(result.mixture, Y, PROBA)
    np.testing.assert_allclose(result.x, confusion, atol=1e-12)
    assert result.value == pytest.approx(macro_f_of(confusion))
    assert result.value > macro_f(Y, PROBA.argmax(axis=1)) + 0.01
    assert (result.status is not fo.Status.OPTIMAL, result.bound) == (True, math.inf)


def test_there_are_five_starts_and_no_run_ever_falls():
    history = fo.beam_f(Y, PROBA).history
    assert {step.detail["start"] for step in history} == set(range(5))
    for start in range(5):
        values = [step.value for step in history if step.detail["start"] == start]
        assert (np.diff(values) >= -1e-12).all()


def test_its_draws_reproduce_the_mixture():
    y, proba = np.tile([0, 0, 0, 1, 2], 20_000), np.tile([0.6, 0.2, 0.2], (100_000, 1))
    result = fo.beam_f(y, proba)
    assert result.value > 0.33  # guessing by the priors scores 1/3, and no single rule over 1/4
    predicted = result.mixture.predict(proba, random_state=0)
    drawn = confusion_matrix(y, predicted, normalize="all")
    np.testing.assert_allclose(drawn, result.x, atol=0.005)


def test_a_class_that_argmax_never_predicts_comes_back():
    y, proba = sample(priors=[90, 9, 1], separation=0.8)
    assert 2 not in proba.argmax(axis=1)
    from_argmax = [s for s in fo.beam_f(y, proba).history if s.detail["start"] == 0]
    assert from_argmax[0].x[2] == 0
    assert from_argmax[-1].x[2] > 0


def test_without_labels_it_nears_the_proven_optimum():
    bound = fo.ceiling(PROBA[:300], tol=1e-5).bound
    assert bound - 1e-3 < fo.beam_f(None, PROBA[:300]).value <= bound


def test_the_regularizer_shrinks_the_confusion_matrix():
    norms = [np.linalg.norm(fo.beam_f(Y, PROBA, regularization=r).x) for r in (0, 1.0)]
    assert norms[1] < norms[0] - 0.05


def test_macro_f_is_the_papers_matrices():
    A, B = fbeta_matrices(4)
    by_matrices = fo.beam_f(Y, PROBA, fo.SumOfRatios(A, B, weights=1 / 4))
    assert by_matrices.value == pytest.approx(fo.beam_f(Y, PROBA).value, abs=1e-9)


@pytest.mark.parametrize("name", ["cohen_kappa", "macro_precision", "balanced_accuracy"])
def test_other_sums_of_ratios_work(name):
    result = fo.beam_f(Y, PROBA, name)
    score = fo.Metric(name)
    assert result.value == pytest.approx(
        score.score_confusion(expected_confusion(result.mixture, Y, PROBA))
    )
    assert result.value > score.score(Y, PROBA.argmax(axis=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "g_mean"}, "sum of ratios"),
        ({"regularization": -1}, "regularization"),
        ({"variant": "away"}, "variant"),
        ({"inner_iter": 0}, "inner_iter"),
        ({"as_published": True, "variant": "pairwise"}, "vanilla"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fo.beam_f(Y, PROBA, **options)


def test_the_default_call_reaches_an_optimum_inside_a_face():
    proba, weights = [[0.4, 0.4, 0.2], [0.5, 0.4, 0.1]], [0.3, 0.7]
    result = fo.beam_f(None, proba, sample_weight=weights)
    assert (result.status, result.condition) == (
        fo.Status.OPTIMAL,
        "if the probabilities are right",
    )
    assert result.value == pytest.approx(
        fo.ceiling(proba, sample_weight=weights, tol=1e-7).bound, abs=1e-6
    )


DEAD_CLASS = [0.772, 0.06, 0.168], [[0.371, 0, 0.629], [0.015, 0.985, 0], [0, 1, 0]]
TWO_PEAKS = (
    [0.728, 0.229, 0.043],
    [[0.971, 0.024, 0.004, 0.001], [0.988, 0, 0, 0.012], [0.029, 0.196, 0.753, 0.022]],
)


@pytest.mark.parametrize(("mass", "proba"), [DEAD_CLASS, TWO_PEAKS])
@pytest.mark.parametrize("seed", range(4))
def test_without_a_proof_it_passes_dead_classes_and_lower_peaks(mass, proba, seed, monkeypatch):
    monkeypatch.setattr("fracopt.classification.tuning.beam.MAX_PROVEN_CELLS", 0)
    D = fo.DiscreteDistribution(mass, proba)
    best = fo.maximize(fo.Metric("macro_f1").objective(D.supports), D, certify=True)
    result = fo.beam_f(None, proba, sample_weight=mass, random_state=seed)
    assert (result.value, result.bound) == (pytest.approx(best.value, abs=2e-6), math.inf)


NARROW_PEAK = (
    [0.725, 0.1, 0.136, 0.039],
    [
        [0, 0.918, 0, 0.082],
        [0.015, 0, 0.863, 0.122],
        [0.18, 0, 0.028, 0.792],
        [0.095, 0.532, 0, 0.373],
    ],
)


@pytest.mark.parametrize(("mass", "proba"), [DEAD_CLASS, NARROW_PEAK])
def test_the_default_call_finds_cvxpys_optimum(mass, proba):
    D = fo.DiscreteDistribution(mass, proba)
    best = fo.references.branch_and_bound(fo.Metric("macro_f1").objective(D.supports), D)
    result = fo.beam_f(None, proba, sample_weight=mass)
    assert result.value - 1e-9 <= best.bound <= result.bound + 1e-6 <= result.value + 2e-6
    joint = D.mass[:, None] * D.proba
    rules = [
        joint.T @ np.eye(len(joint.T))[rule.predict(proba)] for rule in result.mixture.witnesses
    ]
    np.testing.assert_allclose(np.tensordot(result.mixture.weights, rules, 1), result.x, atol=1e-12)


@pytest.mark.parametrize("options", [{"regularization": 0.1}, {"metric": "macro_precision"}])
def test_no_bound_is_claimed_from_a_changed_objective(options):
    assert fo.beam_f(None, [[0.9, 0.1], [0.4, 0.6]], **options).bound == math.inf


def plain_algorithm_1(joint, eta, gains, lam, t_out, t_in, tol):
    """Yield u, alpha and Gamma at each step. `joint[k, i]` is the mass of row k in class i."""
    n = eta.shape[1]

    def confusion(G):
        return joint.T @ np.eye(n)[(eta @ G).argmax(axis=1)]

    def psi(u, C):
        each = 2 * u * np.sqrt(np.diag(C)) - u**2 * (C.sum(axis=0) + C.sum(axis=1))
        return each.mean() - lam / 2 * (C**2).sum()

    def gradient(u, C):
        roots = np.sqrt(np.maximum(np.diag(C), 1e-300))
        return (np.diag(u / roots) - u[:, None] ** 2 - u**2) / n - lam * C

    def step_size(u, Gamma, C):
        def slope(alpha):
            return np.vdot(gradient(u, (1 - alpha) * Gamma + alpha * C), C - Gamma)

        return 0.0 if slope(0) <= 0 else 1.0 if slope(1) >= 0 else brentq(slope, 0, 1, xtol=1e-15)

    Gamma = confusion(np.diag(gains))
    for _ in range(t_out):
        first = Gamma
        u = np.sqrt(np.diag(Gamma)) / (Gamma.sum(axis=0) + Gamma.sum(axis=1))
        for _ in range(t_in):
            C, before = confusion(gradient(u, Gamma)), psi(u, Gamma)
            alpha = step_size(u, Gamma, C)
            Gamma = (1 - alpha) * Gamma + alpha * C
            yield u, alpha, Gamma
            if psi(u, Gamma) - before <= tol:
                break
        if psi(u, Gamma) - psi(u, first) <= tol:
            return


@pytest.mark.parametrize(("labelled", "n", "lam"), list(product([True, False], [2, 4], [0, 0.1])))
def test_as_published_it_takes_the_steps_of_plain_numpy(labelled, n, lam):
    y, proba = fo.datasets.make_probabilities(400, priors=[8, 4, 2, 1][:n], separation=1)
    joint = (np.eye(n)[y] if labelled else proba) / len(y)
    options = {"as_published": True, "regularization": lam, "max_iter": 4, "inner_iter": 3}
    result = fo.beam_f(y if labelled else None, proba, **options)
    for start, gains in enumerate([np.ones(n), 1 / joint.sum(axis=0)]):
        _, *steps = (step for step in result.history if step.detail["start"] == start)
        plain = plain_algorithm_1(joint, proba, gains, lam, 4, 3, 1e-6)
        for step, (u, alpha, Gamma) in zip(steps, plain, strict=True):
            np.testing.assert_allclose(step.detail["u"], u, atol=1e-9)
            np.testing.assert_allclose(step.x, Gamma, atol=1e-9)
            assert step.value == pytest.approx(macro_f_of(Gamma))
            if step.detail["step_size"] not in (0, 1):  # any step to the same matrix is as good
                assert step.detail["step_size"] == pytest.approx(alpha, abs=1e-6)
    ends = {step.detail["start"]: step.value for step in result.history}
    assert (len(ends), result.value) == (5, pytest.approx(max(ends.values())))
    rules = [joint.T @ np.eye(n)[rule.predict(proba)] for rule in result.mixture.witnesses]
    np.testing.assert_allclose(np.tensordot(result.mixture.weights, rules, 1), result.x, atol=1e-12)


def test_as_published_a_class_that_is_never_predicted_stays_lost():
    y, proba = sample(priors=[90, 9, 1], separation=0.8)
    history = fo.beam_f(y, proba, as_published=True).history
    assert {step.detail["u"][2] for step in history if step.detail["start"] == 0} == {0}


@pytest.mark.parametrize("name", ["cohen_kappa", "macro_precision", "macro_jaccard"])
def test_as_published_it_takes_other_sums_of_ratios(name):
    metric, result = fo.Metric(name), fo.beam_f(Y, PROBA, name, as_published=True)
    confusion = expected_confusion(result.mixture, Y, PROBA)
    assert result.value == pytest.approx(metric.score_confusion(confusion))
    assert result.value > metric.score(Y, PROBA.argmax(axis=1))


@pytest.mark.parametrize("as_published", [False, True])
def test_a_loss_is_minimized(as_published):
    A, B = fbeta_matrices(4)
    loss = fo.Metric(fo.SumOfRatios(B - A, B, weights=1 / 4), greater_is_better=False)
    result = fo.beam_f(Y, PROBA, loss, as_published=as_published, max_iter=5)
    assert result.value == pytest.approx(1 - macro_f_of(result.x))
    assert macro_f_of(result.x) > macro_f(Y, PROBA.argmax(axis=1)) + 0.01


@pytest.mark.parametrize("as_published", [False, True])
def test_regularization_is_the_papers_lambda(as_published):
    """One point and two classes leave one unknown, the chance q of predicting the second."""
    q, eta = np.linspace(0, 1, 100_001), np.array([0.8, 0.2])
    halves = eta[0] * (1 - q) / (eta[0] + 1 - q) + eta[1] * q / (eta[1] + q)
    best = q[(halves / 2 - 0.3 / 2 * (eta @ eta) * (q**2 + (1 - q) ** 2)).argmax()]
    result = fo.beam_f(None, [eta], as_published=as_published, regularization=0.3, tol=1e-12)
    assert result.x[:, 1].sum() == pytest.approx(best, abs=1e-4)
