"""Process a node in steps: solve its relaxation, tighten its box while that pays, then split it."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fracopt.core.arrays import Array, Indices
from fracopt.solvers.tree.interface import Node, Processed, Relaxation

#: A box is tightened again, and not yet split, while each round leaves at most this of its gap.
SHRINKAGE = 0.7
#: Column generation on a box that cannot be pruned stops once it could lower the gap by this share.
UNPRICED = 0.25
#: Below this share of the ratios' size, a gap is mostly rounding.
RESOLUTION = 1e-13
#: A smaller box is of no use unless it could remove this share of the gap.
CURABLE = 0.1
#: A box is given up after this many splits in a row that had no sound relaxation to go by.
MAX_FAILURES = 2

#: Says from a program's value and its proven bound whether that bound is as good as needed.
Enough: TypeAlias = Callable[[float, float], bool]


class Relaxed(NamedTuple):
    """The solution of a relaxation."""

    value: float  # what the program attained
    bound: float  # proven; infinite if `Enough` needed none
    sides: list[float]  # the program's value of each ratio, and then of each denominator


#: The solution on a box that is shown to hold no better point.
EMPTY = Relaxed(-math.inf, -math.inf, [])


class Stepwise(Relaxation):
    """A relaxation whose steps are programs for an external solver."""

    noise: float  # a scaled gap below this may be the programs' own inaccuracy
    _polished = -math.inf  # the search's value after the last polish

    @abstractmethod
    def relax(self, box: Array, basis: object, enough: Enough) -> Relaxed | None:
        """Maximize the objective on a box. Return None if the solver fails."""

    @abstractmethod
    def tighten(self, box: Array, solution: Relaxed, cutoff: float) -> bool:
        """Shrink the last box, in place, to what can reach the cutoff. Say if anything is left."""

    @abstractmethod
    def errors(self, box: Array, solution: Relaxed | None) -> Array:
        """Return by how much each term errs at the last solution, or else in the box's middle."""

    @abstractmethod
    def halves(self, box: Array, term: int, solution: Relaxed | None) -> list[Array]:
        """Split a box so that a term errs less. Return no boxes if that cannot be done."""

    def basis(self) -> object:
        """Return a warm start for `relax` on a part of the last box."""
        return None

    def polish(self) -> None:
        """Ascend from the best point, since a better one lets a box be tightened more."""

    def process(self, node: Node, publish: Callable[[float], None]) -> Processed:
        box, bound, discarded = node.box.copy(), node.bound, -math.inf

        def solve(basis: object) -> Relaxed | None:
            nonlocal bound
            cutoff = self.cutoff

            def enough(value: float, proven: float) -> bool:
                nonlocal bound
                if proven < bound:  # a long column generation may be cut short by the clock
                    bound = proven
                    publish(max(bound, discarded))
                return proven <= cutoff or proven - value <= UNPRICED * (proven - cutoff) < math.inf

            solution = self.relax(box, basis, enough) if bound > cutoff else None
            bound = min(bound, math.inf if solution is None else solution.bound)
            publish(max(bound, discarded))
            self._polish_if_new()
            return solution

        solution, previous_gap = solve(node.basis), math.inf
        while solution is not None and not self._is_noise(box, bound, solution):
            cutoff = self.cutoff
            if not 0 < bound - cutoff < SHRINKAGE * previous_gap:
                break
            previous_gap, discarded, basis = bound - cutoff, max(discarded, cutoff), self.basis()
            if not self.tighten(box, solution, cutoff):
                bound = cutoff
            solution = solve(basis)
        left = node._replace(box=box, bound=bound)
        children = self._split(left, solution) if bound > self.cutoff else []
        return Processed(box, bound, discarded, children)

    @property
    def _resolution(self) -> float:
        return max(RESOLUTION * self.scale.size, self.scale.rounding) / self.scale.unit

    def _polish_if_new(self) -> None:
        search = self.search
        open_gap = search.bound - self.scale.rounding - search.value
        if (
            search.value > self._polished + self.tolerance
            and open_gap > self._resolution * self.scale.unit
        ):
            self.polish()
            self._polished = search.value

    def _is_noise(self, box: Array, bound: float, solution: Relaxed) -> bool:
        """Whether the gap comes from inaccuracy, which no smaller box would remove."""
        gap = bound - self.incumbent
        if gap <= self._resolution:
            return True
        return gap <= self.noise and self.errors(box, solution).sum() < CURABLE * gap

    def _split(self, node: Node, solution: Relaxed | None) -> list[Node]:
        """Return the halves of the term that errs most, unless they would be of no use."""
        box, bound, best = node.box, node.bound, self.incumbent
        if solution is not None and self._is_noise(box, bound, solution):
            return []
        # A bound far above its program's value comes from bad duals, or from a loose oracle.
        sound = solution is not None and solution.value - best >= CURABLE * (bound - best)
        failures = 0 if sound else node.failures + 1
        if failures > MAX_FAILURES:
            return []
        errors = self.errors(box, solution)
        term = int((errors if errors.any() else self.errors(box, None)).argmax())
        halves, basis = self.halves(box, term, solution), self.basis() if sound else None
        return [Node(half, bound, node.depth + 1, failures, basis) for half in halves]


class Restrictable(Stepwise):
    """A relaxation that holds the set's own variables, whose bounds can so be narrowed."""

    @abstractmethod
    def restrict(self, columns: Indices, bounds: Array) -> None:
        """Keep these variables within these bounds, from now on."""

    @abstractmethod
    def last_point(self) -> Array:
        """Return the variables' values in the last solution."""

    def reduced_costs(self, columns: Indices) -> tuple[float, Array] | None:
        """Return the last bound, and the costs of these variables in it, if they are known."""
        return None

    def fix_by_costs(self, columns: Indices, bounds: Array, cutoff: float) -> None:
        """Narrow integer bounds, in place, to where the last bound can still exceed the cutoff.

        Each step away from a variable's better bound lowers the bound by its reduced cost.
        """
        if (last := self.reduced_costs(columns)) is None:
            return
        bound, reduced = last
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            steps = np.floor(max(bound - cutoff, 0.0) / np.abs(reduced) * (1 + 1e-9))
        bounds[0] = np.where(reduced > 0, np.fmax(bounds[0], bounds[1] - steps), bounds[0])
        bounds[1] = np.where(reduced < 0, np.fmin(bounds[1], bounds[0] + steps), bounds[1])
