"""The clips that virtual listeners judge, and those on which they set their thresholds."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cidet.cli.job import Job
from cidet.cli.scorer import Scorer
from cidet.cli.subject import Subject
from cidet.cli.trials import Selected
from cidet.data import Manifest, load_manifest
from cidet.errors import InputError
from cidet.study.survey.database import Study
from cidet.study.trial_columns import REAL_FAKE
from cidet.study.virtual import rows_answered_in
from cidet.training.batches import Split


def tested_clips(job: Job, subject: Subject) -> tuple[Manifest, Subject]:
    """Those of a study, a trial table or a corpus split; and the subject, trimming as people's."""
    study, responses = job.path("study"), job.path("responses")
    if study and responses:
        raise InputError("Name at most one of study=DIR and responses=FILE.")
    if study:
        return _of_study(job, study, subject)
    manifest = Selected.load(subject.settings["dataset"], job.settings["split"], None).manifest
    if responses:
        manifest = _with_rows(manifest, rows_answered_in(responses, manifest))
    return manifest, subject


def _of_study(job: Job, folder: Path, subject: Subject) -> tuple[Manifest, Subject]:
    with closing(Study(folder)) as study:
        design = study.design
    if design.trial_kind != REAL_FAKE:
        raise InputError(f"{folder} has same/different trials, which a detector cannot answer.")
    if subject.training is None and job.settings["dataset"]["name"] is None:
        raise InputError("Published weights need a dev split for thresholds. Add dataset=.")
    source = design.provenance
    if job.settings["trim_silence"] is None:
        trimming = {"trim_silence": source["trim_silence"]}
        subject = replace(subject, settings=subject.settings | trimming)
    pool = load_manifest("custom", "eval", folder / "pool.csv")
    about = {name: source[name] for name in ("corpus", "split", "notice")}
    return replace(pool, **about), subject


class DrawnClips:
    """Checks, once, only those clips of a manifest that some listener has drawn."""

    def __init__(self, scorer: Scorer, manifest: Manifest, draws: list[np.ndarray]) -> None:
        self._rows = pd.Index(np.unique(np.concatenate(draws)))
        self._checked = scorer.checked(_with_rows(manifest, self._rows.to_numpy()))

    def split(self, rows: np.ndarray) -> Split:
        among, checked = self._rows.get_indexer(rows), self._checked
        manifest = _with_rows(checked.manifest, among)
        return replace(checked, manifest=manifest, lengths=checked.lengths[among])


def _with_rows(manifest: Manifest, rows: np.ndarray) -> Manifest:
    return replace(manifest, trials=manifest.trials.iloc[rows].reset_index(drop=True))
