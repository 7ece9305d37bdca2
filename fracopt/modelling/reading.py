"""Read a cvxpy problem as a `RatioProgram`, or say what keeps it outside the class."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from fracopt.core.arrays import Array
from fracopt.core.ratios import ratio_ends
from fracopt.modelling.constraints import are_positive, convex_region
from fracopt.modelling.outer import OuterFunction
from fracopt.modelling.parts import Parts
from fracopt.modelling.spellings import curvature, shown, standard, with_convex_ratios
from fracopt.modelling.split import Ratio, Split
from fracopt.sets.compilation import claim_ids
from fracopt.solvers.conic.attainment import check_pole
from fracopt.solvers.conic.homogeneous import is_unbounded
from fracopt.solvers.conic.problem import RatioProgram


class Reading:
    """A problem that maximizes ``sign * objective``, with x as the variables' entries in a row."""

    def __init__(
        self, variables: Sequence[Any], objective: Any, sign: float, constraints: Sequence[Any]
    ) -> None:
        claim_ids([objective, *constraints])
        region = convex_region(variables, [standard(c) for c in constraints])
        split = _split(variables, standard(objective), sign, region.constraints)
        self.function = OuterFunction(split, sign)
        if not self.function.directions.any():  # every weight is 0
            split = Split(cp.Constant(sign * self.function.offset))
            self.function = OuterFunction(split, sign)
        self.parts = parts = Parts(variables, region.constraints, [*split.ratios, *region.guards])
        directions = np.pad(self.function.directions, (0, parts.count - self.function.size))
        self.used = np.flatnonzero(directions)
        guarded = (directions != 0) | (np.arange(parts.count) >= self.function.size)
        parts.make_denominators_positive(guarded)
        self._check_arguments()
        parts.flip(np.append(np.where(directions < 0, -1.0, 1.0), np.ones(parts.count)))
        for index in self.used.tolist():
            _check_ratio(parts, index, directions[index] * sign, sign)
        vanishing = np.flatnonzero(guarded & (parts.ends[0, parts.count :] == 0))
        self.lift = self._lift(vanishing)
        if parts.whole is None:
            self._check_poles()
        elif parts.engine.program.cones.size or len(vanishing) or is_unbounded(self.lift):
            self.function.forgo_levels()  # an integer solver could not take their programs
            self.lift = self._lift(vanishing)

    def _lift(self, vanishing: Any) -> RatioProgram:
        parts, both = self.parts, np.array([self.used, self.parts.count + self.used])
        below = parts.count + vanishing

        def true_parts(x: Array) -> Array:
            every = parts(x)  # where a constraint's ratio is undefined, so are the objective's
            return np.asarray(every[both] * (every[below] > 0).all())

        # An upper estimate can be positive where its denominator is not. A numerator then shows it.
        curved = parts.sides[parts.count + vanishing] > 0
        vanishing = vanishing[~curved | np.isin(vanishing, self.used)]
        watched = vanishing + parts.count * (parts.sides[parts.count + vanishing] <= 0)
        return RatioProgram(
            engine=parts.engine,
            x=parts.x,
            s=parts.maps[both[0]],
            t=parts.maps[both[1]],
            t_side=parts.sides[both[1]],
            ends=parts.ends[:, both],
            parts=true_parts,
            signs=self.function.directions[self.used],
            outer=self.function.increasing(),
            name=lambda index: parts.name(self.used[index]),
            guards=parts.maps[watched],
            guard_name=lambda index: f"the denominator of {parts.name(vanishing[index])}",
            condition=parts.condition,
            whole=parts.whole,
        )

    def _check_arguments(self) -> None:
        if not self.function.assumed:
            return
        parts, size = self.parts, self.function.size
        for index in self.used[(parts.ends[0, self.used] < 0) & (parts.sides[self.used] >= 0)]:
            parts.is_nonnegative(index)
        n, d = parts.ends[:, :size], parts.ends[:, parts.count :][:, :size]
        self.function.check_arguments(ratio_ends(n, d))

    def _check_poles(self) -> None:
        lift, parts = self.lift, self.parts
        for index, zero in parts.zeros.items():
            if index - parts.count in self.used:
                check_pole(lift, lift.stated(zero), f"the denominator of {parts.name(index)}")


def _split(variables: Sequence[Any], objective: Any, sign: float, region: list[Any]) -> Split:
    """Split the objective, with the ratios that are convex functions written as such."""
    convex, denominators = with_convex_ratios(objective)
    suffices = denominators and (sign * convex).is_concave()
    if suffices and are_positive(variables, region, denominators):
        return Split(convex)
    split, denominators = Split(objective), []
    for number, ratio in enumerate(split.ratios):
        (top, above), (bottom, below) = map(with_convex_ratios, ratio[1:3])
        split.ratios[number] = Ratio(ratio.stated, top, bottom, ratio.variable)
        denominators += above + below
    if denominators and not are_positive(variables, region, denominators):
        return Split(objective)
    return split


def _check_ratio(parts: Parts, index: int, direction: float, sign: float) -> None:
    """Refuse a ratio whose lift would not be exact. `direction` is the stated objective's."""
    below, rising = parts.count + index, direction * sign > 0
    top, bottom = parts.expression(index), parts.expression(below)
    aim = "maximized" if rising else "minimized"
    if bottom.is_constant() and parts.sides[index] > 0:
        raise ValueError(
            f"{shown(top)} is {curvature(top)}, but a term that is {aim} must be "
            f"{'concave' if rising else 'convex'}."
        )
    low, high = parts.ends[:, index]
    if parts.sides[below] < 0 and high > 0 and parts.sides[index] <= 0:
        # A lower estimate serves only a ratio that is never positive.
        parts.flip(flip := np.where(np.arange(2 * parts.count) == index, -1.0, 1.0))
        parts.is_nonnegative(index)
        parts.flip(flip)
        high = parts.ends[1, index]
    if (
        parts.sides[index] > 0
        or (parts.sides[below] < 0 < high)
        or (parts.sides[below] > 0 > low and high <= 0)
    ):
        need = "concave over convex" if rising else "convex over concave"
        raise ValueError(
            f"{parts.name(index)} is {curvature(top)} over {curvature(bottom)}. A ratio that is "
            f"{aim} must be {need}, with a numerator that is not negative unless the denominator "
            "is affine."
        )
