"""A few small networks that judge the envelopes of the bands which an implant simulator plays."""

from collections.abc import Sequence
from math import cos, pi
from typing import Annotated, Literal

import numpy as np
import torch
from annotated_types import Interval, Len
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import AdamW
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from cidet.data.augment.forgery import FORGERIES, UNFORGED
from cidet.models.detector import Clips, GradientDetector
from cidet.models.parts.crops import LONGEST_CROP_S, clip_lengths
from cidet.settings import NonNegative, checked_under
from cidet.transforms.implant.cochlea import TONE_HZ
from cidet.transforms.precision import at_least_float32, full_precision
from cidet.transforms.table import Table

View = Literal["levels", "centred", "changes"]
REAL, CORPUS_FAKE = 0, 1  # A class for each forgery follows.
CLASSES = 1 + len(FORGERIES)

HOP_SAMPLES = 80  # the nerve's 5 ms
_REACH_HOPS = 4  # of a band's filter, on each side
_WIDEST_SD_HZ, _SPACING_SDS = 120, 3.3
_FLOOR = 6.5e-7  # of a band's power, relative to the clip's
_USUAL_LEVEL = -2.2
_STRIDE_FRAMES, _REACH_FRAMES = 4, 24  # of a network
_LABEL_SMOOTHING, _WARM_UP_SHARE, _DROPOUT = 0.02, 0.1, 0.2


class BandEnvelopes:
    """The log power at each tone of the simulators, every 5 ms. Loudness makes no difference."""

    def __init__(self, sample_rate: int) -> None:
        times_s = np.arange(-_REACH_HOPS * HOP_SAMPLES, _REACH_HOPS * HOP_SAMPLES) / sample_rate
        sd_hz = np.minimum(np.gradient(TONE_HZ) / _SPACING_SDS, _WIDEST_SD_HZ)
        windows = np.exp(-0.5 * (2 * pi * np.outer(times_s, sd_hz)) ** 2)
        filters = windows / windows.sum(axis=0) * np.exp(2j * pi * np.outer(times_s, TONE_HZ))
        self._filters = Table(np.hstack([filters.real, filters.imag]))

    def __call__(self, waveform: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, frame, band), and each clip's own count of frames.

        A clip goes on as its mirror image, further than a network can see. So the batch's width
        plays no part, and no seam arises that would look like a splice.
        """
        waveform = waveform.where(_are_own(waveform.shape[1], lengths), 0)
        reach = _REACH_HOPS * HOP_SAMPLES
        frames = F.pad(waveform, (reach, reach)).unfold(1, 2 * reach, HOP_SAMPLES)
        power = (frames @ self._filters.like(waveform)).square().unflatten(2, (2, -1)).sum(2)
        clip_power = waveform.square().sum(1) / lengths + 1e-20
        levels = (power / clip_power[:, None, None] + _FLOOR).log()
        counts = (lengths - 1) // HOP_SAMPLES + 1
        own = counts[:, None]
        turned = torch.arange(levels.shape[1] + _REACH_FRAMES, device=own.device) % (2 * own)
        mirrored = torch.minimum(turned, 2 * own - 1 - turned)
        return levels.gather(1, mirrored[..., None].expand(-1, -1, levels.shape[2])), counts


class EnvelopeNetwork(nn.Module):
    """The logits of all classes, from one view of the envelopes."""

    def __init__(self, view: View, channels: int) -> None:
        super().__init__()
        self.view, wide, wider = view, 2 * channels, 4 * channels
        self.over_bands = nn.Sequential(
            _convolution(2 if view == "changes" else 3, channels, (5, 3), stride=(2, 1)),
            _convolution(channels, wide, (3, 3), stride=(1, 2)),
            _Added(_convolution(wide, wide, (3, 3))),
            _convolution(wide, wide, (3, 3), stride=(2, 2)),
        )
        self.over_time = nn.Sequential(
            _convolution(wide * -(-len(TONE_HZ) // 4), wider, (1, 1)),
            *(_Added(_convolution(wider, wider, (3, 1), spacing=each)) for each in (1, 2)),
        )
        self.output = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(2 * wider, CLASSES))

    def forward(self, levels: Tensor, changes: Sequence[Tensor], counts: Tensor) -> Tensor:
        maps = list(changes)
        if self.view != "changes":
            centre = _mean(levels, counts)[:, None] if self.view == "centred" else _USUAL_LEVEL
            maps.append((levels - centre) / 2)
        # Channels stay last in memory throughout, as convolutions like them.
        features = self.over_bands(torch.stack(maps, dim=-1).movedim(-1, 1)).movedim(1, -1)
        features = self.over_time(features.flatten(2)[:, :, None].movedim(-1, 1))
        with full_precision(levels.device):
            features = at_least_float32(features[..., 0].mT)  # (batch, frame, channel)
            counts = (counts - 1) // _STRIDE_FRAMES + 1
            mean = _mean(features, counts)
            deviation = (_mean((features - mean[:, None]).square(), counts) + 1e-5).sqrt()
            return self.output(torch.cat([mean, deviation], dim=1))


@checked_under("detector")
class EnvelopeEnsemble(GradientDetector):
    """Hears the whole clip. Its score is the networks' mean log odds of real speech.

    Each network learns alone, and tells the corpus's fakes from each kind of forgery. With one
    class for all fakes, it would catch fewer of the corpus's.
    """

    window_samples = LONGEST_CROP_S * GradientDetector.sample_rate  # bounds a recording's memory
    fills_window = False

    def __init__(
        self,
        *,
        views: Annotated[Sequence[View], Len(1, 16)] = ("levels", "centred", "changes"),
        channels: Annotated[int, Interval(ge=1, le=256)] = 16,
        weight_decay: NonNegative = 0.3,
    ) -> None:
        super().__init__()
        self.weight_decay, self._envelopes = weight_decay, BandEnvelopes(self.sample_rate)
        self.networks = nn.ModuleList(EnvelopeNetwork(view, channels) for view in views)

    def forward(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        logits = self.logits(waveform, lengths)
        return (logits[:, REAL] - logits[:, CORPUS_FAKE:].logsumexp(1)).mean(1)

    def logits(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, class, network)."""
        lengths = clip_lengths(waveform, lengths)
        with full_precision(waveform.device):
            levels, counts = self._envelopes(waveform, lengths)
            slopes = 2 * levels.diff(dim=1, prepend=levels[:, :1])
            changes = _squashed(slopes), _squashed(2 * slopes.diff(dim=1, prepend=slopes[:, :1]))
        return torch.stack([each(levels, changes, counts) for each in self.networks], dim=-1)

    def batch_loss(self, clips: Clips) -> Tensor:
        forgeries = UNFORGED if clips.forgeries is None else clips.forgeries
        classes = torch.where(clips.is_bonafide, REAL, CORPUS_FAKE + forgeries)
        each = classes[:, None].expand(-1, len(self.networks))
        logits = self.logits(clips.waveform, clips.lengths)
        return F.cross_entropy(logits, each, label_smoothing=_LABEL_SMOOTHING)

    def schedules(
        self, learning_rate: float, epochs: int, steps_per_epoch: int
    ) -> list[LRScheduler]:
        steps = epochs * steps_per_epoch

        def share(step: int) -> float:
            return min((step + 1) / (_WARM_UP_SHARE * steps), (1 + cos(pi * step / steps)) / 2)

        adam = AdamW(self.parameters(), learning_rate, weight_decay=self.weight_decay, fused=True)
        return [LambdaLR(adam, share)]


class _Added(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def _convolution(
    inputs: int,
    outputs: int,
    size: tuple[int, int],
    stride: tuple[int, int] = (1, 1),
    spacing: int = 1,
) -> nn.Module:
    """Over (frame, band)."""
    padding = spacing * (size[0] // 2), size[1] // 2
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding, (spacing, 1), bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _squashed(values: Tensor) -> Tensor:
    """`asinh`, which PyTorch does not vectorise on a CPU."""
    return (values + (values.square() + 1).sqrt()).log()


def _are_own(width: int, counts: Tensor) -> Tensor:
    return torch.arange(width, device=counts.device) < counts[:, None]


def _mean(values: Tensor, counts: Tensor) -> Tensor:
    """Over each clip's own frames of (batch, frame, channel)."""
    return (values * _are_own(values.shape[1], counts)[..., None]).sum(1) / counts[:, None]


DETECTOR = EnvelopeEnsemble
