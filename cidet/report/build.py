"""Putting the report together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cidet.errors import InputError
from cidet.report import cautions, channels, differences, eer_tables, figures, job_tables
from cidet.report.grid import Row, lay_out
from cidet.report.page.document import PAGE, Section, refuse_overwriting, write_page
from cidet.report.page.plot import MAX_ATTACKS
from cidet.report.page.table import PageTable
from cidet.report.results import read_results, trained_models
from cidet.report.runs import FINISHED, FoundRun, find_runs, read_plan
from cidet.report.saliency import read_saliency
from cidet.report.sweeps import find_sweeps, sweep_table
from cidet.report.versions import mark_versions
from cidet.report.vocal_tract import checks_section
from cidet.scoring.intervals import MIN_SEEDS, MIN_SPEAKERS, N_RESAMPLES

_MAX_OPEN_SIMULATORS = 8  # beyond this, the details would bury a sweep's own figures
_MAX_OPEN_SALIENCY_FIGURES = 6


@dataclass(frozen=True, eq=False)
class Report:
    tables: dict[str, pd.DataFrame]  # by the stem of their CSV files
    page: Path
    summary: str  # how many jobs are in each state
    notices: list[str]
    has_own_audio: bool  # in any of its runs


def build_report(runs: Path, output_dir: Path) -> Report:
    """Write report.html, tables/ and figures/ from every run under `runs`, in any state."""
    if not runs.is_dir():
        raise InputError(f"runs={runs} is not a folder. Name the one that holds the run folders.")
    refuse_overwriting(output_dir, [PAGE])
    planned_jobs, planned_deviations = read_plan(runs)
    found = find_runs(runs.absolute(), planned_jobs)
    if not found:
        raise InputError(f"{runs} holds no runs of cidet train, evaluate or explain.")
    every_run = found
    explained = [run for run in found if run.is_explaining]
    saliency_checks, saliency_plots = read_saliency(explained)
    summary, found = _summary(found), [run for run in found if not run.is_explaining]
    mixed_inputs = mark_versions(found)
    models = trained_models(found)
    results = read_results(found, models)
    rows = lay_out(found, models, results)

    saliency = Section("Saliency", [saliency_checks], saliency_plots)
    sections = _sections(rows, job_tables.jobs(found, models), saliency, cautions.table(every_run))
    tables = [table for section in sections for table in section.tables]
    # The dev split's own notice would only repeat that of the trials in the main tables.
    tested = [result for row in _main_rows(rows) for result in row.results]
    notices = mixed_inputs + cautions.notices(tested) + cautions.inversions(tested)
    notices += cautions.warnings(every_run)
    deviations = [*planned_deviations, *cautions.deviations(models)]
    remarks = [f"Deviation: {each}" for each in deviations]
    write_page(
        output_dir / PAGE,
        "report/page/base.html",
        sections,
        lambda table: notices + remarks * (table.name == "table_i"),
        title=runs.resolve().name,
        summary=summary,
        has_problems=any(map(job_tables.has_problem, found)),
        notices=notices,
        deviations=deviations,
        n_resamples=N_RESAMPLES,
        min_speakers=MIN_SPEAKERS,
        min_seeds=MIN_SEEDS,
    )
    has_own_audio = any(run.has_own_audio for run in every_run if run.config)
    frames = {table.name: table.frame for table in tables}
    return Report(frames, output_dir / PAGE, summary, notices, has_own_audio)


def _main_rows(rows: Sequence[Row]) -> list[Row]:
    """Dev and train stand in only for a recipe that was scored on nothing else."""
    tested = {row.recipe for row in rows if row.trials.is_test}
    return [row for row in rows if row.trials.is_test or row.recipe not in tested]


def _sections(
    all_rows: Sequence[Row], jobs: PageTable, saliency: Section, notes: PageTable
) -> list[Section]:
    rows = _main_rows(all_rows)
    as_trained = [row for row in rows if row.keeps_channel]
    table_i, sweeps = eer_tables.table_i(as_trained), find_sweeps(rows)
    is_long_sweep = bool(sweeps) and any(len(row.headline) > _MAX_OPEN_SIMULATORS for row in rows)
    everything = eer_tables.all_results(all_rows, is_folded=bool(table_i.blocks) or is_long_sweep)
    attacks = eer_tables.per_attack(rows)
    if any(len(eer_tables.attacks_of(row)) > MAX_ATTACKS for row in rows):
        attacks.caption += f" Corpora with over {MAX_ATTACKS} attacks have no figure."
    families = [eer_tables.tts_against_vc(rows), differences.between_families(rows)]
    mismatches = [eer_tables.matrix(rows), differences.between_tests(rows)]
    every_run = [jobs, *[everything] * bool(table_i.blocks), job_tables.seeds(all_rows)]
    details = [
        Section("Paired differences", [differences.between_simulators(as_trained)]),
        Section("Attacks", [attacks], figures.per_attack(rows)),
        Section(
            "Text-to-speech (TTS) and voice conversion (VC)", families, figures.tts_against_vc(rows)
        ),
        checks_section(rows),
        Section("Train and test", mismatches, figures.matrices(rows)),
        Section("Detection error trade-off (DET)", [], figures.det_curves(rows)),
    ]
    sections = [
        Section("Main results", [table_i if table_i.blocks else everything], is_main=True),
        channels.section(all_rows),
        Section("Swept settings", [sweep_table(sweeps)], figures.sweeps(sweeps)),
        *(replace(section, is_folded=is_long_sweep) for section in details),
        replace(saliency, is_folded=len(saliency.plots) > _MAX_OPEN_SALIENCY_FIGURES),
        Section("Cautions", [notes]),
        Section("All runs", every_run),
    ]
    sections = [replace(s, tables=[t for t in s.tables if t.blocks]) for s in sections]
    return [section for section in sections if section.tables or section.plots]


def _summary(runs: Sequence[FoundRun]) -> str:
    explained = [run for run in runs if run.is_explaining]
    jobs = [run for run in runs if not run.is_explaining and job_tables.is_job(run)]
    further = [run for run in runs if not run.is_explaining and not job_tables.is_job(run)]
    sentences = []
    for name, own in (("Jobs", jobs), ("Further evaluations", further), ("Saliency", explained)):
        states = Counter(
            "failed after training" if run.state == FINISHED and run.message else run.state
            for run in own
        )
        if states:
            counts = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
            sentences.append(f"{name}: {counts}.")
    return " ".join(sentences)
