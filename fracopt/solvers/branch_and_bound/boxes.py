"""The geometry of boxes: where a relaxation errs, and where to split."""

import numpy as np

from fracopt.core.arrays import Array

#: A side narrower than this share of its upper end has too few floats left to be split.
NARROWEST = 1e-12
#: A ratio's side counts as this many times its width. Cutting it also lowers the objective's bound
#: directly, and measured a little faster than treating both sides alike.
RATIO_PREFERENCE = 2.0


def errors(box: Array, place: Array) -> Array:
    """Return the most by which McCormick's planes let each r exceed n / d at `place`."""
    p = len(place) // 2
    below, above = np.maximum(place - box[0], 0.0), np.maximum(box[1] - place, 0.0)
    slack = np.minimum(below[:p] * below[p:], above[:p] * above[p:])
    return np.asarray(slack / np.maximum(place[p:], box[0, p:]))


def halves(box: Array, root: Array, term: int) -> list[Array]:
    """Bisect a term's relatively wider side. Return no boxes if both sides are too narrow."""
    shares = {}
    for side, preference in (term, RATIO_PREFERENCE), (term + box.shape[1] // 2, 1.0):
        low, high = box[:, side]
        if high - low > NARROWEST * high:
            shares[side] = preference * (high - low) / (root[1, side] - root[0, side])
    if not shares:
        return []
    side = max(shares, key=shares.__getitem__)
    left, right = box.copy(), box.copy()
    left[1, side] = right[0, side] = box[:, side].mean()
    return [left, right]
