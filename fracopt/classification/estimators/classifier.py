"""`MetricTunedClassifier`: any scikit-learn classifier, with its decisions tuned for a metric."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, column_or_1d

from fracopt.classification.estimators import checks, held_out, routing
from fracopt.classification.rules.goal import Goal
from fracopt.classification.rules.rule import Rule
from fracopt.classification.tuning.assess import cross_fitted
from fracopt.classification.tuning.constraints import UnmetConstraintsError
from fracopt.classification.tuning.tune import tune
from fracopt.core.arrays import Array
from fracopt.core.checks import RandomState, generator
from fracopt.core.constraints import Constraint
from fracopt.metrics.labels import (
    Labels,
    check_same_length,
    checked_weights,
    distinct,
    encode,
)
from fracopt.metrics.metric import Metric, MetricLike
from fracopt.metrics.tables import scale_of

#: The folds and the confidence of `assessment_`.
ASSESSMENT_FOLDS, CONFIDENCE = 5, 0.9


class MetricTunedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """Train a classifier, and `tune` its decisions on out-of-fold probabilities.

    As for every scikit-learn classifier, ``score`` is the accuracy. In a grid search, pass
    ``scoring=Metric(...).scorer()`` to compare candidates by the metric that they are tuned for.

    Parameters
    ----------
    estimator
        A classifier with ``predict_proba`` or ``decision_function``. Decision scores become
        probabilities through a softmax with one fitted scale.
    metric
        As for `tune`.
    cv
        A number of stratified folds, a share of the rows to hold out once, any splitter, or a list
        of splits. With ``"prefit"`` the estimator
        is used as it is, and the data given to `fit` should be new to it. To keep it
        fitted through ``clone``, wrap it in ``sklearn.frozen.FrozenEstimator``. A class that is
        never on both sides of a split, such as one with a single row, is left untuned.
    constraints, randomized, actions
        As for `tune`. Constraints hold on the out-of-fold predictions. If one asks for a
        confidence, a row that is held out several times counts once.
    n_jobs
        The number of folds to fit in parallel.
    random_state
        Seeds the tuning, and a randomized rule's draws, which go on from one `predict` to the next.

    Attributes
    ----------
    estimator_
        The estimator, fitted on all rows. Use its ``predict_proba`` for probabilities.
    rule_ : Rule
        The tuned rule, with the out-of-fold scores before and after.
    assessment_ : Assessment
        What the rule should gain on new rows, as `assess` finds from those probabilities.
    classes_
        The labels.

    Examples
    --------
    >>> import fracopt as fo
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = fo.datasets.make_three_gaussians(3000)
    >>> model = fo.MetricTunedClassifier(LogisticRegression()).fit(X, y)
    >>> model.rule_.score_after > model.rule_.score_before
    True
    """

    # Under metadata routing, what the tuning itself reads needs no request.
    __metadata_request__fit: ClassVar = {
        "sample_weight": True,
        "groups": False,
        "sensitive_features": True,
    }
    __metadata_request__predict: ClassVar = {"sensitive_features": True}
    __metadata_request__decision_function: ClassVar = {"sensitive_features": True}
    __metadata_request__score: ClassVar = {"sensitive_features": True}

    def __init__(
        self,
        estimator: Any,
        metric: MetricLike = "macro_f1",
        cv: Any = 5,
        *,
        constraints: Sequence[Constraint] = (),
        randomized: bool = False,
        actions: ArrayLike | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.estimator = estimator
        self.metric = metric
        self.cv = cv
        self.constraints = constraints
        self.randomized = randomized
        self.actions = actions
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sensitive_features: Any = None,
        **params: Any,
    ) -> Self:
        """Fit the estimator and tune its rule.

        `sample_weight` goes to the tuning and to the estimator, also within a search or as a
        pipeline's last step. `groups` go to the splitter, `sensitive_features` to the tuning, and
        `params` to the estimator. With metadata routing enabled, the parts' requests decide.
        """
        goal, rng = Goal.of(self.metric, self.constraints), generator(self.random_state)
        if isinstance(self.cv, str) and self.cv != "prefit":
            raise ValueError(f"cv must be a number, a splitter or 'prefit', not {self.cv!r}.")
        labels, weights = _targets(y, sample_weight)
        X, _, sensitive = indexable(X, labels, sensitive_features)
        if isinstance(self.cv, str):
            model, rows = _prefit(self.estimator, groups, params), np.arange(len(labels))
            values = _outputs(model, X, checked=True)
        else:
            checks.check_applicable(goal, labels, self.actions, sensitive)
            own = {"sample_weight": weights, "groups": groups, "sensitive_features": sensitive}
            model, rows, values = self._cross_fit(
                X, labels, *routing.routed(self, own, params), rng
            )
        classes, first = np.asarray(model.classes_), np.unique(rows, return_index=True)[1]
        if any(constraint.confidence is not None for constraint in goal.constraints):
            # A margin shrinks with the number of rows, and repeats are no new evidence.
            rows, values, first = rows[first], values[first], np.arange(len(first))
        scale = None
        if held_out.output_method(model) == "decision_function":
            codes = encode(labels[rows], classes.tolist())
            scale = held_out.fit_scale(values, codes, None if weights is None else weights[rows])
        proba = held_out.as_probabilities(values, scale)

        def data(chosen: Any) -> tuple[Any, dict[str, Any]]:
            own = {"sample_weight": weights, "sensitive_features": sensitive}
            own = {name: held_out.take(x, chosen) for name, x in own.items() if x is not None}
            own |= {
                "constraints": goal.constraints,
                "randomized": self.randomized,
                "actions": self.actions,
            }
            return held_out.take(y if scale_of(y) else labels, chosen), own

        rule = _tuned(*data(rows), proba, goal, classes, rng)
        truth, options = data(rows[first])
        folds, fresh = min(ASSESSMENT_FOLDS, len(first)), rng.spawn(1)[0]
        assessment = cross_fitted(
            rule, tune, truth, proba[first], options, folds, CONFIDENCE, fresh
        )
        if not isinstance(self.cv, str):
            refitted = held_out.as_probabilities(_outputs(model, X)[rows[first]], scale)
            checks.check_refit(rule, truth, refitted, options)
        self.estimator_, self.classes_, self.assessment_ = model, classes, assessment
        self.rule_, self._scale, self._rng = replace(rule, _estimate=repr(assessment)), scale, rng
        return self

    def predict(self, X: Any, sensitive_features: Any = None) -> Labels:
        """Return the tuned rule's labels. Give `sensitive_features` if `fit` had them."""
        proba = self._probabilities(X)
        seed = self._rng if self.rule_.randomized else 0
        return np.asarray(
            self.rule_.predict(proba, random_state=seed, sensitive_features=sensitive_features)
        )

    def decision_function(self, X: Any, sensitive_features: Any = None) -> Array:
        """Return the rule's scores, whose largest is the prediction; for two classes, a margin.

        For a randomized rule they are the weighted mean over its decisions. Actions that are no
        class follow the classes.
        """
        proba = self._probabilities(X)
        each = [
            decision._all_scores(proba, sensitive_features) for decision in self.rule_.decisions
        ]
        table: Array = np.tensordot(self.rule_.weights, each, axes=1)
        return table[:, 1] - table[:, 0] if table.shape[1] == 2 else table

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sensitive_features: Any = None,
    ) -> float:
        """Return the accuracy, as every scikit-learn classifier does."""
        predicted = self.predict(X, sensitive_features)
        return Metric("accuracy").score(
            y, predicted, sample_weight=sample_weight, actions=self.actions
        )

    def report(self) -> str:
        """Return the estimated gain on new rows, then the rule's figures, as text."""
        check_is_fitted(self, "rule_")
        return self.rule_.report()

    def get_metadata_routing(self) -> Any:
        """Return where metadata goes: to the tuning, the estimator and the splitter."""
        return routing.router(self)

    @property
    def n_features_in_(self) -> int:
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> Any:
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        if inner.classifier_tags is not None:
            tags.classifier_tags.multi_class = inner.classifier_tags.multi_class
            tags.classifier_tags.poor_score = inner.classifier_tags.poor_score
        tags.non_deterministic = bool(self.randomized) or inner.non_deterministic
        return tags

    def _cross_fit(
        self,
        X: Any,
        y: Labels,
        fitting: dict[str, Any],
        splitting: dict[str, Any],
        rng: np.random.Generator,
    ) -> tuple[Any, Any, Array]:
        """Return the model for all rows, the held-out rows, and their outputs."""
        folds = held_out.splits(self.cv, X, y, splitting, rng)
        # The estimator sees the whole data first, so that it reports bad features in its own words.
        model = clone(self.estimator).fit(X, y, **fitting)
        method, classes = held_out.output_method(model), np.asarray(model.classes_)
        X = X if hasattr(X, "__getitem__") else np.asarray(X)
        parts = Parallel(n_jobs=self.n_jobs)(
            delayed(held_out.fold_outputs)(self.estimator, X, y, fitting, classes, method, *fold)
            for fold in folds
        )
        rows = np.concatenate([test for _, test in folds])
        kept = held_out.informative(folds, encode(y, classes.tolist()))
        return model, rows[kept], np.concatenate(parts)[kept]

    def _probabilities(self, X: Any) -> Array:
        check_is_fitted(self, "rule_")
        return held_out.as_probabilities(_outputs(self.estimator_, X), self._scale)


def _outputs(model: Any, X: Any, checked: bool = False) -> Array:
    classes, method = np.asarray(model.classes_), held_out.output_method(model)
    return held_out.outputs(model, X, classes, method, checked=checked)


def _tuned(
    y: Any, options: dict[str, Any], proba: Array, goal: Goal, classes: Labels, rng: Any
) -> Rule:
    """Tune, but let Ctrl-C through, or a grid search would carry on with its next candidate."""
    try:
        rule = tune(y, proba, goal.metric, classes, random_state=rng, **options)
    except UnmetConstraintsError as error:
        if not error._interrupted:
            raise
        rule = error._rule
    if rule.result is not None and rule.result.interrupted:
        raise KeyboardInterrupt
    return rule


def _targets(y: Any, sample_weight: Any) -> tuple[Labels, Array | None]:
    if y is None:
        raise ValueError("MetricTunedClassifier requires y to be passed, but the target y is None.")
    labels = column_or_1d(y, warn=True)
    distinct("y", labels)
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise ValueError(f"y has an infinity at row {np.isinf(labels).argmax()}.")
    check_classification_targets(labels)
    weights = None if sample_weight is None else checked_weights(sample_weight)
    if weights is not None:
        check_same_length(y=len(labels), sample_weight=len(weights))
    return labels, weights


def _prefit(model: Any, groups: Any, params: dict[str, Any]) -> Any:
    if params:
        raise ValueError(f"cv='prefit' fits nothing, so it cannot use {', '.join(params)}.")
    if groups is not None:
        raise ValueError("groups needs a splitter that uses them, and cv='prefit' splits nothing.")
    if not hasattr(model, "classes_"):
        raise NotFittedError(
            f"cv='prefit' needs a fitted classifier, and this {type(model).__name__} has no "
            "classes_. A grid search clones it unfitted, unless it is wrapped in "
            "sklearn.frozen.FrozenEstimator."
        )
    return model
