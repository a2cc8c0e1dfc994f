"""The auditory nerve: a peak follower at each place, averaged over 5 ms blocks.

Between pulses a follower only decays. Dividing the decay out within a block leaves a state that
changes at pulses alone, and each group of 16 places visits only the pulses that can reach it.
"""

from collections.abc import Iterable, Iterator
from math import expm1
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.gmt.cochlea import TONE_WEIGHTS
from cidet.transforms.gmt.filterbank import CHANNELS
from cidet.transforms.gmt.timing import BLOCK_SAMPLES, SETTLED_CYCLE, block_count
from cidet.transforms.gmt.visits import DECAY, SLOTS, reach, visit_lists
from cidet.transforms.kernels import (
    LANES,
    Array,
    Lane,
    Real,
    add_to,
    compiled,
    full_like,
    launch,
    where,
)
from cidet.transforms.polyphase import PolyphaseFilter

_DRIVE_PER_UA = 1.25 / 550
_DRIVE_OFFSET = np.float32(-50 * _DRIVE_PER_UA)
_INTAKE = np.float32(1 - DECAY)
_BLOCK_DECAY = np.float32(DECAY**BLOCK_SAMPLES)
_ZERO, _ONE = np.float32(0), np.float32(1)
_NEGLIGIBLE = np.float32(1e-25)  # flushed, since denormals are slow

# exp(5 z) = (1 + z P(z))^4 to 2e-5 on [0, 1], and exactly 1 at 0.
_ROOT = Chebyshev.interpolate(lambda z: np.expm1(1.25 * z) / z, 4, domain=[0, 1])
_P0, _P1, _P2, _P3, _P4 = _ROOT.convert(kind=Polynomial).coef.astype(np.float32)

# Segments are followed in parallel, each after a run-in in which the past decays to 2e-9.
_GPU_SEGMENT_BLOCKS = 64
_CPU_SEGMENT_BLOCKS = 4096
_RUN_IN_BLOCKS = 40

_TO_TONES = PolyphaseFilter(TONE_WEIGHTS / expm1(5), hop=len(TONE_WEIGHTS))


def pulse_tables(weights: Tensor, channels: Tensor) -> tuple[Tensor, Tensor]:
    """What `tone_amplitudes` needs to know of spread weights (fitting, active electrode, place)."""
    return weights * _DRIVE_PER_UA, reach(weights, channels)


def tone_amplitudes(
    pieces: Iterable[Tensor], piece_cycles: int, drive_weights: Tensor, reaches: Tensor
) -> Iterator[Tensor]:
    """Consecutive pieces (batch, blocks, tone) from the processor's overlapping ones."""
    run_in_rounds = -(-_RUN_IN_BLOCKS // CHANNELS)
    # Cycles and blocks begin together once in a round of the firing patterns: 139 and 15.
    first_round = done_blocks = 0
    for number, currents_ua in enumerate(pieces):
        settled_ua = currents_ua[:, first_round * SLOTS - number * piece_cycles :]
        amplitudes = _amplitudes(settled_ua, drive_weights, reaches)
        first_block = first_round * CHANNELS
        first_round = -(-((number + 1) * piece_cycles + SETTLED_CYCLE) // SLOTS)
        stop_block = (first_round + run_in_rounds) * CHANNELS
        yield amplitudes[:, done_blocks - first_block : stop_block - first_block]
        done_blocks = stop_block


def _amplitudes(currents_ua: Tensor, *tables: Tensor) -> Tensor:
    batch, blocks = len(currents_ua), block_count(currents_ua.shape[1])
    lists = (table.like(currents_ua) for table in visit_lists())
    energy = _Follow.apply(currents_ua.flatten(1).contiguous(), blocks, *tables, *lists).flatten(1)
    lengths = torch.full((batch,), energy.shape[1], device=energy.device)
    return _TO_TONES(energy, lengths, blocks * _TO_TONES.phases).view(batch, blocks, -1)


class _Follow(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, currents: Tensor, blocks: int, *tables: Tensor) -> Tensor:
        batch, places = len(currents), len(TONE_WEIGHTS)
        energy = currents.new_empty(batch, blocks, places)
        starts = torch.empty_like(energy)
        segment = _CPU_SEGMENT_BLOCKS if currents.is_cpu else _GPU_SEGMENT_BLOCKS
        grid = batch, -(-blocks // segment), places
        launch(_follow, grid, currents, *tables, segment, energy, starts)
        ctx.save_for_backward(currents, *tables, starts)
        return energy

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        result = torch.zeros_like(ctx.saved_tensors[0])
        grid = len(gradient), 1, gradient.shape[2]
        arrays = *ctx.saved_tensors, gradient.contiguous(), result
        launch(_follow_back, grid, *arrays, scratch=2 * (SLOTS + 1))
        return result, *[None] * 5


@compiled
def _first_pulse(block: int) -> np.uint64:
    """Where the cycle in which a block begins lies among the flattened currents."""
    return np.uint64(block * SLOTS // CHANNELS * 2 * LANES)


@compiled
def _drive(
    clip: int, fitting: int, place: Lane, currents: Array, weights: Array, pulse: np.uint64
) -> Real:
    channel = np.int64(pulse % np.uint64(LANES))
    drive = weights[fitting, channel, place] * currents[clip, pulse] + _DRIVE_OFFSET
    drive += weights[fitting, channel + 1, place] * currents[clip, pulse + np.uint64(LANES)]
    return min(max(drive, _ZERO), _ONE)


@compiled
def _fourth_root(drive: Real) -> Real:
    return ((((_P4 * drive + _P3) * drive + _P2) * drive + _P1) * drive + _P0) * drive + _ONE


@compiled
def _after_pulse(state: Real, root: Real, growth: Real) -> tuple[Real, Real]:
    """The state if the follower integrates the pulse, and if it jumps to it. The larger holds."""
    square = root * root
    activity = (square * square - _ONE) * growth
    return state + _INTAKE * activity, activity


@compiled
def _follow(
    clip: int,
    segment: int,
    place: Lane,
    currents: Array,
    weights: Array,
    reaches: Array,
    visits: Array,
    factors: Array,
    segment_blocks: int,
    energy: Array,
    starts: Array,
) -> None:
    fitting, first = clip % len(weights), segment * segment_blocks
    row = reaches[fitting, place // LANES]
    state = full_like(weights[0, 0, place], 0)
    for block in range(
        max(first - _RUN_IN_BLOCKS, 0), min(first + segment_blocks, energy.shape[1])
    ):
        pattern, start = block % CHANNELS, state
        total = state * factors[row, pattern, 0, 1]
        for visit in range(1, visits[row, pattern, 0] + 1):
            pulse = _first_pulse(block) + visits[row, pattern, visit]
            root = _fourth_root(_drive(clip, fitting, place, currents, weights, pulse))
            integrated, jumped = _after_pulse(state, root, factors[row, pattern, visit, 0])
            state = max(integrated, jumped)
            total += state * factors[row, pattern, visit, 1]
        state = where(state > _NEGLIGIBLE, state * _BLOCK_DECAY, _ZERO)
        if block >= first:
            energy[clip, block, place], starts[clip, block, place] = total, start


@compiled
def _follow_back(
    clip: int,
    _: int,
    place: Lane,
    slopes: Array,
    currents: Array,
    weights: Array,
    reaches: Array,
    visits: Array,
    factors: Array,
    starts: Array,
    gradient: Array,
    result: Array,
) -> None:
    """Replays each block from its first state to find its slopes, then walks it backwards."""
    fitting = clip % len(weights)
    row = reaches[fitting, place // LANES]
    by_state = zero = full_like(weights[0, 0, place], 0)
    for block in range(gradient.shape[1] - 1, -1, -1):
        pattern, state = block % CHANNELS, starts[clip, block, place]
        count = np.int64(visits[row, pattern, 0])
        for visit in range(1, count + 1):
            pulse = _first_pulse(block) + visits[row, pattern, visit]
            drive = _drive(clip, fitting, place, currents, weights, pulse)
            root, growth = _fourth_root(drive), factors[row, pattern, visit, 0]
            integrated, jumped = _after_pulse(state, root, growth)
            state = max(integrated, jumped)
            slope = (jumped + growth) * np.float32(5)  # of (exp(5 z) - 1) * growth
            slope = where((drive > _ZERO) & (drive < _ONE), slope, zero)
            slopes[2 * visit] = where(jumped > integrated, slope, slope * _INTAKE)
            slopes[2 * visit + 1] = where(jumped > integrated, zero, _ONE)

        by_energy = gradient[clip, block, place]
        by_state = where(abs(by_state) > _NEGLIGIBLE, by_state * _BLOCK_DECAY, zero)
        for visit in range(count, 0, -1):
            pulse = np.int64(_first_pulse(block) + visits[row, pattern, visit])
            by_state += by_energy * factors[row, pattern, visit, 1]
            by_drive, channel = by_state * slopes[2 * visit], pulse % LANES
            add_to(result, (clip, pulse), by_drive * weights[fitting, channel, place])
            add_to(result, (clip, pulse + LANES), by_drive * weights[fitting, channel + 1, place])
            by_state *= slopes[2 * visit + 1]
        by_state += by_energy * factors[row, pattern, 0, 1]
