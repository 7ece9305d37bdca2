"""What the benchmarks share: reading the data sets, timing, and printing Markdown tables."""

import os
import platform
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import fracopt as fo


def npz_files(folder: Path) -> list[Path]:
    paths = sorted(folder.glob("*.npz"))
    if not paths:
        raise SystemExit(f"{folder} holds no .npz files. See docs/benchmarks/index.md to get them.")
    return paths


def data_sets(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield the name, features and class indices of each ``.npz`` file in `folder`."""
    for path in npz_files(folder):
        with np.load(path) as archive:
            labels = np.unique(archive["y"], return_inverse=True)[1]
            yield path.stem, archive["X"].astype(np.float64), labels


def timed(function: Callable[[], Any], repeats: int = 1) -> tuple[Any, float]:
    """Return the function's result and its least time in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return result, min(times)


def cpu_timed(function: Callable[[], Any]) -> tuple[Any, float]:
    """Return the function's result and its processor time in seconds."""
    start = time.process_time()
    return function(), time.process_time() - start


def warm_up() -> None:
    """Load the compiled passes, which small inputs would start without."""
    y, proba = fo.datasets.make_probabilities(2**19)
    weighted = proba / np.bincount(y)
    for each in (proba, weighted / weighted.sum(axis=1, keepdims=True)):
        fo.tune(y, each)
        fo.tune(y, each.astype(np.float32))
    fo.tune(None, proba)


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, row by row as they arrive; floats get three decimals."""
    print("\n| " + " | ".join(header) + " |\n|" + " --- |" * len(header))
    for row in rows:
        cells = [f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row]
        print("| " + " | ".join(cells) + " |", flush=True)
    print()


def print_machine() -> None:
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
