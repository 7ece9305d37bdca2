"""The two solvers for a sum of lifted ratios: local ascents, and the tree."""

from fracopt.solvers.conic.attainment import attained
from fracopt.solvers.conic.benson import Benson, wrong_sign
from fracopt.solvers.conic.problem import Best
from fracopt.solvers.conic.relaxation import ConicRelaxation
from fracopt.solvers.search import UNRESOLVED, StopReason
from fracopt.solvers.tree.tree import Tree


def _ascend(best: Best) -> StopReason:
    return Benson(best, record=True).from_starts(best.search.rng)


def _prove(best: Best) -> StopReason:
    relaxation = ConicRelaxation(best)
    reason = Tree(relaxation).grow(best.search.max_iter)
    if reason is UNRESOLVED and not best.search.closed:
        relaxation.incumbent.head_start()
        return wrong_sign(best.lift, relaxation.negative) or reason
    return reason


LIFTED_SUM = attained(
    "alternating_maximization", "Benson's alternation, with exact convex steps", _ascend
)
LIFTED_GLOBAL = attained("branch_and_bound", "branch and bound, on cone programs", _prove)
