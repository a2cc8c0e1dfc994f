"""The GPU-hours of `experiment=paper`, worked out from rates in clips a second."""

from collections.abc import Mapping
from typing import NamedTuple

SEEDS, EPOCHS = 3, 100
TRAIN_SIMULATORS = "none", "gmt", "mvc"
TEST_SIMULATORS = "none", "none", "gmt", "mvc"  # level_matched costs what clean audio does
TEST_CLIPS = 71_237 + 148_176 + 533_928  # the eval trials of 2019 LA, 2021 LA and 2021 DF


class Job(NamedTuple):
    batch: int
    train_clips: int = 25_380
    dev_clips: int = 24_844


# BTS-E trains on text-to-speech attacks only. VTR's 2,300 clips are work for the CPU.
JOBS = {"air": Job(64), "fastaudio": Job(4), "btse": Job(64, 17_780, 17_412)}


def gpu_hours(job: Job, clips_per_s: Mapping[str, float]) -> float:
    """Of one detector's nine jobs. Rates are named like "gmt training" and "gmt scoring"."""
    epochs_s = sum(
        job.train_clips / clips_per_s[f"{name} training"]
        + job.dev_clips / clips_per_s[f"{name} scoring"]
        for name in TRAIN_SIMULATORS
    )
    tests_s = sum(
        (job.dev_clips + TEST_CLIPS) / clips_per_s[f"{name} scoring"] for name in TEST_SIMULATORS
    )
    return SEEDS * (EPOCHS * epochs_s + len(TRAIN_SIMULATORS) * tests_s) / 3600
