"""Ratios in integer variables: rounding, and then one tree on ratios and variables."""

from fracopt.solvers.conic.search import ConicSearch
from fracopt.solvers.integer.branching import Branching
from fracopt.solvers.integer.rounding import Rounding
from fracopt.solvers.integer.subproblems import subproblems_of
from fracopt.solvers.stops import NOT_PROVEN, NOTHING_FEASIBLE, StopReason
from fracopt.solvers.tree.tree import Tree


def solve_locally(search: ConicSearch) -> StopReason:
    """Round a local optimum of the relaxation, and improve the point by local search."""
    Rounding(subproblems_of(search)).first_points()
    if search.best is None:
        return NOTHING_FEASIBLE
    search.record(search.best.x, search.value)
    return NOT_PROVEN


def solve_globally(search: ConicSearch) -> StopReason:
    """`certify` only lifts the limit on the tree's work, so its point is never worse."""
    subproblems = subproblems_of(search)
    rounding = Rounding(subproblems)
    if search.best is None:
        rounding.first_points()
    if search.best is None:
        return NOTHING_FEASIBLE
    return Tree(Branching(subproblems.relaxation(), rounding)).grow()
