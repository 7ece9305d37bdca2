"""What every solver owes its user, whichever way it is reached."""

import pickle
from functools import partial

import numpy as np
import pytest
from scipy import sparse

import fracopt as fo
from fracopt.core.ratios import MinOfRatios
from tests.solvers.problems import BOWL, ONE, THREE, assert_proven, vertex

LEAST = MinOfRatios(THREE.numerators[[0, 1]], THREE.denominators[[0, 1]])
#: Each solver with its problem on the simplex, and the maximum.
SOLVERS = {
    "linear": (partial(fo.maximize, [1, 3, 2]), 3),
    "vanilla": (partial(fo.frank_wolfe, BOWL, variant="vanilla"), -1 / 3),
    "pairwise": (partial(fo.frank_wolfe, BOWL, variant="pairwise"), -1 / 3),
    "corrective": (partial(fo.frank_wolfe, BOWL), -1 / 3),
    "newton": (partial(fo.dinkelbach, ONE), 3),
    "bisection": (partial(fo.dinkelbach, ONE, method="bisection"), 3),
    "alternating": (partial(fo.alternating_maximization, THREE, n_starts=8), 6.430022),
    "benson": (
        partial(fo.alternating_maximization, THREE, n_starts=8, variant="pairwise"),
        6.430022,
    ),
    "maximin": (partial(fo.maximize, LEAST), None),
    "rows": (partial(fo.maximize, ONE, constraints=[fo.at_least([1, 0, 0], 0.5)]), 2.5),
    "curved": (partial(fo.maximize, [0, 1, 0], constraints=[fo.at_least(BOWL, -0.5)]), 2 / 3),
    "proof": (partial(fo.branch_and_bound, THREE), 6.430022),
}


class Vertices:
    def maximize(self, direction):
        return vertex(direction).tolist()


class Guesses:
    heuristic = True

    def maximize(self, direction):
        return fo.Simplex(3).maximize(direction)


def vandal(direction):
    point = vertex(direction)
    direction[:] = np.nan
    return point


def solver_and_maximum(name):
    solve, maximum = SOLVERS[name]
    return solve, maximum or fo.references.charnes_cooper(LEAST, fo.Simplex(3)).value


@pytest.mark.parametrize(
    ("f", "certify", "solver", "status"),
    [
        ([1, 3, 2], False, "linear", "OPTIMAL"),
        (ONE, False, "dinkelbach", "OPTIMAL"),
        (BOWL, False, "frank_wolfe", "OPTIMAL"),
        (LEAST, False, "generalized_dinkelbach", "OPTIMAL"),
        (THREE, False, "frank_wolfe", "STATIONARY"),
        (THREE, None, "branch_and_bound", "OPTIMAL"),
        (THREE, True, "branch_and_bound", "OPTIMAL"),
    ],
)
def test_the_structure_picks_the_solver(f, certify, solver, status):
    result = fo.maximize(f, fo.Simplex(3), certify=certify)
    assert (result.solver, result.status.name) == (solver, status)


def test_minimize_reports_the_stated_objective_and_a_bound_from_below():
    result = fo.minimize(THREE, fo.Simplex(3), certify=True)
    grid = np.random.default_rng(0).dirichlet([0.3] * 3, 20_000)
    sampled = (grid @ THREE.A.T / (grid @ THREE.B.T)).sum(axis=1).min()
    assert result.bound <= result.value == THREE(result.x)
    assert sampled - 1e-2 <= result.value <= sampled + 1e-6
    assert result.gap == result.value - result.bound
    assert fo.minimize(THREE, fo.Simplex(3), certify=False).bound == -np.inf
    assert_proven(fo.minimize(ONE, fo.Simplex(3)), 0.5)


def test_minimizing_a_concave_objective_proves_nothing():
    assert fo.minimize(BOWL, fo.Simplex(3)).status is fo.Status.STATIONARY
    with pytest.raises(ValueError, match="convex when minimizing"):
        fo.minimize(BOWL, fo.Simplex(3), certify=True)


@pytest.mark.parametrize("name", SOLVERS)
def test_a_result_accounts_for_its_point_and_its_calls(name):
    (solve, maximum), calls = solver_and_maximum(name), []

    def oracle(direction):
        calls.append(direction)
        return fo.Simplex(3).maximize(direction)

    result = solve(oracle)
    mixture = result.mixture
    assert result.value == pytest.approx(maximum, abs=1e-6)
    assert result.n_oracle_calls == len(calls)
    assert mixture.weights.min() > 0
    assert mixture.weights.sum() == pytest.approx(1)
    assert mixture.weights @ np.eye(3)[list(mixture.witnesses)] == pytest.approx(result.x)
    assert result.status.value in repr(result)


@pytest.mark.parametrize("oracle", [vertex, Vertices(), vandal])
@pytest.mark.parametrize("name", SOLVERS)
def test_a_bare_oracle_works_with_every_solver(name, oracle):
    solve, maximum = solver_and_maximum(name)
    result = solve(oracle)
    assert result.value == pytest.approx(maximum, abs=1e-6)
    assert result.status is (fo.Status.OPTIMAL if name == "proof" else fo.Status.STATIONARY)


@pytest.mark.parametrize("f", [[1, 3, 2], ONE, BOWL, LEAST, THREE])
def test_certify_takes_a_bare_oracles_word_and_says_so(f):
    result = fo.maximize(f, vertex, certify=True)
    assert result.status is fo.Status.OPTIMAL
    assert "exact maximizers" in result.condition
    assert result.condition in result.message


@pytest.mark.parametrize("oracle", [lambda d: fo.OracleAnswer(vertex(d)), Guesses()])
@pytest.mark.parametrize("name", [name for name in SOLVERS if name != "proof"])
def test_a_heuristic_never_gives_optimal(name, oracle):
    result = SOLVERS[name][0](oracle)
    assert (result.status, result.bound) == (fo.Status.FEASIBLE, np.inf)


@pytest.mark.parametrize("oracle", [lambda d: fo.OracleAnswer(vertex(d)), Guesses()])
@pytest.mark.parametrize("f", [[1, 3, 2], ONE, BOWL, LEAST, THREE])
def test_certify_refuses_a_heuristic(f, oracle):
    with pytest.raises(ValueError, match="heuristic"):
        fo.maximize(f, oracle, certify=True)


def test_a_heuristics_negative_gap_is_not_clipped():
    result = fo.frank_wolfe([1, 3, 2], lambda d: fo.OracleAnswer(vertex(-d)), x0=[0, 1, 0])
    assert (result.value, result.history[0].detail["gap"]) == (3, -2)


def test_an_oracle_that_minimizes_is_caught_before_it_proves_anything():
    with pytest.raises(ValueError, match="oracle is not exact"):
        fo.maximize(THREE, lambda d: vertex(-d), certify=True)


@pytest.mark.parametrize("name", SOLVERS)
def test_an_empty_or_unbounded_set_gives_no_number(name):
    with pytest.raises(fo.EmptySetError):
        SOLVERS[name][0](fo.Polytope([[1, 1, 1]], [-1], lower=0))
    # These two look at the whole plane, on which the denominators also change sign.
    error = fo.DenominatorError if name in ("maximin", "rows") else fo.UnboundedSetError
    with pytest.raises(error):
        SOLVERS[name][0](fo.Polytope(A_eq=[[1, 1, 1]], b_eq=1))


@pytest.mark.parametrize(
    ("row", "fault"),
    [([1, 0, 2], "reaches zero"), ([1, -1, 2], "changes sign"), ([-1, 1, 2], "changes sign")],
)
def test_a_faulty_denominator_is_named(row, fault):
    one, two = fo.SumOfRatios([[1, 1, 1]], [row]), fo.SumOfRatios(np.ones((2, 3)), [[1, 2, 3], row])
    for solve in (
        fo.maximize,
        fo.minimize,
        fo.frank_wolfe,
        fo.alternating_maximization,
        fo.branch_and_bound,
    ):
        if solve is fo.minimize and fault == "reaches zero":  # far from the minimum
            assert solve(one, fo.Simplex(3)).value == pytest.approx(0.5)
            continue
        for index, f in enumerate([one, two]):
            with pytest.raises(fo.DenominatorError, match=f"ratio {index} {fault}"):
                solve(f, fo.Simplex(3))


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
@pytest.mark.parametrize("certify", [False, True])
def test_inputs_are_never_modified(convert, certify):
    matrices = [convert(m) for m in (THREE.A, -THREE.B, [[4.0, 2, 0]], np.ones((1, 3)))]
    vectors = [np.array(v) for v in ([-1.0, -1, -1], [3.0], [1.0], [0.0, 1, 0], [0.2, 0.3, 0.5])]
    before = pickle.dumps([matrices, vectors])
    (A, B, A_ub, A_eq), (weights, b_ub, b_eq, c, x0) = matrices, vectors
    f, X = fo.SumOfRatios(A, B, weights=weights), fo.Polytope(A_ub, b_ub, A_eq, b_eq, lower=0)
    fo.maximize(f, X, x0=x0, constraints=[fo.at_most(c, 0.4)], certify=certify)
    assert pickle.dumps([matrices, vectors]) == before
    assert f(x0) == pytest.approx(THREE(x0))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"objective": sum}, TypeError, "objective must be .* a gradient"),
        ({"objective": [1, np.nan, 2]}, ValueError, "objective has a NaN"),
        ({"objective": fo.Objective(sum, np.ones_like), "oracle": vertex}, ValueError, "`shape`"),
        ({"oracle": np.eye(3)}, TypeError, "oracle must have a method maximize"),
        ({"oracle": fo.Simplex(4)}, ValueError, r"shape \(3,\), but the set's x is \(4,\)"),
        ({"oracle": lambda d: None}, TypeError, "oracle must return a point"),
        ({"oracle": lambda d: (vertex(d), "witness")}, TypeError, "OracleAnswer"),
        ({"oracle": np.argmax}, ValueError, "oracle returned a point of shape"),
        ({"oracle": lambda d: d * np.nan}, ValueError, "oracle's point has a NaN"),
        ({"oracle": lambda d: fo.OracleAnswer(vertex(d), 0, None)}, ValueError, "oracle's bound"),
        ({"x0": [1, 1, 1]}, ValueError, "x0 lies outside"),
        ({"x0": [1, 0]}, ValueError, "x0 has shape"),
        ({"tol": 0}, ValueError, "tol must be a positive"),
        ({"time_limit": -1}, ValueError, "time_limit must be a positive"),
        ({"max_iter": 0}, ValueError, "max_iter must be an integer"),
        ({"n_starts": 2.5}, ValueError, "n_starts must be an integer"),
        ({"random_state": "a"}, ValueError, "random_state must be"),
        ({"callback": 3}, TypeError, "callback must be a function"),
        ({"maxiter": 3}, TypeError, "maxiter"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        fo.maximize(**{"objective": THREE, "oracle": fo.Simplex(3), **change})
