"""Polyphase FIR filtering and resampling that round the same way in every batch.

A matrix product would do, but its summation order depends on the batch's shape (and on TF32),
and the processor's peak picking turns one flipped bit into an audible difference.
"""

from functools import cached_property
from math import ceil, gcd
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.errors import InputError
from cidet.transforms.clips import without_padding
from cidet.transforms.kernels import (
    LANES,
    Array,
    Lane,
    Operation,
    Real,
    compiled,
    full_like,
    launch,
    store_within,
    whole_lanes,
)
from cidet.transforms.table import Table, used_spans

_ROWS_AT_ONCE = 5  # independent sums, to keep the multipliers busy; more overflow AVX2's registers
_NEGLIGIBLE_WEIGHT = 1e-15  # of the largest
_ENDLESS = Table([2**62])
_ZERO = np.float32(0)
_MAX_RESAMPLER_PHASES = 2000
_ZERO_CROSSINGS, _ROLL_OFF, _KAISER_BETA = 64, 0.99, 9.0


class PolyphaseFilter:
    """output[row * phases + phase] = sum of weights[tap, phase] * input[row * hop + tap - lead]."""

    def __init__(self, weights: NDArray[np.float64], hop: int, lead: int = 0) -> None:
        self.weights, self.hop, self.lead = weights, hop, lead
        self.taps, self.phases = weights.shape
        padded = np.pad(weights, [(0, 0), (0, whole_lanes(self.phases) - self.phases)])
        sizes = abs(padded).reshape(self.taps, -1, LANES).max(axis=2)
        is_used = sizes > _NEGLIGIBLE_WEIGHT * sizes.max()
        self._padded, self._used_taps = Table(padded), used_spans(is_used.T)

    def __call__(self, signal: Tensor, lengths: Tensor | None, width: int) -> Tensor:
        """`width` outputs for each clip, reading zeros outside the signal and its `lengths`."""
        return _Filter.apply(signal, lengths, self, width)

    def widened(self) -> "PolyphaseFilter":
        """The same filter with several rows in one, where its phases would leave lanes empty."""
        rows = LANES // gcd(LANES, self.phases) if self.phases < LANES else 1
        shifts = ([(self.hop * n, self.hop * (rows - 1 - n)), (0, 0)] for n in range(rows))
        weights = np.hstack([np.pad(self.weights, shift) for shift in shifts])
        return PolyphaseFilter(weights, self.hop * rows, self.lead)

    @cached_property
    def transposed(self) -> "PolyphaseFilter":
        """The filter that carries gradients from the output back to the input."""
        lead_rows = -(-self.lead // self.hop)
        early = lead_rows * self.hop - self.lead
        weights = np.pad(self.weights, [(early, -(early + self.taps) % self.hop), (0, 0)])
        weights = weights.reshape(-1, self.hop, self.phases)[::-1].transpose(0, 2, 1)
        lead = (len(weights) - 1 - lead_rows) * self.phases
        return PolyphaseFilter(weights.reshape(-1, self.hop), self.phases, lead).widened()


def resampler(from_hz: int, to_hz: int) -> PolyphaseFilter:
    """A sharp Kaiser-windowed sinc: flat to 94% of the lower Nyquist frequency."""
    common_hz = gcd(from_hz, to_hz)
    if max(from_hz, to_hz) // common_hz > _MAX_RESAMPLER_PHASES:
        raise InputError(f"Cannot resample {from_hz} Hz to {to_hz} Hz; use a common sample rate.")
    # As torchaudio designs it, whose import would delay every command that simulates.
    hop, phases = from_hz // common_hz, to_hz // common_hz
    cutoff = min(hop, phases) * _ROLL_OFF / hop  # of the input's Nyquist frequency
    lead = ceil(_ZERO_CROSSINGS / cutoff)
    lags = np.arange(-lead, lead + hop)[:, None] - np.arange(phases) * hop / phases
    crossings = (cutoff * lags).clip(-_ZERO_CROSSINGS, _ZERO_CROSSINGS)
    shape = torch.from_numpy(_KAISER_BETA * np.sqrt(1 - (crossings / _ZERO_CROSSINGS) ** 2))
    weights = cutoff * np.sinc(crossings) * shape.i0().numpy() / np.i0(_KAISER_BETA)
    return PolyphaseFilter(weights, hop, lead).widened()


class _Filter(Operation):
    @staticmethod
    def forward(
        ctx: Any, signal: Tensor, lengths: Tensor | None, fir: PolyphaseFilter, width: int
    ) -> Tensor:
        ctx.fir, ctx.lengths, (batch, ctx.signal_width) = fir, lengths, signal.shape
        weights, output = fir._padded.like(signal), signal.new_empty(batch, width)
        ends = _ENDLESS.like(signal) if lengths is None else lengths.contiguous()
        grid = batch, -(-width // (fir.phases * _ROWS_AT_ONCE)), weights.shape[1]
        tables = weights, fir._used_taps.like(signal), fir.hop, fir.lead, fir.phases
        launch(_filter_rows, grid, signal.contiguous(), ends, *tables, output)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        result = ctx.fir.transposed(gradient, None, ctx.signal_width)
        return result if ctx.lengths is None else without_padding(result, ctx.lengths), *[None] * 3


@compiled
def _sample(signal: Array, position: int, end: int, is_inside: bool) -> Real:
    at = np.uint64(position)  # so that it is not tested for counting from the end
    return signal[at] if is_inside or at < np.uint64(end) else _ZERO


@compiled
def _row_sums(
    is_inside: bool,
    phase: Lane,
    signal: Array,
    weights: Array,
    taps: tuple[int, int],
    origin: int,
    hop: int,
    end: int,
) -> tuple[Real, ...]:
    a = b = c = d = e = full_like(weights[0, phase], 0)
    for tap in range(*taps):
        weight, at = weights[tap, phase], origin + tap
        a += weight * _sample(signal, at, end, is_inside)
        b += weight * _sample(signal, at + hop, end, is_inside)
        c += weight * _sample(signal, at + 2 * hop, end, is_inside)
        d += weight * _sample(signal, at + 3 * hop, end, is_inside)
        e += weight * _sample(signal, at + 4 * hop, end, is_inside)
    return a, b, c, d, e


@compiled
def _filter_rows(
    clip: int,
    group: int,
    phase: Lane,
    signal: Array,
    lengths: Array,
    weights: Array,
    used_taps: Array,
    hop: int,
    lead: int,
    phases: int,
    output: Array,
) -> None:
    first_row, own_end = group * _ROWS_AT_ONCE, lengths[min(clip, len(lengths) - 1)]
    origin, end = first_row * hop - lead, max(min(own_end, signal.shape[1]), 0)
    taps = used_taps[phase // LANES, 0], min(used_taps[phase // LANES, 1], end - origin)
    # Two calls, so that the usual one is compiled without its tests.
    if origin + taps[0] >= 0 and origin + taps[1] + (_ROWS_AT_ONCE - 1) * hop <= end:
        totals = _row_sums(True, phase, signal[clip], weights, taps, origin, hop, end)
    else:
        totals = _row_sums(False, phase, signal[clip], weights, taps, origin, hop, end)
    start = first_row * phases
    for total in totals:
        store_within(output, clip, phase + start, min(start + phases, output.shape[1]), total)
        start += phases
