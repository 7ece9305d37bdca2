"""The user's cvxpy problem, as the table of methods sees it."""

from typing import ClassVar

import cvxpy as cp
import numpy as np

from fracopt.core.arrays import Array, Shape
from fracopt.core.constraints import Constraint
from fracopt.core.mixture import Mixture
from fracopt.core.problem import Sense
from fracopt.core.result import Result
from fracopt.modelling.evaluation import Evaluator
from fracopt.modelling.reading import Reading, read
from fracopt.sets.compilation import check_parameters
from fracopt.sets.program import Duals
from fracopt.sets.reuse import remembered
from fracopt.solvers.conic.problem import Point, RatioProgram
from fracopt.solvers.search import Candidate
from fracopt.solvers.stops import UNMET


class CvxpyModel:
    """A flat x holds the entries of the problem's variables one after another, each row by row."""

    family: ClassVar[str] = "cvxpy"
    kind: ClassVar[str] = "general"
    constraints: ClassVar[tuple[Constraint, ...]] = ()  # those of `maximize`, of which it has none

    def __init__(self, problem: cp.Problem) -> None:
        check_parameters(problem)
        self.problem, self.variables = problem, problem.variables()
        if not self.variables:
            raise ValueError("The problem has no variables.")
        for variable in self.variables:
            if variable.is_complex():
                raise ValueError(f"{variable.name()} is complex. Use its real and imaginary parts.")
        self.sense: Sense = "max" if isinstance(problem.objective, cp.Maximize) else "min"
        self.sign = 1.0 if self.sense == "max" else -1.0
        self.integer = bool(problem.is_mixed_integer())
        size, first = sum(variable.size for variable in self.variables), self.variables[0].shape
        self.shape: Shape = first if len(self.variables) == 1 and first else (size,)
        # What is remembered must not refer to the problem, or that could never be freed.
        self.evaluate = remembered(
            "evaluator", lambda: Evaluator(cp.Problem(problem.objective, problem.constraints))
        )
        self.duals: Duals = {}
        self._reading: Reading | None = None

    def ratio_program(self) -> RatioProgram:
        """Compile the problem, or raise `Unsupported` if it is not made of suitable ratios."""
        objective, constraints = self.problem.objective.expr, self.problem.constraints
        self._reading = read(self.variables, objective, self.sign, constraints)
        return self._reading.program

    def find_duals(self, best: Candidate) -> None:
        """Find the duals at a point that is optimal or stationary."""
        if self.integer or not best.attained or not self.problem.constraints:
            return
        if best.duals is not None:
            self.duals = best.duals()
        elif self._reading is not None:
            point = best.source if isinstance(best.source, Point) else None
            self.duals = self._reading.duals(best.x, point)

    def unpack(self, result: Result[Mixture]) -> None:
        """Leave the answer in the variables, or clear them if there is no feasible point."""
        set_values(self.variables, None if result.status in UNMET else result.x.ravel())


def set_values(variables: list[cp.Variable], x: Array | None) -> None:
    """Give each variable its entries of x."""
    stops = np.cumsum([variable.size for variable in variables])
    for variable, stop in zip(variables, stops, strict=True):
        own = None if x is None else x[stop - variable.size : stop].reshape(variable.shape).copy()
        variable.save_value(own)
