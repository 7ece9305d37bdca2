"""How the kernel's functions are compiled and cached, and its one vector operation."""

import hashlib
from collections.abc import Callable
from importlib import resources
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from fracopt.core.compiled import compiled

F = TypeVar("F", bound=Callable[..., Any])

#: Vectors are padded with zeros to a multiple of this length.
LANES = 8
#: Without reference counts, the code compiles and runs much faster.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _digest() -> str:
    files = sorted(resources.files(__package__).iterdir(), key=lambda file: file.name)
    source = b"".join(file.read_bytes() for file in files if file.name.endswith(".py"))
    return hashlib.sha256(source).hexdigest()[:16]


def inner(function: F) -> F:
    """Compile a function that only compiled code calls. It is cached as a part of its callers."""
    return cast(F, register_jitable(**_OPTIONS)(function))


def entry(function: F) -> F:
    """Compile a function that Python calls.

    numba would refresh its cache only when the function's own file changes. But it names the cache
    after the function, so a digest of all the kernel's files goes into that name.
    """
    function.__qualname__ += f"_{_digest()}"
    return compiled(function, **_OPTIONS)


def _add_scaled(typing_context: Any, target: Any, source: Any, factor: Any) -> Any:
    """Add ``factor * source`` to a padded vector, and return the sum of its new squares.

    On vectors as short as a tableau's, this is twice as fast as the loop that LLVM would make.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), LANES)
        into, added = (
            context.make_array(signature.args[k])(context, builder, arguments[k]) for k in (0, 1)
        )
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{LANES}f64"
        )
        factors = vector(None)
        for lane in range(LANES):
            factors = builder.insert_element(factors, arguments[2], cgutils.int32_t(lane))
        squares = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, builder.udiv(into.nitems, cgutils.intp_t(LANES))) as loop:
            here, there = (
                builder.gep(builder.bitcast(each.data, vector.as_pointer()), [loop.index])
                for each in (into, added)
            )
            old, step = builder.load(here, align=8), builder.load(there, align=8)
            new = builder.call(multiply_add, [factors, step, old])
            builder.store(new, here, align=8)
            builder.store(builder.call(multiply_add, [new, new, builder.load(squares)]), squares)
        total = builder.load(squares)
        sums = [builder.extract_element(total, cgutils.int32_t(lane)) for lane in range(LANES)]
        while len(sums) > 1:
            half = len(sums) // 2
            sums = list(map(builder.fadd, sums[:half], sums[half:]))
        return sums[0]

    return numba.float64(target, source, numba.float64), generate


add_scaled = intrinsic(_add_scaled)
