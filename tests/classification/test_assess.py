import pickle
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, binomtest
from sklearn.metrics import recall_score

import fracopt as fo
from fracopt.classification.data import blocks
from fracopt.classification.rules import intervals
from fracopt.classification.rules.groups import ByGroup
from tests.classification.helpers import macro_f, sample

pytestmark = pytest.mark.filterwarnings("ignore:The group", "ignore:The best single rule")


@pytest.fixture
def few_resamples(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 20)


def test_a_rules_assessment_equals_a_plain_bootstrap():
    rule, (y, proba) = fo.tune(*sample()), sample(2500, seed=1)
    weights, rng = np.random.default_rng(0).random(2500), np.random.default_rng(0)
    before, after = proba.argmax(axis=1), rule.predict(proba)

    def gain(rows):
        return np.diff(
            [macro_f(y[rows], p[rows], sample_weight=weights[rows]) for p in (before, after)]
        ).item()

    assessment = rule.assess(y, proba, sample_weight=weights)
    assert assessment.before == pytest.approx(macro_f(y, before, sample_weight=weights))
    assert assessment.gain == pytest.approx(gain(slice(None)))
    ends = np.quantile([gain(rng.integers(2500, size=2500)) for _ in range(300)], [0.05, 0.95])
    assert assessment.interval == pytest.approx(ends, abs=0.15 * np.ptp(ends))
    assert np.ptp(rule.assess(y, proba, 0.99, sample_weight=weights).interval) > np.ptp(ends)


@pytest.mark.usefixtures("few_resamples")
def test_cross_fitting_removes_the_optimism_and_its_interval_covers_the_truth():
    population, errors, claimed, covered = sample(100_000, seed=999), [], [], []
    for seed in range(30):
        y, proba = sample(600, seed)
        rule, assessment = fo.tune(y, proba), fo.assess(y, proba)
        truth = np.diff(
            [
                fo.Metric("macro_f1").score(population[0], p)
                for p in (population[1].argmax(axis=1), rule.predict(population[1]))
            ]
        ).item()
        errors.append(assessment.gain - truth)
        claimed.append(rule.score_after - rule.score_before - truth)
        covered.append(assessment.interval[0] <= truth <= assessment.interval[1])
    assert abs(np.mean(errors)) < 0.012 < np.mean(claimed)
    assert np.mean(covered) >= 0.8


@pytest.mark.parametrize("positives", [1, 3, 10])
def test_the_interval_of_a_recall_covers_at_any_count(positives):
    rule = fo.tune([0, 1], [0.2, 0.8], "f1", constraints=fo.at_least("recall", 0.5))
    y, hits = np.arange(positives + 30) < positives, np.arange(positives + 1)
    found = [rule.assess(y, np.where(np.arange(len(y)) < k, 0.9, 0.1)) for k in hits]
    low, high = np.transpose([each.constraints[0].interval for each in found])
    recalls = np.linspace(0.01, 0.99, 99)[:, None]
    coverage = np.sum(binom.pmf(hits, positives, recalls) * (low <= recalls) * (recalls <= high), 1)
    assert coverage.min() > 0.87
    assert coverage.mean() > 0.92
    exact = [np.ptp(binomtest(k, positives).proportion_ci(0.9)) for k in hits]
    assert high - low == pytest.approx(exact, rel=0.25)


@pytest.mark.usefixtures("few_resamples")
@pytest.mark.parametrize("metric", ["f1", "accuracy", "matthews_corrcoef", "macro_f1"])
@pytest.mark.parametrize("y", [[1], [1, 1], [1, 0], [1, 1, 0, 0], [0, 0]])
def test_a_few_rows_are_no_evidence(metric, y):
    found = fo.tune([0, 1], [0.2, 0.3], metric).assess(y, np.where(y, 0.3, 0.2))
    assert found.verdict == "no evidence of a gain"
    assert np.ptp(found.interval) > 0.5


def test_a_gap_between_groups_is_uncertain_even_where_every_row_is_right():
    y, groups = np.arange(400) % 40 < 2, np.arange(400) % 2
    score, options = np.where(y, 0.9, 0.1), {"sensitive_features": groups}
    rule = fo.tune(y, score, "f1", constraints=fo.parity("recall", 0.1, label=True), **options)
    (check,) = rule.assess(y, score, **options).constraints
    assert check.value == check.interval[0] == 0
    assert check.interval[1] == pytest.approx(
        1 - binomtest(10, 10).proportion_ci(0.9).low, abs=0.04
    )
    (check,) = rule.assess(y, np.where(groups, score, 0.1), **options).constraints
    assert 0.5 < check.interval[0] < check.value == 1


@pytest.mark.usefixtures("few_resamples")
def test_a_memory_map_is_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 2**16)
    y, proba = sample(100_000, priors=np.arange(1, 51))
    np.save(tmp_path / "proba.npy", proba)
    mapped, metric = np.load(tmp_path / "proba.npy", mmap_mode="r"), "balanced_accuracy"
    rule = fo.tune(y, mapped, metric)
    by_group = replace(rule, decisions=(ByGroup((0, 1), rule.decisions * 2),))
    expected, groups = rule.assess(y, proba), np.arange(len(y)) % 2
    tracemalloc.start()
    found = rule.assess(y, mapped), by_group.assess(y, mapped, sensitive_features=groups)
    cross_fitted = fo.assess(y, mapped, metric, cv=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < proba.nbytes / 2
    assert found[0] == expected
    assert found[1].gain == pytest.approx(expected.gain)
    assert cross_fitted.gain == pytest.approx(expected.gain, abs=0.01)


@pytest.mark.usefixtures("few_resamples")
def test_dask_arrays_stay_on_the_workers(monkeypatch):
    y, proba = sample(3000)
    arrays = {
        "y": y,
        "proba": proba,
        "sample_weight": 1.0 + y,
        "sensitive_features": y % 2 ^ (proba[:, 0] > 0.3),
    }
    lazy = {name: da.from_array(array, chunks=1100) for name, array in arrays.items()}
    rule = fo.tune(**arrays, metric="accuracy")
    expected = rule.assess(**arrays), fo.assess(**arrays, metric="accuracy", cv=2)

    def gathered(chunks):
        joined = concatenate(chunks)
        assert joined.shape[:1] != y.shape
        return joined

    concatenate = da.core.finalize
    monkeypatch.setattr(da.core, "finalize", gathered)
    with pytest.raises(AssertionError):
        lazy["y"].compute()
    assert rule.assess(**lazy).interval == pytest.approx(expected[0].interval)
    found = fo.assess(**lazy, metric="accuracy", cv=2)
    assert (found.before, found.after) == pytest.approx(
        (expected[1].before, expected[1].after), abs=0.02
    )


@pytest.mark.usefixtures("few_resamples")
def test_columns_and_groups_are_matched_by_name():
    codes, proba = sample(600, priors=[1, 2, 6])
    names = np.array(["spam", "fraud", "ok"])
    a, b = np.random.default_rng(0).integers(2, size=(2, 600))
    frame, groups = pd.DataFrame(proba, columns=names), {"a": a, "b": b}
    rule = fo.tune(names[codes], frame, sensitive_features=groups)
    found = rule.assess(names[codes], frame[sorted(names)], sensitive_features={"b": b, "a": a})
    assert found.after == pytest.approx(rule.score_after)
    by_name = fo.assess(names[codes], frame, classes=sorted(names))
    assert by_name.before == pytest.approx(macro_f(codes, proba.argmax(axis=1)))
    assert by_name.after > by_name.before - 0.03


def test_the_folds_share_the_time_limit():
    limits = []

    def tuner(*arguments, time_limit, **options):
        limits.append(time_limit)
        return fo.tune(*arguments, **options)

    fo.assess(*sample(3000), "accuracy", cv=3, tuner=tuner, time_limit=1200)
    assert limits == pytest.approx([300, 400, 600, 1200], rel=0.1)


def test_the_three_verdicts():
    y, proba = sample(6000, separation=1)
    assert "tuning helps" in str(fo.assess(y, proba))
    assert "no evidence of a gain" in str(fo.assess(y, proba, "accuracy"))
    assert "tuning does harm" in str(
        fo.tune(y, proba, "g_mean").assess(y, proba, metric="accuracy")
    )


def test_the_gain_of_a_loss_is_its_fall():
    y, proba = sample(priors=[9, 1])
    assessment = fo.assess(y, proba, fo.Metric("cost", costs=[[0, 1], [20, 0]]))
    assert assessment.gain == pytest.approx(assessment.before - assessment.after)
    assert assessment.verdict == "tuning helps"


def test_each_constraint_is_shown_to_hold_or_not():
    y, proba = sample(priors=[9, 1])
    floors = [fo.at_least("recall", 0.9), fo.at_most("predicted_share", 0.9)]
    rule = fo.tune(y, proba, constraints=floors)
    assessment = rule.assess(y, worse := proba[:, 1] / 3)
    assert [check.held for check in assessment.constraints] == [False, True]
    assert assessment.constraints[0].value == pytest.approx(recall_score(y, rule.predict(worse)))
    assert "recall >= 0.9: did not hold" in str(assessment)
    assert fo.assess(y, proba, constraints=floors).constraints[0].value == pytest.approx(
        0.9, abs=0.02
    )
    with pytest.raises(fo.UnmetConstraintsError):
        fo.assess(y, proba, constraints=[floors[0], fo.at_least("precision", 0.9)])


def test_cuts_and_tiny_samples_can_be_assessed():
    y = np.arange(600) % 3
    score = 1 + (y - 1 + np.random.default_rng(0).normal(size=600)) / 5
    assert fo.assess(y, score, tuner=fo.tune_cuts).verdict == "tuning helps"
    assert fo.assess([0, 0, 0, 0, 1], [0.1, 0.2, 0.3, 0.3, 0.4]).verdict != "tuning helps"


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"cv": 1}, ValueError, "cv must be from 2"),
        ({"cv": 9}, ValueError, "number of rows, 6"),
        ({"confidence": 90}, ValueError, "such as 0.9"),
        ({"weights": 1}, TypeError, "weights"),
    ],
)
def test_bad_options_name_the_cause(options, error, cause):
    with pytest.raises(error, match=cause):
        fo.assess([0, 1] * 3, [0.2, 0.7] * 3, **options)


def kinds():
    """Each kind of rule, with its truth, its input, and its groups."""
    y, proba = sample(400)
    groups, costs = {"sensitive_features": np.arange(400) % 2}, np.arange(12.0).reshape(4, 3) % 5
    floor, fair = fo.at_least("recall", 0.9, label=3), fo.parity("predicted_share", 0.05)
    kappa, Y = fo.Metric("cohen_kappa", weights="linear"), np.eye(4)[y]
    yield fo.tune(y, proba, fo.Metric("macro_fbeta", beta=2), constraints=floor), y, proba, {}
    yield fo.tune(y, proba, fo.Metric("cost", costs=costs), actions=[0, "a", "b"]), y, proba, {}
    yield fo.tune(y, proba, constraints=fair, randomized=True, **groups), y, proba, groups
    yield fo.tune_cuts(y, proba @ range(4), kappa), y, proba @ range(4), {}
    yield fo.tune_multilabel(Y, proba), Y, proba, {}
    yield fo.tune_multilabel(Y, proba**0.5, top_k=2), Y, proba, {}


@pytest.mark.usefixtures("few_resamples")
def test_every_kind_of_rule_is_stored_whole_and_needs_numpy_alone(tmp_path):
    for k, (rule, y, proba, groups) in enumerate(kinds()):
        rule.save(path := tmp_path / f"{k}.json")
        expected = rule.predict(proba, random_state=0, **groups)
        for stored in (fo.Rule.load(path), pickle.loads(pickle.dumps(rule))):
            assert np.array_equal(stored.predict(proba, random_state=0, **groups), expected)
            assert stored.report() == rule.report()
            assert str(stored.assess(y, proba, **groups)) == str(rule.assess(y, proba, **groups))
        path.with_suffix(".pkl").write_bytes(pickle.dumps((proba, groups, expected)))
    script = """
import sys
sys.modules.update(dict.fromkeys("sklearn numba scipy cvxpy highspy tqdm pandas joblib".split()))
import pathlib, pickle, fracopt as fo
for file in pathlib.Path(sys.argv[1]).glob("*.json"):
    rule = fo.Rule.load(file)
    proba, groups, expected = pickle.loads(file.with_suffix(".pkl").read_bytes())
    same = (rule.predict(proba, random_state=0, **groups) == expected).all()
    print(same and "tuning data" in rule.report())
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * 6, done.stderr


def test_a_stored_rule_asks_for_a_definition_that_it_lacks(tmp_path):
    y, proba = sample(400)
    rule = fo.tune(y, proba, own := lambda c: c.precision.mean())
    rule.save(tmp_path / "rule.json")
    for stored in (fo.Rule.load(tmp_path / "rule.json"), pickle.loads(pickle.dumps(rule))):
        with pytest.raises(ValueError, match="Pass metric="):
            stored.assess(y, proba)
        assert stored.assess(y, proba, metric=own).after == pytest.approx(rule.score_after)


def test_a_released_file_can_be_assessed():
    rule = fo.Rule.load(Path(__file__).parents[1] / "fixtures" / "rule-v1.json")
    codes, proba = sample(400, priors=[1, 2, 3])
    y = rule.classes[codes]
    assert rule.assess(y, proba, constraints=()).after == pytest.approx(
        macro_f(y, rule.predict(proba))
    )
