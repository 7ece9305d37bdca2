"""Find one deterministic rule that does what a mixture does.

At a constraint, or at the kink of a minimum, the solver's mixture blends rules from either side,
and none of them is good alone. A pattern search over the rule's own numbers closes in on the
boundary. Each round is one pass over the data.
"""

from collections.abc import Callable

import numpy as np

from fracopt.classification.goal import Goal
from fracopt.classification.problem import guarded
from fracopt.classification.trials import Trials, reweighted
from fracopt.core.arrays import Array
from fracopt.metrics.coordinates import compact_point

#: Moves multiply a class's gain by exp(step). They start wide, and halve whenever a round fails.
FIRST_STEP, LAST_STEP = 2.0, 0.004
MAX_ROUNDS = 60
#: Classes that get moves of their own in one round: those to which the goal is most sensitive.
MOVED_CLASSES = 10
#: Points tried between the best rule and a better one that misses the constraints.
BLENDS = np.linspace(0, 1, 10)[1:-1]


def refine(trials: Trials, goal: Goal, target: Array, advance: Callable[[str], None]) -> None:
    """Add trials around the best one. `target` is the point of the solver's mixture."""
    best, step = goal.best(trials.points), FIRST_STEP
    for _ in range(MAX_ROUNDS):
        rule, point, known = trials.rules[best], trials.points[best], len(trials)
        moves = [
            _class_moves(rule, _sensitive_classes(trials, goal, point), step, goal),
            reweighted(rule, _toward(trials, point, target, step)),
            _blends(trials, goal, best),
        ]
        points = trials.count(np.concatenate(moves))
        winner = goal.best(np.vstack([point, points]))
        best, step = (known + winner - 1, step) if winner else (best, step / 2)
        advance("refining")
        if step < LAST_STEP:
            return


def _sensitive_classes(trials: Trials, goal: Goal, point: Array) -> Array:
    n = len(trials.sample.classes)
    if n <= MOVED_CLASSES:
        return np.eye(n)
    sensitivity = np.zeros(n)
    for priority, form in [(1, goal.form), *((2, r.form) for r in goal.requirements)]:
        gradient = guarded(form, goal.cells, trials.sample.size).gradient(point)
        by_class = np.abs(gradient).reshape(-1, n).max(axis=0)
        sensitivity += priority * by_class / (by_class.max() or 1.0)
    chosen = np.argsort(-sensitivity, kind="stable")[:MOVED_CLASSES]
    return (chosen[:, None] == np.arange(n)).astype(np.float64)


def _class_moves(rule: Array, classes: Array, step: float, goal: Goal) -> Array:
    """Raise and lower one class at a time. Only an offset reaches rows where it has probability 0."""
    signed = np.vstack([classes, -classes])
    gains = np.repeat(rule[None], len(signed), axis=0)
    gains[:, :-1] *= (
        np.exp(step * signed)[:, None, :] if len(rule) == 2 else np.exp(step * signed)[:, :, None]
    )
    if not goal.requirements:
        return gains
    offsets = np.repeat(rule[None], len(signed), axis=0)
    offsets[:, -1] += (
        signed * np.minimum(np.abs(rule[:-1]).max(axis=0), 1.0).clip(0.01) * step**2 / 2
    )
    return np.concatenate([gains, offsets])


def _toward(trials: Trials, point: Array, target: Array, step: float) -> Array:
    """Return factors that move all classes at once toward the mixture's true positives."""
    n = len(trials.sample.classes)
    if trials.cells:
        point, target = compact_point(point.reshape(n, n)), compact_point(target.reshape(n, n))
    row = 1 / trials.sample.size
    logs = np.log((target[:n] + row) / (point[:n] + row))
    logs /= np.abs(logs).max() or 1.0
    return np.asarray(np.exp(step * np.array([[0.5], [1.0]]) * logs))


def _blends(trials: Trials, goal: Goal, best: int) -> Array:
    """Return rules between the best one and the nearest one on the other side of a constraint."""
    rule, points = trials.rules[best], trials.points
    rewards, shortfalls = goal.rewards(points), goal.shortfalls(points)
    across = (rewards > rewards[best]) & (shortfalls > 0)
    if not across.any() or shortfalls[best] > 0:
        return np.empty((0, *rule.shape))
    worth = np.where(across, (rewards - rewards[best]) / np.where(across, shortfalls, 1.0), 0.0)
    other = trials.rules[int(worth.argmax())]
    return np.asarray(rule + BLENDS[:, None, None] * (other - rule))
