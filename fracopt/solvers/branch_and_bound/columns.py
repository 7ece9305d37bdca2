"""The relaxation over any exact oracle, by column generation."""

import numpy as np

from fracopt.core.arrays import Array
from fracopt.sets import highs
from fracopt.solvers.branch_and_bound.relaxation import Enough, Relaxation, Solution
from fracopt.solvers.branch_and_bound.rows import compressed
from fracopt.solvers.branch_and_bound.terms import ask

#: The model holds about this many atoms per term: a small one is solved faster than the whole pool.
COLUMNS_PER_TERM = 20
#: Stored atoms that enter the model together.
ENTERING = 8
#: Rounds of pricing per term after which a bound is taken as it is.
MAX_ROUNDS = 100


class ColumnRelaxation(Relaxation):
    """Its columns are the weights of some of the pool's atoms."""

    def maximize(self, costs: Array, enough: Enough) -> Solution | None:
        self._set_costs(costs)
        self._drop_idle_columns()
        outcomes, count = self.terms.outcomes, len(costs)
        bound, corners = np.inf, np.zeros((2, 2, self.count))
        for _ in range(MAX_ROUNDS * self.count):
            if (answer := self._run()) is None:
                return None
            values, duals = answer
            weights, atoms = values[self.first_column :], self._atoms
            self._last_used[atoms[weights > 0]] = self._clock = self._clock + 1
            value, multipliers = self.model.getObjectiveValue(), duals[:count]
            if enough(value, bound):
                break
            if self._enter(multipliers, duals[-1]):
                continue
            support = ask(self.search, outcomes.direction(multipliers[None]))[0]
            latest = self._bound(costs, duals, float(support + multipliers @ outcomes.offset))
            if latest[0] < bound:
                bound, corners = latest
            if enough(value, bound) or not self._enter(multipliers, duals[-1]):
                break
        self._solved = atoms, weights
        at = weights @ self._columns[atoms] + outcomes.offset
        return Solution(value, bound, values[:count], at, corners)

    def mixture(self) -> Array:
        atoms, shares = self._solved
        weights = np.zeros(len(self.search.pool))
        weights[atoms] = np.maximum(shares, 0.0)
        return weights / float(weights.sum())

    def _describe_set(self) -> None:
        self.model.addRow(1.0, 1.0, 0, np.zeros(0, np.int32), np.zeros(0))
        self._columns = np.zeros((0, 2 * self.count))  # every atom's outcomes, without offsets
        self._last_used = np.zeros(0, np.intp)
        self._atoms = np.zeros(0, np.intp)  # those in the model
        self._known = self._clock = 0
        self._read_pool()
        self._add(np.arange(self._known)[-COLUMNS_PER_TERM * self.count :])

    def _read_pool(self) -> None:
        points = self.search.pool.points
        if len(points) > len(self._columns):
            self._columns = np.resize(self._columns, (2 * len(points), 2 * self.count))
            self._last_used = np.resize(self._last_used, 2 * len(points))
        self._columns[self._known : len(points)] = (
            points[self._known :] @ self.terms.outcomes.matrix.T
        )
        self._known = len(points)

    def _enter(self, multipliers: Array, level: float) -> bool:
        """Add the stored atoms that would raise the program's value most; say if there are any."""
        self._read_pool()
        gains = self._columns[: self._known] @ multipliers - level
        gains[self._atoms] = 0.0
        atoms = np.flatnonzero(gains > highs.LP_TOLERANCE)
        if len(atoms) > ENTERING:
            atoms = atoms[np.argpartition(gains[atoms], -ENTERING)[-ENTERING:]]
        if len(atoms):
            self._add(atoms)
        return bool(len(atoms))

    def _add(self, atoms: Array) -> None:
        count = len(atoms)
        columns = np.zeros((count, self.first_row + 1))
        columns[:, : 2 * self.count], columns[:, -1] = -self._columns[atoms], 1.0
        zeros = np.zeros(count)
        self.model.addCols(count, zeros, zeros, np.full(count, np.inf), *compressed(columns))
        self._atoms = np.concatenate([self._atoms, atoms])
        self._last_used[atoms] = self._clock

    def _drop_idle_columns(self) -> None:
        keep = COLUMNS_PER_TERM * self.count // 2
        if len(self._atoms) > 2 * keep:
            idle = np.sort(np.argsort(self._last_used[self._atoms], kind="stable")[:-keep])
            self.model.deleteCols(len(idle), (idle + self.first_column).astype(np.int32))
            self._atoms = np.delete(self._atoms, idle)
