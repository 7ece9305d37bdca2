"""The scikit-learn classifier that SPADE and STAMP have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fracopt.core.arrays import Array, Matrix, is_sparse, read_only
from fracopt.core.checks import RandomState, check_count, check_positive, generator
from fracopt.metrics.labels import Labels, distinct, label_array
from fracopt.metrics.metric import MetricLike, as_metric
from fracopt.metrics.tables import refuse_masked
from fracopt.streaming import kernels
from fracopt.streaming.chunks import checked_features, known_classes
from fracopt.streaming.cuts import Rows, best_cut, can_overfit, held_out_scores, linear_scores
from fracopt.streaming.goals import Goal
from fracopt.streaming.stream import Stream, too_long_for_chance

#: More passes overfit.
DEFAULT_PASSES = 5
#: A small set gets more passes, so that the duals or levels settle; a huge one gets fewer.
MIN_STEPS, MAX_STEPS = 5_000, 2_000_000
#: On a stream the decaying steps regularize, and this radius is only a safeguard.
STREAM_RADIUS = 100.0

_FORMAT: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": [np.float64, np.float32],
    "order": "C",
    "ensure_all_finite": False,  # checked_features does that, and names the row
}


class StreamLearner(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A linear binary classifier whose subclass steers the weights on the two recalls."""

    metric: MetricLike
    pos_label: Any
    step_size: float
    radius: float | None
    n_passes: int | None
    surrogate: bool
    random_state: RandomState
    _model: Any  # a Stream, or the BatchModel that stands in for one

    _HISTORY: ClassVar[np.dtype[Any]]
    _BASE_STEP: ClassVar[float]
    #: The parameters that give the state its meaning, and so cannot change within a stream.
    _FIXED: ClassVar[tuple[str, ...]] = ("metric", "pos_label", "surrogate")

    @abstractmethod
    def _dual_set(self, goal: Goal) -> int:
        """Check that the metric suits this learner, and return the loop's dual set for it."""

    @abstractmethod
    def _checkpoint(self, stream: Stream, goal: Goal) -> int:
        """Steer the loop, record the history, and return the step of the next checkpoint."""

    def fit(self, X: Matrix, y: ArrayLike) -> Self:
        """Learn afresh, in shuffled passes over the data.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
            Two distinct labels.
        """
        with self._unchanged_on_error():
            X, labels = self._take_all(X, y)
            shuffler = generator(self.random_state)
            steps = min(max(DEFAULT_PASSES * len(labels), MIN_STEPS), MAX_STEPS)
            passes = self.n_passes or math.ceil(steps / len(labels))

            def train(rows: Rows) -> Stream:
                stream = Stream(X.shape[1], self._HISTORY)
                for _ in range(passes):
                    self._learn(stream, X, labels, shuffler.permutation(rows))
                return stream

            self._model = train(np.arange(len(labels)))
            weights = self._model.weights()
            if passes > 1 and not self.surrogate and can_overfit(weights, labels):
                self._model.replace_scores(*held_out_scores(train, X, labels, weights, shuffler))
        return self

    def partial_fit(self, X: Matrix, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Learn from the next rows of the stream, once each and in the given order.

        How the stream is cut into chunks has no effect on the model, with one exception: if the
        first chunk with both classes is sorted by class, it is shuffled. A chunk that is refused
        leaves the model as it was.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
            One label may be absent. Until both have occurred, the one seen is always predicted.
        classes : array of shape (2,), optional
            The two labels. Without it they are picked up as they occur.
        """
        with self._unchanged_on_error():
            known = self.classes_ if self.__sklearn_is_fitted__() else None
            X, labels = self._take(X, y, known, classes)
        if known is None:
            self._model = Stream(X.shape[1], self._HISTORY)
        elif known[0] != self.classes_[0]:  # the second label has turned out to sort first
            self._model.state["counts"] = 0, self._model.seen
        rows = np.arange(len(labels))
        if self._model.steps == 0 and _is_sorted(labels):
            generator(self.random_state).shuffle(rows)
        self._learn(self._model, X, labels, rows)
        self._model.warn_of_outliers()
        return self

    def decision_function(self, X: Matrix) -> Array:
        """Return ``X @ coef_[0] + intercept_[0]``, which is positive for ``classes_[1]``."""
        check_is_fitted(self)
        refuse_masked("X", X)
        X = checked_features(validate_data(self, X, reset=False, **_FORMAT))
        if is_sparse(X) and X.nnz < X.shape[1]:  # a few wide rows should not pay for every weight
            terms = X.data[: X.nnz] * self._model.weights(X.indices[: X.nnz])
            rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
            return np.asarray(np.bincount(rows, terms, X.shape[0]) + self.intercept_[0])
        return np.asarray(linear_scores(X, self._model.weights()) + self.intercept_[0])

    def predict(self, X: Matrix) -> Labels:
        """Return a label for each row."""
        second = self.decision_function(X) > 0
        return self.classes_[second.astype(np.intp)]

    @property
    def coef_(self) -> Array:
        """The weights, of shape (1, n_features), in the units of X."""
        check_is_fitted(self)
        coef: Array = read_only(self._model.weights()[None])
        return coef

    @property
    def intercept_(self) -> Array:
        """The intercept, of shape (1,)."""
        check_is_fitted(self)
        if self._model.intercept is None:
            self._model.intercept = self._find_intercept()
        intercept: Array = read_only(np.array([self._model.intercept]))
        return intercept

    @property
    def history_(self) -> Any:
        """The duals or levels so far, as a structured array of at most 512 rows."""
        check_is_fitted(self)
        return self._model.history

    @property
    def n_seen_(self) -> int:
        """The number of points learned from, counting every pass."""
        check_is_fitted(self)
        return int(self._model.seen)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = True
        return tags

    @contextmanager
    def _unchanged_on_error(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _take_all(self, X: Matrix, y: ArrayLike) -> tuple[Matrix, Any]:
        X, labels = self._take(X, y, None, None)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_.tolist()[0]!r}; fit needs two.")
        return X, labels

    def _take(
        self, X: Matrix, y: ArrayLike, known: Labels | None, classes: ArrayLike | None
    ) -> tuple[Matrix, Any]:
        """Check a chunk and the parameters; return it with the labels as 0 and 1."""
        self._check_parameters(fresh=known is None)
        refuse_masked("X", X)
        if _may_hide_missing_labels(y):
            distinct("y", label_array("y", y))
        X, targets = validate_data(self, X, y, reset=known is None, **_FORMAT)
        X = checked_features(X)
        if known is None and targets.dtype.kind not in "biuU":
            check_classification_targets(targets)
        self.classes_: Labels = known_classes(known, targets, classes)
        if self.classes_ is not known and len(self.classes_) == 2:
            self._goal = Goal.of(self.metric, self.classes_.tolist(), self.pos_label)
            self._dual_kind = self._dual_set(self._goal)
        return X, (targets != self.classes_[0]).view(np.uint8)

    def _check_parameters(self, fresh: bool) -> None:
        check_positive("step_size", self.step_size)
        if self.radius is not None:
            check_positive("radius", self.radius)
        if self.n_passes is not None:
            check_count("n_passes", self.n_passes)
        check_flag("surrogate", self.surrogate)
        if fresh:
            as_metric(self.metric)
            self._settings = {name: getattr(self, name) for name in self._FIXED}
        for name, value in self._settings.items():
            if getattr(self, name) is not value and getattr(self, name) != value:
                raise ValueError(
                    f"{name} has changed since this stream began. Call fit, or use a new learner."
                )

    def _learn(self, stream: Stream, X: Matrix, labels: Any, rows: Rows) -> None:
        state = stream.state
        if stream.steps == 0:  # until the second class comes, the loop only gathers statistics
            first = state["counts"].argmax() if stream.seen else labels[rows[0]]
            differs = labels[rows] != first
            waiting = int(differs.argmax()) if differs.any() else len(rows)
            stream.learn(X, labels, rows[:waiting])
            rows = rows[waiting:]
            if len(rows) == 0:
                return
            stream.first_class = int(first)
            state["dual_set"], state["surrogate"] = self._dual_kind, self.surrogate
            stream.checkpoint = self._checkpoint(stream, self._goal)
        state["step_size"] = self._BASE_STEP * self.step_size
        state["radius"] = self.radius or STREAM_RADIUS
        while len(rows):
            count = stream.checkpoint - stream.steps
            stream.learn(X, labels, rows[:count])
            rows = rows[count:]
            if stream.steps == stream.checkpoint:
                stream.checkpoint = self._checkpoint(stream, self._goal)

    def _find_intercept(self) -> float:
        stream = self._model
        state = stream.state
        if stream.steps == 0:
            return 1.0 if state["counts"][1] else -1.0
        cut = stream.averaged_cut()
        if stream.is_sorted:
            raise ValueError(
                "The stream so far is sorted by class, so too little has been learned to tell the "
                "classes apart. Shuffle the rows, use fit, or carry on with rows of both classes."
            )
        if not state["surrogate"] and state["histogram"].any(axis=1).all():
            edges = kernels.bin_edges()
            cut = best_cut(self._goal, stream.supports, state["histogram"], edges, cut)[0]
        return float(stream.intercept_at(cut))


def _may_hide_missing_labels(y: ArrayLike | None) -> bool:
    """Tell whether scikit-learn's checks could miss a gap: they find only a NaN among numbers."""
    if isinstance(y, list | tuple | np.ma.MaskedArray):
        return True
    return y is not None and np.asarray(y).dtype == object


def _is_sorted(labels: NDArray[np.uint8]) -> bool:
    changes = np.count_nonzero(labels[1:] != labels[:-1])
    return changes == 1 and too_long_for_chance(*np.bincount(labels).tolist())


def check_flag(name: str, value: object) -> None:
    """Require True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
