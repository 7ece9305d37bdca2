"""Check a point of a cvxpy problem as it was written, and bracket the problem's optimum."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import cvxpy as cp
import numpy as np

from fracopt import methods
from fracopt.core.arrays import Array
from fracopt.core.errors import EmptySetError
from fracopt.core.options import Options
from fracopt.core.result import Status
from fracopt.modelling.evaluation import TOLERANCE
from fracopt.modelling.model import CvxpyModel
from fracopt.modelling.tape import as_array
from fracopt.validation.findings import Check, judged
from fracopt.validation.optimum import Bracket


def _judged(problem: cp.Problem, x: Array) -> tuple[float, str]:
    model = CvxpyModel(problem)
    return model.evaluate(x if model.problem is model.stated else model.real_point("x", x))


def value_at(problem: cp.Problem, x: Array) -> float:
    """Return the objective at x, which holds the variables' entries one after another."""
    return _judged(problem, x)[0]


def feasibility(problem: cp.Problem, x: Array) -> Check:
    """Judge every constraint, attribute and domain."""
    fault = _judged(problem, x)[1]
    return judged(not fault, fault or "all are met", "evaluated at x")


def model_bracket(
    problem: cp.Problem, sign: float, tol: float, time_limit: float | None
) -> Bracket:
    """Bracket the maximum of `sign` times the objective."""
    try:
        model, options = CvxpyModel(problem), Options(True, tol=tol, time_limit=time_limit)
        proof = model.stated_result(methods.solve(model, options))
    except EmptySetError as error:
        return Bracket(high=-math.inf, obstacle=str(error))
    except ValueError as error:
        return Bracket(obstacle=f"fracopt's own proof refuses the problem: {error}")
    if feasibility(problem, proof.x.ravel()).outcome != "passed":
        return Bracket(obstacle="fracopt's own proof found no point that cvxpy confirms.")
    bracket = Bracket(
        sign * value_at(problem, proof.x.ravel()),
        sign * proof.bound,
        proof.x.ravel(),
        "fracopt's own proof, with its point checked by cvxpy",
        "" if proof.status is Status.OPTIMAL else f"The proof left a gap: {proof.message}",
    )
    rival = _cvxpy_point(problem)
    if rival is None:
        return bracket
    method, value = f"{bracket.method}, and cvxpy's own solve", sign * value_at(problem, rival)
    # cvxpy's point may gain a little by lying just outside the set.
    if value > bracket.low + tol + 10 * TOLERANCE * abs(value):
        return replace(bracket, low=value, x=rival, method=method)
    return replace(bracket, method=method)


def _cvxpy_point(problem: cp.Problem) -> Array | None:
    """Return cvxpy's own answer, if its rules take the problem and its point is feasible."""
    if not problem.is_dqcp():
        return None
    with _values_kept(problem), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # its bisection warns of every level that is nearly empty
        twin = cp.Problem(problem.objective, problem.constraints)
        try:
            twin.solve(qcp=not twin.is_dcp())
        except (cp.SolverError, cp.error.DCPError, ValueError):
            return None
        if twin.status != cp.OPTIMAL:
            return None
        x = np.concatenate([as_array(variable.value).ravel() for variable in problem.variables()])
    return x if feasibility(problem, x).outcome == "passed" else None


@contextmanager
def _values_kept(problem: cp.Problem) -> Iterator[None]:
    """Afterwards, give the variables and the duals back the values that they had."""
    variables = problem.variables() + [d for c in problem.constraints for d in c.dual_variables]
    before = [variable.value for variable in variables]
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        for variable, value in zip(variables, before, strict=True):
            variable.save_value(value)
