"""Explicit SIMD vectors for kernels. LLVM maps them onto the registers of the host CPU.

Lanes are combined in a fixed order, so results never depend on alignment or on the optimizer. Arithmetic and comparison
operators work lane by lane, with a vector or a scalar on the right.
"""

import operator
import os
import tempfile
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import numpy as np
from llvmlite import binding, ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

from hpcfs.kernels.jit import BaseContext, Function, Signature, cgutils, check_span

CACHE_LINE = 64
"""The cache line size in bytes. A vector that crosses a cache line boundary is slower to load."""
SPILLED_BYTES = 1 << 27
HAS_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))
"""True on AVX-512 CPUs, whose register file is four times as large. It affects loop unrolling, never a result."""
TILE_SIZE = 16
"""Side length of the block that `store_transposed` copies."""

INT32, INT64 = ir.IntType(32), ir.IntType(64)

Intrinsic = tuple[Signature, Function]
"""The result of typing an intrinsic: its signature and its code generator."""


class Lanes(Protocol):
    """Type annotation for a SIMD vector in a kernel. Lists only the operators that annotated code uses."""

    def __add__(self, other: Self | float) -> Self: ...
    def __sub__(self, other: Self | float) -> Self: ...
    def __mul__(self, other: Self | float) -> Self: ...
    def __and__(self, other: Self | int) -> Self: ...
    def __xor__(self, other: Self | int) -> Self: ...
    def __rshift__(self, other: Self | int) -> Self: ...


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return a zeroed array of `shape` and `dtype` that is aligned to a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def allocate_bytes(shape: tuple[int, ...]) -> np.ndarray:
    """Return aligned zero bytes of `shape`. From SPILLED_BYTES on, map a temporary file that can be paged out."""
    if (size := int(np.prod(shape))) < SPILLED_BYTES:
        return allocate_aligned(shape, np.uint8)
    try:
        with tempfile.TemporaryFile() as file:
            if hasattr(os, "posix_fallocate"):  # a full disk then raises OSError instead of SIGBUS
                os.posix_fallocate(file.fileno(), 0, size)
            return np.asarray(np.memmap(file, np.uint8, "w+", shape=shape))
    except OSError as error:
        message = f"{error.strerror} for a temporary file of {size / 2**20:,.0f} MiB; set TMPDIR to another directory"
        raise OSError(error.errno, message, tempfile.tempdir) from None


class Vector(types.Type):
    """The Numba type of a SIMD vector."""

    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _shuffle_lanes(builder: IRBuilder, value: Value, lanes: Sequence[int]) -> Value:
    order = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
    return builder.shuffle_vector(value, value, order)


def _broadcast_scalar(
    context: BaseContext, builder: IRBuilder, value: Value, value_type: types.Type, vector: Vector
) -> Value:
    if isinstance(value_type, Vector):
        return value
    undefined = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, value_type, vector.dtype)
    return _shuffle_lanes(builder, builder.insert_element(undefined, scalar, INT32(0)), [0] * vector.lanes)


def _emit_address(
    context: BaseContext, builder: IRBuilder, array_type: types.Array, array: Value, offset: Value, vector: Vector
) -> Value:
    fields = context.make_array(array_type)(context, builder, array)
    check_span(context, builder, offset, vector.lanes, fields.nitems)
    return builder.bitcast(builder.gep(fields.data, [offset]), context.get_value_type(vector).as_pointer())


def _call_llvm_intrinsic(builder: IRBuilder, name: str, *values: Value) -> Value:
    ir_type = values[0].type
    signature = ir.FunctionType(ir_type, [ir_type] * len(values))
    full_name = f"llvm.{name}.v{ir_type.count}{ir_type.element.intrinsic_name}"
    function = builder.module.globals.get(full_name) or ir.Function(builder.module, signature, full_name)
    return builder.call(function, values)


@intrinsic(prefer_literal=True)
def load(_: object, array: types.Array, offset: types.Integer, lanes: types.Integer) -> Intrinsic | None:
    """Return `lanes` values of the contiguous `array`, starting at the flat index `offset`."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def emit_ir(context: BaseContext, builder: IRBuilder, signature: Signature, args: Sequence[Value]) -> Value:
        return builder.load(_emit_address(context, builder, array, args[0], args[1], vector), align=1)

    return vector(array, types.intp, lanes), emit_ir


@intrinsic
def store(_: object, array: types.Array, offset: types.Integer, vector: Vector) -> Intrinsic | None:
    """Write `vector` to the contiguous `array`, starting at the flat index `offset`."""
    if array.dtype != vector.dtype:
        return None

    def emit_ir(context: BaseContext, builder: IRBuilder, signature: Signature, args: Sequence[Value]) -> Value:
        builder.store(args[2], _emit_address(context, builder, array, args[0], args[1], vector), align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, vector), emit_ir


@intrinsic
def store_transposed(
    _: object, dst: types.Array, dst_offset: types.Integer, src: types.Array, src_offset: types.Integer
) -> Intrinsic:
    """Copy a row-major square block from flat index `src_offset` of `src` to `dst_offset` of `dst`, transposed."""
    vector = Vector(src.dtype, TILE_SIZE)
    half = TILE_SIZE // 2
    interleavings = [[lane // 2 + start + lane % 2 * TILE_SIZE for lane in range(TILE_SIZE)] for start in (0, half)]

    def emit_ir(context: BaseContext, builder: IRBuilder, signature: Signature, args: Sequence[Value]) -> Value:
        def emit_addresses(array_type: types.Array, array: Value, start: Value) -> list[Value]:
            offsets = (builder.add(start, start.type(row * TILE_SIZE)) for row in range(TILE_SIZE))
            return [_emit_address(context, builder, array_type, array, offset, vector) for offset in offsets]

        rows = [builder.load(address, align=1) for address in emit_addresses(src, args[2], args[3])]
        orders = [ir.Constant(ir.VectorType(INT32, TILE_SIZE), order) for order in interleavings]
        for _ in range(half.bit_length()):  # log2(TILE_SIZE) interleavings of the halves transpose the block
            rows = [builder.shuffle_vector(rows[i], rows[i + half], order) for i in range(half) for order in orders]
        for row, address in zip(rows, emit_addresses(dst, args[0], args[1])):
            builder.store(row, address, align=1)
        return context.get_dummy_value()

    return types.none(dst, types.intp, src, types.intp), emit_ir


@intrinsic(prefer_literal=True)
def splat(_: object, value: types.Type, lanes: types.Integer) -> Intrinsic | None:
    """Return a vector with the scalar `value` in each of its `lanes`."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(types.unliteral(value), lanes.literal_value)
    return vector(value, lanes), lambda ctx, builder, _, args: _broadcast_scalar(ctx, builder, args[0], value, vector)


@intrinsic
def where(_: object, mask: Vector, if_true: Vector, if_false: types.Type) -> Intrinsic:
    """Return `if_true` in the lanes where `mask` is set, and `if_false` in the others."""

    def emit_ir(context: BaseContext, builder: IRBuilder, signature: Signature, args: Sequence[Value]) -> Value:
        return builder.select(args[0], args[1], _broadcast_scalar(context, builder, args[2], if_false, if_true))

    return if_true(mask, if_true, if_false), emit_ir


@intrinsic
def multiply_add(_: object, first: Vector, second: types.Type, addend: Vector) -> Intrinsic:
    """Return first * second + addend, fused where the CPU can."""

    def emit_ir(context: BaseContext, builder: IRBuilder, signature: Signature, args: Sequence[Value]) -> Value:
        factor = _broadcast_scalar(context, builder, args[1], second, first)
        return _call_llvm_intrinsic(builder, "fmuladd", args[0], factor, args[2])

    return first(first, second, addend), emit_ir


@intrinsic
def fabs(_: object, vector: Vector) -> Intrinsic:
    return vector(vector), lambda context, builder, signature, args: _call_llvm_intrinsic(builder, "fabs", args[0])


@intrinsic
def zero_extend(_: object, vector: Vector) -> Intrinsic:
    """Zero-extend the unsigned lanes of `vector` to 32 bits."""
    result = Vector(types.uint32, vector.lanes)
    return result(vector), lambda context, builder, _, args: builder.zext(args[0], context.get_value_type(result))


@intrinsic
def sign_extend(_: object, vector: Vector) -> Intrinsic:
    """Sign-extend the lanes of `vector` to 32 bits."""
    result = Vector(types.int32, vector.lanes)
    return result(vector), lambda context, builder, _, args: builder.sext(args[0], context.get_value_type(result))


@intrinsic
def multiply_add_bytes(_: object, unsigned: Vector, signed: Vector, addend: Vector) -> Intrinsic:
    """Return the 16 lanes of `addend` plus the products of 32 bytes, summed in pairs. Sums must fit in 16 bits."""

    def emit_ir(context: BaseContext, builder: IRBuilder, signature: Signature, args: Sequence[Value]) -> Value:
        if "+avx2" in context.codegen().magic_tuple()[2].split(","):  # LLVM does not derive this instruction
            function_type = ir.FunctionType(args[2].type, [args[0].type] * 2)
            function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.avx2.pmadd.ub.sw")
            return builder.add(args[2], builder.call(function, args[:2]))
        wide = ir.VectorType(ir.IntType(16), unsigned.lanes)
        products = builder.mul(builder.zext(args[0], wide), builder.sext(args[1], wide))
        halves = (_shuffle_lanes(builder, products, range(first, unsigned.lanes, 2)) for first in (0, 1))
        return builder.add(args[2], builder.add(*halves))

    return addend(unsigned, signed, addend), emit_ir


@intrinsic
def to_float(_: object, vector: Vector) -> Intrinsic:
    """Convert the integer lanes of `vector`, which must be below 2**31, to float32."""
    result = Vector(types.float32, vector.lanes)
    return result(vector), lambda context, builder, _, args: builder.sitofp(args[0], context.get_value_type(result))


@intrinsic
def to_bitmask(_: object, mask: Vector) -> Intrinsic:
    """Pack the Boolean lanes of `mask` into an integer, with lane 0 in the lowest bit."""

    packed = ir.IntType(mask.lanes)
    return types.int64(mask), lambda _, builder, __, args: builder.zext(builder.bitcast(args[0], packed), INT64)


@intrinsic
def find_first_set(_: object, word: types.Integer) -> Intrinsic:
    """Return the position of the lowest set bit of a 64-bit integer."""
    return types.int64(word), lambda context, builder, _, args: builder.cttz(args[0], ir.IntType(1)(0))


Emitter = Callable[[IRBuilder, Value, Value], Value]


def _register_operator(
    function: Function, float_emitter: Emitter | None, int_emitter: Emitter | None, is_comparison: bool = False
) -> None:
    def infer_type(left: types.Type, right: types.Type) -> Vector | None:
        if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
            return Vector(types.boolean, left.lanes) if is_comparison else left
        return None

    def emit_ir(context: BaseContext, builder: IRBuilder, signature: Signature, args: Sequence[Value]) -> Value:
        vector, right = signature.args
        emitter = float_emitter if isinstance(vector.dtype, types.Float) else int_emitter
        if emitter is None:
            raise TypeError(f"{vector} has no {function.__name__}")
        return emitter(builder, args[0], _broadcast_scalar(context, builder, args[1], right, vector))

    type_callable(function)(lambda context: infer_type)
    lower_builtin(function, Vector, Vector)(emit_ir)
    lower_builtin(function, Vector, types.Number)(emit_ir)


def _make_comparison(symbol: str) -> Emitter:
    return lambda builder, left, right: builder.fcmp_ordered(symbol, left, right)


def _make_selection(symbol: str) -> Emitter:
    return lambda builder, left, right: builder.select(builder.fcmp_ordered(symbol, left, right), left, right)


def _make_reduction(combine: Emitter) -> Function:
    def reduce_lanes(_: object, vector: Vector) -> Intrinsic:
        def emit_ir(context: BaseContext, builder: IRBuilder, _: Signature, args: Sequence[Value]) -> Value:
            value = args[0]
            while (count := value.type.count) > 1:
                halves = range(count // 2), range(count // 2, count)
                value = combine(builder, *(_shuffle_lanes(builder, value, half) for half in halves))
            return builder.extract_element(value, INT32(0))

        return vector.dtype(vector), emit_ir

    return intrinsic(reduce_lanes)


_register_operator(operator.add, IRBuilder.fadd, IRBuilder.add)
_register_operator(operator.sub, IRBuilder.fsub, IRBuilder.sub)
_register_operator(operator.mul, IRBuilder.fmul, IRBuilder.mul)
_register_operator(operator.truediv, IRBuilder.fdiv, None)
_register_operator(operator.and_, None, IRBuilder.and_)
_register_operator(operator.xor, None, IRBuilder.xor)
_register_operator(operator.rshift, None, IRBuilder.lshr)
_register_operator(operator.lt, _make_comparison("<"), None, is_comparison=True)
_register_operator(operator.gt, _make_comparison(">"), None, is_comparison=True)
_register_operator(operator.eq, _make_comparison("=="), None, is_comparison=True)
_register_operator(min, _make_selection("<"), None)
_register_operator(max, _make_selection(">"), None)

reduce_sum = _make_reduction(IRBuilder.fadd)
reduce_integer_sum = _make_reduction(IRBuilder.add)
reduce_max = _make_reduction(_make_selection(">"))
reduce_min = _make_reduction(_make_selection("<"))
