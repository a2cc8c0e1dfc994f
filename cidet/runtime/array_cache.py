"""A bounded store on disk for arrays that are dear to compute, which jobs may share.

A key is a digest of all that its array follows from, so an entry is never out of date. A damaged
or missing entry, or a cache that cannot be written, only costs time.
"""

import hashlib
import importlib.metadata
import logging
import os
import shutil
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import numpy as np
from filelock import FileLock

log = logging.getLogger(__name__)

_LIBRARIES = ("av", "numba", "numpy", "scipy", "torch")
_CHECKSUM_BYTES = 4
_SHARE_OF_DISK = 0.25  # of the space that would be free without the cache
_FILLED_AFTER_EVICTION = 0.9  # so that the folder is not listed again for each entry
_LOCK_TIMEOUT_S = 30

_lent: ContextVar["ArrayCache | None"] = ContextVar("lent", default=None)


def content_key(*parts: str | np.ndarray) -> str:
    """Also covers cidet's source and the libraries that it computes with."""
    digest = hashlib.sha256(_code_digest())
    for part in parts:
        content = part.encode() if isinstance(part, str) else np.ascontiguousarray(part).data
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()[:32]


class ArrayCache:
    """Flat float32 arrays. Room is made by dropping the entries that were used longest ago.

    What has been used since this object was made is never dropped. Otherwise a corpus that is
    larger than the cache would push each clip out before its next turn.
    """

    def __init__(self, folder: Path, max_bytes: float) -> None:
        self.folder, self._max_bytes = folder, max_bytes
        self._made_s, self._is_closed = time.time(), False

    def get(self, key: str) -> np.ndarray | None:
        try:
            content = np.fromfile(file := self._file(key), np.uint8)
        except OSError:
            return None
        checksum, values = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        # Unlike a rename, this also shows a file that a crash left half written.
        if checksum.tobytes() != _checksum(key, values):
            return None
        with suppress(OSError):
            _mark_used(file)
        return values.view(np.float32)

    def put(self, arrays: Mapping[str, np.ndarray]) -> None:
        if self._is_closed or not arrays:
            return
        flat = {key: np.ascontiguousarray(a, np.float32).ravel() for key, a in arrays.items()}
        try:
            self.folder.mkdir(0o700, exist_ok=True)
            with FileLock(self.folder / "lock").acquire(_LOCK_TIMEOUT_S, poll_interval=0.002):
                if not self._reserve(sum(_CHECKSUM_BYTES + a.nbytes for a in flat.values())):
                    self._is_closed = True
                    return
                for key, values in flat.items():
                    (file := self._file(key)).parent.mkdir(exist_ok=True)
                    file.write_bytes(_checksum(key, values) + values.data)
                    _mark_used(file)
        except (OSError, NotImplementedError) as error:  # some cluster file systems have no locks
            log.debug("Nothing more is added to %s: %s", self.folder, error)
            self._is_closed = True

    def _reserve(self, n_bytes: int) -> bool:
        """The ledger may count too much, which listing the folder puts right."""
        ledger, used = self.folder / "bytes", None
        with suppress(OSError, ValueError):
            used = int(ledger.read_text())
        if used is None or used + n_bytes > self._limit_bytes(used):
            used = self._bytes_after_eviction(n_bytes)
        fits = used + n_bytes <= self._limit_bytes(used)
        ledger.write_text(str(used + n_bytes * fits))
        return fits

    def _limit_bytes(self, used: int) -> float:
        return min(self._max_bytes, _SHARE_OF_DISK * (shutil.disk_usage(self.folder).free + used))

    def _bytes_after_eviction(self, wanted: int) -> int:
        entries = [(file, file.stat()) for file in self.folder.glob("??/*.f32")]
        used = sum(status.st_size for _, status in entries)
        if used + wanted <= (limit := self._limit_bytes(used)) or wanted > limit:
            return used
        for file, status in sorted(entries, key=lambda entry: entry[1].st_mtime):
            if used + wanted <= _FILLED_AFTER_EVICTION * limit or status.st_mtime >= self._made_s:
                break
            file.unlink(missing_ok=True)
            used -= status.st_size
        return used

    def _file(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.f32"


@contextmanager
def lending(cache: ArrayCache | None) -> Iterator[None]:
    """To a detector, for clips that it will meet again."""
    token = _lent.set(cache)
    try:
        yield
    finally:
        _lent.reset(token)


def lent_cache() -> ArrayCache | None:
    return _lent.get()


def _mark_used(file: Path) -> None:
    """By this machine's clock, since a file system's own is coarser or another machine's."""
    os.utime(file, (now := time.time(), now))


def _checksum(key: str, values: np.ndarray) -> bytes:
    return zlib.crc32(values.data, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES)


@cache
def _code_digest() -> bytes:
    sources = (file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py")))
    versions = (importlib.metadata.version(name).encode() for name in _LIBRARIES)
    return hashlib.sha256(b"\0".join([*sources, *versions])).digest()
