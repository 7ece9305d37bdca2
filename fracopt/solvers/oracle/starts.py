"""Starting points for a local method on an oracle."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from fracopt.core.arrays import Array
from fracopt.core.objective import is_concave
from fracopt.solvers.oracle.search import OracleSearch
from fracopt.solvers.oracle.steps import finite_slopes

#: A start lies this far from a vertex toward the centre, which keeps numerators off zero.
INTERIOR = 0.1


def starts(search: OracleSearch) -> Iterator[Array]:
    """Yield x0 or the centre, then points near the vertices that random emphases favour.

    Local maxima differ in which ratios they favour. So each start asks the oracle about the
    gradient, at a random atom, of the sum with very uneven random weights. The objective and
    any nonlinear constraints take turns, since a constraint can have peaks of its own.
    """
    pool, rng = search.pool, search.rng
    pool.any_atom()
    yield pool.centre() if search.start is None else search.start
    for f in cycle([search.objective, *search.problem.slacks]):
        if f.outcomes_per_part == 1 and not is_concave(f):
            # Nothing is known of where the peaks are: go any share of the way to any vertex.
            atom, _ = pool.maximize(f.terms.direction(rng.standard_normal(len(f.terms))))
            inside = rng.dirichlet(np.ones(len(pool)))
            yield inside + rng.random() * (pool.atom(atom) - inside)
            continue
        sides = f.outcomes_per_part  # a ratio's two outcomes share a weight
        emphasis = np.tile(rng.exponential(size=len(f.terms) // sides) ** 2, sides)
        slopes, _ = finite_slopes(f, f.terms(pool.points[rng.integers(len(pool))]))
        atom, _ = pool.maximize(f.terms.direction(emphasis * slopes))
        yield (1 - INTERIOR) * pool.atom(atom) + INTERIOR * pool.centre()
