"""The inner problem of batch STAMP: a weighted hinge loss, minimized over a ball.

cvxpy with Clarabel reaches the same loss, but takes tens of times as long on thousands of rows.
"""

import numpy as np
from scipy import optimize, sparse

from fracopt.core.arrays import Array, Matrix, dense, is_sparse
from fracopt.streaming.kernels import COMMON, GROWTH, MIN_MAGNITUDE, ROUNDING

#: Rounds of the method of multipliers, and L-BFGS iterations in each. They bound the cost on
#: ill-conditioned data; any model is feasible, and its level is measured, not assumed.
MAX_ROUNDS, MAX_ITERATIONS = 30, 60
#: The hinge is rounded off over margins this wide. The multipliers remove the bias of doing so.
SMOOTHING = 0.1
#: Stop when a round changes the loss, which is at most 1, by less than this.
TOLERANCE = 1e-6
#: This share of a feature's values, at each end, is kept within GROWTH times the others' range.
TAIL = 0.02


class Standardized:
    """The features as the stream's loop would scale them, with the rare ones kept sparse."""

    def __init__(self, X: Matrix) -> None:
        n, self.n_features = X.shape
        nonzeros = np.asarray((X != 0).sum(axis=0)).ravel()
        common = np.flatnonzero(COMMON * nonzeros >= n)
        rare = np.flatnonzero((COMMON * nonzeros < n) & (nonzeros > 0))
        self.columns = np.concatenate([common, rare])
        X = X.tocsc() if is_sparse(X) else X

        block = np.ascontiguousarray(dense(X[:, common]))
        low, high = np.quantile(block, [TAIL, 1 - TAIL], axis=0, method="nearest")
        reach = np.where(high - low > ROUNDING * np.abs(high), GROWTH * (high - low), np.inf)
        block = np.clip(block, low - reach, high + reach)
        block -= low  # so that a constant feature becomes exactly 0
        mean = block.mean(axis=0)
        block -= mean
        self.centre = low + mean
        deviation = np.sqrt(np.einsum("ij,ij->j", block, block) / n)
        deviation[deviation <= ROUNDING * np.abs(self.centre)] = 0
        rest, largest = _without_outliers(sparse.csc_array(X[:, rare], dtype=np.float64))
        spread = np.concatenate([deviation, largest])
        self.scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread >= MIN_MAGNITUDE)
        self.block, self.rest, self.rest_transposed = block, rest, rest.T

    def times(self, w: Array) -> Array:
        common, rare = np.split(w * self.scale, [len(self.centre)])
        return np.asarray(self.block @ common + self.rest @ rare)

    def transposed_times(self, values: Array) -> Array:
        products = np.concatenate([values @ self.block, self.rest_transposed @ values])
        return np.asarray(products * self.scale)

    def in_original_units(self, w: Array, bias: float) -> tuple[Array, float]:
        coef = np.zeros(self.n_features)
        coef[self.columns] = scaled = w * self.scale
        return coef, bias - float(scaled[: len(self.centre)] @ self.centre)


def _without_outliers(columns: sparse.csc_array) -> tuple[sparse.csr_array, Array]:
    """Return rare features with their outliers clipped, and the largest size left in each."""
    columns.eliminate_zeros()
    counts, sizes = np.diff(columns.indptr), np.abs(columns.data)
    owners = np.repeat(np.arange(len(counts)), counts)
    ordered, last = sizes[np.lexsort([sizes, owners])], columns.indptr[1:] - 1
    usual = ordered[last - np.ceil(TAIL * (counts - 1)).astype(np.intp)]
    largest = np.minimum(ordered[last], GROWTH * usual)
    columns.data = np.clip(columns.data, -largest[owners], largest[owners])
    return columns.tocsr(), largest


class HingeSolver:
    """Minimizes ``costs @ max(0, 1 - signs (Z w + bias))`` subject to ``|w| <= radius``.

    The method of multipliers turns the hinge and the ball into smooth problems for L-BFGS. Each
    solve starts from the one before.
    """

    def __init__(self, Z: Standardized, signs: Array, radius: float) -> None:
        self.Z, self.signs, self.radius = Z, signs, radius
        self.model = np.zeros(len(Z.scale) + 1)  # w, then the bias
        self.slopes = np.zeros(len(signs))  # the hinge's multipliers, in [0, 1]
        self.push = np.zeros(len(Z.scale))  # the ball's

    def solve(self, costs: Array) -> tuple[Array, float]:
        """Return w and the bias, for non-negative `costs` that sum to 1."""
        options = {"maxiter": MAX_ITERATIONS, "ftol": TOLERANCE**2, "gtol": TOLERANCE}
        previous = np.inf
        for _ in range(MAX_ROUNDS):
            self.model = optimize.minimize(
                self._lagrangian, self.model, (costs,), "L-BFGS-B", jac=True, options=options
            ).x
            _, self.slopes, self.push = self._multipliers(self.model)
            w, bias = self._project(self.model[:-1]), float(self.model[-1])
            loss = float(costs @ np.maximum(self._shortfalls(w, bias), 0))
            if abs(previous - loss) < TOLERANCE:
                break
            previous = loss
        return w, bias

    def _lagrangian(self, model: Array, costs: Array) -> tuple[float, Array]:
        shortfalls, slopes, push = self._multipliers(model)
        hinge = costs @ (slopes * shortfalls - SMOOTHING / 2 * (slopes - self.slopes) ** 2)
        pulls = costs * slopes * self.signs
        gradient = np.append(push / self.radius - self.Z.transposed_times(pulls), -pulls.sum())
        return float(hinge + push @ push / (2 * self.radius)), gradient

    def _multipliers(self, model: Array) -> tuple[Array, Array, Array]:
        shortfalls = self._shortfalls(model[:-1], model[-1])
        pushed = model[:-1] + self.push
        slopes = np.clip(self.slopes + shortfalls / SMOOTHING, 0, 1)
        return shortfalls, slopes, pushed - self._project(pushed)

    def _shortfalls(self, w: Array, bias: float) -> Array:
        return 1 - self.signs * (self.Z.times(w) + bias)

    def _project(self, w: Array) -> Array:
        return w / max(float(np.linalg.norm(w)) / self.radius, 1.0)
