"""Solve seeded random cvxpy models, and judge each outcome by plain NumPy on a grid.

Each finding is printed with one line of Python that reproduces it.
"""

import argparse
import faulthandler
import signal
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from benchmarks.common import print_machine, print_table
from tests.model_generator.forms import random_model
from tests.model_generator.judge import OVERRUN, Verdict, judge
from tests.model_generator.model import PREAMBLE, Model
from tests.model_generator.structured import structured_model


def judge_or_die(model: Model, time_limit: float) -> Verdict:
    """Python cannot interrupt a solver's own loop, so a signal prints the stack and kills it."""
    faulthandler.register(signal.SIGVTALRM, chain=True)
    signal.setitimer(signal.ITIMER_VIRTUAL, time_limit + 4 * OVERRUN)
    return judge(model, time_limit)


def verdicts(models: Iterable[Model], time_limit: float) -> Iterator[tuple[Model, Verdict]]:
    """Judge each model in a worker process, which is replaced if it dies."""
    worker = ProcessPoolExecutor(1)
    for model in models:
        try:
            yield model, worker.submit(judge_or_die, model, time_limit).result()
        except BrokenProcessPool:
            worker = ProcessPoolExecutor(1)
            yield model, Verdict("hang", "hang", "the process crashed, or hung outside Python")
    worker.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=5_000)
    parser.add_argument("--seeds", type=int, nargs="+", help="these seeds, in place of a range")
    parser.add_argument("--time-limit", type=float, default=2.0, help="for each solve, in seconds")
    parser.add_argument("--structured", action="store_true", help="forms that rewritings take")
    arguments = parser.parse_args()
    seeds = arguments.seeds or range(arguments.first_seed, arguments.first_seed + arguments.count)
    print_machine()
    print(f"Each reproduction runs after: {PREAMBLE}")
    outcomes: Counter[str] = Counter()
    faults: Counter[str] = Counter()
    start = time.perf_counter()
    models = map(structured_model if arguments.structured else random_model, seeds)
    for seed, (model, verdict) in zip(seeds, verdicts(models, arguments.time_limit), strict=True):
        outcomes[verdict.outcome] += 1
        if verdict.fault:
            faults[verdict.fault] += 1
            print(f"seed {seed}, {verdict.fault}: {verdict.detail}")
            print(f"    {model.reproduction()}", flush=True)
    print_table(["outcome", "models"], outcomes.most_common())
    print_table(["finding", "models"], faults.most_common() or [("none", 0)])
    print(f"The run took {time.perf_counter() - start:.0f} s.")
    raise SystemExit(1 if faults else 0)


if __name__ == "__main__":
    main()
