"""From each channel's envelope and spectral peak to its pulses' currents and their steering."""

from math import log
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.gmt.filterbank import FRAME_SAMPLES, PEAK_POWER_FLOOR
from cidet.transforms.gmt.recurrences import Relay, linear_scan
from cidet.transforms.gmt.timing import (
    FRAMES_PER_PEAK,
    PERIOD_FRAMES,
    PROCESSOR_RATE_HZ,
    cycle_rate_hz,
)
from cidet.transforms.kernels import (
    LANES,
    Array,
    Lane,
    Operation,
    Real,
    compiled,
    floor,
    full_like,
    launch,
    log2,
    look_up,
    to_float64,
    where,
)
from cidet.transforms.table import Table

MAX_CURRENT_UA = 2048

_ZERO, _HALF, _ONE, _MAX_UA = np.array([0, 0.5, 1, MAX_CURRENT_UA], np.float32)
_BIN_HZ, _STEERING_STEPS = np.array([PROCESSOR_RATE_HZ / FRAME_SAMPLES, 8], np.float32)
_LEAST_POWER, _TINY, _LN_2 = np.array([PEAK_POWER_FLOOR, 1e-30, log(2)], np.float32)
# fmt: off
PLACE_OF_BIN = np.array([0] * 6 + [
    256, 640, 896, 1280, 1664, 1920, 2176, 2432, 2688, 2944, 3157, 3328, 3499, 3648, 3776, 3904,
    4032, 4160, 4288, 4416, 4544, 4659, 4762, 4864, 4966, 5069, 5163, 5248, 5333, 5419, 5504,
    5589, 5669, 5742, 5815, 5888, 5961, 6034, 6107, 6176, 6240, 6304, 6368, 6432, 6496, 6560,
    6624, 6682, 6733, 6784, 6835, 6886, 6938, 6989, 7040, 7091, 7142, 7189, 7232, 7275, 7317,
    7360, 7403, 7445, 7488, 7531, 7573, 7616, 7659,
] + [7679] * 53) / 512
# fmt: on
_PLACES = Table(PLACE_OF_BIN)


class Peaks(NamedTuple):
    """All (batch, triples + 1, channel). Frame m reads row (m + 1) // 3; row 0 is zero."""

    frequency_hz: Tensor
    place: Tensor  # in electrodes from the apex
    steering: Tensor  # the share of the current that goes to the upper electrode


class Stimulation(NamedTuple):
    currents_ua: Tensor  # (batch, cycles, lower or upper electrode, channel)
    carrier: Tensor  # (batch, cycles, channel)


def first_phase(like: Tensor) -> Tensor:
    """In turns. It is a long running sum that is then thresholded, so float32 would drift."""
    return like.new_zeros(len(like), LANES, dtype=torch.float64)


def locate_peaks(
    peak_bin: Tensor, peak_powers: Tensor, electrode_pairs: Tensor, period_cycles: int, relay: Relay
) -> tuple[Peaks, Tensor, Relay]:
    """Also the carrier's phase before the first cycle that reads each row."""
    *peaks, turns = _LocatePeaks.apply(peak_bin, peak_powers, electrode_pairs, period_cycles)
    return Peaks(*peaks), *relay.run(lambda add, phase: linear_scan(1, add, phase.frac()), turns)


def stimulate(
    envelope: Tensor, peaks: Peaks, phases: Tensor, maps: Tensor, cycles: int, period_cycles: int
) -> Stimulation:
    """`maps` is a `HiResMap`'s, one for all clips or one for each."""
    inputs = envelope, peaks.frequency_hz, peaks.steering, maps
    return Stimulation(*_Currents.apply(*inputs, phases, cycles, period_cycles))


class _LocatePeaks(Operation):
    @staticmethod
    def forward(
        ctx: Any, peak_bin: Tensor, powers: Tensor, pairs: Tensor, period_cycles: int
    ) -> tuple[Tensor, ...]:
        shape = len(peak_bin), peak_bin.shape[1] + 1, LANES
        peaks = [peak_bin.new_empty(shape) for _ in Peaks._fields]
        turns = peak_bin.new_empty(shape, dtype=torch.float64)
        slopes = peak_bin.new_empty(len(powers) * ctx.needs_input_grad[1], *peak_bin.shape)
        tables = pairs, _PLACES.like(pairs), period_cycles, 1 / cycle_rate_hz(period_cycles)
        launch(_locate, shape, peak_bin, powers, *tables, *peaks, turns, slopes)
        ctx.save_for_backward(slopes)
        ctx.mark_non_differentiable(*peaks[1:], turns)
        ctx.set_materialize_grads(False)
        return *peaks, turns

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_frequency: Tensor, *_: None) -> tuple[Tensor | None, ...]:
        return None, ctx.saved_tensors[0] * by_frequency[:, 1:], None, None


class _Currents(Operation):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
        *tensors, phases, cycles, period_cycles = inputs
        currents = tensors[0].new_empty(len(phases), cycles, 2, LANES)
        carrier = tensors[0].new_empty(len(phases), cycles, LANES)
        ctx.clocks = period_cycles, 1 / cycle_rate_hz(period_cycles)
        launch(_fire, phases.shape, *tensors, phases, *ctx.clocks, currents, carrier)
        ctx.save_for_backward(*tensors, carrier)
        ctx.mark_non_differentiable(carrier)
        ctx.set_materialize_grads(False)
        return currents, carrier

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, _: None) -> tuple[Tensor | None, ...]:
        envelope, frequency_hz, *tensors = ctx.saved_tensors
        results = torch.zeros_like(envelope), torch.empty_like(frequency_hz)
        inputs = gradient.contiguous(), envelope, *tensors, *ctx.clocks
        launch(_fire_back, frequency_hz.shape, *inputs, *results)
        return *results, *[None] * 5


@compiled
def _first_frame(row: int) -> int:
    return max(FRAMES_PER_PEAK * row - 1, 0)


@compiled
def _first_cycle(frame: int, period_cycles: int) -> int:
    return (frame * period_cycles + PERIOD_FRAMES - 1) // PERIOD_FRAMES


@compiled
def _turns_per_cycle(frequency_hz: Real, cycle_s: float) -> Real:
    return min(to_float64(frequency_hz) * cycle_s, 0.5)


@compiled
def _locate(
    clip: int,
    row: int,
    channel: Lane,
    peak_bin: Array,
    powers: Array,
    pairs: Array,
    places: Array,
    period_cycles: int,
    cycle_s: float,
    frequency_hz: Array,
    place: Array,
    steering: Array,
    turns: Array,
    slopes: Array,
) -> None:
    """`slopes`, if it has room, gets those of the frequency by each power."""
    position, fitting = full_like(peak_bin[clip, 0, channel], 0), min(clip, len(pairs) - 1)
    if row:
        below = max(powers[0, clip, row - 1, channel], _LEAST_POWER)
        at = max(powers[1, clip, row - 1, channel], _LEAST_POWER)
        above = max(powers[2, clip, row - 1, channel], _LEAST_POWER)
        rise, fall = log2(at / below), log2(at / above)
        # With a side that does not slope away, this is half a bin towards the higher neighbour.
        span = max(max(rise + fall, abs(rise - fall)), _TINY)
        position = peak_bin[clip, row - 1, channel] + _HALF * (rise - fall) / span
        if len(slopes):
            scale = _BIN_HZ / (_LN_2 * span * span)
            scale = where(min(rise, fall) > _ZERO, scale, _ZERO)
            for side, (power, weight) in enumerate(
                ((below, _ZERO - fall), (at, fall - rise), (above, rise))
            ):
                slope = where(power > _LEAST_POWER, scale * weight / power, _ZERO)
                slopes[side, clip, row - 1, channel] = slope

    lower = min(max(floor(position), _ZERO), np.float32(len(places) - 2))
    start = look_up(places, lower)
    own = start + (position - lower) * (look_up(places, lower + _ONE) - start)
    share = (own - pairs[fitting, 0, channel]) / pairs[fitting, 1, channel]
    steps = floor(min(max(share, _ZERO), _ONE) * _STEERING_STEPS + _HALF)
    frequency_hz[clip, row, channel], place[clip, row, channel] = position * _BIN_HZ, own
    steering[clip, row, channel] = steps * (_ONE / _STEERING_STEPS)
    first = _first_cycle(_first_frame(row), period_cycles)
    cycles = _first_cycle(_first_frame(row + 1), period_cycles) - first
    turns[clip, row, channel] = _turns_per_cycle(position * _BIN_HZ, cycle_s) * cycles


@compiled
def _mapped(maps: Array, fitting: int, side: int, channel: Lane, level: Real) -> Real:
    return maps[fitting, side, 0, channel] * level + maps[fitting, side, 1, channel]


@compiled
def _fire(
    clip: int,
    row: int,
    channel: Lane,
    envelope: Array,
    frequency_hz: Array,
    steering: Array,
    maps: Array,
    phases: Array,
    period_cycles: int,
    cycle_s: float,
    currents: Array,
    carrier: Array,
) -> None:
    """The cycles that read one row of peaks."""
    fitting, upper = min(clip, len(maps) - 1), steering[clip, row, channel]
    peak_hz, phase = frequency_hz[clip, row, channel], phases[clip, row, channel]
    depth = min(max(peak_hz * np.float32(2 * cycle_s) - _ONE, _ZERO), _ONE)
    step = _turns_per_cycle(peak_hz, cycle_s)
    for frame in range(_first_frame(row), _first_frame(row + 1)):
        stop = min(_first_cycle(frame + 1, period_cycles), currents.shape[1])
        for cycle in range(_first_cycle(frame, period_cycles), stop):
            phase += step
            gate = where(phase - floor(phase) < 0.5, depth, _ONE)
            carrier[clip, cycle, channel], level = gate, envelope[clip, frame, channel] * gate
            for side in range(2):
                current = min(max(_mapped(maps, fitting, side, channel, level), _ZERO), _MAX_UA)
                currents[clip, cycle, side, channel] = current * (upper if side else _ONE - upper)


@compiled
def _fire_back(
    clip: int,
    row: int,
    channel: Lane,
    gradient: Array,
    envelope: Array,
    steering: Array,
    maps: Array,
    carrier: Array,
    period_cycles: int,
    cycle_s: float,
    by_envelope: Array,
    by_frequency: Array,
) -> None:
    fitting, upper = min(clip, len(maps) - 1), steering[clip, row, channel]
    by_depth = zero = full_like(upper, 0)
    for frame in range(_first_frame(row), _first_frame(row + 1)):
        stop = min(_first_cycle(frame + 1, period_cycles), gradient.shape[1])
        for cycle in range(_first_cycle(frame, period_cycles), stop):
            gate, level, total = carrier[clip, cycle, channel], envelope[clip, frame, channel], zero
            for side in range(2):
                current = _mapped(maps, fitting, side, channel, level * gate)
                slope = maps[fitting, side, 0, channel] * (upper if side else _ONE - upper)
                is_free = (current > _ZERO) & (current < _MAX_UA)
                total += where(is_free, slope * gradient[clip, cycle, side, channel], _ZERO)
            by_envelope[clip, frame, channel] += total * gate
            by_depth += where((gate > _ZERO) & (gate < _ONE), total * level, _ZERO)
    by_frequency[clip, row, channel] = by_depth * np.float32(2 * cycle_s)
