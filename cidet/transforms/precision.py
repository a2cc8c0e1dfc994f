"""Full precision for simulators, scoring and the sensitive parts of a detector."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

_backends: Any = torch.backends
_MAY_ROUND = (
    *(_backends.cudnn.conv, _backends.cudnn.rnn, _backends.cuda.matmul),
    *(_backends.mkldnn.conv, _backends.mkldnn.rnn, _backends.mkldnn.matmul),
)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn off autocast and TF32."""
    # The meta device, used to trace shapes, has no autocast of its own.
    kind = "cpu" if device.type == "meta" else device.type
    is_cast = torch.is_autocast_enabled(kind)
    with without_tf32(), torch.autocast(kind, enabled=False) if is_cast else nullcontext():
        yield


@contextmanager
def without_tf32() -> Iterator[None]:
    """Keep every bit of float32 in convolutions, recurrences and matrix products.

    cuDNN rounds to TF32 by default, and the rest do after `torch.set_float32_matmul_precision`.
    The setting holds for the whole process, so it also covers a backward pass within the block.
    """
    rounding = [(each, each.fp32_precision) for each in _MAY_ROUND]
    rounding = [(each, was) for each, was in rounding if was not in ("none", "ieee")]
    for operation, _ in rounding:
        operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        for operation, was in rounding:
            operation.fp32_precision = was


def at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
