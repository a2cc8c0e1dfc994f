"""`cidet study fit`."""

import logging
from pathlib import Path

from cidet.cli.job import Job, folder_name
from cidet.errors import InputError
from cidet.files import file_digest
from cidet.settings import check_choice
from cidet.study.model import fit_model, save_fit, summary
from cidet.study.model.output import FIGURE_FORMATS, FIT_FILES
from cidet.study.trial_kinds import of_one_kind
from cidet.study.trials import included, read_trials

log = logging.getLogger(__name__)

_OPTIONS = ("link", "method", "per_attack", "stimulus_effect", "listener_effects")


def run(job: Job) -> None:
    settings, path = job.settings, job.path("responses")
    if path is None:
        raise InputError("Name the trial table: cidet study fit responses=FILE.")
    check_choice("figure_format", settings["figure_format"], FIGURE_FORMATS)
    trials = read_trials(path)
    if settings["trial_kind"] is not None:
        trials = of_one_kind(trials, settings["trial_kind"])
    trials, exclusions = included(trials)
    digest = file_digest(path)
    name = job.name(["fit", folder_name(path.stem), digest[:4]], ("overwrite",))
    folder = output_folder(job, name, FIT_FILES, path)

    options = {key: settings[key] for key in _OPTIONS}
    fit = fit_model(trials, covariates=list(map(str, listed(job, "covariates"))), **options)
    source = {"responses": path.name, "responses_digest": digest}
    excluded = exclusions.to_dict("records")
    save_fit(fit, folder, settings["figure_format"], **source, excluded=excluded)
    for reason, n_listeners in exclusions["reason"].value_counts().items():
        print(f"Listeners excluded ({reason}): {n_listeners:,}")
    print(f"{summary(fit)}\n", flush=True)
    for warning in fit.warnings:
        log.warning("%s", warning)
    print(f"Results: {folder}")


def listed(job: Job, key: str) -> list:
    """A setting that takes one value or a list of them."""
    value = job.settings[key]
    return value if isinstance(value, list) else [value] * (value is not None)


def output_folder(job: Job, name: str, files: list[str], source: Path | None) -> Path:
    folder = job.folder(name).path
    existing = [folder / file for file in files if (folder / file).exists()]
    if source and any(path.samefile(source) for path in existing):
        raise InputError(f"{source} could be overwritten. Choose another output_dir.")
    if existing and not job.settings["overwrite"]:
        raise InputError(f"{existing[0]} exists. Add overwrite=true, or choose another output_dir.")
    return folder
