"""Decision scores as probabilities, through a softmax with one scale. NumPy only."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fracopt.core.arrays import Array


def softmax_of_scores(first_row: int, rows: ArrayLike, scale: float) -> Array:
    """Return the softmax of `scale` times each row. A vector is the second class's margin.

    A score of minus infinity gives the probability 0. `first_row` numbers the rows in errors.
    """
    scores = np.asarray(rows, dtype=np.float64)
    if scores.ndim == 1:
        scores = np.column_stack([np.zeros_like(scores), scores])
    largest = scores.max(axis=1, keepdims=True)
    if not np.isfinite(largest).all():
        row = int(np.isfinite(largest).argmin())
        raise ValueError(f"The decision scores have {largest[row, 0]} at row {first_row + row}.")
    odds = np.exp(scale * (scores - largest))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def score_at(probability: float, scale: float) -> float:
    """Return the margin at which the second of two classes has this probability."""
    if not 0 < probability < 1:
        return math.inf if probability >= 1 else -math.inf
    return math.log(probability / (1 - probability)) / scale
