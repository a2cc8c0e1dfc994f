"""Detection error trade-off (DET) axes, and the figure of a score table."""

from itertools import cycle
from pathlib import Path
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cidet.io.files import atomic_path
from cidet.io.palette import LINE_COLOURS
from cidet.scoring.metrics import shown_eer, spelt_eer
from cidet.scoring.operating_points import OperatingPoints
from cidet.scoring.score_table import finite_scores, spoof_groups, spoof_rows

if TYPE_CHECKING:  # Matplotlib is slow to import, and a command may leave that to its helper.
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

_FAMILY_STYLES = list(zip(LINE_COLOURS, ["--", "-.", ":", "--"], strict=False))
_FAMILY_NAMES = {"tts": "TTS", "vc": "VC", "tts_vc": "TTS and VC"}
_TICKS_PERCENT = (0.02, 0.1, 0.5, 2, 5, 10, 20, 40, 60, 80, 90, 95, 98, 99.5, 99.9)
_DEVIATES = np.linspace(-6, 6, 2401)
_RATES = np.vectorize(NormalDist().cdf)(_DEVIATES)


class DetAxes:
    """Normal-deviate axes from `lowest` to `highest`, labelled in percent.

    Rates of 0 and 1 lie at infinity, so rates beyond `lowest` of either end are drawn there.
    A small panel shows every second tick, and may leave their labels to its neighbours.
    """

    def __init__(
        self,
        axes: "Axes",
        lowest: float = 0.005,
        highest: float = 0.85,
        *,
        is_small: bool = False,
        labelled: str = "xy",
        lowest_label: str | None = None,
    ) -> None:
        from matplotlib.collections import LineCollection
        from matplotlib.ticker import NullLocator

        self.axes, self._lowest = axes, lowest
        shown = [percent for percent in _TICKS_PERCENT if 1.8 * lowest < percent / 100 < highest]
        shown = shown[is_small :: 1 + is_small]
        ticks = self._clipped_deviates(np.array([0, *shown]) / 100)
        labels = [lowest_label or f"≤{100 * lowest:.2g}", *(f"{percent:g}" for percent in shown)]
        for name, axis in {"x": axes.xaxis, "y": axes.yaxis}.items():
            if name in labelled:
                axis.set_ticks(ticks, labels, fontsize=8)
            else:
                axis.set_major_locator(NullLocator())

        # One collection draws far faster than the grid lines of ticks.
        low, high = _deviates(lowest) - 0.08, _deviates(highest) + 0.08
        grid = np.array([[(tick, low), (tick, high)] for tick in ticks])
        lines = [*grid, *grid[..., ::-1], [(low, low), (high, high)]]
        colours = ["0.92"] * 2 * len(grid) + ["0.75"]
        axes.add_collection(LineCollection(lines, colors=colours, lw=0.8, zorder=1), autolim=False)
        axes.set(xlim=(low, high), ylim=(low, high))

    def plot(
        self, p_false_accept: ArrayLike, p_miss: ArrayLike, clipped: bool = True, **style: Any
    ) -> "Line2D":
        """A curve that is not `clipped` leaves the frame instead of running along it."""
        deviate = self._clipped_deviates if clipped else _deviates
        return self.axes.plot(deviate(p_false_accept), deviate(p_miss), **style)[0]

    def _clipped_deviates(self, rates: ArrayLike) -> np.ndarray:
        return _deviates(np.clip(rates, self._lowest, 1 - self._lowest))


def _deviates(rates: ArrayLike) -> np.ndarray:
    """From a table, as importing SciPy's ndtri would add a tenth to the time of a small job."""
    return np.interp(np.asarray(rates, np.float64), _RATES, _DEVIATES, left=-np.inf, right=np.inf)


def save_det_plot(table: pd.DataFrame, path: Path, title: str) -> None:
    """Save the figure atomically, in the format that the suffix of `path` names."""
    with atomic_path(path) as scratch:
        det_figure(table, title).savefig(scratch, dpi=150)


def det_figure(table: pd.DataFrame, title: str) -> "Figure":
    """DET curves on normal-deviate axes, pooled and per family, with a dot at each EER."""
    from matplotlib.figure import Figure

    scores, spoof = finite_scores(table), spoof_rows(table)
    pooled = OperatingPoints(scores[~spoof], scores[spoof])
    curves = [("All spoofs", pooled, ("black", "-"))]
    families = spoof_groups(table, spoof, "family")
    for (family, rows), style in zip(families.items(), cycle(_FAMILY_STYLES)):
        points = OperatingPoints(pooled.bonafide, scores[rows])
        curves.append((_FAMILY_NAMES.get(family, family), points, style))

    # The frame lies beyond any rate but 0 that these trials can give (down to 0.005%).
    lowest = float(np.clip(0.5 / max(len(pooled.bonafide), len(pooled.spoof)), 5e-5, 0.01))
    worst_eer = max(points.tie_aware.eer() for _, points, _ in curves)
    highest = 0.85 if worst_eer < 0.4 else 1 - lowest

    figure = Figure(figsize=(6, 6.8), layout="constrained")
    axes = figure.subplots()
    det = DetAxes(axes, lowest, highest, lowest_label="0")
    for name, points, (colour, dashes) in curves:
        curve = points.tie_aware
        eers = points.official.eer(), curve.eer()
        eer, label = shown_eer(*eers)[0], f"{name}: {spelt_eer(*eers)}"
        det.plot(curve.p_false_accept, curve.p_miss, color=colour, ls=dashes, lw=1.8, label=label)
        det.plot(eer, eer, color=colour, marker="o", markersize=5)

    axes.set(xlabel="Spoofs accepted (%)", ylabel="Bona fide rejected (%)")
    axes.set_title(title.replace("$", r"\$"), wrap=True)
    counts = f"{len(pooled.bonafide):,} bona fide and {len(pooled.spoof):,} spoof trials"
    figure.legend(loc="outside lower center", ncols=2, title=counts, frameon=False)
    return figure
