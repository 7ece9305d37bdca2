"""A problem's continuous relaxation, solved locally within narrower bounds on its variables."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import Array, entries
from fracopt.core.errors import DenominatorError, EmptySetError, LimitReached, UnboundedSetError
from fracopt.sets.conic import ConicEngine
from fracopt.sets.polytope import Polytope
from fracopt.sets.program import FEASIBILITY, Program
from fracopt.solvers.conic.benson import Benson
from fracopt.solvers.conic.problem import Best, Lifted
from fracopt.solvers.oracle.alternating import LOCAL_SUM
from fracopt.solvers.search import Search


class Subproblems(ABC):
    """Points z are those of `program`, in which the columns `whole` are to be integer."""

    #: The objective at an assignment of the integers, feasible or not, if that fixes x and no
    #: faster search applies.
    value_at: Callable[[Array], float] | None = None

    def __init__(self, search: Search, program: Program, whole: Any) -> None:
        self.search, self.program, self.whole = search, program, whole
        self.is_pure = len(whole) == len(program.lower)
        low, high = program.ranges[:, whole]
        self.ranges = np.array([np.ceil(low), np.floor(high)]) + 0.0

    def best_within(self, ends: Array, n_starts: int = 1) -> Array | None:
        """Return a local optimum with the integer variables in these ends, or None if none is."""
        if self.is_pure and (ends[0] == ends[1]).all():
            return ends[0] if self.program.violation(ends[0]) <= FEASIBILITY else None
        try:
            return self._ascend(self._within(ends), n_starts)
        except EmptySetError:
            return None

    def is_point(self, ends: Array) -> bool:
        """Whether these ends leave at most one x."""
        return bool((ends[0] == ends[1]).all()) and self.is_pure

    def _within(self, ends: Array) -> Program:
        lower, upper = self.program.lower.copy(), self.program.upper.copy()
        lower[self.whole], upper[self.whole] = ends
        return replace(self.program, lower=lower, upper=upper)

    @abstractmethod
    def offer(self, z: Array) -> float:
        """Give the search a feasible integer point, and return its value; -inf if it has none."""

    @abstractmethod
    def _ascend(self, program: Program, n_starts: int) -> Array: ...

    def _options(self, n_starts: int) -> dict[str, Any]:
        search = self.search
        return {
            "n_starts": n_starts,
            "tol": search.tol,
            "rtol": search.rtol,
            "random_state": search.rng,
        }


class AffineSubproblems(Subproblems):
    """For a sum of affine ratios on a polytope, where z is x."""

    def offer(self, z: Array) -> float:
        search = self.search
        value = float(search.objective.values(z))
        if value > search.value:
            search.update_best(search.pool.atom(search.pool.add(z + 0.0)))
        return value

    def _ascend(self, program: Program, n_starts: int) -> Array:
        equal, rows, sides = program.n_equal, program.matrix, program.sides
        part = Polytope(
            rows[equal:], sides[equal:], rows[:equal], sides[:equal], program.lower, program.upper
        )
        left = max(self.search.deadline - time.monotonic(), 0.0)
        result = Search(
            self.search.objective, part, time_limit=left, **self._options(n_starts)
        ).run(LOCAL_SUM)
        self.search.n_direct_calls += result.n_oracle_calls
        if result.interrupted:
            raise KeyboardInterrupt
        return result.x.ravel().clip(program.lower, program.upper)


class ConicSubproblems(Subproblems):
    def __init__(self, best: Best) -> None:
        self.best, self.lift = best, best.lift
        super().__init__(best.search, best.lift.program, best.lift.whole)
        x = self.lift.x
        if np.isin(entries(x.matrix)[1], self.whole).all():
            own = Affine(x.matrix[:, self.whole], x.offset, (len(self.whole),))
            self.value_at = lambda values: self.lift.at(own(values)).value

    def is_point(self, ends: Array) -> bool:
        return bool((ends[0] == ends[1]).all()) and self._fixes_x(self._within(ends))

    def _fixes_x(self, program: Program) -> bool:
        low, high = self.lift.x.enclose(program.ranges)
        return bool((low >= high).all())

    def offer(self, z: Array) -> float:
        point = self.lift.at(self.lift.stated(z), z)
        self.best.offer(point)
        return point.value

    def _ascend(self, program: Program, n_starts: int) -> Array:
        # A variable that a switch holds at zero leaves no interior, unless it is fixed.
        low, high = program.ranges
        held = (low == high) & (low == program.lower) | (high == program.lower)
        program = replace(program, upper=np.where(held, program.lower, program.upper))
        lift = replace(self.lift, engine=ConicEngine(program), whole=None)
        z, fixed = lift.engine.centre(), (program.lower == program.upper)[self.whole].all()
        if fixed and self._fixes_x(program):
            return z
        f = Lifted(lift, self.search.pool.shape, "sum of lifted ratios")
        search = Search(f, self.search.pool.oracle.maximize, **self._options(n_starts))
        search.deadline, best = self.search.deadline, Best(search)
        try:
            Benson(best).from_starts(search.rng)
        except (DenominatorError, UnboundedSetError):
            if fixed:  # otherwise no integer point need come near the pole
                raise
        except LimitReached:
            pass  # the caller looks at the clock, once it has a point
        self.search.n_direct_calls += search.n_direct_calls
        point = best.point
        inside = None if point.z is None else lift.engine.inside(point.z)
        return z if inside is None or point.value == -math.inf else inside
