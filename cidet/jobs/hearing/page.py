"""hearing.html, with its tables and figures, and hearing.json."""

import json
import textwrap
from functools import partial
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes

from cidet.io.files import write_text
from cidet.io.palette import BLUE, GREEN, ORANGE
from cidet.jobs.hearing.curves import RESAMPLES, Reading
from cidet.jobs.hearing.findings import Assessment, Hearing, Performance, number_text, with_unit
from cidet.jobs.hearing.psychoacoustics import TARGET
from cidet.jobs.hearing.speech import HALF
from cidet.report.page.document import Section, write_page
from cidet.report.page.plot import Panel, Plot, legend_above
from cidet.report.page.table import PageTable, Text

PAGE, RECORD = "hearing.html", "hearing.json"

_LISTENERS = {  # the heading, colour and line of each
    "chain": ("This chain", BLUE, "o-"),
    "without": ("No pre-processor", ORANGE, "^:"),
    "clean": ("Clean audio", "0.4", "s--"),
}


class _Chart(NamedTuple):
    step: str
    score: str
    ticks: tuple[float, ...]
    criterion: float | None = None


_CHARTS = {
    "ripple": _Chart(
        "Ripples per octave", "Correct (%)", (0.125, 0.25, 0.5, 1, 2, 4, 8), 100 * TARGET
    ),
    "pitch": _Chart(
        "F0 difference (semitones)", "Correct (%)", (0.25, 0.5, 1, 2, 4, 8, 16), 100 * TARGET
    ),
    "modulation": _Chart(
        "Modulation rate (Hz)", "Threshold depth (dB)", (10, 25, 50, 100, 200, 300)
    ),
    "channels": _Chart("Channels", "Key words right (%)", (1, 2, 4, 6, 8, 12)),
    "noise": _Chart("Signal-to-noise ratio (dB)", "Key words right (%)", (), 100 * HALF),
}


def write_hearing(hearing: Hearing, output_dir: str | Path) -> Path:
    """Gives the page's path. It replaces an earlier one."""
    page = Path(output_dir) / PAGE
    text = json.dumps(hearing.as_plain(), indent=2, allow_nan=False)
    write_text(page.with_name(RECORD), text + "\n")
    notices = [*hearing.cautions]
    if hearing.speech:
        notices.append(
            f"The speech scores come from {hearing.speech['recogniser']}, a machine proxy for a "
            "listener. They are not people's scores."
        )
    plots = [_plot(hearing)] if _charted(hearing) else []
    sections = [Section("Results", [_summary(hearing)])]
    sections += [Section("Curves", [_curves(hearing)], plots)] * bool(plots)
    write_page(
        page,
        "jobs/hearing/hearing.html",
        sections,
        lambda _: notices,
        title=hearing.label,
        hearing=hearing,
        notices=notices,
        n_resamples=RESAMPLES,
    )
    return page


def _summary(hearing: Hearing) -> PageTable:
    caption = "Each value with its 95% interval. Clean audio goes to the same observer directly."
    table = PageTable("hearing", "This chain beside real users", caption)
    rows = []
    for name, finding in hearing.findings.items():
        measure, is_outside = finding.measure, finding.verdict in ("below", "above")
        listeners = _listeners(finding)
        sides = [each or Performance(None) for each in listeners.values()]
        rows.append(
            [
                Text(measure.title, measure.unit + ", machine proxy" * measure.uses_recogniser),
                *(_cell(each.result, measure.digits) for each in sides),
                Text("{:g} to {:g}".format(*measure.users)),
                Text(finding.verdict_text, is_strong=is_outside),
            ]
        )
        if measure.also:
            cells = [_cell(each.also, 1) for each in sides]
            title = Text(measure.also[0].upper() + measure.also[1:], measure.also_unit)
            rows.append([title, *cells, Text("-"), Text("not judged")])
        for listener, each in zip(listeners, sides, strict=True):
            if each.result:
                named = {"test": name, "listener": listener, "unit": measure.unit}
                users = dict(zip(("users_low", "users_high"), measure.users, strict=True))
                table.records.append(named | vars(each.result) | users)
    table.add("", ["Test", *(_LISTENERS[each][0] for each in listeners), "Users", "Verdict"], rows)
    return table


def _listeners(finding: Assessment) -> dict[str, Performance | None]:
    without = {"without": finding.without} if finding.without else {}
    return {"chain": finding.chain, **without, "clean": finding.clean}


def _cell(reading: Reading | None, digits: int) -> Text:
    if reading is None:
        return Text("-")
    interval = f"[{reading.low:z.{digits}f}, {reading.high:z.{digits}f}]"
    return Text(number_text(reading, digits), "" if reading.beyond else interval)


def _charted(hearing: Hearing) -> dict[str, Assessment]:
    return {name: each for name, each in hearing.findings.items() if each.chain.curve}


def _curves(hearing: Hearing) -> PageTable:
    """Written as CSV alone."""
    records = [
        {"test": name, "listener": listener, "step": step, **vars(reading)}
        for name, finding in _charted(hearing).items()
        for listener, each in _listeners(finding).items()
        if each
        for step, reading in sorted(each.curve.items())
    ]
    return PageTable("hearing_curves", "", "", records=records)


def _plot(hearing: Hearing) -> Plot:
    panels = [
        Panel(_panel_title(finding), partial(_draw, name, finding))
        for name, finding in _charted(hearing).items()
    ]
    caption = (
        "Bars are 95% intervals. The band shows where real users' results lie, and the upright "
        "line is this chain's. A test stops once the score is clearly past its criterion, the "
        "dotted line. A cross marks a rate at which even full modulation went unheard."
    )
    title = f"Hearing tests of {textwrap.shorten(hearing.label.replace('+', ' + '), 120)}"
    return Plot("hearing", title, caption, panels, 2, 2.7)


def _panel_title(finding: Assessment) -> str:
    measure, result = finding.measure, finding.chain.result
    value = with_unit(number_text(result, measure.digits), measure.unit) if result else "not judged"
    return f"{measure.title}: {value}"


def _draw(name: str, finding: Assessment, axes: Axes) -> None:
    chart, result = _CHARTS[name], finding.chain.result
    # The loss in noise counts from the threshold with clean audio.
    normal = finding.clean.also if name == "noise" and finding.clean else None
    origin = normal.value if normal else 0
    low, high = (origin + end for end in finding.measure.users)
    axes.axvspan(low, high, color=GREEN, alpha=0.15, linewidth=0, label="Users")
    for listener, each in reversed(_listeners(finding).items()):
        label, colour, style = _LISTENERS[listener]
        if each:
            steps, points = zip(*sorted(each.curve.items()), strict=True)
            axes.plot(steps, [p.value for p in points], style, color=colour, label=label, ms=3.5)
            lows, highs = [p.low for p in points], [p.high for p in points]
            axes.vlines(steps, lows, highs, color=colour, linewidth=0.8)
            if unheard := [step for step in steps if each.curve[step].beyond == "above"]:
                axes.plot(unheard, [0] * len(unheard), "x", color=colour, markersize=9)
    if result and not result.beyond:
        axes.axvline(origin + result.value, color=BLUE, linewidth=0.8)
    if chart.criterion:
        axes.axhline(chart.criterion, color="0.3", linestyle=":", linewidth=0.8)
    if chart.ticks:
        axes.set_xscale("log")
        limits = axes.get_xlim()
        axes.set_xticks(chart.ticks, [f"{tick:g}" for tick in chart.ticks])
        axes.set_xticks([], minor=True)
        axes.set_xlim(limits)
    axes.set(xlabel=chart.step, ylabel=chart.score)
    axes.set_ylim((2, -36) if name == "modulation" else (-3, 103))
    axes.grid(axis="y")
    legend_above(axes, axes.get_legend_handles_labels()[1])
