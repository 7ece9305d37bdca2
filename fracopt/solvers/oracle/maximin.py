"""The least of several ratios, by the generalized Dinkelbach method."""

from typing import cast

import numpy as np

from fracopt.core.ratios import MinOfRatios, ratio_bound
from fracopt.solvers.oracle.columns import generate_column
from fracopt.solvers.oracle.denominators import positive_denominators
from fracopt.solvers.oracle.frank_wolfe import local_stop
from fracopt.solvers.search import OUT_OF_ITERATIONS, Search, Solver, StopReason


def solve_maximin(search: Search) -> StopReason:
    """Maximize a minimum of ratios, or of affine maps.

    Every ratio reaches the level t exactly when ``min_i a_i - t b_i`` reaches 0. Each step solves
    that problem over the stored atoms, raises t to the value found, and asks the oracle about the
    dual direction. Plain Frank-Wolfe would stall where two ratios are equal.
    """
    pool = search.pool
    f, floors = positive_denominators(cast(MinOfRatios, search.objective), pool)
    search.update_best_atom()
    margin = 0.0  # of the level above the best value
    for _ in range(search.max_steps):
        assert search.weights is not None
        level, here = search.value + margin, f.denominators(pool.point(search.weights))
        # Dividing by the present denominators makes the convergence superlinear.
        column = generate_column(
            pool, (f.numerators - f.denominators.scaled(level)).scaled(1 / here)
        )
        search.update_best(column.weights)
        search.update_bound(float(ratio_bound(level, column.bound, (floors / here).min())))
        search.record(column.weights, level=level, excess=column.value)
        scale = float(np.abs(f.numerators(pool.points) / f.denominators(pool.points)).max())
        spread = float((here / f.denominators(pool.points).min(axis=0)).max())
        converged = max(column.lagrangian, column.value) * spread <= search.precision(scale)
        stuck = not column.fresh and search.value <= level
        if stuck or (search.closed if margin else converged):
            if margin or search.closed or search.bound == np.inf:
                return local_stop(pool, converged)
            margin = search.allowed_gap / 2  # as for one ratio, this spares dividing by the floors
    return OUT_OF_ITERATIONS


MAXIMIN = Solver("generalized_dinkelbach", "generalized Dinkelbach", solve_maximin)
