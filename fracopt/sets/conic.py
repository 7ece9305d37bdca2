"""Conic programs, by Clarabel. Its points are drawn into the set, and its multipliers checked."""

import math
from collections.abc import Iterator

import numpy as np

from fracopt.core import clock
from fracopt.core.affine import Affine
from fracopt.core.arrays import EPSILON, Array, dense
from fracopt.core.errors import LimitReached, UnboundedSetError
from fracopt.core.oracle import OracleAnswer
from fracopt.sets.clarabel import Model
from fracopt.sets.cones import TINY
from fracopt.sets.engine import Attempt, Engine, Judged
from fracopt.sets.program import Program
from fracopt.sets.scaling import ORDINARY, Scaling, around, by_data, by_ranges, power_of_two

#: Each missing end of a range costs one solve. None is sought if their number times the entries
#: of the matrix is above this, which is a few seconds' work.
MAX_RANGE_WORK = 5e6
#: Each move of the origin gains several digits.
MAX_ZOOMS = 3
#: Shares of the way to the centre by which a point just outside the set is moved.
PULLS = 10.0 ** np.arange(-12, -2)
#: The most operations that are spent on moving a point onto the equalities.
MAX_PROJECTION = 1e9


class ConicEngine(Engine):
    solver, noise, clean, accuracy = "Clarabel", 1e-8, 1e-11, 1e-9
    same_value = 0.0

    def __init__(self, program: Program, scaling: Scaling | None = None) -> None:
        super().__init__(program, scaling)
        self._model = Model(program, self.scaling)
        self._centre: Judged | None = None
        self._explored, self._may_explore = False, False

    def maximize(self, costs: Array, *, prove: bool = True) -> OracleAnswer:
        with self._lock:
            if prove:
                self.centre()
            self._may_explore = prove
            return super().maximize(costs, prove=prove)

    def once(self, costs: Array, tolerance: float, *, quick: bool = False) -> Attempt:
        """Solve a single time, for a caller that can live with a poor answer."""
        attempt = self._model.solve(costs, self.seconds_left(), tolerance, quick)
        if attempt.status == "out of time":
            raise LimitReached
        return attempt

    def proven(self, costs: Array, attempt: Attempt) -> float:
        """Return the bound that an attempt's multipliers prove; -inf if they show no point."""
        program, (origin, units) = self.program, attempt.scaling
        if attempt.y is None:
            return math.inf
        x, costs = (origin, 0 * costs) if attempt.x is None else (attempt.x, costs)
        y, slacks = program.dual_feasible(attempt.y), program.slacks(x)
        gap = program.gap(costs, y, x, units, slacks)
        bound = float(costs @ x) + gap.measured + gap.rounding
        if bound == math.inf:
            bound = self._bound(costs, attempt, self._measure(x))[0]
        return bound if attempt.x is not None else -math.inf if bound < 0 else math.inf

    def centre(self) -> Array:
        """Return a point well inside the set."""
        with self._lock:
            if self._centre is None:
                self._find_centre()
            assert self._centre is not None
            return self._centre.x

    def is_bounded(self, maps: Affine) -> bool:
        """Whether these maps have proven ranges. A ray of a cone program is hard to tell."""
        with self._lock:
            if np.isinf(maps.enclose(self.program.ranges)).any():
                self.explore()
            return bool(np.isfinite(maps.enclose(self.program.ranges)).all())

    def _attempts(self, costs: Array) -> Iterator[Attempt]:
        explore = self._may_explore and not self._explored
        last = self._model.solve(costs, self.seconds_left())
        yield last
        if explore:
            self.explore()
            last = self._model.solve(costs, self.seconds_left())
            yield last
        if last.x is None or last.status == "failed":
            last = Model(self.program, by_data(self.program)).solve(costs, self.seconds_left())
            yield last
        if last.x is None or last.status == "failed":
            scaling = by_ranges(self.program, self.scaling)
            last = Model(self.program, scaling).solve(costs, self.seconds_left())
            yield last
        for _ in range(2):
            if last.x is None:
                return
            scaling = around(last.x, last.scaling)
            change = scaling.units / last.scaling.units
            if last.status == "solved" and change.min() >= 1 / 4 and change.max() <= ORDINARY:
                return
            last = Model(self.program, scaling).solve(costs, self.seconds_left())
            yield last

    def _keep(self, attempt: Attempt) -> None:
        """A scaling that suits one answer may not suit the next, so the set's own is kept."""

    def _judged(self, x: Array, scaling: Scaling) -> Judged:
        point = super()._judged(x, scaling)
        if point.miss <= self.clean or self._centre is None:
            return point
        x = self._on_equalities(point) if self.program.n_equal else x
        for share in PULLS:
            pulled = self._measure(x + share * (self._centre.x - x))
            if pulled.miss <= self.clean:
                return pulled
        return point

    def _on_equalities(self, point: Judged) -> Array:
        """Meet the equalities, moving each entry in proportion to its room within its bounds."""
        program, x, equal = self.program, point.x, slice(self.program.n_equal)
        if program.n_equal**2 * len(x) > MAX_PROJECTION:
            return x
        room = np.minimum(
            np.minimum(x - program.lower, program.upper - x), np.abs(x) + self.scaling.units
        )
        rows = dense(program.matrix[equal]) * room
        sizes = np.maximum(np.abs(rows).max(axis=1), TINY)
        step = np.linalg.lstsq(rows / sizes[:, None], point.slacks[0][equal] / sizes, rcond=None)[0]
        return np.asarray(x + room * step)

    def explore(self) -> None:
        """Find a point well inside the set, prove the ranges that no row implies, and rescale."""
        self._may_explore = False
        inside = self.centre()
        if self._explored:
            return
        if 0 < np.isinf(self.program.ranges).sum() * self.program.matrix.size <= MAX_RANGE_WORK:
            self._prove_ranges(inside)
            self._use(by_ranges(self.program, self.scaling))
        centre = self._model.solve(0 * inside, self.seconds_left()).x
        if centre is not None and (inner := self._measure(centre)).miss <= self.clean:
            self._centre = inner
        self._explored = True

    def _find_centre(self) -> None:
        self._may_explore = False
        self._zoom_in()
        self._centre = self._measure(super().maximize(0 * self.scaling.units, prove=False).point)
        self._use(by_ranges(self.program, self.scaling))

    def _zoom_in(self) -> None:
        """Move the origin into a set that is small and far away, such as a ball about a target."""
        program = self.program
        for _ in range(MAX_ZOOMS):
            x = self._model.solve(0 * self.scaling.units, self.seconds_left()).x
            if x is None:
                return
            slacks, terms = program.slacks(x)
            sizes = np.maximum(np.abs(slacks), np.maximum(EPSILON * terms, TINY))
            row, column, values = program.cones.balance(sizes).entries(*program.entries)
            steepest, curved = np.zeros(len(x)), row >= program.n_linear
            np.maximum.at(steepest, column[curved], np.abs(values[curved]))
            far = steepest * np.abs(x - self.scaling.origin) > ORDINARY
            far &= steepest * self.scaling.units > ORDINARY
            if not far.any():
                return
            units = np.where(far, power_of_two(1 / np.maximum(steepest, TINY)), self.scaling.units)
            self.scaling = Scaling(np.where(far, x, self.scaling.origin), units)
            self._model = Model(program, self.scaling)

    def _use(self, scaling: Scaling) -> None:
        # A loose range says nothing of where the answers are.
        origin = np.where(scaling.origin == 0, self.scaling.origin, scaling.origin)
        self.scaling = Scaling(origin, np.minimum(scaling.units, 2**10 * self.scaling.units))
        self._model = Model(self.program, self.scaling)

    def _is_sound(self, attempt: Attempt) -> bool:
        """Whether a solve ended well, at a point of the size that its scaling expects."""
        if attempt.status != "solved" or attempt.x is None:
            return attempt.status == "unbounded"
        return bool(
            (abs(attempt.x - attempt.scaling.origin) <= ORDINARY * attempt.scaling.units).all()
        )

    def _prove_ranges(self, inside: Array) -> None:
        """Guess a box from the solver's answers, and prove that the set does not reach its sides.

        Within the box all ranges are finite, so multipliers give bounds. A convex set that has a
        point in a box, and none on its sides, lies within it.
        """
        program, signs = self.program, (-1.0, 1.0)
        ranges, box, attempts = program.ranges, program.ranges.copy(), {}
        for end, j in np.argwhere(np.isinf(ranges)).tolist():
            costs = signs[end] * np.eye(1, len(inside), j)[0]
            if clock.current().seconds_left(grace=True) == 0:
                return
            attempt = next(filter(self._is_sound, self._attempts(costs)), None)
            if attempt is not None and attempt.x is not None:
                room = abs(attempt.x[j] - inside[j]) + self.noise * self.scaling.units[j]
                box[end, j], attempts[end, j] = inside[j] + signs[end] * 2 * room, (costs, attempt)
        proven, point = box.copy(), self._measure(inside)
        while attempts:
            for (end, j), (costs, attempt) in attempts.items():
                proven[end, j] = signs[end] * self._bound(costs, attempt, point, box)[0]
            failed = [k for k in attempts if not signs[k[0]] * (box[k] - proven[k]) > 0]
            if not failed:
                ranges[:] = proven
                return
            for key in failed:
                box[key] = proven[key] = ranges[key]
                del attempts[key]

    def _settle(
        self, costs: Array, best: Judged | None, bound: float, seen: list[Attempt]
    ) -> OracleAnswer:
        statuses = {attempt.status for attempt in seen}
        low, high = self.program.ranges
        unbounded = np.flatnonzero(np.isinf(np.where(costs > 0, high, low)) & (costs != 0))
        solved = [attempt for attempt in seen if attempt.status == "solved"]
        claims = [attempt.claim for attempt in solved if self._is_sound(attempt)]
        # Each rescaling lets Clarabel run further, and each time it reports success.
        values = [float(costs @ attempt.x) for attempt in solved if attempt.x is not None]
        runaway = len(solved) > 2 and not claims and values[-1] > solved[-2].claim
        if unbounded.size and (runaway or ("unbounded" in statuses and not solved)):
            # Along a parabola, a variable grows without limit and yet there is no ray.
            super().maximize(0 * costs, prove=False)
            raise UnboundedSetError(
                f"The set is unbounded, by the word of Clarabel. Add a bound on "
                f"{self.program.name_column(int(unbounded[0]))}."
            )
        if bound == math.inf and claims and best is not None and self._is_point(best):
            name = self.program.name_column(self._worst)
            condition = f"if Clarabel's optimum is right, as {name} has no proven range"
            return self._answer(costs, best, max(claims), condition=condition)
        return super()._settle(costs, best, bound, seen)
