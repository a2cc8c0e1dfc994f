"""Each detector at its published size, on all cores. A training step includes the optimisers, and
cidet's figures include cropping and the front end. The originals run as published, in float32.
AIR's is handed finished features, and BTS-E's finished tokens. Unless a row gives a range of
lengths, its clips fill the crop. A CPU that would only emulate bfloat16 gets no rows for it.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from benchmarks.harness import Bench
from benchmarks.learners import Work, cidet_step, original_step
from benchmarks.table import Row
from cidet.training.recipe import Hardware, Recipe


class Subject(NamedTuple):
    title: str
    checkouts: str
    usual: Work
    least_ratios: tuple[float, float, float]  # training in float32 and in bfloat16, and scoring


SUBJECTS = {
    "aasist": Subject("AASIST", "aasist", Work("aasist", True, 8, 4.0375), (3, 6, 4)),
    "air": Subject("AIR", "air", Work("air", True, 16, 7.5), (2, 2, 1)),
    "rawnet2": Subject("RawNet2", "asvspoof2021", Work("rawnet2", True, 32, 4.0375), (2, 2, 2)),
    "btse": Subject("BTS-E", "btse", Work("btse", True, 32, 4.0375), (2, 2, 2)),
    "fastaudio": Subject(
        "FastAudio", "fastaudio speechbrain", Work("fastaudio", True, 4, 5, 2), (2, 2, 2)
    ),
}


def rows(bench: Bench) -> Iterator[Row]:
    has_bfloat16 = Hardware("cpu").precision_for(Recipe(1, 2, 1.0)) == "bfloat16"
    for subject in SUBJECTS.values():
        usual = replace(subject.usual, batch=bench.size(subject.usual.batch, 2))
        float32, bfloat16, scoring = subject.least_ratios
        trainings = [("training, float32", usual, float32)]
        if has_bfloat16:
            trainings.append(("training, bfloat16", replace(usual, bfloat16=True), bfloat16))
        yield from beside_original(bench, subject, usual, *trainings)
        batch = replace(usual, training=False)
        single = replace(batch, batch=1, shortest_s=None)
        for work in bench.size([batch, single], [batch]):
            yield from beside_original(bench, subject, work, ("scoring", work, scoring))
    own = Work("envelope", True, bench.size(32, 2), 4, bfloat16=has_bfloat16)  # It has no original.
    scoring_own = replace(own, training=False, bfloat16=False)
    for label, work in {"training": own, "scoring": scoring_own}.items():
        result = bench.call(cidet_step, work).per(work.batch)
        yield Row(f"Envelope {label}, {work.size}", result, rate_of="clips")


def beside_original(
    bench: Bench, subject: Subject, theirs: Work, *ours: tuple[str, Work, float]
) -> Iterator[Row]:
    original = bench.original(subject.checkouts, original_step, theirs).per(theirs.batch)
    for label, work, least_ratio in ours:
        result = bench.call(cidet_step, work).per(work.batch)
        title = f"{subject.title} {label}, {work.size}"
        yield Row(title, result, "original", original, least_ratio, rate_of="clips")
