"""The pre-processor as a stage: one that learns with a detector, and one that is frozen."""

import copy
import hashlib
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import numpy as np
import torch
from annotated_types import Interval
from torch import Tensor

from cidet.errors import InputError
from cidet.settings import NonNegative, Positive, checked_under, label
from cidet.transforms.clips import without_padding
from cidet.transforms.pieces import joined, overlapping
from cidet.transforms.preprocessor.network import FRAME, HOP, MEMORY, GainNetwork
from cidet.transforms.simulator import Stage

JOINT_LABEL = "jointly_learned"
UNTRAINED = (
    "This pre-processor has learned nothing, so it would change nothing. Train one with "
    "cidet train preprocessor=learned, and name that run with "
    "preprocessor.weights_file=RUN/best.ckpt, or in Python with cidet.load_preprocessor."
)

_PIECE = 1024 * HOP


class Preprocessor(Stage):
    """Stands between the channel and the implant, and looks under 8 ms ahead."""

    @abstractmethod
    def network_like(self, waveform: Tensor) -> Callable[[Tensor], Tensor]:
        """For audio of this device and precision."""

    def simulate(self, waveform: Tensor, lengths: Tensor, seeds: Tensor) -> Tensor:
        pieces = map(self.network_like(waveform), overlapping(waveform, _PIECE, MEMORY, FRAME))
        own = (each[:, MEMORY if n else 0 :][:, :_PIECE] for n, each in enumerate(pieces))
        return without_padding(joined(own, waveform.shape[1]), lengths)

    def refuse_untrained(self) -> None:
        if not self._on_cpu().last.weight.any():
            raise InputError(UNTRAINED)

    def exported(self) -> torch.export.ExportedProgram:
        """A program that needs PyTorch alone. It takes (batch, time) float32 of any size."""
        self.refuse_untrained()
        sizes = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
        example = torch.zeros(2, self.sample_rate)
        return torch.export.export(self._on_cpu(), (example,), dynamic_shapes=(sizes,))

    @abstractmethod
    def _on_cpu(self) -> GainNetwork:
        """A copy in float32 that does not learn."""


@checked_under("preprocessor")
class LearnedPreprocessor(Preprocessor):
    """Learns together with a detector, whose EER is then no result: see `FrozenPreprocessor`.

    Args:
        max_gain_db: The most by which it turns a band up or down.
        distortion_weight: The loss for each dB² by which it changes the bands of real speech.
        level_weight: The loss for each dB² by which it changes any clip's level.
        learning_rate: Its own, since a pretrained detector's would hardly move it.
    """

    def __init__(
        self,
        max_gain_db: Annotated[float, Interval(gt=0, le=40)] = 12,
        distortion_weight: NonNegative = 0.1,
        level_weight: NonNegative = 0.1,
        learning_rate: Positive = 1e-3,
        sample_rate: Literal[16000] = 16000,
    ) -> None:
        super().__init__(sample_rate)
        self.distortion_weight, self.level_weight = distortion_weight, level_weight
        self.learning_rate, self.network = learning_rate, GainNetwork(max_gain_db)

    def network_like(self, waveform: Tensor) -> Callable[[Tensor], Tensor]:
        if self.network.max_gain_db.dtype == waveform.dtype:
            return self.network
        tensors = dict(self.network.named_parameters()) | dict(self.network.named_buffers())
        cast = {name: each.to(waveform.dtype) for name, each in tensors.items()}
        return lambda piece: torch.func.functional_call(self.network, cast, piece)

    def penalty(self, waveform: Tensor, is_bonafide: Tensor) -> Tensor:
        """Each zero-padded clip's loss. A fake may be coloured freely, but not made louder."""
        distortion_db2, level_db = self.network.changes(waveform)
        distortion = self.distortion_weight * distortion_db2 * is_bonafide
        return distortion + self.level_weight * level_db.square()

    @property
    def digest(self) -> str:
        return self.frozen().digest

    def frozen(self) -> "FrozenPreprocessor":
        network = self._on_cpu()
        weights = {"max_gain_db": network.max_gain_db, **network.state_dict()}
        frozen = FrozenPreprocessor(_digest(weights))
        frozen.set_extra_state(weights)
        return frozen

    def _on_cpu(self) -> GainNetwork:
        return copy.deepcopy(self.network).to("cpu", torch.float32).requires_grad_(False)


@checked_under("preprocessor")
class FrozenPreprocessor(Preprocessor):
    """One whose training is over, known by the digest of its weights.

    It has no parameters or buffers, so no optimiser, average or cast can change what it does.
    Settings give only the digest, and `load_state_dict` must then bring the weights.
    """

    def __init__(self, digest: str, sample_rate: Literal[16000] = 16000) -> None:
        super().__init__(sample_rate)
        self.digest = digest
        self.known_clips: Mapping[str, np.ndarray] = {}  # those that trained and chose it
        self._weights: dict[str, Tensor] = {}
        self._networks: dict[tuple[torch.device, torch.dtype], GainNetwork] = {}

    def network_like(self, waveform: Tensor) -> GainNetwork:
        if (key := (waveform.device, waveform.dtype)) not in self._networks:
            with torch.inference_mode(False):  # the copy outlives this call
                self._networks[key] = self._on_cpu().to(*key)
        return self._networks[key]

    def get_extra_state(self) -> dict[str, Tensor]:
        return self._weights

    def set_extra_state(self, state: Mapping[str, Tensor]) -> None:
        if _digest(state) != self.digest:
            raise InputError(f"These are not the weights of pre-processor {self.digest}.")
        self._weights = {name: each.detach().cpu().clone() for name, each in state.items()}

    def _on_cpu(self) -> GainNetwork:
        if not self._weights:
            raise InputError(
                f"Settings do not hold the weights of pre-processor {self.digest}. Name a "
                "checkpoint that does, with preprocessor.weights_file or cidet.load_preprocessor."
            )
        weights = dict(self._weights)
        network = GainNetwork(weights.pop("max_gain_db").item())
        network.load_state_dict(weights)
        return network.requires_grad_(False)


PREPROCESSORS = {"learned": LearnedPreprocessor, "frozen": FrozenPreprocessor}


def preprocessor_label(settings: Mapping[str, Any]) -> str:
    """Such as `jointly_learned+max_gain_db_6`, or `learned_1a2b3c4d` once it is frozen."""
    if settings["name"] == "frozen":
        return f"learned_{settings.get('digest')}"
    if settings["name"] == "none":
        return "none"
    own = {key: each for key, each in settings.items() if key != "weights_file"}
    spelt = label("preprocessor", PREPROCESSORS, own, fixed=["sample_rate"])
    return JOINT_LABEL + spelt.removeprefix("learned")


def _digest(weights: Mapping[str, Tensor]) -> str:
    content = b"".join(weights[name].detach().cpu().numpy().tobytes() for name in sorted(weights))
    return hashlib.sha256(content).hexdigest()[:8]
