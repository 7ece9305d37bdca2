"""The bookkeeping that every solver shares: best point, bound, history, limits and the result."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fracopt.core.arrays import Array
from fracopt.core.checks import (
    RandomState,
    check_count,
    check_positive,
    check_tolerances,
    finite_array,
    generator,
)
from fracopt.core.constraints import Constraint, as_constraints
from fracopt.core.errors import LimitReached, Unprovable
from fracopt.core.mixture import Mixture
from fracopt.core.objective import flat_point
from fracopt.core.oracle import Clock, Oracle, capabilities
from fracopt.core.problem import Problem, Sense, as_objective
from fracopt.core.progress import progress_bar
from fracopt.core.result import INTERRUPTED, Iterate, Result, Status
from fracopt.solvers.oracle.pool import CONTRADICTION, Pool
from fracopt.solvers.oracle.scrutiny import broken_constraint, evaluation_noise, ill_scaled_ratio

logger = logging.getLogger("fracopt")

Callback: TypeAlias = Callable[[Iterate], object]

#: float64 cannot resolve a gap below this share of the value, whatever `tol` asks.
ROUNDING = 1e-14
#: A vertex is computed to a few roundings, and terms that cancel magnify each of them.
VERTEX_ROUNDING = 8.0
#: How far x0 may lie outside an explicit set, relative to its size: a typical solver's tolerance.
START_VIOLATION = 1e-7
#: Steps per start of a local solver, unless `max_iter` says otherwise.
MAX_STEPS = 1000


class StopReason(NamedTuple):
    """Why an algorithm stopped. It never says OPTIMAL: only a closed gap does."""

    status: Status
    message: str


class Solver(NamedTuple):
    """An algorithm, with the words for it."""

    name: str  # `Result.solver`
    method: str  # what runs, as `Result.message` says it
    run: Callable[["Search"], StopReason]
    # A lighter form, for a heuristic oracle that answers many directions in one pass over data.
    batched: Callable[..., Result[Mixture]] | None = None


OUT_OF_ITERATIONS = StopReason(Status.LIMIT_REACHED, "Reached max_iter. Raise it to go on.")
UNRESOLVED = StopReason(
    Status.STALLED,
    "The bound holds, but floating point or the oracle's own bounds cannot prove a gap as small "
    "as tol. Raise tol or rtol, or rescale the data.",
)
VERTICAL = (
    "A stationary point. The bound holds, but rounding, a vertical tangent or the oracle's own "
    "bounds keep the gap above tol."
)
PROVEN_INFEASIBLE = StopReason(
    Status.INFEASIBLE, "Proven infeasible: no point meets the constraints. x is the closest found."
)
NOTHING_FEASIBLE = StopReason(
    Status.NO_FEASIBLE_POINT,
    "No point was found that meets the constraints, though one may exist. x is the closest found.",
)


class Search:
    """One solve in progress. Algorithms always maximize `objective`; the report has its sign."""

    def __init__(
        self,
        objective: Any,
        oracle: Oracle,
        *,
        sense: Sense = "max",
        constraints: Sequence[Constraint] = (),
        certify: bool = False,
        n_starts: int = 1,
        x0: ArrayLike | None = None,
        tol: float = 1e-6,
        rtol: float = 0.0,
        max_iter: int | None = None,
        time_limit: float | None = None,
        random_state: RandomState = 0,
        progress: bool = False,
        callback: Callback | None = None,
        integer: bool = False,
        whole: Any = None,
    ) -> None:
        check_count("n_starts", n_starts)
        if max_iter is not None:
            check_count("max_iter", max_iter)
        check_tolerances(tol, rtol)
        check_time_limit(time_limit)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of an Iterate, not {callback!r}.")
        shape = capabilities(oracle).default_shape
        shape = shape or (None if x0 is None else finite_array("x0", x0).shape)
        self.problem = Problem(as_objective(objective, shape), sense, as_constraints(constraints))
        self.objective, self._sign = self.problem.objective, self.problem.sign
        self.base = self.pool = Pool(oracle, self.objective.shape, trust=certify)
        self.certify, self.n_starts = certify, n_starts
        # Whether x must be no mixture. If the oracle is a relaxation, `whole` are its integers.
        self.integer, self.whole = integer, whole
        self.rng: np.random.Generator = generator(random_state)
        self.uncertified: dict[str, Any] = {}  # the arguments of the same call without `certify`
        if certify:
            self.uncertified = {"objective": objective, "oracle": oracle, "sense": sense, "x0": x0}
            self.uncertified |= {"constraints": constraints, "n_starts": n_starts, "tol": tol}
            self.uncertified |= {"rtol": rtol, "time_limit": time_limit}
            self.uncertified["random_state"] = deepcopy(self.rng)
        self.max_iter, self.max_steps = max_iter, max_iter or MAX_STEPS
        self.tol, self.rtol, self._callback, self._progress = tol, rtol, callback, progress
        self.began = time.monotonic()
        self.deadline = self.began + (math.inf if time_limit is None else time_limit)
        self.value, self.bound = -math.inf, math.inf
        self.weights: Array | None = None  # the best mixture so far, on `pool`
        # None if every atom is feasible. Otherwise the mixture nearest to meeting the constraints.
        self.closest: Array | None = None
        self.history: list[Iterate] = []
        self.n_direct_calls = 0  # linear programs that an algorithm solved without the oracle
        self.start = None if x0 is None else self.pool.atom(self._admit(x0))
        self.base.clock = self._clock
        self._interrupted = False
        self._advance: Callable[[str], None] = lambda note: None

    @property
    def relative_gap(self) -> float:
        """The gap that `rtol` allows at the best value, or that float64 cannot resolve there."""
        return max(self.rtol, ROUNDING) * abs(self.value) if math.isfinite(self.value) else 0.0

    @property
    def allowed_gap(self) -> float:
        """The gap within which the best point is optimal."""
        return max(self.tol, self.relative_gap)

    @property
    def closed(self) -> bool:
        """Whether the best point is proven optimal."""
        return math.isfinite(self.value) and self.bound - self.value <= self.allowed_gap

    def precision(self, scale: float) -> float:
        """Return the gap at which to stop: `tol`, and less for an objective smaller than 1."""
        return max(self.tol * min(1.0, scale), ROUNDING * scale, self.relative_gap)

    def update_best(self, weights: Array) -> float:
        """Keep a feasible mixture if it is the best so far, and return its value."""
        point = self.pool.point(weights)
        value = float(self.objective.values(point))
        if self.whole is not None and (weights.max() < 1 or (point[self.whole] % 1).any()):
            return value
        if value > self.value or self.weights is None:
            self.weights, self.value = weights.copy(), value
        return value

    def update_best_atom(self) -> None:
        """Offer the best single answer of the oracle's."""
        self.update_best(self.pool.atom(int(self.objective.values(self.pool.points).argmax())))

    def update_bound(self, bound: float) -> None:
        """Keep a proven upper bound if it is the best so far."""
        self.bound = min(self.bound, bound)

    def record(self, weights: Array, **detail: Any) -> None:
        """Add a step to the history, report it, and enforce the limits."""
        x = self.pool.point(weights)
        value = self._sign * float(self.objective.values(x))
        bound = self._sign * max(self.bound, self.value)
        step = Iterate(x.reshape(self.pool.shape), value, bound, self._n_calls(), detail)
        self.history.append(step)
        logger.debug("step %d: value %.9g, bound %.9g", len(self.history), value, bound)
        self._advance(f"best {self._sign * self.value:.7g}, bound {bound:.7g}")
        if self._callback is not None and _is_true(self._callback(step)):
            raise LimitReached("The callback stopped the solve.")
        self.check_time()

    def require_exact(self) -> None:
        """Refuse an oracle that has declared itself a heuristic, by attribute or by an answer."""
        if self.base.heuristic:
            raise ValueError(
                "A proof needs an exact oracle, but this one is a heuristic: it gives no bound on "
                "its linear maximum, so nothing can be proven from its answers. Solve without "
                "certify=True, or return OracleAnswer(point, witness, bound) with a finite bound."
            )

    @property
    def out_of_time(self) -> bool:
        """Whether the time limit has passed, and there is a point to return."""
        has_point = self.weights is not None or self.closest is not None
        return has_point and time.monotonic() >= self.deadline

    def check_time(self) -> None:
        if self.out_of_time:
            raise LimitReached

    def run(self, solver: Solver) -> Result[Mixture]:
        """Run a solver, and return its best point even after a limit or Ctrl-C."""
        try:
            with progress_bar(self._progress, solver.name, "steps") as self._advance:
                reason = solver.run(self)
        except LimitReached as limit:
            reason = self._cut_short(str(limit))
        except Unprovable as lack:
            reason = self._cut_short(str(lack), Status.STALLED)
        except KeyboardInterrupt:
            if not len(self.pool) or (self.integer and self.weights is self.closest is None):
                raise
            reason, self._interrupted = self._cut_short(INTERRUPTED), True
        result = self._result(solver, reason)
        logger.info("%r", result)
        return result

    def _cut_short(self, message: str, status: Status = Status.LIMIT_REACHED) -> StopReason:
        """End at a limit, which may have struck before the algorithm offered any point."""
        if self.weights is None and self.closest is not None:
            self.update_best(self.closest)
            unmet = "No point was found yet that meets the constraints. x is the closest found."
            return StopReason(Status.NO_FEASIBLE_POINT, f"{message} {unmet}")
        if self.weights is None:
            self.update_best_atom()
        return StopReason(status, message)

    def _result(self, solver: Solver, reason: StopReason) -> Result[Mixture]:
        assert self.weights is not None, "an algorithm offers a point before it can stop"
        mixture = self.pool.mixture(self.weights)
        x = mixture.point
        self.value = float(self.objective.values(x.ravel()))
        status, message = reason
        gave_up = (Status.INFEASIBLE, Status.NO_FEASIBLE_POINT)
        if status not in gave_up and (broken := broken_constraint(self.problem, x.ravel())):
            status, message = Status.NO_FEASIBLE_POINT, f"{NOTHING_FEASIBLE.message} {broken}"
        if status in gave_up:
            self.bound = math.inf
        elif not math.isfinite(self.value):
            raise ValueError(f"The objective is not finite at the best point found, x = {x}.")
        elif self._refutes_curvature():
            raise ValueError(
                f"A point's value, {self._sign * self.value:.9g}, lies beyond a tangent plane's "
                f"bound, {self._sign * self.bound:.9g}. The objective's declared curvature, or "
                "its gradient, is wrong."
            )
        if (noise := evaluation_noise(self.objective, x.ravel())) > ROUNDING * abs(self.value):
            self.bound = max(self.bound, self.value + VERTEX_ROUNDING * noise)
        if self.closed:
            status = Status.OPTIMAL
            message = f"Optimal: proven to within {max(self.bound - self.value, 0):.1e}."
        elif status in (Status.STATIONARY, Status.STALLED):
            status, message = self._unproven(status, message, x.ravel())
        return Result(
            x=x,
            value=self._sign * self.value + 0.0,
            bound=self._sign * max(self.bound, self.value),  # only rounding puts it below
            status=status,
            message=" ".join([message, *self._caveats(mixture), f"Method: {solver.method}."]),
            mixture=mixture,
            history=tuple(self.history),
            n_oracle_calls=self._n_calls(),
            solver=solver.name,
            sense=self.problem.sense,
            constraints=self.problem.constraints,
            condition=self._condition(),
            interrupted=self._interrupted,
            integer=self.integer,
        )

    def _unproven(self, status: Status, message: str, x: Array) -> tuple[Status, str]:
        """Say why a solver that can prove its answer, and has run to its end, did not."""
        problem, caveat = self.problem, self.base.caveat
        if self.integer and message != UNRESOLVED.message:
            return status, message
        proves = problem.provable and (self.certify or not problem.kind.startswith("sum"))
        if proves and (caveat or math.isfinite(self.bound) or self.base.oracle.nearest):
            causes = [ill_scaled_ratio(self.objective, x, self.base.points), caveat]
            if any(causes):
                named = ", and ".join(filter(None, causes))
                return Status.STALLED, f"{UNRESOLVED.message} Here {named}."
            if status is Status.STATIONARY:
                exact = self.base.oracle.nearest and not self.objective.user_defined
                return UNRESOLVED if exact else (status, VERTICAL)
        return status, message

    def _refutes_curvature(self) -> bool:
        """Whether a user's own objective has beaten the bound that rests on their declaration."""
        room = self.tol + CONTRADICTION * abs(self.value)
        return self.objective.user_defined and self.value > self.bound + room

    def _condition(self) -> str:
        if not math.isfinite(self.bound):
            return ""
        if self.base.bare:
            return "if the oracle's points are exact maximizers"
        return self.base.condition

    def _caveats(self, mixture: Mixture) -> list[str]:
        caveats = []
        if self._condition():
            caveats.append(f"The bound holds {self._condition()}.")
        if self.base.oracle.integer and not self.integer:
            caveats.append(
                "Solved over the convex hull of the integer points; "
                + (
                    f"x is a mixture of {len(mixture)} of them, not an integer point."
                    if len(mixture) > 1
                    else "x is one of them."
                )
            )
        return caveats

    def _clock(self) -> Clock:
        return Clock(self.deadline, has_point=len(self.base) > 0)

    def _n_calls(self) -> int:
        return self.base.n_calls + self.n_direct_calls

    def _admit(self, x0: ArrayLike) -> int:
        point = flat_point("x0", x0, self.pool.shape)
        distance = self.pool.oracle.violation(point)
        if distance > START_VIOLATION * max(1.0, np.abs(point).max()):
            raise ValueError(f"x0 lies outside the feasible set, by {distance:.3g}.")
        nearest = self.pool.oracle.nearest  # a start just outside could beat every true point
        return self.pool.add(point if nearest is None else nearest(point))


def check_time_limit(time_limit: float | None) -> None:
    if time_limit is not None and (np.ndim(time_limit) or time_limit not in (0, math.inf)):
        check_positive("time_limit", time_limit)


def _is_true(value: object) -> bool:
    """Only a boolean stops a solve, so a callback may return whatever its last call does."""
    return isinstance(value, bool | np.bool_) and bool(value)
