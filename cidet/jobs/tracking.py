"""A job's W&B run or Lightning logger, which mirrors the run folder and never prompts."""

import hashlib
import inspect
import logging
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cidet.errors import InputError, did_you_mean
from cidet.jobs.results import Result
from cidet.runs.folder import RunFolder
from cidet.runs.identity import flattened, mixes_in_own_audio
from cidet.runtime.caches import give_wandb_folders
from cidet.runtime.extras import import_extra
from cidet.settings import check_choice, check_number

if TYPE_CHECKING:
    from cidet.report import Report

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT_S = 20
_UPLOAD_TIMEOUT_S = 120
_PUBLIC_AUDIO_CLIPS = 4
_OWN_OPTIONS = ("mode", "audio_clips", "share_own_data")
_WANDB_OPTIONS = ("project", "entity", "group", "name", "tags", "notes", "job_type")
_WITHHELD = "(withheld)"
_ABSOLUTE_PATH = re.compile(r"(^|[\s=(\['\"])(/|[A-Za-z]:\\)\S")
_FREE_TEXT = ("notes", "notice", "cautions")  # these may name files and speakers
# By itself W&B would add the command line, the folder, the host, the user and the git remote.
_NO_METADATA: dict[str, Any] = {"x_disable_meta": True, "host": "", "save_code": False}
_NO_METADATA |= dict.fromkeys(["program", "program_abspath", "program_relpath"], "cidet")
_NO_METADATA["disable_git"] = True


@dataclass(frozen=True)
class Tracker:
    run: Any  # None when logging is off
    audio_clips: int = 0
    is_private: bool = False  # the audio is the user's own, so only figures on groups may leave
    shares_paths: bool = False
    loggers: Sequence[Any] = ()  # Lightning's, instead of `run`; they get numbers only

    def without_private(self) -> "Tracker":
        """For whatever may show or name single clips."""
        return Tracker(None) if self.is_private else self

    def lightning_loggers(self) -> list[Any]:
        from pytorch_lightning.loggers import WandbLogger

        return [WandbLogger(experiment=self.run)] if self.run else list(self.loggers)

    def log_result(self, result: Result, folder: RunFolder) -> None:
        self.log_metrics(result.metrics)
        self.log_table("per_attack", result.breakdown)
        self.log_image("det", folder.det_plot)

    def log_metrics(self, metrics: dict[str, Any]) -> None:
        for logger in self.loggers:
            numbers = flattened(metrics, "result/").items()
            logger.log_metrics({key: each for key, each in numbers if isinstance(each, float)})
        if self.run is not None:
            shown = {k: v for k, v in metrics.items() if not (self.is_private and k in _FREE_TEXT)}
            self.run.summary.update(shown if self.shares_paths else _without_paths(shown))

    def log_table(self, key: str, table: pd.DataFrame) -> None:
        if self.run is not None:
            import wandb

            # W&B refuses a column that mixes text with missing numbers.
            plain = table.astype(object).where(table.notna(), None)
            plain = plain if self.shares_paths else plain.map(_without_paths).astype(object)
            logged = wandb.Table(dataframe=plain, allow_mixed_types=True)
            if not self.shares_paths:  # or it is also an artifact, which names a local folder
                logged.bind_to_run(self.run, key, self.run.step)
            self.run.log({key: logged})

    def log_image(self, key: str, path: Path) -> None:
        if self.run is not None:
            import wandb

            self.run.log({key: wandb.Image(str(path))})

    def log_page(self, key: str, page: str) -> None:
        if self.run is not None:
            import wandb

            self.run.log({key: wandb.Html(page, inject=False)})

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
    folder: RunFolder,
    name: str,
    settings: dict[str, Any],
    hardware: dict[str, Any] | None = None,
    is_main: bool = True,
    loggers: Sequence[Any] = (),
) -> Iterator[Tracker]:
    """Claim the folder and open its loggers. A job's other processes do neither.

    `loggers` are those that a Python caller has made.
    """
    if not is_main:
        yield Tracker(None)
        return
    _mode(settings)
    loggers = loggers or _lightning_loggers(settings["logger"], folder.path)
    with folder.claimed(settings, hardware) as run_id:
        opened = (
            _lent(loggers, settings) if loggers else _opened(folder.path, name, run_id, settings)
        )
        with opened as tracker:
            yield tracker


def _lightning_loggers(options: dict[str, Any], folder: Path) -> list[Any]:
    """`options` describe one, or several by name. Each writes in the run folder unless told."""
    if "_target_" not in options:
        named = [each for each in options.values() if isinstance(each, dict)]
        return [logger for each in named for logger in _lightning_loggers(each, folder)]
    from cidet.runtime.composition import built

    if options["_target_"].endswith("TensorBoardLogger"):
        import_extra("tensorboard", "tensorboard")
    make = built("the logger", options, _partial_=True)
    is_unset = "save_dir" in inspect.signature(make).parameters and not options.get("save_dir")
    return [make(save_dir=str(folder)) if is_unset else make()]


@contextmanager
def _lent(loggers: Sequence[Any], settings: dict[str, Any]) -> Iterator[Tracker]:
    for logger in loggers:
        logger.log_hyperparams(_without_paths(settings))
    status = "failed"
    try:
        yield Tracker(None, loggers=loggers)
        status = "success"
    finally:
        for logger in loggers:
            logger.finalize(status)


def log_summary(report: "Report", settings: dict[str, Any]) -> None:
    """One run in a sweep's group, with its report. Only `audio_clips` sends audio."""
    config = {"command": "summary", "logger": settings["logger"]}
    config["has_own_audio"] = report.has_own_audio
    group, page = settings["logger"].get("group"), report.page
    run_id = hashlib.sha256(f"{group} {page}".encode()).hexdigest()[:12]
    with _opened(page.parents[1], "summary", run_id, config) as tracker:
        for name, table in report.tables.items():
            own = tracker.without_private() if name in ("jobs", "cautions") else tracker
            own.log_table(f"report/{name}", table)
        tracker.without_private().log_page("report", report.page_without_audio())


def _without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_paths(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_paths, value))
    return _WITHHELD if isinstance(value, str) and _ABSOLUTE_PATH.search(value) else value


def _mode(settings: dict[str, Any]) -> str:
    options = settings["logger"]
    if "_target_" in options or not options or any(isinstance(v, dict) for v in options.values()):
        return "disabled"
    if "mode" not in options:
        raise InputError("A logger's settings need its class under _target_, as in logger=csv.")
    for key in options.keys() - {*_OWN_OPTIONS, *_WANDB_OPTIONS}:
        raise InputError(
            f"There is no logger.{key}.{did_you_mean(key, _OWN_OPTIONS + _WANDB_OPTIONS)}"
        )
    check_choice("logger.mode", options["mode"], ["auto", "online", "offline", "disabled"])
    if options.get("audio_clips", "auto") != "auto":
        check_number("logger.audio_clips", options["audio_clips"], 0, 100, whole=True)
    check_choice("logger.share_own_data", options.get("share_own_data", False), [True, False])
    return os.environ.get("WANDB_MODE", "auto") if options["mode"] == "auto" else options["mode"]


@contextmanager
def _opened(folder: Path, name: str, run_id: str, settings: dict[str, Any]) -> Iterator[Tracker]:
    """Closed whatever happens, or a sweep's next job would log into it."""
    if (mode := _mode(settings)) == "disabled":
        yield Tracker(None)
        return
    shares, clips = _shares(settings), settings["logger"].get("audio_clips", "auto")
    is_private = (
        settings.get("has_own_audio", True) or mixes_in_own_audio(settings)
    ) and not shares
    if clips == "auto":
        clips = 0 if is_private else _PUBLIC_AUDIO_CLIPS
    run, exit_code = _start_run(mode, folder, name, run_id, settings), 1
    try:
        yield Tracker(run, clips, is_private, shares)
        exit_code = 0
    finally:
        run.finish(exit_code)


def _shares(settings: dict[str, Any]) -> bool:
    return settings["logger"].get("share_own_data", False)


def _start_run(mode: str, folder: Path, name: str, run_id: str, settings: dict[str, Any]) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    give_wandb_folders(folder)
    import wandb

    options = settings["logger"]
    arguments = {
        "id": run_id,
        "resume": "allow",  # offline too, or a later part's upload overwrites the earlier curves
        "name": name,
        "job_type": settings["command"],
        **{key: options[key] for key in _WANDB_OPTIONS if key in options},
        "config": settings if _shares(settings) else _without_paths(settings),
        "dir": folder,
        "settings": wandb.Settings(
            console="off",
            init_timeout=_CONNECT_TIMEOUT_S,
            finish_timeout=_UPLOAD_TIMEOUT_S,
            **({} if _shares(settings) else _NO_METADATA),
        ),
    }
    reason = "as asked"
    if mode != "offline":
        try:
            reason = "since there is no login"
            if wandb.login(prompt=False, verify=False):
                run = wandb.init(mode="online", **arguments)
                log.info("W&B run: %s", run.url)
                return run
        except wandb.Error as error:
            reason = f"since it could not go online ({str(error).splitlines()[0]})"
            wandb.teardown()
    run = wandb.init(mode="offline", **arguments)
    parts = sorted(Path(run.settings.sync_dir).parent.glob(f"offline-run-*-{run_id}*"))
    upload = shlex.join(["wandb", "sync", *map(str, parts)])
    log.info("W&B is offline, %s. To upload later: %s", reason, upload)
    return run
