"""How often, by how much and why BEAM-F misses the proven optimum of macro-F.

Run ``python -m benchmarks.local_optima``.
"""

import argparse
import time
from typing import Any, NamedTuple

import numpy as np

import fracopt as fo
from benchmarks.common import print_machine, print_table

CLASSES = (2, 3, 4, 5)
POINTS = (2, 3, 4, 8, 16)
#: Dirichlet concentrations of a point's class probabilities: from nearly certain to nearly flat.
CONCENTRATIONS = (0.1, 0.3, 1.0, 3.0)
#: In a sparse distribution, each probability is zero with this chance.
SPARSITY = 0.25
#: The optimum is proven to the first, and a shortfall above the second is a miss.
TOL, MISS = 2e-5, 1e-4
LARGE_MISS = 0.01
#: A class whose F is below this share of its F at the optimum is as good as never predicted.
LOST = 1e-3
CAUSES = ("a class is lost", "too few steps", "a lower peak")
METHODS: dict[str, dict[str, Any]] = {
    "the default": {},
    "as published, 7 by 7 steps": {"as_published": True, "max_iter": 7, "inner_iter": 7},
}


class Run(NamedTuple):
    shortfall: float
    seconds: float
    cause: str


def distribution(seed: int) -> fo.DiscreteDistribution:
    """Draw a small distribution in which every class occurs. Odd seeds give sparse ones."""
    rng = np.random.default_rng(seed)
    n_classes, n_points = rng.choice(CLASSES), rng.choice(POINTS)
    while True:
        proba = rng.dirichlet(np.full(n_classes, rng.choice(CONCENTRATIONS)), n_points)
        proba *= rng.dirichlet(np.full(n_classes, 2.0))
        proba /= proba.sum(axis=1, keepdims=True)
        if seed % 2:
            proba = proba.round(3) * (rng.random(proba.shape) > SPARSITY)
        if proba.sum(axis=0).all() and proba.sum(axis=1).all():
            mass = rng.dirichlet(np.ones(n_points))
            return fo.DiscreteDistribution(mass, proba / proba.sum(axis=1, keepdims=True))


def runs(D: fo.DiscreteDistribution, names: list[str]) -> list[Run]:
    macro_f = fo.Metric("macro_f1").objective(D.supports)
    proof = fo.maximize(D.lift(macro_f), D.polytope, certify=True, tol=TOL)
    found = []
    for name in names:
        began = time.process_time()
        x = fo.beam_f(None, D.proba, sample_weight=D.mass, **METHODS[name]).x
        seconds, cause = time.process_time() - began, ""
        if macro_f(x) > proof.bound + 1e-9:
            raise RuntimeError(f"{name} beats the proven bound {proof.bound} on {D}.")
        # Measured from the bound, so a proof that did not close can only add misses.
        if (shortfall := proof.bound - macro_f(x)) > MISS:
            if (macro_f.ratios(x) < LOST * macro_f.ratios(D.confusion(proof.x))).any():
                cause = CAUSES[0]
            else:
                finished = fo.frank_wolfe(macro_f, D, x0=x)
                cause = CAUSES[1] if proof.bound - finished.value <= MISS else CAUSES[2]
        found.append(Run(shortfall, seconds, cause))
    return found


def sizes(group: list[Run]) -> list[Any]:
    shortfalls = np.array([run.shortfall for run in group])
    worst = f"{shortfalls.max(initial=0.0):.5f}"
    return [(shortfalls > MISS).sum(), (shortfalls > LARGE_MISS).sum(), worst]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="the number of distributions")
    parser.add_argument("--published", type=int, default=400, help="how many of them it runs on")
    parser.add_argument("--seed", type=int, default=200_000, help="that of the first")
    arguments = parser.parse_args()
    print_machine()
    results: dict[str, list[Run]] = {name: [] for name in METHODS}
    for index in range(arguments.count):
        names = list(METHODS)[: 2 if index < arguments.published else 1]
        for name, run in zip(names, runs(distribution(arguments.seed + index), names), strict=True):
            results[name].append(run)
    misses = [f"misses by over {MISS:g}", f"by over {LARGE_MISS:g}", "worst shortfall"]
    results = {name: group for name, group in results.items() if group}
    print_table(
        ["`beam_f`", "distributions", *misses, "mean CPU ms"],
        (
            [name, len(group), *sizes(group), f"{1e3 * np.mean([r.seconds for r in group]):.0f}"]
            for name, group in results.items()
        ),
    )
    print_table(
        ["`beam_f`", "cause", *misses],
        (
            [name, cause, *sizes(own)]
            for name, group in results.items()
            for cause in CAUSES
            if (own := [run for run in group if run.cause == cause])
        ),
    )


if __name__ == "__main__":
    main()
