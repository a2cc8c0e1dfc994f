"""Runs one launch on both the GPU and the CPU, and judges whether they agree.

The two round differently, which now and then flips a threshold or the choice of a peak. So a few
values may differ by any amount. Where more do, the CPU runs again on input changed in its last
bit, which shows how many values rounding alone can move.
"""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cidet.transforms.kernels.arguments import Arguments, Grid
from cidet.transforms.kernels.cpu import run_on_cpu
from cidet.transforms.kernels.disk_cache import Kernel, kernel_name

log = logging.getLogger(__name__)

_TOLERANCE = 1e-3  # of a value's size plus the typical size in its tensor
_MOST_DIFFERING_SHARE = 0.005
_MARGIN_OVER_ROUNDING = 4
_MOST_TELLING_SHARE = 0.1
_CHUNK_VALUES = 2**22  # bounds the memory for temporaries
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


@dataclass(frozen=True)
class Agreement:
    kernel: Kernel
    written: int  # values that the CPU changed
    differing: int
    error: float  # the largest root-mean-square difference in a tensor, relative to its values
    is_wrong: bool
    is_telling: bool  # silence, or input with NaN, says little about a kernel

    def __str__(self) -> str:
        return f"{self.differing:,} of {self.written:,} values differ"


def compare_with_cpu(
    kernel: Kernel, grid: Grid, arguments: Arguments, scratch: int, run_on_gpu: Callable[[], None]
) -> Agreement:
    """`run_on_gpu` works on `arguments` themselves, and the CPU on copies."""
    given = _copied_to_cpu(arguments)
    expected = _copied_to_cpu(given)
    run_on_cpu(kernel, grid, expected, scratch)
    run_on_gpu()
    references = list(map(_Reference, _flat_tensors(given), _flat_tensors(expected)))
    differing, errors = np.array(list(map(_Reference.gap, references, _flat_tensors(arguments)))).T
    written = np.array([each.written for each in references])

    allowed = _MOST_DIFFERING_SHARE * written
    if (differing > allowed).any():
        for values in _flat_tensors(given):
            _nudge(values)
        run_on_cpu(kernel, grid, given, scratch)
        moved = list(map(_Reference.moved_in, references, _flat_tensors(given)))
        allowed += _MARGIN_OVER_ROUNDING * np.array(moved)
    agrees = bool((differing <= allowed).all())
    # The devices' `min` and `max` treat NaN differently.
    has_nan_input = any(not each.written and each.values.isnan().any() for each in references)
    if has_nan_input and not agrees:
        log.warning("%s got NaN, so it could not be compared with the CPU.", kernel_name(kernel))
    is_clear = (differing <= _MOST_TELLING_SHARE * written).all()
    return Agreement(
        kernel,
        int(written.sum()),
        int(differing.sum()),
        float(errors.max()),
        is_wrong=not agrees and not has_nan_input,
        is_telling=bool(agrees and is_clear and any(each.typical for each in references)),
    )


class _Reference:
    """One tensor after the CPU's run. Where that wrote nothing, it may hold any old bits."""

    def __init__(self, given: Tensor, values: Tensor) -> None:
        self.values = values
        self.is_written = (given != values) & ~(given.isnan() & values.isnan())
        self.written = int(self.is_written.count_nonzero())
        energy = sum(_energy(chunk[mask]) for chunk, mask in _chunks(values, self.is_written))
        self.typical = math.sqrt(energy / max(self.written, 1))

    def gap(self, found: Tensor) -> tuple[int, float]:
        """How many values differ, and the root-mean-square difference over the typical size."""
        differing, energy = 0, 0.0
        tolerance = _TOLERANCE * self.values.is_floating_point()
        for actual, expected in _chunks(found, self.values):
            is_close = actual.isclose(expected, tolerance, tolerance * self.typical, equal_nan=True)
            differing += len(actual) - int(is_close.count_nonzero())
            energy += _energy(actual.double() - expected.double())
        return differing, math.sqrt(energy / max(self.written, 1)) / (self.typical or 1)

    def moved_in(self, nudged: Tensor) -> int:
        return self.gap(nudged.where(self.is_written, self.values))[0]


def _copied_to_cpu(arguments: Arguments) -> Arguments:
    """A tensor that is given twice stays one tensor."""
    copies: dict[tuple[int, int], Tensor] = {}

    def copied(tensor: Tensor) -> Tensor:
        if (place := (tensor.data_ptr(), tensor.nbytes)) not in copies:
            copies[place] = tensor.detach().to("cpu", copy=True).view(-1)
        return copies[place].view(tensor.shape) if tensor.numel() else tensor.detach().cpu()

    return tuple(copied(each) if isinstance(each, Tensor) else each for each in arguments)


def _flat_tensors(arguments: Arguments) -> list[Tensor]:
    """PyTorch has few operations for unsigned integers, so those are read as signed."""
    flat = [each.detach().view(-1) for each in arguments if isinstance(each, Tensor)]
    return [each.view(_SIGNED.get(each.dtype, each.dtype)) for each in flat]


def _chunks(*tensors: Tensor) -> Iterator[list[Tensor]]:
    for chunks in zip(*(each.split(_CHUNK_VALUES) for each in tensors), strict=True):
        yield [chunk.cpu() for chunk in chunks]


def _energy(values: Tensor) -> float:
    return float(values.double().nan_to_num(0, 0, 0).square().sum())


def _nudge(values: Tensor) -> None:
    """Half of them, and towards zero, so that an index worked out from one stays in range."""
    if values.is_floating_point():
        is_chosen = torch.from_numpy(
            np.random.default_rng(0).integers(2, size=len(values), dtype=bool)
        )
        values.copy_(
            values.nextafter(values.new_zeros(())).where(is_chosen & values.isfinite(), values)
        )
