"""What `tune` accepts, what it refuses, and what its answer must not depend on."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.special import log_softmax

import fracopt as fo
from tests.classification.helpers import class_weighted, macro_f, sample

Y, PROBA = sample(600)
PREDICTED = fo.tune(Y, PROBA).predict(PROBA)
seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)
problems = given(
    seed=st.integers(0, 10_000),
    n=st.integers(2, 6),
    metric=st.sampled_from(["macro_f1", "cohen_kappa", "balanced_accuracy", "weighted_jaccard"]),
    weighted=st.booleans(),
)


def problem(seed, n, weighted):
    y, proba = sample(400, seed, priors=1 / np.arange(1, n + 1))
    return np.random.default_rng(seed), y, class_weighted(y, proba) if weighted else proba


@seeded
@problems
def test_row_order_does_not_matter(seed, n, metric, weighted):
    rng, y, proba = problem(seed, n, weighted)
    order = rng.permutation(len(y))
    shuffled = fo.tune(y[order], proba[order], metric)
    assert_array_equal(shuffled.predict(proba), fo.tune(y, proba, metric).predict(proba))


@seeded
@problems
def test_label_names_do_not_matter(seed, n, metric, weighted):
    rng, y, proba = problem(seed, n, weighted)
    names = rng.permutation(list("abcdef"))[:n]
    renamed = fo.tune(names[y], proba, metric, classes=names)
    assert_array_equal(renamed.predict(proba), names[fo.tune(y, proba, metric).predict(proba)])


@seeded
@problems
def test_column_order_does_not_matter(seed, n, metric, weighted):
    rng, y, proba = problem(seed, n, weighted)
    order = rng.permutation(n)
    permuted = fo.tune(y, proba[:, order], metric, classes=order)
    assert_array_equal(permuted.predict(proba[:, order]), fo.tune(y, proba, metric).predict(proba))


@seeded
@problems
def test_integer_weights_act_as_repeated_rows(seed, n, metric, weighted):
    rng, y, proba = problem(seed, n, weighted)
    weights = rng.integers(0, 4, len(y))
    repeated = fo.tune(y.repeat(weights), proba.repeat(weights, axis=0), metric)
    rule = fo.tune(y, proba, metric, sample_weight=weights)
    assert_array_equal(rule.predict(proba), repeated.predict(proba))
    assert rule.score_after == pytest.approx(repeated.score_after)


@seeded
@problems
def test_inputs_are_neither_modified_nor_kept(seed, n, metric, weighted):
    rng, y, proba = problem(seed, n, weighted)
    arrays = [y, proba, np.arange(n), rng.random(len(y))]
    copies = [array.copy() for array in arrays]
    rule = fo.tune(y, proba, metric, *arrays[2:])
    predicted = rule.predict(proba)
    for array, copy in zip(arrays, copies, strict=True):
        assert_array_equal(array, copy)
        array[...] = 0  # still writable, and no longer of any concern to the rule
    assert_array_equal(rule.predict(copies[1]), predicted)


@pytest.mark.parametrize("scale", [1e-9, 0.37, 1e9 + 0.5])
def test_the_unit_of_real_weights_does_not_matter(scale):
    weights = np.random.default_rng(0).exponential(size=len(Y))
    rule = fo.tune(Y, PROBA, sample_weight=weights * scale)
    assert rule.score_after == pytest.approx(macro_f(Y, rule.predict(PROBA), sample_weight=weights))
    assert rule.score_after == pytest.approx(fo.tune(Y, PROBA, sample_weight=weights).score_after)


@pytest.mark.parametrize(
    "names",
    [
        np.array(["a", "bb", "c", "é"]),
        np.array(["a", "bb", "c", "d"], dtype=object),
        np.array([-5, 3, 7, 10**12]),
        np.array([1, 2, 3, 4], dtype=np.uint8),
        np.array([1.0, 2.0, 3.0, 4.0]),
    ],
    ids=lambda names: str(names.dtype),
)
def test_labels_of_any_type_come_back_in_that_type(names):
    predicted = fo.tune(names[Y], PROBA).predict(PROBA)
    assert_array_equal(predicted, names[PREDICTED], strict=True)


def test_boolean_labels_take_true_as_positive():
    rule = fo.tune([False, False, True], [0.1, 0.2, 0.3], "f1")
    assert_array_equal(rule.predict([0.1, 0.3]), np.array([False, True]), strict=True)


def test_a_given_column_order_is_never_sorted():
    proba = [[0.9, 0.1], [0.2, 0.8]]
    assert fo.tune(["z", "a"], proba, classes=["z", "a"]).predict(proba).tolist() == ["z", "a"]


@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[1:], ids=str)
def test_columns_in_any_wrong_order_are_refused_with_the_right_one(order):
    y, proba = sample(6000)
    with pytest.raises(ValueError, match=r"worse than guessing.*classes=") as error:
        fo.tune(y, proba[:, order])
    assert f"fit the order {str(order)[1:-1]}." in str(error.value)


@pytest.mark.parametrize("shrunk", [1, 1e-3])
def test_a_single_column_of_the_first_class_is_refused_even_if_argmax_never_varies(shrunk):
    with pytest.raises(ValueError, match="single column as the second"):
        fo.tune(np.where(Y == 1, "fraud", "ok"), shrunk * PROBA[:, 1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(5))
def test_a_merely_useless_model_is_not_refused(seed):
    weights = np.full(len(Y), 100**seed)
    rule = fo.tune(np.random.default_rng(seed).permutation(Y), PROBA, sample_weight=weights)
    assert rule.score_before < 0.3


@pytest.mark.parametrize("dtype", ["category", "string", object])
def test_a_data_frames_columns_name_the_classes(dtype):
    names = np.array(["z", "a", "m", "b"])
    frame = pd.DataFrame(PROBA, columns=names, index=np.arange(len(Y))[::-1])
    rule = fo.tune(pd.Series(names[Y], dtype=dtype), frame)
    assert rule.predict(frame).tolist() == names[PREDICTED].tolist()
    assert rule.predict(frame[sorted(names)]).tolist() == names[PREDICTED].tolist()


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda proba: proba.repeat(2, axis=1)[:, ::2],
        lambda proba: pd.DataFrame(proba, dtype="Float64"),
        lambda proba: proba.astype(">f8"),
    ],
)
def test_the_container_of_the_probabilities_does_not_matter(convert):
    assert_array_equal(fo.tune(Y.tolist(), convert(PROBA)).predict(convert(PROBA)), PREDICTED)


def with_entry(value):
    proba = PROBA.copy()
    proba[[7, 9], 1] = value
    return proba


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"proba": with_entry(np.nan)}, "proba has a NaN at row 7"),
        ({"proba": with_entry(np.inf)}, "proba has an infinity at row 7"),
        ({"proba": with_entry(-0.01)}, "proba has a negative entry.* at row 7"),
        ({"proba": with_entry(3.0)}, "proba sums to .* at row 7"),
        ({"proba": np.log(PROBA)}, r"log-probabilities.*numpy\.exp"),
        ({"proba": log_softmax(PROBA, axis=1) + 1.4}, "logits.*softmax"),
        ({"y": [0, 1], "proba": [-2.0, 3.0]}, "at row 0.*logits.*expit"),
        ({"proba": PROBA[:, :, None]}, "proba must have one row per sample"),
        ({"proba": PROBA[:-1]}, "600.*599"),
        ({"y": np.where(np.arange(600) >= 5, 9, Y), "classes": range(4)}, "label.*9.* at row 5"),
        ({"y": np.where(np.arange(600) == 5, np.nan, Y)}, "y .*row 5"),
        ({"y": np.zeros(600, dtype=int)}, "only one class"),
        ({"y": np.zeros(600, dtype=int), "classes": range(4)}, "only one class"),
        ({"y": [], "proba": np.empty((0, 4))}, "no rows"),
        ({"y": np.array(["a", "b", "c", "c"])[Y]}, "3 classes.*classes="),
        ({"y": PROBA, "proba": Y}, "y "),
        ({"classes": [0, 1, 2]}, "classes names 3 classes, but proba has 4"),
        ({"classes": [0, 1, 2, 2]}, "classes"),
        ({"sample_weight": np.zeros(600)}, "sample_weight is zero"),
        ({"sample_weight": 1 - np.arange(600.0)}, "sample_weight.*row 2"),
        ({"sample_weight": [1, 2]}, "sample_weight"),
        ({"metric": "macro_fl"}, "nearest known.*'macro_f1'"),
        ({"random_state": "seed"}, "random_state"),
    ],
)
def test_bad_input_is_refused_with_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        fo.tune(**{"y": Y, "proba": PROBA, **changes})


def test_an_unknown_keyword_is_refused():
    with pytest.raises(TypeError, match="sample_weights"):
        fo.tune(Y, PROBA, sample_weights=np.ones(len(Y)))
