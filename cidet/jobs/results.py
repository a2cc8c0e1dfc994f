"""A score table with its metrics: written to a run folder, and read from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

from cidet.errors import InputError
from cidet.io.spreadsheets import without_guards, write_csv
from cidet.runs.folder import RunFolder
from cidet.runtime.cautions import caution_once
from cidet.runtime.imports import meanwhile
from cidet.scoring import (
    Calibration,
    compute_metrics,
    eer_breakdown,
    read_score_table,
    write_score_table,
)
from cidet.scoring.det_plot import save_det_plot
from cidet.scoring.metrics import STANDARD_CONDITIONS
from cidet.scoring.score_table import JOINT, JOINT_CAUTION, JOINT_MARK


@dataclass(frozen=True, eq=False)
class Result:
    table: pd.DataFrame
    metrics: dict[str, Any]

    @classmethod
    def measure(
        cls,
        table: pd.DataFrame,
        about: dict[str, Any],
        calibration: Calibration | None = None,
        asv_scores: pd.DataFrame | None = None,
        notes: Sequence[str | None] = (),
        conditions: Sequence[str] = STANDARD_CONDITIONS,
        are_ratios: bool = True,
    ) -> "Result":
        """`about` says what was scored; it has at least a `title`."""
        metrics = compute_metrics(table, calibration, asv_scores, conditions, are_ratios)
        metrics["notes"] += [note for note in notes if note]
        if JOINT in table:
            caution_once([JOINT_CAUTION])
            about = about | {JOINT: True, "title": f"{about['title']} ({JOINT_MARK})"}
        return cls(table, about | metrics)

    @cached_property
    def breakdown(self) -> pd.DataFrame:
        return eer_breakdown(self.table, self.metrics)

    def write(self, folder: RunFolder) -> None:
        plotted = self.table.filter(["label", "family", "score"])
        with meanwhile(partial(save_det_plot, plotted, folder.det_plot, self.metrics["title"])):
            write_score_table(folder.scores, self.table)
            write_csv(folder.breakdown, self.breakdown)
        folder.write_metrics(self.metrics)


class Run:
    """A finished training or evaluation, read from its folder."""

    def __init__(self, path: str | Path, was_finished: bool = False) -> None:
        self.path = Path(path).expanduser()
        self.was_finished = was_finished  # before the job that returns it began
        self._folder = RunFolder(self.path.resolve())
        if not self._folder.metrics.is_file():
            raise InputError(f"{path} holds no finished run.")

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def best_checkpoint(self) -> Path:
        """The weights that dev chose, for `cidet.load`."""
        if not self._folder.best_checkpoint.exists():
            raise InputError(f"{self.path} is an evaluation, so it has no checkpoint.")
        return self._folder.best_checkpoint

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """All of `metrics.json`, such as `eer`, `dev_eer`, `notes` and `cautions`."""
        return self._folder.read_metrics()

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All of `config.yaml`."""
        return self._folder.read_config()

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each trial, with its label and score."""
        return read_score_table(self._folder.scores)

    @cached_property
    def per_attack(self) -> pd.DataFrame:
        """The EER of all attacks pooled, and of each family, attack and condition."""
        texts = dict.fromkeys(["group", "name", "family", "method"], str)
        exact = dict.fromkeys(["eer", "tie_aware_eer"], float)  # pandas may round the last digit
        return without_guards(pd.read_csv(self._folder.breakdown, converters=texts | exact))

    @cached_property
    def history(self) -> pd.DataFrame:
        """The training loss and dev EER of each epoch. It is empty where there were none."""
        if not self._folder.history.exists():
            return pd.DataFrame(columns=["epoch", "train_loss", "dev_eer"])
        return pd.read_csv(self._folder.history, dtype=str).astype(float).astype({"epoch": int})
