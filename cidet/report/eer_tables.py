"""The tables of EERs."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from cidet.report import paper
from cidet.report.grid import Cell, Row, in_order
from cidet.report.names import LEVEL_MATCHED, SimulatorLabel
from cidet.report.page.table import PageTable, Text
from cidet.report.paper import published_eer_percent
from cidet.report.results import ALL, SCORE_FILE, SPOOF_TITLES, TTS, VC

_PAPER_NOTES = {
    "2021": "The paper does not name its 2021 track, so its figures stand beside both LA and DF. "
    "For FastAudio on clean audio its table says 11.56 and its text 9.54.",
    "btse": "The paper gives BTS-E in its text only, as an average EER across all attacks; it "
    "does not say whether the trials were pooled, as they are here.",
    "withheld": "The paper's figures appear only beside detectors that were trained on all of "
    "ASVspoof 2019 LA and tested on a full eval set.",
}
EER_LEGEND = (
    "Equal error rate (EER) in %, where lower is better: mean ± standard deviation over n seeds, "
    "and the 95% interval over speakers and seeds."
)


def by_trials(rows: Sequence[Row]) -> Iterator[tuple[str, list[Row]]]:
    return ((title, list(own)) for title, own in groupby(rows, lambda row: row.trials.title))


def table_i(rows: Sequence[Row]) -> PageTable:
    caption = f"Each detector is trained and tested under the same simulator. {EER_LEGEND}"
    table = PageTable("table_i", "Table I: EER on clean and on simulated audio", caption)
    simulators = [SimulatorLabel.of_label(label) for label in paper.SIMULATORS]
    in_paper = [
        row
        for row in rows
        if any(c.trained == c.tested and c.trained in simulators for c in row.headline)
    ]
    for title, own in by_trials(in_paper):
        lines = [
            [Text(row.label), *(add_eer(table, row.cell(each, each)) for each in simulators)]
            for row in own
        ]
        table.add(title, ["Detector", *(s.title for s in simulators)], lines)
        for row, line in zip(own, lines, strict=True):
            if row.recipe.origin == SCORE_FILE:
                table.note("A score file does not say how its detector was trained.")
            elif not any(text.paper for text in line):
                if row.results and paper.has_eers(row.recipe.detector, row.trials.corpus):
                    table.note(_PAPER_NOTES["withheld"])
            elif row.trials.corpus != paper.CORPUS:
                table.note(_PAPER_NOTES["2021"])
            elif row.recipe.detector == "btse":
                table.note(_PAPER_NOTES["btse"])
    return table


def all_results(rows: Sequence[Row]) -> PageTable:
    table = PageTable("results", "EER of every training and test", EER_LEGEND, is_folded=True)
    if any(row.trials.split == "dev" for row in rows):
        table.note("Checkpoints were chosen on dev, which flatters dev figures.")
    for title, own in by_trials(rows):
        lines = [
            [
                Text(row.label),
                Text(cell.training.title),
                Text("the same" if cell.tested == cell.training else cell.tested.title),
                add_eer(table, cell),
            ]
            for row in own
            for cell in row.cells
        ]
        table.add(title, ["Detector", "Trained", "Tested", "EER"], lines, 3)
    return table


def has_families(row: Row) -> bool:
    return any(cell.seed_eers(TTS) or cell.seed_eers(VC) for cell in row.headline)


def tts_against_vc(rows: Sequence[Row]) -> PageTable:
    caption = (
        "All bona fide trials against one family's spoofs. As in the paper, TTS includes the "
        f"attacks that combine TTS and VC: in ASVspoof 2019 it is A07 to A16. {EER_LEGEND}"
    )
    table = PageTable("tts_vc", "TTS against VC", caption)
    for title, own in by_trials(rows):
        if any(map(has_families, own)):
            lines = [
                [Text(row.label), Text(cell.tested.title)]
                + [add_eer(table, cell, spoofs) for spoofs in (TTS, VC)]
                for row in own
                for cell in row.headline
            ]
            header = ["Detector", "Simulator", SPOOF_TITLES[TTS], SPOOF_TITLES[VC]]
            table.add(title, header, lines, 2)
    return table


def attacks_of(row: Row) -> list[str]:
    cells = row.headline
    return sorted({name for c in cells for r in c.results for name in r.measured.attack_eers})


def per_attack(rows: Sequence[Row]) -> PageTable:
    caption = (
        "All bona fide trials against one attack. EER in %: mean ± standard deviation over seeds."
    )
    table = PageTable("per_attack", "EER of each attack", caption, is_folded=True)
    for row in rows:
        cells = row.headline
        lines = [
            [Text(attack), *(_add_attack(table, cell, attack) for cell in cells)]
            for attack in attacks_of(row)
        ]
        header = ["Attack", *(cell.tested.title for cell in cells)]
        table.add_wide(f"{row.label} on {row.trials.title}", header, lines)
    return table


def _add_attack(table: PageTable, cell: Cell, attack: str) -> Text:
    figures, text = seed_mean(table, [r.measured.attack_eers[attack] for r in cell.results])
    published = paper.published_eer_percent(cell.results, attack)
    table.records.append(
        cell.identity
        | {"attack": attack, **figures, "paper_eer_percent": published, "status": cell.status}
    )
    return Text(text, paper=table.paper_text(published), problem=cell.status)


def seed_mean(table: PageTable, shown: Sequence[tuple[float, bool]]) -> tuple[dict[str, Any], str]:
    """The columns and the text for each seed's EER, as `shown_eer` gives it."""
    eers = 100 * pd.Series([eer for eer, _ in shown], dtype=np.float64)
    is_tie_aware = any(is_marked for _, is_marked in shown)
    figures = {"eer_percent": eers.mean(), "sd_percent": eers.std(), "n_seeds": len(eers)}
    text = table.mean_text(eers.mean(), eers.std(), is_tie_aware) if shown else ""
    return figures | {"tie_aware": is_tie_aware}, text


def has_matrix(row: Row) -> bool:
    return any(result.model.trained != result.tested for result in row.results)


def matrix_of(row: Row) -> tuple[list[str], list[list[Cell]]]:
    """The titles of the test simulators, and a line of cells for each training simulator."""
    tested = in_order(cell.tested for cell in row.cells if cell.trained != cell.tested)
    # A long sweep's diagonal becomes one column, as its square would be mostly empty.
    is_long = len(set(row.trained) - set(tested)) > len(paper.SIMULATORS)
    tested = tested if is_long else in_order([*tested, *row.trained])
    lines = [[row.cell(own, each) for each in [own] * is_long + tested] for own in row.trained]
    return ["As trained"] * is_long + [each.title for each in tested], lines


def matrix(rows: Sequence[Row]) -> PageTable:
    caption = f"Each model under other simulators than its own, without retraining. {EER_LEGEND}"
    table = PageTable(
        "matrix", "Training simulator against test simulator", caption, is_folded=True
    )
    for row in filter(has_matrix, rows):
        tested, cells = matrix_of(row)
        lines = [
            [Text(line[0].trained.title), *(add_eer(table, cell) for cell in line)]
            for line in cells
        ]
        header = ["Trained / tested", *tested]
        table.add_wide(f"{row.label} on {row.trials.title}", header, lines)
        labels = {cell.tested.label for cell in cells[0]}
        if "gmt" in labels and LEVEL_MATCHED not in labels:
            table.note(
                "GMT always puts out -25 dBFS, so level alone may explain a mismatch. "
                "Evaluate with simulator=level_matched to tell."
            )
    return table


def add_eer(table: PageTable, cell: Cell, spoofs: str = ALL, **columns: Any) -> Text:
    """Record a cell's EER, and give its text."""
    estimate, n_seeds = cell.estimate(spoofs), len(cell.seed_eers(spoofs))
    status = "no such attacks" if cell.results and not estimate else cell.status
    published = published_eer_percent(cell.results, spoofs)
    mean, sd, low, high = 100 * np.array(
        [estimate.mean, estimate.sd, estimate.low, estimate.high] if estimate else [np.nan] * 4
    )
    why = estimate.why_no_interval if estimate else ""
    figures = {"eer_percent": mean, "sd_percent": sd, "low_percent": low, "high_percent": high}
    table.records.append(
        cell.identity
        | {"spoofs": spoofs, **columns, **figures, "n_seeds": n_seeds}
        | {"tie_aware": cell.is_tie_aware(spoofs), "paper_eer_percent": published}
        | {"status": status, "why_no_interval": why}
    )
    if not estimate:
        return Text("", problem=status)
    main = table.mean_text(mean, sd, cell.is_tie_aware(spoofs))
    detail = f"{table.interval_text(low, high, why)}, n = {n_seeds}"
    return Text(main, detail, table.paper_text(published), status)
