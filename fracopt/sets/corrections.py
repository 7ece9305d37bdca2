"""Small corrections to an interior-point solver's answer: of its point, and of its multipliers.

The results are only candidates. A point is still checked, and a bound is still computed from them.
"""

import numpy as np

from fracopt.core.arrays import Array, Mask, Matrix, dense, row_magnitudes, scale_rows
from fracopt.sets.program import Program, from_entries

#: A correction can break further rows, which the next round then takes in as well.
MAX_ROUNDS = 4
#: A least-squares problem of more operations than this is solved by LSQR, in so many steps.
MAX_DENSE_WORK, MAX_LSQR_STEPS = 2e6, 200
#: Each round of `shrunk` reaches one level deeper into nested functions.
MAX_NESTING = 12
#: A multiplier that must shrink by more than this factor is set to 0.
VANISHED = 1e-12
#: The share by which `balanced` raises the multipliers of constant rows.
ROOM = 1e-8


def snapped(program: Program, x: Array, reach: Array) -> Array:
    """Move each entry that is within its `reach` of a bound, or else of zero, exactly there."""
    moved = np.where(np.abs(x) <= reach, 0.0, x)
    moved = np.where(program.upper - x <= reach, program.upper, moved)
    moved = np.where(x - program.lower <= reach, program.lower, moved)
    return np.asarray(moved.clip(program.lower, program.upper) + 0.0)


def projected(program: Program, x: Array, freedom: Array, tolerance: float) -> Array:
    """Meet the equalities and the violated rows, by a least step in units of `freedom`.

    An entry moves in proportion to its room within its bounds, so one at a bound stays there. A
    violated cone counts as its supporting plane.
    """
    active, linear = np.arange(len(program.sides)) < program.n_equal, program.n_linear
    for _ in range(MAX_ROUNDS):
        slacks, terms = program.slacks(x)
        violated = program.misses(slacks, terms) > tolerance
        if not violated.any():
            break
        active |= violated
        weights = np.ones(len(slacks))
        if active[linear:].any():
            weights[linear:] = program.cones.supporting(slacks[linear:], terms[linear:])
        room = np.minimum(np.minimum(x - program.lower, program.upper - x), freedom)
        row, column, values = program.entries
        used, place = active[program.owners], (np.cumsum(active) - 1)[program.owners]
        kept, shape = used[row], (int(active.sum()), len(x))
        values = (weights[row] * values * room[column])[kept]
        matrix = from_entries(place[row[kept]], column[kept], values, shape)
        target = np.bincount(place[used], (weights * slacks)[used], shape[0]).astype(np.float64)
        step: Array = room * _least_norm(matrix, target)
        x = np.clip(x + step, program.lower, program.upper)
    return x


def shrunk(program: Program, costs: Array, y: Array, ranges: Array) -> Array:
    """Scale multipliers down until no reduced cost points to an infinite bound.

    An epigraph variable has no upper bound. So the multipliers of its cone are scaled down, all by
    one factor, until its reduced cost is at most 0.
    """
    low, high = np.isinf(ranges)
    row, column, values = program.entries
    keys = program.owners[row].astype(np.int64) * len(costs) + column
    pairs, pair = np.unique(keys, return_inverse=True)
    owner, column = np.divmod(pairs, len(costs))
    for _ in range(MAX_NESTING):
        shares = np.bincount(pair, -y[row] * values, len(pairs))  # of the reduced costs
        reduced = costs + np.bincount(column, shares, len(costs))
        noise = program.rounding / 4 * (np.abs(y) @ program.magnitudes)
        wrong = (reduced > noise) & high | (reduced < -noise) & low
        guilty = wrong[column] & (shares * reduced[column] > 0)
        if not guilty.any():
            break
        total = np.bincount(column[guilty], shares[guilty], len(costs))
        factors = np.ones(len(y))
        np.minimum.at(factors, owner[guilty], 1 - reduced[column[guilty]] / total[column[guilty]])
        y = y * np.where(factors > VANISHED, factors, 0.0)[program.owners]
    return y


def balanced(program: Program, costs: Array, y: Array, ranges: Array) -> Array:
    """Change each multiplier by a small share, to zero the reduced costs that have no finite bound.

    A free variable needs this, since its reduced cost may have neither sign.
    """
    low, high = np.isinf(ranges)
    row, column, values = program.entries
    zeroed: Mask = low & high
    # A larger multiplier on one of a cone's first two rows moves y toward the dual cone's interior.
    # If the row is constant, that changes no reduced cost, and makes room for the other changes.
    places = np.arange(len(y))
    leading = (places >= program.n_linear) & (places - program.owners < 2)
    y = y + ROOM * np.abs(y) * (leading & (np.bincount(row, minlength=len(y)) == 0))
    for _ in range(MAX_ROUNDS):
        reduced = costs - y @ program.matrix
        noise = program.rounding / 2 * (np.abs(costs) + np.abs(y) @ program.magnitudes)
        wrong = (reduced > noise) & high | (reduced < -noise) & low
        if not wrong.any():
            break
        zeroed |= wrong
        kept, place, shape = zeroed[column], np.cumsum(zeroed) - 1, (int(zeroed.sum()), len(y))
        matrix = from_entries(place[column[kept]], row[kept], (values * y[row])[kept], shape)
        y = program.dual_feasible(y + y * _least_norm(matrix, reduced[zeroed]))
    return shrunk(program, costs, y, ranges)


def _least_norm(matrix: Matrix, target: Array) -> Array:
    """Return the shortest step with ``matrix @ step == target``, or one that comes closest."""
    sizes = row_magnitudes(matrix)
    factors = np.divide(1.0, sizes, out=np.zeros(len(sizes)), where=sizes > 1e-150)
    matrix, target = scale_rows(matrix, factors), target * factors
    if not (np.isfinite(sizes).all() and np.abs(target).max(initial=0.0) < 1e50):
        return np.zeros(matrix.shape[1])
    if min(matrix.shape) ** 2 * max(matrix.shape) <= MAX_DENSE_WORK:
        return np.asarray(np.linalg.lstsq(dense(matrix), target, rcond=None)[0])
    from scipy.sparse.linalg import lsqr

    return np.asarray(lsqr(matrix, target, iter_lim=MAX_LSQR_STEPS)[0])
