"""Reproduce Figure 1(b) and (c) of the BEAM-F paper: three Gaussians, by skew and by separation."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import f1_score

import fracopt as fo
from benchmarks.common import print_table
from benchmarks.paper_table import svm
from benchmarks.peers import prior_reweighting
from benchmarks.splits import logistic

TRAIN_ROWS, TEST_ROWS, SEEDS = 7000, 30_000, 3
MIDDLE_SHARES = np.linspace(0.1, 0.9, 9)
SEPARATIONS = np.geomspace(0.1, 10, 9)
#: Okabe and Ito's colours, and a marker each.
STYLES = {
    "LR": ("#000000", "s"),
    "balanced LR": ("#E69F00", "^"),
    "CS-SVM": ("#CC79A7", "v"),
    "beam_f": ("#0072B2", "o"),
    "tune": ("#009E73", "x"),
}


def scores(seed: int, **shape: Any) -> list[float]:
    X, y = fo.datasets.make_three_gaussians(TRAIN_ROWS + TEST_ROWS, random_state=seed, **shape)
    (X, X_test), (y, y_test) = np.split(X, [TRAIN_ROWS]), np.split(y, [TRAIN_ROWS])
    tuned = fo.MetricTunedClassifier(logistic()).fit(X, y)
    proba, test = tuned.estimator_.predict_proba(X), tuned.estimator_.predict_proba(X_test)
    predictions = [
        test.argmax(axis=1),
        prior_reweighting(y, proba)(test),
        svm(C=1.0).fit(X, y).predict(X_test),
        fo.beam_f(y, proba).mixture.predict(test, random_state=0),
        tuned.predict(X_test),
    ]
    return [f1_score(y_test, predicted, average="macro") for predicted in predictions]


def panel(ax: Any, label: str, positions: np.ndarray, shapes: list[dict[str, Any]]) -> None:
    means = np.mean([[scores(seed, **shape) for shape in shapes] for seed in range(SEEDS)], axis=0)
    print_table([label, *STYLES], ([x, *row] for x, row in zip(positions, means, strict=True)))
    for (name, (colour, marker)), curve in zip(STYLES.items(), means.T, strict=True):
        ax.plot(positions, curve, color=colour, marker=marker, fillstyle="none", label=name)
    ax.set(xlabel=label, ylabel="test macro-F", xscale="log")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("docs/images/three-gaussians.png"))
    output = parser.parse_args().output
    warnings.filterwarnings("ignore", category=ConvergenceWarning)
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    priors = [{"priors": [(1 - p) / 2, p, (1 - p) / 2]} for p in MIDDLE_SHARES]
    skews = 2 * MIDDLE_SHARES / (1 - MIDDLE_SHARES)
    panel(left, "(b) skew: rows of the middle class per row of an outer one", skews, priors)
    panel(right, "(c) separation", SEPARATIONS, [{"separation": s} for s in SEPARATIONS])
    right.legend()
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main()
