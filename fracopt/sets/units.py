"""Infer the size of each variable of a polytope, because HiGHS's tolerances are absolute.

A row ``a @ x <= b`` suggests the sizes ``|b / a|``. One loose limit or tiny margin suggests
nonsense, so a variable's unit is the number nearest to 1 within the span of what is suggested.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fracopt.core.arrays import Array, Matrix
from fracopt.sets import highs

#: HiGHS needs no help with numbers that lie within this factor of 1.
ORDINARY = 1e3
#: Bounds and units spread from one variable to the next through at most this many rows.
MAX_SPREAD = 30


def infer_units(
    matrix: Matrix, limits: Array, lower: Array, upper: Array, build: Callable[[Array], Any]
) -> Array:
    """Return a power of two near each variable's size in ``matrix @ x <= limits``.

    `build` turns units into a HiGHS model of the set, which is asked where the data are ambiguous.
    """
    rows = _Rows(matrix, limits, len(lower))
    reach, bounds = rows.reach(lower, upper), np.abs([lower, upper])
    numbers = np.concatenate([rows.weights, np.abs(limits[limits != 0]), reach])
    if numbers.min() >= 1 / ORDINARY and numbers.max() <= ORDINARY:
        return np.ones(len(reach))
    least, most = rows.suggest(np.abs(limits))
    nearest_bound = np.minimum(bounds.min(axis=0, where=bounds > 0, initial=np.inf), reach)

    def choose(reach: Array) -> Array:
        units = np.minimum(np.maximum(least, 1.0), np.where(reach < np.inf, reach, most))
        units = rows.spread(np.where(most > 0, units, 0.0), reach)
        # Bounds are often loose, so they count only where the rows say nothing.
        by_bounds = np.where(nearest_bound < np.inf, np.maximum(nearest_bound, 1.0), 1.0)
        units = rows.spread(np.where(units > 0, units, np.minimum(by_bounds, reach)), reach)
        return np.asarray(np.exp2(np.trunc(np.log2(units))))

    # A small variable under a loose bound looks just like a large one in rows with tiny margins.
    units = choose(reach)
    if (doubtful := (most > 0) & (most * ORDINARY < units)).any():
        small = _stay_small(build(units), doubtful)
        units = choose(np.where(small, most, reach))
    return units


def _stay_small(model: Any, doubtful: Any) -> Any:
    """Say which of the doubtful variables stay far below their units all over the model."""
    small = doubtful.copy()
    for j in np.flatnonzero(doubtful).tolist():
        for sign in (1.0, -1.0):
            if small[j]:
                model.changeColCost(j, sign)
                status = highs.solve(model)
                if status == highs.OPTIMAL:
                    small &= np.abs(model.getSolution().col_value) < 1 / ORDINARY
                small[j] &= status != highs.UNBOUNDED
        model.changeColCost(j, 0.0)
    return small


class _Rows:
    """The nonzero entries of ``matrix @ x <= limits``."""

    def __init__(self, matrix: Matrix, limits: Array, count: int) -> None:
        self.row, self.column, self.values = highs.entries(matrix)
        self.weights, self.limits, self.count = np.abs(self.values), limits, count

    def reach(self, lower: Array, upper: Array) -> Array:
        """Return the bound on each ``|x|`` that single rows imply; inf if there is none, or 0."""
        # Both ends are upper bounds here, of x and of -x. An entry caps one and leans on the other.
        ends, row = np.concatenate([upper, -lower]), self.row
        capped = self.column + self.count * (self.values < 0)
        other = self.column + self.count * (self.values > 0)
        reach = np.maximum(np.abs(lower), np.abs(upper))
        for _ in range(MAX_SPREAD):
            terms = self.weights * ends[other]
            infinite = np.isinf(terms)
            terms[infinite] = 0.0
            room = self.limits[row] + (np.bincount(row, terms)[row] - terms)
            room[np.bincount(row, infinite)[row] > infinite] = np.inf
            np.minimum.at(ends, capped, room / self.weights)
            before, reach = reach, np.minimum(reach, np.abs(ends).reshape(2, -1).max(axis=0))
            if (2 * reach >= before).all():
                break
        return np.where(reach > 0, reach, np.inf)

    def suggest(self, row_sizes: Array) -> tuple[Array, Array]:
        """Return the least and greatest size at which each variable fills a row; else inf and 0."""
        sizes = row_sizes[self.row] / self.weights
        least, most = np.full(self.count, np.inf), np.zeros(self.count)
        np.minimum.at(least, self.column, np.where(sizes > 0, sizes, np.inf))
        np.maximum.at(most, self.column, sizes)
        return least, most

    def spread(self, units: Array, reach: Array) -> Array:
        """Raise each unit, within reach, until its variable counts in a row that it shares."""
        shared = np.bincount(self.row, minlength=len(self.limits)) > 1
        for _ in range(MAX_SPREAD):
            largest = np.zeros(len(self.limits))
            np.maximum.at(largest, self.row, self.weights * units[self.column])
            least, most = self.suggest(largest * shared)
            needed = np.where(most > 0, np.minimum(least, reach), 0.0)
            if not (raised := needed > ORDINARY * units).any():
                break
            units = np.where(raised, needed, units)
        return units
