"""Starts a command's jobs through Hydra, and turns expected failures into short messages."""

import importlib
import logging
import re
import sys
import traceback
from argparse import Namespace
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cidet.cli.command_line import hydra_flags, overrides_of, parse
from cidet.cli.help import help_text
from cidet.cli.sweep import JobOutcome, Sweep
from cidet.cli.translation import Translation
from cidet.errors import InputError, did_you_mean
from cidet.jobs.job import DEFAULT_ROOT
from cidet.runs.identity import flattened
from cidet.runtime.caches import give_matplotlib_a_folder
from cidet.runtime.cautions import recording_cautions
from cidet.runtime.composition import composed, new_hydra
from cidet.runtime.config_folder import CONFIG_FOLDER, user_folders, using_folders
from cidet.runtime.imports import without_collecting

_EXPECTED = (InputError, OSError, HydraException, OmegaConfBaseException, yaml.YAMLError)
_CPUS_PER_GPU = 8


def launch(command: str, arguments: list[str]) -> None:
    for resolver in (_sweep_root, _slurm_gpus, _slurm_cpus):
        OmegaConf.register_new_resolver(resolver.__name__.lstrip("_"), resolver, replace=True)
    logging.getLogger("submitit").setLevel(logging.ERROR)  # it repeats itself without `sacct`
    give_matplotlib_a_folder()
    try:
        line = parse(arguments)
        with using_folders(line.config_dir):
            has_failed = _carry_out(command.replace(" ", "_"), line)
    except BrokenPipeError:  # such as a pager that was closed
        sys.exit(1)
    except _EXPECTED as error:
        sys.exit(f"Error: {_message_of(error)}\nSee: cidet {command} --help")
    if has_failed:
        sys.exit(1)


def _carry_out(command: str, line: Namespace) -> bool:
    """Whether any job failed."""
    hydra = new_hydra(Path(line.config_path or CONFIG_FOLDER).resolve())
    name = line.config_name or command
    if line.shell_completion:
        hydra.shell_completion(name, line.overrides)
        return False
    translation, loader = Translation.of(command), hydra.config_loader
    with suppress(HydraException):  # It may need the overrides, and then fails again below.
        if line.config_name and "output_dir" not in loader.load_configuration(
            name, [], RunMode.RUN
        ):
            raise InputError(f"The config {name} must begin with: defaults: [{command}, _self_]")
    is_open = line.multirun or line.help or bool(line.config_name)  # a file may set hydra.mode
    overrides = overrides_of(line.overrides, translation.groups, is_open or _asks_for_sweep(line))
    task = _Task(translation, [str(folder) for folder in user_folders()])
    try:
        if line.help:
            print(help_text(loader, name, overrides))
        elif line.hydra_help:
            hydra.hydra_help(name, hydra_flags(), line)
        elif line.cfg:
            hydra.show_cfg(name, overrides, line.cfg, line.package, line.resolve)
        elif line.info:
            hydra.show_info(line.info, name, overrides)
        elif line.multirun or (
            (line.config_name or line.config_path or user_folders() or _asks_for_sweep(line))
            and hydra.get_mode(name, overrides) == RunMode.MULTIRUN
        ):
            overrides.append("hydra.mode=MULTIRUN")
            sweep = Sweep(translation, loader, name, overrides)
            task.raises = sweep.is_search
            return sweep.run(lambda: hydra.multirun(name, task, overrides))
        else:
            return hydra.run(name, task, overrides).return_value.cause is not None
    except HydraException as error:
        if unknown := re.match(r"Could not override '([^']*)'", str(error)):
            raise InputError(_no_setting(unknown[1], command, overrides)) from None
        raise
    return False


@dataclass
class _Task:
    """Hydra's task function. Launchers pickle it, and so take the user's folders along."""

    translation: Translation
    folders: list[str]
    raises: bool = False  # A search counts failures. Otherwise Hydra would print every override.

    def __call__(self, config: DictConfig) -> JobOutcome:
        """A failure is reported at once: in a sweep, Hydra would hold it back until the end."""
        give_matplotlib_a_folder()
        command = self.translation.command.replace("_", ".")
        try:
            with using_folders(self.folders), recording_cautions():
                job = self.translation.job(config, HydraConfig.get())
                with without_collecting():
                    module = importlib.import_module(f"cidet.cli.{command}")
                return JobOutcome.of(module.run(job))
        except _EXPECTED as error:
            cause = f"Error: {_message_of(error)}"
        except Exception:
            cause = traceback.format_exc()
        print(cause, file=sys.stderr)
        if self.raises:
            raise InputError("A job failed. hydra.sweeper.max_failure_rate lets a search go on.")
        return JobOutcome.of(None, cause)


def _asks_for_sweep(line: Namespace) -> bool:
    return "hydra.mode=MULTIRUN" in line.overrides


def _message_of(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    if missing := getattr(error, "missing_cfg_file", None):
        group, _, option = missing.rpartition("/")
        if choices := getattr(error, "options", None):
            hint = did_you_mean(option, choices)
            return f"There is no {group}/{option}.{hint}\nChoose from: {', '.join(choices)}."
    text = re.split(r"\n(Config search path|To append|    full_key:)", str(error))[0].strip()
    # Hydra wraps some of OmegaConf's errors in an empty one.
    return _message_of(error.__cause__) if not text and error.__cause__ else text


def _no_setting(key: str, command: str, overrides: list[str]) -> str:
    config: Any = composed(command)
    groups = config.hydra.runtime.choices
    choices = [each for each in overrides if each.partition("=")[0] in groups]
    with suppress(HydraException):  # such as a group that is swept
        config = composed(command, choices)
    keys = [*groups, *flattened(cast(dict[str, Any], OmegaConf.to_container(config)))]
    hint = did_you_mean(key, keys)
    return f"There is no setting {key} here.{hint} To add a key, write +{key}=VALUE."


def _sweep_root(*, _root_: DictConfig) -> str:
    return str(Path(_root_.get("output_dir") or DEFAULT_ROOT).expanduser())


def _slurm_gpus(*, _root_: DictConfig) -> int | None:
    return None if _root_.trainer.accelerator == "cpu" else _root_.trainer.devices


def _slurm_cpus(*, _root_: DictConfig) -> int:
    return _root_.trainer.devices * (1 if _root_.trainer.accelerator == "cpu" else _CPUS_PER_GPU)
