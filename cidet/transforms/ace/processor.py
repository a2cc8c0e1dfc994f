"""The ACE sound processor, from sound to the pulses of each frame's strongest channels."""

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from math import exp, log, log1p
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.ace.filterbank import PROCESSOR_RATE_HZ, Analysis
from cidet.transforms.implant.followers import Follower, Shape, whole_segments
from cidet.transforms.implant.maps import PatientMap
from cidet.transforms.implant.processor import (
    FULL_SCALE_DB_SPL,
    ForgetfulProcessor,
    amplified,
    magnitude,
)
from cidet.transforms.implant.schedule import NERVE_RATE_HZ, Pulses, Schedule
from cidet.transforms.kernels import (
    Array,
    Lane,
    Operation,
    Real,
    compiled,
    exp2,
    floor,
    full_like,
    launch,
    log2,
    sqrt,
    where,
    whole_lanes,
)
from cidet.transforms.polyphase import PolyphaseFilter
from cidet.transforms.table import Table

ELECTRODES = 22
HIGHEST_LEVEL = 255

_INPUT_GAIN = 10 ** ((FULL_SCALE_DB_SPL - 98.0103) / 20)
_KNEE = 0.07933869
_LIMITER = Follower(Shape.LIMITER, 10 ** (-1 / 960), scale=1 / _KNEE)
_GAIN = Follower(Shape.SMOOTH, 0.9511, start=1.0)
_BASE_ENVELOPE = 0.01  # below it a channel is idle; at 1 it is at comfort
_LOUDNESS = 0.84  # gives the default map GMT's mean tone power at 65 dB SPL
_ZERO, _ONE, _HALF = np.float32(0), np.float32(1), np.float32(0.5)
_LOWEST_UA, _OCTAVES_PER_LEVEL = np.float32(17.5), np.float32(np.log2(100) / HIGHEST_LEVEL)
_BASE, _PER_ENVELOPE, _LN_2 = np.array([_BASE_ENVELOPE, 1 / (1 - _BASE_ENVELOPE), log(2)], "f4")
_MAGNITUDES, _LEVELS, _DEVICE_UA, _FELT_UA = range(4)  # what pulses can be measured in


class ACEStages(NamedTuple):
    input: Tensor  # (batch, samples), at the processor's rate and level
    microphone: Tensor  # (batch, samples)
    gain_controlled: Tensor  # (batch, samples)
    envelope: Tensor  # (batch, channel, frames)
    # (batch, frames, slot), in firing order
    pulse_channels: Tensor
    pulse_magnitudes: Tensor  # from 0 to 1; -1 when idle
    pulse_levels: Tensor  # 0 when idle
    pulse_ua: Tensor
    model_tones: Tensor | None = None  # (batch, 17 tones, blocks of 5 ms)


class ACEProcessor(ForgetfulProcessor):
    def __init__(
        self,
        sample_rate: int,
        patient: PatientMap,
        first_bins: NDArray[np.int64],
        hop: int,
        maxima: int,
        q: float,
        power_sum: bool,
        microphone_taps: Sequence[float] | NDArray[np.float64],
        rounds_levels: bool,
    ) -> None:
        super().__init__(sample_rate, PROCESSOR_RATE_HZ, hop)
        step = Fraction(hop * NERVE_RATE_HZ, maxima * PROCESSOR_RATE_HZ)
        self.schedule = Schedule(tuple(range(maxima)), step, picks_electrodes=True)
        taps = _INPUT_GAIN * np.array(microphone_taps, dtype=float)[::-1, None]
        self._microphone = PolyphaseFilter(taps, hop=1, lead=len(taps) - 1).widened()
        self._analysis = Analysis(first_bins, hop, power_sum)
        self._bin_counts = np.diff(first_bins).tolist() if power_sum else []
        steepness = _steepness(q)
        at_zero, at_one = (patient.felt_ua(level, _LOUDNESS) for level in (0, 1))
        levels = patient.threshold, patient.comfort - patient.threshold
        self._lines = Table(np.stack([*levels, at_zero, at_one - at_zero], axis=1))
        self._growth = Table([steepness, log(2) / log1p(steepness), rounds_levels])

    def stages(self, waveform: Tensor, lengths: Tensor) -> ACEStages:
        microphone, controlled, power = self._analysed(waveform, lengths)
        samples, frames = self._own_samples(waveform.shape[1]), self.cycles(waveform.shape[1])
        fired = [self._selected(power, unit) for unit in (_MAGNITUDES, _LEVELS, _DEVICE_UA)]
        return ACEStages(
            _INPUT_GAIN * self._resampled(waveform, lengths)[0],
            microphone[:, :samples],
            controlled[:, :samples],
            (magnitude(power) * (power > 0))[..., :frames],
            fired[0][1][:, :frames],
            *(values[:, :frames] for values, _ in fired),
        )

    def _fired(self, waveform: Tensor, lengths: Tensor, as_felt: bool) -> Pulses:
        power, frames = self._analysed(waveform, lengths)[-1], self.cycles(waveform.shape[1])
        currents_ua, channels = self._selected(power, _FELT_UA if as_felt else _DEVICE_UA)
        return Pulses(currents_ua[:, :frames, None], channels[:, :frames])

    def _analysed(self, waveform: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Ends with the squared envelopes, (batch, channel, frames in whole lanes)."""
        samples, frames = self._own_samples(waveform.shape[1]), self.cycles(waveform.shape[1])
        own_lengths = self._own_samples(lengths)
        if self._resampler is not None:
            waveform, lengths = self._resampled(waveform, lengths)
        microphone = self._microphone(waveform, lengths, whole_segments(samples))
        controlled = amplified(microphone, _GAIN(_LIMITER(microphone), may_overwrite=True))
        power = self._analysis(controlled, own_lengths, whole_lanes(frames))
        if self._bin_counts:
            power = torch.stack(
                [reduce(torch.add, bins.unbind(1)) for bins in power.split(self._bin_counts, 1)], 1
            )
        return microphone, controlled, power

    def _selected(self, power: Tensor, unit: int) -> tuple[Tensor, Tensor]:
        """Each slot's pulse and channel."""
        tables = self._lines.like(power), self._growth.like(power)
        return _Select.apply(power, *tables, unit, self.schedule.slots)


def _steepness(q: float) -> float:
    """At which the magnitude is q percent below 1 where the envelope is 10 dB below it."""
    share = (10**-0.5 - _BASE_ENVELOPE) / (1 - _BASE_ENVELOPE)

    def excess(logarithm: float) -> float:
        return log1p(exp(logarithm) * share) / log1p(exp(logarithm)) - (1 - q / 100)

    return exp(scipy.optimize.brentq(excess, -10, 50))


class _Select(Operation):
    @staticmethod
    def forward(
        ctx: Any, power: Tensor, lines: Tensor, growth: Tensor, unit: int, slots: int
    ) -> tuple[Tensor, Tensor]:
        clips, _, frames = power.shape
        values, picked = (power.new_empty(clips, frames, slots) for _ in range(2))
        slopes = torch.empty_like(power if ctx.needs_input_grad[0] else power[:0])
        inputs = power, lines, growth, unit
        launch(_select, (clips, 1, frames), *inputs, values, picked, slopes, scratch=2 * ELECTRODES)
        channels = picked.long()
        ctx.save_for_backward(channels, slopes)
        return values, channels

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        channels, slopes = ctx.saved_tensors
        return torch.zeros_like(slopes).scatter_(1, channels.mT, gradient.mT) * slopes, *[None] * 4


@compiled
def _pulse(envelope: Real, line: Array, growth: Array, unit: int) -> tuple[Real, Real]:
    """And its slope in the power. Rounding passes a gradient."""
    steepness, per_octave, rounds = growth[0], growth[1], growth[2]
    share = (envelope - _BASE) * _PER_ENVELOPE
    grown = min(max(share, _ZERO), _ONE) * steepness + _ONE
    value, slope = log2(grown) * per_octave, full_like(envelope, 1)
    if unit != _MAGNITUDES:
        value, slope = value * line[1] + line[0], slope * line[1]
        value = floor(value + _HALF) if rounds else value
    if unit == _DEVICE_UA:
        value = where(value > _ZERO, exp2(value * _OCTAVES_PER_LEVEL) * _LOWEST_UA, _ZERO)
        slope *= value * (_OCTAVES_PER_LEVEL * _LN_2)
    elif unit == _FELT_UA:
        value = max(value * line[3] + line[2], _ZERO)
        slope = where(value > _ZERO, slope * line[3], _ZERO)
    slope *= per_octave * steepness * (_HALF * _PER_ENVELOPE / _LN_2) / (grown * envelope)
    is_live, idle = share >= _ZERO, -_ONE if unit == _MAGNITUDES else _ZERO
    return where(is_live, value, idle), where(is_live & (share <= _ONE), slope, _ZERO)


@compiled
def _select(
    clip: int,
    _: int,
    frame: Lane,
    held: Array,
    power: Array,
    lines: Array,
    growth: Array,
    unit: int,
    values: Array,
    picked: Array,
    slopes: Array,
) -> None:
    """The strongest channels, from base to apex. The higher channel wins a tie.

    `held` has each channel's pulse, then the powers to sort, and later how many fire before each.
    """
    channels, slots, earlier = len(lines), picked.shape[2], ELECTRODES
    taken = ties = weakest = zero = full_like(power[clip, 0, frame], 0)
    for channel in range(channels):
        own = held[earlier + channel] = power[clip, channel, frame]
        held[channel] = sqrt(own)
    for channel in range(channels):
        held[channel], slope = _pulse(held[channel], lines[channel], growth, unit)
        if len(slopes):
            slopes[clip, channel, frame] = slope
    for rank in range(slots):  # takes out the largest, as far as the weakest that fires
        largest = held[earlier]
        for other in range(earlier + 1, earlier + channels - rank):
            largest, held[other - 1] = max(largest, held[other]), min(largest, held[other])
        ties, weakest = where(largest == weakest, ties, zero) + _ONE, largest
    for channel in range(channels - 1, -1, -1):
        own, held[earlier + channel] = power[clip, channel, frame], taken
        is_tied = (own == weakest) & (ties > _ZERO)
        taken += where((own > weakest) | is_tied, _ONE, zero)
        ties -= where(is_tied, _ONE, zero)
    for slot in range(slots):
        value, number = zero, zero + np.float32(channels - slot)
        for channel in range(channels - 1 - slot, slots - 2 - slot, -1):
            is_reached = held[earlier + channel] <= np.float32(slot)
            value = where(is_reached, held[channel], value)
            number -= where(is_reached, _ONE, zero)
        values[clip, frame, slot], picked[clip, frame, slot] = value, number
