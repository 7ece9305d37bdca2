"""Count the known optima that `maximize`'s local search reaches, by number of starts."""

import argparse
from pathlib import Path

import numpy as np

import fracopt as fo
from benchmarks.common import print_table
from benchmarks.problems import Problem, problems_in

STARTS, SEEDS = (1, 2, 5, 10, 20), 5
#: The optima are stated to 1e-6, and the solver stops at a gap of the same size.
REACHED = 1e-5


def outcome(problem: Problem, n_starts: int, seed: int) -> tuple[bool, int]:
    optimize = fo.maximize if problem.sense == "max" else fo.minimize
    result = optimize(problem.f, problem.polytope, n_starts=n_starts, random_state=seed)
    return abs(result.value - problem.optimum) <= REACHED, result.n_oracle_calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="holds problems as JSON files")
    problems, rows = problems_in(parser.parse_args().folder), []
    for n_starts in STARTS:
        runs = np.array([[outcome(p, n_starts, seed) for p in problems] for seed in range(SEEDS)])
        reached = runs[..., 0].sum(axis=1)
        rows.append([n_starts, ", ".join(map(str, reached)), f"{runs[..., 1].mean():.0f}"])
    print_table(["starts", f"optima of {len(problems)}, for each seed", "oracle calls"], rows)


if __name__ == "__main__":
    main()
