"""From tone amplitudes, one set per nerve block, back to sound."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from math import ceil, pi
from typing import Any, NamedTuple

import numpy as np
import scipy.signal
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.clips import without_padding
from cidet.transforms.fft_filter import centred_convolution
from cidet.transforms.gmt.cochlea import TONE_EDGES_HZ, TONE_HZ
from cidet.transforms.gmt.timing import BLOCK_SAMPLES, PULSE_RATE_HZ
from cidet.transforms.kernels import (
    Array,
    Lane,
    Real,
    add_to,
    compiled,
    full_like,
    launch,
    load_within,
    store_within,
    where,
    whole_lanes,
)
from cidet.transforms.noise import uniform_noise
from cidet.transforms.pieces import overlapping
from cidet.transforms.table import Table

_NOISE_FILTER_S = 0.064
_PIECE_RAMPS = 3200  # 16 s


class _Ramps(NamedTuple):
    """Amplitudes as straight lines, one from each block to the next, for one piece."""

    begin: Tensor  # (batch, ramp, tone)
    rise: Tensor  # (batch, ramp, tone)
    first: int  # the number of the first ramp
    samples: range


class Resynthesis:
    """Sums amplitude-modulated carriers at any rate. Carriers above Nyquist are left out."""

    def __init__(self, sample_rate: float) -> None:
        self._block_samples = sample_rate * BLOCK_SAMPLES / PULSE_RATE_HZ
        self._tones = int((sample_rate / 2 > TONE_HZ).sum())
        self._turns_per_sample = Table(TONE_HZ[: self._tones] / sample_rate)
        offsets = np.arange(whole_lanes(ceil(self._block_samples)))
        angles = 2 * pi * self._turns_per_sample.values[:, None] * offsets
        self._oscillators = Table([np.cos(angles), np.sin(angles)])
        self._progress = Table([offsets / self._block_samples])
        self._sample_rate = sample_rate

    def on_tones(
        self, amplitudes: Tensor, blocks: Tensor, phases: Tensor, lengths: Tensor, width: int
    ) -> Iterator[Tensor]:
        """Consecutive pieces of sound, zero past `lengths`.

        `amplitudes` (batch, block, tone) holds `blocks` for each clip; `phases` is in radians.
        """
        tables = self._oscillators.like(amplitudes), self._progress.like(amplitudes)
        for begin, rise, first, samples in self._ramps(amplitudes, blocks, width):
            knots = torch.arange(first, first + begin.shape[1] + 1, device=blocks.device)
            times = knots.double() * self._block_samples
            starts = times.ceil()
            # sin(a + b) = sin a cos b + cos a sin b, with b tabulated over one ramp.
            turns = (starts[:-1, None] * self._turns_per_sample.like(starts)).frac()
            angles = 2 * pi * turns.to(begin.dtype) + phases[:, None, : self._tones]
            at_start = torch.stack([angles.sin(), angles.cos()])
            lateness = ((starts - times) / self._block_samples).to(begin.dtype)
            columns = starts.long().clamp(max=samples.stop) - samples.start
            audio = _Tones.apply(begin, rise, at_start, columns, lateness, *tables, len(samples))
            yield without_padding(audio, lengths - samples.start)

    def on_noise(
        self, amplitudes: Tensor, blocks: Tensor, seeds: Tensor, lengths: Tensor, width: int
    ) -> Iterator[Tensor]:
        """As `on_tones`, each tone replaced by equally strong noise that fills its step."""
        filters = self._noise_filters.like(amplitudes)
        run_in = filters.shape[1] // 2
        for begin, rise, first, samples in self._ramps(amplitudes, blocks, width):
            numbers = torch.arange(samples.start, samples.stop, device=blocks.device)
            times = numbers.double() / self._block_samples - first
            ramp = times.long().clamp(max=begin.shape[1] - 1)
            sizes = (begin[:, ramp] + rise[:, ramp] * (times - ramp).to(rise.dtype)[:, None]).abs()
            count = len(samples) + 2 * run_in
            white = uniform_noise(seeds, self._tones, count, begin.dtype, samples.start)
            bands = centred_convolution(white, filters)[..., run_in:-run_in].transpose(1, 2)
            yield without_padding((sizes * bands).sum(dim=2), lengths - samples.start)

    @cached_property
    def _noise_filters(self) -> Table:
        taps, rate = round(_NOISE_FILTER_S * self._sample_rate) | 1, self._sample_rate
        edges = pairwise(np.minimum(TONE_EDGES_HZ[: self._tones + 1], 0.499 * rate))
        filters = np.array([scipy.signal.firwin(taps, e, pass_zero=False, fs=rate) for e in edges])
        return Table(filters / np.linalg.norm(filters, axis=1, keepdims=True))

    def _ramps(self, amplitudes: Tensor, blocks: Tensor, width: int) -> Iterator[_Ramps]:
        """A clip's amplitudes go on in a straight line for one block after its last, then hold."""
        knots = torch.arange(int(width / self._block_samples) + 2, device=blocks.device)
        clips, last = torch.arange(len(blocks), device=blocks.device)[:, None], blocks[:, None] - 1
        amplitudes = amplitudes[..., : self._tones]
        last_rise = amplitudes[clips, last] - amplitudes[clips, last - 1]
        values = amplitudes[clips, knots.minimum(last)] + (knots > last)[..., None] * last_rise
        for number, piece in enumerate(overlapping(values, _PIECE_RAMPS, 0, 1)):
            first = number * _PIECE_RAMPS
            start, stop = (ceil(n * self._block_samples) for n in (first, first + _PIECE_RAMPS))
            begin, rise = piece[:, :-1].contiguous(), piece.diff(dim=1).contiguous()
            yield _Ramps(begin, rise, first, range(start, min(stop, width)))


class _Tones(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        *tensors, width = inputs
        begin, progress = tensors[0], tensors[-1]
        audio = begin.new_empty(len(begin), width)
        ctx.grid = *begin.shape[:2], progress.shape[1]
        launch(_play, ctx.grid, *tensors, audio)
        ctx.save_for_backward(*tensors)
        return audio

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        begin = ctx.saved_tensors[0]
        results = torch.zeros_like(begin), torch.zeros_like(begin)
        launch(_play_back, ctx.grid, *ctx.saved_tensors, gradient.contiguous(), *results)
        return *results, *[None] * 6


@compiled
def _carrier(
    clip: int, ramp: int, tone: int, offset: Lane, at_start: Array, oscillators: Array
) -> Real:
    return (
        oscillators[0, tone, offset] * at_start[0, clip, ramp, tone]
        + oscillators[1, tone, offset] * at_start[1, clip, ramp, tone]
    )


@compiled
def _play(
    clip: int,
    ramp: int,
    offset: Lane,
    begin: Array,
    rise: Array,
    at_start: Array,
    starts: Array,
    lateness: Array,
    oscillators: Array,
    progress: Array,
    audio: Array,
) -> None:
    along = progress[0, offset] + lateness[ramp]
    total = full_like(along, 0)
    for tone in range(begin.shape[2]):
        amplitude = along * rise[clip, ramp, tone] + begin[clip, ramp, tone]
        total += abs(amplitude) * _carrier(clip, ramp, tone, offset, at_start, oscillators)
    store_within(audio, clip, offset + starts[ramp], starts[ramp + 1], total)


@compiled
def _play_back(
    clip: int,
    ramp: int,
    offset: Lane,
    begin: Array,
    rise: Array,
    at_start: Array,
    starts: Array,
    lateness: Array,
    oscillators: Array,
    progress: Array,
    gradient: Array,
    by_begin: Array,
    by_rise: Array,
) -> None:
    along = progress[0, offset] + lateness[ramp]
    by_audio = load_within(gradient, clip, offset + starts[ramp], starts[ramp + 1])
    for tone in range(begin.shape[2]):
        amplitude = along * rise[clip, ramp, tone] + begin[clip, ramp, tone]
        by_size = by_audio * _carrier(clip, ramp, tone, offset, at_start, oscillators)
        by_amplitude = where(amplitude < np.float32(0), by_size * np.float32(-1), by_size)
        add_to(by_begin, (clip, ramp, tone), by_amplitude)
        add_to(by_rise, (clip, ramp, tone), by_amplitude * along)
