"""Tuning by group: which groups are too small, and one rule that does what a mixture does."""

import math
import warnings
from typing import Any

import numpy as np

from fracopt.classification.oracles.groups import PerGroup
from fracopt.classification.tuning.candidates import Candidates, Found
from fracopt.classification.tuning.parities import is_linear_figure, mix_groups
from fracopt.classification.tuning.problem import MetricProblem
from fracopt.classification.tuning.single_rules.band_search import band_search, nearest_thresholds
from fracopt.classification.tuning.single_rules.enumeration import FEW_CHOICES, best_choice
from fracopt.classification.tuning.strategies import SEED_POWERS
from fracopt.core.arrays import Array
from fracopt.core.result import Status
from fracopt.metrics.labels import brief
from fracopt.metrics.parity import BoundParity
from fracopt.metrics.truth import Truth

#: Rules that always predict one class are tried for so many of the commonest classes.
MOST_CONSTANTS = 32
#: The band search is random, and can end far from the mixture where a group must lose in every
#: class. It runs up to so many times, until a rule is within that share of the mixture's score.
ATTEMPTS, NEAR = 3, 0.02


def search_groups(randomized: bool, candidates: Candidates, problem: MetricProblem) -> Found:
    """Add candidates, and return the solver's own result, which is a mixture."""
    oracle: PerGroup = candidates.oracle
    sweeps = oracle.oracles[0].sweeps
    seed = MetricProblem(problem.metric, []).best(candidates.favour_rare(SEED_POWERS))
    candidates.count(_constant_rules(oracle))
    levels = np.zeros(len(problem.figures))
    linear = all(is_linear_figure(figure) for figure, _ in problem.figures)
    # This meets the constraints sooner than the solver does. A mixture may do without it.
    if problem.constraints and (not randomized or candidates.time_left < math.inf):
        band_search(candidates, problem, candidates.rules[seed], hurry=True)
    if not linear:
        levels = band_search(candidates, problem, candidates.rules[seed])
    result = mix_groups(candidates, problem, levels)
    usable = randomized or len(result.mixture) == 1
    if usable and result.status is Status.OPTIMAL:
        return result
    if sweeps and len(oracle.oracles) <= FEW_CHOICES:
        _add_best_thresholds(candidates, problem, result.x)
    elif sweeps:
        band_search(candidates, problem, _rule(oracle, nearest_thresholds(oracle, result.x)))
    else:
        mean = np.tensordot(result.mixture.weights, result.mixture.witnesses, axes=1)
        for _ in range(ATTEMPTS):
            band_search(candidates, problem, mean)
            if randomized or problem.comes_near(candidates.points, result.x, NEAR):
                break
    # A single rule beats the mixture if the oracle is a heuristic, or lies in other bands.
    best = problem.best(np.vstack([result.x, candidates.points]))
    if not best or (sweeps and linear):
        return result
    return mix_groups(candidates, problem, _levels(problem, candidates.points[best - 1]))


def _constant_rules(oracle: PerGroup) -> Array:
    """Return the rules that always predict one class, and so treat all groups alike."""
    if oracle.oracles[0].sweeps:  # the last thresholds, which still yield to a sure new row
        shares = [own.thresholds.points[:, -1] for own in oracle.oracles]
        return np.array([_rule(oracle, [*map(end, shares)]) for end in (np.argmin, np.argmax)])
    n = oracle.space.base.n
    commonest = np.argsort(-oracle.truth.supports, kind="stable")[:MOST_CONSTANTS]
    rules = oracle.weighting(np.zeros((len(commonest), n)))
    rules[:, :, -1] = (commonest[:, None] == np.arange(n))[:, None]
    return rules


def _levels(problem: MetricProblem, point: Array) -> Array:
    """Return the lower end of the band that is centred on each figure's values at a point."""
    levels = []
    for figure, tolerance in problem.figures:
        size = next(iter(figure.values())).space.size
        values = [form.values(point.reshape(-1, size)[group]) for group, form in figure.items()]
        levels.append((min(values) + max(values) - tolerance) / 2)
    return np.array(levels)


def _rule(oracle: PerGroup, places: Any) -> Array:
    return np.array([own.thresholds.rule(k) for own, k in zip(oracle.oracles, places, strict=True)])


def _add_best_thresholds(candidates: Candidates, problem: MetricProblem, target: Array) -> None:
    oracle = candidates.oracle
    lists = [own.thresholds.points @ oracle.space.base.from_two_classes() for own in oracle.oracles]

    def points(choices: Any) -> Array:
        candidates.advance("refining")
        return np.hstack([own[chosen] for own, chosen in zip(lists, choices.T, strict=True)])

    best = candidates.points[problem.best(candidates.points)]
    starts = [nearest_thresholds(oracle, point) for point in (target, best)]
    choice = best_choice(points, [*map(len, lists)], starts, problem)
    candidates.add(_rule(oracle, choice)[None], points(choice[None]))


def warn_of_small_groups(problem: MetricProblem, truth: Truth, size: float) -> None:
    """Warn where chance alone would move a group's figure by more than the tolerance."""
    names, parts = list(truth.groups), list(truth.groups.values())
    for constraint in problem.constraints:
        if not isinstance(constraint.metric, BoundParity):
            continue
        errors: dict[Any, float] = {}
        for figure, forms in constraint.metric.figures.items():
            if lacking := [name for k, name in enumerate(names) if k not in forms]:
                warnings.warn(
                    f"The group {brief(lacking)} has too few rows to have a {figure}, so it is "
                    "left out of that comparison.",
                    stacklevel=3,
                )
            for k, form in forms.items():
                error = _standard_error(form, parts[k] / parts[k].sum()) / math.sqrt(
                    parts[k].sum() * size
                )
                errors[names[k]] = max(error, errors.get(names[k], 0.0))
        if small := [name for name, error in errors.items() if error > constraint.level]:
            warnings.warn(
                f"The group {brief(small)} is too small for the {constraint.stated!r}: "
                f"chance alone moves its figure by about {max(errors.values()):.2g}. The gap will "
                "be wider on new rows, as assess shows. Merge groups, or raise the tolerance.",
                stacklevel=3,
            )


def _standard_error(form: Any, supports: Array) -> float:
    """Return that of one row, by the delta method, for a classifier that guesses half the time."""
    rates = (np.eye(len(supports)) + 1 / len(supports)) / 2
    f, point = form.objective, form.space.point(supports[:, None] * rates)
    gains = form.space.gains(f.terms.direction(f.outer_gradient(f.terms(point))))
    deviations = gains - (gains * rates).sum(axis=1, keepdims=True)
    return math.sqrt(supports @ (deviations**2 * rates).sum(axis=1))
