"""`cidet train`."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

from cidet.allocator import reuse_large_allocations
from cidet.cli.audio_checks import checked_split
from cidet.cli.detector_report import DetectorReport
from cidet.cli.further_tests import FurtherTests
from cidet.cli.job import Job
from cidet.cli.processes import run_on_all_devices
from cidet.cli.results import show_if_finished
from cidet.cli.scorer import Scorer
from cidet.cli.subject import Subject
from cidet.cli.tracking import tracked
from cidet.cli.trials import Selected
from cidet.data.augment import augmentation_label, build_augmentation
from cidet.errors import InputError
from cidet.models import GradientDetector, build_detector
from cidet.settings import check_choice, check_number
from cidet.training import ranks
from cidet.training.checkpoint import Description, condition_label
from cidet.training.data_module import TrainingData
from cidet.training.fit import Training
from cidet.training.loops import HeardClips
from cidet.training.recipe import Hardware, Recipe
from cidet.transforms import build_simulator

log = logging.getLogger(__name__)

_FAMILIES_OF_SPLIT = {"train": "train_families", "dev": "train_families", "eval": "test_families"}
_DESCRIBED = ["detector", "simulator", "augment", "trim_silence", "dataset", "train_families"]
_DESCRIBED += ["sample", "seed"]


def run(job: Job) -> None:
    with job.folder(job_name(job)).noting_failure(even_if_empty=job.is_in_sweep):
        run_on_all_devices(partial(_run, job), job.trainer_settings(Hardware, Recipe))


def job_name(job: Job) -> str:
    settings = job.settings
    parts = [settings["dataset"]["name"], settings["detector"]["name"]]
    parts.append(condition_label(settings["simulator"], settings["trim_silence"]))
    if (augmentation := augmentation_label(settings["augment"])) != "none":
        parts.append(augmentation)
    covered = ("simulator", "trim_silence", "augment", "seed")
    return job.name([*parts, f"seed{settings['seed']}"], covered)


def _run(job: Job) -> None:
    reuse_large_allocations()
    settings, hardware = job.settings, job.trainer_settings(Hardware, Recipe)
    precision = hardware.precision_for(job.trainer_settings(Recipe, Hardware))
    description = Description(**{key: settings[key] for key in _DESCRIBED}, precision=precision)
    _refuse_bad_settings(description)
    selected = {
        split: Selected.load(settings["dataset"], split, settings[families]).sampled_for(
            description
        )
        for split, families in _FAMILIES_OF_SPLIT.items()
    }
    settings = settings | {"digests": {s: each.manifest.digest() for s, each in selected.items()}}
    folder = job.folder(job_name(job))
    further_tests = FurtherTests.outstanding(settings, description, selected["eval"], folder)
    if not ranks.on_main(lambda: show_if_finished(folder, settings)):
        _train(job, settings, description, selected)
    if further_tests is not None:
        further_tests.run(folder, hardware, job.shared_checks)


def _train(
    job: Job, settings: dict[str, Any], description: Description, selected: dict[str, Selected]
) -> None:
    name, hardware = job_name(job), job.trainer_settings(Hardware, Recipe)
    folder, recipe = job.folder(name), job.trainer_settings(Recipe, Hardware)
    selected["dev"].manifest.asv_table()  # a malformed file stops the job now
    asv_scores = selected["eval"].manifest.asv_table()
    augmentation = build_augmentation(description.augment)
    splits = {
        split: checked_split(each.manifest, description.trim_silence, job.shared_checks)
        for split, each in selected.items()
    }
    augmented = replace(splits["train"], augmentation=augmentation)
    data = TrainingData(augmented, splits["dev"], recipe, hardware, description.seed)
    training = Training(description, data, folder)

    with tracked(folder, name, settings, ranks.is_main()) as tracker:
        log.info("%s: %d clips, on %s", name, len(augmented), hardware)
        best, dev_scores = training.run(tracker.lightning_logger())
        scorer = Scorer(Subject.of_checkpoint(folder.best_checkpoint, best), hardware)
        calibration = best.description.calibrations[scorer.condition]
        scorer.keep_dev_result(
            selected["dev"], scorer.table(splits["dev"], dev_scores), calibration
        )
        table = scorer.table(splits["eval"])
        if not ranks.is_main():
            return
        result = scorer.result(selected["eval"].manifest, table, calibration, asv_scores)
        result.metrics.update(dev_eer=best.description.dev_eer, epochs=best.description.epochs)
        heard = {s: HeardClips(scorer.module, split, hardware) for s, split in splits.items()}
        report = DetectorReport(scorer.module.detector.to(hardware.device).report(heard))
        report.write(folder, tracker)
        result.write(folder)
        tracker.log_result(result, folder)
        scorer.log_clips(tracker, splits["eval"])
    report.show()
    result.show(folder)


def _refuse_bad_settings(description: Description) -> None:
    """Before the slow check of the audio."""
    check_number("seed", description.seed, at_least=0, whole=True)
    check_choice("trim_silence", description.trim_silence, [True, False])
    detector = build_detector(description.detector)
    build_simulator(description.simulator, detector.sample_rate)
    is_augmented = augmentation_label(description.augment) != "none"
    if is_augmented and not isinstance(detector, GradientDetector):
        name = description.detector["name"]
        raise InputError(f"{name} is fitted on clips as they are. Use augment=none.")
