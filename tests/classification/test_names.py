"""Columns, groups and ordered categories mean the same, whichever library holds them."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from sklearn.metrics import cohen_kappa_score

import fracopt as fo
from tests.classification.helpers import sample

Y, PROBA = sample(600, priors=[15, 25, 60])
NAMES = np.array(["spam", "fraud", "ok"])
PREDICTED = fo.tune(Y, PROBA).predict(PROBA)
A, B = np.random.default_rng(0).integers(0, 2, (2, len(Y)))
KAPPA = fo.Metric("cohen_kappa", weights="quadratic")

LIBRARIES = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "records": lambda columns: np.rec.fromarrays(columns.values(), names=list(columns)),
    "xarray dataset": lambda columns: xr.Dataset({k: ("row", v) for k, v in columns.items()}),
    "xarray": lambda columns: xr.DataArray(
        np.column_stack(list(columns.values())), {"column": list(columns)}, ("row", "column")
    ),
}


@pytest.fixture(params=LIBRARIES)
def table(request):
    def build(names, values, order=slice(None)):
        pairs = zip(np.array(names)[order].tolist(), np.asarray(values).T[order], strict=True)
        return LIBRARIES[request.param](dict(pairs))

    return build


@pytest.fixture
def saved(tmp_path):
    def reloaded(rule):
        rule.save(tmp_path / "rule.json")
        return fo.Rule.load(tmp_path / "rule.json")

    return reloaded


@pytest.mark.parametrize("classes", [None, sorted(NAMES)])
def test_columns_named_like_the_classes_are_matched_by_name(table, classes):
    rule = fo.tune(NAMES[Y], table(NAMES, PROBA), classes=classes)
    assert rule.classes.tolist() == list(classes or NAMES)
    assert_array_equal(rule.predict(table(NAMES, PROBA, [2, 0, 1])), NAMES[PREDICTED])


def test_text_names_stand_for_classes_that_are_numbers(table):
    rule = fo.tune(10 * Y, table(["0", " 10", "20"], PROBA, [1, 2, 0]))
    assert_array_equal(rule.predict(table(["0", "10", "20"], PROBA)), 10 * PREDICTED)


def test_a_rule_remembers_any_other_names(table, saved):
    rule = saved(fo.tune(Y, table(["p", "q", "r"], PROBA)))
    assert_array_equal(rule.predict(table(["p", "q", "r"], PROBA, [2, 1, 0])), PREDICTED)
    assert_array_equal(rule.predict(PROBA), PREDICTED)
    with pytest.raises(ValueError, match=r"'s', which does not match .* tuned on: 'p', 'q', 'r'"):
        rule.predict(table(["q", "p", "s"], PROBA))


def test_reordered_default_numbers_are_names():
    plain, reordered = pd.DataFrame(PROBA), pd.DataFrame(PROBA)[[2, 1, 0]]
    assert_array_equal(fo.tune(Y, plain).predict(reordered), PREDICTED)
    assert_array_equal(fo.tune(Y, reordered).predict(plain), PREDICTED)
    truth = np.eye(3)[Y]
    expected = fo.tune_multilabel(truth, PROBA).predict(PROBA)
    assert_array_equal(fo.tune_multilabel(pd.DataFrame(truth), reordered).predict(plain), expected)
    words = fo.tune(NAMES[Y], plain, classes=NAMES)
    assert_array_equal(words.predict(reordered), NAMES[PREDICTED])


@pytest.mark.parametrize("names", [["spam", "fraud", "okay"], ["fraud", "fraud", "spam"]])
def test_names_that_contradict_the_classes_in_part_are_refused(names):
    with pytest.raises(ValueError, match="does not match the classes"):
        fo.tune(NAMES[Y], pd.DataFrame(PROBA, columns=names))


@pytest.mark.parametrize(
    "column",
    [
        lambda name, values: pd.Series(values, name=name),
        lambda name, values: pl.Series(name, values),
        lambda name, values: pa.table({name: values}),
        lambda name, values: xr.DataArray(values, {"label": name}, "row"),
    ],
)
def test_a_single_column_is_the_probability_of_the_class_that_names_it(column):
    y, fraud = ["ok"] * 8 + ["fraud"] * 2, column("fraud", np.repeat([0.1, 0.9], [8, 2]))
    rule = fo.tune(y, fraud)
    assert rule.predict([0.9, 0.1]).tolist() == ["fraud", "ok"]
    assert rule.predict(column("ok", np.array([0.9, 0.1]))).tolist() == ["ok", "fraud"]
    with pytest.raises(ValueError, match=r"classes=\['ok', 'fraud'\]"):
        fo.tune(y, fraud, classes=["fraud", "ok"])


def test_multilabel_columns_are_matched_by_name(table, saved):
    truth, order = np.eye(3, dtype=int)[Y], [1, 2, 0]
    plain = fo.tune_multilabel(truth, PROBA)
    expected = plain.predict(PROBA)
    rule = fo.tune_multilabel(table(NAMES, truth), table(NAMES, PROBA, order))
    assert_array_equal(rule.predict(table(NAMES, PROBA, [2, 1, 0])), expected)
    rule = saved(fo.tune_multilabel(table(NAMES, truth), table(["p", "q", "r"], PROBA)))
    assert_array_equal(rule.predict(table(["p", "q", "r"], PROBA, order)), expected)
    renamed = fo.tune_multilabel(table(NAMES, truth), table(NAMES, PROBA, order), classes=[7, 8, 9])
    assert_array_equal(renamed.predict(table(NAMES, PROBA)), expected)
    score = fo.Metric("macro_f1").score(table(NAMES, truth), table(NAMES, expected, order))
    assert score == pytest.approx(plain.score_after)


def test_a_matrix_whose_names_contradict_the_classes_is_refused():
    costs = pd.DataFrame([[0, 1], [9, 0]], ["ok", "ill"], ["ok", "ill"])
    loss = fo.Metric("cost", costs=costs)
    assert loss.score(["ill", "ok"], ["ok", "ok"], labels=["ok", "ill"]) == 4.5
    with pytest.raises(ValueError, match="rows of costs are named 'ok', 'ill'"):
        loss.score(["ill", "ok"], ["ok", "ok"])
    with pytest.raises(ValueError, match="rows of confusion are named 'ok', 'ill'"):
        fo.Metric("accuracy").score_confusion(costs[["ill", "ok"]])


BY_GROUP = fo.tune(Y, PROBA, sensitive_features=2 * A + B).predict(
    PROBA, sensitive_features=2 * A + B
)


def test_the_columns_of_groups_are_matched_by_name(table, saved):
    rule = saved(fo.tune(Y, PROBA, sensitive_features=table(["a", "b"], np.c_[A, B])))
    for groups in (table(["b", "id", "a"], np.c_[B, Y, A]), {"b": B, "a": A}, np.c_[A, B]):
        assert_array_equal(rule.predict(PROBA, sensitive_features=groups), BY_GROUP)
    with pytest.raises(ValueError, match="columns 'b', 'c', but the rule was tuned on 'a', 'b'"):
        rule.predict(PROBA, sensitive_features=table(["b", "c"], np.c_[B, A]))


@pytest.mark.parametrize("names", [[("g", "a"), ("g", "b")], pd.interval_range(0, 2), [7, 3]])
def test_column_names_of_any_type_survive_saving(names, saved):
    groups = pd.DataFrame(dict(zip(names, (A, B), strict=True)))
    rule = saved(fo.tune(Y, PROBA, sensitive_features=groups))
    assert_array_equal(rule.predict(PROBA, sensitive_features=groups.iloc[:, ::-1]), BY_GROUP)


DAYS = np.array(["2020-01-01", "2021-06-01"], "datetime64[D]")[A]
TIMES = {
    "days": DAYS,
    "nanoseconds": DAYS.astype("datetime64[ns]"),
    "dates": DAYS.tolist(),
    "timestamps": pd.Series(DAYS).dt.tz_localize(datetime.UTC),
    "polars": pl.Series(DAYS.astype("datetime64[ms]")),
}


@pytest.mark.parametrize("kind", TIMES)
def test_a_time_is_the_same_group_in_any_unit(kind, saved):
    rule = saved(fo.tune(Y, PROBA, sensitive_features={"a": TIMES[kind], "b": B}))
    assert rule.per_group["group"][0][0].year == 2020
    for times in TIMES.values():
        predicted = rule.predict(PROBA, sensitive_features={"a": times, "b": B})
        assert_array_equal(predicted, BY_GROUP)


@pytest.mark.parametrize("kind", ["datetime64", "timedelta64"])
def test_a_time_is_the_same_class_in_any_unit(kind):
    fine, coarse = (Y.astype(f"{kind}[s]").astype(f"{kind}[{unit}]") for unit in ("ns", "ms"))
    assert fo.Metric("accuracy").score(fine, coarse) == 1
    rule = fo.tune(fine, PROBA, classes=np.unique(coarse))
    assert_array_equal(rule.predict(PROBA), np.unique(coarse)[PREDICTED])


GRADES = ["low", "mid", "high"]


def graded(codes):
    return pd.Categorical.from_codes(codes, GRADES, ordered=True)


@pytest.mark.parametrize(
    "column",
    [
        lambda codes: pd.DataFrame({"y": graded(codes)}),
        lambda codes: pa.array(graded(codes)),
        lambda codes: pa.table({"y": graded(codes)}),
        lambda codes: pa.array(graded(codes)).to_pandas(types_mapper=pd.ArrowDtype),
        lambda codes: pl.DataFrame({"y": pl.Series(list(graded(codes)), dtype=pl.Enum(GRADES))}),
        lambda codes: xr.DataArray(pd.Series(graded(codes))),
    ],
)
def test_ordered_categories_keep_their_order(column):
    expected = cohen_kappa_score(Y, PREDICTED, weights="quadratic")
    assert KAPPA.score(column(Y), column(PREDICTED)) == pytest.approx(expected)
    assert fo.tune_cuts(column(Y), PROBA @ [0, 1, 2]).classes.tolist() == GRADES
    rule = fo.tune(column(Y), PROBA[:, np.argsort(GRADES)], KAPPA)
    assert rule.score_before == pytest.approx(KAPPA.score(Y, PROBA.argmax(axis=1)))


def test_words_have_no_order_of_their_own_but_numbers_do():
    words = np.array(GRADES)[Y]
    with pytest.raises(ValueError, match=r"order of the classes .* is not known"):
        KAPPA.score(words, words)
    with pytest.raises(ValueError, match=r"order of the classes .* is not known"):
        fo.tune(words, pd.DataFrame(PROBA, columns=GRADES), KAPPA)
    assert KAPPA.score(words, words, labels=GRADES) == 1
    rule = fo.tune(Y, pd.DataFrame(PROBA)[[1, 2, 0]], KAPPA)
    assert rule.score_before == pytest.approx(KAPPA.score(Y, PROBA.argmax(axis=1)))


@pytest.mark.parametrize("labels", [["fraud", "ok"], [1, 2], ["0", "1"]])
def test_the_positive_class_is_never_guessed(labels):
    y, chance = np.array(labels)[A], 0.3 + 0.4 * A
    for tuner in (fo.tune, fo.tune_cuts):
        with pytest.raises(ValueError, match="pos_label="):
            tuner(y, chance, "f1", labels)
        with pytest.raises(ValueError, match="label= in a constraint"):
            tuner(y, chance, "accuracy", labels, constraints=[fo.at_least("recall", 0.9)])
        assert tuner(y, chance, fo.Metric("f1", pos_label=labels[0]), labels).score_after == 1


def masked(values):
    array = np.ma.masked_array(values)
    array[5] = np.ma.masked
    return array


NULL = pa.chunked_array([pa.array(graded(np.where(np.arange(len(Y)) == 5, -1, Y)))])


@pytest.mark.parametrize(
    "call",
    [
        lambda: KAPPA.score(masked(Y), Y),
        lambda: KAPPA.score(graded(Y), NULL),
        lambda: KAPPA.score(pa.table({"y": NULL}), graded(Y)),
        lambda: KAPPA.score(Y, Y, sample_weight=masked(Y)),
        lambda: fo.tune(masked(Y), PROBA),
        lambda: fo.tune(Y, masked(PROBA)),
        lambda: fo.tune(Y, PROBA, sample_weight=masked(Y + 1)),
        lambda: fo.tune(Y, PROBA, sensitive_features={"a": masked(A), "b": B}),
        lambda: fo.tune(Y, PROBA, sensitive_features=masked(np.c_[A, B])),
        lambda: fo.tune(Y, PROBA).predict(masked(PROBA)),
        lambda: fo.tune_cuts(Y, masked(Y)),
        lambda: fo.tune_multilabel(masked(np.eye(3)[Y]), PROBA),
        lambda: fo.tune_multilabel(np.eye(3)[Y], masked(PROBA)),
    ],
)
def test_a_masked_or_null_entry_is_refused(call):
    with pytest.raises(ValueError, match=r"missing .* at row 5"):
        call()


def test_a_mask_that_hides_nothing_changes_nothing():
    y, proba = np.ma.masked_less(Y, 0), np.ma.masked_invalid(PROBA)
    assert_array_equal(fo.tune(y, proba).predict(proba), PREDICTED)
