"""Each work on ten times the input, unless its row says otherwise. Growth counts as linear up to
1.2 times the input's. Memory is the whole process's peak, and a command's time includes its start,
so fixed costs pull those ratios down. The corpus rows use a tiny AIR, so that reading, simulating
and bookkeeping are most of the work.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import commands
from benchmarks.harness import CIDET, Bench
from benchmarks.inputs import (
    EVAL_TRIALS,
    LISTENERS,
    corpus_durations_s,
    write_corpus,
    write_recording,
)
from benchmarks.learners import Work, cidet_step
from benchmarks.listeners import fit_step
from benchmarks.long_clip import TINY_AIR, batch_step
from benchmarks.metrics import metrics_step
from benchmarks.simulators import simulator_step
from benchmarks.table import GrowthRow
from benchmarks.timing import Result

FACTOR = 10


def rows(bench: Bench) -> Iterator[GrowthRow]:
    yield from _clip_length(bench)
    yield from _corpus_size(bench)
    yield _long_clip_in_a_batch(bench)
    listeners = bench.size(LISTENERS, 10)
    yield _grown("`fit_model`", listeners, "listeners", lambda n: bench.call(fit_step, n))
    yield _grown(
        "`cidet study analyse`", listeners, "listeners", lambda n: commands.analyse(bench, n)
    )


def _grown(
    work: str, size: int, unit: str, measure: Callable[[int], Result], limit_gb: float | None = None
) -> GrowthRow:
    title = f"{work}, {size:,} to {FACTOR * size:,} {unit}"
    return GrowthRow(title, measure(size), measure(FACTOR * size), FACTOR, limit_gb)


def _clip_length(bench: Bench) -> Iterator[GrowthRow]:
    def of_simulator(name: str) -> Iterator[GrowthRow]:
        def forward(seconds: int) -> Result:
            return bench.call(simulator_step, name, 4, seconds, threads=1)

        def command(seconds: int) -> Result:
            return commands.simulate(bench, _recording(bench, seconds), name)

        yield _grown(f"{name.upper()} forward, 4 clips", clip_s, "s", forward)
        yield _grown(f"`cidet simulate`, {name}", bench.size(360, 1), "s", command, limit_gb=2)

    def fastaudio(seconds: int) -> Result:
        return bench.call(cidet_step, Work("fastaudio", True, 2, seconds))

    clip_s = bench.size(4, 1)
    yield from of_simulator("gmt")
    yield from of_simulator("mvc")
    yield _grown("FastAudio training, 2 whole clips", clip_s, "s", fastaudio)


def _corpus_size(bench: Bench) -> Iterator[GrowthRow]:
    tiny = [f"detector.{name}={value}" for name, value in TINY_AIR.items()]

    def train(clips: int) -> Result:
        durations_s = corpus_durations_s(clips // 3)
        root = write_corpus(
            bench.new_folder(), train=durations_s, dev=durations_s, eval=durations_s
        )
        job = "dataset=custom", f"dataset.root={root}", "detector=air", *tiny, "simulator=gmt"
        recipe = "trainer.max_epochs=1", f"trainer.batch_size={bench.size(32, 2)}", "logger=none"
        return bench.command(*CIDET, "train", *job, *recipe, f"output_dir=corpus-{clips}")

    def score(seconds: int) -> Result:
        return commands.score(bench, f"corpus-{clips}/best.ckpt", _recording(bench, seconds))

    clips, trials = bench.size(300, 12), bench.size(EVAL_TRIALS, 2000)
    yield _grown("`cidet train`, one epoch through gmt", clips, "clips", train)
    yield _grown("`cidet score`, one recording", bench.size(360, 1), "s", score)
    yield _grown("All metrics", trials, "trials", lambda n: bench.call(metrics_step, n, threads=1))


def _long_clip_in_a_batch(bench: Bench) -> GrowthRow:
    clips, usual_s, long_s = bench.size((64, 4, 400), (4, 1, 20))
    usual = [usual_s] * clips
    with_long = [*usual[1:], long_s]
    small, large = (
        bench.call(batch_step, write_corpus(bench.new_folder(), train=each))
        for each in (usual, with_long)
    )
    factor = sum(with_long) / sum(usual)
    work = (
        f"A training step through gmt, {clips} x {usual_s} s, then with one clip of {long_s} s "
        f"({factor:.1f} times the audio)"
    )
    return GrowthRow(work, small, large, factor)


def _recording(bench: Bench, seconds: int) -> Path:
    path = bench.scratch / f"recording-{seconds}.wav"
    return path if path.exists() else write_recording(path, seconds)
