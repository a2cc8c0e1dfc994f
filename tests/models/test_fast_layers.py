"""Each fast layer against the plain PyTorch that it stands in for."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from cidet.models.parts.aasist import EncoderBlock
from cidet.models.parts.cpu.batch_norm import BatchNorm
from cidet.models.parts.cpu.fast_ops import max_of_triples, selu_


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def output_and_gradients(function, features, parameters=()):
    features = features.clone().requires_grad_()
    output = function(features.clone())
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return output, *torch.autograd.grad(output, [features, *parameters], upstream.to(output.dtype))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_selu(dtype, layout):
    features = (3 * torch.randn(2, 8, 5, 4001)).to(dtype, memory_format=layout)
    features[0, 0, 0, :4] = torch.tensor([0, -1e4, 1e4, -1e-3])
    torch.testing.assert_close(
        output_and_gradients(selu_, features), output_and_gradients(F.selu_, features)
    )


def test_selu_is_accurate_near_zero_and_keeps_what_is_not_finite():
    features = -torch.logspace(-30, 2, 2**16).view(1, 16, 1, -1)
    features[0, 0, 0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    expected = F.selu(features.double()).float()
    torch.testing.assert_close(selu_(features), expected, rtol=2e-6, atol=0, equal_nan=True)


@pytest.mark.parametrize("channels", [4, 32])
def test_max_of_triples_hides_no_nan(channels):
    features = torch.randn(1, channels, 3, 900)
    features[torch.rand_like(features) < 0.1] = torch.nan
    expected = F.max_pool2d(features, (1, 3))
    torch.testing.assert_close(max_of_triples(features), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("channels", "rows"), [(4, 5), (32, 350)])
@pytest.mark.parametrize("columns", [3, 30, 31, 32])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_max_of_triples_also_breaks_ties_like_max_pool(dtype, columns, channels, rows):
    features = torch.randint(-2, 2, (2, channels, rows, columns)).to(dtype)
    expected = output_and_gradients(lambda x: F.max_pool2d(x, (1, 3)), features)
    assert all(map(torch.equal, output_and_gradients(max_of_triples, features), expected))
    assert torch.equal(max_of_triples(features), expected[0])


@pytest.mark.parametrize("momentum", [0.1, None])
def test_batch_norm(momentum):
    ours, plain = BatchNorm(8, momentum=momentum), nn.BatchNorm2d(8, momentum=momentum)
    for parameter in ours.parameters():
        nn.init.normal_(parameter)
    plain.load_state_dict(ours.state_dict())
    for training in (True, True, False):
        features = 3 + torch.randn(3, 8, 5, 3001, dtype=torch.float64)
        results = [
            output_and_gradients(norm.double().train(training), features, norm.parameters())
            for norm in (ours, plain)
        ]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(ours.state_dict(), plain.state_dict())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_batch_norm_variance_is_accurate_over_millions_of_positions(dtype):
    features = (1 + 0.3 * torch.randn(24, 2, 24, 7163)).to(dtype, memory_format=torch.channels_last)
    norm = BatchNorm(2, momentum=1.0)
    norm(features)
    expected = features.double().var((0, 2, 3))
    torch.testing.assert_close(norm.running_var.double(), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize("channels", [(1, 4), (4, 4), (4, 6)])
@pytest.mark.parametrize("columns", [7, 400, 1023, 1024, 1025, 1026, 2050])  # around tile edges
def test_encoder_block(columns, channels, training, monkeypatch):
    monkeypatch.setattr("cidet.models.parts.aasist._TILE_COLUMNS", 1023)
    block = EncoderBlock(*channels).double().train(training)
    for tensor in (*block.norm.parameters(), block.norm.running_mean, block.norm.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    plain = deepcopy(block)

    def plain_forward(features):
        hidden = F.selu(nn.BatchNorm2d.forward(plain.norm, plain.conv1(features)))
        return F.max_pool2d(plain.conv2(hidden) + plain.skip(features), (1, 3))

    features = 0.5 + torch.randn(3, channels[0], 5, columns, dtype=torch.float64)
    torch.testing.assert_close(
        output_and_gradients(block, features, block.parameters()),
        output_and_gradients(plain_forward, features, plain.parameters()),
    )
    torch.testing.assert_close(block.state_dict(), plain.state_dict())


@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize("channels", [(1, 32), (32, 64)])
def test_a_wide_encoder_block_in_float32_equals_it_in_float64(channels, training, monkeypatch):
    monkeypatch.setattr("cidet.models.parts.aasist._TILE_COLUMNS", 450)
    monkeypatch.setattr("cidet.models.parts.cpu.convolution.HAS_ONLY_AVX2", True)
    block = EncoderBlock(*channels).train(training)
    exact, features = deepcopy(block).double(), torch.randn(2, channels[0], 5, 500)
    actual = output_and_gradients(block, features, block.parameters())
    expected = output_and_gradients(exact, features.double(), exact.parameters())
    for ours, theirs in zip(actual, expected, strict=True):
        # Rounding may pick another winner of a triple, and one bias has no gradient in training.
        assert (ours - theirs).norm() < 1e-2 * theirs.norm().clamp(min=1)
