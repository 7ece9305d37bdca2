"""Tune one metric of each kind, beside argmax, prior reweighting and Powell search."""

from collections.abc import Callable

import numpy as np

import fracopt as fo
from benchmarks import peers
from benchmarks.common import print_table
from benchmarks.splits import MODELS, Split, argument_parser, splits

METHODS = ("argmax", "prior reweighting", "Powell", "tune")


def recalls(counts: np.ndarray) -> np.ndarray:
    rows = counts.sum(axis=1)
    return counts.diagonal()[rows > 0] / rows[rows > 0]


def kappa(counts: np.ndarray) -> float:
    shares = counts / counts.sum()
    chance = shares.sum(axis=0) @ shares.sum(axis=1)
    return float((shares.trace() - chance) / (1 - chance))


def min_f1(counts: np.ndarray) -> float:
    sizes = np.maximum(counts.sum(axis=0) + counts.sum(axis=1), 1)
    return float(np.min(2 * counts.diagonal() / sizes))


def matthews(counts: np.ndarray) -> float:
    shares = counts / counts.sum()
    rows, columns = shares.sum(axis=1), shares.sum(axis=0)
    spread = (1 - rows @ rows) * (1 - columns @ columns)
    return float((shares.trace() - rows @ columns) / np.sqrt(spread)) if spread > 1e-15 else 0.0


#: Each kind's metric: its name in the catalogue, and a formula of our own to score all methods by.
KINDS: dict[str, tuple[str, Callable[[np.ndarray], float]]] = {
    "linear": ("balanced_accuracy", lambda counts: float(recalls(counts).mean())),
    "one ratio": ("cohen_kappa", kappa),
    "sum of ratios": ("macro_f1", peers.macro_f1),
    "concave": ("g_mean", lambda c: float(recalls(c).prod() ** (1 / len(recalls(c))))),
    "minimum of ratios": ("min_f1", min_f1),
    "general": ("matthews_corrcoef", matthews),
}


def evaluate(split: Split, model: str, metric: str, score: peers.Score) -> list[list[float]]:
    """Return each method's tuning scores, then its test scores."""
    y, proba, test = split.y, split.out_of_fold(MODELS[model]), split.test_proba(MODELS[model])
    n = proba.shape[1]
    predictors = [
        peers.weighted_argmax(np.ones(n)),
        peers.prior_reweighting(y, proba),
        peers.powell(y, proba, score),
        fo.tune(y, proba, metric).predict,
    ]
    return [
        [score(peers.confusion(truth, predict(rows), n)) for predict in predictors]
        for truth, rows in [(y, proba), (split.y_test, test)]
    ]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--model", choices=MODELS, default="logistic regression")
    arguments = parser.parse_args()
    figures: dict[str, list[list[list[float]]]] = {kind: [] for kind in KINDS}
    for _, each in splits(arguments):
        for kind, (metric, score) in KINDS.items():
            figures[kind] += [evaluate(split, arguments.model, metric, score) for split in each]
    means = {kind: np.mean(runs, axis=0) for kind, runs in figures.items()}
    print_table(
        ["tuning / test", "metric", *METHODS],
        (
            [kind, KINDS[kind][0], *(f"{tuning:.3f} / {test:.3f}" for tuning, test in mean.T)]
            for kind, mean in means.items()
        ),
    )
    for kind, (_, test) in means.items():
        lead = test[-1] - test[:-1].max()
        print(f"{kind}: {lead:+.4f} from the best other on the test rows")


if __name__ == "__main__":
    main()
