"""The GPU script's tables. Each function's docstring is printed as its method."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from benchmarks.detectors import SUBJECTS, beside_original
from benchmarks.gpu import checks, pipeline, sweep
from benchmarks.harness import Bench
from benchmarks.inputs import corpus_durations_s, write_corpus
from benchmarks.table import Check, Row, TableRow
from benchmarks.timing import Result

_LEAST_TIMES_REAL_TIME = {"gmt": 20_000, "mvc": 50_000}
_PUBLISHED_BATCH = {"aasist": 24, "air": 64}
# Thresholds and ReLUs make gradients jump where rounding differs.
_MOST_RELATIVE_ERROR = {"outputs": 1e-3, "gradients": 2e-2}


def simulators(bench: Bench, device: str) -> Iterator[Check]:
    """Forward passes on speech that is already on the device."""
    clips, seconds = bench.size((64, 4), (2, 0.5))
    for name, least in _LEAST_TIMES_REAL_TIME.items():
        title = f"{name.upper()}, {clips} x {seconds:g} s"
        timed = bench.call(checks.simulator_step, name, clips, seconds, device)
        yield Check(f"{title}, times real time", timed, clips * seconds / timed.seconds, "x", least)
        waits = bench.measure(checks.synchronisations, name, clips, seconds, device)
        count = _value(waits, "synchronisations")
        yield Check(f"{title}, host synchronisations", waits, count, most=0)


def agreement(bench: Bench, device: str) -> Iterator[Check]:
    """The norm of the difference from the CPU's result, relative to that result's norm. Gradients
    are those of the waveform and of the weights, whichever differ more. Detectors are untrained.
    """
    seconds = bench.size(4, 0.5)
    parts = dict.fromkeys(["gmt", "hires120", "ace", "cis", "mvc"], checks.simulator_agreement)
    detectors = dict.fromkeys([*SUBJECTS, "envelope"], checks.detector_agreement)
    for name, check in (parts | detectors).items():
        result = bench.measure(check, name, seconds, device)
        for kind, most in _MOST_RELATIVE_ERROR.items():
            yield Check(f"{name}, {kind}", result, _value(result, kind), most=most)
    result = bench.measure(checks.tube_agreement, bench.size(64, 2), device)
    yield Check("vtr, areas", result, _value(result, "outputs"), most=1e-3)


def training(bench: Bench, device: str) -> Iterator[Check]:
    """Whole training steps at the published batch size and default precision, from FLAC files of
    ASVspoof's lengths. The wait for the loader is the host's time between steps, so it is the most
    that the GPU can idle for it. GPU-hours are estimates from these rates, for three simulators and
    three seeds with all tests; scoring is timed on a short split, whose start-up inflates them.
    """
    durations_s = corpus_durations_s(bench.size(2048, 4))
    root = write_corpus(bench.new_folder(), train=durations_s, dev=durations_s)
    batches = {"aasist": _PUBLISHED_BATCH["aasist"]} | {n: j.batch for n, j in sweep.JOBS.items()}
    hours, source = {}, Result()
    for name, batch in batches.items():
        rates = bench.measure(pipeline.rates, name, bench.size(batch, 2), root, device)
        clean, gmt = _value(rates, "none training"), _value(rates, "gmt training")
        yield Check(f"{name}, training on clean audio", rates, clean, " clips/s")
        yield Check(f"{name}, speed through gmt against clean", rates, 100 * gmt / clean, "%", 85)
        waiting = 100 * _value(rates, "gmt waiting")
        yield Check(f"{name}, wait for the loader through gmt", rates, waiting, "%", most=10)
        if job := sweep.JOBS.get(name):
            hours[name] = math.nan if rates.failed else sweep.gpu_hours(job, rates.values)
            source = rates if rates.failed else source
            yield Check(f"{name}, estimate for the paper sweep", rates, hours[name], " GPU-hours")
    yield Check("Estimate for the paper sweep, less VTR", source, sum(hours.values()), " GPU-hours")


def originals(bench: Bench, device: str) -> Iterator[Row]:
    """Training steps on the same card. The originals run as published, in float32 with PyTorch's
    default TF32 convolutions. cidet's default is bfloat16, uncompiled. Memory is the host's.
    """
    for name, batch in _PUBLISHED_BATCH.items():
        subject = SUBJECTS[name]
        float32 = replace(subject.usual, batch=bench.size(batch, 2), device=device)
        bfloat16 = replace(float32, bfloat16=True)
        yield from beside_original(
            bench,
            subject,
            float32,
            ("training, bfloat16", bfloat16, 2),
            ("training, float32", float32, 2),
            ("training, bfloat16, torch.compile", replace(bfloat16, compiled=True), 2),
        )


def _value(result: Result, name: str) -> float:
    return result.values.get(name, math.nan)


ALL: dict[str, Callable[[Bench, str], Iterator[TableRow]]] = {
    section.__name__: section for section in (simulators, agreement, training, originals)
}
