"""What every detector offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Adam
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from cidet.errors import InputError
from cidet.models.parts.weight_files import WeightsFile
from cidet.settings import Configured

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Findings: TypeAlias = "dict[str, DataFrame | Figure]"


class Clips(NamedTuple):
    """A batch, with what some detectors need beyond the sound that they judge."""

    waveform: Tensor  # (batch, time), after the simulator
    lengths: Tensor
    original: Tensor  # the same clips before it
    utterances: Sequence[str]
    is_bonafide: Tensor  # for fitting and reports; never read it to score
    are_excerpts: bool = False  # trimmed or windowed
    forgeries: Tensor | None = None  # in training: 1 if spliced, 2 if refiltered, and otherwise 0

    def check_whole(self, setting: str) -> None:
        """Times from a user's file count from the start of the untouched recording."""
        if self.are_excerpts:
            raise InputError(
                f"The times in {setting} do not fit clips that were trimmed or cut into windows."
            )


class Detector(Configured, nn.Module, ABC):
    """Owns its front end and crop rule. Subclass this for one that needs no gradients.

    Waveforms are (batch, time), padded on the right; `lengths` counts each clip's own samples.
    All that it learns lives in its `state_dict`, as tensors or plain values.
    """

    sample_rate: int = 16000
    window_samples: int | None = None  # longer recordings are scored by windows; None for whole
    fills_window: bool = True  # a shorter clip may cost as much as a whole window
    is_differentiable: bool = False  # gradients reach the waveform through all that the score uses
    wants_host_lengths: bool = False  # it reads their values, which would stall a GPU
    is_pretrained: bool = False  # it can score without training, after `load_pretrained`
    kept_in_eval: Sequence[str] = ()  # the parts that its constructor put in evaluation mode

    @abstractmethod
    def forward(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        """One score per clip. Higher means bona fide."""

    def score(self, clips: Clips) -> Tensor:
        """What the commands call. Override it to use the ids or the original audio."""
        return self(clips.waveform, clips.lengths)

    def fit(self, train: Iterable[Clips]) -> None:
        """Learn or load whatever comes before gradient descent. `train` can be read repeatedly."""

    def report(self, splits: Mapping[str, Iterable[Clips]]) -> Findings:
        """Tables and figures of its own for the run folder, by file stem, from the three splits."""
        return {}

    def load_pretrained(self) -> None:
        """Fetch the weights of a detector that `is_pretrained`, unless its constructor did.

        Called once on a new detector, and never when a checkpoint or a weights file is loaded.
        """

    def load_published(self, path: str | Path) -> None:
        """Replace all weights with those of a file that another program saved."""
        self.load_state_dict(WeightsFile(path).matched_to(self.state_dict()))


class GradientDetector(Detector):
    """A detector that also owns a loss and optimisers. Only `forward` has to be written."""

    is_differentiable = True
    # What `loss` hears of a clip longer than `window_samples`. Unless it is the whole, a long clip
    # is cut before the others in its batch are padded to its length.
    training_crop: Literal["whole", "start", "random"] = "whole"
    weight_decay: float = 0.0  # of the default optimiser

    def loss(self, waveform: Tensor, lengths: Tensor, is_bonafide: Tensor) -> Tensor:
        """The training loss of one batch. By default the score is the logit of bona fide."""
        scores = self(waveform, lengths)
        return F.binary_cross_entropy_with_logits(scores, is_bonafide.to(scores))

    def batch_loss(self, clips: Clips) -> Tensor:
        """What training calls. Override it to use the original audio or the kinds of forgery."""
        return self.loss(clips.waveform, clips.lengths, clips.is_bonafide)

    def schedules(
        self, learning_rate: float, epochs: int, steps_per_epoch: int
    ) -> list[LRScheduler]:
        """One schedule per optimiser (its `.optimizer`). All step together, once per step.

        By default it is Adam at a constant rate.
        """
        return [LambdaLR(self.adam(self.parameters(), learning_rate), lambda _: 1.0)]

    def adam(self, parameters: Iterable[Any], learning_rate: float) -> Adam:
        """Adam with `weight_decay`, over parameters or groups of them."""
        can_fuse = not any(each.is_complex() for each in self.parameters())
        return Adam(parameters, learning_rate, weight_decay=self.weight_decay, fused=can_fuse)

    def review_epoch(
        self, schedules: Sequence[LRScheduler], dev_scores: Tensor, is_bonafide: Tensor
    ) -> None:
        """Let the schedules react to an epoch's dev scores. Any state belongs in the schedules."""
