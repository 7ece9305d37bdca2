"""What a call with no options does: a short proof, a relative gap, and integer points."""

import cvxpy as cp
import numpy as np
import pytest

import fracopt as fo
from tests import scip
from tests.solvers.problems import THREE, vertex
from tests.solvers.test_integer import SHELF

OPTIMAL, STATIONARY = fo.Status.OPTIMAL, fo.Status.STATIONARY


def random_sum(seed, ratios, size):
    return fo.SumOfRatios(*np.random.default_rng(seed).integers(1, 100, (2, ratios, size)))


class TestShortProof:
    @pytest.mark.parametrize("seed", [39, 1, 2])
    def test_it_finds_and_proves_the_optimum_of_a_small_sum(self, seed):
        f, X = random_sum(seed, 5, 10), fo.Polytope(A_eq=[[1] * 10], b_eq=1, lower=0)
        result = fo.maximize(f, fo.Simplex(10))
        assert (result.status, result.solver) == (OPTIMAL, "branch_and_bound")
        assert result.value == pytest.approx(scip.solve(f, X).value, rel=1e-5)

    @pytest.mark.parametrize("options", [{"certify": False}, {"n_starts": 5}, {"x0": [1, 0, 0]}])
    def test_it_is_skipped_for_a_local_search(self, options):
        result = fo.maximize(THREE, fo.Simplex(3), **options)
        assert (result.status, result.solver, result.bound) == (STATIONARY, "frank_wolfe", np.inf)

    def test_it_is_skipped_where_the_oracle_proves_nothing_or_the_root_costs_more(self):
        for result in fo.maximize(THREE, vertex), fo.maximize(random_sum(0, 200, 5), fo.Simplex(5)):
            assert (result.status, result.bound) == (STATIONARY, np.inf)
            assert "branch and bound" not in result.message

    def test_its_work_is_counted_and_not_timed(self, monkeypatch):
        monkeypatch.setattr("fracopt.methods.SHORT_PROOF", 0.05)
        rng = np.random.default_rng(0)
        f = fo.SumOfRatios(*rng.random((2, 12, 30)), b0=0.1)
        X = fo.Polytope(rng.random((10, 30)), 1, lower=0)
        first = fo.maximize(f, X)
        assert first.status is STATIONARY
        assert first.value + 1e-3 < first.bound < np.inf
        assert (fo.maximize(f, X).bound, first.solver) == (first.bound, "frank_wolfe")

    def test_a_large_integer_problem_is_no_failure(self):
        rng = np.random.default_rng(0)
        B = rng.random((50, 200)) ** 4
        X = fo.Polytope([[1] * 200], [10], lower=0, upper=1, integrality=1)
        result = fo.maximize(fo.SumOfRatios(B * rng.random(200), B, b0=1), X)
        assert (result.status, result.solver) == (fo.Status.FEASIBLE, "rounding")
        assert set(result.x) == {0, 1}


class TestTolerance:
    @pytest.mark.parametrize("scale", [1e6, 1e9])
    def test_large_values_are_proven(self, scale):
        u, p = cp.Variable(nonneg=True), cp.Variable(2, bounds=[0, 2])
        one = fo.solve(cp.Problem(cp.Maximize(scale * cp.log1p(1e3 * u) / (u + 0.1)), [u <= 1]))
        grid = np.linspace(0, 1, 100_001)
        assert one.status is OPTIMAL
        assert one.value == pytest.approx(scale * max(np.log1p(1e3 * grid) / (grid + 0.1)), 1e-6)
        rates = cp.log1p(cp.multiply([12, 8], p) / (1 + np.array([[0, 1.5], [2, 0]]) @ p))
        two = fo.solve(cp.Problem(cp.Maximize(scale * cp.sum(rates))), certify=True)
        assert two.status is OPTIMAL
        assert two.value == pytest.approx(scale * (np.log1p(24 / 4) + np.log1p(16 / 5)), 1e-6)

    def test_tol_alone_is_absolute(self):
        f = 1e4 * THREE
        assert fo.maximize(f, fo.Simplex(3)).gap > 1e-4
        assert fo.maximize(f, fo.Simplex(3), tol=1e-4).gap <= 1e-4


class Shelf(fo.Polytope):
    pass


def shelves():
    x, data = cp.Variable(4, boolean=True), {"lower": 0, "upper": 1, "integrality": 1}
    yield from (kind([[1] * 4], [2], **data) for kind in (fo.Polytope, Shelf))
    yield fo.CvxpySet(x, [cp.sum(x) <= 2])


class TestIntegerSets:
    @pytest.mark.parametrize("X", list(shelves()), ids=lambda X: type(X).__name__)
    def test_every_way_in_keeps_to_the_points_or_refuses(self, X):
        result = fo.maximize(SHELF, X)
        assert (result.status, result.x.tolist()) == (OPTIMAL, [1, 0, 0, 1])
        assert set(fo.dinkelbach(SHELF[0], X).x) == set(fo.frank_wolfe([1, 2, 3, 4], X).x) == {0, 1}
        for solver in fo.branch_and_bound, fo.alternating_maximization, fo.frank_wolfe:
            with pytest.raises(ValueError, match="integer points"):
                solver(SHELF, X)

    @pytest.mark.parametrize("f", [[1], fo.Objective(lambda x: x[0], np.ones_like)])
    def test_a_constraint_does_not_bring_in_mixtures(self, f):
        bit = fo.CvxpySet(cp.Variable(1, boolean=True), [])
        assert fo.maximize(f, bit, constraints=[fo.at_most([1], 0.5)]).x.tolist() == [0]

    @pytest.mark.parametrize(("step", "limit"), [(0.1, 0.3), (0.1, 0.7), (1e-3, 0.0049)])
    def test_a_bound_that_is_almost_an_integer_gives_an_exact_one(self, step, limit):
        z, f = cp.Variable(2, integer=True), fo.SumOfRatios([[1, 1]], [[0, 1]], b0=1)
        most = np.floor(limit / step + 1e-9)
        for X in (
            fo.CvxpySet(z, [step * z <= limit, z >= 0]),
            fo.Polytope(lower=[0, 0], upper=limit / step, integrality=1),
        ):
            assert fo.maximize(f, X).x[0] == X.maximize([1, 0]).point[0] == most
