"""Each cell as a detector behind a chain, and which of them a reader should meet first."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from cidet.report.channels import ChannelLabel
from cidet.report.grid import Cell, Row, TrialSet
from cidet.report.names import CLEAN, NOT_STATED, SimulatorLabel, detector_title, with_details
from cidet.report.results import (
    PREPROCESSOR,
    SCORE_FILE,
    TEST_PREPROCESSOR,
    TRAINED,
    ScoredRun,
    ThresholdErrors,
)
from cidet.scoring.intervals import EerEstimate
from cidet.scoring.shares import Bounds, ErrorShare, total_error

CONTROL = "silence"
MAX_NAME_LENGTH = 45  # of what a sentence names


@dataclass(frozen=True)
class ChainLabel:
    """The stored labels of a chain's stages."""

    simulator: SimulatorLabel
    channel: str
    preprocessor: str
    is_trimmed: bool

    @property
    def is_stated(self) -> bool:
        return self.simulator.name != NOT_STATED

    @property
    def has_implant(self) -> bool:
        return self.is_stated and self.simulator.name != CLEAN

    @property
    def title(self) -> str:
        if not self.is_stated:
            return "Chain not stated"
        stages = [ChannelLabel.of(self.channel).title] * (self.channel != CLEAN)
        stages += [f"pre-processor {self.preprocessor}"] * (self.preprocessor != CLEAN)
        last = self.simulator.title
        stages.append(last.replace("Clean", "no implant") if stages else last)
        return " + ".join(stages) + ", trimmed" * self.is_trimmed

    def place(self, beside: "ChainLabel | None" = None) -> str:
        """Such as "behind GMT". Its trimming is told unless `beside` has the same."""
        if not self.is_stated:
            return "behind a chain that is not stated"
        title = replace(self, is_trimmed=False).title
        if title.startswith("Clean"):
            place = title.replace("Clean", "on clean audio").replace(", -", " at -")
        else:
            place = f"behind {title}"
        if self.is_trimmed == bool(beside and beside.is_trimmed):
            return place
        return f"{place} with silence {'trimmed' if self.is_trimmed else 'untrimmed'}"

    @property
    def order(self) -> tuple[Any, ...]:
        """Plain ones first, and trimmed ones, since only those speak of speech."""
        before = self.preprocessor != CLEAN, self.preprocessor, ChannelLabel.of(self.channel).order
        return not self.is_trimmed, *before, self.simulator.order


@dataclass(frozen=True, eq=False)
class DetectorInChain:
    """A cell, with its errors at the dev threshold."""

    cell: Cell
    abridged: frozenset[SimulatorLabel] = frozenset()  # those that their name alone tells apart

    @property
    def trials(self) -> TrialSet:
        return self.cell.row.trials

    @cached_property
    def detector(self) -> str:
        return self.cell.row.label_without_chain

    @property
    def name(self) -> str:
        """For the middle of a sentence."""
        if self.is_control:
            return "the silence control"
        return self.detector if len(self.detector) <= MAX_NAME_LENGTH else self.kind

    @property
    def kind(self) -> str:
        return detector_title(self.cell.row.recipe.detector)

    @property
    def is_score_file(self) -> bool:
        return self.cell.row.recipe.origin == SCORE_FILE

    @property
    def is_control(self) -> bool:
        return self.cell.row.recipe.detector == CONTROL

    @cached_property
    def chain(self) -> ChainLabel:
        row, is_trimmed = self.cell.row, self.cell.row.details.get("test trim_silence")
        preprocessor = row.details.get(TEST_PREPROCESSOR) or row.recipe.preprocessor
        is_trimmed = self._trains_trimmed if is_trimmed is None else is_trimmed
        return ChainLabel(
            self._titled(self.cell.tested), row.test_channel, preprocessor, is_trimmed
        )

    @cached_property
    def trained(self) -> ChainLabel:
        """Only a training job's recipe says whether silence was trimmed."""
        recipe = self.cell.row.recipe
        is_trimmed = self._trains_trimmed if recipe.origin == TRAINED else self.chain.is_trimmed
        return ChainLabel(
            self._titled(self.cell.trained), recipe.channel, recipe.preprocessor, is_trimmed
        )

    def _titled(self, simulator: SimulatorLabel) -> SimulatorLabel:
        return replace(simulator, is_abridged=simulator in self.abridged)

    @property
    def _trains_trimmed(self) -> bool:
        return bool(dict(self.cell.row.recipe.settings).get("trim_silence"))

    @property
    def training(self) -> str:
        """Words for the chain of training, where it is known to be another."""
        return "" if self.trained == self.chain else f"trained {self.trained.place(self.chain)}"

    @property
    def title(self) -> str:
        """Among the detector's other chains."""
        return with_details(self.chain.title, [self.training])

    @property
    def identity(self) -> dict[str, Any]:
        """The leading columns of its records."""
        chains = {"train_chain": NOT_STATED if self.is_score_file else self.trained.title}
        return self.cell.identity | {"detector": self.detector, "chain": self.chain.title} | chains

    @property
    def has_threshold(self) -> bool:
        """For every seed, so that its shares and its EER are of the same models."""
        results = self.cell.results
        return bool(results) and all(result.measured.errors for result in results)

    @cached_property
    def passed(self) -> ErrorShare:
        return ErrorShare([errors.passed for errors in self._errors])

    @cached_property
    def flagged(self) -> ErrorShare:
        return ErrorShare([errors.flagged for errors in self._errors])

    @cached_property
    def attacks(self) -> dict[str, ErrorShare]:
        names = sorted(self._errors[0].attacks)
        return {name: ErrorShare([each.attacks[name] for each in self._errors]) for name in names}

    @cached_property
    def total(self) -> Bounds:
        return total_error(self.passed, self.flagged)

    @cached_property
    def eer(self) -> EerEstimate:
        estimate = self.cell.estimate()
        assert estimate is not None, "it has no results"
        return estimate

    def eer_against(self, other: "DetectorInChain") -> int:
        """As `Bounds.side_of`. Without both intervals it is 0."""
        own, its = (Bounds(each.eer.low, each.eer.high) for each in (self, other))
        return own.side_of(its)

    def errs_against(self, other: "DetectorInChain") -> int:
        """1 if clearly more and -1 if clearly less, by the sum of both errors or by the EER."""
        return int(np.sign(self.total.side_of(other.total) + self.eer_against(other)))

    @property
    def _errors(self) -> list[ThresholdErrors]:
        return [errors for result in self.cell.results if (errors := result.measured.errors)]


def in_chains(rows: Sequence[Row]) -> list[DetectorInChain]:
    """Cells by trials, then detector, then chain; but not dev where it only gave thresholds."""

    def setting(each: DetectorInChain) -> tuple[Any, ...]:
        return each.cell.row.recipe, each.cell.trained, each.chain

    simulators = {each for row in rows for each in (*row.trained, *row.tested)}
    counts = Counter(each.name for each in simulators)
    abridged = frozenset(s for s in simulators if counts[s.name] == 1 and len(s.changes) > 2)
    cells = [DetectorInChain(cell, abridged) for row in rows for cell in row.cells]
    tested = {setting(each) for each in cells if each.trials.is_test}
    asked = {each.trials for each in cells if each.trials.is_test or setting(each) not in tested}
    groups = by_detector([each for each in cells if each.trials in asked])
    return [each for own in groups for each in sorted(own, key=lambda each: each.chain.order)]


def abridgements(tested: Sequence[DetectorInChain]) -> list[str]:
    """A sentence on each simulator whose settings their titles leave out."""
    simulators = (chain.simulator for each in tested for chain in (each.chain, each.trained))
    return [
        f"“{each.title}” stands for {replace(each, is_abridged=False).title}."
        for each in dict.fromkeys(simulators)
        if each.is_abridged
    ]


def by_detector(tested: Sequence[DetectorInChain]) -> list[list[DetectorInChain]]:
    groups = defaultdict(list)
    for each in tested:
        groups[each.trials, each.detector].append(each)
    return list(groups.values())


def telling(tested: Sequence[DetectorInChain]) -> list[DetectorInChain]:
    """Where a detector was trained behind a chain, its other models add only a mismatch."""
    alike = defaultdict(list)
    for each in tested:
        alike[each.trials, each.detector, each.chain].append(each)
    kept = []
    for own in alike.values():
        done = [each for each in own if each.cell.results]
        matched = [each for each in own if not each.training]
        others = [each for each in done if each.training]
        kept += matched
        if len(others) == len(done):
            kept += others if own[0].chain.has_implant else others[:1]
    return kept


def leading(tested: Sequence[DetectorInChain], all_rows: Sequence[Row]) -> DetectorInChain | None:
    """The plainest implant chain, behind the detector that dev favours. No test figure decides."""

    def standing(each: DetectorInChain) -> tuple[Any, ...]:
        is_test, split = each.trials.is_test, each.trials.split
        kind = not each.has_threshold, each.is_control, split == "train"
        return *kind, not each.chain.has_implant, not is_test, not each.chain.is_stated

    done = [each for each in tested if each.cell.results]
    if not done:
        return None
    best = min(map(standing, done))
    done = [each for each in done if standing(each) == best]
    trials = [each.trials for each in done]
    commonest = max(trials, key=trials.count)
    done = [each for each in done if each.trials == commonest]
    # A detector that never met a chain in training overstates what gets past it.
    chain = min(done, key=lambda e: (bool(e.training), e.is_score_file, e.chain.order)).chain
    on_dev = [result for row in all_rows if row.trials.split == "dev" for result in row.results]
    return min((e for e in done if e.chain == chain), key=lambda e: _dev_standing(e, on_dev))


def _dev_standing(tested: DetectorInChain, on_dev: Sequence[ScoredRun]) -> tuple[bool, float]:
    """A dev split without some families, or a sample of one, may be easier than the whole."""
    settings = dict(tested.cell.row.recipe.settings)
    is_partial = any(key.startswith(("train_families", "sample.dev")) for key in settings)
    eers = [_dev_eer(result, on_dev) for result in tested.cell.results]
    return is_partial, sum(eers) / len(eers)


def _dev_eer(result: ScoredRun, on_dev: Sequence[ScoredRun]) -> float:
    def scorer(run: ScoredRun) -> tuple[Any, ...]:
        return run.run.metrics.get("weights_digest"), run.run.metrics.get("threshold")

    metrics = result.run.metrics
    found = [metrics.get("dev_eer"), (metrics.get("threshold_source") or {}).get("eer")]
    found += [
        each.run.metrics["tie_aware_eer"] for each in on_dev if scorer(each) == scorer(result)
    ]
    return next((each for each in found if each is not None), inf)


@dataclass(frozen=True, eq=False)
class Surroundings:
    """A detector behind a chain, and what else was run on its trials to set it against."""

    own: DetectorInChain
    tested: Sequence[DetectorInChain]

    @cached_property
    def _peers(self) -> list[DetectorInChain]:
        own = self.own
        return [
            e for e in self.tested if e.trials == own.trials and e.has_threshold and e is not own
        ]

    @cached_property
    def clean(self) -> DetectorInChain | None:
        """The same detector without the implant, or else another training of its kind."""
        own = self.own
        found = [e for e in self._peers if e.chain.simulator.name == CLEAN and e.kind == own.kind]
        if not own.chain.has_implant:
            return None
        return min(
            found, key=lambda e: (e.detector != own.detector, *self.distance(e)), default=None
        )

    @cached_property
    def control(self) -> DetectorInChain | None:
        found = [each for each in self._peers if each.is_control and not self.own.is_control]
        return min(found, key=self.distance, default=None)

    @property
    def other_chains(self) -> list[DetectorInChain]:
        own = self.own
        return [e for e in self._peers if e.detector == own.detector and e is not self.clean]

    @property
    def other_detectors(self) -> list[DetectorInChain]:
        alike = [each for each in self._peers if each.chain == self.own.chain]
        return [e for e in alike if e.detector != self.own.detector and not e.is_control]

    def distance(self, other: DetectorInChain) -> tuple[Any, ...]:
        own, its = self.own.chain, other.chain
        stages = "is_trimmed", "channel", PREPROCESSOR, "simulator"
        return *(getattr(own, each) != getattr(its, each) for each in stages), its.order
