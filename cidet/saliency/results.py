"""Turning a job's maps into its arrays, tables, figures and metrics."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cidet.files import atomic_path
from cidet.report.plot import Plot
from cidet.saliency.explanation import INCOMPLETE, NO_EFFECT, PASSED
from cidet.saliency.plane import HOP_S
from cidet.saliency.summary import Summary
from cidet.saliency.views import View

REPORTED_DELETED_SHARE = 0.3


def save_plot(plot: Plot, folder: Path, stem: str, formats: Sequence[str] = ("png", "pdf")) -> Path:
    """Gives the PNG file."""
    for suffix, content in plot.render(formats).items():
        with atomic_path(folder / f"{stem}.{suffix}") as scratch:
            scratch.write_bytes(content)
    return folder / f"{stem}.png"


def save_mean_masks(summary: Summary, path: Path) -> None:
    arrays = {"frequencies_hz": summary.centres_hz, "hop_s": np.array(HOP_S)}
    for (group, view), mean in summary.means.items():
        arrays[f"{view}/{group}/mean"] = mean.values.astype(np.float32)
        arrays[f"{view}/{group}/clips"] = mean.clip_counts
    with atomic_path(path) as scratch:
        np.savez_compressed(scratch, allow_pickle=False, **arrays)


def view_metrics(view: View, tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """How many of a view's maps passed, and how they fared in the checks. None where unmeasured."""
    clips = tables["clips"][tables["clips"]["view"] == view.name]
    states, method = clips["status"].value_counts(), view.method
    overlaps = clips.reindex(columns=["randomised_iou", "chance_iou"]).dropna()
    figures = {
        "max_completeness_error": clips["completeness_error"][clips["status"] == PASSED].max(),
        **overlaps.mean().to_dict(),
        **dict.fromkeys(["salient_drop", "random_drop", "advantage", "advantage_se"], np.nan),
    }
    if "deletion" in tables:
        rows = tables["deletion"].set_index(["view", "deleted_share"])
        row = rows.reindex([(view.name, REPORTED_DELETED_SHARE)]).iloc[0]
        figures |= {key: row[key] for key in figures if key in row}
    uses_gradients = method.uses_gradients(view.detector.is_differentiable)
    return {
        "title": view.title,
        "method": "gradients" if uses_gradients else "occlusion",
        "error_bound": method.max_error if uses_gradients else None,
        "n_passed": int(states.get(PASSED, 0)),
        "n_incomplete": int(states.get(INCOMPLETE, 0)),
        "n_no_effect": int(states.get(NO_EFFECT, 0)),
        "n_randomised": len(overlaps),
        "deleted_share": REPORTED_DELETED_SHARE,
        **{key: None if pd.isna(value) else float(value) for key, value in figures.items()},
    }


def cautions(clips: pd.DataFrame) -> list[str]:
    is_incomplete = clips["status"] == INCOMPLETE
    is_weak = (clips["status"] == PASSED) & (clips["score"] <= clips["baseline_score"])
    is_cut = clips["explained_s"] < clips["duration_s"]
    kinds = [
        (is_incomplete, "are incomplete, and left out of every mean. Try method=occlusion"),
        (is_weak, "say little: their clips favour the target no more than the flat baseline does"),
        (is_cut, "cover only the detector's window of a longer clip"),
    ]
    return [f"{maps.sum()} of {len(maps)} maps {what}." for maps, what in kinds if maps.any()]
