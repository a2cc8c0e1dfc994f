"""AIR (Zhang, Jiang and Duan, IEEE SPL 2021): LFCC, ResNet-18 and a one-class loss."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from cidet.models.detector import GradientDetector
from cidet.models.parts.batch_norm import BatchNorm
from cidet.models.parts.crops import (
    LONGEST_CROP_S,
    MOST_STAGES,
    clip_lengths,
    crop_starts,
    tiled_crop,
)
from cidet.models.parts.one_class import OneClassSoftmax
from cidet.models.parts.pieces import map_clips
from cidet.models.parts.winograd import WinogradConv
from cidet.settings import check_count, check_counts, check_number
from cidet.transforms.lfcc import HOP_SAMPLES, LFCC, frame_counts
from cidet.transforms.precision import at_least_float32, full_precision

STEM_CHANNELS = 16
STEM_ROWS = 18
FRAME_WIDTH = 256
EMBEDDING_WIDTH = 256
VARIANCE_FLOOR = 1e-10

# Double deltas reach two frames each way, and pre-emphasis reaches into one more.
_CONTEXT_FRAMES = 3
_PIECE_FRAMES = 12000  # enough to repay transforming the filters


class PreActivationBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.norm1 = BatchNorm(in_channels)
        self.conv1 = _conv(in_channels, out_channels, (3, 3), (stride, stride))
        self.norm2 = BatchNorm(out_channels)
        self.conv2 = _conv(out_channels, out_channels, (3, 3))
        self.stride, self.skip = stride, None
        if stride != 1 or in_channels != out_channels:
            self.skip = _conv(in_channels, out_channels, (1, 1), padding=(0, 0))

    def forward(self, features: Tensor) -> Tensor:
        activated = self.norm1(features).relu_()
        residual = self.conv2(self.norm2(self.conv1(activated)).relu_())
        if self.skip is None:
            return residual.add_(features)
        # Sliced, not strided: with few channels, oneDNN's strided 1 x 1 backward corrupts memory.
        kept = activated.movedim(1, -1)[:, :: self.stride, :: self.stride].movedim(-1, 1)
        return residual.add_(self.skip(kept))


class AttentivePooling(nn.Module):
    """(batch, frames, width) to (batch, 2 * width): sum and deviation of the weighted frames."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.vector = nn.Parameter(nn.init.kaiming_uniform_(torch.empty(1, width)))

    def forward(self, frames: Tensor) -> Tensor:
        weighted = frames * F.linear(frames, self.vector).tanh().softmax(1)
        return torch.cat([weighted.sum(1), (weighted.var(1) + VARIANCE_FLOOR).sqrt()], dim=1)


class AIR(GradientDetector):
    """The defaults are the published model and recipe."""

    training_crop = "random"

    def __init__(
        self,
        *,
        crop_s: float = 7.5,
        channels: Sequence[int] = (64, 128, 256, 512),
        bonafide_margin: float = 0.9,
        spoof_margin: float = 0.2,
        loss_scale: float = 20.0,
        weight_decay: float = 5e-4,
        halving_epochs: int = 10,
    ) -> None:
        super().__init__()
        check_counts("channels", channels)
        check_number("The length of channels", len(channels), 1, MOST_STAGES)
        frames_per_s = self.sample_rate / HOP_SAMPLES
        # Every stage but the first halves time, and the pooled deviation needs two frames.
        shortest_s = (2 ** (len(channels) - 1) + 1) / frames_per_s
        check_number("crop_s", crop_s, shortest_s, LONGEST_CROP_S)
        check_number("bonafide_margin", bonafide_margin, at_least=-1, at_most=1)
        check_number("spoof_margin", spoof_margin, at_least=-1, at_most=bonafide_margin)
        check_number("loss_scale", loss_scale, above=0)
        check_number("weight_decay", weight_decay, at_least=0)
        check_count("halving_epochs", halving_epochs)

        self.crop_frames = round(crop_s * frames_per_s)
        self.window_samples = (self.crop_frames + 1) * HOP_SAMPLES
        self.weight_decay = weight_decay
        self.halving_epochs = halving_epochs

        self.lfcc = LFCC()
        self.stem = _with_norm_and_relu(_conv(1, STEM_CHANNELS, (9, 3), stride=(3, 1)))
        self.blocks = nn.Sequential()
        in_channels, rows = STEM_CHANNELS, STEM_ROWS
        for stage, out_channels in enumerate(channels):
            stride = 2 if stage else 1
            self.blocks.append(PreActivationBlock(in_channels, out_channels, stride))
            self.blocks.append(PreActivationBlock(out_channels, out_channels))
            in_channels, rows = out_channels, -(-rows // stride)
        self.collapse = _with_norm_and_relu(
            _conv(in_channels, FRAME_WIDTH, (rows, 3), padding=(0, 1))
        )
        self.pooling = AttentivePooling(FRAME_WIDTH)
        self.embedding = nn.Linear(2 * FRAME_WIDTH, EMBEDDING_WIDTH)
        nn.init.kaiming_uniform_(self.embedding.weight)
        self.one_class = OneClassSoftmax(EMBEDDING_WIDTH, bonafide_margin, spoof_margin, loss_scale)
        self.to(memory_format=torch.channels_last)

    def forward(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.one_class(self.embed(self.features(waveform, lengths)))

    def loss(self, waveform: Tensor, lengths: Tensor, is_bonafide: Tensor) -> Tensor:
        return self.one_class.loss(self(waveform, lengths), is_bonafide)

    def features(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, 60, crop_frames): a crop of each whole clip's LFCC, tiled where it is short."""
        lengths = clip_lengths(waveform, lengths)
        starts = crop_starts(frame_counts(lengths), self.crop_frames, random=self.training)
        # Only an excerpt around the crop is analysed, however long the clip.
        skipped_frames = (starts - _CONTEXT_FRAMES).clamp(min=0)
        skipped_samples = skipped_frames * HOP_SAMPLES
        width = min((self.crop_frames + 2 * _CONTEXT_FRAMES) * HOP_SAMPLES, waveform.shape[1])
        excerpts = tiled_crop(waveform, lengths, skipped_samples, width)
        excerpt_lengths = (lengths - skipped_samples).clamp(max=width)
        with full_precision(waveform.device):
            features = self.lfcc(excerpts, excerpt_lengths)
        counts = frame_counts(excerpt_lengths)
        return tiled_crop(features, counts, starts - skipped_frames, self.crop_frames)

    def embed(self, features: Tensor) -> Tensor:
        """(batch, 60, frames) to (batch, 256)."""
        if self.training:  # batch statistics tie the clips together
            return self._embed(features)
        return map_clips(self._embed, features, _PIECE_FRAMES)

    def _embed(self, features: Tensor) -> Tensor:
        # The first coefficient reaches -70, where bfloat16 has steps of 0.5.
        with full_precision(features.device):
            maps = self.stem(features[:, None])
        frames = self.collapse(self.blocks(maps))[:, :, 0].mT
        with full_precision(features.device):
            return self.embedding(self.pooling(at_least_float32(frames)))

    def schedules(
        self, learning_rate: float, epochs: int, steps_per_epoch: int
    ) -> list[LRScheduler]:
        check_number("learning_rate", learning_rate, above=0)
        centre = self.one_class.centre
        network = [parameter for parameter in self.parameters() if parameter is not centre]
        adam = torch.optim.Adam(network, learning_rate, weight_decay=self.weight_decay, fused=True)
        sgd = torch.optim.SGD([centre], learning_rate)

        def halved(step: int) -> float:
            return 0.5 ** (step // (self.halving_epochs * steps_per_epoch))

        return [LambdaLR(adam, halved), LambdaLR(sgd, halved)]


def _conv(
    in_channels: int,
    out_channels: int,
    kernel: tuple[int, int],
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int] = (1, 1),
) -> nn.Conv2d:
    conv: nn.Conv2d
    if (in_channels, kernel, stride, padding) == (out_channels, (3, 3), (1, 1), (1, 1)):
        conv = WinogradConv(in_channels)
    else:
        conv = nn.Conv2d(in_channels, out_channels, kernel, stride, padding, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out")
    return conv


def _with_norm_and_relu(conv: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(conv, BatchNorm(conv.out_channels), nn.ReLU(inplace=True))


DETECTOR = AIR
