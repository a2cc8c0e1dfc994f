"""Dual-loop automatic gain control: a slow level, and a fast one for sudden sounds."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.clips import delay, without_padding
from cidet.transforms.gmt.recurrences import STEPS_AHEAD, Relay, linear_scan, read_ahead
from cidet.transforms.kernels import (
    Array,
    Lane,
    Operation,
    compiled,
    launch,
    load_within,
    store_within,
    where,
    whole_lanes,
)
from cidet.transforms.polyphase import PolyphaseFilter

GAIN_BLOCK = 8  # samples

_SIGNAL_DELAY = 16
_HALF_WINDOW = [-19, 55, 153, 277, 426, 596, 784, 983]
_HALF_WINDOW += [1189, 1393, 1587, 1763, 1915, 2035, 2118, 2160]
_WINDOW = np.array(_HALF_WINDOW + _HALF_WINDOW[::-1]) / 65536

_START_LEVEL = 0.0005
_KNEE = 2 ** (4.476 - 15)
_GAIN_AT_KNEE = 2**6.908
_COMPRESSION_RATIO = 12
_FAST_MARGIN = 10**0.4  # how far above the slow level the fast loop takes over
_FAST_FLOOR = 10**-0.5
_MAX_HOLD_BLOCKS = 1305
_SLOW_ATTACK, _SLOW_RELEASE = 0.9967, 0.9988
_SUDDEN_GROWTH = _SLOW_ATTACK + (1 - _SLOW_ATTACK) * _FAST_MARGIN
_FAST_ATTACK, _FAST_RELEASE = 0.25, 0.9901
_ZERO, _ONE = np.float32(0), np.float32(1)


def _smoothing_filter() -> PolyphaseFilter:
    """From block gains to the mean of their staircase over samples n - 14 to n + 1."""
    blocks = (np.arange(2 * GAIN_BLOCK)[:, None] + np.arange(-14, 2)) // GAIN_BLOCK
    weights = np.stack([(blocks == block).mean(axis=1) for block in range(-2, 3)])
    return PolyphaseFilter(weights, hop=2, lead=2)


_LEVEL_FILTER = PolyphaseFilter(_WINDOW[:, None], hop=GAIN_BLOCK, lead=25).widened()
_SMOOTHING_FILTER = _smoothing_filter()


class GainControlled(NamedTuple):
    signal: Tensor  # (batch, samples - 1)
    gain: Tensor  # (batch, samples)
    block_gain: Tensor  # (batch, blocks of 8 samples)


def first_gain_state(like: Tensor) -> Tensor:
    """(batch, 4): the slow level, the fast one, its floor, and a count that rounds down to 0."""
    return like.new_full((len(like), 4), _START_LEVEL, dtype=torch.float64)


def control_gain(signal: Tensor, lengths: Tensor, relay: Relay) -> tuple[GainControlled, Relay]:
    width = signal.shape[1]
    heard = _LEVEL_FILTER(signal.abs(), lengths, -(-width // GAIN_BLOCK))
    over_knee, relay = relay.run(_FollowLevel.apply, heard[..., None])
    # exp(log) because `pow` rounds differently at the end of a tensor.
    block_gain = _GAIN_AT_KNEE * (over_knee[..., 0].log() * (1 / _COMPRESSION_RATIO - 1)).exp()
    output, gain = _Amplify.apply(signal, _SMOOTHING_FILTER(block_gain, lengths, width), lengths)
    return GainControlled(output, gain, block_gain), relay


class _FollowLevel(Operation):
    """From each block's input level to the level that sets its gain, as a multiple of the knee."""

    @staticmethod
    def forward(ctx: Any, heard: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
        level, left = torch.empty_like(heard), torch.empty_like(given)
        slopes = heard.new_empty(7 * any(ctx.needs_input_grad), *heard.shape)
        launch(_follow, (len(heard), 1, 1), heard, given, level, slopes, left, scratch=STEPS_AHEAD)
        ctx.save_for_backward(slopes)
        return level, left

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, by_left: Tensor) -> tuple[Tensor, Tensor]:
        """The fast level's gradient feeds the floor's, and that the slow level's."""
        (slopes,) = ctx.saved_tensors
        slow_by_slow, slow_by_now, fast_by_fast, fast_by_now, on_floor, sudden, fast_leads = slopes

        def after_each_block(
            state: int, keep: Tensor, own: Tensor, through_others: Tensor | float = 0
        ) -> tuple[Tensor, Tensor]:
            add, last = keep * own + through_others, by_left[:, state, None]
            from_later, by_given = linear_scan(keep, add, last, backwards=True)
            return from_later + own, by_given

        gradient = gradient.contiguous() / _KNEE
        fast, given_fast = after_each_block(1, fast_by_fast, fast_leads * gradient)
        floor, given_floor = after_each_block(2, sudden, on_floor * fast)
        slow, given_slow = after_each_block(
            0, slow_by_slow, (1 - fast_leads) * gradient, (1 - sudden) * _FAST_FLOOR * floor
        )
        by_given = torch.cat([given_slow, given_fast, given_floor, torch.zeros_like(given_slow)], 1)
        return slow_by_now * slow + fast_by_now * fast, by_given


class _Amplify(Operation):
    """The delayed signal times its gain, and that gain, which a clip's last samples hold."""

    @staticmethod
    def forward(ctx: Any, signal: Tensor, smooth: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        batch, width = signal.shape
        output, gain = signal.new_empty(batch, width - 1), torch.empty_like(signal)
        launch(_amplify, (batch, 1, whole_lanes(width)), signal, smooth, lengths, output, gain)
        ctx.save_for_backward(signal, lengths, output, gain)
        return output, gain

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_output: Tensor, by_gain: Tensor) -> tuple[Tensor, Tensor, None]:
        signal, lengths, output, gain = ctx.saved_tensors
        width, held_from = signal.shape[1], lengths[:, None] - _SIGNAL_DELAY
        by_product = delay(by_output * (output.abs() < 1), lengths - 1, 0, width)
        by_gain = by_gain.addcmul(by_product, delay(signal, lengths, _SIGNAL_DELAY, width))
        tail = by_gain.gather(1, held_from + torch.arange(_SIGNAL_DELAY, device=lengths.device))
        by_smooth = without_padding(by_gain, held_from[:, 0])
        by_smooth.scatter_(1, held_from, tail.sum(dim=1, keepdim=True))
        return delay(by_product * gain, lengths, -_SIGNAL_DELAY, width), by_smooth, None


@compiled
def _follow(
    clip: int,
    _: int,
    __: int,
    ahead: Array,
    heard: Array,
    given: Array,
    level: Array,
    slopes: Array,
    left: Array,
) -> None:
    """Each branch is linear, so it only picks slopes. They are kept if `slopes` has room."""
    slow, fast, floor, hold = given[clip, 0], given[clip, 1], given[clip, 2], int(given[clip, 3])
    for first in range(0, heard.shape[1], STEPS_AHEAD):
        for n in range(read_ahead(ahead, heard, clip, first, 0)):
            now, at = np.float64(ahead[np.uint64(n)]), np.uint64(first + n)
            lowered = now * (1 / _FAST_MARGIN)
            rises, sudden, is_holding = now > slow, (now > 1) | (lowered > slow), hold > 0
            # A sudden sound draws the slow level to its margin, or to 1.
            by_slow = where(rises, _SLOW_ATTACK, where(is_holding, 1.0, _SLOW_RELEASE))
            by_now = where(rises, 1 - _SLOW_ATTACK, where(is_holding, 0.0, 1 - _SLOW_RELEASE))
            has_room = slow < 1 / _FAST_MARGIN
            by_slow = where(sudden & has_room, _SUDDEN_GROWTH, by_slow)
            drawn = where(sudden, where(has_room, 0.0, 1 - _SLOW_ATTACK), by_now * now)
            counted = where(rises, min(hold + 2, _MAX_HOLD_BLOCKS), max(hold - 1, 0))
            hold, floor = where(sudden, hold, counted), where(sudden, floor, _FAST_FLOOR * slow)
            slow = by_slow * slow + drawn
            by_fast = where(sudden, _FAST_ATTACK, _FAST_RELEASE)
            fast = by_fast * fast + (1 - by_fast) * min(max(lowered, -1.0), 1.0)
            over_knee, over_floor = slow >= _KNEE, fast >= floor
            slow, fast = where(over_knee, slow, _KNEE), where(over_floor, fast, floor)
            level[clip, at, 0] = where(fast > slow, fast, slow) * (1 / _KNEE)
            if len(slopes):
                fast_by_now = (1 - by_fast) * (1 / _FAST_MARGIN) * (abs(lowered) < 1)
                slopes[0, clip, at, 0] = by_slow * over_knee
                slopes[1, clip, at, 0] = where(sudden, 0.0, by_now) * over_knee
                slopes[2, clip, at, 0] = by_fast * over_floor
                slopes[3, clip, at, 0] = fast_by_now * over_floor
                slopes[4, clip, at, 0], slopes[5, clip, at, 0] = not over_floor, sudden
                slopes[6, clip, at, 0] = fast > slow
    left[clip, 0], left[clip, 1], left[clip, 2], left[clip, 3] = slow, fast, floor, hold


@compiled
def _amplify(
    clip: int,
    _: int,
    column: Lane,
    signal: Array,
    smooth: Array,
    lengths: Array,
    output: Array,
    gain: Array,
) -> None:
    held_from = lengths[clip] - _SIGNAL_DELAY
    own = load_within(smooth, clip, column, held_from)
    own = where(own > _ZERO, own, smooth[clip, held_from])  # a gain is never 0
    product = own * load_within(signal, clip, column + -_SIGNAL_DELAY, held_from - 1)
    store_within(output, clip, column, output.shape[1], min(max(product, -_ONE), _ONE))
    store_within(gain, clip, column, gain.shape[1], own)
