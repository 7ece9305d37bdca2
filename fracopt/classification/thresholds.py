"""Two classes on real labels: every threshold on the second class's probability, counted once."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fracopt.classification.probabilities import Floats
from fracopt.classification.sample import Sample
from fracopt.core.arrays import Array

#: Up to this many rows every distinct score is kept, which takes about 100 bytes a row.
MAX_EXACT_ROWS = 2**22
#: Beyond it, scores are grouped by this many leading binary digits of their distance from 0 or 1,
#: whichever is nearer, so that memory no longer grows with the rows.
GROUPED_DIGITS = 12


@dataclass(frozen=True, eq=False)
class Thresholds:
    """The rules "predict the second class if its probability exceeds ``cuts[k]``"."""

    cuts: Array
    points: Array  # compact coordinates, one row per cut
    complete: bool  # whether no threshold was left out

    def rule(self, index: int) -> Array:
        return np.array([[0.0, 1.0], [self.cuts[index], 0.0]])


def sweep(sample: Sample) -> Thresholds:
    """Count every threshold. None falls inside a group of equal scores."""
    complete = len(sample.proba) <= MAX_EXACT_ROWS
    parts = sample.fold(partial(_groups, complete))
    scores, masses = parts[0] if len(parts) == 1 else _merged(parts)
    below = np.cumsum(np.vstack([np.zeros(2), masses]), axis=0) / sample.total
    above = np.cumsum(np.vstack([masses, np.zeros(2)])[::-1], axis=0)[::-1] / sample.total
    points = np.column_stack([below[:, 0], above[:, 1], below.sum(axis=1), above.sum(axis=1)])
    # Halfway between two scores generalizes best, if the precision has room for it.
    middles = (scores[:-1] + scores[1:]) / 2 if complete else scores[:-1]
    inner = np.where(middles < scores[1:], middles, scores[:-1])
    return Thresholds(np.concatenate([[-1.0], inner, [2.0]]), points, complete)


def _groups(complete: bool, block: Floats, codes: Any, weights: Any) -> list[tuple[Floats, Array]]:
    scores = block[:, 1] if complete else _rounded_up(block[:, 1])
    weights = np.ones(len(block)) if weights is None else weights
    used = weights > 0
    masses = np.column_stack([weights * (codes == 0), weights * (codes == 1)])
    return [_merged([(scores[used], masses[used])])]


def _merged(parts: list[tuple[Floats, Array]]) -> tuple[Floats, Array]:
    scores, group = np.unique(np.concatenate([part[0] for part in parts]), return_inverse=True)
    masses = np.concatenate([part[1] for part in parts])
    return scores, np.column_stack([np.bincount(group, column, len(scores)) for column in masses.T])


def _rounded_up(scores: Floats) -> Floats:
    """Round up to a grid that is fine near both 0 and 1, and exact in the scores' precision."""
    high = scores > 0.5
    fraction, exponent = np.frexp(np.where(high, scores - 1, scores))
    steps = np.ceil(np.ldexp(fraction, GROUPED_DIGITS))
    return np.asarray(np.ldexp(steps, exponent - GROUPED_DIGITS) + high, dtype=scores.dtype)
