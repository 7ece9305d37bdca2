"""A report on a newly defined metric."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fracopt.core.arrays import Array
from fracopt.core.objective import Composite
from fracopt.core.problem import Problem
from fracopt.methods import methods_for
from fracopt.metrics.affine import check_cell_classes
from fracopt.metrics.bound import BoundMetric
from fracopt.metrics.labels import brief
from fracopt.metrics.space import Space

#: Random confusion matrices at which corrections are tried; fewer for very many classes.
SAMPLES, SAMPLE_CELLS = 300, 3_000_000
#: A slope this far below zero, relative to the largest, is no rounding error.
SLOPE_ROUNDING = 1e-9
#: A score below this share of the largest is zero but for rounding.
SCORE_ROUNDING = 1e-13
TITLE_WIDTH = 22

_UNSOLVABLE = ("none", "none: a denominator changes sign, so there is no maximum")


@dataclass(frozen=True, repr=False)
class MetricCheck:
    """What `Metric.check` found. Print it to read it.

    Attributes
    ----------
    kind
        ``"linear"``, ``"one ratio"``, ``"sum of ratios"``, ``"concave"``,
        ``"minimum of ratios"`` or ``"general"``. A loss is judged by its negative.
    solver, guarantee
        The method that the metric gets, and what that promises. On real labels with more than
        two classes the oracle is not exact.
    perfect
        The score of the perfect classifier.
    constant
        For each class, the score of always predicting it.
    vanishing
        The ratios whose denominator some classifier brings to zero.
    sign_changes
        Those among them whose denominator takes both signs. Such a metric cannot be tuned.
    harmful_correction
        A pair (true class, predicted class) such that correcting that error can worsen the score,
        or None if none was found at a few hundred random confusion matrices.
    harmful_at
        The confusion matrix at which it does, or None.
    beats_perfect
        Whether the perfect classifier would gain by making that error in every row of the class.
        A sound metric, such as weighted kappa, can have a harmful correction, but not this.
    """

    name: str
    kind: str
    solver: str
    guarantee: str
    perfect: float
    constant: dict[Any, float]
    vanishing: tuple[int, ...]
    sign_changes: tuple[int, ...]
    harmful_correction: tuple[Any, Any] | None
    harmful_at: Array | None = field(default=None, compare=False)
    beats_perfect: bool = False

    def __repr__(self) -> str:
        constants = [f"{label!r}: {score:.4g}" for label, score in self.constant.items()]
        denominators = "never zero"
        if self.sign_changes:
            denominators = f"WARNING: of both signs in the ratios {brief(self.sign_changes)}"
        elif self.vanishing:
            denominators = (
                f"can be zero in the ratios {brief(self.vanishing)}, which then count as 0 "
                "or, in a loss, as their worst value"
            )
        lines = {
            "metric": self.name,
            "kind": self.kind,
            "solver": self.solver,
            "guarantee": self.guarantee,
            "perfect classifier": f"{self.perfect:.4g}",
            "constant classifiers": ", ".join(constants[:10] + ["..."] * (len(constants) > 10)),
            "denominators": denominators,
            "corrected errors": self._corrections(),
        }
        return "\n".join(
            f"{title:<{TITLE_WIDTH}}" + text.replace("\n", "\n" + " " * TITLE_WIDTH)
            for title, text in lines.items()
        )

    def _corrections(self) -> str:
        if self.harmful_correction is None or self.harmful_at is None:
            return "none found that worsens the score"
        truth, predicted = self.harmful_correction
        matrix = np.array2string(self.harmful_at, precision=4, suppress_small=True, threshold=100)
        found = (
            f"correcting a row of {truth!r} predicted as {predicted!r} worsens the score at this "
            f"confusion matrix:\n{matrix}"
        )
        if not self.beats_perfect:
            return found
        return (
            f"{found}\nWARNING: always making that error beats the perfect classifier. Is a matrix "
            "transposed?\nThe truth belongs in rows. Is it a loss? That needs "
            "greater_is_better=False."
        )


def check_metric(
    name: str, form: BoundMetric, supports: Array, labels: Sequence[Any]
) -> MetricCheck:
    """Examine a metric for the given classes."""
    check_cell_classes(len(labels))
    space, problem = form.least_space, Problem(form.objective, "max" if form.sign > 0 else "min")
    curvature = problem.objective.curvature
    scores = np.array(
        [form.score(space.point(np.diag(supports)))]
        + [form.values(space.always(supports, j)) for j in range(len(labels))]
    )
    rounding = SCORE_ROUNDING * np.abs(scores[np.isfinite(scores)]).max(initial=0.0)
    perfect, *constant = np.where(np.abs(scores) <= rounding, 0.0, scores).tolist()
    sign_changes = tuple(np.flatnonzero(form.changes_sign).tolist())
    report = MetricCheck(
        name,
        curvature if curvature in ("linear", "concave") else problem.kind,
        *(_UNSOLVABLE if sign_changes else _solver_and_guarantee(problem)),
        perfect=perfect,
        constant=dict(zip(labels, constant, strict=True)),
        vanishing=tuple(np.flatnonzero(form.vanishing).tolist()),
        sign_changes=sign_changes,
        harmful_correction=None,
    )
    if (harmful := _harmful_correction(problem.objective, space, supports)) is None:
        return report
    truth, predicted, confusion = harmful
    mistaken = np.diag(supports)
    mistaken[truth, [truth, predicted]] = 0.0, supports[truth]
    return replace(
        report,
        harmful_correction=(labels[truth], labels[predicted]),
        harmful_at=confusion,
        beats_perfect=bool(form.sign * (form.values(space.point(mistaken)) - perfect) > rounding),
    )


def _solver_and_guarantee(problem: Problem) -> tuple[str, str]:
    method, proof = methods_for(problem)[0], "the global optimum, if the oracle is exact"
    if method.local:
        return method.description, f"a stationary point; branch and bound proves {proof}"
    return method.description, proof if problem.provable else "none"


def _harmful_correction(
    reward: Composite, space: Space, supports: Array
) -> tuple[int, int, Array] | None:
    """Find a cell (i, j) from which moving mass to (i, i) lowers the reward, and the matrix."""
    n, rng = len(supports), np.random.default_rng(0)
    for sample in range(max(3, min(SAMPLES, SAMPLE_CELLS // n**2))):
        # From useless to nearly perfect classifiers, with uneven errors.
        rates = rng.dirichlet(np.full(n, 0.5), size=n) + sample % 3 * rng.random() * n * np.eye(n)
        confusion = supports[:, None] * rates / rates.sum(axis=1, keepdims=True)
        slopes = reward.outer_gradient(reward.terms(space.point(confusion)))
        gradient = space.gains(reward.terms.direction(slopes))
        gains = (np.diagonal(gradient)[:, None] - gradient) * (supports > 0)[:, None]
        if gains.min() < -SLOPE_ROUNDING * np.abs(gradient).max():
            truth, predicted = divmod(int(gains.argmin()), n)
            return truth, predicted, confusion
    return None
