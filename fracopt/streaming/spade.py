"""SPADE: stochastic primal-dual learning for concave metrics of the two recalls."""

from typing import Any

import numpy as np

from fracopt.core.checks import RandomState
from fracopt.metrics.metric import MetricLike
from fracopt.streaming.goals import Goal
from fracopt.streaming.learner import StreamLearner
from fracopt.streaming.stream import Stream


class SPADE(StreamLearner):
    """A linear binary classifier that learns point by point, for a concave metric.

    A concave function of the recalls P and N is the minimum, over duals (alpha, beta), of
    ``alpha P + beta N`` less its conjugate. Each point moves the model up that function, with
    the reward ``min(1, margin)`` in place of a correct prediction, and moves the duals down it.
    The result is the average of the models. Features are standardized on the way, memory does
    not grow with the stream, and a sparse row costs in proportion to its nonzeros.

    Parameters
    ----------
    metric
        ``"min_recall"``, ``"h_mean"``, ``"q_mean"`` or ``"g_mean"``, or a `Metric` or function
        that equals one of them. For a one-ratio metric see `STAMP`.
    pos_label
        The class whose dual is alpha: by default the metric's own, or else ``classes_[1]``. It
        does not change the model, since these metrics treat the classes alike.
    step_size
        A factor on the model's steps, which already adapt to the data.
    radius
        A bound on the norm of the weights of the standardized features, 100 by default. Values
        from 1 to 10 regularize.
    n_passes
        The passes that `fit` makes. By default 5, but enough for 5,000 steps, and no more than
        are needed for 2,000,000.
    surrogate
        If False, the duals follow the 0-1 outcomes, and the intercept is placed where the metric
        was best on recent points. If True, the duals follow the rewards and the intercept is the
        averaged one: the form that the convergence theorem covers.
    random_state
        Seeds the shuffles and the folds of `fit`, and the shuffle of a sorted first chunk.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The sorted labels; only one, until `partial_fit` has met or been told the other.
    coef_ : ndarray of shape (1, n_features)
    intercept_ : ndarray of shape (1,)
    history_ : structured ndarray
        The fields ``n_seen``, ``alpha`` and ``beta``, each time the stream has grown by a tenth.
    n_seen_ : int
        The number of points learned from, counting every pass.

    Examples
    --------
    >>> import numpy as np, fracopt as fo
    >>> rng = np.random.default_rng(0)
    >>> learner = fo.SPADE(metric="min_recall")
    >>> for _ in range(20):
    ...     y = rng.random(1000) < 0.05
    ...     X = rng.normal(size=(1000, 4)) + 2 * y[:, None]
    ...     learner = learner.partial_fit(X, y)
    >>> fo.Metric("min_recall").score(y, learner.predict(X)) > 0.9
    True
    """

    _HISTORY = np.dtype([("n_seen", "i8"), ("alpha", "f8"), ("beta", "f8")])
    #: Chosen on validation data. The duals settle best beside a calm model.
    _BASE_STEP = 1.0

    def __init__(
        self,
        metric: MetricLike = "min_recall",
        *,
        pos_label: Any = None,
        step_size: float = 1.0,
        radius: float | None = None,
        n_passes: int | None = None,
        surrogate: bool = False,
        random_state: RandomState = 0,
    ) -> None:
        self.metric = metric
        self.pos_label = pos_label
        self.step_size = step_size
        self.radius = radius
        self.n_passes = n_passes
        self.surrogate = surrogate
        self.random_state = random_state

    def _dual_set(self, goal: Goal) -> int:
        return goal.dual_set()

    def _checkpoint(self, stream: Stream, goal: Goal) -> int:
        duals = stream.state["duals"]
        stream.record(duals[goal.positive], duals[1 - goal.positive])
        return stream.steps + stream.steps // 10 + 1
