"""Passes over a split: Lightning trainers set up for cidet, scoring, and plain reading."""

import signal
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import (
    BatchSizeFinder,
    GradientAccumulationScheduler,
    LearningRateFinder,
    ProgressBar,
    StochasticWeightAveraging,
)
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from tqdm import tqdm

from cidet.errors import InputError, first_few
from cidet.models import Clips
from cidet.runtime.cautions import caution_once
from cidet.runtime.progress import progress_bar
from cidet.training import ranks
from cidet.training.batches import Split
from cidet.training.module import Scored, ScoringModule
from cidet.training.pipeline import Pipeline
from cidet.training.recipe import Hardware
from cidet.training.simulation import ScoringBatches

# These need Lightning to step the optimiser, which the training module does itself.
_INSTEAD_OF = {
    StochasticWeightAveraging: "EMAWeightAveraging or trainer.average_best=true",
    GradientAccumulationScheduler: "trainer.accumulate_grad_batches",
    LearningRateFinder: "a sweep over trainer.learning_rate",
    BatchSizeFinder: "a sweep over trainer.batch_size",
}


def fitting_trainer(hardware: Hardware, callbacks: list[Callback], **given: Any) -> Trainer:
    """`given` are the Trainer's own arguments, which win over cidet's."""
    for kind, other in _INSTEAD_OF.items():
        if any(isinstance(each, kind) for each in callbacks):
            raise InputError(
                f"{kind.__name__} cannot work, since cidet steps its own optimisers. Use {other}."
            )
    if given.get("strategy") in ("auto", "ddp", "ddp_find_unused_parameters_true"):
        del given["strategy"]  # cidet has started the processes already
    if ranks.count() > 1:
        # Buffers are copied before scoring instead; layer drop leaves parameters unused.
        strategy = DDPStrategy(broadcast_buffers=False, find_unused_parameters=True)
        given = {"strategy": strategy, "num_nodes": hardware.num_nodes} | given
        given["devices"] = hardware.devices
    if any(isinstance(each, ProgressBar) for each in callbacks):
        given.setdefault("enable_progress_bar", True)
    bars = [] if "enable_progress_bar" in given else [_ProgressBars("dev")]
    try:
        return _trainer(hardware, [*callbacks, *bars], **given)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer's settings. {error}") from error


def score_split(pipeline: Pipeline, split: Split, hardware: Hardware) -> np.ndarray:
    """One score per trial, in the manifest's order. Batches are the same at any device count."""
    trainer = _trainer(hardware, [_ProgressBars(split.manifest.split)], enable_checkpointing=False)
    loader = ScoringBatches(pipeline, split, ranks.own_share(split.scoring_draws()), hardware)
    with passing_on_interrupts():
        batches: Any = trainer.predict(ScoringModule(pipeline), loader)
    scores = gathered_scores(batches, split)
    assert len(scores) == len(split), "a trial was not scored"
    return scores.to_numpy()


def gathered_scores(batches: Sequence[Scored], split: Split) -> pd.Series:
    """Those of all processes, by the rows of the manifest."""
    own = [row for batch in batches for row in zip(*(t.tolist() for t in batch), strict=True)]
    table = pd.DataFrame(ranks.gathered(own), columns=["row", "score", "is_silenced"])
    table = table.drop_duplicates("row").set_index("row").sort_index()  # two may share a batch
    silenced = split.manifest.trials["utterance"].iloc[table.index[table["is_silenced"]]]
    if len(silenced):
        caution = (
            f"The simulator passes on nothing of {len(silenced):,} of {len(table):,} "
            f"{split.manifest.split} clips, so the detector scores silence: "
            f"{first_few(silenced, 3)}."
        )
        caution_once([caution])
    return table["score"]


@contextmanager
def passing_on_interrupts() -> Iterator[None]:
    """Lightning answers Ctrl-C by exiting with status 1, and ignores any further one."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)
        raise stop.__context__ from None


@contextmanager
def passing_on_refusals() -> Iterator[None]:
    """Lightning checks some settings only as it runs. Failures in other code keep their trace."""
    try:
        yield
    except (MisconfigurationException, RuntimeError, ValueError) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        if "pytorch_lightning" not in place.filename or not str(place.line).startswith("raise"):
            raise
        raise InputError(f"Lightning refuses the trainer's settings. {error}") from error


def _trainer(hardware: Hardware, callbacks: list[Callback], **given: Any) -> Trainer:
    """By itself it writes no files, starts no processes and leaves Slurm to submitit."""
    plugins = given.pop("plugins", [])
    own: dict[str, Any] = {
        "accelerator": hardware.device.type,
        "devices": [hardware.device.index] if hardware.uses_cuda else 1,
        "plugins": [LightningEnvironment(), *(plugins if isinstance(plugins, list) else [plugins])],
        "callbacks": [*callbacks, _KeepTerminationHandler()],
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "inference_mode": False,
        "log_every_n_steps": 10,
    }
    # Each epoch's loader holds the very batches of this process.
    needed: dict[str, Any] = {
        "use_distributed_sampler": False,
        "reload_dataloaders_every_n_epochs": 1,
    }
    return Trainer(**own | given | needed)


class _KeepTerminationHandler(Callback):
    """On SIGTERM Lightning exits with status 0, which Slurm and shells take for success."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, *_: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._handler)

    def on_predict_start(self, *_: Any) -> None:
        self.on_train_start()


@dataclass(frozen=True)
class HeardClips:
    """A split as the detector hears it when scoring. It can be read any number of times."""

    pipeline: Pipeline
    split: Split
    hardware: Hardware

    def __iter__(self) -> Iterator[Clips]:
        with progress_bar(f"Reading {self.split.manifest.split}", len(self.split), "clip") as bar:
            draws = self.split.scoring_draws()
            for batch in ScoringBatches(self.pipeline, self.split, draws, self.hardware):
                with torch.no_grad():
                    clips = self.pipeline.hear(batch)
                yield clips
                bar.update(len(batch.rows))


class _ProgressBars(Callback):
    """Lightning's own bars flood log files."""

    def __init__(self, scoring: str) -> None:
        self._scoring, self._bars = f"Scoring {scoring}", list[tqdm]()

    def on_train_epoch_start(self, trainer: Trainer, _: LightningModule) -> None:
        label = f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"
        self._bars.append(progress_bar(label, int(trainer.num_training_batches), "batch"))

    def on_validation_start(self, trainer: Trainer, _: LightningModule) -> None:
        self._bars.append(progress_bar(self._scoring, int(trainer.num_val_batches[0]), "batch"))

    def on_predict_start(self, trainer: Trainer, _: LightningModule) -> None:
        self._bars.append(progress_bar(self._scoring, int(trainer.num_predict_batches[0]), "batch"))

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._bars[-1].set_postfix(trainer.progress_bar_metrics, refresh=False)
        self._advance()

    def on_exception(self, *_: Any) -> None:
        while self._bars:
            self._close()

    def _advance(self, *_: Any, **__: Any) -> None:
        self._bars[-1].update()

    def _close(self, *_: Any, **__: Any) -> None:
        self._bars.pop().close()

    on_validation_batch_end = on_predict_batch_end = _advance
    on_train_epoch_end = on_validation_end = on_predict_end = _close
