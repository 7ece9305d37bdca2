"""What an oracle offers beside its linear maximization."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from numpy.typing import ArrayLike

from fracopt.core.affine import Affine
from fracopt.core.arrays import Array, Shape
from fracopt.core.oracle import Oracle, OracleAnswer

if TYPE_CHECKING:  # a user's oracle needs neither HiGHS nor SciPy
    from fracopt.sets.linear import LinearEngine
    from fracopt.sets.program import Program


class Capabilities(NamedTuple):
    """An oracle's optional members. docs/oracles.md describes the public ones."""

    maximize: Callable[[Array], OracleAnswer | ArrayLike]
    maximize_each: Callable[[Array], Sequence[OracleAnswer | ArrayLike]] | None
    shape: Shape | None
    default_shape: Shape | None  # serves an objective that states none
    heuristic: bool
    condition: str
    violation: Callable[[Array], float] | None
    reset: Callable[[], None]
    factors: int  # a product of so many sets has their points side by side, and their witnesses

    # Only the built-in sets have the rest.
    integer: bool
    description: Callable[[], tuple[Program, Affine]] | None  # and the map from its points to x
    program: Callable[[], Program] | None  # if that map is the identity, and there are no cones
    is_bounded: Callable[[], bool]
    nearest: Callable[[Array], Array] | None  # the set's point that is nearest to a flat one
    large: Callable[[], LinearEngine | None]  # the set's engine, if each solve is expensive


def capabilities(oracle: Oracle) -> Capabilities:
    """Read what an oracle offers. A plain function offers only itself."""
    maximize, shape = getattr(oracle, "maximize", oracle), getattr(oracle, "shape", None)
    if not callable(maximize):
        raise TypeError(
            "oracle must have a method maximize(direction), or be a function of the "
            f"direction; got {type(oracle).__name__}."
        )
    return Capabilities(
        maximize=maximize,
        maximize_each=getattr(oracle, "maximize_each", None),
        shape=shape,
        default_shape=shape or getattr(oracle, "_default_shape", None),
        heuristic=bool(getattr(oracle, "heuristic", False)),
        condition=getattr(oracle, "condition", ""),
        violation=getattr(oracle, "violation", None),
        reset=getattr(oracle, "reset", lambda: None),
        factors=getattr(oracle, "_factors", 1),
        integer=bool(getattr(oracle, "integer", False)),
        description=getattr(oracle, "_description", None),
        program=getattr(oracle, "_program", None),
        is_bounded=getattr(oracle, "_is_bounded", lambda: True),
        nearest=getattr(oracle, "_nearest", None),
        large=getattr(oracle, "_large", lambda: None),
    )
