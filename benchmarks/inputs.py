"""Audio for the benchmarks, made from the demo corpus."""

import numpy as np

from cidet.data import load_manifest, read_audio

RATE_HZ = 16000
_SOURCE_CLIPS = 120


def speech(clips: int, seconds: float) -> np.ndarray:
    """(clips, time) in float32: the corpus's clips end to end, repeated as far as needed."""
    paths = load_manifest("demo", "train").trials["path"][:_SOURCE_CLIPS]
    stream = np.concatenate([read_audio(path) for path in paths])
    return np.resize(stream, (clips, round(seconds * RATE_HZ)))
