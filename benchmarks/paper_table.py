"""Reproduce Tables II and III of the BEAM-F paper: test macro-F and training times."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import fracopt as fo
from benchmarks.common import print_machine, print_table, timed
from benchmarks.peers import prior_reweighting
from benchmarks.splits import FOLDS, Split, argument_parser, logistic, splits

#: The BEAM-F column of the paper's Table II.
PAPER = {
    "connect-4": 0.570,
    "covtype-20k": 0.565,
    "dna": 0.945,
    "nursery": 0.901,
    "poker": 0.096,
    "shuttle": 0.460,
    "usps": 0.948,
}
LOGISTIC_CS = (0.01, 0.1, 1.0, 10.0, 100.0)
#: The SVM's training time grows about in proportion to C.
SVM_CS = (0.01, 0.1, 1.0)
METHODS = ("LR", "balanced LR", "CS-SVM", "beam_f", "tune", "tune, class-weighted LR")

macro_f = partial(f1_score, average="macro")


def svm(C: float) -> Any:
    """Crammer and Singer's SVM, at LIBLINEAR's own default tolerance."""
    model = LinearSVC(C=C, multi_class="crammer_singer", tol=0.1, random_state=0)
    scaler = make_column_transformer((StandardScaler(), not_binary), remainder="passthrough")
    return make_pipeline(scaler, model)


def not_binary(X: np.ndarray) -> np.ndarray:
    """Standardizing one-hot columns would make them dense, and LIBLINEAR ten times slower."""
    return ~np.isin(X, (0, 1)).all(axis=0)


def best_logistic(split: Split, decide: Callable[[np.ndarray], Any], **options: Any) -> Any:
    """Return the logistic regression whose out-of-fold decisions score best."""
    models = [logistic(C, **options) for C in LOGISTIC_CS]
    return max(models, key=lambda model: macro_f(split.y, decide(split.out_of_fold(model))))


def evaluate(split: Split) -> tuple[list[float], list[float]]:
    """Return each method's test macro-F, and the training times of beam_f, tune and the SVM."""
    X, y = split.X, split.y

    def balanced(proba: np.ndarray) -> np.ndarray:
        return prior_reweighting(y, proba)(proba)

    def tuned(proba: np.ndarray) -> np.ndarray:
        return fo.tune(y, proba).predict(proba)

    plain = split.test_proba(best_logistic(split, lambda proba: proba.argmax(axis=1)))
    to_balance = split.test_proba(best_logistic(split, balanced))
    machine = max(map(svm, SVM_CS), key=lambda m: macro_f(y, split.out_of_fold(m, "predict")))
    base = best_logistic(split, tuned)
    weighted = best_logistic(split, tuned, class_weight="balanced")

    _, svm_time = timed(lambda: machine.fit(X, y))
    # As in the paper, beam_f works on the rows that the model was trained on.
    paper, beam_time = timed(lambda: fo.beam_f(y, base.fit(X, y).predict_proba(X)))
    ours, tune_time = timed(lambda: fo.MetricTunedClassifier(base, cv=FOLDS).fit(X, y))
    predictions = [
        plain.argmax(axis=1),
        balanced(to_balance),
        machine.predict(split.X_test),
        paper.mixture.predict(base.predict_proba(split.X_test), random_state=0),
        ours.predict(split.X_test),
        fo.tune(y, split.out_of_fold(weighted)).predict(split.test_proba(weighted)),
    ]
    return [macro_f(split.y_test, p) for p in predictions], [beam_time, tune_time, svm_time]


def main() -> None:
    arguments = argument_parser(__doc__).parse_args()
    print_machine()
    fo.beam_f(*fo.datasets.make_probabilities())  # compile before anything is timed
    scores, errors, times = {}, {}, {}
    for name, each in splits(arguments):
        figures, seconds = map(np.array, zip(*map(evaluate, each), strict=True))
        scores[name], times[name] = figures.mean(axis=0), seconds.mean(axis=0)
        errors[name] = figures[:, METHODS.index("tune")].std() / max(len(each) - 1, 1) ** 0.5
    mean = dict(zip(METHODS, np.mean(list(scores.values()), axis=0), strict=True))
    rows = [[name, *scores[name], errors[name], PAPER.get(name, "-")] for name in scores]
    header = ["test macro-F", *METHODS, "standard error of tune", "paper's BEAM-F"]
    print_table(header, [*rows, ["mean", *mean.values(), "", ""]])
    print_table(
        ["training seconds", "LR and beam_f", "LR on 3 folds and tune", "CS-SVM"],
        ([name, *(f"{t:.2f}" for t in seconds)] for name, seconds in times.items()),
    )
    leads = [scores[name][METHODS.index("tune")] - PAPER[name] for name in scores if name in PAPER]
    lead, gain = min(leads, default=np.nan), mean["tune"] - mean["LR"]
    change = mean["tune, class-weighted LR"] - mean["tune"]
    print(f"tune's worst row is {lead:+.3f} from the paper's")
    print(f"tune's mean is {gain:+.3f} from LR's")
    print(f"class weights change it by {change:+.3f}")


if __name__ == "__main__":
    main()
