"""Local ascent that leaves no steps in the history, which is kept for nodes."""

from itertools import islice

from fracopt.core.arrays import Array
from fracopt.solvers.frank_wolfe import tangents
from fracopt.solvers.search import Search

#: Oracle calls per ascent. Most converge within five.
MAX_STEPS = 20


def ascend(search: Search, weights: Array) -> None:
    """Run Frank-Wolfe from a mixture, offering the search each point on the way."""
    search.check_time()
    for _ in islice(tangents(search, search.objective, weights, "corrective"), MAX_STEPS):
        search.check_time()
