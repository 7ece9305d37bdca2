"""Constraints that reduce to linear rows: those on a linear function or on one ratio."""

import numpy as np
import pytest

import fracopt as fo
from tests import scip
from tests.solvers.problems import (
    BOWL,
    CONCAVE,
    ONE,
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


def constrained(rng):
    """Return a polytope, constraints through a point of it, and the polytope that they leave."""
    X, inside = polytope(rng)
    c, floor, cap = rng.normal(size=5), ratios(rng, 1), ratios(rng, 1)
    constraints = [
        fo.at_most(c, c @ inside),
        fo.at_least(floor, floor(inside)),
        fo.at_most(cap, cap(inside)),
    ]
    (up, up0), (down, down0) = (
        excess(floor, floor(inside), inside),
        excess(cap, cap(inside), inside),
    )
    A, b = np.vstack([X.A_ub, c, -up, down]), [*X.b_ub, c @ inside, up0, -down0]
    return X, constraints, fo.Polytope(A, b, X.A_eq, X.b_eq, 0, 1)


@pytest.mark.parametrize("kind", CONCAVE)
@pytest.mark.parametrize("seed", range(4))
def test_a_concave_objective_agrees_with_cvxpy(kind, seed):
    rng = np.random.default_rng(seed)
    (X, constraints, smaller), (g, twin) = constrained(rng), concave(kind, rng)
    result = fo.maximize(g, X, constraints=constraints)
    assert_proven(result, cvxpy_maximum(twin, smaller))
    assert_met(result)


@pytest.mark.parametrize(("solve", "sense"), [(fo.maximize, "max"), (fo.minimize, "min")])
@pytest.mark.parametrize("seed", range(6))
def test_one_ratio_agrees_with_charnes_cooper(solve, sense, seed):
    rng = np.random.default_rng(seed)
    (X, constraints, smaller), f = constrained(rng), ratios(rng, 1)
    result = solve(f, X, constraints=constraints)
    assert_proven(result, fo.references.charnes_cooper(f, smaller, sense=sense).value)
    assert_met(result)


@pytest.mark.parametrize(("solve", "sense"), [(fo.maximize, "max"), (fo.minimize, "min")])
@pytest.mark.parametrize("seed", range(4))
def test_a_sum_of_ratios_agrees_with_scip(solve, sense, seed):
    rng = np.random.default_rng(seed)
    (X, constraints, smaller), f = constrained(rng), ratios(rng, 3)
    optimum = scip.solve(f, smaller, sense=sense, tol=1e-7).value
    proof = solve(f, X, constraints=constraints, certify=True)
    assert_proven(proof, optimum)
    assert_met(proof)
    local = solve(f, X, constraints=constraints, n_starts=5)
    assert (local.status, local.value) == (fo.Status.STATIONARY, pytest.approx(optimum, abs=1e-5))
    assert_met(local)


def test_the_mixture_is_of_the_sets_own_atoms():
    floors = [fo.at_least([1, 0, 0], 0.2), fo.at_least([0, 0, 1], 0.3)]
    mixture = fo.maximize([1, 3, 2], fo.Simplex(3), constraints=floors).mixture
    assert mixture.witnesses == (1, 2, 0)
    assert mixture.weights == pytest.approx([0.5, 0.3, 0.2])


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_a_floor_and_a_ceiling_make_an_equality_at_any_scale(scale):
    c = [0, scale, 0]
    both = [fo.at_least(c, 0.1 * scale), fo.at_most(c, 0.1 * scale)]
    assert fo.maximize(BOWL, fo.Simplex(3), constraints=both).x == pytest.approx([0.45, 0.1, 0.45])


def test_a_constraint_that_holds_on_the_whole_set_cuts_nothing_off():
    """Its slack is rounding noise, of either sign."""
    rng = np.random.default_rng(0)
    for _ in range(30):
        e, c = rng.normal(size=(2, 5))
        X = fo.Polytope(A_eq=[e], b_eq=e.sum() / 2, lower=0, upper=1)
        result = fo.maximize(c, X, constraints=[fo.at_least(3 * e, 1.5 * e.sum())])
        assert_proven(result, X.maximize(c).bound)


def test_a_constraint_may_leave_one_point():
    result = fo.maximize(THREE, fo.Simplex(3), constraints=fo.at_least([0, 0, 1], 1), certify=True)
    assert_proven(result, THREE([0, 0, 1]))


def test_a_sum_with_constant_denominators_is_a_linear_constraint():
    total = fo.SumOfRatios([[4, 0, 0], [0, 0, 1]], np.zeros((2, 3)), 1, [2, -1], [1, 3])
    result = fo.maximize([0, 2, 1], fo.Simplex(3), constraints=[fo.at_least(total, -2)])
    assert_proven(result, 1.5)  # the constraint is 2 x[0] - 3 x[2] >= 0.5


def test_a_denominator_may_vanish_where_the_constraints_exclude_it():
    f = fo.SumOfRatios([[1, 1]], [[1, 0]])
    assert_proven(fo.maximize(f, fo.Simplex(2), constraints=[fo.at_least([1, 0], 0.25)]), 4)


@pytest.mark.parametrize(("x0", "first"), [([0.3, 0.6, 0.1], True), ([0, 1, 0], False)])
def test_x0_is_the_start_only_if_it_meets_the_constraints(x0, first):
    result = fo.maximize(BOWL, fo.Simplex(3), x0=x0, constraints=[fo.at_least([1, 1, 2], 1.1)])
    assert np.allclose(result.history[0].x, x0) == first
    assert_proven(result, -1 / 3)


LOGARITHM = fo.Objective(lambda x: np.log(x).sum(), lambda x: 1 / x, "concave", shape=(3,))
CLASHING = [fo.at_least([1, 0, 0], 0.6), fo.at_least([0, 1, 0], 0.6)]


@pytest.mark.parametrize("f", [[1, 2, 3], ONE, THREE, BOWL, LOGARITHM])
@pytest.mark.parametrize("certify", [False, True])
def test_clashing_constraints_are_proven_infeasible(f, certify):
    result = fo.maximize(f, fo.Simplex(3), constraints=CLASHING, certify=certify)
    assert (result.status, result.gap) == (fo.Status.INFEASIBLE, np.inf)
    assert result.x == pytest.approx([0.5, 0.5, 0])


@pytest.mark.parametrize("oracle", [vertex, lambda direction: fo.OracleAnswer(vertex(direction))])
def test_an_oracle_without_bounds_proves_no_infeasibility(oracle):
    assert fo.maximize(ONE, oracle, constraints=CLASHING).status is fo.Status.NO_FEASIBLE_POINT


def test_a_floor_just_out_of_reach_is_not_passed_off_as_met():
    def status(level):
        return fo.minimize(THREE, fo.Simplex(3), constraints=[fo.at_least(ONE, level)]).status

    assert (status(3), status(3 + 1e-7)) == (fo.Status.OPTIMAL, fo.Status.INFEASIBLE)


@pytest.mark.parametrize(
    ("constraint", "error", "message"),
    [
        ("x >= 0", TypeError, "constraints must come from at_least or at_most"),
        (fo.at_least([1, 0], 1), ValueError, r"Constraint 0 takes x of shape \(2,\)"),
        (fo.at_least(sum, 1), TypeError, "constraint 0 must be .* a gradient"),
        (fo.at_least("recall", 0.9, label=1), TypeError, "belongs in tune"),
        (
            fo.at_least(fo.SumOfRatios([[1, 1, 1]], [[1, -1, 1]]), 1),
            fo.DenominatorError,
            "constraint 0, ratio 0 changes sign",
        ),
    ],
)
def test_bad_constraints_are_named(constraint, error, message):
    with pytest.raises(error, match=message):
        fo.maximize(ONE, fo.Simplex(3), constraints=[constraint])
