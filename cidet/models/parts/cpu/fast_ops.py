"""SELU and max-pooling for large (batch, channels, rows, time) feature maps."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from cidet.models.parts.pieces import CACHED_ELEMENTS
from cidet.transforms.kernels import LANES, Array, Lane, compiled, full_like, launch, where

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805
_FEWEST_ELEMENTS = 2**16  # that repay launching a kernel


def selu_(features: Tensor) -> Tensor:
    """SELU. It may overwrite its input."""
    if _suits_kernels(features, features.numel()) and features.dtype != torch.float64:
        return _Selu.apply(features.contiguous(memory_format=torch.channels_last))
    return F.selu(features, inplace=True)


def max_of_triples(features: Tensor) -> Tensor:
    """`max_pool2d(features, (1, 3))`."""
    has_gradient = torch.is_grad_enabled() and features.requires_grad
    if _suits_kernels(features, features.shape[1]) and features.dtype == torch.float32:
        return _MaxOfTriplesByKernel.apply(features, has_gradient)
    if has_gradient:
        return _MaxOfTriples.apply(features)
    first, second, third = _triples(features)
    return first.maximum(second).maximum(third)


def _suits_kernels(features: Tensor, width: int) -> bool:
    is_large = features.numel() >= _FEWEST_ELEMENTS
    return features.device.type == "cpu" and is_large and width % LANES == 0


def _triples(features: Tensor) -> list[Tensor]:
    end = features.shape[-1] // 3 * 3
    return [features[..., offset:end:3] for offset in range(3)]


def _exceeds(left: Tensor, right: Tensor) -> Tensor:
    """`left > right`. On a CPU it is int8, as kernels for booleans are several times slower."""
    if left.device.type != "cpu":
        return left > right
    return torch.gt(left, right, out=torch.empty_like(left)).to(torch.int8)


class _Selu(torch.autograd.Function):
    """PyTorch's CPU kernel calls expm1, which can cost more than the convolutions around it."""

    @staticmethod
    def forward(ctx: Any, features: Tensor) -> Tensor:
        flat = features.movedim(1, -1).view(-1)
        for piece in [flat] if flat.dtype == torch.float32 else flat.split(CACHED_ELEMENTS):
            values, shares = piece.float(), torch.get_num_threads()
            launch(_selu_kernel, (shares, 1, LANES), values, shares)
            piece.copy_(values)
        ctx.mark_dirty(features)
        ctx.save_for_backward(features)
        return features

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (result,) = ctx.saved_tensors
        return torch.ops.aten.elu_backward(
            gradient, _SELU_ALPHA, _SELU_SCALE, input_scale=1, is_result=True, self_or_result=result
        )


class _MaxOfTriples(torch.autograd.Function):
    """Keeps 2 bytes per output for the backward pass, where PyTorch keeps 20."""

    @staticmethod
    def forward(ctx: Any, features: Tensor) -> Tensor:
        first, second, third = _triples(features)
        leader = first.maximum(second)
        ctx.save_for_backward(_exceeds(second, first), _exceeds(third, leader))
        ctx.input_shape = features.shape
        return leader.maximum(third)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        second_leads, third_wins = ctx.saved_tensors
        spread = torch.empty(
            ctx.input_shape,
            dtype=gradient.dtype,
            device=gradient.device,
            memory_format=torch.channels_last,
        )
        spread[..., 3 * gradient.shape[-1] :] = 0
        first, second, third = _triples(spread)
        torch.mul(gradient, third_wins, out=third)
        remainder = gradient - third
        torch.mul(remainder, second_leads, out=second)
        torch.sub(remainder, second, out=first)
        return spread


class _MaxOfTriplesByKernel(torch.autograd.Function):
    """One pass each way, where `_MaxOfTriples` makes six."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, has_gradient: bool) -> Tensor:
        clips, channels, rows, columns = ctx.input_shape = features.shape
        pooled = empty_map(clips, channels, rows, columns // 3)
        winners = torch.empty_like(pooled) if has_gradient else pooled
        _launch_on_rows(_pool_kernel, features, winners, pooled)
        ctx.save_for_backward(winners)
        return pooled

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        spread = empty_map(*ctx.input_shape)
        spread[..., 3 * gradient.shape[-1] :] = 0
        _launch_on_rows(_spread_kernel, gradient, *ctx.saved_tensors, spread)
        return spread, None


def empty_map(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=torch.channels_last)


def _launch_on_rows(kernel: Any, *maps: Tensor) -> None:
    """The kernel gets each map as (all clips' rows, time, channels)."""
    rows = [each.movedim(1, -1).contiguous().flatten(0, 1) for each in maps]
    launch(kernel, (len(rows[0]), 1, LANES), *rows)


@compiled
def _selu_kernel(share: int, _: int, lane: Lane, values: Array, shares: int) -> None:
    groups = len(values) // LANES
    for group in range(groups * share // shares, groups * (share + 1) // shares):
        at = (lane + group * LANES,)
        value = values[at]
        # The series of expm1 at a sixteenth, and then expm1(2x) = expm1(x) * (expm1(x) + 2).
        x = where(value < -16, -1, value * (1 / 16))
        curve = x + x * x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720)))))
        for _doubling in range(4):
            curve = curve * (curve + 2)
        values[at] = where(value > 0, _SELU_SCALE * value, _SELU_SCALE * _SELU_ALPHA * curve)


@compiled
def _pool_kernel(
    row: int, _: int, lane: Lane, features: Array, winners: Array, pooled: Array
) -> None:
    """`winners` may be `pooled` itself, if they are not wanted."""
    for column in range(pooled.shape[1]):
        for start in range(0, pooled.shape[2], LANES):
            channel = lane + start
            first = features[row, 3 * column, channel]
            second = features[row, 3 * column + 1, channel]
            third = features[row, 3 * column + 2, channel]
            leader, total = max(first, second), first + second + third
            place = where(second > first, 1, full_like(first, 0))
            winners[row, column, channel] = where(third > leader, 2, place)
            pooled[row, column, channel] = where(total == total, max(leader, third), total)  # NaN


@compiled
def _spread_kernel(
    row: int, _: int, lane: Lane, gradient: Array, winners: Array, spread: Array
) -> None:
    for column in range(gradient.shape[1]):
        for start in range(0, gradient.shape[2], LANES):
            channel = lane + start
            value, winner = gradient[row, column, channel], winners[row, column, channel]
            for place in range(3):
                spread[row, 3 * column + place, channel] = where(winner == place, value, 0)
