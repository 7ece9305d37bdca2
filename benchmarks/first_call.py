"""Time a whole new process that tunes once, and then a process's second call, beside xCOLUMNs."""

import compileall
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import fracopt as fo
from benchmarks.common import print_table, timed

READ = "import numpy as np; y, proba = np.load('y.npy'), np.load('proba.npy')\n"
SCRIPTS = {
    "fracopt": "import fracopt as fo; fo.tune(y, proba).predict(proba)",
    "xCOLUMNs": "from benchmarks.peers import xcolumns; xcolumns(y, proba)(proba)",
    "reading the data alone": "",
}
#: The second call gets other rows than the first, and its CPU time is printed.
SECOND_CALL = """
import time, fracopt as fo
from benchmarks.peers import xcolumns
for rows in (slice(0, None, 2), slice(1, None, 2)):
    labels, table, start = y[rows].copy(), proba[rows].copy(), time.process_time()
    {}(labels, table)
print(time.process_time() - start)
"""
SHAPES = [(2_000, 3), (3_000, 5), (5_000, 10)]


def run(script: str, folder: str) -> bytes:
    with tempfile.TemporaryDirectory() as cache:
        own = {"NUMBA_CACHE_DIR": cache, "PYTHONPATH": str(Path(__file__).parents[1])}
        command = [sys.executable, "-c", READ + script]
        return subprocess.check_output(command, cwd=folder, env=os.environ | own)


def save(folder: str, rows: int, classes: int) -> None:
    y, proba = fo.datasets.make_probabilities(rows, priors=1 / np.arange(1, classes + 1))
    np.save(Path(folder, "y.npy"), y)
    np.save(Path(folder, "proba.npy"), proba)


def second_calls(folder: str, rows: int, classes: int) -> list[object]:
    save(folder, 2 * rows, classes)
    scripts = [SECOND_CALL.format(tuner) for tuner in ("fo.tune", "xcolumns")]
    own, peer = np.min([[float(run(each, folder)) for each in scripts] for _ in range(3)], axis=0)
    return [f"{rows:,} x {classes}", f"{1e3 * own:.1f}", f"{1e3 * peer:.0f}", f"{peer / own:.0f}"]


def main() -> None:
    compileall.compile_dir(Path(fo.__file__).parent, quiet=1)  # as pip has done for the peer
    with tempfile.TemporaryDirectory() as folder:
        save(folder, 10_000, 10)
        times = {name: timed(partial(run, code, folder), 5)[1] for name, code in SCRIPTS.items()}
        rows = [[name, seconds, seconds / times["xCOLUMNs"]] for name, seconds in times.items()]
        print_table(["empty compiler cache", "seconds", "share of xCOLUMNs' time"], rows)
        header = ["second call", "fracopt, ms", "xCOLUMNs, ms", "times as fast"]
        print_table(header, (second_calls(folder, *shape) for shape in SHAPES))


if __name__ == "__main__":
    main()
