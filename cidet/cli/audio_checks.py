"""Lets the jobs of a sweep share one check of each split's audio."""

import hashlib
import os
from pathlib import Path

import numpy as np
from filelock import FileLock

from cidet import __version__
from cidet.cli.stamps import file_stamp
from cidet.data import Manifest
from cidet.files import atomic_path
from cidet.training.batches import Split


def checked_split(manifest: Manifest, trims_silence: bool, shared_folder: Path | None) -> Split:
    """The first job decodes the clips. The others wait for it, then only see that none changed."""
    if shared_folder is None:
        return Split.checked(manifest, trims_silence)
    digest = hashlib.sha256(__version__.encode())
    for path in manifest.trials["path"]:
        digest.update(os.fsencode(f"{path}\0{file_stamp(path)}\0"))
    lengths_file = shared_folder / f"{digest.hexdigest()[:32]}.npy"
    shared_folder.mkdir(parents=True, exist_ok=True)
    with FileLock(lengths_file.with_suffix(".lock")):
        if not lengths_file.exists():
            lengths = Split.checked(manifest).lengths
            with atomic_path(lengths_file) as scratch:
                np.save(scratch, lengths)
    return Split(manifest, np.load(lengths_file), trims_silence)
