"""Good integer points, from points of the continuous relaxation."""

import itertools
import math
from dataclasses import replace

import numpy as np

from fracopt.core.arrays import Array
from fracopt.core.errors import EmptySetError
from fracopt.sets.integer import IntegerEngine
from fracopt.solvers.integer.subproblems import AffineSubproblems, Subproblems
from fracopt.solvers.integer.swaps import Swaps

#: A solver's value this near to an integer stands for it.
INTEGRAL = 1e-6
#: A dive may solve this many relaxations, unless there is no point yet.
DIVE = 30
#: Each start of the swaps is the best point, with up to this many random steps.
SHAKE = 8
#: Up to 2 to this power, evaluating each point costs less than a few cone programs.
FEW = 8
#: The most neighbours that are evaluated one by one for a move.
NEIGHBOURS = 300
#: A matrix of more entries than this is not made dense for the swaps.
MAX_SWAP_ENTRIES = 1e7


def fractions(values: Array) -> Array:
    """Return how far each value is from the nearest integer; 0 if that is a solver's noise."""
    distances = np.abs(values - np.round(values))
    return np.where(distances > INTEGRAL, distances, 0.0)


class Rounding:
    """Offers each point that it finds to the search."""

    def __init__(self, subproblems: Subproblems) -> None:
        self.subproblems, self.search = subproblems, subproblems.search
        self._tried: dict[bytes, float] = {}  # the value of each assignment of the integers
        small = math.prod(subproblems.program.matrix.shape) <= MAX_SWAP_ENTRIES
        suits = isinstance(subproblems, AffineSubproblems) and subproblems.is_pure and small
        self.swaps = (
            Swaps(self.search.objective, subproblems.program, subproblems.ranges) if suits else None
        )

    def first_points(self, start: Array | None) -> None:
        """Find a point, or raise `EmptySetError`, and then better ones."""
        subproblems, search = self.subproblems, self.search
        if start is not None and not fractions(start).any():
            self.complete(start)
        if (subproblems.ranges[0] > subproblems.ranges[1]).any():
            raise _no_point("")
        relaxed = subproblems.best_within(subproblems.ranges, math.ceil(search.n_starts / 4))
        if relaxed is not None:
            self.round(relaxed[subproblems.whole], subproblems.ranges)
        if search.value == -math.inf:
            self._any_point()
        for _ in range(search.n_starts if self.swaps else 0):
            if not search.out_of_time:  # the tree then still finds a first bound
                self.shake()

    def complete(self, values: Array) -> float:
        """Fix the integers at these values, rounded; solve for the rest; return the value."""
        whole = np.round(values) + 0.0
        if (key := whole.tobytes()) not in self._tried:
            z = self.subproblems.best_within(np.array([whole, whole]))
            self._tried[key] = -math.inf if z is None else self.subproblems.offer(z)
        return self._tried[key]

    def round(self, values: Array, ends: Array) -> None:
        """Look for a good point near these values of the integers, which lie within `ends`."""
        if self.swaps is None or self._swapped(np.round(values)) == -math.inf:
            self._dive(values, ends, DIVE)

    def exhaust(self, ends: Array) -> bool:
        """Try every point within these ends if they are few, and say whether that was done."""
        subproblems = self.subproblems
        if subproblems.is_point(ends):
            self.complete(ends[0])
            return True
        if subproblems.value_at is None or log_count(ends) > FEW:
            return False
        sides = [np.arange(low, high + 1) for low, high in ends.T]
        self._best_of(np.array(list(itertools.product(*sides))), self.search.value)
        return True

    def _best_of(self, assignments: Array, floor: float) -> Array | None:
        """Return the best feasible assignment whose value is above the floor."""
        assert self.subproblems.value_at is not None
        values = np.array([self.subproblems.value_at(each) for each in assignments])
        better = assignments[np.argsort(-values)[: (values > floor).sum()]]
        return next((each for each in better if self.complete(each) > -math.inf), None)

    def _climb(self, values: Array | None) -> None:
        """Make the moves of `Swaps`, for an objective that is known only by its values."""
        (low, high), count = self.subproblems.ranges, len(self.subproblems.whole)
        for _ in range(count if self.subproblems.value_at else 0):
            if values is None or self.search.out_of_time:
                return
            ups, downs = (
                np.append(np.flatnonzero(m), count) for m in (values < high, values > low)
            )
            picks = self.search.rng.permutation(len(ups) * len(downs))[:NEIGHBOURS]
            moved = np.tile(np.append(values, 0.0), (len(picks), 1))
            moved[np.arange(len(picks)), ups[picks // len(downs)]] += 1
            moved[np.arange(len(picks)), downs[picks % len(downs)]] -= 1
            values = self._best_of(moved[:, :-1], self.complete(values) + self.search.allowed_gap)

    def shake(self) -> None:
        """Take a few random steps from the best point, and search from there."""
        search, ranges = self.search, self.subproblems.ranges
        assert search.weights is not None
        x, count = search.pool.point(search.weights), search.rng.integers(1, SHAKE // 2 + 1)
        for step, room in (1, x < ranges[1]), (-1, x > ranges[0]):
            x[search.rng.permutation(np.flatnonzero(room))[:count]] += step
        self._swapped(x)

    def _swapped(self, x: Array) -> float:
        assert self.swaps is not None
        return self.complete(self.swaps.improved(x.clip(*self.subproblems.ranges)))

    def _dive(self, values: Array | None, ends: Array, limit: float) -> None:
        """Round one variable at a time and solve again, backing up where no point is left."""
        pending = [(values, ends)]
        while pending and (limit := limit - 1) >= 0 and not self.search.out_of_time:
            values, ends = pending.pop()
            if values is None:
                if (z := self.subproblems.best_within(ends)) is None:
                    continue
                values = z[self.subproblems.whole]
            away = fractions(values)
            if not away.any() and self.complete(values) > -math.inf:
                self._climb(np.round(values))
                return
            if (free := ends[0] < ends[1]).any():
                # Up first, as a switch that is on leaves the most room for other variables.
                index = int(np.where(away > 0, 1 + values % 1, free - 1.0).argmax())
                pending += [(None, half) for half in split(ends, index, values[index])]

    def _any_point(self) -> None:
        subproblems = self.subproblems
        if not subproblems.program.cones.size:
            whole = np.isin(np.arange(len(subproblems.program.lower)), subproblems.whole)
            try:
                z = (
                    IntegerEngine(replace(subproblems.program, integer=whole))
                    .maximize(np.zeros(len(whole)))
                    .point
                )
            except EmptySetError:
                raise _no_point(", by the word of HiGHS") from None
            self.round(z[whole], subproblems.ranges)
        if self.search.value == -math.inf:
            self._dive(None, subproblems.ranges, math.inf)
        if self.search.value == -math.inf:
            raise _no_point(" at which the objective is defined" * bool(self._tried))


def log_count(ends: Array) -> float:
    """Return the base-2 logarithm of the number of assignments within these ends."""
    return float(np.log2(ends[1] - ends[0] + 1).sum())


def split(ends: Array, index: int, value: float) -> list[Array]:
    """Return the ends with one integer variable below a value, and above it. Both are narrower."""
    below, above = ends.copy(), ends.copy()
    below[1, index] = min(max(math.floor(value), ends[0, index]), ends[1, index] - 1)
    above[0, index] = below[1, index] + 1
    return [below, above]


def _no_point(remark: str) -> EmptySetError:
    return EmptySetError(f"The set is empty: it has no integer point{remark}.")
