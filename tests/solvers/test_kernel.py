"""Proofs on the compiled kernel: its sets, its limits, its failures, and when it is loaded."""

import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fracopt as fo
from fracopt.core import clock
from fracopt.sets import highs
from fracopt.solvers.tree import dense, loading
from fracopt.solvers.tree.kernel import entries, nodes
from tests import ill_scaled
from tests.solvers.test_branch_and_bound import HARD, HARD_SET, assert_brackets

OPTIMAL = fo.Status.OPTIMAL


@pytest.fixture(scope="module")
def proof():
    return fo.branch_and_bound(HARD, HARD_SET)  # on HiGHS


@pytest.fixture
def no_highs(kernel, monkeypatch):
    monkeypatch.setattr(highs, "run", lambda model: pytest.fail("HiGHS was asked."))


def assert_proves(result, proof):
    assert result.status is OPTIMAL
    assert result.value <= proof.bound
    assert proof.value <= result.bound + 1e-12


class TestSets:
    def test_a_polytope_needs_no_other_solver(self, proof, no_highs):
        assert_proves(fo.maximize(HARD, HARD_SET, certify=True), proof)

    def test_free_variables_negative_denominators_and_wild_units(self, proof, no_highs):
        units = np.geomspace(1e-7, 1e7, 20)
        turn = np.linalg.qr(np.random.default_rng(0).normal(size=(20, 20)))[0] / units
        rows = np.vstack([HARD_SET.A_ub, -np.eye(20)]) @ turn
        f = fo.SumOfRatios(-HARD.A @ turn, -HARD.B @ turn, -HARD.a0, -HARD.b0)
        result = fo.branch_and_bound(f, fo.Polytope(rows, [1] * 8 + [0] * 20))
        assert (result.status, result.value) == (OPTIMAL, pytest.approx(proof.value, abs=2e-5))

    @pytest.mark.parametrize("constrained", [False, True])
    def test_a_hulls_witnesses_rebuild_its_point(self, constrained, request):
        points = np.random.default_rng(0).random((30, 20)) ** 4
        floor = fo.at_least(HARD[0], np.quantile(HARD[0].values(points), 0.9))
        options = {"constraints": [floor] * constrained, "certify": True}
        reference = fo.maximize(HARD, fo.ConvexHull(points), **options)
        request.getfixturevalue("kernel")
        result = fo.maximize(HARD, fo.ConvexHull(points), **options)
        assert_proves(result, reference)
        assert result.mixture.weights @ points[[*result.mixture.witnesses]] == pytest.approx(
            result.x
        )
        assert not constrained or HARD[0](result.x) >= floor.level - 1e-9

    def test_an_integer_sum_agrees_with_enumeration(self, no_highs):
        rng = np.random.default_rng(0)
        f = fo.SumOfRatios(*rng.random((2, 5, 12)) ** 3, b0=0.2)
        X = fo.Polytope([weights := rng.random(12)], [2], lower=0, upper=1, integrality=1)
        points = np.array([*itertools.product([0.0, 1.0], repeat=12)])
        result = fo.maximize(f, X, certify=True)
        assert result.status is OPTIMAL
        assert result.value == pytest.approx(f.values(points[points @ weights <= 2]).max())

    def test_a_denominator_that_cancels_is_left_to_highs(self, kernel):
        result = ill_scaled.case(304042).solve()
        assert (result.status, len(result.history)) == (fo.Status.STALLED, 1)

    def test_ill_scaled_sums_get_no_false_claim(self, kernel):
        cases = [case for case in map(ill_scaled.case, range(240, 320)) if len(case.f) > 1]
        assert len(cases) > 10
        assert [fault for case in cases if (fault := case.fault(case.solve()))] == []


class TestTrouble:
    @pytest.mark.parametrize("calls", [1, 2, 5, 8])
    def test_ctrl_c_between_pauses_leaves_a_bound_that_holds(
        self, calls, proof, kernel, monkeypatch
    ):
        tighten, count = nodes.tighten, itertools.count(1)

        def interrupted(*arguments):
            outcome = tighten(*arguments)
            if next(count) == calls:
                raise KeyboardInterrupt
            return outcome

        monkeypatch.setattr(nodes, "tighten", interrupted)
        result = fo.branch_and_bound(HARD, HARD_SET)
        assert result.interrupted
        assert_brackets(result, proof)

    def test_a_long_tightening_pauses_and_resumes(self, kernel, monkeypatch):
        rng, tighten, outcomes = np.random.default_rng(0), nodes.tighten, []
        f = fo.SumOfRatios(*rng.random((2, 30, 250)), b0=0.5)
        X = fo.Polytope(rng.random((100, 250)), 1, lower=0)

        def stopping(*arguments):
            outcomes.append(tighten(*arguments))
            if outcomes[-1] != nodes.PAUSED:
                raise KeyboardInterrupt
            return outcomes[-1]

        monkeypatch.setattr(nodes, "tighten", stopping)
        assert fo.branch_and_bound(f, X).interrupted
        assert (outcomes[0], outcomes[-1]) == (nodes.PAUSED, nodes.DONE)

    @pytest.mark.parametrize("batches", [2, 6, 12, 20])
    def test_a_limit_within_the_first_ranges_leaves_a_point(
        self, batches, proof, kernel, monkeypatch
    ):
        count = itertools.count(1)
        monkeypatch.setattr(dense, "BATCH_CELLS", 1)
        monkeypatch.setattr(clock, "out_of_time", lambda: next(count) >= batches)
        result = fo.branch_and_bound(HARD, HARD_SET)
        assert (result.status, result.bound < np.inf) == (fo.Status.LIMIT_REACHED, batches > 12)
        assert_brackets(result, proof)

    @pytest.mark.parametrize("period", [1, 3])
    def test_highs_takes_the_nodes_on_which_it_fails(self, period, proof, kernel, monkeypatch):
        relax, count = nodes.relax, itertools.count()
        monkeypatch.setattr(
            nodes, "relax", lambda *a: relax(*a) if next(count) % period else np.inf
        )
        assert_proves(fo.branch_and_bound(HARD, HARD_SET), proof)

    def test_highs_takes_over_if_its_points_are_not_accurate(self, proof, kernel, monkeypatch):
        monkeypatch.setattr(dense, "CLEAN", -1.0)
        assert_proves(fo.branch_and_bound(HARD, HARD_SET), proof)


def test_the_short_proof_reaches_further_and_repeats(request, monkeypatch):
    monkeypatch.setattr("fracopt.methods.SHORT_PROOF", 0.06)
    assert fo.maximize(HARD, HARD_SET).status is fo.Status.STATIONARY
    request.getfixturevalue("kernel")
    first, again = fo.maximize(HARD, HARD_SET), fo.maximize(HARD, HARD_SET)
    assert (first.status, first.bound, first.value) == (OPTIMAL, again.bound, again.value)


class TestLoading:
    @pytest.fixture
    def loads(self, kernel, monkeypatch):
        """Pretend that nothing is cached, and list whether each load was allowed to compile."""
        asked = []
        monkeypatch.setattr(
            entries, "load", lambda may_compile: asked.append(may_compile) or may_compile
        )
        monkeypatch.setattr(loading, "LOADER", loading.Loader())
        return asked

    def test_a_proof_changes_engine_once_that_pays(self, loads, proof, monkeypatch):
        monkeypatch.setattr(loading, "LOAD_SECONDS", 0.01)
        monkeypatch.setattr(loading, "COMPILE_SECONDS", 0.05)
        assert_proves(fo.branch_and_bound(HARD, HARD_SET), proof)
        assert loads == [False, True]

    def test_a_small_proof_loads_nothing(self, loads):
        fo.branch_and_bound(HARD, HARD_SET)
        assert loads == []
        assert loading.LOADER.work > 0

    def test_work_that_the_kernel_cannot_do_does_not_count(self, loads):
        fo.branch_and_bound(HARD, HARD_SET.maximize, max_iter=1)
        assert loading.LOADER.work == 0

    @pytest.mark.parametrize(
        ("options", "expected"),
        [
            ({"certify": True}, [True]),
            ({"certify": True, "time_limit": 1000}, [False]),
            ({"certify": True, "time_limit": 2}, []),
            ({}, [False]),
        ],
    )
    def test_only_an_unlimited_proof_waits_for_the_compiler(self, options, expected, loads):
        loading.LOADER.work = 1e3
        fo.maximize(HARD[:2], HARD_SET, **options)
        assert loads == expected

    def test_an_edit_to_any_file_empties_the_cache(self, kernel, tmp_path):
        """In a copy of the package, the kernel is found in its cache until a callee changes."""
        shutil.copytree(Path(fo.__file__).parent, tmp_path / "fracopt")
        code = """import sys, fracopt as fo
fo.maximize(fo.SumOfRatios([[1, 9], [5, 0]], [[1, 3], [1, 1]]), fo.Simplex(2), certify=True)
assert "numba" not in sys.modules
from fracopt.solvers.tree.kernel import entries
print(entries.load(may_compile=False))"""

        def cached():
            run = subprocess.run(
                [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
            )
            assert run.returncode == 0, run.stderr
            return run.stdout.strip()

        if not list(tmp_path.glob("fracopt/solvers/tree/kernel/__pycache__/*.nbi")):
            pytest.skip("numba's cache is not kept beside the source.")
        assert cached() == "True"
        with open(tmp_path / "fracopt/solvers/tree/kernel/simplex.py", "a") as callee:
            callee.write("TOLERANCE = 1e-9\n")
        assert cached() == "False"
