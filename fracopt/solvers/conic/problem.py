"""A function of ratios n(x) / d(x), stated on a program whose affine maps s and t stand for them.

Every x of the set has a point z of the program with s = n(x) and t = d(x). At other points s may be
lower, and t may lie on one side of d(x). So bounds come from the program, and values from x.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import EPSILON, Array, Mask, Shape
from fracopt.core.objective import Composite, Curvature
from fracopt.core.problem import Kind, identity
from fracopt.sets.conic import ConicEngine
from fracopt.sets.program import Program
from fracopt.solvers.search import Search

#: A point at infinity, or at 0/0, is moved toward the centre by the first of these that cures it.
NUDGES = (0.0, 1e-12, 1e-10, 1e-8, 1e-6)
#: A denominator below this share of its estimate at the centre is no guide to its usual size.
VANISHING = 1e-6
#: The share of its terms that rounding leaves in a part, from compiling it to solving for it.
ROUNDING = 16 * EPSILON


class Hypograph(NamedTuple):
    """A concave function of the ratios: the most that `value` can be where `inputs` equal them."""

    program: Program
    inputs: Affine  # each picks one variable, perhaps negated
    value: Affine


class Outer(NamedTuple):
    """The objective as an increasing function of the ratios. It has `levels` or a `hypograph`."""

    at: Callable[[Array], float]
    # The least ratios that reach a value, or None if none do.
    levels: Callable[[float], Array | None] | None
    hypograph: Hypograph | None
    affine: tuple[Array, float] | None  # its weights and its constant, if it is affine


class Point(NamedTuple):
    """A point x of the set, with its true value, and its true parts on the scale of s and t."""

    x: Array
    value: float
    n: Array
    d: Array
    z: Array | None  # where in the program it was found


@dataclass(frozen=True, eq=False)
class RatioProgram:
    """Denominators are positive, and the objective rises with each ratio."""

    engine: ConicEngine
    x: Affine
    s: Affine
    t: Affine
    t_side: Array  # 1 where t >= d, -1 where t <= d, and 0 where they are equal
    ends: Array  # proven lower and upper ends, for the numerators and then the denominators
    parts: Callable[[Array], Array]  # the true n and d at x, as two rows
    signs: Array  # -1 where a ratio is the negative of the stated one
    outer: Outer
    name: Callable[[int], str]  # of a ratio
    guards: Affine  # denominators, of constraints too, that may vanish: x must keep them positive
    guard_name: Callable[[int], str]
    condition: str = ""
    whole: Any = None  # the columns of the program that must be integer, if any
    frugal: bool = False  # whether a large problem may take fewer starts
    original: RatioProgram | None = (
        None  # if this is its homogeneous form, whose last variable divides
    )
    norm: Array | None = None  # that form's weights on s and t, under which they sum to 1

    def __len__(self) -> int:
        return len(self.s)

    @property
    def program(self) -> Program:
        return self.engine.program

    @cached_property
    def plain(self) -> Mask:
        """Which ratios have a constant denominator, and so are none."""
        return np.asarray((self.t.magnitudes() == 0) & (self.t_side == 0))

    @cached_property
    def centre(self) -> Point:
        """A point well inside the set, at which the objective is defined if one is near."""
        z, program = self.engine.centre(), self.program
        point = self._lifted(z) or self.at(self.stated(z))
        if point.value > -math.inf and (point.d > VANISHING * np.abs(self.t(z))).all():
            return point
        # A symmetric set has its centre at the origin, which is 0/0. So raise the numerators.
        reach = np.abs(z) + self.engine.scaling.units
        near = replace(program, lower=np.maximum(program.lower, z - reach))
        near = replace(near, upper=np.minimum(program.upper, z + reach))
        high = ConicEngine(near).once(self.s.direction(np.ones(len(self))), 1e-6).x
        return point if high is None else self._lifted((z + 3 * high) / 4) or point

    @cached_property
    def usual_ratios(self) -> Array:
        """A positive size for each ratio."""
        with np.errstate(all="ignore"):
            sizes = np.abs(self.centre.n / self.centre.d)
        return np.where((sizes > 0) & (sizes < np.inf), sizes, 1.0)

    def stated(self, z: Array) -> Array:
        """Return the x of a point of the program."""
        return self.x(z) + 0.0 if self.original is None else self.original.stated(z[:-1] / z[-1])

    def at(self, x: Array, z: Array | None = None) -> Point:
        """Evaluate a point of the set. Its value is -inf where the objective is undefined."""
        parts = self.parts(x)
        with np.errstate(all="ignore"):
            value = self.outer.at(parts[0] / parts[1]) if (parts[1] > 0).all() else math.nan
            n, d = parts if self.norm is None else parts / (self.norm @ parts.ravel())
        return Point(x, value if math.isfinite(value) else -math.inf, n, d, z)

    def point(self, z: Array) -> Point | None:
        """Return a point of the set at, or right next to, a solver's z, if there is one."""
        for nudge in NUDGES:
            point = self._lifted(z + nudge * (self.engine.centre() - z) if nudge else z)
            if point is not None and point.value > -math.inf:
                return point
        return None

    def admits(self, point: Point) -> bool:
        """Whether a point of the relaxation is one of the problem's."""
        if self.whole is None:
            return True
        return point.z is not None and point.value > -math.inf and not any(point.z[self.whole] % 1)

    def noise(self, point: Point) -> float:
        """Return by how much rounding in the affine maps can move the value near a point."""
        home, z = self.original or self, point.z
        if z is None or point.value == -math.inf:
            return 0.0
        size, (n, d) = np.abs(z if home is self else z[:-1] / z[-1]), home.parts(point.x)
        blur = ROUNDING * (home.s.absolute()(size) + abs(n / d) * home.t.absolute()(size)) / d
        return max(self.outer.at(n / d + blur) - point.value, 0.0)

    def _lifted(self, z: Array) -> Point | None:
        home = self.original or self
        if home is not self and not z[-1] > 0:
            return None
        inside = home.engine.inside(z if home is self else z[:-1] / z[-1])
        return None if inside is None else self.at(home.stated(inside), z)


class Lifted(Composite):
    """A lift's objective, as a function of x."""

    def __init__(self, lift: RatioProgram, shape: Shape, kind: Kind, factor: float = 1.0) -> None:
        self.lift, self.terms, self.problem_kind, self._factor = lift, identity(shape), kind, factor
        self.known: dict[bytes, float] = {}  # the values of the points that the search holds

    @property
    def curvature(self) -> Curvature:
        return "unknown"

    def values(self, points: Array) -> Array:
        return self.outer(points)

    def outer(self, outcomes: Array) -> Array:
        if outcomes.ndim > 1:
            return np.array([self.outer(x) for x in outcomes])
        value = self.known.get(outcomes.tobytes())
        return np.asarray(self._factor * (self.lift.at(outcomes).value if value is None else value))

    def outer_gradient(self, outcomes: Array) -> Array:
        raise TypeError("A lifted objective is solved on its program, without gradients.")

    def __neg__(self) -> Lifted:
        return Lifted(self.lift, self.shape, cast(Kind, self.problem_kind), -self._factor)


class Best:
    """The best point of a search, with what the lift knows of it."""

    def __init__(self, search: Search) -> None:
        self.search, self._objective = search, cast(Lifted, search.objective)
        self.lift = self._objective.lift
        self.point = self.start = self.lift.centre
        if search.start is not None:
            self.start = self.lift.at(search.pool.point(search.start))
        self.offer(self.lift.centre)
        self.offer(self.start)

    def offer(self, point: Point | None, *, insist: bool = False) -> None:
        """Keep a point if it is the best so far."""
        search = self.search
        if point is None or not self.lift.admits(point):
            return
        if insist or search.weights is None or point.value > search.value:
            self.point, search.weights = point, None
            search.update_best(self.stored(point))

    def stored(self, point: Point) -> Array:
        """Return a point as weights on the search's pool."""
        self._objective.known[point.x.tobytes()] = point.value
        return self.search.pool.atom(self.search.pool.add(point.x))
