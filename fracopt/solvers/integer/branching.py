"""A relaxation whose boxes also have a side for each integer variable, after its own sides."""

import math
from typing import Any, NamedTuple

import numpy as np

from fracopt.core.arrays import Array
from fracopt.core.errors import Unprovable
from fracopt.solvers.integer.rounding import FEW, Rounding, fractions, log_count, split
from fracopt.solvers.tree.interface import (
    EMPTY,
    Enough,
    Incumbent,
    Relaxation,
    Restrictable,
    Solution,
)

#: A variable is split, and no ratio, once the ratios' errors are below this share of the gap.
RATIOS_FIRST = 0.8
#: The same at an integer point, and the share below which the ratios' sides are not tightened.
NEGLIGIBLE, UNTIGHTENED = 1e-3, 0.7
#: Nodes between two roundings by swaps, which cost about as much as a node.
SWAP_EVERY = 8

NOT_PROVEN = "A good integer point. A better one may exist: certify=True finds the best."


class Place(NamedTuple):
    own: Solution  # the inner relaxation's
    values: Array  # of the integer variables


class Branching(Relaxation):
    """It gives up after `budget` programs."""

    def __init__(self, inner: Restrictable, rounding: Rounding, budget: float) -> None:
        self.inner, self.rounding, self.search = inner, rounding, rounding.search
        self.incumbent = Incumbent(self.search, inner.incumbent.scale)
        self.root, self.noise = np.hstack([inner.root, rounding.subproblems.ranges]), inner.noise
        self._own, self._whole = inner.root.shape[1], rounding.subproblems.whole
        self._last_call, self._count = self.search.n_direct_calls + budget, 0

    def relax(self, box: Array, basis: Any, enough: Enough) -> Solution | None:
        own, ends = np.hsplit(box, [self._own])
        if self.search.n_direct_calls > self._last_call:
            raise Unprovable(NOT_PROVEN)
        if self.rounding.exhaust(ends):  # the search now has the best of them, or a better point
            return EMPTY
        self.inner.restrict(self._whole, ends)
        solution = self.inner.relax(own, basis, enough)
        if solution is None or solution.place is None:
            return solution
        values = self.inner.last_point()[self._whole].clip(*ends)
        self._count += 1
        cheap = self.rounding.swaps is not None and not self._count % SWAP_EVERY
        if solution.bound > self.incumbent.cutoff:
            if not fractions(values).any():
                self.rounding.complete(values)
            elif cheap or self._count.bit_count() == 1:
                self.rounding.round(values, ends)
        return solution._replace(place=Place(solution, values))

    def tighten(self, box: Array, solution: Solution, cutoff: float) -> bool:
        own, ends = np.hsplit(box, [self._own])
        self.inner.fix_by_costs(self._whole, ends, cutoff)
        self.inner.restrict(self._whole, ends)
        errors = self.errors(box, solution)
        if errors[:-1].sum() < UNTIGHTENED * (solution.value - self.incumbent.value):
            return True
        return self.inner.tighten(own, solution.place.own, cutoff)

    def errors(self, box: Array, solution: Solution | None) -> Array:
        """Return the ratios' errors, and a last one that exceeds them if a variable is due."""
        own, ends = np.hsplit(box, [self._own])
        free = bool((ends[0] < ends[1]).any())
        if solution is None or solution.place is None:
            return np.append(self.inner.errors(own, None), math.inf if free else 0.0)
        errors = self.inner.errors(own, solution.place.own)
        gap = solution.bound - self.incumbent.value
        share = RATIOS_FIRST if fractions(solution.place.values).any() else NEGLIGIBLE
        # No split of a ratio gets rid of 0/0, and a few splits of variables may end the box.
        nearly_few = self.rounding.subproblems.value_at and log_count(ends) <= FEW + len(errors)
        if free and (nearly_few or own[0, len(errors) + errors.argmax()] <= 0):
            return np.append(0 * errors, gap)
        due = free and errors.sum() < share * gap
        return np.append(errors, gap if due else 0.0)

    def halves(self, box: Array, term: int, solution: Solution | None) -> list[Array]:
        own, ends = np.hsplit(box, [self._own])
        place = None if solution is None else solution.place
        of_a_ratio = term < len(self.inner.errors(own, None))
        if of_a_ratio and (halves := self.inner.halves(own, term, place and place.own)):
            return [np.hstack([half, ends]) for half in halves]
        if not (free := ends[0] < ends[1]).any():
            return []
        middles = np.nan_to_num(ends, posinf=0, neginf=0).mean(axis=0)
        values = middles if place is None else place.values
        scores = np.abs(values - np.round(values))
        index = int(np.where(free, scores, -1.0).argmax())
        return [np.hstack([own, half]) for half in split(ends, index, values[index])]

    def stated_box(self, box: Array) -> Array:
        return self.inner.stated_box(box[:, : self._own])

    def basis(self) -> Any:
        return self.inner.basis()
