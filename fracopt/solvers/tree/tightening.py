"""Shrink a box to the part in which its relaxation can still reach the cutoff."""

from functools import partial
from typing import Protocol

from fracopt.core.arrays import Array
from fracopt.solvers.tree.stepwise import Enough, Relaxed

#: A bound is left alone once a solution is known within this share of the side's width from it.
WORTHWHILE = 0.05
#: A term is left alone if its worst error is below this share of the largest one.
NEGLIGIBLE = 0.1
#: Column generation stops once the proven move is this share of the most that it could become.
PROVEN_SHARE = 0.6
#: A diagonal is laid anew when the sides' proportion has changed by this factor, unless they are
#: that narrow.
SKEW, NARROW = 1.5, 1e-6
#: The share of its terms by which a diagonal's range is widened, for their rounding.
MARGIN = 1e-13


class BoxProgram(Protocol):
    """A linear program on the loaded box, in which each side can be maximized."""

    count: int  # of terms
    diagonals: bool

    def set_cutoff(self, cutoff: float) -> None: ...

    def offered(self, costs: list[float], enough: Enough) -> Relaxed | None: ...

    def narrow(self, box: Array, i: int) -> None: ...


def tighten(
    box: Array, solution: list[float], cutoff: float, weights: Array, relaxation: BoxProgram
) -> bool:
    """Move each bound of the loaded box inward, in solution. Return whether anything is left of it.

    `solution` is the program's optimum on the box, and `weights` are the terms' in the objective.
    """
    p, spans = relaxation.count, box[1] - box[0]
    errors = weights * spans[:p] * spans[p : 2 * p] / box[0, p : 2 * p]
    terms = (errors > NEGLIGIBLE * errors.max()).nonzero()[0].tolist()
    relaxation.set_cutoff(cutoff)
    # Denominators go first, since they sharpen the ratios' programs.
    sides, solutions = [[p + i for i in terms], terms], [solution]
    if not all(_move_ends(box, each, solutions, relaxation) for each in sides):
        return False
    laid = [2 * p + i for i in terms if relaxation.diagonals and _lay_diagonal(box, i, relaxation)]
    return _move_ends(box, laid, solutions, relaxation)


def _move_ends(
    box: Array, sides: list[int], solutions: list[list[float]], relaxation: BoxProgram
) -> bool:
    """Optimize each bound of some sides that none of `solutions` is near, and add to those."""
    p, (low, high) = relaxation.count, box.tolist()
    ends, slopes = (low, high), low[3 * p :]
    widths = {side: high[side] - low[side] for side in sides}
    pending = [(end, side) for side in sides if widths[side] > 0 for end in (0, 1)]
    unseen = solutions
    while pending:
        for solution in unseen:
            if sides[0] >= 2 * p:
                solution = solution + [solution[i] - slopes[i] * solution[p + i] for i in range(p)]
            rooms = {(e, s): abs(ends[e][s] - solution[s]) / widths[s] for e, s in pending}
            pending = [each for each in pending if rooms[each] > WORTHWHILE]
        if not pending:
            break
        end, side = min(pending, key=rooms.__getitem__)  # the nearest takes the fewest pivots
        pending.remove((end, side))
        sign, costs, i, margin = 2.0 * end - 1, [0.0] * (2 * p), side % p, 0.0
        costs[side % (2 * p)] = sign
        if side >= 2 * p:
            costs[p + i], margin = -sign * slopes[i], MARGIN * (1 + slopes[i] * high[p + i])
        edge, far = sign * ends[end][side], sign * ends[1 - end][side]
        found = relaxation.offered(costs, partial(_enough, edge, far, widths[side]))
        if found is None:
            break
        if found.bound + margin < far:
            return False
        if found.bound + margin < edge:
            box[end, side] = ends[end][side] = sign * (found.bound + margin)
            relaxation.narrow(box, i)
        solutions.append(found.sides)
        unseen = solutions[-1:]
    return True


def _lay_diagonal(box: Array, i: int, relaxation: BoxProgram) -> bool:
    """Give a term a diagonal that suits the shape of its sides, unless they are too narrow."""
    own = box[:, i :: relaxation.count]
    (r_low, d_low, _, k), (r_high, d_high, _, _) = own.tolist()
    if min(r_high - r_low, (d_high - d_low) / d_high) < NARROW:
        return False
    slope = (r_high - r_low) / (d_high - d_low)
    if not slope / SKEW < k < slope * SKEW:
        margin = MARGIN * (1 + slope * d_high)
        own[:, 2] = r_low - slope * d_high - margin, r_high - slope * d_low + margin
        own[:, 3] = slope
        relaxation.narrow(box, i)
    return True


def _enough(edge: float, far: float, width: float, value: float, bound: float) -> bool:
    futile = edge - value <= WORTHWHILE * width
    return futile or bound < far or edge - bound >= PROVEN_SHARE * (edge - value)
