"""The LightningModules around a pipeline: one that scores, and one that also learns."""

from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from cidet.errors import InputError
from cidet.models import GradientDetector
from cidet.runtime.array_cache import lending
from cidet.training import ranks
from cidet.training.batches import Batch
from cidet.training.optimisers import OptimiserChoice
from cidet.training.pipeline import Pipeline
from cidet.training.recipe import Recipe
from cidet.training.seeds import derived_seed
from cidet.transforms.precision import full_precision

Scored = tuple[Tensor, Tensor, Tensor]  # rows, scores, and whether the chain left only silence


class ScoringModule(LightningModule):
    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.pipeline = pipeline

    def transfer_batch_to_device(self, batch: Any, device: torch.device, index: int) -> Any:
        if isinstance(batch, list):
            return [self.pipeline.placed(group, device) for group in batch]
        return self.pipeline.placed(batch, device)

    def forward(self, groups: list[Batch]) -> Tensor:
        with full_precision(self.device):
            return self.pipeline.detector.score(self.pipeline.hear_together(groups))

    def on_predict_start(self) -> None:
        ranks.copy_buffers_from_main(self.pipeline)

    def predict_step(self, batch: Batch) -> Scored:
        with full_precision(self.device), lending(batch.cache):
            clips = self.pipeline.hear(batch)
            is_silenced = clips.original.any(dim=1) & ~clips.waveform.any(dim=1)
            return batch.rows, self.pipeline.detector.score(clips), is_silenced


class TrainingModule(ScoringModule):
    def __init__(
        self,
        pipeline: Pipeline,
        recipe: Recipe,
        steps_per_epoch: int,
        precision: str = "float32",
        seed: int = 0,
        choice: OptimiserChoice | None = None,
    ) -> None:
        """The pipeline must be on its device, so that the optimisers keep their state there."""
        super().__init__(pipeline)
        self.automatic_optimization = False  # AIR has two optimisers for one loss
        self.recipe, self.seed, self.choice = recipe, seed, choice or OptimiserChoice()
        self._steps_per_epoch, self._autocast_type = steps_per_epoch, getattr(torch, precision)
        updates = -(-steps_per_epoch // recipe.accumulate_grad_batches)
        self.schedules = self.choice.schedules(pipeline, recipe, updates)
        device = self.schedules[0].optimizer.param_groups[0]["params"][0].device
        self.scaler = torch.amp.GradScaler(device.type, enabled=precision == "float16")
        self.step = 0  # batches so far
        self.losses: list[Tensor] = []  # of this epoch, left on the device
        self.dev_scores: list[Scored] = []

    @property
    def is_between_updates(self) -> bool:
        """As in Lightning, an epoch's last batch always ends an accumulation."""
        return self.step % self._steps_per_epoch % self.recipe.accumulate_grad_batches == 0

    def configure_optimizers(self) -> list[Optimizer]:
        return [schedule.optimizer for schedule in self.schedules]

    def training_step(self, groups: list[Batch]) -> Tensor:
        # For crops and dropout.
        torch.manual_seed(derived_seed("step", self.seed, self.step, ranks.rank()))
        clips, detector = self.pipeline.hear_together(groups), self.pipeline.detector
        assert isinstance(detector, GradientDetector)
        is_mixed = self._autocast_type != torch.float32
        with (
            torch.autocast(self.device.type, self._autocast_type, is_mixed),
            lending(groups[0].cache),
        ):
            loss = detector.batch_loss(clips)
        loss = loss + self.pipeline.penalty(groups)
        if self.step == 0 and clips.waveform.requires_grad:
            clips.waveform.retain_grad()
        self.manual_backward(self.scaler.scale(loss / self.recipe.accumulate_grad_batches))
        if self.step == 0:
            self._check_chain_learns(clips.waveform)
        self.step += 1
        if self.is_between_updates:
            self._update()
        self.losses.append(self.trainer.strategy.reduce(loss.detach()))
        period = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if period and self.step % period == 0:
            self._log_recent_loss(period)
        return loss.detach()

    def on_validation_start(self) -> None:
        self.dev_scores.clear()
        self.on_predict_start()

    def validation_step(self, batch: Batch) -> None:
        self.dev_scores.append(self.predict_step(batch))

    def mean_loss(self, steps: int | None = None) -> float:
        """Over this epoch, or its latest steps."""
        recent = self.losses[-steps:] if steps else self.losses
        loss = torch.stack([loss.to(self.device) for loss in recent]).mean().item()
        if not np.isfinite(loss):
            raise InputError(
                f"Training diverged: the loss is {loss} by step {self.step}. "
                "Try a lower trainer.learning_rate, or trainer.precision=float32."
            )
        return loss

    def _update(self) -> None:
        # Lightning counts a step, and calls its hooks, for the optimiser that it wraps.
        wrapped = self.optimizers()
        optimizers: list[Any] = [wrapped[0] if isinstance(wrapped, list) else wrapped]
        optimizers += [schedule.optimizer for schedule in self.schedules[1:]]
        for optimizer in optimizers:
            self.scaler.unscale_(optimizer)
        # Not `scaler.step`, whose word to skip never reaches a fused optimiser through the wrapper.
        gradients = (each.grad for each in self.parameters() if each.grad is not None)
        has_overflown = self.scaler.is_enabled() and not all(g.isfinite().all() for g in gradients)
        if limit := self.recipe.gradient_clip_val:
            is_norm = self.recipe.gradient_clip_algorithm == "norm"
            clip = nn.utils.clip_grad_norm_ if is_norm else nn.utils.clip_grad_value_
            clip(self.parameters(), limit)
        for optimizer, schedule in zip(optimizers, self.schedules, strict=True):
            if not has_overflown:
                optimizer.step()
            schedule.optimizer.zero_grad()
            if self.choice.is_per_step(schedule):
                schedule.step()
        self.scaler.update()

    def _check_chain_learns(self, heard: Tensor) -> None:
        learnt = [each for each in self.pipeline.chain.parameters() if each.requires_grad]
        if learnt and heard.grad is None:  # A penalty reaches them whatever the detector does.
            raise InputError(
                "The chain has parameters, but no gradient reaches them through this detector. "
                "Choose another detector, or give them requires_grad=False."
            )

    def _log_recent_loss(self, steps: int) -> None:
        curves = {"train/loss": self.mean_loss(steps)}
        self.log("train/loss", curves["train/loss"], prog_bar=True, logger=False)
        curves["train/learning_rate"] = float(self.schedules[0].optimizer.param_groups[0]["lr"])
        for logger in self.loggers:
            logger.log_metrics(curves, self.step)
