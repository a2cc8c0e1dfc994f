"""From tone amplitudes, one set per nerve block, back to sound."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import pairwise
from math import ceil, log2, pi
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.implant.cochlea import TONE_EDGES_HZ, TONE_HZ
from cidet.transforms.implant.schedule import NERVE_RATE_HZ, TOOLBOX_BLOCK_SAMPLES
from cidet.transforms.kernels import (
    Array,
    Lane,
    Operation,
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

_PIECE_SAMPLES = 3200 * TOOLBOX_BLOCK_SAMPLES  # of the nerve: 16 s
_NOISE_LOOP_S = 8  # at least
_FLATTENINGS = 3


class _Ramps(NamedTuple):
    """Amplitudes as straight lines, one from each knot to the next, for one piece."""

    knots: Tensor  # (batch, ramps + 1, tone)
    first: int  # the number of the first ramp
    samples: range


class Resynthesis:
    """Sums amplitude-modulated tones at any rate. Those above Nyquist are left out.

    With `on_noise`, each tone is replaced by equally strong noise that fills its step.
    """

    def __init__(
        self,
        sample_rate: float,
        block_samples: int = TOOLBOX_BLOCK_SAMPLES,
        lowest_tone: int = 0,
        on_noise: bool = False,
    ) -> None:
        self.block_samples, self.lowest_tone = block_samples, lowest_tone
        self._sample_rate, self._on_noise = sample_rate, on_noise
        self._ramp_samples = sample_rate * block_samples / NERVE_RATE_HZ
        tone_hz = TONE_HZ[sample_rate / 2 > TONE_HZ][lowest_tone:]
        self._tones, self._turns_per_sample = len(tone_hz), tuple(tone_hz / sample_rate)
        offsets = np.arange(whole_lanes(ceil(self._ramp_samples)))
        angles = 2 * pi * np.outer(self._turns_per_sample, offsets)
        self._oscillators = Table(np.stack([np.cos(angles), np.sin(angles)], axis=1).reshape(1, -1))
        self._progress = Table([offsets / self._ramp_samples])

    def __call__(
        self, amplitudes: Tensor, blocks: Tensor, seeds: Tensor, lengths: Tensor, width: int
    ) -> Iterator[Tensor]:
        """Consecutive pieces of sound, zero past `lengths`.

        `amplitudes` (batch, block, tone) holds `blocks` for each clip.
        """
        draws = uniform_noise(seeds, 1, len(TONE_HZ), amplitudes.dtype)[:, 0, self.lowest_tone :]
        return self.with_phases(amplitudes, blocks, pi * draws, lengths, width)

    def with_phases(
        self, amplitudes: Tensor, blocks: Tensor, phases: Tensor, lengths: Tensor, width: int
    ) -> Iterator[Tensor]:
        """`phases` (batch, tone) is in radians, of a tone's period or of a noise's loop."""
        progress, phases = self._progress.like(amplitudes), phases[:, : self._tones]
        carriers, loop = self._oscillators, 0
        shifts, at_start = blocks.new_zeros(1, 1), amplitudes.new_zeros(1, 1, 1, 1)
        if self._on_noise:
            loop = 2 ** ceil(log2(_NOISE_LOOP_S * self._sample_rate))
            carriers = _noise_loops(self._sample_rate, self.lowest_tone, loop, progress.shape[1])
            shifts = (phases.double() * (loop / 2 / pi)).round().long()
        for knots, first, samples in self._ramps(amplitudes, blocks, width):
            ramps, turns = knots.shape[1] - 1, () if loop else self._turns_per_sample
            timing = _timing(self._ramp_samples, turns, first, 1 << ramps.bit_length())
            starts, lateness, angles = (table.like(knots) for table in timing)
            if not loop:  # sin(a + b) = sin a cos b + cos a sin b, with b tabulated over one ramp.
                angles = angles[:ramps] + phases[:, None]
                at_start = torch.stack([angles.sin(), angles.cos()], dim=2)
            tables = at_start, shifts, starts, lateness, carriers.like(knots), progress
            yield _Tones.apply(knots.contiguous(), *tables, lengths.contiguous(), loop, samples)

    def _ramps(self, amplitudes: Tensor, blocks: Tensor, width: int) -> Iterator[_Ramps]:
        """A clip's amplitudes go on in a straight line for one block after its last, then hold."""
        count, amplitudes = int(width / self._ramp_samples) + 2, amplitudes[..., : self._tones]
        clips = torch.arange(len(blocks), device=blocks.device)
        last, before = amplitudes[clips, blocks - 1], amplitudes[clips, blocks - 2]
        is_own = torch.arange(count, device=blocks.device)[:, None] < blocks[:, None, None]
        padded = torch.nn.functional.pad(amplitudes, (0, 0, 0, count - amplitudes.shape[1]))
        knots = padded.where(is_own, (last + (last - before))[:, None])
        ramps = _PIECE_SAMPLES // self.block_samples
        for number, piece in enumerate(overlapping(knots, ramps, 0, 1)):
            first = number * ramps
            start, stop = (ceil(n * self._ramp_samples) for n in (first, first + ramps))
            yield _Ramps(piece, first, range(start, min(stop, width)))


@lru_cache(maxsize=32)
def _timing(
    ramp_samples: float, turns_per_sample: tuple[float, ...], first: int, count: int
) -> tuple[Table, Table, Table]:
    """Each ramp's first sample, how far along the ramp that lies, and each tone's angle there."""
    times = np.arange(first, first + count) * ramp_samples
    starts = np.ceil(times)
    angles = 2 * pi * (np.outer(starts, turns_per_sample) % 1)
    return Table(starts.astype(np.int64)), Table((starts - times) / ramp_samples), Table(angles)


@cache
def _noise_loops(sample_rate: float, lowest_tone: int, samples: int, repeated: int) -> Table:
    """A row with a loop of noise for each tone's step, and the start of it again.

    Filtering fresh noise for every clip would take longer than all the rest of a simulator.
    The noise's own fluctuations, which no implant user hears, are flattened within its band.
    """
    frequencies_hz = np.fft.rfftfreq(samples, 1 / sample_rate)
    edges = pairwise(TONE_EDGES_HZ[lowest_tone : (sample_rate / 2 > TONE_HZ).sum() + 1])
    inside = np.array([(low <= frequencies_hz) & (frequencies_hz < high) for low, high in edges])
    seed = torch.zeros(1, dtype=torch.int64, device="cpu")
    phases = uniform_noise(seed, 1, len(frequencies_hz), torch.float64)[0].numpy()
    analytic = np.fft.ifft(inside * np.exp(1j * pi * phases), samples)
    for _ in range(_FLATTENINGS):
        spectrum = np.fft.fft(analytic / abs(analytic))[:, : len(frequencies_hz)]
        analytic = np.fft.ifft(inside * spectrum, samples)
    loops = analytic.real
    loops /= np.sqrt(2) * loops.std(axis=1, keepdims=True)
    return Table(np.pad(loops, [(0, 0), (0, repeated)], mode="wrap").reshape(1, -1))


class _Tones(Operation):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        *tensors, loop, samples = inputs
        knots, progress = tensors[0], tensors[-2]
        audio = knots.new_zeros(len(knots), len(samples))
        ctx.grid = len(knots), knots.shape[1] - 1, progress.shape[1]
        ctx.sizes = loop, samples.start
        launch(_play, ctx.grid, *tensors, *ctx.sizes, audio)
        ctx.save_for_backward(*tensors)
        return audio

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        knots = ctx.saved_tensors[0]
        results = torch.zeros_like(knots), torch.zeros_like(knots)
        launch(
            _play_back, ctx.grid, *ctx.saved_tensors, *ctx.sizes, gradient.contiguous(), *results
        )
        return results[0] + results[1], *[None] * 9


@compiled
def _amplitude(knots: Array, clip: int, ramp: int, tone: int, along: Real) -> Real:
    begin = knots[clip, ramp, tone]
    return along * (knots[clip, ramp + 1, tone] - begin) + begin


@compiled
def _carrier(
    clip: int,
    ramp: int,
    tone: int,
    offset: Lane,
    at_start: Array,
    shifts: Array,
    carriers: Array,
    start: int,
    loop: int,
    repeated: int,
) -> Real:
    if loop:
        shift = (shifts[clip, tone] + start) & (loop - 1)
        return carriers[0, offset + (tone * (loop + repeated) + shift)]
    cosines = offset + 2 * tone * repeated
    return (
        carriers[0, cosines] * at_start[clip, ramp, 0, tone]
        + carriers[0, cosines + repeated] * at_start[clip, ramp, 1, tone]
    )


@compiled
def _play(
    clip: int,
    ramp: int,
    offset: Lane,
    knots: Array,
    at_start: Array,
    shifts: Array,
    starts: Array,
    lateness: Array,
    carriers: Array,
    progress: Array,
    lengths: Array,
    loop: int,
    first_sample: int,
    audio: Array,
) -> None:
    clip, ramp = max(clip, 0), max(ramp, 0)  # so that no index is tested for being negative
    along, start = progress[0, offset] + lateness[ramp], starts[ramp]
    total = full_like(along, 0)
    for tone in range(knots.shape[2]):
        total += abs(_amplitude(knots, clip, ramp, tone, along)) * _carrier(
            clip, ramp, tone, offset, at_start, shifts, carriers, start, loop, progress.shape[1]
        )
    stop = min(starts[ramp + 1], lengths[clip]) - first_sample
    store_within(audio, clip, offset + (start - first_sample), min(stop, audio.shape[1]), total)


@compiled
def _play_back(
    clip: int,
    ramp: int,
    offset: Lane,
    knots: Array,
    at_start: Array,
    shifts: Array,
    starts: Array,
    lateness: Array,
    carriers: Array,
    progress: Array,
    lengths: Array,
    loop: int,
    first_sample: int,
    gradient: Array,
    as_begin: Array,
    as_end: Array,
) -> None:
    clip, ramp = max(clip, 0), max(ramp, 0)
    along, start = progress[0, offset] + lateness[ramp], starts[ramp]
    stop = min(min(starts[ramp + 1], lengths[clip]) - first_sample, gradient.shape[1])
    by_audio = load_within(gradient, clip, offset + (start - first_sample), stop)
    for tone in range(knots.shape[2]):
        by_size = by_audio * _carrier(
            clip, ramp, tone, offset, at_start, shifts, carriers, start, loop, progress.shape[1]
        )
        is_negative = _amplitude(knots, clip, ramp, tone, along) < np.float32(0)
        by_amplitude = where(is_negative, by_size * np.float32(-1), by_size)
        add_to(as_begin, (clip, ramp, tone), by_amplitude * (np.float32(1) - along))
        add_to(as_end, (clip, ramp + 1, tone), by_amplitude * along)
