"""When the compiled kernel is loaded, or compiled: once proofs without it have cost as much."""

import threading
from dataclasses import dataclass
from importlib import import_module

from fracopt.core import clock

#: About what it takes to import numba and load the kernel from its cache, and to compile it.
LOAD_SECONDS, COMPILE_SECONDS = 0.7, 12.0
#: Under a time limit, the cache is loaded only if so many seconds are left.
SPARE_SECONDS = 5.0

_LOADING = threading.Lock()  # while one thread loads, the others go on with HiGHS


@dataclass
class Loader:
    """One process's record. It counts work, and not time, so that a program repeats its results."""

    loaded: bool = False
    uncached: bool = False  # whether the cache was tried in vain
    work: float = 0.0  # that proofs did on HiGHS, though the kernel could have taken them

    def ready(self) -> bool:
        """Say whether a proof can use the kernel, after loading or compiling it if that is due."""
        if self.loaded or self.work < LOAD_SECONDS or _LOADING.locked():
            return self.loaded
        timer = clock.current()
        unlimited = timer.time_limit == timer.work_limit == float("inf")
        if unlimited and self.work >= COMPILE_SECONDS:
            self.load(may_compile=True)
        elif not self.uncached and clock.seconds_left() >= SPARE_SECONDS:
            self.load(may_compile=False)
        return self.loaded

    def load(self, *, may_compile: bool) -> None:
        with _LOADING:
            entries = import_module("fracopt.solvers.tree.kernel.entries")
            self.loaded = entries.load(may_compile=may_compile)
            self.uncached = not self.loaded


LOADER = Loader()


def compile_proofs() -> None:
    """Make proofs use their compiled kernel from now on, and compile it if it is not cached.

    Compiling takes 10 to 15 seconds, once for each installation. After that this call takes about
    a second. Without it, a process loads or compiles the kernel only when its proofs have taken
    long enough to repay that.

    The kernel serves sums of affine ratios on a small `Polytope`, `Simplex` or `ConvexHull`, and
    cvxpy problems of that form, with or without integer variables.
    """
    LOADER.load(may_compile=True)
    if not LOADER.loaded:
        raise RuntimeError("Nothing can be compiled while NUMBA_DISABLE_JIT is set.")
