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
from fracopt.modelling.reading import read
from fracopt.sets.compilation import check_parameters
from fracopt.solvers.conic.problem import RatioProgram
from fracopt.solvers.stops import UNMET


class CvxpyModel:
    """A flat x holds the entries of the problem's variables one after another, each row by row."""

    family: ClassVar[str] = "cvxpy"
    kind: ClassVar[str] = "general"
    constraints: ClassVar[tuple[Constraint, ...]] = ()  # those of `maximize`, of which it has none

    def __init__(self, problem: cp.Problem) -> None:
        if not isinstance(problem, cp.Problem):
            raise TypeError(f"problem must be a cvxpy.Problem, not {type(problem).__name__}.")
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
        self.evaluate = Evaluator(problem)

    def ratio_program(self) -> RatioProgram:
        """Compile the problem, or raise `Unsupported` if it is not made of suitable ratios."""
        objective, constraints = self.problem.objective.expr, self.problem.constraints
        return read(self.variables, objective, self.sign, constraints)

    def unpack(self, result: Result[Mixture]) -> None:
        """Leave the answer in the variables, or clear them if there is no feasible point."""
        set_values(self.variables, None if result.status in UNMET else result.x.ravel())


def set_values(variables: list[cp.Variable], x: Array | None) -> None:
    """Give each variable its entries of x."""
    stops = np.cumsum([variable.size for variable in variables])
    for variable, stop in zip(variables, stops, strict=True):
        own = None if x is None else x[stop - variable.size : stop].reshape(variable.shape).copy()
        variable.save_value(own)
