"""The ACE sound processor, from sound to the pulses of each frame's strongest channels."""

from collections.abc import Sequence
from fractions import Fraction
from math import exp, log, log1p
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray
from torch import Tensor

from cidet.transforms.ace.filterbank import PROCESSOR_RATE_HZ, analysis_filter
from cidet.transforms.implant.followers import PeakHolder, Smoother
from cidet.transforms.implant.maps import PatientMap
from cidet.transforms.implant.processor import FULL_SCALE_DB_SPL, ForgetfulProcessor, magnitude
from cidet.transforms.implant.schedule import NERVE_RATE_HZ, Pulses, Schedule
from cidet.transforms.kernels import Array, Lane, compiled, full_like, launch, where, whole_lanes
from cidet.transforms.polyphase import PolyphaseFilter
from cidet.transforms.table import Table

ELECTRODES = 22
HIGHEST_LEVEL = 255

_INPUT_GAIN = 10 ** ((FULL_SCALE_DB_SPL - 98.0103) / 20)
_KNEE = 0.07933869
_PEAK, _GAIN = PeakHolder(10 ** (-1 / 960)), Smoother(0.9511, start=1.0)
_BASE_ENVELOPE = 0.01  # below it a channel is idle; at 1 it is at comfort
_LOUDNESS = 0.84  # gives the default map GMT's mean tone power at 65 dB SPL
_ONE = np.float32(1)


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
        self._analysis = analysis_filter(first_bins, hop, power_sum)
        widths = np.diff(first_bins)
        sums = np.eye(len(widths)).repeat(widths, axis=0)
        self._bin_sums = PolyphaseFilter(sums, hop=len(sums)) if power_sum else None
        self._steepness, self._rounds_levels = _steepness(q), rounds_levels
        self._level_lines = Table([patient.threshold, patient.comfort - patient.threshold])
        at_zero, at_one = (patient.felt_ua(level, _LOUDNESS) for level in (0, 1))
        self._felt_lines = Table([at_zero, at_one - at_zero])

    def stages(self, waveform: Tensor, lengths: Tensor) -> ACEStages:
        signal, microphone, controlled, power = self._analysed(waveform, lengths)
        channels, is_live, magnitudes, levels = self._mapped(power)
        frames = self.cycles(waveform.shape[1])
        pulses = channels, magnitudes.where(is_live, -1), levels, _current_ua(levels)
        envelope = (magnitude(power) * (power > 0))[:, :frames].mT
        signals = _INPUT_GAIN * signal, microphone, controlled, envelope
        return ACEStages(*signals, *(each[:, :frames] for each in pulses))

    def _fired(self, waveform: Tensor, lengths: Tensor, as_felt: bool) -> Pulses:
        channels, is_live, _, levels = self._mapped(self._analysed(waveform, lengths)[-1])
        if as_felt:
            currents_ua = _on_lines(self._felt_lines, channels, levels).clamp(min=0) * is_live
        else:
            currents_ua = _current_ua(levels)
        frames = self.cycles(waveform.shape[1])
        return Pulses(currents_ua[:, :frames, None], channels[:, :frames])

    def _analysed(self, waveform: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Ends with the squared envelopes, (batch, frames in whole lanes, channel)."""
        signal, lengths = self._resampled(waveform, lengths)
        microphone = self._microphone(signal, lengths, signal.shape[1])
        controlled = microphone * _GAIN(_KNEE / _PEAK(microphone.abs()).clamp(min=_KNEE))
        frames, analysis = whole_lanes(self.cycles(waveform.shape[1])), self._analysis
        parts = analysis(controlled, lengths, frames * analysis.phases)
        real, imaginary = parts.square().view(len(parts), frames, 2, -1).unbind(2)
        power = real + imaginary
        if (sums := self._bin_sums) is not None:
            power = sums.of_padded(power.flatten(1), frames * sums.phases)
        return signal, microphone, controlled, power.view(len(power), frames, -1)

    def _mapped(self, power: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each slot's channel, whether it carries current, its magnitude and its level."""
        picked = power.new_empty(*power.shape[:2], self.schedule.slots)
        launch(_pick, (len(power), 1, power.shape[1]), power, picked, scratch=2 * ELECTRODES)
        channels = picked.long()
        envelope = magnitude(power.gather(2, channels))
        share = ((envelope - _BASE_ENVELOPE) / (1 - _BASE_ENVELOPE)).clamp(0, 1)
        magnitudes = (1 + self._steepness * share).log() / log1p(self._steepness)
        levels = _on_lines(self._level_lines, channels, magnitudes)
        if self._rounds_levels:  # the gradient passes unchanged
            levels = (levels.detach() + 0.5).floor() + (levels - levels.detach())
        is_live = envelope >= _BASE_ENVELOPE
        return channels, is_live, magnitudes, levels * is_live


def _steepness(q: float) -> float:
    """At which the magnitude is q percent below 1 where the envelope is 10 dB below it."""
    share = (10**-0.5 - _BASE_ENVELOPE) / (1 - _BASE_ENVELOPE)

    def excess(logarithm: float) -> float:
        return log1p(exp(logarithm) * share) / log1p(exp(logarithm)) - (1 - q / 100)

    return exp(scipy.optimize.brentq(excess, -10, 50))


def _on_lines(lines: Table, channels: Tensor, values: Tensor) -> Tensor:
    """`lines` holds each channel's offset and slope."""
    offset, slope = (row.index_select(0, channels.flatten()) for row in lines.like(values))
    return offset.view_as(values) + slope.view_as(values) * values


def _current_ua(levels: Tensor) -> Tensor:
    return 17.5 * (levels * (log(100) / HIGHEST_LEVEL)).exp() * (levels > 0)


@compiled
def _pick(clip: int, _: int, frame: Lane, held: Array, power: Array, picked: Array) -> None:
    """The strongest channels, from base to apex. The higher channel wins a tie."""
    channels, slots = power.shape[2], picked.shape[2]
    taken = zero = full_like(power[clip, frame, 0], 0)
    for channel in range(channels):
        held[channel], held[ELECTRODES + channel] = power[clip, frame, channel], zero
    for channel in range(channels - 1, -1, -1):
        own, stronger = held[channel], zero
        for lower in range(channel):
            stronger += where(held[lower] > own, _ONE, zero)
        for higher in range(channel + 1, channels):
            stronger += where(held[higher] >= own, _ONE, zero)
        is_kept = stronger < np.float32(slots)
        for slot in range(slots):
            is_here = is_kept & (taken == np.float32(slot))
            held[ELECTRODES + slot] = where(is_here, np.float32(channel), held[ELECTRODES + slot])
        taken += where(is_kept, _ONE, zero)
    for slot in range(slots):
        picked[clip, frame, slot] = held[ELECTRODES + slot]
