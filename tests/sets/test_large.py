"""Large sparse polytopes, whose shortcuts must give what SciPy's linear programs give."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import fracopt as fo
from fracopt.sets import highs

M, N = 400, 1700


def packing(seed):
    rng = np.random.default_rng(seed)
    entries = rng.uniform(0.1, 1, 2 * N), (rng.permutation(2 * N) % M, np.arange(2 * N) % N)
    A = sparse.csr_array(entries, (M, N))
    return rng, A, A @ np.full(N, 0.3)


@pytest.mark.parametrize("flip", [1, -1])
@pytest.mark.parametrize("solve", [fo.maximize, fo.minimize])
@pytest.mark.parametrize("kind", ["cone", "some bounds", "boxed", "equalities", "mixed signs"])
def test_one_ratio_leaves_no_better_vertex(kind, solve, flip, monkeypatch):
    rng, A, b = packing(0)
    lower, upper, equal = np.zeros(N), np.full(N, np.inf), 50 * (kind == "equalities")
    if kind == "some bounds":
        lower[:300], upper[200:600] = -0.2, 0.5
    upper = np.ones(N) if kind == "boxed" else upper
    top, bottom = rng.normal(size=N), rng.random(N) - 0.1 * (kind == "mixed signs")
    rows = {"A_ub": A[equal:], "b_ub": b[equal:], "A_eq": A[:equal], "b_eq": b[:equal]}
    cold, run = [], highs.interior_point
    monkeypatch.setattr(highs, "interior_point", lambda model: cold.append(1) or run(model))
    f = fo.SumOfRatios([flip * top], [flip * bottom], a0=[flip], b0=[flip * 100])
    result = solve(f, fo.Polytope(**rows, lower=lower, upper=upper))
    sign = 1 if solve is fo.maximize else -1
    check = linprog(sign * (result.value * bottom - top), **rows, bounds=np.c_[lower, upper])
    assert result.status is fo.Status.OPTIMAL
    assert result.value == pytest.approx((top @ check.x + 1) / (bottom @ check.x + 100), abs=1e-7)
    assert len(cold) == 1 or kind in ("boxed", "mixed signs")


def test_an_empty_set_and_a_pole_are_still_named():
    rng, A, b = packing(1)
    with pytest.raises(fo.EmptySetError):
        fo.maximize(fo.SumOfRatios(*rng.random((2, 1, N))), fo.Polytope(A, b, A[:1], 2 * b[:1], 0))
    f = fo.SumOfRatios(rng.random((1, N)), rng.random((1, N)), b0=[-5])
    with pytest.raises(fo.DenominatorError):
        fo.maximize(f, fo.Polytope(A, b, lower=0))


def test_starts_are_cut_by_their_work_unless_their_number_is_given(monkeypatch):
    monkeypatch.setattr("fracopt.solvers.multistart.MAX_WORK", 0.01)
    rng, A, b = packing(2)
    f, X = fo.SumOfRatios(*rng.random((2, 3, N)), b0=[100] * 3), fo.Polytope(A, b, lower=0)
    one, more = fo.maximize(f, X), fo.maximize(f, X, n_starts=4)
    starts = [{step.detail["start"] for step in r.history} for r in (one, more)]
    assert starts == [{0}, {0, 1, 2, 3}]
    assert "pass n_starts" in one.message
    assert "pass n_starts" not in more.message
    assert one.value == pytest.approx(more.value)


def test_a_large_polytope_whose_programs_are_easy_gets_every_start():
    n, rng = 3000, np.random.default_rng(0)
    f = fo.SumOfRatios(*rng.integers(1, 100, (2, 4, n)))
    rows = sparse.eye_array(n) + sparse.eye_array(n, k=1)
    result = fo.maximize(f, fo.Polytope(rows, np.ones(n), np.ones((1, n)), [1], lower=0))
    assert result.value >= (f.A / f.B).sum(axis=0).max() - 1e-9  # the best vertex
