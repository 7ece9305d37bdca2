"""The objective as a function of its ratios: the way it moves with each, and its convex form."""

import math
from typing import Any

import cvxpy as cp
import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import Array
from fracopt.modelling.atoms import rises_with_magnitude
from fracopt.modelling.intervals import enclose
from fracopt.modelling.levels import FAR, Entangled, levels
from fracopt.modelling.spellings import curvature, flat, rewritten, shown
from fracopt.modelling.split import Split
from fracopt.modelling.tape import Tape
from fracopt.sets.compilation import compile_set
from fracopt.sets.conic import ConicEngine
from fracopt.sets.program import Program
from fracopt.solvers.conic.problem import Hypograph, Outer

#: A concave function that has not fallen this many times a point's size away never does.
DISTANT = 1e9


class OuterFunction:
    """What is maximized, as a function of the entries of a split's ratios.

    `directions` is 1 for an entry with which it rises, -1 if it falls, and 0 if neither.
    """

    def __init__(self, split: Split, sign: float) -> None:
        self._split, self._sign = split, sign
        self._tape = Tape([split.outer], split.variables)
        self.size = sum(variable.size for variable in split.variables)
        # Each function whose argument is taken to be non-negative, with that argument.
        self.assumed = [(node, node.args[0]) for node in split.reciprocals]
        self._monotone = rewritten(split.outer, self._of_positive_part)
        self.weights: Array | None = None  # if it is affine
        self._hypograph: Hypograph | None = None
        self.offset = self(np.zeros(self.size))
        if split.outer.is_affine():
            far = FAR * np.eye(self.size)
            self.weights = (np.array([self(r) for r in far]) - self.offset) / FAR
        try:
            self.directions = self._directions_by_levels()
        except Entangled:
            self._hypograph = self._compiled()
            self.directions = self._directions_by_recession(self._hypograph)

    def __call__(self, ratios: Array) -> float:
        return self._sign * float(self._tape(ratios)[0])

    def forgo_levels(self) -> None:
        """Give the function a hypograph, which a tree needs, even if it has levels."""
        self._hypograph = self._hypograph or self._compiled()

    def increasing(self) -> Outer:
        """Return the same function of the entries that matter, each times its direction."""
        used = np.flatnonzero(self.directions)
        signs = self.directions[used]
        affine = None if self.weights is None else (signs * self.weights[used], self.offset)

        def at(ratios: Array) -> float:
            if affine is not None:
                return float(affine[0] @ ratios) + affine[1]
            every = np.ones(self.size)
            every[used] = signs * ratios
            return self(every)

        def floors(value: float) -> Array | None:
            ends = self._levels(value)
            return None if ends is None else np.where(signs > 0, ends[0, used], -ends[1, used])

        if self._hypograph is None:
            return Outer(at, floors, None, affine)
        inputs = self._hypograph.inputs[used].scaled(signs)
        return Outer(at, None, self._hypograph._replace(inputs=inputs), affine)

    def check_arguments(self, ends: Array) -> None:
        """Refuse a function such as a square, if the ratios' ends let its argument be negative."""
        for function, argument in self.assumed:
            if (enclose(Tape([argument], self._split.variables), ends)[0] < 0).any():
                raise ValueError(
                    f"{self._shown(function)} is convex, but not monotone in its ratios, since its "
                    "argument may be negative. The objective must rise or fall with each ratio."
                )

    def _of_positive_part(self, node: Any) -> Any:
        if node.is_constant() or not rises_with_magnitude(node) or node.is_incr(0):
            return node
        self.assumed.append((node, node.args[0]))
        return node.copy([cp.pos(node.args[0]), *node.args[1:]])

    def _levels(self, value: float) -> Array | None:
        low, high = (value, math.inf) if self._sign > 0 else (-math.inf, -value)
        return levels(self._monotone, self._split.variables, low, high)

    def _directions_by_levels(self) -> Array:
        for probe in (1.0, -1.0, 0.0):
            value = self(np.full(self.size, probe))
            ends = self._levels(value) if math.isfinite(value) else None
            if ends is not None and np.isfinite(ends).any():
                floored, capped = np.isfinite(ends)
                if not (floored & capped).any():
                    return np.asarray(floored * 1.0 - capped)
        raise Entangled

    def _compiled(self) -> Hypograph:
        if self.weights is not None:
            free, shape = np.full(self.size, np.inf), (self.size,)
            return Hypograph(
                Program(np.zeros((0, self.size)), np.zeros(0), 0, -free, free),
                Affine(np.eye(self.size), np.zeros(self.size), shape),
                Affine(self.weights[None], np.array([self.offset]), shape),
            )
        self._check_concave()
        outputs = [*map(flat, self._split.variables), flat(self._sign * self._monotone)]
        program, maps = compile_set(outputs, [], lambda j: "a ratio")
        return Hypograph(program, maps[:-1], maps[-1])

    def _directions_by_recession(self, hypograph: Hypograph) -> Array:
        """A concave function never falls along a line unless it has fallen far out on it."""
        if self.weights is not None:
            return np.asarray(np.sign(self.weights))
        tape = Tape([self._sign * self._monotone], self._split.variables)
        inside = hypograph.inputs(ConicEngine(hypograph.program).centre())
        steps, here = np.diag(DISTANT * (1 + np.abs(inside))), tape(inside)[0]
        up, down = (np.array([tape(inside + way * step)[0] for step in steps]) for way in (1, -1))
        # Only a constant does both. Its ratio is left out, so nothing less is taken for one.
        constant = (up == here) & (down == here)
        rises, falls = (
            constant | (up >= here) & ~(down >= here),
            constant | (down >= here) & ~(up >= here),
        )
        if not (rises | falls).all():
            sizes = np.cumsum([variable.size for variable in self._split.variables])
            ratio = self._split.ratios[sizes.searchsorted((rises | falls).argmin(), "right")]
            raise ValueError(
                f"The objective neither rises nor falls throughout with {shown(ratio.stated)}. It "
                "must be monotone in each ratio."
            )
        return np.asarray(rises * 1.0 - falls)

    def _check_concave(self) -> None:
        """Name the innermost part that keeps the function from being concave."""
        node, wanted = self._monotone, "concave" if self._sign > 0 else "convex"
        if curvature(node) in (wanted, "affine"):
            return
        while inner := [a for a in node.args if curvature(a) not in (wanted, "affine")]:
            node = inner[0]
        raise ValueError(
            f"{self._shown(node)} is {curvature(node)} as a function of its ratios. A sum to be "
            f"{'maximized' if self._sign > 0 else 'minimized'} must be {wanted} in them, such as a "
            f"weighted sum, or a sum of increasing {wanted} functions of ratios."
        )

    def _shown(self, node: Any) -> str:
        stated = {ratio.variable.id: ratio.stated for ratio in self._split.ratios}
        return shown(rewritten(node, lambda n: stated[n.id] if isinstance(n, cp.Variable) else n))
