"""Ranges, cones and bounds from multipliers, on which every proof rests."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

from fracopt.core.errors import Unsupported
from fracopt.sets.cones import Cones, Exponential, Power, RotatedSecondOrder, Semidefinite
from fracopt.sets.conic import ConicEngine
from fracopt.sets.corrections import balanced, projected, shrunk, snapped
from fracopt.sets.linear import LinearEngine
from fracopt.sets.program import Program, from_entries
from fracopt.sets.ranges import implied_ranges


def polytope(rng, size=4, rows=5):
    """Return a program with one equality, and a point of it."""
    matrix, inside = rng.normal(size=(rows, size)), rng.uniform(-1, 1, size)
    sides = matrix @ inside + np.append(0, rng.random(rows - 1))
    return Program(matrix, sides, 1, np.full(size, -3.0), np.full(size, 3.0)), inside


def by_linprog(program, costs):
    rows = program.matrix[1:], program.sides[1:], program.matrix[:1], program.sides[:1]
    return linprog(-costs, *rows, bounds=np.column_stack([program.lower, program.upper]))


def bound(program, costs, y, x):
    gap = program.gap(costs, y, x, np.ones(len(x)), program.slacks(x))
    return costs @ x + gap.measured + gap.rounding


class TestRanges:
    @pytest.mark.parametrize("seed", range(5))
    def test_they_hold_the_whole_set(self, seed):
        program, _ = polytope(np.random.default_rng(seed))
        for j, axis in enumerate(np.eye(4)):
            assert program.ranges[0, j] <= by_linprog(program, -axis).fun + 1e-12
            assert program.ranges[1, j] >= -by_linprog(program, axis).fun - 1e-12

    @pytest.mark.parametrize("form", [np.array, sparse.csr_array])
    def test_a_bound_passes_along_a_chain_but_not_through_two_free_variables(self, form):
        matrix = form([[2.0, 0, 0, 0], [-3, 1, 0, 0], [0, 0, 1, 1]])
        free = np.full(4, np.inf)
        low, high = implied_ranges(matrix, np.array([4.0, 1, 1]), -free, free)
        assert high == pytest.approx([2, 7, np.inf, np.inf])
        assert (low == -np.inf).all()

    def test_they_are_rounded_outward(self):
        for a, b, side, low in np.random.default_rng(0).uniform(0.1, 1, (200, 4)):
            bounds = np.array([0, low]), np.full(2, np.inf)
            high = implied_ranges(np.array([[a, b]]), np.array([side + 1]), *bounds)[1, 0]
            exact = (Fraction(side + 1) - Fraction(b) * Fraction(low)) / Fraction(a)
            assert exact <= Fraction(high) <= exact + Fraction(1, 10**12)

    def test_they_cross_if_the_set_is_empty(self):
        low, high = implied_ranges(np.ones((1, 2)), np.ones(1), np.ones(2), np.full(2, 5.0))
        assert (low > high).any()


class TestGap:
    @pytest.mark.parametrize("seed", range(5))
    def test_any_multipliers_give_a_bound_and_the_optimal_ones_give_the_optimum(self, seed):
        rng = np.random.default_rng(seed)
        (program, _), costs = polytope(rng), rng.normal(size=4)
        exact = by_linprog(program, costs)
        best = -np.append(exact.eqlin.marginals, exact.ineqlin.marginals)
        assert bound(program, costs, best, exact.x) == pytest.approx(-exact.fun, abs=1e-10)
        for noise in 10.0 ** np.arange(-12, 2):
            y = program.dual_feasible(best + noise * rng.normal(size=5))
            anywhere = rng.normal(size=4)
            assert bound(program, costs, y, anywhere) >= -exact.fun - 1e-12

    def test_a_reduced_cost_toward_an_infinite_bound_proves_nothing(self):
        program = Program(np.array([[1.0, -1]]), np.ones(1), 0, np.zeros(2), np.full(2, np.inf))
        costs, x = np.array([1, -1 + 1e-9]), np.array([1.0, 0])
        y = np.ones(1)
        for each in y, shrunk(program, costs, y, program.ranges):
            assert bound(program, costs, each, x) == np.inf
        assert bound(program, costs, balanced(program, costs, y, program.ranges), x) == np.inf

    def test_multipliers_are_corrected_for_free_variables(self):
        rng, free = np.random.default_rng(0), np.full(3, np.inf)
        matrix, y = rng.normal(size=(6, 3)), rng.uniform(1, 2, 6)
        program, costs = Program(matrix, np.zeros(6), 0, -free, free), y @ matrix
        noisy = y * (1 + 1e-9 * rng.normal(size=6))
        assert bound(program, costs, noisy, np.zeros(3)) == np.inf
        corrected = balanced(program, costs, noisy, program.ranges)
        assert bound(program, costs, corrected, np.zeros(3)) == pytest.approx(0, abs=1e-12)


def test_costs_that_are_not_a_number_are_refused():
    program, _ = polytope(np.random.default_rng(0))
    with pytest.raises(Unsupported, match="not finite"):
        LinearEngine(program).maximize(np.array([1, np.nan, 0, 0]))


def as_matrix(s):
    root = np.sqrt(2)
    return [[s[0], s[1] / root], [s[1] / root, s[2]]]


#: Each cone, with its definition in cvxpy, and a function that is not negative just on it.
CONES = {
    "second-order": (
        RotatedSecondOrder(4),
        lambda s: [cp.quad_over_lin(s[2:], s[0]) <= s[1]],
        lambda s: min(s[0], s[1], s[0] * s[1] - s[2:] @ s[2:]),
    ),
    "exponential": (
        Exponential(3),
        lambda s: [cp.ExpCone(s[0], s[1], s[2])],
        lambda s: s[2] - s[1] * np.exp(min(s[0] / s[1], 50)) if s[1] > 0 else -1,
    ),
    "power": (
        Power(3, (0.3, 0.7)),
        lambda s: [cp.PowCone3D(s[0], s[1], s[2], 0.3)],
        lambda s: s[0] ** 0.3 * s[1] ** 0.7 - abs(s[2]) if min(s[:2]) >= 0 else -1,
    ),
    "semidefinite": (
        Semidefinite(3, 2),
        lambda s: [cp.bmat(as_matrix(s)) >> 0],
        lambda s: np.linalg.eigvalsh(as_matrix(s))[0],
    ),
}


@pytest.mark.parametrize("name", CONES)
class TestCones:
    def sample(self, name):
        cone, _, depth = CONES[name]
        points = np.random.default_rng(0).normal(size=(600, cone.size))
        return Cones([cone] * len(points)), points, np.array([depth(s) >= 0 for s in points])

    def test_just_the_points_outside_are_cut_off(self, name):
        cones, points, inside = self.sample(name)
        misses = cones.misses(points.ravel(), np.abs(points).ravel()).reshape(points.shape)[:, 0]
        assert 20 < inside.sum() < 580
        assert ((misses <= 0) == inside).all()

    def test_no_plane_cuts_off_a_point_inside(self, name):
        cones, points, inside = self.sample(name)
        planes = [
            cones.dual_feasible(points.ravel()).reshape(points.shape),
            cones.supporting(points.ravel(), np.abs(points).ravel()).reshape(points.shape),
            Cones(cones.each[:1]).planes.toarray(),
        ]
        for each in planes:
            assert (each @ points[inside].T >= -1e-12).all()
            assert (each @ points[~inside].T < 0).any()

    def test_a_maximum_and_its_bound_agree_with_cvxpy(self, name):
        cone, constraints, _ = CONES[name]
        rng, s, ones = np.random.default_rng(1), cp.Variable(cone.size), np.ones(cone.size)
        units, costs = 10.0 ** rng.integers(-3, 4, cone.size), rng.normal(size=cone.size) - 0.5
        problem = cp.Problem(cp.Maximize(costs @ s), [*constraints(s), s >= -1, s <= 2])
        optimum = problem.solve(solver=cp.CLARABEL)
        program = Program(-np.diag(1 / units), 0 * ones, 0, -units, 2 * units, Cones([cone]))
        answer = ConicEngine(program).maximize(costs / units)
        assert costs / units @ answer.point == pytest.approx(optimum, abs=1e-6)
        assert answer.bound == pytest.approx(optimum, abs=1e-6)
        assert not answer.condition


@pytest.mark.parametrize("size", [5, 3000])
def test_a_point_is_moved_onto_the_rows_without_leaving_its_bounds(size):
    rng, each = np.random.default_rng(0), np.arange(size)
    exact = rng.random(size) * (each % 2)
    pairs = from_entries(
        np.append(each, each), np.append(each, each - 1) % size, np.ones(2 * size), (size, size)
    )[::3]
    program = Program(pairs, pairs @ exact, pairs.shape[0], np.zeros(size), np.ones(size))
    x = snapped(program, exact + 1e-8 * rng.random(size), np.full(size, 1e-7))
    assert program.violation(x) > 1e-10
    x = projected(program, x, np.ones(size), 1e-12)
    assert program.violation(x) <= 1e-12
    assert not x[::2].any()
