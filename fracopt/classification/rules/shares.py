"""What a rule remembers of each class in its tuning data."""

from typing import NamedTuple

from fracopt.core.arrays import Array


class ClassShares(NamedTuple):
    """Shares of all rows, by class: its own rows, its true positives and its predictions."""

    support: Array
    hits_before: Array
    predicted_before: Array
    hits_after: Array
    predicted_after: Array

    @staticmethod
    def of(flat: Array) -> "ClassShares":
        """Name the parts of a vector that holds the fields one after another."""
        return ClassShares(*flat.reshape(len(ClassShares._fields), -1))
