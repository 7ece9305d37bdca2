"""STAMP: stochastic alternating maximization for one-ratio metrics."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from fracopt.core.arrays import Matrix
from fracopt.core.checks import RandomState, generator
from fracopt.metrics.metric import MetricLike
from fracopt.streaming import kernels
from fracopt.streaming.batch import BATCH_RADIUS, LEVELS, fit_batch
from fracopt.streaming.goals import PROBE_SUPPORTS, Goal
from fracopt.streaming.learner import StreamLearner, check_flag
from fracopt.streaming.stream import Stream

#: The length of the first epoch; each later one is twice the one before.
FIRST_EPOCH = 100


def _streams(learner: "STAMP") -> bool:
    if learner.batch:
        raise AttributeError("The batch form needs all the data at once; set batch=False.")
    return True


class STAMP(StreamLearner):
    """A linear binary classifier that learns point by point, for a metric that is one ratio.

    A ratio a / b of affine functions of the two recalls exceeds a level v exactly where
    ``a - v b > 0``, and that is a weighted sum of the recalls. Each epoch climbs this sum, with
    the reward ``min(1, margin)`` in place of a correct prediction, and measures the next level.
    Epochs double in length, and the result is the average of the models. Features are
    standardized on the way, memory does not grow with the stream, and a sparse row costs in
    proportion to its nonzeros.

    Parameters
    ----------
    metric
        Any linear or one-ratio metric: a name such as ``"f1"``, ``"jaccard"`` or
        ``"gower_legendre"``, a `Metric`, a function of the confusion matrix, or a `SumOfRatios`
        of one pair of 2-by-2 matrices in the order of ``classes_``. See also `SPADE`.
    pos_label
        The class that the metric is about: by default the metric's own. It may be left out if
        the labels are 0 and 1, -1 and 1, or booleans.
    step_size
        A factor on the steps, which already adapt to the data.
    radius
        A bound on the norm of the weights of the standardized features: by default 100, or 3 in
        the batch form. Values from 1 to 10 regularize.
    n_passes
        The passes that `fit` makes. By default 5, but enough for 5,000 steps, and no more than
        are needed for 2,000,000.
    surrogate
        If False, levels come from the 0-1 outcomes, and the intercept is placed where the metric
        was best on recent points. If True, levels come from the rewards and the intercept is the
        learned one: the form that the convergence theorems cover.
    batch
        If True, `fit` runs Dinkelbach's method, solving each weighted problem on all the data.
        There is then no `partial_fit`, and `step_size` and `n_passes` play no part.
    random_state
        Seeds the shuffles and the folds of `fit`, and the shuffle of a sorted first chunk.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The sorted labels; only one, until `partial_fit` has met or been told the other.
    coef_ : ndarray of shape (1, n_features)
    intercept_ : ndarray of shape (1,)
    history_ : structured ndarray
        The fields ``n_seen`` and ``level``, at the start and after each epoch.
    n_seen_ : int
        The number of points learned from, counting every pass. The batch form counts the data
        once per level.

    Examples
    --------
    >>> import numpy as np, fracopt as fo
    >>> rng = np.random.default_rng(0)
    >>> y = np.where(rng.random(5000) < 0.05, "fraud", "ok")
    >>> X = rng.normal(size=(5000, 4)) + 2 * (y == "fraud")[:, None]
    >>> f2 = fo.Metric("fbeta", beta=2, pos_label="fraud")
    >>> learner = fo.STAMP(metric=f2).fit(X[:4000], y[:4000])
    >>> f2.score(y[4000:], learner.predict(X[4000:])) > 0.85
    True
    """

    _HISTORY = LEVELS
    #: Chosen on validation data. Unequal class weights flatten the reward, and need long steps.
    _BASE_STEP = 2.0
    _FIXED = (*StreamLearner._FIXED, "batch")

    def __init__(
        self,
        metric: MetricLike = "f1",
        *,
        pos_label: Any = None,
        step_size: float = 1.0,
        radius: float | None = None,
        n_passes: int | None = None,
        surrogate: bool = False,
        batch: bool = False,
        random_state: RandomState = 0,
    ) -> None:
        self.metric = metric
        self.pos_label = pos_label
        self.step_size = step_size
        self.radius = radius
        self.n_passes = n_passes
        self.surrogate = surrogate
        self.batch = batch
        self.random_state = random_state

    def fit(self, X: Matrix, y: ArrayLike) -> Self:
        """Learn afresh, in shuffled passes over the data or in the batch form.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
            Two distinct labels.
        """
        check_flag("batch", self.batch)
        if not self.batch:
            return super().fit(X, y)
        with self._unchanged_on_error():
            X, labels = self._take_all(X, y)
            radius = self.radius or BATCH_RADIUS
            rng = generator(self.random_state)
            self._model = fit_batch(X, labels, self._goal, radius, self.surrogate, rng)
        return self

    partial_fit = available_if(_streams)(StreamLearner.partial_fit)

    def _dual_set(self, goal: Goal) -> int:
        for supports in PROBE_SUPPORTS:
            goal.ratio(supports)
        return kernels.FIXED

    def _checkpoint(self, stream: Stream, goal: Goal) -> int:
        state = stream.state
        counts, losses = state["epoch_counts"], state["epoch_losses"]
        ratio = goal.ratio(stream.supports)
        # An epoch that lacks a class measures nothing; its counts join the next epoch's.
        if counts.all() or stream.steps == 0:
            level = ratio.level(1 - losses / counts if counts.all() else None, self.surrogate)
            state["duals"] = ratio.weights(level)
            counts[:] = losses[:] = 0
            stream.record(goal.sign * level)
        return 2 * stream.steps + FIRST_EPOCH
