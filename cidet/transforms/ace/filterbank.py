"""ACE's microphone and its channels, each of which is a filter made of bins of a 128-point DFT."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.clips import delay
from cidet.transforms.kernels import (
    Array,
    Lane,
    Operation,
    compiled,
    full_like,
    launch,
    whole_lanes,
)
from cidet.transforms.polyphase import PolyphaseFilter
from cidet.transforms.table import Table

PROCESSOR_RATE_HZ = 16000
FRAME_SAMPLES = 128
BIN_HZ = PROCESSOR_RATE_HZ / FRAME_SAMPLES

# fmt: off
_MICROPHONE_DB = {
    0: -24, 125: -17, 250: -10, 500: -5, 1000: 0, 2000: 5, 3000: 8, 3500: 9, 4000: 8, 4500: 5,
    5000: 2, 6000: -2, 6500: -4, 7000: -8, 7250: -17, 7500: -34, 8000: -120,
}
_BINS_PER_CHANNEL = (  # for 1 to 22 channels
    (62,),
    (7, 55),
    (7, 15, 40),
    (7, 8, 16, 31),
    (3, 4, 8, 16, 31),
    (3, 4, 6, 9, 15, 25),
    (3, 4, 4, 6, 9, 14, 22),
    (2, 2, 3, 4, 6, 9, 14, 22),
    (2, 2, 3, 3, 5, 7, 9, 13, 18),
    (2, 2, 3, 3, 4, 5, 7, 9, 12, 15),
    (1, 2, 2, 2, 3, 4, 5, 7, 9, 12, 15),
    (1, 2, 2, 2, 2, 3, 4, 5, 7, 9, 11, 14),
    (1, 2, 2, 2, 2, 3, 3, 4, 5, 7, 8, 10, 13),
    (1, 2, 2, 2, 2, 2, 3, 3, 4, 5, 6, 8, 9, 13),
    (1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 5, 6, 8, 9, 13),
    (1, 1, 1, 2, 2, 2, 2, 2, 3, 4, 4, 5, 6, 7, 9, 11),
    (1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9),
    (1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9),
    (1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9),
    (1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8),
    (1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 4, 5, 6, 6, 7, 8),
    (1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 4, 5, 5, 6, 7, 8),
)
# fmt: on
_MIDDLE = FRAME_SAMPLES // 2
_GAIN = 10**1.8
_TONE_POWER = {1: 1024, 2: 1475.5967}  # that a unit tone gives in so many bins; 1536 in more


def designed_microphone() -> NDArray[np.float64]:
    """129 symmetric taps, which are also the pre-emphasis."""
    frequencies_hz = np.linspace(0, PROCESSOR_RATE_HZ / 2, 513)
    gains_db = np.interp(frequencies_hz, list(_MICROPHONE_DB), list(_MICROPHONE_DB.values()))
    gains = 10 ** (gains_db / 20)
    return scipy.signal.firwin2(129, frequencies_hz, gains, window=None, fs=PROCESSOR_RATE_HZ)


def usual_first_bins(channels: int) -> NDArray[np.int64]:
    """Of each channel, and the end of the last."""
    return np.cumsum([2, *_BINS_PER_CHANNEL[channels - 1]])


def channel_gain(bins: int) -> float:
    """The largest response to a unit tone, among 2,048 frequencies."""
    return abs(np.fft.fft(_bin_filters(np.arange(bins)).sum(axis=1), 2048)).max() / 2


class Analysis:
    """Each frame's power in each band: a channel, or with `power_sum` a bin."""

    def __init__(self, first_bins: NDArray[np.int64], hop: int, power_sum: bool) -> None:
        bins, widths = np.arange(first_bins[0], first_bins[-1]), np.diff(first_bins)
        filters = _GAIN * _bin_filters(bins)
        if power_sum:
            filters /= np.sqrt([_TONE_POWER.get(width, 1536) for width in widths]).repeat(widths)
        else:
            filters = np.add.reduceat(filters, first_bins[:-1] - bins[0], axis=1)
            filters /= [channel_gain(width) for width in widths]
        self.whole = PolyphaseFilter(np.hstack([filters.real, filters.imag]), hop)
        self.halves = Table(np.stack([filters.real, filters.imag])[:, _MIDDLE:].swapaxes(1, 2))

    def __call__(self, signal: Tensor, lengths: Tensor, frames: int) -> Tensor:
        """(batch, band, frames), which must be whole lanes."""
        hop = self.whole.hop
        rows = whole_lanes(frames + FRAME_SAMPLES // hop)
        return _Analyse.apply(delay(signal, lengths, FRAME_SAMPLES - hop, rows * hop), self, frames)


def _bin_filters(bins: NDArray[np.int64]) -> NDArray[np.complex128]:
    """(sample, bin), with the alternating signs that put neighbouring bins in phase."""
    turns = np.arange(FRAME_SAMPLES)[:, None] * bins / FRAME_SAMPLES
    window = scipy.signal.get_window("hann", FRAME_SAMPLES)
    return window[:, None] * (-1.0) ** bins * np.exp(-2j * np.pi * turns)


class _Analyse(Operation):
    @staticmethod
    def forward(ctx: Any, signal: Tensor, analysis: Analysis, frames: int) -> Tensor:
        (clips, ctx.width), ctx.whole = signal.shape, analysis.whole
        rows, halves = signal.view(clips, -1, ctx.whole.hop), analysis.halves.like(signal)
        by_phase, power = (
            rows.new_empty(rows.mT.shape),
            rows.new_empty(clips, halves.shape[1], frames),
        )
        parts = rows.new_empty(clips if ctx.needs_input_grad[0] else 0, 2, *power.shape[1:])
        launch(_transpose, (clips, 1, rows.shape[1]), rows, by_phase)
        launch(_analyse, (clips, 1, frames), by_phase, halves, power, parts, scratch=FRAME_SAMPLES)
        ctx.save_for_backward(parts)
        return power

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        by_frame = (2 * gradient[:, None] * ctx.saved_tensors[0]).permute(0, 3, 1, 2).flatten(1)
        return ctx.whole.transposed(by_frame, None, ctx.width), None, None


@compiled
def _transpose(clip: int, _: int, row: Lane, rows: Array, by_phase: Array) -> None:
    """PyTorch takes three times as long."""
    for phase in range(rows.shape[2]):
        by_phase[clip, phase, row] = rows[clip, row, phase]


@compiled
def _analyse(
    clip: int,
    _: int,
    frame: Lane,
    held: Array,
    by_phase: Array,
    halves: Array,
    power: Array,
    parts: Array,
) -> None:
    """About a frame's middle, real parts are even and imaginary ones odd, which halves the work."""
    hop, last = by_phase.shape[1], halves.shape[1] - 1
    for row in range(-(-FRAME_SAMPLES // hop)):
        for phase in range(min(hop, FRAME_SAMPLES - row * hop)):
            held[row * hop + phase] = by_phase[clip, phase, frame + row]
    for lag in range(1, _MIDDLE):
        early, late = held[_MIDDLE - lag], held[_MIDDLE + lag]
        held[_MIDDLE + lag], held[_MIDDLE - lag] = late + early, late - early
    for band in range(0, last + 1, 2):  # two at once, to keep the multipliers busy
        other = min(band + 1, last)
        real = imag = other_real = other_imag = full_like(held[0], 0)
        for lag in range(_MIDDLE):
            even, odd = held[_MIDDLE + lag], held[_MIDDLE - lag]
            real += even * halves[0, band, lag]
            imag += odd * halves[1, band, lag]
            other_real += even * halves[0, other, lag]
            other_imag += odd * halves[1, other, lag]
        power[clip, band, frame] = real * real + imag * imag
        power[clip, other, frame] = other_real * other_real + other_imag * other_imag
        if len(parts):
            parts[clip, 0, band, frame], parts[clip, 1, band, frame] = real, imag
            parts[clip, 0, other, frame], parts[clip, 1, other, frame] = other_real, other_imag
