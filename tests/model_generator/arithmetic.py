"""The names that a model's text uses, in plain NumPy. The last axis of each array lists points.

A value is NaN outside an atom's domain and where a denominator is zero.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

Array = np.ndarray


class Arithmetic:
    """Evaluates text, and keeps the `denominators` and the arguments of `logarithms` that it meets.

    With `clip`, an argument outside its atom's domain is moved to the domain's edge.
    """

    def __init__(self, *, clip: bool = False) -> None:
        self.denominators: list[Array] = []
        self.logarithms: list[Array] = []
        self._clip = clip
        self._atoms = SimpleNamespace(
            **self._affine_atoms(), **self._scalar_atoms(), **self._vector_atoms()
        )

    def __call__(self, text: str, variables: dict[str, Array]) -> Array:
        names = {name: Value(self, array) for name, array in variables.items()}
        names |= {"cp": self._atoms, "A": self._constant, "P": self._constant}
        names |= {"support": self._atoms.norm, "least_above": lambda a: a}
        with np.errstate(all="ignore"):
            return _array(eval(text, names))

    def divide(self, a: Array, b: Array) -> Array:
        self.denominators.append(b)
        return a / np.where(b == 0, np.nan, b)

    def power(self, a: Array, p: float) -> Array:
        if p < 0:
            return self.divide(1.0, self._nonneg(a)) ** -p
        return (a if p in (0, 1, 2, 4, 8) else self._nonneg(a)) ** p + 0 * a

    def _log(self, a: Array) -> Array:
        self.logarithms.append(a)
        return np.log(self._nonneg(a))

    def _nonneg(self, a: Array) -> Array:
        return np.where(a < 0, 0.0 if self._clip else np.nan, a)

    def _constant(self, entries: Any) -> "Value":
        return Value(self, np.asarray(entries, dtype=float)[..., None])

    def _wrapped(self, functions: dict[str, Callable[..., Array]]) -> dict[str, Callable[..., Any]]:
        def wrap(function: Callable[..., Array]) -> Callable[..., Value]:
            return lambda *a, **options: Value(self, function(*map(_unwrapped, a), **options))

        return {name: wrap(function) for name, function in functions.items()}

    def _affine_atoms(self) -> dict[str, Callable[..., Any]]:
        return self._wrapped(
            {
                "sum": lambda a, axis=None: _entries(a).sum(0) if axis is None else a.sum(axis),
                "mean": lambda a: _entries(a).mean(0),
                "convolve": lambda k, a: k[0] * _shifted(a, 0) + k[1] * _shifted(a, 1),
                "diff": lambda a: np.diff(a, axis=0),
                "symmetric_wrap": lambda a: a,
                "trace": np.trace,
                "cumsum": lambda a: a.cumsum(0),
                "multiply": lambda a, b: a * b,
                "hstack": _stacked,
                "bmat": lambda rows: np.stack(np.broadcast_arrays(*map(_stacked, rows))),
            }
        )

    def _scalar_atoms(self) -> dict[str, Callable[..., Any]]:
        nonneg = self._nonneg

        def rel_entr(a: Array, b: Array) -> Array:
            return np.where(nonneg(a) == 0, 0 * nonneg(b), a * (np.log(nonneg(a)) - self._log(b)))

        def huber(a: Array, m: float = 1) -> Array:
            return np.where(abs(a) <= m, a**2, 2 * m * abs(a) - m**2)

        return self._wrapped(
            {
                "abs": np.abs,
                "entr": lambda a: -rel_entr(a, 1 + 0 * a),
                "exp": np.exp,
                "huber": huber,
                "inv_pos": lambda a: self.power(a, -1),
                "kl_div": lambda a, b: rel_entr(a, b) - a + b,
                "log": self._log,
                "log1p": lambda a: np.where(a < -0.5, self._log(1 + a), np.log1p(a)),
                "logistic": lambda a: np.logaddexp(0, a),
                "maximum": np.maximum,
                "minimum": np.minimum,
                "neg": lambda a: np.maximum(-a, 0),
                "pos": lambda a: np.maximum(a, 0),
                "power": lambda a, p, approx=True: self.power(a, float(np.ravel(p)[0])),
                "rel_entr": rel_entr,
                "scalene": lambda a, up, down: np.maximum(up * a, -down * a),
                "sqrt": lambda a: np.sqrt(nonneg(a)),
                "square": np.square,
                "xexp": lambda a: nonneg(a) * np.exp(a),
            }
        )

    def _vector_atoms(self) -> dict[str, Callable[..., Any]]:
        nonneg = self._nonneg

        def pnorm(a: Array, p: float | str = 2) -> Array:
            if p == "inf":
                return abs(a).max(0)
            return ((abs(a) if p >= 1 else nonneg(a)) ** p).sum(0) ** (1 / p)

        def geo_mean(a: Array, weights: Sequence[float] | None = None) -> Array:
            shares = np.ones(len(a)) if weights is None else np.array(weights)
            return (nonneg(a) ** (shares / shares.sum())[:, None]).prod(0)

        def quad_over_lin(a: Array, b: Array) -> Array:
            squares = (_entries(a) ** 2).sum(0)
            return np.where(squares == 0, 0 * nonneg(b), self.divide(squares, nonneg(b)))

        def matrix_atom(name: str) -> Callable[..., Array]:
            return lambda m, *others: _symmetric(name, m, nonneg, *others)

        names = "lambda_max", "lambda_min", "tr_inv", "sigma_max", "normNuc"
        names += "lambda_sum_largest", "von_neumann_entr"
        return self._wrapped(
            {name: matrix_atom(name) for name in names}
            | {
                "cummax": lambda a: np.maximum.accumulate(a, 0),
                "cvar": lambda a, beta: a.max(0),  # of two entries, for beta >= 0.5
                "diag": lambda a: a[:, None] * np.eye(len(a))[..., None],
                "dotsort": lambda a, w: (np.sort(a, 0) * np.sort(w, 0)).sum(0),
                "geo_mean": geo_mean,
                "harmonic_mean": lambda a: len(a) * pnorm(a, -1),
                "inv_prod": lambda a: self.divide(1.0, nonneg(a).prod(0)),
                "log_det": lambda m: self._log(_symmetric("determinant", m, nonneg)),
                "log_sum_exp": lambda a: np.logaddexp.reduce(a, 0),
                "matrix_frac": lambda a, m: _symmetric("matrix_frac", m, nonneg, a),
                "max": lambda a: _entries(a).max(0),
                "min": lambda a: _entries(a).min(0),
                "norm": pnorm,
                "mixed_norm": lambda m, p, q: pnorm(pnorm(m.swapaxes(0, 1), p), q),
                "perspective": lambda square, s: quad_over_lin(np.sqrt(square), s),
                "pnorm": pnorm,
                "prod": lambda a: a.prod(0),
                "ptp": lambda a: a.max(0) - a.min(0),
                "quad_form": lambda a, m, assume_PSD=False: (a[:, None] * m * a).sum((0, 1)),
                "quad_over_lin": quad_over_lin,
                "std": lambda a: a.std(0),
                "sum_largest": lambda a, k: np.sort(a, 0)[-k:].sum(0),
                "sum_smallest": lambda a, k: np.sort(a, 0)[:k].sum(0) + 0 * a.sum(0),
                "sum_squares": lambda a: (_entries(a) ** 2).sum(0),
                "tv": lambda a: abs(np.diff(a, axis=0)).sum(0),
            }
        )


class Value:
    """An expression's values at many points, with cvxpy's operators."""

    __array_ufunc__ = None

    def __init__(self, arithmetic: Arithmetic, array: Array) -> None:
        self._arithmetic, self.array = arithmetic, array

    def _new(self, array: Array) -> "Value":
        return Value(self._arithmetic, array)

    def __add__(self, other: Any) -> "Value":
        return self._new(self.array + _array(other))

    def __mul__(self, other: Any) -> "Value":
        return self._new(self.array * _array(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Value":
        return self._new(-self.array)

    def __sub__(self, other: Any) -> "Value":
        return self + -other

    def __rsub__(self, other: Any) -> "Value":
        return -self + other

    def __truediv__(self, other: Any) -> "Value":
        if not isinstance(other, Value):
            return self._new(self.array / other)
        return self._new(self._arithmetic.divide(self.array, other.array))

    def __rtruediv__(self, other: float) -> "Value":
        return self._new(self._arithmetic.divide(other, self.array))

    def __pow__(self, p: float) -> "Value":
        return self._new(self._arithmetic.power(self.array, p))

    def __matmul__(self, other: "Value") -> "Value":
        left, right = self.array, other.array
        if right.ndim == 3:
            return self._new((left[..., None, :] * right).sum(-3))
        return self._new((left * right).sum(-2))

    def __getitem__(self, key: Any) -> "Value":
        return self._new(self.array[key])

    @property
    def T(self) -> "Value":
        return self._new(self.array.swapaxes(0, 1))


def _array(value: Any) -> Array:
    return value.array if isinstance(value, Value) else np.array([float(value)])


def _unwrapped(argument: Any) -> Any:
    return argument.array if isinstance(argument, Value) else argument


def _entries(a: Array) -> Array:
    return a.reshape(-1, a.shape[-1])


def _shifted(a: Array, steps: int) -> Array:
    """Return a vector with one more entry, which is 0, at its start or at its end."""
    return np.pad(a, [(steps, 1 - steps), (0, 0)])


def _stacked(items: Sequence[Any]) -> Array:
    rows = [row for item in items for row in _entries(_array(item))]
    return np.stack(np.broadcast_arrays(*rows))


def _symmetric(name: str, m: Array, nonneg: Callable[[Array], Array], v: Any = None) -> Array:
    """Return a function of a symmetric 2-by-2 matrix, from its eigenvalues in closed form."""
    a, b, c = m[0, 0], m[0, 1], m[1, 1]
    spread = np.hypot((a - c) / 2, b)
    small, large = (a + c) / 2 - spread, (a + c) / 2 + spread
    determinant = nonneg(a * c - b * b) + 0 * nonneg(a + c)
    if name == "matrix_frac":
        return (c * v[0] ** 2 - 2 * b * v[0] * v[1] + a * v[1] ** 2) / determinant
    return {
        "lambda_max": large,
        "determinant": determinant,
        "lambda_min": small,
        "lambda_sum_largest": large,  # of one eigenvalue
        "von_neumann_entr": -sum(nonneg(e) * np.log(np.maximum(e, 1e-300)) for e in (small, large)),
        "tr_inv": (a + c) / determinant,
        "sigma_max": np.maximum(abs(small), abs(large)),
        "normNuc": abs(small) + abs(large),
    }[name]
