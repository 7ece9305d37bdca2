"""Passes over a block of probabilities: in NumPy for small work, and compiled once that pays.

Loading the compiler takes longer than a whole small tuning, and compiling takes seconds. Both
forms of a pass do the same arithmetic in the same order, so no result depends on which one ran.
"""

from collections import Counter
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from fracopt.classification.data import probabilities
from fracopt.classification.data.probabilities import Floats
from fracopt.core.arrays import EPSILON, Array

#: A block of this many cells, or rows, is part of large work, and is compiled for at once.
LARGE_BLOCK, LONG_BLOCK = 2**20, 2**18
#: Smaller ones are too, once NumPy has scored this many cells of their kind: about half a second.
PATIENCE = 2 * 10**8
#: NumPy spends as long on each row, and on each call, as on so many cells.
ROW_CELLS, CALL_CELLS = 8, 10_000
#: Rows are scored in pieces of this many cells, which stay in the cache.
PIECE_CELLS = 2**14
#: The compiled count sums neighbouring rows apart, in so many copies, for up to so many classes.
COPIES, FEW_CLASSES = 8, 32

_scored: Counter[tuple[Any, ...]] = Counter()


def _compiles(block: Floats, times: int = 0, *absent: bool) -> bool:
    """Book `times` passes over a block, and tell whether its kind of work has earned a compiler."""
    kind = block.dtype, *(absent or (False, True))
    _scored[kind] += times * (block.size + ROW_CELLS * len(block) + CALL_CELLS)
    _scored[kind] += PATIENCE * (block.size >= LARGE_BLOCK or len(block) >= LONG_BLOCK)
    return _scored[kind] >= PATIENCE


@cache
def _compiled(module: str) -> Any:
    return import_module(f"{__package__}.{module}")


def count(block: Floats, labels: Any, weights: Any, gains: Floats, offsets: Floats) -> Array:
    """Count as `kernels.count` does or, without labels, as `kernels.count_expected`."""
    if not _compiles(block, len(gains), labels is None, weights is None):
        return count_in_numpy(block, labels, weights, gains, offsets)
    if labels is None:
        return np.asarray(_compiled("kernels").count_expected(block, weights, gains, offsets))
    return np.asarray(_compiled("kernels").count(block, labels, weights, gains, offsets))


def count_in_numpy(
    block: Floats, labels: Any, weights: Any, gains: Floats, offsets: Floats
) -> Array:
    n, dtype = block.shape[1], float if labels is None else block.dtype
    predictions = _predictions(block, gains.astype(dtype), offsets.astype(dtype))
    counts = np.empty((len(gains), 2 * n))
    if labels is not None and weights is None:  # integers, so the order of the sums is free
        for own, predicted in zip(counts, predictions, strict=True):
            bins = np.bincount(2 * predicted + (predicted == labels), None, 2 * n)
            own[:n], own[n:] = bins[1::2], bins[::2] + bins[1::2]
        return counts
    rows, copies = np.arange(len(block)), COPIES if n <= FEW_CLASSES else 1
    masses = np.ones(len(block)) if weights is None else np.asarray(weights, np.float64)
    lanes = rows % copies * n

    def by_class(values: Array) -> Array:
        sums = np.bincount(lanes + predicted, values, copies * n).reshape(copies, n)
        return np.asarray(sums.cumsum(axis=0)[-1])

    for own, predicted in zip(counts, predictions, strict=True):
        hits = masses * (block[rows, predicted] if labels is None else predicted == labels)
        own[:n] = by_class(hits)
        own[n:] = by_class(masses) if labels is None else by_class(masses - hits) + own[:n]
    return counts


def _predictions(block: Floats, gains: Floats, offsets: Floats) -> Any:
    """Return ``(block * gain + offset).argmax(1)`` for each rule."""
    n, step = block.shape[1], max(PIECE_CELLS // block.shape[1], 1)
    best = _best_of_few if n <= FEW_CLASSES else _best_of_many
    with np.errstate():  # which restores the buffer size
        np.setbufsize(256)  # NumPy copies broadcast operands whose rows are shorter than this
        starts = range(0, max(len(block), 1), step)
        return np.hstack([best(block[start : start + step], gains, offsets) for start in starts])


def _best_of_many(piece: Floats, gains: Floats, offsets: Floats) -> Any:
    return np.array([(piece * g + b).argmax(1) for g, b in zip(gains, offsets, strict=True)])


def _best_of_few(piece: Floats, gains: Floats, offsets: Floats) -> Any:
    """NumPy is slow on short rows, so transpose the piece and compare whole classes."""
    n, by_class = piece.shape[1], np.ascontiguousarray(piece.T, gains.dtype)
    countdown = np.arange(n, 0, -1, dtype=np.uint8)[:, None]  # the first class wins a tie
    scores, ranks = np.empty_like(by_class), np.empty((len(gains), len(piece)), np.uint8)
    for own, gain, offset in zip(ranks, gains[..., None], offsets[..., None], strict=True):
        np.multiply(by_class, gain, out=scores)
        scores += offset
        is_best = scores == np.maximum.reduce(scores)
        np.maximum.reduce(is_best.view(np.uint8) * countdown, out=own)
    return n - ranks


def first_bad_row(block: Floats, tolerance: float) -> int:
    """Return the first row that is no probability distribution, or -1."""
    if _compiles(block):
        return int(_compiled("kernels").first_bad_row(block, tolerance))
    with np.errstate(invalid="ignore", over="ignore"):
        # A product is quickest. It sums in another order, so it settles only the clear cases.
        errors = np.abs(block @ np.ones(block.shape[1]) - 1) + 2 * block.shape[1] * EPSILON
        if block.min(initial=0.0) >= 0 and errors.max(initial=0.0) < min(tolerance, 1.0):
            return -1
        sums = np.where(block < 0, np.nan, block).cumsum(axis=1, dtype=np.float64)[:, -1]
    bad = np.flatnonzero(~(np.abs(sums - 1) <= tolerance))
    return int(bad[0]) if bad.size else -1


def reweight(block: Floats, class_weights: Array) -> Floats:
    """Multiply each class's probability by its weight, and rescale the rows to sum to 1."""
    function = _compiled("loops").reweight if _compiles(block) else probabilities.reweight
    return function(block, class_weights.astype(block.dtype))


def count_labels(labels: Any, n: int) -> Any:
    """Count the int64 labels 0 to n - 1, and then all others."""
    if len(labels) * n >= LARGE_BLOCK:
        return _compiled("loops").count_labels(np.ascontiguousarray(labels), n)
    return np.bincount(np.minimum(labels.view(np.uint64), np.uint64(n)).view(np.int64), None, n + 1)


def normalized_sums(block: Floats, row_weights: Array, class_weights: Array) -> Array:
    """Sum the rows by their weights, each divided by its product with `class_weights`."""
    # These two round differently, so the choice must depend on the block alone.
    if block.size >= LARGE_BLOCK:
        return np.asarray(_compiled("loops").normalized_sums(block, row_weights, class_weights))
    wide = np.asarray(block, np.float64)
    return np.asarray((row_weights / (wide @ class_weights)) @ wide)
