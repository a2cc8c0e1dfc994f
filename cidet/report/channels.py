"""Channel by simulator, and the EER against a channel's settings, such as the SNR."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cidet.report import differences, figures
from cidet.report.eer_tables import EER_LEGEND, add_eer
from cidet.report.grid import NOT_RUN, Cell, Row, TrialSet, in_order
from cidet.report.names import (
    CLEAN,
    SimulatorLabel,
    channel_defaults,
    is_number,
    settings_in,
    spelt,
    value_order,
    with_details,
)
from cidet.report.page.document import Section
from cidet.report.page.table import PageTable, Text
from cidet.report.sweeps import SweptSetting, sweep_table
from cidet.runtime.config_folder import row_keys
from cidet.settings import is_path_setting


@dataclass(frozen=True)
class ChannelLabel:
    """A stored label, taken apart for titles and axes. Results are grouped by the label alone."""

    parts: tuple[tuple[str, tuple[tuple[str, Any], ...]], ...]  # each name with what is changed

    @classmethod
    def of(cls, label: str) -> "ChannelLabel":
        defaults, texts = channel_defaults(), list[str]()
        for piece in label.split("+"):
            texts.append(piece if piece in defaults or not texts else f"{texts.pop()}+{piece}")
        parts = []
        for text in texts:
            name = text.partition("+")[0]
            usual = defaults.get(name, {})
            snr = {"snr_db": str(usual["snr_db"])} if "snr_db" in usual else {}  # always shown
            changes = snr | settings_in(text, usual)
            parts.append((name, tuple((key, _value(key, each)) for key, each in changes.items())))
        return cls(tuple(parts))

    @property
    def title(self) -> str:
        return " + ".join(
            with_details(name, (f"{key}={spelt(value)}".rstrip("=") for key, value in changes))
            for name, changes in self.parts
        )

    @property
    def order(self) -> tuple[Any, ...]:
        names = [name for name, _ in self.parts]
        values = [value_order(value) for _, value, _ in self.settings()]
        return names != [CLEAN], len(names), names, values, self.title

    def settings(self) -> Iterator[tuple[str, Any, "ChannelLabel"]]:
        """Each one's key and value, and the channel but for that setting."""
        own = {name: channel_defaults().get(name, {}) | dict(each) for name, each in self.parts}
        for key, (name, its) in row_keys(own).items():
            rest = tuple(
                (other, tuple(each for each in changes if (other, each[0]) != (name, its)))
                for other, changes in self.parts
            )
            yield key, own[name][its], ChannelLabel(rest)


@dataclass(frozen=True, eq=False)
class _Grid:
    """Results that differ only in the channel and the simulator of their tests."""

    trials: TrialSet
    detector: str
    training: str
    cells: dict[tuple[ChannelLabel, SimulatorLabel], Cell]

    @property
    def trained(self) -> str:
        is_known = all(cell.training == cell.trained for cell in self.cells.values())
        return f", trained {self.training}" * is_known

    @property
    def title(self) -> str:
        return self.detector + self.trained


def section(rows: Sequence[Row]) -> Section:
    """It is empty unless some result has a channel."""
    grids = list(_grids(rows))
    sweeps = sorted((each for grid in grids for each in _sweeps(grid)), key=lambda s: s.parameter)
    against = replace(sweep_table(sweeps), name="channel_sweeps")
    against.title = "EER against each setting of a channel"
    return Section(
        "Channels", [_table(grids), _costs(rows, grids), against], figures.sweeps(sweeps)
    )


def _grids(rows: Sequence[Row]) -> Iterator[_Grid]:
    families: dict[tuple[TrialSet, str], list[Cell]] = defaultdict(list)
    for row in rows:
        families[row.trials, row.label_without_channels] += row.cells
    tested = {(row.recipe, row.test_channel) for row in rows if row.trials.is_test and row.results}
    for (trials, label), cells in families.items():
        channels = {(cell.row.recipe, cell.row.test_channel) for cell in cells}
        if not trials.is_test and channels <= tested:
            continue  # Dev was only scored for the thresholds.
        for training, own in _by_training(cells).items():
            placed = {(ChannelLabel.of(cell.row.test_channel), cell.tested): cell for cell in own}
            yield _Grid(trials, label, training, placed)


def _by_training(cells: Sequence[Cell]) -> dict[str, list[Cell]]:
    """Those of models that were tested as trained, then those of each that met other channels."""
    cells = [cell for cell in cells if cell.results or cell.row.keeps_channel]
    matched = [c for c in cells if c.row.keeps_channel and c.trained == c.tested]
    models, groups = defaultdict(list), defaultdict[str, list[Cell]](list)
    for cell in cells:
        models[cell.row.recipe.channel, cell.trained].append(cell)
    for (channel, simulator), own in models.items():
        keeps_simulator = all(cell.tested == simulator for cell in own)
        if not all(cell.row.keeps_channel for cell in own) or (
            channel != CLEAN and not keeps_simulator
        ):
            behind = "no channel" if channel == CLEAN else ChannelLabel.of(channel).title
            under = "each test's simulator" if keeps_simulator else _title(simulator)
            groups[f"under {under} with {behind}"] += own
    channels = {cell.row.test_channel for cell in matched}
    is_shown = len(channels) > 1 or (bool(channels - {CLEAN}) and not groups)
    return ({"as tested": matched} if is_shown else {}) | groups


def _title(simulator: SimulatorLabel) -> str:
    """Audio behind a channel is not clean."""
    return simulator.title.replace("Clean", "No implant")


def _table(grids: Sequence[_Grid]) -> PageTable:
    caption = f"A line for each channel of the test, and a column for each simulator. {EER_LEGEND}"
    table = PageTable("channels", "Channel by simulator", caption)

    def text(grid: _Grid, channel: ChannelLabel, simulator: SimulatorLabel) -> Text:
        if (cell := grid.cells.get((channel, simulator))) is None:
            return Text("", problem=NOT_RUN)
        about = {"train_channel": cell.row.recipe.channel, "test_channel": cell.row.test_channel}
        return add_eer(table, cell, block=grid.title, **about)

    for grid in grids:
        simulators = in_order(simulator for _, simulator in grid.cells)
        lines = [
            [Text(channel.title), *(text(grid, channel, each) for each in simulators)]
            for channel in sorted({channel for channel, _ in grid.cells}, key=lambda c: c.order)
        ]
        header = ["Channel", *map(_title, simulators)]
        table.add_wide(f"{grid.trials.title}: {grid.title}", header, lines)
    return table


def _costs(rows: Sequence[Row], grids: Sequence[_Grid]) -> PageTable:
    contrasts = defaultdict(list)
    for grid in grids:
        for (channel, simulator), cell in grid.cells.items():
            baseline = grid.cells.get((ChannelLabel.of(CLEAN), simulator))
            if baseline is not None and baseline is not cell:
                name = f"{_title(simulator)}: {channel.title} minus none{grid.trained}"
                contrasts[cell.row].append(differences.Contrast(name, cell, baseline))
    caption = f"Each channel against none, under the same simulator. {differences.LEGEND}"
    table = PageTable(
        "channel_differences", "Does the channel change the EER?", caption, is_folded=True
    )
    return differences.filled(table, rows, lambda row: iter(contrasts[row]))


def _sweeps(grid: _Grid) -> Iterator[SweptSetting]:
    """Each number that varies alone, with a line for each simulator."""
    series = defaultdict(list)
    for (channel, simulator), cell in grid.cells.items():
        for key, value, rest in channel.settings():
            if is_number(value):
                series[key, rest, simulator].append((value, cell))
    for key, rest, simulator in sorted(series, key=lambda k: (k[0], k[1].order, k[2].order)):
        points = sorted(series[key, rest, simulator], key=lambda point: point[0])
        if len(points) > 1:
            if key == "snr_db" and (quiet := grid.cells.get((_without_noise(rest), simulator))):
                points.append(("quiet", quiet))
            panel = f"{grid.title}; {rest.title}"
            yield SweptSetting(f"channel.{key}", panel, _title(simulator), points)


def _without_noise(channel: ChannelLabel) -> ChannelLabel:
    others = tuple(p for p in channel.parts if "snr_db" not in channel_defaults().get(p[0], {}))
    return ChannelLabel(others) if others else ChannelLabel.of(CLEAN)


def _value(key: str, text: str) -> Any:
    """A number, a range, or else the text."""
    try:
        numbers = tuple(map(float, text.split("_")))
    except ValueError:
        return text
    if is_path_setting(key):
        return text
    return numbers if len(numbers) > 1 else numbers[0]
