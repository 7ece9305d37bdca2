"""The default solver's point, for a proof that a limit may cut short.

A short proof would lose more to twenty local ascents than they gain it. So they run only once it
has proved long, with the arguments of a default call, which makes their point the same.
"""

import time

from fracopt.core.result import Status
from fracopt.solvers.oracle.alternating import LOCAL_SUM
from fracopt.solvers.oracle.restricted.solver import constrained
from fracopt.solvers.search import Search

#: A proof is long once it has used this share of its time limit.
LONG = 0.05


def is_due(search: Search, *, now: bool = False) -> bool:
    """Whether the proof is long, and has not yet run the default solver."""
    limit = search.uncertified.get("time_limit")
    if not search.uncertified or limit == 0:
        return False
    return now or (limit is not None and time.monotonic() >= search.began + LONG * limit)


def adopt_local_solution(search: Search, *, now: bool = False) -> None:
    """Run the default solver and offer its point, if that is due."""
    if not is_due(search, now=now):
        return
    arguments, search.uncertified = search.uncertified, {}
    result = Search(**arguments).run(constrained(LOCAL_SUM))
    search.n_direct_calls += result.n_oracle_calls
    if result.status not in (Status.INFEASIBLE, Status.NO_FEASIBLE_POINT):
        search.update_best(search.pool.adopt(result.mixture))
    if result.interrupted:
        raise KeyboardInterrupt
