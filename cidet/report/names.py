"""What corpora, detectors, simulators and settings are called, and their defaults."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from numbers import Real
from typing import Any

import yaml

from cidet.io.files import short_digest
from cidet.runs.identity import flattened
from cidet.runtime.config_folder import CONFIG_FOLDER

CLEAN, LEVEL_MATCHED = "none", "none+level_dbfs_-25"
NOT_STATED = "not stated"

_CORPORA = {
    "demo": "Demo corpus",
    "asvspoof2019": "ASVspoof 2019 LA",
    "asvspoof2021_la": "ASVspoof 2021 LA",
    "asvspoof2021_df": "ASVspoof 2021 DF",
    "asvspoof5": "ASVspoof 5",
    "in_the_wild": "In-the-Wild",
}
_DETECTORS = {
    "air": "AIR",
    "fastaudio": "FastAudio",
    "btse": "BTS-E",
    "vtr": "VTR",
    "aasist": "AASIST",
    "aasist_l": "AASIST-L",
    "rawnet2": "RawNet2",
    "ssl": "SSL",
    "envelope": "Envelope",
}
_SIMULATORS = {CLEAN: "Clean", LEVEL_MATCHED: "Clean, -25 dBFS", "gmt": "GMT", "mvc": "MVC"}
_SIMULATORS |= {"hires120": "HiRes 120", "ace": "ACE", "cis": "CIS"}
_LONGEST_VALUE = 30  # characters in a title
# A sweep repeats these in every legend and row, so they get short forms.
_PHRASES = {
    "channels": "{} channels",
    "synthesis_slope_db_per_octave": "{} dB/octave",
    "basal_shift_mm": "shift {} mm",
    "low_hz": "from {} Hz",
    "high_hz": "to {} Hz",
}


@dataclass(frozen=True)
class SimulatorLabel:
    label: str  # as in folder names and score tables
    name: str = field(compare=False)
    changes: Mapping[str, Any] = field(compare=False)
    given: Mapping[str, Any] = field(compare=False, default_factory=dict)  # changed or not
    is_abridged: bool = field(compare=False, default=False)  # its title leaves out the changes

    @classmethod
    def of_settings(cls, settings: Mapping[str, Any], label: str | None = None) -> "SimulatorLabel":
        """Only an unfinished run of format 1 has stored no label."""
        name = str(settings["name"])
        given = {k: hashable(v) for k, v in sorted(settings.items()) if k != "name"}
        if label is None:
            defaults = _defaults_behind(name)
            changed = (key for key, value in given.items() if value != hashable(defaults.get(key)))
            label = "+".join([name, *(f"{key}_{_as_in_label(given[key])}" for key in changed)])
        texts = settings_in(label, given)
        changes = {key: given[key] for key in given if key in texts}
        if "makers" in changes:  # The label spells out what null stands for.
            changes["makers"] = changes["makers"] or texts["makers"]
        if lost := re.search(r"\+channels_(\d+_of_\d+)", label):
            changes["channels"] = lost[1].replace("_", " ")
        return cls(str(label), name, changes, given)

    @classmethod
    def of_label(cls, label: str) -> "SimulatorLabel":
        """For a job that left no settings."""
        name = label.partition("+")[0]
        changes: dict[str, Any] = {}
        for key, text in settings_in(label, _defaults_behind(label)).items():
            changes[key] = None if text == "None" else text.replace("_of_", " of ")
            with suppress(ValueError):
                changes[key] = float(text)
        return cls(label, name, changes)

    @property
    def settings(self) -> dict[str, Any]:
        defaults = {k: hashable(v) for k, v in _defaults_behind(self.label).items()}
        return defaults | {**self.given, **self.changes}

    @property
    def title(self) -> str:
        name = _SIMULATORS.get(self.name, self.name)
        return _SIMULATORS.get(self.label) or with_details(
            name, ["…"] if self.is_abridged else phrases(self.changes)
        )

    @property
    def order(self) -> tuple[Any, ...]:
        settings = [(key, value_order(value)) for key, value in self.settings.items()]
        return _place(self.label, _SIMULATORS), self.name, bool(self.changes), settings


def _defaults_behind(label: str) -> dict[str, Any]:
    """A population whose label names no makers is one of gmt alone."""
    name = label.partition("+")[0]
    is_of_gmt = name == "population" and "+makers_" not in label
    return simulator_defaults("gmt_population" if is_of_gmt else name)


def corpus_title(corpus: str) -> str:
    return _CORPORA.get(corpus, corpus)


def corpus_order(corpus: str) -> tuple[int, str]:
    return _place(corpus, _CORPORA), corpus


def detector_title(detector: str) -> str:
    return _DETECTORS.get(detector, detector)


def detector_order(detector: str) -> tuple[int, str]:
    return _place(detector, _DETECTORS), detector


def with_details(title: str, details: Iterable[str]) -> str:
    listed = ", ".join(filter(None, details))
    return f"{title} ({listed})" if listed else title


def spelt_settings(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={spelt(value)}" for key, value in settings.items()]


def phrases(simulator_settings: Mapping[str, Any]) -> list[str]:
    return [
        _PHRASES[key].format(spelt(value))
        if key in _PHRASES and (is_number(value) or " of " in str(value))
        else f"{key}={_abridged(spelt(value))}"
        for key, value in simulator_settings.items()
    ]


def _abridged(text: str) -> str:
    """The digest keeps two patients' maps apart."""
    return text if len(text) <= _LONGEST_VALUE else f"{text[:8]}…#{short_digest(text)[:4]}"


def spelt(value: object) -> str:
    """As on the command line."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spelt, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return hashable(sorted(value.items()))
    return tuple(map(hashable, value)) if isinstance(value, list | tuple) else value


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def value_order(value: Any) -> tuple[bool, float, str]:
    """Numbers by size, then the rest by name."""
    return (False, value, "") if is_number(value) else (True, 0, spelt(value))


def settings_in(label: str, keys: Iterable[str]) -> dict[str, str]:
    """The text of each of a label's parts, under the longest key that begins it."""
    found = {}
    for part in label.split("+")[1:]:
        key = max((key for key in keys if part.startswith(f"{key}_")), key=len, default=part)
        found[key] = part[len(key) + 1 :]
    return found


def _as_in_label(value: object) -> str:
    if isinstance(value, tuple):
        return "_".join(map(_as_in_label, value))
    return str(value).removesuffix(".0")


def _place(name: str, known: Mapping[str, str]) -> int:
    return list(known).index(name) if name in known else len(known)


def simulator_defaults(name: str) -> dict[str, Any]:
    return _options("simulator").get(name, {})


def channel_defaults() -> dict[str, dict[str, Any]]:
    return _options("channel")


def published_recipe(detector: str) -> dict[str, Any]:
    """What `detector=NAME` sets, under dotted keys."""
    own = dict(_options("detector").get(detector, {}))
    recipe: dict[str, Any] = {}
    for parent in own.pop("defaults", []):
        recipe |= published_recipe(parent) if isinstance(parent, str) else {}
    return recipe | flattened(own)


@cache
def _options(group: str) -> dict[str, dict[str, Any]]:
    files = (CONFIG_FOLDER / group).glob("*.yaml")
    return {file.stem: yaml.safe_load(file.read_text(encoding="utf-8")) for file in files}
