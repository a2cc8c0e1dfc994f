"""The paper's four tests: real against fake, and clean against simulated."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cidet.models.vtr.phones import SAMPLE_RATE
from cidet.models.vtr.rules import RULES, Limits, Rulebook, meets_goal
from cidet.models.vtr.tracts import Tracts
from cidet.scoring import Calibration, eer, tie_aware_eer
from cidet.scoring.checks_plot import (
    CHECKS,
    IN_SAMPLE,
    RATES,
    Procedure,
    check_panels,
    checks_caption,
)


class MeasuredClip(NamedTuple):
    is_bonafide: bool
    clean: Tracts
    simulated: Tracts  # `clean` itself, where there is no simulator


class Side(NamedTuple):
    """One class of a test."""

    is_bonafide: bool
    is_simulated: bool

    def of(self, trials: Iterable[MeasuredClip]) -> list[Tracts]:
        own = (trial for trial in trials if trial.is_bonafide == self.is_bonafide)
        return [trial.simulated if self.is_simulated else trial.clean for trial in own]


# The first side gives the organic ranges. The second is the positive class.
TESTS = {
    "real vs fake, clean": (Side(True, False), Side(False, False)),
    "real vs fake, simulated": (Side(True, True), Side(False, True)),
    "clean vs simulated, real": (Side(True, False), Side(True, True)),
    "clean vs simulated, fake": (Side(False, False), Side(False, True)),
}
_CANDIDATES = {
    "max": np.linspace(0.004, 0.2, 100),
    "min": np.linspace(0.039, 0.2, 100),
    "either": np.linspace(0.2, 0, 100),
}
_SCORED = "dev", "eval"
_SIDES = False, True  # whether a clip is of the positive class
_JUST_UNDER_HALF = float(np.nextafter(0.5, 0))  # so that exactly half is flagged


def run_tests(splits: Mapping[str, Iterable[MeasuredClip]]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The held-out results, and how much there was to check. Each test is fitted on train."""
    train = list(splits["train"])
    rulebooks = {test: Rulebook.fit(*classes) for test, classes in _classes(train).items()}
    clips = _judged({**splits, "train": train}, rulebooks)
    coverage = [
        {"test": test} | row
        for test, rulebook in rulebooks.items()
        for row in _coverage(clips[clips["test"] == test], rulebook)
    ]
    return _results(clips, "dev", _SCORED), pd.DataFrame(coverage)


def run_in_sample_tests(splits: Mapping[str, Sequence[MeasuredClip]]) -> pd.DataFrame:
    """The paper's procedure: dev and eval each give the ranges and thresholds that judge them."""
    parts = []
    for split in _SCORED:
        rulebooks = {
            test: Rulebook(Limits.fit(*classes), neutral_shares=np.zeros(len(RULES)))
            for test, classes in _classes(splits[split]).items()
        }
        parts.append(_results(_judged({split: splits[split]}, rulebooks), split, [split]))
    marked = [*RATES, "eer", "tie_aware_eer", "threshold"]
    return pd.concat(parts, ignore_index=True).rename(
        columns={name: IN_SAMPLE.prefix + name for name in marked}
    )


def choose_threshold(
    rule: str, negative: np.ndarray, positive: np.ndarray, split: str = "dev"
) -> tuple[float, str]:
    """A clip is flagged when its share exceeds this. Also says how the threshold was found."""
    if rule == "ideal":
        return _JUST_UNDER_HALF, "fixed"
    candidates = _CANDIDATES[rule]
    meets = meets_goal(
        *((each[:, None] > candidates).mean(axis=0) for each in (positive, negative))
    )
    if meets.any():
        return float(candidates[meets.argmax()]), "search"
    labels = ["bonafide"] * len(negative) + ["spoof"] * len(positive)
    table = pd.DataFrame({"label": labels, "score": -np.concatenate([negative, positive])})
    # A calibration flags the score at its threshold too.
    return float(np.nextafter(-Calibration.fit(table).threshold, -np.inf)), f"{split} EER"


def _classes(trials: Sequence[MeasuredClip]) -> dict[str, list[list[Tracts]]]:
    """The two classes of each test that these clips allow."""
    has_simulator = any(trial.simulated is not trial.clean for trial in trials)
    tests = TESTS if has_simulator else list(TESTS)[:1]
    return {test: [side.of(trials) for side in TESTS[test]] for test in tests}


def _judged(
    splits: Mapping[str, Iterable[MeasuredClip]], rulebooks: Mapping[str, Rulebook]
) -> pd.DataFrame:
    """A row for each part that a clip plays in a test."""
    return pd.DataFrame(
        {"split": split} | row
        for split, trials in splits.items()
        for trial in trials
        for row in _clip_rows(trial, rulebooks)
    )


def _clip_rows(trial: MeasuredClip, rulebooks: Mapping[str, Rulebook]) -> Iterator[dict[str, Any]]:
    for test, rulebook in rulebooks.items():
        for is_positive, side in zip(_SIDES, TESTS[test], strict=True):
            for tracts in side.of([trial]):
                shares, is_neutral = rulebook.judge(tracts)
                yield {
                    "test": test,
                    "is_positive": is_positive,
                    "windows": len(tracts.bigrams),
                    "unseen": int((~rulebook.limits.knows(tracts)).sum()),
                    "silent": tracts.silent_windows,
                    "delay_ms": 1000 * tracts.delay_samples / SAMPLE_RATE,
                    **dict(zip(RULES, shares, strict=True)),
                    **{f"{r}_is_neutral": flag for r, flag in zip(RULES, is_neutral, strict=True)},
                }


def _results(clips: pd.DataFrame, chosen_on: str, splits: Sequence[str]) -> pd.DataFrame:
    """The rates of each of `splits`, at thresholds that are chosen on one split."""
    return pd.DataFrame(
        {"test": test} | row
        for test in TESTS
        if len(own := clips[clips["test"] == test])
        for rule in RULES
        for row in _rates(own, rule, chosen_on, splits)
    )


def _rates(
    clips: pd.DataFrame, rule: str, chosen_on: str, splits: Sequence[str]
) -> Iterator[dict[str, Any]]:
    def classes(values: pd.Series, split: str) -> list[np.ndarray]:
        in_split = clips["split"] == split
        return [values[in_split & (clips["is_positive"] == side)].to_numpy() for side in _SIDES]

    # A neutral share places a clip for the EER, but is no evidence on which to flag it.
    is_neutral = clips[f"{rule}_is_neutral"]
    negative, positive = classes(clips[rule].mask(is_neutral, 0), chosen_on)
    threshold, origin = choose_threshold(rule, negative, positive, chosen_on)
    is_flagged = (clips[rule] > threshold) & ~is_neutral
    for split in splits:
        negative, positive = classes(clips[rule], split)
        wronged, caught = (int(flags.sum()) for flags in classes(is_flagged, split))
        yield {
            "rule": rule,
            "split": split,
            "precision": caught / (caught + wronged) if caught + wronged else np.nan,
            "recall": caught / len(positive),
            "false_positive_rate": wronged / len(negative),
            "eer": eer(-negative, -positive),
            "tie_aware_eer": tie_aware_eer(-negative, -positive),
            "n_negative": len(negative),
            "n_positive": len(positive),
            "n_neutral": int(is_neutral[clips["split"] == split].sum()),
            "threshold": threshold,
            "threshold_from": origin,
        }


def _coverage(clips: pd.DataFrame, rulebook: Rulebook) -> Iterator[dict[str, Any]]:
    for split in clips["split"].unique():
        for name, is_positive in (("negative", False), ("positive", True)):
            rows = clips[(clips["split"] == split) & (clips["is_positive"] == is_positive)]
            yield {
                "split": split,
                "class": name,
                "clips": len(rows),
                "clips_without_windows": int((rows["windows"] == 0).sum()),
                "windows": rows["windows"].sum(),
                "unseen_bigram_windows": rows["unseen"].sum(),
                "silent_windows": rows["silent"].sum(),
                "median_delay_ms": rows["delay_ms"].median(),
                "bigrams": len(rulebook.limits.bigrams),
                "ideal_features": rulebook.limits.ideal_features,
            }


def checks_figure(results: Mapping[Procedure, pd.DataFrame]) -> Figure:
    """The paper's figure 6, with a row for each procedure."""
    tables = {procedure: [table] for procedure, table in results.items()}
    figure = Figure(figsize=(11, 1 + 3.2 * len(tables)), layout="constrained")
    grid = figure.subplots(len(tables), len(CHECKS))
    for axes, (title, draw) in zip(grid.flat, check_panels(tables), strict=True):
        draw(axes)
        axes.set_title(title, weight="bold")
    figure.suptitle(f"Vocal-tract checks on eval\n{fill(checks_caption(tables), 140)}", size=10)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(RATES))
    return figure
