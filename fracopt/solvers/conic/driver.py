"""What is done before and after every method that works on a `RatioProgram`."""

from collections.abc import Callable

from fracopt.solvers.conic.attainment import check_attained
from fracopt.solvers.conic.problem import RatioProgram
from fracopt.solvers.conic.search import ConicSearch
from fracopt.solvers.search import Candidate, Search
from fracopt.solvers.stops import StopReason


def run_on_program(
    method: Callable[[ConicSearch], StopReason], parent: Search, problem: RatioProgram
) -> StopReason:
    """Run a method, and tell whether the value that it found is attained."""
    search = ConicSearch(parent, problem)
    search.assume(problem.condition)
    try:
        reason = method(search)
        check_attained(search)
        return reason
    finally:
        search.allow_for_rounding(problem.noise(search.point))
        if search.best is None:
            search.offer_infeasible(Candidate(problem.centre.x, problem.centre.value))
