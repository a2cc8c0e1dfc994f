"""One W&B run per job. It mirrors the run folder, and never prompts or waits for long."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cidet.cli.results import Result
from cidet.run_folder import RunFolder
from cidet.settings import check_choice, check_number

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT_S = 20
_UPLOAD_TIMEOUT_S = 120


@dataclass(frozen=True)
class Tracker:
    run: Any  # None when logging is off
    audio_clips: int = 0

    def lightning_logger(self) -> Any:
        from pytorch_lightning.loggers import WandbLogger

        return self.run and WandbLogger(experiment=self.run)

    def log_result(self, result: Result, folder: RunFolder) -> None:
        self.log_metrics(result.metrics)
        self.log_table("per_attack", result.breakdown)
        self.log_image("det", folder.det_plot)

    def log_metrics(self, metrics: dict[str, Any]) -> None:
        if self.run is not None:
            self.run.summary.update(metrics)

    def log_table(self, key: str, table: pd.DataFrame) -> None:
        if self.run is not None:
            import wandb

            # W&B refuses a column that mixes text with missing numbers.
            plain = table.astype(object).where(table.notna(), None)
            self.run.log({key: wandb.Table(dataframe=plain, allow_mixed_types=True)})

    def log_image(self, key: str, path: Path) -> None:
        if self.run is not None:
            import wandb

            self.run.log({key: wandb.Image(str(path))})

    def log_page(self, key: str, path: Path) -> None:
        if self.run is not None:
            import wandb

            self.run.log({key: wandb.Html(path.read_text(encoding="utf-8"), inject=False)})

    def log_audio(self, key: str, clips: dict[str, np.ndarray], sample_rate: int) -> None:
        """`clips` maps captions to samples."""
        if self.run is None or not clips:
            return
        import wandb

        # W&B writes 16-bit files, which would clip.
        quieter = {name: clip / max(1, np.abs(clip).max()) for name, clip in clips.items()}
        self.run.log(
            {key: [wandb.Audio(clip, sample_rate, name) for name, clip in quieter.items()]}
        )


@contextmanager
def tracked(
    folder: RunFolder, name: str, settings: dict[str, Any], is_main: bool = True
) -> Iterator[Tracker]:
    """Claim the folder and open its W&B run. A job's other processes do neither."""
    if not is_main:
        yield Tracker(None)
        return
    _mode(settings)
    with (
        folder.claimed(settings) as run_id,
        _opened(folder.path, name, run_id, settings) as tracker,
    ):
        yield tracker


def log_summary(tables: dict[str, pd.DataFrame], page: Path, settings: dict[str, Any]) -> None:
    """One run in a sweep's group, with its report."""
    config = {"command": "summary", "logger": settings["logger"]}
    group = settings["logger"].get("group")
    run_id = hashlib.sha256(f"{group} {page}".encode()).hexdigest()[:12]
    with _opened(page.parents[1], "summary", run_id, config) as tracker:
        for name, table in tables.items():
            tracker.log_table(f"report/{name}", table)
        tracker.log_page("report", page)


def _mode(settings: dict[str, Any]) -> str:
    options = settings["logger"]
    check_choice("logger.mode", options["mode"], ["auto", "online", "offline", "disabled"])
    check_number("logger.audio_clips", options.get("audio_clips", 0), 0, 100, whole=True)
    return os.environ.get("WANDB_MODE", "auto") if options["mode"] == "auto" else options["mode"]


@contextmanager
def _opened(folder: Path, name: str, run_id: str, settings: dict[str, Any]) -> Iterator[Tracker]:
    """Closed whatever happens, or a sweep's next job would log into it."""
    if (mode := _mode(settings)) == "disabled":
        yield Tracker(None)
        return
    run, exit_code = _start_run(mode, folder, name, run_id, settings), 1
    try:
        yield Tracker(run, settings["logger"]["audio_clips"])
        exit_code = 0
    finally:
        run.finish(exit_code)


def _start_run(mode: str, folder: Path, name: str, run_id: str, settings: dict[str, Any]) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    options = settings["logger"]
    arguments = {
        **{key: options[key] for key in ("project", "entity", "group")},
        "id": run_id,
        "name": name,
        "job_type": settings["command"],
        "config": settings,
        "dir": folder,
        "settings": wandb.Settings(
            console="off", init_timeout=_CONNECT_TIMEOUT_S, finish_timeout=_UPLOAD_TIMEOUT_S
        ),
    }
    reason = "as asked"
    if mode != "offline":
        try:
            reason = "since there is no login"
            if wandb.login(prompt=False, verify=False):
                run = wandb.init(mode="online", resume="allow", **arguments)
                log.info("W&B run: %s", run.url)
                return run
        except wandb.Error as error:
            reason = f"since it could not go online ({str(error).splitlines()[0]})"
            wandb.teardown()
    run = wandb.init(mode="offline", **arguments)
    log.info("W&B is offline, %s. To upload later: wandb sync '%s'", reason, run.settings.sync_dir)
    return run
