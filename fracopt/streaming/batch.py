"""STAMP's batch form: Dinkelbach's method over linear models, with all the data at hand."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fracopt.core.arrays import Array, Matrix
from fracopt.streaming.cuts import Rows, best_cut, can_overfit, held_out_scores
from fracopt.streaming.goals import Goal
from fracopt.streaming.hinge import HingeSolver, Standardized

LEVELS = np.dtype([("n_seen", "i8"), ("level", "f8")])

#: An exact solver has no decaying steps to keep it from overfitting. Chosen on validation data.
BATCH_RADIUS = 3.0
#: The levels converge superlinearly; this many would suffice even if each only halved the gap.
MAX_LEVELS = 30
#: A level must rise by this share of the metric's range, about the inner solver's accuracy.
MIN_RISE = 1e-5


@dataclass(frozen=True, eq=False)
class BatchModel:
    """A finished model, which answers the questions that a learner asks of its `Stream`."""

    coef: Array
    intercept: float
    history: Any
    seen: int

    def weights(self, columns: Any = slice(None)) -> Array:
        return np.asarray(self.coef[columns])


def fit_batch(
    X: Matrix, labels: Any, goal: Goal, radius: float, surrogate: bool, rng: np.random.Generator
) -> BatchModel:
    """Run Dinkelbach's method, and move the cut to held-out scores if the model can overfit."""

    def train(rows: Rows) -> BatchModel:
        return _dinkelbach(X[rows], labels[rows], goal, radius, surrogate)

    model = _dinkelbach(X, labels, goal, radius, surrogate)
    if surrogate or not can_overfit(model.coef, labels):
        return model
    masses, edges = _tally(*held_out_scores(train, X, labels, model.coef, rng))
    supports = np.bincount(labels).astype(np.float64)
    return replace(model, intercept=-best_cut(goal, supports, masses, edges, -model.intercept)[0])


def _dinkelbach(X: Matrix, labels: Any, goal: Goal, radius: float, surrogate: bool) -> BatchModel:
    """Alternate between the best model for a level and that model's level, while levels rise."""
    supports = np.bincount(labels).astype(np.float64)
    signs = 2.0 * labels - 1
    ratio = goal.ratio(supports)
    Z = Standardized(X)
    solver = HingeSolver(Z, signs, radius)
    levels = [ratio.level(None, surrogate)]
    span = ratio.level(np.ones(2), surrogate) - levels[0]
    for _ in range(MAX_LEVELS):
        w, bias = solver.solve((ratio.weights(levels[-1]) / supports)[labels])
        scores = Z.times(w)
        if surrogate:
            recalls = np.bincount(labels, np.minimum(signs * (scores + bias), 1)) / supports
        else:
            cut, recalls = best_cut(goal, supports, *_tally(scores, labels), preferred=-bias)
            bias = -cut
        level = ratio.level(recalls, surrogate)
        rise = level - levels[-1]
        if rise > 0 or len(levels) == 1:
            coef, intercept = Z.in_original_units(w, bias)
            levels.append(level)
        if rise <= MIN_RISE * span:
            break
    history = np.array([(k * len(labels), goal.sign * v) for k, v in enumerate(levels)], LEVELS)
    return BatchModel(coef, intercept, history, int(history["n_seen"][-1]))


def _tally(scores: Array, labels: Any) -> tuple[Array, Array]:
    """Count the classes at each distinct score, with edges between them and beyond both ends."""
    # Coarser than the rounding in the scores, so that no cut rests on that.
    values, bins = np.unique(scores.round(9), return_inverse=True)
    masses = np.zeros((2, len(values) + 2))
    np.add.at(masses, (labels, bins + 1), 1.0)
    padded = np.concatenate([[values[0] - 1], values, [values[-1] + 1]])
    return masses, (padded[:-1] + padded[1:]) / 2
