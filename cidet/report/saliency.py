"""The overview figures and checks of `cidet explain` jobs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cidet.report.runs import FINISHED, UNREADABLE, Run
from cidet.report.table import Block, Table, Text

CHECK_HEADER = [
    "View",
    "Maps averaged",
    "Largest completeness error",
    "Score drop, salient against random",
    "IoU with shuffled weights",
]

_OVERVIEWS = ("figure_e1", "through_implant", "deletion")


@dataclass(frozen=True, eq=False)
class StoredPlot:
    name: str
    title: str
    caption: str
    files: dict[str, bytes]

    def render(self) -> dict[str, bytes]:
        return self.files


def read_saliency(runs: Sequence[Run]) -> tuple[Table, list[StoredPlot]]:
    caption = (
        "Maps that fail the completeness bound or have no effect are not averaged. A map means "
        "something if deleting its most salient 30% lowers the score more than deleting random "
        "regions does, and if it overlaps the map of shuffled weights little beyond chance."
    )
    table, plots = Table("saliency", "Checks of the saliency maps", caption), []
    for run in runs:
        try:
            if run.state == FINISHED:
                plots += _add_finished(table, run)
                continue
        except (OSError, KeyError, TypeError, ValueError) as error:
            run.set_aside(UNREADABLE, str(error))
        table.records.append({"job": run.name, "status": run.state})
        problem = Text("", problem=f"{run.state}: {run.message}".removesuffix(": "))
        table.blocks.append(Block(run.name, ["Status"], [[problem]]))
    return table, plots


def check_texts(view: Mapping[str, Any]) -> list[Text]:
    """One view of an explain job's metrics.json, under CHECK_HEADER."""
    left_out = {"incomplete": view["n_incomplete"], "without effect": view["n_no_effect"]}
    count = Text(
        f"{view['n_passed']} of {view['n_passed'] + sum(left_out.values())}",
        problem=", ".join(f"{n} {why}" for why, n in left_out.items() if n),
    )
    error = drops = overlap = Text("not measured")
    if view["max_completeness_error"] is not None:
        error = Text(f"{view['max_completeness_error']:.1%}", f"bound {view['error_bound']:.0%}")
    if view["advantage"] is not None:
        spread = "" if view["advantage_se"] is None else f" ± {view['advantage_se']:.2g} (SE)"
        drops = Text(
            f"{view['salient_drop']:.3g} against {view['random_drop']:.3g}",
            f"difference {view['advantage']:.3g}{spread}",
            problem="not clearly above random"
            * (view["advantage"] <= 2 * (view["advantage_se"] or 0)),
        )
    if view["randomised_iou"] is not None:
        detail = f"chance {view['chance_iou']:.2f}, n = {view['n_randomised']}"
        overlap = Text(f"{view['randomised_iou']:.2f}", detail)
    return [Text(view["title"], view["method"]), count, error, drops, overlap]


def _add_finished(table: Table, run: Run) -> list[StoredPlot]:
    metrics = run.metrics
    name = f"{run.name}: {metrics['title']}".removeprefix(".: ")
    plots = [
        _stored(run.folder.path / "figures", stem, name, metrics["figures"][stem])
        for stem in _OVERVIEWS
        if stem in metrics["figures"]
    ]
    views = metrics["views"]
    table.blocks.append(Block(name, CHECK_HEADER, [check_texts(each) for each in views.values()]))
    table.records += [
        {"job": run.name, "status": run.state, "view": view, **views[view]} for view in views
    ]
    for note in metrics["notes"]:
        table.note(f"{run.name}: {note}".removeprefix(".: "))
    return plots


def _stored(folder: Path, stem: str, job: str, texts: Mapping[str, str]) -> StoredPlot:
    files = {suffix: (folder / f"{stem}.{suffix}").read_bytes() for suffix in ("png", "pdf")}
    return StoredPlot(f"saliency_{stem}", texts["title"], f"{job}. {texts['caption']}", files)
