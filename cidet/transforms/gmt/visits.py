"""Which pulses of a block each group of 16 nerve places visits, and what each is worth."""

from functools import cache
from math import exp

import numpy as np
import torch
from torch import Tensor

from cidet.transforms.gmt.filterbank import CHANNELS
from cidet.transforms.gmt.stimulation import SLOT_OF_CHANNEL
from cidet.transforms.gmt.timing import BLOCK_SAMPLES
from cidet.transforms.kernels import LANES
from cidet.transforms.table import Table

SLOTS = BLOCK_SAMPLES // 2  # pulses in a block; the firing order repeats every 15 blocks
DECAY = exp(-1 / 555.56)  # of the follower, per sample


def reach(weights: Tensor, channels: Tensor) -> Tensor:
    """(fitting, group): the row of `visit_lists` for the run of channels that reach the group."""
    touches = weights.unflatten(2, (-1, LANES)).amax(dim=3) > 0
    channel = torch.arange(CHANNELS, device=weights.device)[:, None]
    reaches = (touches[:, :-1] | touches[:, 1:]) & (channel < channels[:, None, None])
    first, last = channel.where(reaches, CHANNELS).amin(dim=1), (channel * reaches).amax(dim=1)
    return (last * (last + 1) // 2 + first + 1) * (first <= last)


@cache
def visit_lists() -> tuple[Table, Table]:
    """(row, firing pattern, visit): each pulse's place among the currents, and its two factors.

    Row 0 visits nothing. Entry 0 of a list holds its length and the share of the first state.
    """
    last, first = (np.append(-1, ends)[:, None, None] for ends in np.tril_indices(CHANNELS))
    pattern = np.arange(CHANNELS)[:, None]
    cycle, slot = np.divmod(pattern * SLOTS % CHANNELS + np.arange(SLOTS), CHANNELS)
    channel = np.argsort(SLOT_OF_CHANNEL)[slot]
    is_visited = (first <= channel) & (channel <= last)
    visited, counts = np.argsort(~is_visited, kind="stable"), is_visited.sum(axis=2, keepdims=True)
    visits = np.concatenate([counts, (2 * LANES * cycle + channel)[pattern, visited]], axis=2)

    # What a state set at each sample adds to the block's energy, which counts the end twice.
    decays, sample = DECAY ** np.arange(BLOCK_SAMPLES), 2 * visited + 1
    worth = (decays[::-1].cumsum()[::-1] + decays[-1]) / BLOCK_SAMPLES
    shares = -np.diff(worth[sample] * (np.arange(SLOTS) < counts), prepend=worth[0], append=0)
    growths = np.pad(1 / decays[sample], [(0, 0), (0, 0), (1, 0)])
    return Table(visits.astype(np.uint16)), Table(np.stack([growths, shares], axis=3))
