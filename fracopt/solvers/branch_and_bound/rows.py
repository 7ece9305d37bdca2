"""The relaxation over a polytope, whose rows go into the linear program as they are."""

import numpy as np

from fracopt.core.arrays import Array, Matrix, dense, is_sparse, row_magnitudes, scale_rows
from fracopt.sets import highs
from fracopt.sets.polytope import Polytope
from fracopt.solvers.branch_and_bound.relaxation import Enough, Relaxation, Solution

#: What is left of a reduced cost within HiGHS's tolerance is charged over the variable's range,
#: or, if that is wider or infinite, over this many times the variable's size.
REACH = 100.0
#: Up to this many entries, a dense product is faster than SciPy's sparse one.
SMALL_MATRIX = 20_000


class RowRelaxation(Relaxation):
    """Its columns are x, scaled to about unit size."""

    def maximize(self, costs: Array, enough: Enough) -> Solution | None:
        self._set_costs(costs)
        self.search.n_direct_calls += 1
        if (answer := self._run()) is None:
            return None
        values, duals = answer
        x = self._x = values[self.first_column :]
        place, multipliers = values[: len(costs)], duals[: len(costs)]
        prices = np.maximum(duals[self.first_row :], self._least_prices)
        reduced = multipliers @ self._outcomes - self._transposed @ prices
        ends = np.where(reduced > 0, self._upper, self._lower)
        ends = np.minimum(np.maximum(ends, x - REACH), x + REACH)
        offset = self.terms.outcomes.offset
        support = float(prices @ self._limits + reduced @ ends + multipliers @ offset)
        bound, corners = self._bound(costs, duals, support)
        value = self.model.getObjectiveValue()
        return Solution(value, bound, place, self._outcomes @ x + offset, corners)

    def mixture(self) -> Array | None:
        x = np.clip(self._x, self._lower, self._upper)
        excess = x @ self._transposed - self._limits
        excess = np.where(self._least_prices < 0, np.abs(excess), excess)
        # A point that is feasible only within HiGHS's tolerance can beat the optimum.
        if excess.max(initial=0.0) > highs.LP_TOLERANCE / 100:
            return None
        pool = self.search.pool
        return pool.atom(pool.add(x * self._sizes + 0.0))

    def _describe_set(self) -> None:
        polytope = self.search.pool.oracle
        assert isinstance(polytope, Polytope)
        matrix, row_lower, row_upper = polytope.unit_rows()
        self._sizes = self._variable_sizes(matrix)
        matrix = scale_rows(matrix.T, self._sizes).T
        magnitudes = row_magnitudes(matrix)
        factors = 1 / np.where(magnitudes > 0, magnitudes, 1.0)
        matrix = scale_rows(matrix, factors)
        small = matrix.shape[0] * matrix.shape[1] <= SMALL_MATRIX
        self._transposed = dense(matrix).T if small else matrix.T
        self._limits = row_upper * factors
        self._least_prices = np.where(np.isfinite(row_lower), -np.inf, 0.0)
        self._lower, self._upper = polytope.lower / self._sizes, polytope.upper / self._sizes
        self._outcomes = self.terms.outcomes.matrix * self._sizes
        count = len(self._sizes)
        ties = compressed(-self._outcomes.T)
        self.model.addCols(count, np.zeros(count), self._lower, self._upper, *ties)
        entries, starts, columns, data = compressed(matrix)
        limits = row_lower * factors, self._limits
        self.model.addRows(
            len(factors), *limits, entries, starts, columns + self.first_column, data
        )

    def _variable_sizes(self, matrix: Matrix) -> Array:
        """Return a power of two for each variable, near the values that it takes."""
        seen = np.abs(self.search.pool.points).max(axis=0)
        effects = np.abs(self.terms.outcomes.matrix).max(axis=0)
        # A variable that was always 0 gets the size at which it would move a term across its range.
        guess = 1 / np.where(effects > 0, effects, 1 / (seen.max() or 1.0))
        sizes = np.where(
            seen > highs.LP_TOLERANCE * guess, seen, np.minimum(guess, seen.max() or 1)
        )
        return np.asarray(np.exp2(np.round(np.log2(sizes))))


def compressed(matrix: Matrix) -> tuple[int, Array, Array, Array]:
    """Return the rows as HiGHS takes them: the number of entries, starts, indices and values."""
    if is_sparse(matrix):
        rows = matrix.tocsr()
        starts, indices, data = rows.indptr[:-1], rows.indices, rows.data
    else:
        row, indices = np.nonzero(matrix)
        starts, data = np.searchsorted(row, np.arange(len(matrix))), matrix[row, indices]
    return len(data), starts.astype(np.int32), indices.astype(np.int32), data
