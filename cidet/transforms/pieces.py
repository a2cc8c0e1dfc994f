"""Long clips are simulated a piece at a time, so that working memory does not grow with them.

Pieces begin at fixed places, whatever the batch. Time is the second axis throughout.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import torch
from torch import Tensor


def overlapping(
    signal: Tensor, hop: int, before: int, after: int, dim: int = 1
) -> Iterator[Tensor]:
    """Every `hop` steps, with margins of at most `hop` as far as the signal has them."""
    if signal.shape[dim] <= hop:
        yield signal
        return
    # One split: the gradient of each slice would be as long as the whole signal.
    parts = signal.split(hop, dim)
    for n, own in enumerate(parts):
        earlier = [part.narrow(dim, hop - before, before) for part in parts[max(n - 1, 0) : n]]
        later = [part.narrow(dim, 0, min(after, part.shape[dim])) for part in parts[n + 1 : n + 2]]
        yield torch.cat([*earlier, own, *later], dim)


def joined(pieces: Iterable[Tensor], total: int, span: slice = slice(None)) -> Tensor:
    """`span` of consecutive pieces that have `total` steps. Later pieces are not computed."""
    start, stop, _ = span.indices(total)
    parts = _between(pieces, start, stop)
    first = next(parts)
    if first.shape[1] >= stop - start:
        return first
    if first.requires_grad:
        return torch.cat([first, *parts], dim=1)
    whole, filled = first.new_empty(len(first), stop - start, *first.shape[2:]), 0
    for part in chain([first], parts):
        whole[:, filled : filled + part.shape[1]] = part
        filled += part.shape[1]
    return whole


def _between(pieces: Iterable[Tensor], start: int, stop: int) -> Iterator[Tensor]:
    for piece in pieces:
        yield piece[:, max(start, 0) : stop]
        start, stop = start - piece.shape[1], stop - piece.shape[1]
        if stop <= 0:
            return
