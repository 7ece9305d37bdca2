import numpy as np
import pytest

import fracopt as fo
from tests.solvers.problems import (
    BOWL,
    CONCAVE,
    THREE,
    assert_met,
    assert_proven,
    concave,
    cvxpy_maximum,
    excess,
    polytope,
    ratios,
    vertex,
)

ROWS, COLUMNS = np.triu_indices(601)
GRID = np.column_stack([ROWS, COLUMNS - ROWS, 600 - COLUMNS]) / 600
THREE_ON_GRID = (GRID @ THREE.A.T / (GRID @ THREE.B.T)).sum(axis=1)


@pytest.mark.parametrize("floor_kind", CONCAVE)
@pytest.mark.parametrize("kind", CONCAVE)
@pytest.mark.parametrize("on_simplex", [False, True])
def test_a_concave_objective_under_a_concave_floor_agrees_with_cvxpy(kind, floor_kind, on_simplex):
    rng = np.random.default_rng([CONCAVE.index(kind), CONCAVE.index(floor_kind)])
    X, inside = (fo.Simplex(8), np.full(8, 1 / 8)) if on_simplex else polytope(rng)
    (g, twin), (h, floor_twin) = (concave(k, rng, len(inside)) for k in (kind, floor_kind))
    level, c = h(inside) - 0.05, rng.normal(size=len(inside))
    result = fo.maximize(g, X, constraints=[fo.at_least(h, level), fo.at_most(c, c @ inside)])
    optimum = cvxpy_maximum(twin, X, lambda x: [floor_twin(x) >= level, c @ x <= c @ inside])
    assert_proven(result, optimum)
    assert_met(result)


@pytest.mark.parametrize("kind", CONCAVE)
@pytest.mark.parametrize("seed", range(2))
def test_one_ratio_under_a_concave_floor_is_proven(kind, seed):
    rng = np.random.default_rng(seed)
    X, f, (h, twin) = fo.Simplex(8), ratios(rng, 1, 8), concave(kind, rng, 8)
    inside = rng.dirichlet(np.ones(8))
    result = fo.maximize(f, X, constraints=[fo.at_least(h, h(inside))], certify=True)
    assert result.status is fo.Status.OPTIMAL
    assert_met(result)
    # No feasible point exceeds the lowest bound that was ever claimed.
    m, c = excess(f, result.bound, inside)
    assert cvxpy_maximum(lambda x: m @ x + c, X, lambda x: [twin(x) >= h(inside)]) <= 1e-7


def test_a_ceiling_on_a_convex_function_when_minimizing():
    square = fo.Objective(lambda x: x @ x, lambda x: 2 * x, "convex")
    result = fo.minimize([1, 0], fo.Simplex(2), constraints=[fo.at_most(square, 0.625)])
    assert_proven(result, 0.25)


@pytest.mark.parametrize("kind", CONCAVE)
def test_a_concave_floor_above_the_maximum_is_proven_infeasible(kind):
    X, (h, twin) = fo.Simplex(5), concave(kind, np.random.default_rng(0))
    highest = cvxpy_maximum(twin, X)
    result = fo.maximize(np.arange(5), X, constraints=[fo.at_least(h, highest + 1e-3)])
    assert result.status is fo.Status.INFEASIBLE
    assert h(result.x) == pytest.approx(highest, abs=1e-5)


def test_a_convex_problem_takes_one_start_even_without_a_proof():
    one, many = (
        fo.maximize([1, 3, 2], vertex, constraints=[fo.at_least(BOWL, -0.4)], n_starts=count)
        for count in (1, 20)
    )
    assert many.status is fo.Status.STATIONARY
    assert many.n_oracle_calls == one.n_oracle_calls


@pytest.mark.parametrize("level", [5.5, 6.2, 6.42])
def test_a_floor_on_a_sum_of_ratios_is_met_but_never_called_optimal(level):
    c = np.array([0, 1, 2])
    result = fo.maximize(c, fo.Simplex(3), constraints=[fo.at_least(THREE, level)])
    assert (result.status, result.bound) == (fo.Status.STATIONARY, np.inf)
    assert result.value >= (GRID @ c)[level <= THREE_ON_GRID].max() - 1e-6
    assert_met(result)


def test_a_floor_beyond_a_local_maximum_is_found_by_restarts_or_by_scip():
    options = {"constraints": [fo.at_least(THREE, 6.3)], "x0": [0, 1, 0]}
    once = fo.maximize([0, 1, 0], fo.Simplex(3), n_starts=1, **options)
    assert_met(once)
    assert once.solver == "scip"
    assert_met(fo.maximize([0, 1, 0], fo.Simplex(3), **options))


def test_an_impossible_floor_on_a_sum_of_ratios_is_infeasible_by_the_word_of_scip():
    result = fo.maximize([1, 3, 2], fo.Simplex(3), constraints=[fo.at_least(THREE, 7)])
    assert result.status is fo.Status.INFEASIBLE
    assert "SCIP" in result.message
    assert THREE(result.x) >= THREE_ON_GRID.max()


def test_a_sum_of_ratios_under_a_concave_floor_beats_a_grid():
    result = fo.maximize(THREE, fo.Simplex(3), constraints=[fo.at_least(BOWL, -0.6)])
    assert result.status is fo.Status.STATIONARY
    assert result.value >= THREE_ON_GRID[(GRID**2).sum(axis=1) <= 0.6].max() - 1e-6
    assert_met(result)


@pytest.mark.parametrize(("f", "floor"), [(THREE, BOWL), (BOWL, THREE)])
def test_a_proof_that_cannot_be_given_is_refused(f, floor):
    with pytest.raises(ValueError, match="nonlinear constraints only if"):
        fo.maximize(f, fo.Simplex(3), constraints=[fo.at_least(floor, -1)], certify=True)
