"""The one thing that a feasible set must do: answer a linear maximization."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, runtime_checkable

from numpy.typing import ArrayLike

from fracopt.core.arrays import Array


@dataclass(frozen=True, eq=False)
class OracleAnswer:
    """An oracle's answer to ``maximize <direction, x>``.

    Attributes
    ----------
    point
        A point of the set, in the shape of the direction.
    witness
        Whatever attains the point: a vertex's index, a path, a decision rule.
    bound
        A proven upper bound on the linear maximum: ``<direction, point>`` for an exact oracle,
        and infinity, the default, for a heuristic.
    condition
        What this bound depends on, if anything. It appears in the result.
    caveat
        Why the bound is loose or infinite, though the oracle is no heuristic. It appears in the
        message of a proof that stalls.
    """

    point: Array
    witness: Any = None
    bound: float = math.inf
    condition: str = field(default="", repr=False)
    caveat: str = field(default="", repr=False)


@runtime_checkable
class LinearMaxOracle(Protocol):
    """A compact convex set, known only through linear maximization.

    Write a class with this one method, or a plain function of the direction. Return an
    `OracleAnswer`, or just the point. A bare point promises nothing, so no result is called
    optimal on its strength, unless you ask for a proof with ``certify=True``: that takes your word
    that the point is an exact maximizer, and says so in the result.

    Examples
    --------
    >>> import numpy as np, fracopt as fo
    >>> def unit_cube(direction):
    ...     return (direction > 0).astype(float)
    >>> fo.maximize(fo.SumOfRatios([[6, 5, 1]], [[3, 2, 4]], b0=[1]), unit_cube).x
    array([1., 1., 0.])
    """

    def maximize(self, direction: Array, /) -> OracleAnswer | ArrayLike:
        """Return a point of the set that maximizes ``<direction, x>``."""
        ...


Oracle: TypeAlias = LinearMaxOracle | Callable[[Array], OracleAnswer | ArrayLike]
