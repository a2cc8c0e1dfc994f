"""Decoding a whole split, so that a bad clip stops a run before training starts."""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from cidet.cores import core_count
from cidet.data.audio import read_audio
from cidet.data.columns import N_EXAMPLES
from cidet.data.manifest import Manifest
from cidet.errors import InputError

# A process decodes this many clips in about the time that it takes to start.
_CLIPS_PER_PROCESS = 500
_CLIPS_PER_TASK = 100
_MAX_PROCESSES = 16


def decoded_lengths(manifest: Manifest) -> Iterator[int | InputError]:
    """For each trial in turn, its number of samples at 16 kHz or what is wrong with its file."""
    paths = manifest.trials["path"].tolist()
    n_processes = min(len(paths) // _CLIPS_PER_PROCESS, core_count(), _MAX_PROCESSES)
    if n_processes < 2:
        yield from map(_length_or_fault, paths)
        return
    with ProcessPoolExecutor(n_processes) as pool:
        yield from pool.map(_length_or_fault, paths, chunksize=_CLIPS_PER_TASK)


def check_audio(manifest: Manifest, on_clip: Callable[[], object] | None = None) -> np.ndarray:
    """Each trial's number of samples at 16 kHz. `on_clip` is called once per clip."""
    lengths, examples, n_faults = [], [], 0
    for outcome in decoded_lengths(manifest):
        if isinstance(outcome, int):
            lengths.append(outcome)
        elif (n_faults := n_faults + 1) <= N_EXAMPLES:
            examples.append(str(outcome))
        if on_clip is not None:
            on_clip()
    if n_faults:
        lines = [
            f"{n_faults:,} of the {len(manifest.trials):,} clips listed in {manifest.source} "
            "cannot be used:",
            *examples,
        ]
        if n_faults > N_EXAMPLES:
            lines.append(
                f"... and {n_faults - N_EXAMPLES:,} more; cidet data check lists them all."
            )
        raise InputError("\n  ".join(lines))
    return np.array(lengths, dtype=np.int64)


def _length_or_fault(path: str) -> int | InputError:
    try:
        return len(read_audio(path))
    except InputError as error:
        return error
