"""Sums of affine ratios on polytopes: generated, or read from JSON files."""

import json
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fracopt as fo
from fracopt.solvers.tree import loading

TOL = 1e-6
#: A stated optimum is the value at a point that is feasible to about 1e-9.
STATED_ERROR = 1e-8
#: Ratios and variables of the random problems, and classes and points of the macro-F ones.
SIZES, DISTRIBUTIONS = [(2, 4), (3, 50), (5, 10), (5, 200), (10, 50)], [(3, 8), (4, 30), (6, 40)]


class Problem(NamedTuple):
    name: str
    f: fo.SumOfRatios
    polytope: fo.Polytope
    sense: str
    optimum: float
    distribution: dict[str, Any] | None

    def solve(self, oracle: Any) -> fo.Result[Any]:
        optimize = fo.maximize if self.sense == "max" else fo.minimize
        return optimize(self.f, oracle, certify=True, tol=TOL, time_limit=60)

    def is_proven_by(self, result: fo.Result[Any]) -> bool:
        low, high = sorted([result.value, result.bound])
        bracketed = low - TOL <= self.optimum <= high + STATED_ERROR
        if self.sense == "min":
            bracketed = low - STATED_ERROR <= self.optimum <= high + TOL
        return result.status is fo.Status.OPTIMAL and bracketed


def choose_engine(highs: bool) -> None:
    """Keep all proofs to HiGHS, or else load the compiled kernel now, so that times are warm."""
    if highs:
        loading.LOADER.work = -np.inf
    else:
        fo.compile_proofs()


def problems_in(folder: Path | None) -> list[Problem]:
    """Return a folder's problems, or the generated ones with the optima that we prove."""
    if folder is not None:
        return read_problems(folder)
    return [each._replace(optimum=each.solve(each.polytope).value) for each in generated()]


def generated() -> Iterator[Problem]:
    for number, (kind, (p, n)) in enumerate(
        product(("positive", "signed", "peaked", "min"), SIZES)
    ):
        rng = np.random.default_rng(number)
        A, B = rng.random((2, p, n)) ** (3 if kind == "peaked" else 1)
        f = fo.SumOfRatios(A - 0.5 * (kind == "signed"), B, *rng.uniform(0.2, 1, (2, p)))
        rows = rng.random((max(n // 3, 2), n))
        polytope, sense = fo.Polytope(rows, np.ones(len(rows)), lower=0), "max"
        yield Problem(f"{kind}, {p} x {n}", f, polytope, "min" if kind == "min" else sense, 0, None)
    for n, points in DISTRIBUTIONS:
        eta = np.random.default_rng(points).dirichlet(np.geomspace(2, 0.3, n), points)
        A = [np.kron(2 * eta[:, i], np.eye(n)[i]) / points for i in range(n)]
        B = [np.tile(np.eye(n)[i], points) / points for i in range(n)]
        f = fo.SumOfRatios(A, B, b0=eta.mean(axis=0), weights=1 / n)
        shares = fo.Polytope(
            A_eq=np.kron(np.eye(points), np.ones(n)), b_eq=np.ones(points), lower=0
        )
        yield Problem(f"macro-F, {n} x {points}", f, shares, "max", 0, {"eta": eta})


def read_problems(folder: Path) -> list[Problem]:
    problems = []
    for path in sorted(folder.glob("*.json")):
        data = json.loads(path.read_text())
        f = fo.SumOfRatios(*(data[key] for key in ("A", "B", "a0", "b0", "weights")))
        rows = (data[key] for key in ("A_ub", "b_ub", "A_eq", "b_eq", "lower", "upper"))
        facts = data["sense"], data["optimum"], data.get("distribution")
        problems.append(Problem(path.stem, f, fo.Polytope(*rows), *facts))
    if not problems:
        raise SystemExit(f"{folder} holds no .json files.")
    return problems
