"""A 3 x 3 convolution that needs a third of the multiplications on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from cidet.models.parts import winograd_kernels as kernels
from cidet.models.parts.winograd_kernels import BLOCK, POINTS, SCRATCH
from cidet.transforms.kernels import LANES, launch

_CHUNK_TILES = 96  # a multiple of the products' height


class WinogradConv(nn.Conv2d):
    """`nn.Conv2d` from `channels` to `channels`, with padding 1 and no bias.

    Direct convolution already runs at a CPU's peak rate in float32, so only less arithmetic helps.
    GPUs and bfloat16 keep PyTorch's own.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        image = features.movedim(1, -1)
        if (
            features.device.type != "cpu"
            or features.dtype != torch.float32
            or torch.is_autocast_enabled("cpu")
            or self.in_channels % BLOCK
            or _tile_count(image) < self.in_channels / 2  # would not repay transforming the filters
        ):
            return super().forward(features)
        return _Convolve.apply(features, self.weight)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(features if weight.requires_grad else None, weight)
        return _convolve(features, weight.permute(1, 2, 3, 0))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        features, weight = ctx.saved_tensors
        of_features, of_weight = ctx.needs_input_grad
        return (
            _convolve(gradient, weight.movedim(1, -1).flip(1, 2)) if of_features else None,
            _weight_gradient(features, gradient) if of_weight else None,
        )


def _convolve(features: Tensor, weight: Tensor) -> Tensor:
    """The weight is (inputs, 3, 3, outputs)."""
    image, channels = _as_image(features), len(weight)
    filters = image.new_empty(POINTS, channels // BLOCK, channels, BLOCK)
    _run(kernels.transform_filters, [weight.contiguous()], _bounds(channels), filters)
    result = torch.empty_like(features, memory_format=torch.channels_last)
    bounds = _bounds(_tile_count(image))
    _run(kernels.convolve, [image, filters], bounds, _buffers(image, bounds), _as_image(result))
    return result


def _weight_gradient(features: Tensor, gradient: Tensor) -> Tensor:
    image = _as_image(features)
    bounds, channels = _bounds(_tile_count(image)), image.shape[-1]
    totals = image.new_empty(len(bounds) - 1, POINTS, channels // BLOCK, channels, BLOCK)
    shares = image.new_empty(len(totals), channels, 3, 3, channels)
    images = [image, _as_image(gradient)]
    _run(kernels.weight_gradient, images, bounds, _buffers(image, bounds), totals, shares)
    return shares.sum(0).permute(3, 0, 1, 2)


def _as_image(features: Tensor) -> Tensor:
    return features.movedim(1, -1).contiguous()


def _tile_count(image: Tensor) -> int:
    clips, rows, columns, _ = image.shape
    return clips * -(-rows // 3) * -(-columns // 3)


def _bounds(tiles: int) -> Tensor:
    """Where each worker's share of the tiles starts and stops."""
    workers = min(torch.get_num_threads(), -(-tiles // _CHUNK_TILES))
    return torch.arange(workers + 1) * tiles // workers


def _buffers(image: Tensor, bounds: Tensor) -> Tensor:
    """Two chunks of transforms a worker. The spare tile keeps points out of one cache set."""
    blocks = image.shape[-1] // BLOCK
    return image.new_empty(len(bounds) - 1, 2, POINTS, blocks, _CHUNK_TILES + 1, BLOCK)


def _run(kernel: Any, inputs: list[Tensor], bounds: Tensor, *outputs: Tensor) -> None:
    launch(kernel, (len(bounds) - 1, 1, LANES), *inputs, bounds, *outputs, scratch=SCRATCH)
