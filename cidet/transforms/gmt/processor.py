"""The HiRes 120 sound processor, from sound to pulse currents."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from cidet.transforms.clips import delay
from cidet.transforms.gmt import timing
from cidet.transforms.gmt.filterbank import analyse
from cidet.transforms.gmt.fitting import Implant
from cidet.transforms.gmt.gain_control import GAIN_BLOCK, GainControlled, control_gain
from cidet.transforms.gmt.noise_reduction import input_power, noise_reduction
from cidet.transforms.gmt.preemphasis import preemphasise
from cidet.transforms.gmt.steering import Peaks, locate_peaks
from cidet.transforms.gmt.stimulation import Stimulation, stimulate
from cidet.transforms.gmt.timing import PROCESSOR_RATE_HZ, Count, cycle_count, frame_count
from cidet.transforms.kernels import LANES
from cidet.transforms.pieces import Relay, overlapping
from cidet.transforms.polyphase import resampler

_SHORTEST_CLIP = PROCESSOR_RATE_HZ // 100


class Stages(NamedTuple):
    """Every signal in the processor. Values past a clip's own end mean nothing."""

    preemphasised: Tensor  # (batch, samples)
    gain_controlled: GainControlled
    envelope: Tensor  # (batch, frames, channel), log2 of power
    input_power: Tensor  # (batch, frames, channel)
    noise_reduction: Tensor  # (batch, frames, channel), log2 of power
    peaks: Peaks
    stimulation: Stimulation


class _Relays(NamedTuple):
    gain: Relay
    noise: Relay
    phase: Relay


class Processor:
    def __init__(self, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        is_native = sample_rate == PROCESSOR_RATE_HZ
        self._resampler = None if is_native else resampler(sample_rate, PROCESSOR_RATE_HZ)
        # A piece must also hold a whole number of the resampler's periods.
        self._periods = timing.PERIODS_PER_PIECE if sample_rate % 5 == 0 else 5
        self.piece_cycles = self._periods * timing.PERIOD_CYCLES

    def cycles(self, samples: Count) -> Count:
        return cycle_count(frame_count(self._resampled(samples)))

    def stages(self, waveform: Tensor, lengths: Tensor, implant: Implant) -> Stages:
        """Of the whole waveform, in one piece."""
        return self._process(waveform, lengths, implant, self._first_relays(waveform))[0]

    def currents(self, waveform: Tensor, lengths: Tensor, implant: Implant) -> Iterator[Tensor]:
        """Overlapping pieces of the stages' `currents_ua`, one every `piece_cycles`.

        The first is right from its start, and the others from `SETTLED_CYCLE`.
        """
        rate, relays = self._sample_rate, self._first_relays(waveform)
        hop = self._periods * timing.PERIOD_SAMPLES * rate // PROCESSOR_RATE_HZ
        overlap = timing.OVERLAP_SAMPLES * rate // PROCESSOR_RATE_HZ
        for number, piece in enumerate(overlapping(waveform, hop, 0, overlap)):
            own_lengths = (lengths - number * hop).clamp(0, piece.shape[1])
            stages, relays = self._process(piece, own_lengths, implant, relays)
            yield stages.stimulation.currents_ua

    def _process(
        self, waveform: Tensor, lengths: Tensor, implant: Implant, relays: _Relays
    ) -> tuple[Stages, _Relays]:
        width = self._resampled(waveform.shape[1])
        if self._resampler is None:
            signal = delay(waveform, lengths, 0, width)
        else:
            signal = self._resampler(waveform, lengths, width)
        lengths, frames = self._resampled(lengths), frame_count(width)

        preemphasised = preemphasise(signal)
        controlled, gain_relay = control_gain(preemphasised, lengths, relays.gain)
        analysis = analyse(
            controlled.signal, lengths, frames, implant.first_bins, implant.envelope_scales
        )
        envelope, power = analysis.envelope, input_power(analysis.power, controlled.gain, lengths)
        reduction, noise_relay = noise_reduction(power, relays.noise)
        peaks = locate_peaks(analysis.peak_bin, analysis.peak_powers, implant.electrode_pairs)
        stimulation, phase_relay = stimulate(
            envelope + reduction, peaks, implant.current_maps, cycle_count(frames), relays.phase
        )
        stages = Stages(preemphasised, controlled, envelope, power, reduction, peaks, stimulation)
        return stages, _Relays(gain_relay, noise_relay, phase_relay)

    def _first_relays(self, like: Tensor) -> _Relays:
        batch, samples = len(like), self._periods * timing.PERIOD_SAMPLES
        gain, phase = (like.new_zeros(batch, size, dtype=torch.float64) for size in (4, LANES))
        return _Relays(
            Relay(gain, timing.SETTLED_SAMPLE // GAIN_BLOCK, samples // GAIN_BLOCK),
            Relay(like.new_zeros(batch, 3, LANES), timing.SETTLED_FRAME, frame_count(samples)),
            Relay(phase, timing.SETTLED_CYCLE, self.piece_cycles),
        )

    def _resampled(self, samples: Count) -> Count:
        count = (samples * PROCESSOR_RATE_HZ + self._sample_rate - 1) // self._sample_rate
        if isinstance(count, Tensor):
            return count.clamp(min=_SHORTEST_CLIP)
        return max(count, _SHORTEST_CLIP)
