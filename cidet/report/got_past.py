"""The share of each attack that gets past at the dev threshold: its tables and its figure."""

import textwrap
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from cidet.io.palette import ALL_STYLES, Style
from cidet.report.chains import DetectorInChain, Surroundings, by_detector
from cidet.report.eer_tables import add_eer
from cidet.report.names import CLEAN
from cidet.report.page.plot import MAX_ATTACKS, Panel, Plot, chunks, legend_above, paged
from cidet.report.page.table import PageTable, Text
from cidet.scoring.intervals import MIN_SEEDS
from cidet.scoring.shares import ErrorShare

_MAX_CHAINS = 5  # in one panel, beside the clean result and the control
_SHOWN_OF_MANY_ATTACKS = 12
_NO_THRESHOLD = "no dev threshold"
_FEW_SPEAKERS = "† Too few speakers are known, so this interval holds for these speakers only."
_FEW_SEEDS = f"With under {MIN_SEEDS} seeds, a share's interval holds for these models only."
_CAPTION = (
    "Marks are shares at the dev threshold, and lines 95% intervals; brackets count the clips. "
    "Further right is worse."
)


def main_table(tested: Sequence[DetectorInChain], shown: Sequence[DetectorInChain]) -> PageTable:
    caption = (
        "Fakes that got past and real clips that were flagged, at the dev threshold, and the equal "
        "error rate (EER). In %: mean ± standard deviation over n seeds, and the 95% interval."
    )
    table, hidden = (
        PageTable("got_past", "Every detector and chain", caption),
        PageTable("", "", ""),
    )
    lines = {each: _line(table if each in shown else hidden, each) for each in tested}
    table.records += hidden.records
    if any(each.trials.split == "dev" for each in shown):
        table.note("Dev chose the checkpoints and thresholds, which flatters dev figures.")
    for title, own in groupby(shown, lambda each: each.trials.title):
        header = ["Detector", "Chain", "Got past", "False alarms", "EER"]
        table.add(title, header, [lines[each] for each in own], 2)
    return table


def _line(table: PageTable, each: DetectorInChain) -> list[Text]:
    shares = [each.passed, each.flagged] if each.has_threshold else [None, None]
    columns = _columns(shares[0], "got_past") | _columns(shares[1], "false_alarms")
    eer = add_eer(table, each.cell, **each.identity, **columns)
    lacking = Text("", _NO_THRESHOLD * bool(each.cell.results))
    texts = [_text(table, share) if share else lacking for share in shares]
    return [Text(each.detector), Text(each.chain.title, each.training), *texts, eer]


def per_attack_table(
    tested: Sequence[DetectorInChain], shown: Sequence[DetectorInChain]
) -> PageTable:
    caption = (
        "At the dev threshold, in %: mean ± standard deviation over seeds, and the 95% interval."
    )
    title = "Share of each attack that got past"
    table = PageTable("got_past_per_attack", title, caption, is_folded=True)
    table.records = [
        each.identity
        | {"attack": attack, **_columns(share, "got_past")}
        | {"n_seeds": len(share.seeds), "status": each.cell.status}
        for each in tested
        if each.has_threshold
        for attack, share in each.attacks.items()
    ]
    for own in by_detector([each for each in shown if each.has_threshold]):
        lines = [
            [
                Text(attack, f"{n_clips:,} clip{'s' * (n_clips > 1)}"),
                *(
                    _text(table, e.attacks[attack]) if attack in e.attacks else Text("")
                    for e in own
                ),
            ]
            for attack, n_clips in _clips_of_attacks(own).items()
        ]
        header = ["Attack", *(each.title for each in own)]
        table.add_wide(f"{own[0].detector} on {own[0].trials.title}", header, lines)
    return table


def _columns(share: ErrorShare | None, name: str) -> dict[str, Any]:
    values = [share.mean, *share.bounds] if share else [np.nan] * 3
    keys = f"{name}_percent", f"{name}_low_percent", f"{name}_high_percent"
    return {key: 100 * value for key, value in zip(keys, values, strict=True)} | {
        f"{name}_n_clips": share and share.n_trials,
        f"{name}_covers_speakers": share and share.covers_speakers,
    }


def _text(table: PageTable, share: ErrorShare) -> Text:
    if not share.covers_seeds:
        table.note(_FEW_SEEDS)
    if not share.covers_speakers:
        table.note(_FEW_SPEAKERS)
    sd = share.of_seeds.std(ddof=1) if len(share.seeds) > 1 else np.nan
    low, high = share.bounds
    interval = table.interval_text(100 * low, 100 * high, "") + "†" * (not share.covers_speakers)
    return Text(table.mean_text(100 * share.mean, 100 * sd), interval)


def _clips_of_attacks(series: Sequence[DetectorInChain]) -> dict[str, int]:
    counts = {name: share.n_trials for each in series for name, share in each.attacks.items()}
    return dict(sorted(counts.items()))


def opening_series(around: Surroundings) -> list[DetectorInChain]:
    """The leading chain and the next few implants, between the clean result and the control."""
    own = around.own
    others = [e for e in around.other_chains if e.chain.has_implant or not own.chain.has_implant]
    if len(others) >= _MAX_CHAINS:  # those that differ from it in least
        others = sorted(others, key=around.distance)[: _MAX_CHAINS - 1]
    return [each for each in (around.clean, own, *others, around.control) if each]


def opening_plot(around: Surroundings) -> Plot:
    own, series = around.own, opening_series(around)
    panel = Panel(own.detector, partial(_draw, series=series, own=own))
    title = f"Which fakes get past: {own.trials.title}"
    caption = _caption(series)
    if not set(around.other_chains + around.other_detectors) <= set(series):
        caption += " The other chains and detectors are under Details."
    return Plot("got_past", title, caption, [panel], 2, _height_in([series]))


def other_plots(shown: Sequence[DetectorInChain], drawn: Sequence[DetectorInChain]) -> list[Plot]:
    """Every detector that has chains which the opening figure lacks."""
    groups = by_detector([each for each in shown if each.has_threshold])
    groups = [own for own in groups if not set(own) <= set(drawn)]
    plots: list[Plot] = []
    for trials, alike in groupby(groups, lambda own: own[0].trials):
        parts = [part for own in alike for part in chunks(own, _MAX_CHAINS)]
        panels = [Panel(p[0].detector, partial(_draw, series=p, own=p[0])) for p in parts]
        name, title = f"got_past_{trials.corpus}_{trials.split}", f"Got past: {trials.title}"
        caption = _caption([each for part in parts for each in part])
        plots += paged(name, title, caption, panels, 2, _height_in(parts))
    return plots


def _caption(series: Sequence[DetectorInChain]) -> str:
    shares = [s for each in series for s in (each.passed, each.flagged, *each.attacks.values())]
    caption = _CAPTION
    if not all(share.covers_speakers for share in shares):
        caption += " A dotted interval rests on few speakers, and holds for those only."
    if (count := len(_clips_of_attacks(series))) > MAX_ATTACKS:
        caption += (
            f" Of {count} attacks, the {_SHOWN_OF_MANY_ATTACKS} that got past most are shown."
        )
    return caption


def _drawn_attacks(series: Sequence[DetectorInChain], own: DetectorInChain) -> list[str]:
    """From the one that gets past most."""
    names = list(_clips_of_attacks(series))
    names.sort(key=lambda name: -own.attacks[name].mean if name in own.attacks else 1)
    return names if len(names) <= MAX_ATTACKS else names[:_SHOWN_OF_MANY_ATTACKS]


def _height_in(panels: Sequence[Sequence[DetectorInChain]]) -> float:
    rows_in = (
        (3 + len(_drawn_attacks(series, series[0]))) * max(0.2, 0.05 + 0.06 * len(series))
        for series in panels
    )
    return 1.3 + max(rows_in)


def _styles(series: Sequence[DetectorInChain], own: DetectorInChain) -> list[Style]:
    """Clean audio is blue and the control grey, in every panel."""
    clean, *free, grey = ALL_STYLES
    first_clean = next((each for each in series if each.chain.simulator.name == CLEAN), None)
    styles = {each: grey for each in series if each.is_control and not own.is_control}
    styles = ({first_clean: clean} if first_clean else {}) | styles
    rest = sorted((e for e in series if e not in styles), key=lambda e: not e.chain.has_implant)
    styles |= dict(zip(rest, free, strict=False))
    return [styles[each] for each in series]


def _legend_label(each: DetectorInChain, own: DetectorInChain) -> str:
    label = each.title + f": {each.cell.status}" * bool(each.cell.status)
    if each.is_control and not own.is_control:
        label = f"Silence control: {label}"
    elif each.detector != own.detector:
        label += " (another model)"
    return textwrap.fill(label, 40)


def _draw(axes: Axes, series: Sequence[DetectorInChain], own: DetectorInChain) -> None:
    attacks, clips = _drawn_attacks(series, own), _clips_of_attacks(series)
    rows = np.r_[0, 1.4, 2.6 + np.arange(len(attacks))]
    offsets = (np.arange(len(series)) - (len(series) - 1) / 2) * min(0.25, 0.78 / len(series))
    labels = [_legend_label(each, own) for each in series]
    for each, style, offset, label in zip(
        series, _styles(series, own), offsets, labels, strict=True
    ):
        shares = [each.flagged, each.passed, *map(each.attacks.get, attacks)]
        known = [(row + offset, share) for row, share in zip(rows, shares, strict=True) if share]
        places, bounds = [place for place, _ in known], np.array([s.bounds for _, s in known])
        dashes: Any = ["-" if share.covers_speakers else ":" for _, share in known]
        low, high = 100 * bounds.T
        axes.hlines(places, low, high, colors=style.colour, linestyles=dashes, linewidth=1.1)
        means = [100 * share.mean for _, share in known]
        axes.plot(means, places, style.marker, color=style.colour, ms=4.2, label=label)
    for row in rows[2::2]:
        axes.axhspan(row - 0.5, row + 0.5, color="0.96", zorder=0, linewidth=0)
    axes.axhline(0.7, color="black", linewidth=0.7)
    names = [f"False alarms on\nreal clips ({own.flagged.n_trials:,})"]
    names += [f"All fakes ({own.passed.n_trials:,})"]
    names += [f"{textwrap.fill(name, 18, max_lines=2)} ({clips[name]:,})" for name in attacks]
    axes.set_yticks(rows, names)
    for tick in axes.get_yticklabels()[:2]:
        tick.set_fontweight("bold")
    axes.set(xlim=(-2, 102), ylim=(rows[-1] + 0.6, -0.7))
    axes.set_xlabel("Flagged, or got past (%)")
    axes.tick_params("y", length=0)
    axes.grid(axis="x", color="0.88")
    legend_above(axes, [label + " " * 2 for label in labels])  # the rows' names take room
