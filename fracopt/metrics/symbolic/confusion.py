"""The symbolic confusion matrix that a metric's function receives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fracopt.core.affine import Affine
from fracopt.core.arrays import Array, dense, read_only
from fracopt.core.objective import Custom
from fracopt.core.ratios import SumOfRatios
from fracopt.metrics.affine import ConfusionAffine, LabelAffine, check_cell_classes
from fracopt.metrics.bound import BoundTerms
from fracopt.metrics.labels import brief, default_positive
from fracopt.metrics.symbolic.algebra import Fractions, Part, ScalarExpression, Terms, join
from fracopt.metrics.symbolic.expression import Expression, Formula
from fracopt.metrics.truth import Truth


class UnknownClassError(ValueError):
    """A metric asks for a class that is not among the labels."""

    def __init__(self, message: str, label: Any = None) -> None:
        super().__init__(message)
        self.label = label


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Predicted(Terms):
    """The classes' predicted shares. A position beyond them gives the share of an action."""

    columns: Terms

    def __getitem__(self, index: Any) -> Expression:
        beyond = isinstance(index, Integral) and int(index) >= len(self)
        return self.columns[index] if beyond else super().__getitem__(index)


class Confusion:
    """A symbolic confusion matrix, with the truth in rows, predictions in columns, and sum 1.

    A metric's function receives one as its first argument. Its terms have one entry per class.
    They compute like NumPy arrays: with ``+ - * / **``, ``abs``, ``numpy.minimum``, ``sqrt``,
    ``log`` and ``exp``, and reductions such as ``sum``, ``mean``, ``min`` and ``geometric_mean``.
    ``c[i, j]`` is one cell, ``c[i, :]`` a row and ``c[:, j]`` a column.
    Indices are positions; `index` finds a label's.

    Attributes
    ----------
    tp, fp, fn, tn
        Each class's true and false positives and negatives, against all other classes.
    predicted
        The share of rows predicted as each class, ``tp + fp``. That of an action is
        ``c.predicted[c.index(action)]``.
    actual
        The share of rows that belong to each class, ``tp + fn``, as a row sum of the matrix.
    support
        The same shares as plain numbers.
    present
        Which classes have any support.
    labels
        The classes, in the order of the entries.
    """

    def __init__(
        self,
        supports: Array,
        labels: Sequence[Any],
        pos_label: Any = None,
        *,
        truth: Truth | None = None,
    ) -> None:
        self._truth, self._pos_label = truth or Truth(supports, labels), pos_label
        self.labels, self._columns = tuple(labels), self._truth.columns
        self.support: Array = read_only(supports[: len(labels)].copy())
        self.present: NDArray[np.bool_] = self.support > 0
        basis = partial(
            (LabelAffine if self._truth.multilabel else ConfusionAffine).basis, supports
        )
        self.tp, self.predicted, self.actual = map(Terms, basis(len(labels)))
        if len(self._columns) > len(labels):
            columns = Terms(basis(len(self._columns))[1])
            self.predicted = _Predicted(self.predicted.maps, columns=columns)

    @staticmethod
    def _of(truth: Truth, pos_label: Any = None) -> "Confusion":
        return Confusion(truth.supports, truth.labels, pos_label, truth=truth)

    @cached_property
    def fp(self) -> Expression:
        return self.predicted - self.tp

    @cached_property
    def fn(self) -> Expression:
        return self.actual - self.tp

    @cached_property
    def tn(self) -> Expression:
        return 1 - (self.tp + self.fp + self.fn)

    @property
    def recall(self) -> Expression:
        """``tp / support``, which is affine."""
        return self.tp / self.support

    @property
    def precision(self) -> Expression:
        """``tp / predicted``."""
        return self.tp / self.predicted

    @property
    def ranks(self) -> Array:
        """Each class's place on an ordered scale: the stated one, or else among sorted numbers."""
        return self._truth.ordered_ranks()

    @cached_property
    def positive(self) -> int:
        """The index of `pos_label`. Among the labels 0 and 1, or -1 and 1, it is 1 by default."""
        if self._pos_label is not None:
            return self.index(self._pos_label)
        count = len(self._truth.supports) - len(self._columns) + len(self.labels)
        if count > 2 or (self._truth.multilabel and count > 1):
            raise ValueError(
                f"This metric is about one class, and there are {count}. Name it, "
                "with pos_label= in Metric or label= in a constraint, or use a macro average."
            )
        if self._truth.multilabel:
            return 0
        return self.index(default_positive(self.labels))

    def index(self, label: Any) -> int:
        """Return the position of a class. Actions that are no class follow the classes."""
        if label not in self._columns:
            message = f"The label {label!r} is not one of the classes {brief(self._columns)}."
            raise UnknownClassError(message, label)
        return self._columns.index(label)

    def inner(self, matrices: Any) -> Terms:
        """Return ``<M, C>`` for an n-by-n matrix M, or for each of a list; dense or sparse.

        With actions, M has a row for each class and a column for each action.
        """
        listed = isinstance(matrices, list | tuple) and len(matrices) > 0
        single = np.ndim(matrices[0]) == 1 if listed else np.ndim(matrices) == 2
        coefficients = Affine.parse("The matrix", [matrices] if single else matrices, "", None)
        return Terms(self._maps(coefficients), single)

    def __getitem__(self, cell: Any) -> Terms:
        n = len(self._columns)
        check_cell_classes(n)
        self.require_all_labels()
        try:
            rows, columns = cell
            # A slice of rows covers the classes, and not the empty rows of actions.
            height = len(self.labels) if isinstance(rows, slice) else n
            places = np.arange(height * n).reshape(height, n)[rows, columns]
        except (TypeError, ValueError, IndexError):
            places = np.empty(0, np.intp)
        if places.ndim > 1 or not places.size:
            raise TypeError(
                f"c[i, j] takes two positions below {n}, or a position and a slice, not {cell!r}. "
                "c.index(label) gives the position of a class, and c.inner(matrix) sums any cells."
            )
        supports = self._truth.supports
        maps = ConfusionAffine.some_cells(supports, places.ravel())
        if n <= 2 or not (places % (n + 1)).any():  # the margins hold such cells too
            maps = self._from_cells(maps.on_cells())
        return Terms(maps, single=places.ndim == 0)

    def join(self, *values: Any) -> Expression:
        """Return one vector of the entries of all the given terms, ratios and numbers."""
        return join(values, self.tp)

    def apply(self, objective: Any, *terms: Terms) -> Expression:
        """Return an `Objective` of the given affine terms, joined into one vector.

        Without terms, the objective receives the whole n-by-n matrix.
        """
        if not all(isinstance(item, Terms) for item in terms):
            raise TypeError("apply takes affine terms, such as c.tp; do the rest in the objective.")
        if terms:
            maps = ConfusionAffine.stack([item.maps for item in terms])
            expects: tuple[int, ...] = (len(maps),)
        else:
            self.require_all_labels()
            check_cell_classes(n := len(self._columns))
            maps = ConfusionAffine.some_cells(self._truth.supports, np.arange(n * n))
            expects = (n, n)
        build = partial(Custom, objective, expects=expects)
        formula = Formula("apply", (Terms(maps).unfolded(),), (), build(None))  # type: ignore[arg-type]
        return ScalarExpression(BoundTerms((maps,), build=build), formula)

    def _ratios(self, f: SumOfRatios) -> Expression:
        part = Part(self._maps(f.numerators), self._maps(f.denominators), f.weights)
        return Fractions((part,), single=True)

    def _maps(self, coefficients: Affine) -> ConfusionAffine:
        self.require_all_labels()
        n, actions = len(self.labels), self._truth.actions
        if actions is None and coefficients.shape != (n, n):
            raise ValueError(
                f"With {n} classes the metric's matrices must have shape {(n, n)}, not "
                f"{coefficients.shape}. If a class does not occur in the data, list all with "
                "labels=. If the columns are decisions, name them with actions=. In SumOfRatios, "
                "put even a single matrix in a list."
            )
        if actions is None:
            return self._from_cells(coefficients)
        if coefficients.shape != (n, len(actions)):
            raise ValueError(
                f"The metric's matrices must have a row for each class ({brief(self.labels)}) and "
                f"a column for each action ({brief(actions)}), not the shape {coefficients.shape}."
            )
        size, count = len(self._columns), len(coefficients)
        check_cell_classes(size)
        square = np.zeros((count, size, size))
        square[:, :n, [self.index(a) for a in actions]] = dense(coefficients.matrix).reshape(
            count, n, -1
        )
        return self._from_cells(
            Affine(square.reshape(count, -1), coefficients.offset, (size, size))
        )

    def _from_cells(self, coefficients: Affine) -> ConfusionAffine:
        compress = self._truth.actions is None  # a rule on margins would have to name a class
        return ConfusionAffine.from_cells(self._truth.supports, coefficients, compress)

    def require_all_labels(self) -> None:
        """Refuse to be scored on a selection of the classes, or on many labels a row."""
        if self._truth.multilabel:
            raise ValueError(
                "This metric needs one label per row. With many labels, use a metric of each "
                "label's tp, fp, fn and tn, such as 'macro_f1', 'micro_f1', or the Hamming "
                "accuracy: lambda c: (c.tp + c.tn).mean()."
            )
        if len(self._columns) < len(self._truth.supports):
            raise ValueError("This metric reads the whole matrix, so labels must list every class.")

    def _whole(self) -> "Confusion":
        """Return the matrix with a term for each action too, as for a class with no rows."""
        self.require_all_labels()
        if self._truth.actions is None:
            return self
        return Confusion._of(replace(self._truth, labels=self._columns, actions=None))

    def _refuse_as_array(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "The confusion matrix is symbolic, not an array. Use c.tp for its diagonal, c.actual "
            "and c.predicted for its row and column sums, c[i, j] for a cell and c.inner(M) for "
            "(M * c).sum(). Its sum is 1."
        )

    __array__ = __mul__ = __rmul__ = __truediv__ = __matmul__ = __rmatmul__ = _refuse_as_array
    sum = diagonal = trace = _refuse_as_array

    def __repr__(self) -> str:
        return f"<symbolic confusion matrix of the classes {brief(self.labels)}>"
