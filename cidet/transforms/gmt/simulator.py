"""The paper's simulator: HiRes 120 exactly as its toolbox has it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Annotated

import numpy as np
import scipy
import torch
from annotated_types import Interval
from numpy.typing import NDArray
from torch import Tensor

from cidet.errors import InputError
from cidet.settings import checked
from cidet.transforms.clips import without_padding
from cidet.transforms.fft_filter import centred_convolution
from cidet.transforms.gmt.filterbank import CHANNELS
from cidet.transforms.gmt.fitting import ELECTRODE_HZ, ELECTRODES, Fittings, HiResMap, map_tables
from cidet.transforms.gmt.processor import HiResProcessor
from cidet.transforms.gmt.stimulation import MAX_CURRENT_UA
from cidet.transforms.implant.cochlea import TONE_EDGES_HZ, spread_weights
from cidet.transforms.implant.maps import evenly_along
from cidet.transforms.implant.nerve import drive_fields
from cidet.transforms.implant.resynthesis import Resynthesis
from cidet.transforms.implant.simulator import (
    Carrier,
    Ear,
    ImplantSimulator,
    LevelDbSpl,
    ShiftMm,
    Spread,
)
from cidet.transforms.noise import uniform_noise
from cidet.transforms.simulator import SampleRate
from cidet.transforms.table import Table

Channels = Annotated[int, Interval(ge=1, le=CHANNELS)]
CurrentUa = Annotated[float, Interval(ge=0, le=MAX_CURRENT_UA)]
InputRangeDb = Annotated[float, Interval(ge=1, le=120)]

_NOISE_FILTER_S = 0.064


@checked
class GMT(ImplantSimulator):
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

    _processor: HiResProcessor

    def __init__(
        self,
        sample_rate: SampleRate = 16000,
        threshold_ua: CurrentUa | Sequence[CurrentUa] = 50.0,
        comfort_ua: CurrentUa | Sequence[CurrentUa] = 500.0,
        input_range_db: InputRangeDb = 60.0,
        spread: Spread = 1.0,
        presentation_db_spl: LevelDbSpl | None = None,
        carrier: Carrier = "tone",
        channels: Channels = 15,
        insertion_shift_mm: ShiftMm = 0.0,
    ) -> None:
        thresholds = _per_electrode("threshold_ua", threshold_ua)
        comforts = _per_electrode("comfort_ua", comfort_ua)
        if (comforts < thresholds).any():
            raise InputError("comfort_ua must not lie below threshold_ua at any electrode.")
        arrays = [evenly_along(ELECTRODES, count) for count in range(2, ELECTRODES + 1)]
        maps = [map_tables(on, thresholds[on], comforts[on], input_range_db) for on in arrays]
        active, own_map = arrays[channels - 1], maps[channels - 1]
        super().__init__(
            sample_rate,
            HiResProcessor(sample_rate, own_map, own_map),
            Ear(
                np.arange(ELECTRODES) + 1, active, ELECTRODE_HZ[active], spread, insertion_shift_mm
            ),
            (Resynthesis if carrier == "tone" else _FilteredNoise)(sample_rate),
            presentation_db_spl,
        )
        places_hz = [np.pad(ELECTRODE_HZ[on], (0, ELECTRODES - len(on)), "edge") for on in arrays]
        self._by_channels = [Table(column) for column in (places_hz, *zip(*maps, strict=True))]

    def simulate_fitted(
        self, waveform: Tensor, lengths: Tensor, seeds: Tensor, fittings: Fittings
    ) -> Tensor:
        """`simulate`, each clip with a fitting of its own instead of this simulator's."""
        channels, spread, shift_mm = fittings
        places_hz = self._by_channels[0].like(spread)[channels - 1]
        maps = HiResMap(*(table.like(waveform)[channels - 1] for table in self._by_channels[1:]))
        pulses = self._processor.mapped_pulses(self._presented(waveform, lengths), lengths, maps)
        fields = drive_fields(spread_weights(places_hz, spread, shift_mm))
        amplitudes = self._amplitudes(waveform, pulses, fields)
        return self._sound(amplitudes, lengths, seeds, waveform.shape[1])


def _per_electrode(name: str, levels_ua: float | Sequence[float]) -> NDArray[np.float64]:
    if np.shape(levels_ua) not in [(), (ELECTRODES,)]:
        raise InputError(f"{name} must be one number, or {ELECTRODES}: one for each electrode.")
    return np.full(ELECTRODES, levels_ua, dtype=np.float64)


class _FilteredNoise(Resynthesis):
    """Each tone replaced by equally strong noise that fills its step, filtered for every clip."""

    def __call__(
        self, amplitudes: Tensor, blocks: Tensor, seeds: Tensor, lengths: Tensor, width: int
    ) -> Iterator[Tensor]:
        filters = self._filters.like(amplitudes)
        run_in = filters.shape[1] // 2
        for knots, first, samples in self._ramps(amplitudes, blocks, width):
            begin, rise = knots[:, :-1], knots.diff(dim=1)
            numbers = torch.arange(samples.start, samples.stop, device=blocks.device)
            times = numbers.double() / self._ramp_samples - first
            ramp = times.long().clamp(max=begin.shape[1] - 1)
            sizes = (begin[:, ramp] + rise[:, ramp] * (times - ramp).to(rise.dtype)[:, None]).abs()
            count = len(samples) + 2 * run_in
            white = uniform_noise(seeds, self._tones, count, begin.dtype, samples.start)
            bands = centred_convolution(white, filters)[..., run_in:-run_in].transpose(1, 2)
            yield without_padding((sizes * bands).sum(dim=2), lengths - samples.start)

    @cached_property
    def _filters(self) -> Table:
        taps, rate = round(_NOISE_FILTER_S * self._sample_rate) | 1, self._sample_rate
        edges = pairwise(np.minimum(TONE_EDGES_HZ[: self._tones + 1], 0.499 * rate))
        filters = np.array([scipy.signal.firwin(taps, e, pass_zero=False, fs=rate) for e in edges])
        return Table(filters / np.linalg.norm(filters, axis=1, keepdims=True))
