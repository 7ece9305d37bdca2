"""Two classes on real labels: every threshold on a class's probability, counted once."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fracopt.classification.data.blocks import in_memory
from fracopt.classification.data.probabilities import Floats
from fracopt.classification.oracles.sample import Sample
from fracopt.core.arrays import Array

#: Up to this many rows every distinct score is kept, which takes 100 to 200 bytes a row. The
#: second limit, one block's rows, is for data on disk or on Dask.
MAX_EXACT_ROWS, MAX_EXACT_STORED_ROWS = 2**22, 2**18
#: Beyond it, scores are counted in this many bins, and each further pass adds at most as many.
BINS = 2**16
#: The first bins are even in log-odds, out to where float64 can no longer tell a score from 1.
MAX_LOGIT = 37.0
#: A bin is split if it holds more than this share of a class.
HEAVY = 2**-10
#: So are all bins that hold both classes, if they are as few as this: the classes nearly separate.
FEW_MIXED = 256


@dataclass(frozen=True, eq=False)
class Thresholds:
    """The rules "predict class ``columns[k]`` if its probability passes ``cuts[k]``"."""

    columns: NDArray[np.int8]
    cuts: Array
    points: Array  # margins, one row per cut
    complete: bool  # whether no threshold was left out

    def rule(self, index: int) -> Array:
        own = np.eye(2)[self.columns[index]]
        return np.array([own, self.cuts[index] * own[::-1]])


class _Bins(NamedTuple):
    """Rising ranges of scores: the least and the greatest in each, and each class's mass."""

    lows: Floats
    highs: Floats
    masses: Array


def sweep(sample: Sample) -> Thresholds:
    """Count every threshold. None falls inside a group of equal scores."""
    # An overconfident model's second column rounds to 1 where its first still ranks the rows.
    columns = (1, 0) if sample.fold(_first_column_says_more, operator.or_) else (1,)
    cuts, points, complete = zip(*(_sweep_column(sample, k) for k in columns), strict=True)
    owners = np.repeat(np.array(columns, dtype=np.int8), [len(each) for each in cuts])
    return Thresholds(owners, np.concatenate(cuts), np.concatenate(points), all(complete))


def _first_column_says_more(block: Floats, codes: Any, weights: Any) -> bool:
    return not np.array_equal(block[:, 0], 1 - block[:, 1])


def _sweep_column(sample: Sample, column: int) -> tuple[Array, Array, bool]:
    lows, highs, masses = _binned(sample, column)
    below = np.cumsum(np.vstack([np.zeros(2), masses]), axis=0) / sample.total
    above = np.cumsum(np.vstack([masses, np.zeros(2)])[::-1], axis=0)[::-1] / sample.total
    first, second = (below, above) if column else (above, below)
    points = np.column_stack([first[:, 0], second[:, 1], first.sum(axis=1), second.sum(axis=1)])
    # Halfway between two scores generalizes best, if the precision has room for it. The outermost
    # cuts lie halfway to 0 and to 1, so that a row beyond all those seen can still cross them.
    lower = np.insert(highs, 0, 0.0 if lows[0] > 0 else -1.0)
    upper = np.insert(lows, len(lows), 1.0)
    middles = (lower + upper) / 2
    cuts = np.where(middles < upper, middles, lower)
    if column == 0:  # the first class wins a tie, so its cut must lie above the lower score
        cuts = np.nextafter(cuts, cuts.dtype.type(2))
    return cuts.astype(np.float64), points, np.array_equal(lows, highs)


def _binned(sample: Sample, column: int) -> _Bins:
    """Return a bin for each distinct score or, if rows are many, bins that hide no good cut."""
    if len(sample.proba) <= (MAX_EXACT_ROWS if in_memory(sample.proba) else MAX_EXACT_STORED_ROWS):
        return _merged(None, *sample.fold(lambda *block: [_block_bins(column, None, *block)]))
    edges = 1 / (1 + np.exp(np.linspace(MAX_LOGIT, -MAX_LOGIT, BINS + 1)))
    while True:
        bins: _Bins = sample.fold(partial(_block_bins, column, edges), partial(_merged, edges))
        divisible, masses = bins.lows < bins.highs, bins.masses
        coarse = divisible & (masses > HEAVY * masses.sum(axis=0)).any(axis=1)
        if np.count_nonzero(mixed := divisible & masses.all(axis=1)) <= FEW_MIXED:
            coarse |= mixed
        if not coarse.any():
            return bins
        # Steps that are even in the floats' bits reach any scale in a few passes.
        low, high = (np.abs(ends[coarse], dtype=np.float64).view(np.int64) for ends in bins[:2])
        parts = BINS // len(low)
        steps = np.outer(high - low, np.arange(parts) / parts).astype(np.int64)
        edges = np.union1d(edges, (low[:, None] + steps).view(np.float64))


def _block_bins(column: int, edges: Array | None, block: Floats, codes: Any, weights: Any) -> _Bins:
    weights = np.ones(len(block)) if weights is None else weights
    used = weights > 0
    masses = np.column_stack([weights * (codes == 0), weights * (codes == 1)])
    scores = block[used, column]
    return _merged(edges, _Bins(scores, scores, masses[used]))


def _merged(edges: Array | None, *parts: _Bins) -> _Bins:
    """Join the ranges that lie between the same two edges or, without edges, that are equal."""
    lows, highs, masses = map(np.concatenate, zip(*parts, strict=True))
    order = lows.argsort()
    keys = lows[order] if edges is None else np.searchsorted(edges, lows[order])
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    sums = np.add.reduceat(masses.take(order, axis=0), starts, dtype=np.float64)
    return _Bins(lows[order[starts]], np.maximum.reduceat(highs[order], starts), sums)
