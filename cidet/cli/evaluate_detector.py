"""`cidet evaluate` for a checkpoint or for published weights."""

from contextlib import suppress
from functools import partial

from cidet.allocator import reuse_large_allocations
from cidet.cli.job import Job
from cidet.cli.processes import run_on_all_devices
from cidet.cli.results import show_if_finished
from cidet.cli.scorer import Scorer
from cidet.cli.subject import Subject
from cidet.cli.tracking import tracked
from cidet.cli.trials import Selected
from cidet.data import MissingSplitError, read_asv_scores
from cidet.training import ranks
from cidet.training.recipe import Hardware, Recipe


def evaluate_detector(job: Job) -> None:
    run_on_all_devices(partial(_evaluate, job), job.trainer_settings(Hardware, Recipe))


def _evaluate(job: Job) -> None:
    reuse_large_allocations()
    subject, given = Subject.named_by(job), job.settings
    scorer = Scorer(subject, job.trainer_settings(Hardware, Recipe), job.shared_checks)
    tested = Selected.load(subject.settings["dataset"], given["split"], given["test_families"])
    manifest, asv_file = tested.manifest, job.path("asv_scores")
    phase = tested.dataset.get("phase", "eval")
    asv_scores = manifest.asv_table() if asv_file is None else read_asv_scores(asv_file, phase)

    beside, settings = scorer.evaluation(tested)
    settings |= {key: given[key] for key in ("asv_scores", "logger")}
    owner = subject.file.parent.name if subject.training else subject.columns["detector"]
    parts = [owner, "on", manifest.corpus, manifest.split, beside.path.name]
    name = job.name(parts, covering=("simulator", "trim_silence", "split", "test_families"))
    folder = job.folder(name, beside.path if subject.training else None)
    if ranks.on_main(lambda: show_if_finished(folder, settings)):
        return

    split = scorer.checked(manifest)
    if scorer.stored_calibration() is None:
        with suppress(MissingSplitError):
            scorer.dev_split()  # a malformed protocol stops the job before the slow part
    with tracked(folder, name, settings, ranks.is_main()) as tracker:
        # Dev comes first where it is separate, so that a bad dev clip costs little time.
        table = scorer.table(split) if manifest.split == "dev" else None
        calibration, note = scorer.calibration(table)
        table = scorer.table(split) if table is None else table
        if not ranks.is_main():
            return
        result = scorer.result(manifest, table, calibration, asv_scores, note)
        result.write(folder)
        tracker.log_result(result, folder)
        scorer.log_clips(tracker, split)
    result.show(folder)
