"""One curved ratio, or the least of several, by Dinkelbach's method and its generalization."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import Array, Mask, dense
from fracopt.core.errors import DenominatorError, UnboundedSetError, Unsupported
from fracopt.core.oracle import OracleAnswer
from fracopt.core.ratios import ratio_bound
from fracopt.sets.engine import Engine
from fracopt.sets.integer import engine_for
from fracopt.sets.program import Program
from fracopt.solvers.conic.attainment import without_limit
from fracopt.solvers.conic.problem import RatioProgram
from fracopt.solvers.conic.search import ConicSearch
from fracopt.solvers.levels import Outcome, search_levels
from fracopt.solvers.stops import OUT_OF_ITERATIONS, UNRESOLVED, StopReason

#: The share of the value by which it is moved, to see how fast each ratio's level follows.
PROBE = 1e-6
#: A level that cannot be proven too high is raised so many times at most.
MAX_MARGINS = 8


def solve_levels(search: ConicSearch) -> StopReason:
    """Raise the level while some point has ``s - level * t > 0`` for every ratio."""
    problem, levels = search.problem, search.problem.outer.levels
    assert levels is not None
    engine = problem.engine if problem.program.cones.size else engine_for(_program(problem))
    first = problem.centre.value if problem.centre.value > -math.inf else 0.0
    failures = 0  # levels that brought neither a better point nor a proof

    def test(margin: float) -> Outcome:
        nonlocal engine, failures
        before = search.value
        level = before + margin if before > -math.inf else first
        asked = levels(level)
        if asked is None or ((problem.t_side < 0) & (asked > 0)).any():  # such a ratio is never > 0
            search.update_bound(level)
            return Outcome.FINISHED
        # A negative level would reward a loose epigraph variable t. To find a point, ask for
        # s >= 0 instead. To prove that there is none, ask for nothing.
        negative = (problem.t_side > 0) & (asked < 0) & np.isfinite(asked)
        floors = np.where(negative, -np.inf if margin else 0.0, asked)
        if not np.isfinite(floors).any():
            raise _wrong_sign(problem, negative)
        with np.errstate(invalid="ignore"):
            slopes = asked - cast(Array, levels(level - PROBE * (abs(level) or 1.0)))
        answer = _excess(search, engine, floors, slopes)
        search.count_calls()
        z = answer.point
        search.offer_point(
            problem.point(z) if problem.integer is None else problem.at(problem.stated(z), z)
        )
        if search.best is None:
            raise DenominatorError("The objective is undefined at the best integer point.")
        bound = _bound(problem, level, floors, asked, answer.bound)
        search.update_bound(bound + problem.noise(search.point), answer.condition)
        search.record(search.best.x, search.value, level=level * search.sign)
        precision = search.precision(max(abs(search.value), abs(first)))
        if search.bound - search.value <= precision:
            return Outcome.FINISHED
        if search.value > before + max(margin, precision):
            return Outcome.IMPROVING
        if margin and negative.any() and not search.closed:
            raise _wrong_sign(problem, negative)
        if margin and (search.closed or answer.bound <= 0):
            return Outcome.FINISHED
        failures += 1
        if failures == 2 and len(problem) == 1 and np.isinf(engine.program.ranges).any():
            # Poor points cannot matter to the proof, but may be why a variable has no range.
            good = problem.s - problem.t.scaled(floors - np.abs(floors) / 2)
            engine = engine_for(engine.program.cut(-good.matrix, good.offset))
            return Outcome.IMPROVING
        return Outcome.CONVERGED

    return UNRESOLVED if search_levels(search, test, max_margins=MAX_MARGINS) else OUT_OF_ITERATIONS


def _excess(search: ConicSearch, engine: Engine, floors: Array, slopes: Array) -> OracleAnswer:
    """Maximize the least of ``s - floors * t``, each in the objective's units."""
    problem, asked = search.problem, np.isfinite(floors)
    rows = problem.s[asked] - problem.t[asked].scaled(floors[asked])
    costs, offset, count = rows.direction(np.ones(len(rows))), rows.offset[0], rows.shape[0]
    if len(rows) != 1:
        units = np.abs(slopes * search.point.d)[asked]
        rows = rows.scaled(PROBE / np.where(units > 0, units, PROBE))
        engine, costs, offset = _least_of(problem, rows), np.eye(1, count + 1, count)[0], 0.0
    try:
        answer = engine.maximize(costs)
    except UnboundedSetError as error:
        error.direction = None if error.direction is None else error.direction[:count]
        raise without_limit(problem, error) from None
    return OracleAnswer(answer.point[:count], None, answer.bound + offset, answer.condition)


def _program(problem: RatioProgram) -> Program:
    return (
        problem.program
        if problem.integer is None
        else replace(problem.program, integer=problem.integer)
    )


def _least_of(problem: RatioProgram, rows: Affine) -> Engine:
    """Return the engine of a program whose last variable is at most each row."""
    program = _program(problem).widened(np.full(1, -np.inf), np.full(1, np.inf))
    return engine_for(
        program.cut(np.column_stack([-dense(rows.matrix), np.ones(len(rows))]), rows.offset)
    )


def _bound(
    problem: RatioProgram, level: float, floors: Array, asked: Array, excess: float
) -> float:
    """Return what an excess that is proven at a level says of the optimum."""
    if len(problem) > 1:
        return level if excess <= 0 and (floors <= asked).all() else math.inf
    if problem.constant_denominator[0]:
        return problem.outer.at(floors + excess / problem.bounds[0, 1])
    return problem.outer.at(
        floors if excess <= 0 else ratio_bound(floors, excess, problem.bounds[0, 1])
    )


def _wrong_sign(problem: RatioProgram, negative: Mask) -> Unsupported:
    return Unsupported(
        f"The numerator of {problem.name(int(negative.argmax()))} is negative at the optimum. "
        "Over a convex denominator, it must not be."
    )
