"""Known answers, limits, refusals and the history of branch and bound."""

import itertools

import numpy as np
import pytest
from scipy import sparse

import fracopt as fo
from fracopt.sets import highs
from tests.solvers.problems import THREE

HUMP = fo.SumOfRatios([[1], [-1]], [[1], [-1]], a0=[0, 1], b0=[1, 2])
UNIT = fo.Polytope(lower=[0], upper=[1])
SIMPLEX = fo.Polytope(A_eq=[[1, 1, 1]], b_eq=[1], lower=0)

_rng = np.random.default_rng(3)
HARD = fo.SumOfRatios(*_rng.random((2, 7, 20)), *_rng.uniform(0.1, 0.3, (2, 7)))
HARD_SET = fo.Polytope(_rng.random((8, 20)), np.ones(8), lower=0)
both_engines = pytest.mark.usefixtures("engine")
both_routes = pytest.mark.parametrize(
    "oracle", [HARD_SET, HARD_SET.maximize], ids=["rows", "columns"]
)


@pytest.fixture(scope="module")
def proof():
    result = fo.branch_and_bound(HARD, HARD_SET)
    assert result.status is fo.Status.OPTIMAL
    assert len(result.history) > 3
    return result


def assert_brackets(result, proof):
    assert result.value <= proof.bound
    assert result.bound >= proof.value - 1e-12
    assert HARD_SET.violation(result.x) <= 1e-9


@pytest.mark.parametrize(
    "oracle",
    [SIMPLEX, fo.Simplex(3), fo.ConvexHull(np.eye(3)), lambda c: np.eye(3)[c.argmax()]],
    ids=["polytope", "simplex", "hull", "function"],
)
@both_engines
def test_finds_the_optimum_that_local_ascent_misses(oracle):
    result = fo.branch_and_bound(THREE, oracle)
    assert result.status is fo.Status.OPTIMAL
    assert result.value == pytest.approx(6.430022, abs=1e-6)
    assert result.x == pytest.approx([0.88425, 0.11575, 0], abs=1e-5)


@both_engines
def test_the_maximum_need_not_be_a_vertex():
    result = fo.branch_and_bound(HUMP, UNIT)
    assert result.x == pytest.approx([0.5], abs=1e-6)
    assert result.value <= 2 / 3 + 1e-15 <= result.bound + 1e-15


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
@both_engines
def test_one_ratio_at_any_scale(scale):
    f = fo.SumOfRatios([[5 * scale, scale]], [[1, 2]], a0=[scale], b0=[3])
    result = fo.branch_and_bound(f, fo.Polytope([[2, 2], [1, -1]], [7, 1.5], lower=0))
    assert result.status is fo.Status.OPTIMAL
    assert result.x == pytest.approx([2.5, 1])


@pytest.mark.parametrize(
    ("f", "optimum"),
    [
        (fo.SumOfRatios([[1], [2]], [[1], [3]], b0=[1, 1], weights=0), 0),
        (fo.SumOfRatios([[2], [3]], [[1], [1]], a0=[2, 6], b0=[1, 2]), 5),
        (fo.SumOfRatios([[1], [1]], [[1], [1]], b0=[1, 1], weights=[1, -1]), 0),
        (fo.SumOfRatios([[1], [-3]], [[0], [0]], b0=[1, -2]), 2.5),
    ],
    ids=["no weights", "constant", "cancelling", "linear"],
)
@both_engines
def test_trivial_objectives_take_one_node(f, optimum):
    result = fo.branch_and_bound(f, UNIT)
    assert (result.status, len(result.history)) == (fo.Status.OPTIMAL, 1)
    assert result.value == pytest.approx(optimum)


@both_engines
def test_a_set_of_one_point():
    result = fo.branch_and_bound(HUMP, fo.Polytope(lower=[1], upper=[1]))
    assert (result.status, result.value) == (fo.Status.OPTIMAL, 0.5)


@both_engines
def test_a_variable_that_no_ratio_uses_may_be_unbounded():
    f = fo.SumOfRatios([[1, 0], [-1, 0]], [[1, 0], [-1, 0]], a0=[0, 1], b0=[1, 2])
    result = fo.branch_and_bound(f, fo.Polytope([[1, -1]], [0], lower=0, upper=[1, None]))
    assert result.status is fo.Status.OPTIMAL
    assert result.value == pytest.approx(2 / 3)


def test_a_curved_set():
    f = fo.SumOfRatios([[1, 2], [-2, 1], [0, -1]], [[1, 0], [0, 1], [1, 1]], b0=[2, 2, 3])
    result = fo.branch_and_bound(f, lambda c: c / (np.linalg.norm(c) or 1))
    angles = np.linspace(0, 2 * np.pi, 100_000)
    best = f.values(np.column_stack([np.cos(angles), np.sin(angles)])).max()
    assert result.status is fo.Status.OPTIMAL
    assert best - 1e-6 <= result.value <= best + 1e-6
    assert result.bound >= best


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@both_engines
def test_x_may_be_a_matrix(convert, proof):
    A, B = ([convert(row.reshape(4, 5)) for row in rows] for rows in (HARD.A, HARD.B))
    result = fo.branch_and_bound(fo.SumOfRatios(A, B, HARD.a0, HARD.b0), HARD_SET)
    assert result.x.shape == (4, 5)
    assert result.value == pytest.approx(proof.value, abs=1e-6)


@both_engines
def test_a_large_sparse_polytope_agrees_with_its_oracle():
    rng = np.random.default_rng(0)
    f = fo.SumOfRatios(*rng.random((2, 3, 400)), b0=[5, 5, 5])
    one_each = sparse.kron(sparse.eye_array(100), np.ones((1, 4)))
    explicit = fo.branch_and_bound(f, fo.Polytope(A_eq=one_each, b_eq=1, lower=0))
    implicit = fo.branch_and_bound(f, lambda c: np.eye(4)[c.reshape(-1, 4).argmax(axis=1)].ravel())
    assert explicit.status is implicit.status is fo.Status.OPTIMAL
    assert explicit.value == pytest.approx(implicit.value, abs=1e-6)


@both_engines
def test_the_mixture_keeps_the_witnesses():
    assert fo.branch_and_bound(THREE, fo.Simplex(3)).mixture.witnesses == (0, 1)


@both_engines
def test_the_same_call_gives_the_same_result():
    first, again = (fo.branch_and_bound(HARD, HARD_SET) for _ in range(2))
    assert (again.value, again.n_oracle_calls) == (first.value, first.n_oracle_calls)


@both_routes
@pytest.mark.parametrize(
    "limit",
    [{"time_limit": 0}, {"time_limit": 1e-9}, {"max_iter": 1}, {"callback": lambda step: True}],
    ids=["no time", "tiny time", "max_iter", "callback"],
)
@both_engines
def test_a_limit_leaves_a_finite_bound_that_holds(oracle, limit, proof):
    result = fo.branch_and_bound(HARD, oracle, **limit)
    assert result.status is fo.Status.LIMIT_REACHED
    assert np.isfinite(result.bound)
    assert len(result.history) <= 1
    assert_brackets(result, proof)


@both_routes
@pytest.mark.parametrize("programs", [2, 10, 30, 60, 100, 200])
def test_ctrl_c_at_any_moment_leaves_a_bound_that_holds(oracle, programs, proof, monkeypatch):
    solve, count = highs.solve, itertools.count(1)

    def interrupted(model):
        if next(count) == programs:
            raise KeyboardInterrupt
        return solve(model)

    monkeypatch.setattr(highs, "solve", interrupted)
    result = fo.branch_and_bound(HARD, oracle)
    assert "Interrupted" in result.message
    assert_brackets(result, proof)


@both_routes
@pytest.mark.parametrize("period", [1, 7])
def test_failed_programs_never_prune(oracle, period, proof, monkeypatch):
    solve, count = highs.solve, itertools.count()

    def unreliable(model):
        relaxation = model.getNumCol() > HARD_SET.shape[0]
        return highs.INFEASIBLE if relaxation and next(count) % period == 0 else solve(model)

    monkeypatch.setattr(highs, "solve", unreliable)
    result = fo.branch_and_bound(HARD, oracle, max_iter=50)
    assert period > 1 or result.status is fo.Status.STALLED
    assert_brackets(result, proof)


@both_routes
def test_the_bound_does_not_rest_on_the_solvers_tolerance(oracle, proof, monkeypatch):
    solve = highs.solve

    def sloppy(model):
        if model.getNumCol() > HARD_SET.shape[0]:
            model.setOptionValue("dual_feasibility_tolerance", 1e-2)
        return solve(model)

    monkeypatch.setattr(highs, "solve", sloppy)
    assert_brackets(fo.branch_and_bound(HARD, oracle, max_iter=50), proof)


@pytest.mark.parametrize("oracle", [SIMPLEX, fo.Simplex(3)])
@both_engines
def test_a_tol_below_rounding_stalls_with_a_bound_that_holds(oracle):
    result = fo.branch_and_bound(THREE, oracle, tol=1e-300)
    edge = np.linspace(0.884, 0.885, 100_001)
    assert result.status in (fo.Status.STALLED, fo.Status.OPTIMAL)
    assert result.gap < 1e-7
    assert result.bound >= THREE.values(np.column_stack([edge, 1 - edge, 0 * edge])).max()


def test_an_oracle_with_loose_bounds_stalls():
    def loose(c):
        return fo.OracleAnswer(np.eye(3)[c.argmax()], None, c.max() + 1e-3 * np.abs(c).max())

    result = fo.branch_and_bound(THREE, loose)
    assert result.status is fo.Status.STALLED
    assert 6.430022 <= result.bound <= 6.5
    assert fo.branch_and_bound(THREE, loose, tol=0.1).status is fo.Status.OPTIMAL


@pytest.mark.parametrize("exact_answers", [0, 2, 5, 20])
def test_an_answer_without_a_bound_is_refused(exact_answers):
    count = itertools.count()

    def oracle(c):
        bound = c.max() if next(count) < exact_answers else np.inf
        return fo.OracleAnswer(np.eye(3)[c.argmax()], None, bound)

    with pytest.raises(ValueError, match="heuristic"):
        fo.branch_and_bound(THREE, oracle)


def test_a_declared_heuristic_is_refused_before_it_is_asked():
    class Guess:
        heuristic = True

        def maximize(self, direction):
            raise AssertionError

    with pytest.raises(ValueError, match="heuristic"):
        fo.branch_and_bound(THREE, Guess())


@pytest.mark.parametrize(
    ("f", "polytope", "error"),
    [
        (HUMP, fo.Polytope([[1]], [-1], lower=0), fo.EmptySetError),
        (
            fo.SumOfRatios([[1], [1]], [[1], [2]], b0=1),
            fo.Polytope(lower=[0]),
            fo.UnboundedSetError,
        ),
        (HUMP, fo.Polytope(lower=[0], upper=[2]), fo.DenominatorError),
        (HUMP, fo.Polytope(lower=[0], upper=[3]), fo.DenominatorError),
    ],
    ids=["empty", "unbounded", "reaches zero", "changes sign"],
)
@both_engines
def test_problems_without_an_answer_raise(f, polytope, error):
    with pytest.raises(error):
        fo.branch_and_bound(f, polytope)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="max_iter"):
        fo.branch_and_bound(HUMP, UNIT, max_iter=0)
    with pytest.raises(TypeError, match="SumOfRatios"):
        fo.branch_and_bound([1.0], UNIT)


@both_engines
def test_the_history_is_a_binary_tree_with_falling_bounds():
    proof = fo.branch_and_bound(HARD, HARD_SET)
    fates = [step.detail["fate"] for step in proof.history]
    assert fates.count("pruned") == fates.count("split") + 1
    assert (np.diff([step.bound for step in proof.history]) <= 0).all()


@pytest.mark.parametrize("sense", ["max", "min"])
@both_engines
def test_boxes_are_in_the_users_units(sense):
    weights = np.array([-2.0, 3, 0.5, 1, -1, 2, 0])
    f = fo.SumOfRatios(HARD.A, -HARD.B, HARD.a0, -HARD.b0, weights)
    result = (fo.maximize if sense == "max" else fo.minimize)(f, HARD_SET, certify=True)
    ratios = f.ratios(result.x)
    leaves = [step.detail for step in result.history if step.detail["fate"] == "pruned"]
    root = result.history[0].detail["box"]
    assert ((root[:, 0] <= ratios + 1e-9) & (ratios <= root[:, 1] + 1e-9)).all()
    assert root[-1].tolist() == [-np.inf, np.inf]
    for leaf in leaves:
        assert (leaf["box"][:, 0] <= leaf["tightened"][:, 0]).all()
        assert (leaf["tightened"][:, 1] <= leaf["box"][:, 1]).all()
        assert (leaf["bound"] - result.bound) * (1 if sense == "max" else -1) <= 0
