"""A self-supervised front end with AASIST's back end (Tak et al., Odyssey 2022)."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Interval, Len
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from cidet.errors import InputError
from cidet.models.detector import Clips
from cidet.models.parts.aasist import POOL_WIDTH, EncoderBlock, GraphBackEnd
from cidet.models.parts.cpu.batch_norm import BatchNorm
from cidet.models.parts.cpu.fast_ops import selu_
from cidet.models.parts.crops import LONGEST_CROP_S, clip_lengths
from cidet.models.parts.pieces import map_clips
from cidet.models.parts.two_logits import READOUT_DROPOUT, ClassWeight, TwoLogitDetector
from cidet.models.parts.weight_files import EXTRA_STATE, WeightsFile, no_larger_than
from cidet.models.ssl.front_end import SSLFrontEnd
from cidet.settings import Count, NonNegative, Positive, checked_under
from cidet.transforms.precision import at_least_float32, full_precision

ROWS = 42
CHANNELS = (32, 32, 64, 64, 64, 64)
NODE_WIDTH = CHANNELS[-1]
ATTENTION_WIDTH = 128


_PIECE_SAMPLES = 2**17
_SLOWEST_USEFUL_FROZEN_RATE = 1e-5
_LEAST_USEFUL_TRAVEL = 0.1  # about a weight's starting size; Adam moves it by the rate each step


class UnpooledBlock(EncoderBlock):
    """AASIST's residual block, keeping every column."""

    def forward(self, features: Tensor) -> Tensor:
        return self._residual(self.norm(self.conv1(features))).add_(self.skip(features))


class NodeEncoder(nn.Module):
    """Tak et al.'s: (batch, frames, width) to frames // 3 temporal and 42 spectral nodes of 64."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # The original projects to 128, of which pooling by threes discards the last two.
        self.projection = nn.Linear(width, ROWS * POOL_WIDTH)
        self.front_norm = nn.BatchNorm2d(1)
        self.blocks = nn.Sequential(*(UnpooledBlock(*pair) for pair in pairwise([1, *CHANNELS])))
        self.norm = BatchNorm(NODE_WIDTH)
        self.attention = nn.Sequential(
            nn.Conv2d(NODE_WIDTH, ATTENTION_WIDTH, 1),
            nn.SELU(),
            BatchNorm(ATTENTION_WIDTH),
            nn.Conv2d(ATTENTION_WIDTH, NODE_WIDTH, 1),
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        maps = F.max_pool2d(self.projection(features).mT[:, None], POOL_WIDTH)
        maps = selu_(self.norm(self.blocks(F.selu(self.front_norm(maps)))))
        relevance = at_least_float32(self.attention(maps)).movedim(1, -1)
        maps = maps.movedim(1, -1)  # (batch, rows, time, channels)
        return (maps * relevance.softmax(1)).sum(1), (maps * relevance.softmax(2)).sum(2)


@checked_under("detector")
class SSL(TwoLogitDetector):
    """The defaults are the published model and recipe.

    `fit` or `load_state_dict` must come first: either one adds `front_end` and `encoder`, whose
    sizes follow from the pretrained model.
    """

    front_end: SSLFrontEnd
    encoder: NodeEncoder

    def __init__(
        self,
        *,
        model_name: Annotated[str, Len(1)] = "facebook/wav2vec2-xls-r-300m",
        model_folder: str | None = None,
        layers: Count | None = None,
        freeze_front_end: bool = False,
        front_end_learning_rate: Positive = 1e-6,
        # Two temporal nodes take six 20 ms frames. Attention grows with the square of the crop.
        crop_s: Annotated[float, Interval(ge=0.125, le=LONGEST_CROP_S)] = 4.0375,
        training_crop: Literal["start", "random"] | None = None,
        bonafide_weight: ClassWeight = 0.9,
        weight_decay: NonNegative = 1e-4,
    ) -> None:
        super().__init__(crop_s, bonafide_weight)
        self.model_name, self.model_folder, self.layers = model_name, model_folder, layers
        self.freeze_front_end, self.training_crop = freeze_front_end, training_crop or "random"
        self.front_end_learning_rate, self.weight_decay = front_end_learning_rate, weight_decay

        self.graph = GraphBackEnd(ROWS, NODE_WIDTH)
        self.dropout = nn.Dropout(READOUT_DROPOUT)
        self.output = nn.Linear(self.graph.embedding_width, 2)

    def fit(self, train: Iterable[Clips]) -> None:
        if self.model_folder is not None and not Path(self.model_folder, "config.json").is_file():
            raise InputError(f"model_folder, {self.model_folder}, holds no config.json.")
        source = self.model_folder or self.model_name
        self._attach(SSLFrontEnd.pretrained(source, self.layers, self.sample_rate))

    def load_published(self, path: str | Path) -> None:
        file = WeightsFile(path)
        if file.extra_state is None:  # as in safetensors, so the settings must name the front end
            self.fit([])
        else:
            with no_larger_than(file.state):
                self.set_extra_state(file.extra_state)
        described = {EXTRA_STATE: self.get_extra_state()}
        self.load_state_dict(file.matched_to(self.state_dict(), described))

    def get_extra_state(self) -> dict[str, Any]:
        return self.front_end.description()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """PyTorch calls this before it loads the weights of any part."""
        # Parts that already fit are kept, because an optimiser may hold their parameters.
        if not hasattr(self, "front_end") or state != self.front_end.description():
            self._attach(SSLFrontEnd.described(state))

    def _attach(self, front_end: SSLFrontEnd) -> None:
        self.front_end = front_end.requires_grad_(not self.freeze_front_end)
        self.encoder = NodeEncoder(front_end.width)
        self.to(self.output.weight).train(self.training)

    def logits(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        # Tiled, not padded: group norm and the input's normalisation would both see padding.
        crops = self.crop(waveform, lengths)
        if not self.training:
            return map_clips(self._crop_logits, crops, _PIECE_SAMPLES)
        are_long = clip_lengths(waveform, lengths) > self.crop_samples
        return self._crop_logits(crops, are_long if self.training_crop == "random" else None)

    def _crop_logits(self, crops: Tensor, are_random: Tensor | None = None) -> Tensor:
        temporal, spectral = self.encoder(self.front_end(crops, are_random))
        # In bfloat16 the gates that rank the nodes would often tie.
        with full_precision(crops.device):
            return self.output(self.dropout(self.graph(temporal, spectral)))

    def schedules(
        self, learning_rate: float, epochs: int, steps_per_epoch: int
    ) -> list[LRScheduler]:
        steps = epochs * steps_per_epoch
        back_end = nn.ModuleList([self.encoder, self.graph, self.output])
        groups: list[dict[str, Any]] = [{"params": back_end.parameters()}]
        if not self.freeze_front_end:
            groups += [{"params": self.front_end.parameters(), "lr": self.front_end_learning_rate}]
        elif learning_rate < min(_SLOWEST_USEFUL_FROZEN_RATE, _LEAST_USEFUL_TRAVEL / steps):
            raise InputError(
                f"With freeze_front_end, {steps:,} steps at a learning rate of {learning_rate:g} "
                "would leave the detector all but untrained. Set trainer.learning_rate=1e-3."
            )
        return [LambdaLR(self.adam(groups, learning_rate), lambda _: 1.0)]


DETECTOR = SSL
