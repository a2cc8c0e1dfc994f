"""The kernels' own language on a CPU, against NumPy."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from cidet.transforms.clips import without_padding
from cidet.transforms.kernels import compiled, exp2, floor, launch, log2, look_up


@compiled
def _apply_each(clip, row, lane, values, table, scale, results):
    value = values[row, lane]
    results[0, row, lane] = exp2(value)
    results[1, row, lane] = log2(results[0, row, lane])
    results[2, row, lane] = look_up(table, floor(abs(value)))
    results[3, row, lane] = floor(value * scale)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_of_lanes_are_right_to_the_last_bits(dtype):
    values = torch.linspace(-5, 5, 4000, dtype=dtype).pow(3).view(-1, 16)
    table, results = torch.arange(126, dtype=dtype).sqrt(), values.new_zeros(4, *values.shape)
    launch(_apply_each, (1, *values.shape), values, table, np.float32(3.5), results)
    exact, tolerance = values.double(), 2 * torch.finfo(dtype).eps
    np.testing.assert_allclose(results[0], exact.exp2(), rtol=tolerance)
    np.testing.assert_allclose(results[1], results[0].double().log2(), rtol=tolerance)
    assert torch.equal(results[2], table[values.abs().long()])
    assert torch.equal(results[3], (3.5 * values).floor())


def test_a_stored_build_runs_without_numba():
    without_padding(torch.ones(1, 3), torch.tensor([2]))
    program = (
        "import sys, torch; from cidet.transforms.clips import without_padding;"
        "print(without_padding(torch.ones(1, 3), torch.tensor([2])), 'numba' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "tensor([[1., 1., 0.]]) False\n", done.stderr
