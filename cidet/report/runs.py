"""Finding the run folders under a folder, and the state that each is in."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cidet.errors import InputError
from cidet.report.names import CLEAN, SimulatorLabel
from cidet.runs.folder import RunFolder, SweepFolder
from cidet.runs.identity import flattened
from cidet.scoring.score_table import JOINT, JOINT_CAUTION

FINISHED, FAILED, UNFINISHED, MISSING = "finished", "failed", "unfinished", "missing"
UNREADABLE, LEFT_OUT = "unreadable", "left out"

_MAX_MESSAGE_LENGTH = 600
_PLANNED = {"folder": str, "detector": str, "simulator": str, "seed": int}


@dataclass(eq=False)
class FoundRun:
    name: str  # its path under the folder of runs
    folder: RunFolder
    planned: Mapping[str, Any] | None
    state: str = MISSING
    message: str = ""
    config: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)  # of inputs in which runs differ

    @property
    def simulator(self) -> SimulatorLabel:
        """That of its test, under the label that the job itself gave it."""
        label = self.metrics.get("test_simulator") or self.config.get("simulator_label")
        return SimulatorLabel.of_settings(self.config["simulator"], label)

    @property
    def channel(self) -> str:
        """The label of that of its test."""
        return str((self.config or self.planned or {}).get("channel_label", CLEAN))

    @property
    def preprocessor(self) -> str:
        """Likewise."""
        return str((self.config or self.planned or {}).get("preprocessor_label", CLEAN))

    @property
    def has_own_audio(self) -> bool:
        corpus = self.config.get("dataset", {}).get("name")
        return self.config.get("has_own_audio", corpus in ("custom", None))

    @property
    def is_training(self) -> bool:
        return self.config["command"] == "train" if self.config else self.planned is not None

    @property
    def deviations(self) -> list[str]:
        """From the paper. Only the paper's experiment lists any, and that is how it is known."""
        listed = self.config.get("deviations")
        return list(map(str, listed)) if isinstance(listed, list) else []

    @property
    def is_explaining(self) -> bool:
        return self.config.get("command") == "explain"

    def set_aside(self, state: str, message: str) -> None:
        self.state, self.message = state, message


def read_plan(root: Path) -> tuple[list[dict[str, Any]], list[str]]:
    """The jobs that a sweep planned, and its deviations from the paper; none without a sweep."""
    sweep = SweepFolder(root)
    plan = sweep.read_plan() or {"jobs": [], "deviations": []}
    try:
        jobs = [
            job | {key: kind(job[key]) for key, kind in _PLANNED.items()} for job in plan["jobs"]
        ]
        return jobs, list(map(str, plan["deviations"]))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{sweep.plan} is damaged, or was not written by cidet.") from error


def find_runs(root: Path, planned_jobs: Sequence[Mapping[str, Any]]) -> list[FoundRun]:
    """Every train, evaluate and explain job, parents first. A damaged one hides no other."""
    planned = {root / job["folder"]: job for job in planned_jobs}
    paths = sorted({*planned, *_run_paths(root)})
    runs = (
        _read(FoundRun(p.relative_to(root).as_posix(), RunFolder(p), planned.get(p))) for p in paths
    )
    return [run for run in runs if run is not None]


def _run_paths(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be searched for runs: {error.strerror}.")

    seen = set()
    for name, children, _ in os.walk(root, onerror=refuse, followlinks=True):
        path, folder = Path(name), RunFolder(Path(name))
        if path.resolve() in seen:
            children.clear()
            continue
        seen.add(path.resolve())
        children[:] = sorted(each for each in children if each != "wandb" and each[0] != ".")
        if any(file.exists() for file in (folder.config, folder.metrics, folder.error)):
            yield path


def _read(run: FoundRun) -> FoundRun | None:
    """None for another command's folder, or another program's."""
    folder = run.folder
    try:
        if folder.error.exists():
            message = folder.error.read_text(encoding="utf-8", errors="replace").strip()
            # The end of a traceback says what went wrong.
            cut = "… " * (len(message) > _MAX_MESSAGE_LENGTH)
            run.set_aside(FAILED, cut + message[-_MAX_MESSAGE_LENGTH:])
        if folder.config.exists() or folder.metrics.exists():
            config = folder.read_config()
            if config.get("command") not in ("train", "evaluate", "explain"):
                return None
            run.config = _checked(config, folder.config)
        if folder.metrics.exists():
            run.metrics, run.state = folder.read_metrics(), FINISHED
            if limits := run.metrics.get("shortened_by"):
                run.set_aside(LEFT_OUT, f"Training was shortened by {' and '.join(limits)}.")
            elif JOINT in run.metrics:
                run.set_aside(LEFT_OUT, JOINT_CAUTION)
        elif run.state != FAILED and folder.path.exists():
            run.state = UNFINISHED
    except (InputError, OSError) as error:
        has_work = any(file.exists() for file in (folder.scores, folder.metrics, folder.history))
        if run.state != FAILED:
            if not (has_work or run.planned):
                return None
            run.set_aside(UNREADABLE, str(error))
    return run


def _checked(config: dict[str, Any], path: Path) -> dict[str, Any]:
    flat = flattened(config)
    lacking = [key for key in ("detector", "simulator", "dataset") if f"{key}.name" not in flat]
    lacking += ["digests"] * (not isinstance(config.get("digests"), dict))
    lacking += ["seed"] * (config["command"] == "train" and not isinstance(config.get("seed"), int))
    if lacking:
        raise InputError(f"{path} is damaged: it has no {lacking[0]}.")
    return config
