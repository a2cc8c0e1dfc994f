"""From envelopes and peaks to the current of every pulse."""

from math import log10
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.gmt.filterbank import CHANNELS
from cidet.transforms.gmt.steering import Peaks
from cidet.transforms.gmt.timing import CYCLE_SAMPLES, FRAMES_PER_10000_CYCLES, FRAMES_PER_PEAK
from cidet.transforms.kernels import (
    LANES,
    Array,
    Lane,
    Real,
    compiled,
    full_like,
    launch,
    to_float64,
    where,
)
from cidet.transforms.pieces import Relay
from cidet.transforms.table import Table

ELECTRODES = CHANNELS + 1
MAX_CURRENT_UA = 2048
SLOT_OF_CHANNEL = np.array([0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11])

_CYCLE_RATE_HZ = 1852
_DB_PER_LOG2 = 10 * log10(2)
_COMFORT_LEVEL_DB = 30 * _DB_PER_LOG2 - 12  # the envelope level that maps to the comfort current
_ZERO, _ONE, _MAX_UA = np.float32(0), np.float32(1), np.float32(MAX_CURRENT_UA)


def current_map(
    threshold_ua: NDArray[np.float64], comfort_ua: NDArray[np.float64], input_range_db: float
) -> NDArray[np.float64]:
    """(lower or upper electrode, slope or offset, channel), from the active electrodes' levels."""
    ua_per_db = (comfort_ua - threshold_ua) / input_range_db
    lines = np.stack([ua_per_db * _DB_PER_LOG2, comfort_ua - ua_per_db * _COMFORT_LEVEL_DB])
    return np.pad([lines[:, :-1], lines[:, 1:]], [(0, 0), (0, 0), (0, LANES + 1 - len(comfort_ua))])


class Stimulation(NamedTuple):
    currents_ua: Tensor  # (batch, cycles, lower or upper electrode, channel)
    carrier: Tensor  # (batch, cycles, channel)


def stimulate(
    envelope: Tensor, peaks: Peaks, maps: Tensor, cycles: int, relay: Relay
) -> tuple[Stimulation, Relay]:
    """`maps` stacks one `current_map` for all clips, or one for each."""
    depth = (peaks.frequency_hz * (2 / _CYCLE_RATE_HZ) - 1).clamp(0, 1)
    frequency_hz = peaks.frequency_hz.detach()
    currents_ua, carrier, phase = _Currents.apply(
        envelope, depth, frequency_hz, peaks.steering, maps, cycles, relay
    )
    return Stimulation(currents_ua, carrier), relay.passed_on(phase)


def _pulse_shapes() -> NDArray[np.float64]:
    """(lower or upper electrode, channel, electrode, sample): a negative then a positive phase."""
    shapes = np.zeros((2, LANES, ELECTRODES, CYCLE_SAMPLES))
    for channel, slot in enumerate(SLOT_OF_CHANNEL):
        for side in range(2):
            shapes[side, channel, channel + side, 2 * slot : 2 * slot + 2] = -1, 1
    return shapes


_PULSE_SHAPES = Table(_pulse_shapes())


def electrodogram(currents_ua: Tensor) -> Tensor:
    """(batch, active electrode, sample at the pulse rate). Simulating never builds this."""
    shapes = _PULSE_SHAPES.like(currents_ua)
    return torch.einsum("bisc,scet->beit", currents_ua, shapes).flatten(2)


class _Currents(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        envelope: Tensor,
        depth: Tensor,
        frequency_hz: Tensor,
        steering: Tensor,
        maps: Tensor,
        cycles: int,
        relay: Relay,
    ) -> tuple[Tensor, Tensor, Tensor]:
        batch = len(envelope)
        currents = envelope.new_empty(batch, cycles, 2, LANES)
        carrier = envelope.new_empty(batch, cycles, LANES)
        left = torch.zeros_like(relay.state)
        inputs = envelope, depth, frequency_hz, steering, maps, relay.state, *relay.steps
        launch(_fire, (batch, 1, LANES), *inputs, currents, carrier, left)
        ctx.save_for_backward(envelope, steering, maps, carrier)
        ctx.mark_non_differentiable(carrier, left)
        ctx.set_materialize_grads(False)
        return currents, carrier, left

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, *_: None) -> tuple[Tensor | None, ...]:
        envelope, steering = ctx.saved_tensors[:2]
        results = torch.zeros_like(envelope), torch.zeros_like(steering)
        grid = len(envelope), 1, LANES
        launch(_fire_back, grid, gradient.contiguous(), *ctx.saved_tensors, *results)
        return *results, *[None] * 5


@compiled
def _rows_read_by(cycle: int) -> tuple[int, int]:
    frame = cycle * FRAMES_PER_10000_CYCLES // 10000
    return frame, (frame + 1) // FRAMES_PER_PEAK


@compiled
def _mapped(maps: Array, fitting: int, side: int, channel: Lane, level: Real) -> Real:
    return maps[fitting, side, 0, channel] * level + maps[fitting, side, 1, channel]


@compiled
def _fire(
    clip: int,
    _: int,
    channel: Lane,
    envelope: Array,
    depth: Array,
    frequency_hz: Array,
    steering: Array,
    maps: Array,
    given: Array,
    take_up: int,
    leave: int,
    currents: Array,
    carrier: Array,
    left: Array,
) -> None:
    fitting = clip % len(maps)
    # A long running sum that is then thresholded: float32 would drift.
    phase = to_float64(full_like(depth[clip, 0, channel], 0))
    for cycle in range(currents.shape[1]):
        if cycle == take_up:
            phase = given[clip, channel]
        if cycle == leave:
            left[clip, channel] = phase
        frame, peak = _rows_read_by(cycle)
        phase += min(to_float64(frequency_hz[clip, peak, channel]) * (1 / _CYCLE_RATE_HZ), 0.5)
        phase = where(phase >= 1.0, phase - 1.0, phase)
        gate = where(phase < 0.5, depth[clip, peak, channel], _ONE)
        carrier[clip, cycle, channel] = gate
        level, upper = envelope[clip, frame, channel] * gate, steering[clip, peak, channel]
        for side in range(2):
            current = min(max(_mapped(maps, fitting, side, channel, level), _ZERO), _MAX_UA)
            currents[clip, cycle, side, channel] = current * (upper if side else _ONE - upper)


@compiled
def _fire_back(
    clip: int,
    _: int,
    channel: Lane,
    gradient: Array,
    envelope: Array,
    steering: Array,
    maps: Array,
    carrier: Array,
    by_envelope: Array,
    by_depth: Array,
) -> None:
    fitting = clip % len(maps)
    for cycle in range(gradient.shape[1]):
        frame, peak = _rows_read_by(cycle)
        gate, upper = carrier[clip, cycle, channel], steering[clip, peak, channel]
        level = envelope[clip, frame, channel]
        total = full_like(gate, 0)
        for side in range(2):
            current = _mapped(maps, fitting, side, channel, level * gate)
            slope = maps[fitting, side, 0, channel] * (upper if side else _ONE - upper)
            is_free = (current > _ZERO) & (current < _MAX_UA)
            total += where(is_free, slope * gradient[clip, cycle, side, channel], _ZERO)
        by_envelope[clip, frame, channel] += total * gate
        by_depth[clip, peak, channel] += where(gate < _ONE, total * level, _ZERO)
