"""Runs a kernel over a grid, on the device that holds its tensors."""

from torch import Tensor

from cidet.transforms.kernels.arguments import Grid
from cidet.transforms.kernels.cpu import run_on_cpu
from cidet.transforms.kernels.cuda import run_on_cuda
from cidet.transforms.kernels.disk_cache import Kernel
from cidet.transforms.kernels.primitives import LANES


def launch(kernel: Kernel, grid: Grid, *arguments: Tensor | float, scratch: int = 0) -> None:
    """Call `kernel(clip, row, lane, *arguments)` at every point of the grid (clips, rows, lanes).

    Calls for different rows must not write to the same element. Lanes come in multiples of
    `LANES`, or there is one and `lane` is a plain 0. Tensors are contiguous, and the first sets
    the device. With `scratch`, the kernel first gets that many values of its own, typed like
    the first tensor.
    """
    first = arguments[0]
    assert isinstance(first, Tensor) and (grid[2] == 1 or grid[2] % LANES == 0)
    gpu = first.get_device()  # -1 on a CPU
    for each in arguments:
        assert not isinstance(each, Tensor) or (each.is_contiguous() and each.get_device() == gpu)
    if min(grid) <= 0:  # CUDA refuses an empty grid
        return
    if gpu < 0:
        run_on_cpu(kernel, grid, arguments, scratch)
    else:
        run_on_cuda(gpu, kernel, grid, arguments, scratch)
