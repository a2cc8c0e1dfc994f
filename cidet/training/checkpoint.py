"""Checkpoints: a detector's weights and, in plain values, everything needed to use them."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cidet import __version__
from cidet.errors import InputError
from cidet.io.files import atomic_path, check_version
from cidet.models import Detector, build_detector
from cidet.models.parts.weight_files import load_plain, no_larger_than
from cidet.scoring import Calibration
from cidet.transforms.chain import CHAIN_KEYS, chain_label
from cidet.transforms.preprocessor.stages import JOINT_LABEL

FORMAT_VERSION = 2
CHAIN_PREFIX = "cidet_chain."  # of the weights of stages that learn


@dataclass(frozen=True)
class Description:
    """Stored under the key `cidet`."""

    detector: dict[str, Any]
    chain: dict[str, Any]  # on disk, its keys stand beside the others
    augment: dict[str, Any]
    dataset: dict[str, Any]
    train_families: list[str] | None
    sample: dict[str, dict[str, int] | None]  # its sizes in each split, or None for all
    seed: int
    precision: str  # of training
    epochs: list[int] = field(default_factory=list)  # several if their weights were averaged
    dev_eer: float | None = None
    calibrations: dict[str, Calibration] = field(default_factory=dict)  # by `chain_label`
    # What `cidet score` needs for its verdicts, as plain values, by `sound_label`.
    recording_calibrations: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The `calibration_digests` that both kinds were fitted with, by `sound_label`.
    calibrated_code: dict[str, dict[str, dict[str, str]]] = field(default_factory=dict)
    dev_digest: str | None = None  # of dev's audio and labels
    has_own_audio: bool = True  # see `Manifest.has_own_audio`
    origin: dict[str, Any] | None = None  # the weights that it was fine-tuned from
    shortened_by: list[str] = field(default_factory=list)  # settings that are for debugging

    @property
    def corpus(self) -> str:
        return self.dataset["name"]

    @property
    def is_joint(self) -> bool:
        """Whether the detector ever learned together with a pre-processor."""
        labels, origin = [chain_label(self.chain)], self.origin
        while isinstance(origin, dict):
            labels, origin = [*labels, str(origin.get("chain"))], origin.get("origin")
        return any(JOINT_LABEL in each for each in labels)

    @property
    def shortening_caution(self) -> str:
        settings = " and ".join(self.shortened_by)
        return f"Training was shortened by {settings}, so this is for debugging and no result."


@dataclass(frozen=True)
class Checkpoint:
    description: Description
    weights: dict[str, Any]
    resume: dict[str, Any] | None = None  # only last.ckpt has it
    known_clips: dict[str, np.ndarray] = field(default_factory=dict)  # train's and dev's

    def detector(self) -> Detector:
        """Without its chain. `cidet.load` gives both."""
        own = {k: v for k, v in self.weights.items() if not k.startswith(CHAIN_PREFIX)}
        try:
            with no_larger_than(self.weights):
                detector = build_detector(self.description.detector)
                detector.load_state_dict(own)
        except InputError:
            raise
        except Exception as error:  # Each detector restores its own extra state, in its own way.
            raise InputError("The checkpoint's weights do not fit its own settings.") from error
        return detector.eval()

    def as_plain(self) -> dict[str, Any]:
        versions = {"format_version": FORMAT_VERSION, "cidet_version": __version__}
        entry: dict[str, Any] = versions | asdict(self.description)
        entry |= entry.pop("chain")
        content = {"cidet": entry, "state_dict": self.weights, "resume": self.resume}
        return content | {"known_clips": {k: torch.tensor(v) for k, v in self.known_clips.items()}}

    @classmethod
    def from_plain(cls, content: Mapping[str, Any]) -> "Checkpoint":
        if content["cidet"]["format_version"] == 1:
            content = _from_format_1(content)
        entry = dict(content["cidet"])
        del entry["format_version"], entry["cidet_version"]
        entry["chain"] = {key: entry.pop(key) for key in CHAIN_KEYS if key in entry}
        entry["calibrations"] = {k: Calibration(**v) for k, v in entry["calibrations"].items()}
        known = {k: v.long().reshape(-1, 2).numpy() for k, v in content["known_clips"].items()}
        return cls(Description(**entry), content["state_dict"], content["resume"], known)

    def save(self, path: Path) -> None:
        with atomic_path(path) as scratch, scratch.open("wb") as file:
            try:
                torch.save(self.as_plain(), file)
            except RuntimeError as error:
                # PyTorch's failure to close its archive hides the full disk or Ctrl-C behind it.
                if isinstance(error.__context__, OSError | KeyboardInterrupt):
                    raise error.__context__ from None
                raise

    @classmethod
    def load(cls, path: str | Path) -> "Checkpoint":
        if not (path := Path(path)).is_file():
            raise InputError(f"{path} is not a file. Name a checkpoint, such as RUN/best.ckpt.")
        content = load_plain(path)
        if not isinstance(content, dict) or "cidet" not in content:
            raise InputError(
                f"{path} is not a cidet checkpoint. For published weights, "
                "use weights=FILE and name the detector."
            )
        try:
            check_version(path, content["cidet"]["format_version"], FORMAT_VERSION)
            checkpoint = cls.from_plain(content)
            _check_types(checkpoint.description)
        except (LookupError, TypeError, AttributeError, RuntimeError, OverflowError) as error:
            raise InputError(f"{path} is damaged: its description is incomplete.") from error
        return checkpoint


def weights_digest(weights: Mapping[str, Any]) -> str:
    """Unlike the file's, it stays the same when a checkpoint gains a calibration."""
    digest = hashlib.sha256()
    for name, value in weights.items():
        is_tensor = isinstance(value, torch.Tensor)
        content = value.cpu().flatten().view(torch.uint8).numpy() if is_tensor else _spelt(value)
        digest.update(name.encode())
        digest.update(content)
    return digest.hexdigest()[:16]


def _from_format_1(content: Mapping[str, Any]) -> dict[str, Any]:
    entry = content["cidet"] | {"has_own_audio": content["cidet"]["dataset"]["name"] == "custom"}
    if entry["simulator"]["name"] == "vocoder":
        # Its label did not yet count the channels that are lost. The first is that of training.
        label = chain_label(entry)
        stored = enumerate(entry["calibrations"].items())
        entry["calibrations"] = {(key if n else label): value for n, (key, value) in stored}
    return {**content, "cidet": entry, "known_clips": {}}


def _spelt(value: object) -> bytes:
    return json.dumps(value, default=torch.Tensor.tolist).encode()


def _check_types(about: Description) -> None:
    """Whatever later code takes for granted, so that a damaged description is named as such."""
    groups = [about.detector, about.chain["simulator"], about.augment, about.dataset]
    groups += [each for key, each in about.chain.items() if key != "trim_silence"]
    numbers = [value for each in about.calibrations.values() for value in asdict(each).values()]
    json.dumps(asdict(about))
    if not (
        all(isinstance(group["name"], str) for group in groups)
        and all(isinstance(key, str) for group in groups for key in group)
        and all(map(math.isfinite, numbers))
        and isinstance(about.seed, int)
        and isinstance(about.chain["trim_silence"], bool)
        and isinstance(about.origin, dict | None)
        and all(isinstance(each, str) for each in about.shortened_by)
        and isinstance(about.sample, dict)
        and isinstance(about.dataset["root"], str | None)
        and isinstance(about.dev_digest, str | None)
        and all(isinstance(each, dict) for each in about.calibrated_code.values())
        and all(isinstance(each, dict) for each in about.recording_calibrations.values())
    ):
        raise TypeError
