"""Blocks, threads, memory-mapped files and Dask give what one array in memory gives."""

import itertools
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from joblib import Parallel, delayed
from numpy.testing import assert_array_equal
from sklearn.metrics import f1_score

import fracopt as fo
from fracopt.classification.data import blocks
from fracopt.classification.oracles import label_columns, score_bins, thresholds
from fracopt.classification.oracles.sample import Sample
from tests.classification.helpers import class_weighted, macro_f, sample

Y, PROBA = sample(6000)
NAMES = np.array(["d", "a", "c", "b"])
CASES = {
    "plain": {"y": Y, "proba": PROBA},
    "recalibrated": {"y": Y, "proba": class_weighted(Y, PROBA).astype(np.float32)},
    "weights": {"y": NAMES[Y], "proba": PROBA, "classes": NAMES, "sample_weight": Y % 3 + 1},
    "one score": {"y": Y == 2, "proba": PROBA[:, 2], "metric": "f1"},
    "cells": {"y": Y, "proba": PROBA, "metric": fo.Metric("cohen_kappa", weights="linear")},
    "floor": {"y": Y, "proba": PROBA, "constraints": [fo.at_least("recall", 0.9, label=3)]},
}


def predictions(case):
    return np.asarray(fo.tune(**case).predict(case["proba"]))


def stored(case, store):
    per_row = ("y", "proba", "sample_weight")
    return {key: store(key, value) if key in per_row else value for key, value in case.items()}


def mapped(path, array):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_memory_mapped_blocks_give_the_same_predictions(case, tmp_path, monkeypatch):
    expected = predictions(case)
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 8 * 1700)
    on_disk = stored(case, lambda key, array: mapped(tmp_path / f"{key}.npy", array))
    assert_array_equal(predictions(on_disk), expected)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_dask_arrays_give_the_same_predictions(case):
    chunks = {"proba": 2500, "y": 1000, "sample_weight": 6000}
    lazy = stored(case, lambda key, array: da.from_array(array, chunks[key]))
    assert_array_equal(predictions(lazy), predictions(case))


@pytest.mark.filterwarnings("ignore:.*best rule so far")
@pytest.mark.parametrize("kind", ["groups", "multilabel", "top"])
def test_a_dask_table_is_never_gathered(kind):
    y, proba = sample(40_000)
    lazy, truth, sizes = da.from_array(proba, 20_000), np.eye(4)[y], []

    def measured(graph, keys, **options):
        results = dask.get(graph, keys)
        sizes.append(len(pickle.dumps(results)))
        return results

    with dask.config.set(scheduler=measured):
        if kind == "groups":
            groups = {"sensitive_features": np.arange(len(y)) % 2}
            fo.tune(y, lazy, time_limit=0.5, **groups).predict(lazy, **groups)
        else:
            fo.tune_multilabel(truth, lazy, top_k=2 if kind == "top" else None).predict(lazy)
    assert 0 < max(sizes) < proba.nbytes / 20


def test_dask_predictions_are_lazy_and_a_mixture_draws_alike():
    mixture = fo.beam_f(None, PROBA.mean(axis=0, keepdims=True)).mixture
    assert len(mixture) > 1
    lazy = mixture.predict(da.from_array(PROBA, (700, 2)), random_state=1)
    assert isinstance(lazy, da.Array)
    assert_array_equal(lazy.compute(), mixture.predict(PROBA, random_state=1))


@pytest.mark.parametrize("store", [np.asarray, lambda array: da.from_array(array, 2500)])
def test_an_error_names_the_row_in_the_whole_array(store, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 8 * 1000)
    proba = PROBA.copy()
    proba[4321, 0] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4321"):
        fo.tune(Y, store(proba))


@pytest.mark.parametrize("weighted", [False, True])
def test_a_memory_mapped_array_is_never_copied_whole(tmp_path, monkeypatch, weighted):
    y, proba = sample(100_000, priors=1 / np.arange(1, 41))
    on_disk = mapped(tmp_path / "proba.npy", class_weighted(y, proba) if weighted else proba)
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 2**16)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    fo.tune(y, on_disk)  # compiling allocates too
    assert peak_bytes(lambda: fo.tune(y, on_disk).predict(on_disk)) < on_disk.nbytes / 8


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore:.*best rule so far")
@pytest.mark.parametrize("kind", ["groups", "multilabel"])
def test_nor_is_it_copied_for_groups_or_for_multilabel_data(kind, tmp_path, monkeypatch):
    y, proba = sample(40_000, priors=1 / np.arange(1, 61))
    on_disk, truth = mapped(tmp_path / "proba.npy", proba), np.eye(60, dtype=bool)[y]
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 2**15)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    groups = {"sensitive_features": np.arange(len(y)) % 2}

    def call():
        if kind == "multilabel":
            return fo.tune_multilabel(truth, on_disk, "micro_f1")
        return fo.tune(y, on_disk, "accuracy", time_limit=0.2, **groups).predict(on_disk, **groups)

    call()  # importing and compiling allocate too
    assert peak_bytes(call) < on_disk.nbytes / 3


@pytest.fixture(params=["memory map", "dask"])
def store(request, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 8 * 1700)
    if request.param == "dask":
        return lambda array: da.from_array(array, (2500, 3)[: array.ndim])
    paths = (tmp_path / f"{k}.npy" for k in itertools.count())
    return lambda array: mapped(next(paths), array)


def test_stored_groups_give_the_same_predictions_even_if_a_chunk_lacks_one(store):
    groups, weights = np.c_[np.arange(len(Y)) < 2000, np.ones(len(Y))], Y % 3 + 1
    y, score = Y > 0, 1 - PROBA[:, 0]
    rule = fo.tune(y, score, "f1", sample_weight=weights, sensitive_features=groups)
    expected = rule.predict(score, sensitive_features=groups)
    y, score, groups, weights = map(store, (y, score, groups, weights))
    rule = fo.tune(y, score, "f1", sample_weight=weights, sensitive_features=groups)
    predicted = rule.predict(score, sensitive_features=groups)
    assert isinstance(predicted, da.Array) == isinstance(score, da.Array)
    assert_array_equal(predicted, expected)


TRUTH = np.random.default_rng(1).random(PROBA.shape) < PROBA**1.3


@pytest.mark.parametrize(
    ("proba", "options"),
    [
        (PROBA, {}),
        (PROBA.round(2).astype(np.float32), {"metric": "micro_f1", "sample_weight": Y % 3}),
        (PROBA, {"top_k": 2}),
    ],
    ids=["plain", "ties and weights", "top"],
)
def test_stored_multilabel_data_gives_the_same_predictions(proba, options, store, monkeypatch):
    monkeypatch.setattr(label_columns, "PIECE_ROWS", 2000)
    expected, stored_proba = fo.tune_multilabel(TRUTH, proba, **options), store(proba)
    rule = fo.tune_multilabel(store(TRUTH), stored_proba, **options)
    predicted = rule.predict(stored_proba)
    assert isinstance(predicted, da.Array) == isinstance(stored_proba, da.Array)
    assert_array_equal(predicted, expected.predict(proba))
    assert rule.score_before == pytest.approx(expected.score_before)
    assert rule.score_after == pytest.approx(expected.score_after)


def test_a_constraint_on_stored_multilabel_data_holds_for_the_predictions(tmp_path):
    options = {"constraints": [fo.at_least("recall", 0.9, label=2)]}
    rule = fo.tune_multilabel(TRUTH, mapped(tmp_path / "proba.npy", PROBA), **options)
    predicted = rule.predict(PROBA)
    assert 0.9 <= predicted[TRUTH[:, 2], 2].mean() == pytest.approx(rule.constraints[0][1])
    assert rule.score_after == pytest.approx(macro_f(TRUTH, predicted))
    assert rule.score_after > fo.tune_multilabel(TRUTH, PROBA, **options).score_after - 0.005


@pytest.mark.parametrize(
    "squeeze",
    [lambda t: 0.3 + 1e-5 * t, lambda t: 1e-200 * t, lambda t: 1 - 1e-6 * (1 - t), np.float32],
)
def test_binned_scores_lose_no_cut_on_any_scale(squeeze, monkeypatch):
    rng = np.random.default_rng(0)
    ranks, noise = rng.random(20_000), rng.normal(0, 0.1, 20_000)
    score, noisy = squeeze(ranks), ranks + noise > 0.9
    exact = fo.tune(noisy, score, "f1").score_after
    monkeypatch.setattr(thresholds, "MAX_EXACT_ROWS", 1000)
    monkeypatch.setattr(score_bins, "BINS", 2**13)
    assert fo.tune(ranks > 0.9, score, "f1").score_after == pytest.approx(1, abs=1e-12)
    rule = fo.tune(noisy, score, "f1")
    assert rule.score_after == pytest.approx(f1_score(noisy, rule.predict(score)))
    assert rule.score_after > exact - 5e-4


@pytest.mark.parametrize("shift", [-1.5, 0, 1e6])
def test_cuts_on_a_long_stored_score_are_counted_exactly_in_bins(shift, store, monkeypatch):
    monkeypatch.setattr("fracopt.classification.tuning.cuts.MAX_EXACT_STORED_ROWS", 1000)
    monkeypatch.setattr(score_bins, "BINS", 2**9)
    monkeypatch.setattr(score_bins, "HEAVY", 2**-7)
    monkeypatch.setattr(score_bins, "FEW_MIXED", 8)
    score, kappa, weights = (
        PROBA @ range(4) + shift,
        fo.Metric("cohen_kappa", weights="linear"),
        Y % 2 + 1,
    )
    exact = fo.tune_cuts(Y, score, kappa, sample_weight=weights)
    rule = fo.tune_cuts(store(Y), store(score), kappa, sample_weight=store(weights))
    assert rule.result.status is not fo.Status.OPTIMAL
    assert rule.score_before == pytest.approx(
        exact.score_before, abs=0.01 if shift == 1e6 else 1e-12
    )
    assert rule.score_after == pytest.approx(
        kappa.score(Y, rule.predict(score), sample_weight=weights)
    )
    assert rule.score_after > exact.score_after - 0.002


def test_weighted_counts_do_not_depend_on_the_number_of_threads(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 8 * 100)
    weights, points = np.random.default_rng(0).random(len(Y)), []
    for count in (1, 2, 7):
        monkeypatch.setattr(blocks, "thread_count", lambda count=count: count)
        points.append(fo.PluginOracle(PROBA, Y, weights).maximize(np.arange(8.0, 0, -1) ** 4).point)
    assert_array_equal(points[0], points[1])
    assert_array_equal(points[0], points[2])


def test_python_threads_and_joblib_workers_tune_side_by_side(monkeypatch):
    expected = [predictions(case) for case in CASES.values()]
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 8 * 2000)
    with ThreadPoolExecutor(6) as executor:
        threaded = list(executor.map(predictions, CASES.values()))
    rules = Parallel(n_jobs=2)(delayed(fo.tune)(**case) for case in CASES.values())
    for index, case in enumerate(CASES.values()):
        assert_array_equal(threaded[index], expected[index])
        assert_array_equal(rules[index].predict(case["proba"]), expected[index])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_tune_after_its_parent():
    script = """
import multiprocessing, fracopt as fo
y, proba = fo.datasets.make_probabilities(600_000)
score = fo.tune(y, proba).score_after
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply(fo.tune, (y, proba)).score_after == score
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=300).returncode == 0


@pytest.fixture(scope="class")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


class TestCluster:
    def test_only_counts_return_from_the_workers(self, client, monkeypatch):
        case, sizes = CASES["recalibrated"], []
        compute = sys.modules["dask"].compute

        def measured(*tasks):
            results = compute(*tasks)
            sizes.extend(getattr(result, "nbytes", 0) for result in results)
            return results

        monkeypatch.setattr("dask.compute", measured)
        proba = da.from_array(case["proba"], (1500, 4)).persist()
        rule = fo.tune(case["y"], proba)
        assert 0 < max(sizes) < 1000
        assert_array_equal(rule.predict(proba).compute(), predictions(case))

    @pytest.mark.parametrize("case", [CASES["plain"], CASES["weights"]], ids=["plain", "weights"])
    def test_a_worker_lost_part_way_changes_nothing(self, client, monkeypatch, case):
        expected, passes, count, killed = predictions(case), itertools.count(), Sample.count, []
        client.wait_for_workers(2)

        def count_and_kill(self, rules):
            if next(passes) == 1:
                holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
                killed.append(client.run(os.getpid, workers=[holder])[holder])
                os.kill(killed[0], 9)
            return count(self, rules)

        monkeypatch.setattr(Sample, "count", count_and_kill)
        lazy = {**case, "proba": da.from_array(case["proba"], (1500, 4)).persist()}
        assert_array_equal(predictions(lazy), expected)
        assert killed[0] not in client.run(os.getpid).values()
