"""Training a pipeline, choosing its weights on dev, and scoring eval."""

import logging
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from pytorch_lightning import Callback
from pytorch_lightning.loggers.logger import DummyLogger

from cidet.data.augment import augmentation_label, build_augmentation
from cidet.data.leaks import refuse_known_clips
from cidet.errors import InputError
from cidet.extensions.code import target_digests
from cidet.io.files import atomic_path
from cidet.io.spreadsheets import write_csv
from cidet.jobs.evaluator import Evaluator
from cidet.jobs.examples import check_examples
from cidet.jobs.further_tests import FurtherTests
from cidet.jobs.job import Job
from cidet.jobs.results import Run
from cidet.jobs.starting_point import StartingPoint, with_inherited_settings
from cidet.jobs.tracking import Tracker, tracked
from cidet.models import GradientDetector
from cidet.runs.folder import RunFolder, SweepFolder
from cidet.runs.inputs import calibration_digests, chain_inputs, has_finished
from cidet.runtime.cautions import caution_once
from cidet.runtime.composition import built
from cidet.scoring.score_table import JOINT_CAUTION
from cidet.settings import Seed, check, check_choice
from cidet.training import ranks
from cidet.training.batches import Split
from cidet.training.checkpoint import Checkpoint, Description
from cidet.training.data_module import TrainingData
from cidet.training.fit import Training
from cidet.training.loops import HeardClips
from cidet.training.optimisers import OptimiserChoice
from cidet.training.pipeline import Pipeline
from cidet.training.processes import run_on_all_devices
from cidet.training.recipe import Hardware, Recipe
from cidet.training.trials import Selected
from cidet.training.windows import fit_calibration
from cidet.transforms.chain import CHAIN_KEYS, chain_label, sound_label, stage_records

log = logging.getLogger(__name__)

_FAMILIES_OF_SPLIT = {"train": "train_families", "dev": "train_families", "eval": "test_families"}
_DESCRIBED = ("detector", "augment", "dataset", "train_families", "sample", "seed")


def train(job: Job) -> Run | None:
    """None after `fast_dev_run`, which stores nothing."""
    job = with_inherited_settings(job)
    folder = job.folder(job_name(job))
    with folder.noting_failure(even_if_empty=job.is_in_sweep):
        hardware = Hardware.from_settings(job.settings["trainer"], trains=True)
        was_finished = run_on_all_devices(partial(_run, job, hardware), hardware)
    return None if was_finished is None else Run(folder.path, was_finished)


def job_name(job: Job) -> str:
    settings = job.settings
    parts = [settings["dataset"]["name"], settings["detector"]["name"], chain_label(settings)]
    if (augmentation := augmentation_label(settings["augment"])) != "none":
        parts.append(augmentation)
    if origin := StartingPoint.short_name(job):
        parts.append(origin)
    return job.name([*parts, f"seed{settings['seed']}"], (*CHAIN_KEYS, "augment", "seed"))


def plan_sweep(sweep: SweepFolder, jobs: list[Job]) -> list[RunFolder]:
    """List the jobs in the sweep's folder before any starts, so that a report misses none."""
    folders: list[RunFolder] = []
    entries = []
    for job in map(with_inherited_settings, jobs):
        settings, folder = job.settings, job.folder(job_name(job))
        if any(each.path == folder.path for each in folders):
            raise InputError(f"Two jobs of this sweep would share {folder.path}.")
        folders.append(folder)
        entry = {"folder": os.path.relpath(folder.path.resolve(), sweep.path)}
        last = {key: settings[key] for key in ("simulator", "trim_silence")}
        entry |= {"detector": settings["detector"]["name"], "simulator": chain_label(last)}
        entries.append(entry | stage_records(settings) | {"seed": settings["seed"]})
    for folder in folders:
        folder.error.unlink(missing_ok=True)
    if jobs[0].is_in_sweep:
        sweep.extend_plan(entries, jobs[0].settings["deviations"])
    return folders


def _run(job: Job, hardware: Hardware) -> bool | None:
    """Whether the job had finished before."""
    work = _TrainingJob(job, hardware)
    if work.recipe.lightning.get("fast_dev_run"):
        with TemporaryDirectory(prefix="cidet-") as scratch:
            work.fit(work.training(RunFolder(Path(scratch))), Tracker(None))
        log.info("fast_dev_run went through. Nothing was stored.")
        return None
    further_tests = FurtherTests.asked_for(work.settings, work.description, work.selected["eval"])
    manifests = [each.manifest for each in work.selected.values()]
    was_finished = ranks.on_main(lambda: has_finished(work.folder, work.settings, manifests))
    if not was_finished:
        work.train_and_test()
    elif job.settings["examples"] not in ("auto", 0):
        evaluator = work.evaluator(Checkpoint.load(work.folder.best_checkpoint))
        evaluator.keep_examples(work.selected["eval"].manifest, work.folder)
    if further_tests is not None:
        further_tests.run(work.folder, hardware, job.settings["examples"])
    return was_finished


class _TrainingJob:
    def __init__(self, job: Job, hardware: Hardware) -> None:
        """Bad settings are refused here, before the slow check of the audio."""
        given = job.settings
        check("seed", given["seed"], Seed)
        check_examples(given["examples"])
        self.job, self.hardware, self.name = job, hardware, job_name(job)
        self.folder, self.recipe = job.folder(self.name), Recipe.from_settings(given["trainer"])
        self.start = StartingPoint.of(job)
        self._augmentation = build_augmentation(given["augment"])
        self._lightning = _lightning_objects(job, self.recipe)
        self.selected = {
            split: Selected.load(given["dataset"], split, given[families]).sampled(
                given["sample"], given["seed"]
            )
            for split, families in _FAMILIES_OF_SPLIT.items()
        }
        manifests = [each.manifest for each in self.selected.values()]
        pipeline, origin = self.start.pipeline, self.start.origin
        self._descends = isinstance(pipeline.detector, GradientDetector)
        self.description = Description(
            **{key: given[key] for key in _DESCRIBED},
            chain=pipeline.chain.settings,
            precision=hardware.precision_for(self.recipe),
            calibrated_code={sound_label(given): calibration_digests(pipeline.settings)},
            dev_digest=self.selected["dev"].clips_digest,
            has_own_audio=pipeline.provenance.has_own_audio
            or any(m.has_own_audio for m in manifests),
            origin=origin,
            shortened_by=self.recipe.shortened_by * self._descends + self.start.shortened_by,
        )
        inputs = {split: each.inputs for split, each in self.selected.items()} | chain_inputs(given)
        inputs |= self.start.inputs(job)
        if code := target_digests(
            [given.get(key) for key in ("callbacks", "optimizer", "scheduler")]
        ):
            inputs["training"] = code
        if self._descends:  # each device has batch statistics and a mean loss of its own
            inputs["trainer"] = {"device count": hardware.process_count}
        self.settings = {k: v for k, v in given.items() if k not in ("weights", "checkpoint")} | {
            "digests": {each.split: each.digest() for each in manifests},
            "inputs": inputs,
            **pipeline.chain.records,
            "has_own_audio": self.description.has_own_audio,
        }
        if origin is not None:
            self.settings |= {"origin": origin["digest"], "weights_file": origin["file"]}

    def training(self, folder: RunFolder) -> Training:
        about, pipeline = self.description, self.start.pipeline
        log.info("%s", self._plan())
        self.splits = {
            s: Split.checked(e.manifest, pipeline.chain) for s, e in self.selected.items()
        }
        known = self.start.known_clips({s: self.splits[s].fingerprints for s in ("train", "dev")})
        for split in self.splits.values():
            refuse_known_clips(split.manifest, split.fingerprints, known, about.corpus)
        augmented = replace(self.splits["train"], augmentation=self._augmentation)
        dev = self.splits["dev"]
        data = TrainingData(pipeline, augmented, dev, self.recipe, self.hardware, about.seed)
        if self._descends:
            data.check_batch_size()
        return Training(pipeline, about, data, folder, known)

    def fit(self, training: Training, tracker: Tracker) -> None:
        caution_once([self.description.shortening_caution] * bool(self.description.shortened_by))
        caution_once([JOINT_CAUTION] * self.description.is_joint)
        choice, callbacks, arguments = self._lightning
        # Callbacks that log refuse to run in a process without a logger.
        loggers = tracker.lightning_loggers() if ranks.is_main() else DummyLogger()
        training.fit(choice, callbacks, **{"logger": loggers or False} | arguments)

    def train_and_test(self) -> None:
        folder, hardware, (_, dev, tested) = self.folder, self.hardware, self.selected.values()
        dev.manifest.asv_table()  # a malformed file stops the job now
        asv_scores, training = tested.manifest.asv_table(), self.training(folder)
        how = hardware.record(), ranks.is_main(), self.job.objects.get("logger", ())
        with tracked(folder, self.name, self.settings, *how) as tracker:
            self.fit(training, tracker)
            best, dev_scores = training.choose()
            evaluator = self.evaluator(best)
            evaluator.keep_dev(dev, self.splits["dev"], dev_scores)
            result = evaluator.measure(tested, self.splits["eval"], asv_scores)
            if not ranks.is_main():
                return
            self._add_recording_calibration(best, evaluator.pipeline)
            self.selected["train"].refuse_if_changed()
            result.metrics.update(dev_eer=best.description.dev_eer, epochs=best.description.epochs)
            if self._descends:
                result.metrics["precision_in_training"] = best.description.precision
                if (done := len(training.history)) < (planned := training.data.recipe.max_epochs):
                    result.metrics["notes"].append(
                        f"Training stopped in epoch {done} of {planned}."
                    )
            if best.description.origin:
                result.metrics["notes"].append(self.start.note)
            if tables := self._write_detectors_report(
                evaluator.pipeline, tracker.without_private()
            ):
                result.metrics["detector_tables"] = tables
            evaluator.publish(result, self.splits["eval"], folder, tracker)

    def evaluator(self, best: Checkpoint) -> Evaluator:
        pipeline = Pipeline.of_checkpoint(best, self.folder.best_checkpoint)
        return Evaluator(pipeline, self.hardware, examples=self.job.settings["examples"])

    def _plan(self) -> str:
        about, sizes = self.description, [len(s.manifest.trials) for s in self.selected.values()]
        verb = "Fine-tuning" if about.origin else "Training"
        corpus = about.corpus + (f" in {about.dataset['root']}" if about.dataset["root"] else "")
        unit = "step(s)" if self.recipe.ends_by_steps else "epoch(s)"
        epochs = f" for {self.recipe.max_epochs} {unit}" * self._descends
        return (
            f"{verb} {about.detector['name']} behind {chain_label(about.chain)}{epochs}, on "
            f"{self.hardware}.\nThe corpus is {corpus}: {sizes[0]:,} clips to learn from, "
            f"{sizes[1]:,} to choose the weights (dev) and {sizes[2]:,} to test them (eval)."
        )

    def _add_recording_calibration(self, best: Checkpoint, pipeline: Pipeline) -> None:
        """So that `cidet score` gives verdicts wherever the checkpoint goes."""
        try:
            dev, hardware = self.selected["dev"].manifest, self.hardware
            fitted = fit_calibration(pipeline, dev, hardware.device, hardware.cache)
        except InputError as error:
            log.warning("The checkpoint has no threshold for cidet score. %s", error)
            return
        best.description.recording_calibrations[sound_label(pipeline.settings)] = fitted.as_plain()
        best.save(self.folder.best_checkpoint)

    def _write_detectors_report(self, pipeline: Pipeline, tracker: Tracker) -> list[str]:
        """The tables and figures that a detector makes about itself. Gives the tables' files."""
        heard = {s: HeardClips(pipeline, split, self.hardware) for s, split in self.splits.items()}
        items = pipeline.to(self.hardware.device).detector.report(heard)
        for stem, item in items.items():
            if isinstance(item, pd.DataFrame):
                write_csv(self.folder.path / f"{stem}.csv", item)
                tracker.log_table(stem, item)
            else:
                with atomic_path(picture := self.folder.path / f"{stem}.png") as scratch:
                    item.savefig(scratch, dpi=150)
                tracker.log_image(stem, picture)
        return [f"{stem}.csv" for stem, item in items.items() if isinstance(item, pd.DataFrame)]


def _lightning_objects(
    job: Job, recipe: Recipe
) -> tuple[OptimiserChoice, list[Any], dict[str, Any]]:
    """The optimiser, the callbacks and the Trainer's further arguments that the job describes."""
    given, objects = job.settings, job.objects
    live = objects.get("trainer", {})
    described = {key: each for key, each in recipe.lightning.items() if key not in live}
    arguments = built("the trainer's settings", described) | live
    callbacks = objects.get("callbacks") or built("the callbacks", given.get("callbacks", {}))
    callbacks = list(callbacks.values() if isinstance(callbacks, dict) else callbacks)
    callbacks = [each for each in [*callbacks, *arguments.pop("callbacks", [])] if each is not None]
    if not all(isinstance(each, Callback) for each in callbacks):
        raise InputError(
            "Each of callbacks needs a name, and a Lightning callback as its _target_."
        )
    schedule = dict(given.get("scheduler", {}))
    interval = schedule.pop("interval", "epoch" if schedule else "step")  # as in Lightning
    check_choice("scheduler.interval", interval, ["step", "epoch"])
    makers = {}
    for key, settings in {"optimizer": given.get("optimizer"), "scheduler": schedule}.items():
        if settings and "_target_" not in settings:
            raise InputError(f"Choose the {key} as well as its settings. See {key}= in --help.")
        if settings and "lr" in settings:
            raise InputError("Set the learning rate with trainer.learning_rate.")
        makers[key] = objects.get(key) or built(f"the {key}", settings or None, _partial_=True)
    return OptimiserChoice(**makers, interval=interval), callbacks, arguments
