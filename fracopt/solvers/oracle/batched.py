"""Frank-Wolfe on a sum of ratios, arranged for the fewest passes over a heuristic oracle's data.

All starts advance together, so one pass answers them all. This is Benson's alternation with one
Frank-Wolfe step per update of u: the direction is then the gradient of the sum itself, and u need
not be formed. On real labels the oracle's error exceeds what any finer step would gain.
"""

import math
from collections.abc import Callable

import numpy as np

from fracopt.core.arrays import Array, read_only
from fracopt.core.mixture import Mixture
from fracopt.core.problem import Sense
from fracopt.core.ratios import SumOfRatios
from fracopt.core.result import HEURISTIC_STALL, INTERRUPTED, Iterate, Result, Status

#: The step sizes of the line search.
STEP_SIZES = np.array([0.0, 1.0, 0.75, 0.5, 0.35, 0.25, 0.15, 0.08, 0.04, 0.02])
#: A start ends when a step gains less than this share of the value: far below sampling error.
MIN_GAIN = 1e-4
#: Five passes are typical.
MAX_PASSES = 30


def ascend_together(
    f: SumOfRatios,
    sense: Sense,
    points: Array,
    answer: Callable[[Array], Array],
    advance: Callable[[str], None],
) -> Result[Mixture]:
    """Ascend from each point. `answer` maps directions to points, and witnesses number them all."""
    sign, starts = 1.0 if sense == "max" else -1.0, np.arange(len(points))
    outcomes, active = f.terms(points), starts
    values = sign * f.outer(outcomes)
    shares = np.eye(len(starts), len(starts) * (MAX_PASSES + 1))  # each start's mixture
    status, message, leaders = Status.LIMIT_REACHED, "Reached the limit on passes.", []
    try:
        for _ in range(MAX_PASSES):
            here = outcomes[active]
            known, answers = len(points), answer(f.terms.direction(sign * f.outer_gradient(here)))
            points, there = np.concatenate([points, answers]), f.terms(answers)
            sizes, (before, after) = _line_search(f, sign, here, there)
            outcomes[active], values[active] = here + sizes[:, None] * (there - here), after
            moved = shares[active] * (1 - sizes[:, None])
            moved[:, known : len(points)] = np.diag(sizes)
            shares[active], active = moved, active[after - before > MIN_GAIN * np.abs(before)]
            best = values.argmax()
            leaders.append((shares[best, : len(points)].copy(), sign * float(values[best])))
            advance(f"smoothed score {leaders[-1][1]:.4f}")
            if not active.size:
                status, message = Status.STALLED, HEURISTIC_STALL
                break
    except KeyboardInterrupt:
        message = INTERRUPTED
    bound, best = sign * math.inf, values.argmax()
    history = tuple(
        Iterate((mix @ points[: len(mix)]).reshape(f.shape), value, bound, len(mix))
        for mix, value in leaders
    )
    used = np.flatnonzero(shares[best])
    atoms = read_only(points[used].reshape(-1, *f.shape))
    return Result(
        x=(shares[best, used] @ points[used]).reshape(f.shape),
        value=sign * float(values[best]),
        bound=bound,
        status=status,
        message=f"{message} Method: Frank-Wolfe on the sum itself, with all starts in lockstep.",
        mixture=Mixture(read_only(shares[best, used]), atoms, tuple(used)),
        history=history,
        n_oracle_calls=len(points),
        solver="alternating_maximization",
        sense=sense,
        interrupted=message == INTERRUPTED,
    )


def _line_search(f: SumOfRatios, sign: float, here: Array, there: Array) -> tuple[Array, Array]:
    """Return each start's best step size, and its values before and after that step."""
    p, trials = len(f), here + STEP_SIZES[:, None, None] * (there - here)
    values = sign * (trials[..., :p] / trials[..., p:]) @ f.weights
    return STEP_SIZES[values.argmax(axis=0)], np.array([values[0], values.max(axis=0)])
