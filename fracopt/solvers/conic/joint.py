"""One program that holds the set and the outer function, with the ratios not yet tied to the set.

Its variables are z, then the outer function's, which include each r, then one w for each ratio.
The local and the global solver differ only in the rows by which they keep r below s / t.
"""

from dataclasses import replace

import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import Array, Mask, dense, entries
from fracopt.core.checks import check_affordable
from fracopt.sets.cones import Cone, Cones, Exponential, RotatedSecondOrder
from fracopt.sets.program import Program
from fracopt.sets.scaling import Scaling, power_of_two
from fracopt.solvers.conic.problem import Hypograph, RatioProgram

#: The quantities of one ratio, of which each tying row is a combination.
R, S, T, W, ONE = range(5)


class Joint:
    """Where the outer function has ``log(c + s / t)``, r stands for that logarithm.

    It is ``log(s + c t) - log(t)``, of which only the last term is not concave. So s then stands
    for ``s + c t``, and w for its logarithm.
    """

    def __init__(self, problem: RatioProgram, with_w: Mask | None = None) -> None:
        assert problem.outer.hypograph is not None
        outer, offsets = _without_logarithms(problem.outer.hypograph, ~problem.constant_denominator)
        self.problem, self.logs, self.offsets = problem, ~np.isnan(offsets), np.nan_to_num(offsets)
        p, own, rest = len(problem), len(problem.program.lower), len(outer.program.lower)
        self.has_w = self.logs if with_w is None else self.logs | with_w
        extra = int(self.has_w.sum())
        self.base = problem.program.beside(outer.program)
        self.base = self.base.widened(np.full(extra, -np.inf), np.full(extra, np.inf))
        self.own, size = own, own + rest + extra
        check_affordable("The ratios", 12 * p * size, "Use fewer ratios or variables.")

        w = np.zeros((p, size))
        w[self.has_w, own + rest :] = np.eye(extra)
        s, t = (
            (problem.s + problem.t.scaled(self.offsets)).padded(0, size - own),
            problem.t.padded(0, size - own),
        )
        maps = [outer.inputs.padded(own, extra), s, t, Affine(w, np.zeros(p), (size,))]
        maps.append(Affine(0 * w, np.ones(p), (size,)))
        # Each quantity's row, with its offset as the last entry.
        self.maps = np.array([np.column_stack([dense(m.matrix), m.offset]) for m in maps])
        self.r_columns = np.abs(self.maps[R]).argmax(axis=1)
        self.w_columns = np.arange(size - extra, size)
        self.r_signs = self.maps[R].sum(axis=1)
        self.costs = outer.value.padded(own, extra).direction(np.ones(1))
        self.offset = float(outer.value.offset[0])
        self.base = self.tied([], self._cone_rows([W, ONE, S], self.logs), Exponential(3))
        self._steepness = np.abs(self.maps[T, :, :own])

    def rows(self, where: Mask, *terms: tuple[int, Array | float]) -> Array:
        """Return the sum of the terms ``factor * quantity`` for the chosen ratios."""
        factors = np.zeros(self.maps.shape[:2])
        for quantity, factor in terms:
            factors[quantity] = factor
        return np.asarray(np.einsum("kp,kpn->pn", factors[:, where], self.maps[:, where]))

    def tied(
        self, rows: list[Array], curved: Array | None = None, cone: Cone | None = None
    ) -> Program:
        """Return the program in which `rows` are not negative, and `curved` ones lie in cones."""
        cones = None
        if curved is not None and len(curved):
            cones = Cones(
                self.base.cones.each + [cone or RotatedSecondOrder(3)] * (len(curved) // 3)
            )
            rows = [*rows, curved]
        if not rows:
            return self.base
        stacked = np.concatenate(rows)
        return self.base.cut(-stacked[:, :-1], stacked[:, -1], cones)

    def quantities(self, v: Array) -> Array:
        """Return r, s, t, w and 1 for each ratio at a point of the program."""
        return np.asarray(self.maps[:, :, :-1] @ v + self.maps[:, :, -1])

    def scaling(self, r: Array, t: Array, w: Array, z: Array | None = None) -> Scaling:
        """Return units for ratios, denominators and w of these sizes, near z if it is given.

        A variable's unit is the step that moves some denominator by its own size, if that is less
        than the set's.
        """
        (origin, units), size = self.problem.engine.scaling, len(self.costs)
        with np.errstate(divide="ignore"):
            own = np.minimum(units, 1 / (self._steepness / t[:, None]).max(axis=0))
        sizes = np.ones(size)
        sizes[: self.own] = own if z is None else np.maximum(own, np.abs(z - origin))
        sizes[self.r_columns] = np.where(self.logs | ~(r > 0), 1.0, r)
        sizes[self.w_columns] = np.where(self.logs | ~(w > 0), 1.0, w)[self.has_w]
        return Scaling(np.append(origin, np.zeros(size - self.own)), power_of_two(sizes))

    def _cone_rows(self, quantities: list[int], where: Mask) -> Array:
        return interleaved(*(self.rows(where, (quantity, 1.0)) for quantity in quantities))


def interleaved(*blocks: Array) -> Array:
    """Return the first row of each block, then the second of each, and so on."""
    return np.stack(blocks, axis=1).reshape(-1, blocks[0].shape[1])


def _without_logarithms(outer: Hypograph, allowed: Mask) -> tuple[Hypograph, Array]:
    """Find each r that appears only in a cone ``exp(u) <= b (c + r)``, and return each c, or NaN.

    Such a cone becomes the row ``u <= log(b) + r``.
    """
    program, offsets = outer.program, np.full(len(allowed), np.nan)
    if Exponential(3) not in program.cones.each:
        return outer, offsets
    matrix, sides = dense(program.matrix).copy(), program.sides.copy()
    used = (matrix != 0).sum(axis=0) + (outer.value.direction(np.ones(1)) != 0)
    used += np.isfinite(program.lower) | np.isfinite(program.upper)
    ratio_in = {j: i for i, j, sign in zip(*entries(outer.inputs.matrix), strict=True) if sign > 0}
    linear, cones, first = list(range(program.n_linear)), [], program.n_linear
    curved: list[int] = []
    for cone in program.cones.each:
        u, v, w = first, first + 1, first + cone.size - 1
        first, columns = w + 1, np.flatnonzero(matrix[w])
        alone = len(columns) == 1 and used[j := columns[0]] == 1 and j in ratio_in
        is_log = cone == Exponential(3) and sides[v] == 1 and not matrix[v].any()
        if is_log and alone and allowed[ratio_in[j]] and matrix[w, j] < 0 <= sides[w]:
            offsets[ratio_in[j]] = -sides[w] / matrix[w, j]
            matrix[u], sides[u] = -matrix[u], np.log(-matrix[w, j]) - sides[u]
            matrix[u, j] = -1.0
            linear.append(u)
        else:
            curved += range(u, first)
            cones.append(cone)
    kept = linear + curved
    rest = replace(program, matrix=matrix[kept], sides=sides[kept], cones=Cones(cones))
    return outer._replace(program=rest), offsets
