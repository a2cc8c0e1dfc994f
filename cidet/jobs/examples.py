"""Keeping a few fakes that got past a detector, as they were before and after its chain."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from annotated_types import Interval

from cidet.data import Manifest, write_audio
from cidet.jobs.results import Result
from cidet.runs.examples import CREDITS, Example, ExampleFolder
from cidet.runs.folder import RunFolder
from cidet.runs.identity import mixes_in_own_audio
from cidet.scoring import read_score_table
from cidet.scoring.score_table import spoof_rows
from cidet.settings import check
from cidet.training.batches import Split
from cidet.training.pipeline import Pipeline
from cidet.training.recipe import Hardware
from cidet.training.simulation import heard_singly

_USUAL_COUNT = 3
_MAX_DURATION_S = 20  # of what is stored; the chain hears the whole clip


def check_examples(wanted: Any) -> None:
    check("examples", wanted, Literal["auto"] | Annotated[int, Interval(ge=0, le=20)])


def keep_examples(
    wanted: int | str,
    pipeline: Pipeline,
    hardware: Hardware,
    manifest: Manifest,
    folder: RunFolder,
    result: Result | None = None,
) -> None:
    """Without a `result`, the job had finished before, and gains examples only if asked."""
    is_own = manifest.has_own_audio or mixes_in_own_audio(pipeline.chain.settings)
    if wanted == "auto":
        may_pass_on = manifest.corpus in CREDITS and not is_own
        wanted = _USUAL_COUNT if may_pass_on and result is not None else 0
    if not wanted:
        return
    result = result or Result(read_score_table(folder.scores), folder.read_metrics())
    if (threshold := result.metrics["threshold"]) is None:
        return
    chosen = typical_passes(result.table, threshold, int(wanted))
    chain, stored, kept = pipeline.chain, ExampleFolder(folder), []
    trials = manifest.trials[manifest.trials["utterance"].isin(chosen["utterance"])]
    few = replace(manifest, trials=trials.reset_index(drop=True))
    split = Split(few, np.zeros(len(trials)), chain.trim_silence, sample_rate=chain.sample_rate)
    rows = [trials["utterance"].tolist().index(name) for name in chosen["utterance"]]
    for number, clips in enumerate(heard_singly(pipeline, split, rows, hardware)):
        trial = chosen.iloc[number]
        for path, clip in zip(stored.files(number), clips, strict=True):
            samples = clip[: _MAX_DURATION_S * chain.sample_rate]
            write_audio(path, samples / max(1, np.abs(samples).max()), chain.sample_rate)
        is_cut = len(clips[0]) > _MAX_DURATION_S * chain.sample_rate
        kept.append(Example(trial["utterance"], trial["attack"], trial["method"], is_cut))
    stored.write(kept, result.metrics, is_own)


def typical_passes(table: pd.DataFrame, threshold: float, count: int) -> pd.DataFrame:
    """Of the attacks that get past most, in turn, the passing fakes with the most middling scores.

    The highest scores would make an attack sound better than it is.
    """
    fakes = table[spoof_rows(table)]
    has_passed = fakes["score"] > threshold
    passed = fakes.assign(share=has_passed.groupby(fakes["attack"]).transform("mean"))[has_passed]
    middle = passed.groupby("attack")["score"].transform("median")
    passed = passed.assign(distance=(passed["score"] - middle).abs())
    passed["turn"] = passed.groupby("attack")["distance"].rank(method="first")
    return passed.sort_values(["turn", "share", "attack"], ascending=[True, False, True])[:count]
