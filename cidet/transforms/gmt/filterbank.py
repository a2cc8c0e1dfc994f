"""The processor's 15 analysis channels, from an FFT every 20 samples.

The FFT runs inside the kernel, one frame per lane. Keeping the spectrum in scratch, instead of in
a tensor 13 times the size of the audio, is what makes the analysis fast.
"""

from math import log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.clips import delay
from cidet.transforms.gmt.timing import FRAME_HOP, FRAMES_PER_PEAK
from cidet.transforms.kernels import (
    LANES,
    Array,
    Lane,
    Operation,
    Real,
    add_to,
    compiled,
    full_like,
    launch,
    load_within,
    log2,
    where,
    whole_lanes,
)

FRAME_SAMPLES = 256
CHANNELS = 15  # channel axes hold LANES entries; the spare one is ignored
PEAK_POWER_FLOOR = 2e-6
FIRST_BIN = np.cumsum([5, 2, 2, 1, 2, 2, 2, 3, 4, 4, 5, 6, 7, 8, 10, 56])

_RUN_BINS = 4
_WINDOW = ((np.blackman(FRAME_SAMPLES) + np.hanning(FRAME_SAMPLES)) / 2).astype(np.float32)
_LOG2_OFFSET = {1: 2233 / 1024, 2: 952 / 1024, 3: 62 / 1024}

# A lane takes one frame from each triple, so only a third of the calls look for peaks.
_TRIPLE_HOP = FRAME_HOP * FRAMES_PER_PEAK
_TRIPLES_PER_FRAME = -(-(FRAME_SAMPLES + _TRIPLE_HOP) // _TRIPLE_HOP)

_LEAD = FRAME_SAMPLES - FRAME_HOP
_TRIPLE_OF, _OFFSET_OF = np.divmod(np.arange(FRAME_SAMPLES + _TRIPLE_HOP), _TRIPLE_HOP)

_PAIRS = FRAME_SAMPLES // 2
_ANGLES = 2 * np.pi * np.arange(FRAME_SAMPLES) / FRAME_SAMPLES
_COS, _SIN = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)
_BIT_REVERSED = np.array([int(f"{n:07b}"[::-1], 2) for n in range(_PAIRS // 2)])
_ZERO, _HALF, _ONE, _TWO, _LN_2 = np.array([0, 0.5, 1, 2, log(2)], np.float32)
_FORWARD, _BACK = np.array([-1, 1], np.float32)


class ChannelAnalysis(NamedTuple):
    envelope: Tensor  # (batch, frames, channel), log2 of power
    power: Tensor  # (batch, frames, channel), summed over the channel's bins
    peak_bin: Tensor  # (batch, triples, channel), in the last frame of each triple
    peak_powers: Tensor  # (3, batch, triples, channel): below, at and above the peak's bin


def envelope_scales(first_bins: NDArray[np.int64]) -> NDArray[np.float64]:
    counts = np.diff(first_bins, append=first_bins[-1])
    return np.array([2.0 ** (16 + _LOG2_OFFSET.get(count, 0)) for count in counts])


def analyse(
    signal: Tensor, lengths: Tensor, frames: int, first_bins: Tensor, scales: Tensor
) -> ChannelAnalysis:
    """At least `frames` frames; frame m ends with sample 20 m + 19."""
    triples = whole_lanes(-(-frames // FRAMES_PER_PEAK))
    return ChannelAnalysis(*_Analyse.apply(signal, lengths, first_bins, scales, triples))


class _Analyse(Operation):
    @staticmethod
    def forward(
        ctx: Any, signal: Tensor, lengths: Tensor, first_bins: Tensor, scales: Tensor, triples: int
    ) -> tuple[Tensor, ...]:
        batch, ctx.width = signal.shape
        # (batch, offset, triple): one sample of neighbouring lanes' frames is then contiguous.
        columns = signal.new_empty(batch, whole_lanes(_TRIPLE_HOP), triples + _TRIPLES_PER_FRAME)
        launch(_lay_out, (batch, columns.shape[2], columns.shape[1]), signal, lengths, columns)
        envelope, power = (
            signal.new_empty(batch, triples, FRAMES_PER_PEAK, LANES) for _ in range(2)
        )
        peak_bin = signal.new_empty(batch, triples, LANES)
        peak_powers = signal.new_empty(3, batch, triples, LANES)
        arrays = columns, first_bins, scales, envelope, power, peak_bin, peak_powers
        launch(_sum_channels, (batch, FRAMES_PER_PEAK, triples), *arrays, scratch=FRAME_SAMPLES)
        ctx.save_for_backward(lengths, columns, first_bins, scales, peak_bin)
        ctx.mark_non_differentiable(peak_bin)
        return envelope.flatten(1, 2), power.flatten(1, 2), peak_bin, peak_powers

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        lengths, columns, *tables, peak_bin = ctx.saved_tensors
        envelope, power = (
            g.unflatten(1, (-1, FRAMES_PER_PEAK)).contiguous() for g in gradients[:2]
        )
        result = columns.new_zeros(FRAMES_PER_PEAK, len(columns), _TRIPLE_HOP, columns.shape[2])
        grid = len(columns), FRAMES_PER_PEAK, peak_bin.shape[1]
        arrays = columns, *tables, peak_bin, envelope, power, gradients[3].contiguous(), result
        launch(_sum_channels_back, grid, *arrays, scratch=2 * FRAME_SAMPLES)
        padded = result.sum(dim=0).mT.flatten(1)
        return delay(padded, lengths + _LEAD, -_LEAD, ctx.width), *[None] * 4


@compiled
def _lay_out(
    clip: int, triple: int, offset: Lane, signal: Array, lengths: Array, columns: Array
) -> None:
    sample, end = offset + (triple * _TRIPLE_HOP - _LEAD), min(lengths[clip], signal.shape[1])
    columns[clip, offset, triple] = load_within(signal, clip, sample, end)


@compiled
def _windowed(columns: Array, clip: int, third: int, triple: Lane, n: int) -> Real:
    at = np.uint64(third * FRAME_HOP + n)
    return columns[clip, _OFFSET_OF[at], triple + _TRIPLE_OF[at]] * _WINDOW[np.uint64(n)]


@compiled
def _spectrum(clip: int, third: int, triple: Lane, bins: Array, columns: Array) -> None:
    """Bin k (0 < k < 128) then lies at 2k (real) and 2k + 1.

    The frame's halves change places, which turns the sign of the odd bins, as the envelope needs.
    """
    for n in range(_PAIRS):
        late = _windowed(columns, clip, third, triple, n + _PAIRS)
        _begin_dft(bins, n, late, _windowed(columns, clip, third, triple, n))
    _finish_dft(bins)
    _untangle(bins, 0, _FORWARD)


@compiled
def _bins_of(first_bins: Array, fitting: int, channel: int) -> tuple[int, int]:
    return first_bins[fitting, channel], first_bins[fitting, min(channel + 1, CHANNELS)]


@compiled
def _bin_power(bins: Array, k: int) -> Real:
    return bins[2 * k] * bins[2 * k] + bins[2 * k + 1] * bins[2 * k + 1]


@compiled
def _run_sums(bins: Array, start: int, stop: int) -> tuple[Real, Real, Real]:
    """The real and imaginary parts and the power of up to four bins."""
    real = imag = power = full_like(bins[0], 0)
    for k in range(start, start + _RUN_BINS):
        if k < stop:
            real, imag = real + bins[2 * k], imag + bins[2 * k + 1]
            power += _bin_power(bins, k)
    return real, imag, power


@compiled
def _channel_powers(bins: Array, start: int, stop: int) -> tuple[Real, Real]:
    """Summed over its runs of bins, and over its single bins."""
    coherent = total = full_like(bins[0], 0)
    for run in range(start, stop, _RUN_BINS):
        real, imag, power = _run_sums(bins, run, stop)
        coherent, total = coherent + (real * real + imag * imag), total + power
    return coherent, total


@compiled
def _sum_channels(
    clip: int,
    third: int,
    triple: Lane,
    bins: Array,
    columns: Array,
    first_bins: Array,
    scales: Array,
    envelope: Array,
    power: Array,
    peak_bin: Array,
    peak_powers: Array,
) -> None:
    _spectrum(clip, third, triple, bins, columns)
    fitting = min(clip, len(first_bins) - 1)
    for channel in range(LANES):
        start, stop = _bins_of(first_bins, fitting, channel)
        coherent, power[clip, triple, third, channel] = _channel_powers(bins, start, stop)
        envelope[clip, triple, third, channel] = log2(
            max(coherent * scales[fitting, channel], _ONE)
        )
        if third < FRAMES_PER_PEAK - 1:
            continue

        highest = best = below = at = above = full_like(coherent, 0)
        previous, own = _bin_power(bins, start - 1), _bin_power(bins, start)
        for k in range(start, stop):
            floored, following = max(own, np.float32(PEAK_POWER_FLOOR)), _bin_power(bins, k + 1)
            higher = floored > highest
            highest, best = max(floored, highest), where(higher, np.float32(k), best)
            below, at = where(higher, previous, below), where(higher, own, at)
            above, previous, own = where(higher, following, above), own, following
        peak_bin[clip, triple, channel] = best
        peak_powers[0, clip, triple, channel] = below
        peak_powers[1, clip, triple, channel] = at
        peak_powers[2, clip, triple, channel] = above


@compiled
def _sum_channels_back(
    clip: int,
    third: int,
    triple: Lane,
    bins: Array,
    columns: Array,
    first_bins: Array,
    scales: Array,
    peak_bin: Array,
    envelope: Array,
    power: Array,
    peak_powers: Array,
    result: Array,
) -> None:
    """`envelope`, `power` and `peak_powers` are gradients. Half of the bins' go after the bins."""
    _spectrum(clip, third, triple, bins, columns)
    back, zero, fitting = FRAME_SAMPLES, full_like(bins[0], 0), min(clip, len(first_bins) - 1)
    for n in range(FRAME_SAMPLES):
        bins[back + n] = zero
    for channel in range(CHANNELS):
        start, stop = _bins_of(first_bins, fitting, channel)
        coherent, by_bin = (
            _channel_powers(bins, start, stop)[0],
            power[clip, triple, third, channel],
        )
        by_run = envelope[clip, triple, third, channel] / (coherent * _LN_2)
        by_run = where(coherent * scales[fitting, channel] > _ONE, by_run, _ZERO)
        for run in range(start, stop, _RUN_BINS):
            real, imag, _ = _run_sums(bins, run, stop)
            for k in range(run, min(run + _RUN_BINS, stop)):
                bins[back + 2 * k] += by_bin * bins[2 * k] + by_run * real
                bins[back + 2 * k + 1] += by_bin * bins[2 * k + 1] + by_run * imag
        if third < FRAMES_PER_PEAK - 1:
            continue

        best = peak_bin[clip, triple, channel]
        for side in range(3):
            by_peak = peak_powers[side, clip, triple, channel]
            for k in range(start + side - 1, stop + side - 1):
                weight = where(best == np.float32(k + 1 - side), by_peak, zero)
                bins[back + 2 * k] += weight * bins[2 * k]
                bins[back + 2 * k + 1] += weight * bins[2 * k + 1]

    _untangle(bins, back, _BACK)
    for n in range(_PAIRS):
        _begin_dft(bins, n, bins[back + n], bins[back + n + _PAIRS])
    _finish_dft(bins)
    for n in range(FRAME_SAMPLES):
        # The inverse transform is the same one read backwards, here from the frame's middle.
        pair, at = (_PAIRS // 2 - n // 2) % _PAIRS, np.uint64(third * FRAME_HOP + n)
        value = bins[2 * pair + n % 2] * (_TWO * _WINDOW[n])
        add_to(result, (third, clip, _OFFSET_OF[at], triple + _TRIPLE_OF[at]), value)


@compiled
def _begin_dft(bins: Array, n: int, first: Real, second: Real) -> None:
    """Takes the values n and n + 128 of 128 complex numbers, as pairs of parts, for radix 2."""
    at = 2 * _BIT_REVERSED[np.uint64(n >> 1)] + (n & 1)
    bins[at], bins[at + 2] = first + second, first - second


@compiled
def _turned(bins: Array, at: int, angle: int) -> tuple[Real, Real]:
    cos, sin = _COS[np.uint64(angle)], _SIN[np.uint64(angle)]
    return bins[at] * cos + bins[at + 1] * sin, bins[at + 1] * cos - bins[at] * sin


@compiled
def _finish_dft(bins: Array) -> None:
    """Three passes of radix 4."""
    for stage in range(3):
        step = 4 << (2 * stage)
        for butterfly in range(_PAIRS // 4):
            k = 2 * butterfly & (step - 1)
            a, angle = 8 * butterfly - 3 * k, k << (4 - 2 * stage)
            b, c, d = a + step, a + 2 * step, a + 3 * step
            c_real, c_imag = _turned(bins, c, angle)
            d_real, d_imag = _turned(bins, d, 3 * angle)
            sum_real, sum_imag = c_real + d_real, c_imag + d_imag
            cross_real, cross_imag = c_imag - d_imag, d_real - c_real
            b_real, b_imag = _turned(bins, b, 2 * angle)
            even, odd = bins[a] + b_real, bins[a] - b_real
            bins[a], bins[c] = even + sum_real, even - sum_real
            bins[b], bins[d] = odd + cross_real, odd - cross_real
            even, odd = bins[a + 1] + b_imag, bins[a + 1] - b_imag
            bins[a + 1], bins[c + 1] = even + sum_imag, even - sum_imag
            bins[b + 1], bins[d + 1] = odd + cross_imag, odd - cross_imag


@compiled
def _untangle(scratch: Array, base: int, sign: np.float32) -> None:
    """Between the DFT of even + i * odd samples and the real signal's bins k and 128 - k."""
    for k in range(1, _PAIRS // 2 + 1):
        a, b = base + 2 * k, base + 2 * (_PAIRS - k)
        even_real, even_imag = scratch[a] + scratch[b], scratch[a + 1] - scratch[b + 1]
        odd_real, odd_imag = scratch[a] - scratch[b], scratch[a + 1] + scratch[b + 1]
        cos, sin = sign * _HALF * _COS[k], _HALF * _SIN[k]
        real, imag = odd_real * sin + odd_imag * cos, odd_imag * sin - odd_real * cos
        scratch[a], scratch[a + 1] = _HALF * even_real - real, _HALF * even_imag - imag
        scratch[b], scratch[b + 1] = _HALF * even_real + real, -_HALF * even_imag - imag
