"""An interval that holds a maximum, and the tolerance to which two values count as equal."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fracopt.core.arrays import Array

#: Points from solvers are accurate to this share of each coordinate.
POINT_ACCURACY = 1e-7
#: Random directions in which an objective is probed for its scale.
N_PROBES = 4


@dataclass(frozen=True, eq=False)
class Bracket:
    """``low <= maximum <= high``, where the feasible point `x`, if there is one, attains `low`."""

    low: float = -math.inf
    high: float = math.inf
    x: Array | None = None
    method: str = ""
    obstacle: str = ""  # why the two ends may be apart
    doubt: float = 0.0  # what `x` may gain by missing the constraints within a solver's tolerance
    attained: bool = False  # whether some point is known to reach the maximum exactly

    def joined(self, other: Bracket) -> Bracket:
        """Return what two brackets show together. The method is that of the tighter bound."""
        best = other if other.low - other.doubt > self.low - self.doubt else self
        tightest = other if other.high < self.high else self if self.high < math.inf else best
        obstacle = " ".join(dict.fromkeys(filter(None, [self.obstacle, other.obstacle])))
        return replace(best, high=tightest.high, method=tightest.method, obstacle=obstacle)


@dataclass(frozen=True)
class Tolerance:
    """A share of a value, and an amount for values that are zero as far as solvers can tell."""

    relative: float
    noise: float

    @staticmethod
    def around(value_at: Callable[[Array], float], x: Array, relative: float) -> Tolerance:
        """Measure the noise in a function's own units: by what it changes near x.

        Where all terms vanish at x, that is nothing. So the change over a step as long as x counts
        too, up to 1.
        """
        signs = np.random.default_rng(0).uniform(-1, 1, (N_PROBES, x.size))
        signs, here = np.vstack([signs, -signs]), value_at(x)

        def largest_change(steps: Array) -> float:
            changes = np.abs([value_at(x + step) - here for step in steps])
            return float(changes[np.isfinite(changes)].max(initial=0.0))

        near = largest_change(POINT_ACCURACY * signs * x)
        far = largest_change(np.vstack([signs, np.abs(signs[:1])]) * (np.abs(x).max() or 1.0))
        return Tolerance(relative, near + POINT_ACCURACY * min(far, 1.0))

    def at(self, value: float) -> float:
        """Return the difference from a value that still counts as none."""
        return self.noise + (self.relative * abs(value) if math.isfinite(value) else 0.0)
