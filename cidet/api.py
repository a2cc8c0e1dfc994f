"""`cidet.train`, `cidet.evaluate` and `cidet.load`: the commands' jobs, called from Python."""

import inspect
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast
from weakref import WeakKeyDictionary

from omegaconf import OmegaConf

from cidet.errors import InputError, did_you_mean
from cidet.extensions import offer
from cidet.extensions.code import forget_edited_files, value_digest
from cidet.jobs import evaluate as evaluating
from cidet.jobs.job import Job
from cidet.jobs.loading import checkpoint_pipeline, pretrained_pipeline
from cidet.jobs.results import Run
from cidet.models import Detector
from cidet.runs.identity import flattened
from cidet.runtime.cautions import recording_cautions
from cidet.runtime.composition import check_option, composed, config_option, options, plain
from cidet.runtime.config_folder import option_files, row_option
from cidet.settings import plain_value
from cidet.training.pipeline import Pipeline, detector_settings
from cidet.transforms import Chain, Simulator, Stage
from cidet.transforms.build import STAGES
from cidet.transforms.chain import CHAIN_KEYS

_Path = str | Path
_UNSET = {
    "logger": (None, False),
    **dict.fromkeys(["callbacks", "optimizer", "scheduler"], (None,)),
}
_DECIDED_BY = {"chain": CHAIN_KEYS, "pipeline": ("checkpoint", "weights", "detector", "scores")}
# A callback changes as it works, and must still be the same one when its run is resumed.
_first_states = WeakKeyDictionary[Any, str]()


def train(
    detector: str | Mapping[str, Any] | type[Detector] | Pipeline | None = None,
    chain: Chain | None = None,
    *,
    root: _Path | None = None,
    **settings: Any,
) -> Run | None:
    """Train a detector behind a chain, choose its weights on dev, and score eval.

    `detector` is a name (by default `"aasist"`), settings such as `{"name": "air", "crop_s": 2}`,
    or your own `Detector` class, which `{"name": YourClass, ...}` gives arguments. A `Pipeline` is
    fine-tuned, by default behind its own chain; the one that you pass stays as it is.

    The other arguments are the settings of `cidet train`, such as `dataset="custom"`, `seed=1`,
    `output_dir="run"` and `trainer={"max_epochs": 5}`, and `root` is `dataset.root`. `callbacks`
    and `logger` also take Lightning's objects, and `optimizer` and `scheduler` PyTorch's classes,
    alone or as in `scheduler={"name": StepLR, "step_size": 100, "interval": "step"}`.
    Nothing is logged unless you name a logger. After `fast_dev_run` there is no run to return.
    """
    if isinstance(detector, Detector):
        raise InputError(
            "Pass a detector's class to train it anew, or Pipeline(detector) to go on."
        )
    if isinstance(detector, Path | Run) or str(detector).endswith(".ckpt"):
        raise InputError("To fine-tune a checkpoint, pass cidet.load(FILE) or checkpoint=FILE.")
    if detector is not None:
        settings["pipeline" if isinstance(detector, Pipeline) else "detector"] = detector
    from cidet.jobs import train as training  # `load` need not wait for Lightning

    with recording_cautions():
        return training.train(_job("train", settings, chain, root))


def evaluate(
    pipeline: Pipeline | _Path | None = None,
    chain: Chain | None = None,
    *,
    root: _Path | None = None,
    **settings: Any,
) -> Run:
    """Score a corpus with a pipeline or a checkpoint's file, by default as it was trained.

    The other arguments are the settings of `cidet evaluate`, such as `dataset="asvspoof2019"`,
    `split="dev"` and `output_dir="out"`, and `root` is `dataset.root`. To measure a score file,
    give `scores` and `keys` instead of a pipeline.
    """
    if pipeline is not None:
        settings["checkpoint" if isinstance(pipeline, _Path) else "pipeline"] = pipeline
    with recording_cautions():
        return evaluating.evaluate(_job("evaluate", settings, chain, root))


def load(
    path: _Path | None = None,
    *,
    detector: str | Mapping[str, Any] | type[Detector] | None = None,
    classes: Iterable[type] = (),
) -> Pipeline:
    """The pipeline in a checkpoint: its chain, its detector and its thresholds, on the CPU.

    With a `detector`, named as in `train`, `path` is a file of its published weights, or None for
    one that is pretrained. `classes` are your own detector and stages, if the checkpoint was
    trained with classes that are in no config folder or installed package.
    """
    if not isinstance(path, _Path | None):
        raise InputError("cidet.load takes a file, such as run.best_checkpoint.")
    forget_edited_files()
    for kind in classes:
        if issubclass(kind, Stage):
            group = "simulator" if issubclass(kind, Simulator) else "channel"
            offer(group, kind, STAGES[group])
        elif issubclass(kind, Detector):
            detector_settings(kind)
    file = None if path is None else Path(path).expanduser().resolve()
    if file is not None and detector is None:
        pipeline = checkpoint_pipeline(file, {})
    else:
        named = _job("evaluate", {"detector": detector or "aasist"}, None, None)
        pipeline = pretrained_pipeline(named.settings["detector"], file)
        if file is None and not pipeline.detector.is_pretrained:
            raise InputError("Name a checkpoint, a file of weights or a pretrained detector.")
    return pipeline.noting(loaded_digest=pipeline.digest())


def _job(command: str, given: dict[str, Any], chain: Chain | None, root: _Path | None) -> Job:
    """Composed from the same files as the command's, so that it gives the same numbers."""
    forget_edited_files()
    given = {"logger": "none"} | {
        k: each for k, each in given.items() if each not in _UNSET.get(k, ())
    }
    for holder, keys in _DECIDED_BY.items():
        if (chain if holder == "chain" else given.get(holder)) is not None:
            for key in given.keys() & keys:
                raise InputError(f"Give either a {holder} or {key}=, not both.")
    objects = _take_objects(given, chain)
    choices = dict(filter(None, (_take_choice(given, key) for key in list(given))))
    if root is not None:
        given["dataset"] = given.get("dataset", {}) | {"root": root}
    config = composed(command)
    known = [*map(str, config), *config.hydra.runtime.choices]
    for key in (key for key in [*given, *choices] if key not in known):
        hint = did_you_mean(key, known) or ' Nested ones are written as trainer={"max_epochs": 5}.'
        raise InputError(f"cidet.{command} has no setting {key}.{hint}")
    config = composed(command, [f"{group}={name}" for group, name in choices.items()])
    if config.hydra.sweeper.get("params") or given.get("report"):
        raise InputError("A call runs one job. For a sweep and its report, use cidet train -m.")
    given, settings = plain_value(command, given), cast(Any, OmegaConf.to_container(config))
    for key, value in given.items():
        is_whole = not isinstance(value, dict) or "_target_" in value or "architecture" in value
        settings[key] = value if is_whole else _merged(settings.get(key, {}), value)
    settings = plain(OmegaConf.create(settings))  # Only now, so that ${seed} is the caller's.
    if chain is not None:
        settings |= {key: _spelt_out(key, each) for key, each in chain.settings.items()}
        choices |= dict.fromkeys(CHAIN_KEYS, "given")
    chosen = flattened({key: _shortened(each) for key, each in given.items()}) | choices
    if chosen.pop("detector.architecture", None):  # a class
        chosen["detector"] = chosen.pop("detector.name", "given")
    return Job.of(command, settings, [f"{k}={v}" for k, v in chosen.items()], None, objects)


def _take_objects(given: dict[str, Any], chain: Chain | None) -> dict[str, Any]:
    """Leaves in `given` a description of each, since a job's settings are stored."""
    from pytorch_lightning import Callback
    from pytorch_lightning.loggers import Logger

    objects: dict[str, Any] = {} if chain is None else {"chain": chain}
    if "pipeline" in given:
        objects["pipeline"] = given.pop("pipeline")
    if not all(
        isinstance(each, Chain if k == "chain" else Pipeline) for k, each in objects.items()
    ):
        raise InputError("Pass a chain as Chain(simulator=...), and a detector as Pipeline(...).")
    for key in ("callbacks", "logger"):
        if not isinstance(each := given.get(key, ""), str | Mapping):
            listed = list(each) if isinstance(each, list | tuple) else [each]
            if not all(isinstance(o, Callback | Logger) for o in listed):
                raise InputError(
                    f"{key} takes one option's name, settings, or Lightning's objects."
                )
            objects[key] = listed
            given[key] = {f"{type(o).__name__}_{n}": _described(o) for n, o in enumerate(listed)}
    for key in ("optimizer", "scheduler"):
        each = given.get(key, "")
        settings = dict(each) if isinstance(each, Mapping) else {"name": each}
        if callable(settings.get("name")):
            kind, beside = (
                settings.pop("name"),
                {k: settings.pop(k) for k in {"interval"} & {*settings}},
            )
            objects[key] = partial(kind, **settings) if settings else kind
            given[key] = _described(objects[key]) | beside
        elif not isinstance(each, str | Mapping):
            raise InputError(f"Pass the {key}'s class, or functools.partial of it, not an object.")
    if not isinstance(trainer := given.get("trainer", {}), Mapping):
        raise InputError("Pass the Trainer's arguments, as in trainer={'max_epochs': 5}.")
    if live := {key: each for key, each in trainer.items() if not _is_plain(each)}:
        objects["trainer"] = live
        given["trainer"] = {**trainer} | {key: _described(each) for key, each in live.items()}
    return objects


def _take_choice(given: dict[str, Any], key: str) -> tuple[str, str] | None:
    """A group's option, given by name or under `name`. Its other settings stay in `given`."""
    own = dict(given[key]) if isinstance(given[key], Mapping) else {"name": given[key]}
    if not option_files(key) or "name" not in own or "_target_" in own:
        return None
    if key == "detector" and given.get("scores") and own["name"] not in options(key):
        given[key] = own  # anyone's system
        return None
    name = own.pop("name")
    if key == "detector" and isinstance(name, type):
        own = detector_settings(name) | own
        name = own["name"] if own["name"] in options(key) else "silence"  # which has no recipe
    check_option(key, key, name)
    given[key] = own
    if not own:
        del given[key]
    return key, name


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), each) for key, each in changes.items()}


def _spelt_out(group: str, own: Any) -> Any:
    """With every key that the command would have, so that both make the same job."""
    if group == "channel" and (row := row_option(own["name"])):
        return row | own
    if group not in STAGES or own["name"] not in STAGES[group].keys() & options(group):
        return own
    parameters = inspect.signature(STAGES[group][own["name"]].__init__).parameters  # type: ignore[misc]
    keys = config_option(group, own["name"]).keys() & parameters.keys()
    return plain_value(group, {key: parameters[key].default for key in sorted(keys)}) | own


def _described(value: Any) -> Any:
    """Its class, the arguments that can be read back as plain values, and a digest of the rest."""
    from pytorch_lightning import Callback

    if isinstance(value, list | tuple):
        return list(map(_described, value))
    if isinstance(value, partial):
        named = {key: each for key, each in value.keywords.items() if _is_plain(each)}
        return _described(value.func) | named | {"digest": value_digest(value)}
    kind = value if isinstance(value, type) or inspect.isfunction(value) else type(value)
    own = {} if kind is value else getattr(value, "__dict__", {})
    names = inspect.signature(kind).parameters if own else []
    described = {name: own[name] for name in names if name in own and _is_plain(own[name])}
    if isinstance(value, Callback):
        state = _first_states.setdefault(value, value_digest(vars(value)))
        described["digest"] = value_digest([kind, state, described])
    elif not own:
        described["digest"] = value_digest(value)
    return {"_target_": f"{kind.__module__}.{kind.__qualname__}"} | described


def _shortened(value: Any) -> Any:
    """For a folder's name, with a described object as its class and the start of its digest."""
    if isinstance(value, list) and all(
        isinstance(each, dict) and "digest" in each for each in value
    ):
        return {str(n): _shortened(each) for n, each in enumerate(value)} or value
    if not isinstance(value, dict):
        return value
    if "digest" in value:
        return {"_target_": f"{value['_target_']}_{value_digest(value)[:4]}"}
    return {key: _shortened(each) for key, each in value.items()}


def _is_plain(value: Any) -> bool:
    with suppress(InputError):
        plain_value("", value)
        return True
    return False
