"""From a kernel to machine code for this CPU. This is slow to import."""

import re
from collections.abc import Sequence
from itertools import count
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from cidet.transforms.kernels.disk_cache import Kernel
from cidet.transforms.kernels.lanes import lanes_from, register_compiled, stack_scratch
from cidet.transforms.kernels.primitives import LANES


def compile_object(kernel: Kernel, has_lanes: bool, scratch: int, examples: Sequence[Any]) -> bytes:
    """The name of the function `loop(slots, start, stop)`, a zero byte, and its object file."""
    register_compiled()
    unpacked = _reader(numba.typeof((0, 0, tuple(examples))))

    def loop(slots: Any, start: int, stop: int) -> None:
        rows, lanes, arrays = unpacked(slots)
        clip, row = start // rows, start % rows
        for _ in range(start, stop):
            for first in range(0, lanes, LANES):
                lane = lanes_from(first) if has_lanes else 0
                if scratch:
                    kernel(clip, row, lane, stack_scratch(scratch, arrays[0], lane), *arrays)
                else:
                    kernel(clip, row, lane, *arrays)
            clip, row = (clip, row + 1) if row + 1 < rows else (clip + 1, 0)

    signature = types.CPointer(types.int64), types.int64, types.int64
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    [built] = numba.njit(signature, fastmath={"contract"}, **options)(loop).overloads.values()
    # The next process will not have Numba's runtime.
    assert not re.search(r"(?m)^declare .*@(numba|NRT|_?Py)", built.library.get_llvm_str())
    *_, (code, _) = built.library.serialize_using_object_code()
    return b"\0".join([built.fndesc.llvm_func_name.encode(), code])


def _reader(layout: types.BaseTuple) -> Any:
    """Reads numbers from one slot each, and arrays from their address and shape."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        slots = (cgutils.gep(builder, values[0], n) for n in count())

        def read(kind: types.Type) -> ir.Value:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, list(map(read, kind)))
            if not isinstance(kind, types.Array):
                slot = builder.bitcast(next(slots), context.get_data_type(kind).as_pointer())
                return context.unpack_value(builder, kind, slot)
            array = context.make_array(kind)(context, builder)
            address = builder.inttoptr(read(types.int64), array.data.type)
            shape = [read(types.int64) for _ in range(kind.ndim)]
            strides = [cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
            for size in reversed(shape):
                strides.insert(0, builder.mul(strides[0], size))
            populate_array(array, address, shape, strides[1:], strides[-1], meminfo=None)
            return array._getvalue()

        return read(layout)

    return intrinsic(lambda _, slots: (layout(slots), generate))
