"""The operations that make a scalar kernel run on 16 neighbouring positions at once.

On a CPU, a kernel's `lane` is a `LaneIndex`. Indexing an array with it gives `Lanes`, an LLVM
vector, and arithmetic follows from the types. Unlike automatic vectorisation this also works
on recurrences, and it rounds the same way at every position.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from cidet.transforms.kernels import primitives
from cidet.transforms.kernels.lane_types import LANES, Emitter, LaneIndex, Lanes

_FUSE = ("contract",)  # multiply-add may fuse; nothing is reordered

_Emit = Callable[[Emitter], ir.Value | None]
_Lowering = tuple[types.Type, _Emit] | None


def _lowers(*functions: Callable[..., Any]) -> Callable[[Callable[..., _Lowering]], None]:
    """Give `functions` a vector form: a rule maps argument types to a result type and emitter.

    Primitives fall back on their scalar body where the rule does not apply.
    """

    def register(rule: Callable[..., _Lowering], function: Callable[..., Any]) -> None:
        @intrinsic
        def instruction(_: Any, arguments: types.BaseTuple) -> Any:
            kinds = [types.unliteral(kind) for kind in arguments]
            lowering = rule(*kinds)
            assert lowering is not None
            result, emit = lowering

            def generate(context: Any, builder: ir.IRBuilder, _: Any, packed: Any) -> ir.Value:
                values = cgutils.unpack_tuple(builder, packed[0])
                return emit(Emitter(context, builder, kinds, values)) or context.get_dummy_value()

            return result(arguments), generate

        @overload(function, strict=False, jit_options={"forceinline": True})
        def choose(*kinds: types.Type) -> Callable[..., Any] | None:
            if any(map(_has_lanes, kinds)) and rule(*kinds):
                # Numba's operators cannot take *arguments.
                forwarders: dict[int, Callable[..., Any]] = {
                    2: lambda a, b: instruction((a, b)),
                    3: lambda a, b, c: instruction((a, b, c)),
                }
                return forwarders.get(len(kinds), lambda *arguments: instruction(arguments))
            return function if function.__module__ == primitives.__name__ else None

    def decorate(rule: Callable[..., _Lowering]) -> None:
        for function in functions:
            register(rule, function)

    return decorate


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


_binary([operator.add, operator.iadd], lambda b, x, y: b.fadd(x, y, flags=_FUSE))
_binary([operator.sub, operator.isub], lambda b, x, y: b.fsub(x, y, flags=_FUSE))
_binary([operator.mul, operator.imul], lambda b, x, y: b.fmul(x, y, flags=_FUSE))
_binary([operator.truediv], lambda b, x, y: b.fdiv(x, y))
_binary([operator.and_], lambda b, x, y: b.and_(x, y))
_binary([operator.or_], lambda b, x, y: b.or_(x, y))
_binary([max], lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
_binary([min], lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
_binary([operator.gt], lambda b, x, y: b.fcmp_ordered(">", x, y), compares=True)
_binary([operator.ge], lambda b, x, y: b.fcmp_ordered(">=", x, y), compares=True)
_binary([operator.lt], lambda b, x, y: b.fcmp_ordered("<", x, y), compares=True)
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


@_lowers(primitives.load_within)
def _load_within(array: types.Array, *position: types.Type) -> _Lowering:
    def emit(e: Emitter) -> ir.Value:
        zeros = e.context.get_value_type(Lanes(array.dtype))(None)
        return e.call("llvm.masked.load.{}.p0", array.dtype, zeros.type, *e.masked_access(), zeros)

    return Lanes(array.dtype), emit


@_lowers(primitives.store_within)
def _store_within(array: types.Array, *position_and_value: types.Type) -> _Lowering:
    def emit(e: Emitter) -> None:
        value = e.vector(4, array.dtype)
        e.call("llvm.masked.store.{}.p0", array.dtype, ir.VoidType(), value, *e.masked_access())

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
def stack_scratch(_: Any, size: types.IntegerLiteral, like: types.Array) -> Any:
    """Room on the stack for `size` values in each lane."""
    kind = Lanes(like.dtype)

    def generate(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        return cgutils.alloca_once(builder, context.get_value_type(kind), size.literal_value)

    return types.CPointer(kind)(size, like), generate
