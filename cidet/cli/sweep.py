"""A sweep as a whole: its plan before the jobs start, their news, and a table at the end."""

import fnmatch
import hashlib
import itertools
import math
import os
import sys
import threading
import traceback
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from cidet.cli.output_folders import output_folder
from cidet.cli.translation import Translation
from cidet.errors import InputError, did_you_mean
from cidet.jobs.job import DEFAULT_ROOT, Job, folder_name
from cidet.runs.folder import RunFolder, SweepFolder
from cidet.runtime.cautions import recording_cautions
from cidet.runtime.imports import without_collecting

_POLL_S = 2


class JobOutcome(float):
    """What a job returns to Hydra. As a number it is the dev EER, for a sweeper to minimise."""

    folder: Path | None = None
    cause: str | None = None  # of a failure

    @classmethod
    def of(cls, run: Any, cause: str | None = None) -> "JobOutcome":
        metrics = run.metrics if run else {}
        on_dev = metrics["eer"] if metrics.get("split") == "dev" else math.nan
        outcome = cls(metrics.get("dev_eer", on_dev))
        outcome.folder, outcome.cause = run and run.path, cause
        return outcome


class Sweep:
    def __init__(
        self, translation: Translation, loader: ConfigLoader, name: str, overrides: list[str]
    ) -> None:
        """Tells `translation` what is swept, so that each job gets a folder of its own."""
        self._translation, self._loader = translation, loader
        self._config = loader.load_configuration(name, overrides, RunMode.MULTIRUN)
        hydra = self._config.hydra
        grid = [f"{key}={values}" for key, values in (hydra.sweeper.get("params") or {}).items()]
        self._parsed = OverridesParser.create(loader).parse_overrides(
            [*grid, *hydra.overrides.task]
        )
        for each in self._parsed:
            _check_glob(each, loader)
        # A grid's key counts as swept even where this command narrows it to one value.
        swept = [e for n, e in enumerate(self._parsed) if n < len(grid) or e.is_sweep_override()]
        translation.swept = list(dict.fromkeys(each.key_or_group for each in swept))
        self.is_search = not hydra.sweeper._target_.endswith("BasicSweeper")
        self._runs_elsewhere = "submitit" in hydra.launcher._target_
        if hydra.launcher._target_.endswith("BasicLauncher"):  # Others would pickle the configs.
            _compose_each_once(loader)
        output_dir = output_folder(hydra, self._config.get("output_dir"))
        self._root = Path(str(output_dir or DEFAULT_ROOT)).expanduser().resolve()
        # The same each time that this sweep is run, so that resumed jobs stay in its W&B group.
        lines = [each.input_line for each in self._parsed]
        identity = str(self._root) if output_dir else str([self._root, *lines])
        digest = hashlib.sha256(identity.encode()).hexdigest()[:6]
        translation.logger_group = folder_name(f"{self._root.name}-{digest}") if swept else None

    def run(self, launch: Callable[[], Any]) -> bool:
        """Whether any job failed. `launch` gives the batches of jobs, if it keeps them."""
        trains = self._translation.command == "train"
        with recording_cautions():
            jobs = self._jobs() if trains else []
            stores = trains and not all(j.settings["trainer"].get("fast_dev_run") for j in jobs)
            planned = [] if self.is_search or not stores else self._plan(jobs)
        outcomes = self._watched(launch, planned)
        has_failed = outcomes is None or any(each.cause for each in outcomes)
        if self._runs_elsewhere and not planned:  # Otherwise only a job's own log has the cause.
            print(
                *(f"{each.cause}\n" for each in outcomes or [] if each.cause),
                end="",
                file=sys.stderr,
            )
        if trains and not stores:
            return has_failed
        if self.is_search:
            self._show_search()
        elif outcomes is not None:
            self._show_comparison(outcomes, planned)
        if trains and jobs[-1].settings["report"]:
            from cidet.jobs.tracking import log_summary
            from cidet.report import build_report

            with recording_cautions():
                report = build_report(self._root, self._root / "report")
                log_summary(report, jobs[-1].settings)
            print(f"Report: {report.page}")
        return has_failed

    def _jobs(self) -> list[Job]:
        """As Hydra will compose them. Of a search, only one without the swept settings is known."""
        for each in (e for e in self._parsed if e.is_interval_sweep() and not self.is_search):
            raise InputError(
                f"List the values of {each.key_or_group}, or add hydra/sweeper=optuna."
            )
        values = {
            each.get_key_element().lstrip("+"): [
                f"{each.get_key_element()}={value}" for value in each.sweep_string_iterator()
            ]
            if each.is_sweep_override()
            else [f"{each.get_key_element()}={each.get_value_element_as_str()}"]
            for each in self._parsed
            if not (self.is_search and each.is_sweep_override())
        }
        jobs = []
        for number, overrides in enumerate(itertools.product(*values.values())):
            config = self._loader.load_sweep_config(self._config, list(overrides))
            with open_dict(config):
                config.hydra.job.id = config.hydra.job.num = number
                HydraConfig.instance().set_config(config)  # as for the job itself
                own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            jobs.append(self._translation.job(own, HydraConfig.get()))
        return jobs

    def _plan(self, jobs: list[Job]) -> list[RunFolder]:
        with without_collecting():
            from cidet.jobs.train import plan_sweep  # slow to import

        return plan_sweep(SweepFolder(self._root), jobs)

    def _watched(
        self, launch: Callable[[], Any], planned: list[RunFolder]
    ) -> list[JobOutcome] | None:
        """None where Slurm has refused or killed a job."""
        is_over = threading.Event()
        watcher = threading.Thread(target=_relay_news, args=(planned, is_over), daemon=True)
        if self._runs_elsewhere:
            logs = Path(self._config.hydra.sweep.dir, ".submitit").resolve()
            print(f"Submitting {len(planned) or 'the'} job(s). Their logs: {logs}")
            watcher.start()
        try:
            return [job.return_value for batch in launch() or [] for job in batch]
        except KeyboardInterrupt as interrupt:
            if self._runs_elsewhere:
                interrupt.add_note("Jobs that were submitted go on. Stop them with scancel.")
            raise
        except RuntimeError as error:
            if "submitit" not in traceback.extract_tb(error.__traceback__)[-1].filename:
                raise
            print(f"Error: {error}", file=sys.stderr)
            return None
        finally:
            is_over.set()
            if self._runs_elsewhere:
                watcher.join()

    def _show_comparison(self, outcomes: list[JobOutcome], planned: list[RunFolder]) -> None:
        for outcome, folder in zip(outcomes, planned, strict=False):
            if self._runs_elsewhere and outcome.cause and not folder.error.exists():
                print(outcome.cause, file=sys.stderr)  # A refused job leaves nothing behind.
        if len(outcomes) < 2:
            return
        if folders := [each.folder for each in outcomes if each.folder]:
            _compare(folders, ["dev_eer", "eer", "min_dcf"])
        print(f"\n{sum(not each.cause for each in outcomes)} of {len(outcomes)} jobs are finished.")
        for outcome, folder in zip(outcomes, planned, strict=False):
            if outcome.cause:
                print(f"  not finished: {folder.path}")

    def _show_search(self) -> None:
        """Only dev's figures, so that nobody chooses by eval's."""
        runs = [RunFolder(file.parent) for file in self._root.glob("*/metrics.json")]
        runs = [run for run in runs if run.read_config().get("swept") == self._translation.swept]
        runs.sort(key=lambda run: run.read_metrics().get("dev_eer", 1))
        if runs:
            _compare([run.path for run in runs], ["dev_eer"])
        print(f"\nThe sweeper's own results: {Path(self._config.hydra.sweep.dir).resolve()}")


def _compose_each_once(loader: Any) -> None:
    """The plan, Hydra's check and the launcher each ask for every job's config."""
    compose, configs = loader.load_sweep_config, {}

    def remembered(master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        if (key := tuple(sweep_overrides)) not in configs:
            configs[key] = compose(master_config, sweep_overrides)
        config = deepcopy(configs[key])
        OmegaConf.copy_cache(master_config, config)  # as Hydra does, so that jobs agree on ${now:}
        return config

    loader.load_sweep_config = remembered


def _compare(folders: list[Path], columns: list[str]) -> None:
    from cidet.cli.tables import show_comparison  # --help needs no pandas

    root = os.path.commonpath([folder.resolve().parent for folder in folders])
    metrics = {os.path.relpath(f.resolve(), root): RunFolder(f).read_metrics() for f in folders}
    show_comparison(metrics, columns)


def _relay_news(planned: list[RunFolder], is_over: threading.Event) -> None:
    """Pass on what jobs on other machines leave in their folders, as it happens."""
    waiting, is_last_look = set(planned), False
    announced = {job for job in waiting if job.metrics.exists()}
    while not is_last_look:
        is_last_look = is_over.wait(_POLL_S)
        for job in sorted(waiting, key=lambda job: job.path):
            if job.error.exists():
                print(f"{job.path.name} failed: {job.error.read_text().strip()}", file=sys.stderr)
                waiting.remove(job)
            elif job not in announced and job.metrics.exists():
                print(f"{job.path.name} has its result", flush=True)
                announced.add(job)


def _check_glob(override: Override, loader: ConfigLoader) -> None:
    """Hydra would pass over a mistyped name without a word."""
    if isinstance(glob := override.value(), Glob):
        options = loader.get_group_options(group := override.key_or_group)
        for pattern in (each for each in glob.include if not fnmatch.filter(options, each)):
            raise InputError(
                f"No {group} matches {pattern}.{did_you_mean(pattern, options)} "
                f"Choose from: {', '.join(options)}."
            )
