"""Arrays on disk, named by a hash of what they were computed from."""

import hashlib
import io
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from cidet.errors import InputError
from cidet.io.files import atomic_path

log = logging.getLogger(__name__)

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class MeasurementCache:
    """Needs no locks: entries appear whole, and two writers of one entry write the same.

    Without a folder it remembers only each recipe's latest call.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._latest: dict[str, dict[Path, np.ndarray]] = {}

    def map(
        self,
        compute: Callable[[list[np.ndarray]], Iterable[np.ndarray]],
        inputs: Sequence[np.ndarray],
        recipe: str,
    ) -> list[np.ndarray]:
        """One result per input. `recipe` stands for all else that results depend on."""
        keys = [_key(each, recipe) for each in inputs]
        results = {key: found for key in keys if (found := self._read(key, recipe)) is not None}
        missing = {key: each for key, each in zip(keys, inputs, strict=True) if key not in results}
        if missing:
            for key, result in zip(missing, compute(list(missing.values())), strict=True):
                results[key] = result
                self._write(key, result)
        if self._folder is None:
            self._latest[recipe] = results
        return [results[key] for key in keys]

    def _read(self, key: Path, recipe: str) -> np.ndarray | None:
        if self._folder is None:
            return self._latest.get(recipe, {}).get(key)
        try:
            entry = (self._folder / key).read_bytes()
        except OSError:  # If it is more than absent, writing it will say so.
            return None
        checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if checksum != hashlib.sha256(content).digest():
            log.warning("%s is damaged, so it is computed again.", self._folder / key)
            return None
        return np.load(io.BytesIO(content))

    def _write(self, key: Path, result: np.ndarray) -> None:
        if self._folder is None:
            return
        content = io.BytesIO()
        np.save(content, result)
        try:
            with atomic_path(self._folder / key) as scratch:
                scratch.write_bytes(
                    hashlib.sha256(content.getvalue()).digest() + content.getvalue()
                )
        except OSError as error:
            raise InputError(
                f"Cannot write to the cache in {self._folder}: {error.strerror}. "
                "Set detector.cache_folder to another place, or detector.use_cache=false."
            ) from error


def _key(array: np.ndarray, recipe: str) -> Path:
    described = repr((recipe, array.dtype.str, array.shape)).encode()
    name = hashlib.sha256(described + array.tobytes()).hexdigest()
    return Path(name[:2], name[2:])
