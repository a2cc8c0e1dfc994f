"""One job's settings as plain values, and the folder that they imply."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cidet.errors import InputError
from cidet.runs.folder import RunFolder
from cidet.runs.identity import OPERATIONAL_SETTINGS, is_under
from cidet.settings import check_choice, is_path_setting

DEFAULT_ROOT = Path("outputs")

_MAX_NAME_LENGTH = 120


@dataclass(frozen=True)
class Job:
    settings: dict[str, Any]
    overrides: Sequence[str] = ()  # key=value, for all that the user chose
    subfolder: str | None = None  # of output_dir, where the user names each job's own
    # What a Python caller gave as objects, under the keys of the settings that describe them.
    objects: dict[str, Any] = field(default_factory=dict)
    stated: Sequence[str] = ()  # the keys that the user's config file or the experiment sets

    @classmethod
    def of(cls, command: str, settings: Mapping[str, Any], *further: Any) -> "Job":
        """With every path made absolute, and a patient's map read into the simulator's settings."""
        if (settings.get("simulator") or {}).get("map_file") is not None:
            from cidet.transforms.build import with_map_read  # imports torch

            settings = {**settings, "simulator": with_map_read(settings["simulator"])}
        job = cls({"command": command, "swept": [], **_with_absolute_paths(settings)}, *further)
        if preprocessor := job.settings.get("preprocessor"):
            job.settings["preprocessor"] = _identified(preprocessor, job.settings["swept"])
        for split in settings.get("sample", {}).keys() - {"train", "dev", "eval"}:
            raise InputError(f"There is no setting sample.{split}. Choose train, dev or eval.")
        if (output_dir := job.path("output_dir")) and output_dir.is_file():
            raise InputError(f"output_dir must be a folder, but {output_dir} is a file.")
        return job

    @property
    def chosen(self) -> dict[str, str]:
        """The overrides by key, with their values as typed."""
        return dict(each.lstrip("+").partition("=")[::2] for each in self.overrides)

    @property
    def is_in_sweep(self) -> bool:
        return bool(self.settings["swept"])

    def path(self, key: str) -> Path | None:
        if isinstance(self.settings[key], list):
            raise InputError(f"{key} takes one path. For a job with each, write {key}=A,B -m.")
        return None if self.settings[key] is None else Path(self.settings[key])

    def listed(self, key: str) -> list[Any]:
        """For a setting that takes one value or a list of them."""
        given = self.settings[key]
        return given if isinstance(given, list) else [given] * (given is not None)

    def paths(self, key: str) -> list[Path]:
        return [Path(str(each)).expanduser().resolve() for each in self.listed(key)]

    def check_overwrite(self, outputs: Iterable[Path]) -> None:
        """Earlier results are replaced only under overwrite=true."""
        check_choice("overwrite", self.settings["overwrite"], [True, False])
        taken = next((path for path in outputs if path.exists()), None)
        if taken and not self.settings["overwrite"]:
            raise InputError(f"{taken} exists. Add overwrite=true, or choose another output_dir.")

    def name(self, parts: list[str], covering: tuple[str, ...]) -> str:
        """`parts`, then the other overrides that tell this job from its neighbours.

        In a sweep's own folder those are the swept ones, so that a changed setting is refused.
        Among the mixed jobs of the default folder they are all that can change a result.
        """
        ignored = (*OPERATIONAL_SETTINGS, "experiment", *self.settings.get("extra", {}))
        swept, has_own_folder = self.settings["swept"], self.path("output_dir") is not None
        further = set()
        for key, value in self.chosen.items():
            # A user's own option may keep the name of the one that it builds on.
            is_named = key in ("dataset", "detector") and value == self.settings[key]["name"]
            bare = key.lstrip("~").partition("@")[0]
            is_minor = has_own_folder or is_under(bare, ignored) or is_path_setting(key)
            if is_named or is_under(key, covering) or (is_minor and key not in swept):
                continue
            if is_path_setting(key):
                further.add(hashlib.sha256(value.encode()).hexdigest()[:6])
            elif is_under(key, ("sample",)):
                further.add(sample_name(self.settings["sample"]))
            else:
                further.add(_override_name(key, value))
        return folder_name("-".join([*parts, *sorted(filter(None, further))]))

    def folder(self, name: str, default: Path | None = None) -> RunFolder:
        output_dir = self.path("output_dir")
        if self.subfolder is not None:
            return RunFolder((output_dir or DEFAULT_ROOT) / self.subfolder)
        if output_dir is None:
            return RunFolder(default or DEFAULT_ROOT / name)
        return RunFolder(output_dir / name if self.is_in_sweep else output_dir)


def sample_name(sample: Mapping[str, Any]) -> str:
    """Such as train400x50_eval160x80: the bona fide clips, and those of each attack."""
    sizes = {split: each for split, each in sample.items() if isinstance(each, Mapping)}
    return "_".join(f"{s}{n.get('bonafide')}x{n.get('per_attack')}" for s, n in sizes.items())


def folder_name(text: str) -> str:
    """A name that any file system, shell and Hydra override takes as it is."""
    name = re.sub(r"[^\w.+-]+", "_", re.sub(r"[][' \"]", "", text))
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{name[: _MAX_NAME_LENGTH - 9]}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _identified(preprocessor: dict[str, Any], swept: list[str]) -> dict[str, Any]:
    """One from a checkpoint is known by its weights."""
    if preprocessor.get("name") == "none":
        if len(preprocessor) > 1 and "preprocessor" not in swept:  # There, it is the control.
            raise InputError("preprocessor=none takes no settings. Write preprocessor=learned.")
        return {"name": "none"}
    if preprocessor.get("weights_file") is None:
        return preprocessor
    from cidet.training.frozen import frozen_settings  # imports torch

    return frozen_settings(preprocessor)


def _override_name(key: str, value: str) -> str:
    if key.startswith("~"):
        return f"no_{key[1:].rpartition('.')[2]}"
    if key.endswith("._target_"):
        return value.rpartition(".")[2]
    if re.fullmatch(r"\d\.\d{9,}(e-?\d+)?", value):  # as a search draws them
        value = f"{float(value):.5g}"
    return f"{key.rpartition('.')[2]}_{value}"


def _with_absolute_paths(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    changed = dict(settings)
    for key, value in settings.items():
        if isinstance(value, Mapping):
            changed[key] = _with_absolute_paths(value, f"{prefix}{key}.")
        elif is_path_setting(f"{prefix}{key}") and type(value) in (str, int):
            changed[key] = str(Path(str(value)).expanduser().resolve())
    return changed
