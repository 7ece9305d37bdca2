"""A sum of lifted ratios, by Benson's alternation with exact convex steps.

Any ratio above a shift L is ``L + max over u of 2 u sqrt(s - L t) - u^2 t``. For a fixed u this is
concave, and it touches the ratio where u is best. Engineers know it as the quadratic transform.
"""

import math
from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from fracopt.core.arrays import Array
from fracopt.core.errors import LimitReached, UnboundedSetError
from fracopt.core.ratios import ratio_ends
from fracopt.core.result import Status
from fracopt.sets.clarabel import Model
from fracopt.sets.conic import ConicEngine
from fracopt.solvers.conic.attainment import check_runaway, without_limit
from fracopt.solvers.conic.joint import ONE, Joint, R, S, T, W, interleaved
from fracopt.solvers.conic.problem import Best, Point, RatioProgram
from fracopt.solvers.search import OUT_OF_ITERATIONS, StopReason

#: A ratio is shifted to at least this share of its usual size. At zero, its u would be 0 for ever.
LIFT = 0.1
#: A start is given up if this many times its last gain would not reach the best point.
PATIENCE = 10.0
#: The best point is final once a step gains less than this share of the tolerance.
FINAL = 0.01
#: Each step that gains makes the next one look this much further along its direction.
MOMENTUM, MAX_MOMENTUM = 2.0, 8.0
#: The most by which looking ahead may multiply a part.
MAX_FACTOR = 10.0
#: A ratio that a start does not favour keeps this weight, or nothing would hold its variable.
NEGLECTED = 1e-6
#: Clarabel is asked for this share of the last step's relative gain, within these limits.
SHARE, LOOSEST, TIGHTEST = 1e-3, 1e-6, 1e-10
#: A start whose parts are within this share of the best point's is on its way to the same peak.
SAME_PEAK = 0.02
#: Unless their number is given, no start is begun once the steps' matrices have held this many
#: entries, which is some twenty seconds' work.
MAX_WORK = 1.5e6

STATIONARY = StopReason(
    Status.STATIONARY,
    "No convex step improves the point. It may not be the global optimum; certify=True finds that.",
)


class Benson:
    """Ascents that offer their points to `best`, and record their steps if asked to."""

    def __init__(self, best: Best, *, record: bool = False) -> None:
        self.best, self.lift, self.search, self._record = best, best.lift, best.search, record
        self.joint, self._work = Joint(self.lift, with_w=~self.lift.plain), 0

    def from_starts(self, rng: np.random.Generator) -> StopReason:
        """Ascend from each start, and return why the highest ascent stopped."""
        reason, highest = STATIONARY, -math.inf
        for number, point in enumerate(islice(self.starts(rng), self.search.n_starts)):
            latest = self.ascend(point, number)
            if self.search.value > highest:
                reason, highest = latest, self.search.value
            if self._work > MAX_WORK and self.lift.frugal:
                break
        return reason

    def starts(self, rng: np.random.Generator) -> Iterator[Point | None]:
        """Yield x0 or the centre, and then points that favour one ratio, or a few at random."""
        yield self.best.start
        lift, joint = self.lift, self.joint
        singles = [index for index in np.argsort(self._promise()) if not lift.plain[index]]
        for number in count():
            emphasis = rng.exponential(size=len(lift)) ** 2
            if singles and (number % 4 or len(lift) <= 12):
                emphasis = np.eye(1, len(lift), singles.pop())[0]
            emphasis = np.maximum(emphasis / emphasis.max(), NEGLECTED)
            sizes = np.where(joint.logs, 1.0, lift.usual_ratios)
            costs = (emphasis / sizes) @ joint.maps[R, :, :-1]
            yield self.step(lift.centre, lift.centre.n, lift.centre.d, costs, LOOSEST)

    def ascend(self, point: Point | None, start: int = 0) -> StopReason:
        """Alternate from one point, for as long as it can hope to become the best."""
        search, momentum, previous, tolerance = self.search, 0.0, point, LOOSEST
        if point is None or previous is None:
            return STATIONARY
        self.best.offer(point)
        for _ in range(search.max_steps):
            new = self.step(point, *_ahead(previous, point, momentum), self.joint.costs, tolerance)
            gain = -math.inf if new is None else new.value - point.value
            if new is not None and gain > 0:
                previous, point = point, new
                self.best.offer(point)
                if point is self.best.point:
                    check_runaway(self.best)
            if self._record:
                search.record(self.best.stored(point), start=start)
            search.check_time()
            size, behind = abs(np.nan_to_num(point.value, neginf=0.0)), search.value - point.value
            if behind > 0 and gain > 0 and _are_alike(point, self.best.point, self.lift):
                return STATIONARY
            if gain > max(FINAL * search.precision(size), behind / PATIENCE):
                momentum = min(MOMENTUM * momentum or 0.5, MAX_MOMENTUM)
                tolerance = min(max(SHARE * gain / (size or 1.0), TIGHTEST), LOOSEST)
            elif momentum or (tolerance > TIGHTEST and not 0 < PATIENCE * gain < behind):
                momentum, tolerance = 0.0, tolerance if behind > 0 and momentum else TIGHTEST
            else:
                return self._verdict(point, new)
        return OUT_OF_ITERATIONS

    def step(self, near: Point, n: Array, d: Array, costs: Array, tolerance: float) -> Point | None:
        """Step I, the best u for these parts, and Step II, the best point for that u."""
        lift, joint, logs = self.lift, self.joint, self.joint.logs
        d = np.where(d > 0, d, 1.0)
        ratios = np.nan_to_num(n / d)
        height = np.maximum(np.abs(ratios), LIFT * lift.usual_ratios)
        shift, u = ratios - height, np.sqrt(height / d)
        # A loose upper estimate would raise a negative ratio, so its denominator is held still.
        held = lift.plain | (~logs & (lift.t_side * ratios < 0))
        free = ~held & ~logs
        rows = [
            joint.rows(free, (W, 2 * u), (T, -(u**2)), (ONE, shift), (R, -1.0)),
            joint.rows(held, (S, 1 / d), (R, -1.0)),
            joint.rows(logs, (W, 1.0), (T, -1 / d), (ONE, 1 - np.log(d)), (R, -1.0)),
        ]
        roots = [((S, 1.0), (T, -shift)), ((ONE, 1.0),), ((W, 1.0),)]
        program = joint.tied(rows, interleaved(*(joint.rows(free, *terms) for terms in roots)))
        scaling = joint.scaling(height, d, u * d, near.z)
        attempt = Model(program, scaling).solve(
            costs, lift.engine.seconds_left(), tolerance, tolerance > TIGHTEST
        )
        self._work += len(program.entries[0])
        self.search.n_direct_calls += 1
        if attempt.status == "out of time":
            raise LimitReached
        if (
            attempt.status == "unbounded"
            and costs is joint.costs
            and not (held & ~lift.plain).any()
        ):
            ray = ConicEngine(program, scaling).ray(costs)
            if ray is not None:
                raise without_limit(lift, UnboundedSetError("", ray[: joint.own]))
        return None if attempt.x is None else lift.point(attempt.x[: joint.own])

    def _promise(self) -> Array:
        """Return the objective at the centre, with each ratio in turn at its upper end."""
        lift = self.lift
        highest = ratio_ends(lift.ends[:, 0], lift.ends[:, 1])[1]
        with np.errstate(all="ignore"):
            each = np.where(np.eye(len(lift)), highest, lift.centre.n / lift.centre.d)
            return np.array([lift.outer.at(ratios) for ratios in each])

    def _verdict(self, point: Point, last: Point | None) -> StopReason:
        if (wrong := wrong_sign(self.lift, point.n)) is not None:
            return wrong
        if last is None:
            return StopReason(Status.STALLED, "Clarabel fails on a step. Rescale the data.")
        return STATIONARY


def wrong_sign(lift: RatioProgram, numerators: Array) -> StopReason | None:
    """Say so if a numerator's sign makes its ratio's lift inexact."""
    wrong = np.flatnonzero((lift.t_side > 0) & (numerators < 0) & (lift.ends[0, 0] < 0))
    if not wrong.size:
        return None
    return StopReason(
        Status.STALLED,
        f"The numerator of {lift.name(wrong[0])} is negative at a good point. Over a curved "
        "denominator, convex programs cannot follow it there. Constrain it to be non-negative.",
    )


def _are_alike(point: Point, other: Point, lift: RatioProgram) -> bool:
    ratios = np.array([point.n / point.d, other.n / other.d])
    near = np.ptp(ratios, axis=0) <= SAME_PEAK * np.maximum(np.abs(ratios[1]), lift.usual_ratios)
    return bool(near.all() and (np.abs(point.d - other.d) <= SAME_PEAK * other.d).all())


def _ahead(previous: Point, point: Point, momentum: float) -> tuple[Array, Array]:
    """Extrapolate the parts. Any u gives a minorant, so a poor guess only wastes a step."""
    before, now = np.array([previous.n, previous.d]), np.array([point.n, point.d])
    factors = np.divide(now, before, out=np.ones_like(now), where=before * now > 0)
    n, d = now * (factors.clip(1e-9, 1e9) ** momentum).clip(1 / MAX_FACTOR, MAX_FACTOR)
    return n, d
