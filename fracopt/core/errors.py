"""Errors for problems that have no answer to give."""


class EmptySetError(ValueError):
    """The feasible set is empty."""


class UnboundedSetError(ValueError):
    """The feasible set is unbounded in a direction that a solver needs."""


class DenominatorError(ValueError):
    """A denominator reaches zero, or changes sign, on the feasible set."""
