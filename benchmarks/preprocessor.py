"""Time per clip of speech, on one thread. The pre-processor may take a tenth of its duration."""

from collections.abc import Iterator

from benchmarks.harness import Bench
from benchmarks.inputs import speech
from benchmarks.table import Row
from benchmarks.timing import Step


def preprocessor_step(seconds: float) -> Step:
    import torch

    from cidet.transforms.preprocessor import LearnedPreprocessor

    stage, waveform = LearnedPreprocessor().frozen(), torch.from_numpy(speech(1, seconds))
    return lambda: stage(waveform)  # Its time does not depend on its weights.


def rows(bench: Bench) -> Iterator[Row]:
    for seconds in bench.size((4.0, 60.0), (0.5,)):
        ours = bench.call(preprocessor_step, seconds, threads=1)
        yield Row(f"learned, {seconds:g} s", ours, limit_s=seconds / 10)
