"""The vocoder's layout of time, in which 16 stretches of a signal lie side by side.

A tiled signal is (batch, channel, tile, step, lane), and holds sample (tile * 16 + lane) * 128
+ step. Recursive filters then advance all lanes at once, and pointwise steps do not mind.
"""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from cidet.transforms.kernels import LANES
from cidet.transforms.pieces import overlapping

STEPS = 128
TILE_SAMPLES = STEPS * LANES


class Piece:
    """Some whole tiles of a batch, between margins that its neighbours own."""

    def __init__(self, samples: Tensor, lengths: Tensor, start: int, own_tiles: slice) -> None:
        self._samples, self._lengths, self._own_tiles = samples, lengths, own_tiles
        self.start = start  # the number of its first sample

    @cached_property
    def signal(self) -> Tensor:
        return tiled(self._samples[:, None])

    @cached_property
    def inside(self) -> Tensor:
        """1 within each clip."""
        ends = (self._lengths - self.start).int().view(-1, 1, 1, 1, 1)
        return (sample_numbers(self.signal) < ends).to(self.signal.dtype)

    def own(self, signal: Tensor) -> Tensor:
        return signal[:, :, self._own_tiles]


def tiled_pieces(waveform: Tensor, lengths: Tensor, samples: int, margin: int) -> Iterator[Piece]:
    """Of about `samples`, or more where the margins would otherwise be most of the work."""
    margin_tiles = -(-margin // TILE_SAMPLES)
    own_tiles = max(samples // TILE_SAMPLES, 4 * margin_tiles)
    hop, margin = own_tiles * TILE_SAMPLES, margin_tiles * TILE_SAMPLES
    for number, piece in enumerate(overlapping(waveform, hop, margin, margin)):
        first = margin_tiles if number else 0
        start = number * hop - first * TILE_SAMPLES
        yield Piece(piece, lengths, start, slice(first, first + own_tiles))


def tiled(signal: Tensor) -> Tensor:
    """From (batch, channel, time), padded with zeros to whole tiles."""
    padded = torch.nn.functional.pad(signal, (0, -signal.shape[-1] % TILE_SAMPLES))
    return padded.unflatten(-1, (-1, LANES, STEPS)).transpose(-1, -2).contiguous()


def untiled(signal: Tensor) -> Tensor:
    return signal.transpose(-1, -2).flatten(-3)


def sample_numbers(like: Tensor) -> Tensor:
    """(tile, step, lane): which sample each place of a tiled signal holds."""
    first = STEPS * torch.arange(like.shape[2] * LANES, dtype=torch.int32, device=like.device)
    steps = torch.arange(STEPS, dtype=torch.int32, device=like.device)
    return first.view(-1, 1, LANES) + steps[:, None]


def tiled_energy(signal: Tensor) -> Tensor:
    """(batch, channel) sums of squares; tile by tile, so that padding leaves the rounding alone."""
    return torch.linalg.vector_norm(signal.flatten(3), dim=3).double().square().sum(dim=2)
