import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import confusion_matrix

import fracopt as fo
from tests.validation.problems import random_distribution

D = random_distribution(0, n_points=4)


def counted(labels):
    """The confusion matrix of one weighted row for each point and true class."""
    weights = (D.mass[:, None] * D.proba).ravel()
    return confusion_matrix(np.tile(range(3), 4), np.repeat(labels, 3), sample_weight=weights)


def test_enumeration_lists_every_classifier_with_its_confusion_matrix():
    labels, confusions = D.deterministic()
    assert list(map(tuple, labels)) == list(itertools.product(range(3), repeat=4))
    for each, confusion in zip(labels[::7], confusions[::7], strict=True):
        assert_allclose(confusion, counted(each))
        assert_allclose(D.confusion(each), confusion)


def test_the_oracle_and_the_polytope_reach_the_best_enumerated_matrix():
    for direction in np.random.default_rng(1).standard_normal((5, 3, 3)):
        best = (D.deterministic()[1] * direction).sum(axis=(1, 2)).max()
        answer = D.maximize(direction)
        assert answer.bound == pytest.approx(best)
        assert_allclose(answer.point, counted(answer.witness))
        assert fo.frank_wolfe(D.lift(direction), D.polytope).value == pytest.approx(best)


def objectives():
    names = ["macro_f1", "accuracy", "g_mean", "q_mean", "min_recall"]
    built = [fo.Metric(name).objective(D.supports) for name in names]
    own = fo.Objective(lambda C: -(C**2).sum(), lambda C: -2 * C, "concave")
    return [*built, fo.Biconcave(built[0]).concave([1, 2, 3]), own]


@pytest.mark.parametrize("f", objectives())
def test_a_lifted_objective_keeps_its_values_and_its_kind(f):
    h = np.random.default_rng(2).dirichlet(np.ones(3), 4)
    confusion = np.einsum("i,it,ip->tp", D.mass, D.proba, h)
    lifted = D.lift(f)
    assert lifted(h.ravel()) == pytest.approx(f(confusion))
    assert lifted.curvature == f.curvature
    assert isinstance(f, fo.Objective) or type(lifted) is type(f)


def test_points_and_confusion_matrices_turn_back_into_classifiers():
    h = np.random.default_rng(3).dirichlet(np.ones(3), 4)
    assert_allclose(D.classifier(h.ravel()), h)
    assert_allclose(D.confusion(D.classifier(D.confusion(h))), D.confusion(h), atol=1e-8)
    with pytest.raises(ValueError, match="No classifier has"):
        D.classifier(np.diag(D.supports))


def test_a_mixture_can_beat_every_deterministic_classifier():
    coin = fo.DiscreteDistribution([1], [[0.5, 0.5]])
    f = fo.Metric("macro_f1").objective(coin.supports)
    assert max(map(f, coin.deterministic()[1])) == pytest.approx(1 / 3)
    best = fo.branch_and_bound(coin.lift(f), coin.polytope)
    assert best.value == pytest.approx(0.5, abs=1e-6)
    assert_allclose(coin.classifier(best.x), [[0.5, 0.5]], atol=2e-3)


def test_a_large_enumeration_is_refused():
    with pytest.raises(ValueError, match=r"3\^100000 classifiers are too many"):
        random_distribution(0, n_points=100_000).deterministic()


@pytest.mark.parametrize(
    ("mass", "proba", "cause"),
    [
        ([1, 1], [[0.5, 0.5], [0.5, 0.6]], "row 1"),
        ([1, 1], [[1.5, -0.5], [0.5, 0.5]], "row 0"),
        ([1, -1], [[1, 0], [0, 1]], "entry 1"),
        ([0, 0], [[1, 0], [0, 1]], "zero everywhere"),
        ([1], [[1, 0], [0, 1]], "one entry per row"),
        ([1, 1], [0.5, 0.5], "at least two classes"),
        ([1], [[np.nan, 1]], "NaN"),
    ],
)
def test_a_bad_distribution_names_the_cause(mass, proba, cause):
    with pytest.raises(ValueError, match=cause):
        fo.DiscreteDistribution(mass, proba)


def test_bad_classifiers_and_objectives_name_the_cause():
    with pytest.raises(ValueError, match="point 2 is 3"):
        D.confusion([0, 1, 3, 0])
    with pytest.raises(ValueError, match="row 0"):
        D.confusion(np.ones((4, 3)))
    with pytest.raises(ValueError, match=r"shape \(2, 2\)"):
        D.lift(np.eye(2))
