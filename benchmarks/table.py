"""Rows of the benchmark's Markdown tables, each with its verdict."""

import math
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from benchmarks.timing import Result

# Timing noise, and caches that a small input fits in, make exactly linear work read a little over.
LINEAR_ALLOWANCE = 1.2


class TableRow(Protocol):
    HEADER: ClassVar[tuple[str, ...]]

    def cells(self) -> list[str]: ...

    @property
    def failed(self) -> bool: ...


@dataclass(frozen=True)
class Row:
    """cidet beside a peer that did the same work. A ratio above 1 means that cidet is faster."""

    HEADER: ClassVar[tuple[str, ...]] = (
        *("Work", "cidet", "Peak GB", "Peer", "Its speed", "Its peak GB"),
        *("Ratio", "Target", "Met"),
    )

    work: str
    ours: Result
    peer_name: str = ""
    peer: Result = field(default_factory=Result)
    least_ratio: float | None = None
    limit_s: float | None = None
    without_torch: bool = False  # a target for commands
    rate_of: str = ""  # such as "clips", to show clips/s in place of the time of one

    @property
    def failed(self) -> bool:
        return self.ours.failed or self.peer.failed

    def cells(self) -> list[str]:
        ratio = self.peer.seconds / self.ours.seconds
        margins = {}
        if self.least_ratio is not None:
            margins[f"{self.least_ratio:g}x"] = ratio - self.least_ratio
        if self.limit_s is not None:
            margins[f"under {self.limit_s:g} s"] = self.limit_s - self.ours.seconds
        if self.without_torch:
            margins["no torch"] = {True: -1, False: 1, None: math.nan}[self.ours.imported_torch]
        torch_use = {True: ", torch", False: ", no torch", None: ""}[self.ours.imported_torch]
        return [
            self.work,
            _speed(self.ours, self.rate_of) + torch_use,
            figure(self.ours.peak_gb),
            self.peer_name,
            _speed(self.peer, self.rate_of),
            figure(self.peer.peak_gb),
            figure(ratio, "x"),
            ", ".join(margins),
            verdict(margins.values()),
        ]


@dataclass(frozen=True)
class GrowthRow:
    """The same work on an input `factor` times as large."""

    HEADER: ClassVar[tuple[str, ...]] = (
        *("Work", "Small", "Large", "Time ratio", "Small, GB", "Large, GB", "Memory ratio"),
        *("Target", "Met"),
    )

    work: str
    small: Result
    large: Result
    factor: float
    limit_gb: float | None = None

    @property
    def failed(self) -> bool:
        return self.small.failed or self.large.failed

    def cells(self) -> list[str]:
        small, large = self.small, self.large
        time_ratio, memory_ratio = large.seconds / small.seconds, large.peak_gb / small.peak_gb
        most = LINEAR_ALLOWANCE * self.factor
        margins = {f"at most {figure(most, 'x')}": most - max(time_ratio, memory_ratio)}
        if self.limit_gb is not None:
            margins[f"under {self.limit_gb:g} GB"] = self.limit_gb - large.peak_gb
        return [
            self.work,
            *(_speed(small), _speed(large), figure(time_ratio, "x")),
            *(figure(small.peak_gb), figure(large.peak_gb), figure(memory_ratio, "x")),
            ", ".join(margins),
            verdict(margins.values()),
        ]


@dataclass(frozen=True)
class Check:
    """A figure worked out from `source`, and its bounds."""

    HEADER: ClassVar[tuple[str, ...]] = ("Check", "Figure", "Target", "Met")

    what: str
    source: Result
    value: float
    unit: str = ""
    least: float | None = None
    most: float | None = None

    @property
    def failed(self) -> bool:
        return self.source.failed

    def cells(self) -> list[str]:
        # A measurement that ran and gave NaN has missed its target.
        missing = -1 if math.isnan(self.value) and not self.source.remark else None
        margins = {}
        if self.least is not None:
            margins[f"at least {self.least:,g}{self.unit}"] = missing or self.value - self.least
        if self.most is not None:
            margins[f"at most {self.most:,g}{self.unit}"] = missing or self.most - self.value
        shown = figure(self.value, self.unit) or self.source.remark or "not a number"
        return [self.what, shown, ", ".join(margins), verdict(margins.values())]


def figure(value: float, unit: str = "") -> str:
    """Three significant digits, without an exponent."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}{unit}"


def verdict(margins: Iterable[float]) -> str:
    """A target is met if no margin is negative. A missing figure never counts as met."""
    margins = list(margins)
    if any(margin < 0 for margin in margins):
        return "**no**"
    if any(math.isnan(margin) for margin in margins):
        return "not measured"
    return "yes" if margins else ""


def _speed(result: Result, rate_of: str = "") -> str:
    if math.isnan(result.seconds):
        return result.remark
    if rate_of:
        return figure(1 / result.seconds, f" {rate_of}/s")
    if result.seconds < 0.1:
        return figure(1000 * result.seconds, " ms")
    return figure(result.seconds, " s")


def print_table(title: str, method: str, rows: Iterable[TableRow]) -> bool:
    """Print each row as it finishes, and say whether all could be measured."""
    print(f"\n## {title}\n\n{method}\n", flush=True)
    succeeded = True
    try:
        for index, row in enumerate(rows):
            if index == 0:
                _print_cells(row.HEADER)
                print("|" + "---|" * len(row.HEADER))
            _print_cells(row.cells())
            succeeded &= not row.failed
    except Exception as error:  # later tables still run
        traceback.print_exc()
        print(f"\n**This table stopped early: {error!r}**", flush=True)
        return False
    return succeeded


def _print_cells(cells: Iterable[str]) -> None:
    print("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |", flush=True)
