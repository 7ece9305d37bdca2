"""Turn whatever a user passes as an objective into the form that solvers work with."""

import math
from typing import Any

import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import Shape, finite_array
from fracopt.core.objective import Composite, Custom
from fracopt.core.ratios import linear


def as_objective(objective: Any, shape: Shape | None, name: str = "objective") -> Composite:
    """Accept a built-in objective, an array of linear coefficients, or the objective protocol.

    `shape` is used for an objective that does not state its own.
    """
    if isinstance(objective, Composite):
        return objective
    if isinstance(objective, list | tuple | np.ndarray):
        return linear(Affine.parse(name, finite_array(name, objective)[None], "offset", None))
    if isinstance(objective, str) or hasattr(objective, "score_confusion"):
        raise TypeError(
            f"{name} is {objective!r}, but a solver needs a metric for known class supports. Pass "
            "Metric(...).objective(oracle.supports), or use tune."
        )
    if not (callable(objective) and callable(getattr(objective, "gradient", None))):
        raise TypeError(
            f"{name} must be a SumOfRatios, an array of linear coefficients, or have a value and "
            f"a gradient as in fracopt.Objective(value, gradient); got {objective!r}."
        )
    shape = getattr(objective, "shape", None) or shape
    if shape is None:
        raise ValueError(
            f"Neither the {name} nor the oracle states the shape of x. Give either one a `shape`."
        )
    shape = tuple(np.atleast_1d(shape).tolist())
    return Custom(objective, identity(shape), shape)


def identity(shape: Shape) -> Affine:
    """Return the maps that pick out each entry of x."""
    from scipy import sparse

    size = math.prod(shape)
    return Affine(sparse.eye_array(size, format="csr"), np.zeros(size), shape)
