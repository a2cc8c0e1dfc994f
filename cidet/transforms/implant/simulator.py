"""The whole path: a processor, its electrode array, the auditory nerve and resynthesis."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from annotated_types import Interval
from numpy.typing import NDArray
from torch import Tensor

from cidet.transforms.clips import set_level, without_padding
from cidet.transforms.implant.cochlea import living_places, spread_weights
from cidet.transforms.implant.nerve import TOOLBOX_DECAY_MS, Nerve, drive_fields
from cidet.transforms.implant.processor import FULL_SCALE_DB_SPL, Processor
from cidet.transforms.implant.resynthesis import Resynthesis
from cidet.transforms.implant.schedule import Pulses
from cidet.transforms.pieces import joined
from cidet.transforms.simulator import PerClip, Simulator, checked_clips
from cidet.transforms.table import Table

OUTPUT_LEVEL_DBFS = -25.0

Spread = Annotated[float, Interval(ge=0.05, le=20)]
ShiftMm = Annotated[float, Interval(ge=-5, le=10)]
LevelDbSpl = Annotated[float, Interval(ge=0, le=130)]
Carrier = Literal["tone", "noise"]


class Ear(NamedTuple):
    """An electrode array where it lies."""

    numbers: NDArray[np.int64]  # the maker's for each electrode, from the apex
    active: NDArray[np.int64]  # those switched on, counted from 0 at the apex
    places_hz: NDArray[np.float64]  # of those, before the shift
    spread: float
    insertion_shift_mm: float
    dead_regions_hz: Sequence[Sequence[float]] = ()


class ImplantSimulator(Simulator):
    """A simulator at the level of single pulses. Its output is always at -25 dBFS RMS."""

    def __init__(
        self,
        sample_rate: int,
        processor: Processor,
        ear: Ear,
        resynthesis: Resynthesis,
        presentation_db_spl: float | None,
        decay_ms: float = TOOLBOX_DECAY_MS,
    ) -> None:
        super().__init__(sample_rate)
        schedule = processor.schedule
        self.presentation_db_spl, self.cycle_rate_hz = presentation_db_spl, schedule.cycle_rate_hz
        self.electrode_numbers = ear.numbers.tolist()
        self._processor, self._ear, self._resynthesis = processor, ear, resynthesis
        self._nerve = Nerve(schedule, resynthesis.block_samples, resynthesis.lowest_tone, decay_ms)
        self._active, self._living = Table(ear.active), Table(living_places(ear.dead_regions_hz))
        # A steered processor's kernels read an electrode for each column, in use or not.
        spare = (schedule.sides - 1) * (len(ear.numbers) - len(ear.active))
        self._places_hz = Table(np.pad(ear.places_hz, (0, spare), mode="edge"))
        placing = [[ear.spread], [ear.insertion_shift_mm]]
        own = self._fields(*torch.tensor(placing, dtype=torch.float64, device="cpu"))
        self._own_fields = Table(own)

    def simulate(
        self,
        waveform: Tensor,
        lengths: Tensor,
        seeds: Tensor,
        placing: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """`placing` gives each clip a spread and an insertion shift of its own, in float64."""
        fields = self._fields(*placing) if placing else None
        amplitudes = self._amplitudes(waveform, self._pulses(waveform, lengths, True), fields)
        return self._sound(amplitudes, lengths, seeds, waveform.shape[1])

    def stages(self, waveform: Tensor, lengths: PerClip = None) -> Any:
        """The processor's intermediate signals. Values past a clip's own end mean nothing."""
        waveform, lengths = checked_clips(waveform, lengths)
        return self._processor.stages(self._presented(waveform, lengths), lengths)

    def electrodogram(self, waveform: Tensor, lengths: PerClip = None) -> Tensor:
        """Biphasic pulses in µA, (batch, electrode from the apex, time at 55,556 Hz)."""
        waveform, lengths = checked_clips(waveform, lengths)
        schedule, cycles = self._processor.schedule, self._processor.cycles(lengths)
        dense = schedule.dense(self._joined_pulses(waveform, lengths), len(self._ear.active))
        return _cut(self._along_array(dense), schedule.samples(cycles))

    def electrode_currents(
        self, waveform: Tensor, lengths: PerClip = None, cycles: slice = slice(None)
    ) -> Tensor:
        """Each electrode's largest pulse in µA, (batch, electrode, time at `cycle_rate_hz`)."""
        waveform, lengths = checked_clips(waveform, lengths)
        processor, pulses = self._processor, self._joined_pulses(waveform, lengths, cycles)
        largest = processor.schedule.largest(pulses, len(self._ear.active))
        first, _, _ = cycles.indices(processor.cycles(waveform.shape[1]))
        return _cut(self._along_array(largest.mT), processor.cycles(lengths) - first)

    def tone_amplitudes(self, waveform: Tensor, lengths: PerClip = None) -> Tensor:
        """What the nerve passes on, (batch, 17 tones, time in blocks)."""
        waveform, lengths = checked_clips(waveform, lengths)
        amplitudes = self._amplitudes(waveform, self._pulses(waveform, lengths, True), None)
        amplitudes = torch.nn.functional.pad(amplitudes, (self._resynthesis.lowest_tone, 0))
        return _cut(amplitudes.mT, self._nerve.blocks(self._processor.cycles(lengths)))

    def _presented(self, waveform: Tensor, lengths: Tensor) -> Tensor:
        if self.presentation_db_spl is None:
            return waveform
        level_dbfs = self.presentation_db_spl - FULL_SCALE_DB_SPL
        return set_level(without_padding(waveform, lengths), lengths, level_dbfs)

    def _pulses(self, waveform: Tensor, lengths: Tensor, as_felt: bool) -> Iterable[Pulses]:
        return self._processor.pulses(self._presented(waveform, lengths), lengths, as_felt=as_felt)

    def _joined_pulses(
        self, waveform: Tensor, lengths: Tensor, cycles: slice = slice(None)
    ) -> Pulses:
        processor, sides = self._processor, self._processor.schedule.sides
        settled = processor.settled_cycle

        def own(number: int, pulses: Pulses) -> Tensor:
            """With any electrode numbers as one more side, so that both are joined at once."""
            both, picked = pulses
            both = both if picked is None else torch.cat([both, picked[:, :, None]], dim=2)
            return both[:, settled if number else 0 : settled + processor.piece_cycles]

        pieces = (own(*each) for each in enumerate(self._pulses(waveform, lengths, False)))
        both = joined(pieces, processor.cycles(waveform.shape[1]), cycles)
        return Pulses(
            both[:, :, :sides], both[:, :, sides].long() if both.shape[2] > sides else None
        )

    def _fields(self, spread: Tensor, shift_mm: Tensor) -> Tensor:
        arriving = spread_weights(self._places_hz.like(spread), spread, shift_mm)
        return drive_fields(arriving * self._living.like(spread))

    def _amplitudes(self, like: Tensor, pulses: Iterable[Pulses], fields: Tensor | None) -> Tensor:
        processor = self._processor
        fields = self._own_fields.like(like) if fields is None else fields.to(like.dtype)
        pieces = self._nerve.tone_amplitudes(
            pulses, processor.piece_cycles, processor.settled_cycle, fields
        )
        return joined(pieces, self._nerve.blocks(processor.cycles(like.shape[1])))

    def _sound(self, amplitudes: Tensor, lengths: Tensor, seeds: Tensor, width: int) -> Tensor:
        blocks = self._nerve.blocks(self._processor.cycles(lengths))
        pieces = self._resynthesis(amplitudes, blocks, seeds, lengths, width)
        return set_level(joined(pieces, width), lengths, OUTPUT_LEVEL_DBFS)

    def _along_array(self, signals: Tensor) -> Tensor:
        """From (batch, active electrode, time) to all electrodes."""
        whole = signals.new_zeros(len(signals), len(self._ear.numbers), signals.shape[2])
        return whole.index_copy(1, self._active.like(signals), signals)


def _cut(signals: Tensor, lengths: Tensor) -> Tensor:
    """Zero (batch, any, time) signals past each clip's end."""
    return signals * (
        torch.arange(signals.shape[2], device=signals.device) < lengths[:, None, None]
    )
