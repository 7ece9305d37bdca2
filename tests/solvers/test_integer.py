"""Integer variables, beside enumeration and SCIP."""

import itertools
import pickle

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import linprog

import fracopt as fo
from tests import models, planar


def lattice_problem(seed):
    """Return a signed problem in small integers, and the value of each feasible point."""
    rng, n, p = np.random.default_rng(seed), 5, 1 + seed % 4
    lower = rng.integers(-2, 1, n)
    upper = lower + rng.integers(1, 4, n)
    B = rng.integers(-3, 6, (p, n))
    flips = rng.choice([1, 1, -1], p)
    b0 = np.abs(B) @ np.maximum(-lower, upper) + rng.uniform(0.5, 3, p)
    f = fo.SumOfRatios(
        rng.normal(0, 5, (p, n)),
        B * flips[:, None],
        rng.normal(size=p),
        b0 * flips,
        rng.normal(size=p),
    )
    inside, rows = rng.integers(lower, upper + 1), rng.integers(-4, 6, (3, n))
    equal = int(seed % 3 == 0)
    X = fo.Polytope(
        rows[1:], rows[1:] @ inside + 2.5, rows[:equal], rows[:equal] @ inside, lower, upper, 1
    )
    share = fo.SumOfRatios(rng.normal(size=(1, n)), B[:1], b0=b0[:1])
    constraints = [fo.at_least(share, share(inside) - 0.01)] * (seed % 5 < 2)
    sign = 1 if seed // 4 % 2 else -1
    if seed % 7 == 0:
        f = f.min() if sign > 0 else f.max()
    points = np.array(list(itertools.product(*map(range, lower, upper + 1))), dtype=float)
    kept = (points @ X.A_ub.T <= X.b_ub).all(axis=1) & (points @ X.A_eq.T == X.b_eq).all(axis=1)
    for each in constraints:
        kept &= share.values(points) >= each.level
    return f, X, constraints, sign, {tuple(x): f(x) for x in points[kept]}


@pytest.mark.parametrize("seed", range(40))
def test_signed_problems_agree_with_enumeration(seed, engine):
    f, X, constraints, sign, values = lattice_problem(seed)
    best, solve = (
        sign * max(sign * v for v in values.values()),
        fo.maximize if sign > 0 else fo.minimize,
    )
    proof, quick = (solve(f, X, constraints=constraints, certify=c) for c in (True, False))
    assert proof.status is fo.Status.OPTIMAL
    assert proof.value == pytest.approx(best, abs=1e-6)
    for result in (proof, quick):
        assert result.value == pytest.approx(values[tuple(result.x)], abs=1e-12)
        assert sign * (result.bound - best) >= -1e-12
        assert len(result.mixture) == 1


def curved_problem(kind, seed):
    """Return a planar problem on a lattice, in one variable or both, and its best on a grid."""
    problem, _ = planar.planar(kind, seed)
    (a, b), steps = sorted(problem.variables(), key=cp.Variable.name), cp.Variable(2, integer=True)
    sign, mixed, values = 1 if seed % 2 else -1, seed % 4 < 2, []
    for a.value, b.value in itertools.product(
        np.arange(9) / 4, np.linspace(0, 2, 41 if mixed else 9)
    ):
        if all(constraint.violation() <= 0 for constraint in problem.constraints):
            values.append(sign * problem.objective.value)
    ties = [a == steps[0] / 4, steps[1] == 0 if mixed else b == steps[1] / 4]
    return (
        cp.Problem(problem.objective, problem.constraints + ties),
        sign,
        max(values, default=None),
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", planar.KINDS)
def test_curved_and_mixed_problems_agree_with_enumeration(kind, seed):
    problem, sign, best = curved_problem(kind, seed)
    result = fo.solve(problem, certify=True)
    assert result.status is fo.Status.OPTIMAL
    assert sign * result.bound >= best - 1e-9
    assert result.value == pytest.approx(problem.objective.value, abs=1e-9)
    assert max(np.max(constraint.violation()) for constraint in problem.constraints) <= 1e-8
    assert not (next(v for v in problem.variables() if v.attributes["integer"]).value % 1).any()


def test_one_mixed_ratio_agrees_with_a_linear_program_for_each_assignment():
    rng = np.random.default_rng(0)
    a, b, rows = rng.normal(size=6), rng.uniform(0.1, 1, 6), rng.uniform(0, 1, (2, 6))
    X = fo.Polytope(rows, 1.5, lower=0, upper=1, integrality=[1, 1, 1, 0, 0, 0])
    result = fo.maximize(fo.SumOfRatios([a], [b], b0=[1]), X)
    gains = []
    for bits in itertools.product([0, 1], repeat=3):
        run = linprog(
            result.value * b - a, rows, [1.5, 1.5], bounds=[(v, v) for v in bits] + [(0, 1)] * 3
        )
        gains += [-run.fun - result.value] if run.success else []
    assert result.status is fo.Status.OPTIMAL
    assert max(gains) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("family", [models.assortment, models.batches, models.fixed_costs])
def test_each_family_agrees_with_scip(family, engine):
    instance = family(2, 10, 0)
    proof, reference = fo.solve(instance.problem, certify=True), models.by_scip(instance)
    assert (proof.status, reference.proven) == (fo.Status.OPTIMAL, True)
    assert proof.value == pytest.approx(reference.value, abs=2e-5)
    assert fo.validate(proof, instance.problem).verdict == "optimal"


SHELF = fo.SumOfRatios(
    [[4, 8, 5, 8], [8, 10, 0, 0]], [[2, 4, 1, 1], [4, 5, 0, 0]], b0=1, weights=0.5
)


def test_an_assortment_by_each_way_in():
    x = cp.Variable(4, boolean=True)
    polytope = pickle.loads(
        pickle.dumps(fo.Polytope([[1] * 4], [2], lower=0, upper=1, integrality=1))
    )
    bits = fo.CvxpySet(x, [cp.sum(x) <= 2])
    for X in (polytope, bits):
        result = fo.maximize(SHELF, X, certify=True)
        assert (result.status, result.x.tolist()) == (fo.Status.OPTIMAL, [1, 0, 0, 1])
        assert result.value == pytest.approx(2.3)
        assert fo.validate(result, SHELF, X).verdict == "optimal"
    assert fo.maximize(SHELF, bits.maximize, certify=True).value == pytest.approx(2.4715, abs=1e-4)
    assert x.value is None


@pytest.mark.parametrize("seed", [1, 3])
def test_the_continuous_part_may_have_several_local_optima(seed, engine):
    A, B = np.random.default_rng(seed).integers(1, 100, (2, 4, 9)) ** 2
    rows = {"A_eq": [[1] * 8 + [0]], "b_eq": 1}
    f, X = fo.SumOfRatios(A, B), fo.Polytope(**rows, lower=0, upper=1, integrality=[0] * 8 + [1])
    fixed = [fo.Polytope(**rows, lower=[0] * 8 + [bit], upper=[1] * 8 + [bit]) for bit in (0, 1)]
    best = max(fo.maximize(f, each, certify=True).value for each in fixed)
    result = fo.maximize(f, X, certify=True, max_iter=300)
    assert (result.status, result.value) == (fo.Status.OPTIMAL, pytest.approx(best, rel=2e-6))


def test_a_curved_continuous_part_may_have_several_local_optima():
    rng, x, bit = np.random.default_rng(0), cp.Variable(2, bounds=[0, 8]), cp.Variable(boolean=True)
    squares = cp.hstack([cp.sum_squares(x - place) for place in rng.uniform(0, 8, (6, 2))])
    wells = cp.sum(1 / (squares + rng.uniform(0.1, 0.5, 6)))
    best = fo.solve(cp.Problem(cp.Maximize(wells), [x[0] <= 7]), certify=True).value
    mixed = cp.Problem(cp.Maximize(wells - 9 * bit), [x[0] <= 7 + bit])
    result = fo.solve(mixed, certify=True, max_iter=60)
    assert (result.status, result.value) == (fo.Status.OPTIMAL, pytest.approx(best, rel=2e-6))


def test_a_ratio_constraint_on_integers():
    share = fo.at_least(fo.SumOfRatios([[1, 0]], [[1, 1]]), 0.2)
    X = fo.Polytope([[1, 1]], [7], lower=0, integrality=1)
    assert fo.maximize([1, 4], X, constraints=[share]).x.tolist() == [2, 5]
    assert fo.minimize([2, 1], X, constraints=[share]).x.tolist() == [1, 0]  # 0/0 is no share
    assert (
        fo.maximize([1, 4], X, constraints=[fo.at_least([2, 0], 1), fo.at_most([2, 0], 1.5)]).status
        is fo.Status.INFEASIBLE
    )


@pytest.mark.parametrize("below", ["affine", "signed", "norm"])
@pytest.mark.parametrize("count", [1, 2])
def test_the_empty_choice_is_left_out(below, count):
    x, top, bottom = (
        cp.Variable(5, boolean=True),
        np.array([4, 7, 3, 9, 5]),
        np.array([3, 2, 4, 5, 6]),
    )
    size = {
        "affine": bottom @ x,
        "signed": cp.sum(x[1:]) + 1 - x[0],
        "norm": cp.norm(cp.multiply(bottom, x)),
    }[below]
    total = sum([top @ x / size, bottom @ x / (top @ x)][:count])
    values = []
    for x.value in np.array(list(itertools.product([0.0, 1.0], repeat=5))):
        values += [total.value] if size.value > 0 and (count == 1 or any(x.value)) else []
    result = fo.solve(cp.Problem(cp.Maximize(total)), certify=True)
    assert result.status is fo.Status.OPTIMAL
    assert result.value == pytest.approx(max(values))


def test_a_constraints_ratio_must_be_defined():
    x = cp.Variable(3, boolean=True)
    result = fo.solve(cp.Problem(cp.Minimize([3, 1, 2] @ x), [[1, 0.1, 1] @ x / cp.norm(x) >= 0.5]))
    assert (result.status, result.x.tolist()) == (fo.Status.OPTIMAL, [0, 0, 1])


@pytest.mark.parametrize("seed", range(2))
def test_switching_links_on_and_off_agrees_with_enumeration(seed):
    cross, x = (
        np.random.default_rng(seed).random((11, 11)) * (1 - np.eye(11)),
        cp.Variable(11, boolean=True),
    )
    rate = cp.sum(cp.log1p(x / (cross @ x / 5 + 0.01)))
    result = fo.solve(cp.Problem(cp.Maximize(rate), [cp.sum(x) >= 3]), certify=True)
    points = np.array([bits for bits in itertools.product([0, 1], repeat=11) if sum(bits) >= 3])
    assert result.status is fo.Status.OPTIMAL
    assert result.value == pytest.approx(
        np.log1p(points / (points @ cross.T / 5 + 0.01)).sum(axis=1).max()
    )


def test_integers_with_no_upper_bound():
    x = cp.Variable(2, integer=True)
    result = fo.solve(
        cp.Problem(cp.Maximize(cp.sum(cp.log1p(x) / (x + np.array([1, 9])))), [x >= 0]),
        certify=True,
    )
    assert (result.status, x.value.tolist()) == (fo.Status.OPTIMAL, [2, 7])
    rising = cp.Problem(cp.Maximize(x[0] / (x[0] + 1)), [x >= 0, x[1] <= 1])
    result = fo.solve(rising, certify=True, tol=1e-3)
    assert (result.status, result.attained) == (fo.Status.OPTIMAL, False)
    assert 1 - 1e-3 <= result.value < 1 <= result.bound


@pytest.mark.parametrize("f", [SHELF, SHELF[0]])
def test_a_set_with_no_integer_point_says_so(f, engine):
    with pytest.raises(fo.EmptySetError, match="no integer point"):
        fo.maximize(f, fo.Polytope(A_eq=[[2, 2, 4, 6]], b_eq=5, lower=0, upper=3, integrality=1))
    x = cp.Variable(2, integer=True)
    with pytest.raises(fo.EmptySetError, match="no integer point"):
        fo.solve(cp.Problem(cp.Maximize(x[0] / (x[1] + 2)), [cp.norm(x - 0.5) <= 0.6]))


@pytest.mark.parametrize("limit", [{"time_limit": 0}, {"max_iter": 1}])
def test_a_limit_leaves_an_integer_point_and_a_valid_bound(limit, engine):
    problem = models.assortment(6, 40, 0).problem
    optimum, cut = fo.solve(problem, certify=True).value, fo.solve(problem, certify=True, **limit)
    assert cut.status is fo.Status.LIMIT_REACHED
    assert cut.value <= optimum <= cut.bound < np.inf
    assert set(cut.x) == {0, 1}
    assert cut.x.sum() <= 4


def test_integrality_is_checked():
    with pytest.raises(ValueError, match="0 or 1"):
        fo.Polytope(lower=[0, 0], integrality=2)
    with pytest.raises(ValueError, match="number of variables"):
        fo.Polytope(lower=[0, 0], integrality=[1, 0, 1])


class TestOwnOracle:
    @staticmethod
    def best_two(direction):
        chosen = tuple(sorted(np.argsort(-direction)[:2].tolist()))
        point = np.isin(range(len(direction)), chosen) * 1.0
        return fo.OracleAnswer(point, chosen, float(direction @ point))

    def test_the_answer_is_one_of_its_own_beside_the_hulls_bound(self):
        result = fo.maximize(SHELF, self.best_two, integer=True, certify=True)
        assert (result.status, result.mixture.witnesses) == (fo.Status.FEASIBLE, ((0, 3),))
        assert (result.value, result.bound) == pytest.approx((2.3, 2.4715), abs=1e-4)

    def test_it_is_optimal_if_the_gap_closes(self):
        result = fo.minimize(SHELF, self.best_two, integer=True, certify=True)
        pairs = [np.isin(range(4), pair) for pair in itertools.combinations(range(4), 2)]
        assert result.status is fo.Status.OPTIMAL
        assert result.value == pytest.approx(min(map(SHELF, pairs)))

    def test_constraints_hold_for_the_answer_itself(self):
        half = fo.at_most([0, 0, 0, 1], 0.5)
        result = fo.maximize(SHELF, self.best_two, integer=True, constraints=[half])
        assert result.x.tolist() == [1, 0, 1, 0]
        between = [half, fo.at_least([0, 0, 0, 1], 0.2)]
        result = fo.maximize(SHELF, self.best_two, integer=True, constraints=between)
        assert (result.status, len(result.mixture)) == (fo.Status.NO_FEASIBLE_POINT, 1)

    def test_a_limit_leaves_no_mixture(self):
        result = fo.maximize(SHELF, self.best_two, integer=True, callback=lambda step: True)
        assert (result.status, len(result.mixture)) == (fo.Status.LIMIT_REACHED, 1)

    def test_an_empty_answer_is_left_out(self):
        f = fo.SumOfRatios([[4, 7, 3, 9, 5]], [[3, 2, 4, 5, 6]])
        result = fo.maximize(f, lambda direction: (direction > 0) * 1.0, integer=True)
        assert (result.x.tolist(), result.bound) == ([0, 1, 0, 0, 0], np.inf)
        bits = fo.CvxpySet(cp.Variable(5, boolean=True), [])
        for integer in (False, True):
            result = fo.maximize(f, bits, integer=integer)
            assert (result.status, result.value) == (fo.Status.OPTIMAL, 3.5)
