"""The processor's pre-emphasis biquad."""

from typing import Any

import torch
from torch import Tensor

from cidet.transforms.kernels import Array, compiled, launch

# Segments are filtered apart, each after a run-in over which the impulse response falls to 1e-14.
# That gives a GPU parallel work and keeps silence free of denormals.
_CPU_SEGMENT, _GPU_SEGMENT = 8192, 128
_RUN_IN = 768


def preemphasise(signal: Tensor) -> Tensor:
    return _Preemphasis.apply(signal)


class _Preemphasis(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, signal: Tensor) -> Tensor:
        output = signal.new_empty(signal.shape)
        samples = _CPU_SEGMENT if signal.is_cpu else _GPU_SEGMENT
        grid = len(signal), -(-signal.shape[1] // samples), 1
        launch(_filter_segment, grid, signal.contiguous(), samples, output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return preemphasise(gradient.flip(1)).flip(1)


@compiled
def _filter_segment(
    clip: int, segment: int, _: int, signal: Array, samples: int, output: Array
) -> None:
    start = segment * samples
    x1 = x2 = y1 = y2 = 0.0
    for n in range(max(start - _RUN_IN, 0), min(start + samples, signal.shape[1])):
        x = signal[clip, n]
        y = (0.7688 * (x + x2) - 1.5376 * x1 - 0.5453 * y2) + 1.5299 * y1
        x1, x2, y1, y2 = x, x1, y, y1
        if n >= start:
            output[clip, n] = y
