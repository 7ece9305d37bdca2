"""Inputs on which a solver's own word is wrong, or its own limits strike."""

import itertools
import multiprocessing
import os
import subprocess
import sys
import time

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize, sparse

import fracopt as fo
from fracopt.solvers.oracle.problem import OracleProblem
from tests import ill_scaled

OPTIMAL = fo.Status.OPTIMAL


def python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()


def both_kinds(A, b, lower, upper):
    x = cp.Variable(np.shape(A)[1])
    caps = [] if upper is None else [x <= upper]
    stated = fo.CvxpySet(x, [np.array(A) @ x <= b, x >= lower, *caps])
    return fo.Polytope(A, b, lower=lower, upper=upper), stated


def assert_proves(result, optimum):
    assert result.status is OPTIMAL
    assert result.value == pytest.approx(optimum, rel=1e-9, abs=1e-6)
    assert result.bound >= optimum - 1e-12 * abs(optimum)


@pytest.mark.parametrize("first", range(0, 240, 40))
def test_ill_scaled_problems_get_no_false_claim(first):
    outcomes = {seed: ill_scaled.outcome(seed) for seed in range(first, first + 40)}
    assert {seed: fault for seed, (*_, fault) in outcomes.items() if fault} == {}
    assert sum(status != "OPTIMAL" for _, pole, status, _ in outcomes.values() if not pole) <= 1


@pytest.mark.parametrize("seed", [300419, 300561])
def test_a_vertexs_rounding_beside_a_pole_is_covered_by_the_bound(seed):
    assert ill_scaled.outcome(seed)[-1] is None


def test_a_row_of_tiny_terms_still_caps_the_ratio():
    for X in both_kinds([[2, -0.5, -0.5]], [0], 1e-9, 1):
        assert_proves(fo.maximize(fo.SumOfRatios([[2, 0, 0]], [[0, 0.5, 0.5]]), X), 1)


def test_efficiencies_with_tiny_weights_match_the_multiplier_form():
    rng = np.random.default_rng(0)
    outputs, inputs = rng.uniform(1, 100, (2, 30, 3))
    rows = np.hstack([outputs, -inputs])
    X = fo.Polytope(rows, np.zeros(30), lower=1e-9, upper=1)
    for made, used in zip(outputs, inputs, strict=True):
        top, bottom = np.r_[made, 0 * used], np.r_[0 * made, used]
        exact = optimize.linprog(-top, rows, np.zeros(30), [bottom], [1])
        result = fo.maximize(fo.SumOfRatios([top], [bottom]), X)
        assert result.status is OPTIMAL
        assert result.value == pytest.approx(-exact.fun, abs=2e-6)


def test_a_pickled_set_keeps_its_meaning_in_a_new_process(tmp_path):
    head = "import pickle, sys, cvxpy as cp, fracopt as fo\n"
    write = """x = cp.Variable(2); p = cp.Parameter(2, value=[5, 5])
open(sys.argv[1], "wb").write(pickle.dumps(fo.CvxpySet(x, [x >= 0, x <= p])))"""
    read = "print(fo.maximize([1, 1], pickle.load(open(sys.argv[1], 'rb'))).x)"
    python(head + write, tmp_path / "set")
    assert python(head + read, tmp_path / "set") == "[5. 5.]"


def test_tiny_coefficients_count():
    for X in both_kinds([[1, -1e-9], [0, 1]], [1, 1e10], 0, None):
        assert_proves(fo.maximize([1, 0], X), 11)
    for X in both_kinds([[1e-8, 2e-8]], [1], 0, 1e8):
        assert_proves(fo.maximize([1, 0], X), 1e8)


def test_small_costs_count_beside_large_ones():
    for X in both_kinds([[1, 1]], [1], 0, None):
        assert_proves(fo.maximize([1, -1e9], X), 1)
        assert_proves(fo.maximize(fo.SumOfRatios([[1, 0]], [[0, 1]], [1], [1e-9]), X), 2e9)


def test_1e20_is_a_number():
    for X in (*both_kinds([[1, 1]], [-1e20], 0, 1), *both_kinds([[1, 1]], [1], [1e20, 0], 2e20)):
        with pytest.raises(fo.EmptySetError):
            fo.maximize([1, 2], X)
    for X in both_kinds([[1, -1]], [1], 0, 1e20):
        assert_proves(fo.maximize([1, 1], X), 2e20)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_integer_set_works_after_a_fork():
    x, rows = cp.Variable(3, integer=True), np.array([[3, 5, 7], [6, 4, 3]])
    X = fo.CvxpySet(x, [x >= 0, rows @ x <= [23, 25]])
    grid = np.array(list(itertools.product(range(8), repeat=3)))
    best = (grid[(grid @ rows.T <= [23, 25]).all(axis=1)] @ [5, 6, 7]).max()
    result = fo.maximize([5, 6, 7], X)
    assert (result.value, result.condition) == (best, "if the integer solver HiGHS is right")
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int(fo.maximize([5, 6, 7], X).value)), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == best


def test_duplicate_sparse_entries_add_up():
    A = sparse.csr_array(([1.0, 1, 1], [0, 0, 1], [0, 3]), shape=(1, 2))
    assert fo.maximize([3, 1], fo.Polytope(A, [4], lower=0)).x.tolist() == [2, 0]
    assert A.nnz == 3


def test_empty_unbounded_and_infeasible_differ_for_cones():
    x = cp.Variable(3)
    disc = cp.norm(x[:2]) <= 1
    with pytest.raises(fo.EmptySetError):
        fo.maximize([0, 0, 1], fo.CvxpySet(x, [disc, x[0] >= 2]))
    with pytest.raises(fo.EmptySetError):
        fo.maximize([0, 0, 1], fo.CvxpySet(x, [disc, x[0] + x[1] >= 1.5]))
    with pytest.raises(fo.UnboundedSetError):
        fo.maximize([0, 0, 1], fo.CvxpySet(x, [disc]))
    for without_a_ray in cp.square(x[0]) <= x[1], x[0] <= cp.log(x[1]):
        with pytest.raises(fo.UnboundedSetError):
            fo.maximize([1, 0, 0], fo.CvxpySet(x, [without_a_ray, x[2] == 0]))
    floor = fo.at_least([1, 1, 0], 1.5)
    result = fo.maximize([1, 0, 0], fo.CvxpySet(x, [cp.norm(x) <= 1]), constraints=[floor])
    assert result.status is fo.Status.INFEASIBLE


@pytest.mark.parametrize("size", [1e-6, 1.0, 1e6])
def test_each_kind_of_cone_is_proven_without_a_condition(size):
    x, S = cp.Variable(2), cp.Variable((2, 2), PSD=True)
    cases = [
        ([1, 1], fo.CvxpySet(x, [cp.sum(cp.exp(x / size)) <= 6, x >= 0]), 2 * np.log(3)),
        ([-1, -4], fo.CvxpySet(x, [cp.geo_mean(x) >= size, x <= 9 * size]), -4),
        ([1, 1], fo.CvxpySet(x, [cp.PowCone3D(size, x[0], x[1], 0.3), x[0] <= size]), 2),
        ([[0, 1], [1, 0]], fo.CvxpySet(S, [cp.trace(S) <= size]), 1),
    ]
    for direction, X, optimum in cases:
        result = fo.maximize(direction, X, tol=0, rtol=1e-7)
        assert (result.status, result.condition) == (OPTIMAL, "")
        assert result.value == pytest.approx(size * optimum, rel=1e-7)
        assert result.bound / size >= optimum - 1e-14


@pytest.mark.parametrize("scale", [1e-6, 1e-4, 1e-2])
def test_mean_over_a_small_variance(scale):
    x, risks, means = cp.Variable(3), scale * np.array([1, 3]), scale * np.array([2, 3])
    rows = [x[:2] >= 0, cp.sum(x[:2]) == 1, cp.sum_squares(cp.multiply(risks, x[:2])) <= x[2]]
    X = fo.CvxpySet(x, [*rows, x[2] <= 100 * scale**2])
    result = fo.maximize(fo.SumOfRatios([[*means, 0]], [[0, 0, 1]]), X, rtol=1e-7)
    grid = np.linspace([0, 1], [1, 0], 1_000_001)
    best = (grid @ means / (grid**2 @ risks**2)).max()
    assert result.status is OPTIMAL
    assert result.value == pytest.approx(best, rel=1e-7)
    assert result.bound >= best


def test_starts_apply_to_any_objective():
    f = fo.Objective(lambda x: (x[0] - 0.4) ** 2, lambda x: 2 * (x - 0.4))
    assert fo.maximize(f, fo.Polytope(lower=[0], upper=[1]), n_starts=200).x.tolist() == [1]


def test_a_proof_that_is_cut_short_has_the_default_calls_point():
    rng = np.random.default_rng(0)
    f = fo.SumOfRatios(rng.normal(size=(40, 60)), rng.random((40, 60)) ** 3, b0=0.05)
    X = fo.Polytope(rng.random((30, 60)), np.ones(30), lower=0)
    default = fo.maximize(f, X).value
    assert default > 185.087
    assert fo.maximize(f, X, certify=True, max_iter=1).value >= default - 1e-9
    assert fo.maximize(f, X, certify=True, time_limit=4).value >= default - 1e-9


def large_program():
    rng = np.random.default_rng(0)
    A = sparse.random_array((8000, 800), density=5 / 800, random_state=rng, format="csr")
    return rng.random(800), fo.Polytope(A, np.ones(8000), lower=0, upper=1)


def test_a_large_program_is_solved():
    costs, X = large_program()
    exact = optimize.linprog(-costs, X.A_ub, X.b_ub, bounds=(0, 1), method="highs-ipm")
    assert_proves(fo.maximize(costs, X), -exact.fun * (1 - 1e-10))


def test_the_time_limit_reaches_the_inner_solver(monkeypatch):
    costs, X = large_program()
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)  # so only HiGHS's own clock can strike
    monkeypatch.setattr("fracopt.sets.engine.LEAST_SECONDS", 0.0)
    result = fo.maximize(costs, X, x0=np.zeros(800), time_limit=1e-4)
    assert (result.status, result.value) == (fo.Status.LIMIT_REACHED, 0)


def test_either_tolerance_is_enough():
    A, B = [[1, 9, 4], [5, 0, 2], [2, 6, 2]], [[1, 3, 9], [1, 1, 6], [6, 2, 8]]
    f = fo.SumOfRatios(A, B, weights=1e12)
    strict = fo.maximize(f, fo.Simplex(3), certify=True, tol=1e-9)
    assert strict.status is fo.Status.STALLED or strict.gap <= 1e-14 * strict.value
    loose = fo.maximize(f, fo.Simplex(3), certify=True, rtol=1e-3)
    assert loose.status is OPTIMAL
    assert strict.value <= loose.bound <= loose.value * (1 + 1e-3)
    assert loose.n_oracle_calls < strict.n_oracle_calls
    with pytest.raises(ValueError, match="rtol"):
        fo.maximize(f, fo.Simplex(3), rtol=-1)


def test_a_gap_that_rounding_keeps_open_names_the_ratio():
    f = fo.SumOfRatios([[1, 0]], [[1, -1]], b0=[1e-9])
    result = fo.maximize(f, fo.Polytope([[-1, 1]], [0], lower=1, upper=2))
    assert result.status is fo.Status.STALLED
    assert "ratio 0" in result.message
    assert result.bound >= 2e9


def test_a_start_just_outside_the_set_cannot_beat_the_optimum():
    X = fo.Polytope([[2, -0.5, -0.5]], [0], lower=1e-9, upper=1)
    f = fo.SumOfRatios([[2, 0, 0]], [[0, 0.5, 0.5]])
    assert_proves(fo.maximize(f, X, x0=[1e-9] * 3), 1)


def test_a_full_disk_costs_only_time(tmp_path):
    code = """import resource, signal, fracopt as fo
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print(fo.tune([0, 1], [0.2, 0.8]).score_after)"""
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1") == "1.0"


def test_a_huge_set_is_refused_before_the_allocation():
    code = """import resource, fracopt as fo
from scipy import sparse
row = sparse.csr_array(([1.0], [0], [0, 1]), shape=(1, 10**9))
resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30,) * 2)
try:
    fo.maximize(fo.SumOfRatios(row, row, b0=[1]), fo.Simplex(10**9))
except ValueError as error:
    print(error)"""
    assert "GiB" in python(code, OPENBLAS_NUM_THREADS="1")


def test_the_conic_solvers_make_no_false_claim_on_ill_scaled_problems(monkeypatch):
    monkeypatch.setattr(OracleProblem, "_has_no_pole", lambda problem: False)
    monkeypatch.setattr("fracopt.solvers.conic.matrices.oracle_problem", lambda *_: None)
    seeds = [*range(40), 52, 56, 92, 132, 267, 277]
    cases = {seed: ill_scaled.case(seed) for seed in seeds}
    faults = {k: c.fault(c.solve()) for k, c in cases.items() if c.kind != "integer"}
    assert {seed: fault for seed, fault in faults.items() if fault} == {}
