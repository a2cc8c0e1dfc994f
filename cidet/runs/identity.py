"""A job's identity: its settings, and under `inputs` a digest of all that those only point to."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cidet.errors import first_few
from cidet.settings import is_path_setting

# These say where and how fast a job runs. Changing them does not make it another job.
OPERATIONAL_SETTINGS = (
    "output_dir",
    "swept",
    "report",
    "examples",
    "deviations",
    "test_simulators",
    "test_datasets",
    "logger",
    "extra",
    "detector.cache_folder",
    "detector.use_cache",
    "trainer.accelerator",
    "trainer.loader_workers",
    "trainer.checkpoint_minutes",
    *("trainer.cache_gb", "trainer.cache_folder"),
    *("trainer.profiler", "trainer.detect_anomaly", "trainer.log_every_n_steps"),
    *("trainer.enable_progress_bar", "trainer.enable_model_summary", "trainer.default_root_dir"),
    # What these lead to counts instead, under `digests` or `inputs`.
    "weights_file",
    "compare_file",
    "preprocessor.weights_file",
    "training_root",
    "threshold_from",
    "trainer.devices",
    "trainer.num_nodes",
)
# These add files and change no score, so a folder from before they existed is the same job.
EXTRA_OUTPUTS = ("detector.also_ranges_from",)
# What a run folder's config holds beside the settings.
RECORDS = (
    *("format_version", "cidet_version", "run_id", "preprocessor_label"),
    *("environments", "channel_label", "simulator_label", "chain_label", "has_own_audio"),
)

_MAX_NAMED_CHANGES = 6


def is_under(key: str, groups: tuple[str, ...]) -> bool:
    """Whether a dotted setting is one of `groups` or lies inside one."""
    return any(re.match(rf"{re.escape(group)}($|[./])", key) for group in groups)


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_group = isinstance(value, Mapping)
        flat |= flattened(value, f"{prefix}{key}.") if is_group else {f"{prefix}{key}": value}
    return flat


def read_paths(settings: Mapping[str, Any], group: str) -> dict[str, Path]:
    """The files and folders that a detector, simulator or augmentation is told to read."""
    return {
        key: Path(value)
        for key, value in settings.get(group, {}).items()
        if is_path_setting(key) and isinstance(value, str)
        if f"{group}.{key}" not in OPERATIONAL_SETTINGS
    }


def mixes_in_own_audio(settings: Mapping[str, Any]) -> bool:
    """A channel can bring the user's own noise or rooms into any corpus."""
    return bool(read_paths(settings, "channel"))


def recorded_inputs(config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Format 1 has no `inputs`, but its settings tell the device count."""
    if "inputs" in config or config.get("command") != "train":
        return config.get("inputs", {})
    trainer = config.get("trainer", {})
    return {"trainer": {"device count": trainer.get("devices", 1) * trainer.get("num_nodes", 1)}}


def difference(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    """Words for how a folder's job differs from the wanted one, or None if it is the same."""
    old, new = flattened(stored), flattened(wanted)
    ignored = (*OPERATIONAL_SETTINGS, *RECORDS, "inputs", *(set(EXTRA_OUTPUTS) - old.keys()))
    keys = [key for key in old | new if old.get(key) != new.get(key) and not is_under(key, ignored)]
    if settings := [key for key in keys if not is_under(key, ("digests",))]:
        changes = (f"{key} is {old.get(key)} there and {new.get(key)} here" for key in settings[:4])
        return f"a run with other settings: {'; '.join(changes)}"

    before, now = flattened(recorded_inputs(stored)), flattened(wanted.get("inputs", {}))
    compared = before | now if "inputs" in stored else before.keys() & now.keys()
    # None stands for an input that is out of reach now, which makes no result wrong.
    inputs = [key for key in compared if now.get(key, "") not in (None, before.get(key))]
    names = [_digest_name(key.removeprefix("digests.")) for key in keys]
    names += [_input_name(key, before.get(key), now.get(key)) for key in inputs]
    if not names:
        return None
    return f"a run on other inputs. These have changed: {first_few(names, _MAX_NAMED_CHANGES)}"


def newest_after(reference: Path, files: Iterable[str | Path]) -> str | Path | None:
    """One of the files that was written later than `reference`."""
    written_s = reference.stat().st_mtime
    existing = filter(os.path.exists, files)
    return next((file for file in existing if os.path.getmtime(file) > written_s), None)  # noqa: PTH204


def _digest_name(key: str) -> str:
    return f"{key} trial list" if key in ("train", "dev", "eval") else key


def _input_name(key: str, before: object, now: object) -> str:
    name = key.replace(".", " ", 1)
    return f"{name} (from {before} to {now})" if isinstance(now, int) else name
