"""On random problems, the optimum lies between the value and the bound."""

import numpy as np
import pytest
from scipy import sparse

import fracopt as fo
from fracopt.solvers.tree import boxes
from tests import scip

TOL = 1e-6
#: SCIP's points break rows by up to 1e-9, which moves the objective by about this much.
SCIP_ERROR = 1e-7
SHAPES = ["plain", "equalities", "degenerate", "free", "sparse"]
KINDS = ["plain", "constant", "duplicate", "cancelling", "zero weight", "linear term", "steep"]
ROUTES = ["rows", "columns", "kernel"]


def by_route(route, polytope):
    """The kernel is loaded last, and then takes the polytope's rows from HiGHS."""
    if route == "kernel":
        fo.compile_proofs()
    return polytope.maximize if route == "columns" else polytope


def random_polytope(rng, n, shape):
    """Return a polytope within the unit cube."""
    inside = rng.uniform(0.2, 0.8, n)
    A = rng.normal(size=(n + 1, n))
    b = A @ inside + rng.uniform(0.1, 1, n + 1)
    if shape == "equalities":
        E = np.repeat(rng.normal(size=(n // 2, n)), 2, axis=0)  # each one twice
        return fo.Polytope(A, b, E, E @ inside, lower=0, upper=1)
    if shape == "degenerate":  # all rows meet at one vertex, and two of them pinch the set flat
        A = np.vstack([np.abs(A), np.abs(A), [1, -1, *[0] * (n - 2)], [-1, 1, *[0] * (n - 2)]])
        return fo.Polytope(np.vstack([A, np.zeros(n)]), [*A @ inside, 0], lower=0, upper=1)
    if shape == "free":
        return fo.Polytope(np.vstack([A, np.eye(n), -np.eye(n)]), [*b, *[1] * n, *[0] * n])
    if shape == "sparse":
        A *= rng.random(A.shape) < 0.5
        return fo.Polytope(sparse.csr_array(A), A @ inside + 0.2, lower=0, upper=1)
    return fo.Polytope(A, b, lower=0, upper=1)


def random_ratios(rng, p, n, kind):
    """Return signed ratios whose denominators keep one sign, either one, on the unit cube."""
    A, B = rng.normal(size=(2, p, n))
    a0, weights = rng.normal(size=(2, p))
    b0 = -np.minimum(B, 0).sum(axis=1) + (1e-3 if kind == "steep" else rng.uniform(0.1, 1, p))
    if kind == "constant":
        A[0], a0[0] = 0.3 * B[0], 0.3 * b0[0]
    if kind in ("duplicate", "cancelling"):
        A[0], a0[0], B[0], b0[0] = 3 * A[1], 3 * a0[1], 3 * B[1], 3 * b0[1]
        weights[0] = weights[1] if kind == "duplicate" else -weights[1]
    if kind == "zero weight":
        weights[0] = 0
    if kind == "linear term":
        B[0], b0[0] = 0, 2
    signs = rng.choice([-1, 1], p)
    return fo.SumOfRatios(A, B * signs[:, None], a0, b0 * signs, weights)


def rescaled(f, numerators, denominators=1.0):
    numerators, denominators = np.broadcast_arrays(numerators, denominators, f.a0)[:2]
    A, B = f.A * numerators[:, None], f.B * denominators[:, None]
    return fo.SumOfRatios(A, B, f.a0 * numerators, f.b0 * denominators, f.weights)


def grid_maximum(f, polytope):
    axis = np.linspace(0, 1, 301)
    points = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    points = points[(points @ polytope.A_ub.T <= polytope.b_ub).all(axis=1)]
    return (((points @ f.A.T + f.a0) / (points @ f.B.T + f.b0)) @ f.weights).max()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", SHAPES)
def test_agrees_with_scip(shape, kind):
    rng = np.random.default_rng([SHAPES.index(shape), KINDS.index(kind)])
    n, sense = rng.integers(3, 7), rng.choice(["max", "min"])
    polytope, f = random_polytope(rng, n, shape), random_ratios(rng, rng.integers(3, 5), n, kind)
    reference = scip.solve(f, polytope, sense=sense, time_limit=1)
    assert reference.x is not None
    solve, sign = (fo.maximize, 1) if sense == "max" else (fo.minimize, -1)
    error = SCIP_ERROR * max(1, abs(reference.value)) ** 2
    for route in ROUTES:
        result = solve(f, by_route(route, polytope), certify=True, tol=TOL)
        assert result.status is fo.Status.OPTIMAL
        assert 0 <= result.gap <= TOL
        assert polytope.violation(result.x) <= 1e-9
        assert sign * (reference.bound - result.value) >= -error
        for step in (*result.history, result):
            assert sign * (step.bound - reference.value) >= -error


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(5))
def test_no_grid_point_beats_the_bound(seed, kind, route):
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    polytope, f = random_polytope(rng, 2, "plain"), random_ratios(rng, 2 + seed, 2, kind)
    best = grid_maximum(f, polytope)
    for tol in (1e-1, TOL):  # a loose tol discards regions that do hold better points
        result = fo.branch_and_bound(f, by_route(route, polytope), tol=tol)
        assert result.status is fo.Status.OPTIMAL
        assert result.bound >= best - 1e-12 * max(1, abs(best))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("scale", [1e-8, 1e-4, 1e4, 1e8])
@pytest.mark.parametrize("seed", range(4))
def test_scaling_the_objective_keeps_the_answer(seed, scale, route):
    rng = np.random.default_rng(seed)
    polytope, f = random_polytope(rng, 4, SHAPES[seed]), random_ratios(rng, 4, 4, "plain")
    plain = fo.branch_and_bound(f, polytope, tol=1e-9)
    for scaled in (rescaled(f, scale), rescaled(f, 1.0, 1 / scale)):
        result = fo.branch_and_bound(scaled, by_route(route, polytope), tol=TOL)
        assert result.status is fo.Status.OPTIMAL or result.status is fo.Status.STALLED
        assert result.gap <= max(TOL, 1e-7 * scale)
        assert result.bound / scale >= plain.value - 1e-12
        assert result.x == pytest.approx(plain.x, abs=1e-3)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("seed", range(10))
def test_ratios_of_very_different_sizes(seed, route):
    rng = np.random.default_rng(seed)
    polytope, f = random_polytope(rng, 2, "plain"), random_ratios(rng, 4, 2, "plain")
    f = rescaled(f, 10.0 ** rng.integers(-8, 9, 4))
    best = grid_maximum(f, polytope)
    result = fo.branch_and_bound(f, by_route(route, polytope), tol=TOL)
    assert result.bound >= best - 1e-12 * abs(best)
    assert result.gap <= max(TOL, 1e-7 * np.abs(f.A).max())


@pytest.mark.parametrize("seed", range(20))
def test_the_units_of_x_do_not_matter(seed, engine):
    rng = np.random.default_rng(seed)
    polytope, f = random_polytope(rng, 5, "plain"), random_ratios(rng, 4, 5, "plain")
    units = 10.0 ** rng.integers(-12, 13, 5)
    stretched = fo.Polytope(polytope.A_ub / units, polytope.b_ub, lower=0, upper=units)
    g = fo.SumOfRatios(f.A / units, f.B / units, f.a0, f.b0, f.weights)
    plain, result = fo.branch_and_bound(f, polytope), fo.branch_and_bound(g, stretched)
    assert result.status is fo.Status.OPTIMAL
    assert result.bound >= plain.value - 1e-12
    assert result.value <= plain.bound + 1e-12


@pytest.mark.parametrize("seed", range(4))
def test_a_linear_constraint_equals_a_row_of_the_polytope(seed, engine):
    rng = np.random.default_rng(seed)
    f, row = random_ratios(rng, 3, 4, "plain"), rng.normal(size=4)
    cube, level = fo.Polytope(lower=np.zeros(4), upper=1), row.sum() / 2
    result = fo.maximize(f, cube, constraints=[fo.at_most(row, level)], certify=True)
    explicit = fo.branch_and_bound(f, fo.Polytope([row], [level], lower=0, upper=1))
    assert result.status is fo.Status.OPTIMAL
    assert result.value == pytest.approx(explicit.value, abs=TOL)


def test_a_terms_peak_on_a_box_with_cut_corners_equals_that_on_a_grid():
    rng, (r, d) = np.random.default_rng(0), np.meshgrid(*np.linspace([0.2, 1], [0.7, 3], 801).T)
    for _ in range(200):
        k, (a, b, c) = rng.uniform(0.1, 0.6), rng.normal(size=3)
        low, high = np.sort(rng.uniform(0.1 - 3 * k, 0.8 - k, 2)) + np.array([-0.11, 0.11])
        inside = (low <= r - k * d) & (r - k * d <= high)
        best = (a * r + b * d + c * r * d)[inside].max()
        assert (
            best - 1e-12 <= boxes.peak([0.2, 1, low, k], [0.7, 3, high, k], a, b, c) < best + 0.03
        )
