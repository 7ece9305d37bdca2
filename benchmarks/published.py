"""Published problems and power control, beside cvxpy's ``nlp=True`` with Ipopt and plain SCIP.

The folder holds `problems.py`, whose `PROBLEMS` maps names to functions that build cvxpy problems,
and `optima.json`. Ipopt is skipped unless `cyipopt` is installed. Times are warm processor times.
"""

import argparse
import json
import math
import runpy
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np
import pyscipopt
from pyscipopt.scip import buildGenExprObj

import fracopt as fo
from benchmarks.common import geometric_mean, print_machine, print_table
from fracopt.core.errors import Unsupported
from fracopt.modelling.general.lowering import lower
from fracopt.modelling.model import set_values
from fracopt.sets import scip
from tests.general_problems import PROBLEMS as OTHERS

HAS_IPOPT = find_spec("cyipopt") is not None
STARTS, GAP = 20, 1e-4


def on_the_clock(function: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result, or None if the solver refuses or fails, and the processor time."""
    start, result = time.process_time(), None
    with suppress(Exception), warnings.catch_warnings():  # each peer has its own kinds of error
        warnings.simplefilter("ignore")
        result = function()
    return result, time.process_time() - start


def by_ipopt(problem: cp.Problem, starts: int = 1) -> float:
    np.random.seed(0)  # noqa: NPY002 - cvxpy draws its starts from the global generator
    options = {"best_of": starts} if starts > 1 else {}
    return problem.solve(nlp=True, solver=cp.IPOPT, print_level=0, sb="yes", **options)


def by_plain_scip(problem: cp.Problem, seconds: float) -> bool:
    """Solve the model as written, with no scaling, start or polish. Return whether it is proven."""
    program, model = lower(problem), pyscipopt.Model()
    model.hideOutput()
    w: list[Any] = [1.0] * len(program.integer)
    for j in program.inputs:
        kind = "I" if program.integer[j] else "C"
        w[j] = model.addVar(vtype=kind, lb=program.ranges[0, j], ub=program.ranges[1, j])

    def rows(matrix: Any) -> list[Any]:
        pairs = (zip(row.data, row.indices, strict=True) for row in matrix.tocsr())
        return [sum((float(a) * w[j] for a, j in each), pyscipopt.Expr()) for each in pairs]

    for layer in program.layers:
        arguments = iter(rows(layer.arguments))
        count = layer.arguments.shape[0] // len(layer.columns)
        for j in layer.columns:
            a, *others = (buildGenExprObj(next(arguments)) for _ in range(count))
            if layer.kind == "max" and not program.gains[1, j]:
                w[j] = model.addVar(lb=None)
                model.addConss([each <= w[j] for each in (a, *others)])
            elif layer.kind == "max":
                for b in others:
                    a = (a + b + abs(a - b)) / 2
                w[j] = a
            elif layer.kind in ("product", "quotient"):
                w[j] = a * others[0] if layer.kind == "product" else a / others[0]
            else:
                w[j] = a**layer.parameter if layer.parameter else getattr(pyscipopt, layer.kind)(a)
    for row, equal in zip(rows(program.rows), program.equal, strict=True):
        model.addCons(row == 0 if equal else row <= 0)
    model.addCons(rows(program.cost)[0] <= model.addVar(lb=None, obj=1.0))
    model.setParams({"limits/gap": GAP, "expr/pow/expandmaxexponent": 1})
    status = scip.run(model, seconds)
    if not model.getNSols():
        raise Unsupported("SCIP found no point.")
    x = [model.getVal(w[j]) for j in range(1, 1 + program.n_variables)]
    set_values(problem.variables(), np.array(x))
    return status == "solved"


def is_right(problem: cp.Problem, optimum: float, share: float = 1e-5) -> bool:
    """Judge the variables' values by cvxpy's own arithmetic."""
    if any(variable.value is None for variable in problem.variables()):
        return False
    bounds = [each for variable in problem.variables() for each in variable.domain]
    with np.errstate(all="ignore"):
        misses = [np.max(each.violation()) for each in [*problem.constraints, *bounds]]
        error = abs(problem.objective.value - optimum)
    return all(miss <= 1e-6 for miss in misses) and error <= share * abs(optimum) + 1e-6


def compare(problems: dict[str, tuple[Callable[[], cp.Problem], float]], seconds: float) -> None:
    columns = ["default", "certify=True", "Ipopt", "plain SCIP"]
    tallies: dict[str, list[tuple[str, float]]] = {column: [] for column in columns}

    def outcomes(build: Callable[[], cp.Problem], optimum: float) -> Iterator[tuple[str, float]]:
        for options in {}, {"certify": True, "rtol": GAP, "time_limit": seconds}:
            result, took = on_the_clock(partial(fo.solve, problem := build(), **options))
            sign = 1 if isinstance(problem.objective, cp.Maximize) else -1
            if result and sign * (optimum - result.bound) > 1e-6 * abs(optimum):
                yield "false bound", took
            elif not (result and is_right(problem, optimum, GAP if options else 1e-5)):
                yield "wrong" if result else "refused", took
            else:
                yield "proven" if result.status is fo.Status.OPTIMAL else "right", took
        value, took = on_the_clock(partial(by_ipopt, problem := build()))
        verdict = "refused" if value is None else "right" if is_right(problem, optimum) else "wrong"
        yield verdict if HAS_IPOPT else "skipped", took
        proven, took = on_the_clock(partial(by_plain_scip, problem := build(), seconds))
        verdict = (
            "wrong" if not is_right(problem, optimum, GAP) else "proven" if proven else "right"
        )
        yield "refused" if proven is None else verdict, took

    def row(name: str) -> list[str]:
        for column, outcome in zip(columns, outcomes(*problems[name]), strict=True):
            tallies[column].append(outcome)
        return [name, *("{}, {:.2f} s".format(*tallies[column][-1]) for column in columns)]

    print_table(["problem", *columns], map(row, problems))
    summary = []
    for column, tally in tallies.items():
        verdicts, times = zip(*tally, strict=True)
        proven, false = verdicts.count("proven"), verdicts.count("false bound")
        summary.append([column, proven + verdicts.count("right"), proven, false, np.median(times)])
    print_table([f"of {len(problems)}", "right", "proven", "false bounds", "median s"], summary)


def power_control(links: int, efficiency: bool, seed: int) -> cp.Problem:
    """Links with Rayleigh fading at 20 dB: the sum rate, or the total rate over the total power."""
    rng = np.random.default_rng(seed)
    gains = rng.rayleigh(size=(links, links)) ** 2 * np.where(np.eye(links), 0.7, 0.06)
    own, others = gains.diagonal() + 0.1, gains * (1 - np.eye(links))
    power = cp.Variable(links, bounds=[0, 1])
    rate = cp.sum(cp.log(1 + cp.multiply(own, power) / (others @ power + 0.01)))
    return cp.Problem(cp.Maximize(rate / (cp.sum(power) + links / 10) if efficiency else rate))


def compare_links(draws: int) -> None:
    ratios = []

    def row(links: int, efficiency: bool, seed: int) -> list[Any]:
        build = partial(power_control, links, efficiency, seed)
        ours, our_time = on_the_clock(partial(fo.solve, build(), certify=False))
        theirs, their_time = on_the_clock(partial(by_ipopt, build(), STARTS))
        if theirs is not None:
            ratios.append(our_time / their_time)
        name = "total rate over total power" if efficiency else "sum rate"
        values = (f"{value:.6f}" for value in (ours.value, theirs or math.nan))
        return [name, links, seed, *values, our_time, their_time]

    cases = [
        (n, each, seed) for each in (False, True) for n in (7, 20, 100) for seed in range(draws)
    ]
    header = ["goal", "links", "draw", "our value", "Ipopt's best", "our s", "Ipopt's s"]
    print_table(header, (row(*case) for case in cases))
    if ratios:
        print(f"Our time over Ipopt's, by geometric mean: {geometric_mean(ratios):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="of further published problems")
    parser.add_argument("--parts", nargs="+", default=["folder", "textbook", "links"])
    parser.add_argument("--seconds", type=float, default=15.0, help="for each proof")
    parser.add_argument("--draws", type=int, default=2, help="of each network")
    arguments = parser.parse_args()
    print_machine()
    for solve in partial(fo.solve, certify=True), partial(fo.solve, certify=False), by_ipopt:
        for efficiency in False, True:
            on_the_clock(partial(solve, power_control(2, efficiency, 0)))
    if arguments.folder and "folder" in arguments.parts:
        builders = runpy.run_path(str(arguments.folder / "problems.py"))["PROBLEMS"]
        optima = json.loads((arguments.folder / "optima.json").read_text())
        compare({k: (builders[k], optima[k]["optimum"]) for k in builders}, arguments.seconds)
    if "textbook" in arguments.parts:
        compare(OTHERS, arguments.seconds)
    if "links" in arguments.parts:
        compare_links(arguments.draws)


if __name__ == "__main__":
    main()
