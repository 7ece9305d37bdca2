"""What the rewritings know of a problem."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import cvxpy as cp

from fracopt.core.arrays import Array, Matrix


@dataclass(frozen=True, eq=False)
class RealModel:
    """A real problem that maximizes `sign` times its objective. The general methods take it too."""

    family: ClassVar[str] = "surrogate"
    kind: ClassVar[str] = "general"
    problem: cp.Problem
    variables: list[cp.Variable]
    sign: float
    integer: bool
    evaluate: Callable[[Array], tuple[float, str]]  # judges x on the problem as it was stated
    turn: Matrix  # multiplies the entries of x that were complex by 1j, and the others by 0
