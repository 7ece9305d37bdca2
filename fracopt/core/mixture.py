"""Convex combinations of an oracle's answers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fracopt.core.arrays import Array, read_only


@dataclass(frozen=True, eq=False, repr=False)
class Mixture:
    """A convex combination of atoms, each a point of the set with the witness that attains it.

    Attributes
    ----------
    weights
        Shape (k,): positive, with sum 1.
    points
        Shape (k, ...): the atoms' points.
    witnesses
        The atoms' k witnesses. A starting point that you gave has the witness None.
    """

    weights: Array
    points: Array
    witnesses: tuple[Any, ...]

    @property
    def point(self) -> Array:
        """The weighted mean of the points."""
        return np.tensordot(self.weights, self.points, axes=1)

    def __len__(self) -> int:
        return len(self.weights)

    def __repr__(self) -> str:
        weights = np.array2string(self.weights, precision=4, threshold=8)
        return f"<{type(self).__name__} with weights {weights}>"


def single_point(x: Array) -> Mixture:
    """Return the mixture whose only atom is a copy of x, with no witness."""
    return Mixture(read_only(np.ones(1)), read_only(x[None].copy()), (None,))
