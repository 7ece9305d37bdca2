"""The decorator through which fracopt compiles its inner loops."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast, overload

import numba

F = TypeVar("F", bound=Callable[..., Any])


@overload
def compiled(function: F, /, **options: Any) -> F: ...
@overload
def compiled(**options: Any) -> Callable[[F], F]: ...
def compiled(function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
    """Compile a function on its first call, with ``numba.njit``.

    The code releases the GIL and keeps IEEE arithmetic (no ``fastmath``). It is cached on disk
    if numba finds a writable folder, and compiled once per process otherwise.

    Parameters
    ----------
    function : callable, optional
        Leave it out to get a decorator with the given options.
    **options
        Passed to ``numba.njit``.

    Notes
    -----
    numba refreshes a cached function only when the file that defines it changes. Keep the
    compiled functions and the constants that it uses in that same file, or an edit to them
    will leave stale machine code in use.
    """
    if function is None:
        return partial(compiled, **options)
    options = {"nogil": True, **options}
    try:
        return cast(F, numba.njit(**{"cache": True, **options})(function))
    except RuntimeError:
        # numba's answer to having no writable folder. Any other cause is raised again below.
        return cast(F, numba.njit(**{**options, "cache": False})(function))
