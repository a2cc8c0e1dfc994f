"""The processor's recurrences run over (batch, time, lane), with one lane or `LANES`.

On a GPU a linear one is split over time. The gain control and the noise tracker cannot be: each
step chooses its branch from the state, and they remember for seconds. Segments that start from
guessed states still choose wrongly after a dozen rounds of correction.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cidet.transforms.kernels import Array, Lane, compiled, full_like, launch, where

STEPS_AHEAD = 32

_GPU_SEGMENT_STEPS = 64
_ZERO, _NEGLIGIBLE = np.float32(0), np.float32(1e-30)  # flushed, since denormals are slow

Recurrence = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class Relay(NamedTuple):
    """The state that a recurrence passes from each piece to the next, which overlaps it."""

    state: Tensor
    settled_step: int  # of a piece; before it, the recurrence's input still shows the cut
    piece_steps: int  # from the start of one piece to that of the next
    is_first: bool = True

    def run(self, recurrence: Recurrence, inputs: Tensor) -> tuple[Tensor, "Relay"]:
        """`recurrence(inputs, first state)` gives its outputs and its last state."""
        leave = self.settled_step + self.piece_steps
        if self.is_first and inputs.shape[1] <= leave:
            outputs, left = recurrence(inputs, self.state)
        else:
            spans = inputs.tensor_split([0 if self.is_first else self.settled_step, leave], dim=1)
            unsettled, own, overlap = (span.contiguous() for span in spans)
            outputs, left = recurrence(own, self.state)
            before, after = recurrence(unsettled, self.state)[0], recurrence(overlap, left)[0]
            outputs = torch.cat([before, outputs, after], dim=1)
        return outputs, self._replace(state=left, is_first=False)


@compiled
def read_ahead(ahead: Array, inputs: Array, clip: int, first: int, lane: Lane) -> int:
    """The next steps' inputs, so that a GPU waits for memory once for all. Gives their count."""
    count = min(STEPS_AHEAD, inputs.shape[1] - first)
    for n in range(STEPS_AHEAD):
        ahead[n] = inputs[clip, np.uint64(first + min(n, count - 1)), lane]
    return count


def linear_scan(
    keep: Tensor | float, add: Tensor, state: Tensor, backwards: bool = False
) -> tuple[Tensor, Tensor]:
    """Of `state = keep * state + add`: the state before each step, and after the last."""
    batch, steps, lanes = add.shape
    keep = keep if isinstance(keep, Tensor) else add.new_full((1, 1, lanes), keep)
    segment_steps = max(steps, 1) if add.is_cpu else _GPU_SEGMENT_STEPS
    segments = max(-(-steps // segment_steps), 1)
    maps = add.new_empty(batch, segments, 2, lanes)
    states, left = torch.empty_like(add), add.new_empty(batch, lanes)
    inputs = add, keep, state.to(add.dtype).contiguous(), segment_steps, int(backwards)
    for is_summing in (1, 0) if segments > 1 else (0,):
        launch(_scan, (batch, segments, lanes), *inputs, is_summing, maps, states, left)
    return states, left


@compiled
def _scan(
    clip: int,
    segment: int,
    lane: Lane,
    add: Array,
    keep: Array,
    given: Array,
    segment_steps: int,
    backwards: int,
    is_summing: int,
    maps: Array,
    states: Array,
    left: Array,
) -> None:
    """A first pass sums up each segment as one step, from which the second finds its start."""
    state, steps = given[clip, lane], add.shape[1]
    kept, varies = full_like(state, 1), int(keep.shape[1] == steps and len(keep) == len(add))
    if is_summing:
        state = full_like(state, 0)
    else:
        for earlier in range(segment):
            state = maps[clip, earlier, 0, lane] * state + maps[clip, earlier, 1, lane]
    for step in range(segment * segment_steps, min((segment + 1) * segment_steps, steps)):
        at = steps - 1 - step if backwards else step
        share = keep[clip * varies, at * varies, lane]
        if is_summing:
            kept *= share
        else:
            states[clip, at, lane] = state
        state = share * state + add[clip, at, lane]
        state = where(abs(state) < _NEGLIGIBLE, _ZERO, state)
    if is_summing:
        maps[clip, segment, 0, lane], maps[clip, segment, 1, lane] = kept, state
    elif segment == maps.shape[1] - 1:
        left[clip, lane] = state
