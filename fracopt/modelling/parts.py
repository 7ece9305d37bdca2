"""The numerators and denominators of ratios, compiled with the set, and their signs on it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fracopt.core.arrays import EPSILON, Array, dense
from fracopt.core.errors import DenominatorError, UnboundedSetError
from fracopt.modelling.intervals import enclose
from fracopt.modelling.spellings import NamedRatios, curvature, flat, shown
from fracopt.modelling.split import Ratio
from fracopt.modelling.tape import Tape
from fracopt.sets.compilation import compile_set, entry_name, estimate_side
from fracopt.sets.conic import ConicEngine
from fracopt.sets.engine import Engine
from fracopt.sets.integer import engine_for, least_positive, relaxed
from fracopt.sets.program import SMALL_MATRIX, Program

#: A part within this share of its terms of zero is zero, for all that a solver can tell.
ZERO = 1e-8
#: Extreme points at which a concave function's sign is tried, if no enclosure settles it.
PROBES = 8
#: A denominator that cannot be negative is still searched for a zero, until the searches times the
#: program's entries reach this. An ascent then finds any pole that matters to it.
MAX_FLOOR_WORK = 200_000
#: An enclosure is widened by this share of its ends, for the rounding in a long expression.
ROUNDING = 64 * EPSILON


class Parts:
    """Arrays over the parts list every ratio's numerator, and then every denominator.

    Each part is multiplied by its entry of `signs`, at first 1.
    """

    def __init__(
        self, variables: Sequence[Any], constraints: Sequence[Any], ratios: Sequence[Ratio]
    ) -> None:
        self.owners = [(r, k) for r in ratios for k in range(r.stated.size)]
        self.count, self.condition = len(self.owners), ""
        sides = [r.numerator for r in ratios] + [r.denominator for r in ratios]
        for side, ratio in zip(sides, [*ratios, *ratios], strict=True):
            _check_curvature(side, ratio)
        starts = np.cumsum([0, *(side.size for side in sides)])
        self._entries = np.concatenate(
            [
                np.broadcast_to(
                    start + np.arange(side.size).reshape(side.shape), r.stated.shape
                ).ravel()
                for start, side, r in zip(starts, sides, [*ratios, *ratios], strict=False)
            ]
        )
        names = [(v, k) for v in variables for k in range(v.size)]
        program, maps = compile_set(
            [flat(each) for each in [*variables, *sides]],
            constraints,
            lambda j: entry_name(*names[j]) if j < len(names) else "an auxiliary variable",
        )
        if np.prod(maps.matrix.shape) <= SMALL_MATRIX:
            maps = replace(maps, matrix=dense(maps.matrix))
        self.x, self.maps = maps[: len(names)], maps[len(names) + self._entries]
        self.sides = np.repeat(list(map(estimate_side, sides)), np.diff(starts))[self._entries]
        self.signs, self._tape = np.ones(2 * self.count), Tape(sides, variables)
        self.whole = None if program.integer is None else np.flatnonzero(program.integer)
        program = relaxed(program)

        ends = enclose(self._tape, self.x.enclose(program.ranges))[:, self._entries]
        lifted = self.maps.enclose(program.ranges)
        self.ends = np.array([np.maximum(ends[0], lifted[0]), np.minimum(ends[1], lifted[1])])
        self.ends += np.array([[-ROUNDING], [ROUNDING]]) * np.abs(self.ends)
        # The far end of an estimate is in no row, but gives the auxiliary variables their ranges.
        far = self.sides * np.where(self.sides > 0, self.ends[1], self.ends[0].clip(-1e300))
        if (known := (self.sides != 0) & (far < 1e300)).any():
            rows = self.maps[known].scaled(self.sides[known])
            program = replace(
                program, known=program.cut(rows.matrix, far[known] - rows.offset).ranges
            )
        self._use(program)
        self.zeros: dict[int, Array] = {}  # a point at which each denominator vanishes, if found

    def __call__(self, x: Array) -> Array:
        """Return the true parts at x."""
        return np.asarray(self.signs * self._tape(x)[self._entries])

    def name(self, index: int) -> str:
        """Name the ratio of a part."""
        ratio, entry = self.owners[index % self.count]
        if isinstance(ratio.stated, NamedRatios):
            return f"{ratio.stated.title} {entry}"
        return f"{f'entry {entry} of ' * (ratio.stated.size > 1)}{shown(ratio.stated)}"

    def expression(self, index: int) -> Any:
        ratio, _ = self.owners[index % self.count]
        return ratio.numerator if index < self.count else ratio.denominator

    def flip(self, signs: Array) -> None:
        """Multiply the parts by these signs."""
        self.signs, self.sides = self.signs * signs, self.sides * signs
        self.maps, self.ends = self.maps.scaled(signs), np.sort(self.ends * signs, axis=0)

    def make_denominators_positive(self, used: Array) -> None:
        """Negate both sides of ratios as needed, and prove a floor under each denominator."""
        low, high = self.ends[:, self.count :]
        negative = high <= 0
        if ((low < 0) & (high > 0)).any():
            negative |= (low < 0) & (self(self.x(self.engine.centre()))[self.count :] < 0)
        self.flip(np.tile(np.where(negative, -1.0, 1.0), 2))
        affordable = max(MAX_FLOOR_WORK // max(len(self.engine.program.entries[0]), 1), 1)
        for index in (self.count + np.flatnonzero(used)).tolist():
            if self.whole is not None and not self.ends[0, index] > 0 and not self.sides[index]:
                self._leave_out_zeros(index)
            floor = self.ends[0, index]
            settled = floor > 0 or (floor == 0 and (affordable := affordable - 1) < 0)
            if not settled and not self.is_nonnegative(index):
                raise DenominatorError(
                    f"The denominator of {self.name(index)} changes sign on the feasible set. "
                    "Shrink the set so that it keeps one sign."
                )
            if self.ends[1, index] <= 0:
                raise DenominatorError(f"The denominator of {self.name(index)} is always zero.")

    def is_nonnegative(self, index: int) -> bool:
        """Find a part's least value, and raise its lower end to what that proves."""
        if self.sides[index] < 0:
            return bool(self.ends[0, index] >= 0 or self._is_never_seen_negative(index))
        row = self.maps[index]
        try:
            answer = self._solver.maximize(-row.direction(np.ones(1)))
        except UnboundedSetError:
            return False
        floor, least = row.offset[0] - answer.bound, row(answer.point)[0]
        size = row.absolute()(np.abs(answer.point))[0]
        if self._solver is self.engine:  # an interior point never quite reaches a zero
            size += abs(self(self.x(self.engine.centre()))[index])
        self.ends[0, index] = max(self.ends[0, index], floor)
        if least < -ZERO * size and self.ends[0, index] < 0:
            return False
        if least <= (ZERO if self._solver is self.engine else ROUNDING) * size:
            self.zeros[index] = answer.point
        self.ends[0, index] = max(self.ends[0, index], 0.0)
        return True

    def _use(self, program: Program) -> None:
        self.engine = ConicEngine(program)
        self._solver: Engine = self.engine if program.cones.size else engine_for(program)

    def _leave_out_zeros(self, index: int) -> None:
        """Keep a denominator in integers to its positive values, if it has no negative one."""
        row, program = self.maps[index], self.engine.program
        if self.is_nonnegative(index) and index not in self.zeros:
            return
        floor, condition = least_positive(program, self.whole, row)
        if floor is not None:
            self._use(program.cut(-row.matrix, row.offset - floor))
            self.ends[0, index], self.condition = floor, condition or self.condition
            self.zeros.pop(index, None)

    def _is_never_seen_negative(self, index: int) -> bool:
        """A concave function is least at an extreme point, but no convex program finds which."""
        rng, usual = np.random.default_rng(0), abs(self(self.x(self.engine.centre()))[index])
        for _ in range(PROBES // 2):
            costs = self.x.direction(rng.standard_normal(len(self.x)))
            for z in (self.engine.once(sign * costs, 1e-9).x for sign in (1, -1)):
                if z is not None and self(self.x(z))[index] < -1e-6 * usual:
                    return False
        self.condition = f"where the denominator of {self.name(index)} is positive"
        self.ends[0, index] = 0.0
        return True


def _check_curvature(side: Any, ratio: Ratio) -> None:
    if side.is_complex():
        raise ValueError(f"{shown(side)} is complex, and complex numbers have no order.")
    if side.is_dcp():
        return
    culprit = side
    while inner := [argument for argument in culprit.args if not argument.is_dcp()]:
        culprit = inner[0]
    where = "" if ratio.stated is side else f" in the ratio {shown(ratio.stated)}"
    kinds = " and ".join(curvature(a) for a in culprit.args if not a.is_constant())
    raise ValueError(
        f"{shown(culprit)} is of unknown curvature{where}: cvxpy's rules cannot combine its "
        f"arguments, which are {kinds}. Each numerator, denominator and other term must be concave "
        "or convex by those rules."
    )
