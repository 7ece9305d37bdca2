"""However a solve is cut short, its point and its bound can be relied on."""

import itertools
import logging
from functools import partial

import numpy as np
import pytest

import fracopt as fo
from fracopt.core.ratios import MinOfRatios
from tests.solvers.problems import BOWL, THREE, assert_met, concave, ratios

RNG = np.random.default_rng(0)
ROOTS = concave("roots", RNG)[0]
SUM, ONE, FIVE = ratios(RNG, 4), ratios(RNG, 1), ratios(RNG, 5)
FLOOR = fo.at_least(np.ones(5), 3)


class Ball:
    """A curved set, on which every solver needs many steps. It can mimic Ctrl-C at some call."""

    shape = (5,)

    def __init__(self, interrupt_at=None):
        self.interrupt_at, self.calls = interrupt_at, 0

    def maximize(self, direction):
        self.calls += 1
        if self.calls == self.interrupt_at:
            raise KeyboardInterrupt
        point = 0.5 + 0.45 * direction / (np.linalg.norm(direction) or 1)
        return fo.OracleAnswer(point, None, direction @ point)


SOLVERS = {
    "frank_wolfe": partial(fo.frank_wolfe, ROOTS),
    "newton": partial(fo.dinkelbach, ONE),
    "bisection": partial(fo.dinkelbach, ONE, method="bisection"),
    "alternating": partial(fo.alternating_maximization, SUM, n_starts=1),
    "benson": partial(fo.alternating_maximization, SUM, n_starts=1, variant="pairwise"),
    "maximin": partial(fo.maximize, MinOfRatios(FIVE.numerators, FIVE.denominators)),
    "rows": partial(fo.maximize, ONE, constraints=[FLOOR]),
    "curved": partial(fo.maximize, ONE, constraints=[fo.at_least(ROOTS, ROOTS([0.6] * 5))]),
}
each_solver = pytest.mark.parametrize("name", SOLVERS)


@pytest.fixture(scope="module")
def finished():
    return {name: solve(Ball()) for name, solve in SOLVERS.items()}


def assert_reliable(result, finished):
    assert np.linalg.norm(result.x - 0.5) <= 0.45 + 1e-12
    assert result.bound >= finished.value - 1e-9
    assert all(result.value >= step.value - 1e-12 for step in result.history)
    if result.status is fo.Status.NO_FEASIBLE_POINT:
        assert result.constraints
        assert not result.history
    else:
        assert result.status is fo.Status.LIMIT_REACHED or result.gap <= 1e-6
        if result.constraints:
            assert_met(result)


@each_solver
def test_max_iter_counts_steps(name, finished):
    result = SOLVERS[name](Ball(), max_iter=2, **({"n_starts": 1} if name == "curved" else {}))
    assert len(result.history) == 2 < len(finished[name].history)
    assert "max_iter" in result.message
    assert_reliable(result, finished[name])


@each_solver
def test_a_time_limit_of_zero_still_gives_a_point(name, finished):
    result = SOLVERS[name](Ball(), time_limit=0)
    assert "time_limit" in result.message
    assert len(result.history) <= 1
    assert_reliable(result, finished[name])


@each_solver
def test_a_callback_sees_every_step_and_only_true_stops_the_solve(name, finished):
    seen = []
    whole = SOLVERS[name](Ball(), callback=lambda step: seen.append(step) or "not a boolean")
    assert tuple(seen) == whole.history
    assert whole.value == finished[name].value
    count = itertools.count(1)
    result = SOLVERS[name](Ball(), callback=lambda step: next(count) == 2)
    assert len(result.history) == 2
    assert "callback" in result.message
    assert_reliable(result, finished[name])


@each_solver
def test_ctrl_c_in_the_callback_keeps_the_best_point(name, finished):
    def interrupt(step):
        raise KeyboardInterrupt

    result = SOLVERS[name](Ball(), callback=interrupt)
    assert result.message.startswith("Interrupted")
    assert len(result.history) == 1
    assert_reliable(result, finished[name])


@each_solver
def test_ctrl_c_in_any_oracle_call_but_the_first_keeps_the_best_point(name, finished):
    with pytest.raises(KeyboardInterrupt):
        SOLVERS[name](Ball(interrupt_at=1))
    calls = finished[name].n_oracle_calls
    for call in np.unique(np.geomspace(2, calls, 8).round()):
        try:
            result = SOLVERS[name](Ball(interrupt_at=call))
        except KeyboardInterrupt:
            pytest.fail(f"The point was lost at call {call}.")
        assert result.message.startswith(("Interrupted", "Optimal"))
        assert_reliable(result, finished[name])


@pytest.mark.parametrize("floor", [fo.at_least([0, 1, 0], 0.5), fo.at_least(BOWL, -0.4)])
def test_a_limit_before_any_feasible_point_is_no_silent_violation(floor):
    result = fo.maximize(THREE, fo.Simplex(3).maximize, constraints=[floor], time_limit=0)
    assert result.status is fo.Status.NO_FEASIBLE_POINT
    assert "time_limit" in result.message


def test_an_error_in_the_oracle_is_not_swallowed():
    with pytest.raises(ZeroDivisionError):
        fo.maximize(THREE, lambda direction: 1 / 0)


@pytest.mark.parametrize("certify", [False, True])
def test_a_solve_is_silent_unless_asked_for_a_progress_bar(certify, capfd):
    X = fo.Polytope(A_eq=[[1, 1, 1]], b_eq=1, lower=0)
    solve = partial(fo.maximize, THREE, X, certify=certify, n_starts=2)
    solve(constraints=[fo.at_most([1, 0, 0], 0.5)])
    assert capfd.readouterr() == ("", "")
    result = solve(progress=True)
    out, err = capfd.readouterr()
    assert not out
    assert f"{result.solver}: {len(result.history)} steps" in err


def test_the_log_has_each_step_and_the_result(caplog):
    with caplog.at_level(logging.DEBUG, logger="fracopt"):
        result = fo.maximize(BOWL, fo.Simplex(3))
    assert [r.levelname for r in caplog.records] == ["DEBUG"] * len(result.history) + ["INFO"]
    assert caplog.messages[-1] == repr(result)
