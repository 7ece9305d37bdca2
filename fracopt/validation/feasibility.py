"""Check that a result's point is where it claims to be."""

from typing import Any

import numpy as np

from fracopt.core.arrays import Array, Shape
from fracopt.core.constraints import Constraint
from fracopt.core.errors import EmptySetError
from fracopt.core.mixture import Mixture
from fracopt.core.result import Result
from fracopt.validation.expressions import quantity_of
from fracopt.validation.findings import Check, judged, not_checked
from fracopt.validation.programs import FEASIBILITY, NoReferenceError
from fracopt.validation.regions import region_of

#: A weighted mean is exact but for rounding, relative to the size of its points.
MIXTURE_ROUNDING = 1e-9


def feasibility_checks(result: Result[Any], oracle: Any, shape: Shape) -> dict[str, Check]:
    """Check the set, the mixture, and each constraint."""
    x = np.ravel(result.x)
    checks = {
        "set": _in_set(x, oracle, shape),
        "mixture": _makes(result.mixture, x),
    }
    for number, constraint in enumerate(result.constraints, 1):
        checks[f"constraint {number}"] = _meets(constraint, x, shape)
    return checks


def _in_set(x: Array, oracle: Any, shape: Shape) -> Check:
    try:
        region = region_of(oracle, shape)
        distance = region.distance(x)
    except NoReferenceError as reason:
        return not_checked(reason)
    except EmptySetError:
        return Check("failed", "the set is empty", "cvxpy")
    inside = distance <= region.tolerance(x)
    finding = "x lies in the set" if inside else f"x lies {distance:.3g} outside the set"
    return judged(inside, finding, "nearest point by cvxpy")


def _makes(mixture: Mixture, x: Array) -> Check:
    weights, points = np.asarray(mixture.weights), np.asarray(mixture.points)
    method = "weighted mean"
    if points.size != weights.size * x.size:
        return Check("failed", "it does not hold one point of x's shape per weight", method)
    if not (abs(weights.sum() - 1) <= MIXTURE_ROUNDING and (weights >= 0).all()):
        return Check("failed", "its weights are not non-negative with sum 1", method)
    distance = np.abs(weights @ points.reshape(len(weights), -1) - x).max()
    if not distance <= MIXTURE_ROUNDING * np.abs(points).max():
        return Check("failed", f"its mean lies {distance:.3g} from x", method)
    atoms = "its one atom" if len(weights) == 1 else f"the mean of its {len(weights)} atoms"
    return Check("passed", f"x is {atoms}", method)


def _meets(constraint: Constraint, x: Array, shape: Shape) -> Check:
    try:
        quantity = quantity_of(constraint, shape)
    except NoReferenceError as reason:
        return not_checked(reason)
    try:
        reached = quantity(x)
    except ValueError as error:
        return Check("failed", f"it is undefined at x. {error}", "evaluated at x")
    holds = constraint.sign * (reached - constraint.level) >= -FEASIBILITY * max(1.0, abs(reached))
    wanted = f"{constraint.relation} {constraint.level:.7g}"
    return judged(holds, f"{reached:.7g}, and must be {wanted}", "evaluated at x")
