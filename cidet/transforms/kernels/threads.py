"""Runs the shares of a kernel side by side on a CPU."""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

_TeamWork = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def run_together(shares: Sequence[Callable[[], None]]) -> None:
    """On PyTorch's own OpenMP threads where possible.

    After each PyTorch operation those spin for some milliseconds, on the very cores that other
    threads would need.
    """
    if len(shares) == 1:
        shares[0]()
    elif start_team := _openmp_entry():
        _run_on_team(start_team, shares)
    else:
        for running in [_thread_pool(os.getpid()).submit(share) for share in shares]:
            running.result()


def _run_on_team(start_team: Callable[..., None], shares: Sequence[Callable[[], None]]) -> None:
    waiting, errors = iter(shares), []

    def work(_: object) -> None:
        try:
            for share in waiting:  # a team may be smaller than was asked for
                share()
        except BaseException as error:  # ctypes would drop it
            errors.append(error)

    # A team of another size than PyTorch's would make the runtime end or start threads.
    start_team(_TeamWork(work), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]


@cache
def _openmp_entry() -> Callable[..., None] | None:
    """What compilers call for `#pragma omp parallel`."""
    return getattr(ctypes.CDLL(None), "GOMP_parallel", None) if sys.platform == "linux" else None


@cache
def _thread_pool(process_id: int) -> ThreadPoolExecutor:
    """One pool per process: threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="cidet-kernel")
