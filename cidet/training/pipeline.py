"""A chain and a detector as one: what a checkpoint holds, what is trained and what scores."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from cidet.data.augment import augmentation_label
from cidet.errors import InputError
from cidet.extensions import offer
from cidet.models import Clips, Detector, GradientDetector, architectures, detector_class
from cidet.models.parts.crops import clip_lengths, crop_starts, tiled_crop
from cidet.runs.inputs import calibration_digests
from cidet.scoring.score_table import JOINT
from cidet.settings import arguments_of
from cidet.training.batches import Batch
from cidet.training.checkpoint import CHAIN_PREFIX, Checkpoint, weights_digest
from cidet.training.provenance import Provenance
from cidet.transforms import Chain
from cidet.transforms.chain import chain_columns, sound_label
from cidet.transforms.precision import full_precision
from cidet.transforms.preprocessor import LearnedPreprocessor
from cidet.transforms.simulator import PerClip

if TYPE_CHECKING:
    from pandas import DataFrame

log = logging.getLogger(__name__)


class Pipeline(nn.Module):
    """A detector behind a chain. `cidet.load` gives one with the thresholds of its training.

    Make one yourself to evaluate or fine-tune a detector whose weights you have loaded.
    """

    def __init__(
        self, detector: Detector, chain: Chain | None = None, provenance: Provenance | None = None
    ) -> None:
        super().__init__()
        if not isinstance(detector, Detector) or not isinstance(chain, Chain | None):
            raise InputError("A pipeline is made as Pipeline(detector, chain), from such objects.")
        self.detector, self.chain = detector, chain or Chain(sample_rate=detector.sample_rate)
        if self.chain.sample_rate != detector.sample_rate:
            raise InputError(f"This detector needs Chain(sample_rate={detector.sample_rate}).")
        self.provenance = provenance or Provenance(
            detector_settings(type(detector)) | arguments_of(detector)
        )
        self.eval()

    @classmethod
    def of_checkpoint(cls, checkpoint: Checkpoint, file: Path | None = None) -> "Pipeline":
        about, detector = checkpoint.description, checkpoint.detector()
        known, dataset = checkpoint.known_clips, about.dataset
        provenance = Provenance(about.detector, file, about, known, dataset, dataset["root"])
        pipeline = cls(detector, Chain.from_settings(about.chain, detector.sample_rate), provenance)
        pipeline._load_chain_weights(checkpoint.weights)
        return pipeline

    def forward(self, waveform: Tensor, lengths: PerClip = None, seeds: PerClip = None) -> Tensor:
        """One score for each clip of a (batch, time) waveform, heard through the whole chain.

        Higher means bona fide. `lengths` counts each clip's own samples, and `seeds` fix noise.
        """
        waveform, lengths, _ = self.chain.trimmed(waveform, lengths)
        with full_precision(waveform.device):
            heard = self.chain.pass_stages(waveform, lengths, seeds)
            names, unknown = [""] * len(heard), torch.zeros_like(lengths, dtype=torch.bool)
            clips = Clips(heard, lengths, waveform, names, unknown, self.chain.trim_silence)
            return self.detector.score(clips)

    def score(self, audio: Any, sample_rate: int | None = None, dataset: Any = None) -> "DataFrame":
        """A score and a verdict for each recording, in the table that `cidet score` writes.

        `audio` is a file, a folder, a mono array with its `sample_rate`, or a list of files or
        arrays. `dataset`, such as `{"name": "asvspoof2019", "root": DIR}`, names a corpus whose dev
        split sets the threshold instead of the checkpoint's own.
        """
        from cidet.training.judge import judge_audio  # which builds on this module

        return judge_audio(self, audio, sample_rate, dataset)

    def under(self, chain: Chain | Mapping[str, Any]) -> "Pipeline":
        """The same detector behind another chain, or behind this one with some settings changed."""
        if isinstance(chain, Chain):
            return Pipeline(self.detector, chain, self.provenance)
        old = self.chain
        new = old.changed(chain)
        for group, stage in new.stages.items():
            earlier = getattr(old.stages, group, None)
            if stage is not earlier and type(stage) is type(earlier) and _learns(stage):
                _load(stage, old.stages[group].state_dict())
        return self.under(new)

    def noting(self, **changes: Any) -> "Pipeline":
        return Pipeline(self.detector, self.chain, replace(self.provenance, **changes))

    def knowing_preprocessors_clips(self) -> "Pipeline":
        """The clips that made a frozen pre-processor are no test of a detector behind it."""
        if not (theirs := getattr(self.chain.preprocessor, "known_clips", None)):
            return self
        return self.noting(listed_clips=self.provenance.known_clips_with(theirs))

    def without_stale_calibrations(self) -> "Pipeline":
        """Those in a checkpoint hold only for the weights, code and dev split that gave them."""
        source = self.provenance
        if source.loaded_digest and source.loaded_digest != self.digest():
            source = replace(source, file=None, loaded_digest=None)
        if (training := source.training) is None:
            return Pipeline(self.detector, self.chain, source)
        now = calibration_digests(self.settings)
        before = training.calibrated_code.get(sound_label(self.settings), now)
        # The detector's code was the same under every chain.
        trained = training.calibrated_code.get(sound_label(training.chain), now)
        if is_edited := before != now or trained.get("detector") != now["detector"]:
            log.warning(
                "The code of the detector or the chain, or a file that the chain reads, has been "
                "edited since %s was made, so its stored thresholds are not used.",
                self.provenance.file,
            )
        if is_edited or not source.uses_training_dev or source.file is None:
            training = replace(training, calibrations={}, recording_calibrations={})
        return Pipeline(self.detector, self.chain, replace(source, training=training))

    @property
    def settings(self) -> dict[str, Any]:
        """Those of the detector, the corpus under test and the chain."""
        source = self.provenance
        return {"detector": source.detector, "dataset": source.dataset} | self.chain.settings

    @property
    def columns(self) -> dict[str, Any]:
        """What its score tables and metrics say about how it was trained and is tested."""
        training = self.provenance.training
        trained = training.chain if training else Chain().settings
        return {
            "detector": self.provenance.detector["name"],
            "seed": training.seed if training else None,
            "augment": augmentation_label(training.augment) if training else "none",
            **({JOINT: True} if training and training.is_joint else {}),
        } | chain_columns(train=trained, test=self.chain.settings)

    def digest(self) -> str:
        return weights_digest(self._weights())

    def copied_weights(self) -> dict[str, Any]:
        return copy.deepcopy(apply_to_collection(self._weights(), Tensor, Tensor.cpu))

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        own = {key: each for key, each in weights.items() if not key.startswith(CHAIN_PREFIX)}
        self.detector.load_state_dict(own)
        self._load_chain_weights(weights)

    def placed(self, batch: Batch, device: torch.device) -> Batch:
        moved = apply_to_collection(batch, Tensor, Tensor.to, device, non_blocking=True)
        return moved._replace(lengths=batch.lengths) if self.detector.wants_host_lengths else moved

    def hear(self, batch: Batch) -> Clips:
        """Whole utterances through the chain; the detector crops afterwards."""
        if (heard := batch.heard) is None:
            heard = self.chain.pass_stages(batch.waveform, batch.lengths, batch.seeds)
        about = batch.utterances, batch.is_bonafide, batch.are_excerpts, batch.forgeries
        return Clips(heard, batch.lengths, batch.waveform, *about)

    def hear_together(self, groups: list[Batch]) -> Clips:
        """One training batch, whose groups are simulated apart and cropped before joining."""
        if len(groups) == 1:
            return self.hear(groups[0])
        parts = [self._cropped(self.hear(group)) for group in groups]
        forgeries = [part.forgeries for part in parts if part.forgeries is not None]
        return Clips(
            pad_sequence([row for part in parts for row in part.waveform], batch_first=True),
            torch.cat([part.lengths for part in parts]),
            pad_sequence([row for part in parts for row in part.original], batch_first=True),
            [utterance for part in parts for utterance in part.utterances],
            torch.cat([part.is_bonafide for part in parts]),
            any(part.are_excerpts for part in parts),
            torch.cat(forgeries) if forgeries else None,
        )

    def penalty(self, groups: list[Batch]) -> Tensor | float:
        """What a pre-processor that learns adds to a training batch's loss."""
        if not isinstance(self.chain.preprocessor, LearnedPreprocessor):
            return 0.0
        each = (self.chain.penalty(g.waveform, g.lengths, g.seeds, g.is_bonafide) for g in groups)
        return torch.cat(list(each)).mean()

    def _cropped(self, clips: Clips) -> Clips:
        assert isinstance(self.detector, GradientDetector)
        size, crop = self.detector.window_samples, self.detector.training_crop
        if size is None or crop == "whole" or clips.waveform.shape[1] <= size:
            return clips
        lengths = clip_lengths(clips.waveform, clips.lengths)
        starts = crop_starts(lengths, size, random=crop == "random")
        return clips._replace(
            waveform=tiled_crop(clips.waveform, lengths, starts, size),
            lengths=clips.lengths.clamp(max=size),
            original=tiled_crop(clips.original, lengths, starts, size),
            are_excerpts=True,
        )

    def _learning_stages(self) -> nn.ModuleDict:
        """The other stages follow from their settings, so nothing of them is stored."""
        stages = self.chain.stages.items()
        return nn.ModuleDict({g: s for g, s in stages if _learns(s) or g == "preprocessor"})

    def _weights(self) -> dict[str, Any]:
        return dict(self.detector.state_dict()) | self._learning_stages().state_dict(
            prefix=CHAIN_PREFIX
        )

    def _load_chain_weights(self, weights: Mapping[str, Any]) -> None:
        own = (key for key in weights if key.startswith(CHAIN_PREFIX))
        # Format 1 neither trained nor stored them, so they keep their first values.
        if state := {key.removeprefix(CHAIN_PREFIX): weights[key] for key in own}:
            _load(self._learning_stages(), state)


def detector_settings(kind: type[Detector]) -> dict[str, Any]:
    """Those that name a class, which is put on offer if it is the user's."""
    own = kind.__module__.split(".")[2:3] if kind.__module__.startswith("cidet.models.") else []
    is_built_in = bool(own) and own[0] in architectures() and detector_class(own[0]) is kind
    name = own[0] if is_built_in else offer("detector", kind, architectures())
    return {"name": name, "architecture": name}


def _learns(stage: nn.Module) -> bool:
    return any(True for _ in stage.parameters())


def _load(stage: nn.Module, state: Mapping[str, Any]) -> None:
    try:
        stage.load_state_dict(state)
    except RuntimeError as error:
        raise InputError("The chain's learned weights do not fit its settings.") from error
