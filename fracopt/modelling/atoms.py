"""What one cvxpy atom means: its operands, its domain, and its exact form."""

import math
from typing import TypeAlias

import cvxpy as cp
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.geo_mean import GeoMean, GeoMeanApprox
from cvxpy.atoms.pnorm import Pnorm, PnormApprox
from cvxpy.constraints import Inequality
from cvxpy.transforms.indicator import indicator
from cvxpy.transforms.partial_optimize import PartialProblem

Node: TypeAlias = "cp.Expression | cp.Constraint"


def operands(node: Node) -> list[cp.Expression]:
    """Return the expressions from which a node's value is computed.

    As in cvxpy's compiler, a partial optimization stands for its objective, and an indicator for
    0. Their constraints are their `domain`.
    """
    if isinstance(node, PartialProblem):
        return [node.args[0].objective.expr]
    return [] if isinstance(node, indicator) else list(node.args)


def is_data(node: cp.Expression) -> bool:
    """Whether an expression holds no variable. cvxpy also calls ``x ** 0`` constant."""
    return bool(node.is_constant() and not node.variables())


def exponent(node: Node) -> float | None:
    """Return p if the expression is a power ``x ** p``."""
    return float(node.p.value) if isinstance(node, Power) else None


def allows_negative_base(power: float) -> bool:
    """Whether cvxpy defines ``x ** power`` for x < 0, as it does for 0, 1, 2, 4, 8 and so on."""
    return power == 0 or (power >= 1 and math.log2(power).is_integer())


def unrounded(atom: cp.Expression) -> cp.Expression:
    """Return a p-norm or a geometric mean with its stated exponents, which cvxpy rounds."""
    if isinstance(atom, PnormApprox) and atom.approx_error:
        return Pnorm(atom.args[0], atom.original_p, atom.axis, atom.keepdims)
    if isinstance(atom, GeoMeanApprox) and atom.approx_error:
        return GeoMean(*atom.args, *atom.get_data())
    return atom


def domain(atom: cp.Expression) -> list[cp.Constraint]:
    """Return the constraints that an atom itself puts on its arguments."""
    if isinstance(atom, AffAtom):
        return []
    if isinstance(atom, indicator):
        return list(atom.args)
    if isinstance(atom, PartialProblem):
        return list(atom.args[0].constraints)
    if (power := exponent(atom)) is not None:  # cvxpy's own answer is wrong for 2.0
        return [] if allows_negative_base(power) else [atom.args[0] >= 0]
    # cvxpy's `domain` includes those of the arguments, and a plain variable has none.
    plain = [a if a.is_constant() else cp.Variable(a.shape) for a in atom.args]
    try:
        own = atom.copy(plain).domain
    except AssertionError:  # a perspective insists on a non-negative variable
        return []
    stated = {id(stand_in): argument for stand_in, argument in zip(plain, atom.args, strict=True)}
    return [constraint.tree_copy(stated) for constraint in own if constraint.variables()]


def argument_bounds(
    atom: cp.Expression, constraints: list[cp.Constraint]
) -> list[tuple[int, float, float]]:
    """Return the position and the two bounds of each argument that the atom's `domain` limits."""
    if isinstance(atom, GeoMean):  # its domain is stated on a rearranged argument
        return [(0, 0.0, math.inf)]
    bounds = []
    for left, right in (c.args for c in constraints if isinstance(c, Inequality)):
        for position, argument in enumerate(atom.args):
            if argument is right:
                bounds.append((position, float(left.value), math.inf))
            elif argument is left:
                bounds.append((position, -math.inf, float(right.value)))
    return bounds


def rises_with_magnitude(atom: cp.Expression) -> bool:
    """Whether a convex atom rises with its first argument where that is positive, and falls where
    it is negative, as a square or a norm does.
    """
    if (power := exponent(atom)) is not None:
        return power > 1 and allows_negative_base(power)
    if isinstance(atom, AffAtom) or not operands(atom) or isinstance(atom, PartialProblem):
        return False
    first, *others = atom.args
    if first.is_constant() or first.is_complex() or not atom.is_atom_convex():
        return False
    if not atom.copy([cp.Variable(first.shape, nonneg=True), *others]).is_incr(0):
        return False
    return bool(atom.copy([cp.Variable(first.shape, nonpos=True), *others]).is_decr(0))
