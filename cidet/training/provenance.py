"""Where a pipeline's weights come from: the clips that made them, and the dev split behind them."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cidet.data import MissingSplitError
from cidet.data.leaks import refuse_known_clips
from cidet.errors import InputError
from cidet.training.batches import Split
from cidet.training.checkpoint import Description
from cidet.training.trials import Selected

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Provenance:
    detector: dict[str, Any]  # its settings
    file: Path | None = None
    training: Description | None = None  # None unless cidet has trained it
    listed_clips: dict[str, np.ndarray] = field(default_factory=dict)  # as in a checkpoint
    dataset: dict[str, Any] = field(default_factory=lambda: {"name": "demo", "root": None})
    training_root: str | None = None  # where the training corpus is now
    uses_training_dev: bool = True  # for thresholds; or else the dev split of `dataset`
    loaded_digest: str | None = None  # of the weights, where a Python caller could change them

    @property
    def has_own_audio(self) -> bool:
        return self.training is not None and self.training.has_own_audio

    @property
    def run_folder(self) -> Path | None:
        """The folder of a checkpoint, where its further results go."""
        return self.file.parent if self.file and self.training else None

    @cached_property
    def known_clips(self) -> dict[str, np.ndarray]:
        """Fingerprints of train and dev. For format 1, which has none, the corpus is read."""
        if self.training is None or self.listed_clips:
            return self.listed_clips
        try:
            dataset = self.training.dataset | {"root": self.training_root}
            splits = {split: self._own(dataset, split) for split in ("train", "dev")}
            return {key: Split.checked(each.manifest).fingerprints for key, each in splits.items()}
        except InputError:
            log.warning(
                "This checkpoint is too old to list its training clips, and its corpus cannot be "
                "read, so any of them among these go unnoticed. If the corpus has moved, add "
                "training_root=PATH."
            )
            return {}

    def known_clips_with(self, further: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Those of train and dev, and `further` ones that have helped to make the weights too."""
        known = self.known_clips
        return {
            split: np.unique(np.vstack([each, known[split]]), axis=0) if split in known else each
            for split, each in further.items()
        }

    def refuse_known(self, split: Split) -> Split:
        """No clip may have helped to make the detector, but as the split's own name says."""
        corpus = self.training.corpus if self.training else split.manifest.corpus
        refuse_known_clips(split.manifest, split.fingerprints, self.known_clips, corpus)
        return split

    def dev_split(self) -> Selected:
        """The very clips that the weights were chosen on. Another dev split never stands in.

        They are looked for in the training corpus and in the one under test, and known by their
        content. For other people's weights, or if asked, it is the dev split of `dataset`.
        """
        training, tested = self.training, self.dataset
        if training is None or not self.uses_training_dev:
            return Selected.load(tested, "dev", None)
        moved = training.dataset | {"root": self.training_root}
        try:
            return self._verified_dev(moved)
        except InputError as error:
            if training.dev_digest and tested["name"] == training.corpus and tested != moved:
                with suppress(InputError):
                    return self._verified_dev(tested)
            raise MissingSplitError(
                f"The dev split that chose this checkpoint is not at hand. {error} Name its "
                "corpus's new place with training_root=PATH, or use the tested corpus's own dev "
                "split with threshold_from=dataset."
            ) from error

    def _own(self, dataset: dict[str, Any], split: str) -> Selected:
        training = self.training
        assert training is not None
        whole = Selected.load(dataset, split, training.train_families)
        return whole.sampled(training.sample, training.seed)

    def _verified_dev(self, dataset: dict[str, Any]) -> Selected:
        assert self.training is not None
        dev = self._own(dataset, "dev")
        if self.training.dev_digest not in (None, dev.clips_digest):
            place = dataset["root"] or dataset["name"]
            raise InputError(
                f"The dev clips in {place} differ from those in their audio or labels."
            )
        # With the old place, so that its stored scores are recognised.
        return replace(dev, dataset=self.training.dataset)
