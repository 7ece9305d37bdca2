"""The judge of points, against hand-made points on both sides of each boundary."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy import constraints as kinds
from cvxpy.transforms import indicator
from cvxpy.transforms.partial_optimize import partial_optimize

import fracopt as fo
from fracopt.modelling.evaluation import Evaluator

v = cp.Variable(3, name="v")
a, b, c = v[0], v[1], v[2]
E, X = np.e, cp.bmat([[a, b], [b, c]])


def fault(constraints, x, variable=v):
    return Evaluator(cp.Problem(cp.Minimize(cp.sum(variable)), constraints))(np.array(x))[1]


# Each constraint, a point on its boundary, and a direction that leaves it.
BOUNDARIES = {
    "inequality": (a + b <= c, [1, 2, 3], [1, 0, 0]),
    "cancelling terms": (a - b + c <= 0, [1, 4, 3], [1, 0, 0]),
    "matrix row": (np.array([[1, -2, 1], [1e9, 0, -1e9]]) @ v <= 0, [1, 2, 3], [1, 0, 0]),
    "equality": (a + b == c, [1, 2, 3], [-1, 0, 0]),
    "complex equality": (1j * (a + b) + a == 1j * c + b / 2, [1, 2, 3], [0, 0, 1]),
    "zero": (kinds.Zero(a + b - c), [1, 2, 3], [-1, 0, 0]),
    "non-negative": (kinds.NonNeg(a + b - c), [1, 2, 3], [-1, 0, 0]),
    "second-order cone": (cp.SOC(c, v[:2]), [3, -4, 5], [0, -1, 0]),
    "cones by rows": (
        cp.SOC(cp.hstack([c, 9 * c]), cp.vstack([v[:2]] * 2), 1),
        [3, 4, 5],
        [1, 0, 0],
    ),
    "rotated cone": (kinds.RSOC(a, b, v[2:]), [1, 2, -2], [0, 0, -1]),
    "exponential cone": (kinds.ExpCone(a, b, c), [2, 2, 2 * E], [1, 0, 0]),
    "entropy cone": (kinds.RelEntrConeQuad(a, b, c, 5, 5), [E, 1, E], [1, 0, 0]),
    "power cone": (kinds.PowCone3D(a, b, c, 0.25), [16, 1, -2], [0, 0, -1]),
    "general power cone": (
        kinds.PowConeND(v[:2], c, np.array([0.25, 0.75])),
        [16, 1, 2],
        [0, 0, 1],
    ),
    "semidefinite": (X >> 0, [1, 2, 4], [0, 1, 0]),
    "eigenvalue": (cp.lambda_min(X) >= 0, [1, 2, 4], [0, 1, 0]),
    "norm": (cp.norm(v[:2]) - c <= 0, [3, 4, 5], [1, 0, 0]),
    "product": (a * b - c * c <= 0, [1, 4, 2], [1, 0, 0]),
    "ratio": ((a - b) / c <= 0, [2, 2, 1], [1, 0, 0]),
    "quadratic form": (cp.quad_form(v[:2], np.eye(2)) <= c * c, [3, 4, 5], [1, 0, 0]),
    "entropy": (cp.kl_div(a, b) <= c, [E, 1, 1], [1, 0, 0]),
    "root's domain": (cp.sqrt(a - b) >= -c, [1, 1, 1], [0, 1, 0]),
    "cube's domain": ((a - b) ** 3 <= c**3, [1, 1, 1], [0, 1, 0]),
    "mean's domain": (cp.geo_mean(v - a) >= 0, [1, 1, 2], [1, 0, 0]),
    "indicator": (indicator([a + b <= c]) <= 0, [1, 2, 3], [1, 0, 0]),
}


@pytest.mark.parametrize("scale", [1e-5, 1, 1e9])
@pytest.mark.parametrize("name", BOUNDARIES)
def test_a_solvers_error_passes_and_a_real_miss_fails(name, scale):
    constraint, x, outward = BOUNDARIES[name]
    assert fault([constraint], scale * (x + 1e-9 * np.array(outward))) == ""
    assert fault([constraint], scale * (x + 1e-4 * np.array(outward))) != ""


def test_operator_entropy_and_finite_sets():
    P, Q, Z = (cp.Variable((2, 2), symmetric=True) for _ in range(3))
    judge = Evaluator(cp.Problem(cp.Minimize(0), [kinds.OpRelEntrConeQuad(P, Q, Z, 3, 3)]))
    assert not judge(np.ravel([E * np.eye(2), np.eye(2), E * np.eye(2)]))[1]
    assert judge(np.ravel([E * np.eye(2), np.eye(2), 2.7 * np.eye(2)]))[1]
    assert not fault([cp.FiniteSet(v, [0.1, 7])], [0.1, 7, 0.3 - 0.2])
    assert fault([cp.FiniteSet(v, [0.1, 7])], [0.1, 7, 0.1001])


def test_rows_whose_terms_are_all_near_zero():
    assert not fault([a <= b, cp.norm(v) <= 0], [1e-13, 0, 0])
    assert not fault([cp.log1p(a) >= b], [0, 1e-9, 0])
    assert fault([a <= b], [1e-8, 0, 1e9])
    assert fault([a / b <= 2], [1e-12, 1e-13, 0])
    assert fault([cp.inv_pos(a - 1) <= 5], [1 + 1e-9, 0, 0])


@pytest.mark.parametrize(
    ("attributes", "good", "bad"),
    [
        ({"PSD": True, "nonneg": True}, [1, 1, 1, 1], [[1, -1, -1, 1], [1, 2, 2, 1], [1, 1, 0, 1]]),
        ({"symmetric": True, "bounds": [0, 2]}, [0, 2, 2, 1], [[0, 3, 3, 1], [0, 1, 2, 1]]),
        ({"symmetric": True, "boolean": True}, [0, 1, 1, 0], [[2, 1, 1, 0], [0.5, 1, 1, 0]]),
        ({"diag": True, "nonpos": True}, [-1, 0, 0, -2], [[-1, -1, 0, 0], [1, 0, 0, 0]]),
        ({"sparsity": ([0], [1])}, [0, 5, 0, 0], [[0, 0, 5, 0]]),
        ({"integer": [(0, 1)]}, [0.5, 5, 0.5, 1e9], [[0, 0.5, 0, 1e9]]),
    ],
)
def test_attributes(attributes, good, bad):
    Z = cp.Variable((2, 2), name="Z", **attributes)
    assert fault([], good, Z) == ""
    assert all("Z" in fault([], x, Z) for x in bad)


def test_stated_exponents_and_their_domains():
    x, p = np.array([2.0, 3.0, 5.0]), cp.Parameter(value=2.0)
    weights = np.array([0.123456, 0.3, 0.576544])
    f = cp.pnorm(v, 1.23456) + cp.geo_mean(v, weights) + a**0.9996 + cp.sum(v**0)
    expected = np.linalg.norm(x, 1.23456) + np.prod(x**weights) + 2**0.9996 + 3
    assert Evaluator(cp.Problem(cp.Minimize(f)))(x) == (pytest.approx(expected, rel=1e-14), "")
    judge = Evaluator(cp.Problem(cp.Minimize(p * cp.sum(cp.power(v, p)) + b**4.0)))
    assert judge(-x) == (2 * 38 + 81, "")
    p.value = 3.0
    assert "domain" in judge(-x)[1]
    assert judge(x) == (3 * 160 + 81, "")


def test_a_row_that_overflows_is_missed():
    assert fault([2 * cp.exp(a) <= 1e300], [1e3, 0, 0])


def test_zero_denominators():
    assert "denominator" in fault([cp.minimum(a / b, 1) <= 2], [1, 0, 0])
    assert fault([a / b <= 2], [0, 0, 0])
    assert "denominator" in fault([(a - b) ** -0.25 >= 1], [1 - 1e-16, 1, 0])
    assert not fault([cp.quad_over_lin(a, b) <= c], [0, 0, 0])
    assert "not finite" in Evaluator(cp.Problem(cp.Maximize(cp.log(a))))(np.zeros(3))[1]


def test_atoms_that_hold_problems_leave_the_variables_alone():
    x, y, s = cp.Variable(value=7.0), cp.Variable(), cp.Variable(nonneg=True)
    inner = partial_optimize(cp.Problem(cp.Minimize(y), [y >= x]), [y])
    f = cp.perspective(cp.square(x), s) + cp.suppfunc(x, [cp.abs(x) <= 2])(s) + inner
    problem = cp.Problem(cp.Minimize(f))
    judge = Evaluator(problem)

    def at(**values):
        names = {x.id: "x", s.id: "s"}  # cvxpy replaces y by a variable of its own
        return judge(np.array([values[names.get(each.id, "y")] for each in problem.variables()]))

    assert at(x=3, y=3, s=2) == (pytest.approx(4.5 + 4 + 3), "")
    assert at(x=3, y=2, s=2)[1]
    assert (x.value, y.value, s.value) == (7, None, None)


def test_validate_takes_combined_attributes():
    Z = cp.Variable((2, 2), PSD=True, nonneg=True)
    problem = cp.Problem(cp.Maximize(Z[0, 1] / (cp.trace(Z) + 1)), [Z <= 1])
    report = fo.validate(fo.solve(problem), problem)  # SCIP has no semidefinite variables
    assert (report.verdict, report.feasible) == ("unverified", True)
    assert report.value == pytest.approx(1 / 3)


def test_a_vertical_tangent_gives_a_product_no_allowance_on_its_other_side():
    product = (1 + a**0.2) * b
    assert fault([product <= 1], [0, 1.0005, 0])
    assert not fault([product <= 1], [0, 1, 0])
