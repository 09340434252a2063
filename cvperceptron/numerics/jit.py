"""Compilation of kernels. This is the only module that imports Numba or uses its internals.

From Python 3.14, Numba compiles a complex product or quotient as a call that recovers infinities
from NaN, as CPython does. That call is not inlined, and prevents vectorisation of the enclosing
loop. Kernels therefore use a compiler pipeline with the textbook formulas. Other functions in the
process keep Numba's default arithmetic.
"""

import hashlib
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any, cast, overload
from unittest.mock import patch

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.compiler import Compiler
from numba.core.cpu import CPUContext
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Signature
from numba.extending import intrinsic, register_jitable

type FastMath = bool | frozenset[str]

CONTRACT = frozenset({"contract"})
"""Fast-math flags that allow fused multiply-add only."""
REASSOCIATE = frozenset({"contract", "reassoc", "nsz"})
"""Fast-math flags that also allow vectorised sums. NaN and infinity still propagate."""


def _divide_complex(numerator: complex, denominator: complex) -> complex:
    """Return the quotient by Smith's algorithm, which avoids overflow in |denominator|²."""
    a, b, c, d = numerator.real, numerator.imag, denominator.real, denominator.imag
    if abs(c) < abs(d):
        a, b, c, d = b, -a, d, -c
    ratio = d / c
    scale = c + d * ratio
    return complex((a + b * ratio) / scale, (b - a * ratio) / scale)


class _KernelContext(CPUContext):
    """Numba's code generator, with complex arithmetic that does not recover infinities."""

    def cast(
        self, builder: ir.IRBuilder, val: ir.Value, fromty: types.Type, toty: types.Type
    ) -> ir.Value:
        """Convert a value, and mark a real one that becomes complex so that products skip zeros."""
        result = super().cast(builder, val, fromty, toty)
        if isinstance(toty, types.Complex) and isinstance(fromty, types.Float | types.Integer):
            result.is_real = True
        return result

    def compile_internal(
        self,
        builder: ir.IRBuilder,
        impl: FunctionType,
        sig: Signature,
        args: Sequence[ir.Value],
        locals: dict[str, types.Type] | None = None,
    ) -> ir.Value:
        """Emit one of Numba's subroutines, replacing its complex product and quotient."""
        if impl.__name__ not in ("complex_mul", "complex_div"):
            return super().compile_internal(builder, impl, sig, args, locals)
        (a, b), (c, d) = ([builder.extract_value(arg, i) for i in (0, 1)] for arg in args)
        left_is_real, right_is_real = (hasattr(arg, "is_real") for arg in args)
        multiply = builder.fmul
        if right_is_real:
            operation = multiply if impl.__name__ == "complex_mul" else builder.fdiv
            parts = operation(a, c), operation(b, c)
        elif impl.__name__ == "complex_div":
            return super().compile_internal(builder, _divide_complex, sig, args)
        elif left_is_real:
            parts = multiply(a, c), multiply(a, d)
        else:
            parts = (
                builder.fsub(multiply(a, c), multiply(b, d)),
                builder.fadd(multiply(a, d), multiply(b, c)),
            )
        return cgutils.make_anonymous_struct(builder, parts)


@cache
def _announce_compilation() -> None:
    """Tell the user of a terminal, once per process, why this call is slow."""
    if sys.stderr and sys.stderr.isatty():
        print("Compiling numerical kernels. Later runs load them from a cache.", file=sys.stderr)


class _KernelCompiler(Compiler):
    """Numba's pipeline, with `_KernelContext` as its code generator."""

    def __init__(self, *args: object) -> None:
        _announce_compilation()
        super().__init__(*args)
        # The base class has made a copy of the global context, so only this function is affected.
        self.state.targetctx.__class__ = _KernelContext


@cache
def _hash_dependencies(module_name: str) -> bytes:
    """Return a digest of a module's source and of the package modules that it imports from."""
    pending, visited = [module_name, __name__], set()
    while pending:
        visited.add(name := pending.pop())
        for value in vars(sys.modules[name]).values():
            origin = value.__name__ if isinstance(value, type(sys)) else None
            if isinstance(value, Dispatcher) or hasattr(value, "is_subroutine"):
                origin = value.__module__
            if origin and origin.startswith("cvperceptron.") and origin not in visited:
                pending.append(origin)
    paths = (Path(str(sys.modules[name].__file__)) for name in sorted(visited))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


class _KernelCache(FunctionCache):
    """A disk cache that is also invalidated when a called kernel changes in another file."""

    def _index_key(self, sig: Signature, codegen: object) -> tuple[object, ...]:
        return *super()._index_key(sig, codegen), _hash_dependencies(self._py_func.__module__)


def _enable_cache(dispatcher: Dispatcher, cache_type: type[FunctionCache] = FunctionCache) -> None:
    """Cache compiled code on disk, or only in memory if no cache directory is writable."""
    with suppress(RuntimeError):
        vars(dispatcher)["_cache"] = cache_type(dispatcher.py_func)


def allow_missing_cache() -> AbstractContextManager[object]:
    """Return a context in which a library's `cache=True` works without a writable directory."""
    return patch.object(Dispatcher, "enable_caching", _enable_cache)


def _get_options(fastmath: FastMath) -> dict[str, Any]:
    """Return the options that kernels and subroutines share."""
    flags = fastmath if isinstance(fastmath, bool) else set(fastmath)
    return {"pipeline_class": _KernelCompiler, "error_model": "numpy", "fastmath": flags}


@overload
def compile_kernel[F: Callable[..., object]](function: F, /) -> F: ...
@overload
def compile_kernel[F: Callable[..., object]](
    *, fastmath: FastMath = ..., allocates: bool = ...
) -> Callable[[F], F]: ...
def compile_kernel(
    function: Callable[..., object] | None = None,
    /,
    *,
    fastmath: FastMath = CONTRACT,
    allocates: bool = True,
) -> Callable[..., object]:
    """Compile a function on its first call. It releases the GIL, and is cached if possible.

    Args:
        function: The function, if the decorator is used without arguments.
        fastmath: LLVM's fast-math flags; True enables all of them, and False none.
        allocates: False for a kernel that creates no array. It then omits reference counting,
            which is a third of the time of a small shot.

    Returns:
        The kernel, or a decorator if `function` is omitted.
    """
    if function is None:
        return partial(compile_kernel, fastmath=fastmath, allocates=allocates)
    # Without an explicit `_nrt`, a kernel inherits the setting of its caller.
    options: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, "_nrt": allocates}
    dispatcher = numba.njit(function, **_get_options(fastmath) | options)
    _enable_cache(dispatcher, _KernelCache)
    return dispatcher


def compile_subroutine[F: Callable[..., object]](function: F) -> F:
    """Let kernels call `function`, which stays plain Python for other callers.

    It has no Python wrapper and no cache entry, so it compiles faster than a kernel.

    Returns:
        `function` itself.
    """
    vars(function)["is_subroutine"] = True
    return register_jitable(**_get_options(CONTRACT))(function)


TILE_ROWS, TILE_COLUMNS = 3, 8
"""The shape of a tile of `multiply_tile`, which fills 12 of the 16 registers of AVX2."""

_VECTOR = ir.VectorType(ir.DoubleType(), 2 * TILE_COLUMNS)
_BROADCAST_MASK = ir.VectorType(ir.IntType(32), 2 * TILE_COLUMNS)(None)


def _emit_tile_product(
    context: CPUContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> None:
    """Emit the LLVM code of `multiply_tile`."""
    _, row_count, depth, _, _, first_row, first_column = args
    matrix, source, target = 0, 3, 4

    def get_pointer(argument: int, row: ir.Value, column: ir.Value) -> ir.Value:
        array_type = signature.args[argument]
        array = context.make_array(array_type)(context, builder, args[argument])
        return cgutils.get_item_pointer(context, builder, array_type, array, [row, column])

    def get_vector_pointer(argument: int, row: ir.Value) -> ir.Value:
        return builder.bitcast(get_pointer(argument, row, first_column), _VECTOR.as_pointer())

    # An index past the last row is replaced by `first_row`, which is then computed again.
    rows = [builder.add(first_row, first_row.type(i)) for i in range(TILE_ROWS)]
    rows = [builder.select(builder.icmp_signed("<", i, row_count), i, first_row) for i in rows]
    sums = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in rows]
    with cgutils.for_range(builder, depth) as loop:
        values = builder.load(get_vector_pointer(source, loop.index), align=8)
        for row, total in zip(rows, sums, strict=True):
            factor = builder.load(get_pointer(matrix, row, loop.index))
            vector = builder.insert_element(_VECTOR(None), factor, first_row.type(0))
            factors = builder.shuffle_vector(vector, vector, _BROADCAST_MASK)
            term = builder.fmul(factors, values, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
    for row, total in zip(rows, sums, strict=True):
        builder.store(builder.load(total), get_vector_pointer(target, row), align=8)


def _get_tile_signature(
    typing_context: object,
    matrix: types.Type,
    row_count: types.Type,
    depth: types.Type,
    source: types.Type,
    target: types.Type,
    first_row: types.Type,
    first_column: types.Type,
) -> tuple[Signature, Callable[..., None]]:
    """Return the signature and the code generator of `multiply_tile`."""
    real, amplitudes, index = types.float64[:, ::1], types.complex128[:, ::1], types.intp
    return types.void(real, index, index, amplitudes, amplitudes, index, index), _emit_tile_product


multiply_tile = cast(Callable[..., None], intrinsic(_get_tile_signature))
"""`multiply_tile(matrix, row_count, depth, source, target, first_row, first_column)`, in kernels.

It writes one tile of the real `matrix[:row_count, :depth]` times the complex `source[:depth]` into
`target`. The arrays are contiguous. Rows from `row_count` on are not written, but every column of
the tile must exist.

Gates multiply thousands of matrices of about ten rows, where BLAS spends longer packing them than
multiplying, and Numba's loops do not keep a tile in vector registers.
"""


def _emit_row_loop(
    context: CPUContext,
    builder: ir.IRBuilder,
    signature: Signature,
    args: Sequence[ir.Value],
    *,
    is_overlap: bool,
) -> None:
    """Emit the LLVM code of `scale_row` or `add_row_overlap`."""
    count, factor, *operands = args
    pointers = [
        builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])
        for array_type, array, offset in zip(
            signature.args[2::2], operands[::2], operands[1::2], strict=True
        )
    ]

    def shuffle_lanes(vector: ir.Value, indices: Sequence[int]) -> ir.Value:
        mask = ir.VectorType(ir.IntType(32), len(indices))(list(indices))
        return builder.shuffle_vector(vector, vector, mask)

    def emit_loop(start: ir.Value, stop: ir.Value, width: int) -> None:
        vector_type, lanes = ir.VectorType(ir.DoubleType(), 2 * width), range(2 * width)
        add, multiply = (partial(op, flags=["contract"]) for op in (builder.fadd, builder.fmul))
        signs = vector_type([1.0, -1.0] * width if is_overlap else [-1.0, 1.0] * width)
        pair = ir.VectorType(ir.DoubleType(), 2)(None)
        for part in (0, 1):
            pair = builder.insert_element(
                pair, builder.extract_value(factor, part), count.type(part)
            )
        real, imag = (shuffle_lanes(pair, [part] * 2 * width) for part in (0, 1))
        with cgutils.for_range_slice(builder, start, stop, count.type(width)) as (index, _):
            *sources, target = (
                builder.bitcast(builder.gep(pointer, [index]), vector_type.as_pointer())
                for pointer in pointers
            )
            values = builder.load(sources[-1], align=8)
            swapped = shuffle_lanes(values, [lane ^ 1 for lane in lanes])
            if is_overlap:
                bra = builder.load(sources[0], align=8)
                direct = multiply(shuffle_lanes(bra, [lane & ~1 for lane in lanes]), values)
                crossed = multiply(shuffle_lanes(bra, [lane | 1 for lane in lanes]), swapped)
                product = add(direct, multiply(crossed, signs))
                result = add(builder.load(target, align=8), multiply(real, product))
            else:
                result = add(multiply(real, values), multiply(multiply(imag, signs), swapped))
            builder.store(result, target, align=8)

    vectorized_count = builder.and_(count, count.type(-4))
    emit_loop(count.type(0), vectorized_count, 4)
    emit_loop(vectorized_count, count, 1)


_ROW = types.complex128[:, ::1], types.intp


def _get_scale_signature(
    typing_context: object,
    count: types.Type,
    factor: types.Type,
    source: types.Type,
    source_offset: types.Type,
    target: types.Type,
    target_offset: types.Type,
) -> tuple[Signature, Callable[..., None]]:
    """Return the signature and the code generator of `scale_row`."""
    signature = types.void(types.intp, types.complex128, *_ROW * 2)
    return signature, partial(_emit_row_loop, is_overlap=False)


def _get_overlap_signature(
    typing_context: object,
    count: types.Type,
    factor: types.Type,
    bras: types.Type,
    bra_offset: types.Type,
    kets: types.Type,
    ket_offset: types.Type,
    sums: types.Type,
    sum_offset: types.Type,
) -> tuple[Signature, Callable[..., None]]:
    """Return the signature and the code generator of `add_row_overlap`."""
    signature = types.void(types.intp, types.complex128, *_ROW * 3)
    return signature, partial(_emit_row_loop, is_overlap=True)


scale_row = cast(Callable[..., None], intrinsic(_get_scale_signature))
"""`scale_row(count, factor, source, source_offset, target, target_offset)`, in kernels.

It writes the complex `factor` times `count` consecutive elements of `source` to `target`, which may
be the same elements. Offsets are flat indices into contiguous complex matrices. LLVM's own
vectoriser separates real and imaginary parts first, which is several times slower.
"""

add_row_overlap = cast(Callable[..., None], intrinsic(_get_overlap_signature))
"""`add_row_overlap(count, factor, bras, bra_offset, kets, ket_offset, sums, sum_offset)`.

In kernels, it adds the real `factor` times conj(bras) kets to `sums`, elementwise for `count`
consecutive elements. Offsets are as in `scale_row`.
"""
