"""A set as its own data. Points are judged on these, and bounds are proven from them.

Nothing here asks a solver or believes one, so it holds however inexact a solver's numbers are.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fracopt.core.arrays import EPSILON, Array, Mask, Matrix, dense, entries, padded, stack_rows
from fracopt.sets.cones import Cones
from fracopt.sets.ranges import implied_ranges

#: Up to this many entries, a dense product is faster than SciPy's sparse one.
SMALL_MATRIX = 20_000
#: However long a sum is, no more than this share of its terms is put down to rounding.
MAX_ROUNDING = 1e-12
#: Multipliers that magnify the costs more than this, as nearly parallel rows do, can hide a real
#: gain in their rounding.
MAGNIFIED = 1e3
#: Each round of `Program.restrained` reaches one level deeper into nested functions.
MAX_NESTING = 12

#: The dual values of cvxpy constraints, by their ids.
Duals: TypeAlias = dict[int, Array]


class Gap(NamedTuple):
    """No point's value exceeds that of x by more than ``measured + rounding``."""

    measured: float
    rounding: float
    charges: Array  # each variable's part of `measured`


@dataclass(frozen=True, eq=False)
class Program:
    """The points with ``lower <= x <= upper`` whose slacks ``sides - matrix @ x`` are allowed.

    The first `n_equal` slacks must be zero, the last must lie in `cones`, and those between must
    not be negative.
    """

    matrix: Matrix
    sides: Array
    n_equal: int
    lower: Array
    upper: Array
    cones: Cones = field(default_factory=Cones)
    integer: Mask | None = None
    name_column: Callable[[int], str] = "variable {}".format
    name_row: Callable[[int], str] | None = None
    known: Array | None = None  # ranges that hold every point of interest, though no row says so
    # If cvxpy compiled it: turns its multipliers and reduced costs into the constraints' duals.
    duals: Callable[[Array, Array], Duals] | None = None

    def __post_init__(self) -> None:
        if math.prod(self.matrix.shape) <= SMALL_MATRIX:
            object.__setattr__(self, "matrix", dense(self.matrix))

    @cached_property
    def n_linear(self) -> int:
        return len(self.sides) - self.cones.size

    @cached_property
    def magnitudes(self) -> Matrix:
        return abs(self.matrix)

    @cached_property
    def entries(self) -> tuple[Any, Any, Array]:
        return entries(self.matrix)

    @cached_property
    def rounding(self) -> float:
        """The share of its terms that solving for a vertex, or its multipliers, leaves in a sum."""
        return min(EPSILON * (16 + 2 * min(self.matrix.shape)), MAX_ROUNDING)

    @cached_property
    def ranges(self) -> Array:
        """Proven lower and upper ends of each variable. They cross only if the set is empty."""
        linear, equal = self.n_linear, self.n_equal
        rows, sides = [self.matrix[:linear], -self.matrix[:equal]], [self.sides[:linear]]
        sides.append(-self.sides[:equal])
        if self.cones.size:
            planes = self.cones.planes
            rows.append(planes @ self.matrix[linear:])
            sides.append(planes @ self.sides[linear:])
        lower, upper = self.lower, self.upper
        if self.known is not None:
            lower, upper = np.maximum(lower, self.known[0]), np.minimum(upper, self.known[1])
        return implied_ranges(stack_rows(rows), np.concatenate(sides), lower, upper)

    def cut(self, matrix: Matrix, sides: Array, cones: Cones | None = None) -> Program:
        """Add the inequalities ``matrix @ x <= sides``.

        `cones` lists the program's own and then new ones, which take the last of the rows.
        """
        cones, linear = cones or self.cones, self.n_linear
        count = len(sides) - (cones.size - self.cones.size)
        rows = [self.matrix[:linear], matrix[:count], self.matrix[linear:], matrix[count:]]
        ends = [self.sides[:linear], sides[:count], self.sides[linear:], sides[count:]]
        joined = {"matrix": stack_rows(rows), "sides": np.concatenate(ends)}
        return replace(self, **joined, cones=cones, name_row=None)

    def widened(self, lower: Array, upper: Array) -> Program:
        """Add variables with these bounds, which are in no row yet."""
        count, named, ends = len(self.lower), self.name_column, np.array([lower, upper])
        return replace(
            self,
            matrix=padded(self.matrix, 0, len(lower)),
            lower=np.append(self.lower, lower),
            upper=np.append(self.upper, upper),
            integer=None if self.integer is None else np.pad(self.integer, (0, len(lower))),
            name_column=lambda j: named(j) if j < count else "an auxiliary variable",
            known=np.hstack([self.ranges, ends]),
        )

    def beside(self, other: Program) -> Program:
        """Return the product with another program, whose variables come last."""
        before, after = len(self.lower), len(other.lower)
        matrix = stack_rows([padded(self.matrix, 0, after), padded(other.matrix, before, 0)])
        kinds = [np.digitize(range(len(p.sides)), [p.n_equal, p.n_linear]) for p in (self, other)]
        order = np.argsort(np.concatenate(kinds), kind="stable")
        return replace(
            self.widened(other.lower, other.upper),
            matrix=matrix[order],
            sides=np.append(self.sides, other.sides)[order],
            n_equal=self.n_equal + other.n_equal,
            cones=Cones(self.cones.each + other.cones.each),
            name_row=None,
        )

    def slacks(self, x: Array) -> tuple[Array, Array]:
        """Return each row's slack at x, and the size of its terms there."""
        return self.sides - self.matrix @ x, self.magnitudes @ np.abs(x) + np.abs(self.sides)

    def misses(self, slacks: Array, terms: Array) -> Array:
        """Return by what share of its terms each row is broken. A cone counts in its first row."""
        missed = -slacks / np.maximum(terms, np.finfo(float).tiny)
        np.abs(missed[: self.n_equal], out=missed[: self.n_equal])
        if self.cones.size:
            tail = slice(self.n_linear, None)
            missed[tail] = self.cones.misses(slacks[tail], terms[tail])
        return missed

    def violation(self, x: Array) -> float:
        """Return the largest share of its terms by which x breaks a row or a bound."""
        outside = np.abs(x - x.clip(self.lower, self.upper))
        beyond = outside / np.maximum(np.abs(x), outside + np.finfo(float).tiny)
        return float(max(self.misses(*self.slacks(x)).max(initial=0.0), beyond.max()))

    def dual_feasible(self, multipliers: Array) -> Array:
        """Return multipliers near the given ones whose product with any allowed slack is >= 0."""
        y = np.maximum(multipliers, 0.0)
        y[: self.n_equal] = multipliers[: self.n_equal]
        if self.cones.size:
            y[self.n_linear :] = self.cones.dual_feasible(multipliers[self.n_linear :])
        return y

    def gap(
        self,
        costs: Array,
        y: Array,
        x: Array,
        units: Array,
        slacks: tuple[Array, Array],
        ranges: Array | None = None,
    ) -> Gap:
        """Bound ``costs @ (z - x)`` over all points z, from any dual feasible multipliers y.

        It equals ``y @ slack(x) - y @ slack(z) + r @ (z - x)``, with the reduced costs
        ``r = costs - y @ matrix``. The second term is never positive, and the third is charged
        over the proven ranges (Neumaier and Shcherbina). A reduced cost that is zero but for
        rounding counts as zero, or no free variable could ever be basic.
        """
        sizes = np.abs(costs) + np.abs(y) @ self.magnitudes
        reduced, noise = costs - y @ self.matrix, EPSILON * sizes
        room = (self.ranges if ranges is None else ranges) - x
        with np.errstate(invalid="ignore"):
            charges = np.fmax((reduced - noise) * room[0], (reduced + noise) * room[1])
        ordinary = sizes * units <= MAGNIFIED * np.abs(costs * units).max()
        charges[(np.abs(reduced) <= self.rounding * sizes) & (ordinary | (charges == np.inf))] = 0
        rounding = EPSILON * float(np.abs(y) @ slacks[1])
        return Gap(float(y @ slacks[0] + charges.sum()), rounding, charges)

    def restrained(self, costs: Array, y: Array, ranges: Array | None = None) -> Array:
        """Shrink multipliers until no reduced cost points to an end that is not proven.

        The variable that stands for a convex function has no upper end. The multipliers of the
        function's cone push it that way, and may do so only as hard as others push back.
        """
        low, high = np.isinf(self.ranges if ranges is None else ranges)
        owner = np.append(np.arange(self.n_linear), self.n_linear + self.cones.firsts)
        row, column, values = self.entries
        pairs, pair = np.unique(owner[row] * len(costs) + column, return_inverse=True)
        group, column = np.divmod(pairs, len(costs))
        for _ in range(MAX_NESTING):
            pushes = np.bincount(pair, -y[row] * values, len(pairs))
            reduced = costs + np.bincount(column, pushes, len(costs))
            noise = self.rounding / 4 * np.bincount(column, np.abs(pushes), len(costs))
            astray = (reduced > noise) & high | (reduced < -noise) & low
            along = astray[column] & (pushes * reduced[column] > 0)
            if not along.any():
                break
            total = np.bincount(column[along], pushes[along], len(costs))
            factors = np.ones(len(y))
            np.minimum.at(factors, group[along], 1 - reduced[column[along]] / total[column[along]])
            y = y * np.where(factors > MAX_ROUNDING, factors, 0.0)[owner]
        return y

    def describe_row(self, row: int) -> str:
        """Name a row for a message: by its own name, or by the variables of its extreme entries."""
        if self.name_row is not None:
            return self.name_row(row)
        count = 1 if row < self.n_linear else 3  # a cone's first rows may be constant
        entries = dense(self.magnitudes[row : row + count]).max(axis=0)
        used = np.flatnonzero(entries)
        ends = used[[entries[used].argmax(), entries[used].argmin()]] if used.size else used
        names = dict.fromkeys(map(self.name_column, ends.tolist()))
        return f"a constraint on {' and '.join(names) or 'constants'}"
