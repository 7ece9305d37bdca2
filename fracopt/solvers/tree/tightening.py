"""Shrink a box to the part in which its relaxation can still reach the cutoff."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from fracopt.core.arrays import Array

if TYPE_CHECKING:
    from fracopt.solvers.tree.relaxation import LinearRelaxation

#: An end is left alone once a solution is known within this share of the side's width from it.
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


def tighten(box: Array, place: list[float], cutoff: float, relaxation: LinearRelaxation) -> bool:
    """Move each end of the loaded box inward, in place. Return whether anything is left of it.

    `place` is the relaxation's optimum on the box.
    """
    p, spans = relaxation.count, box[1] - box[0]
    errors = relaxation.terms.costs * spans[:p] * spans[p : 2 * p] / box[0, p : 2 * p]
    terms = (errors > NEGLIGIBLE * errors.max()).nonzero()[0].tolist()
    relaxation.set_cutoff(cutoff)
    # Denominators go first, since they sharpen the ratios' programs.
    sides, places = [[p + i for i in terms], terms], [place]
    if not all(_move_ends(box, each, places, relaxation) for each in sides):
        return False
    laid = [2 * p + i for i in terms if relaxation.diagonals and _lay_diagonal(box, i, relaxation)]
    return _move_ends(box, laid, places, relaxation)


def _move_ends(
    box: Array, sides: list[int], places: list[list[float]], relaxation: LinearRelaxation
) -> bool:
    """Solve for each end of some sides that none of `places` is near, and add the solutions."""
    p, (low, high) = relaxation.count, box.tolist()
    ends, slopes = (low, high), low[3 * p :]
    widths = {side: high[side] - low[side] for side in sides}
    pending = [(end, side) for side in sides if widths[side] > 0 for end in (0, 1)]
    unseen = places
    while pending:
        for place in unseen:
            if sides[0] >= 2 * p:
                place = place + [place[i] - slopes[i] * place[p + i] for i in range(p)]
            rooms = {(e, s): abs(ends[e][s] - place[s]) / widths[s] for e, s in pending}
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
        solution = relaxation.offered(costs, partial(_enough, edge, far, widths[side]))
        if solution is None:
            break
        if solution.bound + margin < far:
            return False
        if solution.bound + margin < edge:
            box[end, side] = ends[end][side] = sign * (solution.bound + margin)
            relaxation.narrow(box, i)
        places.append(solution.place)
        unseen = places[-1:]
    return True


def _lay_diagonal(box: Array, i: int, relaxation: LinearRelaxation) -> bool:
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
