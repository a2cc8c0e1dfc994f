"""Scoring corpus splits with one subject: what train, evaluate and score share."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cidet.cli.audio_checks import checked_split
from cidet.cli.job import folder_name
from cidet.cli.results import Result
from cidet.cli.subject import Subject
from cidet.cli.tracking import Tracker
from cidet.cli.trials import Selected, is_at_hand
from cidet.data import Manifest, MissingSplitError
from cidet.run_folder import FolderTakenError, RunFolder
from cidet.scoring import Calibration, read_score_table
from cidet.training import ranks
from cidet.training.batches import Draw, Split
from cidet.training.checkpoint import condition_label, weights_digest
from cidet.training.loops import score_split
from cidet.training.module import DetectorModule
from cidet.training.recipe import Hardware
from cidet.transforms import build_simulator

log = logging.getLogger(__name__)


class Scorer:
    def __init__(
        self, subject: Subject, hardware: Hardware, shared_checks: Path | None = None
    ) -> None:
        self.subject, self.hardware, self._shared_checks = subject, hardware, shared_checks
        settings, detector = subject.settings, subject.detector
        simulator = build_simulator(settings["simulator"], detector.sample_rate)
        self.module = DetectorModule(detector, simulator)
        self.condition = condition_label(settings["simulator"], settings["trim_silence"])
        self._weights_digest = weights_digest(detector)

    def checked(self, manifest: Manifest) -> Split:
        return checked_split(manifest, self.subject.settings["trim_silence"], self._shared_checks)

    def table(self, split: Split, scores: np.ndarray | None = None) -> pd.DataFrame:
        """The split's score table, from `scores` where they are known already."""
        if scores is None:
            scores = score_split(self.module, split, self.hardware)
        return split.score_table(scores).assign(**self.subject.columns)

    def result(
        self,
        manifest: Manifest,
        table: pd.DataFrame,
        calibration: Calibration | None,
        asv_scores: pd.DataFrame | None,
        note: str | None = None,
    ) -> Result:
        columns, training = self.subject.columns, self.subject.training
        trained = condition_label(training.simulator, training.trim_silence) if training else "none"
        trained += "" if columns["augment"] == "none" else f" after {columns['augment']}"
        title = (
            f"{columns['detector']} on {manifest.corpus} {manifest.split}; "
            f"simulator in training: {trained}, in testing: {self.condition}"
        )
        notes = [note, manifest.notice]
        if manifest.split == "dev" and calibration is not None:
            notes.insert(0, "What was chosen on dev, such as the threshold, flatters dev figures.")
        about = {"title": title, "corpus": manifest.corpus, "split": manifest.split, **columns}
        about |= {"weights_digest": self._weights_digest, "notice": manifest.notice}
        return Result.measure(table, about, calibration, asv_scores, notes, manifest.conditions)

    def evaluation(self, selected: Selected) -> tuple[RunFolder, dict[str, Any]]:
        """Where this evaluation goes beside the weights, and the settings that identify it."""
        file, manifest = self.subject.file, selected.manifest
        parts = [self.condition]
        parts += [] if selected.families is None else sorted(set(manifest.trials["family"]) - {"-"})
        parts += [phase] if (phase := selected.dataset.get("phase", "eval")) != "eval" else []
        parts += ["sample"] if selected.is_sample else []
        parts += [] if file.name == "best.ckpt" else [file.stem]
        name = folder_name("-".join(parts))
        settings = {
            "command": "evaluate",
            "weights_file": str(file),
            **self.subject.settings,
            "dataset": selected.dataset,
            "split": manifest.split,
            "test_families": selected.families,
            "digests": {"weights": self._weights_digest, manifest.split: manifest.digest()},
        }
        return RunFolder(file.parent).evaluation(manifest.corpus, manifest.split, name), settings

    def stored_calibration(self) -> Calibration | None:
        training = self.subject.training
        return training.calibrations.get(self.condition) if training else None

    def dev_split(self) -> Selected:
        """That of the training corpus where it is at hand, else that of the corpus under test."""
        training, dataset = self.subject.training, self.subject.settings["dataset"]
        if training and is_at_hand(training.dataset):
            dataset = training.dataset
        return Selected.load(
            dataset, "dev", training.train_families if training else None
        ).sampled_for(training)

    def calibration(
        self, scored: pd.DataFrame | None = None
    ) -> tuple[Calibration | None, str | None]:
        """A calibration under this condition, and a note on it. `scored` may be dev itself."""
        if stored := self.stored_calibration():
            return stored, None
        try:
            dev = self.dev_split()
        except MissingSplitError as error:
            return None, f"There is no dev split to calibrate on: {error}"
        note = f"The threshold and calibration come from {dev.manifest.corpus} dev."
        ids = dev.manifest.trials["utterance"]
        if (
            scored is not None
            and (scored["split"] == "dev").all()
            and ids.equals(scored["utterance"])
        ):
            return Calibration.fit(scored), note
        if self.subject.training and self.has_result(dev):
            return Calibration.fit(read_score_table(self.evaluation(dev)[0].scores)), note
        table = self.table(self.checked(dev.manifest))
        if self.subject.training:
            self.keep_dev_result(dev, table, Calibration.fit(table))
        return Calibration.fit(table), note

    def has_result(self, selected: Selected) -> bool:
        folder, settings = self.evaluation(selected)
        return ranks.on_main(lambda: folder.holds(settings))

    def keep_result(
        self, selected: Selected, table: pd.DataFrame, calibration: Calibration
    ) -> Result:
        """Store it where `cidet evaluate` would."""
        folder, settings = self.evaluation(selected)
        result = self.result(selected.manifest, table, calibration, selected.manifest.asv_table())
        if ranks.is_main() and not folder.is_finished(settings):
            with folder.claimed(settings):
                result.write(folder)
        return result

    def keep_dev_result(self, dev: Selected, table: pd.DataFrame, calibration: Calibration) -> None:
        """It is a by-product, so a taken or read-only folder does not stop the job."""
        try:
            self.keep_result(dev, table, calibration)
        except (FolderTakenError, PermissionError) as error:
            log.warning("The dev result was not stored. %s", error)

    def log_clips(self, tracker: Tracker, split: Split) -> None:
        """The first clip of bona fide speech and of a few attacks, before and after."""
        trials = split.manifest.trials.drop_duplicates(["label", "attack"])
        before, after = {}, {}
        for trial in trials.sort_values(["label", "attack"]).head(tracker.audio_clips).itertuples():
            clips = self.module.hear(split[Draw([trial.Index])])
            caption = f"{trial.utterance}: {trial.label} {trial.attack}".removesuffix(" -")
            before[caption], after[caption] = clips.original[0].numpy(), clips.waveform[0].numpy()
        tracker.log_audio("audio/original", before, self.module.detector.sample_rate)
        tracker.log_audio("audio/simulated", after, self.module.detector.sample_rate)
