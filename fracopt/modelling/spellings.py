"""The many ways to write a ratio, or one of its sides, brought to one form."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.quad_form import QuadForm

from fracopt.core.arrays import dense
from fracopt.modelling.atoms import exponent

#: A longer expression is shown in a message by its two ends.
SHOWN = 400


def shown(node: Any) -> str:
    """Return an expression or a constraint as cvxpy prints it."""
    text = str(node)
    return text if len(text) <= SHOWN else f"{text[: SHOWN // 2]} ... {text[-SHOWN // 2 :]}"


def curvature(node: Any) -> str:
    """Return what cvxpy's rules show of an expression's curvature, to follow "is"."""
    if node.is_affine():
        return "affine"
    known = "convex" if node.is_convex() else "concave" if node.is_concave() else ""
    return known or "of unknown curvature"


def flat(node: Any) -> Any:
    """Return an expression's entries, row by row."""
    return node if node.ndim == 1 else cp.reshape(node, (node.size,), order="C")


def is_ratio(node: Any) -> bool:
    return isinstance(node, DivExpression) and not node.args[1].is_constant()


def rewritten(root: Any, rule: Callable[[Any], Any]) -> Any:
    """Apply a rule to each node, from the leaves up. What it leaves alone is not copied."""
    done: dict[int, Any] = {}

    def visit(node: Any) -> Any:
        if id(node) not in done:
            constant = not isinstance(node, cp.Constraint) and node.is_constant()
            arguments = node.args if constant else [visit(argument) for argument in node.args]
            same = all(new is old for new, old in zip(arguments, node.args, strict=True))
            done[id(node)] = rule(node if same else node.copy(arguments))
        return done[id(node)]

    return visit(root)


def standard(root: Any) -> Any:
    """Put in the parameters' values, write each ratio as a division, and each norm as one."""
    return rewritten(root, _standard)


def with_convex_ratios(root: Any) -> tuple[Any, list[Any]]:
    """Write ``constant / concave`` and ``square / concave`` by cvxpy's convex atoms.

    Also returns the denominators, since this is the same function only where they are positive.
    """
    denominators = []

    def rule(node: Any) -> Any:
        if not is_ratio(node) or not node.args[1].is_concave():
            return node
        top, bottom = node.args
        roots = _roots(top) if node.size == 1 else None
        if not top.is_constant() and roots is None:
            return node
        denominators.append(bottom)
        if top.is_constant():
            return cp.multiply(top, cp.inv_pos(bottom))
        return cp.reshape(cp.quad_over_lin(cp.hstack(roots), bottom), node.shape, order="C")

    return rewritten(root, rule), denominators


def _standard(node: Any) -> Any:
    if isinstance(node, cp.Constraint):
        return node
    if node.is_constant():
        return _with_values(node)
    if exponent(node) == 0.5 and node.size == 1 and not node.is_dcp():
        roots = _roots(node.args[0])
        return cp.reshape(cp.norm(cp.hstack(roots)), node.shape, order="C") if roots else node
    if exponent(node) == -1 and not node.is_dcp():
        return _standard(1 / node.args[0])
    if is_ratio(node) and (inner := _quotient(node.args[1])) and not node.args[0].variables():
        return cp.multiply(node.args[0], inner[1]) / inner[0]
    if isinstance(node, MulExpression) and not any(a.is_constant() for a in node.args):
        elementwise = isinstance(node, cp.multiply)
        for factor, other in node.args, node.args[::-1]:
            inner = _quotient(other)
            if inner and inner[0].is_constant() and (elementwise or node.size == factor.ndim == 1):
                ratio = cp.multiply(inner[0], factor) / inner[1]
                return ratio if elementwise else cp.sum(ratio)
    return node


def _with_values(node: Any) -> Any:
    """Replace parameters, whose values have signs that cvxpy does not look at."""
    if not node.parameters():
        return node
    constant = cp.Constant(node.value)
    return cp.psd_wrap(constant) if isinstance(node, cp.Parameter) and node.is_psd() else constant


def _quotient(node: Any) -> tuple[Any, Any] | None:
    """Return the two sides of a division, or of a reciprocal."""
    if isinstance(node, Promote):
        return _quotient(node.args[0])
    if exponent(node) == -1:
        return cp.Constant(1.0), node.args[0]
    return (node.args[0], node.args[1]) if is_ratio(node) else None


def _roots(node: Any) -> list[Any] | None:
    """Return vectors whose squares add up to the sum of an expression's entries, if it shows."""
    first, *others = node.args or [None]
    if node.is_constant():
        return [np.sqrt(dense(node.value).ravel())] if node.is_nonneg() else None
    if isinstance(node, AddExpression):
        each = [_roots(term) if term.size == node.size else None for term in node.args]
        return None if None in each else [root for roots in each for root in roots or ()]
    if isinstance(node, Sum):
        return _roots(first)
    if exponent(node) == 2:
        return [flat(first)]
    if isinstance(node, cp.quad_over_lin) and others[0].is_constant():
        return [flat(first) / np.sqrt(others[0].value)]
    if isinstance(node, QuadForm) and node.is_convex():
        sizes, axes = np.linalg.eigh(dense(others[0].value))
        return [(axes * np.sqrt(np.maximum(sizes, 0.0))).T @ flat(first)]
    if isinstance(node, MulExpression | DivExpression) and all(a.size == 1 for a in node.args):
        dividing = isinstance(node, DivExpression)
        factor, rest = (first, others[0]) if first.is_constant() else (others[0], first)
        if factor.is_constant() and factor.is_nonneg() and not is_ratio(node):
            scale = dense(factor.value).item() ** (-0.5 if dividing else 0.5)
            return [scale * root for root in _roots(rest) or ()] or None
    return None
