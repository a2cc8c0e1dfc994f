"""Turns each channel down by up to 12 dB where it stands little above its tracked noise."""

from math import exp, log, log10
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.gmt.recurrences import STEPS_AHEAD, Relay, linear_scan, read_ahead
from cidet.transforms.gmt.timing import FRAME_HOP, PROCESSOR_RATE_HZ
from cidet.transforms.kernels import (
    LANES,
    Array,
    Lane,
    Operation,
    compiled,
    exp2,
    full_like,
    launch,
    log2,
    where,
)

_FRAME_S = FRAME_HOP / PROCESSOR_RATE_HZ
_SPEECH_STEP = np.float32(1 - exp(-_FRAME_S / 0.0258))
_NOISE_STEP = np.float32(1 - exp(-_FRAME_S / 0.219))
_ONSET_DB = np.float32(3)
_MAX_HOLD_FRAMES = np.float32(1393)
_ZERO, _ONE, _TWO = np.array([0, 1, 2], np.float32)
_LEAST_POWER, _DB_PER_LOG2 = np.array([1e-10, 10 * log10(2)], np.float32)

_LEAST_SNR_DB, _MOST_SNR_DB, _MIDPOINT_DB = -2, 45, 6.5
_SLOPE_PER_DB = 0.2
_SIGMOID_AT_FLOOR = 1 / (1 + exp(-_SLOPE_PER_DB * (_LEAST_SNR_DB - _MIDPOINT_DB)))
_LEAST_GAIN = np.float32(1 + (10**-0.6 - 1) / (1 - _SIGMOID_AT_FLOOR))
_LOG2_PER_DB = np.float32(_SLOPE_PER_DB / log(2))


def first_noise_state(like: Tensor) -> Tensor:
    """(batch, 3, channel): the speech level, the noise level, and the frames that it has held."""
    return like.new_zeros(len(like), 3, LANES)


def noise_reduction(
    power: Tensor, gain: Tensor, lengths: Tensor, relay: Relay
) -> tuple[Tensor, Tensor, Relay]:
    """The power as it was before the gain control, and each envelope's change in log2 of power."""
    input_power, level_db = _InputLevels.apply(power, gain, lengths)
    return input_power, *relay.run(_Reduce.apply, level_db)


class _InputLevels(Operation):
    @staticmethod
    def forward(ctx: Any, power: Tensor, gain: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        input_power, level_db = torch.empty_like(power), torch.empty_like(power)
        samples = lengths.new_empty(power.shape[:2])
        grid = len(power), power.shape[1], LANES
        launch(_undo_gain, grid, power, gain, lengths, input_power, level_db, samples)
        ctx.save_for_backward(input_power, gain, samples)
        return input_power, level_db

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_input: Tensor, by_level: Tensor) -> tuple[Tensor, Tensor, None]:
        input_power, gain, samples = ctx.saved_tensors
        above_floor = torch.threshold(input_power, float(_LEAST_POWER), torch.inf)
        by_input = by_input.addcdiv(by_level, above_floor, value=10 / log(10))
        frame_gain = gain.gather(1, samples)
        by_frame_gain = -2 * (by_input * input_power).sum(dim=2) / frame_gain
        by_gain = torch.zeros_like(gain).scatter_add_(1, samples, by_frame_gain)
        return by_input.div_(frame_gain.square()[..., None]), by_gain, None


class _Reduce(Operation):
    @staticmethod
    def forward(ctx: Any, level_db: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
        values, left = torch.empty_like(level_db), torch.empty_like(given)
        slopes = level_db.new_empty(2 * any(ctx.needs_input_grad), *level_db.shape)
        batch, frames, _ = level_db.shape
        launch(
            _track, (batch, 1, LANES), level_db, given, values, slopes, left, scratch=STEPS_AHEAD
        )
        launch(_attenuate, (batch, frames, LANES), values, slopes)
        ctx.save_for_backward(slopes)
        return values, left

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, by_left: Tensor) -> tuple[Tensor, Tensor]:
        """The ratio after a step is `keep` times the new speech level less the old noise level."""
        keep, by_snr = ctx.saved_tensors[0]
        by_gap = by_snr * keep * gradient
        noise, given_noise = linear_scan(keep, -by_gap, by_left[:, 1], backwards=True)
        own, step = by_gap.addcmul_(1 - keep, noise), float(_SPEECH_STEP)
        speech, given_speech = linear_scan(1 - step, (1 - step) * own, by_left[:, 0], True)
        by_given = torch.stack([given_speech, given_noise, torch.zeros_like(given_noise)], dim=1)
        return speech.add_(own).mul_(step), by_given


@compiled
def _undo_gain(
    clip: int,
    frame: int,
    channel: Lane,
    power: Array,
    gain: Array,
    lengths: Array,
    input_power: Array,
    level_db: Array,
    samples: Array,
) -> None:
    sample = FRAME_HOP * min(frame, (lengths[clip] - 36) // FRAME_HOP) + FRAME_HOP - 1
    own = power[clip, frame, channel] * (_ONE / (gain[clip, sample] * gain[clip, sample]))
    samples[clip, frame], input_power[clip, frame, channel] = sample, own
    level_db[clip, frame, channel] = log2(max(own, _LEAST_POWER)) * _DB_PER_LOG2


@compiled
def _track(
    clip: int,
    _: int,
    channel: Lane,
    ahead: Array,
    level_db: Array,
    given: Array,
    snr_db: Array,
    slopes: Array,
    left: Array,
) -> None:
    speech, noise, held = given[clip, 0, channel], given[clip, 1, channel], given[clip, 2, channel]
    for first in range(0, level_db.shape[1], STEPS_AHEAD):
        for n in range(read_ahead(ahead, level_db, clip, first, channel)):
            speech += _SPEECH_STEP * (ahead[np.uint64(n)] - speech)
            gap, frame = speech - noise, np.uint64(first + n)
            is_frozen = (gap >= _ONSET_DB) & (held < _MAX_HOLD_FRAMES)
            held = where(gap >= _ONSET_DB, held + _ONE, _ZERO)
            noise = where(is_frozen, noise, noise + _NOISE_STEP * gap)
            snr_db[clip, frame, channel] = speech - noise
            if len(slopes):
                keep = where(is_frozen, _ONE, full_like(gap, _ONE - _NOISE_STEP))
                slopes[0, clip, frame, channel] = keep
    left[clip, 0, channel], left[clip, 1, channel], left[clip, 2, channel] = speech, noise, held


@compiled
def _attenuate(clip: int, frame: int, channel: Lane, values: Array, slopes: Array) -> None:
    """In place, from the ratio of speech to noise in dB."""
    snr_db = values[clip, frame, channel]
    limited = min(max(snr_db, np.float32(_LEAST_SNR_DB)), np.float32(_MOST_SNR_DB))
    odds = exp2((np.float32(_MIDPOINT_DB) - limited) * _LOG2_PER_DB)
    passed, whole = _ONE + _LEAST_GAIN * odds, _ONE + odds
    values[clip, frame, channel] = _TWO * log2(passed / whole)
    if len(slopes):
        slope = _TWO * _LOG2_PER_DB * (_ONE - _LEAST_GAIN) * odds / (passed * whole)
        slopes[1, clip, frame, channel] = where(limited == snr_db, slope, _ZERO)
