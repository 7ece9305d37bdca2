"""The change of variables of Charnes, Cooper and Schaible: z = y / tau, with one sum fixed at 1.

Ratios keep their values. Points at infinity become points with tau = 0, and the tip of a cone,
where every ratio is 0/0, is cut off.
"""

from dataclasses import replace

import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import Array, dense, stack_rows
from fracopt.core.errors import UnboundedSetError
from fracopt.sets.conic import ConicEngine
from fracopt.sets.program import Program
from fracopt.solvers.conic.problem import VANISHING, RatioProgram


def compact(lift: RatioProgram) -> RatioProgram:
    """Return the homogeneous form where the set has no end, or all denominators can vanish."""
    if lift.whole is not None:
        return lift
    if lift.plain.all() or (lift.plain.any() and lift.outer.levels is None):
        return lift  # a term that is no ratio would become one
    if not _has_apex(lift) and not is_unbounded(lift):
        return lift
    centre, norm = lift.centre, np.zeros((2, len(lift)))
    # An upper estimate t could make up the sum alone, at y = 0, and leave the other ratios 0/0.
    by_numerators = len(lift) > 1 and (lift.t_side > 0).any() and (lift.ends[0, 0] >= 0).all()
    sizes = centre.n if by_numerators and (centre.n > 0).all() else centre.d
    norm[int(sizes is centre.d)] = 1 / sizes / len(lift)
    return homogeneous(lift, norm.ravel())


def _has_apex(lift: RatioProgram) -> bool:
    """Whether all denominators may vanish at once. For a sum, that matters only at 0/0."""
    if lift.ends[0, 1].any() or lift.outer.levels is not None:
        return not lift.ends[0, 1].any()
    if ((lift.ends[0, 0] > 0) | (lift.ends[1, 0] < 0)).any():
        return False
    shares = 1 / np.where(lift.centre.d > 0, lift.centre.d, 1.0)
    least = lift.engine.once(-lift.t.direction(shares), 1e-9).x
    return least is None or bool(shares @ lift.t(least) < VANISHING)


def is_unbounded(lift: RatioProgram) -> bool:
    """Whether some entry of x has no proven range."""
    if np.isinf(lift.x.enclose(lift.program.ranges)).any():
        lift.engine.explore()
    return bool(np.isinf(lift.x.enclose(lift.program.ranges)).any())


def homogeneous(lift: RatioProgram, norm: Array) -> RatioProgram:
    """Return the same problem where ``norm @ (s, t) == 1``."""
    x, s, t, guards = map(_homogeneous_maps, (lift.x, lift.s, lift.t, lift.guards))
    program = _homogeneous_program(lift.program, Affine.stack([s, t]).direction(norm))
    ends = np.stack([s.enclose(program.ranges), t.enclose(program.ranges)], axis=1)
    ends[0] = np.where(lift.ends[0] >= 0, np.maximum(ends[0], 0.0), ends[0])
    ends[1] = np.where(lift.ends[1] <= 0, np.minimum(ends[1], 0.0), ends[1])
    with np.errstate(divide="ignore"):
        ends[1] = np.minimum(ends[1], 1 / norm.reshape(2, -1))
    engine = ConicEngine(program)
    return replace(
        lift, engine=engine, x=x, s=s, t=t, guards=guards, ends=ends, original=lift, norm=norm
    )


def highest_ratio(lift: RatioProgram, index: int) -> float:
    """Bound one ratio from above, even if its denominator can vanish."""
    norm = np.eye(1, 2 * len(lift), len(lift) + index)[0] / (lift.original or lift).centre.d[index]
    alone = homogeneous(lift.original or lift, norm)
    try:
        answer = alone.engine.maximize(alone.s[index].direction(np.ones(1)))
    except UnboundedSetError:
        return np.inf
    return float(answer.bound * norm.max())


def _homogeneous_maps(maps: Affine) -> Affine:
    matrix = stack_rows([maps.matrix.T, maps.offset[None]]).T
    return Affine(matrix, 0 * maps.offset, matrix.shape[1:])


def _homogeneous_program(program: Program, total: Array) -> Program:
    from scipy import sparse

    count, each = len(program.lower), sparse.eye_array(len(program.lower), format="csr")
    ends = np.append(program.upper, -program.lower)
    scaled = np.isfinite(ends) & (ends != 0)  # a bound of 0 stays a bound
    bounds = sparse.vstack([each, -each], format="csr")[scaled]
    as_rows = program.cut(bounds if scaled.any() else dense(bounds), ends[scaled])
    matrix = stack_rows([as_rows.matrix.T, -as_rows.sides[None]]).T
    return Program(
        stack_rows([total[None], matrix]),
        np.eye(1, 1 + matrix.shape[0])[0],
        1 + program.n_equal,
        np.append(np.where(program.lower >= 0, 0.0, -np.inf), 0.0),
        np.append(np.where(program.upper <= 0, 0.0, np.inf), np.inf),
        program.cones,
        name_column=lambda j: program.name_column(j) if j < count else "the scale of the point",
    )
