"""Restate a feasible set in cvxpy from its data, never asking its oracle."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from fracopt.core.arrays import Array, Matrix, Shape, row_magnitudes, scale_rows
from fracopt.sets.cvxpy_set import CvxpySet
from fracopt.sets.hull import ConvexHull, Simplex
from fracopt.sets.polytope import Polytope
from fracopt.validation.programs import NoReferenceError, solve

#: Rows times classes of a distribution. Beyond this, each cvxpy solve takes many seconds.
MAX_DECISIONS = 100_000


@dataclass(frozen=True, eq=False)
class Region:
    """A flat cvxpy variable, and the constraints that keep it in a set."""

    x: Any
    constraints: list[Any]
    integer: bool = False

    def within(self, constraints: list[Any]) -> Region:
        """Return the part of the region that also meets `constraints`."""
        if constraints and self.integer:
            raise NoReferenceError(
                "cvxpy cannot state constraints on the convex hull of an integer set."
            )
        return replace(self, constraints=self.constraints + constraints)

    def argmax(self, expression: Any, *constraints: Any) -> Array:
        """Return a point that maximizes a concave expression of `x`."""
        problem = cp.Problem(cp.Maximize(expression), [*self.constraints, *constraints])
        return solve(problem, self.x, integer=self.integer)

    def farthest(self, direction: Array) -> Array:
        """Return a point that maximizes ``direction @ x``."""
        return self.argmax(direction / (np.abs(direction).max() or 1.0) @ self.x)

    def distance(self, point: Array) -> float:
        """Return the largest coordinate of the step from `point` to the nearest point."""
        return float(np.abs(self.argmax(-cp.norm_inf(self.x - point)) - point).max())


def region_of(oracle: Any, shape: Shape, scale: Any = 1.0) -> Region:
    """Return `scale` times the set. A variable scale, which a `CvxpySet` lacks, gives its cone."""
    x = cp.Variable(math.prod(shape))
    if hasattr(oracle, "distribution"):
        return Region(x, _confusions(oracle, x, scale))
    _require_explicit(oracle)
    if oracle.shape != shape and not (
        math.prod(oracle.shape) == x.size and 1 in (len(shape), len(oracle.shape))
    ):
        raise ValueError(
            f"The objective takes x of shape {shape}, but the set's x is {oracle.shape}."
        )
    if isinstance(oracle, CvxpySet):
        flat = cp.reshape(oracle.variable, (x.size,), order="C")
        return Region(x, [x == flat, *oracle.constraints], oracle.integer)
    if isinstance(oracle, Simplex):
        return Region(x, [x >= 0, cp.sum(x) == scale])
    if isinstance(oracle, ConvexHull):
        points = oracle.points.reshape(len(oracle.points), -1)
        weights = cp.Variable(len(points), nonneg=True)
        return Region(x, [x == points.T @ weights, cp.sum(weights) == scale])
    return Region(x, _polytope(oracle, x, scale))


def shape_of(oracle: Any) -> Shape:
    """Return the shape of the set's points."""
    if hasattr(oracle, "distribution"):
        n_classes = _distribution(oracle)[1].shape[1]
        return (n_classes, n_classes)
    _require_explicit(oracle)
    return tuple(oracle.shape)


def _require_explicit(oracle: Any) -> None:
    if not isinstance(oracle, Simplex | ConvexHull | Polytope | CvxpySet):
        raise NoReferenceError(
            "The set is known only through its oracle, so cvxpy cannot state it. Describe it as a "
            "Polytope, a ConvexHull or a CvxpySet."
        )


def _polytope(polytope: Polytope, x: Any, scale: Any) -> list[Any]:
    def excess(matrix: Matrix, side: Array) -> Any:
        sizes = row_magnitudes(matrix)
        factors = 1 / np.where(sizes > 0, sizes, 1.0)
        return scale_rows(matrix, factors) @ x - scale * (side * factors)

    if np.isposinf(polytope.lower).any() or np.isneginf(polytope.upper).any():
        return [x[0] >= 1, x[0] <= 0]  # such a bound admits no value, and cvxpy refuses infinities
    constraints = []
    if len(polytope.b_ub):
        constraints.append(excess(polytope.A_ub, polytope.b_ub) <= 0)
    if len(polytope.b_eq):
        constraints.append(excess(polytope.A_eq, polytope.b_eq) == 0)
    for sign, bounds in ((1.0, polytope.lower), (-1.0, polytope.upper)):
        finite = np.flatnonzero(np.isfinite(bounds))
        if finite.size:
            constraints.append(sign * (x[finite] - scale * bounds[finite]) >= 0)
    return constraints


def _distribution(oracle: Any) -> tuple[Array, Array]:
    distribution = oracle.distribution()
    if distribution is None and getattr(oracle, "heuristic", False):
        raise NoReferenceError(
            "The oracle is a heuristic: on real labels of more than two classes, the confusion "
            "matrices that its rules reach have no exact description."
        )
    if distribution is None:
        raise NoReferenceError(
            "The oracle counts real labels, and cvxpy states only an expected confusion matrix."
        )
    mass, proba = distribution
    if proba.size > MAX_DECISIONS:
        raise NoReferenceError(
            f"The distribution's rows times classes are {proba.size:,}, above the "
            f"{MAX_DECISIONS:,} that cvxpy solves in good time. Use a sample of the rows."
        )
    return np.asarray(mass, dtype=np.float64), np.asarray(proba, dtype=np.float64)


def _confusions(oracle: Any, x: Any, scale: Any) -> list[Any]:
    mass, proba = _distribution(oracle)
    n_classes = proba.shape[1]
    classifier = cp.Variable(proba.shape, nonneg=True)
    confusion = (proba * (mass / mass.sum())[:, None]).T @ classifier
    if x.size == n_classes**2:
        flat = cp.reshape(confusion, (x.size,), order="C")
    elif x.size == 2 * n_classes:
        flat = cp.hstack([cp.diag(confusion), cp.sum(confusion, axis=0)])
    else:
        raise ValueError(
            f"The objective takes x of {x.size} entries, but the set's x is a confusion matrix of "
            f"shape {(n_classes, n_classes)}."
        )
    return [x == flat, cp.sum(classifier, axis=1) == scale]
