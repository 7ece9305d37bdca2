"""The best point so far, for a sum of lifted ratios."""

import math

from fracopt.solvers.conic.benson import Benson
from fracopt.solvers.conic.problem import Best
from fracopt.solvers.tree.head_start import is_due
from fracopt.solvers.tree.interface import Incumbent, Scale


class ConicIncumbent(Incumbent):
    """It begins with one ascent, whose value gives the objective its scale."""

    def __init__(self, best: Best) -> None:
        self.best, self._benson = best, Benson(best)
        self._starts = self._benson.starts(best.search.rng)
        if best.lift.whole is None:
            self.explore()
        self._polished = best.search.value
        sizes = [abs(v) for v in (best.search.value, best.lift.centre.value) if math.isfinite(v)]
        size = max(sizes, default=0.0) or 1.0
        super().__init__(
            best.search,
            Scale(unit=size, shift=0.0, size=size, rounding=best.lift.noise(best.point)),
        )

    def polish(self) -> None:
        if self.search.value > self._polished + self._tol:
            self._benson.ascend(self.best.point)
            self._polished = self.search.value

    def explore(self) -> None:
        self._benson.ascend(next(self._starts))

    def head_start(self, now: bool = True) -> None:
        search = self.search
        if is_due(search, now=now):
            rng, search.uncertified = search.uncertified["random_state"], {}
            self._benson.from_starts(rng)
