"""Constants that follow the audio to its device and precision."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


class Table:
    """A constant array, copied to each device once."""

    def __init__(self, values: ArrayLike) -> None:
        self.values = np.ascontiguousarray(values)
        self._copies: dict[tuple[torch.device, torch.dtype | None], Tensor] = {}

    def __reduce__(self) -> tuple[type["Table"], tuple[ArrayLike]]:
        return Table, (self.values,)  # without the copies

    def like(self, other: Tensor) -> Tensor:
        """On the device of `other`; floating-point tables also take its precision."""
        key = other.device, other.dtype if self.values.dtype.kind == "f" else None
        if key not in self._copies:
            with torch.inference_mode(False):  # the copy outlives this call
                self._copies[key] = torch.tensor(self.values, device=key[0], dtype=key[1])
        return self._copies[key]


def used_spans(is_used: np.ndarray) -> Table:
    """Of each row: the first column in use, and the one after the last."""
    ends = is_used.argmax(axis=1), is_used.shape[1] - is_used[:, ::-1].argmax(axis=1)
    return Table(np.stack(ends, axis=1))
