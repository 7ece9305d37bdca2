"""Set `tune` beside other macro-F tuners: time on the same probabilities, and test score."""

from functools import partial
from importlib.metadata import version

import numpy as np

import fracopt as fo
from benchmarks import peers
from benchmarks.common import geometric_mean, print_machine, print_table, timed, warm_up
from benchmarks.splits import MODELS, Split, argument_parser, splits

TUNERS = {
    "tune": lambda y, proba: fo.tune(y, proba).predict,
    "cutoffs": peers.cutoffs,
    "xCOLUMNs": peers.xcolumns,
    "Powell": peers.powell,
}
#: A tuner is timed again, up to `REPEATS` times, if it takes less than this many seconds.
SHORT, REPEATS = 0.1, 7


def evaluate(model: str, split: Split) -> tuple[list[float], list[float]]:
    """Return the test scores of argmax and of each tuner, and the tuners' times."""
    proba, test = split.out_of_fold(MODELS[model]), split.test_proba(MODELS[model])
    predictions, times = [test.argmax(axis=1)], []
    for tuner in TUNERS.values():
        predict, seconds = timed(partial(tuner, split.y, proba))
        if seconds < SHORT:
            seconds = timed(partial(tuner, split.y, proba), REPEATS)[1]
        predictions.append(predict(test))
        times.append(seconds)
    n = test.shape[1]
    return [peers.macro_f1(peers.confusion(split.y_test, p, n)) for p in predictions], times


def main() -> None:
    arguments = argument_parser(__doc__).parse_args()
    print_machine()
    for package in ("optimal-classification-cutoffs", "xcolumns", "scipy"):
        print(package, version(package))
    warm_up()
    for tuner in TUNERS.values():
        tuner(*fo.datasets.make_probabilities())
    for model in MODELS:
        scores, times = {}, {}
        for name, each in splits(arguments):
            figures, seconds = zip(*map(partial(evaluate, model), each), strict=True)
            scores[name], times[name] = np.mean(figures, axis=0), np.mean(seconds, axis=0)
        print_table(
            [model, "argmax", *TUNERS, *(f"{tuner}, ms" for tuner in TUNERS)],
            ([name, *scores[name], *(f"{1e3 * t:.2f}" for t in times[name])] for name in scores),
        )
        mean = np.mean(list(scores.values()), axis=0)
        pairs = zip(["argmax", *TUNERS], mean, strict=True)
        print("mean test macro-F:", ", ".join(f"{name} {score:.4f}" for name, score in pairs))
        for column, peer in enumerate(list(TUNERS)[1:], 1):
            ratio = geometric_mean(t[column] / t[0] for t in times.values())
            print(f"{ratio:.1f} times as fast as {peer}")


if __name__ == "__main__":
    main()
