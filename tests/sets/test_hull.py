import numpy as np
import pytest

import fracopt as fo


def test_the_simplex_answers_with_the_best_vertex():
    answer = fo.Simplex(3).maximize([-4, -3, -1])
    assert (answer.point.tolist(), answer.witness, answer.bound) == ([0, 0, 1], 2, -1)


@pytest.mark.parametrize("shape", [(3,), (2, 2)])
def test_a_hull_answers_with_the_best_point(shape):
    direction, *points = np.random.default_rng(0).normal(size=(20, *shape))
    answer = fo.ConvexHull(points).maximize(direction)
    assert answer.bound == pytest.approx(max(np.vdot(direction, point) for point in points))
    assert answer.bound == pytest.approx(np.vdot(direction, answer.point))
    assert np.array_equal(answer.point, points[answer.witness])


def test_a_hull_shares_no_memory_with_its_caller():
    points = np.eye(2)
    hull = fo.ConvexHull(points)
    points[:] = 7
    hull.maximize([1, 0]).point[:] = 7
    assert hull.maximize([1, 0]).point.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("X", "x", "distance"),
    [
        (fo.Simplex(2), [0.25, 0.75], 0),
        (fo.Simplex(2), [1, 0.5], 0.5),
        (fo.Simplex(2), [1.25, -0.25], 0.25),
        (fo.ConvexHull([[0, 0], [2, 0], [0, 2]]), [0.5, 0.5], 0),
        (fo.ConvexHull([[0, 0], [2, 0], [0, 2]]), [2, 2], 1),
    ],
)
def test_violation_is_zero_only_inside(X, x, distance):
    assert X.violation(x) == pytest.approx(distance)
    assert isinstance(X, fo.LinearMaxOracle)


@pytest.mark.parametrize("n", [0, 2.0, True, "3"])
def test_a_simplex_needs_a_positive_integer(n):
    with pytest.raises(ValueError, match="n must be an integer"):
        fo.Simplex(n)


def test_bad_points_and_directions_are_named():
    with pytest.raises(fo.EmptySetError, match="points is empty"):
        fo.ConvexHull([])
    with pytest.raises(ValueError, match="points must be a list of vectors"):
        fo.ConvexHull([1, 2])
    with pytest.raises(ValueError, match=r"points has a NaN .* \[1, 0\]"):
        fo.ConvexHull([[1], [np.nan]])
    for X in fo.Simplex(2), fo.ConvexHull(np.eye(2)):
        with pytest.raises(ValueError, match="direction has shape"):
            X.maximize([1, 2, 3])
        with pytest.raises(ValueError, match="direction has a NaN or an infinity"):
            X.maximize([1, np.inf])
