"""Dantzig and Wolfe's master program: the best mixture of a pool's atoms that meets some rows.

It stays warm as atoms arrive. A row enters it only once it is broken: a parity has one for every
two groups, and few of those bind. If the set is a product, each factor is mixed by itself.
"""

import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import Array
from fracopt.sets import highs
from fracopt.solvers.oracle.columns import best_mixture, slacks_at
from fracopt.solvers.oracle.pool import Pool

#: The most broken rows enter this many at a time, for each factor.
ROWS_AT_ONCE = 2


class Master:
    """Some mixture of the pool's atoms must have ``rows(x) >= 0``. A column is an atom's factor."""

    def __init__(self, pool: Pool, rows: Affine) -> None:
        self.pool, self.rows, self.count = pool, rows, pool.oracle.factors
        self.columns: dict[tuple[int, bytes], int] = {}  # each one's atom, by factor and point
        self.points = np.empty((0, pool.points.shape[1]))  # zero in the other factors
        self.seen, self.entered, self.sizes = 0, np.empty(0, np.intp), np.empty(0)
        self.shares: Array | None = None  # the columns' weights; None if HiGHS failed on them
        self.weights = np.empty(0)  # the atoms', in that case
        none, ones = np.empty(0), np.ones(self.count)
        self.model = highs.linear_program(np.empty((self.count, 0)), ones, ones, none, none)

    def solve(self, direction: Array) -> tuple[float, Array]:
        """Return the greatest value in a flat direction, and each row's multiplier."""
        self._add_columns()
        gains, model, owners = self.points @ direction, self.model, self._owners
        best = np.array([gains[owners == k].max() for k in range(self.count)])
        spread = float((best[owners] - gains).max()) or 1.0
        highs.set_costs(model, (gains - best[owners]) / spread)
        highs.set_options(model, simplex_strategy=highs.PRIMAL_SIMPLEX)
        while highs.solve(model) == highs.OPTIMAL:
            solution = model.getSolution()
            shares = np.maximum(solution.col_value, 0.0)
            self.shares = shares = shares / np.bincount(owners, shares)[owners]
            if not self._add_broken_rows(shares @ self.points):
                multipliers, duals = np.zeros(len(self.rows)), solution.row_dual[self.count :]
                multipliers[self.entered] = np.maximum(-np.array(duals), 0.0) * spread / self.sizes
                return float(shares @ gains), multipliers
            highs.set_options(model, simplex_strategy=highs.DUAL_SIMPLEX)
        atoms = self.pool.points  # once more, scaled anew
        values = np.column_stack([atoms @ direction, slacks_at(self.rows, atoms)])
        self.shares, (self.weights, value, multipliers) = None, best_mixture(values, 1)
        return value, multipliers[1:]

    def mixture(self) -> Array:
        """Return the last solution as weights on the pool, which gets any atoms that it lacks."""
        pool, shares, atoms = self.pool, self.shares, np.array([*self.columns.values()])
        if shares is None:
            return self.weights
        if self.count == 1:
            return np.bincount(atoms, shares, len(pool)).astype(np.float64)
        # Lay each factor's weights along [0, 1]. Each stretch between two ends is one joint atom.
        used = [np.flatnonzero((self._owners == k) & (shares > 0)) for k in range(self.count)]
        ends = [shares[own].cumsum()[:-1] for own in used]
        cuts, joint = np.unique(np.concatenate([[0.0, 1.0], *ends]).clip(max=1)), []
        for start in cuts[:-1]:
            chosen = [
                own[e.searchsorted(start, "right")] for own, e in zip(used, ends, strict=True)
            ]
            witness = np.array([pool.witnesses[atom][k] for k, atom in enumerate(atoms[chosen])])
            joint.append(pool.add(self.points[chosen].sum(axis=0), witness))
        return np.bincount(joint, np.diff(cuts), len(pool)).astype(np.float64)

    @property
    def _owners(self) -> np.ndarray:
        return np.array([factor for factor, _ in self.columns], np.intp)

    def _add_columns(self) -> None:
        known, points = len(self.columns), [self.points]
        for atom in range(self.seen, len(self.pool)):
            for k, part in enumerate(self.pool.points[atom].reshape(self.count, -1)):
                if self.columns.setdefault((k, part.tobytes()), atom) == atom:
                    points.append(np.kron(np.eye(1, self.count, k), part))
        self.seen, self.points = len(self.pool), np.vstack(points)
        own, zeros = np.eye(self.count)[self._owners[known:]], np.zeros(len(points) - 1)
        entries = np.hstack([own, self._entries(self.entered, known) / self.sizes])
        added = len(zeros), zeros, zeros, zeros + np.inf, *highs.compressed(entries)
        highs.checked(self.model.addCols(*added))

    def _entries(self, rows: np.ndarray, start: int = 0) -> Array:
        """Return the columns' parts of some rows. The first factor's hold the offsets."""
        chosen, points, first = self.rows[rows], self.points[start:], self._owners[start:] == 0
        entries = slacks_at(chosen.shifted(-chosen.offset), points)
        entries[first] = slacks_at(chosen, points[first])
        return entries

    def _add_broken_rows(self, point: Array) -> bool:
        misses = -slacks_at(self.rows, point)
        misses[self.entered] = 0.0
        count = min(ROWS_AT_ONCE * self.count, int((misses > 0).sum()))
        if count:
            worst, zeros = np.argsort(-misses, kind="stable")[:count], np.zeros(count)
            entries = self._entries(worst)
            sizes = np.abs(entries).max(axis=0).clip(min=np.finfo(float).tiny)
            added = count, zeros, zeros + np.inf, *highs.compressed((entries / sizes).T)
            highs.checked(self.model.addRows(*added))
            self.entered, self.sizes = np.append(self.entered, worst), np.append(self.sizes, sizes)
        return count > 0
