"""Time `solve` beside SCIP, count how often the default call is right, and try large models."""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any, TypeAlias

import fracopt as fo
from benchmarks.common import geometric_mean, print_machine, print_table, timed
from tests import models

TOL = 1e-5
Sizes: TypeAlias = dict[Any, list[tuple[int, int]]]
SIZES: Sizes = {
    models.efficiency: [(3, 4), (5, 4)],
    models.fair_efficiency: [(3, 4), (4, 6)],
    models.portfolio: [(2, 10), (3, 15)],
    models.portfolio_with_fee: [(2, 10), (3, 15)],
    models.coverage: [(5, 3), (10, 5)],
    models.power_control: [(4, 20), (5, 20)],
    models.unit_cost: [(3, 3), (4, 5)],
}
LARGE: dict[Any, tuple[int, int]] = {
    models.efficiency: (50, 10),
    models.portfolio_with_fee: (50, 500),
    models.coverage: (50, 500),
    models.power_control: (50, 30),
    models.unit_cost: (50, 10),
}


def beside_scip(sizes_of: Sizes, first_seed: int, limit: float) -> None:
    shortfalls: list[float] = []
    speed_ups: list[float] = []
    agreed: list[bool] = []

    def rows() -> Iterator[list[Any]]:
        for family, sizes in sizes_of.items():
            for size in sizes:
                for seed in (first_seed, first_seed + 1):
                    instance = family(*size, seed)
                    solve = partial(fo.solve, instance.problem, certify=True, tol=TOL)
                    result, ours = timed(solve)
                    peer = models.by_scip(instance, tighten=True, seconds=limit)
                    other = models.by_scip(instance, seconds=peer.seconds)
                    peer = other if other.proven else peer
                    low, high = sorted([peer.value, peer.bound])
                    within = low - 2 * TOL <= result.value <= high + 2 * TOL
                    agreed.append(within and result.status is fo.Status.OPTIMAL)
                    speed_ups.append(peer.seconds / ours)
                    name = f"{family.__name__}{(*size, seed)}"
                    quick, seconds = timed(partial(fo.solve, instance.problem))
                    shortfalls.append(abs(quick.value / result.value - 1))
                    yield [
                        name,
                        agreed[-1],
                        ours,
                        peer.seconds,
                        peer.proven,
                        speed_ups[-1],
                        seconds,
                    ]

    print_table(
        ["instance", "proven", "seconds", "SCIP", "SCIP proved", "speed-up", "default"], rows()
    )
    print(f"Speed-up over SCIP, geometric mean: {geometric_mean(speed_ups):.1f}")
    print(f"The default call falls short of the optimum by at most {max(shortfalls):.3%}.")


def default_calls(first_seed: int, count: int) -> None:
    shares = []
    for family, sizes in SIZES.items():
        reached = 0
        for seed in range(first_seed, first_seed + count):
            problem = family(*sizes[seed % 2], seed).problem
            proof = fo.solve(problem, certify=True, tol=TOL)
            reached += abs(fo.solve(problem).value - proof.bound) <= 2 * TOL
        shares.append([family.__name__, f"{reached} of {count}"])
    print_table(["family", "default call is optimal"], shares)


def large_models(seed: int) -> None:
    rows = []
    for family, size in LARGE.items():
        result, seconds = timed(partial(fo.solve, family(*size, seed).problem))
        rows.append([family.__name__, result.x.size, result.status.name, result.value, seconds])
    print_table(["50 ratios", "variables", "status", "value", "seconds"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["scip", "default", "large"])
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--count", type=int, default=30, help="instances of each family")
    parser.add_argument("--limit", type=float, default=10, help="seconds for each run of SCIP")
    arguments = parser.parse_args()
    print_machine()
    fo.solve(models.efficiency(2, 2, 0).problem, certify=True)  # so that times are warm
    if "scip" in arguments.parts:
        beside_scip(SIZES, arguments.first_seed, arguments.limit)
    if "default" in arguments.parts:
        default_calls(arguments.first_seed, arguments.count)
    if "large" in arguments.parts:
        large_models(arguments.first_seed)


if __name__ == "__main__":
    main()
