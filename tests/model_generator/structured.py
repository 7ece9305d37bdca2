"""Models that a rewriting may bring into a class with a proof, and near misses that it may not."""

import numpy as np

from tests.model_generator.forms import RatioWriter
from tests.model_generator.model import Model, Row


class StructureWriter(RatioWriter):
    """Adds fields that repeat a part, or that ignore the variables' signs."""

    def linear(self) -> str:
        terms = [f"{self.rng.normal() / u.unit:.4g}*{entry}" for entry, u in self._some_entries()]
        return f"({' + '.join(terms)})"

    def term(self) -> str:
        return self.fill("{linear}", "{linear}", "{affine}")

    def squares(self) -> str:
        return self.fill(
            "({term}**2 + {term}**2 + {number})",
            "({term}**2 + {term}**2 + {term}**2)",
            "(cp.sum_squares(cp.hstack([{term}, {term}])) + {number})",
            "cp.quad_form(cp.hstack([{term}, {term}]), {definite})",
        )

    def sinr(self) -> str:
        return self.fill("({term}**2/{squares})", "(cp.abs({term})**2/({squares} + {number}))")

    def omega(self) -> str:
        gains, shift = self.affines(), self.pick(["", "", " - 0.1"])
        return f"(cp.sum(cp.pos({gains}))/(cp.sum(cp.neg({gains}{shift})) + {self.number()}))"

    def saturation(self) -> str:
        effort = self.fill("{nonnegative}", "{concave_nonnegative}", "{affine}", "{squares}")
        return f"({self.number()}*{effort}/({self.number()} + {effort}))"

    def distances(self) -> str:
        point = self.affines()
        near, far = (
            f"cp.norm({point} - A({self.rng.normal(size=2).round(2).tolist()}))" for _ in "ab"
        )
        return f"({near}/{far})"


#: Each is maximized or minimized at random, so that half of them have the wrong sense.
OBJECTIVES = {
    "squared term": ["{sinr}", "cp.minimum({sinr}, {sinr})", "cp.log1p({sinr})"],
    "sum of squared terms": ["cp.log1p({sinr}) + cp.log1p({sinr})"],
    "quadratics": ["{squares}/{squares}", "({term}*{term} + {squares})/{squares}", "{distances}"],
    "division": ["{omega}", "{saturation} + {saturation}", "{saturation} - {affine}"],
    "deviation": ["cp.max(cp.abs({shares} - {number}))", "cp.norm({shares} - {share}, 'inf')"],
    "nested ratio": [
        "(cp.log1p({gain}) + cp.log1p({gain}))/{positive}",
        "({share} + {share})/({convex_nonnegative} + {number}) - 1",
        "{positive}/({gain} + {gain})",
    ],
    "product": ["{gain}*{gain}", "cp.prod({shares})", "{share}**2*{gain}", "{affine}*{share}"],
}
#: Each is bounded from either side.
CONSTRAINTS = ["{sinr}", "{squares}", "{term}**2", "{saturation} - {affine}", "{linear}"]
#: The share of models whose variables are free, and are kept in a ball instead.
IN_A_BALL = 0.4


def structured_model(seed: int) -> Model:
    writer = StructureWriter(np.random.default_rng(seed))
    form = writer.pick(list(OBJECTIVES))
    objective, rows, unknowns = writer.fill(*OBJECTIVES[form]), writer.rows, writer.unknowns
    if form in list(OBJECTIVES)[:3] and writer.chance(IN_A_BALL):
        free = {"lower": -np.inf, "upper": np.inf, "integer": False, "attributes": ""}
        unknowns = [unknown._replace(**free) for unknown in unknowns]
        squares = " + ".join(f"cp.sum_squares({u.name}/{u.unit})" for u in unknowns)
        rows = [Row(squares, "<=", "20")]
    if writer.chance(0.4):
        left = writer.fill(*CONSTRAINTS)
        if np.isfinite(level := writer.usual(left)):
            rows.append(Row(left, writer.pick(["<=", ">="]), f"{level:.4g}"))
    options = writer.pick([{}, {"certify": True}])
    return Model(form, unknowns, writer.chance(0.6), objective, rows, False, options)
