"""Simulate `assess` where the true gain is known: its bias, coverage and width."""

import argparse
import warnings
from collections.abc import Callable
from itertools import product

import numpy as np
from joblib import Parallel, delayed

import fracopt as fo
from benchmarks import peers
from benchmarks.common import print_table

#: The metric, the class shares, the separation, and the power to which the model raises the truth.
SCENARIOS = {
    "three classes": ("macro_f1", [5, 10, 85], 1.5, 1.0),
    "two classes, F1": ("f1", [9, 1], 1.2, 1.0),
    "six classes, overconfident": ("macro_f1", [40, 25, 15, 10, 6, 4], 1.5, 2.0),
    "nothing to gain": ("matthews_corrcoef", [4, 3, 3], 1.5, 1.0),
}
ROWS, POPULATION, RESAMPLES, FOLDS = (300, 1000, 10_000), 400_000, 200, 5


def draw(scenario: str, rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    _, priors, separation, power = SCENARIOS[scenario]
    y, proba = fo.datasets.make_probabilities(
        rows, priors=priors, separation=separation, random_state=seed
    )
    return y, proba**power / (proba**power).sum(axis=1, keepdims=True)


def plain_bootstrap_width(metric: fo.Metric, y: np.ndarray, proba: np.ndarray) -> float:
    """Pool the folds' predictions, and resample the rows."""
    n, folds, after = proba.shape[1], np.arange(len(y)) % FOLDS, np.empty_like(y)
    for fold in range(FOLDS):
        rule = fo.tune(y[folds != fold], proba[folds != fold], metric, classes=range(n))
        after[folds == fold] = rule.predict(proba[folds == fold])
    counts = np.bincount((y * n + proba.argmax(axis=1)) * n + after, minlength=n**3)
    drawn = np.random.default_rng(0).multinomial(len(y), counts / len(y), RESAMPLES)
    score: Callable[..., float] = peers.matthews if "matthews" in metric.name else peers.macro_f1
    score = peers.f1 if metric.name == "f1" else score
    gains = [score(c.sum(axis=1)) - score(c.sum(axis=2)) for c in drawn.reshape(-1, n, n, n)]
    return float(np.ptp(np.quantile(gains, [0.05, 0.95])))


def simulate(scenario: str, rows: int, runs: int) -> list[object]:
    warnings.simplefilter("ignore")
    metric, population = fo.Metric(SCENARIOS[scenario][0]), draw(scenario, POPULATION, 0)

    def gain(rule: fo.Rule, y: np.ndarray, proba: np.ndarray) -> float:
        return metric.score(y, rule.predict(proba)) - metric.score(y, proba.argmax(axis=1))

    fixed, records = fo.tune(*population, metric), []
    for seed in range(1, runs + 1):
        y, proba = draw(scenario, rows, rows + seed)
        rule, found = fo.tune(y, proba, metric), fo.assess(y, proba, metric)
        truth, (low, high) = gain(rule, *population), found.interval
        widths = high - low, plain_bootstrap_width(metric, y, proba)
        own = rule.score_after - rule.score_before - truth
        records.append([found.gain - truth, own, low <= truth <= high, *widths])
    errors, own, covered, width, plain = np.transpose(records)
    # A fixed rule's luck on each sample has a known mean, and explains much of the noise.
    luck = np.array([gain(fixed, *draw(scenario, rows, rows + s)) for s in range(1, 10 * runs + 1)])
    errors -= np.polyfit(luck[:runs], errors, 1)[0] * (luck[:runs] - luck.mean())
    bias = f"{errors.mean():+.4f} ± {errors.std() / np.sqrt(runs):.4f}"
    figures = (
        f"{own.mean():+.4f}",
        bias,
        f"{covered.mean():.0%}",
        f"{width.sum() / plain.sum():.2f}",
    )
    return [scenario, f"{rows:,}", *figures]


def small_test_sets(rows: int, runs: int) -> list[object]:
    """Return how often `Rule.assess` covers each true figure, for a rule with two groups."""
    warnings.simplefilter("ignore")

    def labelled(count: int, seed: int) -> dict[str, np.ndarray]:
        y, proba = draw("two classes, F1", count, seed)
        return {"y": y, "proba": proba, "sensitive_features": np.arange(count) % 2}

    rule = fo.tune(**labelled(5000, 1), metric="f1")
    figures = [fo.at_least(name, 0.5) for name in ("recall", "precision", "f1")]
    figures.append(fo.parity("recall", 0.1, label=1))
    true, covered = rule.assess(**labelled(POPULATION, 0), constraints=figures), []
    values = [true.gain, *(check.value for check in true.constraints)]
    for seed in range(2, runs + 2):
        found = rule.assess(**labelled(rows, seed), constraints=figures)
        lows, highs = np.transpose([found.interval, *(c.interval for c in found.constraints)])
        covered.append((lows <= values) & (values <= highs))
    return [f"{rows:,}", *(f"{share:.0%}" for share in np.mean(covered, axis=0))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=150)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    runs, parallel = arguments.runs, Parallel(n_jobs=arguments.jobs, return_as="generator")
    print_table(
        ["test rows", "gain in F1", "recall", "precision", "F1", "gap in recall"],
        parallel(delayed(small_test_sets)(rows, runs) for rows in (30, 100, 300, 3000)),
    )
    tasks = (delayed(simulate)(*each, runs) for each in product(SCENARIOS, ROWS))
    print_table(
        ["scenario", "rows", "bias of the tuning gain", "bias of `assess`", "coverage", "width"],
        parallel(tasks),
    )


if __name__ == "__main__":
    main()
