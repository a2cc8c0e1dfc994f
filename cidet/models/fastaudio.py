"""FastAudio (Fu et al., ICASSP 2022): a learnable filterbank and ECAPA-TDNN, on whole clips."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.lr_scheduler import LRScheduler

from cidet.errors import InputError
from cidet.models.detector import Clips, GradientDetector
from cidet.models.parts.crops import unpadded
from cidet.models.parts.ecapa import ECAPA, EMBEDDING_WIDTH, GROUPS, LEAKY_SLOPE
from cidet.models.parts.filter_plot import filter_figure
from cidet.models.parts.plateau import PlateauSchedule
from cidet.settings import check_choice, check_count, check_number
from cidet.transforms.learnable_filterbank import (
    FILTER_COUNT,
    FILTER_SHAPES,
    LearnableFilterbank,
    starting_filters_hz,
)
from cidet.transforms.precision import full_precision

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

HEAD_WIDTH = 512
WINDOW_S = 30

_PIECE_SAMPLES = 2**18


class FastAudio(GradientDetector):
    """The defaults are the published model and recipe, but for `narrowest_hz`."""

    wants_host_lengths = True

    def __init__(
        self,
        *,
        filter_shape: str = "gaussian",
        learn_filters: bool = True,
        narrowest_hz: float = 40.0,
        channels: int = 512,
        weight_decay: float = 2e-6,
        max_gradient_norm: float = 5.0,
        steady_epochs: int = 5,
        plateau_epochs: int = 3,
        plateau_factor: float = 0.8,
    ) -> None:
        super().__init__()
        check_choice("filter_shape", filter_shape, FILTER_SHAPES)
        check_choice("learn_filters", learn_filters, [True, False])
        check_number("narrowest_hz", narrowest_hz, 1, int(starting_filters_hz()[1].min()))
        check_number("channels", channels, GROUPS, 4096, whole=True)
        if channels % GROUPS:
            raise InputError(f"channels must be a multiple of {GROUPS}; not {channels}.")
        check_number("weight_decay", weight_decay, at_least=0)
        check_number("max_gradient_norm", max_gradient_norm, above=0)
        check_number("steady_epochs", steady_epochs, at_least=0, whole=True)
        check_count("plateau_epochs", plateau_epochs)
        check_number("plateau_factor", plateau_factor, above=0, at_most=1)

        self.window_samples = WINDOW_S * self.sample_rate
        self.weight_decay, self.max_gradient_norm = weight_decay, max_gradient_norm
        self.plateau = steady_epochs, plateau_epochs, plateau_factor

        self.filterbank = LearnableFilterbank(filter_shape, narrowest_hz)
        self.filterbank.requires_grad_(learn_filters)
        self.ecapa = ECAPA(FILTER_COUNT, channels)
        self.head = nn.Sequential(
            nn.Linear(EMBEDDING_WIDTH, HEAD_WIDTH),
            nn.BatchNorm1d(HEAD_WIDTH),
            nn.LeakyReLU(LEAKY_SLOPE),
            nn.Linear(HEAD_WIDTH, 1),
        )

    def forward(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        clips = unpadded(waveform, lengths)
        if self.training or waveform.device.type != "cpu":  # batch statistics tie clips together
            return self._logits(clips)
        return torch.cat([self._logits(piece) for piece in _cache_sized_pieces(clips)])

    def _logits(self, clips: list[Tensor]) -> Tensor:
        embeddings = self.ecapa(self.filterbank(clips))
        with full_precision(embeddings.device):
            return self.head(embeddings)[:, 0]

    def loss(self, waveform: Tensor, lengths: Tensor, is_bonafide: Tensor) -> Tensor:
        return _cross_entropy(self(waveform, lengths), is_bonafide)

    def schedules(
        self, learning_rate: float, epochs: int, steps_per_epoch: int
    ) -> list[LRScheduler]:
        check_number("learning_rate", learning_rate, above=0)
        parameters = list(self.parameters())
        adam = torch.optim.Adam(
            parameters, learning_rate, weight_decay=self.weight_decay, fused=True
        )

        def clip_gradients(*_: object) -> None:
            nn.utils.clip_grad_norm_(parameters, self.max_gradient_norm)

        adam.register_step_pre_hook(clip_gradients)
        adam.register_step_post_hook(lambda *_: self.filterbank.keep_within_limits())
        return [PlateauSchedule(adam, *self.plateau)]

    def review_epoch(
        self, schedules: Sequence[LRScheduler], dev_scores: Tensor, is_bonafide: Tensor
    ) -> None:
        (schedule,) = schedules
        assert isinstance(schedule, PlateauSchedule)
        schedule.review(_cross_entropy(dev_scores, is_bonafide).item())

    def report(self, splits: Mapping[str, Iterable[Clips]]) -> dict[str, "DataFrame | Figure"]:
        return {"filters": filter_figure(self.filterbank)}


def _cross_entropy(logits: Tensor, is_bonafide: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, is_bonafide.to(logits))


def _cache_sized_pieces(clips: list[Tensor]) -> Iterator[list[Tensor]]:
    piece: list[Tensor] = []
    for clip in clips:
        if piece and sum(map(len, [*piece, clip])) > _PIECE_SAMPLES:
            yield piece
            piece = []
        piece.append(clip)
    yield piece


DETECTOR = FastAudio
