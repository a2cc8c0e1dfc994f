"""Evaluating a pipeline, or anyone's score file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from cidet.data import read_asv_scores, read_keyed_scores
from cidet.data.manifest import keep_families
from cidet.data.score_files import read_dev_scores
from cidet.errors import InputError
from cidet.io.files import file_digest
from cidet.jobs.job import Job, folder_name
from cidet.jobs.results import Result, Run
from cidet.jobs.tracking import tracked
from cidet.runs.inputs import has_finished
from cidet.scoring import Calibration, tie_aware_eer
from cidet.scoring.score_table import JOINT, class_scores
from cidet.settings import Seed, check

_FILES = ("scores", "keys", "asv_scores", "dev_scores", "dev_keys")
_STAGES = ("channel", "preprocessor", "simulator")


def evaluate(job: Job) -> Run:
    given = job.settings
    if given["scores"] is not None:
        if given["checkpoint"] is not None or given["weights"] is not None:
            raise InputError("Name exactly one of checkpoint=FILE, weights=FILE and scores=FILE.")
        return _measure_score_file(job)
    if given["keys"] is not None or given["phase"] != "eval":
        raise InputError("keys= and phase= go with scores=. For a detector, name a dataset=.")
    for key in ("dev_scores", "dev_keys", "seed"):
        if given[key] is not None:
            raise InputError(f"{key}= goes with scores=. A detector brings its own.")
    from cidet.jobs.evaluate_pipeline import evaluate_pipeline  # a score file needs no torch

    return evaluate_pipeline(job)


def _measure_score_file(job: Job) -> Run:
    given = job.settings
    for group in ("dataset", "sample"):
        if _is_set(given[group]):
            raise InputError(f"A score file takes no {group}. Label it with keys=PROTOCOL.")
    if given["examples"] not in ("auto", 0):
        raise InputError("A score file has no audio to take examples from.")
    if given["dev_keys"] is not None and given["dev_scores"] is None:
        raise InputError("dev_keys= labels the file that dev_scores= names. Give both.")
    chain, columns = _stated_chain(given)
    columns = _stated_detector(given) | columns
    paths = {key: path for key in _FILES if (path := job.path(key))}
    phase = given["phase"]
    whole = read_keyed_scores(paths["scores"], paths.get("keys"), phase, categorical=True)
    _refuse_other_chain(paths["scores"], whole, columns)
    table = keep_families(paths.get("keys", paths["scores"]), whole, given["test_families"])
    asv_scores = read_asv_scores(paths["asv_scores"], phase) if "asv_scores" in paths else None
    dev = None
    if "dev_scores" in paths:
        dev = read_dev_scores(paths["dev_scores"], paths.get("dev_keys"), whole)
        _refuse_other_chain(paths["dev_scores"], dev, _chain_in(whole) | columns)

    digests = {key: file_digest(path) for key, path in paths.items()}
    settings = {k: v for k, v in given.items() if k not in ("sample", *_STAGES[:-1])}
    settings |= chain | {"digests": digests}
    # Score files of different systems often share a name.
    inputs = "".join(digest[:4] for digest in digests.values())
    stated = [each for each in (columns.get("detector"), chain.get("chain_label")) if each]
    parts = [folder_name(paths["scores"].stem), *stated, inputs]
    name = job.name(parts, (*_STAGES, "trim_silence", "detector.name"))
    folder = job.folder(name)
    if was_finished := has_finished(folder, settings, ()):
        return Run(folder.path, was_finished)
    about = {"title": paths["scores"].name + f" ({', '.join(stated)})" * bool(stated), **columns}
    with tracked(folder, name, settings, loggers=job.objects.get("logger", ())) as tracker:
        calibration, notes = None, []
        if dev is not None:
            calibration = Calibration.fit(dev)
            source = {"digest": digests["dev_scores"], "eer": tie_aware_eer(*class_scores(dev))}
            about["threshold_source"] = {"corpus": None, "root": None} | source
            notes = [f"The threshold and calibration come from {paths['dev_scores'].name}."]
        result = Result.measure(table.assign(**columns), about, calibration, asv_scores, notes)
        result.write(folder)
        tracker.log_result(result, folder)
    return Run(folder.path)


def _stated_detector(given: Mapping[str, Any]) -> dict[str, Any]:
    """The score table's columns for the system that gave the scores."""
    name, seed = given["detector"]["name"], given["seed"]
    check("seed", seed, Seed | None)
    if name is None and seed is not None:
        raise InputError("seed= tells a detector's trainings apart. Add detector.name=NAME.")
    return {} if name is None else {"detector": str(name), "seed": seed}


def _stated_chain(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and labels that a run behind this chain would store, and its table's columns."""
    stages = {group: given[group] for group in _STAGES if _is_set(given.get(group, {}))}
    if not stages and given["trim_silence"] is None:
        return {}, {}
    if given["simulator"]["name"] is None:
        raise InputError("Name the scores' simulator too. For no implant, add simulator=none.")
    from cidet.transforms.chain import Chain, chain_columns  # imports torch

    if "preprocessor" in stages:  # A frozen one's digest is all that a label needs.
        own = stages["preprocessor"].items()
        stages["preprocessor"] = {key: each for key, each in own if key != "weights_file"}
    chain = Chain.from_settings(stages | {"trim_silence": given["trim_silence"] or False})
    columns = chain_columns(test=chain.settings)
    if stages.get("preprocessor", {}).get("name") == "learned":
        columns[JOINT] = True
    return chain.settings | chain.records, columns


def _chain_in(table: pd.DataFrame) -> dict[str, Any]:
    """A table that cidet wrote names its chain, and so may one that was fused from such."""
    names = [f"test_{each}" for each in (*_STAGES, "trimmed")]
    return {name: table[name].iloc[0] for name in names if name in table}


def _refuse_other_chain(path: Path, table: pd.DataFrame, wanted: Mapping[str, Any]) -> None:
    for name in _chain_in(table) if "test_simulator" in wanted else ():
        expected = str(wanted.get(name, "none"))
        for found in table[name].unique():
            if found.casefold() != expected.casefold():
                raise InputError(
                    f"{path} says that its {name} is {found}, not {expected}. Scores, dev scores "
                    "and the settings must all be of one chain."
                )


def _is_set(group: Mapping[str, Any]) -> bool:
    return any(value is not None for value in group.values())
