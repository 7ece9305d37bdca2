import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import fracopt as fo


def rows(rng, n=3):
    """Return inequalities that cut the unit cube."""
    A = rng.normal(size=(n + 2, n))
    return A, A @ rng.uniform(0.2, 0.8, n) + rng.random(n + 2)


def vertices(A, b):
    """Enumerate the vertices of the unit cube's part in which ``A @ x <= b``."""
    n = A.shape[1]
    A, b = np.vstack([A, np.eye(n), -np.eye(n)]), np.concatenate([b, np.ones(n), np.zeros(n)])
    bases = np.array(list(itertools.combinations(range(len(b)), n)))
    bases = bases[np.abs(np.linalg.det(A[bases])) > 1e-12]
    points = np.linalg.solve(A[bases], b[bases][..., None])[..., 0]
    return points[(points @ A.T <= b + 1e-10).all(axis=1)]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, sparse.coo_matrix])
def test_warm_started_answers_are_the_best_vertices(convert):
    rng = np.random.default_rng(0)
    A, b = rows(rng)
    X, corners = fo.Polytope(convert(A), b, lower=0, upper=1), vertices(A, b)
    for direction in rng.normal(size=(40, 3)) * 10.0 ** rng.integers(-12, 12, (40, 1)):
        answer = X.maximize(direction)
        assert answer.point == pytest.approx(corners[(corners @ direction).argmax()])
        assert answer.bound == direction @ answer.point


def test_a_thousand_ordinary_polytopes_are_all_solved():
    """HiGHS's primal simplex method alone gives up on a few of these."""
    rng = np.random.default_rng(1)
    for _ in range(1000):
        (A, b), direction = rows(rng, 4), rng.normal(size=4)
        answer = fo.Polytope(A, b, lower=0, upper=1).maximize(direction)
        assert answer.bound == pytest.approx((vertices(A, b) @ direction).max())


@pytest.mark.parametrize("size", [1e-10, 1e-8, 1e8, 1e12])
def test_the_size_of_the_set_and_of_its_rows_does_not_matter(size):
    rng = np.random.default_rng(2)
    for _ in range(30):
        (A, b), direction, scales = rows(rng), rng.normal(size=3), 10.0 ** rng.integers(-9, 9, 5)
        X = fo.Polytope(A * scales[:, None], b * scales * size, lower=0, upper=size)
        best = (vertices(A, b) @ direction).max()
        assert X.maximize(direction).bound / size == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("bounds", ["tight", "as rows", "loose", "absent"])
def test_the_units_of_the_variables_do_not_matter(bounds, convert):
    rng = np.random.default_rng(4)
    for _ in range(30):
        (A, b), direction, units = rows(rng), rng.normal(size=3), 10.0 ** rng.integers(-12, 13, 3)
        best = (vertices(A, b) @ direction).max()
        if bounds != "tight":  # the cube goes into the rows; turned, it implies no single bound
            turn = np.eye(3) if bounds == "as rows" else np.linalg.qr(rng.normal(size=(3, 3)))[0]
            A, b = np.vstack([A, np.eye(3), -np.eye(3)]) @ turn, [*b, 1, 1, 1, 0, 0, 0]
            direction = direction @ turn
        ends = {"tight": (0, units), "loose": (-1e15, 1e15)}.get(bounds, (None, None))
        X = fo.Polytope(convert(A / units), b, None, None, *ends)
        assert X.maximize(direction / units).bound == pytest.approx(best, abs=1e-8)


@pytest.mark.parametrize(
    ("X", "direction", "best"),
    [
        (fo.Polytope(lower=0, upper=[1e12, 1e-12]), [1e-12, 1e12], 2),
        (fo.Polytope([[0, 1, 1]], [1], lower=0, upper=1e15), [-1, 1, 2], 2),
        (fo.Polytope([[1, -1], [-2, 1]], [1e-17, 1e-17], lower=0, upper=1), [-1, 1], 0.5),
        (
            fo.Polytope([[1, 1], [1, -1], [-1, 1], [-1, -1]], 1e-12, lower=-1, upper=1),
            [1e12, 2e12],
            2,
        ),
        (
            fo.Polytope(np.eye(7, 8) - 100 * np.eye(7, 8, 1), 0, lower=0, upper=[None] * 7 + [1]),
            [2e-14, 0, 0, 0, 0, 0, 0, -1],
            1,
        ),
    ],
    ids=["box", "unused variable", "tiny margins", "tiny set in a loose box", "chain"],
)
def test_units_are_found_where_the_numbers_mislead(X, direction, best):
    assert X.maximize(direction).bound == pytest.approx(best)


def test_one_loose_bound_or_tiny_margin_does_not_set_the_scale():
    X = fo.Polytope([[2, 2], [1, -1]], [7, 1.5], lower=[1e-15, 0], upper=1e15)
    assert X.maximize([1, 0]).point == pytest.approx([2.5, 1], abs=1e-12)


def test_variables_are_free_unless_bounded():
    X = fo.Polytope(A_eq=[[1, 1]], b_eq=[1], lower=[None, -np.inf], upper=[3, 4])
    assert X.maximize([-1, 0]).point.tolist() == [-3, 4]
    assert X.maximize([1, 0]).point.tolist() == [3, -2]


def test_violation_is_zero_only_inside():
    X = fo.Polytope([[10, 0]], [5], [[1, 1]], [1], lower=0)
    points = [[0.25, 0.75], [0.75, 0.25], [0.25, 0.25], [-2, 3]]
    assert [X.violation(x) for x in points] == [0, 0.25, 0.5, 2]


@pytest.mark.parametrize(
    "X",
    [
        fo.Polytope([[1, -1], [-1, 1]], [-1, -1]),
        fo.Polytope(A_eq=[[1, 1]], b_eq=[3], lower=0, upper=1),
        fo.Polytope([[0, 0]], [-1], lower=0, upper=1),
        fo.Polytope(lower=[0, 2], upper=1),
        fo.Polytope(lower=[0, np.inf]),
    ],
)
def test_an_empty_polytope_says_so(X):
    with pytest.raises(fo.EmptySetError, match="empty"):
        X.maximize([1, 1])


def test_an_unbounded_direction_says_so_and_leaves_the_polytope_usable():
    X = fo.Polytope([[1, -1]], [1], lower=0)
    with pytest.raises(fo.UnboundedSetError, match="unbounded"):
        X.maximize([1, 1])
    assert X.maximize([1, -2]).point.tolist() == [1, 0]


def test_a_used_polytope_pickles_and_serves_several_threads():
    rng = np.random.default_rng(3)
    (A, b), directions = rows(rng), rng.normal(size=(100, 3))
    X, best = fo.Polytope(A, b, lower=0, upper=1), (directions @ vertices(A, b).T).max(axis=1)
    with ThreadPoolExecutor(2) as threads:
        assert [a.bound for a in threads.map(X.maximize, directions)] == pytest.approx(best)
    assert pickle.loads(pickle.dumps(X)).maximize(directions[0]).bound == pytest.approx(best[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"A_ub": [[1, 1]]}, "A_ub and b_ub must be given together"),
        ({"A_eq": [1, 1], "b_eq": 1}, "A_eq must have one row per constraint"),
        ({"A_ub": [[1, 1]], "b_ub": [1, 2]}, "b_ub must have one entry per row of A_ub"),
        ({"A_ub": [[1, np.nan]], "b_ub": [1]}, "A_ub has a NaN"),
        ({"A_ub": [[1, 1]], "b_ub": [1], "lower": [0, 0, 0]}, "disagree on the number"),
        ({"lower": 0, "upper": 1}, "number of variables is unknown"),
        ({"lower": [0, np.nan]}, "lower must be .* no NaN"),
        ({"upper": ["a"]}, "upper must be .* real numbers"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fo.Polytope(**arguments)
