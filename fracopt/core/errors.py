"""Errors for problems that have no answer to give."""

from collections.abc import Sequence
from typing import Any


class EmptySetError(ValueError):
    """The feasible set is empty.

    Attributes
    ----------
    constraints
        For a cvxpy problem, a list of its constraints that cannot hold together, given the
        variables' attributes and the objective's domain. None of them can be dropped, unless the
        message says that the search for them was cut short.
    """

    def __init__(self, message: str = "", constraints: Sequence[object] = ()) -> None:
        super().__init__(message)
        self.constraints = list(constraints)


class UnboundedSetError(ValueError):
    """The feasible set is unbounded in a direction that a solver needs.

    Attributes
    ----------
    direction
        A direction in which the set is unbounded, or None if none is known.
    """

    def __init__(self, message: str = "", direction: Any = None) -> None:
        super().__init__(message)
        self.direction = direction


class DenominatorError(ValueError):
    """A denominator reaches zero, or changes sign, on the feasible set."""


class PoleError(DenominatorError):
    """The objective improves without limit as a denominator approaches zero."""


class LimitReached(Exception):
    """Unwinds a solve from any depth; the message says which limit."""

    def __init__(self, message: str = "Reached time_limit. Raise it to go on.") -> None:
        super().__init__(message)


class WorkLimitReached(Exception):
    """Ends a step that was given a limit on its work, such as the short proof of a default call."""


class Unprovable(Exception):
    """Ends a proof that lacks a bound which it needs; the message says which."""


class Unsupported(ValueError):
    """A method cannot take the problem, though another may. The message gives the reason."""
