"""Certificates from the tree, beside optima that are known by other means."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import fracopt as fo
from fracopt.solvers.exact import recording
from fracopt.solvers.exact.point import feasible_point

PEAKED = fo.SumOfRatios([[1, 9, 4], [5, 0, 2], [2, 6, 2]], [[1, 3, 9], [1, 1, 6], [6, 2, 8]])
PLANAR = fo.SumOfRatios(
    [[4, 1], [1, -3], [2, 2]], [[1, 2], [-2, -1], [0, 1]], [0, 1, -1], [1, -2, 0.3], [1, 0.7, -0.4]
)
CORNERS = np.array([[0.0, 0.0], [3.0, 0.0], [0.0, 3.0]])
SHARES = np.array([(i, j, 300 - i - j) for i in range(301) for j in range(301 - i)]) / 300
TRIANGLES = {
    "bounds": fo.Polytope([[1, 1]], [3], lower=0),
    "free variables": fo.Polytope([[0.1, 0.1], [-1, 0], [0, -7]], [0.3, 0, 0]),
    "far bounds": fo.Polytope([[1, 1], [-1, 0]], [3, 0], lower=[-1e15, 0], upper=1e20),
    "sparse": fo.Polytope(sparse.csr_array([[1.0, 1.0]]), [3], lower=0),
    "hull": fo.ConvexHull([*CORNERS, [1, 1]]),
}


def checked(result, f, X, tmp_path):
    result.certificate.save(tmp_path / "proof.json")
    proof = fo.check_certificate(tmp_path / "proof.json", f, X)
    assert (type(proof.value), type(proof.bound), proof.sense) == (Fraction, Fraction, result.sense)
    assert float(proof.bound) == result.bound
    assert float(proof.value) == pytest.approx(result.value, abs=1e-9)
    return proof


@pytest.mark.parametrize(("optimize", "sign"), [(fo.maximize, 1), (fo.minimize, -1)])
@pytest.mark.parametrize("name", TRIANGLES)
def test_each_form_of_a_triangle_agrees_with_a_grid(name, optimize, sign, tmp_path):
    result = optimize(PLANAR, TRIANGLES[name], certify="exact")
    proof = checked(result, PLANAR, TRIANGLES[name], tmp_path)
    best = (sign * PLANAR.values(SHARES @ CORNERS)).max()
    assert result.status is fo.Status.OPTIMAL
    assert best - 1e-5 <= sign * proof.value <= best + 1e-3
    assert sign * proof.bound >= best


@pytest.mark.parametrize(
    "X",
    [
        fo.Simplex(3),
        fo.Polytope([[0.7] * 3, [-0.3] * 3], [0.7, -0.3], lower=0),
        fo.Polytope(A_eq=[[3, 3, 3], [0.1, 0.1, 0.1]], b_eq=[3, 0.1], lower=0),
    ],
    ids=["simplex", "two inequalities", "repeated equality"],
)
def test_equalities_hold_exactly(X, tmp_path):
    proof = checked(fo.maximize(PEAKED, X, certify="exact", tol=1e-9), PEAKED, X, tmp_path)
    assert PEAKED.values(SHARES).max() <= proof.value <= proof.bound <= proof.value + 1e-9


@pytest.mark.parametrize(
    ("f", "optimum"),
    [([1, 0.1, 3], 3), ([0, 0, 0], 0), (PEAKED[2], 3), (0 * PEAKED, 0), (PEAKED[0] / 10, "0.3")],
)
def test_simple_objectives_have_their_exact_value(f, optimum, tmp_path):
    result = fo.maximize(f, fo.Simplex(3), certify="exact")
    assert checked(result, f, fo.Simplex(3), tmp_path).value == Fraction(optimum)
    assert result.status is fo.Status.OPTIMAL


def test_macro_f_on_a_distribution_comes_with_its_classifiers(tmp_path):
    rng = np.random.default_rng(3)
    D = fo.DiscreteDistribution(rng.random(4), rng.dirichlet(np.ones(3), 4))
    f = fo.Metric("macro_f1").objective(D.supports)
    result = fo.maximize(f, D, certify="exact")
    proof = checked(result, f, D, tmp_path)
    assert max(map(f, D.deterministic()[1])) <= proof.bound <= proof.value + 1e-6
    mixture = result.mixture
    confusions = [D.confusion(labels) for labels in mixture.witnesses]
    np.testing.assert_allclose(np.tensordot(mixture.weights, confusions, 1), result.x, atol=1e-14)


def test_floats_are_read_as_decimals():
    rows = [[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 1, 0, 1]]
    X = fo.Polytope(A_eq=rows, b_eq=[0.1, 0.2, 0.15, 0.15], lower=0)
    assert fo.maximize([1, 0, 0, 1], X, certify="exact").certificate.value == Fraction(1, 4)
    X = fo.Polytope(A_eq=rows, b_eq=[0.1, 0.2, 0.15, np.nextafter(0.15, 1)], lower=0)
    result = fo.maximize([1, 0, 0, 1], X, certify="exact")
    assert (result.certificate, result.status) == (None, fo.Status.STALLED)
    assert "empty when its numbers are read as exact decimals" in result.message


def test_a_degenerate_vertex_is_repaired():
    rng = np.random.default_rng(0)
    for _ in range(20):
        normals, x = rng.random((12, 4)), rng.random(4)
        rows = np.column_stack([-normals, normals @ x]).tolist()
        stated = {"equalities": [], "inequalities": rows, "bounds": [[0, None]] * 4}
        point = feasible_point(stated, x, x)
        slacks = np.vectorize(lambda a: Fraction(str(a)))(rows) @ [*point, 1]
        assert min(slacks) >= 0
        np.testing.assert_allclose(np.array(point, float), x, atol=1e-12)


def test_a_limit_leaves_a_weaker_certificate_or_none(tmp_path):
    A = np.eye(3)
    f, X = fo.SumOfRatios(A, A, b0=0.1), fo.Simplex(3)  # concave and symmetric
    result = fo.maximize(f, X, certify="exact", max_iter=2)
    assert result.status is fo.Status.LIMIT_REACHED
    proof = checked(result, f, X, tmp_path)
    assert proof.value <= Fraction(30, 13) < proof.bound - 1e-5
    for limit in {"time_limit": 0}, {"callback": lambda step: True}:
        result = fo.maximize(f, X, certify="exact", **limit)
        assert (result.certificate, result.status) == (None, fo.Status.LIMIT_REACHED)
        assert X.violation(result.x) < 1e-12


def test_a_false_proof_is_neither_kept_nor_called_optimal(monkeypatch):
    monkeypatch.setattr(recording, "ROUNDING", -1e-4)
    result = fo.maximize(PEAKED, fo.Simplex(3), certify="exact")
    assert (result.certificate, result.status, result.bound) == (None, fo.Status.STALLED, np.inf)
    assert "failed its exact check" in result.message


@pytest.mark.parametrize(
    ("f", "X", "options", "cause"),
    [
        (PEAKED, fo.Simplex(3), {"integer": True}, "integer"),
        (PLANAR, fo.Polytope([[1, 1]], [3], lower=0, integrality=1), {}, "integer"),
        (PEAKED, fo.Simplex(3), {"constraints": [fo.at_most([1, 0, 0], 0.5)]}, "rows of a"),
        (PEAKED.min(), fo.Simplex(3), {}, "sum of affine ratios"),
        (PEAKED, fo.Simplex(3).maximize, {}, "needs a Polytope"),
        (PLANAR, fo.Polytope(lower=[0, 0]), {}, "bounded set"),
        (PLANAR, fo.Polytope(lower=[-1, -1], upper=1), {}, "denominator"),
        (np.ones(400_000), fo.Simplex(400_000), {}, "1,000,000 coefficients"),
    ],
)
def test_what_cannot_be_certified_is_refused(f, X, options, cause):
    with pytest.raises(ValueError, match=cause):
        fo.maximize(f, X, certify="exact", **options)


def test_a_cvxpy_problem_is_refused():
    x = cp.Variable(bounds=[0, 1])
    with pytest.raises(ValueError, match="cannot cover a cvxpy problem"):
        fo.solve(cp.Problem(cp.Maximize(x / (x + 1))), certify="exact")
