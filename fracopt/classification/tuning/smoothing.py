"""Turn a metric into an objective that a solver can climb on a finite sample."""

from typing import Any, cast

import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import Array, is_sparse
from fracopt.core.constraints import Constraint
from fracopt.core.errors import DenominatorError
from fracopt.core.objective import Composite
from fracopt.core.problem import is_one_ratio
from fracopt.core.ratios import SumOfRatios, linear, quotient
from fracopt.metrics.bound import BoundMetric, BoundRatios

#: In rows. A class with no true positive has no slope toward predicting it more often; half a row
#: in each denominator, and half as much in each numerator, brings it back.
SMOOTHING = 0.5
#: In rows: just enough to keep a denominator such as that of precision off zero.
GUARD = 1e-4
#: As a share of all rows, the least that is added. Less could not be told from rounding.
LEAST_SHARE = 1e-10
#: In rows: the most that is added to a numerator to make an undefined ratio look bad.
MAX_DETERRENT = 1.0


def with_pseudocounts(metric: BoundMetric, size: float) -> SumOfRatios:
    """Return a sum of ratios with positive denominators and a part of a row added to each side."""
    return cast(SumOfRatios, _padded(cast(BoundRatios, metric), size, SMOOTHING, 0.5))


def with_denominator_floor(metric: BoundMetric, size: float) -> Composite:
    """Return the objective, changed only where a denominator can vanish."""
    if not isinstance(metric, BoundRatios) or not metric.vanishing.any():
        return metric.objective
    return _padded(metric, size, GUARD * metric.vanishing, 0.0)


def constraints_with_floor(
    metric: BoundMetric, size: float, stated: Constraint, level: float
) -> list[Constraint]:
    """Return constraints for a solver that keep the metric on the stated side of `level`.

    If a denominator can vanish they are slightly stricter, and no bound under them is a proof.
    """
    if not isinstance(metric, BoundRatios) or not metric.vanishing.any():
        return [Constraint(metric.objective, stated.relation, level)]
    if not is_one_ratio(metric.objective):
        if stated.sign < 0:
            level -= GUARD * abs(level)  # the guard lowers a ratio by up to this share
        return [Constraint(with_denominator_floor(metric, size), stated.relation, level)]
    # One ratio is multiplied out, so that a level which can only just be met is still met.
    numerator, denominator = _oriented(metric)
    rows = [cast(SumOfRatios, metric.of(numerator, denominator)).slack_rows(stated.sign, level)]
    if stated.sign * (level - metric.combined(metric.undefined)) > 0:
        rows.append(denominator.shifted(-max(GUARD / size, LEAST_SHARE) * denominator.magnitudes()))
    return [Constraint(linear(row), ">=", 0.0) for row in rows]


def _padded(metric: BoundRatios, size: float, rows: Any, hits: float) -> Composite:
    """Add `rows` to each denominator, of which the share `hits` also counts in its numerator.

    A ratio that counts as its worst where it is undefined tends to that value instead.
    """
    numerators, denominators = _oriented(metric)
    shares = np.where(rows, np.maximum(rows / size, LEAST_SHARE), 0.0)
    tops, bottoms = shares * numerators.magnitudes(), shares * denominators.magnitudes()
    limit = MAX_DETERRENT * quotient(tops, rows + np.zeros(len(tops)))
    worst = metric.undefined.clip(-1 / LEAST_SHARE, 1 / LEAST_SHARE)
    added = np.where(worst == 0, hits * tops, (worst * bottoms).clip(-limit, limit))
    return metric.of(numerators.shifted(added), denominators.shifted(bottoms))


def _oriented(metric: BoundRatios) -> tuple[Affine, Affine]:
    """Flip the ratios whose denominators are never positive."""
    numerators, denominators = metric.affines
    matrix: Any = denominators.matrix
    coefficients = matrix.data if is_sparse(matrix) else matrix
    if coefficients.min(initial=0.0) >= 0 and denominators.offset.min() >= 0:
        return numerators, denominators
    both = np.flatnonzero(metric.changes_sign)
    if both.size:
        raise DenominatorError(
            f"The denominator of the metric's ratio {both[0]} is positive for some classifiers and "
            "negative for others, so the metric has no maximum."
        )
    low, _ = metric.denominator_ranges
    signs: Array = np.where(low < 0, -1.0, 1.0)
    return numerators.scaled(signs), denominators.scaled(signs)
