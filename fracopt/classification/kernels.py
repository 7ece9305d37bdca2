"""Compiled passes over a block of probabilities. Each runs on one thread, without the GIL."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fracopt.core.compiled import compiled

Floats = NDArray[np.floating[Any]]


@compiled
def _predict(row: Floats, gains: Floats, offsets: Floats) -> int:
    best, top = 0, row[0] * gains[0] + offsets[0]
    for j in range(1, len(row)):
        score = row[j] * gains[j] + offsets[j]
        if score > top:
            best, top = j, score
    return best


@compiled
def count(
    proba: Floats,
    labels: NDArray[np.int32],
    weights: NDArray[np.float64] | None,
    gains: Floats,
    offsets: Floats,
) -> NDArray[np.float64]:
    """Count each rule's true positives and predicted mass per class, in shape (S, 2n)."""
    n = proba.shape[1]
    totals = np.zeros((len(gains), 2 * n))
    for i in range(len(proba)):
        weight = 1.0 if weights is None else weights[i]
        for s in range(len(gains)):
            j = _predict(proba[i], gains[s], offsets[s])
            totals[s, j] += weight * (j == labels[i])
            totals[s, n + j] += weight
    return totals


@compiled
def count_expected(
    proba: Floats,
    weights: NDArray[np.float64] | None,
    gains: NDArray[np.float64],
    offsets: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Count as `count` does, with the true positives that the probabilities expect."""
    n = proba.shape[1]
    totals = np.zeros((len(gains), 2 * n))
    for i in range(len(proba)):
        weight = 1.0 if weights is None else weights[i]
        for s in range(len(gains)):
            j = _predict(proba[i], gains[s], offsets[s])
            totals[s, j] += weight * proba[i, j]
            totals[s, n + j] += weight
    return totals


@compiled
def first_bad_row(proba: Floats, tolerance: float) -> int:
    """Return the index of the first row that is no probability distribution, or -1."""
    for i in range(len(proba)):
        total = 0.0
        for p in proba[i]:
            if p < 0:
                return i
            total += p
        if not (np.isfinite(total) and abs(total - 1) <= tolerance):
            return i
    return -1
