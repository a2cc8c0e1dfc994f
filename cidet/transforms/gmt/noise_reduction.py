"""Turns each channel down by up to 12 dB where it stands little above its tracked noise."""

from math import exp, log
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.gmt.timing import FRAME_HOP, PROCESSOR_RATE_HZ
from cidet.transforms.kernels import LANES, Array, Lane, compiled, full_like, launch, where
from cidet.transforms.pieces import Relay

_FRAME_S = FRAME_HOP / PROCESSOR_RATE_HZ
_SPEECH_STEP = np.float32(1 - exp(-_FRAME_S / 0.0258))
_NOISE_STEP = np.float32(1 - exp(-_FRAME_S / 0.219))
_ONSET_DB = np.float32(3)
_MAX_HOLD_FRAMES = np.float32(1393)
_ONE = np.float32(1)

_SNR_RANGE_DB = -2, 45
_SNR_MIDPOINT_DB, _SLOPE_PER_DB = 6.5, 0.2
_SIGMOID_AT_FLOOR = 1 / (1 + exp(-_SLOPE_PER_DB * (_SNR_RANGE_DB[0] - _SNR_MIDPOINT_DB)))
_LEAST_GAIN = 1 + (10**-0.6 - 1) / (1 - _SIGMOID_AT_FLOOR)


def input_power(power: Tensor, gain: Tensor, lengths: Tensor) -> Tensor:
    """Channel power (batch, frames, channel) as it was before the gain control."""
    frames = torch.arange(power.shape[1], device=power.device)
    frames = frames.minimum((lengths[:, None] - 36) // FRAME_HOP)
    return (
        power * gain.gather(1, FRAME_HOP * frames + FRAME_HOP - 1).square().reciprocal()[..., None]
    )


def noise_reduction(power: Tensor, relay: Relay) -> tuple[Tensor, Relay]:
    """The change to each envelope, in log2 of power."""
    level_db = power.clamp(min=1e-10).log() * (10 / log(10))
    snr_db, state = _TrackNoise.apply(level_db, relay.state, relay.steps)
    # Spelt out because `sigmoid` rounds differently at the end of a tensor.
    odds = ((_SNR_MIDPOINT_DB - snr_db.clamp(*_SNR_RANGE_DB)) * _SLOPE_PER_DB).exp()
    return ((1 + _LEAST_GAIN * odds) / (1 + odds)).log() * (2 / log(2)), relay.passed_on(state)


class _TrackNoise(torch.autograd.Function):
    """From channel levels in dB to the speech level minus the noise level."""

    @staticmethod
    def forward(
        ctx: Any, level_db: Tensor, given: Tensor, steps: tuple[int, int]
    ) -> tuple[Tensor, Tensor]:
        snr_db, noise_step = torch.empty_like(level_db), torch.empty_like(level_db)
        left = torch.zeros_like(given)
        launch(_track, (len(level_db), 1, LANES), level_db, given, *steps, snr_db, noise_step, left)
        ctx.save_for_backward(noise_step)
        ctx.steps = steps
        return snr_db, left

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, by_left: Tensor) -> tuple[Tensor, Tensor, None]:
        result, by_given = gradient.new_empty(gradient.shape), by_left.new_zeros(by_left.shape)
        inputs = gradient.contiguous(), by_left.contiguous(), *ctx.saved_tensors, *ctx.steps
        launch(_track_back, (len(gradient), 1, LANES), *inputs, result, by_given)
        return result, by_given, None


@compiled
def _track(
    clip: int,
    _: int,
    channel: Lane,
    level_db: Array,
    given: Array,
    take_up: int,
    leave: int,
    snr_db: Array,
    noise_step: Array,
    left: Array,
) -> None:
    speech = noise = held_frames = zero = full_like(level_db[clip, 0, channel], 0)
    for frame in range(level_db.shape[1]):
        if frame == take_up:
            speech, noise = given[clip, 0, channel], given[clip, 1, channel]
            held_frames = given[clip, 2, channel]
        if frame == leave:
            left[clip, 0, channel], left[clip, 1, channel] = speech, noise
            left[clip, 2, channel] = held_frames
        speech += _SPEECH_STEP * (level_db[clip, frame, channel] - speech)
        held_frames = where(speech - noise >= _ONSET_DB, held_frames + _ONE, zero)
        step = where((held_frames == zero) | (held_frames > _MAX_HOLD_FRAMES), _NOISE_STEP, zero)
        noise += step * (speech - noise)
        snr_db[clip, frame, channel] = speech - noise
        noise_step[clip, frame, channel] = step


@compiled
def _track_back(
    clip: int,
    _: int,
    channel: Lane,
    gradient: Array,
    by_left: Array,
    noise_step: Array,
    take_up: int,
    leave: int,
    result: Array,
    by_given: Array,
) -> None:
    speech = noise = zero = full_like(gradient[clip, 0, channel], 0)  # gradients of the state
    for frame in range(gradient.shape[1] - 1, -1, -1):
        step = noise_step[clip, frame, channel]
        noise -= gradient[clip, frame, channel]
        speech += gradient[clip, frame, channel] + step * noise
        result[clip, frame, channel] = _SPEECH_STEP * speech
        speech -= _SPEECH_STEP * speech
        noise -= step * noise
        if frame == leave:
            speech, noise = speech + by_left[clip, 0, channel], noise + by_left[clip, 1, channel]
        if frame == take_up:
            by_given[clip, 0, channel], by_given[clip, 1, channel] = speech, noise
            speech = noise = zero
