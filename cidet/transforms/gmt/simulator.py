"""The whole chain: processor, electrode array, auditory nerve and resynthesis."""

from collections.abc import Sequence
from math import pi

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cidet.errors import InputError
from cidet.settings import check_choice, check_number
from cidet.transforms.clips import set_level, without_padding
from cidet.transforms.gmt.cochlea import TONE_HZ
from cidet.transforms.gmt.fitting import LIMITS, Fitter, Fittings, Implant, active_electrodes
from cidet.transforms.gmt.nerve import tone_amplitudes
from cidet.transforms.gmt.processor import Processor, Stages
from cidet.transforms.gmt.resynthesis import Resynthesis
from cidet.transforms.gmt.stimulation import ELECTRODES, MAX_CURRENT_UA, electrodogram
from cidet.transforms.gmt.timing import CYCLE_SAMPLES, SETTLED_CYCLE, block_count
from cidet.transforms.noise import uniform_noise
from cidet.transforms.pieces import joined
from cidet.transforms.simulator import PerClip, Simulator, checked_clips
from cidet.transforms.table import Table

OUTPUT_LEVEL_DBFS = -25.0

_FULL_SCALE_DB_SPL = 111.6


class GMT(Simulator):
    """HiRes 120, as modelled by Advanced Bionics' Generic MATLAB Toolbox (the defaults).

    Args:
        threshold_ua, comfort_ua: The processor's fitting levels, one number or one for each of
            the 16 electrodes from the apex. The nerve keeps its own sensitivity, so lower
            levels model an under-fitted implant.
        input_range_db: The range of sound levels between those two currents.
        spread: The width of each electrode's field, as a multiple of the toolbox's.
        presentation_db_spl: The RMS level at which each clip is played. By default it goes in
            as it is, full scale being 111.6 dB SPL peak.
        carrier: "tone", or "noise" for a band of noise in place of each tone.
        channels: With fewer than 15, electrodes are switched off evenly along the array, and
            the bands on both sides of each are merged.
        insertion_shift_mm: A shallow insertion: the array lies this much nearer the base.
    """

    def __init__(
        self,
        sample_rate: int = 16000,
        threshold_ua: float | Sequence[float] = 50.0,
        comfort_ua: float | Sequence[float] = 500.0,
        input_range_db: float = 60.0,
        spread: float = 1.0,
        presentation_db_spl: float | None = None,
        carrier: str = "tone",
        channels: int = 15,
        insertion_shift_mm: float = 0.0,
    ) -> None:
        super().__init__(sample_rate)
        thresholds = _per_electrode("threshold_ua", threshold_ua)
        comforts = _per_electrode("comfort_ua", comfort_ua)
        if (comforts < thresholds).any():
            raise InputError("comfort_ua must not lie below threshold_ua at any electrode.")
        check_number("input_range_db", input_range_db, 1, 120)
        for name, value in zip(LIMITS, (channels, spread, insertion_shift_mm), strict=True):
            check_number(name, value, *LIMITS[name], whole=name == "channels")
        if presentation_db_spl is not None:
            check_number("presentation_db_spl", presentation_db_spl, 0, 130)
        check_choice("carrier", carrier, ["tone", "noise"])

        self._presentation_db_spl, self._carrier = presentation_db_spl, carrier
        self._processor, self._resynthesis = Processor(sample_rate), Resynthesis(sample_rate)
        self._fitter = Fitter(thresholds, comforts, input_range_db)
        self._electrodes = Table(active_electrodes(channels))
        placing = torch.tensor([[spread], [insertion_shift_mm]], dtype=torch.float64, device="cpu")
        own = Fittings(torch.tensor([channels], device="cpu"), *placing)
        self._own_tables = [Table(each) for each in self._fitter.implant(own, torch.float64)]

    def simulate(
        self, waveform: Tensor, lengths: Tensor, seeds: Tensor, fittings: Fittings | None = None
    ) -> Tensor:
        """With `fittings`, each clip has its own instead of this simulator's."""
        amplitudes = self._amplitudes(waveform, lengths, self._implant(waveform, fittings))
        blocks, width = block_count(self._processor.cycles(lengths)), waveform.shape[1]
        if self._carrier == "noise":
            pieces = self._resynthesis.on_noise(amplitudes, blocks, seeds, lengths, width)
        else:
            phases = pi * uniform_noise(seeds, 1, len(TONE_HZ), waveform.dtype)[:, 0]
            pieces = self._resynthesis.on_tones(amplitudes, blocks, phases, lengths, width)
        return set_level(joined(pieces, width), lengths, OUTPUT_LEVEL_DBFS)

    def stages(self, waveform: Tensor, lengths: PerClip = None) -> Stages:
        """The processor's intermediate signals."""
        waveform, lengths = checked_clips(waveform, lengths)
        presented = self._presented(waveform, lengths)
        return self._processor.stages(presented, lengths, self._implant(waveform))

    def electrodogram(self, waveform: Tensor, lengths: PerClip = None) -> Tensor:
        """Currents in µA, (batch, 16 electrodes from the apex, time at 55,556 Hz)."""
        waveform, lengths = checked_clips(waveform, lengths)
        pulses = electrodogram(self.stages(waveform, lengths).stimulation.currents_ua)
        return _cut(self._along_array(pulses), self._processor.cycles(lengths) * CYCLE_SAMPLES)

    def electrode_currents(
        self, waveform: Tensor, lengths: PerClip = None, cycles: slice = slice(None)
    ) -> Tensor:
        """Each electrode's larger pulse in µA, (batch, 16, time in cycles of 30 / 55,556 s)."""
        waveform, lengths = checked_clips(waveform, lengths)
        processor, presented = self._processor, self._presented(waveform, lengths)
        pieces = (
            piece[:, SETTLED_CYCLE if number else 0 : SETTLED_CYCLE + processor.piece_cycles]
            for number, piece in enumerate(
                processor.currents(presented, lengths, self._implant(waveform))
            )
        )
        total = processor.cycles(waveform.shape[1])
        lower, upper = joined(pieces, total, cycles).unbind(2)
        # The spare channel carries no current, so rolling it round changes nothing.
        larger = self._along_array(lower.maximum(upper.roll(1, dims=2)).mT)
        return _cut(larger, processor.cycles(lengths) - cycles.indices(total)[0])

    def tone_amplitudes(self, waveform: Tensor, lengths: PerClip = None) -> Tensor:
        """What the nerve passes on, (batch, 17 tones, time in blocks of 278 / 55,556 s)."""
        waveform, lengths = checked_clips(waveform, lengths)
        amplitudes = self._amplitudes(waveform, lengths, self._implant(waveform))
        return _cut(amplitudes.mT, block_count(self._processor.cycles(lengths)))

    def _implant(self, like: Tensor, fittings: Fittings | None = None) -> Implant:
        if fittings is None:
            return Implant(*(table.like(like) for table in self._own_tables))
        return self._fitter.implant(fittings, like.dtype)

    def _presented(self, waveform: Tensor, lengths: Tensor) -> Tensor:
        if self._presentation_db_spl is None:
            return waveform
        level_dbfs = self._presentation_db_spl - _FULL_SCALE_DB_SPL
        return set_level(without_padding(waveform, lengths), lengths, level_dbfs)

    def _amplitudes(self, waveform: Tensor, lengths: Tensor, implant: Implant) -> Tensor:
        processor = self._processor
        currents = processor.currents(self._presented(waveform, lengths), lengths, implant)
        pieces = tone_amplitudes(
            currents, processor.piece_cycles, implant.drive_weights, implant.reach
        )
        return joined(pieces, block_count(processor.cycles(waveform.shape[1])))

    def _along_array(self, signals: Tensor) -> Tensor:
        """From (batch, active electrode, time) to all electrodes."""
        active = self._electrodes.like(signals)
        return torch.zeros_like(signals).index_copy(1, active, signals[:, : len(active)])


def _cut(signals: Tensor, lengths: Tensor) -> Tensor:
    """Zero (batch, any, time) signals past each clip's end."""
    per_signal = lengths[:, None].expand(signals.shape[:2]).flatten()
    return without_padding(signals.flatten(0, 1), per_signal).view(signals.shape)


def _per_electrode(name: str, levels_ua: float | Sequence[float]) -> NDArray[np.float64]:
    if np.shape(levels_ua) not in [(), (ELECTRODES,)]:
        raise InputError(f"{name} must be one number, or {ELECTRODES}: one for each electrode.")
    for level_ua in np.ravel(levels_ua).tolist():
        check_number(name, level_ua, 0, MAX_CURRENT_UA)
    return np.full(ELECTRODES, levels_ua, dtype=np.float64)
