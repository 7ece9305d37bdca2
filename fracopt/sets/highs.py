"""A thin layer over HiGHS, for linear programs that are solved again and again."""

from typing import Any

import highspy
import numpy as np

from fracopt.core.arrays import Array, Matrix, is_sparse

#: The tightest primal and dual tolerance at which HiGHS stays reliable.
LP_TOLERANCE = 1e-9

OPTIMAL = highspy.HighsModelStatus.kOptimal
INFEASIBLE = highspy.HighsModelStatus.kInfeasible
UNBOUNDED = highspy.HighsModelStatus.kUnbounded
DUAL_SIMPLEX = 1  # HiGHS's code; a basis stays dual feasible when only the bounds change
PRIMAL_SIMPLEX = 4  # HiGHS's code; a basis stays primal feasible when only the costs change


def linear_program(
    matrix: Matrix, row_lower: Array, row_upper: Array, lower: Array, upper: Array
) -> Any:
    """Return a silent HiGHS model that maximizes over the rows and bounds, with zero costs."""
    model = highspy.Highs()
    model.setOptionValue("output_flag", False)
    model.setOptionValue("presolve", "off")  # presolve would discard the warm start
    model.setOptionValue("primal_feasibility_tolerance", LP_TOLERANCE)
    model.setOptionValue("dual_feasibility_tolerance", LP_TOLERANCE)
    model.setOptionValue("small_matrix_value", 1e-12)  # the least allowed; smaller ones are dropped
    model.addVars(len(lower), lower, upper)
    model.addRows(len(row_lower), row_lower, row_upper, *compressed(matrix))
    model.changeObjectiveSense(highspy.ObjSense.kMaximize)
    return model


def entries(matrix: Matrix) -> tuple[Any, Any, Array]:
    """Return the row, the column and the value of each nonzero entry, row by row."""
    if not is_sparse(matrix):
        rows, columns = matrix.nonzero()
        return rows, columns, matrix[rows, columns]
    listed = matrix.tocsr().tocoo()
    kept = listed.data != 0
    return listed.row[kept], listed.col[kept], listed.data[kept]


def compressed(matrix: Matrix, shift: int = 0) -> tuple[int, Array, Array, Array]:
    """Return rows as HiGHS takes them: the number of entries, starts, indices + `shift`, values."""
    rows, columns, values = entries(matrix)
    starts = rows.searchsorted(np.arange(matrix.shape[0]))
    return len(values), starts.astype(np.int32), columns.astype(np.int32) + shift, values


def solve(model: Any) -> Any:
    """Solve from the last basis and return the status, retrying cold if that is not optimal.

    The primal simplex method gives up on about one small, well-scaled polytope in 300, even from
    a cold start. So the last try is by the other method.
    """
    model.run()
    if model.getModelStatus() != OPTIMAL:
        model.clearSolver()
        model.run()
    status = model.getModelStatus()
    if status not in (OPTIMAL, INFEASIBLE):
        _, usual = model.getOptionValue("simplex_strategy")
        other = DUAL_SIMPLEX if usual == PRIMAL_SIMPLEX else PRIMAL_SIMPLEX
        model.setOptionValue("simplex_strategy", other)
        model.clearSolver()
        model.run()
        status = model.getModelStatus()
        model.setOptionValue("simplex_strategy", usual)
    return status
