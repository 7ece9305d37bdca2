"""Tell an optimum from a value that is only approached, at infinity or at a denominator's 0."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import Array, dense
from fracopt.core.errors import DenominatorError, EmptySetError, UnboundedSetError
from fracopt.sets.conic import ConicEngine
from fracopt.sets.integer import engine_for
from fracopt.solvers.conic.problem import Point, RatioProgram
from fracopt.solvers.conic.search import ConicSearch

#: A guard is examined if it is below this share of its value at the centre.
SUSPECT = 1e-3
#: The shares of the ratios that are given up, to see how far a guard can then rise. If it rises
#: with the loss, it is zero at no loss.
LOSSES = (1e-8, 1e-6)
#: A point is far out if it is this many times the centre's size.
FAR_OUT = 1e2
#: Steps along a ray, in units of the point's own size.
STRIDES = (1e1, 1e2, 1e3, 1e4)
#: Shares of the way from a denominator's zero to the centre, at which the objective is watched.
APPROACH = (1e-2, 1e-3, 1e-4, 1e-5)
#: An ascent is checked for having no end once its point or a ratio has grown by this factor.
RUNAWAY = 1e9

UNBOUNDED = "The objective is unbounded: it improves without limit"


def check_attained(search: ConicSearch) -> None:
    """Raise if the best value is only approached, at infinity or at a denominator's zero."""
    check_runaway(search, final=True)
    _check_infinity(search)
    _check_guards(search)


def without_limit(problem: RatioProgram, error: UnboundedSetError) -> ValueError:
    """Explain a ray of the problem's program along which the objective improves without limit."""
    ray = error.direction
    if problem.original is not None and len(problem.vanishing) and (ray is None or ray[-1] > 0):
        at = np.zeros(len(problem.vanishing)) if ray is None else problem.vanishing(ray)
        return DenominatorError(
            f"{UNBOUNDED} as {problem.vanishing_name(int(at.argmin()))} approaches zero."
        )
    if ray is None:
        return UnboundedSetError(f"{UNBOUNDED}. The set is unbounded too, by the word of Clarabel.")
    return _along(problem.x.matrix @ ray, UNBOUNDED)


def check_pole(problem: RatioProgram, zero: Array, name: str) -> None:
    """Raise if the objective improves without limit toward the x where a denominator vanishes."""
    inward = problem.centre.x - zero
    if _grows([problem.at(zero + share * inward).value for share in APPROACH]):
        raise DenominatorError(
            f"The objective is unbounded: {name} reaches zero on the feasible set, which is a "
            "pole. Keep it away from zero by a constraint."
        )


def check_runaway(search: ConicSearch, *, final: bool = False) -> None:
    """Raise if the best point is on its way to a pole, or to infinity.

    Before the end, a value that levels off is no fault, since a better one may lie elsewhere.
    """
    problem = search.problem.original or search.problem
    x, centre = search.point.x, problem.centre
    if np.abs(x).max() > (FAR_OUT if final else RUNAWAY) * (np.abs(centre.x).max() or 1.0):
        _check_rays(search, problem, final)
    if len(problem.vanishing):
        shares = np.where(problem.bounds[0, 1] > 0, 1.0, problem.at(x).d / centre.d)
        if shares.min(initial=1.0) < 1 / RUNAWAY:
            check_pole(problem, x, f"the denominator of {problem.name(int(shares.argmin()))}")


def _grows(values: list[float]) -> bool:
    """Whether values at geometrically spaced points rise with no sign of levelling off."""
    gains = [after - before for before, after in pairwise(values)]
    rising = math.isfinite(values[0]) and gains[0] > 1e-9 * abs(values[0])
    return rising and all(later >= 0.9 * earlier for earlier, later in pairwise(gains))


def _check_infinity(search: ConicSearch) -> None:
    problem, z = search.problem, search.point.z
    if problem.original is not None and z is not None:
        tau = Affine(np.eye(1, len(z), len(z) - 1), np.zeros(1), z.shape)
        if _must_vanish(search, problem, tau, z, lambda found: found) is not None:
            raise _along(problem.x(z), f"{_limit(search)} is not attained, but only approached")


def _check_guards(search: ConicSearch) -> None:
    problem, z = search.problem.original or search.problem, search.point.z
    if z is None or not len(problem.vanishing):
        return
    moved = search.problem.original is not None
    z = z[:-1] / z[-1] if moved else z
    index = _must_vanish(
        search, problem, problem.vanishing, z, lambda y: np.append(y, 1) if moved else y
    )
    if index is not None:
        raise DenominatorError(
            f"{_limit(search)} is not attained, but only approached as "
            f"{problem.vanishing_name(index)} approaches zero. Keep it away from zero."
        )


def _check_rays(search: ConicSearch, problem: RatioProgram, final: bool) -> None:
    """Look along the ray that is most like the way from the centre to the best point."""
    point, away = search.point, search.point.x - problem.centre.x
    far = np.abs(away) > np.abs(away).max() / FAR_OUT
    held = Affine.stack(
        [
            problem.x[~far],
            problem.x[~far].scaled(-1.0),
            problem.s[problem.constant_denominator].scaled(-1.0),
        ]
    )
    sides = np.abs(held.matrix @ problem.engine.centre()) + 1  # a ray does not depend on these
    engine = ConicEngine(problem.program.cut(held.matrix, sides))
    if (ray := engine.ray(problem.x.direction(np.where(far, away, 0.0)))) is None:
        return
    direction = _tidy(problem.x.matrix @ ray)
    values = [problem.at(point.x + k * np.abs(away).max() * direction).value for k in STRIDES]
    if _grows(values):
        raise _along(direction, UNBOUNDED)
    # The homogeneous form has a better test, which also knows that a cone's scale is arbitrary.
    final &= search.problem.original is None
    if final and values[0] > point.value + 1e-13 * abs(point.value) and values == sorted(values):
        raise _along(
            direction, f"{_limit(search, values[-1])} is not attained, but only approached"
        )


def _must_vanish(
    search: ConicSearch,
    problem: RatioProgram,
    guards: Affine,
    z: Array,
    back: Callable[[Array], Array],
) -> int | None:
    """Return a guard that is 0 wherever the best value is reached, or leave a needless 0."""
    usual = guards(problem.engine.centre())
    guards = guards.scaled(1 / np.where(usual > 0, usual, 1.0))
    if guards(z).min() > SUSPECT:
        return None
    near, far = (_most_guarded(search.point, problem, guards, loss) for loss in LOSSES)
    if far is None:
        return None
    reached = guards(z if near is None else near)
    if max(reached.min(), guards(z).min()) <= min(guards(far).min(), 1.0) / 2 or not reached.any():
        return int(reached.argmin())
    if near is None or guards(z).min() >= reached.min() / 2:
        return None
    index, value = int(guards(z).argmin()), problem.at(problem.stated(z)).value
    if problem.at(problem.stated(near)).value < value - LOSSES[1] * abs(value):
        # Only the solver's tolerance let the guard rise. So ask the objective, at half the guard.
        beyond = z + (z - near) * guards(z)[index] / (2 * (reached - guards(z))[index])
        if problem.at(problem.stated(beyond)).value >= value:
            return index
    search.offer_point(search.problem.point(back(near)), insist=True)
    return None


def _most_guarded(point: Point, problem: RatioProgram, guards: Affine, loss: float) -> Array | None:
    """Return the z, nearly as good as the point, whose least guard is highest, up to 1."""
    ratios = point.n / point.d
    floors = None if problem.outer.levels is None else problem.outer.levels(point.value)
    floors = ratios if floors is None else np.minimum(floors, ratios)
    floors = floors - loss * np.maximum(np.abs(floors), problem.usual_ratios)
    floors = np.where(problem.t_side * floors < 0, 0.0, floors)  # else a loose t would meet it
    asked = np.isfinite(floors)
    rows = Affine.stack([problem.s[asked] - problem.t[asked].scaled(floors[asked]), guards])
    least = np.append(np.zeros(asked.sum()), np.ones(len(guards)))
    program = problem.program.widened(np.zeros(1), np.ones(1))
    program = program.cut(np.column_stack([-dense(rows.matrix), least]), rows.offset)
    costs = np.eye(1, len(program.lower), len(program.lower) - 1)[0]
    try:
        return engine_for(program).maximize(costs, prove=False).point[:-1]
    except (EmptySetError, ValueError):  # too thin for the solver, so nothing is learnt
        return None


def _limit(search: ConicSearch, value: float | None = None) -> str:
    value = search.value if value is None else value
    size = max(
        abs(value), abs(search.problem.centre.value) if search.problem.centre.value > -np.inf else 0
    )
    rounded = round(value, 5 - math.floor(math.log10(size or 1.0))) * search.sign + 0.0
    name = "supremum" if search.sign > 0 else "infimum"
    proven = search.closed or search.problem.outer.levels is not None
    return f"The {name}{'' if proven else ' of the local search'}, {rounded:g},"


def _tidy(direction: Array) -> Array:
    return np.asarray(np.round(direction / (np.abs(direction).max() or 1.0), 6) + 0.0)


def _along(direction: Array, start: str) -> UnboundedSetError:
    direction = _tidy(direction)
    shown = np.array2string(direction, threshold=12, separator=", ", precision=4)
    return UnboundedSetError(
        f"{start} along the direction {shown}, in which the set is unbounded. Add a bound.",
        direction,
    )
