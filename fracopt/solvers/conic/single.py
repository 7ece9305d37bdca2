"""A convex program, or one ratio, by a single solve and a proof from that solve's multipliers.

For a ratio s / t, the program is that of Charnes, Cooper and Schaible: with z = y / tau, maximize
s(y, tau) where t(y, tau) is fixed. The multiplier of that last row is the optimal ratio r. The
other multipliers bound ``s - r t`` on the set itself, as those of Dinkelbach's last step would.
"""

from typing import NamedTuple

import numpy as np

from fracopt.core.arrays import Array
from fracopt.core.errors import LimitReached
from fracopt.core.ratios import ratio_bound
from fracopt.sets.conic import ConicEngine
from fracopt.sets.engine import Attempt, Engine
from fracopt.sets.linear import LinearEngine, is_large
from fracopt.sets.program import Program
from fracopt.sets.scaling import ORDINARY, Scaling, power_of_two
from fracopt.solvers.conic.homogeneous import homogeneous_program
from fracopt.solvers.conic.problem import Point, RatioProgram
from fracopt.solvers.conic.search import ConicSearch

#: What Clarabel is asked for: the point must meet each row to 1e-9 of its terms.
TOLERANCE = 1e-10
#: The numerator is raised by this share of its size. The multipliers then prove that ``s - r t`` is
#: negative with room to spare, which bounds the ratio even if t has no known positive floor. It
#: also makes a finite point win a tie with one at infinity.
RAISE = 3e-8
#: So many of the largest entries of x are each moved outward, to see if the objective still rises.
PROBES = 3


class Answer(NamedTuple):
    """What the solve shows, in the coordinates of the problem's own program."""

    z: Array
    y: Array  # the rows' multipliers for the costs s - r t
    highest: float  # a proven upper bound on the ratio
    is_ray: bool = False  # whether z is a direction, along which the supremum is approached
    off_pole: bool = False  # whether the supremum is proven not to lie where t vanishes


def solve_at_once(search: ConicSearch) -> bool:
    """Return whether one solve has settled the problem. Its point and bound are kept in any case."""
    problem = search.problem
    answer = _solve_convex(problem) if problem.constant_denominator[0] else _solve_ratio(problem)
    search.count_calls()
    if answer is None:
        return False
    with np.errstate(all="ignore"):
        bound = problem.outer.at(np.array([answer.highest]))
    gap = _target_gap(search, answer.highest, bound)
    point = _first_within(problem, answer, bound - gap / 2)
    if point is None:
        return False
    search.offer_point(point)
    if answer.is_ray and point.value >= search.value:
        search.offer_unattained(point)
    search.bound_by_ratios(np.array([answer.highest]))
    settled = search.closed and search.bound - point.value <= gap
    settled = settled and _is_clear_of_poles(problem, answer, point)
    settled = settled and not _rises_outward(search, point)
    try:
        search.record(point.x, point.value, level=point.value * search.sign)
    except LimitReached:
        if not settled:
            raise
    return settled


def _engine(program: Program, scaling: Scaling | None = None) -> Engine:
    """Choose HiGHS for exact vertices, unless the program is curved or large."""
    by_clarabel = program.cones.size or is_large(program)
    return (ConicEngine if by_clarabel else LinearEngine)(program, scaling)


def _solve_convex(problem: RatioProgram) -> Answer | None:
    engine, costs = (
        _engine(problem.program, problem.engine.scaling),
        problem.s.direction(np.ones(1)),
    )
    attempt = engine.once(costs, TOLERANCE)
    if attempt.x is None or attempt.y is None:
        return None
    highest = (engine.proven(costs, attempt) + problem.s.offset[0]) / problem.t.offset[0]
    return Answer(attempt.x, attempt.y, highest)


def _solve_ratio(problem: RatioProgram) -> Answer | None:
    program, units = problem.program, np.append(problem.engine.scaling.units, 1.0)
    s, t = (np.append(m.direction(np.ones(1)), m.offset) for m in (problem.s, problem.t))
    t_size = float(power_of_two(np.abs(t * units).max()))
    transformed, floor = homogeneous_program(program, t / t_size), problem.bounds[0, 1, 0]
    bounded = bool(np.isfinite(problem.x.enclose(program.ranges)).all())
    if bounded:  # the proof will be on the set itself, so the new program needs no ranges
        transformed = transformed.with_ranges(np.array([transformed.lower, transformed.upper]))
        engine = _engine(transformed, Scaling(np.zeros(len(units)), units))
    else:
        engine = _engine(transformed)
    has_apex = t[-1] == 0 and program.violation(np.zeros(len(program.lower))) == 0
    extra = 0.0 if has_apex or (bounded and floor > 0) else _numerator_raise(engine, s)
    attempt = engine.once(np.append(s[:-1], s[-1] + extra), TOLERANCE)
    if attempt.x is None or attempt.y is None:
        return None

    rows = np.append(1 + np.arange(program.n_linear), np.arange(-program.cones.size, 0))
    ratio, y, direction, tau = attempt.y[0] / t_size, attempt.y[rows], attempt.x[:-1], attempt.x[-1]
    if has_apex and not bounded and not transformed.magnitudes[:, [-1]].sum() and s[-1] == 0:
        tau = 1.0  # the set is a cone, and the ratio is the same along each of its rays
    exact = isinstance(engine, LinearEngine)
    if not bounded:
        highest = engine.proven(s, attempt) / t_size
        if exact and extra and tau == 0:
            return Answer(direction, y, highest, is_ray=True)
        near = tau > 0 and (exact or (np.abs(direction) <= ORDINARY * tau * units[:-1]).all())
        return Answer(direction / tau, y, highest) if near else None
    if not tau > np.abs(direction).max() / 1e100:
        return None
    costs, z = s - ratio * t, direction / tau
    as_step = Attempt("solved", problem.engine.scaling, z, y)
    excess = problem.engine.proven(costs[:-1], as_step) + costs[-1]
    highest = ratio if excess <= 0 else float(ratio_bound(ratio, excess, floor))
    return Answer(z, y, highest, off_pole=excess < -extra / 2 < 0)


def _numerator_raise(engine: Engine, s: Array) -> float:
    """Return the constant that is added to the numerator, which is a cost on tau."""
    units, most = engine.scaling.units, engine.program.ranges[1, -1]
    return RAISE * float(np.abs(s * units).max() / (most if 0 < most < np.inf else units[-1]))


def _target_gap(search: ConicSearch, ratio: float, bound: float) -> float:
    """Return the gap to reach. It is less than `tol` if the objective is small on the whole set."""
    problem = search.problem
    s_size, t_size = (m.absolute()(problem.engine.scaling.units) for m in (problem.s, problem.t))
    with np.errstate(all="ignore"):
        change = abs(problem.outer.at(ratio + s_size / t_size) - bound)
    if not np.isfinite(bound):
        return 0.0
    relative = search.options.relative_tolerance * abs(bound)
    return max(search.precision(float(np.fmax(abs(bound), min(change, 1.0)))), relative)


def _first_within(problem: RatioProgram, answer: Answer, enough: float) -> Point | None:
    """Return the plainest point that reaches a value: one without dust, or not too far out."""
    z = answer.z
    if answer.is_ray:
        centre = problem.engine.centre()
        for stride in 10.0 ** np.arange(17):
            z = centre + stride * answer.z
            with np.errstate(all="ignore"):
                if problem.outer.at(problem.s(z) / problem.t(z)) >= enough:
                    break
    else:
        for point in problem.without_dust(z):
            if point.value >= enough:
                return point._replace(y=answer.y)
    found = problem.point(z)
    return None if found is None else found._replace(y=answer.y)


def _is_clear_of_poles(problem: RatioProgram, answer: Answer, point: Point) -> bool:
    """Whether the point is well away from every zero of a denominator."""
    vanishing = problem.vanishing
    if not len(vanishing) or (len(vanishing) == 1 and answer.off_pole):
        return True
    assert point.z is not None
    sizes = vanishing.absolute()(problem.engine.scaling.units)
    return bool((vanishing(point.z) > sizes / ORDINARY).all())


def _rises_outward(search: ConicSearch, point: Point) -> bool:
    """Whether a convex program's objective still rises toward infinity, as ``-exp(-x)`` does."""
    problem, x = search.problem, point.x
    if not (problem.constant_denominator[0] and problem.program.cones.size):
        return False
    low, high = np.isinf(problem.x.enclose(problem.program.ranges))
    outward = np.where(np.where(x > 0, high, low), 9 * x, 0.0)
    largest = np.argsort(-np.abs(outward))[:PROBES]
    steps = [outward, *(outward * (np.arange(len(x)) == j) for j in largest)]
    return any(
        step.any() and problem.at(x + step).value > point.value and search.is_feasible(x + step)
        for step in steps
    )
