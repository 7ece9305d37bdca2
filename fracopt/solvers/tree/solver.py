"""Branch and bound for a sum of affine ratios on an oracle's set."""

from fracopt.solvers.oracle.search import OracleSearch
from fracopt.solvers.stops import StopReason
from fracopt.solvers.tree.columns import ColumnRelaxation
from fracopt.solvers.tree.engines import EitherEngine, KernelAccess
from fracopt.solvers.tree.rows import RowRelaxation
from fracopt.solvers.tree.tree import Tree


def solve_globally(search: OracleSearch) -> StopReason:
    """Maximize the search's objective, a sum of ratios, over its pool's set."""
    search.require_exact()
    access = KernelAccess(search)
    terms = access.terms()
    fallback = (RowRelaxation if search.pool.oracle.program else ColumnRelaxation)(search, terms)
    return Tree(EitherEngine(access, terms, fallback)).grow()
