"""Time proofs in integer variables beside SCIP, and compare the gaps left on large assortments."""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

import fracopt as fo
from benchmarks.common import print_machine, print_table, timed
from benchmarks.models import TOL, Sizes, beside_scip
from benchmarks.problems import choose_engine
from tests import models

SIZES: Sizes = {
    models.assortment: [(2, 20), (3, 40), (5, 80)],
    models.batches: [(2, 6), (4, 12), (6, 20)],
    models.fixed_costs: [(2, 8), (3, 15), (5, 25)],
}
MINUTE = 60


def ten_segments(first_seed: int) -> None:
    rows = []
    for seed in range(first_seed, first_seed + 5):
        problem = models.assortment(10, 200, seed).problem
        result, seconds = timed(
            partial(fo.solve, problem, certify=True, tol=TOL, time_limit=MINUTE)
        )
        rows.append(
            [seed, result.status.name, seconds, f"{1 - fo.solve(problem).value / result.value:.3%}"]
        )
    print_table(
        ["10 segments, 200 products: seed", "status", "seconds", "default falls short"], rows
    )


def gaps(seed: int) -> Iterator[list[Any]]:
    for size in (20, 200), (50, 500):
        instance = models.assortment(*size, seed)
        ours = fo.solve(instance.problem, certify=True, tol=TOL, time_limit=MINUTE)
        runs = [models.by_scip(instance, tighten=t, seconds=MINUTE) for t in (False, True)]
        peer = min(runs, key=lambda run: run.bound - run.value)
        yield [
            size,
            ours.value,
            f"{ours.gap / ours.value:.2%}",
            peer.value,
            f"{peer.bound / peer.value - 1:.2%}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["scip", "ten", "gaps"])
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--limit", type=float, default=10, help="seconds for each run of SCIP")
    parser.add_argument("--highs", action="store_true", help="do without the compiled kernel")
    arguments = parser.parse_args()
    choose_engine(arguments.highs)
    print_machine()
    fo.solve(models.assortment(2, 10, 0).problem, certify=True)  # so that times are warm
    if "scip" in arguments.parts:
        beside_scip(SIZES, arguments.first_seed, arguments.limit)
    if "ten" in arguments.parts:
        ten_segments(arguments.first_seed)
    if "gaps" in arguments.parts:
        header = ["segments, products", "value", "gap", "SCIP's value", "SCIP's gap"]
        print_table(header, gaps(arguments.first_seed))


if __name__ == "__main__":
    main()
