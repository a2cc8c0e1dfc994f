"""Butterworth filters run forwards and backwards, in parallel over time.

The two passes together have the impulse response h[n] = sum over poles of Re(c p^(|n| - 1)),
apart from h[0]. So each pole is one complex recurrence in each direction, which is accurate in
float32, needs no padding, and can be started anywhere from a carried state.
"""

from collections.abc import Sequence
from math import log
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from torch import Tensor

from cidet.transforms.kernels import (
    LANES,
    Array,
    Lane,
    Operation,
    Real,
    compiled,
    full_like,
    launch,
    load_within,
)
from cidet.transforms.table import Table
from cidet.transforms.vocoder.tiles import STEPS

_NEGLIGIBLE = 1e-20  # flushed, since denormals are slow
_DIED_AWAY = 1e-9


class ZeroPhaseFilters:
    """One filter for each (low, high) band. An edge at 0 or at Nyquist leaves that side open."""

    def __init__(self, bands_hz: Sequence[Sequence[float]], order: int, sample_rate: int) -> None:
        designs = [_modes(low, high, order, sample_rate) for low, high in bands_hz]
        counts = [len(poles) for poles, _, _ in designs]
        modes = np.zeros((2, len(designs), max(counts)), dtype=complex)
        for channel, (poles, weights, _) in enumerate(designs):
            modes[:, channel, : len(poles)] = poles, weights
        powers = modes[0, ..., None] ** np.arange(STEPS + 1)
        powers[np.abs(powers) < _NEGLIGIBLE] = 0
        ringing = np.ceil(log(_DIED_AWAY) / np.log(np.abs(modes[0]).clip(min=0.5))).astype(int)
        self.ringing_samples, self.reaches = int(ringing.max()), Table(-(-ringing // STEPS))
        self.counts = Table(counts)
        self.centres = Table([centre for _, _, centre in designs])
        self.weights = Table(np.stack([modes[1].real, modes[1].imag], axis=-1))
        self.powers = Table(np.stack([powers.real, powers.imag], axis=-1))

    def __call__(self, signal: Tensor, inside: Tensor) -> Tensor:
        """Filter a tiled signal, zero outside its clips, and cut the result to them again.

        `inside` is 1 within each clip. One channel of either signal or filters serves all.
        """
        return _Filter.apply(signal, inside, self)


def _modes(
    low_hz: float, high_hz: float, order: int, sample_rate: int
) -> tuple[NDArray[np.complex128], NDArray[np.complex128], float]:
    """The poles p (one of each conjugate pair), their weights c, and h[0]."""
    has_low, has_high = low_hz > 0, high_hz < sample_rate / 2
    kind = "bandpass" if has_low and has_high else "highpass" if has_low else "lowpass"
    edges = {"bandpass": [low_hz, high_hz], "highpass": low_hz, "lowpass": high_hz}[kind]
    zeros, poles, gain = scipy.signal.butter(order, edges, kind, output="zpk", fs=sample_rate)
    p = poles.astype(complex)[:, None]
    residues = gain * (p - zeros).prod(axis=1) / (p - poles + np.eye(len(poles))).prod(axis=1)
    weights = residues * gain * (1 - p * zeros).prod(axis=1) / (1 - p * poles).prod(axis=1)
    centre = (not has_low) - 2 * (weights / (1 - poles)).sum().real  # fixed by the gain at 0 Hz
    is_real, is_upper = np.abs(poles.imag) < 1e-12, poles.imag >= 1e-12
    kept = is_real | is_upper
    return poles[kept], (weights * (1 + is_upper))[kept], centre


class _Filter(Operation):
    @staticmethod
    def forward(ctx: Any, signal: Tensor, inside: Tensor, filters: ZeroPhaseFilters) -> Tensor:
        ctx.save_for_backward(inside)
        ctx.filters, ctx.signal_shape = filters, signal.shape
        signal = signal.contiguous()
        counts, powers = filters.counts.like(signal), filters.powers.like(signal)
        batch, tiles, modes = len(signal), signal.shape[2], powers.shape[1]
        channels = max(signal.shape[1], len(counts))
        # (batch, channel, mode, forwards or backwards, real or imaginary, stretch)
        states = signal.new_empty(batch, channels, modes, 2, 2, tiles * LANES)
        output = signal.new_empty(batch, channels, *signal.shape[2:])
        grid = batch, channels * tiles, LANES
        launch(_summarise, grid, signal, counts, powers, states)
        tables = counts, powers, filters.weights.like(signal), filters.centres.like(signal)
        reaches = filters.reaches.like(signal)
        launch(_run, grid, signal, inside, *tables, reaches, states, output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (inside,) = ctx.saved_tensors  # a zero-phase filter is its own adjoint
        return ctx.filters(gradient * inside, inside).sum_to_size(ctx.signal_shape), None, None


@compiled
def _advance(
    real: Real, imag: Real, pole_real: Real, pole_imag: Real, sample: Real
) -> tuple[Real, Real]:
    return (sample - imag * pole_imag) + real * pole_real, real * pole_imag + imag * pole_real


@compiled
def _summarise(
    clip: int, row: int, lane: Lane, signal: Array, counts: Array, powers: Array, states: Array
) -> None:
    """The state that each stretch alone leaves behind, in both directions."""
    channel, tile = divmod(row, signal.shape[2])
    source, design, stretch = channel % signal.shape[1], channel % len(counts), lane + tile * LANES
    for mode in range(counts[design]):
        a_real = a_imag = b_real = b_imag = full_like(signal[clip, source, tile, 0, lane], 0)
        for step in range(STEPS):
            real, imag = powers[design, mode, step, 0], powers[design, mode, step, 1]
            late = signal[clip, source, tile, STEPS - 1 - step, lane]
            early = signal[clip, source, tile, step, lane]
            a_real, a_imag = a_real + late * real, a_imag + late * imag
            b_real, b_imag = b_real + early * real, b_imag + early * imag
        states[clip, channel, mode, 0, 0, stretch] = a_real
        states[clip, channel, mode, 0, 1, stretch] = a_imag
        states[clip, channel, mode, 1, 0, stretch] = b_real
        states[clip, channel, mode, 1, 1, stretch] = b_imag


@compiled
def _carried(states: Array, stretch: Lane, step: int, reach: int, pole: Array) -> tuple[Real, Real]:
    """The state with which a stretch begins, from the `reach` neighbours that still ring in it."""
    real = imag = full_like(states[0, stretch], 0)
    count = states.shape[1]
    for distance in range(min(reach, count), 0, -1):
        other = stretch + step * distance
        real, imag = _advance(real, imag, pole[0], pole[1], load_within(states, 0, other, count))
        imag += load_within(states, 1, other, count)
    return real, imag


@compiled
def _run(
    clip: int,
    row: int,
    lane: Lane,
    signal: Array,
    inside: Array,
    counts: Array,
    powers: Array,
    weights: Array,
    centres: Array,
    reaches: Array,
    states: Array,
    output: Array,
) -> None:
    channel, tile = divmod(row, signal.shape[2])
    source, design, stretch = channel % signal.shape[1], channel % len(counts), lane + tile * LANES
    for step in range(STEPS):
        centre = signal[clip, source, tile, step, lane] * centres[design]
        output[clip, channel, tile, step, lane] = centre
    for mode in range(counts[design]):
        pole_real, pole_imag = powers[design, mode, 1, 0], powers[design, mode, 1, 1]
        by_real, by_imag = weights[design, mode, 0], weights[design, mode, 1]
        reach, whole_stretch = reaches[design, mode], powers[design, mode, STEPS]
        a_real, a_imag = _carried(states[clip, channel, mode, 0], stretch, -1, reach, whole_stretch)
        b_real, b_imag = _carried(states[clip, channel, mode, 1], stretch, 1, reach, whole_stretch)
        for step in range(STEPS):
            back = STEPS - 1 - step
            output[clip, channel, tile, step, lane] += a_real * by_real - a_imag * by_imag
            output[clip, channel, tile, back, lane] += b_real * by_real - b_imag * by_imag
            early, late = (
                signal[clip, source, tile, step, lane],
                signal[clip, source, tile, back, lane],
            )
            a_real, a_imag = _advance(a_real, a_imag, pole_real, pole_imag, early)
            b_real, b_imag = _advance(b_real, b_imag, pole_real, pole_imag, late)
    for step in range(STEPS):
        output[clip, channel, tile, step, lane] *= inside[clip, 0, tile, step, lane]
