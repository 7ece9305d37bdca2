"""The relaxation over a polytope, whose rows go into the linear program as they are."""

import math
from typing import Any

import numpy as np

from fracopt.core.arrays import Array, dense, row_magnitudes, scale_rows
from fracopt.sets import highs
from fracopt.sets.polytope import Polytope
from fracopt.solvers.branch_and_bound.relaxation import Enough, Relaxation, Solution, compressed

#: What HiGHS's tolerance leaves of a reduced cost is charged over the variable's range or, if that
#: is wider or infinite, over this many times the variable's size.
REACH = 100.0
#: A point may break a scaled row by this much. HiGHS allows more, enough to beat the optimum.
VIOLATION = 1e-11
#: Up to this many entries, a dense product is faster than SciPy's sparse one.
SMALL_MATRIX = 20_000


class RowRelaxation(Relaxation):
    """Its columns are x, scaled to about unit size."""

    def maximize(self, costs: list[float], enough: Enough) -> Solution | None:
        self._set_costs(costs)
        self.search.n_direct_calls += 1
        if (answer := self._run()) is None:
            return None
        values, duals = answer
        self._x = np.array(values[self.first_column :])
        value, bound = self.model.getObjectiveValue(), math.inf
        if not enough(value, bound):
            bound = self._bound(costs, duals, self._support(np.array(duals)))
        attained = self._objective(self._outcomes.dot(self._x))
        return Solution(value, bound, values[: len(costs)], attained)

    def mixture(self) -> Array | None:
        x = np.minimum(np.maximum(self._x, self._lower), self._upper)
        excess = x @ self._transposed - self._limits
        if np.where(self._least_prices < 0, np.abs(excess), excess).max(initial=0.0) > VIOLATION:
            return None
        pool = self.search.pool
        return pool.atom(pool.add(x * self._sizes + 0.0))

    def basis(self) -> Any:
        return self.model.getBasis()

    def _support(self, duals: Array) -> float:
        """Bound ``l @ n + m @ d`` over the polytope, by weak duality."""
        multipliers = duals[: 2 * self.count]
        prices = np.maximum(duals[self.first_row :], self._least_prices)
        reduced = multipliers.dot(self._outcomes) - self._transposed.dot(prices)
        ends = self._x + np.copysign(REACH, reduced)
        ends = np.minimum(np.maximum(ends, self._lower), self._upper)
        constant = multipliers.dot(self.terms.outcomes.offset)
        return float(prices.dot(self._limits) + reduced.dot(ends) + constant)

    def _describe_set(self) -> None:
        polytope = self.search.pool.oracle
        assert isinstance(polytope, Polytope)
        self._sizes = self._variable_sizes()
        self._lower, self._upper = polytope.lower / self._sizes, polytope.upper / self._sizes
        self._outcomes = self.terms.outcomes.matrix * self._sizes
        count, ties = len(self._sizes), compressed(-self._outcomes.T)
        self.model.addCols(count, np.zeros(count), self._lower, self._upper, *ties)

        matrix, row_lower, row_upper = polytope.unit_rows()
        matrix = dense(matrix) if math.prod(matrix.shape) <= SMALL_MATRIX else matrix
        matrix = scale_rows(matrix.T, self._sizes).T
        magnitudes = row_magnitudes(matrix)
        factors = 1 / np.where(magnitudes > 0, magnitudes, 1.0)
        matrix = scale_rows(matrix, factors)
        self._transposed, self._limits = matrix.T, row_upper * factors
        self._least_prices = np.where(np.isfinite(row_lower), -np.inf, 0.0)  # free on an equality
        rows = compressed(matrix, self.first_column)
        self.model.addRows(len(factors), row_lower * factors, self._limits, *rows)

    def _variable_sizes(self) -> Array:
        """Return for each variable a power of two, which scales exactly, near its largest value."""
        seen = np.abs(self.search.pool.points).max(axis=0)
        largest = float(seen.max()) or 1.0
        # A variable that was always 0 gets the size at which it would move a term across its range.
        effects = np.abs(self.terms.outcomes.matrix).max(axis=0)
        guess = 1 / np.maximum(effects, 1 / largest)
        sizes = np.where(seen > highs.LP_TOLERANCE * guess, seen, guess)
        return np.asarray(np.exp2(np.rint(np.log2(sizes))))
