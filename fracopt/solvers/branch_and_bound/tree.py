"""Best-first search over boxes."""

import heapq
import itertools
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fracopt.core.arrays import Array
from fracopt.core.result import Status
from fracopt.solvers.branch_and_bound import boxes
from fracopt.solvers.branch_and_bound.relaxation import Relaxation, Solution
from fracopt.solvers.branch_and_bound.terms import Terms
from fracopt.solvers.frank_wolfe import tangents
from fracopt.solvers.search import OUT_OF_ITERATIONS, ROUNDING, Ending, Search

P = dict(
    every=2,
    shrink=0.7,
    worth=0.1,
    share=0.3,
    nshare=0.3,
    polish=10,
    focus=0.0,
    gs=1,
    red=1,
    osh=0.7,
    oevery=2,
)

#: An objective counts as small, and is solved more finely than `tol`, below this size.
SMALL = 0.1
#: Boxes are discarded up to this share of the tolerance, so that rounding cannot reopen the gap.
SPENT = 0.95
#: Below this share of the widest term, a gap can be the linear programs' own inaccuracy.
NOISE = 1e-7
#: Below this share of the ratios' size, a gap is not worth a split: it is mostly rounding.
RESOLUTION = 1e-12
#: A split must be able to remove this share of a gap that may be noise.
CURABLE = 0.1
#: A box is given up once HiGHS has failed on it and on this many of its ancestors in a row.
MAX_FAILURES = 3

UNRESOLVED = Ending(
    Status.STALLED,
    "The bound holds, but floating point or the oracle's own bounds cannot prove a gap as small "
    "as tol. Raise tol, or rescale the objective.",
)


@dataclass(eq=False)
class Node:
    box: Array
    bound: float
    depth: int = 0
    failures: int = 0


class Tree:
    """The open boxes, and the bound on everything that was discarded. Values are scaled."""

    def __init__(
        self, search: Search, terms: Terms, relaxation: Relaxation, rng: np.random.Generator
    ) -> None:
        self.search, self.terms, self.relaxation, self.rng = search, terms, relaxation, rng
        self.open: list[tuple[float, int, Node]] = []
        self.discarded = -np.inf
        self._order = itertools.count()
        self._costs = np.concatenate([terms.costs, np.zeros(len(terms))])
        self._tol = min(search.tol, search.precision(terms.size / SMALL))
        self._polished = -np.inf

    @property
    def cutoff(self) -> float:
        """The bound up to which a region is discarded."""
        value = self.search.value
        return self.terms.scaled(value + SPENT * max(self._tol, ROUNDING * abs(value)))

    def grow(self, max_iter: int | None) -> Ending:
        """Split the box with the highest bound until none is left."""
        root = self.terms.root
        self._push(Node(root.copy(), float(self._costs @ root[1])))
        for count in itertools.count(1):
            node = heapq.heappop(self.open)[2]
            box = self.terms.stated_box(node.box)
            fate = self._visit(node)
            self._publish(-np.inf)
            assert self.search.weights is not None
            sign = 1.0 if self.search.sense == "max" else -1.0
            self.search.record(
                self.search.weights,
                box=box,
                tightened=self.terms.stated_box(node.box),
                bound=sign * self.terms.unscaled(node.bound),
                fate=fate,
                depth=node.depth,
            )
            if not self.open or count == max_iter:
                break
        return OUT_OF_ITERATIONS if self.open else UNRESOLVED

    def _push(self, node: Node) -> None:
        heapq.heappush(self.open, (-node.bound, next(self._order), node))

    def _publish(self, current: float) -> None:
        """Give the search the highest bound of any region, the one at hand included."""
        highest = max(current, self.discarded, -self.open[0][0] if self.open else -np.inf)
        self.search.tighten(self.terms.unscaled(highest))

    def _visit(self, node: Node) -> str:
        solution = self._relax(node) if node.bound > self.cutoff else None
        gap = np.inf
        while solution is not None and 0 < node.bound - self.cutoff < P["shrink"] * gap:
            gap = node.bound - self.cutoff
            if node.depth % P["every"] or self._is_noise(node, solution):
                break
            self._tighten(node, solution)
            solution = self._relax(node) if node.bound > self.cutoff else None
        children = self._split(node, solution) if node.bound > self.cutoff else []
        for child in children:
            self._push(child)
        if children:
            return "split"
        self.discarded = max(self.discarded, node.bound)
        return "pruned" if node.bound <= self.cutoff else "stalled"

    def _relax(self, node: Node) -> Solution | None:
        """Bound the node, try the program's point, and cut off what the duals rule out."""
        cutoff = self.cutoff
        self.relaxation.restrict(node.box)
        solution = self.relaxation.maximize(
            self._costs,
            lambda value, bound: bound <= cutoff or bound - value <= P["nshare"] * (value - cutoff),
        )
        if solution is None:
            return None
        node.bound = min(node.bound, solution.bound)
        self._try(solution)
        self._publish(node.bound)
        if node.bound > self.cutoff:
            self._polish()
        if node.bound > (cutoff := self.cutoff) and P["red"]:
            node.box = boxes.reduced(node.box, solution.corners, solution.bound - cutoff)
            self.discarded = max(self.discarded, cutoff)
        return solution

    def _try(self, solution: Solution) -> None:
        p, outcomes = len(self.terms), solution.outcomes
        value = self.terms.unscaled(float(self.terms.costs @ (outcomes[:p] / outcomes[p:])))
        if value > self.search.value and (weights := self.relaxation.mixture()) is not None:
            self.search.offer(weights)

    def _polish(self) -> None:
        """Climb from a new best point: the better it is, the more a box can be tightened."""
        search = self.search
        if search.value > self._polished + self._tol:
            assert search.weights is not None
            for _ in islice(
                tangents(search, search.objective, search.weights, "corrective"), P["polish"]
            ):
                search.check_time()
            self._polished = search.value

    def _tighten(self, node: Node, solution: Solution) -> None:
        """Move each side of the box in, as far as the relaxation can still reach the cutoff."""
        box, p, cutoff = node.box, len(self.terms), self.cutoff
        self.discarded = max(self.discarded, cutoff)
        self.relaxation.restrict(box, cutoff)
        widths = box[1] - box[0]
        worst = self.terms.costs * widths[:p] * widths[p:] / box[0, p:]
        pending = np.tile((worst > P["focus"] * worst.max()), (2, 2))
        signs = np.array([[-1.0], [1.0]])
        place = solution.place
        while True:
            room = signs * (box - place)
            pending &= room > P["worth"] * widths
            if not pending.any():
                return
            end, side = divmod(
                int(np.where(pending, room / np.maximum(widths, 1e-300), np.inf).argmin()), 2 * p
            )
            pending[end, side] = False
            sign = 2.0 * end - 1
            costs = np.zeros(2 * p)
            costs[side] = sign
            edge, far, least = (
                sign * box[end, side],
                sign * box[1 - end, side],
                P["worth"] * widths[side],
            )
            found = self.relaxation.maximize(
                costs,
                lambda value, bound: (
                    edge - value <= least
                    or bound < far
                    or bound - value <= P["share"] * (edge - value)
                ),
            )
            if found is None:
                return
            self._try(found)
            place = found.place
            if found.bound < far:
                node.bound = cutoff
                return
            if found.bound < edge:
                box[end, side] = sign * found.bound
                if P["gs"]:
                    self.relaxation.restrict(box, cutoff)
                    if P["gs"] == 2:
                        self.relaxation.model.setOptionValue("simplex_strategy", 4)

    def _is_noise(self, node: Node, solution: Solution) -> bool:
        """Whether the node's gap comes from inaccuracy, which no smaller box would remove."""
        gap = node.bound - self.terms.scaled(self.search.value)
        if gap * self.terms.unit <= RESOLUTION * self.terms.size:
            return True
        if gap <= NOISE:
            return bool(self.terms.costs @ boxes.errors(node.box, solution.place) < CURABLE * gap)
        return False

    def _split(self, node: Node, solution: Solution | None) -> list[Node]:
        box, p = node.box, len(self.terms)
        failures = node.failures + 1 if solution is None else 0
        if failures > MAX_FAILURES or (solution is not None and self._is_noise(node, solution)):
            return []
        place = box.mean(axis=0) if solution is None else solution.place
        errors = self.terms.costs * boxes.errors(box, place)
        if not errors.any():
            errors = self.terms.costs * boxes.errors(box, box.mean(axis=0))
        parts = boxes.halves(box, self.terms.root, int(errors.argmax()), place)
        return [Node(part, node.bound, node.depth + 1, failures) for part in parts]
