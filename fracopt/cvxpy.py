"""Import this module to let a cvxpy problem be solved by ``problem.solve(method="fracopt")``.

The call takes any option of `fracopt.solve`, and returns the value. As in cvxpy, an infeasible or
unbounded problem gives an infinity, and a solve that finds no point raises ``cvxpy.SolverError``.

Examples
--------
>>> import cvxpy as cp, fracopt.cvxpy
>>> x = cp.Variable(nonneg=True)
>>> problem = cp.Problem(cp.Maximize(cp.sqrt(x) / (x + 1)))
>>> round(problem.solve(method="fracopt"), 6), problem.status
(0.5, 'optimal')
"""

from contextlib import suppress
from typing import Any

import cvxpy as cp

from fracopt.core.errors import EmptySetError, PoleError, UnboundedSetError
from fracopt.optimize import solve


def _solve(problem: cp.Problem, **options: Any) -> float:
    with suppress(EmptySetError, UnboundedSetError, PoleError):  # the status says which
        result = solve(problem, **options)
        if problem.status is None:
            raise cp.SolverError(result.message)
    return float(problem.value)


cp.Problem.register_solve("fracopt", _solve)
