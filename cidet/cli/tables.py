"""Results as they are shown on a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from cidet.jobs.results import Run
from cidet.scoring import shown_eer
from cidet.scoring.metrics import spelt_eer
from cidet.scoring.score_table import JOINT, JOINT_MARK

ALREADY_FINISHED = "This job had already finished there. Delete the folder to run it again."

_MAX_SHOWN_ROWS = 40  # of one group; per_attack.csv has them all
_COMPARED = {"dev_eer": "Dev EER %", "eer": "{split}EER %", "min_dcf": "minDCF"}
_POOLED_METRICS = {
    "min_tdcf_2019": "min t-DCF, 2019 form",
    "min_tdcf_2021": "min t-DCF, 2021 form",
    "min_dcf": "minDCF",
    "act_dcf": "actDCF",
    "cllr": "Cllr (bits)",
    "precision": "Precision (spoof)",
    "recall": "Recall (spoof)",
    "false_positive_rate": "False-positive rate",
    "accuracy": "Accuracy",
}


def show(*parts: Any) -> None:
    """Users' text is never read as markup."""
    Console(markup=False, highlight=False, emoji=False).print(*parts)


def show_run(run: Run) -> None:
    metrics = run.metrics
    for name in metrics.get("detector_tables", []):
        own = pd.read_csv(run.path / name).to_string(index=False, float_format="{:.4g}".format)
        print(f"\n{name}\n{own}")
    print(f"\n{metrics['title']}")
    pooled = Table(box=None, show_header=False, padding=(0, 2))
    for key, label in _POOLED_METRICS.items():
        pooled.add_row(label, "none" if metrics[key] is None else f"{metrics[key]:.4f}")
    show(_eer_table(run.per_attack), pooled, "")
    print(*(f"Note: {note}" for note in metrics["notes"]), f"Results: {run.path}", sep="\n")
    if run.was_finished:
        print(ALREADY_FINISHED)
    place = f" on {metrics['corpus']} {metrics['split']}" if "corpus" in metrics else ""
    dev = (
        f"; dev, which chose the weights, gave {metrics['dev_eer']:.2%}"
        if "dev_eer" in metrics
        else ""
    )
    shortened = " This run was shortened, and is no result." * bool(metrics.get("shortened_by"))
    joint = f" This detector was {JOINT_MARK}." * (JOINT in metrics)
    print(f"{spelt_eer(metrics['eer'], metrics['tie_aware_eer'])}{place}{dev}.{shortened}{joint}")


def show_comparison(jobs: Mapping[str, Mapping[str, Any]], columns: Sequence[str]) -> None:
    """A row for each job's metrics. `columns` are keys of `_COMPARED`."""
    columns = [key for key in columns if any(each.get(key) is not None for each in jobs.values())]
    splits = {each.get("split") for each in jobs.values()}
    split = f"{only.capitalize()} " if len(splits) == 1 and (only := splits.pop()) else ""
    headings = {key: _COMPARED[key].format(split=split) for key in columns}
    table = pd.DataFrame(
        {headings[key]: [_figure(each, key) for each in jobs.values()] for key in columns},
        index=[
            name
            + " (shortened)" * bool(each.get("shortened_by"))
            + f" ({JOINT_MARK})" * (JOINT in each)
            for name, each in jobs.items()
        ],
    )
    if columns:
        print(f"\n{table.to_string()}" + "\n* tie-aware EER" * ("*" in table.to_csv(index=False)))


def _figure(metrics: Mapping[str, Any], key: str) -> str:
    if (value := metrics.get(key)) is None:
        return "-"
    value, is_marked = (
        shown_eer(value, metrics["tie_aware_eer"]) if key == "eer" else (value, False)
    )
    return f"{100 * value:.2f}{'*' * is_marked}" if key.endswith("eer") else f"{value:.4f}"


def _eer_table(breakdown: pd.DataFrame) -> Table:
    table = Table("", "", "Family", "Method", box=box.SIMPLE_HEAD, collapse_padding=True)
    for heading in ("Bona fide", "Spoof", "EER %"):
        table.add_column(heading, justify="right", no_wrap=True)
    groups = dict(list(breakdown.groupby("group", sort=False)))
    pooled, captions = groups.pop("pooled"), []
    for group, rows in [*sorted(groups.items(), key=lambda g: g[0] != "attack"), ("", pooled)]:
        if len(rows) > _MAX_SHOWN_ROWS:
            captions.append(f"{len(rows)} rows per {group} are in per_attack.csv")
            continue
        for position, row in enumerate(rows.itertuples()):
            eer, is_marked = shown_eer(row.eer, row.tie_aware_eer)
            captions += ["* tie-aware EER"] * is_marked
            details = (row.family, row.method) if group == "attack" else ("-", "-")
            table.add_row(
                "" if position else group or "all",
                row.name if group else "",
                *("" if detail == "-" else detail for detail in details),
                *(f"{count:,}" for count in (row.n_bonafide, row.n_spoof)),
                f"{100 * eer:.2f}{'*' if is_marked else ' '}",
                style=None if group else "bold",
            )
        table.add_section()
    table.caption = "; ".join(dict.fromkeys(captions))
    return table
