"""Spending less of a command's time on importing libraries."""

import gc
import importlib
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cidet.runtime.cores import core_count

_helpers: list[Any] = []  # the pipe to each one that still waits for its task


@contextmanager
def without_collecting() -> Iterator[None]:
    """For imports. What they make lasts, so the garbage collector need never look at it."""
    was_enabled, n_modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > n_modules:
            gc.freeze()
        if was_enabled:
            gc.enable()


def start_helper(modules: Iterable[str]) -> None:
    """A process that imports these on a spare core, then does one task for `meanwhile`."""
    if core_count() > 1:
        from multiprocessing import Pipe, Process

        ours, theirs = Pipe()
        with theirs, suppress(OSError):
            Process(target=_help, args=(modules, theirs, ours), daemon=True).start()
            _helpers.append(ours)


@contextmanager
def meanwhile(task: Callable[[], object]) -> Iterator[None]:
    """Have a helper do `task` during the block, or else do it afterwards.

    One that fails or warns in the helper is done again here, where that is reported as usual.
    """
    pipe, is_done = _helpers.pop() if _helpers else None, False
    if pipe:
        with suppress(OSError):
            pipe.send(task)
    yield
    if pipe:
        with pipe, suppress(EOFError, OSError):
            is_done = pipe.recv()
    if not is_done:
        task()


def _help(modules: Iterable[str], pipe: Any, other_end: Any) -> None:
    other_end.close()  # or the pipe would stay open when the command is killed
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()
    with suppress(Exception), warnings.catch_warnings(record=True) as warned:
        for module in modules:
            importlib.import_module(module)
        pipe.recv()()
        pipe.send(not warned)
