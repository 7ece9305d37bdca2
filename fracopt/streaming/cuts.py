"""Where to part the two classes on a line of scores."""

import numpy as np

from fracopt.core.arrays import Array
from fracopt.streaming.goals import Goal

#: Gains of less than about this many points of the rarer class are no reason to move a cut.
NEGLIGIBLE_POINTS = 0.25


def best_cut(
    goal: Goal, supports: Array, masses: Array, edges: Array, preferred: float
) -> tuple[float, Array]:
    """Return the cut nearest to `preferred` among those that are best, and its two recalls.

    Parameters
    ----------
    masses : ndarray of shape (2, k + 1)
        Each class's scores, counted in the bins that the k `edges` separate.
    """
    below = np.cumsum(masses, axis=1)
    shares = below[:, :-1] / below[:, -1:]
    recalls = np.column_stack([shares[0], 1 - shares[1]])
    values = goal.values(recalls, supports)
    good = np.flatnonzero(
        values >= values.max() - np.ptp(values) * NEGLIGIBLE_POINTS / supports.min()
    )
    nearest = good[np.abs(edges[good] - preferred).argmin()]
    return float(edges[nearest]), recalls[nearest]
