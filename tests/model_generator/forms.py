"""The forms of objectives and constraints. To add one, add a row to `OBJECTIVES` or `CONSTRAINTS`.

The templates of an objective are written for a maximum, and then for a minimum.
"""

import math
from typing import NamedTuple

import numpy as np

from tests.model_generator.model import Model, Row
from tests.model_generator.terms import Writer


class RatioWriter(Writer):
    """Adds ratios to the fields of a template. A gain can be maximized, and a cost minimized."""

    def gain(self) -> str:
        return self._quotient(
            self.concave_nonnegative(), self.fill("{positive}", "({convex_nonnegative} + {number})")
        )

    def cost(self) -> str:
        return self._quotient(
            self.convex_nonnegative(), self.fill("{positive}", "({concave_nonnegative} + {number})")
        )

    def signed_gain(self) -> str:
        return self.fill("{gain}", "({concave}/{positive})", "({convex}/(-{positive}))", "-{cost}")

    def signed_cost(self) -> str:
        return self.fill("{cost}", "({convex}/{positive})", "({concave}/(-{positive}))", "-{gain}")

    def share(self) -> str:
        return self._quotient(self.affine(), self.positive())

    def shares(self) -> str:
        """Write a vector or a matrix of non-negative affine ratios, mostly by broadcasting."""
        first = self.unknowns[0]
        whole = f"({first.name}/{first.unit} + {1 - first.lower / first.unit})"
        own = [f"({{nonnegative}}/{whole})", f"({{nonnegative}}*cp.inv_pos({whole}))"]
        if len(first.shape) == 2:
            own += [f"({{nonnegatives}}/{whole})", f"({{nonnegatives}} @ cp.inv_pos({whole}))"]
        return self.fill(
            "({nonnegatives}/{positives})",
            "({nonnegatives}/{positive})",
            "({nonnegative}/{positives})",
            "(A([{number}, {number}])/{positives})",
            "cp.multiply({nonnegatives}, cp.inv_pos({positives}))",
            *(own * 2 if first.shape and math.isfinite(first.lower) else []),
        )

    def _quotient(self, top: str, bottom: str) -> str:
        spellings = ["({}/{})"] * 6 + ["({}*cp.inv_pos({}))", "({}*{}**-1)", "({}*(1/{}))"]
        return self.pick(spellings).format(top, bottom)


class Form(NamedTuple):
    """Templates of a kind of objective, or of what a kind of constraint bounds."""

    name: str
    weight: float
    maximized: list[str]  # or bounded from below
    minimized: list[str]  # or bounded from above
    promised: bool = True


OBJECTIVES = [
    Form("no ratio", 2, ["{concave}", "{affine}"], ["{convex}", "{affine}"]),
    Form("one ratio", 4, ["{signed_gain}", "{share}"], ["{signed_cost}", "{share}"]),
    Form(
        "function of a ratio",
        2,
        [
            "cp.log1p({gain})",
            "cp.sqrt({gain})",
            "{gain}**{root}",
            "cp.exp({share})",
            "cp.sqrt({share})",
            "cp.log({gain})",
            "{share}**{power}",
        ],
        [
            "cp.square({cost})",
            "{cost}**{power}",
            "{share}**{power}",
            "cp.log1p({cost})",
            "cp.sqrt({share})",
            "cp.logistic({share})",
            "{cost}**{even}",
        ],
    ),
    Form(
        "least of ratios",
        2,
        [
            "cp.minimum({signed_gain}, {signed_gain})",
            "cp.min({shares})",
            "cp.minimum({gain}, {concave})",
        ],
        [
            "cp.maximum({signed_cost}, {signed_cost})",
            "cp.max({shares})",
            "cp.maximum({cost}, {convex})",
        ],
    ),
    Form(
        "sum of ratios",
        3,
        [
            "{signed_gain} + {number}*{signed_gain}",
            "{gain} + {concave}",
            "cp.sum({shares})",
            "{share} + {share} + {share}",
            "{gain} - P({number})*{share}",
        ],
        [
            "{signed_cost} + {number}*{signed_cost}",
            "{cost} + {convex}",
            "cp.mean({shares})",
            "{share} + {share} + {share}",
            "{cost} - P({number})*{share}",
        ],
    ),
    Form(
        "sum of functions of ratios",
        2,
        [
            "cp.log1p({gain}) + cp.log1p({gain})",
            "cp.sum(cp.log1p({shares}))",
            "cp.sqrt({gain}) + {share}",
            "cp.geo_mean(cp.hstack([{gain}, {gain}]))",
            "cp.sum({shares}**{root})",
            "cp.sqrt({share}) + {gain}",
        ],
        [
            "cp.sum(cp.huber({shares}))",
            "cp.sum_squares({shares})",
            "{cost}**{even} + {cost}",
            "cp.norm(cp.hstack([{cost}, {cost}]))",
            "{share}**{power} + {share}",
            "cp.quad_form(cp.hstack([{cost}, {cost}]), A([[2, 1], [1, 2]]))",
            "cp.log_sum_exp(cp.hstack([{share}, {share}]))",
        ],
    ),
    Form(
        "denominator that may vanish",
        2,
        [
            "{concave_nonnegative}/{nonnegative}",
            "{affine}/{affine}",
            "{gain} + {affine}/{nonnegative}",
            "{nonnegative}/({convex_nonnegative})",
        ],
        [
            "{convex_nonnegative}/{nonnegative}",
            "{positive}/({concave_nonnegative})",
            "{number}/({concave}) + {convex}",
            "{positive}/({concave})",
        ],
        promised=False,
    ),
    Form(
        "numerator of either sign",
        1,
        ["{concave}/({convex_nonnegative} + 1)", "{affine}/({convex_nonnegative} + 1) + {gain}"],
        ["{convex}/({concave_nonnegative} + 1)", "{share}**{even}", "cp.abs({share}) + {cost}"],
        promised=False,
    ),
]
CONSTRAINTS = [
    Form("linear", 3, ["{affine}"], ["{affine}", "{affines}"]),
    Form(
        "convex",
        3,
        ["{concave}"],
        ["{convex}"] * 8 + ["least_above({convex})", "support({affines})"],
    ),
    Form("ratio", 3, ["{signed_gain}", "{share}"], ["{signed_cost}", "{shares}"]),
    Form(
        "function of ratios",
        2,
        [
            "cp.log1p({gain})",
            "cp.sqrt({share})",
            "cp.minimum({gain}, {share})",
            "{share}**{power}",
            "cp.log({share})",
        ],
        [
            "cp.abs({share} - 1)",
            "({share} - 1)**{even}",
            "cp.sqrt({share})",
            "cp.log1p({share})",
            "{share}**{power}",
            "cp.max({shares})",
            "cp.exp({cost})",
        ],
    ),
    Form("convex ratio", 1, ["-{number}/{positive}"], ["{affine}**2/{positive} + 1/{positive}"]),
    Form("vanishing ratio", 0.5, ["{affine}/{nonnegative}"], ["{affine}/{affine}"], promised=False),
]
#: What only the general methods take. Every fifth model draws its forms from these.
NONCONVEX = [
    "{convex} + {concave}",
    "{affine}*{affine} + {affine}",
    "{concave_nonnegative}*{convex}",
    "cp.prod({affines})",
    "{convex}/({concave_nonnegative} + {number})",
    "{concave}/({convex_nonnegative} + {number})",
    "{gain} + {cost}",
    "{share}*{share}",
    "cp.abs({share}) - cp.sqrt({gain})",
    "cp.maximum({share}, {concave})",
    "cp.sum({shares})",
]
GENERAL_OBJECTIVES = [
    Form("nonconvex", 3, NONCONVEX, NONCONVEX),
    Form("wrong curvature", 1, ["{convex}", "{cost}"], ["{concave}", "{gain}"]),
    Form("one ratio", 1, ["{signed_gain}"], ["{signed_cost}"]),
]
GENERAL_CONSTRAINTS = [
    Form("nonconvex", 2, NONCONVEX, NONCONVEX),
    Form("sum of ratios", 2, ["{share} + {gain}"], ["{share} + {cost}"]),
    Form("wrong curvature", 1, ["{convex}"], ["{concave}"]),
    Form("linear", 1, ["{affine}"], ["{affine}"]),
]
#: The general methods are not promised to take atoms that need eigenvalues or sorting.
NOT_ALGEBRAIC = "bmat", "cummax", "cvar", "dotsort", "sum_largest", "sum_smallest"
#: Other ways to state a constraint, for affine expressions a and b and a positive one c.
CONES = [
    Row("cp.norm(cp.hstack([{a}, {b}]))", "<=", "{c}", "cp.SOC({c}, cp.hstack([{a}, {b}]))"),
    Row("{a}**2", "<=", "2*{c}", "cp.RSOC({c}, 1, cp.hstack([{a}]))"),
    Row("{c}*cp.exp({a}/{c})", "<=", "{b}", "cp.ExpCone({a}, {c}, {b})"),
    Row("cp.abs({a})", "<=", "{c}**0.37*2**0.63", "cp.PowCone3D({c}, 2, {a}, 0.37)"),
    Row("{a}**2", "<=", "3*{c}", "cp.bmat([[{c}, {a}], [{a}, 3]]) >> 0"),
    Row("{a}", "<=", "{c}", "indicator([{a} <= {c}]) <= 0"),
    Row("{a}", "<=", "{c}", "cp.NonNeg({c} - {a})"),
]
#: The shares of models with a linear equation and with a cone.
EQUATIONS, WITH_CONE = 0.1, 0.1
#: The share of constraints that cut off the usual point.
TIGHT = 0.1


def random_model(seed: int) -> Model:
    writer = RatioWriter(np.random.default_rng(seed))
    general = seed % 5 == 4
    form = _draw(writer, GENERAL_OBJECTIVES if general else OBJECTIVES)
    maximize = writer.chance(0.5)
    objective = writer.fill(*(form.maximized if maximize else form.minimized))
    if (factor := writer.scale()) != 1:
        objective = f"{factor:g}*({objective})"
    choices = GENERAL_CONSTRAINTS if general else CONSTRAINTS
    kinds = [_draw(writer, choices) for _ in range(writer.pick([0, 0, 1, 1, 2]))]
    rows = [_constraint(writer, kind) for kind in kinds]
    if writer.chance(EQUATIONS):
        left = writer.affine()
        rows.append(Row(left, "==", f"{writer.usual(left):.6g}"))
    if writer.chance(WITH_CONE):
        fields = {"a": writer.affine(), "b": writer.affine(), "c": writer.positive()}
        rows.append(Row(*(text.format(**fields) for text in writer.pick(CONES))))
    promised = all(each.promised for each in [form, *kinds])
    if general and any(atom in f"{objective} {rows}" for atom in NOT_ALGEBRAIC):
        promised = False
    options = writer.pick([{}, {}, {"certify": True}, {"certify": True}, {"certify": False}])
    rows = writer.rows + rows
    return Model(form.name, writer.unknowns, maximize, objective, rows, promised, options)


def _draw(writer: Writer, forms: list[Form]) -> Form:
    weights = np.array([form.weight for form in forms])
    return forms[writer.rng.choice(len(forms), p=weights / weights.sum())]


def _constraint(writer: Writer, form: Form) -> Row:
    """Bound an expression near its value at the usual point, which mostly stays feasible."""
    floor = writer.chance(0.5)
    left = writer.fill(*(form.maximized if floor else form.minimized))
    if (factor := writer.scale()) != 1:
        left = f"{factor:g}*({left})"
    usual = writer.usual(left)
    usual = usual if math.isfinite(usual) else factor
    room = writer.rng.uniform(0.02, 0.6) * (-1 if writer.chance(TIGHT) else 1) * abs(usual)
    return Row(left, ">=" if floor else "<=", f"{usual - room if floor else usual + room:.4g}")
