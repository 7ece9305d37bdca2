"""Time and memory of the oracle and of `tune` on large, long-tailed float32 data."""

import argparse
import multiprocessing
import resource
import tempfile
import tracemalloc
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import fracopt as fo
from benchmarks.common import print_machine, print_table, timed
from fracopt.classification.data.blocks import thread_count

SHAPES = [(10_000_000, 10), (1_000_000, 100), (100_000, 1000)]
#: Data is generated, and NumPy's pass is made, in blocks of this many cells.
BLOCK_CELLS = 2**20
#: The memory-mapped file is this many times the heap that its process may use.
FILE_OVER_HEAP, HEAP_BYTES, MAPPED_CLASSES = 4, 2**29, 100
PARTS = ("passes", "growth", "floor", "mapped")


def blocks(proba: np.ndarray) -> Iterator[slice]:
    rows = BLOCK_CELLS // proba.shape[1]
    return (slice(start, start + rows) for start in range(0, len(proba), rows))


def fill(proba: np.ndarray, class_weighted: bool = False) -> np.ndarray:
    """Write probabilities for classes whose shares fall as 1 / rank, and return the labels."""
    priors, y = 1 / np.arange(1, proba.shape[1] + 1), np.empty(len(proba), dtype=np.int64)
    for seed, rows in enumerate(blocks(proba)):
        y[rows], block = fo.datasets.make_probabilities(
            len(y[rows]), priors=priors, separation=2.0, random_state=seed
        )
        block = block / priors if class_weighted else block
        proba[rows] = block / block.sum(axis=1, keepdims=True)
    return y


def long_tailed(rows: int, n: int, class_weighted: bool = False) -> tuple[np.ndarray, np.ndarray]:
    proba = np.empty((rows, n), dtype=np.float32)
    return fill(proba, class_weighted), proba


def read(proba: np.ndarray) -> None:
    """The fastest read that NumPy offers, on as many threads as the oracle uses."""
    with ThreadPoolExecutor(thread_count()) as pool:
        list(pool.map(np.max, np.array_split(proba.ravel(), thread_count())))


def numpy_pass(proba: np.ndarray) -> None:
    a, b = np.random.default_rng(0).random((2, proba.shape[1]), dtype=np.float32)
    for rows in blocks(proba):
        (proba[rows] * a + b).argmax(axis=1)


def extra_memory(y: np.ndarray, proba: np.ndarray) -> float:
    """Return the peak of NumPy's and Python's allocations during `tune`, over the input's size."""
    tracemalloc.start()
    fo.tune(y, proba)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / proba.nbytes


def passes() -> None:
    calls, tunings = [], []
    for rows, n in SHAPES:
        for class_weighted in (False, True):
            y, proba = long_tailed(rows, n, class_weighted)
            shape, seconds = f"{rows:,} x {n:,}", timed(partial(fo.tune, y, proba), 3)[1]
            unit = timed(partial(numpy_pass, proba), 3)[1]
            model = "class-weighted" if class_weighted else "calibrated"
            tunings.append([shape, model, seconds, unit, seconds / unit, extra_memory(y, proba)])
        direction = np.concatenate([np.arange(1.0, n + 1), -np.random.default_rng(0).random(n) / n])
        call = timed(partial(fo.PluginOracle(proba, y).maximize, direction), 15)[1]
        one_read = timed(partial(read, proba), 15)[1]
        calls.append([shape, f"{1e3 * call:.1f}", f"{1e3 * one_read:.1f}", call / one_read])
    print_table(["rows x classes", "oracle call, ms", "one read, ms", "reads"], calls)
    header = ["rows x classes", "model", "tune, s", "NumPy pass, s", "passes", "memory over input"]
    print_table(header, tunings)


def growth() -> None:
    rows = []
    for name, shapes in {
        "rows": [(100_000, 100), (300_000, 100), (1_000_000, 100)],
        "classes": [(100_000, 100), (100_000, 300), (100_000, 1000)],
    }.items():
        times = [timed(partial(fo.tune, *long_tailed(*shape)), 5)[1] for shape in shapes]
        exponent = np.polyfit(np.log(np.prod(shapes, axis=1)), np.log(times), 1)[0]
        rows.append([name, *times, exponent])
    print_table(["growing", "100,000 x 100, s", "3 times, s", "10 times, s", "exponent"], rows)


def floor() -> None:
    y, proba = long_tailed(200_000, 30)
    free, unit = timed(partial(fo.tune, y, proba), 5)
    rows = [["none", free.score_after, unit, 1.0]]
    for label, level in (29, 0.8), (10, 0.6), (0, 0.95):
        least = fo.at_least("recall", level, label=label)
        rule, seconds = timed(partial(fo.tune, y, proba, constraints=[least]), 2)
        rows.append([least, rule.score_after, seconds, seconds / unit])
    print_table(["200,000 x 30, constraint", "macro-F", "tune, s", "over the free call"], rows)


def predict_from_file(folder: Path) -> tuple[np.ndarray, float]:
    """Tune and predict in a process whose heap is limited; Linux does not count the file."""
    fo.tune(*long_tailed(100_000, MAPPED_CLASSES))  # libraries load before the limit is set
    resource.setrlimit(resource.RLIMIT_DATA, (HEAP_BYTES, HEAP_BYTES))
    y, proba = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in ("y", "proba"))
    try:
        np.array(proba)
    except MemoryError:
        rule, seconds = timed(partial(fo.tune, y, proba))
        return rule.predict(proba), seconds
    raise SystemExit("This system does not enforce the heap limit.")


def mapped() -> None:
    import dask.array as da

    shape = (FILE_OVER_HEAP * HEAP_BYTES // (4 * MAPPED_CLASSES), MAPPED_CLASSES)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        on_disk = np.lib.format.open_memmap(folder / "proba.npy", "w+", np.float32, shape)
        y = fill(on_disk)
        np.save(folder / "y.npy", y)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            outcomes = {"memory-mapped": child.submit(predict_from_file, folder).result()}
        proba = np.array(on_disk)
    for name, array in {
        "in memory": proba,
        "Dask, threads": da.from_array(proba, (500_000, -1)),
    }.items():
        rule, seconds = timed(partial(fo.tune, y, array))
        outcomes[name] = np.asarray(rule.predict(array)), seconds
    print_table([f"{shape[0]:,} x {shape[1]}", "tune, s"], ([k, v[1]] for k, v in outcomes.items()))
    same = all(np.array_equal(p, outcomes["in memory"][0]) for p, _ in outcomes.values())
    sizes = f"{proba.nbytes / 2**30:.1f} GiB under a heap limit of {HEAP_BYTES / 2**30} GiB"
    print(f"{sizes} completes. All three predict alike: {same}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    chosen = parser.parse_args().parts
    print_machine()
    print(f"{thread_count()} threads")
    for name, part in zip(PARTS, (passes, growth, floor, mapped), strict=True):
        if name in chosen:
            part()


if __name__ == "__main__":
    main()
