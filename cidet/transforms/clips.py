"""Differentiable operations on padded batches that respect each clip's own length."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.kernels import (
    LANES,
    Array,
    Lane,
    Operation,
    compiled,
    full_like,
    launch,
    load_within,
    store_within,
    to_float64,
    whole_lanes,
)

_ENERGY_ROW = 128 * LANES  # samples


def delay(signal: Tensor, lengths: Tensor, samples: int, width: int) -> Tensor:
    """Each clip's own samples, moved right by `samples`, in `width` columns of zeros."""
    return _Delay.apply(signal, lengths, samples, width)


def without_padding(signal: Tensor, lengths: Tensor) -> Tensor:
    return delay(signal, lengths, 0, signal.shape[1])


def energy(signal: Tensor) -> Tensor:
    """Sum of squares over time, in float64 so that trailing zeros do not change the rounding."""
    return _Energy.apply(signal)


def gain_between(energy_now: Tensor, energy_wanted: Tensor) -> Tensor:
    """The amplitude gain from one energy to another; 0, with finite gradients, for silence."""
    sounds = (energy_now > 0) & (energy_wanted > 0)
    return (energy_wanted.where(sounds, 1) / energy_now.where(sounds, 1)).sqrt() * sounds


def set_level(signal: Tensor, lengths: Tensor, rms_dbfs: float) -> Tensor:
    """Scale zero-padded clips to an RMS level, in place if no gradient needs them as they are.

    Silence stays silent.
    """
    return _SetLevel.apply(signal, lengths, 10 ** (rms_dbfs / 20))


class _Delay(Operation):
    @staticmethod
    def forward(ctx: Any, signal: Tensor, lengths: Tensor, samples: int, width: int) -> Tensor:
        ctx.save_for_backward(lengths)
        ctx.samples, ctx.signal_width = samples, signal.shape[1]
        moved = signal.new_empty(len(signal), width)
        grid = len(signal), 1, whole_lanes(width)
        launch(_copy_delayed, grid, signal.contiguous(), lengths.contiguous(), samples, moved)
        return moved

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (lengths,) = ctx.saved_tensors
        return delay(gradient, lengths + ctx.samples, -ctx.samples, ctx.signal_width), *[None] * 3


class _Energy(Operation):
    @staticmethod
    def forward(ctx: Any, signal: Tensor) -> Tensor:
        ctx.save_for_backward(signal)
        grid = len(signal), -(-signal.shape[1] // _ENERGY_ROW), LANES
        sums = signal.new_empty(grid, dtype=torch.float64)
        launch(_sum_squares, grid, signal.contiguous(), sums)
        return sums.sum(dim=(1, 2))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (signal,) = ctx.saved_tensors
        # In float64, since the gradient of a faint signal's energy overflows float32.
        return (signal * (2 * gradient[:, None])).to(signal.dtype)


class _SetLevel(Operation):
    @staticmethod
    def forward(ctx: Any, signal: Tensor, lengths: Tensor, rms: float) -> Tensor:
        total = energy(signal)[:, None]
        gain = (lengths[:, None] / total).sqrt_().mul_(rms).nan_to_num_(0, 0).to(signal.dtype)
        ctx.save_for_backward(signal, total, gain)
        return signal * gain if ctx.needs_input_grad[0] else signal.mul_(gain)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        """A change along the signal itself is scaled away again."""
        signal, total, gain = ctx.saved_tensors
        along = ((gradient * signal).sum(dim=1, keepdim=True) / total).where(total > 0, 0)
        return gradient.addcmul(signal, along.to(signal.dtype), value=-1).mul_(gain), None, None


@compiled
def _sum_squares(clip: int, row: int, lane: Lane, signal: Array, sums: Array) -> None:
    total, width = full_like(sums[clip, row, lane], 0), signal.shape[1]
    for start in range(row * _ENERGY_ROW, min((row + 1) * _ENERGY_ROW, width), LANES):
        value = to_float64(load_within(signal, clip, lane + start, width))
        total += value * value
    sums[clip, row, lane] = total


@compiled
def _copy_delayed(
    clip: int, _: int, column: Lane, signal: Array, lengths: Array, samples: int, moved: Array
) -> None:
    value = load_within(signal, clip, column + -samples, min(lengths[clip], signal.shape[1]))
    store_within(moved, clip, column, moved.shape[1], value)
