"""From a config that Hydra has composed to a job."""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from hydra import __version__ as hydra_version
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from cidet.cli.output_folders import job_subfolder, output_folder
from cidet.errors import InputError, closest
from cidet.io.files import short_digest, write_text
from cidet.jobs.job import Job
from cidet.runs.identity import RECORDS, flattened
from cidet.runtime.caches import data_cache
from cidet.runtime.composition import composed, config_option, new_hydra, options, plain
from cidet.runtime.config_folder import CONFIG_FOLDER, user_folders
from cidet.settings import check

log = logging.getLogger(__name__)

_ADVICE = "A file that sets keys outside its own group must begin with: # @package _global_"
_OF_A_RUN = (*RECORDS, "command", "swept", "digests", "inputs")  # where its config.yaml is reused


@dataclass
class Translation:
    command: str
    defaults: dict[str, Any]  # the command's own settings
    groups: list[str]
    swept: list[str] = field(default_factory=list)
    logger_group: str | None = None

    @classmethod
    def of(cls, command: str) -> "Translation":
        return cls(command, *(_defaults(command) if user_folders() else _kept_defaults(command)))

    def job(self, config: DictConfig, hydra: Any) -> Job:
        """`hydra` is Hydra's own node of the config."""
        if hydra.job.chdir:
            raise InputError(
                "hydra.job.chdir would change what each relative path means. Leave it out: a job "
                "writes to its own folder anyway."
            )
        config.output_dir = output_folder(hydra, config.get("output_dir"))
        given = {key: each for key, each in plain(config).items() if key not in _OF_A_RUN}
        for key in self.defaults.keys() - given.keys():  # as after ~key
            is_off = key in self.groups and "none" in options(key)
            given[key] = config_option(key, "none") if is_off else self.defaults[key]
        settings = self._with_extras_apart(given)
        settings["swept"] = self.swept
        self._check_kinds(settings)
        if self.logger_group and settings.get("logger", {}).get("group", "") is None:
            settings["logger"]["group"] = self.logger_group
        stated = _stated_keys(hydra) if self.command == "train" and given["checkpoint"] else []
        overrides = list(hydra.overrides.task)
        return Job.of(self.command, settings, overrides, job_subfolder(hydra), {}, stated)

    def _with_extras_apart(self, given: dict[str, Any]) -> dict[str, Any]:
        """Keys such as +note=x are only recorded. One that looks like a slip is refused."""
        known = {*self.defaults, *self.groups, "extra"}
        if given.keys() - known:
            known |= set(map(str, composed("train")))  # a detector brings its recipe
        extras = {key: given.pop(key) for key in list(given) if key not in known}
        if "origin" in extras and "weights_file" in extras:  # a fine-tuned run's config.yaml
            del extras["origin"]
            file = extras.pop("weights_file")
            if file and not (given["checkpoint"] or given["weights"]):
                raise InputError(
                    f"That run was fine-tuned from {file}. Name it "
                    "again with +checkpoint=FILE or +weights=FILE."
                )
        if "ckpt_path" in extras:
            raise InputError("Write checkpoint=FILE for ckpt_path. A run resumes by itself.")
        for key in extras:
            if meant := closest(key, self.defaults, cutoff=0.8):
                raise InputError(f"There is no setting {key}. Did you mean {meant}?")
            log.info("%s is no setting of cidet's, so it is only recorded.", key)
        return given | ({"extra": extras} if extras else {})

    def _check_kinds(self, settings: dict[str, Any]) -> None:
        for key, default in self.defaults.items():
            value = settings[key]
            if isinstance(default, bool):  # overwrite=no would count as true
                check(key, value, bool)
            elif default and isinstance(default, dict) and not isinstance(value, dict):
                example = f"{key}.{value if str(value) in default else next(iter(default))}=VALUE"
                raise InputError(f"{key} holds several settings. Set one as in {example}.")
            elif key in self.groups and "name" in default and "name" not in value:
                raise InputError(f"The {key}'s config file sets no {key}.name.\n{_ADVICE}")
        if settings.get("experiment"):
            raise InputError(f"The experiment's config file would have no effect.\n{_ADVICE}")


def _stated_keys(hydra: Any) -> list[str]:
    """Those that the user's main config or the experiment sets, even to their usual values."""
    folders = [Path(each.path) for each in hydra.runtime.config_sources if each.schema == "file"]
    loader, stated = new_hydra(folders[0]).config_loader, []
    overrides = [*hydra.overrides.hydra, *hydra.overrides.task]
    for each in loader.compute_defaults_list(
        hydra.job.config_name, overrides, RunMode.RUN
    ).defaults:
        path = f"{each.config_path.removesuffix('.yaml')}.yaml"
        file = next((folder / path for folder in folders if (folder / path).is_file()), None)
        is_own = (
            file and not file.is_relative_to(CONFIG_FOLDER) and not path.startswith("detector/")
        )
        if file and not each.package and (is_own or path.startswith("experiment/")):
            content = yaml.safe_load(file.read_text(encoding="utf-8")) or {}
            groups = (g for d in content.pop("defaults", []) if isinstance(d, dict) for g in d)
            stated += [*flattened(content), *(group.split()[-1].lstrip("/") for group in groups)]
    return stated


def _defaults(command: str) -> tuple[dict[str, Any], list[str]]:
    """The command's settings and its groups."""
    config: Any = OmegaConf.to_container(composed(command))
    return config, list(config.pop("hydra")["runtime"]["choices"])


def _kept_defaults(command: str) -> tuple[dict[str, Any], list[str]]:
    """From the cache while no YAML file has changed, as composing is a tenth of a short command."""
    files = sorted(CONFIG_FOLDER.rglob("*.yaml"))
    digest = short_digest(hydra_version, *map(str, files), *map(Path.read_bytes, files))
    kept = data_cache("defaults") / f"{command}.json"
    with suppress(OSError, ValueError, KeyError, TypeError):
        settings, groups = json.loads(kept.read_bytes())[digest]
        return settings, groups
    defaults = _defaults(command)
    with suppress(OSError):
        write_text(kept, json.dumps({digest: defaults}))
    return defaults
