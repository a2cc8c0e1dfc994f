"""The optimisers and schedules of a pipeline: the detector's own, or those that the user chose."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from cidet.errors import InputError
from cidet.models import GradientDetector
from cidet.training.pipeline import Pipeline
from cidet.training.recipe import Recipe

_LENGTH_ARGUMENTS = ("T_max", "total_steps", "total_iters")  # in PyTorch's schedules


@dataclass(frozen=True)
class OptimiserChoice:
    """Each is a class with its settings bound, or None for the detector's own."""

    optimizer: Callable[..., Optimizer] | None = None
    scheduler: Callable[..., LRScheduler] | None = None
    interval: str = "step"  # or epoch: how often the chosen schedule moves

    @property
    def is_detectors_own(self) -> bool:
        return self.optimizer is None and self.scheduler is None

    def schedules(self, pipeline: Pipeline, recipe: Recipe, steps: int) -> list[LRScheduler]:
        """`steps` counts an epoch's steps of the optimiser. Stages that learn get Adam."""
        assert isinstance(pipeline.detector, GradientDetector)
        own = pipeline.detector.schedules(recipe.learning_rate, recipe.max_epochs, steps)
        if learnt := pipeline.chain.parameter_groups(recipe.learning_rate):
            own = [*own, _constant(torch.optim.Adam(learnt, recipe.learning_rate))]
        if self.is_detectors_own:
            return own
        optimizers = [schedule.optimizer for schedule in own]
        groups = [group for each in optimizers for group in each.param_groups]
        for group in groups:  # undoes the first move of the detector's schedule
            group["lr"] = group.pop("initial_lr", group["lr"])
        length = recipe.max_epochs * (steps if self.interval == "step" else 1)
        if self.interval == "step" and recipe.lightning.get("max_steps", -1) > 0:
            length = min(length, recipe.lightning["max_steps"])
        try:
            if self.optimizer is not None:  # Each part keeps its rate, as a front end must.
                chosen = self.optimizer([{"params": g["params"], "lr": g["lr"]} for g in groups])
                usual = inspect.signature(type(chosen)).parameters.get("lr")
                if usual and usual.default not in (chosen.defaults.get("lr"), usual.empty):
                    raise ValueError("set the learning rate with trainer.learning_rate.")
                for each in optimizers:  # such as FastAudio's clipping; PyTorch has no getter
                    chosen._optimizer_step_pre_hooks.update(each._optimizer_step_pre_hooks)
                    chosen._optimizer_step_post_hooks.update(each._optimizer_step_post_hooks)
                optimizers = [chosen]
            return [self._scheduled(each, length) for each in optimizers]
        except (TypeError, ValueError) as error:
            raise InputError(f"Cannot build the optimizer or the scheduler: {error}") from error

    def is_per_step(self, schedule: LRScheduler) -> bool:
        is_on_dev = self.scheduler is not None and isinstance(schedule, ReduceLROnPlateau)
        return self.interval == "step" and not is_on_dev

    def _scheduled(self, optimizer: Optimizer, length: int) -> LRScheduler:
        if self.scheduler is None:
            return _constant(optimizer)
        filled: dict[str, Any] = dict.fromkeys(_LENGTH_ARGUMENTS, length)
        filled["max_lr"] = [group["lr"] for group in optimizer.param_groups]
        taken = inspect.signature(self.scheduler).parameters.values()
        unset = [each.name for each in taken if each.default in (None, inspect.Parameter.empty)]
        return self.scheduler(optimizer, **{key: filled[key] for key in unset if key in filled})


def _constant(optimizer: Optimizer) -> LRScheduler:
    return LambdaLR(optimizer, lambda _: 1.0)
