"""`solve` beside SCIP, cvxpy's bisection, and a grid."""

import cvxpy as cp
import numpy as np
import pytest

import fracopt as fo
from tests import models
from tests.planar import KINDS, planar

FAMILIES = [
    (models.efficiency, 2, 3),
    (models.fair_efficiency, 2, 2),
    (models.least_efficiency, 3, 2),
    (models.portfolio, 2, 4),
    (models.portfolio_with_fee, 2, 4),
    (models.coverage, 4, 2),
    (models.power_control, 3, 15),
    (models.unit_cost, 2, 2),
]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("family", "ratios", "size"), FAMILIES)
def test_each_family_agrees_with_scip(family, ratios, size, seed):
    instance = family(ratios, size, seed)
    reference = models.by_scip(instance, tighten=True)
    proof, local = (
        fo.solve(instance.problem, certify=True, tol=1e-6),
        fo.solve(instance.problem, certify=False),
    )
    assert reference.proven
    assert proof.status is fo.Status.OPTIMAL
    assert proof.value == pytest.approx(reference.value, abs=3e-5)
    assert local.value == pytest.approx(proof.value, abs=1e-5)
    assert instance.problem.objective.value == pytest.approx(local.value, abs=1e-12)
    claims = family is models.least_efficiency
    assert local.status is (fo.Status.OPTIMAL if claims else fo.Status.STATIONARY)
    assert np.isfinite(local.bound) == claims


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 19, 31])
@pytest.mark.parametrize("kind", KINDS)
def test_no_point_of_a_grid_beats_the_bound(kind, seed):
    problem, best = planar(kind, seed)
    result = fo.solve(problem, certify=True)
    assert result.status is fo.Status.OPTIMAL
    assert (1 if result.sense == "max" else -1) * (result.bound - best) >= -1e-9
    assert result.value == pytest.approx(best, rel=1e-2, abs=1e-3)
    assert result.value == pytest.approx(problem.objective.value, abs=1e-9)
    assert max(np.max(constraint.violation()) for constraint in problem.constraints) <= 1e-8


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate", "ignore:Solver failed")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["one", "least", "greatest"])
def test_quasiconcave_problems_agree_with_cvxpys_bisection(kind, seed):
    rng, x = np.random.default_rng(seed), cp.Variable(4, nonneg=True)
    rows = rng.uniform(0.2, 2, (3, 2, 4))
    pairs = [(cp.sqrt(a @ x), cp.sum_squares(cp.multiply(b, x)) + 1) for a, b in rows]
    objective = {
        "one": cp.Maximize(pairs[0][0] / pairs[0][1]),
        "least": cp.Maximize(cp.minimum(*[n / d for n, d in pairs])),
        "greatest": cp.Minimize(cp.maximum(*[d / n for n, d in pairs])),
    }[kind]
    problem = cp.Problem(objective, [cp.sum(x) <= 2])
    result = fo.solve(problem)
    assert result.status is fo.Status.OPTIMAL
    assert result.value == pytest.approx(problem.solve(qcp=True, solver=cp.SCS), abs=2e-3)


@pytest.mark.parametrize("decibels", [0, 50, 100])
def test_two_links_are_best_switched_fully_on_or_off(decibels):
    # For two links, the best powers are known to lie at a corner.
    problem = models.power_control(2, decibels, 0).problem
    corners = []
    for corner in ([0, 1], [1, 0], [1, 1]):
        problem.variables()[0].value = np.array(corner, float)
        corners.append(problem.objective.value)
    proof = fo.solve(problem, certify=True, tol=1e-6)
    assert proof.status is fo.Status.OPTIMAL
    assert max(corners) <= proof.bound <= max(corners) + 1e-6
    assert fo.solve(problem).value == pytest.approx(max(corners), abs=1e-5)


@pytest.mark.parametrize("decibels", [0, 50, 100])
def test_the_least_signal_quality_is_the_perron_root(decibels):
    rng, noise = np.random.default_rng(decibels), 0.1 ** (decibels / 10)
    cross, power = rng.uniform(0, 0.3, (5, 5)) * (1 - np.eye(5)), cp.Variable(5, nonneg=True)
    least = cp.min(power / (cross @ power + noise))
    result = fo.solve(cp.Problem(cp.Maximize(least), [cp.sum(power) <= 1]))
    assert result.status is fo.Status.OPTIMAL
    assert result.value == pytest.approx(
        1 / np.abs(np.linalg.eigvals(cross + noise)).max(), abs=1e-6
    )


@pytest.mark.parametrize("scale", [1e-8, 1e8])
@pytest.mark.parametrize("count", [1, 2])
def test_the_units_do_not_matter(scale, count):
    x = cp.Variable(count, nonneg=True)
    total = cp.sum(scale * cp.log1p(x / scale) / (x + scale))
    result = fo.solve(cp.Problem(cp.Maximize(total), [x <= 9 * scale]), certify=True)
    assert result.status is fo.Status.OPTIMAL
    assert result.value <= count / np.e + 1e-15 <= result.bound + 1e-15


def test_a_limit_leaves_a_valid_bound_and_the_default_calls_point():
    problem = models.coverage(10, 3, 0).problem
    optimum, local = fo.solve(problem, certify=True).value, fo.solve(problem).value
    cut = fo.solve(problem, certify=True, max_iter=1)
    assert cut.status is fo.Status.LIMIT_REACHED
    assert local - 1e-6 <= cut.value <= optimum + 1e-6 < cut.bound < np.inf
    instant = fo.solve(problem, certify=True, time_limit=0)
    assert instant.status is fo.Status.LIMIT_REACHED
    assert instant.value <= optimum <= instant.bound < np.inf


def test_a_negative_numerator_over_a_norm_goes_on_to_the_general_methods():
    x = cp.Variable(2, nonneg=True)
    total = 5 * x[0] / cp.norm(x) + (x[1] - 2 * x[0]) / cp.norm(x + 1)
    problem = cp.Problem(cp.Maximize(total), [cp.sum(x) == 1])
    values = []
    for share in np.linspace(0, 1, 101):
        x.value = np.array([share, 1 - share])
        values.append(total.value)
    for certify, status in (False, fo.Status.STATIONARY), (True, fo.Status.OPTIMAL):
        result = fo.solve(problem, certify=certify, n_starts=3)
        assert result.status is status
        assert result.bound >= result.value >= max(values)
