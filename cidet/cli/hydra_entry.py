"""Starts a command's jobs through Hydra, and turns expected failures into short messages."""

import importlib
import logging
import os
import sys
import traceback
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cidet.cli.arguments import for_hydra
from cidet.cli.console import set_up_console
from cidet.cli.job import DEFAULT_ROOT, Job
from cidet.cli.sweep import Sweep
from cidet.config_folder import CONFIG_FOLDER
from cidet.errors import InputError

_CPUS_PER_GPU = 8


class _JobFailedError(Exception):
    """Holds the cause if the job ran elsewhere, where only its own log has shown it."""


def launch(command: str, arguments: list[str]) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # hands Hydra's errors to the code below
    for resolver in (_sweep_root, _slurm_gpus, _slurm_cpus):
        OmegaConf.register_new_resolver(resolver.__name__.lstrip("_"), resolver, replace=True)
    logging.getLogger("submitit").setLevel(logging.ERROR)  # it repeats itself without `sacct`
    Sweep.current = None
    try:
        sys.argv = [f"cidet {command}", *for_hydra(arguments)]
        has_failed = _run_jobs(command)
        if Sweep.current is not None:
            Sweep.current.finish()
    except (InputError, HydraException, OmegaConfBaseException, OSError) as error:
        message = str(error).partition("\nConfig search path")[0].partition("\nTo append")[0]
        sys.exit(f"Error: {message.strip()}\nSee: cidet {command} --help")
    except KeyboardInterrupt:
        sys.exit(130)
    if has_failed:
        sys.exit(1)


def _run_jobs(command: str) -> bool:
    """Whether any failed."""
    try:
        hydra.main(str(CONFIG_FOLDER), command.replace(" ", "_"), version_base="1.3")(_run_job)()
    except _JobFailedError as error:
        print(*error.args, file=sys.stderr)
        return True
    except RuntimeError as error:  # how submitit says that Slurm refused or killed a job
        if "submitit" not in traceback.extract_tb(error.__traceback__)[-1].filename:
            raise
        print(f"Error: {error}", file=sys.stderr)
        return True
    return False


def _sweep_root(*, _root_: DictConfig) -> str:
    return str(Path(_root_.output_dir or DEFAULT_ROOT).expanduser())


def _slurm_gpus(*, _root_: DictConfig) -> int | None:
    return None if _root_.trainer.accelerator == "cpu" else _root_.trainer.devices


def _slurm_cpus(*, _root_: DictConfig) -> int:
    return _root_.trainer.devices * (1 if _root_.trainer.accelerator == "cpu" else _CPUS_PER_GPU)


def _run_job(config: DictConfig) -> None:
    """Reports a failure at once: in a sweep, Hydra would hold it back until the end."""
    set_up_console()
    context = HydraConfig.get()
    command = str(context.job.config_name)
    try:
        job = Job.from_config(command, config, list(context.overrides.task))
        importlib.import_module(f"cidet.cli.{command.replace('_', '.')}").run(job)
        return
    except (InputError, OSError, OmegaConfBaseException) as error:
        cause = f"Error: {error}"
    except Exception:
        cause = traceback.format_exc()
    print(cause, file=sys.stderr)
    if context.mode != RunMode.MULTIRUN:
        sys.exit(1)
    # Hydra catches this, and goes on to the sweep's next job.
    raise _JobFailedError(*[cause] * ("SUBMITIT_FOLDER" in os.environ))
