"""SPADE and STAMP against logistic regression with a tuned threshold, and against SGDClassifier.

Run ``python -m benchmarks.streaming FOLDER``; docs/benchmarks/streaming.md describes the method.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import roc_curve
from sklearn.model_selection import StratifiedKFold, cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fracopt as fo
from benchmarks.common import data_sets, print_machine, print_table, timed
from fracopt.streaming.batch import BATCH_RADIUS
from fracopt.streaming.hinge import HingeSolver, Standardized

#: A class needs this many rows for its test score to mean something.
MIN_ROWS = 200
SEEDS = range(3)
CHECKPOINTS = [100, 300, 1_000, 3_000, 10_000, 30_000, 100_000]
TIMING_ROUNDS = 7

#: Each metric, from the two recalls and the share of positives, with the learner that suits it.
METRICS: dict[str, tuple[Callable[[Any, Any, float], Any], Any]] = {
    "F1": (lambda P, N, p: 2 * p * P / (p + p * P + (1 - p) * (1 - N)), fo.STAMP),
    "Minimum recall": (lambda P, N, p: np.minimum(P, N), fo.SPADE),
}


@dataclass(frozen=True)
class Task:
    name: str
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def score(self, metric: str, predicted: np.ndarray) -> float:
        y = self.y_test
        return float(METRICS[metric][0](predicted[y].mean(), 1 - predicted[~y].mean(), y.mean()))


def tasks(folder: Path) -> Iterator[Task]:
    """Set the two rarest sizeable classes of each data set against the rest."""
    for name, X, y in data_sets(folder):
        X, X_test, train, test = train_test_split(X, y, test_size=0.3, random_state=0, stratify=y)
        counts = np.bincount(y)
        for label in [k for k in np.argsort(counts, kind="stable") if counts[k] >= MIN_ROWS][:2]:
            yield Task(f"{name}, class {label}", X, train == label, X_test, test == label)


def tuned_logistic(task: Task) -> dict[str, float]:
    """Score logistic regression, at the best threshold on its out-of-fold scores."""
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    held_out = cross_val_predict(model, task.X, task.y, cv=folds, method="decision_function")
    false_rate, P, cuts = roc_curve(task.y, held_out, drop_intermediate=False)
    scores = model.fit(task.X, task.y).decision_function(task.X_test)
    return {
        name: task.score(name, scores >= cuts[formula(P, 1 - false_rate, task.y.mean()).argmax()])
        for name, (formula, _) in METRICS.items()
    }


def sgd(task: Task, balanced: bool, seed: int) -> SGDClassifier:
    share = task.y.mean()  # partial_fit does not accept class_weight="balanced"
    weights = {False: 0.5 / (1 - share), True: 0.5 / share} if balanced else None
    return SGDClassifier(class_weight=weights, random_state=seed)


def compare_scores(all_tasks: list[Task]) -> dict[str, float]:
    """Print a table for each metric, and return the mean scores of logistic regression."""
    rows: dict[str, list[list[Any]]] = {metric: [] for metric in METRICS}
    for task in all_tasks:
        reference = tuned_logistic(task)
        peers = [
            make_pipeline(StandardScaler(), sgd(task, balanced, 0))
            .fit(task.X, task.y)
            .predict(task.X_test)
            for balanced in (False, True)
        ]
        for metric, (_, learner) in METRICS.items():
            fitted = [learner(random_state=seed).fit(task.X, task.y) for seed in SEEDS]
            own = np.mean([task.score(metric, model.predict(task.X_test)) for model in fitted])
            others = [reference[metric], *(task.score(metric, peer) for peer in peers)]
            rows[metric].append([task.name, f"{task.y.mean():.1%}", own, *others])

    references = {}
    for metric, (_, learner) in METRICS.items():
        name = learner.__name__
        means = np.mean([row[2:] for row in rows[metric]], axis=0)
        header = [metric, "positives", name, "tuned logistic", "SGD", "balanced SGD"]
        print_table(header, [*rows[metric], ["**mean**", "", *means]])
        references[metric] = float(means[1])
    return references


def learning_curves(all_tasks: list[Task]) -> dict[str, dict[str, np.ndarray]]:
    """Return each method's mean test score at each checkpoint, by metric."""
    curves: dict[str, dict[str, np.ndarray]] = {metric: {} for metric in METRICS}
    for task in all_tasks:
        rng = np.random.default_rng(0)
        passes = CHECKPOINTS[-1] // len(task.y) + 1
        stream = np.concatenate([rng.permutation(len(task.y)) for _ in range(passes)])
        scaler = StandardScaler().fit(task.X)
        raw, scaled = (task.X, task.X_test), tuple(map(scaler.transform, (task.X, task.X_test)))
        entrants = [(cls.__name__, cls(), raw, [metric]) for metric, (_, cls) in METRICS.items()]
        entrants += [
            ("SGD", sgd(task, False, 0), scaled, list(METRICS)),
            ("balanced SGD", sgd(task, True, 0), scaled, list(METRICS)),
        ]
        for name, model, (X, X_test), metrics in entrants:
            for k, rows in enumerate(np.split(stream, CHECKPOINTS)[:-1]):
                model.partial_fit(X[rows], task.y[rows], classes=[False, True])
                predicted = model.predict(X_test)
                for metric in metrics:
                    curve = curves[metric].setdefault(name, np.zeros(len(CHECKPOINTS)))
                    curve[k] += task.score(metric, predicted) / len(all_tasks)
    for metric, methods in curves.items():
        header = [f"{metric}, by points seen", *(f"{n:,}" for n in CHECKPOINTS)]
        print_table(header, [[name, *curve] for name, curve in methods.items()])
    return curves


def plot(
    curves: dict[str, dict[str, np.ndarray]], references: dict[str, float], path: Path
) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for axes, (metric, methods) in zip(figure.subplots(1, 2), curves.items(), strict=True):
        for (name, curve), marker in zip(methods.items(), "os^", strict=True):
            axes.semilogx(CHECKPOINTS, curve, marker=marker, markersize=4, label=name)
        axes.axhline(references[metric], color="0.3", linestyle="--", label="tuned logistic")
        axes.set(title=metric, xlabel="points seen", ylabel="mean test score")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize="small")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def generated_sets() -> Iterator[tuple[str, Any, np.ndarray]]:
    rng = np.random.default_rng(0)

    def labelled(name: str, X: Any) -> tuple[str, Any, np.ndarray]:
        scores = X @ rng.normal(size=X.shape[1])
        scores += rng.normal(scale=scores.std() / 2, size=len(scores))
        return name, X, scores > np.quantile(scores, 0.9)

    yield labelled("dense, 500,000 x 50", rng.normal(size=(500_000, 50)))
    n, width, per_row = 200_000, 1_000_000, 50
    for name, columns in [
        ("uniform", rng.integers(width, size=n * per_row)),
        ("Zipf", width ** rng.random(n * per_row)),
    ]:
        starts = np.arange(n + 1, dtype=np.int32) * per_row
        X = sparse.csr_array(
            (rng.random(n * per_row), columns.astype(np.int32), starts), (n, width)
        )
        X.sum_duplicates()
        yield labelled(f"sparse, 200,000 x 1,000,000, {name} columns", X)


def compare_times() -> None:
    def one_pass(learner: Any, X: Any, y: np.ndarray) -> Any:
        model = learner().partial_fit(X, y, classes=[False, True])
        return model.coef_, model.intercept_  # ours are computed on demand, so ask for them

    rows, in_order = [], partial(SGDClassifier, shuffle=False)
    for name, X, y in generated_sets():
        runs = [partial(one_pass, cls, X, y) for cls in (in_order, fo.SPADE, fo.STAMP)]
        # Taking turns exposes all three to the same load on the machine.
        peer, *own = np.min([[timed(run)[1] for run in runs] for _ in range(TIMING_ROUNDS)], axis=0)
        rows.append([name, peer, *(f"{seconds:.3f} ({seconds / peer:.2f}x)" for seconds in own)])
    print_table(["One pass, seconds", "SGDClassifier", "SPADE", "STAMP"], rows)


def hinge_by_cvxpy(Z: np.ndarray, signs: np.ndarray, costs: np.ndarray) -> float:
    w, bias = cp.Variable(Z.shape[1]), cp.Variable()
    loss = costs @ cp.pos(1 - cp.multiply(signs, Z @ w + bias))
    return cp.Problem(cp.Minimize(loss), [cp.norm(w) <= BATCH_RADIUS]).solve(cp.CLARABEL)


def hinge_by_multipliers(Z: Standardized, signs: np.ndarray, costs: np.ndarray) -> float:
    w, bias = HingeSolver(Z, signs, BATCH_RADIUS).solve(costs)
    return float(costs @ np.maximum(1 - signs * (Z.times(w) + bias), 0))


def compare_hinge_solvers() -> None:
    """Solve one weighted problem of batch STAMP, with its own solver and with cvxpy."""
    rng, rows = np.random.default_rng(0), []
    for n, width in [(1_000, 10), (20_000, 20), (4_000, 256)]:
        y = rng.random(n) < 0.1
        X = rng.normal(size=(n, width)) + np.outer(y, np.arange(width) < 5)
        Z, signs, costs = Standardized(X), 2.0 * y - 1, 0.5 / np.bincount(y)[y.astype(int)]
        own, seconds = timed(partial(hinge_by_multipliers, Z, signs, costs))
        least, peer = timed(partial(hinge_by_cvxpy, Z.block * Z.scale, signs, costs))
        rows.append([f"{n:,} x {width}", seconds, peer, f"{own - least:.0e}"])
    print_table(["One hinge problem, seconds", "fracopt", "cvxpy", "excess loss"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the data sets, as .npz files")
    parser.add_argument("--plot", type=Path, default=Path("docs/images/streaming.png"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # SGDClassifier runs with its defaults

    print_machine()
    all_tasks = list(tasks(arguments.folder))
    references = compare_scores(all_tasks)
    plot(learning_curves(all_tasks), references, arguments.plot)
    compare_times()
    compare_hinge_solvers()


if __name__ == "__main__":
    main()
