"""Each fast way to convolve, against PyTorch's direct one in float64."""

from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from cidet.models import build_detector
from cidet.models.parts.cpu import convolution
from cidet.models.parts.cpu.convolution import Convolution


def assert_near(actual, expected, tolerance):
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


def assert_equals_direct(conv, features, way, workers=1, frozen=False):
    conv.requires_grad_(not frozen)
    inputs = [features.requires_grad_(), *([] if frozen else conv.parameters())]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "get_num_threads", lambda: workers)
        patch.setattr(convolution, "HAS_ONLY_AVX2", True)
        patch.setattr(convolution, "_PATCH_ELEMENTS", 2000)
        output = conv(features)
        upstream = torch.randn_like(output)
        actual = output, *torch.autograd.grad(output, inputs, upstream)
    assert way in output.grad_fn.name()
    doubles = (each.double() for each in (features, *conv.parameters()))
    direct = F.conv2d(*doubles, stride=conv.stride, padding=conv.padding)
    expected = direct, *torch.autograd.grad(direct, inputs, upstream.double())
    for pair in zip(actual, expected, strict=True):
        assert_near(*pair, 1e-5)


layouts = st.sampled_from([torch.contiguous_format, torch.channels_last])
widths = st.sampled_from([32, 64, 96])


@given(
    channels=st.tuples(widths, widths),
    kernel_rows=st.integers(2, 3),
    row_padding=st.integers(0, 1),
    bias=st.booleans(),
    size=st.tuples(st.integers(4, 9), st.integers(24, 130)),
    workers=st.integers(1, 3),
    frozen=st.booleans(),
    layout=layouts,
)
def test_winograd(channels, kernel_rows, row_padding, bias, size, workers, frozen, layout):
    torch.manual_seed(sum(size))
    conv = Convolution(*channels, (kernel_rows, 3), padding=(row_padding, 1), bias=bias)
    features = torch.randn(2, channels[0], *size).to(memory_format=layout)
    assert_equals_direct(conv.to(memory_format=layout), features, "_Unfilled", workers, frozen)


@given(
    inputs=st.sampled_from([1, 16]),
    kernel=st.sampled_from([(1, 1), (1, 3), (2, 3), (3, 3), (9, 3)]),
    stride=st.sampled_from([(1, 1), (2, 2), (3, 1)]),
    row_padding=st.integers(0, 1),
    size=st.tuples(st.integers(9, 12), st.integers(1, 20)),
    frozen=st.booleans(),
    layout=layouts,
    weight_layout=layouts,
)
def test_direct(inputs, kernel, stride, row_padding, size, frozen, layout, weight_layout):
    torch.manual_seed(sum(size))
    conv = Convolution(inputs, 64, kernel, stride, (row_padding, 1)).to(memory_format=weight_layout)
    features = torch.randn(2, inputs, *size).to(memory_format=layout)
    assert_equals_direct(conv, features, "_DirectConvolution", frozen=frozen)


@torch.no_grad()
def test_a_clip_that_is_not_finite_spoils_no_other():
    conv, features = Convolution(64, 64, 3, padding=1), torch.randn(3, 64, 5, 50)
    clean = conv(features)
    features[1] = torch.nan
    assert torch.equal(conv(features)[::2], clean[::2])


@pytest.mark.parametrize("frozen", [False, True])
def test_airs_scores_and_input_gradients_equal_those_in_float64(frozen):
    torch.manual_seed(0)
    detector = build_detector({"architecture": "air", "crop_s": 0.6, "channels": [64, 128]})
    waveform = 0.1 * torch.randn(3, 9000)
    detector(waveform)  # moves the running statistics
    detector.eval().requires_grad_(not frozen)
    results = []
    for dtype in (torch.float32, torch.float64):
        clips = waveform.to(dtype, copy=True).requires_grad_()
        scores = deepcopy(detector).to(dtype)(clips)
        results.append((scores, *torch.autograd.grad(scores.sum(), clips)))
    (scores, gradient), (exact_scores, exact_gradient) = results
    torch.testing.assert_close(scores.double(), exact_scores, rtol=0, atol=1e-5)
    # Rounding flips the odd ReLU.
    assert (gradient - exact_gradient).norm() < 1e-2 * exact_gradient.norm()
