"""From a kernel to machine code for one kind of card. This is slow to import.

CUDA 12.6's compiler writes portable assembly (PTX), which the linker that came with PyTorch turns
into code for the card. A linker reads what any older compiler wrote, and nothing from a newer one.
So the one compiler serves PyTorch's builds for CUDA 12 and 13 alike.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from cuda.bindings import nvjitlink
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda
from numba.cuda.extending import overload

from cidet.transforms.kernels.disk_cache import Kernel
from cidet.transforms.kernels.lanes import register_compiled
from cidet.transforms.kernels.primitives import Array, Real, atomic_add, highest_bit, lowest_bit

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 needs it; NumPy 2.5 dropped it

_NEWEST_PTX = (7, 5)  # CUDA 13's oldest card. Kernels use no instruction that came later.


@overload(atomic_add, strict=False, jit_options={"forceinline": True})
def _atomic_add(array: Array, index: Any, value: Real) -> Kernel:
    def add(array: Array, index: Any, value: Real) -> None:
        cuda.atomic.add(array, index, value)

    return add


@overload(lowest_bit, strict=False, jit_options={"forceinline": True})
def _lowest_bit(bits: np.uint64) -> Callable[..., np.uint64]:
    return lambda bits: np.uint64(cuda.ffs(bits)) - np.uint64(1)


@overload(highest_bit, strict=False, jit_options={"forceinline": True})
def _highest_bit(bits: np.uint64) -> Callable[..., np.uint64]:
    return lambda bits: np.uint64(63) - np.uint64(cuda.clz(bits))


def compile_cubin(
    kernel: Kernel, scratch: int, examples: Sequence[Any], capability: tuple[int, int], name: str
) -> bytes:
    """The function `name(points, rows, lanes, *arguments)`, for arguments typed like `examples`."""
    register_compiled()
    real = numba.from_dtype(examples[0].dtype)

    def thread(points: int, rows: int, lanes: int, arrays: tuple[Any, ...]) -> None:
        point = cuda.grid(1)
        if point < points:
            clip, row, lane = point // (rows * lanes), point // lanes % rows, point % lanes
            if scratch:
                kernel(clip, row, lane, cuda.local.array(scratch, real), *arrays)
            else:
                kernel(clip, row, lane, *arrays)

    signature = (numba.int64,) * 3 + (numba.typeof(tuple(examples)),)
    ptx, _ = cuda.compile_ptx(thread, signature, cc=min(capability, _NEWEST_PTX), device=False)
    [(entry, parameters)] = re.findall(r"\.entry (\S+?)\(([^)]*)\)", ptx)
    # Numba does not promise the layout that `cuda.py` sends arrays in.
    expected = 3 + sum(5 + 2 * e.ndim if isinstance(e, np.ndarray) else 1 for e in examples)
    assert parameters.count(".param") == expected
    code = ObjectCode.from_ptx(ptx.replace(entry, name).encode())
    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    return bytes(Linker(code, options=options).link("cubin").code)


def versions() -> str:
    """Of the compiler and the linker that are really in use."""
    ptx, _ = cuda.compile_ptx(lambda: None, (), cc=_NEWEST_PTX)
    [release] = re.findall(r"release ([\d.]+)", ptx)
    return "NVVM {}, nvJitLink {}.{}".format(release, *nvjitlink.version())
