"""`solve`: a cvxpy problem in, a `Result` out, and the answer left in the variables."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from fracopt.core.affine import Affine
from fracopt.core.arrays import Array, Shape, entries
from fracopt.core.checks import RandomState
from fracopt.core.mixture import Mixture
from fracopt.core.problem import Kind, Sense
from fracopt.core.ratios import SumOfRatios, sum_of_ratios
from fracopt.core.result import Result
from fracopt.modelling.reading import Reading
from fracopt.sets.compilation import check_parameters
from fracopt.sets.cvxpy_set import CompiledSet
from fracopt.sets.polytope import Polytope
from fracopt.solvers import dispatch
from fracopt.solvers.conic.homogeneous import compact, is_unbounded
from fracopt.solvers.conic.problem import Lifted, RatioProgram
from fracopt.solvers.search import Callback, Search, check_time_limit

#: As in `maximize`.
N_STARTS = 20


def solve(
    problem: Any,
    *,
    certify: bool = False,
    n_starts: int | None = None,
    x0: ArrayLike | None = None,
    tol: float = 1e-6,
    rtol: float = 0.0,
    max_iter: int | None = None,
    time_limit: float | None = None,
    random_state: RandomState = 0,
    progress: bool = False,
    callback: Callback | None = None,
) -> Result[Mixture]:
    """Solve a cvxpy problem that holds ratios, as it is written, and set its variables' values.

    Each ratio must be concave over convex where a higher value is better, and convex over concave
    where a lower one is. Over an affine denominator, the numerator may have any sign. One ratio,
    the least of several, and a problem with none are solved with a proof. A sum of ratios, or of
    increasing concave functions of them, takes Benson's alternation from several starts, or
    branch and bound with ``certify=True``. Constraints may compare ratios with constants.
    Integer and boolean variables are honoured: a sum then takes rounding, local search and a short
    tree by default.

    Parameters
    ----------
    problem
        A ``cvxpy.Problem``, DCP or not. Its parameters are read at each call.
    n_starts
        The starts for a sum. By default there are 20, or fewer on a large problem.
    certify, x0, tol, rtol, max_iter, time_limit, random_state, progress, callback
        As for `maximize`. The time that cvxpy takes to compile counts toward the limit.

    Returns
    -------
    Result
        Its ``x`` is the one variable's value, or else the entries of ``problem.variables()`` one
        after another, each row by row. `x0` has the same form.

    Raises
    ------
    ValueError
        If the problem is outside this class. The message shows the part that is.
    EmptySetError, UnboundedSetError, DenominatorError
        If the problem has no answer: no point, no optimum that is attained, or a pole.

    Examples
    --------
    >>> import cvxpy as cp, fracopt as fo
    >>> power = cp.Variable(nonneg=True)
    >>> r = fo.solve(cp.Problem(cp.Maximize(cp.log1p(power) / (power + 1))))
    >>> r.status.name, round(r.value, 6), round(float(power.value), 3)  # 1 / e, at e - 1
    ('OPTIMAL', 0.367879, 1.718)
    """
    options = {key: value for key, value in locals().items() if key != "problem"}
    began = time.monotonic()
    if not isinstance(problem, cp.Problem):
        raise TypeError(f"problem must be a cvxpy.Problem, not {type(problem).__name__}.")
    check_parameters(problem)
    variables = problem.variables()
    if not variables:
        raise ValueError("The problem has no variables.")
    for variable in variables:
        if variable.is_complex():
            raise ValueError(f"{variable.name()} is complex. Use its real and imaginary parts.")
    sense: Sense = "max" if isinstance(problem.objective, cp.Maximize) else "min"
    size = sum(variable.size for variable in variables)
    shape = variables[0].shape if len(variables) == 1 and variables[0].shape else (size,)
    result = solve_model(
        variables, shape, problem.objective.expr, sense, problem.constraints, options, began
    )
    set_values(variables, result.x.ravel())
    return result


def set_values(variables: Sequence[Any], x: Array) -> None:
    """Give each variable its entries of x."""
    cuts = np.cumsum([variable.size for variable in variables])
    for variable, own in zip(variables, np.split(x, cuts), strict=False):
        variable.save_value(own.reshape(variable.shape).copy())


def solve_model(
    variables: Sequence[Any],
    shape: Shape,
    objective: Any,
    sense: Sense,
    constraints: Sequence[Any],
    options: dict[str, Any],
    began: float,
) -> Result[Mixture]:
    """Solve for the variables' entries, which x holds one after another."""
    sign, limit = 1.0 if sense == "max" else -1.0, options["time_limit"]
    check_time_limit(limit)
    reading = Reading(variables, objective, sign, constraints)
    lift = replace(reading.lift, frugal=options["n_starts"] is None)
    options = options | {"n_starts": N_STARTS} if lift.frugal else options
    f, oracle, whole = _as_matrices(lift, shape, sign) or (
        Lifted(compact(lift), shape, _kind(lift), sign),
        CompiledSet(lift.engine, lift.x, shape),
        None,
    )
    if limit is not None:
        options = options | {"time_limit": max(began + limit - time.monotonic(), 0)}
    search = Search(f, oracle, sense=sense, integer=lift.whole is not None, whole=whole, **options)
    search.base.condition = lift.condition
    return dispatch.solve(search)


def _as_matrices(
    lift: RatioProgram, shape: Shape, sign: float
) -> tuple[SumOfRatios, Polytope, Any] | None:
    """Return a sum of affine ratios on a polytope as such, with its integer variables."""
    program, (row, column, values) = lift.program, entries(lift.x.matrix)
    same_variables = len(lift.x) == len(row) == len(set(column)) == len(program.lower)
    if lift.outer.affine is None or program.cones.size or not same_variables or len(lift.guards):
        return None
    if lift.whole is not None and lift.outer.levels is not None:
        return None  # Dinkelbach's method over an integer solver needs no tree
    if (values != 1).any() or lift.x.offset.any() or not len(lift) or is_unbounded(lift):
        return None
    s, t = (Affine(part.matrix[:, column], part.offset, shape) for part in (lift.s, lift.t))
    weights, constant = lift.outer.affine
    rows, equal = program.matrix[:, column], program.n_equal
    data = rows[equal:], program.sides[equal:], rows[:equal], program.sides[:equal]
    f = sum_of_ratios(s, t, sign * weights) + sign * constant
    whole = None if lift.whole is None else np.flatnonzero(np.isin(column, lift.whole))
    return f, Polytope(*data, program.lower[column], program.upper[column]), whole


def _kind(lift: RatioProgram) -> Kind:
    if lift.outer.levels is None:
        return "sum of lifted ratios" if lift.whole is None else "lifted ratios in integers"
    if len(lift) > 1:
        return "minimum of lifted ratios"
    return "convex program" if lift.plain.all() else "one lifted ratio"
