"""Restate a sum of ratios as a sum of terms between 0 and 1, and find the box that holds them."""

from dataclasses import dataclass

import numpy as np

from fracopt.core.affine import Affine
from fracopt.core.arrays import Array, check_affordable, dense
from fracopt.core.errors import DenominatorError
from fracopt.core.ratios import SumOfRatios
from fracopt.solvers.denominators import positive_denominators
from fracopt.solvers.search import ROUNDING, Search

#: Denominators whose coefficients agree to this share are the same but for rounding.
SAME = 1e-15
#: A ratio's range is known well enough once its proven end is within this share of the range seen.
ROUGH_RANGE = 0.05
#: Dinkelbach's method converges superlinearly; only an oracle with loose bounds needs this limit.
MAX_RANGE_STEPS = 30
#: Directions per oracle batch, between two looks at the clock.
BATCH = 16


@dataclass(frozen=True, eq=False)
class Terms:
    """The objective as ``shift + unit * costs @ r``, where ``r = n(x) / d(x)`` lies in [0, 1].

    A box has two rows, the lower and the upper ends, and a column for each r, then for each d.
    """

    outcomes: Affine  # dense: each n, then each d
    costs: Array
    unit: float
    shift: float
    size: float  # the sum of the ratios' magnitudes, which sets the rounding error
    root: Array  # the box that holds the whole set
    readout: tuple[Array, Array, Array]  # per stated ratio: its term or -1, a slope and an offset

    def __len__(self) -> int:
        return len(self.costs)

    def scaled(self, value: float) -> float:
        """Convert a value of the objective to ``costs @ r``."""
        return (value - self.shift) / self.unit

    def unscaled(self, value: float) -> float:
        """Convert ``costs @ r`` to a value of the objective."""
        return self.shift + self.unit * value

    def stated_box(self, box: Array) -> Array:
        """Return the range of each of the user's ratios in a box, one per row."""
        term, slope, offset = self.readout
        ends = np.sort(box[:, term.astype(np.intp)] * slope + offset, axis=0).T
        ends[term < 0] = -np.inf, np.inf
        return ends


def require_exact(search: Search) -> None:
    """Refuse an oracle that has declared itself a heuristic, by attribute or by an answer."""
    pools = (search.base, search.pool)
    if any(pool.heuristic or getattr(pool.oracle, "heuristic", False) for pool in pools):
        raise ValueError(
            "A proof needs an exact oracle, but this one is a heuristic: it gives no bound on its "
            "linear maximum, so no part of the set can be ruled out. Solve without certify=True, "
            "or return OracleAnswer(point, witness, bound) with a finite bound."
        )


def ask(search: Search, directions: Array) -> Array:
    """Return the oracle's bound in each direction."""
    _, bounds = search.pool.maximize_each(directions)
    if not np.isfinite(bounds).all():
        search.pool.heuristic = True
        require_exact(search)
    return bounds


def offer_best_atom(search: Search) -> None:
    """Offer the search the best single answer of the oracle's."""
    pool = search.pool
    search.offer(pool.atom(int(search.objective.values(pool.points).argmax())))


def scaled_terms(search: Search) -> Terms:
    """Check the denominators, find each ratio's range, and give the search its first bound."""
    assert isinstance(search.objective, SumOfRatios)
    pool = search.pool
    pool.any_atom()
    require_exact(search)
    offer_best_atom(search)
    f, floors = positive_denominators(search.objective, pool)
    require_exact(search)
    if not floors.all():
        raise DenominatorError(
            f"The oracle's bounds cannot keep the denominator of ratio {floors.argmin()} away from "
            "zero. Shrink the set, or make the oracle more exact."
        )
    check_affordable("The ratios", 4 * len(f) * pool.points.shape[1], "Use fewer ratios.")
    a, b, leaders, term = _merge(f, pool.points[0])
    count, floors = len(leaders), floors[leaders]
    low, high = _ratio_ranges(search, a, b, floors)
    ceilings = b[:, -1].copy()
    varying = np.flatnonzero(b[:, :-1].any(axis=1))
    for start in range(0, len(varying), BATCH):
        search.check_time()
        batch = varying[start : start + BATCH]
        ceilings[batch] += ask(search, b[batch, :-1])
    offer_best_atom(search)

    # A constant ratio keeps a unit width, so that nothing is divided by zero, and costs nothing.
    magnitudes = np.maximum(np.abs(low), np.abs(high))
    constant = high - low <= SAME * magnitudes
    widths = np.where(constant, np.where(magnitudes > 0, magnitudes, 1.0), high - low)
    costs = np.where(constant, 0.0, widths)
    unit = float(costs.max()) or 1.0
    ceilings = np.maximum(ceilings, floors)
    middles = np.sqrt(floors) * np.sqrt(ceilings)
    rows = np.vstack([(a - low[:, None] * b) / (widths * middles)[:, None], b / middles[:, None]])
    root = np.block([[np.zeros(count), floors / middles], [1.0 * ~constant, ceilings / middles]])
    weights = np.where(term < 0, 1.0, f.weights)
    return Terms(
        outcomes=Affine(np.ascontiguousarray(rows[:, :-1]), rows[:, -1], f.shape),
        costs=costs / unit,
        unit=unit,
        shift=float(np.where(constant, high, low).sum()),
        size=float(magnitudes.sum()),
        root=root,
        readout=(term, widths[term] / weights, low[term] / weights),
    )


def _merge(f: SumOfRatios, point: Array) -> tuple[Array, Array, list[int], Array]:
    """Fold in the weights, and add up the ratios whose denominators are proportional.

    Apart, ratios that cancel would leave a flat objective, which takes a great many boxes to prove.
    Returns numerators and denominators with their offsets as a last column, the ratio whose
    denominator each sum took, and each ratio's term, or -1 if it has none to itself.
    """
    a = np.column_stack([dense(f.numerators.matrix), f.numerators.offset]) * f.weights[:, None]
    b = np.column_stack([dense(f.denominators.matrix), f.denominators.offset])
    sizes = np.abs(b).max(axis=1)
    shapes, values = b / sizes[:, None], f.denominators(point) / sizes
    leaders: list[int] = []
    term = np.full(len(f), -1)
    for i in np.flatnonzero(f.weights).tolist() or [0]:
        # Comparing values first keeps this from being quadratic in whole rows.
        alike = [j for j in leaders if abs(values[j] - values[i]) <= np.sqrt(SAME) * values[i]]
        same = [j for j in alike if (abs(shapes[j] - shapes[i]) <= SAME * abs(shapes[i])).all()]
        if same:
            a[same[0]] += a[i] * (sizes[same[0]] / sizes[i])
            term[same[0]] = -1
        else:
            term[i] = len(leaders) if f.weights[i] else -1
            leaders.append(i)
    return a[leaders], b[leaders], leaders, term


def _ratio_ranges(search: Search, a: Array, b: Array, floors: Array) -> tuple[Array, Array]:
    """Return proven ends of each ratio, by Dinkelbach's method on all of them together."""
    pool, count = search.pool, len(a)
    a, b, floors = np.vstack([a, -a]), np.vstack([b, b]), np.tile(floors, 2)
    bounds, asked = np.full(2 * count, np.inf), np.full(2 * count, -np.inf)
    # The upper end of a lone ratio is the answer itself.
    shares = np.array([0.0, ROUGH_RANGE]) if count == 1 else ROUGH_RANGE
    for step in range(MAX_RANGE_STEPS):
        points = pool.points
        ratios = (points @ a[:, :-1].T + a[:, -1]) / (points @ b[:, :-1].T + b[:, -1])
        levels = ratios.max(axis=0)
        rough = bounds - levels > shares * (levels - ratios.min(axis=0))
        pending = np.flatnonzero(rough & (levels - asked > ROUNDING * np.abs(levels)))
        if not pending.size:
            break
        for start in range(0, len(pending), BATCH):
            if step or start >= count:
                search.check_time()
            batch = pending[start : start + BATCH]
            parametric = a[batch] - levels[batch, None] * b[batch]
            excess = np.maximum(ask(search, parametric[:, :-1]) + parametric[:, -1], 0.0)
            bounds[batch] = np.minimum(bounds[batch], levels[batch] + excess / floors[batch])
            offer_best_atom(search)
            search.tighten(float(bounds[:count].sum()))
        asked[pending] = levels[pending]
    return np.minimum(-bounds[count:], bounds[:count]), bounds[:count]
