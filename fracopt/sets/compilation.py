"""Let cvxpy reduce constraints to cones, and read the matrices that it makes."""

import operator
import warnings
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.lin_ops.lin_utils import get_id
from cvxpy.reductions.dcp2cone.cone_matrix_stuffing import ConeDims
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL
from scipy import sparse

from fracopt.core import clock
from fracopt.core.affine import Affine
from fracopt.core.arrays import Array, Mask, Matrix, entries
from fracopt.core.errors import Unsupported
from fracopt.sets.atoms import Node, rewritten
from fracopt.sets.cones import Cone, Cones, Exponential, Power, RotatedSecondOrder, Semidefinite
from fracopt.sets.exact import exact
from fracopt.sets.program import Duals, Program
from fracopt.sets.reuse import reusable


class _Reader(CLARABEL):  # type: ignore[misc]
    """Clarabel's form of the data, with integer variables let through."""

    MIP_CAPABLE = True
    MI_SUPPORTED_CONSTRAINTS = CLARABEL.SUPPORTED_CONSTRAINTS

    def name(self) -> str:
        # cvxpy refuses the name CLARABEL, but looks this one up in capitals for a perspective.
        return "Clarabel"


_READER = _Reader()  # cvxpy keeps a compilation only for the same solver object


def claim_ids(items: Sequence[Node]) -> None:
    """Keep cvxpy from giving the ids in these expressions or constraints to new objects.

    It tells variables apart by an id from a counter, which starts afresh in every process. After
    unpickling, a variable that it makes could so become one of the user's.
    """
    leaves = [leaf for item in items for leaf in (*item.variables(), *item.parameters())]
    highest = max(getattr(each, "id", 0) for each in [*items, *leaves])
    while get_id() <= highest:
        pass


def entry_name(variable: cp.Variable, index: int) -> str:
    """Return the name of a variable's entry, counted row by row."""
    place = ", ".join(map(str, np.unravel_index(index, variable.shape))) if variable.shape else ""
    return f"{variable.name()}[{place}]" if place else str(variable.name())


def check_parameters(*items: "Node | cp.Problem") -> None:
    for parameter in (parameter for item in items for parameter in item.parameters()):
        if parameter.value is None:
            raise ValueError(f"The parameter {parameter.name()} has no value. Give it one.")


def estimate_side(output: cp.Expression) -> int:
    """Return 1 if `compile_set` gives an epigraph variable, -1 for a hypograph one, 0 if exact."""
    return 0 if output.is_affine() else 1 if output.is_convex() else -1


def compile_set(
    outputs: Sequence[cp.Expression],
    constraints: Sequence[cp.Constraint],
    name: Callable[[int], str],
) -> tuple[Program, Affine]:
    """Return the set as a program, and the map from its variables to the `outputs`.

    A convex output maps to its epigraph variable, and a concave one to its hypograph variable.
    `outputs` is a list of vectors, and `name` names each of their entries.

    Raises
    ------
    Unsupported
        If cvxpy cannot compile the set, or could only approximate it.
    """
    claim_ids([*outputs, *constraints])
    check_parameters(*outputs, *constraints)
    prepared = _prepared([*outputs, *constraints])
    problem = _marked_problem(prepared[: len(outputs)], prepared[len(outputs) :])
    data, inverted = _cone_data(problem)
    matrix, sides, dims = sparse.csr_array(data["A"]), np.array(data["b"], float), data["dims"]
    marked = np.flatnonzero(data["c"])
    marked = marked[np.argsort(data["c"][marked])]
    columns = np.setdiff1d(np.arange(matrix.shape[1]), marked)
    tied, output, signs = entries(matrix[:, marked])
    tied, signs, matrix = tied[np.argsort(output)], signs[np.argsort(output)], matrix[:, columns]
    maps = Affine(matrix[tied], -sides[tied], (len(columns),)).scaled(-1 / signs)

    linear = np.setdiff1d(np.arange(dims.zero + dims.nonneg), tied)
    linear = linear[~((sides[linear] == np.inf) & (linear >= dims.zero))]
    cones, rotation = _cones(dims)
    curved = slice(dims.zero + dims.nonneg, None)
    if not all(np.isfinite(part).all() for part in (matrix.data, sides[linear], sides[curved])):
        raise ValueError("The model's data hold a NaN, or an infinity that no point can meet.")
    integer, binary = (np.isin(columns, idx) for idx in _integers(data[cp.settings.PARAM_PROB].x))
    lower, upper = np.where(binary, 0.0, -np.inf), np.where(binary, 1.0, np.inf)
    single = _as_bounds(matrix[linear], sides[linear], linear < dims.zero, lower, upper)
    singles, linear = linear[single], linear[~single]
    integer |= binary

    def duals(y: Array, reduced: Array) -> Duals:
        every = np.zeros(len(sides))
        every[linear], every[curved] = y[: len(linear)], y[len(linear) :] @ rotation
        every[singles] = _of_bounds(matrix[singles], sides[singles], singles < dims.zero, reduced)
        found, pairs = (
            inverted(every),
            zip(problem.constraints[::-1], constraints[::-1], strict=False),
        )
        return {stated.id: found[own.id] for own, stated in pairs if own.id in found}

    program = Program(
        sparse.vstack([matrix[linear], rotation @ matrix[curved]], format="csr"),
        np.append(sides[linear], rotation @ sides[curved]),
        int((linear < dims.zero).sum()),
        lower,
        upper,
        cones,
        integer if integer.any() else None,
        _column_names(maps, name),
        duals=duals,
    )
    return program, maps


def _prepared(items: list[Node]) -> list[Node]:
    """Return exact forms, in variables that have no values.

    cvxpy evaluates some atoms while it compiles them, and fails on an old value outside a domain.
    """
    blanks = {
        id(v): cp.Variable(v.shape, v.name(), v.id, **v.attributes)
        for v in {id(v): v for item in items for v in item.variables()}.values()
        if v.sparse_idx is not None or v.value is not None  # reading a sparse value warns
    }
    if blanks:
        items = [rewritten(item, lambda node: blanks.get(id(node), node)) for item in items]
    return [exact(item) for item in items]


def _marked_problem(outputs: list[cp.Expression], constraints: list[cp.Constraint]) -> cp.Problem:
    """Tie each output to a marker, whose cost shows its column and whose row is then the map."""
    sides = np.repeat([estimate_side(o) for o in outputs], [o.size for o in outputs])
    ties, costs = [], []
    for side, relation in (0, operator.eq), (1, operator.ge), (-1, operator.le):
        if alike := [output for output in outputs if estimate_side(output) == side]:
            marker = cp.Variable(sum(output.size for output in alike))
            ties.append(relation(marker, cp.hstack(alike)))
            costs.append((1 + np.flatnonzero(sides == side)) @ marker)
    return reusable(sum(costs[1:], costs[0]), [*ties, *constraints])


def _cone_data(problem: cp.Problem) -> tuple[dict[str, Any], Callable[[Array], Duals]]:
    """Run cvxpy's compiler, which cannot be stopped once it has begun.

    Also returns the function that turns the rows' multipliers into the constraints' duals.
    """
    clock.check_limits()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they advise on a problem that the user did not write
        try:
            data, chain, inverse = problem.get_problem_data(
                _READER, ignore_dpp=not problem.is_dpp(), solver_opts={}
            )
        except (cp.SolverError, NotImplementedError, AttributeError) as error:
            # The last two are how it fails on some atoms inside a perspective or a maximum.
            raise Unsupported(f"cvxpy cannot compile the model to cones: {error!r}.") from error
    clock.check_limits()

    def inverted(multipliers: Array) -> Duals:
        unused = {"x": 0 * data["c"], "obj_val": 0, "solve_time": 0, "iterations": 0}
        solution = SimpleNamespace(status="Solved", z=multipliers, **unused)
        return dict(chain.invert(solution, inverse).dual_vars)

    return data, inverted


def _integers(x: cp.Variable) -> list[list[int]]:
    return [[int(np.ravel(i)[0]) for i in np.ravel(idx)] for idx in (x.integer_idx, x.boolean_idx)]


def _cones(dims: ConeDims) -> tuple[Cones, Matrix]:
    """Return the cones, and the map that rotates the first two entries of second-order ones."""
    each: list[Cone] = [RotatedSecondOrder(size) for size in dims.soc]
    each += [Semidefinite(order * (order + 1) // 2, order) for order in dims.psd]
    each += [Exponential(3)] * dims.exp
    each += [Power(3, (float(power), 1 - float(power))) for power in dims.p3d]
    each += [Power(len(powers) + 1, tuple(powers)) for powers in dims.pnd]
    cones, first = Cones(each), np.cumsum([0, *dims.soc])[:-1]
    diagonal = np.ones(cones.size)
    diagonal[first + 1] = -1
    others = (np.ones(2 * len(first)), (np.append(first, first + 1), np.append(first + 1, first)))
    return cones, sparse.csr_array(others, (cones.size,) * 2) + sparse.diags_array(diagonal)


def _as_bounds(matrix: Matrix, sides: Array, equal: Mask, lower: Array, upper: Array) -> Mask:
    """Move the rows of one entry into the bounds, in place, and say which they are."""
    row, column, values = entries(matrix)
    single = np.bincount(row, minlength=len(sides)) == 1
    row, column, values = (part[single[row]] for part in (row, column, values))
    bounds = sides[row] / values + 0.0
    np.minimum.at(upper, column, np.where(equal[row] | (values > 0), bounds, np.inf))
    np.maximum.at(lower, column, np.where(equal[row] | (values < 0), bounds, -np.inf))
    touching = np.isclose(lower, upper, rtol=1e-15, atol=0) & (lower > upper)  # by the division
    upper[touching] = lower[touching]
    return np.asarray(single)


def _of_bounds(matrix: Matrix, sides: Array, equal: Mask, reduced: Array) -> Array:
    """Give each variable's reduced cost to the tightest of its one-entry rows on that side."""
    row, column, values = entries(matrix)
    shares, direction = reduced[column] / values, np.sign(reduced[column])
    limits = np.where(equal[row] | (shares > 0), direction * sides[row] / values, np.inf)
    order = np.lexsort([-row, limits, column])  # the last of equal rows is the user's, if any is
    tightest = order[np.unique(column[order], return_index=True)[1]]
    multipliers = np.zeros(len(sides))
    multipliers[row[tightest]] = np.where(limits < np.inf, shares, 0.0)[tightest]
    return multipliers


def _column_names(maps: Affine, name: Callable[[int], str]) -> Callable[[int], str]:
    output, column, _ = entries(maps.matrix)
    first = dict(zip(column[::-1].tolist(), output[::-1].tolist(), strict=True))
    return lambda j: name(first[j]) if j in first else "an auxiliary variable"
