"""Kernels on a CPU: 16 lanes at a time, with the rows shared among threads.

A build is plain machine code. Loading it needs no Numba, which takes half a second to start.
"""

import ctypes
import struct
from functools import cache, partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from cidet.transforms.kernels.arguments import Arguments, Grid, Kind, example, kinds_of, number_slot
from cidet.transforms.kernels.disk_cache import Kernel, build_name, built_once
from cidet.transforms.kernels.threads import run_together

# Numba's own convention: a status, from places for the result and an error, then the arguments.
_Loop = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64
)
_UNREAD = ctypes.pointer(ctypes.c_void_p())


def run_on_cpu(kernel: Kernel, grid: Grid, arguments: Arguments, scratch: int) -> None:
    clips, rows, lanes = grid
    build = _build(kernel, lanes > 1, scratch, *kinds_of(arguments))
    values: list[Any] = [rows, lanes]
    for each in arguments:
        if isinstance(each, Tensor):
            address = each.data_ptr()
            assert address or not each.numel()  # as on the meta device
            values += address, *each.shape
        else:
            values.append(each)
    slots, threads = build.layout.pack(*values), min(torch.get_num_threads(), clips * rows)
    if threads <= 1:
        build.run(slots, 0, clips * rows)
        return
    bounds = [clips * rows * thread // threads for thread in range(threads + 1)]
    run_together([partial(build.run, slots, *span) for span in pairwise(bounds)])


class _Build:
    """A kernel's code for one list of argument types, loaded into this process."""

    def __init__(self, kernel: Kernel, has_lanes: bool, scratch: int, *kinds: Kind) -> None:
        import llvmlite.binding as llvm

        def compile_anew() -> bytes:
            from cidet.transforms.kernels.cpu_compiler import compile_object

            return compile_object(kernel, has_lanes, scratch, list(map(example, kinds)))

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        host = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
        name = build_name(kernel, has_lanes, scratch, kinds, host)
        symbol, _, code = built_once(kernel, f"{name}.cpu", compile_anew).partition(b"\0")
        machine = llvm.Target.from_triple(host[0]).create_target_machine(jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._kernel, self._loop = kernel, _Loop(self._engine.get_function_address(symbol.decode()))
        slots = (f"Q{k[1]}q" if isinstance(k, tuple) else number_slot(example(k)) for k in kinds)
        self.layout = struct.Struct("=2q" + "".join(slots))

    def run(self, slots: bytes, start: int, stop: int) -> None:
        if self._loop(_UNREAD, _UNREAD, slots, start, stop) > 0:
            raise RuntimeError(f"The kernel {self._kernel.__name__} raised an exception.")


_build = cache(_Build)
