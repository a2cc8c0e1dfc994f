"""The processor's pre-emphasis biquad."""

from typing import Any

from torch import Tensor
from torch.autograd.function import once_differentiable

from cidet.transforms.kernels import Array, Operation, compiled, launch

# Segments are filtered apart, each after a run-in over which the impulse response falls to 1e-14.
# That gives a GPU parallel work and keeps silence free of denormals.
_CPU_SEGMENT, _GPU_SEGMENT = 8192, 128
_RUN_IN = 768
# Below this a dying tail is silence, or its sign would pass on a gradient until the segment ends.
_SILENT = 1e-12


def preemphasise(signal: Tensor) -> Tensor:
    return _Preemphasis.apply(signal)


class _Preemphasis(Operation):
    @staticmethod
    def forward(ctx: Any, signal: Tensor) -> Tensor:
        return _filtered(signal, _SILENT)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _filtered(gradient.flip(1), 0.0).flip(1)


def _filtered(signal: Tensor, least: float) -> Tensor:
    output = signal.new_empty(signal.shape)
    samples = _CPU_SEGMENT if signal.is_cpu else _GPU_SEGMENT
    grid = len(signal), -(-signal.shape[1] // samples), 1
    launch(_filter_segment, grid, signal.contiguous(), samples, least, output)
    return output


@compiled
def _filter_segment(
    clip: int, segment: int, _: int, signal: Array, samples: int, least: float, output: Array
) -> None:
    start = segment * samples
    x1 = x2 = y1 = y2 = 0.0
    for n in range(max(start - _RUN_IN, 0), min(start + samples, signal.shape[1])):
        x = signal[clip, n]
        y = (0.7688 * (x + x2) - 1.5376 * x1 - 0.5453 * y2) + 1.5299 * y1
        x1, x2, y1, y2 = x, x1, y, y1
        if n >= start:
            output[clip, n] = 0.0 if abs(y) < least else y
