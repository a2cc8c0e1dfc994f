"""RawNet2 (Tak et al., ICASSP 2021): sinc filters, gated residual blocks and a GRU."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from cidet.models.detector import GradientDetector
from cidet.models.parts.crops import (
    LONGEST_CROP_S,
    MOST_STAGES,
    clip_lengths,
    crop_starts,
    tiled_crop,
)
from cidet.models.parts.rawnet2_encoder import RawNet2Encoder, shortest_samples
from cidet.settings import check_count, check_counts, check_number
from cidet.transforms.precision import full_precision

CROP_S = 4.0375
CHANNELS = (20, 20, 128, 128, 128, 128)
GRU_WIDTH = 1024
GRU_LAYERS = 3
BONAFIDE_WEIGHT = 0.9
WEIGHT_DECAY = 1e-4


class RawNet2(GradientDetector):
    """The defaults are the ASVspoof 2021 baseline and its recipe."""

    training_crop = "start"

    def __init__(
        self,
        *,
        crop_s: float = CROP_S,
        channels: Sequence[int] = CHANNELS,
        gru_width: int = GRU_WIDTH,
        gru_layers: int = GRU_LAYERS,
        bonafide_weight: float = BONAFIDE_WEIGHT,
        weight_decay: float = WEIGHT_DECAY,
    ) -> None:
        super().__init__()
        check_counts("channels", channels)
        check_number("The length of channels", len(channels), 1, MOST_STAGES)
        shortest_s = shortest_samples(len(channels)) / self.sample_rate
        check_number("crop_s", crop_s, shortest_s, LONGEST_CROP_S)
        check_count("gru_width", gru_width)
        check_count("gru_layers", gru_layers)
        check_number("bonafide_weight", bonafide_weight, above=0, below=1)
        check_number("weight_decay", weight_decay, at_least=0)

        self.crop_samples = self.window_samples = round(crop_s * self.sample_rate)
        self.bonafide_weight, self.weight_decay = bonafide_weight, weight_decay
        self.encoder = RawNet2Encoder(channels, gru_width, gru_layers, self.sample_rate)
        self.output = nn.Linear(gru_width, 2)

    def forward(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        embedding = self.embed(self.crop(waveform, lengths))
        with full_precision(waveform.device):
            spoof, bonafide = self.output(embedding).unbind(1)
        # Ranks as the log-probability does, but does not saturate into ties.
        return bonafide - spoof

    def crop(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, crop_samples): each clip's start, in training too, tiled where it is short."""
        lengths = clip_lengths(waveform, lengths)
        starts = crop_starts(lengths, self.crop_samples, random=False)
        return tiled_crop(waveform, lengths, starts, self.crop_samples)

    def embed(self, crops: Tensor) -> Tensor:
        """The input of the output layer."""
        return self.encoder(crops)

    def loss(self, waveform: Tensor, lengths: Tensor, is_bonafide: Tensor) -> Tensor:
        """The weighted cross-entropy of the two logits, which depends only on their difference."""
        scores, is_bonafide = self(waveform, lengths), is_bonafide.bool()
        weights = torch.where(is_bonafide, self.bonafide_weight, 1 - self.bonafide_weight)
        return (weights * F.softplus(scores.where(~is_bonafide, -scores))).sum() / weights.sum()

    def schedules(
        self, learning_rate: float, epochs: int, steps_per_epoch: int
    ) -> list[LRScheduler]:
        check_number("learning_rate", learning_rate, above=0)
        adam = torch.optim.Adam(
            self.parameters(), learning_rate, weight_decay=self.weight_decay, fused=True
        )
        return [LambdaLR(adam, lambda _: 1.0)]


DETECTOR = RawNet2
