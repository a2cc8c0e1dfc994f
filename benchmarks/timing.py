"""The clocks of the benchmarks. Import nothing heavy here: it would count as memory."""

import math
import multiprocessing
import os
import re
import resource
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

Step = Callable[[], object]
T = TypeVar("T")

_THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
_LOG_LINES_SHOWN = 8


@dataclass(frozen=True)
class Result:
    """Without a figure, `remark` says why."""

    seconds: float = math.nan
    peak_gb: float = math.nan
    remark: str = ""
    failed: bool = False
    imported_torch: bool | None = None  # known for commands
    values: Mapping[str, float] = field(default_factory=dict)  # figures other than the time

    def per(self, count: float) -> "Result":
        return replace(self, seconds=self.seconds / count)


def median_s(step: Step, least_s: float) -> float:
    """Wall time, after a warm-up that compiles kernels and grows the heap.

    A step is repeated until `least_s` has passed. One that takes five times as long is timed once.
    """
    warm_up_s = _durations_s(step, least_s / 2)
    if 0 < 5 * least_s < warm_up_s[0]:
        return once_s(step)
    return statistics.median(_durations_s(step, least_s, least_count=2 if least_s else 1))


def once_s(step: Step) -> float:
    return _durations_s(step, 0)[0]


def _durations_s(step: Step, least_s: float, least_count: int = 1) -> list[float]:
    durations_s: list[float] = []
    while len(durations_s) < least_count or sum(durations_s) < least_s:
        start_s = time.perf_counter()
        step()
        durations_s.append(time.perf_counter() - start_s)
    return durations_s


def time_call(
    make_step: Callable[..., Step], arguments: Sequence[Any], least_s: float | None
) -> Result:
    step = make_step(*arguments)
    seconds = once_s(step) if least_s is None else median_s(step, least_s)
    return Result(seconds, _peak_gb(resource.RUSAGE_SELF))


def time_command(command: Sequence[str], runs: int, folder: Path) -> Result:
    """The median of whole runs, from the program's start to its exit.

    `{run}` in the command becomes each run's number, so that none finds another's results.
    """
    logs: list[str] = []

    def run() -> None:
        environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        words = [word.replace("{run}", str(len(logs))) for word in command]
        ended = subprocess.run(words, env=environment, cwd=folder, capture_output=True, text=True)
        logs.append(ended.stderr)
        if ended.returncode:
            lines = [line for line in ended.stderr.splitlines() if "import time:" not in line]
            raise RuntimeError(
                "\n".join([f"status {ended.returncode}", *lines[-_LOG_LINES_SHOWN:]])
            )

    seconds = statistics.median(_durations_s(run, 0, runs))
    imported_torch = bool(re.search(r"\| +torch$", logs[0], re.MULTILINE))
    return Result(seconds, _peak_gb(resource.RUSAGE_CHILDREN), imported_torch=imported_torch)


def _peak_gb(who: int) -> float:
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def in_fresh_process(
    function: Callable[..., T], *arguments: Any, threads: int | None = None, limit_s: int = 0
) -> T:
    """No allocator setting, patched library or memory peak carries over, in either direction."""
    variables = dict.fromkeys(_THREAD_VARIABLES, str(threads)) if threads else {}
    # A spawned process would start with its parent's peak; the fork server is small.
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context, _prepare_process, (variables, limit_s)) as pool:
        return pool.submit(function, *arguments).result()


def _prepare_process(variables: Mapping[str, str], limit_s: int) -> None:
    os.environ.update(variables)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # the originals print; stdout is the table
    multiprocessing.set_start_method(None, force=True)  # loaders start workers as they usually do
    signal.alarm(limit_s)  # unhandled, so it also ends a process that hangs in a driver
