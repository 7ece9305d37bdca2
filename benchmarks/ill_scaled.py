"""Solve badly scaled problems whose answers are known, and count false claims and proofs."""

import argparse
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from benchmarks.common import print_machine, print_table
from benchmarks.problems import choose_engine
from tests.ill_scaled import SETS, outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--first-seed", type=int, default=100_000)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--highs", action="store_true", help="prove sums without the kernel")
    arguments = parser.parse_args()
    choose_engine(arguments.highs)
    print_machine()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    counts: Counter[tuple[str, str]] = Counter()
    start = time.perf_counter()
    with ProcessPoolExecutor(arguments.jobs, None, choose_engine, [arguments.highs]) as workers:
        found = workers.map(outcome, seeds, chunksize=16)
        for seed, (kind, near_pole, status, fault) in zip(seeds, found, strict=True):
            group = "near a pole" if near_pole else "ordinary"
            for row in (kind, "all"):
                counts[row, group] += 1
                counts[row, f"{group}, proven"] += status == "OPTIMAL"
                counts[row, "faults"] += fault is not None
            if fault or not (near_pole or status == "OPTIMAL"):
                print(f"seed {seed}, {kind}: {status}, {fault or 'no fault'}", flush=True)

    def share(row: str, group: str) -> str:
        proven, total = counts[row, f"{group}, proven"], counts[row, group]
        return f"{proven / max(total, 1):.2%} of {total}"

    print_table(
        ["set", "faults", "proven, no near-pole", "proven, near a pole"],
        (
            [k, counts[k, "faults"], share(k, "ordinary"), share(k, "near a pole")]
            for k in (*SETS, "all")
        ),
    )
    print(f"The run took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
