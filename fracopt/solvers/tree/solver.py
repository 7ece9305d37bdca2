"""The entry points of branch and bound."""

from fracopt.core.checks import RandomState
from fracopt.core.mixture import Mixture
from fracopt.core.oracle import Oracle
from fracopt.core.problem import require_sum
from fracopt.core.ratios import SumOfRatios
from fracopt.core.result import Result
from fracopt.solvers.search import Callback, Search, Solver, StopReason
from fracopt.solvers.tree.columns import ColumnRelaxation
from fracopt.solvers.tree.rows import RowRelaxation
from fracopt.solvers.tree.terms import scaled_terms
from fracopt.solvers.tree.tree import Tree


def branch_and_bound(
    objective: SumOfRatios,
    oracle: Oracle,
    *,
    tol: float = 1e-6,
    rtol: float = 0.0,
    max_iter: int | None = None,
    time_limit: float | None = None,
    random_state: RandomState = 0,
    progress: bool = False,
    callback: Callback | None = None,
) -> Result[Mixture]:
    """Find the global maximum of a sum of ratios, and prove it.

    The method splits the ranges of the ratios and of their denominators into boxes, and bounds the
    sum on each box by a linear program. The work grows exponentially with the number of ratios,
    and mildly with the size of x. However the solve ends, ``value <= optimum <= bound`` holds, up
    to floating-point rounding. ``minimize(..., certify=True)`` proves a minimum.

    Parameters
    ----------
    objective
        A `SumOfRatios`. Numerators and weights may have any sign.
    oracle
        The feasible set: a `Polytope`, or any oracle that is exact or states a finite bound.
        A bare point is taken to be an exact maximizer.
    tol
        The gap at which to stop. It shrinks with an objective far below 1. If floating point or
        the oracle's bounds cannot prove so small a gap, the status is `STALLED`.
    rtol
        The same gap, as a share of the value. Meeting either one is enough.
    max_iter, time_limit
        Limits in nodes and in seconds. Your own oracle is never cut short. The first finite bound
        costs two calls per ratio, and is sought for up to a second even if the time is up.
    random_state
        Seeds the local ascents that look for a better point during a long solve.
    progress
        Whether to show a progress bar.
    callback
        Called with one `Iterate` per node, which holds the best point so far; returning True stops
        the solve. Its ``detail`` has these keys:

        ``"box"``
            Shape (p, 2): the least and the greatest value of each unweighted ratio in the node.
            The first box leaves out values too poor for any optimum. A row is infinite if its
            ratio is not split by itself: its weight is 0, or it shares its denominator.
        ``"tightened"``
            The same, without the parts that were shown to hold no better point.
        ``"bound"``
            The bound on the objective over the node's points within ``"tightened"``.
        ``"fate"``
            ``"split"``, ``"pruned"``, or ``"stalled"`` if splitting cannot improve the bound.
        ``"depth"``
            The number of splits above the node.

        Denominators are split too, so the ratios' boxes of two nodes can overlap.

    Raises
    ------
    ValueError
        If the oracle is a heuristic.
    EmptySetError, UnboundedSetError, DenominatorError
        If the problem has no optimum to prove.

    Examples
    --------
    >>> import fracopt as fo
    >>> f = fo.SumOfRatios([[1, 9, 4], [5, 0, 2], [2, 6, 2]], [[1, 3, 9], [1, 1, 6], [6, 2, 8]])
    >>> r = fo.branch_and_bound(f, fo.Simplex(3))
    >>> r.status.name, round(r.value, 6), r.gap <= 1e-6
    ('OPTIMAL', 6.430022, True)
    """
    require_sum(objective)
    return Search(certify=True, n_starts=20, **locals()).run(BRANCH_AND_BOUND)


def solve_global(search: Search) -> StopReason:
    """Maximize the search's objective, a sum of ratios, over its pool's set."""
    search.require_exact()
    terms = scaled_terms(search)
    relaxation = (RowRelaxation if search.pool.oracle.program else ColumnRelaxation)(search, terms)
    return Tree(relaxation).grow(search.max_iter)


BRANCH_AND_BOUND = Solver("branch_and_bound", "branch and bound", solve_global)
