"""The folder that holds one job's settings and results."""

import json
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from cidet import __version__
from cidet.errors import InputError
from cidet.files import remove_partial_files, write_text
from cidet.versioned import read_versioned

FORMAT_VERSION = 1

# These say where and how fast a job runs. Changing them does not make it another job.
OPERATIONAL_SETTINGS = (
    "output_dir",
    "swept",
    "report",
    "deviations",
    "test_simulators",
    "test_datasets",
    "weights_file",  # its digest counts instead
    "compare_file",  # likewise
    "logger",
    "detector.cache_folder",
    "detector.use_cache",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.loader_workers",
    "trainer.checkpoint_minutes",
)
_LOCK = ".lock"
_BOOKKEEPING = ("format_version", "cidet_version", "run_id")


class FolderTakenError(InputError):
    """The folder belongs to another job."""


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def best_checkpoint(self) -> Path:
        return self.path / "best.ckpt"

    @property
    def last_checkpoint(self) -> Path:
        return self.path / "last.ckpt"

    @property
    def history(self) -> Path:
        return self.path / "history.csv"

    @property
    def scores(self) -> Path:
        return self.path / "scores.csv"

    @property
    def breakdown(self) -> Path:
        return self.path / "per_attack.csv"

    @property
    def det_plot(self) -> Path:
        return self.path / "det.png"

    @property
    def saliency_maps(self) -> Path:
        return self.path / "maps"

    @property
    def metrics(self) -> Path:
        """Written last, so a folder that has it is finished."""
        return self.path / "metrics.json"

    @property
    def error(self) -> Path:
        return self.path / "job_error.txt"

    def evaluation(self, corpus: str, split: str, simulator: str) -> "RunFolder":
        return RunFolder(self.path / "eval" / corpus / split / simulator)

    def read_config(self) -> dict[str, Any]:
        return read_versioned(self.config, FORMAT_VERSION, yaml.safe_load)

    def read_metrics(self) -> dict[str, Any]:
        return read_versioned(self.metrics, FORMAT_VERSION)

    def write_metrics(self, metrics: Mapping[str, Any]) -> None:
        versioned = {"format_version": FORMAT_VERSION, **metrics}
        write_text(self.metrics, json.dumps(versioned, indent=2, allow_nan=False) + "\n")

    def is_finished(self, settings: Mapping[str, Any]) -> bool:
        """Whether this very job has finished here. Another job's work is refused."""
        results = [self.best_checkpoint, self.last_checkpoint, self.history, self.saliency_maps]
        results += [self.scores, self.breakdown, self.det_plot, self.metrics]
        present = [path for path in results if path.exists()]
        if present and not self.config.exists():
            raise FolderTakenError(f"{present[0]} would be overwritten. Choose another output_dir.")
        stored = self.read_config() if self.config.exists() else {}
        if present and (changes := _differences(stored, settings)):
            raise FolderTakenError(
                f"{self.path} holds a run with other settings: {'; '.join(changes[:4])}. "
                "Choose another output_dir, or delete that folder."
            )
        return self.metrics.exists()

    def holds(self, settings: Mapping[str, Any]) -> bool:
        """As `is_finished`, but another job's work is merely not this one's."""
        is_whole = self.metrics.exists() and self.config.exists()
        return is_whole and not _differences(self.read_config(), settings)

    @contextmanager
    def noting_failure(self, even_if_empty: bool) -> Iterator[None]:
        """Leave the cause in `error`, for a sweep's watcher and its report."""
        try:
            yield
        except FolderTakenError:
            raise
        except Exception as error:
            if even_if_empty or ((self.path / _LOCK).exists() and not self.metrics.exists()):
                with suppress(OSError):  # the cause may be a full disk
                    write_text(self.error, f"{str(error) or type(error).__name__}\n")
            raise
        self.error.unlink(missing_ok=True)

    @contextmanager
    def claimed(self, settings: Mapping[str, Any]) -> Iterator[str]:
        """Keep other jobs out and record the settings. Yields an id that survives resuming."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise FolderTakenError(f"Another job is running in {self.path}.") from None
        with lock:
            if self.is_finished(settings):
                raise FolderTakenError(f"Another job has just finished in {self.path}.")
            remove_partial_files(self.path)
            self.error.unlink(missing_ok=True)
            resumes = self.last_checkpoint.exists() or self.saliency_maps.exists()
            run_id = self.read_config()["run_id"] if resumes else uuid.uuid4().hex[:12]
            config = dict(zip(_BOOKKEEPING, (FORMAT_VERSION, __version__, run_id), strict=True))
            text = yaml.safe_dump(config | dict(settings), sort_keys=False, allow_unicode=True)
            write_text(self.config, text)
            yield run_id


@dataclass(frozen=True)
class SweepFolder:
    """Holds a run folder for each job, and the list of those that were planned."""

    path: Path

    @property
    def plan(self) -> Path:
        return self.path / "sweep.json"

    def read_plan(self) -> dict[str, Any] | None:
        return read_versioned(self.plan, FORMAT_VERSION) if self.plan.exists() else None

    def extend_plan(self, jobs: list[dict[str, Any]], deviations: list[str]) -> None:
        """A grid may be run in parts, so earlier jobs stay listed."""
        earlier = self.read_plan() or {"jobs": [], "deviations": []}
        plan = {
            "format_version": FORMAT_VERSION,
            "jobs": list({job["folder"]: job for job in [*earlier["jobs"], *jobs]}.values()),
            "deviations": deviations or earlier["deviations"],
        }
        write_text(self.plan, json.dumps(plan, indent=2) + "\n")


def is_under(key: str, groups: tuple[str, ...]) -> bool:
    """Whether a dotted setting is one of `groups` or lies inside one."""
    return any(re.match(rf"{re.escape(group)}($|[./])", key) for group in groups)


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_group = isinstance(value, Mapping)
        flat |= flattened(value, f"{prefix}{key}.") if is_group else {f"{prefix}{key}": value}
    return flat


def _differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    old, new = flattened(stored), flattened(wanted)
    return [
        f"{key} is {old.get(key)} there and {new.get(key)} here"
        for key in old | new
        if old.get(key) != new.get(key) and not is_under(key, OPERATIONAL_SETTINGS + _BOOKKEEPING)
    ]
