"""Best-first search over boxes."""

import heapq
import itertools
import math
from dataclasses import dataclass
from typing import Any

from fracopt.core.arrays import Array
from fracopt.solvers.stops import OUT_OF_ITERATIONS, UNRESOLVED, StopReason
from fracopt.solvers.tree.interface import Relaxation, Solution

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
#: Random starts are tried from this node on, at every power of two: short proofs need none.
FIRST_EXPLORATION = 16
#: With no time limit, a proof of this many nodes is long enough to be interrupted.
LONG_PROOF = 128


@dataclass(eq=False)
class Node:
    """A box, and a proven bound on the scaled objective within it."""

    box: Array
    bound: float
    depth: int = 0
    failures: int = 0
    basis: Any = None


class Tree:
    """Every point lies in an open node, in the node at hand, or at or below `discarded`."""

    def __init__(self, relaxation: Relaxation) -> None:
        self.relaxation, self.incumbent = relaxation, relaxation.incumbent
        self.search, self.scale = self.incumbent.search, self.incumbent.scale
        self.open: list[tuple[float, int, Node]] = []
        self.discarded = self.incumbent.value  # what the root box leaves out
        self._resolution = max(RESOLUTION * self.scale.size, self.scale.rounding) / self.scale.unit
        self._order = itertools.count()

    def grow(self, max_iter: int | None) -> StopReason:
        """Visit the node with the highest bound until none is left."""
        bound = self.scale.scaled(self.search.bound - self.scale.rounding)
        self._push(Node(self.relaxation.root.copy(), bound))
        for count in itertools.count(1):
            if count >= FIRST_EXPLORATION and count.bit_count() == 1:
                self.incumbent.explore()
            if count in (LONG_PROOF, max_iter):
                self.search.run_primal_heuristic(now=True)
            node = heapq.heappop(self.open)[2]
            box = self.relaxation.stated_box(node.box)
            fate = self._visit(node)
            self._publish()
            self._record(node, box, fate)
            if not self.open or count == max_iter:
                break
        return OUT_OF_ITERATIONS if self.open else UNRESOLVED

    def _visit(self, node: Node) -> str:
        """Tighten the node for as long as that pays, then split or discard it."""
        solution, previous_gap = self._relax(node), math.inf
        node.basis = None
        while solution is not None and not self._is_noise(node, solution):
            cutoff = self.incumbent.cutoff
            if not 0 < node.bound - cutoff < SHRINKAGE * previous_gap:
                break
            previous_gap, self.discarded = node.bound - cutoff, max(self.discarded, cutoff)
            node.basis = self.relaxation.basis()
            if not self.relaxation.tighten(node.box, solution, cutoff):
                node.bound = cutoff
            solution = self._relax(node)
        hopeful = node.bound > self.incumbent.cutoff
        if hopeful and self._split(node, solution):
            return "split"
        self.discarded = max(self.discarded, node.bound)
        return "stalled" if hopeful else "pruned"

    def _relax(self, node: Node) -> Solution | None:
        """Bound the node if it is not pruned already, and try the program's point."""

        def enough(value: float, bound: float) -> bool:
            if bound < node.bound:  # a long column generation may be cut short by the clock
                node.bound = bound
                self._publish(bound)
            return bound <= cutoff or (bound - value <= UNPRICED * (bound - cutoff) < math.inf)

        solution, cutoff = None, self.incumbent.cutoff
        if node.bound > cutoff:
            solution = self.relaxation.relax(node.box, node.basis, enough)
        if solution is not None:
            node.bound = min(node.bound, solution.bound)
        self._publish(node.bound)
        if max(node.bound, self.discarded) - self.incumbent.value > self._resolution:
            self.incumbent.polish()
        return solution

    def _is_noise(self, node: Node, solution: Solution) -> bool:
        """Whether the node's gap comes from inaccuracy, which no smaller box would remove."""
        gap = node.bound - self.incumbent.value
        if gap <= self._resolution:
            return True
        errors = self.relaxation.errors
        return gap <= self.relaxation.noise and errors(node.box, solution).sum() < CURABLE * gap

    def _split(self, node: Node, solution: Solution | None) -> bool:
        """Open the halves of the term that errs most, unless that would be of no use."""
        if solution is not None and self._is_noise(node, solution):
            return False
        # A bound far above its program's value comes from bad duals, or from a loose oracle.
        best = self.incumbent.value
        sound = solution is not None and solution.value - best >= CURABLE * (node.bound - best)
        failures = 0 if sound else node.failures + 1
        if failures > MAX_FAILURES:
            return False
        errors = self.relaxation.errors(node.box, solution)
        term = int((errors if errors.any() else self.relaxation.errors(node.box, None)).argmax())
        halves = self.relaxation.halves(node.box, term, solution)
        basis = self.relaxation.basis() if sound else None
        for half in halves:
            self._push(Node(half, node.bound, node.depth + 1, failures, basis))
        return bool(halves)

    def _push(self, node: Node) -> None:
        heapq.heappush(self.open, (-node.bound, next(self._order), node))

    def _publish(self, at_hand: float = -math.inf) -> None:
        """Give the search the highest bound of any region."""
        highest = max(at_hand, self.discarded, -self.open[0][0] if self.open else -math.inf)
        self.search.update_bound(self.scale.unscaled(highest) + self.scale.rounding)

    def _record(self, node: Node, box: Array, fate: str) -> None:
        search = self.search
        assert search.best is not None
        search.record(
            search.best.x,
            search.value,
            box=box,
            tightened=self.relaxation.stated_box(node.box),
            bound=self.scale.unscaled(node.bound) * search.sign,
            fate=fate,
            depth=node.depth,
        )
