"""Every row of the table, on every problem here that it accepts, beside a grid."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import fracopt as fo
from fracopt import methods
from fracopt.core.errors import Unsupported
from fracopt.core.objective import Composite
from fracopt.core.options import Options
from fracopt.core.problem import identity
from fracopt.solvers.oracle.batched import BatchedProblem
from fracopt.solvers.oracle.beam import BeamProblem

ROWS = {name: row for name, row in vars(methods).items() if isinstance(row, methods.Method)}
AXIS = np.linspace(0, 3, 601)
A, B = (each.ravel() for each in np.meshgrid(AXIS, AXIS))
INSIDE, LATTICE = A + B <= 4 + 1e-12, (A % 1 == 0) & (B % 1 == 0)
SUM = fo.SumOfRatios([[4, 1], [1, 3]], [[1, 2], [2, 1]], b0=[1, 2])
BOWL = fo.Objective(lambda x: -(x - 2.5) @ (x - 2.5), lambda x: 5 - 2 * x, "concave")
WAVE = fo.Objective(lambda x: np.sin(x).sum(), np.cos)


class Tent(Composite):
    terms, curvature, kinked = identity((2,)), "concave", True

    def outer(self, x):
        return x[..., 0] - 2 * np.abs(x[..., 1] - 1)

    def outer_gradient(self, x):
        return np.stack([np.ones(x.shape[:-1]), -2 * np.sign(x[..., 1] - 1)], axis=-1)


def polytope(**more):
    return fo.Polytope([[1, 1]], [4], lower=0, upper=3, **more)


def on_set(f, values, allowed=INSIDE, constraints=(), **kind):
    def solve(**options):
        return fo.maximize(f, polytope(**kind), constraints=constraints, **options)

    return solve, values[allowed].max()


def in_cvxpy(objective, values, integer=False):
    def solve(**options):
        x = cp.Variable(2, integer=integer)
        problem = cp.Problem(cp.Maximize(objective(x[0], x[1])), [x >= 0, x <= 3, cp.sum(x) <= 4])
        return fo.solve(problem, **options)

    return solve, values[INSIDE & (LATTICE | (not integer))].max()


def on_box(**options):
    x = cp.Variable(2, bounds=[0, 2])
    return fo.solve(
        cp.Problem(cp.Maximize(cp.sum(cp.sqrt(x) / (x[::-1] + np.array([1, 2]))))), **options
    )


def sum_rate(**options):
    w = cp.Variable(2)
    sinr = cp.multiply([4, 3], cp.square(w)) / (0.1 * cp.square(w[::-1]) + 1)
    result = fo.solve(
        cp.Problem(cp.Maximize(cp.sum(cp.log1p(sinr))), [cp.sum_squares(w) <= 4]), **options
    )
    return replace(result, x=np.abs(result.x))  # an amplitude's sign is arbitrary


FIRST, SECOND = (4 * A + B) / (A + 2 * B + 1), (A + 3 * B) / (2 * A + B + 2)
ROOTS = np.sqrt(A) / (B + 1), np.sqrt(B) / (A + 2)
DISC = -((A - 2.5) ** 2) - (B - 2.5) ** 2
RATES = np.log1p(4 * A**2 / (0.1 * B**2 + 1)) + np.log1p(3 * B**2 / (0.1 * A**2 + 1))
PROBLEMS = {
    "linear": on_set([2, 1], 2 * A + B),
    "one ratio": on_set(SUM[0], FIRST),
    "least": on_set(SUM.min(), np.minimum(FIRST, SECOND)),
    "sum": on_set(SUM, FIRST + SECOND),
    "concave": on_set(BOWL, DISC),
    "kinked": on_set(Tent(), A - 2 * np.abs(B - 1)),
    "smooth": on_set(WAVE, np.sin(A) + np.sin(B)),
    "constrained": on_set(SUM[0], FIRST, INSIDE & (DISC >= -2), [fo.at_least(BOWL, -2)]),
    "integer ratio": on_set(SUM[1], SECOND, INSIDE & LATTICE, integrality=1),
    "integer sum": on_set(SUM, FIRST + SECOND, INSIDE & LATTICE, integrality=1),
    "convex": in_cvxpy(lambda a, b: cp.sqrt(a) + cp.log1p(b), np.sqrt(A) + np.log1p(B)),
    "curved ratio": in_cvxpy(lambda a, b: cp.log1p(a) / (a + b + 1), np.log1p(A) / (A + B + 1)),
    "curved least": in_cvxpy(
        lambda a, b: cp.minimum(cp.sqrt(a) / (b + 1), cp.sqrt(b) / (a + 2)), np.minimum(*ROOTS)
    ),
    "curved sum": in_cvxpy(lambda a, b: cp.sqrt(a) / (b + 1) + cp.sqrt(b) / (a + 2), sum(ROOTS)),
    "curved sum on a box": (on_box, sum(ROOTS)[(A <= 2) & (B <= 2)].max()),
    "curved integer": in_cvxpy(
        lambda a, b: cp.sqrt(a) / (b + 1) + cp.sqrt(b) / (a + 2), sum(ROOTS), integer=True
    ),
    "quadratics": in_cvxpy(
        lambda a, b: (a + b + 1) ** 2 / (a**2 + 2 * b**2 + 1),
        (A + B + 1) ** 2 / (A**2 + 2 * B**2 + 1),
    ),
    "square of either sign": in_cvxpy(
        lambda a, b: (a - 2 * b + 1) ** 2 / (a**2 + b**2 + 1),
        (A - 2 * B + 1) ** 2 / (A**2 + B**2 + 1),
    ),
    "product": in_cvxpy(
        lambda a, b: ((a + 1) / (b + 2)) * ((3 * b + 1) / (a + b + 2)),
        (A + 1) / (B + 2) * (3 * B + 1) / (A + B + 2),
    ),
    "sum rate": (sum_rate, RATES[A**2 + B**2 <= 4].max()),
}


def assert_sound(result, best):
    """The grid is fine enough that the optimum is within 1e-2 of its best point."""
    a, b = result.x
    assert min(a, b, 3 - a, 3 - b, 4 - a - b) >= -1e-9
    assert result.value <= best + 1e-2
    assert result.bound >= best - 1e-9
    assert result.status in (fo.Status.OPTIMAL, fo.Status.STATIONARY, fo.Status.FEASIBLE)
    assert result.value >= best - 1e-4
    assert (result.status is fo.Status.OPTIMAL) == (result.gap <= 1e-6 * max(1, abs(result.value)))


@pytest.mark.parametrize("name", sorted(ROWS.keys() - {"BEAM_F", "ALGORITHM_1", "BATCHED"}))
def test_a_method_is_right_on_each_problem_that_it_accepts(name, monkeypatch):
    monkeypatch.setattr(methods, "METHODS", (ROWS[name],))
    solved = 0
    for solve, best in PROBLEMS.values():
        for certify in (True, False):
            try:
                result = solve(certify=certify)
            except Unsupported:
                continue
            assert_sound(result, best)
            assert result.solver == ROWS[name].name
            solved += 1
            break
    assert solved


def test_the_methods_for_classifiers_are_right_on_a_sum():
    X, best, corners = polytope(), PROBLEMS["sum"][1], np.array([[3.0, 1], [1, 3]])

    def answer(directions):
        return np.array([X.maximize(direction).point for direction in directions])

    batched = BatchedProblem(SUM, starts=corners, answer=answer)
    assert_sound(methods.solve_by([methods.BATCHED], batched, Options()), best)
    starts = list(map(fo.OracleAnswer, corners))
    beam = BeamProblem(SUM, oracle=X, ratios=SUM, regularization=0, starts=starts)
    assert_sound(methods.solve_by([methods.BEAM_F], beam, Options(variant="pairwise")), best)
    assert_sound(methods.solve_by([methods.ALGORITHM_1], beam, Options(tol=1e-9)), best)
