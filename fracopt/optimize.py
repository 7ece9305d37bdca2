"""`maximize`, `minimize` and `solve`: the entries to the table of methods."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from fracopt import methods
from fracopt.core.checks import RandomState
from fracopt.core.constraints import Constraint
from fracopt.core.mixture import Mixture
from fracopt.core.objective import ObjectiveLike
from fracopt.core.options import Callback, Certify, Options
from fracopt.core.oracle import Oracle
from fracopt.core.result import Result
from fracopt.solvers.oracle.problem import OracleProblem

if TYPE_CHECKING:
    import cvxpy as cp


def maximize(
    objective: ObjectiveLike,
    oracle: Oracle,
    *,
    constraints: Sequence[Constraint] = (),
    certify: Certify = None,
    integer: bool = False,
    n_starts: int | None = None,
    x0: ArrayLike | None = None,
    tol: float | None = None,
    rtol: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    random_state: RandomState = 0,
    progress: bool = False,
    callback: Callback | None = None,
) -> Result[Mixture]:
    """Maximize an objective over a set, with the solver that suits its structure.

    A linear objective takes one oracle call, one ratio `dinkelbach`, a concave objective
    `frank_wolfe`, and a minimum of ratios the generalized Dinkelbach method. With an exact oracle
    these are proven optimal. Any other objective takes `frank_wolfe` from several starts, which
    finds a stationary point. For a sum of ratios, `branch_and_bound` then tries to prove it.

    Parameters
    ----------
    objective
        A `SumOfRatios`, an `Objective`, or an array of linear coefficients.
    oracle
        The feasible set: any `LinearMaxOracle`.
    constraints
        From `at_least` and `at_most`. If no point is found that meets them, even because a limit
        struck first, the status is `INFEASIBLE` or `NO_FEASIBLE_POINT`.
    certify
        True proves the global optimum however long that takes, and raises an error if the problem
        or the oracle allows no proof. False searches locally only. By default a local search is
        followed by about half a second of proof, unless you pass `x0` or `n_starts`.
        ``"exact"`` also gives the result a ``certificate``, which `check_certificate` verifies in
        rational arithmetic. It takes affine ratios on a `Polytope`, `Simplex`, `ConvexHull` or
        `DiscreteDistribution`.
    integer
        Return one of your oracle's own answers, and no mixture of them. The bound is that of their
        convex hull. A `Polytope` or `CvxpySet` with integer variables needs no such flag.
    n_starts, random_state
        The number of starts, and their seed, for a problem that can have several peaks. By default
        there are 20, or as many as about twenty seconds of work allow.
    x0
        A point of the set from which a local solver starts, if it meets the linear constraints.
    tol, rtol
        The gap within which a result is optimal: as a number, and as a share of the value. Meeting
        either is enough. Both are 1e-6 by default, but if you give only `tol`, it alone counts.
    max_iter, time_limit
        Limits in steps (1,000 per start by default, and none for a proof) and in seconds. The best
        point so far is returned at a limit, and after Ctrl-C.
    progress
        Show a progress bar.
    callback
        Called with each `Iterate`; returning True stops the solve.

    Raises
    ------
    EmptySetError, UnboundedSetError, DenominatorError
        If the problem has no answer. For ratios on a built-in set, the set may be unbounded and a
        denominator may touch zero, as long as the objective is bounded.

    Examples
    --------
    >>> import fracopt as fo
    >>> f = fo.SumOfRatios([[1, 9, 4], [5, 0, 2], [2, 6, 2]], [[1, 3, 9], [1, 1, 6], [6, 2, 8]])
    >>> r = fo.maximize(f, fo.Simplex(3), certify=True)
    >>> r.status.name, round(r.value, 5), r.x.round(3)
    ('OPTIMAL', 6.43002, array([0.884, 0.116, 0.   ]))
    """
    options = Options(
        certify, n_starts, x0, tol, rtol, max_iter, time_limit, random_state, progress, callback
    )
    problem = OracleProblem.read(objective, oracle, options, "max", constraints, integer)
    return methods.solve(problem, options)


def minimize(
    objective: ObjectiveLike,
    oracle: Oracle,
    *,
    constraints: Sequence[Constraint] = (),
    certify: Certify = None,
    integer: bool = False,
    n_starts: int | None = None,
    x0: ArrayLike | None = None,
    tol: float | None = None,
    rtol: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    random_state: RandomState = 0,
    progress: bool = False,
    callback: Callback | None = None,
) -> Result[Mixture]:
    """Minimize an objective. The parameters are those of `maximize`; the bound is from below.

    Examples
    --------
    >>> import fracopt as fo
    >>> r = fo.minimize(fo.SumOfRatios([[1, 9, 4]], [[1, 3, 8]]), fo.Simplex(3))
    >>> r.status.name, r.value, r.bound
    ('OPTIMAL', 0.5, 0.5)
    """
    options = Options(
        certify, n_starts, x0, tol, rtol, max_iter, time_limit, random_state, progress, callback
    )
    problem = OracleProblem.read(objective, oracle, options, "min", constraints, integer)
    return methods.solve(problem, options)


def solve(
    problem: cp.Problem,
    *,
    certify: bool | None = None,
    n_starts: int | None = None,
    x0: ArrayLike | None = None,
    tol: float | None = None,
    rtol: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    random_state: RandomState = 0,
    progress: bool = False,
    callback: Callback | None = None,
) -> Result[Mixture]:
    """Solve a cvxpy problem that holds ratios, as it is written.

    As cvxpy's own solve does, it sets the variables' values, the problem's ``status`` and
    ``value``, and the constraints' ``dual_value``. Solving again reuses the compilation.

    Each ratio must be concave over convex where a higher value is better, and convex over concave
    where a lower one is. Over an affine denominator, the numerator may have any sign. One ratio,
    the least of several, and a problem with none are solved with a proof. A sum of ratios, or of
    increasing concave functions of them, takes Benson's alternation from several starts, and then
    branch and bound. Constraints may compare ratios with constants, and variables may be integer.
    Every answer is checked on the problem's own expressions before it is returned.

    Parameters
    ----------
    problem
        A ``cvxpy.Problem``, DCP or not. Its parameters are read at each call.
    certify, n_starts, x0, tol, rtol, max_iter, time_limit, random_state, progress, callback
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
        If the problem has no answer: no point, an unbounded objective, or a denominator that
        changes sign.

    Examples
    --------
    >>> import cvxpy as cp, fracopt as fo
    >>> power = cp.Variable(nonneg=True)
    >>> r = fo.solve(cp.Problem(cp.Maximize(cp.log1p(power) / (power + 1))))
    >>> r.status.name, round(r.value, 6), round(float(power.value), 3)  # 1 / e, at e - 1
    ('OPTIMAL', 0.367879, 1.718)
    """
    from fracopt.cvxpy_route import solve_problem  # `maximize` need not wait for cvxpy to load

    options = Options(
        certify, n_starts, x0, tol, rtol, max_iter, time_limit, random_state, progress, callback
    )
    return solve_problem(problem, options)
