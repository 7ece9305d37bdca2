"""The model that is solved is the model that was written, where cvxpy would compile another."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.constraints import OpRelEntrConeQuad
from cvxpy.transforms import indicator
from cvxpy.transforms.partial_optimize import partial_optimize
from scipy import sparse

import fracopt as fo
from fracopt.core.errors import Unsupported
from fracopt.modelling.model import CvxpyModel
from tests.modelling.test_edges import least, most

x, y, u, z = cp.Variable(), cp.Variable(), cp.Variable(nonneg=True), cp.Variable(nonpos=True)
v, w, single = cp.Variable(2), cp.Variable(3, nonneg=True), cp.Variable(1)
column, bounded = cp.Variable((3, 1), bounds=[2, 3]), cp.Variable(bounds=[1, 3])
count = cp.Variable(integer=True, bounds=[1, 2])
BOX, SQUARE = (x >= -5, x <= 5, y >= 0.5, y <= 1), (v >= 1, v <= 2)
WEIGHTS, FITTED = np.array([0.123456, 0.876544]), 1.23456
TILTED = np.array([[1e6, 1.5], [1.5, 1e-5]])


def saturating(p, half):
    """The maximum of u**p / (u + half)."""
    peak = half * p / (1 - p)
    return peak**p / (peak + half)


def parameter(value):
    return cp.Parameter(np.shape(value), value=value)


OPTIMA = {
    "float square in a constraint": (least(x, (x / y - 1) ** 2.0 <= 0.01, *BOX), 0.45),
    "float fourth power": (least(x, (x / y + 1) ** 4.0 <= 16, *BOX), -3),
    "float square in a denominator": (most(-z / (z**2.0 + 1), z >= -3), 0.5),
    "exact float square": (most(-z / (cp.power(z, 2.0, approx=False) + 1), z >= -3), 0.5),
    "domain of a root": (least(x, cp.sqrt(x / y) <= 2, *BOX), 0),
    "domain of log1p": (least(x, cp.log1p(x / y) <= 2, *BOX), -1),
    "domain of a sixth power": (least(x, (x / y) ** 6 <= 2, *BOX), 0),
    "domain under a floor of 0": (least(x, cp.sqrt(x) / y >= 0, *BOX), 0),
    "domain of a reciprocal": (least(x, y * cp.inv_pos(x) <= 2, *BOX), 0.25),
    "domain of a zeroth power": (least(x + cp.sqrt(x) ** 0, *BOX), 1),
    "domain of a power near 1": (least(x, x**1.0001 <= 3, *BOX), 0),
    "domain of the power 4/3": (least(x, x ** (4 / 3) <= 3, *BOX), 0),
    "domain in the objective": (least((x / y) ** 6, *BOX, x <= 1), 0),
    "domain of a cube in a sum": (least((x / y) ** 3 + x / (y + 1), *BOX), 0),
    "domain of a minimized root": (least(cp.sqrt(x / y + 1), *BOX, x >= -0.3), 0.4**0.5),
    "domain that the centre misses": (most(cp.sqrt((x - 4) / y), *BOX), 2**0.5),
    "domain without weight": (least(0 * (cp.sqrt(x - 4) / y) + 1, *BOX), 1),
    "convex argument": (least((cp.exp(x) - 1) ** 3, 2 * x >= 2), (np.e - 1) ** 3),
    "huge level": (most(x, 1e7 * cp.exp(x / y) <= 1e7 * np.exp(300), y >= 1, y <= 2), 600),
    "infinite level": (most(cp.sum(v), v / (v + 1) <= [np.inf, 0.5], v >= 0, v <= 3), 4),
    "fitted power of squares": (least(cp.sum_squares(v) ** FITTED, *SQUARE), 2**FITTED),
    "logarithm of a reciprocal": (least(cp.log1p(3 * cp.inv_pos(x)), *BOX), np.log(1.6)),
    "cap on a quasiconvex term": (most(x, cp.log(cp.exp(x) + 1) <= 2), np.log(np.e**2 - 1)),
    "integer at a domain's edge": (
        least(cp.sqrt((5.21 * count + 3 * x) / (0.1 * x + 0.6)), x >= -5, x <= 5),
        0,
    ),
    "zeroth powers": (least(cp.sum(w**0) / cp.sum(w), w <= 2), 0.5),
    "exponent near 1": (most(1e3 * u**0.9996 / (u + 1), u <= 1e3), 1e3**1.9996 / 1001),
    "exponent near 3/2": (most(u, u**1.5001 <= 1e4), 1e4 ** (1 / 1.5001)),
    "exponent near 2": (most(u, u**2.001 <= 100), 100 ** (1 / 2.001)),
    "exponent near -1": (least(u, u**-1.0003 <= 1e-3), 1e3 ** (1 / 1.0003)),
    "fitted exponent": (most(100 * u**0.645873 / (u + 50)), 100 * saturating(0.645873, 50)),
    "exponent as a parameter": (most(cp.power(x, parameter(0.5)) / (x + 1), x <= 4), 0.5),
    "fitted norm": (most(cp.sum(v), cp.pnorm(v, FITTED) <= 1e3), 2e3 / 2 ** (1 / FITTED)),
    "fitted mean": (most(cp.geo_mean(v, WEIGHTS), v <= [1, 1e3]), 1e3 ** WEIGHTS[1]),
    "small pivot": (most(v[1], cp.quad_form(v, np.diag([1e6, 1e-5])) <= 1), 1e5**0.5),
    "small sparse pivot": (
        most(v[1], cp.quad_form(v, sparse.diags_array([1e6, 1e-5]).tocsc()) <= 1),
        1e5**0.5,
    ),
    "small tilted pivot": (
        most(v[1], -cp.quad_form(v, -TILTED) <= 1),
        np.linalg.inv(TILTED)[1, 1] ** 0.5,
    ),
    "tiny matrix": (most(v[1], cp.quad_form(v, 1e-12 * np.eye(2)) <= 1), 1e6),
    "singular matrix": (most(v[1], cp.quad_form(v, np.ones((2, 2))) <= 1, v >= -2), 3),
    "row times column": (most(w @ cp.inv_pos(column), w <= [1, 2, 3]), 3),
    "transposed column": (most(cp.Variable((3, 1), bounds=[0, 2]).T @ cp.inv_pos(column)), 3),
    "matrix product": (most(cp.sum(cp.vstack([w, 2 * w]) @ cp.inv_pos(column)), w <= 1), 4.5),
    "outer product": (most(cp.sum(cp.multiply(w, cp.inv_pos(column))), w <= 1), 4.5),
    "vector of one entry": (
        least(cp.sum((single[0] + 2) / (single + 1)), single >= 0, single <= 3),
        1.25,
    ),
    "huber of ratios": (least(cp.sum(cp.huber(w[:2] / v)), w >= 1, w <= 2, *SQUARE), 0.5),
    "form of ratios": (least(cp.quad_form(v / (v + 1), np.eye(2) + 1), *SQUARE), 1.5),
    "maximized square": (most(cp.square(cp.sqrt(u) / (u + 1))), 0.25),
    "perspective": (least(cp.perspective(cp.square(x), u) + u, x >= 1, u >= 0.1, u <= 4), 2),
    "perspective of bounds": (least(cp.perspective(cp.square(bounded), u), u >= 1, u <= 4), 0.25),
    "partial optimization": (least(-x, partial_optimize(least(y, y >= x), [y]) <= 2), -2),
    "partial denominator": (most(u / partial_optimize(least(y, y >= u**2.0 + 1), [y])), 0.5),
    "support function": (least(cp.suppfunc(v, [cp.norm(v) <= 1])(w[:2]), w >= 1), 2**0.5),
    "indicator": (most(u / (u + 1) - indicator([u <= 3])), 0.75),
}


@pytest.mark.parametrize("name", OPTIMA)
def test_the_optimum_and_its_bound_are_those_of_the_stated_model(name):
    problem, optimum = OPTIMA[name]
    CvxpyModel(problem).ratio_program()  # no other method may stand in
    result = fo.solve(problem, certify=True)
    assert result.status is fo.Status.OPTIMAL
    assert result.value == pytest.approx(optimum, rel=1e-6, abs=1e-6)
    excess = result.bound - optimum if result.sense == "max" else optimum - result.bound
    assert excess >= -1e-10 * max(abs(optimum), 1)


def test_a_set_keeps_its_exponents_and_its_small_pivots():
    rows = [v[0] ** 1.5001 <= 1e4, cp.quad_form(v, np.diag([1e-5, 1e6])) <= 1e9]
    assert fo.CvxpySet(v, rows).maximize([1, 0]).bound == pytest.approx(1e4 ** (1 / 1.5001), 1e-8)
    ellipse = fo.CvxpySet(v, [cp.quad_form(v, np.diag([1e6, 1e-5])) <= 1, cp.abs(v) <= 1e4])
    assert ellipse.maximize([0, 1]).point[1] == pytest.approx(1e5**0.5)


def test_a_matrix_that_is_only_declared_semidefinite_is_a_condition_of_the_bound():
    factors = np.random.default_rng(0).normal(size=(10, 3)).astype(np.float32)
    weights = cp.Variable(10, nonneg=True)
    risk = cp.quad_form(weights, (factors @ factors.T).astype(float), assume_PSD=True)
    in_cvxpy = most(weights[0] - risk, cp.sum(weights) == 1)
    nearly = cp.quad_form(v, parameter(np.diag([1, -1e-9])), assume_PSD=True)
    for problem, optimum in (in_cvxpy, in_cvxpy.solve()), (least(nearly, *SQUARE), 1):
        result = fo.solve(problem)
        assert result.value == pytest.approx(optimum, abs=1e-5)
        assert "semidefinite" in result.condition


def test_old_values_outside_a_domain_do_not_matter():
    old, scale = cp.Variable(value=-1.0), cp.Variable(nonneg=True, value=0.0)
    objective = cp.pos(2 - cp.sqrt(old)) + cp.pos(cp.perspective(cp.square(old), scale))
    assert fo.solve(least(objective, old >= 1, scale <= 2)).value == pytest.approx(1.5)


def test_a_level_that_is_nan_is_an_error():
    with pytest.raises(ValueError, match="NaN"):
        fo.solve(most(u, u / (u + 1) <= np.nan, u <= 1))


MATRICES = [cp.Variable((2, 2), symmetric=True) for _ in range(3)]
REFUSED = [
    (least(cp.quad_form(v, np.diag([1, -0.1]), assume_PSD=True), *SQUARE), "is indefinite"),
    (least((x**2 - 1) ** 3, *BOX), "domain of .* not known to be convex"),
    (least(cp.sqrt(cp.maximum(x / y, -x / y - 1)), *BOX), "domain of"),
    (least(cp.trace(MATRICES[2]), OpRelEntrConeQuad(*MATRICES, 2, 2)), "only approximate"),
    (least(cp.perspective(x**FITTED, u), x >= 1), "cannot compile"),
    (most(cp.sum_squares(np.arange(600).reshape(200, 3) @ w) / (u + 1)), "convex over affine"),
    (most(u, cp.sum(sparse.eye_array(3) @ w / (u + 1)) * y <= 1), "not known to be convex"),
]


@pytest.mark.parametrize(("problem", "words"), REFUSED)
def test_what_cannot_be_compiled_faithfully_is_refused_in_few_words(problem, words):
    with pytest.raises(Unsupported, match=words) as caught:
        CvxpyModel(problem).ratio_program()
    message = str(caught.value)
    assert len(message) < 300
    assert "\n" not in message
    assert "[[" not in message


@pytest.mark.parametrize("outer", [lambda r: r, cp.log1p])
def test_many_ratios_keep_their_weights_and_directions(outer):
    many, weights = cp.Variable(40, bounds=[0, 1]), np.linspace(-1, 3, 39)
    ratios = many / (many + 1)
    objective = cp.sum(outer(ratios)[:39]) + weights @ (many[:39] / (many[:39] + 2))
    program = CvxpyModel(most(objective)).ratio_program()
    assert program.signs.tolist() == [1] * 39 + np.sign(weights).tolist()
    many.value = np.linspace(0.1, 0.9, 40)
    assert program.at(many.value).value == pytest.approx(objective.value, rel=1e-12)
