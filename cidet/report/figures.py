"""The report's figures."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from cidet.io.palette import STYLES, Style
from cidet.report.eer_tables import attacks_of, has_families, has_matrix, matrix_of
from cidet.report.grid import NOT_RUN, NOT_SCORED, Cell, Row
from cidet.report.names import CLEAN, LEVEL_MATCHED, is_number, spelt, value_order, with_details
from cidet.report.page.plot import (
    MAX_ATTACKS,
    Panel,
    Plot,
    chunks,
    legend_above,
    paged,
    series_places,
)
from cidet.report.results import LOWEST_RATE, SPOOF_TITLES, TTS, VC
from cidet.report.sweeps import SweptSetting
from cidet.scoring.det_plot import DetAxes

_STYLED = [CLEAN, "gmt", "mvc", LEVEL_MATCHED]
_PROBLEM_COLOUR = "#A33B00"
_SEEDS = "Bars are means, and dots are seeds."
_TIES = "* marks a tie-aware EER."
_BARS = f"{_SEEDS} {_TIES} Each panel has its own scale."


class Bars(NamedTuple):
    label: str
    style: Style
    percents: Sequence[Sequence[float]]  # for each category, of each seed
    is_tie_aware: Sequence[bool]


def styles_of(cells: Sequence[Cell]) -> list[Style]:
    """The paper's simulators keep their style in every panel."""
    labels = [cell.tested.label for cell in cells]
    fixed = dict(zip(_STYLED, STYLES, strict=True))
    free = (style for label, style in fixed.items() if label not in labels)
    return [fixed[label] if label in fixed else next(free) for label in labels]


def legend_label(cell: Cell) -> str:
    return textwrap.fill(cell.tested.title + f": {cell.status}" * bool(cell.status), 44)


def draw_bars(axes: Axes, categories: Sequence[str], series: Sequence[Bars]) -> None:
    """Bars at the means, and a dot for each seed."""
    width = 0.8 / len(series)
    all_places = series_places(len(series), len(categories), width)
    for bars, places in zip(series, all_places, strict=True):
        means = np.array([np.mean(each) if len(each) else np.nan for each in bars.percents])
        colour, hatch = bars.style[:2]
        axes.bar(places, means, width, color=colour, hatch=hatch, ec="white", label=bars.label)
        dots = np.repeat(places, [len(each) for each in bars.percents])
        seeds = np.concatenate(bars.percents)
        axes.plot(dots, seeds, "k.", markersize=2.5, clip_on=False, in_layout=False)
        for n in np.flatnonzero(bars.is_tie_aware).tolist():
            axes.text(places[n], max(bars.percents[n]), "*", ha="center", va="bottom")
    axes.set_xticks(range(len(categories)), categories)
    axes.set(ylabel="EER (%)", xlim=(-0.6, len(categories) - 0.4))
    axes.margins(y=0.1)
    axes.set_ylim(bottom=0)
    axes.grid(axis="y")
    legend_above(axes, [bars.label for bars in series])


def draw_det(axes: Axes, cells: Sequence[Cell]) -> None:
    estimates = [cell.estimate() for cell in cells]
    highest = 0.9 if all(each.mean < 0.4 for each in estimates if each) else 1 - LOWEST_RATE
    det = DetAxes(axes, LOWEST_RATE, highest, is_small=True)
    for cell, style in zip(cells, styles_of(cells), strict=True):
        line: dict[str, Any] = {"color": style.colour, "linestyle": style.dashes, "linewidth": 1.2}
        axes.plot([], [], label=legend_label(cell), **line)
        for p_miss, p_false_accept in (result.measured.det for result in cell.results):
            det.plot(p_false_accept, p_miss, **line)
    axes.set(xlabel="Spoofs accepted (%)", ylabel="Bona fide rejected (%)")
    legend_above(axes, [legend_label(cell) for cell in cells])


def draw_matrix(axes: Axes, tested: Sequence[str], cells: Sequence[Sequence[Cell]]) -> None:
    estimates = [[cell.estimate() for cell in line] for line in cells]
    percents = 100 * np.array([[e.mean if e else np.nan for e in line] for line in estimates])
    axes.pcolormesh(percents, cmap="cividis_r", vmin=0, vmax=50, edgecolor="white", linewidth=1.5)
    for (y, x), percent in np.ndenumerate(percents):
        cell = cells[y][x]
        text, colour = "\n".join(cell.status.split("; ")), _PROBLEM_COLOUR
        if len(tested) > 2:
            text = "\n".join(textwrap.fill(line, 12) for line in text.splitlines())
        if cell.results:
            text = f"{percent:.1f}{'*' * cell.is_tie_aware()}{'†' * bool(cell.gaps)}"
            colour = "white" if percent > 22 else "black"
        elif cell.status in (NOT_RUN, NOT_SCORED):
            colour = "0.45"
        axes.text(
            x + 0.5,
            y + 0.5,
            text,
            color=colour,
            ha="center",
            va="center",
            size=9 if cell.results and len(cells[0]) <= 6 else 6.5,
            weight="bold" if cell.results and cell.trained == cell.tested else "normal",
        )
    trained = [line[0].trained.title for line in cells]
    if max(map(len, tested)) > 16 or len(tested) > 6:
        wrapped = [textwrap.fill(each, 30) for each in tested]
        axes.set_xticks(np.arange(len(tested)) + 0.5, wrapped, rotation=35, ha="right")
    else:
        axes.set_xticks(np.arange(len(tested)) + 0.5, [t.replace(", ", ",\n") for t in tested])
    axes.set_yticks(np.arange(len(trained)) + 0.5, [textwrap.fill(each, 48) for each in trained])
    axes.set(xlabel="Tested", ylabel="Trained", ylim=(len(cells), 0), frame_on=False)
    axes.tick_params(length=0)


def draw_sweeps(axes: Axes, sweeps: Sequence[SweptSetting]) -> None:
    values = sorted({value for sweep in sweeps for value, _ in sweep.points}, key=value_order)
    places = _places(values, is_logarithmic=sweeps[0].parameter.endswith("_db"))
    for n, (sweep, style) in enumerate(zip(sweeps, STYLES, strict=False)):
        aside = 0.04 * (n - (len(sweeps) - 1) / 2)  # so that no interval hides another
        _draw_sweep(axes, sweep, dict(zip(values, places + aside, strict=True)), style)
    axes.set_xticks(places, [textwrap.fill(spelt(value), 14) for value in values])
    axes.set(xlabel=sweeps[0].parameter, ylabel="EER (%)", xlim=(-0.12, places.max() + 0.12))
    axes.set_ylim(0, 1.05 * max(axes.get_ylim()[1], 0.1))
    axes.grid(axis="y")
    if sweeps[0].line:
        legend_above(axes, [sweep.line for sweep in sweeps])


def _draw_sweep(
    axes: Axes, sweep: SweptSetting, places: Mapping[object, float], style: Style
) -> None:
    joined = []
    for value, cell in sweep.points:
        place, estimate = places[value], cell.estimate()
        mean = 100 * estimate.mean if estimate else np.nan
        joined += [(place, mean)] * is_number(value)
        if estimate:
            axes.vlines(place, 100 * estimate.low, 100 * estimate.high, style.colour, linewidth=1)
            axes.plot(place, mean, style.marker, color=style.colour, markersize=4.5)
            seeds = [100 * eer.eer for eer in cell.seed_eers().values()]
            axes.plot([place + 0.015] * len(seeds), seeds, "k.", markersize=2)
            axes.text(place - 0.015, mean, "*" * cell.is_tie_aware(), ha="right", va="bottom")
        foot = {"transform": axes.get_xaxis_transform(), "rotation": 90, "ha": "right"}
        axes.text(place, 0.03, cell.status, foot, size=6.5, color=_PROBLEM_COLOUR)
    line = np.reshape(joined, (-1, 2)).T
    axes.plot(*line, style.marker + style.dashes, color=style.colour, ms=4.5, label=sweep.line)


def _places(values: Sequence[object], is_logarithmic: bool) -> np.ndarray:
    """Numbers to scale from 0 to 1, by ratio where they span a wide one; then the rest apart."""
    numbers = np.array([value for value in values if is_number(value)], np.float64)
    if (
        not is_logarithmic
        and len(numbers)
        and numbers.min() > 0
        and numbers.max() >= 4 * numbers.min()
    ):
        numbers = np.log(numbers)
    scaled = (numbers - numbers.min()) / (np.ptp(numbers) or 1) if len(numbers) else numbers
    start = scaled.max() + 0.25 if len(scaled) else 0
    return np.r_[scaled, start + 0.25 * np.arange(len(values) - len(scaled))]


def per_attack(rows: Sequence[Row]) -> list[Plot]:
    def draw(axes: Axes, cells: Sequence[Cell]) -> None:
        attacks, series = attacks_of(cells[0].row), []
        for cell, style in zip(cells, styles_of(cells), strict=True):
            shown = [[r.measured.attack_eers[attack] for r in cell.results] for attack in attacks]
            percents = [[100 * eer for eer, _ in seeds] for seeds in shown]
            marks = [any(is_marked for _, is_marked in seeds) for seeds in shown]
            series.append(Bars(legend_label(cell), style, percents, marks))
        draw_bars(axes, attacks, series)
        if sum(len(attack) + 1 for attack in attacks) > 90:
            axes.tick_params("x", labelrotation=90)

    shown = [row for row in rows if 0 < len(attacks_of(row)) <= MAX_ATTACKS]
    return _by_corpus("per_attack", "EER of each attack", _BARS, shown, _headline(draw), 1, 2.1)


def tts_against_vc(rows: Sequence[Row]) -> list[Plot]:
    def draw(axes: Axes, cells: Sequence[Cell]) -> None:
        series = [
            Bars(
                legend_label(cell),
                style,
                [[100 * eer.eer for eer in cell.seed_eers(each).values()] for each in (TTS, VC)],
                [cell.is_tie_aware(each) for each in (TTS, VC)],
            )
            for cell, style in zip(cells, styles_of(cells), strict=True)
        ]
        draw_bars(axes, [SPOOF_TITLES[TTS], SPOOF_TITLES[VC]], series)

    shown = [row for row in rows if has_families(row)]
    return _by_corpus("tts_vc", "TTS against VC", _BARS, shown, _headline(draw), 2, 2.5)


def det_curves(rows: Sequence[Row]) -> list[Plot]:
    caption = (
        "One curve for each seed, with ties shared fairly. The EER is where a curve meets the "
        "diagonal. Rates below 0.02% lie on the frame."
    )
    return _by_corpus("det", "DET curves", caption, rows, _headline(draw_det), 2, 3.6)


def matrices(rows: Sequence[Row]) -> list[Plot]:
    def panels_of(row: Row, title: str) -> list[Panel]:
        tested, cells = matrix_of(row)
        return [Panel(title, partial(draw_matrix, tested=tested, cells=cells))]

    caption = (
        "Mean EER in %, from yellow at 0 to dark blue at 50 and above. Bold is tested as trained. "
        f"{_TIES} † marks a mean that lacks a seed."
    )
    shown = [row for row in rows if has_matrix(row)]
    n_trained = max((len(row.trained) for row in shown), default=0)
    titles = [each.title for row in shown for each in (*row.trained, *row.tested)]
    is_large = any(len(t) > 16 for t in titles) or any(len(row.tested) > 4 for row in shown)
    shape = (1, 2 + 0.3 * n_trained) if is_large else (2, 1.1 + 0.45 * n_trained)
    return _by_corpus(
        "matrix", "EER by training and test simulator", caption, shown, panels_of, *shape
    )


def sweeps(found: Sequence[SweptSetting]) -> list[Plot]:
    caption = (
        "Large dots are means, small dots seeds, and upright lines 95% intervals where there are "
        f"any. Values that span a factor of four or more are spaced by ratio, except decibels. "
        f"{_TIES} "
        "Each panel has its own scale."
    )
    plots: list[Plot] = []
    for (parameter, trials), own in groupby(found, lambda sweep: (sweep.parameter, sweep.trials)):
        drawn = [
            Panel(title, partial(draw_sweeps, sweeps=part))
            for title, alike in groupby(own, lambda sweep: sweep.panel)
            for part in chunks(list(alike), len(STYLES))
        ]
        heading = f"EER against {parameter}: {trials}"
        plots += paged(f"sweep_{parameter}", heading, caption, drawn, 2, 2.8)
    return plots


def _headline(draw: Callable[..., None]) -> Callable[[Row, str], list[Panel]]:
    """A row's headline cells, as many to a panel as there are styles."""
    return lambda row, title: [
        Panel(title, partial(draw, cells=part))
        for part in chunks(row.headline, len(STYLES))
        if any(cell.results for cell in part)
    ]


def _by_corpus(
    name: str,
    title: str,
    caption: str,
    rows: Sequence[Row],
    panels_of: Callable[[Row, str], list[Panel]],
    n_columns: int,
    height_in: float,
) -> list[Plot]:
    plots: list[Plot] = []
    for corpus, group in groupby(rows, lambda row: row.trials.name):
        own = list(group)
        trials = own[0].trials
        is_shared = all(row.trials == trials for row in own)
        titles = [with_details(row.label, [] if is_shared else [row.trials.caveat]) for row in own]
        drawn = [panel for each in map(panels_of, own, titles) for panel in each]
        heading = f"{title}: {trials.title if is_shared else corpus}"
        stem = f"{name}_{trials.corpus}_{trials.split}"
        plots += paged(stem, heading, caption, drawn, n_columns, height_in)
    return plots
