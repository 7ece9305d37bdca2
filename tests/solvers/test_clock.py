"""The time limit and Ctrl-C reach every phase. A fake clock keeps these tests from being timed."""

import itertools
import signal
import time

import cvxpy as cp
import numpy as np
import pytest

import fracopt as fo
from fracopt.core import clock
from fracopt.sets import highs


@pytest.fixture
def fast_clock(monkeypatch):
    """Each look at the clock takes a fiftieth of a second."""
    ticks = itertools.count(1)
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) / 50)
    return ticks


def test_a_dive_for_a_first_point_ends_at_the_limit(fast_clock):
    n, m = cp.Variable(integer=True), cp.Variable(integer=True)
    between = [n >= 0, cp.norm(cp.hstack([n - m - 0.5, 0.1])) <= 0.3]  # no point, and no end
    problem = cp.Problem(cp.Maximize(cp.sqrt(n) / (m + 2)), between)
    result = fo.solve(problem, time_limit=1)
    assert result.status is fo.Status.NO_FEASIBLE_POINT
    assert "time_limit" in result.message
    assert n.value is None
    assert next(fast_clock) < 200


def test_an_unbounded_set_whose_rows_leave_no_integer_point_is_empty():
    n, m = cp.Variable(integer=True), cp.Variable(integer=True)
    with pytest.raises(fo.EmptySetError, match="no integer point"):
        fo.solve(
            cp.Problem(cp.Maximize(cp.sqrt(n) / (m + 1)), [n >= 0, m >= 0, 2 * n - 2 * m == 1])
        )


def test_setting_up_ends_at_the_limit(fast_clock):
    x = cp.Variable(300, bounds=[0, 1])
    problem = cp.Problem(cp.Maximize(cp.sum(cp.sqrt(x[1:]) / (x[:-1] + 1))))
    result = fo.solve(problem, time_limit=1)
    assert "time_limit" in result.message
    assert (result.status, problem.objective.value) == (fo.Status.LIMIT_REACHED, result.value)
    assert next(fast_clock) < 200


@pytest.fixture
def ctrl_c_at_first_point(monkeypatch):
    """Send the signal from within HiGHS, as soon as its integer solver has a point."""
    run = highs.run

    def interrupted(model):
        model.cbMipImprovingSolution.subscribe(lambda event: signal.raise_signal(signal.SIGINT))
        return run(model)

    monkeypatch.setattr(highs, "run", interrupted)
    # A shell starts a background job with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def knapsack():
    """HiGHS would take many minutes on it."""
    rng = np.random.default_rng(0)
    W = rng.integers(1, 999, (30, 120))
    return W.mean(0) + rng.integers(1, 99, 120), W, W.sum(1) // 2


@pytest.mark.usefixtures("ctrl_c_at_first_point")
@pytest.mark.parametrize("way", ["maximize", "ratio", "solve"])
def test_ctrl_c_stops_an_integer_solve_and_keeps_its_point(way):
    values, W, room = knapsack()
    X, x = fo.Polytope(W, room, lower=0, upper=1, integrality=1), cp.Variable(120, boolean=True)
    result = {
        "maximize": lambda: fo.maximize(values, X),
        "ratio": lambda: fo.maximize(fo.SumOfRatios([values], [W[0]], b0=1e6), X),
        "solve": lambda: fo.solve(cp.Problem(cp.Maximize(values @ x), [W @ x <= room])),
    }[way]()
    assert (result.status, result.interrupted) == (fo.Status.LIMIT_REACHED, True)
    assert X.violation(result.x) == 0
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.usefixtures("ctrl_c_at_first_point")
def test_ctrl_c_outside_a_solve_is_still_an_interrupt():
    values, W, room = knapsack()
    with pytest.raises(KeyboardInterrupt):
        fo.Polytope(W, room, lower=0, upper=1, integrality=1).maximize(values)
    assert not clock.current().interrupted


@pytest.mark.parametrize("way", ["maximize", "solve"])
def test_progress_shows_an_integer_solves_value_and_bound_while_it_runs(way, monkeypatch):
    notes = []
    monkeypatch.setattr("tqdm.std.tqdm.set_postfix_str", lambda _, note, **__: notes.append(note))
    values, W, room = knapsack()
    values, W, room, x = values[:25], W[:4, :25], room[:4] // 5, cp.Variable(25, boolean=True)
    if way == "solve":
        problem = cp.Problem(cp.Minimize(7 - values @ x), [W @ x <= room])
        best = fo.solve(problem, progress=True).value
    else:
        X = fo.Polytope(W, room, lower=0, upper=1, integrality=1)
        best = fo.minimize(fo.SumOfRatios([-values], [0 * values], 7, 1), X, progress=True).value
    shown = np.array([[float(part.split()[1]) for part in note.split(",")] for note in notes])
    value, bound, gap = shown[np.isfinite(shown).all(axis=1)].T
    assert gap.max() > 1
    assert bound.max() - 1e-2 <= best <= value.min() + 1e-2
