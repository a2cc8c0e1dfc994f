"""The operations that make a scalar kernel run on 16 neighbouring positions at once.

On a CPU, a kernel's `lane` is a `LaneIndex`. Indexing an array with it gives `Lanes`, an LLVM
vector, and arithmetic follows from the types. Unlike automatic vectorisation this also works
on recurrences, and it rounds the same way at every position.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import intrinsic, lower_builtin, overload, register_jitable

from cidet.transforms.kernels import primitives
from cidet.transforms.kernels.lane_types import FUSE, Emitter, LaneIndex, Lanes
from cidet.transforms.kernels.primitives import LANES

_INLINED = {"forceinline": True, "no_cfunc_wrapper": True}

_Emit = Callable[[Emitter], ir.Value | None]
_Lowering = tuple[types.Type, _Emit] | None


def register_compiled() -> None:
    """Tell Numba of the functions that were marked since the last call."""
    with global_compiler_lock:
        while primitives.unregistered:
            register_jitable(**_INLINED)(primitives.unregistered.pop())


def _lowers(*functions: Callable[..., Any]) -> Callable[[Callable[..., _Lowering]], None]:
    """Give `functions` a vector form: a rule maps argument types to a result type and emitter.

    Primitives keep their scalar body where there are no lanes. Numba's `overload` would do for
    both, but it runs the whole compiler for each operation and list of types.
    """

    def decorate(rule: Callable[..., _Lowering]) -> None:
        class Typing(AbstractTemplate):
            def generic(self, kinds: Any, _: Any) -> Any:
                lowering = any(map(_has_lanes, kinds)) and rule(*kinds)
                return lowering[0](*map(types.unliteral, kinds)) if lowering else None

            def get_impl_key(self, _: Any) -> Any:
                return rule

        @lower_builtin(rule, types.VarArg(types.Any))
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            lowering, emitter = (
                rule(*signature.args),
                Emitter(context, builder, signature.args, values),
            )
            assert lowering is not None
            return lowering[1](emitter) or context.get_dummy_value()

        for function in functions:
            infer_global(function)(Typing)
            if function.__module__ == primitives.__name__:
                _keep_scalar_body(function)

    return decorate


def _keep_scalar_body(primitive: Callable[..., Any]) -> None:
    @overload(primitive, strict=False, jit_options=_INLINED)
    def choose(*kinds: types.Type) -> Callable[..., Any] | None:
        return None if any(map(_has_lanes, kinds)) else primitive


def _has_lanes(kind: types.Type) -> bool:
    parts = kind if isinstance(kind, types.BaseTuple) else [kind]
    return any(isinstance(part, Lanes | LaneIndex) for part in parts)


def _dtype(*kinds: types.Type) -> types.Type | None:
    return next((kind.dtype for kind in kinds if isinstance(kind, Lanes)), None)


def _binary(
    functions: list[Callable[..., Any]], emit: Callable[..., ir.Value], compares: bool = False
) -> None:
    @_lowers(*functions)
    def rule(left: types.Type, right: types.Type) -> _Lowering:
        if (dtype := _dtype(left, right)) is None:
            return None
        result = Lanes(types.boolean if compares else dtype)
        return result, lambda e: emit(e.builder, e.vector(0, dtype), e.vector(1, dtype))


_binary([operator.add, operator.iadd], lambda b, x, y: b.fadd(x, y, flags=FUSE))
_binary([operator.sub, operator.isub], lambda b, x, y: b.fsub(x, y, flags=FUSE))
_binary([operator.mul, operator.imul], lambda b, x, y: b.fmul(x, y, flags=FUSE))
_binary([operator.truediv], lambda b, x, y: b.fdiv(x, y))
_binary([operator.and_], lambda b, x, y: b.and_(x, y))
_binary([operator.or_], lambda b, x, y: b.or_(x, y))
_binary([max], lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
_binary([min], lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
_binary([operator.gt], lambda b, x, y: b.fcmp_ordered(">", x, y), compares=True)
_binary([operator.ge], lambda b, x, y: b.fcmp_ordered(">=", x, y), compares=True)
_binary([operator.lt], lambda b, x, y: b.fcmp_ordered("<", x, y), compares=True)
_binary([operator.le], lambda b, x, y: b.fcmp_ordered("<=", x, y), compares=True)
_binary([operator.eq], lambda b, x, y: b.fcmp_ordered("==", x, y), compares=True)


@_lowers(abs)
def _absolute(value: Lanes) -> _Lowering:
    return value, lambda e: e.call("llvm.fabs.{}", value.dtype, e.values[0].type, e.values[0])


@_lowers(operator.add)
def _offset(index: types.Type, offset: types.Type) -> _Lowering:
    if not isinstance(index, LaneIndex):
        return None
    return index, lambda e: e.builder.add(e.integer(0), e.integer(1))


@_lowers(operator.floordiv)
def _group(index: LaneIndex, size: types.Type) -> _Lowering:
    """`lane // LANES` is one integer, since a launch starts its lanes at multiples of LANES."""
    return types.intp, lambda e: e.builder.sdiv(e.integer(0), e.integer(1))


@_lowers(operator.getitem)
def _load(array: types.Type, index: types.Type) -> _Lowering:
    return (Lanes(array.dtype), Emitter.load) if isinstance(array, types.Array) else None


@_lowers(operator.setitem)
def _store(array: types.Type, index: types.Type, value: types.Type) -> _Lowering:
    if not isinstance(array, types.Array):
        return None
    return types.none, lambda e: e.store(e.vector(2, array.dtype))


@_lowers(primitives.where)
def _where(condition: Lanes, if_true: types.Type, if_false: types.Type) -> _Lowering:
    dtype = _dtype(if_true, if_false)
    return Lanes(dtype), lambda e: e.builder.select(
        e.values[0], e.vector(1, dtype), e.vector(2, dtype)
    )


@_lowers(primitives.full_like)
def _full_like(example: Lanes, value: types.Type) -> _Lowering:
    return example, lambda e: e.vector(1, example.dtype)


@_lowers(primitives.to_float64)
def _to_float64(value: Lanes) -> _Lowering:
    wide = ir.VectorType(ir.DoubleType(), LANES)
    return Lanes(types.float64), lambda e: e.builder.fpext(e.values[0], wide)


@_lowers(primitives.floor)
def _floor(value: Lanes) -> _Lowering:
    return value, lambda e: e.call("llvm.floor.{}", value.dtype, e.values[0].type, e.values[0])


@_lowers(primitives.sqrt)
def _sqrt(value: Lanes) -> _Lowering:
    return value, lambda e: e.call("llvm.sqrt.{}", value.dtype, e.values[0].type, e.values[0])


@overload(primitives.lowest_bit, target="cpu", strict=False, jit_options=_INLINED)
def _lowest_bit(bits: types.Integer) -> Callable[..., Any]:
    return lambda bits: trailing_zeros(bits)


@overload(primitives.highest_bit, target="cpu", strict=False, jit_options=_INLINED)
def _highest_bit(bits: types.Integer) -> Callable[..., Any]:
    return lambda bits: np.uint64(63) - leading_zeros(bits)


@_lowers(primitives.log2)
def _log2(value: Lanes) -> _Lowering:
    """The exponent, plus the series of 2 artanh((m - 1) / (m + 1)) for a mantissa m near 1."""
    size, real = value.dtype.bitwidth, np.finfo(value.dtype.name)
    series = [2 / math.log(2) / (2 * n + 1) for n in range(5 * size // 32)]
    least = int(np.sqrt(real.dtype.type(0.5)).view(f"i{size // 8}"))

    def emit(e: Emitter) -> ir.Value:
        b, x = e.builder, e.values[0]
        bits = b.bitcast(x, ir.VectorType(ir.IntType(size), LANES))
        shift, one = e.constant(bits, real.nmant), e.constant(x, 1)
        exponent = b.ashr(b.sub(bits, e.constant(bits, least)), shift)
        mantissa = b.bitcast(b.sub(bits, b.shl(exponent, shift)), x.type)
        ratio = b.fdiv(b.fsub(mantissa, one), b.fadd(mantissa, one))
        fraction = b.fmul(ratio, e.polynomial(b.fmul(ratio, ratio), series), flags=FUSE)
        return b.fadd(fraction, b.sitofp(exponent, x.type), flags=FUSE)

    return value, emit


@_lowers(primitives.exp2)
def _exp2(value: Lanes) -> _Lowering:
    """Taylor's series from the nearest whole number, which is then added to the exponent."""
    size, real = value.dtype.bitwidth, np.finfo(value.dtype.name)
    series = [math.log(2) ** n / math.factorial(n) for n in range(2 + 6 * size // 32)]

    def emit(e: Emitter) -> ir.Value:
        b, x, integers = e.builder, e.values[0], ir.VectorType(ir.IntType(size), LANES)
        whole = e.call("llvm.rint.{}", value.dtype, x.type, x)
        bits = b.bitcast(e.polynomial(b.fsub(x, whole), series), integers)
        exponent = b.shl(b.fptosi(whole, integers), e.constant(bits, real.nmant))
        return b.bitcast(b.add(bits, exponent), x.type)

    return value, emit


@_lowers(primitives.look_up)
def _look_up(table: types.Array, position: Lanes) -> _Lowering:
    def emit(e: Emitter) -> ir.Value:
        b, int32 = e.builder, ir.IntType(32)
        whole = b.fptosi(e.values[1], ir.VectorType(int32, LANES))
        places = (b.sext(b.extract_element(whole, int32(n)), cgutils.intp_t) for n in range(LANES))
        return e.gather([e.pointer([place]) for place in places])

    return Lanes(table.dtype), emit


@_lowers(primitives.load_within)
def _load_within(array: types.Array, *position: types.Type) -> _Lowering:
    def emit(e: Emitter) -> ir.Value:
        zeros = e.context.get_value_type(Lanes(array.dtype))(None)
        return e.call("llvm.masked.load.{}.p0", array.dtype, zeros.type, *e.masked_access(), zeros)

    return Lanes(array.dtype), emit


@_lowers(primitives.store_within)
def _store_within(array: types.Array, *position_and_value: types.Type) -> _Lowering:
    def emit(e: Emitter) -> None:
        value, access = e.vector(4, array.dtype), e.masked_access()
        with e.builder.if_else(e.is_all_within(), likely=True) as (whole, masked):
            with whole:  # masks are slow on some CPUs
                e.builder.store(value, access[0], align=4)
            with masked:
                e.call("llvm.masked.store.{}.p0", array.dtype, ir.VoidType(), value, *access)

    return types.none, emit


@_lowers(primitives.add_to)
def _add_to(array: types.Array, index: types.BaseTuple, value: Lanes) -> _Lowering:
    def emit(e: Emitter) -> None:
        vector = e.values[2]
        if _has_lanes(index):
            e.store(e.builder.fadd(e.load(), vector))
            return
        pointer = e.pointer(e.index(1))
        name, start = "llvm.vector.reduce.fadd.{}", e.builder.load(pointer)
        total = e.call(name, array.dtype, start.type, start, vector, fastmath=("reassoc",))
        e.builder.store(total, pointer)

    return types.none, emit


@intrinsic
def lanes_from(_: Any, first: types.Integer) -> Any:
    return LaneIndex()(types.intp), lambda context, builder, signature, values: values[0]


@intrinsic(prefer_literal=True)
def stack_scratch(_: Any, size: types.IntegerLiteral, like: types.Array, lane: Any) -> Any:
    """Room on the stack for `size` values in each lane."""
    kind = Lanes(like.dtype) if _has_lanes(lane) else like.dtype

    def generate(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        return cgutils.alloca_once(builder, context.get_value_type(kind), size.literal_value)

    return types.CPointer(kind)(size, like, lane), generate
