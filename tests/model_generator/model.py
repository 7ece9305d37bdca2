"""A model as source text, and the cvxpy problem that the text builds."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

PREAMBLE = (
    "import cvxpy as cp, numpy as np, fracopt as fo; "
    "V, A, P = cp.Variable, np.array, lambda c: cp.Parameter(np.shape(c), value=c); "
    "support = lambda y: cp.suppfunc(t := V(2), [cp.norm(t) <= 1])(y); "
    "from cvxpy.transforms.partial_optimize import partial_optimize as po; "
    "least_above = lambda a: po(cp.Problem(cp.Minimize(t := V()), [t >= a]), [t]); "
    "from cvxpy.transforms import indicator"
)


class Unknown(NamedTuple):
    """A variable. Its entries share their bounds, and their usual size is `unit`."""

    name: str
    shape: tuple[int, ...]
    lower: float
    upper: float
    unit: float
    integer: bool
    attributes: str  # as its declaration passes them

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Row(NamedTuple):
    """A constraint. The relation is ``<=``, ``>=`` or ``==``.

    If it has a `cone`, cvxpy gets that text, which must mean the same.
    """

    left: str
    relation: str
    right: str
    cone: str = ""

    def __str__(self) -> str:
        return self.cone or f"{self.left} {self.relation} {self.right}"


@dataclass
class Model:
    """`promised` says that the manual promises to solve it, so that a refusal is a fault."""

    form: str
    unknowns: list[Unknown]
    maximize: bool
    objective: str
    rows: list[Row]
    promised: bool
    options: dict[str, Any] = field(default_factory=dict)

    def source(self) -> str:
        """Return one line of Python that builds `problem`, after the `PREAMBLE`."""
        declared = [
            f"{u.name} = V({u.shape}, name={u.name!r}{u.attributes})" for u in self.unknowns
        ]
        objective = f"cp.{'Maximize' if self.maximize else 'Minimize'}({self.objective})"
        rows = ", ".join(map(str, self.rows))
        return "; ".join([*declared, f"problem = cp.Problem({objective}, [{rows}])"])

    def reproduction(self) -> str:
        """Return one line of Python that builds and solves the problem, after the `PREAMBLE`."""
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"{self.source()}; r = fo.solve(problem{options})"

    def build(self) -> cp.Problem:
        names: dict[str, Any] = {}
        exec(f"{PREAMBLE}; {self.source()}", names)
        return names["problem"]


def by_name(unknowns: list[Unknown], points: np.ndarray) -> dict[str, np.ndarray]:
    """Split points, which are columns of all the entries, into each variable's values."""
    stops = np.cumsum([unknown.size for unknown in unknowns])
    parts = zip(unknowns, np.split(points, stops), strict=False)
    return {unknown.name: part.reshape(*unknown.shape, -1) for unknown, part in parts}
