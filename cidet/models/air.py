"""AIR (Zhang, Jiang and Duan, IEEE SPL 2021): LFCC, ResNet-18 and a one-class loss."""

from typing import Annotated

import torch
from annotated_types import Interval
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import SGD
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from cidet.models.detector import GradientDetector
from cidet.models.parts.cpu.batch_norm import BatchNorm
from cidet.models.parts.cpu.convolution import Convolution
from cidet.models.parts.crops import (
    LONGEST_CROP_S,
    StageChannels,
    clip_lengths,
    crop_starts,
    tiled_crop,
)
from cidet.models.parts.pieces import map_clips
from cidet.settings import Count, NonNegative, Positive, check_number, checked_under
from cidet.transforms.lfcc import HOP_SAMPLES, LFCC, frame_counts
from cidet.transforms.precision import at_least_float32, full_precision

VARIANCE_FLOOR = 1e-10


STEM_CHANNELS = 16
STEM_ROWS = 18
FRAME_WIDTH = 256
EMBEDDING_WIDTH = 256

# Double deltas reach two frames each way, and pre-emphasis reaches into one more.
_CONTEXT_FRAMES = 3
_PIECE_FRAMES = 12000  # enough to repay transforming the filters


class PreActivationBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.norm1 = BatchNorm(in_channels)
        self.conv1 = conv_layer(in_channels, out_channels, (3, 3), (stride, stride))
        self.norm2 = BatchNorm(out_channels)
        self.conv2 = conv_layer(out_channels, out_channels, (3, 3))
        self.stride, self.skip = stride, None
        if stride != 1 or in_channels != out_channels:
            self.skip = conv_layer(in_channels, out_channels, (1, 1), padding=(0, 0))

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


def conv_layer(
    in_channels: int,
    out_channels: int,
    kernel: tuple[int, int],
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int] = (1, 1),
) -> nn.Conv2d:
    conv = Convolution(in_channels, out_channels, kernel, stride, padding, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out")
    return conv


def with_norm_and_relu(conv: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(conv, BatchNorm(conv.out_channels), nn.ReLU(inplace=True))


class OneClassSoftmax(nn.Module):
    """Bona fide embeddings gather around one direction, and spoofs are pushed away."""

    def __init__(
        self, width: int, bonafide_margin: float, spoof_margin: float, scale: float
    ) -> None:
        super().__init__()
        self.bonafide_margin, self.spoof_margin, self.scale = bonafide_margin, spoof_margin, scale
        self.centre = nn.Parameter(nn.init.kaiming_uniform_(torch.empty(1, width), a=0.25))

    def forward(self, embeddings: Tensor) -> Tensor:
        """The cosine between each embedding and the centre. Higher means bona fide."""
        # Not a matrix product, which autocast would round.
        return (F.normalize(embeddings) * F.normalize(self.centre)).sum(1)

    def loss(self, cosines: Tensor, is_bonafide: Tensor) -> Tensor:
        shortfall = torch.where(
            is_bonafide.bool(), self.bonafide_margin - cosines, cosines - self.spoof_margin
        )
        return F.softplus(self.scale * shortfall).mean()


@checked_under("detector")
class AIR(GradientDetector):
    """The defaults are the published model and recipe."""

    training_crop = "random"

    def __init__(
        self,
        *,
        crop_s: float = 7.5,
        channels: StageChannels = (64, 128, 256, 512),
        bonafide_margin: Annotated[float, Interval(ge=-1, le=1)] = 0.9,
        spoof_margin: float = 0.2,
        loss_scale: Positive = 20.0,
        weight_decay: NonNegative = 5e-4,
        halving_epochs: Count = 10,
    ) -> None:
        super().__init__()
        frames_per_s = self.sample_rate / HOP_SAMPLES
        # Every stage but the first halves time, and the pooled deviation needs two frames.
        shortest_s = (2 ** (len(channels) - 1) + 1) / frames_per_s
        check_number("detector.crop_s", crop_s, shortest_s, LONGEST_CROP_S)
        check_number("detector.spoof_margin", spoof_margin, at_least=-1, at_most=bonafide_margin)

        self.crop_frames = round(crop_s * frames_per_s)
        self.window_samples = (self.crop_frames + 1) * HOP_SAMPLES
        self.weight_decay, self.halving_epochs = weight_decay, halving_epochs

        self.lfcc = LFCC()
        self.stem = with_norm_and_relu(conv_layer(1, STEM_CHANNELS, (9, 3), stride=(3, 1)))
        self.blocks = nn.Sequential()
        in_channels, rows = STEM_CHANNELS, STEM_ROWS
        for stage, out_channels in enumerate(channels):
            stride = 2 if stage else 1
            self.blocks.append(PreActivationBlock(in_channels, out_channels, stride))
            self.blocks.append(PreActivationBlock(out_channels, out_channels))
            in_channels, rows = out_channels, -(-rows // stride)
        self.collapse = with_norm_and_relu(
            conv_layer(in_channels, FRAME_WIDTH, (rows, 3), padding=(0, 1))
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
        return map_clips(self._embed, features, _PIECE_FRAMES, whole=self.training)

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
        centre = self.one_class.centre
        network = [parameter for parameter in self.parameters() if parameter is not centre]
        adam = self.adam(network, learning_rate)
        sgd = SGD([centre], learning_rate)

        def halved(step: int) -> float:
            return 0.5 ** (step // (self.halving_epochs * steps_per_epoch))

        return [LambdaLR(adam, halved), LambdaLR(sgd, halved)]


DETECTOR = AIR
