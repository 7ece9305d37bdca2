"""`assess`: what tuning will gain on new rows, estimated by cross-fitting."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fracopt.classification.data.probabilities import as_numbers
from fracopt.classification.rules.assessment import Assessment, HeldOut, assessed, check_confidence
from fracopt.classification.rules.groups import ByGroup
from fracopt.classification.rules.rule import Rule
from fracopt.classification.tuning.constraints import UnmetConstraintsError
from fracopt.classification.tuning.multilabel import tune_multilabel
from fracopt.classification.tuning.tune import tune
from fracopt.core.arrays import is_sparse
from fracopt.core.checks import RandomState, check_count, generator
from fracopt.metrics.indicators import is_indicator
from fracopt.metrics.metric import MetricLike
from fracopt.metrics.tables import scale_of

#: The folds are drawn anew until this many rows have been held out, but at most that many times.
#: It steadies the estimate where rows are few, and tuning is quick.
HELD_OUT_ROWS, MAX_REPEATS = 3000, 3


def assess(
    y: Any,
    proba: Any,
    metric: MetricLike = "macro_f1",
    cv: int = 5,
    confidence: float = 0.9,
    *,
    tuner: Callable[..., Rule] | None = None,
    random_state: RandomState = 0,
    **options: Any,
) -> Assessment:
    """Estimate what tuning on these rows will gain on new ones.

    A rule's own gain is optimistic, since it was chosen on the rows that score it. Here each fold
    is predicted by a rule tuned on the others, and all predictions are scored together. The
    interval covers both the chance in the rows and the chance in the rule.

    Parameters
    ----------
    y, proba, metric
        As for the tuner. The rows must be independent, and each is one observation whatever its
        weight.
    cv
        The number of stratified folds.
    confidence
        That of the intervals.
    tuner
        `tune_cuts`, to assess cuts on a score. By default `tune`, or `tune_multilabel` if `y` is an
        indicator matrix.
    random_state
        Seeds the folds, the bootstrap and the tuning.
    **options
        The tuner's, such as ``constraints``, ``sample_weight`` or ``sensitive_features``.

    Returns
    -------
    Assessment
        It has ``before``, ``after``, ``gain``, ``interval``, ``verdict`` and ``constraints``, and
        prints as a verdict in words.

    Examples
    --------
    >>> import fracopt as fo
    >>> y, proba = fo.datasets.make_probabilities(5000, separation=1)
    >>> fo.assess(y, proba).verdict, fo.assess(y, proba, "accuracy").verdict
    ('tuning helps', 'no evidence of a gain')
    """
    check_confidence(confidence)
    check_count("cv", cv)
    if y is None:
        raise ValueError(
            "assess needs the labels y, since the probabilities cannot judge themselves."
        )
    tuner, rng = tuner or (tune_multilabel if is_indicator(y) else tune), generator(random_state)
    rule = tuner(y, proba, metric, random_state=rng, **options)
    return cross_fitted(rule, tuner, y, proba, options, cv, confidence, rng)


def cross_fitted(
    rule: Rule,
    tuner: Callable[..., Rule],
    y: Any,
    proba: Any,
    options: dict[str, Any],
    cv: int,
    confidence: float,
    rng: np.random.Generator,
) -> Assessment:
    """Assess the tuning that gave `rule`, and that has thereby checked all the arguments."""
    goal, first = rule._goal_with(None, None), rule.decisions[0]
    proba = proba.tocsr() if is_sparse(proba) else as_numbers(first._table(proba), "proba")
    before = rule._baseline._decided(proba, None)
    rows = rule._held_out(
        y, before.shape, options.get("sample_weight"), options.get("sensitive_features")
    )
    count = before.shape[0]
    if not 2 <= cv <= count:
        raise ValueError(f"cv must be from 2 to the number of rows, {count}, not {cv}.")
    targets = (
        rows.actual if rows.truth.multilabel else y if scale_of(y) else rule.classes[rows.actual]
    )
    groups = rows.groups if isinstance(first, ByGroup) else None

    def tuned_on(chosen: Any) -> Rule | None:
        own = {"sample_weight": rows.weights, "sensitive_features": groups}
        own = (
            options
            | {"classes": rule.classes}
            | {k: v[chosen] for k, v in own.items() if v is not None}
        )
        labels = getattr(targets, "iloc", targets)[chosen]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # the whole data has had its say
                found = tuner(labels, proba[chosen], goal.metric, random_state=rng, **own)
        except UnmetConstraintsError as error:
            found = error._rule
        if found.result is not None and found.result.interrupted:
            raise KeyboardInterrupt
        return found

    repeats = min(-(-HELD_OUT_ROWS // count), MAX_REPEATS)
    after, others = [], []
    for repeat in range(repeats):
        folds = _folds(rows, cv, rng)
        for fold in range(cv):
            training = np.flatnonzero(folds != fold)
            found = tuned_on(training) if _can_tune(rows, training) else None
            decided = _predictions(found, proba, groups, before)
            after += [((folds == fold) * weight / repeats, each) for weight, each in decided]
            others += [
                ((folds == (fold + 1) % cv) * weight, each)
                for weight, each in decided
                if not repeat
            ]
    return assessed(goal, rows, [[(1.0, before)], after, others], confidence, rng)


def _folds(rows: HeldOut, cv: int, rng: np.random.Generator) -> Any:
    """Deal the rows out in turn, by group and class."""
    shuffled = rng.permutation(len(rows.groups))
    keys = [shuffled] if rows.truth.multilabel else [shuffled, rows.actual, rows.groups]
    return np.lexsort(keys).argsort() % cv


def _can_tune(rows: HeldOut, chosen: Any) -> bool:
    chosen = chosen if rows.weights is None else chosen[rows.weights[chosen] > 0]
    actual = rows.actual[chosen]
    return bool(actual.nnz if rows.truth.multilabel else len(np.unique(actual)) > 1)


def _predictions(
    rule: Rule | None, proba: Any, groups: Any, before: Any
) -> list[tuple[float, Any]]:
    """Return each decision's predictions. What a fold could not tune for stays untuned."""
    if rule is None:
        return [(1.0, before)]
    if groups is None:
        return [
            (w, d._decided(proba, None)) for w, d in zip(rule.weights, rule.decisions, strict=True)
        ]
    known = rule.decisions[0].groups
    seen = np.isin(groups, known)
    each = (d._decided(proba, np.where(seen, groups, known[0])) for d in rule.decisions)
    return [(w, np.where(seen, own, before)) for w, own in zip(rule.weights, each, strict=True)]
