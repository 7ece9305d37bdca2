"""Solve a model, and compare every claim in the outcome with what a grid of points shows."""

import itertools
import signal
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fracopt as fo
from fracopt.core.errors import Unsupported
from tests.model_generator.arithmetic import Arithmetic, Array
from tests.model_generator.grid import Grid, Sample, inside_bounds
from tests.model_generator.model import Model, by_name

#: A solve hangs if it uses this many seconds of processor time beyond its time limit.
OVERRUN = 5.0
#: A point is feasible if each constraint holds somewhere within this share of each entry,
NEARBY = 1e-6
#: or within this share of the entry's unit.
DUST = 1e-9
#: A bound or a value may be off by this share of the objective's size, which is rounding.
ROUNDING = 1e-9
#: An optimum may be off by this much, or by this share, which are the defaults of `solve`.
TOLERANCE = 1e-6
#: An objective is unbounded if its best value keeps growing as points get this remote.
REACHES = 1e4, 1e8, 1e12
#: An exponential passes this value, and then overflows, before the first reach.
OVERFLOWING = 1e250


class Verdict(NamedTuple):
    """How a solve ended, and the kind and the description of its fault, if it has one."""

    outcome: str
    fault: str = ""
    detail: str = ""


class _Hang(BaseException):
    pass


def judge(model: Model, time_limit: float) -> Verdict:
    problem = model.build()
    try:
        with _alarm(time_limit + OVERRUN), warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            result = fo.solve(problem, time_limit=time_limit, **model.options)
    except _Hang as error:
        return Verdict("hang", "hang", _place(error))
    except Exception as error:
        return Verdict(type(error).__name__, *_error_fault(model, error))
    values = {variable.name(): variable.value for variable in problem.variables()}
    return Verdict(result.status.name, *result_fault(model, result, values))


def result_fault(model: Model, result: fo.Result, values: dict[str, Any]) -> tuple[str, str]:
    """Judge a result, given the values that it left in the variables."""
    grid, sign = Grid(model), 1 if model.maximize else -1
    has_point = result.status.name not in ("INFEASIBLE", "NO_FEASIBLE_POINT")
    if has_point and any(value is None for value in values.values()):
        return "wrong point", "a variable was left without a value"
    x = _flat(model, values) if has_point else None
    if x is not None and (miss := _point_fault(model, grid, x, result.value)):
        return "wrong point", f"{miss} at {x.tolist()}"
    best, where = grid.best(start=x)
    if best == -np.inf:
        return "", ""
    seen = f"{sign * best:.12g} at {where.tolist()}"
    slack = ROUNDING * max(abs(best), grid.usual)
    if result.status.name == "INFEASIBLE":
        return "untrue error", f"called infeasible, but the objective is {seen}"
    if not best <= sign * result.bound + slack:
        return "false bound", f"the bound is {result.bound:.12g}, but the objective is {seen}"
    allowed = TOLERANCE * max(1, abs(result.value)) + slack
    if result.status.name == "OPTIMAL" and not best <= sign * result.value + allowed:
        return "false bound", f"{result.value:.12g} is called optimal, but the objective is {seen}"
    finished = has_point and result.status.name != "LIMIT_REACHED"
    if finished and best > 1e6 * grid.usual and _growth(grid) > 10:
        return "missed error", f"the objective is unbounded, but the value is {result.value:.6g}"
    return "", ""


def _flat(model: Model, values: dict[str, Any]) -> Array:
    given = [values.get(u.name, np.full(u.shape, inside_bounds(u))) for u in model.unknowns]
    return np.concatenate([np.ravel(value) for value in given]).astype(float)


def _point_fault(model: Model, grid: Grid, x: Array, value: float) -> str:
    integer = np.array([unknown.integer for unknown in grid.entries])
    if not np.isfinite(x).all() or (x != np.round(x))[integer].any():
        return "an entry is not finite, or not an integer"
    radius = np.where(integer, 0, NEARBY * np.abs(x) + DUST * grid.units.ravel())[:, None]
    offsets = np.array(list(itertools.product([0, -1, 1], repeat=len(x)))).T * radius
    if ((x[:, None] + radius < grid.lower) | (x[:, None] - radius > grid.upper)).any():
        return "a bound is missed"
    neighbours = np.hstack(
        [x[:, None] + offsets, (x[:, None] + offsets).clip(grid.lower, grid.upper)]
    )
    here, around = by_name(model.unknowns, x[:, None]), by_name(model.unknowns, neighbours)
    for row in model.rows:
        left, right = Arithmetic()(row.left, around), Arithmetic()(row.right, around)
        excess, slack = left - right, NEARBY * np.abs(right)
        below, above = (excess <= slack).any(axis=-1), (excess >= -slack).any(axis=-1)
        if not {"<=": below, ">=": above, "==": below & above}[row.relation].all():
            return f"{row} is missed"
        if np.isnan(Arithmetic(clip=True)(row.left, here)).any():
            return f"{row} has a zero denominator"
    if np.isnan(Arithmetic()(model.objective, around)).all():
        return "the point is outside the objective's domain"
    true = Arithmetic(clip=True)(model.objective, here).item()
    closest = by_name(model.unknowns, x[:, None] + offsets * ROUNDING)
    noise = np.ptp(Arithmetic(clip=True)(model.objective, closest))
    if not abs(true - value) <= ROUNDING * max(abs(true), grid.usual) + np.nan_to_num(noise):
        return f"the value is {value:.12g}, but the objective is {true:.12g}"
    return ""


def _error_fault(model: Model, error: Exception) -> tuple[str, str]:
    said = f"{type(error).__name__}: {str(error)[:300]} ({_place(error)})"
    if isinstance(error, Unsupported):
        return ("untrue error", f"refused: {said}") if model.promised else ("", "")
    if not isinstance(error, fo.EmptySetError | fo.UnboundedSetError | fo.DenominatorError):
        innermost = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        ours = "fracopt" in innermost.parts and type(error) in (ValueError, RuntimeError)
        return "untrue error" if ours else "foreign traceback", said
    grid = Grid(model)
    best, where = grid.best()
    if isinstance(error, fo.EmptySetError):
        true = best == -np.inf
    elif isinstance(error, fo.DenominatorError) and _denominator_fails(grid):
        true = True
    else:
        true = _growth(grid) > 0.25
    seen = f"the best gain seen is {best:.9g} at {where.tolist()}"
    return ("", "") if true else ("untrue error", f"{seen}, but {said}")


def _growth(grid: Grid) -> float:
    """Return the objective's gain from the second reach to the third, over its gain before that.

    It is 1 for a logarithm, more for a power, and near 0 for an objective that is bounded.
    """
    best, where = [], None
    for reach in REACHES:
        gain, where = grid.best(reach, where)
        best.append(gain)
    if best[2] > OVERFLOWING:
        return np.inf
    if not best[2] - best[1] > TOLERANCE * max(abs(best[1]), grid.usual):
        return 0.0
    return (best[2] - best[1]) / max(best[1] - best[0], 1e-300)


def _denominator_fails(grid: Grid) -> bool:
    """Whether a denominator takes both signs, or is only zero, where it is needed.

    The objective's are needed on the feasible set. A constraint's are needed to say what that set
    is, so they count wherever the constraints without denominators hold.
    """

    def reaches(index: int, sign: int) -> float:
        def score(sample: Sample) -> Array:
            needed = sample.within if index < sample.n_objective else sample.plain
            return np.nan_to_num(
                np.where(needed, sign * sample.denominators[index], -np.inf),
                nan=-np.inf,
                neginf=-np.inf,
            )

        return score(grid.sample(grid.climb(score))).max()

    for index in range(len(grid.wide.denominators)):
        most, least = reaches(index, 1), -reaches(index, -1)
        if least < 0 < most or least == most == 0:
            return True
    return False


def _place(error: BaseException) -> str:
    """Name the innermost lines of fracopt that an error passed through."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if "/fracopt/" in f.filename]
    return " < ".join(f"{f.filename.split('/fracopt/')[-1]}:{f.lineno}" for f in frames[:-4:-1])


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Raise `_Hang` after so much processor time, which other programs do not inflate."""

    def ring(*_: object) -> None:
        raise _Hang

    before = signal.signal(signal.SIGPROF, ring)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
