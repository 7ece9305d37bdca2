"""What the tree needs of a relaxation, be it a linear program or a cone program."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from fracopt.core.arrays import Array
from fracopt.solvers.search import Search

#: An objective counts as small, and is solved more finely than `tol`, below this size.
SMALL = 0.1
#: Regions are discarded up to this share of the tolerance, so that rounding cannot reopen the gap.
SPENT = 0.95

#: Says from a program's value and its proven bound whether that bound is as good as needed.
Enough: TypeAlias = Callable[[float, float], bool]


class Solution(NamedTuple):
    """A solved relaxation."""

    value: float  # what the program attained
    bound: float  # proven; infinite if `Enough` needed none
    place: Any  # the program's value of each side of the box
    attained: float  # the scaled objective at the program's point of the set


#: The solution on a box that is shown to hold no better point.
EMPTY = Solution(-math.inf, -math.inf, None, -math.inf)


@dataclass(frozen=True, eq=False)
class Scale:
    """The objective as ``shift + unit * scaled``."""

    unit: float
    shift: float
    size: float  # the sum of the ratios' magnitudes
    rounding: float  # the error in evaluating the objective, which every bound allows for

    def scaled(self, value: float) -> float:
        return (value - self.shift) / self.unit

    def unscaled(self, value: float) -> float:
        return self.shift + self.unit * value


class Incumbent:
    """The search's best point. Subclasses improve it, since a box can then be tightened more."""

    def __init__(self, search: Search, scale: Scale) -> None:
        self.search, self.scale = search, scale
        self._tol = min(search.options.absolute_tolerance, search.precision(scale.size / SMALL))

    @property
    def value(self) -> float:
        """The scaled objective at the best point."""
        return self.scale.scaled(self.search.value)

    @property
    def cutoff(self) -> float:
        """The scaled bound up to which a region is discarded."""
        slack = max(self._tol, self.search.relative_gap) - self.scale.rounding
        if slack <= 0:  # tol cannot be met, so aim for what can
            slack = self.scale.rounding
        return self.value + SPENT * slack / self.scale.unit

    def polish(self) -> None:
        """Ascend from the best point, unless it has hardly changed since the last time."""

    def explore(self) -> None:
        """Ascend from a random start."""


class Relaxation(ABC):
    """Bounds the scaled objective on a box: two rows, of lower and of upper ends."""

    incumbent: Incumbent  # is offered each program's point
    root: Array  # holds every point that beats the first incumbent
    noise: float  # a scaled gap below this may be the programs' own inaccuracy

    @abstractmethod
    def relax(self, box: Array, basis: Any, enough: Enough) -> Solution | None:
        """Maximize the objective on a box. Return None if the solver fails."""

    @abstractmethod
    def tighten(self, box: Array, solution: Solution, cutoff: float) -> bool:
        """Shrink the last box, in place, to what can reach the cutoff. Say if anything is left."""

    @abstractmethod
    def errors(self, box: Array, solution: Solution | None) -> Array:
        """Return by how much each term errs at a solution, or else in the middle of the box."""

    @abstractmethod
    def halves(self, box: Array, term: int, solution: Solution | None) -> list[Array]:
        """Split a box so that a term errs less. Return no boxes if that cannot be done."""

    @abstractmethod
    def stated_box(self, box: Array) -> Array:
        """Return the range of each of the user's ratios in a box, one per row."""

    def basis(self) -> Any:
        """Return a warm start for `relax` on a part of the last box."""
        return None


class Restrictable(Relaxation):
    """A relaxation that holds the set's own variables, whose ranges can so be narrowed."""

    @abstractmethod
    def restrict(self, columns: Any, ends: Array) -> None:
        """Keep these variables within these ends, from now on."""

    @abstractmethod
    def last_point(self) -> Array:
        """Return the variables' values in the last solution."""

    def fix_by_costs(self, columns: Any, ends: Array, cutoff: float) -> None:
        """Narrow integer ends, in place, to where the last bound can still exceed the cutoff."""
