"""Values and enclosures of cvxpy expressions, at a flat point instead of the variables' values."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.elementwise.elementwise import Elementwise

from fracopt.core.arrays import Array, is_sparse
from fracopt.modelling.spellings import exponent, shown

#: Functions that rise with each entry of their first argument, or with its absolute value.
RISING = ("max", "min", "log_sum_exp", "sum_largest")
RISING_WITH_SIZE = ("abs", "huber", "norm1", "norm_inf", "quad_over_lin", "Pnorm", "PnormApprox")


class Tape:
    """The entries of several expressions, row by row, as a function of their variables' entries."""

    def __init__(self, outputs: Sequence[Any], variables: Sequence[Any]) -> None:
        self._shapes = [variable.shape for variable in variables]
        self._starts = np.cumsum([0, *(variable.size for variable in variables)]).tolist()
        self._places = {("variable", v.id): place for place, v in enumerate(variables)}
        self._fixed: list[Any] = [None] * len(variables)  # each constant's value, at its place
        self._steps: list[tuple[Any, list[int], int]] = []
        self._poles: set[int] = set()  # the steps that divide by their last argument
        self._expressions = list(outputs)  # keeps their ids apart
        self._outputs = [self._place(output) for output in outputs]

    def __call__(self, x: Array) -> Array:
        values = self._filled(x)
        with np.errstate(all="ignore"):
            for atom, arguments, place in self._steps:
                values[place] = apply(atom, [values[argument] for argument in arguments])
                if place in self._poles:  # cvxpy gives a number beyond the domain too
                    values[place] = np.where(values[arguments[-1]] < 0, np.nan, values[place])
        return self._gathered(values)

    def enclose(self, ranges: Array) -> Array:
        """Return lower and upper ends for the outputs, given such ends for the variables."""
        lows, highs = self._filled(ranges[0]), self._filled(ranges[1])
        with np.errstate(all="ignore"):
            for atom, arguments, place in self._steps:
                low, high = _ends(atom, [lows[a] for a in arguments], [highs[a] for a in arguments])
                lows[place] = np.fmax(low, np.full(atom.shape, 0 if atom.is_nonneg() else -np.inf))
                highs[place] = np.fmin(high, np.full(atom.shape, 0 if atom.is_nonpos() else np.inf))
        return np.array([self._gathered(lows), self._gathered(highs)])

    def _place(self, node: Any) -> int:
        key = ("variable", node.id) if isinstance(node, cp.Variable) else ("node", id(node))
        if key not in self._places:
            constant = node.is_constant()
            if not (constant or hasattr(node, "numeric")):
                raise ValueError(f"{shown(node)} is not built from cvxpy's atoms.")
            arguments = [] if constant else [self._place(argument) for argument in node.args]
            self._places[key] = len(self._fixed)
            self._fixed.append(constant_value(node) if constant else None)
            if not constant:
                self._steps.append((node, arguments, self._places[key]))
                if (exponent(node) or 0) < 0 or isinstance(node, cp.quad_over_lin):
                    self._poles.add(self._places[key])
        return self._places[key]

    def _filled(self, x: Array) -> list[Any]:
        values, starts = self._fixed.copy(), self._starts
        for place, shape in enumerate(self._shapes):
            values[place] = x[starts[place] : starts[place + 1]].reshape(shape)
        return values

    def _gathered(self, values: list[Any]) -> Array:
        return np.concatenate([_dense(values[p]).ravel() for p in self._outputs], dtype=np.float64)


def constant_value(node: Any) -> Any:
    """Return a constant expression's value, which stays sparse if it is."""
    value = node.value
    return value if is_sparse(value) else np.asarray(value) * 1.0


def apply(atom: Any, arguments: list[Any]) -> Array:
    """Return an atom's value at the given arguments."""
    return _dense(atom.numeric(arguments)).reshape(atom.shape)


def _dense(value: Any) -> Array:
    return np.asarray(value.toarray() if is_sparse(value) else value)


def _ends(atom: Any, lows: list[Any], highs: list[Any]) -> tuple[Any, Any]:
    """Enclose an atom's values. NaN stands for no end."""
    name, power = type(atom).__name__, exponent(atom)
    varying = [k for k, argument in enumerate(atom.args) if not argument.is_constant()]
    if any(argument.is_complex() for argument in atom.args):
        return np.nan, np.nan
    if isinstance(atom, MulExpression | DivExpression):
        linear = varying == [0] or (varying == [1] and isinstance(atom, MulExpression))
        return _product_ends(atom, lows, highs, varying[0]) if linear else (np.nan, np.nan)
    if power is not None and atom._domain():
        lows, highs = [np.maximum(lows[0], 0.0)], [np.maximum(highs[0], 0.0)]
    elif power is not None or name in RISING_WITH_SIZE:
        if varying != [0] or not atom.is_atom_convex() or power == 1:
            return np.nan, np.nan
        nearest = np.maximum(np.maximum(lows[0], -highs[0]), 0.0)
        farthest = np.maximum(-lows[0], highs[0])
        return apply(atom, [nearest, *lows[1:]]), apply(atom, [farthest, *lows[1:]])
    if isinstance(atom, AffAtom | Elementwise) or name in RISING:
        if all(map(atom.is_incr, varying)):
            return apply(atom, lows), apply(atom, highs)
        if all(map(atom.is_decr, varying)):
            return apply(atom, highs), apply(atom, lows)
    return np.nan, np.nan


def _product_ends(atom: Any, lows: list[Any], highs: list[Any], varying: int) -> tuple[Any, Any]:
    factor = lows[1 - varying]
    if isinstance(atom, DivExpression):
        factor, atom = 1 / _dense(factor), cp.multiply(*atom.args)
    rising, falling = (abs(factor) + factor) / 2, (abs(factor) - factor) / 2

    def most(factors: Any, ends: Array) -> Array:
        """Return the product with non-negative factors, in which 0 times infinity is 0."""
        unbounded = np.isinf(ends)
        order = 1 if varying else -1
        finite = apply(atom, [factors, np.where(unbounded, 0.0, ends)][::order])
        return np.where(apply(atom, [factors, unbounded * 1.0][::order]) > 0, np.inf, finite)

    down, up = -lows[varying], highs[varying]
    return -most(rising, down) - most(falling, up), most(rising, up) + most(falling, down)
