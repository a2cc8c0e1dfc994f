"""Virtual listeners: one detector answers through many implants."""

import json
import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cidet import __version__
from cidet.allocator import reuse_large_allocations
from cidet.data.manifest import require_both_classes
from cidet.errors import InputError
from cidet.io.files import write_text
from cidet.io.spreadsheets import write_csv
from cidet.jobs.evaluator import Evaluator
from cidet.jobs.job import Job
from cidet.jobs.loading import named_pipeline
from cidet.jobs.survey import survey_channel
from cidet.runs.identity import is_under
from cidet.runtime.cautions import cautions_so_far
from cidet.runtime.progress import progress_bar
from cidet.settings import check_number
from cidet.study.model import save_fit, summary
from cidet.study.survey.pool import passed_over_note
from cidet.study.survey.protocol import SHARED_STAGES, Protocol
from cidet.study.trials import write_trials
from cidet.study.virtual import Audible, VirtualListener, fit_crowd, listener_table
from cidet.training.batches import Split
from cidet.training.loops import score_split
from cidet.training.pipeline import Pipeline
from cidet.training.recipe import Hardware
from cidet.training.seeds import derived_seed
from cidet.training.trials import Selected
from cidet.transforms import Chain, Population, simulator_label

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

_TRIALS, _LISTENERS, _RECORD, _FIT = "trials.csv", "listeners.csv", "simulation.json", "fit"
_MAX_LISTENERS = 10_000
_RECORDED = ("listeners", "trials_per_listener", "dev_clips", "seed", "study", "responses")


def simulate_listeners(job: Job) -> tuple[Path, str]:
    """Gives the trial table's file, and a summary of the crowd with its notes."""
    reuse_large_allocations()
    hardware = _checked_settings(job)
    folder = job.folder(job.name(["virtual", time.strftime("%Y%m%d-%H%M%S")], ())).path
    _refuse_overwriting(folder)
    tested, pipeline = _tested_clips(job, named := named_pipeline(job))
    evaluator = Evaluator(pipeline, hardware)
    dev = Audible(evaluator.dev_split().manifest, tested.protocol)
    listeners = _listeners(job.settings, evaluator, dev, tested)
    n_scores = sum(len(each.dev_rows) + len(each.test_rows) for each in listeners)
    log.info("Scoring %d clips for %d virtual listeners.", n_scores, len(listeners))
    with tempfile.TemporaryDirectory(prefix="cidet-") as scratch:
        trials = _answers(evaluator, listeners, dev, tested, Path(scratch), named.chain)

    record = {"format_version": FORMAT_VERSION, "cidet_version": __version__, "simulated": True}
    record |= {
        "weights_file": pipeline.provenance.file and str(pipeline.provenance.file),
        "weights_digest": pipeline.digest(),
    }
    record |= pipeline.settings | {key: job.settings[key] for key in _RECORDED}
    record |= {"corpus": tested.manifest.corpus, "split": tested.manifest.split}
    record |= tested.protocol.record
    _refuse_overwriting(folder)  # another job may have finished meanwhile
    write_trials(folder / _TRIALS, trials)
    write_csv(folder / _LISTENERS, listener_table(trials))
    notes = _notes(evaluator, dev, tested)
    crowd, warnings = _fit(trials, folder / _FIT)
    printed = [*warnings, *notes]
    record |= {"notes": notes, "cautions": [*printed, *cautions_so_far()]}
    write_text(folder / _RECORD, json.dumps(record, indent=2) + "\n")
    return folder / _TRIALS, "\n".join([*crowd, *(f"Note: {note}" for note in printed)])


def _checked_settings(job: Job) -> Hardware:
    settings, hardware = job.settings, Hardware.from_settings(job.settings["trainer"])
    check_number("listeners", settings["listeners"], 1, _MAX_LISTENERS, whole=True)
    check_number("seed", settings["seed"], at_least=0, whole=True)
    for name in ("trials_per_listener", "dev_clips"):
        if settings[name] is not None:
            check_number(name, settings[name], at_least=2, whole=True)
    if not isinstance(settings["group"], str) or not settings["group"].strip():
        raise InputError(f"group must be a name; not {settings['group']!r}.")
    if settings["simulator"]["name"] != "population":
        raise InputError(
            "Virtual listeners draw their fittings from simulator=population. "
            "To give all the same value, use one number, as in simulator.channels=15."
        )
    if hardware.process_count > 1:
        raise InputError("This command uses one device. Leave out trainer.devices and num_nodes.")
    return hardware


def _refuse_overwriting(folder: Path) -> None:
    for path in (folder / name for name in (_TRIALS, _LISTENERS, _RECORD, _FIT)):
        if path.exists():
            raise InputError(f"{path} would be overwritten. Choose another output_dir.")


def _listeners(
    settings: dict[str, Any], evaluator: Evaluator, dev: Audible, tested: Audible
) -> list[VirtualListener]:
    """Each has dev clips of its own, so that the thresholds' errors average out over the crowd."""
    population, listeners = evaluator.pipeline.chain.simulator, []
    heard = (each for each in _stage_labels(evaluator, tested).values() if each != "none")
    group = "+".join([settings["group"], *heard])  # as people's groups are named
    assert isinstance(population, Population)
    require_both_classes("The set of clips to judge", tested.manifest.trials["label"])
    dev_row_of = pd.Index(dev.utterances).get_indexer(tested.utterances)
    for number in range(1, settings["listeners"] + 1):
        seed = derived_seed("listener", settings["seed"], number)
        rng = np.random.default_rng(seed)
        test_rows = tested.draw(settings["trials_per_listener"], rng)
        dev_rows = dev.draw(settings["dev_clips"], rng, judged=dev_row_of[test_rows])
        name, simulator = f"{group}-{number:03}", population.member(seed)
        listeners.append(VirtualListener(name, group, simulator, dev_rows, test_rows))
    return listeners


def _stage_labels(evaluator: Evaluator, tested: Audible) -> dict[str, str]:
    columns = evaluator.pipeline.columns
    own = {each: columns.get(f"test_{each}", "none") for each in SHARED_STAGES}
    return own | tested.protocol.stages


def _answers(
    evaluator: Evaluator,
    listeners: list[VirtualListener],
    dev: Audible,
    tested: Audible,
    scratch: Path,
    named: Chain,
) -> pd.DataFrame:
    dev_clips = _DrawnClips(evaluator, dev, [e.dev_rows for e in listeners], scratch, named)
    test_clips = _DrawnClips(evaluator, tested, [e.test_rows for e in listeners], scratch, named)
    answers = []
    with progress_bar("Virtual listeners", len(listeners), "listener") as bar:
        for each in listeners:
            listener = evaluator.pipeline.under({"simulator": each.simulator})
            splits = dev_clips.split(each.dev_rows), test_clips.split(each.test_rows)
            tables = (s.score_table(score_split(listener, s, evaluator.hardware)) for s in splits)
            answers.append(each.answers(*tables))
            bar.update()
    label = evaluator.pipeline.columns["test_simulator"]
    return pd.concat(answers, ignore_index=True).assign(simulator=label)


def _notes(evaluator: Evaluator, dev: Audible, tested: Audible) -> list[str]:
    training, settings = evaluator.pipeline.provenance.training, evaluator.pipeline.settings
    notes = [
        "These are one detector's answers through simulated implants, not people's. Each "
        f"listener's threshold comes from {dev.manifest.corpus} dev, prepared like the clips that "
        "it judges and heard through its own fitting."
    ]
    trained = simulator_label(training.chain["simulator"]) if training else "none"
    if trained != (used := simulator_label(settings["simulator"])):
        notes.append(
            f"The detector was trained under {trained}, not {used}, so a fitting "
            "may do worse merely because it is unfamiliar."
        )
    for stage, heard in _stage_labels(evaluator, tested).items():
        if (own := evaluator.pipeline.columns.get(f"train_{stage}", "none")) != heard:
            notes.append(
                f"The detector was trained with the {stage} {own}, and hears {heard} here."
            )
    if settings["trim_silence"] and not (training and training.chain["trim_silence"]):
        notes.append(
            "The detector was trained with silent edges, which these clips lack. If it relies on "
            "them, one trained with trim_silence=true will do better."
        )
    for role, clips in {"To judge": tested, "For thresholds": dev}.items():
        if clips.passed_over:
            notes.append(f"{role}: {passed_over_note(clips.passed_over, clips.protocol)}")
    if (split := tested.manifest.split) != "eval":
        notes.append(f"The clips are from {split}, which flatters a detector that used it.")
    return list(dict.fromkeys(filter(None, [*notes, tested.manifest.notice, *tested.cautions])))


def _fit(trials: pd.DataFrame, folder: Path) -> tuple[list[str], list[str]]:
    """The crowd model's summary, if it can be fitted, and its warnings."""
    try:
        fit, notes = fit_crowd(trials)
    except InputError as error:
        return [], [f"The crowd model was not fitted. {error}"]
    save_fit(fit, folder)
    return [summary(fit), ""], [*fit.warnings, *notes]


def _tested_clips(job: Job, pipeline: Pipeline) -> tuple[Audible, Pipeline]:
    """Those of a study, a trial table or a corpus split; and the pipeline, trimming as people's."""
    study, responses = job.path("study"), job.path("responses")
    if study and responses:
        raise InputError("Name at most one of study=DIR and responses=FILE.")
    if study:
        tested = Audible.of_study(study)
        if pipeline.provenance.training is None and job.settings["dataset"]["name"] is None:
            raise InputError("Published weights need a dev split for thresholds. Add dataset=.")
    else:
        manifest = Selected.load(pipeline.settings["dataset"], job.settings["split"], None).manifest
        if responses:
            tested = Audible.of_responses(responses, manifest, job.settings)
        else:
            tested = Audible.of_corpus(manifest, Protocol.chosen(job.settings))
    changes = {"trim_silence": tested.protocol.record["trim_silence"]}
    if source := study or responses:
        _refuse_other_audio(job, source, tested.protocol)
        changes |= dict.fromkeys(SHARED_STAGES)  # Any that people had is part of their protocol.
    return tested, pipeline.under(changes)


def _refuse_other_audio(job: Job, source: Path, protocol: Protocol) -> None:
    heard = protocol.record | {"protocol": protocol.name.partition("+")[0]}
    heard |= dict.fromkeys(SHARED_STAGES, "none") | protocol.stages
    for key, value in heard.items():
        if any(is_under(each, (key,)) for each in job.chosen) and job.settings[key] != value:
            raise InputError(
                f"Virtual listeners hear what those of {source} did, whose {key} is {value}. "
                f"Leave out {key}=."
            )


class _DrawnClips:
    """Prepares and checks, once, only those clips that some listener has drawn."""

    def __init__(
        self,
        evaluator: Evaluator,
        clips: Audible,
        draws: list[np.ndarray],
        scratch: Path,
        named: Chain,
    ) -> None:
        self._rows = pd.Index(np.unique(np.concatenate(draws)))
        heard = clips.protocol, clips.manifest, named.preprocessor
        transmit = None if clips.is_recorded else survey_channel(*heard)
        self._checked = evaluator.checked(clips.recorded(self._rows.to_numpy(), scratch, transmit))

    def split(self, rows: np.ndarray) -> Split:
        among, checked = self._rows.get_indexer(rows), self._checked
        trials = checked.manifest.trials.iloc[among].reset_index(drop=True)
        manifest = replace(checked.manifest, trials=trials)
        return replace(checked, manifest=manifest, lengths=checked.lengths[among])
