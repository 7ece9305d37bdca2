"""Hold a rare class's recall to 0.9: what it costs in macro-F, and how often it holds on test."""

import numpy as np

import fracopt as fo
from benchmarks import peers
from benchmarks.common import print_table
from benchmarks.splits import MODELS, Split, argument_parser, splits

FLOOR, CONFIDENCE = 0.9, 0.95
#: The floor is on the rarest class with this many tuning rows. Under 34, no count can show a
#: recall of 0.9 with our margin.
LEAST_ROWS = 50
METHODS = ("one weight", "tune", "tune with margin")


def raise_one_weight(y: np.ndarray, proba: np.ndarray, label: int) -> peers.Predictor:
    """Give `label` the least weight with which its recall reaches the floor."""
    own = np.maximum(proba[y == label], np.finfo(float).tiny)
    needed = np.sort(np.delete(own, label, axis=1).max(axis=1) / own[:, label])
    weights = np.ones(proba.shape[1])
    weights[label] = max(1.0, needed[int(np.ceil(FLOOR * len(own) - 1e-9)) - 1] * (1 + 1e-9))
    return peers.weighted_argmax(weights)


def evaluate(split: Split, model: str) -> list[list[float]]:
    """Return each method's tuning macro-F, test macro-F, test recall, and whether that holds."""
    y, proba, test = split.y, split.out_of_fold(MODELS[model]), split.test_proba(MODELS[model])
    sizes, n = np.bincount(y), proba.shape[1]
    label = int(np.where(sizes >= LEAST_ROWS, sizes, np.inf).argmin())
    floors = [fo.at_least("recall", FLOOR, label=label, confidence=c) for c in (None, CONFIDENCE)]
    rules = [fo.tune(y, proba, constraints=[floor]).predict for floor in floors]
    rows = []
    for predict in [raise_one_weight(y, proba, label), *rules]:
        tuning = peers.confusion(y, predict(proba), n)
        counts = peers.confusion(split.y_test, predict(test), n)
        recall = counts[label, label] / counts[label].sum()
        rows.append([peers.macro_f1(tuning), peers.macro_f1(counts), recall, recall >= FLOOR])
    return rows


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--model", choices=MODELS, default="logistic regression")
    arguments = parser.parse_args()
    runs = {name: [evaluate(s, arguments.model) for s in each] for name, each in splits(arguments)}
    print_table(
        ["test macro-F", *METHODS], ([name, *np.mean(r, axis=0)[:, 1]] for name, r in runs.items())
    )
    every = np.concatenate(list(runs.values()))
    mean, held = every.mean(axis=0), every[:, :, 3].sum(axis=0)
    print_table(
        ["mean", "tuning macro-F", "test macro-F", "test recall", "floor holds on test"],
        ([m, *mean[i, :3], f"{held[i]:.0f} of {len(every)}"] for i, m in enumerate(METHODS)),
    )


if __name__ == "__main__":
    main()
