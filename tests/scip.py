"""SCIP as an independent reference for sums of ratios over polytopes.

It shares no solving code with fracopt. The model is SCIP's best known formulation: one variable
each for a ratio, its numerator and its denominator, with ``r d <= n`` and ranges from linear
programs.
"""

import time
from typing import Any, NamedTuple

import highspy
import numpy as np
import pyscipopt
from scipy import sparse

from fracopt import Polytope, SumOfRatios
from fracopt.core.arrays import Array, dense

#: At looser tolerances, and with its NLP heuristics, SCIP's slightly infeasible points beat the
#: optimum by up to 1e-4.
EXACT: dict[str, Any] = {
    "numerics/feastol": 1e-9,
    **{f"heuristics/{name}/freq": -1 for name in ("subnlp", "nlpdiving", "multistart", "mpec")},
}
#: Ranges are widened by this much, so that their own rounding cuts nothing off.
PADDING = 1e-9


class Reference(NamedTuple):
    """SCIP's answer."""

    x: Array | None
    value: float  # the objective at x
    bound: float
    proven: bool
    seconds: float  # SCIP's own solve
    range_seconds: float  # the linear programs for the ranges


def solve(
    f: SumOfRatios,
    polytope: Polytope,
    *,
    sense: str = "max",
    tol: float = 1e-6,
    time_limit: float = 60.0,
    settings: dict[str, Any] = EXACT,
    heuristics: bool = True,
) -> Reference:
    """Maximize or minimize `f` to an absolute gap of `tol`."""
    sign = 1.0 if sense == "max" else -1.0
    start = time.perf_counter()
    numerators, denominators, ranges = _ranges(f, polytope, sign)
    range_seconds = time.perf_counter() - start

    model = pyscipopt.Model()
    model.hideOutput()
    if not heuristics:
        model.setHeuristics(pyscipopt.SCIP_PARAMSETTING.OFF)
    model.setParams({"limits/absgap": tol, "limits/time": time_limit, **settings})
    x = [
        model.addVar(lb=low if low > -np.inf else None, ub=high if high < np.inf else None)
        for low, high in zip(polytope.lower, polytope.upper, strict=True)
    ]

    def dot(row: Array) -> Any:
        return pyscipopt.quicksum(row[j] * x[j] for j in np.flatnonzero(row))

    for row, limit in zip(dense(polytope.A_ub), polytope.b_ub, strict=True):
        model.addCons(dot(row) <= limit)
    for row, limit in zip(dense(polytope.A_eq), polytope.b_eq, strict=True):
        model.addCons(dot(row) == limit)
    ratios = []
    for a, b, ends in zip(numerators, denominators, ranges, strict=True):
        r, n, d = (model.addVar(lb=low - PADDING, ub=high + PADDING) for low, high in ends)
        model.addCons(n == dot(a[:-1]) + a[-1])
        model.addCons(d == dot(b[:-1]) + b[-1])
        model.addCons(r * d <= n)
        ratios.append(r)
    model.setObjective(pyscipopt.quicksum(ratios), "maximize")

    start = time.perf_counter()
    model.optimize()
    seconds = time.perf_counter() - start
    point = np.array([model.getVal(variable) for variable in x]) if model.getNSols() else None
    return Reference(
        x=point,
        value=-sign * np.inf if point is None else f(point),
        bound=sign * model.getDualbound(),
        proven=model.getStatus() in ("optimal", "gaplimit"),
        seconds=seconds,
        range_seconds=range_seconds,
    )


def _ranges(f: SumOfRatios, polytope: Polytope, sign: float) -> tuple[Array, Array, list[Any]]:
    """Return weighted numerators, positive denominators, and the ends of each r, n and d."""
    numerators = np.column_stack([dense(f.numerators.matrix), f.a0]) * (sign * f.weights)[:, None]
    denominators = np.column_stack([dense(f.denominators.matrix), f.b0])
    rows = sparse.csr_array(np.vstack([dense(polytope.A_ub), dense(polytope.A_eq)]))
    row_lower = np.concatenate([np.full(len(polytope.b_ub), -np.inf), polytope.b_eq])
    row_upper = np.concatenate([polytope.b_ub, polytope.b_eq])
    count = len(polytope.lower)
    # One warm model, so that the benchmark charges SCIP no more for its ranges than they need cost.
    lp = highspy.Highs()
    lp.setOptionValue("output_flag", False)
    lp.setOptionValue("presolve", "off")
    lp.setOptionValue("simplex_strategy", 4)  # primal
    lp.setOptionValue("dual_feasibility_tolerance", 1e-9)
    lp.addVars(count, polytope.lower, polytope.upper)
    lp.addRows(len(row_lower), row_lower, row_upper, rows.nnz, rows.indptr, rows.indices, rows.data)

    def minimizer(row: Array) -> Array:
        lp.changeColsCost(count, np.arange(count, dtype=np.int32), row[:-1])
        lp.run()
        assert lp.getModelStatus() == highspy.HighsModelStatus.kOptimal
        return np.array([*lp.getSolution().col_value, 1.0])

    def least_ratio(a: Array, b: Array, x: Array) -> float:
        """Dinkelbach's method, from x."""
        level = np.inf
        while (ratio := float(a @ x / (b @ x))) < level - PADDING / 1000:
            level, x = ratio, minimizer(a - ratio * b)
        return level

    ranges = []
    for a, b in zip(numerators, denominators, strict=True):
        d_ends = np.array([minimizer(b), minimizer(-b)]) @ b
        if d_ends[1] < 0:
            a *= -1
            b *= -1
            d_ends = -d_ends[::-1]
        r_low = least_ratio(a, b, low := minimizer(a))
        r_high = -least_ratio(-a, b, high := minimizer(-a))
        ranges.append([(r_low, r_high), (a @ low, a @ high), d_ends])
    return numerators, denominators, ranges
