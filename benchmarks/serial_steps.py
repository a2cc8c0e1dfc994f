"""What each kernel asks of a GPU for one clip of 4 s, forward and backward, counted without one.
The simulators launch as they would on a GPU, and nine threads of each launch are replayed in plain
Python. A thread's serial steps are the rounds of its longest loop. Each figure is the largest of
any simulator, and the launches of one kernel run one after another.
"""

import ast
import linecache
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from functools import cache, partial
from importlib import import_module
from itertools import product
from math import prod
from types import CodeType, FrameType
from typing import Any, ClassVar
from unittest.mock import patch

import numpy as np

from benchmarks.harness import Bench
from benchmarks.simulators import simulator_step
from benchmarks.timing import in_fresh_process

_SIMULATORS = "gmt", "hires120", "ace", "cis", "mvc"


@dataclass(frozen=True)
class KernelRow:
    HEADER: ClassVar[tuple[str, ...]] = (
        *("Kernel", "Launches", "Threads in its longest launch"),
        *("Serial steps there", "Serial steps in all"),
    )
    failed: ClassVar[bool] = False

    kernel: str
    launches: int
    threads: int
    longest: int
    total: int

    def cells(self) -> list[str]:
        return [self.kernel, *(f"{count:,}" for count in astuple(self)[1:])]


def rows(bench: Bench) -> Iterator[KernelRow]:
    yield from in_fresh_process(_counted, *bench.size((_SIMULATORS, 4), (["mvc"], 0.1)), threads=1)


def _counted(simulators: list[str], seconds: float) -> list[KernelRow]:
    found = [row for name in simulators for row in _launches_of(name, seconds)]
    worst = {row.kernel: row for row in sorted(found, key=lambda row: row.total)}
    return sorted(worst.values(), key=lambda row: -row.longest)


def _launches_of(simulator: str, seconds: float) -> Iterator[KernelRow]:
    import torch

    from cidet.transforms.kernels.disk_cache import kernel_name

    launcher: Any = import_module("cidet.transforms.kernels.launch")
    run, launches = launcher.run_on_cpu, defaultdict(list)

    def count(kernel: Any, grid: tuple[int, ...], arguments: tuple[Any, ...], scratch: int) -> None:
        given = [_copied(a.detach().numpy() if torch.is_tensor(a) else a) for a in arguments]
        given = [np.zeros(scratch, given[0].dtype), *given] if scratch else given
        points = product([0], *({0, size // 2, size - 1} for size in grid[1:]))
        with patch.dict(kernel.__globals__, range=np.arange):
            steps = max(_rounds(partial(kernel, *np.array(point), *given)) for point in points)
        launches[kernel_name(kernel)].append((steps, prod(grid)))
        run(kernel, grid, arguments, scratch)

    step = simulator_step(simulator, 1, seconds, backward=True)
    step()  # builds the tables that later calls share
    with patch.object(launcher, "run_on_cpu", count), patch.object(torch.Tensor, "is_cpu", False):
        step()
    for name, each in launches.items():
        longest, threads = max(each)
        yield KernelRow(name, len(each), threads, longest, sum(steps for steps, _ in each))


def _copied(argument: Any) -> Any:
    """In NumPy's types, which wrap around as a kernel's do. A store would not, so int32 widens."""
    values = np.array(argument)
    return (values.astype(np.int64) if values.dtype == np.int32 else values)[()]


def _rounds(thread: Callable[[], None]) -> int:
    """How often the first line of its busiest loop runs."""
    visits: Counter[tuple[CodeType, int]] = Counter()

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if event == "line" and frame.f_lineno in _loop_starts(frame.f_code.co_filename):
            visits[frame.f_code, frame.f_lineno] += 1
        return trace

    sys.settrace(trace)
    try:
        with np.errstate(all="ignore"):
            thread()
    finally:
        sys.settrace(None)
    return max(visits.values(), default=1)


@cache
def _loop_starts(file: str) -> set[int]:
    nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    firsts = [node.body[0] for node in nodes if isinstance(node, ast.For | ast.While)]
    return {first.lineno for first in firsts if not isinstance(first, ast.For | ast.While)}
