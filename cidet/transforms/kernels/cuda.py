"""Kernels on a GPU: one thread for each point of the grid, on PyTorch's current stream.

This talks to the driver itself, because Numba's launcher takes ten times as long on the host.
"""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cidet.errors import InputError
from cidet.io.files import short_digest
from cidet.transforms.kernels import driver
from cidet.transforms.kernels.arguments import Arguments, Grid, Kind, example, kinds_of, number_slot
from cidet.transforms.kernels.comparison import Agreement, compare_with_cpu
from cidet.transforms.kernels.disk_cache import (
    Kernel,
    build_name,
    built_once,
    cache_folder,
    kernel_name,
)

_MOST_BLOCK_THREADS = 64
_LEAST_BLOCKS = 128  # a card has about so many processors; a few threads should not share one
_MOST_MODES = 4

_builds: dict[tuple[Any, ...], "_Build"] = {}
_collectors: list[list[Agreement]] = []


def run_on_cuda(gpu: int, kernel: Kernel, grid: Grid, arguments: Arguments, scratch: int) -> None:
    kinds = kinds_of(arguments)
    # Small integers and empty tensors choose among a kernel's passes and branches, and each of
    # those must earn its own trust.
    modes = tuple(map(_mode, arguments))
    key = gpu, kernel, scratch, modes, *kinds
    if (build := _builds.get(key)) is None:
        build = _builds[key] = _Build(gpu, kernel, kinds, scratch, modes)
    if build.is_trusted and not _collectors:
        build.run(grid, arguments)
        return
    found = compare_with_cpu(kernel, grid, arguments, scratch, partial(build.run, grid, arguments))
    build.remember(found)
    if _collectors:
        _collectors[-1].append(found)
    elif found.is_wrong:
        raise InputError(
            f"On this {build.card}, the kernel {kernel_name(kernel)} gives other numbers than on "
            f"the CPU: {found}. To work on the CPU instead, add trainer.accelerator=cpu. "
            "Please report this fault, with the output of: cidet doctor"
        )


def _mode(argument: Tensor | float) -> int:
    if isinstance(argument, Tensor):
        return min(argument.numel(), 1)
    return min(max(argument, -1), _MOST_MODES) if type(argument) is int else 0


@contextmanager
def comparing_every_launch() -> Iterator[list[Agreement]]:
    """Trust no build, and collect the comparisons instead of stopping at a wrong one."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


class _Build:
    """A kernel's code for one list of argument types, loaded on one GPU."""

    def __init__(
        self, gpu: int, kernel: Kernel, kinds: list[Kind], scratch: int, modes: tuple[int, ...]
    ) -> None:
        self.card, self._gpu, self._context = driver.card(gpu), gpu, driver.primary_context(gpu)
        examples, capability = list(map(example, kinds)), self.card.capability
        name = build_name(kernel, scratch, kinds, capability, torch.version.cuda)

        def compile_anew() -> bytes:
            from cidet.transforms.kernels.cuda_compiler import compile_cubin

            return compile_cubin(kernel, scratch, examples, capability, name)

        driver.call("cuCtxPushCurrent", self._context)  # or Numba would open one on the first GPU
        try:
            code = built_once(kernel, f"{name}.cubin", compile_anew)
            module = driver.call("cuModuleLoadData", code)
            self._function = driver.call("cuModuleGetFunction", module, name.encode())
        finally:
            driver.call("cuCtxPopCurrent")

        self._layout = struct.Struct("=3q" + "".join(map(_slots, examples)))
        self._values = np.zeros(self._layout.size, np.uint8)
        self._pointers = self._values.ctypes.data + np.arange(0, self._layout.size, 8)
        self._first_pointer = self._pointers.ctypes.data
        self._lock = threading.Lock()  # for `_values`, which the driver copies during the call

        folder = cache_folder()
        digest = short_digest(code, repr((self.card, modes)))
        self._record = folder and folder / f"{name}.{digest}.agreed"
        self.is_trusted = self._record is not None and self._record.exists()

    def run(self, grid: Grid, arguments: Arguments) -> None:
        clips, rows, lanes = grid
        points = clips * rows * lanes
        values: list[Any] = [points, rows, lanes]
        for each in arguments:
            if isinstance(each, Tensor):
                size = each.element_size()
                values += each.numel(), size, each.data_ptr(), *each.shape
                for stride in each.stride():
                    values.append(stride * size)
            else:
                values.append(each)
        threads = min(_MOST_BLOCK_THREADS, 1 << (points // _LEAST_BLOCKS // 2).bit_length())
        shape = -(-points // threads), 1, 1, threads, 1, 1
        stream = torch._C._cuda_getCurrentRawStream(self._gpu)
        with self._lock:
            self._layout.pack_into(self._values.data, 0, *values)
            # This thread may have another GPU's context or, in a backward pass, none.
            driver.call("cuCtxPushCurrent", self._context)
            try:
                driver.call(
                    "cuLaunchKernel", self._function, *shape, 0, stream, self._first_pointer, 0
                )
            finally:
                driver.call("cuCtxPopCurrent")

    def remember(self, found: Agreement) -> None:
        if found.is_wrong or found.is_telling:
            self.is_trusted = not found.is_wrong
            with suppress(OSError):  # then the next command compares again
                if self._record and self.is_trusted:
                    self._record.touch()
                elif self._record:
                    self._record.unlink()


def _slots(value: Any) -> str:
    """To Numba an array is two unused pointers, size, item size, address, shape and strides."""
    return f"16x2qQ{2 * value.ndim}q" if isinstance(value, np.ndarray) else number_slot(value)
