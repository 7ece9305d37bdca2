"""A binary metric as a function of the two recalls, in the forms that the learners need."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fracopt.core.arrays import Array
from fracopt.core.errors import DenominatorError
from fracopt.core.objective import Composite
from fracopt.core.problem import is_one_ratio
from fracopt.metrics.labels import brief, default_positive
from fracopt.metrics.metric import Metric, MetricLike, as_metric, express
from fracopt.metrics.truth import Truth
from fracopt.streaming import kernels

#: Relative differences below this are rounding.
ROUNDING = 1e-9
#: Unequal class sizes, both ways round, at which a metric's form is examined.
PROBE_SUPPORTS = np.array([[0.7, 0.3], [0.2, 0.8]])
#: The recalls of the worst classifier, the two constant ones and the perfect one.
CORNERS = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])

_USE_TUNE = "Fit any probabilistic classifier, and use fracopt.tune on its probabilities."


@dataclass(frozen=True, eq=False)
class Ratio:
    """``(a[0] + a[1:] @ recalls) / (b[0] + b[1:] @ recalls)``, with a denominator of at least 0."""

    a: Array
    b: Array

    def parts(self, recalls: Array) -> tuple[Array, Array]:
        return self.a[0] + recalls @ self.a[1:], self.b[0] + recalls @ self.b[1:]

    def level(self, recalls: Array | None, surrogate: bool) -> float:
        """Return the value at `recalls`, or that of a constant classifier if it is higher.

        The optimum is no lower than that, and below it one class can lose all its weight.
        """
        missed = -1.0 if surrogate else 0.0  # the reward at a margin of -1
        # Guessing has a value even where a constant classifier's is 0 / 0.
        candidates = [[1.0, missed], [missed, 1.0], [(1 + missed) / 2] * 2]
        a, b = self.parts(np.array(candidates if recalls is None else [*candidates, recalls]))
        defined = b > ROUNDING * np.abs(self.b).max()
        if not defined.any():
            return self.level(None, surrogate=False)
        return float(np.max(a[defined] / b[defined]))

    def weights(self, level: float) -> Array:
        """Return the weights on the recalls whose sum is maximized at this level; they sum to 1."""
        weights = np.maximum(self.a[1:] - level * self.b[1:], 0.0)
        return np.asarray(weights / weights.sum())


@dataclass(frozen=True, eq=False)
class Goal:
    """A metric for two given labels, negated if it is a loss. Recalls follow the labels' order."""

    metric: Metric
    labels: list[Any]
    positive: int

    @staticmethod
    def of(definition: MetricLike, labels: list[Any], pos_label: Any) -> "Goal":
        metric = as_metric(definition)
        if pos_label is None and metric.pos_label is None:
            truth = Truth(PROBE_SUPPORTS[0], labels, ranks=np.arange(2.0))
            _, about_one_class = express(Metric(metric, pos_label=labels[1]), truth)
            pos_label = default_positive(labels) if about_one_class else labels[1]
        elif pos_label is None:
            pos_label = metric.pos_label
        elif metric.pos_label is not None and metric.pos_label != pos_label:
            raise ValueError(
                f"pos_label is {pos_label!r}, but the metric's own is {metric.pos_label!r}."
            )
        if pos_label not in labels:
            raise ValueError(f"pos_label is {pos_label!r}, but the classes are {brief(labels)}.")
        return Goal(metric, labels, labels.index(pos_label))

    @property
    def sign(self) -> float:
        return 1.0 if self.metric.greater_is_better else -1.0

    def values(self, recalls: Array, supports: Array) -> Array:
        """Evaluate at each row of `recalls`."""
        return self.sign * self._objective(supports).values(_confusions(recalls, supports))

    def dual_set(self) -> int:
        """Return SPADE's dual set for the metric, or say what to use instead of SPADE."""
        found = self._matching_dual_set()
        if found is None:
            one_ratio = is_one_ratio(self._objective(PROBE_SUPPORTS[0]))
            raise ValueError(
                "SPADE maximizes the minimum, H-mean, Q-mean or G-mean of the two recalls, and "
                f"the metric {self.metric.name} is none of these. "
                + ("It is one ratio: use fracopt.STAMP." if one_ratio else _USE_TUNE)
            )
        return found

    def ratio(self, supports: Array) -> Ratio:
        """Return STAMP's coefficients at these supports, or say what to use instead of STAMP."""
        objective: Any = self._objective(supports)
        name = self.metric.name
        if not is_one_ratio(objective):
            concave = self._matching_dual_set() is not None
            raise ValueError(
                f"STAMP maximizes one ratio, and the metric {name} is not one. "
                + ("It is concave in the recalls: use fracopt.SPADE." if concave else _USE_TUNE)
            )
        a, b = objective.terms(_confusions(CORNERS, supports)).T
        a = a * self.sign * objective.weights[0]
        if b.sum() < 0:
            a, b = -a, -b
        vanishing = b <= ROUNDING * b.max()
        unbounded = np.abs(a[vanishing]) > ROUNDING * np.abs(a).max()
        if b.min() < -ROUNDING * b.max() or unbounded.any() or vanishing[-1]:
            raise DenominatorError(
                f"The denominator of the metric {name} changes sign or reaches zero for some "
                "classifiers, so it has no maximum to learn. Add a positive constant to it."
            )
        ratio = Ratio(*(np.array([c[0], c[1] - c[0], c[2] - c[0]]) for c in (a, b)))
        # These have the slopes' signs. They are affine, so three corners cover all above chance.
        slopes = np.outer(b[1:], ratio.a[1:]) - np.outer(a[1:], ratio.b[1:])
        noise = ROUNDING * np.abs(a).max() * b.max()
        if slopes.min() < -noise or slopes.max() <= noise:
            raise ValueError(
                f"STAMP needs a metric that correct predictions improve, and {name} is not one. "
                "If it is a loss, pass fracopt.Metric(..., greater_is_better=False)."
            )
        return ratio

    def _objective(self, supports: Array) -> Composite:
        objective: Composite = self.metric.objective(
            supports, labels=self.labels, pos_label=self.labels[self.positive]
        )
        return objective

    def _matching_dual_set(self) -> int | None:
        """Recognise a metric by its values, up to a shift and a positive factor."""
        grid = np.array([0.001, 0.1, 0.35, 0.6, 0.85, 1.0])
        P, N = (axis.ravel() for axis in np.meshgrid(grid, grid))
        known = {
            kernels.MIN: np.minimum(P, N),
            kernels.H_MEAN: 2 * P * N / (P + N),
            kernels.Q_MEAN: 1 - np.sqrt(((1 - P) ** 2 + (1 - N) ** 2) / 2),
            kernels.G_MEAN: np.sqrt(P * N),
        }
        found = [self.values(np.column_stack([P, N]), supports) for supports in PROBE_SUPPORTS]
        for dual_set, expected in known.items():
            if all(_same_shape(values, expected) for values in found):
                return dual_set
        return None


def _same_shape(values: Array, expected: Array) -> bool:
    rise = values[-1] - values[0]
    rescaled = (expected - expected[0]) / (expected[-1] - expected[0]) * rise
    return bool(rise > 0 and np.abs(values - values[0] - rescaled).max() <= ROUNDING * rise)


def _confusions(recalls: Array, supports: Array) -> Array:
    """Return a flat confusion matrix for each row of `recalls`."""
    first, second = recalls.T
    cells = np.column_stack([first, 1 - first, 1 - second, second])
    return np.asarray(cells * np.repeat(supports / supports.sum(), 2))
