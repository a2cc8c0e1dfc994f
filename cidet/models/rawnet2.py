"""RawNet2 (Tak et al., ICASSP 2021): sinc filters, gated residual blocks and a GRU."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cidet.models.parts.cpu.batch_norm import BatchNorm, can_fold, fold
from cidet.models.parts.cpu.convolution import Convolution
from cidet.models.parts.cpu.fast_ops import max_of_triples, selu_
from cidet.models.parts.cpu.gru import LastStateGRU
from cidet.models.parts.crops import LONGEST_CROP_S, StageChannels
from cidet.models.parts.pieces import map_clips
from cidet.models.parts.two_logits import ClassWeight, TwoLogitDetector
from cidet.settings import Count, NonNegative, check_number, checked_under
from cidet.transforms.precision import at_least_float32, full_precision
from cidet.transforms.sinc import SincFilterbank, mel_edges_hz

CROP_S = 4.0375
CHANNELS = (20, 20, 128, 128, 128, 128)
GRU_WIDTH = 1024
GRU_LAYERS = 3
BONAFIDE_WEIGHT = 0.9
WEIGHT_DECAY = 1e-4


BAND_COUNT = 20
FILTER_TAPS = 1025
POOL_WIDTH = 3
LEAK = 0.3
SPEECH_BAND_VARIANCE = 1e-4

_PIECE_SAMPLES = 2**16


class GatedBlock(nn.Module):
    """(batch, in_channels, 1, time) to (batch, out_channels, 1, time // 3).

    The spare axis is there because only 2-D convolutions have the fast channels-last layout.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv1 = Convolution(in_channels, out_channels, (1, 3), padding=(0, 1))
        self.norm = BatchNorm(out_channels)
        self.conv2 = Convolution(out_channels, out_channels, (1, 3), padding=(0, 1))
        self.skip = (
            nn.Identity()
            if in_channels == out_channels
            else Convolution(in_channels, out_channels, 1)
        )
        self.gate = nn.Linear(out_channels, out_channels)
        self.to(memory_format=torch.channels_last)

    def forward(self, features: Tensor) -> Tensor:
        if can_fold(self.conv1, self.norm):
            weight, bias = fold(self.conv1, self.norm, features)
            normalised = self.conv1.with_weights(features, weight, bias)
        else:
            normalised = self.norm(self.conv1(features))
        residual = self.conv2(F.leaky_relu_(normalised, LEAK))
        # With channels last, or the gradient of the mean would come back in the slow layout.
        pooled = max_of_triples(residual.add_(self.skip(features))).movedim(1, -1)
        gate = self.gate(pooled.mean(2, keepdim=True)).sigmoid()
        return gate.addcmul(pooled, gate).movedim(-1, 1)


class RawNet2Encoder(nn.Module):
    """Crops (batch, time) to (batch, width)."""

    def __init__(
        self, channels: Sequence[int], width: int, gru_layers: int, sample_rate: int
    ) -> None:
        super().__init__()
        edges_hz = mel_edges_hz(BAND_COUNT, sample_rate)
        self.filterbank = SincFilterbank(edges_hz, FILTER_TAPS, sample_rate)
        self.front_norm = BatchNorm(BAND_COUNT)
        # From PyTorch's start of 1, scores would be meaningless for the first hundred steps.
        self.front_norm.running_var = torch.full((BAND_COUNT,), SPEECH_BAND_VARIANCE)
        pairs = pairwise([BAND_COUNT, *channels])
        self.blocks = nn.Sequential(*(GatedBlock(*pair) for pair in pairs))
        self.last_norm = BatchNorm(channels[-1])
        self.gru = LastStateGRU(channels[-1], width, gru_layers)
        self.embedding = nn.Linear(width, width)

    def forward(self, crops: Tensor) -> Tensor:
        state = self.gru(map_clips(self._frames, crops, _PIECE_SAMPLES, whole=self.training))
        with full_precision(crops.device):
            return self.embedding(state)

    def _frames(self, crops: Tensor) -> Tensor:
        """(batch, steps, channels): the input of the GRU."""
        with full_precision(crops.device):
            features = selu_(self.front_norm(map_clips(self._band_peaks, crops, _PIECE_SAMPLES)))
        return selu_(self.last_norm(at_least_float32(self.blocks(features))))[:, :, 0].mT

    def _band_peaks(self, crops: Tensor) -> Tensor:
        peaks = max_of_triples(self.filterbank(crops).abs()[:, :, None])
        return peaks.contiguous(memory_format=torch.channels_last)


@checked_under("detector")
class RawNet2(TwoLogitDetector):
    """The defaults are the ASVspoof 2021 baseline and its recipe."""

    training_crop = "start"

    def __init__(
        self,
        crop_s: float = CROP_S,
        channels: StageChannels = CHANNELS,
        gru_width: Count = GRU_WIDTH,
        gru_layers: Count = GRU_LAYERS,
        bonafide_weight: ClassWeight = BONAFIDE_WEIGHT,
        weight_decay: NonNegative = WEIGHT_DECAY,
    ) -> None:
        # The last batch norm needs two steps to train on a single clip.
        shortest_samples = FILTER_TAPS - 1 + 2 * POOL_WIDTH ** (len(channels) + 1)
        check_number("detector.crop_s", crop_s, shortest_samples / self.sample_rate, LONGEST_CROP_S)
        super().__init__(crop_s, bonafide_weight)
        self.bonafide_weight, self.weight_decay = bonafide_weight, weight_decay
        self.encoder = RawNet2Encoder(channels, gru_width, gru_layers, self.sample_rate)
        self.output = nn.Linear(gru_width, 2)

    def logits(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        embedding = self.embed(self.crop(waveform, lengths))
        with full_precision(waveform.device):
            return self.output(embedding)

    def forward(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        spoof, bonafide = self.logits(waveform, lengths).unbind(1)
        # Ranks as the log-probability does, but does not saturate into ties.
        return bonafide - spoof

    def embed(self, crops: Tensor) -> Tensor:
        """The input of the output layer."""
        return self.encoder(crops)

    def loss(self, waveform: Tensor, lengths: Tensor, is_bonafide: Tensor) -> Tensor:
        """The weighted cross-entropy of the two logits, which depends only on their difference."""
        scores, is_bonafide = self(waveform, lengths), is_bonafide.bool()
        weights = torch.where(is_bonafide, self.bonafide_weight, 1 - self.bonafide_weight)
        return (weights * F.softplus(scores.where(~is_bonafide, -scores))).sum() / weights.sum()


DETECTOR = RawNet2
