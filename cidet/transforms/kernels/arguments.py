"""A launch's arguments, and what of them shapes a build."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

Grid = tuple[int, int, int]
Arguments = tuple[Any, ...]  # tensors and numbers
Kind = tuple[torch.dtype, int] | type

# Every number gets 8 bytes, of which the kernel reads as many as its type has.
_SLOT_OF_NUMBER = {"i": "q", "u": "Q", "b": "q", "f": "d"}


def kinds_of(arguments: Arguments) -> list[Kind]:
    return [(a.dtype, a.ndim) if isinstance(a, Tensor) else type(a) for a in arguments]


def example(kind: Kind) -> Any:
    """A value to which Numba gives that argument's type."""
    if isinstance(kind, tuple):
        return torch.empty((1,) * kind[1], dtype=kind[0], device="cpu").numpy()
    return np.dtype(kind).type(0)


def number_slot(number: np.generic) -> str:
    """In the language of `struct`."""
    return "f4x" if number.dtype == np.float32 else _SLOT_OF_NUMBER[number.dtype.kind]
