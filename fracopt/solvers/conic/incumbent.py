"""The best point so far, for a sum of curved ratios."""

import math

from fracopt.solvers.conic.benson import Benson
from fracopt.solvers.conic.search import ConicSearch
from fracopt.solvers.tree.interface import Incumbent, Scale


class ConicIncumbent(Incumbent):
    """Unless a local method ran, it begins with one ascent, which gives the objective's scale."""

    search: ConicSearch

    def __init__(self, search: ConicSearch) -> None:
        self._benson = Benson(search)
        self._starts = self._benson.starts()
        if search.problem.integer is None and search.options.certify:
            self.explore()
        self._polished = search.value
        sizes = [abs(v) for v in (search.value, search.problem.centre.value) if math.isfinite(v)]
        size = max(sizes, default=0.0) or 1.0
        super().__init__(
            search,
            Scale(unit=size, shift=0.0, size=size, rounding=search.problem.noise(search.point)),
        )

    def polish(self) -> None:
        if self.search.value > self._polished + self._tol:
            self._benson.ascend(self.search.point)
            self._polished = self.search.value

    def explore(self) -> None:
        self._benson.ascend(next(self._starts))
