"""The precision and recall of VTR's four tests, over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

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
from cidet.scoring.checks_plot import RATES, draw_checks

RULES = ("max", "min")

_FILE = "vtr_tests.csv"


@dataclass(frozen=True, eq=False)
class Checks:
    cell: Cell
    seeds: list[pd.DataFrame]  # the rows of each one's file that are of eval

    @property
    def tests(self) -> list[str]:
        return [
            test for test in paper.VTR_RATES if any(test in s["test"].values for s in self.seeds)
        ]

    def percents(self, test: str, rule: str, rate: str) -> pd.Series:
        rates = (seed.set_index(["test", "rule"])[rate].get((test, rule)) for seed in self.seeds)
        return 100 * pd.Series(rates, dtype=float)


def checks_section(rows: Sequence[Row]) -> Section:
    checks = read_checks(rows)
    return Section("Vocal tract", [checks_table(checks)], _plots(checks))


def read_checks(rows: Sequence[Row]) -> list[Checks]:
    """The tests are run once, on the trials that a training job scores itself."""
    return [
        _read(cell)
        for row in rows
        if (row.recipe.detector, row.recipe.origin) == ("vtr", TRAINED)
        and (not row.results or any(result.run.is_training for result in row.results))
        and dict(row.recipe.settings).get("dataset.name", row.trials.corpus) == row.trials.corpus
        for cell in row.headline
    ]


def checks_table(all_checks: Sequence[Checks]) -> PageTable:
    caption = (
        "The paper's four tests under its max and min checks, with thresholds from dev. The "
        "second class of a test is the positive one. In %: mean ± standard deviation over n seeds."
    )
    table = PageTable("vtr", "Vocal-tract reconstruction: precision and recall", caption)
    for checks in all_checks:
        cell = checks.cell
        lines = [_line(table, checks, test, rule) for test in checks.tests for rule in RULES]
        if not lines:
            table.records.append(cell.identity | {"n_seeds": 0, "status": cell.status})
            lines = [[Text("", problem=cell.status), *[Text("")] * (1 + len(RATES))]]
        title = f"{cell.row.label}, {cell.trained.title}, on {cell.row.trials.title}"
        table.add(title, ["Test", "Check", *RATES.values()], lines, 2)
    return table


def _plots(all_checks: Sequence[Checks]) -> list[Plot]:
    def draw(checks: Checks, rule: str, axes: Axes) -> None:
        draw_checks(axes, checks.seeds, rule)
        legend_above(axes, list(RATES.values()))

    plots: list[Plot] = []
    with_seeds = [checks for checks in all_checks if checks.seeds]
    for trials, own in groupby(with_seeds, lambda checks: checks.cell.row.trials):
        drawn = [
            Panel(
                f"{checks.cell.row.label}, {checks.cell.tested.title}: {rule} check",
                partial(draw, checks, rule),
            )
            for checks in own
            for rule in RULES
        ]
        title = f"Vocal-tract checks on {trials.title}"
        plots += paged(
            f"vtr_{trials.corpus}", title, "Bars are means, and dots are seeds.", drawn, 2, 2.5
        )
    return plots


def _read(cell: Cell) -> Checks:
    seeds, kept, gaps = [], [], dict(cell.gaps)
    for result in cell.results:
        try:
            tests = pd.read_csv(result.model.run.folder.path / _FILE)
            kinds = {"test": str, "rule": str} | dict.fromkeys(RATES, float)
            seeds.append(tests[tests["split"] == "eval"].astype(kinds))
            kept.append(result)
        except (OSError, ValueError, KeyError):
            gaps[result.model.seed] = f"{UNREADABLE} ({_FILE})"
    return Checks(replace(cell, results=kept, gaps=gaps), seeds)


def _line(table: PageTable, checks: Checks, test: str, rule: str) -> list[Text]:
    cell = checks.cell
    record = cell.identity | {"test": test, "check": rule}
    published = paper.VTR_RATES[test] if _is_comparable(cell) else {}
    line = [Text(test.capitalize(), f"n = {len(checks.seeds)}", problem=cell.status), Text(rule)]
    for rate in RATES:
        percents = checks.percents(test, rule, rate)
        mean, sd = percents.mean(skipna=False), percents.std(skipna=False)
        record |= {f"{rate}_percent": mean, f"{rate}_sd_percent": sd}
        if pd.isna(mean):
            table.note("Precision is undefined where a seed flagged no clip.")
        main = "undefined" if pd.isna(mean) else table.mean_text(mean, sd)
        line.append(Text(main, paper=table.paper_text(published.get(rate, np.nan))))
    if published:
        table.note("The paper's text names neither the check nor the simulator of its figures.")
    record |= {f"paper_{k}_percent": published.get(k, np.nan) for k in ("precision", "recall")}
    table.records.append(record | {"n_seeds": len(checks.seeds), "status": cell.status})
    return line


def _is_comparable(cell: Cell) -> bool:
    """The paper drew a sample too, so only the run's notice tells of a partial corpus."""
    notes = " ".join(str(result.run.metrics.get("notice")) for result in cell.results)
    is_whole = cell.row.trials.corpus == paper.CORPUS and "is a subset of" not in notes
    return is_whole and cell.trained.label in paper.SIMULATORS
