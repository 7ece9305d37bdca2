"""The deterministic rules that a tuning has tried, with what each scored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from fracopt.core.arrays import Array
from fracopt.core.clock import Clock
from fracopt.core.errors import LimitReached
from fracopt.core.mixture import Mixture
from fracopt.core.result import Result

Found: TypeAlias = Result[Mixture]  # its witnesses are rules


@dataclass(eq=False)
class Candidates:
    """Counts batches of rules, one pass per batch, and keeps them all.

    ``dataclasses.replace`` gives an empty one for the same tuning.
    """

    oracle: Any  # a `RuleOracle`, of the kind that the strategy is written for
    rng: np.random.Generator
    show: Callable[[str], None]  # the progress bar
    clock: Clock
    found: Found | None = field(default=None, init=False)  # the solver's latest result
    rules: list[Array] = field(default_factory=list, init=False)
    _points: list[Array] = field(default_factory=list, init=False)

    def __len__(self) -> int:
        return len(self.rules)

    @property
    def points(self) -> Array:
        """One row per rule."""
        if len(self._points) > 1:
            self._points = [np.concatenate(self._points)]
        return self._points[0]

    @property
    def time_left(self) -> float:
        return self.clock.seconds_left(grace=False)

    def advance(self, note: str, *, grace: bool = False) -> None:
        """Show a step, and end the search if its time is up.

        A search for a first rule that meets the constraints may ask for the clock's `grace`.
        """
        self.show(note)
        if not self.clock.seconds_left(grace=grace):
            raise LimitReached

    def keep_result(self, found: Found) -> Found:
        """Keep a solver's result, and pass on the Ctrl-C or the time limit that it has caught."""
        self.found = found
        if found.interrupted:
            raise KeyboardInterrupt
        self.advance("solving")
        return found

    def add(self, rules: Array, points: Array) -> Array:
        """Keep rules that are counted already, and return their points."""
        self._points, self.rules = (
            [*self._points, points],
            [*self.rules, *rules],
        )  # at once, for Ctrl-C
        return points

    def count(self, rules: Array) -> Array:
        """Try the given rules, and return their points."""
        return self.add(*self.oracle.count(rules))

    def answer(self, directions: Array) -> Array:
        """Try the oracle's rule for each direction, and return their points."""
        return self.add(*self.oracle.answer(directions))

    def favour_rare(self, powers: Array) -> Array:
        """Try ``argmax p / support ** power``: 0 is plain argmax, and 1 the balanced rule."""
        supports = self.oracle.truth.supports + 0.5 / self.oracle.size  # half a row keeps it finite
        return self.count(self.oracle.weighting(supports ** -powers[:, None]))


def with_moved_gains(rule: Array, moves: Array) -> Array:
    """Return a rule for each row of `moves`, which shift the gains' logarithms. Offsets stay."""
    rules, factors = np.repeat(rule[None], len(moves), axis=0), np.exp(moves)
    # With two rows there is one gain per class, and otherwise a row of them.
    rules[:, :-1] *= factors[:, None, :] if len(rule) == 2 else factors[:, :, None]
    return rules
