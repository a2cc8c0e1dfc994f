"""Calibrating a pipeline on dev, scoring a split with it, and writing the result."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cidet.data import Manifest, MissingSplitError
from cidet.jobs.examples import keep_examples
from cidet.jobs.job import DEFAULT_ROOT, folder_name, sample_name
from cidet.jobs.results import Result
from cidet.jobs.tracking import Tracker
from cidet.runs.folder import FolderTakenError, RunFolder
from cidet.runs.inputs import chain_inputs
from cidet.runtime.cautions import caution_once
from cidet.scoring import Calibration, read_score_table
from cidet.training import ranks
from cidet.training.batches import Split
from cidet.training.loops import score_split
from cidet.training.pipeline import Pipeline
from cidet.training.recipe import Hardware
from cidet.training.simulation import heard_singly
from cidet.training.trials import Selected
from cidet.transforms.chain import chain_label

log = logging.getLogger(__name__)


class Evaluator:
    def __init__(
        self,
        pipeline: Pipeline,
        hardware: Hardware,
        prepare_dev: Callable[[Manifest], Manifest] | None = None,
        examples: int | str = 0,
    ) -> None:
        """`prepare_dev` does to dev whatever was done to the clips under test."""
        self._examples = examples
        self.pipeline, self.hardware = pipeline.without_stale_calibrations(), hardware
        self._prepare_dev, self._source = prepare_dev, self.pipeline.provenance
        self._weights_digest = pipeline.digest()
        training = self._source.training
        is_stored = training is not None and not prepare_dev
        self.stored = (
            training.calibrations.get(pipeline.chain.label) if training and is_stored else None
        )
        self._keeps_dev = is_stored and self._source.file is not None
        self.calibration: Calibration | None = self.stored

    def checked(self, manifest: Manifest) -> Split:
        return self._source.refuse_known(Split.checked(manifest, self.pipeline.chain))

    def measure(
        self,
        tested: Selected,
        split: Split,
        asv_scores: pd.DataFrame | None,
        scores: np.ndarray | None = None,
    ) -> Result:
        """`scores` are the split's, where they are known already."""
        dev = self._dev if self.calibration is None else None
        is_dev = isinstance(dev, Selected) and dev.clips_digest == tested.clips_digest
        if isinstance(dev, Selected) and not is_dev:  # first, so that a bad clip costs little time
            self.calibration = self._calibrated_on(dev)
        if scores is None:
            scores = score_split(self.pipeline, split, self.hardware)
        table = split.score_table(scores).assign(**self.pipeline.columns)
        if is_dev:
            self.calibration = Calibration.fit(table)
        tested.refuse_if_changed()
        return self._result(tested.manifest, table, asv_scores)

    def publish(self, result: Result, split: Split, folder: RunFolder, tracker: Tracker) -> None:
        """Write the result, and log it with the first clips of a few attacks, before and after."""
        if not ranks.is_main():
            return
        result.write(folder)
        self.keep_examples(split.manifest, folder, result)
        tracker.log_result(result, folder)
        trials = split.manifest.trials.drop_duplicates(["label", "attack"])
        before, after = {}, {}
        trials = trials.sort_values(["label", "attack"]).head(tracker.audio_clips)
        sounds = heard_singly(self.pipeline, split, trials.index.tolist(), self.hardware)
        for trial, clips in zip(trials.itertuples(), sounds, strict=False):
            caption = f"{trial.label} {trial.attack}".removesuffix(" -")
            caption = caption if tracker.is_private else f"{trial.utterance}: {caption}"
            before[caption], after[caption] = clips
        tracker.log_audio("audio/original", before, split.sample_rate)
        tracker.log_audio("audio/simulated", after, split.sample_rate)

    def keep(self, tested: Selected, result: Result) -> None:
        """Store it where `cidet evaluate` would."""
        folder, settings = self.evaluation(tested)
        if ranks.is_main() and not folder.is_finished(settings):
            with folder.claimed(settings, self.hardware.record()):
                result.write(folder)

    def keep_examples(
        self, manifest: Manifest, folder: RunFolder, result: Result | None = None
    ) -> None:
        """A few fakes that got past, as audio. Without a `result`, the folder's own is read."""
        if ranks.is_main():
            keep_examples(self._examples, self.pipeline, self.hardware, manifest, folder, result)

    def keep_dev(self, dev: Selected, split: Split, scores: np.ndarray | None = None) -> None:
        """It is a by-product, so a taken or read-only folder does not stop the job."""
        result = self.measure(dev, split, dev.manifest.asv_table(), scores)
        try:
            if self._keeps_dev:
                self.keep(dev, result)
        except (FolderTakenError, OSError) as error:
            log.warning("The dev result was not stored. %s", error)

    def evaluation(self, tested: Selected) -> tuple[RunFolder, dict[str, Any]]:
        """Where this evaluation goes beside the weights, and the settings that identify it."""
        source, manifest, chain = self._source, tested.manifest, self.pipeline.chain
        file, training, parts = source.file, source.training, [chain.label]
        parts += [] if tested.families is None else sorted(set(manifest.trials["family"]) - {"-"})
        parts += [phase] if (phase := tested.dataset.get("phase", "eval")) != "eval" else []
        if tested.sizes is not None:
            is_usual = training is not None and training.sample[manifest.split] == tested.sizes
            parts.append("sample" if is_usual else sample_name({"sample": tested.sizes}))
        if file is None or file.name != "best.ckpt":
            parts.append(file.stem if file else self._weights_digest[:6])
        parts += ["own_threshold"] if training and not source.uses_training_dev else []
        threshold = self._threshold_source[0]
        inputs = {manifest.split: tested.inputs, **self._chain_inputs}
        settings = {
            "command": "evaluate",
            "weights_file": file and str(file),
            **self.pipeline.settings,
            "dataset": tested.dataset,
            "split": manifest.split,
            "test_families": tested.families,
            "digests": {"weights": self._weights_digest, manifest.split: manifest.digest()},
            "inputs": inputs | {"threshold": {"clips": threshold and threshold["digest"]}},
            **chain.records,
            "has_own_audio": source.has_own_audio or manifest.has_own_audio,
        }
        run = RunFolder(file.parent if file else DEFAULT_ROOT)
        return run.evaluation(
            manifest.corpus, manifest.split, folder_name("-".join(parts))
        ), settings

    def dev_split(self) -> Selected:
        if isinstance(self._dev, MissingSplitError):
            raise self._dev
        return self._dev

    def _calibrated_on(self, dev: Selected) -> Calibration | None:
        folder, settings = self.evaluation(dev)
        if self._keeps_dev and ranks.on_main(lambda: folder.holds(settings)):
            return Calibration.fit(read_score_table(folder.scores))
        self.keep_dev(dev, self.checked(dev.manifest))
        return self.calibration

    def _result(self, manifest: Manifest, table: pd.DataFrame, asv: pd.DataFrame | None) -> Result:
        columns, training = self.pipeline.columns, self._source.training
        trained = chain_label(training.chain) if training else "none"
        trained += "" if columns["augment"] == "none" else f" after {columns['augment']}"
        is_training_data = manifest.split == "train"
        split = manifest.split + " (training clips, not a test)" * is_training_data
        shortened_by = training.shortened_by if training else []
        stages = "channel and simulator" if "test_channel" in columns else "simulator"
        stages = "chain" if "test_preprocessor" in columns else stages
        title = (
            f"{columns['detector']}{' (shortened for debugging)' * bool(shortened_by)} on "
            f"{manifest.corpus} {split}; "
            f"{stages} in training: {trained}, in testing: {self.pipeline.chain.label}"
        )
        source, source_note = self._threshold_source
        notes = [source_note, manifest.notice]
        if manifest.split == "dev" and self.calibration is not None:
            notes.insert(0, "What was chosen on dev, such as the threshold, flatters dev figures.")
        if is_training_data:
            notes.insert(0, "Figures on training clips say nothing about new ones.")
        about = {"title": title, "corpus": manifest.corpus, "split": manifest.split, **columns}
        about |= {"weights_digest": self._weights_digest, "notice": manifest.notice}
        about |= {"threshold_source": source}
        if training and shortened_by:
            caution_once([training.shortening_caution])
            about["shortened_by"] = shortened_by
        return Result.measure(
            table, about, self.calibration, asv, notes, manifest.conditions, are_ratios=False
        )

    @cached_property
    def _chain_inputs(self) -> dict[str, Any]:
        return chain_inputs(self.pipeline.settings)

    @cached_property
    def _dev(self) -> Selected | MissingSplitError:
        try:
            dev = self._source.dev_split()
        except MissingSplitError as error:
            return error
        return replace(dev, manifest=self._prepare_dev(dev.manifest)) if self._prepare_dev else dev

    @cached_property
    def _threshold_source(self) -> tuple[dict[str, Any] | None, str]:
        """The data that the calibration comes from, if there is any, and a note that says so."""
        if (training := self._source.training) and self.stored:
            dataset, digest = training.dataset, training.dev_digest
        elif isinstance(self._dev, Selected):
            dataset, digest = self._dev.dataset, self._dev.clips_digest
        else:
            return None, f"There is no dev split to calibrate on. {self._dev}"
        words = f"{dataset['name']} dev" + (f" in {dataset['root']}" if dataset["root"] else "")
        words += f" (clips {digest[:8]})" if digest else ""
        words += ", prepared like these clips" * bool(self._prepare_dev)
        source = {"corpus": dataset["name"], "root": dataset["root"], "digest": digest}
        return source, f"The threshold and calibration come from {words}."
