"""Numba types for 16 neighbouring positions and their values, and the LLVM code behind them."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from cidet.transforms.kernels.primitives import LANES

FUSE = ("contract",)  # multiply-add may fuse; nothing is reordered

_INT32 = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


class LaneIndex(types.Type):
    """The positions first, first + 1, ..., stored as `first`."""

    def __init__(self) -> None:
        super().__init__("LaneIndex")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


@register_model(LaneIndex)
class _LaneIndexModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LaneIndex) -> None:
        super().__init__(manager, kind, cgutils.intp_t)


class Emitter:
    """Writes the vector instructions for one operation."""

    def __init__(self, context: Any, builder: ir.IRBuilder, kinds: Any, values: Any) -> None:
        self.context, self.builder, self.kinds, self.values = context, builder, kinds, values

    def splat(self, scalar: ir.Value) -> ir.Value:
        blank = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
        first = self.builder.insert_element(blank, scalar, _INT32(0))
        return self.builder.shuffle_vector(first, blank, ir.VectorType(_INT32, LANES)(None))

    def vector(self, argument: int, dtype: types.Type) -> ir.Value:
        """Scalars take the type of the lanes that they meet, as Python numbers do in NumPy."""
        kind, value = self.kinds[argument], self.values[argument]
        if kind == Lanes(dtype):
            return value
        return self.splat(self.context.cast(self.builder, value, kind, dtype))

    def constant(self, like: ir.Value, value: float) -> ir.Value:
        return like.type([value] * LANES)

    def polynomial(self, x: ir.Value, coefficients: list[float]) -> ir.Value:
        total = self.constant(x, coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            product = self.builder.fmul(total, x, flags=FUSE)
            total = self.builder.fadd(product, self.constant(x, coefficient), flags=FUSE)
        return total

    def integer(self, argument: int) -> ir.Value:
        return self._as_integer(self.kinds[argument], self.values[argument])

    def _as_integer(self, kind: types.Type, value: ir.Value) -> ir.Value:
        if isinstance(kind, LaneIndex):
            return value
        return self.context.cast(self.builder, value, kind, types.intp)

    def index(self, argument: int) -> list[ir.Value]:
        values = cgutils.unpack_tuple(self.builder, self.values[argument])
        return [self._as_integer(*pair) for pair in zip(self.kinds[argument], values, strict=True)]

    def _field(self, name: str) -> ir.Value:
        """Of the first argument, an array."""
        position = self.context.data_model_manager[self.kinds[0]].get_field_position(name)
        return self.builder.extract_value(self.values[0], position)

    def pointer(self, index: list[ir.Value]) -> ir.Value:
        """The address of one element of the first argument."""
        shape, strides = (
            cgutils.unpack_tuple(self.builder, self._field(name)) for name in ("shape", "strides")
        )
        if self.kinds[0].layout != "C":
            layout = self._field("data"), shape, strides, self.kinds[0].layout
            return cgutils.get_item_pointer2(self.context, self.builder, *layout, index)
        offset = index[0]
        for size, position in zip(shape[1:], index[1:], strict=True):
            offset = self.builder.add(self.builder.mul(offset, size), position)
        return self.builder.gep(self._field("data"), [offset])

    def lane_pointers(self) -> list[ir.Value]:
        """The address of every lane of `array[index]`, or just the first if they are adjacent."""
        index, axis = self.index(1), list(self.kinds[1]).index(LaneIndex())
        pointers = [self.pointer(index)]
        if axis < len(index) - 1:
            # From the shape, which a kernel can make a constant by asserting it.
            assert self.kinds[0].layout == "C"
            sizes = cgutils.unpack_tuple(self.builder, self._field("shape"))[axis + 1 :]
            step = reduce(self.builder.mul, sizes)
            while len(pointers) < LANES:
                pointers.append(self.builder.gep(pointers[-1], [step]))
        return pointers

    def as_vector_pointer(self, pointer: ir.Value) -> ir.Value:
        vector = self.context.get_value_type(Lanes(self.kinds[0].dtype))
        return self.builder.bitcast(pointer, vector.as_pointer())

    def load(self) -> ir.Value:
        pointers = self.lane_pointers()
        if len(pointers) == 1:
            return self.builder.load(self.as_vector_pointer(pointers[0]), align=4)
        return self.gather(pointers)

    def gather(self, pointers: list[ir.Value]) -> ir.Value:
        vector = self.context.get_value_type(Lanes(self.kinds[0].dtype))(ir.Undefined)
        for n, pointer in enumerate(pointers):
            vector = self.builder.insert_element(vector, self.builder.load(pointer), _INT32(n))
        return vector

    def store(self, vector: ir.Value) -> None:
        pointers = self.lane_pointers()
        if len(pointers) == 1:
            self.builder.store(vector, self.as_vector_pointer(pointers[0]), align=4)
            return
        for n, pointer in enumerate(pointers):
            self.builder.store(self.builder.extract_element(vector, _INT32(n)), pointer)

    def masked_access(self) -> list[ir.Value]:
        """Address, alignment and mask for the arguments (array, row, column, stop)."""
        steps = ir.VectorType(cgutils.intp_t, LANES)(list(range(LANES)))
        columns = self.builder.add(self.splat(self.integer(2)), steps)
        inside = self.builder.and_(
            self.builder.icmp_signed(">=", columns, columns.type(None)),
            self.builder.icmp_signed("<", columns, self.splat(self.integer(3))),
        )
        pointer = self.as_vector_pointer(self.pointer([self.integer(1), self.integer(2)]))
        return [pointer, _INT32(4), inside]

    def is_all_within(self) -> ir.Value:
        """For the same arguments: whether no lane is masked."""
        first, b = self.integer(2), self.builder
        end = b.add(first, first.type(LANES))
        return b.and_(
            b.icmp_signed(">=", first, first.type(0)), b.icmp_signed("<=", end, self.integer(3))
        )

    def call(
        self, name: str, dtype: types.Type, returns: ir.Type, *values: ir.Value, **flags: Any
    ) -> ir.Value:
        signature = ir.FunctionType(returns, [value.type for value in values])
        name = name.format(f"v{LANES}f{dtype.bitwidth}")
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, values, **flags)
