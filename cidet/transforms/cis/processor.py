"""The CIS sound processor, from sound to one pulse on every channel in each cycle."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.implant.followers import Follower, Shape, whole_segments
from cidet.transforms.implant.maps import PatientMap, Values
from cidet.transforms.implant.processor import (
    FULL_SCALE_DB_SPL,
    ForgetfulProcessor,
    amplified,
    magnitude,
)
from cidet.transforms.implant.schedule import NERVE_RATE_HZ, Pulses, Schedule
from cidet.transforms.kernels import (
    LANES,
    Array,
    Lane,
    Operation,
    Real,
    compiled,
    full_like,
    launch,
    log2,
    sqrt,
    where,
)
from cidet.transforms.polyphase import PolyphaseFilter
from cidet.transforms.table import Table

PROCESSOR_RATE_HZ = 48000
BASE_ENVELOPE = 0.000355656  # 25 dB SPL

_INPUT_GAIN = 10 ** ((FULL_SCALE_DB_SPL - 93.9794) / 20)
_PREEMPHASIS = Follower(Shape.HIGHPASS, 0.876976, scale=0.938488 / 0.876976 * _INPUT_GAIN)
# Powers are multiples of that of 53 dB SPL, and levels their logarithms to base 2.
_KNEE = 4e-10 * 10**5.3
_START, _LIMIT = (math.log2(10) * (db_spl - 53) / 10 for db_spl in (65, 106))
_FAST, _SLOW = math.exp(-1 / 192), math.exp(-1 / 768)
# The logarithm shows a power all the way down to its floor.
_LEVEL = Follower(Shape.LEVEL, _FAST, 2**_START, _KNEE**-0.5, 1e-20 / _KNEE, time_constants=75)
_ATTACK = Follower(Shape.SMOOTH, _FAST, _START)
_GAIN = Follower(Shape.COMPRESSOR, _SLOW, _START, limit=_LIMIT)
# The filters ring in segments, each after a run-in in which the past falls to 4e-11.
_RING_CYCLES, _RING_TIME_CONSTANTS = 512, 30
_LOUDNESS = 1.17  # gives the default map GMT's mean tone power at 65 dB SPL
_ZERO, _ONE, _LOG2_E = np.float32(0), np.float32(1), np.float32(math.log2(math.e))
_NEGLIGIBLE = np.float32(1e-18)  # flushed, since denormals are slow


class CISStages(NamedTuple):
    input: Tensor  # (batch, samples), at the processor's rate and level
    preemphasised: Tensor  # (batch, samples)
    gain_controlled: Tensor  # (batch, samples)
    envelope: Tensor  # (batch, channel, cycles)
    currents: Tensor  # (batch, channel, cycles), in µA
    model_tones: Tensor | None = None  # (batch, 17 tones, blocks of 5 ms)


class CISProcessor(ForgetfulProcessor):
    """`widths` stretch each filter's bandwidth."""

    def __init__(
        self,
        sample_rate: int,
        patient: PatientMap,
        centres_hz: Values,
        widths: Values,
        hop: int,
        maplaw: float,
        saturation: float,
    ) -> None:
        super().__init__(sample_rate, PROCESSOR_RATE_HZ, hop)
        channels = patient.channels
        step = Fraction(hop * NERVE_RATE_HZ, channels * PROCESSOR_RATE_HZ)
        self.schedule = Schedule(tuple(range(channels)), step, spare_columns=LANES - channels)
        self._numerators, poles = _gammatones(centres_hz, widths, hop)
        self._run_in = math.ceil(_RING_TIME_CONSTANTS / -math.log(max(abs(poles).max(), 1e-9)))
        steepness = maplaw / (saturation - BASE_ENVELOPE)
        growth = np.outer([steepness, 1 - BASE_ENVELOPE * steepness, 1 + maplaw], np.ones(channels))
        ends = np.array([patient.threshold, patient.comfort])
        self._tables = [  # with lines from the maplaw's logarithm to the device's current, or felt
            Table(
                np.pad(
                    [poles.real, poles.imag, *growth, low, (high - low) / math.log2(1 + maplaw)],
                    [(0, 0), (0, LANES - channels)],
                )
            )
            for low, high in (ends, patient.felt_ua(ends, _LOUDNESS))
        ]

    def stages(self, waveform: Tensor, lengths: Tensor) -> CISStages:
        signal, _ = self._resampled(waveform, lengths)
        *signals, parts = self._analysed(waveform, lengths)
        currents, rung = _Ring.apply(parts, self._tables[False].like(parts), self._run_in)
        samples, channels = self._own_samples(waveform.shape[1]), self.schedule.slots
        return CISStages(
            *(each[:, :samples] for each in (_INPUT_GAIN * signal, *signals)),
            *(each[..., :channels].mT for each in (magnitude(rung.square().sum(2)), currents)),
        )

    def _fired(self, waveform: Tensor, lengths: Tensor, as_felt: bool) -> Pulses:
        parts = self._analysed(waveform, lengths)[-1]
        currents, _ = _Ring.apply(parts, self._tables[as_felt].like(parts), self._run_in)
        return Pulses(currents[:, :, None])

    def _analysed(self, waveform: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Ends with what the filters' poles get, (batch, cycles, real or imaginary, column)."""
        cycles = self.cycles(waveform.shape[1])
        width = whole_segments(cycles * self._hop)
        signal, _ = self._resampled(waveform, lengths, width)
        preemphasised = _PREEMPHASIS(signal, may_overwrite=True)
        level = _ATTACK(_LEVEL(preemphasised), may_overwrite=True)
        controlled = amplified(preemphasised, _GAIN(level, may_overwrite=True))
        parts = self._numerators(controlled, None, cycles * 2 * LANES)
        return preemphasised, controlled, parts.view(len(parts), cycles, 2, LANES)


def _gammatones(centres_hz: Values, widths: Values, hop: int) -> tuple[PolyphaseFilter, np.ndarray]:
    """Third-order complex filters, each read once a cycle, in its own slot.

    1 / (1 - p/z) = (the first `hop` powers of p/z) / (1 - (p/z)^hop), so a short filter at the
    full rate leaves a recursion that runs only once a cycle.
    """
    bandwidths_hz = 24.7 + centres_hz / 9.265
    radii = np.exp(-16 * widths * bandwidths_hz / PROCESSOR_RATE_HZ)
    poles = radii * np.exp(2j * np.pi * centres_hz / PROCESSOR_RATE_HZ)
    gains = 2 * (1 - radii) ** 3 * np.sqrt(37.652 / bandwidths_hz)
    counts = np.convolve(np.convolve(np.ones(hop), np.ones(hop)), np.ones(hop))
    weights = np.zeros((len(counts) + hop - 1, LANES), dtype=complex)
    for channel, (pole, gain) in enumerate(zip(poles, gains, strict=True)):
        slot = channel * hop // len(poles)
        response = gain * counts * pole ** np.arange(len(counts))
        weights[slot : slot + len(counts), channel] = response[::-1]
    weights[abs(weights) < _NEGLIGIBLE] = 0
    numerators = PolyphaseFilter(np.hstack([weights.real, weights.imag]), hop, len(counts) - 1)
    return numerators, poles**hop * (radii**hop > _NEGLIGIBLE)


class _Ring(Operation):
    """Three equal complex poles, and the map. Gives the currents, and the filters' outputs."""

    @staticmethod
    def forward(ctx: Any, parts: Tensor, table: Tensor, run_in: int) -> tuple[Tensor, Tensor]:
        clips, cycles = parts.shape[:2]
        currents, rung = parts.new_empty(clips, cycles, LANES), parts.new_empty(parts.shape)
        ctx.grid, ctx.run_in = (clips, -(-cycles // _RING_CYCLES), LANES), run_in
        launch(_ring, ctx.grid, parts.contiguous(), table, run_in, currents, rung)
        ctx.save_for_backward(rung, table)
        return currents, rung

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        by_currents, by_rung = (each.contiguous() for each in gradients)
        result = torch.empty_like(by_rung)
        launch(_ring_back, ctx.grid, *ctx.saved_tensors, ctx.run_in, by_currents, by_rung, result)
        return result, None, None


_Complex = tuple[Real, Real]


@compiled
def _turned(state: _Complex, added: _Complex, table: Array, column: Lane) -> _Complex:
    real = (added[0] - state[1] * table[1, column]) + state[0] * table[0, column]
    imag = (added[1] + state[0] * table[1, column]) + state[1] * table[0, column]
    sounds = abs(real) + abs(imag) > _NEGLIGIBLE
    return where(sounds, real, _ZERO), where(sounds, imag, _ZERO)


@compiled
def _current(real: Real, imag: Real, table: Array, column: Lane) -> tuple[Real, Real]:
    """And its slope in either part, divided by that part."""
    envelope = sqrt(real * real + imag * imag)
    grown = envelope * table[2, column] + table[3, column]
    current = log2(max(min(grown, table[4, column]), _ONE)) * table[6, column] + table[5, column]
    is_free = (grown > _ONE) & (grown < table[4, column]) & (current > _ZERO)
    slope = table[6, column] * table[2, column] * _LOG2_E / (grown * envelope)
    return max(current, _ZERO), where(is_free, slope, _ZERO)


@compiled
def _ring(
    clip: int,
    segment: int,
    column: Lane,
    parts: Array,
    table: Array,
    run_in: int,
    currents: Array,
    rung: Array,
) -> None:
    """`table` has the pole, the line and the top of the maplaw's argument, and a last line."""
    first, zero = segment * _RING_CYCLES, full_like(table[0, column], 0)
    a = b = c = zero, zero
    for cycle in range(max(first - run_in, 0), min(first + _RING_CYCLES, parts.shape[1])):
        arriving = parts[clip, cycle, 0, column], parts[clip, cycle, 1, column]
        a = _turned(a, arriving, table, column)
        b = _turned(b, a, table, column)
        c = _turned(c, b, table, column)
        if cycle >= first:
            rung[clip, cycle, 0, column], rung[clip, cycle, 1, column] = c
            currents[clip, cycle, column] = _current(c[0], c[1], table, column)[0]


@compiled
def _ring_back(
    clip: int,
    segment: int,
    column: Lane,
    rung: Array,
    table: Array,
    run_in: int,
    by_currents: Array,
    by_rung: Array,
    result: Array,
) -> None:
    """Swapping the parts conjugates the poles."""
    first, zero = segment * _RING_CYCLES, full_like(table[0, column], 0)
    a = b = c = zero, zero
    for cycle in range(min(first + _RING_CYCLES + run_in, rung.shape[1]) - 1, first - 1, -1):
        real, imag = rung[clip, cycle, 0, column], rung[clip, cycle, 1, column]
        slope = by_currents[clip, cycle, column] * _current(real, imag, table, column)[1]
        by_real = slope * real + by_rung[clip, cycle, 0, column]
        a = _turned(a, (slope * imag + by_rung[clip, cycle, 1, column], by_real), table, column)
        b = _turned(b, a, table, column)
        c = _turned(c, b, table, column)
        if cycle < first + _RING_CYCLES:
            result[clip, cycle, 1, column], result[clip, cycle, 0, column] = c
