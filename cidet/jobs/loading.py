"""The pipeline that a job names, under the conditions in which the job uses it."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from cidet.errors import InputError
from cidet.extensions.code import value_digest
from cidet.jobs.job import Job
from cidet.models import build_detector
from cidet.runtime.cautions import caution_once
from cidet.runtime.composition import config_option
from cidet.scoring.score_table import JOINT, JOINT_CAUTION
from cidet.settings import check_choice, is_path_setting
from cidet.training.checkpoint import Checkpoint
from cidet.training.frozen import with_preprocessor_loaded
from cidet.training.pipeline import Pipeline
from cidet.training.provenance import Provenance
from cidet.transforms import Chain
from cidet.transforms.build import STAGES

_WHERE_TO_GET_ONE = """Name exactly one of checkpoint=FILE, weights=FILE and a pretrained detector=.
To get a detector:
  train one:    cidet train detector=aasist simulator=gmt, which writes a best.ckpt;
  download one: models/weights/AASIST.pth from github.com/clovaai/aasist, for
                detector=aasist weights=AASIST.pth;
  or name one on the Hugging Face hub: detector=huggingface detector.model=NAME."""


def named_pipeline(job: Job) -> Pipeline:
    """With whatever the job changes of its chain, its corpus and the source of its thresholds."""
    pipeline = _as_changed(job).knowing_preprocessors_clips()
    pipeline.chain.refuse_untrained()
    caution_once([JOINT_CAUTION] * (JOINT in pipeline.columns))
    return pipeline


def _as_changed(job: Job) -> Pipeline:
    given, pipeline = job.settings, _as_stored(job)
    source = pipeline.provenance
    if (root := given.get("training_root")) is not None:
        if source.training is None:
            raise InputError("training_root goes with checkpoint=. Use dataset.root instead.")
        source = replace(source, dataset=source.dataset | {"root": root}, training_root=root)
    threshold_from = given.get("threshold_from", "training")
    check_choice("threshold_from", threshold_from, ["training", "dataset"])
    pipeline = pipeline.noting(
        dataset=_chosen(given["dataset"], source.dataset),
        training_root=source.training_root,
        uses_training_dev=threshold_from == "training",
    )
    if "chain" in job.objects:
        check_described(chain := job.objects["chain"])
        if list(chain.parameters()):  # The stored threshold is for those that were learnt.
            pipeline = pipeline.noting(loaded_digest=source.loaded_digest or pipeline.digest())
        return pipeline.under(chain)
    own = pipeline.chain.settings
    changes = {g: _chosen(given[g], own.get(g, {"name": "none"})) for g in STAGES if g in given}
    changes |= {"trim_silence": given["trim_silence"]} if given["trim_silence"] is not None else {}
    if (key := "preprocessor") in own and changes[key] == config_option(key, "learned"):
        del changes[key]  # With no more said, it is the checkpoint's own.
    return pipeline if own | changes == own else pipeline.under(with_preprocessor_loaded(changes))


def pretrained_pipeline(settings: dict[str, Any], weights: Path | None) -> Pipeline:
    """A detector with the weights in a file, or else with any of its own."""
    detector = build_detector(settings)
    if weights is not None:
        detector.load_published(weights)
    elif detector.is_pretrained:
        detector.load_pretrained()
    return Pipeline(detector, provenance=Provenance(settings, weights))


def checkpoint_pipeline(file: Path, changes: dict[str, Any]) -> Pipeline:
    """`changes` are to its detector's settings."""
    checkpoint = Checkpoint.load(file)
    about = checkpoint.description
    # A stranger's checkpoint may not choose where files are written.
    stored = {key: value for key, value in about.detector.items() if key != "cache_folder"}
    changed = replace(about, detector=stored | changes)
    return Pipeline.of_checkpoint(replace(checkpoint, description=changed), file)


def check_described(made: Pipeline | Chain, must_load: bool = False) -> None:
    """Results and checkpoints know a caller's object only by its class's name and its arguments.

    With `must_load`, its weights must also fit the detector that those give.
    """
    chain = made if isinstance(made, Chain) else made.chain
    stages = Chain.from_settings(chain.settings, chain.sample_rate).stages
    pairs: list[tuple[nn.Module, nn.Module]] = [(s, stages[g]) for g, s in chain.stages.items()]
    if isinstance(made, Pipeline):
        pairs.append((made.detector, build_detector(made.provenance.detector)))
    for own, rebuilt in pairs:
        kind, latest = type(own), type(rebuilt)
        if kind is not latest and (
            kind.__module__ != "__main__" or value_digest(kind) != value_digest(latest)
        ):
            raise InputError(
                f"{kind.__name__} was redefined after this object was made. Make or load the "
                "object again, or give the two classes different names."
            )
        for name in inspect.signature(kind.__init__).parameters:
            now, first = (vars(each).get(name) for each in (own, rebuilt))
            if isinstance(now, str | int | float) and now != first:
                raise InputError(
                    f"{kind.__name__}.{name} was changed by hand, which no result or checkpoint "
                    f"would record. Give {name} to the constructor."
                )
    try:
        if must_load:
            rebuilt.load_state_dict(own.state_dict())
    except RuntimeError as error:
        raise InputError(
            "This detector has other layers than its constructor makes, so no checkpoint could "
            "hold it. Make the change in a subclass."
        ) from error


def _as_stored(job: Job) -> Pipeline:
    if "pipeline" in job.objects:
        check_described(job.objects["pipeline"])
        return job.objects["pipeline"]
    file, weights, detector = job.path("checkpoint"), job.path("weights"), job.settings["detector"]
    if file is not None and weights is None:
        changes = {key: value for key, value in detector.items() if (key, value) != ("name", None)}
        if not all(map(is_path_setting, changes)):  # Only what it reads can change after training.
            raise InputError("A checkpoint describes its own detector. Leave out detector=.")
        return checkpoint_pipeline(file, changes)
    if file is None and detector["name"] is not None:
        pipeline = pretrained_pipeline(detector, weights)
        if weights is not None or pipeline.detector.is_pretrained:
            return pipeline
        raise InputError(f"{detector['name']} has no weights yet. {_WHERE_TO_GET_ONE}")
    elif file is None and weights is not None:
        raise InputError("Published weights need their detector, such as detector=aasist.")
    raise InputError(_WHERE_TO_GET_ONE)


def _chosen(given: dict[str, Any], default: dict[str, Any]) -> dict[str, Any]:
    """The group that the command names, or else the default with any single changes."""
    changes = {key: value for key, value in given.items() if value is not None}
    is_same_corpus = "root" in given and given["name"] == default["name"]
    return default | changes if given["name"] is None or is_same_corpus else given
