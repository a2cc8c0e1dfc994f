"""Paired differences between conditions, corrected for their number."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, groupby
from typing import Any, NamedTuple

import numpy as np

from cidet.report.grid import Cell, Row
from cidet.report.names import LEVEL_MATCHED, SimulatorLabel, with_details
from cidet.report.page.table import PageTable, Text, p_text
from cidet.report.results import ALL, TTS, VC
from cidet.scoring.intervals import paired_difference
from cidet.scoring.significance import ALPHA, holm

LEGEND = (
    "Differences of EER in points, over the n seeds that both sides have and the same resampled "
    "speakers. Holm's correction takes all the tests on one corpus in this table as a family; "
    f"bold marks a corrected p below {ALPHA}. The 95% intervals are not corrected."
)


class Contrast(NamedTuple):
    name: str
    tested: Cell
    baseline: Cell
    spoofs: tuple[str, str] = (ALL, ALL)


def between_simulators(rows: Sequence[Row]) -> PageTable:
    caption = f"But for score files, each side was trained under its own simulator. {LEGEND}"
    table = PageTable("simulator_differences", "Does the simulator change the EER?", caption)
    return filled(table, rows, _simulator_contrasts)


def between_families(rows: Sequence[Row]) -> PageTable:
    caption = f"The same models, against VC and against TTS. {LEGEND}"
    table = PageTable("family_differences", "Is VC harder than TTS?", caption, is_folded=True)
    return filled(table, rows, _family_contrasts)


def between_tests(rows: Sequence[Row]) -> PageTable:
    caption = f"The same models, under two test simulators. {LEGEND}"
    table = PageTable("mismatch_differences", "What does a mismatch cost?", caption, is_folded=True)
    return filled(table, rows, _mismatch_contrasts)


def _simulator_contrasts(row: Row) -> Iterator[Contrast]:
    """Every pair of simulators at their defaults, and each changed one against its default."""
    plain = [each for each in row.trained if not each.changes]
    pairs = list(combinations(plain, 2))
    for changed in (each for each in row.trained if each.changes):
        baseline = next((each for each in plain if each.name == changed.name), row.trained[0])
        pairs += [(baseline, changed)] * (baseline != changed)
    for baseline, tested in pairs:
        name = f"{tested.title} minus {baseline.title}"
        yield Contrast(name, row.cell(tested, tested), row.cell(baseline, baseline))


def _family_contrasts(row: Row) -> Iterator[Contrast]:
    for cell in row.headline:
        if cell.seed_eers(VC) and cell.seed_eers(TTS):
            yield Contrast(f"{cell.tested.title}: VC minus TTS", cell, cell, (VC, TTS))


def _mismatch_contrasts(row: Row) -> Iterator[Contrast]:
    control = SimulatorLabel.of_label(LEVEL_MATCHED)
    for cell in row.cells:
        baselines = [cell.trained] * (cell.tested != cell.trained)
        if cell.tested.name == "gmt" and cell.trained != control and control in row.tested:
            baselines.append(control)
        for each in baselines:
            name = f"Trained {cell.trained.title}: tested {cell.tested.title} minus {each.title}"
            yield Contrast(name, cell, row.cell(cell.trained, each))


def filled(
    table: PageTable, rows: Sequence[Row], contrasts_of: Callable[[Row], Iterator[Contrast]]
) -> PageTable:
    for name, own in groupby(rows, lambda row: row.trials.name):
        contrasts = [contrast for row in own for contrast in contrasts_of(row)]
        if not contrasts:
            continue
        records = [_record(contrast) for contrast in contrasts]
        adjusted = holm([record["p"] for record in records])
        n_tests = int(np.isfinite(adjusted).sum())
        for record, p in zip(records, adjusted, strict=True):
            record |= {"p_holm": p, "holm_family": name, "holm_family_size": n_tests}
        table.records += records
        caveats = [contrast.tested.row.trials.caveat for contrast in contrasts]
        is_shared = len(set(caveats)) == 1
        lines = [
            _line(table, record, "" if is_shared else caveat)
            for record, caveat in zip(records, caveats, strict=True)
        ]
        family = f"a family of {n_tests} test{'s' * (n_tests > 1)}" if n_tests else "no test"
        title = f"{with_details(name, caveats[:is_shared])}: {family}"
        header = ["Detector", "Comparison", "Difference", "p", "Holm's p"]
        table.add(title, header, lines, 2)
    return table


def _record(contrast: Contrast) -> dict[str, Any]:
    cells = contrast.tested, contrast.baseline
    tested, baseline = map(Cell.seed_eers, cells, contrast.spoofs)
    seeds = [seed for seed in tested if seed in baseline]
    sides = [tested[seed] for seed in seeds], [baseline[seed] for seed in seeds]
    found = paired_difference(*sides) if seeds else None
    problems = dict.fromkeys(f"{c.tested.title}: {c.status}" for c in cells if c.status)
    return {
        "trials": contrast.tested.row.trials.title,
        "detector": contrast.tested.row.label,
        "comparison": contrast.name,
        "difference_points": 100 * found.mean if found else np.nan,
        "low_points": 100 * found.low if found else np.nan,
        "high_points": 100 * found.high if found else np.nan,
        "n_seeds": len(seeds),
        "tie_aware": any(eer.is_tie_aware for side in sides for eer in side),
        "status": "; ".join(problems) or ("" if seeds else "no seed in common"),
        "why_no_interval": found.why_no_interval if found else "",
        "p": found.p if found else np.nan,
    }


def _line(table: PageTable, record: dict[str, Any], caveat: str) -> list[Text]:
    difference, is_strong = Text("", problem=record["status"]), record["p_holm"] < ALPHA
    if record["n_seeds"]:
        points = record["difference_points"]
        main = "+" * (points > 0) + table.mean_text(points, np.nan, record["tie_aware"])
        interval = record["low_points"], record["high_points"], record["why_no_interval"]
        detail = f"{table.interval_text(*interval)}, n = {record['n_seeds']}"
        difference = Text(main, detail, problem=record["status"], is_strong=is_strong)
    p, p_holm = p_text(record["p"]), p_text(record["p_holm"])
    names = Text(record["detector"], caveat), Text(record["comparison"])
    return [*names, difference, Text(p), Text(p_holm, is_strong=is_strong)]
