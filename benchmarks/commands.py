"""Wall time from a command's start to its exit, and whether it imported torch. The detector is the
demo's small AIR, trained behind GMT. On a score file, cidet gives pooled figures and EERs per
attack and family, writes the joined table and draws a DET plot. ASVspoof 5's short script gives
four pooled figures. Its full one prints all four per attack too, and again for the one codec of
these trials. Neither draws, nor writes the trials. The scores stand in the order of their keys
unless a row says that they are shuffled.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.harness import CIDET, Bench
from benchmarks.inputs import (
    DF_TRIALS,
    LISTENERS,
    corpus_durations_s,
    score_table,
    write_corpus,
    write_recording,
)
from benchmarks.listeners import write_responses
from benchmarks.table import Row
from benchmarks.timing import Result


def rows(bench: Bench) -> Iterator[Row]:
    for words in (["--help"], ["train", "--help"], ["study", "fit", "--help"]):
        result = bench.command(*CIDET, *words, runs=3)
        yield Row(f"`cidet {' '.join(words)}`", result, limit_s=1, without_torch=True)
    yield from _with_a_model(bench)
    for trials in bench.size([2000, DF_TRIALS], [2000]):
        yield from _score_file(bench, trials, is_shuffled=False)
    yield from _score_file(bench, trials, is_shuffled=True)
    report = bench.command(*CIDET, "report", "runs=runs")
    yield Row("`cidet report`, the runs above", report, without_torch=True)
    for listeners in bench.size([35, LISTENERS], [20]):
        yield Row(
            f"`cidet study analyse`, {listeners:,} listeners",
            analyse(bench, listeners),
            without_torch=True,
        )


def analyse(bench: Bench, listeners: int) -> Result:
    responses = write_responses(bench.scratch, listeners)
    settings = f"responses={responses}", f"output_dir={bench.new_folder()}"
    return bench.command(*CIDET, "study", "analyse", *settings)


def simulate(bench: Bench, audio: object, simulator: str = "gmt", runs: int = 1) -> Result:
    settings = f"simulator={simulator}", f"audio={audio}", f"output_dir={bench.new_folder()}"
    return bench.command(*CIDET, "simulate", *settings, "overwrite=true", runs=runs)


def score(bench: Bench, checkpoint: object, audio: object) -> Result:
    return _score(bench, f"checkpoint={checkpoint}", f"audio={audio}")


def _score(bench: Bench, *settings: str, runs: int = 1) -> Result:
    return bench.command(*CIDET, "score", *settings, _fresh_output(bench), runs=runs)


def _fresh_output(bench: Bench) -> str:
    return f"output_dir={bench.new_folder()}/{{run}}"


def _with_a_model(bench: Bench) -> Iterator[Row]:
    clips = bench.size(200, 2)
    clip = write_recording(bench.new_folder() / "clip.wav", 4)
    folder = write_corpus(bench.new_folder(), eval=corpus_durations_s(clips))
    # The median of three runs leaves out any compiling.
    yield Row("`cidet simulate`, one clip of 4 s", simulate(bench, clip, runs=3))
    yield Row(f"`cidet simulate`, {clips} clips", simulate(bench, folder))

    few = [f"sample.{split}={{bonafide:8,per_attack:1}}" for split in ("train", "dev", "eval")]
    job = "detector=air", "simulator=gmt", "trainer.max_epochs=1", *bench.size([], few)
    train = bench.command(*CIDET, "train", *job, "output_dir=runs/gmt", "logger=none")
    yield Row("`cidet train`, one epoch of the demo, then its eval split", train)
    best = "runs/gmt/best.ckpt"
    evaluate = bench.command(
        *CIDET, "evaluate", f"checkpoint={best}", "simulator=none", "logger=none"
    )
    yield Row("`cidet evaluate`, the demo's dev and eval splits, clean", evaluate)

    detectors = {"the small AIR": [f"checkpoint={best}"]}
    if aasist := bench.checkouts["aasist"]:
        weights = aasist / "models/weights/AASIST.pth"
        detectors["published AASIST, clean"] = ["detector=aasist", f"weights={weights}"]
    bare = bench.command(sys.executable, "-c", "import torch", runs=3)
    for name, settings in detectors.items():
        ours, limit_s = (
            _score(bench, *settings, f"audio={clip}", runs=3),
            round(bare.seconds + 1, 2),
        )
        work = f"`cidet score`, one clip of 4 s, {name}"
        yield Row(work, ours, "`import torch`", bare, limit_s=limit_s)
    yield Row(f"`cidet score`, {clips} clips", score(bench, best, folder))


def _score_file(bench: Bench, trials: int, is_shuffled: bool) -> Iterator[Row]:
    """Each side gets the same trials in its own layout."""
    table = score_table(trials).assign(unused="-")
    order = table.sample(frac=1, random_state=0).index if is_shuffled else table.index
    scores = _written(bench, table.loc[order, ["utterance", "score"]])
    protocol = _written(bench, table[["speaker", "utterance", "unused", "attack", "label"]])
    settings = f"scores={scores}", f"keys={protocol}", _fresh_output(bench)
    ours = bench.command(*CIDET, "evaluate", *settings, "logger=none", runs=3)
    work = f"`cidet evaluate` on a score file, {trials:,} trials" + ", shuffled" * is_shuffled
    pooled_ratio, full_ratio = (1, 3) if trials == DF_TRIALS else (None, 1)

    # ASVspoof 5 has its own names, and its full keys give bona fide as an attack.
    named = table.assign(attack_anon=table["attack"].replace("-", "bonafide"), codec="-").rename(
        columns={"utterance": "filename", "score": "cm-score", "label": "cm-label"}
    )
    headed_scores = _written(bench, named.loc[order, ["filename", "cm-score"]], "\t", header=True)
    labels = _written(bench, named[["filename", "cm-label"]], "\t", header=True)
    full = _written(bench, named[["filename", "cm-label", "attack_anon", "codec"]], header=True)
    for name, script, keys, least_ratio in (
        ("pooled only", "evaluation.py", labels, pooled_ratio),
        ("per attack", "evaluation_full.py", full, full_ratio),
    ):
        official = Result(remark="no checkout at --asvspoof5")
        if checkout := bench.checkouts["asvspoof5"]:
            path = checkout / "evaluation-package" / script
            options = "--m", "t1", "--cm", headed_scores, "--cm_keys", keys
            official = bench.command(sys.executable, path, *options, runs=3)
        peer = f"ASVspoof 5's script, {name}"
        yield Row(work, ours, peer, official, least_ratio, without_torch=True)


def _written(bench: Bench, table: pd.DataFrame, delimiter: str = " ", header: bool = False) -> Path:
    path = bench.new_folder() / "table.txt"
    table.to_csv(path, sep=delimiter, header=header, index=False)
    return path
