"""Chooses the fastest way to convolve channels-last maps in float32 on a CPU.

GPUs and bfloat16 keep PyTorch's own. So do most layers with AVX-512, where it has fewer weak spots.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from cidet.models.parts.cpu import winograd

HAS_ONLY_AVX2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
_WIDE_CHANNELS = 64
_PATCH_ELEMENTS = 2**21


class Convolution(nn.Conv2d):
    """`nn.Conv2d`, without groups or dilation."""

    def forward(self, features: Tensor) -> Tensor:
        return self.with_weights(features, self.weight, self.bias)

    def with_weights(self, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if _is_cpu_float32(features):
            if self._suits_winograd(features):
                return winograd.convolve(features, weight, bias, int(self.padding[0]))
            if HAS_ONLY_AVX2 and (self.in_channels == 1 or self.out_channels >= _WIDE_CHANNELS):
                return _DirectConvolution.apply(features, weight, bias, self.stride, self.padding)
        return F.conv2d(features, weight, bias, self.stride, self.padding)

    def _suits_winograd(self, features: Tensor) -> bool:
        """Direct convolution already runs at a CPU's peak rate, so only less arithmetic helps."""
        kernels, step = (
            ([(3, 3), (2, 3)], winograd.BLOCK) if HAS_ONLY_AVX2 else ([(3, 3)], _WIDE_CHANNELS)
        )
        return (
            self.kernel_size in kernels
            and (self.stride, self.padding[1]) == ((1, 1), 1)
            and self.in_channels % step == self.out_channels % step == 0
            and features.shape[2] + 2 * int(self.padding[0]) > self.kernel_size[0]  # not one row
            # Fewer positions would not repay transforming the filters.
            and features.numel() >= 2 * self.in_channels**2
        )


def _is_cpu_float32(features: Tensor) -> bool:
    on_cpu = features.device.type == "cpu"
    return on_cpu and features.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


class _DirectConvolution(torch.autograd.Function):
    """Matrix products replace the gradients at which oneDNN is two to five times slower on AVX2.

    Those are the weight's with channels last, and that of an input with one channel.
    """

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any
    ) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.geometry = stride, padding
        return F.conv2d(features, weight, bias, stride, padding)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (features, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        by = _gradients_by_patches if features.shape[1] == 1 else _gradients
        of_bias = gradient.sum((0, 2, 3)) if wanted[2] else None
        stride, padding = ctx.geometry
        return *by(gradient, features, weight, stride, padding, wanted), of_bias, None, None


def _gradients(
    gradient: Tensor, features: Tensor, weight: Tensor, stride: Any, padding: Any, wanted: Any
) -> tuple[Tensor | None, Tensor | None]:
    of_features = of_weight = None
    if wanted[0]:
        plain, mask = ((1, 1), False, (0, 0), 1), [True, False, False]
        backward = torch.ops.aten.convolution_backward
        of_features = backward(gradient, features, weight, None, stride, padding, *plain, mask)[0]
    if wanted[1]:
        (top, left), (outputs, inputs, rows, columns) = padding, weight.shape
        total = weight.new_zeros(outputs, rows * columns * inputs)
        clips = max(1, _PATCH_ELEMENTS // (gradient[0, 0].numel() * total.shape[1]))
        for maps, positions in zip(features.split(clips), gradient.split(clips), strict=True):
            padded = F.pad(maps.movedim(1, -1), (0, 0, left, left, top, top))
            patches = padded.unfold(1, rows, stride[0]).unfold(2, columns, stride[1]).movedim(3, -1)
            total.addmm_(positions.movedim(1, -1).flatten(0, 2).T, patches.flatten(3).flatten(0, 2))
        of_weight = total.view(outputs, rows, columns, inputs).movedim(-1, 1)
    return of_features, of_weight


def _gradients_by_patches(
    gradient: Tensor, features: Tensor, weight: Tensor, stride: Any, padding: Any, wanted: Any
) -> tuple[Tensor | None, Tensor | None]:
    """The order of the factors matters: transposed, these products take many times as long."""
    positions = gradient.movedim(1, -1).flatten(1, 2).contiguous()
    geometry = {"kernel_size": weight.shape[2:], "stride": stride, "padding": padding}
    of_features = of_weight = None
    if wanted[0]:
        kernels = weight.flatten(1).T.contiguous().expand(len(positions), -1, -1)
        of_features = F.fold(kernels.bmm(positions.mT), features.shape[2:], **geometry)
    if wanted[1]:
        of_weight = F.unfold(features, **geometry).bmm(positions).sum(0).T.reshape(weight.shape)
    return of_features, of_weight
