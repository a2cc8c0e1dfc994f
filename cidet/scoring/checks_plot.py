"""The two procedures of VTR's checks, and their panels for one run or for the seeds of a report."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cidet.io.palette import STYLES

RATES = {"precision": "Precision", "recall": "Recall", "false_positive_rate": "False positives"}
CHECKS = ("max", "min")  # the rules that the paper shows


class Procedure(NamedTuple):
    """Where the organic ranges and the thresholds come from."""

    stem: str  # of its table in a run folder
    prefix: str  # of its rates in every table, so that no join can mix the two procedures
    title: str
    explanation: str
    background: str


HELD_OUT = Procedure(
    "vtr_tests", "", "Held out", "Ranges come from train, and thresholds from dev.", "white"
)
IN_SAMPLE = Procedure(
    "vtr_in_sample",
    "in_sample_",
    "Paper's procedure, NOT held out",
    "Ranges and thresholds come from the scored clips and their labels. A clip cannot leave a "
    "range that it helped to set, so 100% precision says nothing about new clips.",
    "#FBE9DD",
)

SeedTables = Mapping[Procedure, Sequence[pd.DataFrame]]


def check_panels(tables: SeedTables) -> list[tuple[str, Callable[[Axes], None]]]:
    """Each panel's title and what draws it: a row for each procedure, and a column per check."""
    return [
        (f"{procedure.title}: {rule} check", partial(_draw, procedure, seeds, rule))
        for procedure, seeds in tables.items()
        for rule in CHECKS
    ]


def checks_caption(tables: SeedTables) -> str:
    return " ".join(f"{procedure.title}: {procedure.explanation}" for procedure in tables)


def _draw(procedure: Procedure, seeds: Sequence[pd.DataFrame], rule: str, axes: Axes) -> None:
    """Bars at the means on eval, and a dot for each seed."""
    rows = pd.concat(seeds).query("rule == @rule and split == 'eval'")
    numbers, tests = rows["test"].factorize()
    for n, ((rate, name), style) in enumerate(zip(RATES.items(), STYLES, strict=False)):
        percents, aside = 100 * rows[procedure.prefix + rate].to_numpy(float), 0.27 * (n - 1)
        means = np.bincount(numbers, percents) / np.bincount(numbers)
        places, look = np.arange(len(tests)) + aside, {"fc": style.colour, "hatch": style.hatch}
        bars = axes.bar(places, np.nan_to_num(means), 0.27, ec="white", label=name, **look)  # type: ignore[arg-type]
        axes.bar_label(bars, ["n/a" if np.isnan(m) else f"{m:.0f}" for m in means], fontsize=7)
        axes.plot(numbers + aside, percents, "k.", markersize=2.5 * (len(seeds) > 1))
    names = tests.str.replace(" vs ", " vs\n").str.replace(", ", ",\n")
    if len(seeds) == 1 and "n_negative" in rows:
        names += [f"\n({r.n_negative:,} and\n{r.n_positive:,} clips)" for r in rows.itertuples()]
    axes.set_xticks(range(len(tests)), names)
    axes.set(ylabel="%", ylim=(0, 110), xlim=(-0.6, 3.6), facecolor=procedure.background)
