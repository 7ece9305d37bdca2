"""The geometry of boxes: where a relaxation errs, what its duals rule out, and where to split."""

import numpy as np

from fracopt.core.arrays import Array

#: A side narrower than this share of its upper end has too few floats left to be split.
NARROWEST = 1e-12


def errors(box: Array, place: Array) -> Array:
    """Return the most by which McCormick's inequalities let each r exceed n / d at `place`."""
    p = len(place) // 2
    below, above = np.maximum(place - box[0], 0.0), np.maximum(box[1] - place, 0.0)
    slack = np.minimum(below[:p] * below[p:], above[:p] * above[p:])
    return np.asarray(slack / np.maximum(place[p:], box[0, p:]))


def reduced(box: Array, corners: Array, gap: float) -> Array:
    """Cut off the parts of a box where one term alone lowers the Lagrangian bound by `gap`.

    A term's share of the bound is bilinear in (r, d), so it is linear along each edge of the box,
    and what survives of a side is what survives on its two edges.
    """
    margins = corners - (corners.max(axis=(0, 1)) - gap)
    # Axes: the end of the side, which of its two edges, and the side.
    edges = np.concatenate([margins, margins.transpose(1, 0, 2)], axis=2)
    dead, other = edges < 0, edges[::-1]
    crossing = dead & (other >= 0)
    shares = np.divide(edges, edges - other, out=1.0 * dead, where=crossing).min(axis=1)
    cuts = shares * (box[1] - box[0])
    low = box[0] + cuts[0]
    return np.array([low, np.maximum(box[1] - cuts[1], low)])


def halves(box: Array, root: Array, term: int, place: Array) -> list[Array]:
    """Split a term's relatively wider side. Return no boxes if both sides are too narrow."""
    sides = [term, term + box.shape[1] // 2]
    widths, full = box[1, sides] - box[0, sides], root[1, sides] - root[0, sides]
    shares = np.where(widths > NARROWEST * box[1, sides], widths, 0.0) / np.where(full > 0, full, 1)
    if not shares.any():
        return []
    side = sides[int(shares.argmax())]
    low, high = box[:, side]
    # Cutting at the program's point removes its error, and cutting in the middle keeps the balance.
    cut = ((low + high) / 2 + min(max(place[side], low), high)) / 2
    left, right = box.copy(), box.copy()
    left[1, side] = right[0, side] = cut
    return [left, right]
