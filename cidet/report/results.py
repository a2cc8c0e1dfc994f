"""What a report keeps of each evaluation's score table, joined to the model that it scored."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from cidet.errors import InputError
from cidet.io.spreadsheets import ABSENT, without_guards
from cidet.report.names import CLEAN, NOT_STATED, SimulatorLabel, hashable
from cidet.report.runs import FINISHED, LEFT_OUT, UNREADABLE, FoundRun
from cidet.report.versions import MARKS
from cidet.runs.identity import OPERATIONAL_SETTINGS, RECORDS, flattened, is_under, recorded_inputs
from cidet.runtime.progress import in_progress
from cidet.scoring import det_curve, shown_eer
from cidet.scoring.intervals import ResampledEer, resample_eer
from cidet.scoring.shares import SpeakerErrors, count_errors

ALL, TTS, VC = "all", "tts", "vc"
SPOOF_TITLES = {ALL: "All spoofs", TTS: "TTS", VC: "VC"}
LOWEST_RATE = 2e-4  # a DET figure draws lower rates, and zero, on its frame

# The paper counts A07 to A16 as TTS, and so the attacks that combine TTS and VC.
FAMILIES = {TTS: ["tts", "tts_vc"], VC: ["vc"]}
COSTS = {
    "min_tdcf_2019": "min t-DCF, 2019",
    "min_tdcf_2021": "min t-DCF, 2021",
    "min_dcf": "minDCF",
    "act_dcf": "actDCF",
    "cllr": "Cllr (bits)",
}
_COLUMNS = dict.fromkeys(["speaker", "attack", "family", "label"], "category") | {
    "score": "float64"
}
_DET_STEP = 0.02  # in normal deviates


Settings = tuple[tuple[str, Any], ...]

TRAINED, UNKNOWN = "", "settings unknown"
PUBLISHED, CHECKPOINT, SCORE_FILE = "published weights", "checkpoint", "score file"
# Settings that hold a channel's label: that of training unless it is none, and that of a test
# unless it is the same.
CHANNEL, TEST_CHANNEL = "channel", "test channel"
PREPROCESSOR, TEST_PREPROCESSOR = "preprocessor", "test preprocessor"  # likewise

# The simulator is an axis of its own, and what chooses the test trials belongs to the test.
_NOT_OF_THE_RECIPE = (
    *OPERATIONAL_SETTINGS,
    *RECORDS,
    *("command", "seed", "digests", "inputs", "channel", "simulator", "test_families"),
    "preprocessor",
)


@dataclass(frozen=True, eq=False)
class ThresholdErrors:
    flagged: SpeakerErrors  # of the bona fide trials
    passed: SpeakerErrors  # of the spoofs
    attacks: dict[str, SpeakerErrors]


@dataclass(frozen=True, eq=False)
class Measured:
    trials: str  # a digest
    keys: str  # a digest of their speakers, attacks and labels alone
    counts: tuple[int, int]  # bona fide, spoof
    eers: dict[str, ResampledEer]  # ALL, and TTS and VC where there are any
    attack_eers: dict[str, tuple[float, bool]]  # as `shown_eer` gives them
    det: np.ndarray  # (2, points): the rates of misses and of false accepts
    condition_eers: dict[tuple[str, str], tuple[float, bool]]  # by column and value
    costs: dict[str, float]  # NaN for what the run lacks
    errors: ThresholdErrors | None  # at the dev threshold, if there is one


def measure(run: FoundRun) -> Measured:
    try:
        return _measure(run)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"there is no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"scores.csv or metrics.json is damaged: {problem}") from error


def _measure(run: FoundRun) -> Measured:
    # Text columns take most of the time and memory of `read_score_table`, and few are needed.
    # pandas may round a score's last digit, and a threshold can lie just that far below it.
    exact: dict[str, Any] = {} if run.metrics["threshold"] is None else {"score": float}
    table = pd.read_csv(
        run.folder.scores,
        usecols=lambda name: name in _COLUMNS,
        dtype={name: kind for name, kind in _COLUMNS.items() if name not in exact},
        converters=exact,
        na_filter=False,
    )
    metrics, scores, speakers = run.metrics, table["score"].to_numpy(), table["speaker"].array
    spoof, bonafide = ((table["label"] == label).to_numpy() for label in ("spoof", "bonafide"))
    counts = int(bonafide.sum()), int(spoof.sum())
    if counts != (metrics["n_bonafide"], metrics["n_spoof"]) or sum(counts) != len(table):
        raise ValueError("they count different trials.")

    eers = {ALL: resample_eer(scores, spoof, speakers)}
    if abs(eers[ALL].eer - shown_eer(metrics["eer"], metrics["tie_aware_eer"])[0]) > 1e-9:
        raise ValueError("they give different EERs.")
    for group, families in FAMILIES.items() if "family" in table else ():
        rows = bonafide | table["family"].isin(families).to_numpy()
        if spoof[rows].any():
            eers[group] = resample_eer(scores[rows], spoof[rows], speakers[rows])
    attack_eers = {
        attack: shown_eer(eer, metrics["per_attack_tie_aware_eer"][attack])
        for attack, eer in metrics["per_attack_eer"].items()
    }
    det = _thinned(np.array(det_curve(scores[bonafide], scores[spoof])))
    condition_eers = {
        (column, value): shown_eer(eer, metrics["per_condition_tie_aware_eer"][column][value])
        for column, own in metrics["per_condition_eer"].items()
        for value, eer in own.items()
    }
    costs = {key: np.nan if metrics[key] is None else float(metrics[key]) for key in COSTS}
    errors = None if metrics["threshold"] is None else _errors(table, spoof, metrics)
    keys = f"{_rows_hash(table.drop(columns='score')):016x}"[:8]
    trials = _trials_digest(run, keys)
    return Measured(trials, keys, counts, eers, attack_eers, det, condition_eers, costs, errors)


def _errors(table: pd.DataFrame, spoof: np.ndarray, metrics: Mapping[str, Any]) -> ThresholdErrors:
    is_wrong = (table["score"].to_numpy() > metrics["threshold"]) == spoof
    if abs(1 - is_wrong.mean() - metrics["accuracy"]) > 1e-9:
        raise ValueError("they give different errors at the threshold.")
    named, attacks = table["speaker"].cat, table["attack"].cat
    # In order of name, so that a speaker has the same place for every seed.
    speakers = named.reorder_categories(named.categories.sort_values()).cat.codes.to_numpy()
    classes = count_errors(is_wrong, speakers, spoof)
    by_code = count_errors(is_wrong[spoof], speakers[spoof], attacks.codes.to_numpy()[spoof])
    names = without_guards(pd.DataFrame({"attack": attacks.categories}))["attack"].tolist()
    by_name = {
        names[code]: each for code, each in by_code.items() if names[code] not in (ABSENT, "")
    }
    return ThresholdErrors(classes[0], classes[1], by_name)


def _rows_hash(table: pd.DataFrame) -> int:
    """The same in any order of the rows."""
    return int(pd.util.hash_pandas_object(table[sorted(table)], index=False).to_numpy().sum())


def _thinned(rates: np.ndarray) -> np.ndarray:
    deviates = ndtri(rates.clip(LOWEST_RATE, 1 - LOWEST_RATE))
    steps = np.floor((deviates[0] - deviates[1]) / _DET_STEP)
    is_new = steps[1:] != steps[:-1]
    return rates[:, np.r_[True, is_new] | np.r_[is_new, True]]


def _trials_digest(run: FoundRun, keys: str) -> str:
    """The run's own digest covers ids, labels and attacks, but not speakers or the audio."""
    digests = run.config["digests"]
    is_score_file = "scores" in digests
    own = digests.get("keys", digests["scores"]) if is_score_file else digests[run.metrics["split"]]
    version = run.versions.get(run.metrics.get("split", ""), "")
    return hashlib.sha256(f"{own} {keys}{version}".encode()).hexdigest()[:8]


@dataclass(frozen=True)
class ModelKind:
    """All that two models must share, besides their simulator, to be seeds of one another."""

    detector: str
    origin: str
    settings: Settings = ()

    @property
    def channel(self) -> str:
        return dict(self.settings).get(CHANNEL, CLEAN)

    @property
    def preprocessor(self) -> str:
        return dict(self.settings).get(PREPROCESSOR, CLEAN)

    def behind(self, channel: str, preprocessor: str = CLEAN) -> "ModelKind":
        stages = {CHANNEL: channel, PREPROCESSOR: preprocessor}.items()
        settings = dict(self.settings) | {k: None if v == CLEAN else v for k, v in stages}
        return replace(self, settings=_frozen(settings))


@dataclass(frozen=True, eq=False)
class Model:
    run: FoundRun
    recipe: ModelKind
    trained: SimulatorLabel
    seed: int | None


@dataclass(frozen=True, eq=False)
class ScoredRun:
    run: FoundRun
    model: Model
    corpus: str
    split: str
    tested: SimulatorLabel
    test_settings: Settings
    measured: Measured

    @property
    def is_score_file(self) -> bool:
        return self.model.recipe.origin == SCORE_FILE


def trained_models(runs: Sequence[FoundRun]) -> list[Model]:
    """One for each training job, in any state. A job that left no settings has its sweep's."""
    models = [_trained_model(run) for run in runs if run.is_training and run.config]
    planned = {model.recipe.behind(CLEAN) for model in models if model.run.planned}
    for run in runs:
        if run.planned and not run.config:
            detector = run.planned["detector"]
            simulator = run.planned["simulator"].removesuffix("+trimmed")
            alike = [recipe for recipe in planned if recipe.detector == detector]
            recipe = (
                alike[0] if len(alike) == 1 else ModelKind(detector, UNKNOWN if alike else TRAINED)
            ).behind(run.channel, run.preprocessor)
            models.append(
                Model(run, recipe, SimulatorLabel.of_label(simulator), run.planned["seed"])
            )
    return models


def read_results(runs: Sequence[FoundRun], models: Sequence[Model]) -> list[ScoredRun]:
    """One score table at a time. A run whose result cannot be used is set aside, with why."""
    by_folder = {model.run.folder.path: model for model in models}
    finished = sorted((r for r in runs if r.state == FINISHED), key=lambda r: not r.is_training)
    results = []
    for run in in_progress("Reading scores", finished, "table"):
        try:
            model = _model_of(run, by_folder)
            if model.run.state == FINISHED:
                results.append(_result(run, model))
            else:
                run.set_aside(LEFT_OUT, f"Its training job is {model.run.state}.")
        except InputError as error:
            run.set_aside(UNREADABLE, str(error))
    return _told_apart(_on_shared_trials(results))


def _on_shared_trials(results: Sequence[ScoredRun]) -> list[ScoredRun]:
    """A score file names no corpus, so it joins the trials that have just its ids and labels."""
    by_counts = defaultdict[tuple[int, int], dict[str, ScoredRun]](dict)
    for result in results:
        by_counts[result.measured.counts].setdefault(result.measured.trials, result)
    places: dict[str, ScoredRun] = {}
    for alike in by_counts.values():
        if len(alike) == 1 or not any(each.is_score_file for each in alike.values()):
            continue  # Ids are slow to read.
        by_ids = defaultdict(list)
        for each in alike.values():
            ids = pd.read_csv(each.run.folder.scores, usecols=_is_id, dtype=str, na_filter=False)
            by_ids[_rows_hash(ids)].append(each)
        for same in by_ids.values():
            files, runs = ([e for e in same if e.is_score_file == kind] for kind in (True, False))
            # Between two versions of a corpus, nothing tells which one was scored.
            places |= {e.measured.trials: (runs if len(runs) == 1 else files)[0] for e in files}
    return [
        replace(
            result,
            corpus=place.corpus,
            split=place.split,
            measured=replace(result.measured, trials=place.measured.trials),
        )
        if (place := places.get(result.measured.trials))
        else result
        for result in results
    ]


def _is_id(column: str) -> bool:
    return column in ("utterance", "label")


def _told_apart(results: Sequence[ScoredRun]) -> list[ScoredRun]:
    """Score files of one detector and chain are its seeds only if each states another one."""
    alike = defaultdict(list)
    for each in (result for result in results if result.is_score_file):
        alike[each.model.recipe, each.tested, each.measured.trials].append(each)
    named = {}
    for own in alike.values():
        files = {(each.model.seed, each.run.config["digests"]["scores"]) for each in own}
        seeds = {seed for seed, _ in files}
        if len(files) > 1 and (len(seeds) < len(files) or None in seeds):
            for each in own:
                recipe = each.model.recipe
                settings = _frozen(dict(recipe.settings) | _file_of(each.run))
                model = replace(each.model, recipe=replace(recipe, settings=settings))
                named[each] = replace(each, model=model)
    return [named.get(result, result) for result in results]


def _file_of(run: FoundRun) -> dict[str, str]:
    name = PurePath(str(run.config.get("scores"))).name
    return {"scores": name, "digest": run.config["digests"]["scores"][:8]}


def _score_file_model(run: FoundRun) -> Model:
    """It stands as if trained behind the chain of its test, which is the only one known."""
    config = run.config
    if (name := config["detector"]["name"]) is None:
        name, settings = _file_of(run)["scores"], dict[str, Any](_file_of(run))
    else:
        settings = flattened(config["detector"], "detector.")
    settings["trim_silence"] = config.get("trim_silence")
    recipe = ModelKind(str(name), SCORE_FILE, _frozen(settings))
    simulator = run.simulator if "chain_label" in config else SimulatorLabel.of_label(NOT_STATED)
    seed = run.metrics.get("seed")
    return Model(run, recipe.behind(run.channel, run.preprocessor), simulator, seed)


def enclosing_folder(run: FoundRun) -> Path | None:
    """RUN, for a further evaluation in RUN/eval/<corpus>/<split>/<simulator>."""
    parents = run.folder.path.parents
    return parents[3] if len(parents) > 3 and parents[2].name == "eval" else None


def _trained_model(run: FoundRun) -> Model:
    flat = flattened(run.config)
    settings = {k: v for k, v in flat.items() if not is_under(k, _NOT_OF_THE_RECIPE)}
    settings |= {MARKS[group]: mark for group, mark in run.versions.items() if group != "eval"}
    if "inputs" in run.config or run.folder.history.exists() or run.state != FINISHED:
        count = recorded_inputs(run.config).get("trainer", {}).get("device count", 1)
        settings |= {"device count": count} if count > 1 else {}
    recipe = ModelKind(str(flat["detector.name"]), TRAINED, _frozen(settings))
    recipe = recipe.behind(run.channel, run.preprocessor)
    return Model(run, recipe, run.simulator, run.config["seed"])


def _model_of(run: FoundRun, by_folder: Mapping[Path, Model]) -> Model:
    if run.is_training:
        return by_folder[run.folder.path]
    own = run.config["digests"]
    if "scores" in own:
        return _score_file_model(run)

    folder, file = enclosing_folder(run), PurePath(str(run.config.get("weights_file"))).name
    parent = by_folder.get(folder) if folder else None
    if parent and file == "best.ckpt" and parent.run.state != FINISHED:
        return parent
    # best.ckpt can be evaluated while it still changes, so lying in a job's folder proves little.
    digest = own.get("weights")
    owners = [
        each for each in by_folder.values() if each.run.metrics.get("weights_digest", "") == digest
    ]
    if owners:
        return parent if parent in owners else owners[0]
    seed = run.metrics.get("seed")
    identity = {"weights": file, "digest": str(digest)[:8]}
    settings = _frozen(identity | flattened(run.config["detector"], "detector."))
    recipe = ModelKind(str(run.config["detector"]["name"]), PUBLISHED, settings)
    recipe = recipe.behind(
        *(str(run.metrics.get(f"train_{s}", CLEAN)) for s in (CHANNEL, PREPROCESSOR))
    )
    trained = SimulatorLabel.of_label(str(run.metrics.get("train_simulator", CLEAN)))
    return Model(run, recipe if seed is None else replace(recipe, origin=CHECKPOINT), trained, seed)


def _result(run: FoundRun, model: Model) -> ScoredRun:
    measured, config = measure(run), run.config
    settings = {"test_families": config.get("test_families")}
    if model.recipe.origin == SCORE_FILE:
        settings |= {"keys": measured.keys, "asv_scores": config["digests"].get("asv_scores")}
        return ScoredRun(run, model, "Score files", "", model.trained, _frozen(settings), measured)
    settings |= flattened(config["dataset"], "test dataset.")
    in_training = dict(model.recipe.settings)
    for key, value in flattened(config["detector"], "detector.").items():
        if hashable(value) != in_training.get(key) and not is_under(key, OPERATIONAL_SETTINGS):
            settings[f"test {key}"] = "null" if value is None else value
    if config.get("trim_silence", False) != in_training.get("trim_silence", False):
        settings["test trim_silence"] = config.get("trim_silence")
    if run.channel != model.recipe.channel:
        settings[TEST_CHANNEL] = run.channel
    if run.preprocessor != model.recipe.preprocessor:
        settings[TEST_PREPROCESSOR] = run.preprocessor
    own, usual = (each.metrics.get("threshold_source") or {} for each in (run, model.run))
    if own.get("digest") and usual.get("digest") not in (None, own["digest"]):
        settings["threshold from"] = f"{own.get('corpus')} dev"
    corpus, split = str(config["dataset"]["name"]), str(run.metrics["split"])
    for group in ("detector", "channel", "simulator"):
        if (mark := run.versions.get(group)) not in (None, in_training.get(MARKS[group])):
            settings[f"test {MARKS[group]}"] = mark
    return ScoredRun(run, model, corpus, split, run.simulator, _frozen(settings), measured)


def _frozen(settings: Mapping[str, Any]) -> Settings:
    return tuple((k, hashable(v)) for k, v in sorted(settings.items()) if v is not None)
