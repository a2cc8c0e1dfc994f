"""The auditory nerve: a peak follower at each place, averaged over blocks.

Between pulses a follower only decays. Dividing the decay out within a block leaves a state that
changes at pulses alone, and each group of 16 places visits only the pulses that excite it.

A run of pulses turns a state s into max(decay * s + added, end), where `end` is what it makes of
0. So a GPU first sums up all segments of a clip at once, and then follows them all at once.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import ceil, exp, expm1
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.implant.cochlea import TONE_WEIGHTS
from cidet.transforms.implant.schedule import TOOLBOX_BLOCK_SAMPLES, Number, Pulses, Schedule
from cidet.transforms.kernels import (
    LANES,
    Array,
    Lane,
    Operation,
    Real,
    add_to,
    compiled,
    full_like,
    highest_bit,
    launch,
    lowest_bit,
    where,
    whole_lanes,
)
from cidet.transforms.table import Table, used_spans

THRESHOLD_UA, COMFORT_UA = 50.0, 500.0  # of this one ear
TOOLBOX_DECAY_MS = 10  # the follower's time constant

_ZERO, _ONE = np.float32(0), np.float32(1)
_NEGLIGIBLE = np.float32(1e-25)  # flushed, since denormals are slow

# exp(5 z) = (1 + z P(z))^4 to 2e-5 on [0, 1], and exactly 1 at 0. The drive d is z times a scale
# at which z P(z) = d ((d² + A) (d² + B d + C) + D), which takes the fewest steps in a row.
_FIT = Chebyshev.interpolate(lambda z: np.expm1(1.25 * z) / z, 4, domain=[0, 1])
_P = _FIT.convert(kind=Polynomial).coef
_SCALE = _P[4] ** 0.2
_Q0, _Q1, _Q2, _Q3, _ = _P / _SCALE ** np.arange(1, 6)
_A, _B, _C, _D = np.array(
    [_Q1 / _Q3, _Q3, _Q2 - _Q1 / _Q3, _Q0 - _Q1 / _Q3 * (_Q2 - _Q1 / _Q3)], np.float32
)
_DRIVE_PER_UA = _SCALE * 1.25 / 550
_DRIVE_OFFSET, _FULL_DRIVE = np.float32(-THRESHOLD_UA * _DRIVE_PER_UA), np.float32(_SCALE)
_EXPONENT_PER_DRIVE = np.float32(5 / _SCALE)

_GPU_SEGMENT_PULSES, _CPU_SEGMENT_PULSES = 420, 2**62
_MEMORY_DECAYS = 20  # time constants, in which the past falls to 2e-9
_RUN_IN_SAMPLES = 40 * TOOLBOX_BLOCK_SAMPLES  # so many of the longest
_ROUND_BLOCKS = 15  # pieces meet at multiples of this

_PLACES = len(TONE_WEIGHTS)
_WIDTH = _PLACES + LANES  # of an electrode's field
_WORD_PULSES = 32
_MOST_BLOCK_PULSES = 287
_COLUMNS = Table([np.arange(LANES)])
_TIME_BITS = 32  # after the point; times are rounded up to them, so their floor stays exact

_Train = tuple[Array, Array, Array, int, np.uint64]  # one clip's pulses


def drive_fields(arriving: Tensor) -> Tensor:
    """The drive for each µA, from the shares of current (fitting, electrode, place).

    Each fitting's row has, for each electrode, the places and then each group's largest drive.
    """
    largest = arriving.unflatten(2, (-1, LANES)).amax(dim=3)
    fields = torch.cat([arriving, largest], dim=2) * _DRIVE_PER_UA
    return torch.nn.functional.pad(fields, (0, _WIDTH - fields.shape[2])).flatten(1)


class _Segments(NamedTuple):
    blocks: int  # in each
    memory: int  # how many earlier ones can still show
    decay: float  # over one


class Nerve:
    """Turns pulses on a schedule into the amplitudes of the tones from `lowest_tone` up."""

    def __init__(
        self, schedule: Schedule, block_samples: int, lowest_tone: int, decay_ms: float
    ) -> None:
        self._schedule, self._block_samples = schedule, block_samples
        weights = TONE_WEIGHTS[:, lowest_tone:].T / expm1(5)
        self._to_tones, self._tone_places = Table(weights), used_spans(weights != 0)
        self._group_tones = used_spans(
            abs(weights).reshape(len(weights), -1, LANES).max(axis=2).T > 0
        )

        self._block_pulses = ceil(block_samples / schedule.step)
        assert self._block_pulses <= _MOST_BLOCK_PULSES
        assert schedule.picks_electrodes or schedule.cycle_values == schedule.sides * LANES
        cycle, slot = np.divmod(np.arange(self._block_pulses + schedule.slots), schedule.slots)
        positions = cycle * schedule.cycle_values + np.array(schedule.columns)[slot]
        times = [ceil(pulse * schedule.step * 2**_TIME_BITS) for pulse in range(len(slot))]
        self._pulses = Table(np.stack([times, positions], axis=1).ravel())

        # A state that holds from a sample on adds its `worth` to the block's energy, which counts
        # the end twice. The last pair is a block's decay and the share of a pulse taken in.
        self._decay_samples = 555.56 * (decay_ms / TOOLBOX_DECAY_MS)
        decay = exp(-1 / self._decay_samples)
        decays = decay ** np.arange(block_samples)
        worth = (decays[::-1].cumsum()[::-1] + decays[-1]) / block_samples
        last = np.array([decay**block_samples, 1 - decay], "f4")
        self._curves = Table(np.append(np.stack([1 / decays, worth], axis=1), last))

    def blocks(self, cycles: Number) -> Number:
        return self._schedule.samples(cycles) // self._block_samples

    def tone_amplitudes(
        self, pieces: Iterable[Pulses], piece_cycles: int, settled_cycle: int, fields: Tensor
    ) -> Iterator[Tensor]:
        """Consecutive pieces (batch, blocks, tone) from the processor's overlapping ones."""
        round_samples = _ROUND_BLOCKS * self._block_samples
        run_in = -(-_RUN_IN_SAMPLES // round_samples) * _ROUND_BLOCKS
        first = done = 0
        for number, pulses in enumerate(pieces):
            start_cycle = number * piece_cycles
            settled = self._schedule.samples(start_cycle + piece_cycles + settled_cycle)
            following = -(-settled // round_samples) * _ROUND_BLOCKS
            stop = min(following + run_in, self.blocks(start_cycle + pulses.currents_ua.shape[1]))
            yield self._amplitudes(pulses, start_cycle, first, stop, fields)[:, done - first :]
            first, done = following, stop

    def _amplitudes(
        self, pulses: Pulses, start_cycle: int, first: int, stop: int, fields: Tensor
    ) -> Tensor:
        """Of the blocks from `first` to `stop`, from pulses that begin with `start_cycle`."""
        schedule, (currents_ua, picked), count = self._schedule, pulses, stop - first
        timing = schedule, self._block_samples, start_cycle, first, 1 << count.bit_length()
        blocks = _block_table(*timing).like(currents_ua)[:count]
        electrodes = _COLUMNS.like(blocks) if picked is None else picked.flatten(1).contiguous()
        partner = schedule.cycle_values // 2 if schedule.sides == 2 else 0
        inputs = [
            currents_ua.flatten(1).contiguous(),
            electrodes,
            blocks,
            self._pulses.like(blocks),
        ]
        layout = partner, LANES - 1 if picked is None else -1
        words = -(-self._block_pulses // _WORD_PULSES)
        masks = blocks.new_empty(len(currents_ua), count, words, LANES, dtype=torch.int32)
        launch(_mark, (len(masks), count, LANES), *inputs, fields, *layout, masks)
        tables = self._curves, self._to_tones, self._tone_places, self._group_tones
        inputs += fields, masks, *(table.like(currents_ua) for table in tables)
        return _Follow.apply(*inputs, layout, self._segments(count, masks.is_cpu))[:, :count]

    def _segments(self, count: int, is_cpu: bool) -> _Segments:
        pulses = _CPU_SEGMENT_PULSES if is_cpu else _GPU_SEGMENT_PULSES
        blocks = min(pulses // self._block_pulses, count + 1)
        decays = blocks * self._block_samples / self._decay_samples
        return _Segments(blocks, ceil(_MEMORY_DECAYS / decays), exp(-decays))


@lru_cache(maxsize=128)
def _block_table(
    schedule: Schedule, block_samples: int, start_cycle: int, first: int, count: int
) -> Table:
    """(block, 4): the time and position of the cycle in which it begins, and its span of pulses."""
    samples = np.arange(first, first + count + 1) * block_samples
    numerator, denominator = schedule.step.as_integer_ratio()
    bounds = np.maximum(-((schedule.lead - samples) * denominator // numerator), 0)
    cycles = bounds[:-1] // schedule.slots
    origins = cycles * schedule.slots
    earliness = (samples[:-1] - schedule.lead) * denominator - origins * numerator
    times = -(earliness * 2**_TIME_BITS // denominator)
    positions = (cycles - start_cycle) * schedule.cycle_values
    return Table(np.stack([times, positions, bounds[:-1] - origins, bounds[1:] - origins], axis=1))


class _Follow(Operation):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        *tensors, to_tones, tone_places, group_tones, ctx.layout, ctx.segments = inputs
        clips, blocks = len(tensors[0]), len(tensors[2])
        # Each group's own blocks lie together, or a CPU would wait for its memory.
        energy = to_tones.new_empty(clips, len(group_tones), whole_lanes(blocks), LANES)
        energy[:, :, blocks:] = 0
        starts = torch.empty_like(energy) if ctx.needs_input_grad[0] else energy
        ctx.grid = clips, -(-blocks // ctx.segments.blocks), _PLACES
        _in_segments(_follow, ctx, *tensors, starts, energy, scratch=2 * _WORD_PULSES)
        tones = energy.new_empty(clips, energy.shape[2], len(to_tones))
        launch(_sum_places, (clips, 1, tones.shape[1]), energy, to_tones, tone_places, tones)
        ctx.save_for_backward(*tensors, starts, to_tones, group_tones)
        return tones

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        result = torch.zeros_like(ctx.saved_tensors[0])
        tensors = *ctx.saved_tensors, gradient.contiguous(), result
        _in_segments(_follow_back, ctx, *tensors, scratch=2 * _MOST_BLOCK_PULSES)
        return result, *[None] * 11


def _in_segments(kernel: Any, ctx: Any, *tensors: Tensor, scratch: int) -> None:
    """A launch that remembers no other segment only sums up its own."""
    (clips, count, _), (blocks, memory, decay) = ctx.grid, ctx.segments
    summaries = tensors[0].new_empty(clips, count, 2, _PLACES)
    for remembered in (0, memory) if count > 1 else (memory,):
        sizes = *ctx.layout, blocks, remembered, decay
        launch(kernel, ctx.grid, *tensors, summaries, *sizes, scratch=scratch)


@compiled
def _own(clip: int, currents: Array, electrodes: Array, partner: int, wrap: int) -> _Train:
    """A pulse's second current lies `partner` after its first. Its electrode stands at the same
    position among `electrodes`, of which only the bits in `wrap` count.
    """
    own = currents[clip]
    return own, own[partner:], electrodes[clip % len(electrodes)], partner, np.uint64(wrap)


@compiled
def _drive(
    fields: Array, fitting: int, place: Lane, train: _Train, at: np.uint64
) -> tuple[Real, Lane]:
    """And where the electrode's field is. Unsigned indices are not tested for being negative."""
    firsts, seconds, electrodes, partner, wrap = train
    field = place + electrodes[at & wrap] * _WIDTH
    drive = fields[fitting, field] * firsts[at] + _DRIVE_OFFSET
    if partner:
        drive += fields[fitting, field + _WIDTH] * seconds[at]
    return drive, field


@compiled
def _pulse(
    pulses: Array, number: np.uint64, time: int, position: int
) -> tuple[np.uint64, np.uint64]:
    """Its positions among the curves, and among the currents."""
    row = number + number
    sample = (time + pulses[row]) >> _TIME_BITS
    return np.uint64(2 * sample), np.uint64(position + pulses[row + np.uint64(1)])


@compiled
def _hold_drives(
    held: Array,
    visit: int,
    bits: np.uint64,
    first: np.uint64,
    position: int,
    pulses: Array,
    fields: Array,
    fitting: int,
    place: Lane,
    train: _Train,
) -> None:
    """In every second place from `visit`. In one loop with the rest, a CPU would mostly wait."""
    while bits:
        at = _pulse(pulses, first + lowest_bit(bits), 0, position)[1]
        drive = _drive(fields, fitting, place, train, at)[0]
        held[visit] = min(max(drive, _NEGLIGIBLE), _FULL_DRIVE)
        bits, visit = bits & bits - np.uint64(1), visit + 2


@compiled
def _activity(drive: Real, growth: float) -> Real:
    root = ((drive * drive + _A) * ((drive + _B) * drive + _C) + _D) * drive + _ONE
    square = root * root
    return (square * square - _ONE) * growth


@compiled
def _mark(
    clip: int,
    block: int,
    group: Lane,
    currents: Array,
    electrodes: Array,
    blocks: Array,
    pulses: Array,
    fields: Array,
    partner: int,
    wrap: int,
    masks: Array,
) -> None:
    """Sets a bit for each of a block's pulses that excites some place in the group."""
    fitting, train = clip % len(fields), _own(clip, currents, electrodes, partner, wrap)
    for word in range(masks.shape[2]):
        first = blocks[block, 2] + word * _WORD_PULSES
        bits = none = masks[clip, block, word, group] & 0
        for bit in range(min(_WORD_PULSES, blocks[block, 3] - first)):
            at = _pulse(pulses, np.uint64(first + bit), 0, blocks[block, 1])[1]
            drive = _drive(fields, fitting, group + _PLACES, train, at)[0]
            bits = bits | where(drive > _NEGLIGIBLE, none | 1 << bit, none)
        masks[clip, block, word, group] = bits


@compiled
def _follow(
    clip: int,
    segment: int,
    place: Lane,
    drives: Array,
    currents: Array,
    electrodes: Array,
    blocks: Array,
    pulses: Array,
    fields: Array,
    masks: Array,
    curves: Array,
    starts: Array,
    energy: Array,
    summaries: Array,
    partner: int,
    wrap: int,
    segment_blocks: int,
    memory: int,
    segment_decay: float,
) -> None:
    """A summary is what was added, and the end. `starts` may be `energy` itself."""
    fitting, train = clip % len(fields), _own(clip, currents, electrodes, partner, wrap)
    decay, intake, group = curves[-2], curves[-1], place // LANES
    lane = place + -LANES * group
    state = total = full_like(fields[0, place], 0)
    for earlier in range(max(segment - memory, 0), segment):
        state = state * np.float32(segment_decay) + summaries[clip, earlier, 0, place]
        state = max(state, summaries[clip, earlier, 1, place])
    for block in range(segment * segment_blocks, min((segment + 1) * segment_blocks, len(blocks))):
        time, position, worth_left = blocks[block, 0], blocks[block, 1], curves[1]
        if memory:
            starts[clip, group, block, lane] = state
        for word in range(masks.shape[2]):
            first = np.uint64(blocks[block, 2] + word * _WORD_PULSES)
            bits = np.uint64(np.uint32(masks[clip, block, word, group]))
            _hold_drives(drives, 0, bits, first, position, pulses, fields, fitting, place, train)
            visit = 0
            while bits:
                now = _pulse(pulses, first + lowest_bit(bits), time, position)[0]
                activity, worth = _activity(drives[visit], curves[now]), curves[now + np.uint64(1)]
                if memory:
                    total += state * (worth_left - worth)
                else:
                    total += activity
                state, worth_left = max(state + activity * intake, activity), worth
                bits, visit = bits & bits - np.uint64(1), visit + 2
        if memory:
            energy[clip, group, block, lane] = total + state * worth_left
        total *= _ZERO if memory else decay
        state = where(state > _NEGLIGIBLE, state * decay, _ZERO)
    if not memory:
        summaries[clip, segment, 0, place] = total * intake
        summaries[clip, segment, 1, place] = state


@compiled
def _sum_places(
    clip: int, _: int, block: Lane, energy: Array, to_tones: Array, tone_places: Array, tones: Array
) -> None:
    assert energy.shape[3] == LANES  # tells the compiler the stride
    for tone in range(len(to_tones)):
        total = full_like(energy[clip, 0, block, 0], 0)
        for place in range(tone_places[tone, 0], tone_places[tone, 1]):
            group, lane = np.uint64(place) // np.uint64(LANES), np.uint64(place) % np.uint64(LANES)
            total += energy[clip, group, block, lane] * to_tones[tone, np.uint64(place)]
        tones[clip, block, tone] = total


@compiled
def _follow_back(
    clip: int,
    segment: int,
    place: Lane,
    slopes: Array,
    currents: Array,
    electrodes: Array,
    blocks: Array,
    pulses: Array,
    fields: Array,
    masks: Array,
    curves: Array,
    starts: Array,
    to_tones: Array,
    group_tones: Array,
    gradient: Array,
    result: Array,
    summaries: Array,
    partner: int,
    wrap: int,
    segment_blocks: int,
    memory: int,
    _: float,
) -> None:
    """Replays each block from its first state to find its slopes, then walks it backwards.

    A summary is the gradient that arises in the segment, and the share of any later one it passes.
    """
    fitting, train = clip % len(fields), _own(clip, currents, electrodes, partner, wrap)
    decay, intake, group = curves[-2], curves[-1], place // LANES
    lane = place + -LANES * group
    by_state = zero = full_like(fields[0, place], 0)
    passed, first_block = zero + _ONE, segment * segment_blocks
    for later in range(min(segment + memory, summaries.shape[1] - 1), segment, -1):
        by_state = by_state * summaries[clip, later, 1, place] + summaries[clip, later, 0, place]
    for block in range(min(first_block + segment_blocks, len(blocks)) - 1, first_block - 1, -1):
        time, position, state = blocks[block, 0], blocks[block, 1], starts[clip, group, block, lane]
        visit = 0
        for word in range(masks.shape[2]):
            first = np.uint64(blocks[block, 2] + word * _WORD_PULSES)
            bits = np.uint64(np.uint32(masks[clip, block, word, group]))
            _hold_drives(
                slopes, visit, bits, first, position, pulses, fields, fitting, place, train
            )
            while bits:
                now = _pulse(pulses, first + lowest_bit(bits), time, position)[0]
                drive, growth = slopes[visit], curves[now]
                activity = _activity(drive, growth)
                integrated = state + activity * intake
                state = max(integrated, activity)
                slope = (activity + growth) * _EXPONENT_PER_DRIVE
                slope = where((drive > _NEGLIGIBLE) & (drive < _FULL_DRIVE), slope, zero)
                slopes[visit] = where(activity > integrated, slope, slope * intake)
                slopes[visit + 1] = where(activity > integrated, zero, _ONE)
                bits, visit = bits & bits - np.uint64(1), visit + 2

        by_energy, counted = zero, decay * _ZERO
        for tone in range(group_tones[group, 0], group_tones[group, 1]):
            by_energy += to_tones[tone, place] * gradient[clip, block, tone]
        by_state = where(abs(by_state) > _NEGLIGIBLE, by_state * decay, zero)
        for word in range(masks.shape[2] - 1, -1, -1):
            first = np.uint64(blocks[block, 2] + word * _WORD_PULSES)
            bits = np.uint64(np.uint32(masks[clip, block, word, group]))
            while bits:
                bit = highest_bit(bits)
                bits, visit = bits ^ np.uint64(1) << bit, visit - 2
                now, at = _pulse(pulses, first + bit, time, position)
                worth = curves[now + np.uint64(1)]
                by_state, counted = by_state + by_energy * (worth - counted), worth
                if memory:
                    by_drive = by_state * slopes[visit]
                    field = _drive(fields, fitting, place, train, at)[1]
                    add_to(result, (clip, at), by_drive * fields[fitting, field])
                    if partner:
                        by_second = by_drive * fields[fitting, field + _WIDTH]
                        add_to(result, (clip, at + np.uint64(partner)), by_second)
                else:
                    passed *= slopes[visit + 1]
                by_state *= slopes[visit + 1]
        by_state += by_energy * (curves[1] - counted)
        passed = where(passed > _NEGLIGIBLE, passed * decay, zero)
    if not memory:
        summaries[clip, segment, 0, place], summaries[clip, segment, 1, place] = by_state, passed
