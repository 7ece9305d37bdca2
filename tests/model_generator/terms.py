"""Random variables, and random expressions in them whose curvature and sign are known."""

import math
from collections.abc import Sequence
from string import Formatter
from typing import TypeVar

import numpy as np

from tests.model_generator.arithmetic import Arithmetic
from tests.model_generator.model import Row, Unknown, by_name

T = TypeVar("T")

LAYOUTS = [
    {"x": ()},
    {"x": (), "y": ()},
    {"x": (), "y": ()},
    {"x": (), "y": (), "z": ()},
    {"v": (2,)},
    {"v": (3,)},
    {"v": (2,), "x": ()},
    {"v": (1,), "x": ()},
    {"v": (2, 1), "x": ()},
]
#: A variable's bounds, in its unit.
RANGES = [
    *[(0, 1), (0, 3), (0, 10), (1, 4), (0.5, 2), (-2, 3), (-5, 5), (-3, 0), (-4, -1)] * 2,
    *[(0, math.inf), (0, math.inf), (1, math.inf), (-math.inf, 0), (-math.inf, math.inf)],
]

# In a template, each field is filled by the method of `Writer` that has its name.
CONCAVE_NONNEGATIVE = [
    "{nonnegative}",
    "cp.sqrt({affine})",
    "cp.sqrt({nonnegative})",
    "cp.sqrt({concave_nonnegative})",
    "{nonnegative}**{root}",
    "{affine}**{root}",
    "cp.power({affine}, {root}, approx=False)",
    "cp.power({nonnegative}, P({root}))",
    "cp.log1p({nonnegative})",
    "cp.log1p({concave_nonnegative})",
    "cp.log(1 + {positive})",
    "(1 - cp.exp(-{nonnegative}))",
    "cp.minimum({nonnegative}, {concave_nonnegative})",
    "cp.min({nonnegatives})",
    "cp.sum_smallest({nonnegatives}, 1)",
    "cp.sum(cp.sqrt({nonnegatives}))",
    "cp.geo_mean({nonnegatives})",
    "cp.geo_mean({affines}, [{root}, {root}])",
    "cp.harmonic_mean({positives})",
    "cp.pnorm({nonnegatives}, {root})",
    "({concave_nonnegative} + {number}*{concave_nonnegative})",
]
CONCAVE = [
    "{affine}",
    "cp.log({positive})",
    "cp.log({affine})",
    "cp.log1p({affine})",
    "cp.entr({affine})",
    "cp.log_det({matrix})",
    "cp.lambda_min({matrix})",
    "cp.von_neumann_entr(cp.symmetric_wrap({matrix}))",
    "cp.min(cp.convolve(A([{number}, -{number}]), {affines}))",
    "cp.min(cp.cumsum({affines}))",
    "cp.minimum({affine}, {affine})",
    "({number} - {convex})",
    "({affine} - {convex_nonnegative})",
    *["{concave_nonnegative}"] * 4,
]
CONVEX_NONNEGATIVE = [
    "{nonnegative}",
    "cp.square({affine})",
    "{affine}**{even}",
    "{affine}**{even}",
    "{affine}**{power}",
    "{nonnegative}**{power}",
    "cp.power({affine}, {power}, approx=False)",
    "cp.power({affine}, {even}, approx=False)",
    "cp.power({affine}, P({even}))",
    "{positive}**-{power}",
    "{affine}**-{root}",
    "cp.inv_pos({positive})",
    "cp.inv_pos({concave_nonnegative} + {number})",
    "cp.inv_prod({positives})",
    "cp.abs({affine})",
    "cp.pos({convex})",
    "cp.neg({affine})",
    "cp.scalene({affine}, {number}, {number})",
    "cp.huber({affine}, {number})",
    "cp.exp({affine})",
    "cp.xexp(cp.pos({affine}))",
    "cp.logistic({affine})",
    "cp.kl_div({affine}, {positive})",
    "cp.maximum({affine}, {convex_nonnegative})",
    "cp.norm({affines})",
    "cp.norm({affines}, 1)",
    "cp.norm({affines}, 'inf')",
    "cp.pnorm({affines}, {power})",
    "cp.sum_squares({affines})",
    "cp.sqrt(cp.sum_squares({affines}) + {number})",
    "cp.quad_form({affines}, {definite})",
    "cp.sqrt(cp.quad_form({affines}, {definite}))",
    "cp.quad_over_lin({affines}, {positive})",
    "{perspective}",
    "cp.norm(cp.cumsum({affines}))",
    "cp.mixed_norm({matrix}, 2, 1)",
    "cp.norm(cp.diff({affines}), 1)",
    "cp.std({affines})",
    "cp.tv({affines})",
    "cp.ptp({affines})",
    "cp.sigma_max({matrix})",
    "cp.normNuc({matrix})",
    "cp.tr_inv({matrix})",
    "cp.matrix_frac({affines}, {matrix})",
    "cp.sum({affines}**0)",
    "({convex_nonnegative} + {number}*{convex_nonnegative})",
]
CONVEX = [
    "{affine}",
    "cp.max({affines})",
    "cp.sum(cp.cummax({affines}))",
    "cp.sum_largest({affines}, 1)",
    "cp.dotsort({affines}, A([{number}, -{number}]))",
    "cp.log_sum_exp({affines})",
    "cp.rel_entr({affine}, {positive})",
    "cp.lambda_max({matrix})",
    "cp.lambda_sum_largest({matrix}, 1)",
    "cp.cvar({affines}, 0.5)",
    "cp.trace(cp.diag({affines}) + {matrix})",
    "({number} - {concave})",
    "({affine} + {convex_nonnegative})",
    *["{convex_nonnegative}"] * 6,
]
#: Below this many levels of templates, only affine expressions are written.
MAX_DEPTH = 5


class Writer:
    """Draws the variables of one model, and writes expressions in them."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.rows, self._depth = rng, [], 0
        self.scaled = self.chance(0.3)
        integers = self.chance(0.25)
        layout = self.pick(LAYOUTS).items()
        self.unknowns = [self._unknown(*each, integers and self.chance(0.7)) for each in layout]
        self._entries = [
            (f"{u.name}{list(index) if index else ''}", u)
            for u in self.unknowns
            for index in np.ndindex(u.shape)
        ]
        self._point = np.array([[self._inside(unknown)] for _, unknown in self._entries])

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def pick(self, options: Sequence[T]) -> T:
        return options[self.rng.integers(len(options))]

    def fill(self, *templates: str) -> str:
        """Fill the fields of one of the templates."""
        self._depth += 1
        parts = Formatter().parse(self.pick(templates[: 1 if self._depth > MAX_DEPTH else None]))
        text = "".join(plain + (getattr(self, name)() if name else "") for plain, name, *_ in parts)
        self._depth -= 1
        return text

    def usual(self, text: str) -> float:
        """Return an expression's greatest entry at one fixed point within the bounds."""
        return float(Arithmetic()(text, by_name(self.unknowns, self._point)).max())

    def scale(self) -> float:
        """Return 1, or in a scaled model mostly a power of ten from 1e-6 to 1e9."""
        return 10.0 ** int(self.rng.integers(-6, 10)) if self.scaled and self.chance(0.6) else 1

    def number(self) -> str:
        return str(self.pick([0.1, 0.5, 1, 1, 2, 3, round(self.rng.uniform(0.1, 5), 2)]))

    def root(self) -> str:
        return str(self.pick([0.5, 0.25, 0.3, 0.9996, *self.rng.uniform(0.15, 0.95, 3).round(6)]))

    def power(self) -> str:
        fitted = self.rng.uniform(1.05, 3.5, 3).round(6)
        return str(self.pick([1.5, 3, 3.0, 6, 1.0003, 1.5001, 2.0001, *fitted]))

    def even(self) -> str:
        return str(self.pick([2, 2.0, 2.0, 4, 4.0]))

    def affine(self) -> str:
        terms = [
            f"{self.pick([1, 1, -1]) * float(self.number()) / unknown.unit:.6g}*{entry}"
            for entry, unknown in self._some_entries()
        ]
        constant = self.pick(["", f" + {self.number()}", f" + {self.number()}", " - 1"])
        return f"({' + '.join(terms)}{constant})"

    def nonnegative(self) -> str:
        """Write an affine expression that is not negative within the bounds, and may reach 0."""
        terms = []
        for entry, unknown in self._some_entries():
            factor, distances = f"{float(self.number()) / unknown.unit:.6g}", []
            if unknown.lower > -math.inf:
                distances += [entry if unknown.lower >= 0 else f"({entry} + {-unknown.lower})"] * 3
            if unknown.upper < math.inf:
                distances += [f"({unknown.upper} - {entry})"]
            if distances:
                terms.append(f"{factor}*{self.pick(distances)}")
        if not terms:  # every entry that was drawn is free
            return f"(0*{self._entries[0][0]} + {self.number()})"
        return f"({' + '.join(terms)})"

    def positive(self) -> str:
        return f"({self.nonnegative()[1:-1]} + {self.number()})"

    def affines(self) -> str:
        return self.fill("cp.hstack([{affine}, {affine}])")

    def nonnegatives(self) -> str:
        return self.fill("cp.hstack([{nonnegative}, {nonnegative}])")

    def positives(self) -> str:
        return self.fill("cp.hstack([{positive}, {positive}])")

    def matrix(self) -> str:
        """Write a symmetric 2-by-2 matrix, which is positive definite on part of the set."""
        corner = f"0.3*{self.affine()}"
        return f"cp.bmat([[{self.positive()}, {corner}], [{corner}, {self.positive()}]])"

    def definite(self) -> str:
        """Write a constant positive semidefinite matrix, whose eigenvalues may lie far apart."""
        first, second = self.rng.uniform(0.3, 2, 2) * np.sqrt([1, self.pick([1, 1, 1e-6, 1e-11])])
        cross = self.pick([0, 0.5, -0.9]) * first * second
        entries = f"[[{first**2:.4g}, {cross:.4g}], [{cross:.4g}, {second**2:.4g}]]"
        return self.pick([f"A({entries})", f"P({entries}), assume_PSD=True"])

    def perspective(self) -> str:
        """Write the perspective of a square, if there is a variable that cvxpy takes for it."""
        (entry, first), scale = self._entries[0], self.unknowns[-1]
        if scale is first or scale.shape or "nonneg" not in scale.attributes:
            return f"cp.square({entry}/{first.unit})"
        return f"({scale.unit}*cp.perspective(cp.square({entry}/{first.unit}), {scale.name}))"

    def concave(self) -> str:
        return self.fill(*CONCAVE)

    def concave_nonnegative(self) -> str:
        return self.fill(*CONCAVE_NONNEGATIVE)

    def convex(self) -> str:
        return self.fill(*CONVEX)

    def convex_nonnegative(self) -> str:
        return self.fill(*CONVEX_NONNEGATIVE)

    def _some_entries(self) -> list[tuple[str, Unknown]]:
        count = min(self.pick([1, 1, 2, 2, 3]), len(self._entries))
        return [self._entries[k] for k in sorted(self.rng.permutation(len(self._entries))[:count])]

    def _unknown(self, name: str, shape: tuple[int, ...], integer: bool) -> Unknown:
        """Draw a variable, whose bounds are stated as attributes or as constraints."""
        if integer and self.chance(0.2):
            return Unknown(name, shape, 0, 1, 1, True, ", boolean=True")
        unit = 1 if integer else self.scale()
        lower, upper = (float(f"{bound * unit:.6g}") for bound in self.pick(RANGES))
        attributes = ", integer=True" if integer else ""
        if math.isfinite(upper - lower) and self.chance(0.4):
            attributes += f", bounds=[{lower}, {upper}]"
        else:
            for bound, relation, attribute in (lower, ">=", "nonneg"), (upper, "<=", "nonpos"):
                if bound == 0 and self.chance(0.6):
                    attributes += f", {attribute}=True"
                elif math.isfinite(bound):
                    self.rows.append(Row(name, relation, str(bound)))
        return Unknown(name, shape, lower, upper, unit, integer, attributes)

    def _inside(self, unknown: Unknown) -> float:
        reach = 4 * unknown.unit
        value = self.rng.uniform(max(unknown.lower, -reach), min(unknown.upper, reach))
        return (
            max(round(value), math.ceil(max(unknown.lower, -reach))) if unknown.integer else value
        )
