"""The settings under `trainer`: what is learnt, and on which hardware."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from annotated_types import Ge, Interval

from cidet.errors import InputError, did_you_mean
from cidet.runtime.array_cache import ArrayCache
from cidet.runtime.caches import is_writable, temporary_cache
from cidet.runtime.cores import core_count
from cidet.settings import Count, NonNegative, Positive, check, check_arguments, checked_under
from cidet.transforms.kernels.usable_gpu import require_usable_gpu

_MAX_LOADER_WORKERS = 8
_Fraction = Annotated[float, Interval(ge=0, le=1)]
_LIGHTNING_SPELLINGS = {
    "precision": {
        **dict.fromkeys(["32", "32-true"], "float32"),
        **dict.fromkeys(["bf16", "bf16-mixed"], "bfloat16"),
        **dict.fromkeys(["16", "16-mixed"], "float16"),
    },
    "accelerator": {"gpu": "cuda"},
}
_DERIVED = ("lightning", "ends_by_steps")  # of a recipe, and no settings
# With any of these, a run is for debugging, and its figures are no result.
_SHORTENING = ("fast_dev_run", "limit_train_batches", "limit_val_batches", "overfit_batches")
# Lightning would take these, and they would have no effect.
_OVERRULED = {
    **dict.fromkeys(
        ["limit_test_batches", "limit_predict_batches"], "To test less, set sample.eval."
    ),
    **dict.fromkeys(
        ["use_distributed_sampler", "reload_dataloaders_every_n_epochs"],
        "cidet makes each epoch's batches itself.",
    ),
    "enable_checkpointing": "A run always writes best.ckpt and last.ckpt.",
}


@checked_under("trainer")
@dataclass(frozen=True)
class Recipe:
    max_epochs: Count
    batch_size: Annotated[int, Ge(2)]
    learning_rate: Positive
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    keep_on_tie: Literal["first", "last"] = "first"
    average_best: bool = False
    fixed_carrier: bool = False
    clips_per_epoch: Annotated[int, Interval(gt=0, le=10**7)] | None = None
    bonafide_share: Annotated[float, Interval(gt=0, lt=1)] | None = None
    checkpoint_minutes: NonNegative = 10
    # Lightning leaves these three to a module that steps its own optimisers.
    accumulate_grad_batches: Count = 1
    gradient_clip_val: NonNegative = 0
    gradient_clip_algorithm: Literal["norm", "value"] = "norm"
    lightning: dict[str, Any] = field(default_factory=dict)  # the Trainer's other arguments
    ends_by_steps: bool = False  # max_epochs was -1

    @classmethod
    def from_settings(cls, trainer: Mapping[str, Any]) -> "Recipe":
        own, others = _share_of(cls, trainer), _for_lightning(trainer)
        for key in others.keys() & _OVERRULED:
            raise InputError(f"trainer.{key} would have no effect. {_OVERRULED[key]}")
        if is_open := own.get("max_epochs") == -1:
            if not (isinstance(steps := others.get("max_steps"), int) and steps > 0):
                raise InputError(
                    "A schedule must know the run's length, so trainer.max_epochs=-1 needs "
                    "+trainer.max_steps. With early stopping, give a large trainer.max_epochs."
                )
            own["max_epochs"] = steps
        check_arguments("trainer", cls, [*own])
        for key in others.keys() & _SHORTENING[1:]:
            check(f"trainer.{key}", others[key], Annotated[int, Ge(0)] | _Fraction)
        return cls(**own, lightning=others, ends_by_steps=is_open)

    def fitted_to(self, batches_per_epoch: int) -> "Recipe":
        """With as many epochs as `max_steps` takes, where their number was left open."""
        updates = -(-batches_per_epoch // self.accumulate_grad_batches)
        if not (self.ends_by_steps and updates):
            return self
        return replace(self, max_epochs=-(-self.lightning["max_steps"] // updates))

    @property
    def shortened_by(self) -> list[str]:
        """The float 1.0 means all batches, and the whole number 1 means one."""
        given = {key: self.lightning[key] for key in _SHORTENING if key in self.lightning}
        off = {key: ("1.0",) if "limit" in key else ("0", "0.0", "False") for key in given}
        return [f"trainer.{k}={value}" for k, value in given.items() if str(value) not in off[k]]


@checked_under("trainer")
@dataclass(frozen=True)
class Hardware:
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    devices: Count = 1  # on each node
    num_nodes: Count = 1
    loader_workers: Annotated[int, Interval(ge=0, le=256)] | Literal["auto"] = "auto"
    cache_gb: NonNegative = 20
    cache_folder: str | None = None

    def __post_init__(self) -> None:
        if self.cache_folder and not is_writable(Path(self.cache_folder).expanduser().absolute()):
            raise InputError(f"trainer.cache_folder, {self.cache_folder}, cannot be written to.")
        if self.accelerator != "cpu":
            require_usable_gpu()
        if self.accelerator == "cuda" and not torch.cuda.is_available():
            raise InputError("trainer.accelerator is cuda, but PyTorch finds no GPU.")
        if self.uses_cuda and self.devices > (found := torch.cuda.device_count()):
            raise InputError(
                f"trainer.devices is {self.devices}, but PyTorch finds {found} GPU(s)."
            )

    @classmethod
    def from_settings(cls, trainer: Mapping[str, Any], trains: bool = False) -> "Hardware":
        if not trains and (others := _for_lightning(trainer)):
            raise InputError(f"trainer.{next(iter(others))} is for training only.")
        own = _share_of(cls, trainer)
        if own.get("devices") in ("auto", -1):
            on_cpu = own.get("accelerator") == "cpu"
            own["devices"] = 1 if on_cpu else max(1, torch.cuda.device_count())
        if isinstance(listed := own.get("devices"), list):
            if listed != list(range(len(listed))):
                raise InputError(
                    f"To choose GPUs, set CUDA_VISIBLE_DEVICES={','.join(map(str, listed))} and "
                    f"trainer.devices={len(listed)}."
                )
            own["devices"] = len(listed)
        return cls(**own)

    def __str__(self) -> str:
        return f"{self.process_count} {'GPU(s)' if self.uses_cuda else 'CPU process(es)'}"

    @property
    def process_count(self) -> int:
        return self.devices * self.num_nodes

    @property
    def uses_cuda(self) -> bool:
        return self.accelerator != "cpu" and torch.cuda.is_available()

    @property
    def device(self) -> torch.device:
        return (
            torch.device("cuda", torch.cuda.current_device())
            if self.uses_cuda
            else torch.device("cpu")
        )

    @property
    def worker_count(self) -> int:
        if self.loader_workers != "auto":
            return int(self.loader_workers)
        spare = max(0, core_count() // self.devices - 1)
        return min(_MAX_LOADER_WORKERS, spare) if self.uses_cuda else 0

    @cached_property
    def cache(self) -> ArrayCache | None:
        """By default among the temporary files, which on a cluster are local and have no quota."""
        if not self.cache_gb:
            return None
        if not self.cache_folder:
            return ArrayCache(temporary_cache("clips"), self.cache_gb * 1e9)
        (parent := Path(self.cache_folder).expanduser().absolute()).mkdir(
            parents=True, exist_ok=True
        )
        return ArrayCache(parent / "cidet-clips", self.cache_gb * 1e9)

    def record(self) -> dict[str, object]:
        """What a run folder keeps of it."""
        return {
            "instructions": torch.backends.cpu.get_cpu_capability(),
            "threads": torch.get_num_threads(),
            "gpu": torch.cuda.get_device_name(self.device) if self.uses_cuda else None,
            "cuda": torch.version.cuda if self.uses_cuda else None,
            "processes": self.process_count,
        }

    def precision_for(self, recipe: Recipe) -> str:
        if recipe.precision != "auto":
            return recipe.precision
        if self.uses_cuda:
            is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            # The CPU must have the instructions, and ONEDNN_MAX_CPU_ISA must not forbid them.
            is_native = (
                torch.cpu._is_avx512_bf16_supported()
                and torch.backends.mkldnn.is_available()
                and torch.ops.mkldnn._is_mkldnn_bf16_supported()
            )
        return "bfloat16" if is_native else "float32"


def _share_of(kind: type, trainer: Mapping[str, Any]) -> dict[str, Any]:
    names = [each.name for each in fields(kind) if trainer.get(each.name) is not None]
    return {n: _LIGHTNING_SPELLINGS.get(n, {}).get(str(trainer[n]), trainer[n]) for n in names}


def _for_lightning(trainer: Mapping[str, Any]) -> dict[str, Any]:
    own = [each.name for each in (*fields(Recipe), *fields(Hardware)) if each.name not in _DERIVED]
    others = {key: value for key, value in trainer.items() if key not in own and value is not None}
    if others:
        from pytorch_lightning import Trainer  # slow to import, and scoring can do without

        known = [*own, *inspect.signature(Trainer).parameters]
        for key in (key for key in others if key not in known):
            raise InputError(f"There is no trainer.{key}.{did_you_mean(key, known)}")
    return others
