"""One lifted ratio, or the least of several, by Dinkelbach's method and its generalization."""

import math
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import Array, Mask, dense
from fracopt.core.errors import DenominatorError, UnboundedSetError
from fracopt.core.oracle import OracleAnswer
from fracopt.core.ratios import ratio_bound
from fracopt.sets.engine import Engine
from fracopt.sets.integer import engine_for
from fracopt.sets.program import Program
from fracopt.solvers.conic.attainment import attained, without_limit
from fracopt.solvers.conic.problem import Best, RatioProgram
from fracopt.solvers.search import OUT_OF_ITERATIONS, UNRESOLVED, StopReason

#: The share of the value by which it is moved, to see how fast each ratio's level follows.
PROBE = 1e-6
#: A level that cannot be proven too high is raised by this factor, so many times at most.
RAISE, MAX_RAISES = 8.0, 8


def solve_levels(best: Best) -> StopReason:
    """Raise the level while some point has ``s - level * t > 0`` for every ratio."""
    search, lift, levels = best.search, best.lift, best.lift.outer.levels
    assert levels is not None
    engine = lift.engine if lift.program.cones.size else engine_for(_program(lift))
    margin, raises = 0.0, 0  # of the level above the best value
    first = lift.centre.value if lift.centre.value > -math.inf else 0.0
    for _ in range(search.max_steps):
        before = search.value
        level = before + margin if before > -math.inf else first
        asked = levels(level)
        if asked is None or ((lift.t_side < 0) & (asked > 0)).any():  # such a ratio is never > 0
            search.update_bound(level)
            break
        # A negative level would reward a loose upper estimate t. To find a point, ask for s >= 0
        # instead. To prove that there is none, ask for nothing.
        negative = (lift.t_side > 0) & (asked < 0) & np.isfinite(asked)
        floors = np.where(negative, -np.inf if margin else 0.0, asked)
        if not np.isfinite(floors).any():
            raise _wrong_sign(lift, negative)
        with np.errstate(invalid="ignore"):
            slopes = asked - cast(Array, levels(level - PROBE * (abs(level) or 1.0)))
        answer = _excess(best, engine, floors, slopes)
        search.n_direct_calls += 1
        z = answer.point
        best.offer(lift.point(z) if lift.whole is None else lift.at(lift.stated(z), z))
        if search.weights is None:
            raise DenominatorError("The objective is undefined at the best integer point.")
        if math.isfinite(bound := _bound(lift, level, floors, asked, answer.bound)):
            search.update_bound(bound + lift.noise(best.point))
            search.base.condition = answer.condition or search.base.condition
        search.record(best.stored(best.point), level=level * search.problem.sign)
        precision = search.precision(max(abs(search.value), abs(first)))
        if search.bound - search.value <= precision:
            break
        if search.value > before + max(margin, precision):
            continue
        if margin and negative.any() and not search.closed:
            raise _wrong_sign(lift, negative)
        if (margin and (search.closed or answer.bound <= 0)) or (raises := raises + 1) > MAX_RAISES:
            break
        if raises == 2 and len(lift) == 1 and np.isinf(engine.program.ranges).any():
            # Poor points cannot matter to the proof, but may be why a variable has no range.
            good = lift.s - lift.t.scaled(floors - np.abs(floors) / 2)
            engine = engine_for(engine.program.cut(-good.matrix, good.offset))
            continue
        margin = RAISE * margin or precision / 2
    else:
        return OUT_OF_ITERATIONS
    return UNRESOLVED


def _excess(best: Best, engine: Engine, floors: Array, slopes: Array) -> OracleAnswer:
    """Maximize the least of ``s - floors * t``, each in the objective's units."""
    lift, asked = best.lift, np.isfinite(floors)
    rows = lift.s[asked] - lift.t[asked].scaled(floors[asked])
    costs, offset, count = rows.direction(np.ones(len(rows))), rows.offset[0], rows.shape[0]
    if len(rows) != 1:
        units = np.abs(slopes * best.point.d)[asked]
        rows = rows.scaled(PROBE / np.where(units > 0, units, PROBE))
        engine, costs, offset = _least_of(lift, rows), np.eye(1, count + 1, count)[0], 0.0
    try:
        answer = engine.maximize(costs)
    except UnboundedSetError as error:
        error.direction = None if error.direction is None else error.direction[:count]
        raise without_limit(lift, error) from None
    return OracleAnswer(answer.point[:count], None, answer.bound + offset, answer.condition)


def _program(lift: RatioProgram) -> Program:
    if lift.whole is None:
        return lift.program
    return replace(lift.program, integer=np.isin(np.arange(len(lift.program.lower)), lift.whole))


def _least_of(lift: RatioProgram, rows: Affine) -> Engine:
    """Return the engine of a program whose last variable is at most each row."""
    program = _program(lift).widened(np.full(1, -np.inf), np.full(1, np.inf))
    return engine_for(
        program.cut(np.column_stack([-dense(rows.matrix), np.ones(len(rows))]), rows.offset)
    )


def _bound(lift: RatioProgram, level: float, floors: Array, asked: Array, excess: float) -> float:
    """Return what an excess that is proven at a level says of the optimum."""
    if len(lift) > 1:
        return level if excess <= 0 and (floors <= asked).all() else math.inf
    if lift.plain[0]:
        return lift.outer.at(floors + excess / lift.ends[0, 1])
    return lift.outer.at(floors if excess <= 0 else ratio_bound(floors, excess, lift.ends[0, 1]))


def _wrong_sign(lift: RatioProgram, negative: Mask) -> ValueError:
    return ValueError(
        f"The numerator of {lift.name(int(negative.argmax()))} is negative at the optimum. Over a "
        "convex denominator, it must not be."
    )


by_levels = partial(attained, run=solve_levels)
CONVEX = by_levels("conic", "one convex program")
LIFTED_DINKELBACH = by_levels("dinkelbach", "Dinkelbach, with exact convex steps")
LIFTED_MAXIMIN = by_levels("generalized_dinkelbach", "generalized Dinkelbach, with convex steps")
