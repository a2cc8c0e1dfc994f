"""The autograd function that wraps a launch."""

from typing import Any

import torch
from torch import Tensor


class Operation(torch.autograd.Function):
    """Skips autograd where no gradient is wanted, which for a short clip outlasts most kernels."""

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        if torch.is_grad_enabled():
            for each in inputs:
                if isinstance(each, Tensor) and each.requires_grad:
                    return super().apply(*inputs)
        return cls.forward(_Unrecorded(len(inputs)), *inputs)


class _Unrecorded:
    """The context of a forward pass that no backward pass will follow."""

    def __init__(self, inputs: int) -> None:
        self.needs_input_grad = (False,) * inputs

    def _ignore(self, *_: Any) -> None: ...

    save_for_backward = mark_non_differentiable = set_materialize_grads = _ignore
