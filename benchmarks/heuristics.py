"""Switch off each of `tune`'s heuristics in turn, and try calibrated probabilities instead."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numba
import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.naive_bayes import GaussianNB

import fracopt as fo
from benchmarks.common import print_table
from benchmarks.splits import MODELS, Split, argument_parser, splits
from fracopt.classification.oracles.sample import Sample
from fracopt.classification.tuning import strategies

OFF: dict[str, dict[str, Any]] = {
    "prior rescaling": {"_rescale_by_prior": mock.Mock()},
    "constant rules": {"_add_best_constant": mock.Mock()},
    "large weights": {"large_weight_search": mock.Mock()},
}
#: The calibrated probabilities' share of the targets; the labels have the rest.
CALIBRATED = {"calibrated": 1.0, "half calibrated": 0.5}
METRICS = ("macro_f1", "balanced_accuracy", "g_mean", "min_f1", "cohen_kappa")
PRECISION_FLOOR = 0.9


def calibrated(y: np.ndarray, proba: np.ndarray) -> np.ndarray:
    """Fit a temperature and one bias per class by maximum likelihood."""
    logs, truth = np.log(np.maximum(proba, 1e-6)), np.eye(proba.shape[1])[y]

    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        fitted = log_softmax(z[0] * logs + z[1:], axis=1)
        errors = np.exp(fitted) - truth
        return -(fitted * truth).sum(), np.append((errors * logs).sum(), errors.sum(axis=0))

    z = minimize(loss, np.eye(1, proba.shape[1] + 1)[0], jac=True, method="L-BFGS-B").x
    return softmax(z[0] * logs + z[1:], axis=1)


@numba.njit
def expected_margins(proba: np.ndarray, targets: np.ndarray, rules: np.ndarray) -> np.ndarray:
    rows, n = proba.shape
    margins = np.zeros((len(rules), 2 * n))
    for k in range(len(rules)):
        for i in range(rows):
            best, top = 0, -np.inf
            for j in range(n):
                score = rules[k, 0, j] * proba[i, j] + rules[k, 1, j]
                if score > top:
                    best, top = j, score
            margins[k, best] += targets[i, best]
            margins[k, n + best] += 1
    return margins / rows


@contextlib.contextmanager
def without_heuristics(targets: np.ndarray) -> Iterator[None]:
    def count(sample: Sample, rules: np.ndarray) -> np.ndarray:
        return expected_margins(sample.proba, targets, rules)

    everything = {name: value for patch in OFF.values() for name, value in patch.items()}
    with mock.patch.multiple(strategies, **everything), mock.patch.object(Sample, "count", count):
        yield


def held_out_scores(split: Split, model: Any) -> list[list[float]]:
    """Return, for each metric, the test score by default and then under each change."""
    y, proba, test = split.y, split.out_of_fold(model), split.test_proba(model)
    fitted, truth = calibrated(y, proba), np.eye(proba.shape[1])[y]

    def score(metric: str, change: Any) -> float:
        with change:
            rule = fo.tune(y, proba, metric)
        return fo.Metric(metric).score(split.y_test, rule.predict(test))

    return [
        [score(metric, contextlib.nullcontext())]
        + [score(metric, mock.patch.multiple(strategies, **patch)) for patch in OFF.values()]
        + [
            score(metric, without_heuristics(share * fitted + (1 - share) * truth))
            for share in CALIBRATED.values()
        ]
        for metric in METRICS
    ]


def lopsided_costs(split: Split, model: Any) -> list[float]:
    """Return the test cost, with and without constant rules, if the rarest class is very dear."""
    sizes = np.bincount(split.y)
    costs = 1 - np.eye(len(sizes))
    costs[sizes.argmin()] *= 10 * sizes.sum() / sizes.min()
    metric, proba = fo.Metric("cost", costs=costs), split.out_of_fold(model)
    rules = [fo.tune(split.y, proba, metric)]
    with mock.patch.multiple(strategies, **OFF["constant rules"]):
        rules.append(fo.tune(split.y, proba, metric))
    return [metric.score(split.y_test, rule.predict(split.test_proba(model))) for rule in rules]


def floors_met(split: Split) -> list[list[bool]]:
    """For naive Bayes and each class: is a precision floor met, with and without large weights?"""
    y, proba = split.y[:5000], split.out_of_fold(GaussianNB())[:5000]

    def met(label: int, change: Any) -> bool:
        floor = fo.at_least("precision", PRECISION_FLOOR, label=label)
        with change, contextlib.suppress(fo.UnmetConstraintsError):
            return bool(fo.tune(y, proba, classes=range(proba.shape[1]), constraints=[floor]))
        return False

    off = mock.patch.multiple(strategies, **OFF["large weights"])
    return [[met(label, contextlib.nullcontext()), met(label, off)] for label in np.unique(y)]


def main() -> None:
    arguments = argument_parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    runs, floors, costs = [], [], []
    for _, each in splits(arguments):
        runs += [[held_out_scores(split, model) for model in MODELS.values()] for split in each]
        floors += floors_met(each[0])
        costs += [lopsided_costs(split, model) for split in each for model in MODELS.values()]
    scores = np.array(runs)  # by split, model, metric and change
    changes = scores[..., 1:] - scores[..., :1]

    def cells(chosen: np.ndarray) -> list[str]:
        errors = chosen.std(axis=0, ddof=1) / np.sqrt(len(chosen))
        return [f"{m:+.4f} ± {e:.4f}" for m, e in zip(chosen.mean(axis=0), errors, strict=True)]

    rows = [[f"macro_f1, {name}", *cells(changes[:, i, 0])] for i, name in enumerate(MODELS)]
    rows += [[name, *cells(changes[:, :, i].mean(axis=1))] for i, name in enumerate(METRICS)]
    print_table(["change in test score", *(f"no {name}" for name in OFF), *CALIBRATED], rows)
    print(
        "Mean lopsided cost: {:.3f}, and {:.3f} without constant rules.".format(*np.mean(costs, 0))
    )
    kept, lost = np.sum(floors, axis=0)
    print(f"Of {len(floors)} precision floors, {kept} are met, and {lost} without large weights.")


if __name__ == "__main__":
    main()
