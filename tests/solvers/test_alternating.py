import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import fracopt as fo
from tests import scip
from tests.solvers.problems import BOWL, THREE, polytope, ratios

pytestmark = pytest.mark.parametrize("variant", ["vanilla", "pairwise", "corrective"])


def test_restarts_escape_the_local_maximum_and_claim_no_proof(variant):
    options = {"x0": [0, 0.95, 0.05], "variant": variant, "max_iter": 100}
    once = fo.alternating_maximization(THREE, fo.Simplex(3), n_starts=1, **options)
    often = fo.alternating_maximization(THREE, fo.Simplex(3), n_starts=8, **options)
    assert (once.status, once.value) == (fo.Status.STATIONARY, pytest.approx(6))
    near = 1e-2 if variant == "vanilla" else 1e-5
    assert often.value == pytest.approx(6.430022, abs=near)
    assert often.x == pytest.approx([0.88425, 0.11575, 0], abs=near)
    assert often.status is not fo.Status.OPTIMAL
    assert often.bound == np.inf


def test_the_maximum_need_not_be_a_vertex(variant):
    f = fo.SumOfRatios([[1], [-1]], [[1], [-1]], a0=[0, 1], b0=[1, 2])
    X = fo.Polytope(lower=[0], upper=[1])
    result = fo.alternating_maximization(f, X, x0=[1], n_starts=1, variant=variant)
    assert result.value == pytest.approx(2 / 3)
    assert result.x == pytest.approx([0.5], abs=1e-5)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_a_class_with_no_true_positive_comes_back(variant, convert):
    A = [convert([[2, 0], [0, 0]]), convert([[0, 0], [0, 2]])]
    B = [convert([[2, 1], [1, 0]]), convert([[0, 1], [1, 2]])]
    ends = [[[0.9, 0], [0.1, 0]], [[0.7, 0.2], [0, 0.1]]]
    f, X = fo.SumOfRatios(A, B, weights=0.5), fo.ConvexHull(ends)
    result = fo.alternating_maximization(f, X, x0=ends[0], n_starts=1, variant=variant)
    assert result.value == pytest.approx(0.6875)
    assert result.x == pytest.approx(np.array(ends[1]))


@pytest.mark.parametrize("seed", range(4))
def test_signed_ratios_reach_scips_optimum_at_a_stationary_point(variant, seed):
    rng = np.random.default_rng(seed)
    X, f = polytope(rng)[0], ratios(rng, 3)
    result = fo.alternating_maximization(f, X, n_starts=6, variant=variant, max_iter=60)
    near = 1e-2 if variant == "vanilla" else 1e-5
    assert result.value == pytest.approx(scip.solve(f, X).value, abs=near)
    gradient = f.gradient(result.x)
    gap = -linprog(-gradient, X.A_ub, X.b_ub, X.A_eq, X.b_eq, (0, 1)).fun - gradient @ result.x
    assert gap <= (1e-5 if result.status is fo.Status.STATIONARY else 10 * near)
    for start in range(6):
        values = [step.value for step in result.history if step.detail["start"] == start]
        assert values
        assert np.diff(values).min(initial=0) >= -1e-12


def test_ratios_that_cancel_are_stationary_everywhere(variant):
    rng = np.random.default_rng(0)
    X, g = polytope(rng)[0], ratios(rng, 1)
    f = fo.SumOfRatios([g.A[0], 3 * g.A[0]], [g.B[0], 3 * g.B[0]], 0, g.b0 * [1, 3], [1, -1])
    result = fo.alternating_maximization(f, X, n_starts=3, variant=variant)
    assert (result.status, result.value) == (fo.Status.STATIONARY, pytest.approx(0))


def test_the_seed_alone_decides_the_path(variant):
    rng = np.random.default_rng(1)
    X, f = polytope(rng)[0], ratios(rng, 4)

    def path(seed):
        options = {"n_starts": 4, "max_iter": 5, "variant": variant, "random_state": seed}
        return [step.value for step in fo.alternating_maximization(f, X, **options).history]

    assert path(0) == path(0) == path(np.random.default_rng(0)) != path(1)


def test_another_objective_is_sent_to_maximize(variant):
    with pytest.raises(TypeError, match=r"objective must be a SumOfRatios.*Use maximize"):
        fo.alternating_maximization(BOWL, fo.Simplex(3), variant=variant)


def test_the_message_says_whether_benson_s_alternation_ran(variant, monkeypatch):
    updates, best_u = [], fo.Biconcave.best_u
    monkeypatch.setattr(fo.Biconcave, "best_u", lambda *both: updates.append(1) or best_u(*both))
    f = fo.SumOfRatios([[1, 9, 4], [5, 0, 2]], [[1, 3, 9], [1, 1, 6]])
    result = fo.alternating_maximization(f, fo.Simplex(3), variant=variant, n_starts=1)
    assert ("Method: Benson's alternation" in result.message) == bool(updates)
    assert f"{variant} Frank-Wolfe" in result.message


def test_by_default_it_alternates(variant):
    default = fo.alternating_maximization(THREE, fo.Simplex(3), n_starts=1, max_iter=3)
    named = fo.alternating_maximization(THREE, fo.Simplex(3), max_iter=3, variant=variant)
    assert (named.message.split("Method:")[1] in default.message) == (variant == "pairwise")
    assert all(step.detail["u"].shape == (3,) for step in default.history)
