"""Random numbers that depend on a clip's seed alone, the same on every device."""

import numpy as np
import torch
from torch import Tensor

from cidet.transforms.kernels import Array, compiled, launch

_RUN = 64  # values that one kernel call draws
_CENTRE, _SCALE = np.float32(0.5 - 2**22), np.float32(2**-22)  # from 23 bits to (-1, 1)


def uniform_noise(
    seeds: Tensor, streams: int, count: int, dtype: torch.dtype, start: int = 0
) -> Tensor:
    """(batch, streams, count) independent values in (-1, 1), from `start` in endless streams."""
    runs = -(-count // _RUN)
    noise = torch.empty(len(seeds), streams, runs, _RUN, dtype=dtype, device=seeds.device)
    launch(_draw, (len(seeds), streams * runs, 1), noise, seeds.contiguous(), start)
    return noise.flatten(2)[..., :count]


@compiled
def _split_mix(key: np.uint64, position: int) -> np.uint64:
    """Value number `position` of the SplitMix64 generator started at `key`."""
    bits = key + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@compiled
def _draw(clip: int, row: int, _: int, noise: Array, seeds: Array, start: int) -> None:
    stream, run = divmod(row, noise.shape[2])
    key = _split_mix(np.uint64(seeds[clip]), stream)
    for n in range(_RUN):
        top_bits = np.int32(_split_mix(key, start + run * _RUN + n) >> np.uint64(41))
        noise[clip, stream, run, n] = (np.float32(top_bits) + _CENTRE) * _SCALE
