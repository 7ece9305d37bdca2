"""How often a floor that `MetricTunedClassifier` was tuned for holds on the population."""

import argparse

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import fracopt as fo
from benchmarks.common import print_table

ROWS, POPULATION, FLOOR = 1000, 200_000, 0.9
#: The class shares, and how far each class but the first lies from it. The floor is on class 1.
DATA = {"two classes": ([0.8, 0.2], 2.0), "three classes": ([0.6, 0.3, 0.1], 2.2)}
MODELS = {
    "logistic regression": LogisticRegression(),
    "tree": DecisionTreeClassifier(min_samples_leaf=20, random_state=0),
}
CASES = [
    ("two classes", "logistic regression", "recall"),
    ("two classes", "logistic regression", "precision"),
    ("two classes", "tree", "recall"),
    ("two classes", "tree", "precision"),
    ("three classes", "logistic regression", "recall"),
]


def draw(data: str, rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    (shares, distance), rng = DATA[data], np.random.default_rng(seed)
    y = rng.choice(len(shares), rows, p=shares)
    return rng.normal(size=(rows, 5)) + distance * np.eye(5)[y] * (y > 0)[:, None], y


def count(data: str, model: str, quantity: str, runs: int) -> list[str]:
    (X_new, y_new), cells = draw(data, POPULATION, 0), []
    floor, figure = fo.at_least(quantity, FLOOR, label=1), fo.Metric(quantity, pos_label=1)
    for confidence in (None, 0.9):
        tuned = fo.MetricTunedClassifier(MODELS[model], constraints=[floor], confidence=confidence)
        held = []
        for seed in range(1, runs + 1):
            try:
                tuned.fit(*draw(data, ROWS, seed))
            except fo.UnmetConstraintsError:
                continue
            held.append(figure.score(y_new, tuned.predict(X_new)) >= FLOOR)
        cells.append(f"{sum(held)} of {len(held)}")
    return [data, model, quantity, *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    tasks = (delayed(count)(*case, arguments.runs) for case in CASES)
    print_table(
        ["data", "model", "floor on", "`confidence=None`", "default, 0.9"],
        Parallel(n_jobs=arguments.jobs, return_as="generator")(tasks),
    )


if __name__ == "__main__":
    main()
