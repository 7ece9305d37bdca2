"""Time branch and bound beside SCIP, from an oracle alone, and as the number of ratios grows.

Run ``python -m benchmarks.certify``. Name a folder of JSON files to use your own problems.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fracopt as fo
from benchmarks.common import geometric_mean, print_machine, print_table, timed, warm_up
from benchmarks.problems import TOL, Problem, choose_engine, problems_in
from fracopt.core.arrays import Array
from tests import scip

#: Runs shorter than this many seconds are noisy, so each solver gets its best of `REPEATS`.
SHORT, REPEATS = 0.2, 3
TIGHTENING = {"propagating/obbt/freq": 1}
#: The first setting is as exact as we are, and always runs to the end. The others race it.
SCIP_SETTINGS: dict[str, dict[str, Any]] = {
    "exact tightening": {"settings": {**scip.EXACT, **TIGHTENING}},
    "tightening at 1e-8": {"settings": {**scip.EXACT, **TIGHTENING, "numerics/feastol": 1e-8}},
    "stock tightening": {"settings": TIGHTENING},
    "no heuristics": {"heuristics": False},
    "no NLP heuristics": {},
}
PARTS = ("scip", "oracle", "classes", "ratios", "compile")


class ScipTimes(NamedTuple):
    """SCIP's seconds on one problem. A run that proves nothing, or a wrong value, is the limit."""

    exact: float  # with the first setting
    best: float
    ranges: float  # the linear programs that its model needs first
    winner: str


def time_scip(problem: Problem, limit: float) -> ScipTimes:
    winner, so_far, seconds, ranges = "unfinished", [], limit, np.inf
    for name, options in SCIP_SETTINGS.items():
        for _ in range(REPEATS):
            run = scip.solve(
                problem.f, problem.polytope, sense=problem.sense, time_limit=seconds, **options
            )
            ranges = min(ranges, run.range_seconds)
            # Both the stated optimum and SCIP's value may be off by the tolerance.
            right = run.proven and abs(run.value - problem.optimum) <= 2 * TOL
            if right and run.seconds < seconds:
                winner, seconds = name, run.seconds
            if run.seconds > SHORT:
                break
        so_far.append(seconds)
    return ScipTimes(so_far[0], seconds, ranges, winner)


def beside_scip(problems: list[Problem], limit: float) -> None:
    races: list[tuple[float, ScipTimes]] = []
    proven: list[bool] = []

    def rows() -> Iterator[list[Any]]:
        for problem in problems:
            solve = partial(problem.solve, problem.polytope)
            result, ours = timed(solve)
            if ours <= SHORT:
                ours = min(ours, timed(solve, REPEATS - 1)[1])
            peer = time_scip(problem, limit)
            races.append((ours, peer))
            proven.append(problem.is_proven_by(result))
            times = [f"{1000 * value:.1f}" for value in (ours, peer.ranges, peer.exact, peer.best)]
            counts = [len(result.history), result.n_oracle_calls]
            speed_up = (peer.best + peer.ranges) / ours
            yield [problem.name, proven[-1], *counts, *times, peer.winner, speed_up]

    header = ["problem", "proven", "nodes", "LPs", "ms", "SCIP's ranges", "SCIP exact", "SCIP best"]
    print_table([*header, "best setting", "speed-up"], rows())
    best = [(peer.best + peer.ranges) / ours for ours, peer in races]
    speed_ups = {
        "exact tightening": [(peer.exact + peer.ranges) / ours for ours, peer in races],
        "best setting per problem": best,
        "the same, given its ranges": [peer.best / ours for ours, peer in races],
    }
    print_table(
        ["SCIP", "geometric mean of speed-ups", "least", "problems where we are slower"],
        (
            [label, geometric_mean(ratios), min(ratios), sum(ratio < 1 for ratio in ratios)]
            for label, ratios in speed_ups.items()
        ),
    )
    total = sum(ours for ours, _ in races)
    print(f"{sum(proven)} of {len(proven)} are proven to {TOL:g}, in {total:.2f} s.")


def best_classifier(shape: tuple[int, ...], direction: Array) -> Array:
    """The oracle of a discrete distribution: each point goes to the class that gains most."""
    return np.eye(shape[1])[direction.reshape(shape).argmax(axis=1)].ravel()


def from_the_oracle(problems: list[Problem]) -> None:
    rows = []
    for problem in problems:
        if problem.distribution is not None:
            oracle = partial(best_classifier, np.shape(problem.distribution["eta"]))
            result, seconds = timed(partial(problem.solve, oracle))
            proven = problem.is_proven_by(result)
            rows.append((problem.name, proven, len(result.history), result.n_oracle_calls, seconds))
    print_table(["problem", "proven", "nodes", "oracle calls", "seconds"], rows)


def probabilities(n_classes: int, sharpness: float, n_rows: int = 10_000) -> Array:
    """A softmax of Gaussian scores, with class priors that fall from 20 to 1."""
    scores = np.random.default_rng(0).normal(scale=sharpness, size=(n_rows, n_classes))
    odds = np.exp(scores) * np.geomspace(20, 1, n_classes)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def by_classes(limit: float) -> None:
    warm_up()

    def rows() -> Iterator[list[Any]]:
        for model, sharpness in {"weak": 0.7, "fair": 1.5, "strong": 3.0}.items():
            for n_classes in (6, 10, 15, 20, 25, 30):
                proba = probabilities(n_classes, sharpness)
                result, seconds = timed(partial(fo.ceiling, proba, tol=1e-3, time_limit=limit))
                closed = result.status is fo.Status.OPTIMAL
                gap = f"{result.gap:.1e}"
                yield [model, n_classes, result.value, gap, result.n_oracle_calls, seconds]
                if not closed:
                    break

    print_table(["model", "classes", "macro-F", "gap", "oracle calls", "seconds"], rows())


def by_ratios(limit: float, n: int = 50, m: int = 20) -> None:
    def rows() -> Iterator[list[Any]]:
        for p in (5, 10, 20, 30, 40, 50):
            rng = np.random.default_rng(p)
            f = fo.SumOfRatios(*rng.random((2, p, n)), *rng.uniform(0.2, 1, (2, p)))
            polytope = fo.Polytope(rng.random((m, n)), np.ones(m), lower=0)
            result, seconds = timed(
                partial(fo.branch_and_bound, f, polytope, tol=TOL, time_limit=limit)
            )
            yield [p, result.value, f"{result.gap:.1e}", len(result.history), seconds]

    print_table(["ratios", "value", "gap", "nodes", "seconds"], rows())


def first_calls() -> None:
    """Time `compile_proofs` in two new processes, of which the first finds an empty cache."""
    code = (
        "import time, fracopt as fo; start = time.process_time(); fo.compile_proofs();"
        "print(f'{time.process_time() - start:.1f}')"
    )
    with tempfile.TemporaryDirectory() as cache:
        run = partial(
            subprocess.check_output, env=os.environ | {"NUMBA_CACHE_DIR": cache}, text=True
        )
        rows = [[step, run([sys.executable, "-c", code]).strip()] for step in ("compile", "load")]
    print_table(["the kernel", "CPU seconds"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scip-limit", type=float, default=10.0, help="seconds per SCIP run")
    parser.add_argument("--limit", type=float, default=5.0, help="seconds per ceiling")
    parser.add_argument("--highs", action="store_true", help="do without the compiled kernel")
    arguments = parser.parse_args()
    choose_engine(arguments.highs)
    problems, start = problems_in(arguments.folder), time.perf_counter()
    print_machine()
    # Imports are not timed. An optimum that is no vertex loads the line search too.
    hump = fo.SumOfRatios([[1], [-1]], [[1], [-1]], a0=[0, 1], b0=[1, 2])
    fo.maximize(hump, fo.Polytope(lower=[0], upper=[1]), certify=True)
    if "scip" in arguments.parts:
        beside_scip(problems, arguments.scip_limit)
    if "oracle" in arguments.parts:
        from_the_oracle(problems)
    if "classes" in arguments.parts:
        by_classes(arguments.limit)
    if "ratios" in arguments.parts:
        by_ratios(12 * arguments.limit)
    if "compile" in arguments.parts:
        first_calls()
    print(f"The run took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
