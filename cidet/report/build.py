"""Putting the report together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cidet.errors import InputError
from cidet.report import (
    cautions,
    channels,
    differences,
    eer_tables,
    figures,
    further_metrics,
    got_past,
    job_tables,
)
from cidet.report.chains import (
    DetectorInChain,
    Surroundings,
    abridgements,
    in_chains,
    leading,
    telling,
)
from cidet.report.findings import Opening, opening
from cidet.report.grid import Row, lay_out
from cidet.report.listening import listening, without_audio
from cidet.report.page.document import PAGE, Section, refuse_overwriting, write_page
from cidet.report.results import SCORE_FILE, read_results, trained_models
from cidet.report.runs import FINISHED, FoundRun, find_runs, read_plan
from cidet.report.saliency import read_saliency
from cidet.report.sweeps import find_sweeps, sweep_table
from cidet.report.versions import mark_versions
from cidet.report.vocal_tract import checks_section
from cidet.scoring.intervals import MIN_SEEDS, MIN_SPEAKERS, N_RESAMPLES

_MAX_OPEN_LINES = 12  # of the main table
_MAX_OPEN_SALIENCY_FIGURES = 6


@dataclass(frozen=True, eq=False)
class Report:
    tables: dict[str, pd.DataFrame]  # by the stem of their CSV files
    page: Path
    summary: str  # how many jobs are in each state
    findings: list[str]  # the page's opening sentences, and last what they hold for
    notices: list[str]
    has_own_audio: bool  # in any of its runs

    def page_without_audio(self) -> str:
        return without_audio(self.page.read_text(encoding="utf-8"))


def build_report(runs: Path, output_dir: Path, listen: bool = True) -> Report:
    """Write report.html, tables/ and figures/ from every run under `runs`, in any state.

    With `listen`, the page plays the fakes that a run has kept as audio.
    """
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

    of_paper = [m for m in models if m.run.deviations or (m.run.planned and planned_deviations)]
    paper_rows = [row for row in _main_rows(rows) if not set(of_paper).isdisjoint(row.models)]
    tested = in_chains(rows)
    shown = telling(tested)
    around = Surroundings(lead, shown) if (lead := leading(shown, rows)) else None
    drawn = got_past.opening_series(around) if around and around.own.has_threshold else []
    sections = _arranged(
        Section("", [], [got_past.opening_plot(around)] if around and drawn else [], is_main=True),
        *_results(rows, paper_rows, tested, shown, drawn),
        Section(
            "Saliency",
            [saliency_checks],
            saliency_plots,
            is_main=len(saliency_plots) <= _MAX_OPEN_SALIENCY_FIGURES,
        ),
        Section("Cautions", [cautions.table(every_run)], about="All that the jobs warned of"),
        Section(
            "All runs",
            [job_tables.jobs(found, models), eer_tables.all_results(rows), job_tables.seeds(rows)],
            about="Each job's state, and each seed's EER",
        ),
    )
    tables = [table for section in sections for table in section.tables]
    # The dev split's own notice would only repeat that of the trials in the main tables.
    main = [result for row in _main_rows(rows) for result in row.results]
    notices = mixed_inputs + cautions.notices(main) + cautions.inversions(main)
    notices += cautions.warnings(every_run)
    heard, unheard = listening([lead, *around.other_chains] if listen and lead and around else [])
    notices += unheard
    listed = planned_deviations + [each for model in of_paper for each in model.run.deviations]
    deviations = [*dict.fromkeys(listed), *cautions.deviations(of_paper)]
    remarks = [f"Deviation: {each}" for each in deviations]
    findings = opening(around) if around else Opening()
    write_page(
        output_dir / PAGE,
        "report/report.html",
        sections,
        lambda table: notices + abridgements(tested) + remarks * (table.name == "table_i"),
        title=runs.resolve().name,
        summary=summary,
        has_problems=any(map(job_tables.has_problem, found)),
        opening=findings,
        listening=heard,
        notices=notices,
        deviations=deviations,
        n_resamples=N_RESAMPLES,
        min_speakers=MIN_SPEAKERS,
        min_seeds=MIN_SEEDS,
    )
    has_own_audio = any(run.has_own_audio for run in every_run if run.config)
    frames = {table.name: table.frame for table in tables}
    sentences = list(filter(None, [*findings.sentences, findings.scope]))
    return Report(frames, output_dir / PAGE, summary, sentences, notices, has_own_audio)


def _main_rows(rows: Sequence[Row]) -> list[Row]:
    """Dev and train stand in only for a recipe that was scored on nothing else."""
    tested = {row.recipe for row in rows if row.trials.is_test}
    return [row for row in rows if row.trials.is_test or row.recipe not in tested]


def _results(
    all_rows: Sequence[Row],
    paper_rows: Sequence[Row],
    tested: Sequence[DetectorInChain],
    shown: Sequence[DetectorInChain],
    drawn: Sequence[DetectorInChain],
) -> list[Section]:
    """`shown` are those of `tested` that tell something new, and `drawn` the opening figure's."""
    rows = _main_rows(all_rows)
    as_trained, sweeps = [row for row in rows if row.keeps_channel], find_sweeps(rows)
    beside_paper = [r for r in as_trained if r in paper_rows or r.recipe.origin == SCORE_FILE]
    table_i = eer_tables.table_i(beside_paper if paper_rows else [])
    # Without a threshold, only its EERs can show a detector's attacks.
    lacking = {each.cell.row for each in shown if each.cell.results and not each.has_threshold}
    attack_plots = figures.per_attack([r for r in rows if r in lacking or r in paper_rows])
    by_channel = channels.section(all_rows)
    return [
        Section(
            "Results",
            [got_past.main_table(tested, shown)],
            is_main=len(shown) <= _MAX_OPEN_LINES and not (table_i.blocks or sweeps),
            about="Fakes that got past, false alarms and EER, for every detector and chain",
        ),
        Section("The paper's experiment", [table_i], is_main=True),
        Section("Swept settings", [sweep_table(sweeps)], figures.sweeps(sweeps), is_main=True),
        replace(by_channel, is_main=bool(by_channel.plots), about="Phones, noise and rooms"),
        Section(
            "Attacks",
            [got_past.per_attack_table(tested, shown), eer_tables.per_attack(rows)],
            [*got_past.other_plots(shown, drawn), *attack_plots],
            about="Each attack's share and EER, for every detector",
        ),
        Section(
            "Families of attacks",
            [eer_tables.tts_against_vc(rows), differences.between_families(rows)],
            figures.tts_against_vc(paper_rows),
            about="Text-to-speech (TTS) against voice conversion (VC)",
        ),
        Section(
            "Codecs and conditions",
            [further_metrics.per_condition(tested)],
            about="The EER of each",
        ),
        Section("Costs", [further_metrics.costs(tested)], about="min t-DCF, minDCF, actDCF, Cllr"),
        Section(
            "Paired differences",
            [differences.between_simulators(as_trained)],
            about="Does the simulator change the EER?",
        ),
        Section(
            "Train and test",
            [eer_tables.matrix(rows), differences.between_tests(rows)],
            figures.matrices(rows),
            about="Models behind other simulators than their own",
        ),
        replace(checks_section(rows), about="The checks of VTR"),
        Section(
            "DET curves", [], figures.det_curves(rows), about="Both errors, at every threshold"
        ),
    ]


def _arranged(first: Section, *rest: Section) -> list[Section]:
    """Those that have content: the open ones, then those that start closed."""
    sections = [replace(s, tables=[t for t in s.tables if t.blocks]) for s in rest]
    sections = [section for section in sections if section.tables or section.plots]
    for section in (each for each in sections if not each.plots):
        section.tables[0].is_folded = False  # or opening it would show nothing
    return [first, *sorted(sections, key=lambda section: not section.is_main)]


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
