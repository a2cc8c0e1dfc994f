"""Detectors' scores for the study's clips, from run folders, sweeps and score files."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cidet.data import read_keyed_scores
from cidet.errors import InputError, first_few
from cidet.report import cautions
from cidet.report.grid import Cell, lay_out
from cidet.report.names import NOT_STATED, SimulatorLabel, detector_title, with_details
from cidet.report.results import read_results, trained_models
from cidet.report.runs import FINISHED, FoundRun, find_runs, read_plan
from cidet.report.versions import mark_versions
from cidet.runs.folder import RunFolder
from cidet.scoring import read_score_table
from cidet.scoring.score_table import JOINT, JOINT_MARK, spoof_rows
from cidet.study.trial_columns import places_among


@dataclass(frozen=True, eq=False)
class Scored:
    """The study's clips in one score table."""

    path: Path
    table: pd.DataFrame
    threshold: float | None  # from dev, under the same simulator


@dataclass(frozen=True, eq=False)
class ComparedDetector:
    label: str
    tested: SimulatorLabel
    seeds: Sequence[Scored]  # all on the same clips
    is_headline: bool = True  # tested as trained, or trained elsewhere
    status: str = ""  # the seeds that it lacks

    @property
    def scores(self) -> pd.DataFrame:
        """(clips, seeds)"""
        each = [seed.table.set_index("utterance")["score"] for seed in self.seeds]
        return pd.concat(each, axis=1, ignore_index=True)

    @property
    def thresholds(self) -> np.ndarray | None:
        each = [seed.threshold for seed in self.seeds]
        return None if None in each else np.array(each)


@dataclass(eq=False)
class Detectors:
    found: list[ComparedDetector] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    n_unrelated: int = 0  # evaluations that hold none of the clips, such as those of dev


def read_detectors(paths: Sequence[Path], truths: pd.Series) -> Detectors:
    """`truths` is 1 or 0, by stimulus."""
    detectors, runs, scored = Detectors(), dict[Path, FoundRun](), dict[FoundRun, Scored]()
    for path in dict.fromkeys(each.resolve() for each in paths):
        if not path.exists():
            raise InputError(f"scores={path} does not exist.")
        own = find_runs(path, read_plan(path)[0]) if path.is_dir() else []
        own = [run for run in own if not run.is_explaining]
        if any(run.config or run.planned for run in own):
            own = [runs.setdefault(run.folder.path.resolve(), run) for run in own]
            scored |= _scored_runs(path, own, truths)
        else:
            detectors.found.append(_from_file(path, truths))
    finished = [run for run in runs.values() if run.state == FINISHED]
    detectors.n_unrelated = len(finished) - len(scored)
    detectors.notices += mark_versions(list(runs.values()))
    models = trained_models(list(runs.values()))
    results = read_results(list(scored), models)
    cells = [cell for row in lay_out(list(runs.values()), models, results) for cell in row.cells]
    detectors.found[:0] = [_from_cell(cell, scored) for cell in cells if cell.results]
    if unused := [
        f"{run.folder.path} ({run.state})" for run in runs.values() if run.state != FINISHED
    ]:
        if not detectors.found:
            raise InputError(f"No run gives usable scores: {unused[0]}. cidet report says why.")
        detectors.notices.append(f"These runs are not used: {first_few(unused, 3)}.")
    detectors.notices += cautions.notices(results)
    detectors.found = sorted(_told_apart(detectors.found), key=lambda each: each.tested.order)
    return detectors


def _scored_runs(root: Path, runs: Sequence[FoundRun], truths: pd.Series) -> dict[FoundRun, Scored]:
    scored, unrelated = {}, set()
    for run in (each for each in runs if each.state == FINISHED):
        # Score tables can be large, and a sweep scores the same trials again and again.
        digest = run.config["digests"].get(run.metrics.get("split"))
        if digest and digest in unrelated:
            continue
        own = _scored(run.folder.scores, read_score_table(run.folder.scores), run.metrics, truths)
        if len(own.table):
            scored[run] = own
        else:
            unrelated.add(digest)
    if not scored:
        raise InputError(f"No finished evaluation in {root} {_scores_a_clip(truths)}")
    return scored


def _from_file(path: Path, truths: pd.Series) -> ComparedDetector:
    folder = RunFolder(path if path.is_dir() else path.parent)
    file = folder.scores if path.is_dir() else path
    if not file.exists():
        raise InputError(
            f"{path} holds no runs of cidet train or cidet evaluate, and no scores.csv."
        )
    table = read_keyed_scores(file)
    metrics = folder.read_metrics() if file == folder.scores and folder.metrics.exists() else {}
    own = _scored(file, table, metrics, truths)
    if own.table.empty:
        raise InputError(f"No row of {file} {_scores_a_clip(truths)}")
    stated = table.iloc[0]
    name = folder.path.name if file == folder.scores else file.stem
    label = (
        with_details(detector_title(stated["detector"]), [name]) if "detector" in table else name
    )
    for stage in ("channel", "preprocessor", "simulator"):
        if f"test_{stage}" in table and table[f"test_{stage}"].nunique() > 1:
            raise InputError(f"{file} mixes test {stage}s. Give each its own file.")
    for stage in ("channel", "preprocessor"):
        if (heard := stated.get(f"test_{stage}", "none")) != "none":
            label += f", test {stage}={heard}"
    label += f" ({JOINT_MARK})" * (JOINT in table)
    return ComparedDetector(
        label, SimulatorLabel.of_label(stated.get("test_simulator", NOT_STATED)), [own]
    )


def _from_cell(cell: Cell, scored: Mapping[FoundRun, Scored]) -> ComparedDetector:
    label = cell.row.label + f", trained {cell.trained.title}" * (cell.trained != cell.tested)
    is_headline = cell.identity in (each.identity for each in cell.row.headline)
    seeds = [scored[result.run] for result in cell.results]
    return ComparedDetector(label, cell.tested, seeds, is_headline, cell.status)


def _scored(
    path: Path, table: pd.DataFrame, metrics: Mapping[str, Any], truths: pd.Series
) -> Scored:
    own = _rows_of(truths.index.to_series(), table)
    is_real = truths[own["utterance"]].to_numpy() == 1
    if len(wrong := own["utterance"][spoof_rows(own) == is_real]):
        raise InputError(
            f"{path}: the label differs from the responses' truth for {len(wrong):,} of "
            f"{len(own):,} clips, such as {wrong.iloc[0]}. A truth of 1 means real speech."
        )
    return Scored(path, own, _threshold(table, metrics))


def _rows_of(stimuli: pd.Series, table: pd.DataFrame) -> pd.DataFrame:
    """Each stimulus's row, under its name."""
    found = (
        places_among(stimuli, table["utterance"]).dropna().astype(int).sort_values(kind="stable")
    )
    return table.iloc[found].assign(utterance=found.index).reset_index(drop=True)


def _threshold(table: pd.DataFrame, metrics: Mapping[str, Any]) -> float | None:
    """Only if these metrics are this table's, since a threshold holds for one condition."""
    threshold, accuracy = metrics.get("threshold"), metrics.get("accuracy")
    if not isinstance(threshold, int | float) or not isinstance(accuracy, int | float):
        return None
    is_right = (table["score"].to_numpy() <= threshold) == spoof_rows(table)
    n_trials = metrics.get("n_bonafide", 0) + metrics.get("n_spoof", 0)
    is_own = n_trials == len(table) and abs(is_right.mean() - accuracy) < 1e-9
    return threshold if is_own else None


def _scores_a_clip(truths: pd.Series) -> str:
    example = truths.index[0]
    return (
        f"scores a clip of the study. A stimulus, such as {example}, must be an utterance id. For "
        "a survey's excerpts, evaluate with dataset=custom dataset.root=STUDY/pool.csv."
    )


def _told_apart(detectors: Sequence[ComparedDetector]) -> Iterator[ComparedDetector]:
    counts = Counter((each.label, each.tested) for each in detectors)
    for each in detectors:
        is_shared = counts[each.label, each.tested] > 1
        yield replace(each, label=f"{each.label}, {each.seeds[0].path}") if is_shared else each
