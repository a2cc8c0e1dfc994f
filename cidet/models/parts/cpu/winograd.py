"""Winograd's convolution on a CPU, for kernels of 3 x 3 and of 2 x 3.

A tile of 3 x 3 or 4 x 3 outputs takes 25 products, in place of 81 or 72. Its transform is 5 x 5
points, and each point needs one matrix product over channels. Those products are written here so
that a chunk of tiles stays in one core's cache from its input to its output.

Images are (clips, rows, columns, channels). A chunk's transforms are (channel blocks, points,
tiles, BLOCK), flattened: the products need strides that the compiler knows.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.models.parts.cpu.fast_ops import empty_map
from cidet.transforms.kernels import LANES, Array, Lane, Real, compiled, full_like, launch

SIDE = 5
POINTS = SIDE * SIDE
BLOCK = 2 * LANES  # channels
# A product keeps _HEIGHT x _WIDTH vectors of sums, which must fit in the registers.
_HEIGHT, _WIDTH = (8, 2) if torch.backends.cpu.get_cpu_capability() == "AVX512" else (4, 1)
_CHUNK_TILES = 96  # a multiple of _HEIGHT
_POINT_STEP = (_CHUNK_TILES + 1) * BLOCK  # the spare tile keeps points out of one cache set
_ROW_STEP = SIDE * _POINT_STEP
_BLOCK_STEP = POINTS * _POINT_STEP


def convolve(features: Tensor, weight: Tensor, bias: Tensor | None, row_padding: int) -> Tensor:
    """`F.conv2d(features, weight, bias, padding=(row_padding, 1))` in float32."""
    result = _Unfilled.apply(features, weight, bias, row_padding)
    with torch.no_grad():
        _fill(result, features, _filter_points(weight), bias, weight.shape[2], row_padding)
    return result


class _Unfilled(torch.autograd.Function):
    """A result that has its gradients before its values, so that `recomputed` can stop here."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None, row_padding: int
    ) -> Tensor:
        ctx.save_for_backward(features if ctx.needs_input_grad[1] else None, weight)
        ctx.input_shape, ctx.row_padding = features.shape, row_padding
        clips, _, rows, columns = features.shape
        return empty_map(clips, len(weight), rows + 2 * row_padding + 1 - weight.shape[2], columns)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, weight = ctx.saved_tensors
        _, inputs, kernel_rows, _ = weight.shape
        of_features, of_weight = empty_map(*ctx.input_shape), None
        filters, padding = _filter_points(weight, True), kernel_rows - 1 - ctx.row_padding
        totals = _fill(of_features, gradient, filters, None, kernel_rows, padding, features)
        if features is not None:
            taps = (_point_matrices(kernel_rows)[1].flip(0) @ totals).sum(0)
            blocks = taps.view(kernel_rows, 3, -1, inputs, BLOCK).permute(2, 4, 0, 1, 3)
            of_weight = blocks.flatten(0, 1).movedim(-1, 1)
        of_bias = gradient.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
        return of_features, of_weight, of_bias, None


def _fill(
    result: Tensor,
    features: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    kernel_rows: int,
    row_padding: int,
    forward_input: Tensor | None = None,
) -> Tensor:
    """Given `forward_input`, it also returns (workers, points, weights) of the weight's gradient.

    That gradient is the same algorithm with each tile of `forward_input` as the filter, so it
    shares the transform of `features`.
    """
    clips, outputs, rows, columns = result.shape
    inputs, tile_rows = features.shape[1], SIDE + 1 - kernel_rows
    tiles = clips * -(-rows // tile_rows) * -(-columns // 3)
    workers = min(torch.get_num_threads(), -(-tiles // _CHUNK_TILES))
    image = _as_image(features)
    buffers = image.new_empty(workers, 2, max(inputs, outputs) // BLOCK * _BLOCK_STEP)
    partner = image[:0] if forward_input is None else _as_image(forward_input)
    totals = image.new_empty(workers, POINTS * inputs * outputs if len(partner) else 0)
    bias = image.new_zeros(outputs) if bias is None else bias.contiguous()
    tensors = image, filters, bias, partner, buffers, result.movedim(1, -1), totals
    grid, sums = (workers, 1, LANES), _HEIGHT * _WIDTH
    launch(_kernel, grid, *tensors, tiles, tile_rows, row_padding, scratch=sums)
    return totals.unflatten(1, (POINTS, totals.shape[1] // POINTS))


def _as_image(features: Tensor) -> Tensor:
    return features.movedim(1, -1).contiguous()


def _filter_points(weight: Tensor, is_backward: bool = False) -> Tensor:
    """(points, blocks of outputs, inputs, BLOCK), flattened. Backward transposes and mirrors."""
    to_points = _point_matrices(weight.shape[2])[0]
    if is_backward:
        weight, to_points = weight.transpose(0, 1), to_points.flip(1)
    taps = weight.unflatten(0, (-1, BLOCK)).permute(3, 4, 0, 2, 1)
    return (to_points @ taps.reshape(to_points.shape[1], -1)).view(-1)


@cache
def _point_matrices(kernel_rows: int) -> tuple[Tensor, Tensor]:
    """`_of_taps` as a matrix (points, taps), and `_outputs` as one (taps, points)."""
    units = a, b, c, d, _ = torch.eye(SIDE, dtype=torch.float32).unbind()

    def along_both(along_axis: Callable[[int], Tensor]) -> Tensor:
        return torch.kron(along_axis(kernel_rows), along_axis(3))

    return (
        along_both(lambda n: torch.stack(_of_taps(a, b, c, d, units[n - 1]))[:, :n].contiguous()),
        along_both(lambda n: torch.stack(_outputs(units, n)[:n])),
    )


# The three transforms along one axis, for the interpolation points 0, 1, -1, 2 and infinity.
@compiled
def _of_patch(a: Real, b: Real, c: Real, d: Real, e: Real) -> tuple[Real, ...]:
    odd = d - b
    return 2 * (a - c) + odd, odd - b - c, 2 * b - 3 * c + d, odd, e - c - 2 * odd


@compiled
def _of_taps(a: Real, b: Real, c: Real, d: Real, last: Real) -> tuple[Real, ...]:
    """Of up to four taps, and the last of them again."""
    even, odd = a + c, b + d
    at_two = a + 2 * b + 4 * c + 8 * d
    return 0.5 * a, -0.5 * (even + odd), (1 / 6) * (odd - even), (1 / 6) * at_two, last


@compiled
def _outputs(line: tuple[Real, ...], count: int) -> tuple[Real, ...]:
    """The first `count` hold."""
    a, b, c, d, e = line
    even, odd = b + c, b - c
    second, third = odd + 2 * d, even + 4 * d
    return (
        a + even + d,
        second + e if count == 2 else second,
        third + e if count == 3 else third,
        odd + 8 * d + e,
    )


@compiled
def _padded(image: Array, clip: int, row: int, column: int, channel: Lane) -> Real:
    if 0 <= row < image.shape[1] and 0 <= column < image.shape[2]:
        return image[clip, row, column, channel]
    return full_like(image[0, 0, 0, channel], 0)


@compiled
def _corner(result: Array, tile_rows: int, tile: int) -> tuple[int, int, int]:
    line, column = divmod(tile, (result.shape[2] + 2) // 3)
    clip, row = divmod(line, (result.shape[1] + tile_rows - 1) // tile_rows)
    return clip, tile_rows * row, 3 * column


@compiled
def _place(channel: int, tile: int) -> int:
    """Of a chunk's first point."""
    return channel // BLOCK * _BLOCK_STEP + tile * BLOCK + channel % BLOCK


@compiled
def _line(points: Array, at: Lane, step: int) -> tuple[Real, ...]:
    return (
        points[(at,)],
        points[(at + step,)],
        points[(at + 2 * step,)],
        points[(at + 3 * step,)],
        points[(at + 4 * step,)],
    )


@compiled
def _set_line(points: Array, at: Lane, step: int, values: tuple[Real, ...]) -> None:
    for n in range(len(values)):
        points[(at + n * step,)] = values[n]


# Each transform goes down the columns and then along the rows, in place. The launch's scratch is
# left to the products, since one index that varied would keep all of it out of the registers.
@compiled
def _transform_patch(
    image: Array, clip: int, top: int, left: int, channel: Lane, points: Array, at: Lane
) -> None:
    for n in range(SIDE):
        values = _of_patch(
            _padded(image, clip, top, left + n, channel),
            _padded(image, clip, top + 1, left + n, channel),
            _padded(image, clip, top + 2, left + n, channel),
            _padded(image, clip, top + 3, left + n, channel),
            _padded(image, clip, top + 4, left + n, channel),
        )
        _set_line(points, at + n * _POINT_STEP, _ROW_STEP, values)
    for n in range(SIDE):
        row = at + n * _ROW_STEP
        _set_line(points, row, _POINT_STEP, _of_patch(*_line(points, row, _POINT_STEP)))


@compiled
def _transform_tile(
    image: Array, clip: int, top: int, left: int, rows: int, channel: Lane, points: Array, at: Lane
) -> None:
    zero = full_like(points[(at,)], 0)
    for n in range(3):
        last = _padded(image, clip, top + rows - 1, left + n, channel)
        values = _of_taps(
            _padded(image, clip, top, left + n, channel),
            _padded(image, clip, top + 1, left + n, channel),
            _padded(image, clip, top + 2, left + n, channel),
            last if rows == 4 else zero,
            last,
        )
        _set_line(points, at + n * _POINT_STEP, _ROW_STEP, values)
    for n in range(SIDE):
        row = at + n * _ROW_STEP
        a, b, c, _, _ = _line(points, row, _POINT_STEP)
        _set_line(points, row, _POINT_STEP, _of_taps(a, b, c, zero, c))


@compiled
def _restore_tile(
    image: Array,
    clip: int,
    top: int,
    left: int,
    rows: int,
    channel: Lane,
    points: Array,
    at: Lane,
    bias: Real,
) -> None:
    for n in range(SIDE):
        column = at + n * _POINT_STEP
        _set_line(points, column, _ROW_STEP, _outputs(_line(points, column, _ROW_STEP), rows))
    for row in range(min(rows, image.shape[1] - top)):
        values = _outputs(_line(points, at + row * _ROW_STEP, _POINT_STEP), 3)
        for n in range(3):
            if left + n < image.shape[2]:
                image[clip, top + row, left + n, channel] = values[n] + bias


@compiled
def _clear(sums: Array) -> None:
    for n in range(_HEIGHT * _WIDTH):
        sums[n] = full_like(sums[0], 0)


@compiled
def _add_outer(sums: Array, left: Array, at: int, step: int, right: Array, place: Lane) -> None:
    for n in range(_HEIGHT * _WIDTH):
        factor = left[np.uintp(at + n // _WIDTH * step)]  # unsigned, to spare a test
        sums[n] += factor * right[(place + n % _WIDTH * LANES,)]


@compiled
def _store(sums: Array, result: Array, place: Lane, adds: bool) -> None:
    for n in range(_HEIGHT * _WIDTH):
        index = (place + (n // _WIDTH * BLOCK + n % _WIDTH * LANES),)
        result[index] = result[index] + sums[n] if adds else sums[n]


@compiled
def _mix_channels(
    lane: Lane,
    sums: Array,
    patches: Array,
    filters: Array,
    products: Array,
    count: int,
    inputs: int,
    outputs: int,
) -> None:
    for point in range(POINTS):
        for output in range(0, outputs, _WIDTH * LANES):
            panel = lane + ((point * outputs + output - output % BLOCK) * inputs + output % BLOCK)
            for tile in range(0, count, _HEIGHT):
                _clear(sums)
                for block in range(0, inputs, BLOCK):
                    at = point * _POINT_STEP + _place(block, tile)
                    for n in range(BLOCK):
                        row = panel + (block + n) * BLOCK
                        _add_outer(sums, patches, at + n, BLOCK, filters, row)
                place = lane + (point * _POINT_STEP + _place(output, tile))
                _store(sums, products, place, False)


@compiled
def _sum_over_tiles(
    lane: Lane,
    sums: Array,
    patches: Array,
    taps: Array,
    totals: Array,
    count: int,
    inputs: int,
    outputs: int,
    adds: bool,
) -> None:
    for point in range(POINTS):
        for start in range(0, inputs, _WIDTH * LANES):
            panel = lane + (point * _POINT_STEP + _place(start, 0))
            total = lane + ((point * inputs + start - start % BLOCK) * outputs + start % BLOCK)
            for output in range(0, outputs, _HEIGHT):
                _clear(sums)
                at = point * _POINT_STEP + _place(output, 0)
                for step in range(0, count * BLOCK, BLOCK):
                    _add_outer(sums, taps, at + step, 1, patches, panel + step)
                _store(sums, totals, total + output * BLOCK, adds)


@compiled
def _kernel(
    worker: int,
    _: int,
    lane: Lane,
    scratch: Array,
    image: Array,
    filters: Array,
    bias: Array,
    partner: Array,
    buffers: Array,
    result: Array,
    totals: Array,
    tiles: int,
    tile_rows: int,
    row_padding: int,
) -> None:
    patches, others = buffers[worker, 0], buffers[worker, 1]
    begin, end = tiles * worker // len(buffers), tiles * (worker + 1) // len(buffers)
    inputs, outputs = image.shape[3], result.shape[3]
    for first in range(begin, end, _CHUNK_TILES):
        count = min(_CHUNK_TILES, end - first)
        for tile in range(count):
            clip, top, left = _corner(result, tile_rows, first + tile)
            for start in range(0, inputs, LANES):
                channel, at = lane + start, lane + _place(start, tile)
                _transform_patch(image, clip, top - row_padding, left - 1, channel, patches, at)
        _mix_channels(lane, scratch, patches, filters, others, count, inputs, outputs)
        for tile in range(count):
            clip, top, left = _corner(result, tile_rows, first + tile)
            for start in range(0, outputs, LANES):
                channel, at = lane + start, lane + _place(start, tile)
                offset = bias[(channel,)]
                _restore_tile(result, clip, top, left, tile_rows, channel, others, at, offset)
                if len(partner):
                    _transform_tile(partner, clip, top, left, tile_rows, channel, others, at)
        if len(partner):
            total, adds = totals[worker], first > begin
            _sum_over_tiles(lane, scratch, patches, others, total, count, inputs, outputs, adds)
