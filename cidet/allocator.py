"""Sparing the CPU a page fault for every 4 kB of every intermediate tensor."""

import ctypes
import platform

import numpy as np

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_NEVER_TRIM = -1

# Keeping even larger blocks leaves gigabytes of holes in the heap.
_LARGEST_KEPT_BYTES = 2**28
_LARGEST_ADAPTIVE_BYTES = 2**25 - 2**16


def reuse_medium_allocations() -> None:
    """Safe in a library, since it changes no setting.

    Once glibc has freed a block of up to 32 MB, it keeps smaller ones in the heap. Most programs
    get there by chance; this frees such a block, without ever touching it.
    """
    np.empty(_LARGEST_ADAPTIVE_BYTES, np.uint8)


def reuse_large_allocations() -> None:
    """Keep freed memory in the process for the next batch. Does nothing without glibc.

    By default glibc maps every large tensor afresh and unmaps it when freed, so each step pays a
    page fault for every 4 kB of its activations. With this setting the heap never shrinks.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, _NEVER_TRIM)
    if not libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BYTES):  # older versions stop at 32 MB
        libc.mallopt(_M_MMAP_MAX, 0)
