"""BEAM-F, as published: Algorithm 1 of Pan et al., with its five starts."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fracopt import methods
from fracopt.classification.oracles.inputs import read_sample
from fracopt.classification.oracles.plugin import PlugIn
from fracopt.classification.oracles.sample import Sample
from fracopt.classification.rules.decision import RandomizedClassifier, as_classifier
from fracopt.classification.tuning.smoothing import with_pseudocounts
from fracopt.core.checks import (
    RandomState,
    check_affordable,
    check_choice,
    check_positive,
    generator,
)
from fracopt.core.options import Callback, Options
from fracopt.core.oracle import OracleAnswer
from fracopt.core.problem import SUMS, kind_of
from fracopt.core.result import Result
from fracopt.metrics.bound import BoundMetric
from fracopt.metrics.metric import MetricLike, as_metric, bind
from fracopt.metrics.space import Cells
from fracopt.solvers.oracle.beam import BeamProblem, regularized
from fracopt.solvers.oracle.steps import STEPS, Variant

N_RANDOM_STARTS = 3
#: An expected confusion matrix has no sampling error, so it is smoothed like this many rows.
POPULATION_SIZE = 1e8


def beam_f(
    y: Any,
    proba: Any,
    metric: MetricLike = "macro_f1",
    *,
    classes: ArrayLike | None = None,
    sample_weight: Any = None,
    regularization: float = 0.0,
    variant: Variant = "vanilla",
    tol: float = 1e-6,
    max_iter: int = 50,
    random_state: RandomState = 0,
    callback: Callback | None = None,
) -> Result[RandomizedClassifier]:
    """Run the paper's Algorithm 1, and return its randomized classifier.

    It alternates between Benson's u and Frank-Wolfe steps over the plug-in oracle, from five
    starts: argmax, the balanced rule and three random rules. The best run is kept. Nothing is
    proven about it. For everyday use prefer `tune`, which is faster and corrects miscalibration.

    Parameters
    ----------
    y, proba, classes, sample_weight
        As for `tune`.
    metric
        Any sum of ratios.
    regularization
        The paper's lambda: subtracts ``lambda / 2 * ||C||^2`` while solving. It needs all n * n
        cells, which is slower.
    variant
        The Frank-Wolfe step, as for `frank_wolfe`.
    tol
        A start ends when its gap, or its gain from one update of u, is below this.
    max_iter
        The limit on updates of u per start. If the best start reaches it and the oracle is exact,
        as many corrective Frank-Wolfe steps may follow.
    random_state
        Seeds the random starts.
    callback
        As for `alternating_maximization`. Steps show the smoothed value, and their points are in
        the oracle's 2n coordinates unless the metric or the regularizer needs all cells.

    Returns
    -------
    Result
        ``x`` is the classifier's expected confusion matrix, and ``value`` the metric of that
        matrix. ``mixture.predict(proba)`` applies the classifier.

    Examples
    --------
    >>> import fracopt as fo
    >>> y, proba = fo.datasets.make_probabilities(2000, random_state=0)
    >>> r = fo.beam_f(y, proba)
    >>> r.value > fo.Metric("macro_f1").score(y, proba.argmax(axis=1))
    True
    >>> r.mixture.predict(proba, random_state=0).shape
    (2000,)
    """
    if regularization != 0:
        check_positive("regularization", regularization)
    check_choice("variant", variant, STEPS)
    metric, sample = as_metric(metric), read_sample(y, proba, classes, sample_weight)
    matrices = Cells(len(sample.classes))
    bound = bind(metric, sample.truth)
    bound = bound.on(matrices) if regularization else bound
    if kind_of(bound.objective) not in SUMS:
        raise ValueError(f"beam_f needs a sum of ratios, and {metric!r} is not one. Use tune.")
    f = with_pseudocounts(bound, POPULATION_SIZE if y is None else sample.size)
    absent = sample.supports == 0
    untuned = absent if absent.any() and y is not None and bound.space != matrices else None
    oracle = PlugIn(sample.on(matrices if regularization else bound.least_space), untuned)

    n_starts = 2 + N_RANDOM_STARTS
    options = Options(
        False, n_starts, tol=tol, max_iter=max_iter, callback=callback, variant=variant
    )
    reward = f if metric.greater_is_better else -f
    penalized = regularized(reward, regularization)
    problem = BeamProblem(
        penalized if metric.greater_is_better else -penalized,
        "max" if metric.greater_is_better else "min",
        oracle=oracle,
        ratios=reward,
        regularization=regularization,
        starts=_starts(oracle, generator(random_state)),
    )
    result = methods.solve_by([methods.BEAM_F], problem, options)
    return _in_matrices(as_classifier(result, oracle.decision), sample, bound.on(matrices))


def _starts(oracle: PlugIn, rng: np.random.Generator) -> list[OracleAnswer]:
    sample, n = oracle.sample, oracle.space.n
    balanced = 1 / np.where(sample.supports > 0, sample.supports, 1.0)
    gains = np.vstack([np.ones(n), balanced, rng.exponential(size=(N_RANDOM_STARTS, n))])
    rules, points = oracle.count(oracle.weighting(gains / gains.max(axis=1, keepdims=True)))
    return list(map(OracleAnswer, points, rules))


def _in_matrices(
    result: Result[RandomizedClassifier], sample: Sample, metric: BoundMetric
) -> Result[RandomizedClassifier]:
    mixture, n = result.mixture, len(sample.classes)
    if mixture.points.ndim == 2:
        check_affordable("The classifier's confusion matrices", len(mixture) * n * n, "Use tune.")
        mixture = replace(mixture, points=sample.confusions(list(mixture.witnesses)))
    value = float(metric.values(mixture.point.ravel()))
    return replace(result, x=mixture.point, value=value, mixture=mixture)
