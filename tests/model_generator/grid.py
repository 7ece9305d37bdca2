"""Search a model's points by NumPy alone: a wide grid, then ever finer ones around the best."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.model_generator.arithmetic import Arithmetic, Array
from tests.model_generator.model import Model, Row, Unknown, by_name

WIDE_POINTS, FINE_POINTS, REFINEMENTS = 12_000, 400, 14
#: An unbounded variable is tried up to this many units out. Beyond it, sums lose their constants.
REACH = 1e12
#: A point meets an equation if it misses it by this share of its sides, which is rounding.
ROUNDING = 1e-14


class Sample(NamedTuple):
    """A model at some points. `gains` is the objective, negated for a minimum."""

    points: Array
    gains: Array  # -inf where a point is not feasible
    denominators: Array  # a row for each entry of each, at first those of the objective
    singular: Array  # those rows, and then the arguments of logarithms
    n_objective: int  # how many of those rows are the objective's
    plain: Array  # whether a point meets the constraints that hold no denominator
    within: Array  # whether it meets them all


class Grid:
    """The points that were tried for one model."""

    def __init__(self, model: Model) -> None:
        self._model, self._rng = model, np.random.default_rng(0)
        self.entries = [unknown for unknown in model.unknowns for _ in range(unknown.size)]
        columns = np.array([[u.lower, u.upper, u.unit, u.integer] for u in self.entries]).T
        self.lower, self.upper, self.units, self._integer = columns[..., None]
        self.wide = self.sample(self._wide_points())
        near = np.abs(self.wide.points / self.units).max(axis=0) <= 20
        self._usual_singular = _medians(self.wide.singular[:, near])[:, None]
        #: The size of the objective at ordinary points.
        self.usual = float(_medians(self.wide.gains[None, near])[0])

    def sample(self, points: Array) -> Sample:
        """Evaluate the model, after moving the points onto its bounds, integers and equations."""
        points = self._admissible(points)
        variables, arithmetic = by_name(self._model.unknowns, points), Arithmetic()
        count = points.shape[1]
        gains = arithmetic(self._model.objective, variables).reshape(-1) * np.ones(count)
        n_objective = len(_rows(arithmetic.denominators, count))
        plain = ((points >= self.lower) & (points <= self.upper)).all(axis=0)
        within = plain.copy()
        for row in self._model.rows:
            before = len(arithmetic.denominators)
            left, right = arithmetic(row.left, variables), arithmetic(row.right, variables)
            met = _rows([_meets(row, left, right)], count).all(axis=0)
            within &= met
            plain &= met | (len(arithmetic.denominators) > before)
        gains = np.where(within & np.isfinite(gains), gains, np.nan)
        gains = np.where(np.isnan(gains), -np.inf, gains if self._model.maximize else -gains)
        denominators = _rows(arithmetic.denominators, count)
        singular = np.vstack([denominators, _rows(arithmetic.logarithms, count)])
        return Sample(points, gains, denominators, singular, n_objective, plain, within)

    def best(self, reach: float = REACH, start: Array | None = None) -> tuple[float, Array]:
        """Return the best gain and its point, among points that are no more remote than `reach`.

        A point is remote if it is many units out, or if a denominator or the argument of a
        logarithm is as many times below its usual size. The gain is -inf if no point is feasible.
        """

        def score(sample: Sample) -> Array:
            with np.errstate(all="ignore"):
                closeness = self._usual_singular / np.abs(sample.singular)
            remote = np.fmax.reduce([*np.abs(sample.points / self.units), *closeness])
            return np.where(remote <= reach, sample.gains, -np.inf)

        found = [self.climb(score)] + ([] if start is None else [self.climb(score, start)])
        # A climb is drawn to rounding errors, so its end is judged in extended precision.
        points = np.hstack([*found, self.wide.points[:, np.argsort(score(self.wide))[-20:]]])
        gains = score(self.sample(points.astype(np.longdouble)))
        return float(gains.max()), points[:, gains.argmax()]

    def climb(self, score: Callable[[Sample], Array], start: Array | None = None) -> Array:
        """Return the best points of each round of a random search with steps of every size."""
        sample = self.wide if start is None else self.sample(start[:, None])
        path = [sample.points[:, [score(sample).argmax()]]]
        for _ in range(REFINEMENTS):
            here, shape = path[-1], (len(self.entries), FINE_POINTS)
            lengths = 10 ** self._rng.uniform(-9, 0.5, FINE_POINTS)
            steps = self._rng.standard_normal(shape) * lengths * (self._rng.random(shape) < 0.8)
            sizes = np.where(self._rng.random(FINE_POINTS) < 0.5, self.units, 0) + np.abs(here)
            stretched = here * 10 ** self._rng.uniform(-2, 2, FINE_POINTS // 4)
            nudged = here + self._integer * self._rng.integers(-1, 2, (len(here), 20))
            sample = self.sample(np.hstack([here, here + steps * sizes, stretched, nudged]))
            path.append(sample.points[:, [score(sample).argmax()]])
        return np.hstack(path)

    def _wide_points(self) -> Array:
        """Return points whose entries are each on a bound, near one, inside, or far out."""
        rng, shape = self._rng, (len(self.entries), WIDE_POINTS)
        low, high = (
            np.maximum(self.lower, -12 * self.units),
            np.minimum(self.upper, 12 * self.units),
        )
        inside = rng.uniform(low, high, shape)
        offset = self.units * 10 ** rng.uniform(-13, 0, shape)
        far = self.units * rng.choice([-1, 1], shape) * REACH ** rng.random(shape)
        along_ray = inside * REACH ** rng.random(WIDE_POINTS) / 12
        rounded = np.round(inside / self.units) * self.units
        choices = [inside] * 6 + [low, high, low + offset, high - offset, far, rounded]
        points = np.choose(rng.integers(len(choices), size=shape), np.broadcast_arrays(*choices))
        unbounded = np.isinf(self.upper - self.lower)
        return np.where(unbounded & (rng.random(WIDE_POINTS) < 0.2), along_ray, points)

    def _admissible(self, points: Array) -> Array:
        points = points.clip(self.lower, self.upper)
        points = np.where(self._integer, np.round(points), points)
        for row in self._model.rows:
            if row.relation == "==":
                points = self._solved_for_one_entry(row, points)
        return points

    def _solved_for_one_entry(self, row: Row, points: Array) -> Array:
        """Meet a linear equation by changing one continuous entry, the same for equal points."""
        unknowns, size = self._model.unknowns, len(self.entries)

        def excess(at: Array) -> Array:
            return Arithmetic()(f"{row.left} - {row.right}", by_name(unknowns, at))

        probes = np.hstack([np.zeros((size, 1)), np.diagflat(self.units)]).astype(points.dtype)
        values = excess(probes)
        slopes = (values[1:] - values[0]) / self.units.ravel()
        movable = np.flatnonzero((slopes != 0) & (self._integer.ravel() == 0))
        if len(movable):
            points[movable[-1]] = 0
            points[movable[-1]] = -excess(points) / slopes[movable[-1]]
        return points


def inside_bounds(unknown: Unknown) -> float:
    """Return a value for a variable that the problem turned out not to hold."""
    return float(np.clip(unknown.unit, unknown.lower, unknown.upper))


def _meets(row: Row, left: Array, right: Array) -> Array:
    if row.relation == "==":
        return np.abs(left - right) <= ROUNDING * (1 + np.abs(right))
    return np.isfinite(left) & (left <= right if row.relation == "<=" else left >= right)


def _rows(arrays: list[Array], count: int) -> Array:
    """Return every entry of the arrays as a row with a column for each point."""
    rows = [np.broadcast_to(row, count) for a in arrays for row in a.reshape(-1, a.shape[-1])]
    return np.array(rows).reshape(len(rows), count)


def _medians(rows: Array) -> Array:
    """Return the median size of each row's finite entries other than 0, or 1 if it has none."""
    kept = [np.abs(row[np.isfinite(row) & (row != 0)]) for row in rows]
    return np.array([np.median(row) if len(row) else 1.0 for row in kept])
