"""Results laid out by what they have in common: only those in one cell are ever averaged."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cidet.report.names import (
    CLEAN,
    NOT_STATED,
    SimulatorLabel,
    corpus_order,
    corpus_title,
    detector_order,
    detector_title,
    spelt_settings,
    value_order,
    with_details,
)
from cidet.report.paper import OFFICIAL_COUNTS
from cidet.report.results import (
    ALL,
    CHANNEL,
    CHECKPOINT,
    PREPROCESSOR,
    SCORE_FILE,
    TEST_CHANNEL,
    TEST_PREPROCESSOR,
    TRAINED,
    UNKNOWN,
    Model,
    ModelKind,
    ScoredRun,
    Settings,
    enclosing_folder,
)
from cidet.report.runs import FAILED, FINISHED, LEFT_OUT, FoundRun
from cidet.report.versions import MARKS
from cidet.scoring.intervals import EerEstimate, ResampledEer, mean_eer

NOT_RUN, NOT_SCORED = "not run", "not scored"

_STAGES = CHANNEL, TEST_CHANNEL, PREPROCESSOR, TEST_PREPROCESSOR


@dataclass(frozen=True)
class TrialSet:
    corpus: str
    split: str
    caveat: str = ""

    @property
    def is_test(self) -> bool:
        return self.split not in ("train", "dev")

    @property
    def name(self) -> str:
        return f"{corpus_title(self.corpus)} {self.split}".strip()

    @property
    def title(self) -> str:
        return with_details(self.name, [self.caveat])


@dataclass(eq=False)
class Row:
    """One recipe, tested in one way on one set of trials."""

    trials: TrialSet
    recipe: ModelKind
    details: dict[str, Any]  # what its label says beside the detector
    models: list[Model]
    results: list[ScoredRun] = field(default_factory=list)
    test_details: dict[str, Any] = field(default_factory=dict)  # what sets its test apart
    # Why a finished model lacks a result, by (model, test simulator).
    reasons: dict[tuple[Model, SimulatorLabel], str] = field(default_factory=dict)

    @cached_property
    def label(self) -> str:
        return _label(self.recipe, self.details)

    @property
    def label_without_channels(self) -> str:
        others = {k: v for k, v in self.details.items() if k not in (CHANNEL, TEST_CHANNEL)}
        return _label(self.recipe, others)

    @property
    def label_without_chain(self) -> str:
        of_chain = *_STAGES, "trim_silence", "test trim_silence"
        return _label(self.recipe, {k: v for k, v in self.details.items() if k not in of_chain})

    @property
    def test_channel(self) -> str:
        return self.details.get(TEST_CHANNEL) or self.recipe.channel

    @property
    def keeps_channel(self) -> bool:
        return self.test_channel == self.recipe.channel

    @property
    def trained(self) -> list[SimulatorLabel]:
        return in_order(model.trained for model in self.models)

    @property
    def tested(self) -> list[SimulatorLabel]:
        return in_order(result.tested for result in self.results)

    @property
    def headline(self) -> list["Cell"]:
        """Tested as trained; weights from elsewhere, under every simulator."""
        if self.recipe.origin in (TRAINED, UNKNOWN):
            return [self.cell(each, each) for each in self.trained]
        return self.cells

    @property
    def cells(self) -> list["Cell"]:
        """Those with results, and those that a training job should have filled."""
        pairs = {(result.model.trained, result.tested) for result in self.results}
        if self.recipe.origin in (TRAINED, UNKNOWN):
            pairs |= {(each, each) for each in self.trained}
        return [self.cell(*pair) for pair in sorted(pairs, key=lambda p: (p[0].order, p[1].order))]

    def cell(self, trained: SimulatorLabel, tested: SimulatorLabel) -> "Cell":
        results = [r for r in self.results if (r.model.trained, r.tested) == (trained, tested)]
        seeds = {result.model.seed for result in results}
        gaps = {
            model.seed: self.reasons.get((model, tested), NOT_SCORED)
            if model.run.state == FINISHED
            else model.run.state
            for model in self.models
            if model.trained == trained and model.seed not in seeds
        }
        return Cell(self, trained, tested, sorted(results, key=lambda r: r.model.seed or 0), gaps)


@dataclass(frozen=True, eq=False)
class Cell:
    row: Row
    trained: SimulatorLabel
    tested: SimulatorLabel
    results: list[ScoredRun]  # one for each seed
    gaps: dict[int | None, str]  # the state of each seed that has none

    @property
    def identity(self) -> dict[str, Any]:
        """The leading columns of its records."""
        row = {"trials": self.row.trials.title, "detector": self.row.label}
        return row | {"train_simulator": self.training.label, "test_simulator": self.tested.label}

    @property
    def training(self) -> SimulatorLabel:
        """`trained`, as far as it is known."""
        is_known = self.row.recipe.origin != SCORE_FILE
        return self.trained if is_known else SimulatorLabel.of_label(NOT_STATED)

    def seed_eers(self, spoofs: str = ALL) -> dict[int | None, ResampledEer]:
        measured = {result.model.seed: result.measured.eers for result in self.results}
        return {seed: eers[spoofs] for seed, eers in measured.items() if spoofs in eers}

    def estimate(self, spoofs: str = ALL) -> EerEstimate | None:
        eers = list(self.seed_eers(spoofs).values())
        return mean_eer(eers) if eers else None

    def is_tie_aware(self, spoofs: str = ALL) -> bool:
        return any(eer.is_tie_aware for eer in self.seed_eers(spoofs).values())

    @property
    def status(self) -> str:
        """What is lacking; empty where nothing is."""
        states = defaultdict(list)
        for seed in sorted(self.gaps, key=lambda seed: seed or 0):
            states[self.gaps[seed]].append(str(seed))
        if not self.results and len(states) <= 1:
            return next(iter(states), NOT_RUN)
        return "; ".join(
            f"seed{'s' * (len(seeds) > 1)} {', '.join(seeds)} {state}"
            for state, seeds in states.items()
        )


def in_order(simulators: Iterable[SimulatorLabel]) -> list[SimulatorLabel]:
    return sorted(set(simulators), key=lambda simulator: simulator.order)


def lay_out(
    runs: Sequence[FoundRun], models: Sequence[Model], results: Sequence[ScoredRun]
) -> list[Row]:
    recipes = {model.recipe for model in [*models, *(result.model for result in results)]}
    trial_sets = _trial_sets(results)
    grouped: dict[tuple[TrialSet, ModelKind, Settings], list[ScoredRun]] = defaultdict(list)
    for result in results:
        grouped[trial_sets[result], result.model.recipe, result.test_settings].append(result)

    rows = []
    for (trials, recipe, settings), own in grouped.items():
        others = [key[2] for key in grouped if key[:2] == (trials, recipe)]
        details = _differing(settings, others)
        details |= {key: value for key, value in settings if key in ("test trim_silence", *_STAGES)}
        details = _without_unset_channels(details)
        seeds = [model for model in models if model.recipe == recipe] or [
            each.model for each in own
        ]
        named = _recipe_details(recipe, recipes) | details
        rows.append(Row(trials, recipe, named, seeds, _without_repeats(own), details))
    for recipe in recipes - {row.recipe for row in rows if row.trials.is_test}:
        if seeds := [model for model in models if model.recipe == recipe]:
            named = _recipe_details(recipe, recipes)
            rows += [Row(each, recipe, named, seeds) for each in _intended(seeds, trial_sets)]
    _explain_gaps(rows, runs, results)
    return sorted(rows, key=_row_order)


def _trial_sets(results: Sequence[ScoredRun]) -> dict[ScoredRun, TrialSet]:
    """Different trials always get different titles."""
    digests = defaultdict(set)
    for result in results:
        digests[result.corpus, result.split, result.measured.counts].add(result.measured.trials)
    sets = {}
    for result in results:
        place, counts = (result.corpus, result.split), result.measured.counts
        alike = [key[2] for key in digests if key[:2] == place]
        caveats = ["not research results"] * (result.corpus == "demo")
        caveats += ["training clips, not a test"] * (result.split == "train")
        if counts != OFFICIAL_COUNTS.get(place, counts):
            caveats.append(f"subset of {sum(counts):,} trials")
        elif place not in OFFICIAL_COUNTS and len(alike) > 1:
            caveats.append(f"{sum(counts):,} trials")
        if len(digests[*place, counts]) > 1 or [sum(each) for each in alike].count(sum(counts)) > 1:
            caveats.append(f"trial list {result.measured.trials}")
        sets[result] = TrialSet(*place, ", ".join(caveats))
    return sets


def _intended(models: Sequence[Model], trial_sets: dict[ScoredRun, TrialSet]) -> list[TrialSet]:
    """Where a recipe without any result would have stood."""
    commonest: dict[str, TrialSet] = {}
    for trials, _ in Counter(trial_sets.values()).most_common():
        if trials.split == "eval":
            commonest.setdefault(trials.corpus, trials)
    if commonest and any(model.run.planned for model in models):
        return list(commonest.values())
    corpus = dict(models[0].recipe.settings).get("dataset.name", "Planned")
    return [commonest.get(corpus, TrialSet(corpus, "eval"))]


def _recipe_details(recipe: ModelKind, recipes: Iterable[ModelKind]) -> dict[str, Any]:
    alike = [r for r in recipes if (r.detector, r.origin) == (recipe.detector, recipe.origin)]
    details = _differing(recipe.settings, [each.settings for each in alike])
    details |= {key: value for key, value in recipe.settings if key in (*MARKS.values(), *_STAGES)}
    if recipe.origin == CHECKPOINT:
        details["weights"] = dict(recipe.settings)["weights"]
    return _without_unset_channels(details)


def _without_unset_channels(details: dict[str, Any]) -> dict[str, Any]:
    """A label names a channel or a pre-processor wherever there is one, and nowhere else."""
    return {k: v for k, v in details.items() if v is not None or k not in _STAGES}


def _differing(settings: Settings, everyones: Sequence[Settings]) -> dict[str, Any]:
    own, others = dict(settings), [dict(each) for each in everyones]
    keys = sorted({key for other in others for key in other})
    return {k: own.get(k) for k in keys if any(other.get(k) != own.get(k) for other in others)}


def _label(recipe: ModelKind, details: dict[str, Any]) -> str:
    return with_details(detector_title(recipe.detector), [recipe.origin, *spelt_settings(details)])


def _without_repeats(results: Sequence[ScoredRun]) -> list[ScoredRun]:
    """A copied folder or a repeated evaluation must not count as a further seed."""
    kept: dict[tuple[Any, ...], ScoredRun] = {}
    for result in sorted(results, key=lambda result: result.measured.errors is None):
        first = kept.setdefault((result.model.trained, result.tested, result.model.seed), result)
        if first is not result:
            eers = (f"{each.measured.eers[ALL].eer:.2%}" for each in (result, first))
            result.run.set_aside(
                LEFT_OUT,
                f"It repeats {first.run.name}, with the same settings and seed "
                f"(EER {' against '.join(eers)}).",
            )
    return list(kept.values())


def _explain_gaps(
    rows: Sequence[Row], runs: Sequence[FoundRun], results: Sequence[ScoredRun]
) -> None:
    stopped = defaultdict(list)
    for run in runs:
        if run.state != FINISHED:
            stopped[enclosing_folder(run)].append(run)
    for row in rows:
        place = row.trials.corpus, row.trials.split
        for model in row.models:
            # Training finished, and the job failed while it scored further conditions.
            if model.run.message:
                row.reasons |= {(model, each): FAILED for each in [*row.tested, model.trained]}
            for run in stopped[model.run.folder.path]:
                if run.folder.path.parts[-3:-1] == place and run.channel == row.test_channel:
                    row.reasons[model, _test_simulator(run)] = run.state
        for result in results:
            is_alike = (result.corpus, result.split) == place and result.model in row.models
            if is_alike and result.run.channel == row.test_channel:
                row.reasons[result.model, result.tested] = "listed separately"


def _test_simulator(run: FoundRun) -> SimulatorLabel:
    if run.config:
        return run.simulator
    return SimulatorLabel.of_label(run.folder.path.name.removesuffix("-sample"))


def _row_order(row: Row) -> tuple[Any, ...]:
    trials, recipe = row.trials, row.recipe
    settings = [(key, value_order(value)) for key, value in recipe.settings]
    place = not trials.is_test, corpus_order(trials.corpus), trials.split, trials.caveat
    kind = detector_order(recipe.detector), recipe.origin, recipe.channel != CLEAN
    return place, kind, settings, row.label
