"""Training and scoring as `cidet train` runs them, from the files to the optimiser."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer

from benchmarks.gpu.sweep import TRAIN_SIMULATORS
from benchmarks.originals import LEARNING_RATE
from benchmarks.timing import Result, once_s
from cidet.data import load_manifest
from cidet.models import GradientDetector, build_detector
from cidet.training.batches import Split
from cidet.training.data_module import TrainingData
from cidet.training.loops import HeardClips, fitting_trainer, score_split
from cidet.training.module import TrainingModule
from cidet.training.pipeline import Pipeline
from cidet.training.recipe import Hardware, Recipe
from cidet.transforms import Chain

_MOST_STEPS = 60


class _Stopwatch(Callback):
    """Times the last three quarters of an epoch."""

    def __init__(self, device: str) -> None:
        self._wait_for_device = torch.get_device_module(device).synchronize
        self.steps, self.waited_s, self.started_s, self.ended_s = 0, 0.0, 0.0, 0.0

    def on_train_batch_start(self, *_: Any) -> None:
        if self.started_s:
            self.steps += 1
            self.waited_s += time.perf_counter() - self.ended_s

    def on_train_batch_end(self, trainer: Trainer, *hook_arguments: Any) -> None:
        index, count = hook_arguments[-1], trainer.num_training_batches
        if index in (count // 4, count - 1):
            self._wait_for_device()
        self.ended_s = time.perf_counter()
        if index == count // 4:
            self.started_s = self.ended_s


def rates(architecture: str, batch: int, root: Path, device: str) -> Result:
    """For each simulator: clips a second in training and in scoring, and the loader's share."""
    hardware, recipe = (
        Hardware.from_settings({"accelerator": device, "cache_gb": 0}),
        Recipe(1, batch, LEARNING_RATE),
    )
    train, dev = (Split.checked(load_manifest("custom", each, root)) for each in ("train", "dev"))
    detector = build_detector({"architecture": architecture}).to(hardware.device)
    assert isinstance(detector, GradientDetector)
    values = {}
    for name in TRAIN_SIMULATORS:
        pipeline = Pipeline(detector, Chain({"name": name})).to(hardware.device).train()
        if name == TRAIN_SIMULATORS[0]:
            detector.fit([next(iter(HeardClips(pipeline, dev, hardware)))])
        module = TrainingModule(pipeline, recipe, _MOST_STEPS, hardware.precision_for(recipe))
        watch = _Stopwatch(device)
        limits = {"max_epochs": 1, "limit_train_batches": _MOST_STEPS, "limit_val_batches": 0}
        trainer = fitting_trainer(hardware, [watch], enable_checkpointing=False, **limits)
        trainer.fit(module, datamodule=TrainingData(pipeline, train, dev, recipe, hardware, seed=0))
        span_s = watch.ended_s - watch.started_s
        values[f"{name} training"] = watch.steps * batch / span_s
        values[f"{name} waiting"] = watch.waited_s / span_s
        values[f"{name} scoring"] = len(dev) / once_s(partial(score_split, pipeline, dev, hardware))
    return Result(values=values)
