"""Ratios in integer variables: rounding, and then one tree on ratios and variables."""

import math
from collections.abc import Callable

from fracopt.core.arrays import Array
from fracopt.core.result import Status
from fracopt.solvers.conic.attainment import attained
from fracopt.solvers.conic.problem import Best
from fracopt.solvers.conic.relaxation import ConicRelaxation
from fracopt.solvers.integer.branching import NOT_PROVEN, Branching
from fracopt.solvers.integer.rounding import Rounding
from fracopt.solvers.integer.subproblems import AffineSubproblems, ConicSubproblems, Subproblems
from fracopt.solvers.search import Search, Solver, StopReason
from fracopt.solvers.tree.interface import Restrictable
from fracopt.solvers.tree.rows import RowRelaxation
from fracopt.solvers.tree.terms import scaled_terms
from fracopt.solvers.tree.tree import Tree

#: Without `certify`, the tree may solve this many linear or cone programs, and fewer large ones:
#: their matrices may hold this many entries in all.
LINEAR_BUDGET, CONIC_BUDGET, WORK = 2000, 500, 2e6

METHOD = "rounding, local search, and branch and bound on ratios and variables"


def _solve(
    subproblems: Subproblems,
    start: Array | None,
    relaxation: Callable[[], Restrictable],
    budget: float,
) -> StopReason:
    """The default call is the beginning of the proof, which so never returns a worse point."""
    search, rounding = subproblems.search, Rounding(subproblems)
    search.uncertified = {}
    rounding.first_points(start)
    size = len(subproblems.program.entries[0]) + search.objective.terms.matrix.size
    budget = math.inf if search.certify else min(budget, WORK / size)
    if budget < 4 * len(search.objective.terms) and isinstance(subproblems, AffineSubproblems):
        search.check_time()
        return StopReason(Status.STALLED, NOT_PROVEN)  # it would not get past its first box
    return Tree(Branching(relaxation(), rounding, budget)).grow(search.max_iter)


def _solve_affine(search: Search) -> StopReason:
    assert search.pool.oracle.program is not None
    subproblems = AffineSubproblems(search, search.pool.oracle.program(), search.whole)
    start = None if search.start is None else search.pool.point(search.start)[search.whole]
    return _solve(
        subproblems, start, lambda: RowRelaxation(search, scaled_terms(search)), LINEAR_BUDGET
    )


def _solve_lifted(best: Best) -> StopReason:
    lift, start = best.lift, None
    if best.search.start is not None:
        picks = abs(lift.x.matrix[:, lift.whole])
        start = best.start.x @ picks if (picks.sum(axis=0) == 1).all() else None
    return _solve(ConicSubproblems(best), start, lambda: ConicRelaxation(best), CONIC_BUDGET)


INTEGER_SUM = Solver("branch_and_bound", METHOD, _solve_affine)
LIFTED_INTEGER = attained("branch_and_bound", METHOD, _solve_lifted)
