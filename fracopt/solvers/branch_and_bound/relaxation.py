"""The linear program that bounds the sum of ratios on one box.

Each term has the variables r, d and ``w = (r - r_low) (d - d_low)``, in which ``n = r d`` is
linear. McCormick's inequalities stand in for the product w, and two rows per term tie n and d to
the set. Costly slacks on those rows keep the program feasible on any box.

The program's value is never used as a bound. Its duals (l, m) on the tying rows are, through

    max over the set of (l @ n + m @ d)  +  sum over terms of max over the box of (r - l r d - m d),

which holds for any (l, m) whatever, and so does not depend on the solver's tolerances.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fracopt.core.arrays import Array
from fracopt.sets import highs
from fracopt.solvers.branch_and_bound.terms import Terms
from fracopt.solvers.search import Search

#: A slack costs this many times the steepest slope of a ratio. More would hurt the conditioning,
#: and less would weaken the tightening of boxes whose gap is small.
PENALTY = 1e4
#: The share of its terms' size that is added to a bound, to cover the rounding in their sum.
ROUND_UP = 4e-16
#: Pivots per row and column after which the simplex method is taken to be cycling.
MAX_PIVOTS = 20
DUAL_SIMPLEX = 1  # HiGHS's code; a basis stays nearly dual feasible when only the box changes

#: Says from a program's value and its proven bound whether that bound is as good as needed.
Enough: TypeAlias = Callable[[float, float], bool]


class Solution(NamedTuple):
    """A solved relaxation."""

    value: float  # what the program attained
    bound: float  # proven
    place: Array  # the program's r and d
    outcomes: Array  # n and d at the program's point of the set
    corners: Array  # shape (2, 2, p): each term's share of the bound at each end of r and of d


class Relaxation(ABC):
    """One warm HiGHS model. Subclasses add the columns and rows that describe the set."""

    def __init__(self, search: Search, terms: Terms) -> None:
        self.search, self.terms, self.count = search, terms, len(terms)
        self.first_column, self.first_row = 7 * self.count, 5 * self.count + 1
        self.model: Any = None
        self._sides = np.arange(2 * self.count, dtype=np.int32)
        self._box = np.full_like(terms.root, np.nan)
        self._cutoff = -np.inf

    @abstractmethod
    def maximize(self, costs: Array, enough: Enough) -> Solution | None:
        """Maximize ``costs @ (r, d)``. Return None if the solver fails."""

    @abstractmethod
    def mixture(self) -> Array | None:
        """Return the last solution's point as weights on the pool, or None if it is infeasible."""

    @abstractmethod
    def _describe_set(self) -> None:
        """Add the set to the new model."""

    def restrict(self, box: Array, cutoff: float = -np.inf) -> None:
        """Keep to a box, and to the points whose scaled objective reaches `cutoff`."""
        if self.model is None:
            self._build()
        model, p = self.model, self.count
        changed = (box != self._box).any(axis=0)
        for i in np.flatnonzero(changed[:p] | changed[p:]).tolist():
            (r_low, d_low), (r_high, d_high) = box[:, i::p].tolist()
            r_width, d_width = r_high - r_low, d_high - d_low
            model.changeCoeff(i, i, d_low)
            model.changeCoeff(i, p + i, r_low)
            model.changeRowBounds(i, *[r_low * d_low + self.terms.outcomes.offset[i]] * 2)
            model.changeCoeff(2 * p + i, i, -d_width)
            model.changeCoeff(2 * p + i, p + i, -r_width)
            model.changeRowBounds(2 * p + i, r_low * d_low - r_high * d_high, np.inf)
            model.changeCoeff(3 * p + i, i, -d_width)
            model.changeRowBounds(3 * p + i, -np.inf, -d_width * r_low)
            model.changeCoeff(4 * p + i, p + i, -r_width)
            model.changeRowBounds(4 * p + i, -np.inf, -r_width * d_low)
        if changed.any():
            model.changeColsBounds(2 * p, self._sides, box[0], box[1])
            self._box = box.copy()
        if cutoff != self._cutoff:
            model.changeRowBounds(self.first_row - 1, cutoff, np.inf)
            self._cutoff = cutoff
        model.setOptionValue("simplex_strategy", DUAL_SIMPLEX)

    def _build(self) -> None:
        p, root = self.count, self.terms.root
        term = np.arange(p)
        matrix = np.zeros((self.first_row, self.first_column))
        matrix[term, 2 * p + term] = matrix[p + term, p + term] = 1.0
        for block in (2, 3, 4):
            matrix[block * p + term, 2 * p + term] = 1.0
        matrix[self._sides, 3 * p + self._sides] = 1.0
        matrix[self._sides, 5 * p + self._sides] = -1.0
        matrix[-1, :p] = self.terms.costs
        row_lower, row_upper = np.full(len(matrix), -np.inf), np.full(len(matrix), np.inf)
        row_lower[p : 2 * p] = row_upper[p : 2 * p] = self.terms.outcomes.offset[p:]
        lower, upper = np.zeros(self.first_column), np.full(self.first_column, np.inf)
        self.model = highs.linear_program(matrix, row_lower, row_upper, lower, upper)
        self.model.setOptionValue("simplex_scale_strategy", 0)  # the data are scaled already
        slacks = np.arange(3 * p, self.first_column, dtype=np.int32)
        self.model.changeColsCost(len(slacks), slacks, np.tile(-PENALTY / root[0, p:], 4))
        self._describe_set()
        size = self.model.getNumRow() + self.model.getNumCol()
        self.model.setOptionValue("simplex_iteration_limit", MAX_PIVOTS * max(size, 100))

    def _set_costs(self, costs: Array) -> None:
        self.model.changeColsCost(len(costs), self._sides, costs)

    def _run(self) -> tuple[Array, Array] | None:
        """Solve, and return the columns' values and the rows' duals."""
        model, search = self.model, self.search
        search.check_time()
        if search.deadline < np.inf:  # HiGHS counts the time of all its runs together
            left = max(search.deadline - time.monotonic(), 0.0)
            model.setOptionValue("time_limit", model.getRunTime() + left)
        status = highs.solve(model)
        model.setOptionValue("simplex_strategy", highs.PRIMAL_SIMPLEX)
        if status != highs.OPTIMAL:
            search.check_time()
            return None
        solution = model.getSolution()
        return np.array(solution.col_value), np.array(solution.row_dual)

    def _bound(self, costs: Array, duals: Array, support: float) -> tuple[float, Array]:
        """Return the Lagrangian bound and its corners, given ``support >= max l @ n + m @ d``."""
        p, box = self.count, self._box
        slopes, price, constant = costs[:p], -float(duals[self.first_row - 1]), 0.0
        if price > 0 and self._cutoff > -np.inf:
            slopes, constant = slopes + price * self.terms.costs, -price * self._cutoff
        r, d = box[:, None, :p], box[:, p:]
        corners = r * (slopes - duals[:p] * d) + (costs[p:] - duals[p : 2 * p]) * d
        best = float(corners.reshape(4, p).max(axis=0).sum())
        size = abs(best) + abs(support) + abs(constant)
        return best + support + constant + ROUND_UP * size, corners
