"""The best point so far, for a sum of affine ratios."""

from collections.abc import Callable

import numpy as np

from fracopt.core.arrays import Array
from fracopt.solvers.oracle.frank_wolfe import polish
from fracopt.solvers.oracle.search import OracleSearch
from fracopt.solvers.tree.interface import Incumbent, Solution
from fracopt.solvers.tree.terms import Terms

#: A smaller scaled gain may come from breaking rows within the solver's tolerance.
CLEAR_GAIN = 1e-7


class PooledIncumbent(Incumbent):
    search: OracleSearch

    def __init__(self, search: OracleSearch, terms: Terms) -> None:
        super().__init__(search, terms)
        self.terms, self._polished = terms, -np.inf

    def consider(self, solution: Solution, mixture: Callable[[bool], Array | None]) -> None:
        """Take the point of a relaxation's last solution if it is better."""
        gain = solution.attained - self.value
        if gain > 0 and (weights := mixture(gain < CLEAR_GAIN)) is not None:
            self.search.offer_mixture(weights)
        self.search.run_primal_heuristic()

    def polish(self) -> None:
        if self.search.value > self._polished + self._tol:
            assert self.search.weights is not None
            polish(self.search, self.search.weights)
            self._polished = self.search.value

    def explore(self) -> None:
        """Ascend from the oracle's answer to a random combination of the outcomes."""
        pool, outcomes = self.search.pool, self.terms.outcomes
        atom, _ = pool.maximize(outcomes.direction(self.search.rng.standard_normal(len(outcomes))))
        polish(self.search, pool.atom(atom))
