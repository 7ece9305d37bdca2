"""How often, and by how much, BEAM-F misses the proven optimum of macro-F.

Run ``python -m benchmarks.local_optima``.
"""

import argparse
import time
from typing import Any

import numpy as np

import fracopt as fo
from benchmarks.common import print_machine, print_table

CLASSES = (2, 3, 4, 5)
POINTS = (4, 8, 16)
STARTS = (1, 2, 5, 10, 20)
#: Dirichlet concentrations of a point's class probabilities: from nearly certain to nearly flat.
CONCENTRATIONS = (0.3, 1.0, 3.0)
#: The optimum is proven to this, and each solver stops at it.
TOL = 1e-6
#: A shortfall above this is a miss: well clear of both tolerances.
MISS = 1e-5
#: A miss above this shows in a score reported to three decimals.
VISIBLE = 1e-3
#: Seconds for one proof. A distribution that needs more is counted and left out.
PROOF_LIMIT = 20.0


def distribution(seed: int) -> fo.DiscreteDistribution:
    """Draw a small distribution with imbalanced classes; the sizes cycle with the seed."""
    rng = np.random.default_rng(seed)
    n_classes = CLASSES[seed % len(CLASSES)]
    n_points = POINTS[seed // len(CLASSES) % len(POINTS)]
    proba = rng.dirichlet(np.full(n_classes, rng.choice(CONCENTRATIONS)), n_points)
    proba *= rng.dirichlet(np.full(n_classes, 2.0))
    return fo.DiscreteDistribution(
        rng.dirichlet(np.ones(n_points)), proba / proba.sum(axis=1, keepdims=True)
    )


def shortfalls(D: fo.DiscreteDistribution) -> dict[str, float] | None:
    """Return each method's shortfall, or None if the optimum was not proven in time."""
    macro_f = fo.Metric("macro_f1").objective(D.supports)
    proof = fo.branch_and_bound(D.lift(macro_f), D.polytope, tol=TOL, time_limit=PROOF_LIMIT)
    if proof.status is not fo.Status.OPTIMAL:
        return None
    oracle = fo.PluginOracle(D.proba, sample_weight=D.mass)
    points = {"argmax": D.confusion(D.proba.argmax(axis=1))}
    for n_starts in STARTS:
        name = f"`alternating_maximization`, {n_starts} start{'s' * (n_starts > 1)}"
        points[name] = fo.alternating_maximization(macro_f, oracle, n_starts=n_starts, tol=TOL).x
    beam = points["`beam_f`, 5 starts"] = fo.beam_f(None, D.proba, sample_weight=D.mass).x
    # What this mends was slow convergence; what it leaves is a local maximum.
    points["`beam_f`, then `frank_wolfe` from its point"] = fo.frank_wolfe(macro_f, D, x0=beam).x
    values = {name: macro_f(x) for name, x in points.items()}
    if max(values.values()) > proof.bound + TOL:
        raise RuntimeError(f"A method beats the proven bound {proof.bound} on {D}: {values}.")
    return {name: proof.value - value for name, value in values.items()}


def summary(name: str, gaps: np.ndarray) -> list[Any]:
    misses = gaps[gaps > MISS]
    return [
        name,
        f"{len(misses)} ({len(misses) / len(gaps):.1%})",
        int((gaps > VISIBLE).sum()),
        f"{np.median(misses):.4f}" if len(misses) else "-",
        f"{misses.max():.4f}" if len(misses) else "-",
        f"{np.maximum(gaps, 0).mean():.5f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=216, help="the number of distributions")
    count = parser.parse_args().count
    print_machine()
    start = time.perf_counter()
    measured = [(D.shape[0], shortfalls(D)) for D in map(distribution, range(count))]
    proven = [(n_classes, row) for n_classes, row in measured if row is not None]
    print(f"{len(proven)} of {count} optima proven to {TOL:g}; {time.perf_counter() - start:.0f} s")
    if not proven:
        return
    classes = np.array([n_classes for n_classes, _ in proven])
    gaps = {name: np.array([row[name] for _, row in proven]) for name in proven[0][1]}
    print_table(
        ["method", "misses", f"by over {VISIBLE:g}", "median miss", "worst miss", "mean shortfall"],
        (summary(name, each) for name, each in gaps.items()),
    )
    print_table(
        ["misses", *(f"{n} classes (of {(classes == n).sum()})" for n in CLASSES)],
        (
            [name, *(int((each[classes == n] > MISS).sum()) for n in CLASSES)]
            for name, each in gaps.items()
        ),
    )


if __name__ == "__main__":
    main()
