"""Sets given by cvxpy constraints."""

import copy
import math
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from fracopt.core.arrays import Array, Shape, dense
from fracopt.core.errors import EmptySetError, UnboundedSetError
from fracopt.core.objective import flat_point
from fracopt.core.oracle import OracleAnswer

#: The tightest feasibility and integrality tolerance at which HiGHS and SCIP stay reliable.
TOLERANCE = 1e-9
#: An entry of a mixed-integer solution this close to an integer is that integer.
INTEGRALITY = 10 * TOLERANCE
#: Clarabel's tolerances, in the order tried: it cannot always reach the first. The last is its own
#: default.
CONIC_TOLERANCES = (1e-10, 1e-9, 1e-8)
#: Clarabel's residuals add to its duality gap, so its value can err by a few times its tolerance.
CONIC_SAFETY = 10.0
#: The point of an inaccurate solve is used only if it is this close to the set, relative to its
#: size. It is the distance that the solvers allow a starting point.
INACCURATE_VIOLATION = 1e-7


class _Attempt(NamedTuple):
    options: dict[str, Any]
    error: float  # how far a successful solve's value may lie below the maximum, relative to x


_ATTEMPTS = {
    # A simplex vertex is as exact as a `Polytope`'s.
    "HIGHS": [
        _Attempt(
            {
                "primal_feasibility_tolerance": TOLERANCE,
                "dual_feasibility_tolerance": TOLERANCE,
                "mip_feasibility_tolerance": TOLERANCE,
                "mip_rel_gap": 0.0,
                "mip_abs_gap": 0.0,
            },
            0.0,
        )
    ],
    "CLARABEL": [
        _Attempt({"tol_feas": tol, "tol_gap_abs": tol, "tol_gap_rel": tol}, CONIC_SAFETY * tol)
        for tol in CONIC_TOLERANCES
    ],
    # SCIP's gap limits are 0 by default.
    "SCIP": [_Attempt({"scip_params": {"numerics/feastol": TOLERANCE}}, TOLERANCE)],
}


class CvxpySet:
    """The values that a cvxpy variable can take under cvxpy constraints.

    The problem is compiled once, with the direction as a parameter. HiGHS solves linear and
    mixed-integer linear sets, Clarabel conic ones, and SCIP, if PySCIPOpt is installed, integer
    second-order cone sets. The ``value`` of your variables is never touched.

    A conic solver is not exact, so an answer's bound includes the solver's tolerance. A solve that
    ends inaccurate gives no bound at all.

    Parameters
    ----------
    variable
        A ``cvxpy.Variable``: a vector, a matrix, or a scalar, whose points have shape (1,).
        Attributes such as ``nonneg``, ``PSD``, ``integer`` and ``boolean`` count as constraints.
    constraints
        Constraints that follow cvxpy's DCP rules. They may hold other variables, and parameters.

    Attributes
    ----------
    shape
        The shape of a point.
    integer
        Whether any variable is integer or boolean. Solvers then work on the convex hull of the
        set. The answer to one ratio is still a point of the set; other answers can be mixtures,
        and their message says so.

    Examples
    --------
    >>> import cvxpy as cp, fracopt as fo
    >>> x = cp.Variable(2, integer=True)
    >>> X = fo.CvxpySet(x, [x >= 0, 2 * cp.sum(x) <= 7, x[0] - x[1] <= 1.5])
    >>> fo.dinkelbach(fo.SumOfRatios([[5, 1]], [[1, 2]], a0=[1], b0=[3]), X).x
    array([2., 1.])
    """

    def __init__(self, variable: Any, constraints: Iterable[Any]) -> None:
        self.variable, self.constraints = _checked_variable(variable), _checked(constraints)
        self.shape: Shape = tuple(variable.shape) or (1,)
        self._flat = cp.reshape(variable, (variable.size,), order="C")
        self._direction = cp.Parameter(variable.size, value=np.zeros(variable.size))
        self._linear = cp.Problem(cp.Maximize(self._direction @ self._flat), [*self.constraints])
        self._target = cp.Parameter(variable.size)
        distance = cp.norm_inf(self._flat - self._target)
        self._nearest = cp.Problem(cp.Minimize(distance), [*self.constraints])
        # A FiniteSet constraint brings in boolean variables of its own.
        self.integer: bool = self._linear.is_mixed_integer() or any(
            isinstance(constraint, cp.constraints.FiniteSet) for constraint in self.constraints
        )
        self._solver: str | None = None
        self._lock = threading.RLock()

    def maximize(self, direction: ArrayLike) -> OracleAnswer:
        """Return a point that maximizes ``<direction, x>``, with a bound on the maximum."""
        slopes = flat_point("direction", direction, self.shape)
        scale = float(np.abs(slopes).max())
        with self._lock:
            self._direction.value = slopes / (scale or 1.0)  # the solvers' tolerances are absolute
            point, error = self._solve(self._linear)
        size = max(1.0, float(np.abs(point).max()))
        if error == math.inf and self.violation(point) > INACCURATE_VIOLATION * size:
            raise self._failure("inaccurate, at a point outside the set")
        value = float(slopes @ point)
        margin = error * max(scale * size, abs(value)) if scale else 0.0
        return OracleAnswer(point.reshape(self.shape), None, value + margin)

    def violation(self, x: ArrayLike) -> float:
        """Return the largest coordinate of the step from `x` to the nearest point; 0 inside.

        It is as accurate as the solver. A mixture of an integer set's points is not in the set.
        """
        point = flat_point("x", x, self.shape)
        with self._lock:
            self._target.value = point
            nearest, error = self._solve(self._nearest)
        if error == math.inf:
            raise self._failure("inaccurate")
        return float(np.abs(nearest - point).max())

    def _solve(self, problem: Any) -> tuple[Array, float]:
        """Return the flat solution and its relative error, which is infinite if unknown."""
        inaccurate = None
        for attempt in _ATTEMPTS[self._choose_solver()]:
            solution = self._run(problem, attempt)
            status = solution.status
            if status == cp.OPTIMAL:
                return self._point(solution), attempt.error
            if status == cp.OPTIMAL_INACCURATE and inaccurate is None:
                inaccurate = solution
            if status == cp.settings.INFEASIBLE_OR_UNBOUNDED:
                status = cp.INFEASIBLE if self._is_empty(attempt) else cp.UNBOUNDED
            if status == cp.INFEASIBLE:
                raise EmptySetError("The set is empty: its constraints contradict each other.")
            if status == cp.UNBOUNDED:
                raise UnboundedSetError(
                    f"The set is unbounded. Add constraints that bound {self.variable.name()}."
                )
        if inaccurate is None:
            raise self._failure(status)
        return self._point(inaccurate), math.inf

    def _run(self, problem: Any, attempt: _Attempt) -> Any:
        # These are the steps of `problem.solve` but the last, which would overwrite the values of
        # the user's variables and multipliers.
        options = copy.deepcopy(attempt.options)  # cvxpy's solver interfaces consume them
        data, chain, inverse = problem.get_problem_data(self._solver, solver_opts={})
        return chain.invert(chain.solve_via_data(problem, data, solver_opts=options), inverse)

    def _is_empty(self, attempt: _Attempt) -> bool:
        self._direction.value = np.zeros(self.variable.size)
        return bool(self._run(self._linear, attempt).status != cp.OPTIMAL)

    def _choose_solver(self) -> str:
        for parameter in self._linear.parameters():
            if parameter.value is None:
                raise ValueError(f"The parameter {parameter.name()} has no value. Give it one.")
        if self._solver is not None:
            return self._solver
        for solver in ("HIGHS", "SCIP" if self.integer else "CLARABEL"):
            try:
                self._linear.get_problem_data(solver, solver_opts={})
            except cp.SolverError:  # it is not installed, or lacks a cone that the set needs
                continue
            self._solver = solver
            return solver
        raise ValueError(
            "No installed solver takes these constraints. With integer variables they must be "
            "linear, or second-order cones if PySCIPOpt is installed."
        )

    def _point(self, solution: Any) -> Array:
        point = dense(solution.primal_vars[self.variable.id]).ravel()
        if self.integer:
            attributes = self.variable.attributes
            whole = attributes["integer"] is True or attributes["boolean"] is True
            rounded = np.round(point)
            point = np.where(whole | (np.abs(point - rounded) <= INTEGRALITY), rounded, point)
        return point + 0.0  # adding 0 turns -0.0 into 0.0

    def _failure(self, status: str) -> RuntimeError:
        return RuntimeError(
            f"{self._solver} failed on the set ({status}). Check that the set is bounded and not "
            "empty, and rescale its data."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return CvxpySet, (self.variable, self.constraints)

    def __repr__(self) -> str:
        count = f"{len(self.constraints)} constraint{'s' * (len(self.constraints) != 1)}"
        return f"<CvxpySet: x of shape {self.shape}, {count}{', integer' * self.integer}>"


def _checked_variable(variable: Any) -> Any:
    if not isinstance(variable, cp.Variable):
        raise TypeError(
            f"variable must be a cvxpy.Variable, not {type(variable).__name__}. For an "
            "expression, make a new variable and constrain it to equal the expression."
        )
    if variable.is_complex():
        raise ValueError("variable must be real: complex numbers have no order.")
    return variable


def _checked(constraints: Any) -> tuple[Any, ...]:
    if isinstance(constraints, cp.Constraint):
        constraints = [constraints]
    if not isinstance(constraints, Iterable):
        raise TypeError(f"constraints must be a list of cvxpy constraints, not {constraints!r}.")
    items = tuple(constraints)
    for index, item in enumerate(items):
        if not isinstance(item, cp.Constraint):
            raise TypeError(f"constraints[{index}] is {item!r}, not a cvxpy constraint.")
        if not item.is_dcp():
            raise ValueError(
                f"constraints[{index}], {item}, breaks cvxpy's DCP rules, so the set is not known "
                "to be convex. Write it as convex <= concave, or as affine == affine."
            )
    return items
