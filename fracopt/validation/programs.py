"""Solve a cvxpy problem accurately, or say why not.

`CvxpySet` has a routine like this one. They are kept apart so that each checks the other.
"""

import warnings
from typing import Any

import cvxpy as cp

from fracopt.core.arrays import Array, dense
from fracopt.core.errors import EmptySetError, UnboundedSetError

#: Clarabel's tolerances, in the order tried: it cannot always reach the first. The last is its own
#: default.
CONIC_TOLERANCES = (1e-11, 1e-10, 1e-9, 1e-8)
#: The tightest tolerance at which the mixed-integer solvers stay reliable.
INTEGER_TOLERANCE = 1e-9
#: How far a point may miss the set or a constraint, relative to its size. It leaves room for
#: solvers' tolerances and for probabilities in float32.
FEASIBILITY = 1e-6


class NoReferenceError(ValueError):
    """cvxpy cannot state the problem, or could not solve it accurately."""


def solve(problem: Any, x: Any, *, integer: bool = False) -> Array:
    """Return the optimal value of the variable `x`, and leave all variables as they were."""
    status = "no installed solver takes it"
    for solver, options in _attempts(integer):
        try:
            with warnings.catch_warnings():  # cvxpy warns even where its approximation is exact
                warnings.filterwarnings("ignore", r"geo_mean .* \(error: 0\.00e\+00\)")
                data, chain, inverse = problem.get_problem_data(solver, solver_opts={})
        except cp.SolverError:
            continue
        solution = chain.invert(chain.solve_via_data(problem, data, solver_opts=options), inverse)
        status = solution.status
        if status == cp.OPTIMAL:
            return dense(solution.primal_vars[x.id])
        if status == cp.INFEASIBLE:
            raise EmptySetError("cvxpy finds no point that meets the constraints.")
        if status == cp.UNBOUNDED:
            raise UnboundedSetError("cvxpy finds the objective unbounded on the set.")
    raise NoReferenceError(f"cvxpy could not solve the problem accurately ({status}).")


def _attempts(integer: bool) -> list[tuple[str, dict[str, Any]]]:
    if integer:
        gaps = {"mip_rel_gap": 0.0, "mip_abs_gap": 0.0}
        return [
            ("HIGHS", {"mip_feasibility_tolerance": INTEGER_TOLERANCE, **gaps}),
            ("SCIP", {"scip_params": {"numerics/feastol": INTEGER_TOLERANCE}}),
        ]
    # An interior-point method, even for linear programs: the sets use HiGHS's simplex method.
    return [
        ("CLARABEL", {"tol_feas": tol, "tol_gap_abs": tol, "tol_gap_rel": tol})
        for tol in CONIC_TOLERANCES
    ]
