"""A function of ratios n(x) / d(x), stated on a program whose affine maps s and t stand for them.

Every x of the set has a point z of the program with s = n(x) and t = d(x). At other points s may be
lower, and t may lie on one side of d(x). So bounds come from the program, and values from x.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import EPSILON, Array, Mask, entries
from fracopt.core.problem import identity
from fracopt.sets import clarabel, highs
from fracopt.sets.conic import ConicEngine
from fracopt.sets.program import Program
from fracopt.solvers.oracle.problem import ROOT_PROGRAMS

#: A point at infinity, or at 0/0, is moved toward the centre by the first of these that cures it.
NUDGES = (0.0, 1e-12, 1e-10, 1e-8, 1e-6)
#: A denominator below this share of its t at the centre is no guide to its usual size.
VANISHING = 1e-6
#: The share of its summands that rounding leaves in a term, from compiling it to solving for it.
TERM_ROUNDING = 16 * EPSILON


class Hypograph(NamedTuple):
    """A concave function of the ratios: the most that `value` can be where `inputs` equal them."""

    program: Program
    inputs: Affine  # each picks one variable, perhaps negated
    value: Affine


def affine_hypograph(weights: Array, constant: float) -> Hypograph:
    """Return the hypograph of ``weights @ ratios + constant``, which needs no rows."""
    count, free = len(weights), np.full(len(weights), np.inf)
    program = Program(np.zeros((0, count)), np.zeros(0), 0, -free, free)
    return Hypograph(
        program, identity((count,)), Affine(weights[None], np.array([constant]), (count,))
    )


class Outer(NamedTuple):
    """The objective as an increasing function of the ratios. It has `levels` or a `hypograph`."""

    at: Callable[[Array], float]
    # The least ratios that reach a value, or None if none do.
    levels: Callable[[float], Array | None] | None
    hypograph: Hypograph | None
    affine: tuple[Array, float] | None  # its weights and its constant, if it is affine


class Point(NamedTuple):
    """A point x of the set, with its true value, and its true terms on the scale of s and t."""

    x: Array
    value: float
    n: Array
    d: Array
    z: Array | None  # where in the program it was found
    y: Array | None = None  # for one ratio r: the original rows' multipliers for ``s - r t``


@dataclass(frozen=True, eq=False)
class RatioProgram:
    """Denominators are positive, and the objective rises with each ratio."""

    family: ClassVar[str] = "conic"
    engine: ConicEngine
    x: Affine
    s: Affine
    t: Affine
    t_side: Array  # 1 where t >= d, -1 where t <= d, and 0 where they are equal
    bounds: Array  # proven lower and upper bounds, for the numerators and then the denominators
    true_terms: Callable[[Array], Array]  # the true n and d at x, as two rows
    signs: Array  # -1 where a ratio is the negative of the stated one
    outer: Outer
    name: Callable[[int], str]  # of a ratio
    vanishing: (
        Affine  # denominators, of constraints too, that may vanish: x must keep them positive
    )
    vanishing_name: Callable[[int], str]
    condition: str = ""
    integer: Mask | None = None  # the program's variables that must be integer, if there are any
    original: RatioProgram | None = (
        None  # if this is its homogeneous form, whose last variable divides
    )
    norm: Array | None = None  # that form's weights on s and t, under which they sum to 1

    def __len__(self) -> int:
        return len(self.s)

    @property
    def program(self) -> Program:
        return self.engine.program

    @property
    def kind(
        self,
    ) -> Literal["convex", "one ratio", "minimum of ratios", "sum of ratios", "integer"]:
        """With levels, integer variables need no tree: Dinkelbach's steps are integer programs."""
        if self.outer.levels is None:
            return "sum of ratios" if self.integer is None else "integer"
        if len(self) > 1:
            return "minimum of ratios"
        return "convex" if self.constant_denominator.all() else "one ratio"

    def root_work(self) -> float:
        """Estimate the seconds that the first node of a tree takes."""
        size = len(self.program.entries[0]) + sum(
            len(entries(m.matrix)[0]) for m in (self.s, self.t)
        )
        solver = clarabel if self.program.cones.size or self.outer.affine is None else highs
        return ROOT_PROGRAMS * len(self) * float(solver.WORK + solver.WORK_PER_ENTRY * size)

    @cached_property
    def constant_denominator(self) -> Mask:
        """Which ratios are only a numerator."""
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
        terms = self.true_terms(x)
        with np.errstate(all="ignore"):
            value = self.outer.at(terms[0] / terms[1]) if (terms[1] > 0).all() else math.nan
            n, d = terms if self.norm is None else terms / (self.norm @ terms.ravel())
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
        if self.integer is None:
            return True
        return (
            point.z is not None and point.value > -math.inf and not any(point.z[self.integer] % 1)
        )

    def noise(self, point: Point) -> float:
        """Return by how much rounding in the affine maps can move the value near a point."""
        home, z = self.original or self, point.z
        if z is None or point.value == -math.inf:
            return 0.0
        size, (n, d) = np.abs(z if home is self else z[:-1] / z[-1]), home.true_terms(point.x)
        blur = TERM_ROUNDING * (home.s.absolute()(size) + abs(n / d) * home.t.absolute()(size)) / d
        return max(self.outer.at(n / d + blur) - point.value, 0.0)

    def _lifted(self, z: Array) -> Point | None:
        home = self.original or self
        if home is not self and not z[-1] > 0:
            return None
        inside = home.engine.inside(z if home is self else z[:-1] / z[-1])
        return None if inside is None else self.at(home.stated(inside), z)
