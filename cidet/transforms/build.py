"""Stages by the short names that configs and checkpoints use."""

from collections.abc import Mapping
from typing import Any

from cidet.errors import InputError
from cidet.extensions import offer, user_class
from cidet.io.files import short_digest
from cidet.settings import arguments_of, construct, label
from cidet.transforms.channel import CHANNELS, Series, build_channel, channel_label
from cidet.transforms.clean import Clean
from cidet.transforms.implant.fitted import FittedSimulator
from cidet.transforms.population import IMPLANTS, Population, population_label
from cidet.transforms.preprocessor.stages import PREPROCESSORS, preprocessor_label
from cidet.transforms.simulator import Simulator, Stage
from cidet.transforms.vocoder import MVC, ChannelVocoder, bands

_SIMULATORS = {
    "none": Clean,
    **IMPLANTS,
    "mvc": MVC,
    "vocoder": ChannelVocoder,
    "population": Population,
}
# The stages of a chain, in the order in which a sound meets them.
STAGES: dict[str, Mapping[str, type]] = {
    "channel": {"none": Clean, **CHANNELS},
    "preprocessor": PREPROCESSORS,
    "simulator": _SIMULATORS,
}

_MOST_SPELT_NUMBERS = 4


def build_stage(group: str, settings: Mapping[str, Any], sample_rate: int = 16000) -> Any:
    """From plain values: a `name`, and that stage's constructor arguments."""
    if _is_row(group, settings):
        return build_channel(settings, sample_rate)
    settings = with_map_read(settings)
    if group == "preprocessor" and settings.pop("weights_file", None) is not None:
        raise InputError("A chain reads no checkpoint. Give it cidet.load_preprocessor(FILE).")
    return construct(group, _kinds(group, settings), settings, sample_rate=sample_rate)


def build_simulator(settings: Mapping[str, Any], sample_rate: int = 16000) -> Simulator:
    """From plain values: a `name`, and that simulator's constructor arguments."""
    return build_stage("simulator", settings, sample_rate)


def stage_label(group: str, settings: Mapping[str, Any]) -> str:
    """Equal labels mean equal sound."""
    if _is_row(group, settings):
        return channel_label(settings)
    if group == "preprocessor":
        return preprocessor_label(settings)
    if settings.get("name") == "population" and group == "simulator":
        return population_label(settings)
    if _takes_map(settings):
        settings = {key: _shortened(value) for key, value in with_map_read(settings).items()}
    if settings.get("name") == "vocoder" and (channels := bands.channels_left(settings)):
        settings = {**settings, "channels": channels}
    return label(group, _kinds(group, settings), settings, fixed=["sample_rate"])


def simulator_label(settings: Mapping[str, Any]) -> str:
    return stage_label("simulator", settings)


def stage_settings(group: str, stage: Stage) -> dict[str, Any]:
    """Those from which `build_stage` would make this stage again."""
    if isinstance(stage, Series):
        return stage.settings
    if group == "preprocessor" and type(stage) not in PREPROCESSORS.values():
        raise InputError("A pre-processor is one of cidet's. Give your own stage as a channel.")
    built_in = (name for name, kind in STAGES[group].items() if kind is type(stage))
    name = next(built_in, None) or offer(group, type(stage), STAGES[group])
    return {"name": name} | {k: v for k, v in arguments_of(stage).items() if k != "sample_rate"}


def _is_row(group: str, settings: Mapping[str, Any]) -> bool:
    return group == "channel" and "+" in str(settings.get("name"))


def with_map_read(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With a patient's `map_file` replaced by its content, so that the settings stand alone."""
    kind = _takes_map(settings)
    return kind.with_map_read(settings) if kind else dict(settings)


def _takes_map(settings: Mapping[str, Any]) -> type[FittedSimulator] | None:
    kind = IMPLANTS.get(str(settings.get("name")))
    return kind if kind and issubclass(kind, FittedSimulator) else None


def _shortened(value: Any) -> Any:
    """A long list stands in a label as a digest of its numbers."""
    if not isinstance(value, list | tuple):
        return value
    flat = [x for each in value for x in (each if isinstance(each, list | tuple) else [each])]
    if len(flat) <= _MOST_SPELT_NUMBERS:
        return flat
    return short_digest(" ".join(str(each).removesuffix(".0") for each in flat))[:8]


def _kinds(group: str, settings: Mapping[str, Any]) -> Mapping[str, type]:
    name, built_in = str(settings.get("name")), STAGES[group]
    if name in built_in or group == "preprocessor":
        return built_in
    return {name: user_class(group, name, Stage, built_in)}
