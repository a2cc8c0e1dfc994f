"""What training starts from: new weights, published ones, or a checkpoint to fine-tune."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from cidet.data.augment import augmentation_label
from cidet.errors import InputError
from cidet.io.files import short_digest
from cidet.jobs.job import Job
from cidet.jobs.loading import check_described, checkpoint_pipeline, pretrained_pipeline
from cidet.models import GradientDetector
from cidet.runtime.composition import composed, options, plain
from cidet.training.checkpoint import Checkpoint, weights_digest
from cidet.training.frozen import with_preprocessor_loaded
from cidet.training.pipeline import Pipeline
from cidet.training.seeds import derived_seed
from cidet.transforms.build import STAGES
from cidet.transforms.chain import CHAIN_KEYS, chain_label

# Left out while unset, so that runs from before these settings existed are the same jobs.
_OPTIONAL = (
    *("gradient_clip_val", "gradient_clip_algorithm", "accumulate_grad_batches"),
    *("clips_per_epoch", "bonafide_share"),
)


@dataclass(frozen=True)
class StartingPoint:
    pipeline: Pipeline
    origin: dict[str, Any] | None  # as a checkpoint records it; None for new weights

    @classmethod
    def of(cls, job: Job) -> "StartingPoint":
        given, weights, file = job.settings, job.path("weights"), job.path("checkpoint")
        for key in job.objects.keys() & {"pipeline", "chain"}:
            check_described(job.objects[key], must_load=key == "pipeline")
        torch.manual_seed(derived_seed("weights", given["seed"]))
        if "pipeline" in job.objects:
            pipeline = copy.deepcopy(job.objects["pipeline"])  # The caller's stays as it is.
        elif file is not None:
            pipeline = checkpoint_pipeline(file, given["detector"])
        else:
            pipeline = pretrained_pipeline(given["detector"], weights)
        detector, name = pipeline.detector, given["detector"]["name"]
        has_weights = bool(file or weights or detector.is_pretrained or "pipeline" in job.objects)
        origin = _origin(pipeline) if has_weights else None
        chain = {key: given.get(key, {"name": "none"}) for key in CHAIN_KEYS}
        own = copy.deepcopy(job.objects.get("chain")) or with_preprocessor_loaded(chain)
        pipeline = pipeline.under(own).knowing_preprocessors_clips()
        if not isinstance(detector, GradientDetector):
            if augmentation_label(given["augment"]) != "none":
                raise InputError(f"{name} is fitted on clips as they are. Use augment=none.")
            if origin or any(each.requires_grad for each in pipeline.chain.parameters()):
                raise InputError(
                    f"{name} learns without gradients, so it can neither be fine-tuned nor train "
                    "a chain's parameters."
                )
        return cls(pipeline, origin)

    @staticmethod
    def short_name(job: Job) -> str | None:
        """For a folder's name."""
        if file := job.path("checkpoint") or job.path("weights"):
            return f"tuned_{short_digest(str(file))[:4]}"
        return (
            f"tuned_{job.objects['pipeline'].digest()[:4]}" if "pipeline" in job.objects else None
        )

    @property
    def shortened_by(self) -> list[str]:
        training = self.pipeline.provenance.training
        return training.shortened_by if training else []

    @property
    def note(self) -> str:
        source = self.pipeline.provenance
        unknown = " Their training clips are not known, so none can be recognised in dev or eval."
        note = f"Training began from the weights of {source.file or source.detector['name']}."
        return note + unknown * (source.training is None)

    def inputs(self, job: Job) -> dict[str, Any]:
        """What a Python caller can change in an object without changing its settings."""
        learnt = {name: each.detach() for name, each in self.pipeline.chain.named_parameters()}
        if not ("pipeline" in job.objects or (learnt and "chain" in job.objects)):
            return {}
        frozen = [name for name, each in self.pipeline.named_parameters() if not each.requires_grad]
        own = {"frozen parameters": short_digest(*frozen), "chain weights": weights_digest(learnt)}
        return {"start": own}

    def known_clips(self, own: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The clips behind the first weights have helped to make the new ones too."""
        return self.pipeline.provenance.known_clips_with(own)


def with_inherited_settings(job: Job) -> Job:
    """Fine-tuning keeps a checkpoint's detector and its recipe, and whatever of the chain and the
    corpus the job does not choose."""
    given = job.settings | {"trainer": _without_unset(job.settings["trainer"])}
    if job.path("checkpoint") and job.path("weights"):
        raise InputError("Name at most one of checkpoint=FILE and weights=FILE.")
    if "pipeline" in job.objects:
        given = _inheriting(job, given, job.objects["pipeline"].settings)
    elif file := job.path("checkpoint"):
        about = Checkpoint.load(file).description
        stored = {"detector": about.detector, "dataset": about.dataset} | about.chain
        given = _inheriting(job, given, stored)
    empty = [
        group for group in STAGES if group != "simulator" and given.get(group) == {"name": "none"}
    ]
    return replace(job, settings={key: each for key, each in given.items() if key not in empty})


def _inheriting(job: Job, given: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """A value counts as chosen if it was typed or stated in a file, or differs from its default."""
    chosen, default, merged = {*job.chosen, *job.stated}, plain(composed("train")), dict(given)
    usual = _composed_with(**{group: given[group]["name"] for group in ("dataset", "detector")})

    def changes(group: str, base: dict[str, Any]) -> dict[str, Any]:
        items = given.get(group, {}).items()
        return {
            k: v for k, v in items if f"{group}.{k}" in chosen or v != base.get(group, {}).get(k)
        }

    for key, value in stored.items():
        if not isinstance(value, dict):
            merged[key] = given[key] if key in chosen or given[key] != default[key] else value
        elif (key == "detector" and given[key]["name"] == value["name"]) or (
            key not in chosen and given.get(key, {}).get("name") == default.get(key, {}).get("name")
        ):
            kept = {k: v for k, v in value.items() if k != "cache_folder"}
            merged[key] = kept | changes(key, usual if key == "detector" else default)
        elif key == "dataset" and given[key]["name"] == value["name"]:
            merged[key] = value | {k: v for k, v in given[key].items() if v is not None}
        elif key == "detector":
            raise InputError("A checkpoint describes its own detector. Leave out detector=.")
    names = {group: merged[group]["name"] for group in ("dataset", "detector")}
    recipe = _composed_with(
        **{"detector": "silence"} | {g: n for g, n in names.items() if n in options(g)}
    )
    merged["trainer"] = _without_unset(recipe["trainer"] | changes("trainer", usual))
    if "train_families" not in chosen and given["train_families"] is None:
        merged["train_families"] = recipe["train_families"]
    return merged


def _composed_with(**choices: str) -> dict[str, Any]:
    known = [f"{group}={name}" for group, name in choices.items() if name in options(group)]
    return plain(composed("train", known))


def _without_unset(trainer: dict[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in trainer.items() if each is not None or key not in _OPTIONAL}


def _origin(pipeline: Pipeline) -> dict[str, Any]:
    source = pipeline.provenance
    origin = {"file": source.file and str(source.file), "digest": pipeline.digest()}
    if (training := source.training) is None:
        return origin
    about = {"corpus": training.corpus, "chain": chain_label(training.chain), "seed": training.seed}
    return origin | about | {"origin": training.origin}
