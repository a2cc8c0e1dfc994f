"""Evaluating a checkpoint, published weights or a pretrained detector on a corpus."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from cidet.data import Manifest, read_asv_scores
from cidet.data.fingerprints import path_digest
from cidet.jobs.evaluator import Evaluator
from cidet.jobs.examples import check_examples
from cidet.jobs.job import Job
from cidet.jobs.loading import named_pipeline
from cidet.jobs.results import Run
from cidet.jobs.tracking import tracked
from cidet.runs.identity import is_under
from cidet.runs.inputs import has_finished
from cidet.training import ranks
from cidet.training.processes import run_on_all_devices
from cidet.training.recipe import Hardware
from cidet.training.trials import Selected
from cidet.transforms.chain import CHAIN_KEYS

log = logging.getLogger(__name__)


def evaluate_pipeline(job: Job) -> Run:
    check_examples(job.settings["examples"])
    hardware = Hardware.from_settings(job.settings["trainer"])
    with TemporaryDirectory(prefix="cidet-") as scratch:
        return Run(*run_on_all_devices(partial(_evaluate, job, hardware, Path(scratch)), hardware))


def _evaluate(job: Job, hardware: Hardware, scratch: Path) -> tuple[Path, bool]:
    """The folder, and whether it was finished before."""
    pipeline, given = named_pipeline(job), job.settings
    training = pipeline.provenance.training
    tested = Selected.load(pipeline.provenance.dataset, given["split"], given["test_families"])
    tested = tested.sampled(given["sample"], training.seed if training else 0)
    own_scratch, at_hand = scratch / str(ranks.rank()), pipeline.chain.preprocessor
    tested, prepare_dev, served = _as_served(tested, own_scratch, at_hand)
    for stage in (s for s in served if not any(is_under(key, (s,)) for key in job.chosen)):
        pipeline = pipeline.under({stage: None})  # It is in the recordings already.
    manifest, asv_file = tested.manifest, job.path("asv_scores")
    evaluator = Evaluator(pipeline, hardware, prepare_dev, given["examples"])
    phase = tested.dataset.get("phase", "eval")
    asv_scores = manifest.asv_table() if asv_file is None else read_asv_scores(asv_file, phase)

    beside, settings = evaluator.evaluation(tested)
    settings |= {key: given[key] for key in ("asv_scores", "logger", "extra") if key in given}
    if asv_file is not None:
        settings["inputs"][manifest.split] = tested.inputs | {"ASV scores": path_digest(asv_file)}
    run = evaluator.pipeline.provenance.run_folder
    owner = run.name if run else pipeline.columns["detector"]
    parts = [owner, "on", manifest.corpus, manifest.split, beside.path.name]
    name = job.name(parts, covering=(*CHAIN_KEYS, "split", "test_families", "sample"))
    folder = job.folder(name, beside.path if run else None)
    if ranks.on_main(lambda: has_finished(folder, settings, [manifest])):
        evaluator.keep_examples(manifest, folder)
        return folder.path, True

    place = f"{len(manifest.trials):,} clips of {manifest.corpus} {manifest.split}"
    log.info("Scoring %s with %s behind %s, on %s.", place, owner, pipeline.chain.label, hardware)
    split, loggers = evaluator.checked(manifest), job.objects.get("logger", ())
    with tracked(folder, name, settings, hardware.record(), ranks.is_main(), loggers) as tracker:
        evaluator.publish(evaluator.measure(tested, split, asv_scores), split, folder, tracker)
    return folder.path, False


def _as_served(
    tested: Selected, scratch: Path, preprocessor: object
) -> tuple[Selected, Callable[[Manifest], Manifest] | None, list[str]]:
    """For a survey's pool, also how to prepare dev in the same way, and by which stages."""
    if tested.manifest.corpus != "custom":
        return tested, None, []
    from cidet.jobs.survey import survey_channel
    from cidet.study.virtual import as_served, prepared_alike  # slow to import

    manifest, protocol = as_served(tested.manifest)
    if protocol is None:
        return tested, None, []
    scratch.mkdir()
    notice = " ".join(filter(None, [manifest.notice, *protocol.channel_notes])) or None

    def prepare(dev: Manifest) -> Manifest:
        return prepared_alike(dev, protocol, scratch, survey_channel(protocol, dev, preprocessor))

    return (
        replace(tested, manifest=replace(manifest, notice=notice)),
        prepare,
        list(protocol.stages),
    )
