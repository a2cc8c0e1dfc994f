"""The precision and recall of VTR's four tests, over seeds, held out and by the paper's way."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cidet.report import paper
from cidet.report.grid import Cell, Row
from cidet.report.page.document import Section
from cidet.report.page.plot import Panel, Plot, legend_above, paged
from cidet.report.page.table import PageTable, Text
from cidet.report.results import TRAINED
from cidet.report.runs import UNREADABLE
from cidet.scoring.checks_plot import (
    CHECKS,
    HELD_OUT,
    IN_SAMPLE,
    RATES,
    Procedure,
    check_panels,
    checks_caption,
)

_TABLE_NAMES = {HELD_OUT: "vtr", IN_SAMPLE: "vtr_in_sample"}


@dataclass(frozen=True, eq=False)
class Checks:
    cell: Cell
    procedure: Procedure
    seeds: list[pd.DataFrame]  # the rows of each one's file that are of eval

    @property
    def tests(self) -> list[str]:
        return [
            test for test in paper.VTR_RATES if any(test in s["test"].values for s in self.seeds)
        ]

    def percents(self, test: str, rule: str, column: str) -> pd.Series:
        rates = (seed.set_index(["test", "rule"])[column].get((test, rule)) for seed in self.seeds)
        return 100 * pd.Series(rates, dtype=float)


def checks_section(rows: Sequence[Row]) -> Section:
    """A table for each procedure, and a figure of both for each cell."""
    by_cell = [[_read(cell, each) for each in _procedures(cell)] for cell in _tested_cells(rows)]
    tables = [
        _table(procedure, [each for own in by_cell for each in own if each.procedure == procedure])
        for procedure in _TABLE_NAMES
    ]
    return Section("Vocal tract", tables, [plot for own in by_cell for plot in _plots(own)])


def _tested_cells(rows: Sequence[Row]) -> list[Cell]:
    """The tests are run once, on the trials that a training job scores itself."""
    return [
        cell
        for row in rows
        if (row.recipe.detector, row.recipe.origin) == ("vtr", TRAINED)
        and (not row.results or any(result.run.is_training for result in row.results))
        and dict(row.recipe.settings).get("dataset.name", row.trials.corpus) == row.trials.corpus
        for cell in row.headline
    ]


def _procedures(cell: Cell) -> list[Procedure]:
    has_both = dict(cell.row.recipe.settings).get("detector.also_ranges_from")
    return [HELD_OUT, IN_SAMPLE] if has_both else [HELD_OUT]


def _read(cell: Cell, procedure: Procedure) -> Checks:
    seeds, kept, gaps, file = [], [], dict(cell.gaps), f"{procedure.stem}.csv"
    kinds = {"test": str, "rule": str} | {procedure.prefix + rate: float for rate in RATES}
    for result in cell.results:
        try:
            tests = pd.read_csv(result.model.run.folder.path / file)
            seeds.append(tests[tests["split"] == "eval"].astype(kinds))
            kept.append(result)
        except (OSError, ValueError, KeyError):
            gaps[result.model.seed] = f"{UNREADABLE} ({file})"
    return Checks(replace(cell, results=kept, gaps=gaps), procedure, seeds)


def _title(cell: Cell) -> str:
    return f"{cell.row.label}, {cell.trained.title}, on {cell.row.trials.title}"


def _table(procedure: Procedure, all_checks: Sequence[Checks]) -> PageTable:
    caption = (
        f"The paper's four tests under its max and min checks. {procedure.explanation} The "
        "second class of a test is the positive one. In %: mean ± standard deviation over n seeds."
    )
    title = f"Vocal-tract reconstruction. {procedure.title}"
    table = PageTable(_TABLE_NAMES[procedure], title, caption)
    for checks in all_checks:
        cell = checks.cell
        lines = [_line(table, checks, test, rule) for test in checks.tests for rule in CHECKS]
        if not lines:
            table.records.append(cell.identity | {"n_seeds": 0, "status": cell.status})
            lines = [[Text("", problem=cell.status), *[Text("")] * (1 + len(RATES))]]
        heading = f"{procedure.title}: {_title(cell)}"
        table.add(heading, ["Test", "Check", *RATES.values()], lines, 2)
    return table


def _line(table: PageTable, checks: Checks, test: str, rule: str) -> list[Text]:
    cell = checks.cell
    record = cell.identity | {"test": test, "check": rule}
    published = paper.VTR_RATES[test] if _is_comparable(cell) else {}
    line = [Text(test.capitalize(), f"n = {len(checks.seeds)}", problem=cell.status), Text(rule)]
    for rate in RATES:
        percents = checks.percents(test, rule, column := checks.procedure.prefix + rate)
        mean, sd = percents.mean(skipna=False), percents.std(skipna=False)
        record |= {f"{column}_percent": mean, f"{column}_sd_percent": sd}
        if pd.isna(mean):
            table.note("Precision is undefined where a seed flagged no clip.")
        main = "undefined" if pd.isna(mean) else table.mean_text(mean, sd)
        line.append(Text(main, paper=table.paper_text(published.get(rate, np.nan))))
    if published:
        table.note(
            "The paper's text names neither the check nor the simulator of its figures, nor the "
            "clips that gave its ranges."
        )
    record |= {f"paper_{k}_percent": published.get(k, np.nan) for k in ("precision", "recall")}
    table.records.append(record | {"n_seeds": len(checks.seeds), "status": cell.status})
    return line


def _is_comparable(cell: Cell) -> bool:
    """The paper drew a sample too, so only the run's notice tells of a partial corpus."""
    notes = " ".join(str(result.run.metrics.get("notice")) for result in cell.results)
    is_whole = cell.row.trials.corpus == paper.CORPUS and "is a subset of" not in notes
    return is_whole and cell.trained.label in paper.SIMULATORS


def _plots(of_cell: Sequence[Checks]) -> Iterator[Plot]:
    def with_legend(draw: Callable[[Axes], None], axes: Axes) -> None:
        draw(axes)
        legend_above(axes, list(RATES.values()))

    cell, tables = of_cell[0].cell, {each.procedure: each.seeds for each in of_cell if each.seeds}
    panels = [Panel(title, partial(with_legend, draw)) for title, draw in check_panels(tables)]
    gaps = dict.fromkeys(filter(None, (each.cell.status for each in of_cell)))
    title = "; ".join([f"Vocal-tract checks: {_title(cell)}", *gaps])
    caption = f"Bars are means, and dots are seeds. {checks_caption(tables)}"
    return paged(f"vtr_{cell.row.trials.corpus}", title, caption, panels, len(CHECKS), 2.7)
