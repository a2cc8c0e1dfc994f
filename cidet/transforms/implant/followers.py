"""The first-order recurrences over (batch, time) from which gain controls are made.

A run of samples turns a state y into max(decay * y + added, end). Each lane has a short segment of
a clip: a first pass sums it up in that form, and a second follows it from the state that the
summaries before it give.
"""

from enum import IntEnum
from math import ceil, log
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.kernels import (
    LANES,
    Array,
    Lane,
    Operation,
    Real,
    compiled,
    exp2,
    full_like,
    launch,
    log2,
    where,
)
from cidet.transforms.table import Table

_SEGMENT_SAMPLES = 120
_ZERO, _ONE = np.float32(0), np.float32(1)
_LN_2, _THIRD, _SIXTH = np.float32(log(2)), np.float32(1 / 3), np.float32(1 / 6)


class Shape(IntEnum):
    """What a follower takes of its input x, and what it gives of its state y."""

    SMOOTH = 0  # x; y
    HIGHPASS = 1  # x; x - y
    LEVEL = 2  # x²; log2(max(y, limit))
    # These two rise to their input at once.
    LIMITER = 3  # |x|, of which it mixes none in; 1 / max(y, 1)
    COMPRESSOR = 4  # a level; the gain that compresses it 3 to 1 above 0, and ends it at `limit`


_SMOOTH, _HIGHPASS, _LEVEL, _LIMITER, _COMPRESSOR = map(int, Shape)


def whole_segments(samples: int) -> int:
    """The next width that a follower can take."""
    return -(-samples // (LANES * _SEGMENT_SAMPLES)) * LANES * _SEGMENT_SAMPLES


class Follower:
    """y becomes decay * y + (1 - decay) * what it takes of `scale` times the signal.

    It remembers for so many time constants. The losing side of a `max` passes no gradient.
    """

    def __init__(
        self,
        shape: Shape,
        decay: float,
        start: float = 0.0,
        scale: float = 1.0,
        limit: float = 0.0,
        time_constants: int = 25,
    ) -> None:
        self.shape, self.start = int(shape), start
        self.memory = ceil(time_constants / -log(decay) / _SEGMENT_SAMPLES)  # in segments
        intake = 0 if shape == Shape.LIMITER else 1 - decay
        self.constants = Table([decay, intake, scale, limit, decay**_SEGMENT_SAMPLES])

    def __call__(self, signal: Tensor, may_overwrite: bool = False) -> Tensor:
        """Overwriting, where no gradient needs the signal, keeps the work in a CPU's cache."""
        segments = signal.contiguous().view(len(signal), -1, _SEGMENT_SAMPLES)
        return _Follow.apply(segments, self, may_overwrite and not signal.requires_grad).view(
            signal.shape
        )


class _Follow(Operation):
    @staticmethod
    def forward(ctx: Any, signal: Tensor, follower: Follower, overwrites: bool) -> Tensor:
        (clips, segments, _), memory = signal.shape, follower.memory
        summaries = signal.new_zeros(clips, 2, memory + segments)
        summaries[..., memory - 1] = follower.start
        ctx.grid, ctx.sizes = (clips, 1, segments), (follower.shape, memory)
        output = signal if overwrites else torch.empty_like(signal)
        tensors = signal, follower.constants.like(signal), summaries
        for is_summing in (1, 0):
            launch(_follow, ctx.grid, *tensors, *ctx.sizes, is_summing, output)
        ctx.save_for_backward(*tensors)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        signal, _, summaries = ctx.saved_tensors
        tensors = gradient.contiguous(), torch.zeros_like(summaries), torch.empty_like(signal)
        for is_summing in (1, 0):
            inputs = *ctx.saved_tensors, *ctx.sizes, is_summing
            launch(_follow_back, ctx.grid, *inputs, *tensors, scratch=2 * _SEGMENT_SAMPLES)
        return tensors[-1], None, None


@compiled
def _taken(shape: int, value: Real) -> tuple[Real, Real]:
    """And its slope."""
    if shape == _LEVEL:
        return value * value, value + value
    one = full_like(value, 1)
    if shape == _LIMITER:
        return abs(value), where(value < _ZERO, -_ONE, where(value > _ZERO, one, _ZERO))
    return value, one


@compiled
def _given(shape: int, value: Real, state: Real, limit: float) -> tuple[Real, Real]:
    """And its slope in the state."""
    if shape == _HIGHPASS:
        return value - state, full_like(state, -1)
    if shape == _LEVEL:
        power = max(state, limit)
        return log2(power), where(state > limit, _ONE / (power * _LN_2), _ZERO)
    if shape == _LIMITER:
        gain = _ONE / max(state, _ONE)
        return gain, where(state > _ONE, _ZERO - gain * gain, _ZERO)
    if shape == _COMPRESSOR:
        gain = exp2(max(state, _ZERO) * -_THIRD - max(state - limit, _ZERO) * _SIXTH)
        slope = where(state > limit, gain * -(_THIRD + _SIXTH), gain * -_THIRD)
        return gain, where(state > _ZERO, slope * _LN_2, _ZERO)
    return state, full_like(state, 1)


@compiled
def _first_state(
    clip: int, segment: Lane, summaries: Array, shape: int, memory: int, decay: float
) -> Real:
    state = full_like(summaries[clip, 0, segment], 0)
    for earlier in range(memory):
        state = state * decay + summaries[clip, 0, segment + earlier]
        if shape >= _LIMITER:
            state = max(state, summaries[clip, 1, segment + earlier])
    return state


@compiled
def _follow(
    clip: int,
    _: int,
    segment: Lane,
    signal: Array,
    constants: Array,
    summaries: Array,
    shape: int,
    memory: int,
    is_summing: int,
    output: Array,
) -> None:
    """`summaries` holds what was added and the end, from `memory` segments before the first."""
    assert signal.shape[2] == output.shape[2] == _SEGMENT_SAMPLES  # tells the compiler the stride
    decay, intake, scale, limit = constants[0], constants[1], constants[2], constants[3]
    added = _first_state(clip, segment, summaries, shape, 0 if is_summing else memory, constants[4])
    state = _taken(shape, signal[clip, segment, 0] * scale)[0] if is_summing else added
    for step in range(_SEGMENT_SAMPLES):
        value = signal[clip, segment, step] * scale
        taken = _taken(shape, value)[0]
        state = taken * intake + state * decay
        if shape >= _LIMITER:
            state = max(state, taken)
        if is_summing:
            added = taken * intake + added * decay
        else:
            output[clip, segment, step] = _given(shape, value, state, limit)[0]
    if is_summing:
        summaries[clip, 0, segment + memory], summaries[clip, 1, segment + memory] = added, state


@compiled
def _follow_back(
    clip: int,
    _: int,
    segment: Lane,
    replayed: Array,
    signal: Array,
    constants: Array,
    summaries: Array,
    shape: int,
    memory: int,
    is_summing: int,
    gradient: Array,
    returning: Array,
    result: Array,
) -> None:
    """`returning` holds the gradient that arises in each segment, and the share that it passes."""
    assert signal.shape[2] == gradient.shape[2] == result.shape[2] == _SEGMENT_SAMPLES
    decay, intake, scale, limit = constants[0], constants[1], constants[2], constants[3]
    state = _first_state(clip, segment, summaries, shape, memory, constants[4])
    for step in range(_SEGMENT_SAMPLES):
        value = signal[clip, segment, step] * scale
        taken = _taken(shape, value)[0]
        mixed = taken * intake + state * decay
        state = max(mixed, taken) if shape >= _LIMITER else mixed
        replayed[2 * step], replayed[2 * step + 1] = value, mixed
    by_state, passed = full_like(state, 0), full_like(state, 1)
    for later in range(0 if is_summing else memory, 0, -1):
        by_state *= returning[clip, 1, segment + later]
        by_state += returning[clip, 0, segment + later]
    for step in range(_SEGMENT_SAMPLES - 1, -1, -1):
        value, mixed = replayed[2 * step], replayed[2 * step + 1]
        taken, slope = _taken(shape, value)
        jumps = (taken if shape >= _LIMITER else mixed) > mixed
        by_output = gradient[clip, segment, step]
        by_state += by_output * _given(shape, value, where(jumps, taken, mixed), limit)[1]
        if not is_summing:
            by_value = where(jumps, by_state, by_state * intake) * slope
            by_value += by_output * (_ONE if shape == _HIGHPASS else _ZERO)
            result[clip, segment, step] = by_value * scale
        by_state, passed = (
            where(jumps, _ZERO, by_state * decay),
            where(jumps, _ZERO, passed * decay),
        )
    if is_summing:
        returning[clip, 0, segment], returning[clip, 1, segment] = by_state, passed
