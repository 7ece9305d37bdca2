"""A search whose points are those of a `RatioProgram`."""

import numpy as np

from fracopt.core.objective import flat_point
from fracopt.solvers.conic.problem import Point, RatioProgram
from fracopt.solvers.oracle.membership import require_near
from fracopt.solvers.search import Candidate, Search


class ConicSearch(Search):
    """It begins by offering the set's centre, and `start`, which is x0 if that is given."""

    def __init__(self, search: Search, problem: RatioProgram) -> None:
        super().__init__(search)
        self.problem, self.start = problem, problem.centre
        if self.options.x0 is not None:
            x0, home = flat_point("x0", self.options.x0, self.shape), problem.original or problem
            inside = home.engine.nearest(home.x, x0)
            require_near(x0, float(np.abs(inside - x0).max()))
            self.start = problem.at(inside)
        self.offer_point(problem.centre)
        self.offer_point(self.start)

    @property
    def point(self) -> Point:
        """The best point so far, or the centre while there is none."""
        if (best := self.best) is None:
            return self.problem.centre
        return best.source if isinstance(best.source, Point) else self.problem.at(best.x)

    def offer_point(self, point: Point | None, *, insist: bool = False) -> None:
        """Keep a point if it is the best so far, and integer where it must be."""
        if point is not None and self.problem.admits(point):
            self.offer(Candidate(point.x, point.value, source=point), insist=insist)
