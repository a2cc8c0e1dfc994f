"""The HiRes 120 sound processor, from sound to pulse currents."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from torch import Tensor

from cidet.transforms.gmt import timing
from cidet.transforms.gmt.filterbank import analyse
from cidet.transforms.gmt.fitting import HiResMap
from cidet.transforms.gmt.gain_control import (
    GAIN_BLOCK,
    GainControlled,
    control_gain,
    first_gain_state,
)
from cidet.transforms.gmt.noise_reduction import first_noise_state, noise_reduction
from cidet.transforms.gmt.preemphasis import preemphasise
from cidet.transforms.gmt.recurrences import Relay
from cidet.transforms.gmt.stimulation import (
    Peaks,
    Stimulation,
    first_phase,
    locate_peaks,
    stimulate,
)
from cidet.transforms.gmt.timing import FRAMES_PER_PEAK, PROCESSOR_RATE_HZ, frame_count
from cidet.transforms.implant.processor import Processor
from cidet.transforms.implant.schedule import Number, Pulses, Schedule
from cidet.transforms.table import Table

_FIRING_ORDER = (0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11)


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


class HiResProcessor(Processor):
    """`device_map` and `felt_map` are `map_tables`, with the currents of each side of `pulses`."""

    def __init__(
        self,
        sample_rate: int,
        device_map: Sequence[np.ndarray],
        felt_map: Sequence[np.ndarray],
        period_cycles: int = timing.TOOLBOX_PERIOD_CYCLES,
    ) -> None:
        super().__init__(sample_rate, PROCESSOR_RATE_HZ, shortest=PROCESSOR_RATE_HZ // 100)
        self._maps = [[Table(each[None]) for each in tables] for tables in (device_map, felt_map)]
        speed = Fraction(period_cycles, timing.TOOLBOX_PERIOD_CYCLES)
        self.schedule = Schedule(_FIRING_ORDER, 2 / speed, lead=1, sides=2, spare_columns=1)
        # A piece must also hold a whole number of the resampler's periods.
        self._periods = timing.PERIODS_PER_PIECE if sample_rate % 5 == 0 else 5
        self._period_cycles, self.piece_cycles = period_cycles, self._periods * period_cycles
        self.settled_cycle = (timing.SETTLED_FRAME + 1) * period_cycles // timing.PERIOD_FRAMES

    def cycles(self, samples: Number) -> Number:
        frames = frame_count(self._own_samples(samples))
        return (frames * self._period_cycles - 1) // timing.PERIOD_FRAMES

    def stages(self, waveform: Tensor, lengths: Tensor) -> Stages:
        tables = HiResMap(*(table.like(waveform) for table in self._maps[0]))
        return self._process(waveform, lengths, tables, self._first_relays(waveform))[0]

    def pulses(self, waveform: Tensor, lengths: Tensor, *, as_felt: bool) -> Iterator[Pulses]:
        tables = HiResMap(*(table.like(waveform) for table in self._maps[as_felt]))
        return self.mapped_pulses(waveform, lengths, tables)

    def mapped_pulses(
        self, waveform: Tensor, lengths: Tensor, tables: HiResMap
    ) -> Iterator[Pulses]:
        relays, hop = self._first_relays(waveform), self._periods * timing.PERIOD_SAMPLES
        for piece in self._pieces(waveform, lengths, hop, timing.OVERLAP_SAMPLES):
            stages, relays = self._process(*piece, tables, relays)
            yield Pulses(stages.stimulation.currents_ua)

    def _process(
        self, waveform: Tensor, lengths: Tensor, tables: HiResMap, relays: _Relays
    ) -> tuple[Stages, _Relays]:
        signal, lengths = self._resampled(waveform, lengths)
        frames, cycles = frame_count(signal.shape[1]), self.cycles(waveform.shape[1])
        preemphasised = preemphasise(signal)
        controlled, gain_relay = control_gain(preemphasised, lengths, relays.gain)
        envelope, power, peak_bin, peak_powers = analyse(
            controlled.signal, lengths, frames, tables.first_bins, tables.envelope_scales
        )
        power, reduction, noise_relay = noise_reduction(
            power, controlled.gain, lengths, relays.noise
        )
        peaks, phases, phase_relay = locate_peaks(
            peak_bin, peak_powers, tables.electrode_pairs, self._period_cycles, relays.phase
        )
        stimulation = stimulate(
            envelope + reduction, peaks, phases, tables.current_maps, cycles, self._period_cycles
        )
        stages = Stages(preemphasised, controlled, envelope, power, reduction, peaks, stimulation)
        return stages, _Relays(gain_relay, noise_relay, phase_relay)

    def _first_relays(self, like: Tensor) -> _Relays:
        samples = self._periods * timing.PERIOD_SAMPLES
        frames, settled_row = frame_count(samples), (timing.SETTLED_FRAME + 1) // FRAMES_PER_PEAK
        return _Relays(
            Relay(
                first_gain_state(like), timing.SETTLED_SAMPLE // GAIN_BLOCK, samples // GAIN_BLOCK
            ),
            Relay(first_noise_state(like), timing.SETTLED_FRAME, frames),
            Relay(first_phase(like), settled_row, frames // FRAMES_PER_PEAK),
        )
