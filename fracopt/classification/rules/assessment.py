"""What a rule gains on rows that it was not tuned on, with an interval and a verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from fracopt.classification.rules.decision import Decider
from fracopt.classification.rules.goal import Goal, shortfalls
from fracopt.classification.rules.held_out import HeldOut
from fracopt.classification.rules.intervals import OTHER_FOLDS, Intervals
from fracopt.core.arrays import Array, Matrix
from fracopt.metrics.space import Groups, Space

#: A mixture comes from a linear program, and may miss a level by that program's tolerance.
MIXTURE_SHORTFALL = 1e-8


class ConstraintCheck(NamedTuple):
    """A constraint on held-out rows: its figure there, an interval for it, and whether it held."""

    constraint: str
    value: float
    interval: tuple[float, float]
    held: bool


@dataclass(frozen=True, repr=False)
class Assessment:
    """What tuning gains on held-out rows. Print it to read the verdict.

    Attributes
    ----------
    metric
        The metric's name.
    before, after
        The score of the untuned rule, such as argmax, and of the tuned one.
    gain
        The improvement: ``after - before``, or ``before - after`` for a loss.
    interval, confidence
        The low and the high end for the gain on the population, at that confidence.
    constraints
        For each constraint: ``constraint`` as text, its ``value`` on these rows, an ``interval``
        for that, and whether it ``held``.
    rows
        The number of rows that were scored.
    cross_fitted
        True if each row was predicted by a rule tuned on other folds.
    """

    metric: str
    before: float
    after: float
    gain: float
    interval: tuple[float, float]
    confidence: float
    constraints: tuple[ConstraintCheck, ...]
    rows: int
    cross_fitted: bool

    @property
    def verdict(self) -> str:
        """``"tuning helps"``, ``"tuning does harm"`` or ``"no evidence of a gain"``."""
        low, high = self.interval
        return (
            "tuning helps"
            if low > 0
            else "tuning does harm"
            if high < 0
            else "no evidence of a gain"
        )

    def __repr__(self) -> str:
        level, (low, high) = f"{100 * self.confidence:g}% interval", self.interval
        source = "cross-fitted on" if self.cross_fitted else "on"
        lines = [
            f"{self.metric}, {source} {self.rows:,} held-out rows: "
            f"{self.before:.4f} -> {self.after:.4f}",
            f"gain {self.gain:+.4f}, {level} {low:+.4f} to {high:+.4f}: {self.verdict}"
            + ", or that is the constraints' price" * (high < 0 < len(self.constraints)),
        ]
        for text, value, (low, high), held in self.constraints:
            outcome = "held" if held else "did not hold"
            lines.append(f"{text}: {outcome}, at {value:.4f}, {level} {low:.4f} to {high:.4f}")
        return "\n".join(lines)


def assess_mixture(
    goal: Goal,
    rows: HeldOut,
    baseline: Decider,
    decisions: Sequence[Decider],
    chances: Array,
    confidence: float,
    rng: np.random.Generator,
) -> Assessment:
    """Compare a rule, which draws its decisions with these chances, with the untuned one."""
    space = counting_space(goal, rows)
    pairs = zip(chances, decisions, strict=True)
    after = sum(chance * rows.counts(space, rows.decide(decision)) for chance, decision in pairs)
    return assess_counts(goal, rows, baseline, [after], confidence, rng)


def assess_counts(
    goal: Goal,
    rows: HeldOut,
    baseline: Decider,
    tuned: Sequence[Matrix],
    confidence: float,
    rng: np.random.Generator,
) -> Assessment:
    """Compare tuned predictions with the untuned. Any second counts are by other folds' rules."""
    space = counting_space(goal, rows)
    counts = [rows.counts(space, rows.actual), rows.counts(space, rows.decide(baseline)), *tuned]
    intervals, checks = Intervals(goal, rows, space, counts, confidence, rng), []
    for stated, (value, low, high) in zip(goal.constraints, intervals.constraints(), strict=True):
        held = shortfalls(stated, stated.level, np.asarray(value)) <= MIXTURE_SHORTFALL
        checks.append(ConstraintCheck(repr(stated), value, (low, high), bool(held)))
    (before, after), (gain, low, high) = intervals.scores, intervals.gain()
    return Assessment(
        metric=goal.metric.name,
        before=before,
        after=after,
        gain=gain,
        interval=(low, high),
        confidence=confidence,
        constraints=tuple(checks),
        rows=len(rows),
        cross_fitted=len(counts) > OTHER_FOLDS,
    )


def counting_space(goal: Goal, rows: HeldOut) -> Space:
    """Return the coordinates in which each group's predictions are counted."""
    space: Space | Groups = goal.bind(rows.truth)[0].space
    return space.base if isinstance(space, Groups) else space


def check_confidence(confidence: float) -> None:
    if not (isinstance(confidence, Real) and 0 < confidence < 1):
        raise ValueError(f"confidence must be between 0 and 1, such as 0.9, not {confidence!r}.")
