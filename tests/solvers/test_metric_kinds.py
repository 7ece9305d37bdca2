"""Each kind of metric reaches its exact optimum over the classifiers of a small distribution."""

import numpy as np
import pytest

import fracopt as fo
from tests import scip
from tests.solvers.problems import assert_met, assert_proven

CONCAVE = ["accuracy", "balanced_accuracy", "g_mean", "h_mean", "q_mean", "min_recall"]
RATIOS = ["f1", "jaccard", "cohen_kappa", "min_f1"]
ORACLES = {
    "distribution": lambda D: D,
    "plug-in": lambda D: fo.PluginOracle(D.proba, sample_weight=D.mass),
}


def distribution(seed, n_points=8):
    """Return a distribution whose last class is the rarest."""
    rng = np.random.default_rng(seed)
    proba = rng.dirichlet(np.geomspace(1.2, 0.3, 3 + seed % 2), n_points)
    return fo.DiscreteDistribution(rng.dirichlet(np.full(n_points, 3)), proba)


def metric(name, D, label=-1):
    one_class = name in ("f1", "jaccard", "recall", "predicted_share")
    label = range(len(D.supports))[label] if one_class else None
    return fo.Metric(name, pos_label=label).objective(D.supports)


def exact(name, D, constraints=()):
    reference = fo.references.concave if name in CONCAVE else fo.references.charnes_cooper
    return reference(metric(name, D), D, constraints=constraints).value


@pytest.mark.parametrize("name", CONCAVE + RATIOS)
@pytest.mark.parametrize("seed", range(3))
def test_concave_and_ratio_metrics_agree_with_cvxpy(name, seed):
    D = distribution(seed)
    optimum = exact(name, D)
    for oracle in ORACLES.values():
        assert_proven(fo.maximize(metric(name, D), oracle(D)), optimum)


@pytest.mark.parametrize("name", CONCAVE + RATIOS)
@pytest.mark.parametrize("seed", range(3))
def test_they_agree_under_linear_constraints_that_bind(name, seed):
    D = distribution(seed)
    f, recall, share = metric(name, D), metric("recall", D, 0), metric("predicted_share", D)
    free = fo.maximize(f, D)
    constraints = [fo.at_least(recall, (1 + recall(free.x)) / 2), fo.at_most(share, 0.05)]
    optimum = exact(name, D, constraints)
    assert optimum < free.value - 1e-4
    for oracle in ORACLES.values():
        result = fo.maximize(f, oracle(D), constraints=constraints)
        assert_proven(result, optimum)
        assert_met(result)


@pytest.mark.parametrize("name", ["accuracy", "h_mean", "min_recall", "f1"])
def test_they_agree_under_a_floor_on_a_concave_metric(name):
    D = distribution(0)
    constraints = [fo.at_least(metric("g_mean", D), exact("g_mean", D) - 0.002)]
    result = fo.maximize(metric(name, D), ORACLES["plug-in"](D), constraints=constraints)
    assert_proven(result, exact(name, D, constraints))
    assert_met(result)


@pytest.mark.parametrize("name", ["macro_f1", "macro_jaccard", "weighted_f1"])
@pytest.mark.parametrize("seed", range(2))
def test_sums_of_ratios_agree_with_scip(name, seed):
    D = distribution(seed, n_points=6)
    f = metric(name, D)
    optimum = scip.solve(D.lift(f), D.polytope, tol=1e-7).value
    for oracle in ORACLES.values():
        assert_proven(fo.maximize(f, oracle(D), certify=True), optimum)


def test_restarts_without_a_proof_nearly_always_reach_the_proven_macro_f():
    shortfalls = []
    for D in map(distribution, range(20)):
        f, oracle = metric("macro_f1", D), ORACLES["plug-in"](D)
        shortfalls.append(fo.maximize(f, D, certify=True).bound - fo.maximize(f, oracle).value)
    assert min(shortfalls) >= 0
    assert np.count_nonzero(np.array(shortfalls) > 1e-4) <= 2


def test_a_cost_is_minimized_by_the_least_risk_at_each_point():
    D, costs = distribution(0), np.array([[0, 1, 1], [1, 0, 1], [8, 4, 0]])
    result = fo.minimize(costs, ORACLES["plug-in"](D))
    assert_proven(result, D.mass @ (D.proba @ costs).min(axis=1))
    assert result.condition == "if the probabilities are right"


def test_the_witnesses_predictions_reproduce_a_constrained_mixture():
    D = distribution(1)
    floor = fo.at_least(metric("recall", D), 0.9)
    result = fo.maximize(metric("h_mean", D), ORACLES["plug-in"](D), constraints=[floor])
    confusions = [D.confusion(rule.predict(D.proba)) for rule in result.mixture.witnesses]
    assert len(confusions) > 1
    assert np.tensordot(result.mixture.weights, confusions, 1) == pytest.approx(result.x)


def test_recalls_that_no_classifier_reaches_are_proven_infeasible():
    D = distribution(0)
    floor = fo.at_least(metric("min_recall", D), exact("min_recall", D) + 1e-4)
    result = fo.maximize(metric("macro_f1", D), ORACLES["plug-in"](D), constraints=[floor])
    assert result.status is fo.Status.INFEASIBLE
