"""Scoring the speech in recordings of any length, by windows, and dev's in the same way."""

import logging
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd
import torch
from torch.nn.utils.rnn import pad_sequence

from cidet.data import Manifest
from cidet.data.manifest import sampled
from cidet.data.speech import Preparation, Speech
from cidet.errors import InputError
from cidet.runtime.array_cache import ArrayCache, lending
from cidet.runtime.progress import progress_bar
from cidet.scoring.verdicts import RecordingCalibration
from cidet.training.batches import Batch, cached_audio
from cidet.training.pipeline import Pipeline
from cidet.training.simulation import Simulation
from cidet.transforms.channel.base import refuse_clips_as_noise
from cidet.transforms.precision import full_precision

log = logging.getLogger(__name__)

CARRIER_SEED = 0  # for every window, or a file's name would sway its verdict

_BATCH_SAMPLES = 2**20
_DEV_BONAFIDE, _DEV_SPOOF = 300, 240  # clips at most
_DEV_CLIP_S = 20  # of each at most
_TRIAL_CLIPS = 32  # of each class, on which the layouts are compared


def score_speech(
    pipeline: Pipeline,
    recordings: dict[str, Speech],
    preparation: Preparation,
    device: torch.device,
    simulation: Simulation | None = None,
) -> pd.DataFrame:
    """A row for each window: utterance, start_s, stop_s, speech_s and score.

    Each window is simulated as an utterance, like the clips in training.
    """
    rate, longest = pipeline.detector.sample_rate, pipeline.detector.window_samples
    windows = [
        (name, window)
        for name, speech in recordings.items()
        for window in preparation.windows(speech, longest)
    ]
    table = pd.DataFrame(
        [(name, w[0, 0] / rate, w[-1, 1] / rate, np.diff(w).sum() / rate) for name, w in windows],
        columns=["utterance", "start_s", "stop_s", "speech_s"],
    )
    size = max(1, _BATCH_SAMPLES // max(longest or 4 * rate, round(table["speech_s"].max() * rate)))
    pipeline.to(device).eval()
    scores = []
    for start in range(0, len(windows), size):
        group = windows[start : start + size]
        clips = [preparation.clip(recordings[name], window, longest) for name, window in group]
        rows = torch.arange(len(clips))
        batch = Batch(
            pad_sequence([*map(torch.from_numpy, clips)], batch_first=True),
            torch.tensor([len(clip) for clip in clips]),
            torch.full_like(rows, CARRIER_SEED),
            torch.zeros_like(rows, dtype=torch.bool),  # unknown, and never read in scoring
            rows,
            [name for name, _ in group],
            preparation.layout != "uncut",
            recurs=simulation is not None,
        )
        batch = simulation(batch) if simulation else pipeline.placed(batch, device)
        with torch.no_grad(), full_precision(device), lending(batch.cache):
            scores += pipeline.detector.score(pipeline.hear(batch)).tolist()
    if len(failed := table["utterance"][~np.isfinite(scores)]):
        raise InputError(f"The detector's score for {failed.iloc[0]} is not finite.")
    return table.assign(score=scores)


def fit_calibration(
    pipeline: Pipeline, dev: Manifest, device: torch.device, cache: ArrayCache | None = None
) -> RecordingCalibration:
    refuse_clips_as_noise(pipeline.chain, dev_sample(dev))
    trials, clips = _dev_speech(dev, pipeline.detector.sample_rate, cache)
    simulation = Simulation(pipeline.to(device).eval(), device, cache) if cache else None
    level_dbfs = round(float(np.median([speech.level_dbfs() for speech in clips.values()])), 1)

    def scored(part: pd.DataFrame, layout: str) -> pd.DataFrame:
        speech = {name: clips[name] for name in part["utterance"]}
        preparation = Preparation(layout, level_dbfs)
        return score_speech(pipeline, speech, preparation, device, simulation).merge(part)

    tried = trials.sample(frac=1, random_state=0).groupby("label").head(_TRIAL_CLIPS)
    rest = trials.drop(tried.index)
    with progress_bar("Calibrating for recordings", len(trials), "clip") as bar:
        layout, *tables = _best_layout(lambda layout: scored(tried, layout))
        bar.update(len(tried))
        for _, part in rest.groupby(np.arange(len(rest)) // _TRIAL_CLIPS):
            tables.append(scored(part, layout))
            bar.update(len(part))
    return RecordingCalibration.fit(
        pd.concat(tables, ignore_index=True),
        corpus=dev.corpus,
        trials=len(dev.trials),
        layout=layout,
        level_dbfs=level_dbfs,
    )


def dev_sample(dev: Manifest) -> Manifest:
    """The trials that are scored: few enough for every training job to afford."""
    is_spoof = dev.trials["label"] == "spoof"
    per_attack = max(1, _DEV_SPOOF // dev.trials["attack"][is_spoof].nunique())
    return sampled(dev, _DEV_BONAFIDE, per_attack, seed=0)


def _dev_speech(
    dev: Manifest, rate: int, cache: ArrayCache | None
) -> tuple[pd.DataFrame, dict[str, Speech]]:
    trials, clips = dev_sample(dev).trials, {}
    for name, path in zip(trials["utterance"], trials["path"], strict=True):
        (samples,) = cached_audio([path], rate, cache)
        # The copy frees the rest of a long clip.
        speech = Speech.find(samples[: _DEV_CLIP_S * rate].copy(), rate)
        if len(speech.stretches):
            clips[name] = speech
    if count := len(trials) - len(clips):
        log.warning("%d dev clips hold no speech, so verdicts on recordings ignore them.", count)
    trials = trials[trials["utterance"].isin(clips)]
    if trials["label"].nunique() < 2:
        raise InputError(f"{dev.corpus} dev needs both bona fide and fake clips that hold speech.")
    return trials[["utterance", "label", "speaker", "attack"]], clips


def _best_layout(scored: Callable[[str], pd.DataFrame]) -> tuple[str, pd.DataFrame]:
    """And the windows as they were scored in it."""
    tables = {}
    for layout in ("bare", "padded"):
        # A detector that reads times from files refuses excerpts. Any other refusal comes again.
        with suppress(InputError):
            tables[layout] = scored(layout)
    tables = tables or {"uncut": scored("uncut")}
    return max(tables.items(), key=lambda item: _separation(item[1]))


def _separation(windows: pd.DataFrame) -> tuple[float, float]:
    """Rises with the clips' area under the ROC curve, then with d', as few clips often tie."""
    scores = windows.groupby(["label", "utterance"])["score"].mean()
    gap = scores["bonafide"].mean() - scores["spoof"].mean()
    return scores.rank()["bonafide"].mean(), gap / (scores.std(ddof=0) or 1)
