"""Check a result's claims against independent answers."""

import math
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from fracopt.core.arrays import Array
from fracopt.core.checks import check_positive
from fracopt.core.errors import EmptySetError
from fracopt.core.objective import Composite
from fracopt.core.problem import Problem, as_objective
from fracopt.core.result import Result, Status
from fracopt.validation import models
from fracopt.validation.feasibility import feasibility_checks
from fracopt.validation.findings import Check, Report, Verdict, judged, not_checked
from fracopt.validation.optimum import (
    CANNOT_CHECK,
    Bracket,
    along_tangent,
    global_bracket,
    tangent_step,
)

#: cvxpy's values are accurate to this share of their size.
ACCURACY = 1e-8
#: What rounding can leave of a value that should cancel to zero.
ROUNDING = 1e-12
#: A STATIONARY status is false if the gap exceeds this many tolerances. The solver's own gap was
#: taken on its own atoms, and perhaps on a smoothed objective.
STATIONARY_SLACK = 100.0


def validate(
    result: Result[Any],
    objective: Any,
    oracle: Any = None,
    *,
    tol: float = 1e-6,
    time_limit: float | None = 60.0,
) -> Report:
    """Check a result's point, value, bound and status, and measure how far it is from optimal.

    Feasibility and the stationarity gap come from cvxpy, as does the optimum of one ratio or of a
    concave objective. cvxpy cannot state a sum of ratios: that optimum comes from fracopt's own
    branch and bound, whose point cvxpy then checks. What cannot be checked is reported as "not
    checked", with the reason, and never passes.

    Parameters
    ----------
    result
        From any solver. Its ``sense`` and ``constraints`` are respected.
    objective, oracle
        The problem that was solved. For a result of `solve`, give the cvxpy problem alone.
    tol
        The shortfall that still counts as optimal, as a share of the value or of 1, whichever is
        larger. Give the solve's own tolerance, if that was looser.
    time_limit
        Seconds allowed for branch and bound.

    Returns
    -------
    Report
        It prints as a table. Its attributes are ``verdict`` (``"optimal"``, ``"suboptimal"``,
        ``"infeasible"``, ``"unverified"`` or ``"wrong"``), ``summary``, ``feasible``, ``value``,
        ``stationarity_gap``, ``optimum``, ``shortfall``, ``best_x`` and ``checks``.

    Examples
    --------
    >>> import fracopt as fo
    >>> f = fo.SumOfRatios([[1, 9, 4], [5, 0, 2], [2, 6, 2]], [[1, 3, 9], [1, 1, 6], [6, 2, 8]])
    >>> local = fo.frank_wolfe(f, fo.Simplex(3), x0=[0, 1, 0])
    >>> report = fo.validate(local, f, fo.Simplex(3))
    >>> report.verdict, round(report.shortfall, 4)
    ('suboptimal', 0.43)
    """
    if not isinstance(result, Result):
        raise TypeError(f"result must be a solver's Result, not {type(result).__name__}.")
    check_positive("tol", tol)
    if time_limit not in (None, 0, math.inf):
        check_positive("time_limit", time_limit)
    if isinstance(objective, cp.Problem):
        return _model_report(result, objective, tol, time_limit)
    if oracle is None:
        raise TypeError("validate needs the oracle too, unless it is given a cvxpy problem.")
    stated = as_objective(objective, np.shape(result.x))
    if np.size(result.x) != math.prod(stated.shape):
        raise ValueError(
            f"The objective takes x of shape {stated.shape}, but the result's x has shape "
            f"{np.shape(result.x)}. Pass the objective that was solved."
        )
    if hasattr(result.mixture, "predict") and np.shape(result.x) != stated.shape:
        raise ValueError(
            "The result's x holds each class's true positives and predicted share, and the "
            "objective takes a confusion matrix. Validate a result of maximize or beam_f."
        )
    try:
        value = _value_at(stated, np.ravel(result.x))
    except ValueError as error:
        return _without_value(str(error))
    problem = Problem(stated, result.sense)
    f, sign = problem.objective, problem.sign
    return _report(_Case(result, oracle, sign, sign * value, tol), f, time_limit)


@dataclass(frozen=True, eq=False)
class _Case:
    """A result turned into a maximization: `value` is multiplied by `sign`."""

    result: Result[Any]
    oracle: Any
    sign: float
    value: float
    tol: float

    @property
    def slack(self) -> float:
        return self.tol * max(1.0, abs(self.value)) + ACCURACY * abs(self.value)

    @property
    def gave_up(self) -> bool:
        """Whether the result admits that its point breaks the constraints."""
        return self.result.status in (Status.INFEASIBLE, Status.NO_FEASIBLE_POINT)

    def shown(self, number: float) -> str:
        return f"{self.sign * number + 0.0:.9g}"


def _value_at(objective: Composite, x: Array) -> float:
    if not np.isfinite(x).all():
        raise ValueError("x holds a NaN or an infinity.")
    value = float(objective.values(x))
    if not math.isfinite(value):
        raise ValueError("The objective is not finite at x.")
    return value


def _report(case: _Case, f: Composite, time_limit: float | None) -> Report:
    result, x = case.result, np.ravel(case.result.x)
    checks = feasibility_checks(result, case.oracle, f.shape)
    outcomes = {check.outcome for check in checks.values()}
    feasible = False if "failed" in outcomes else None if "not checked" in outcomes else True
    if case.gave_up:  # a broken constraint is then no false claim
        for name, check in checks.items():
            if name.startswith("constraint") and check.outcome == "failed":
                checks[name] = replace(check, outcome="measured")
    checks["value"] = _value_check(case)

    try:
        bracket = global_bracket(
            f, case.oracle, result.constraints, case.tol, time_limit, result.integer
        )
    except EmptySetError as error:
        bracket = Bracket(high=-math.inf, obstacle=str(error))
    gap = None
    try:
        gap, toward = tangent_step(f, case.oracle, result.constraints, x)
    except (*CANNOT_CHECK, EmptySetError) as reason:
        checks["stationarity"] = not_checked(reason)
    else:
        checks["stationarity"] = _stationarity_check(case, gap)
        if bracket.x is None and feasible and not result.integer:
            bracket = along_tangent(f, x, gap, toward, bracket.obstacle)
    return _concluded(case, checks, feasible, bracket, gap)


def _model_report(
    result: Result[Any], problem: Any, tol: float, time_limit: float | None
) -> Report:
    x, size = np.ravel(result.x), sum(variable.size for variable in problem.variables())
    sign = 1.0 if isinstance(problem.objective, cp.Maximize) else -1.0
    if x.size != size or (result.sense == "max") != (sign > 0):
        raise ValueError(
            "The result's x or sense does not fit the problem. Pass the problem that was solved."
        )
    if not math.isfinite(value := models.value_at(problem, x)):
        return _without_value("The objective is not finite at x.")
    case = _Case(result, None, sign, sign * value, tol)
    checks = {"constraints": models.feasibility(problem, x), "value": _value_check(case)}
    checks["stationarity"] = not_checked("cvxpy has no gradient for a ratio.")
    bracket = models.model_bracket(problem, sign, tol, time_limit)
    return _concluded(case, checks, checks["constraints"].outcome == "passed", bracket, None)


def _without_value(reason: str) -> Report:
    checks = {"value": Check("failed", reason, "evaluated at x")}
    return Report("wrong", reason, None, None, None, None, None, None, checks)


def _concluded(
    case: _Case,
    checks: dict[str, Check],
    feasible: bool | None,
    bracket: Bracket,
    gap: float | None,
) -> Report:
    best = max(bracket.low, case.value) if feasible else bracket.low
    if best > bracket.high + case.slack:
        bracket = Bracket(
            obstacle=f"x beats the {case.shown(bracket.high)} from {bracket.method or 'cvxpy'}: "
            "either that is inaccurate, or x lies just outside the set."
        )
    settled = math.isfinite(best) and (not bracket.obstacle or bracket.high - best <= case.slack)
    checks["optimum"] = _optimum_check(case, bracket, best, settled)
    checks["bound"] = _bound_check(case, bracket, best, settled)
    checks["status"] = _status_check(case, bracket, best, settled, checks["stationarity"])
    verdict, summary = _verdict(case, checks, bracket, settled and bool(feasible))
    return Report(
        verdict=verdict,
        summary=summary,
        feasible=feasible,
        value=case.sign * case.value,
        stationarity_gap=gap,
        optimum=case.sign * best if settled else None,
        shortfall=best - case.value if settled else None,
        best_x=None if bracket.x is None else bracket.x.reshape(np.shape(case.result.x)),
        checks=checks,
    )


def _value_check(case: _Case) -> Check:
    size = abs(case.value)
    allowed = case.tol * min(1.0, size) + ACCURACY * size + ROUNDING
    agrees = abs(case.sign * case.result.value - case.value) <= allowed
    claim = "as reported" if agrees else f"but the result says {case.result.value:.9g}"
    return judged(agrees, f"{case.shown(case.value)}, {claim}", "evaluated at x")


def _stationarity_check(case: _Case, gap: float) -> Check:
    finding, method = f"gap {gap:.1e}", "the tangent's best feasible point by cvxpy"
    if case.result.status is not Status.STATIONARY:
        return Check("measured", finding, method)
    return judged(gap <= STATIONARY_SLACK * case.slack, finding, method)


def _optimum_check(case: _Case, bracket: Bracket, best: float, settled: bool) -> Check:
    if settled:
        finding = f"{case.shown(best)}, a shortfall of {best - case.value:.3g}"
        return Check("measured", finding, bracket.method)
    check = not_checked(bracket.obstacle)
    if bracket.x is None:
        return check
    low, high = sorted([case.sign * best, case.sign * bracket.high])
    return Check(
        check.outcome, f"{check.finding}. It lies in [{low:.9g}, {high:.9g}]", bracket.method
    )


def _bound_check(case: _Case, bracket: Bracket, best: float, settled: bool) -> Check:
    bound = case.sign * case.result.bound
    if bound == math.inf:
        return Check("measured", "none is claimed")
    if math.isnan(bound):
        return Check("failed", "it is NaN")
    if getattr(case.oracle, "heuristic", False):
        return Check("failed", f"{case.shown(bound)}, but a heuristic oracle can prove no bound")
    beater = best if case.gave_up else max(best, case.value)
    if beater > bound + case.slack:
        finding = f"{case.shown(bound)}, but a point reaches {case.shown(beater)}"
        return Check("failed", finding, "against the best point known")
    if settled or bracket.high <= bound + case.slack:
        return Check("passed", f"{case.shown(bound)} holds", "against the optimum")
    return not_checked("The optimum is not known.")


def _status_check(
    case: _Case, bracket: Bracket, best: float, settled: bool, stationarity: Check
) -> Check:
    status = case.result.status
    if status is Status.STATIONARY:
        if stationarity.outcome == "not checked":
            return not_checked("The stationarity gap is not known.")
        holds = stationarity.outcome == "passed"
        finding = "STATIONARY holds" if holds else "STATIONARY, but the tangent still rises"
        return judged(holds, finding, "against the stationarity gap")
    if status is Status.INFEASIBLE:
        if math.isfinite(best):
            return Check("failed", "INFEASIBLE, but a feasible point exists", bracket.method)
        if bracket.high == -math.inf:
            return Check("passed", f"INFEASIBLE holds: {bracket.obstacle.removesuffix('.')}")
        return not_checked(bracket.obstacle)
    if status is not Status.OPTIMAL:
        return Check("measured", f"{status.name} claims nothing")
    if best - case.value > case.slack:
        finding = (
            f"OPTIMAL, but a point is better by {best - case.value:.3g}, more than "
            f"tol={case.tol:g}. If the solve had a looser tol, pass it to validate"
        )
        return Check("failed", finding, "against the best point known")
    if not math.isfinite(case.result.bound):
        return Check("failed", "OPTIMAL, but the result holds no bound to prove it")
    if settled:
        return Check("passed", "OPTIMAL holds", "against the optimum")
    return not_checked("The optimum is not known.")


def _verdict(
    case: _Case, checks: dict[str, Check], bracket: Bracket, settled: bool
) -> tuple[Verdict, str]:
    failed = [name for name, check in checks.items() if check.outcome == "failed"]
    if failed:
        return "wrong", f"these checks failed: {', '.join(failed)}."
    if case.gave_up and bracket.high == -math.inf:
        return "infeasible", "no point meets the constraints."
    if case.gave_up and bracket.x is not None:
        return "suboptimal", "the solver found no feasible point, but one exists."
    if bracket.low - case.value > case.slack:
        return "suboptimal", f"a feasible point is better by {bracket.low - case.value:.3g}."
    if settled:
        return "optimal", f"the value is the global optimum, to within {case.tol:g}."
    unknown = [name for name, check in checks.items() if check.outcome == "not checked"]
    return "unverified", f"no fault was found, but these were not checked: {', '.join(unknown)}."
