"""Verdicts on whole recordings, and on their parts, from the scores of their windows.

A window counts by its rank among dev's bona fide windows. Below the lowest of those, real scores
are taken to thin out exponentially, and more slowly than they do on dev.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from cidet.errors import InputError
from cidet.io.spreadsheets import ABSENT
from cidet.scoring.calibration import Calibration

FALSE_ALARM_RATE = 0.05

_SUSPECT_SHARE = 0.2  # a window counts against a recording if it ranks among this lowest share
_FEWEST_TO_FIT = 20  # windows, for a slope or a tail
_TAIL_SHARE, _TAIL_STRETCH = 0.25, 1.5
_MOST_TAIL_EVIDENCE = 3.0  # so that one odd sound does not condemn a long recording
_SPAN_COST = 1.0  # in units of evidence, so that neighbours count for more than scattered windows
_REHEARSALS, _REHEARSALS_AT_ONCE = 3000, 250
# A recording's windows also share a room and a microphone, which dev's speakers may not differ in.
_LEAST_CORRELATION, _UNKNOWN_CORRELATION = 0.2, 0.5
_CORRELATION_CONFIDENCE = 0.8


# Raise it whenever audio is prepared or judged differently: stored calibrations then lapse.
METHOD_VERSION = 2

_LEAST_REAL_SHARE = 1 / 3  # of a recording that scores as a fake but is called only partly so
_LITTLE_SPEECH_S = 0.5
_FAINT_SPEECH_DBFS = -55  # 46 dB above the rounding noise of 16 bits


@dataclass(frozen=True)
class RealWindows:
    """Dev's bona fide windows. A table of windows has each one's score and speech_s."""

    scores: list[float]  # rising, and adjusted to one second of speech
    slope: float  # of scores on the logarithm of speech_s: short utterances must not seem fake
    shortest_s: float
    longest_s: float
    per_speaker: list[int]  # how many windows each named speaker has
    correlation: float  # between the ranks of one speaker's windows

    @classmethod
    def fit(cls, windows: pd.DataFrame) -> "RealWindows":
        """These have a speaker too."""
        durations_s, scores = windows["speech_s"].to_numpy(), windows["score"].to_numpy()
        logs, slope = np.log(durations_s), 0.0
        if len(logs) >= _FEWEST_TO_FIT and np.ptp(logs) > 0.1 and np.ptp(scores) > 0:
            slope = float(np.polyfit(logs, scores, 1)[0])
        scores = scores - slope * logs
        speakers = windows["speaker"].mask(windows["speaker"].isin([ABSENT, ""]))
        return cls(
            sorted(scores.tolist()),
            slope,
            float(durations_s.min()),
            float(durations_s.max()),
            sorted(speakers.value_counts().tolist()),
            _correlation(scores, speakers.reset_index(drop=True)),
        )

    def suspect_runs(self, windows: pd.DataFrame) -> tuple[float, list[slice]]:
        """The chance of windows so low in a real recording, and the runs that look most fake."""
        logs = np.log(windows["speech_s"].to_numpy().clip(self.shortest_s, self.longest_s))
        scores = windows["score"].to_numpy() - self.slope * logs
        evidence = _evidence(np.searchsorted(self.scores, scores, "right"), len(self.scores))
        if self._tail_scale:
            evidence += ((self.scores[0] - scores) / self._tail_scale).clip(0, _MOST_TAIL_EVIDENCE)
        return self._chance(evidence), _best_runs(evidence)

    def can_show_a_part_of(self, windows: int) -> bool:
        """Whether it would be significant if half of the windows were far lower than any on dev."""
        lowest = _evidence(np.zeros(windows // 2), len(self.scores))
        lowest += _MOST_TAIL_EVIDENCE * bool(self._tail_scale)
        return self._chance(np.pad(lowest, (0, windows - len(lowest)))) <= FALSE_ALARM_RATE

    @property
    def _tail_scale(self) -> float:
        """The fall in score over which real windows grow e times rarer; 0 if dev cannot tell."""
        if len(self.scores) < _FEWEST_TO_FIT:
            return 0.0
        count = round(_TAIL_SHARE * len(self.scores))
        return _TAIL_STRETCH * (self.scores[count] - float(np.mean(self.scores[:count])))

    def _chance(self, evidence: np.ndarray) -> float:
        longest = max(32, 2 ** len(evidence).bit_length())  # so that similar lengths share the work
        unnamed = len(self.scores) - sum(self.per_speaker)  # who may all be one speaker
        sizes = *self.per_speaker, unnamed
        real = _real_totals(longest, sizes, self.correlation, bool(self._tail_scale))
        # Ranks tie often, and rounding must not break a tie.
        is_as_low = real[len(evidence)] >= _best_totals(evidence)[-1] * (1 - 1e-6)
        return float((1 + is_as_low.sum()) / (1 + _REHEARSALS))


def _evidence(lower_counts: np.ndarray, count: int) -> np.ndarray:
    """For a fake, from how many of `count` real windows score as low."""
    return np.log(_SUSPECT_SHARE * (count + 1) / (lower_counts + 1))


def _best_totals(evidence: np.ndarray) -> np.ndarray:
    """For the first 0, 1, ... windows, the most evidence that runs of them give, less their cost.

    Windows are the first axis.
    """
    totals = np.zeros((len(evidence) + 1, *evidence.shape[1:]))
    open_run = totals[0] - _SPAN_COST
    for index, each in enumerate(evidence):
        open_run = np.maximum(open_run, totals[index] - _SPAN_COST) + each
        totals[index + 1] = np.maximum(totals[index], open_run)
    return totals


def _best_runs(evidence: np.ndarray) -> list[slice]:
    totals, before = _best_totals(evidence), np.cumsum([0, *evidence])
    runs, stop = [], len(evidence)
    while stop := int(totals[: stop + 1].argmax()):
        start = int((totals - before)[:stop].argmax())
        runs.append(slice(start, stop))
        stop = start
    return runs[::-1]


@lru_cache(maxsize=8)
def _real_totals(
    windows: int, dev_per_speaker: tuple[int, ...], correlation: float, has_tail: bool
) -> np.ndarray:
    """`_best_totals` of made-up real recordings, of one new speaker each.

    Each is ranked against a made-up dev set of its own, since ours is one draw of few speakers.
    """
    rng, voices = np.random.default_rng(0), len(dev_per_speaker)
    shared, own = np.sqrt([correlation, 1 - correlation])
    voice = np.arange(voices + 1).repeat([windows, *dev_per_speaker])
    totals, count = np.empty((windows + 1, _REHEARSALS), np.float32), _REHEARSALS_AT_ONCE
    for part in np.split(totals, _REHEARSALS // count, axis=1):
        scores = shared * rng.normal(size=(count, voices + 1))[:, voice]
        scores += own * rng.normal(size=scores.shape)
        recordings, devs = scores[:, :windows], np.sort(scores[:, windows:])
        evidence = _evidence(np.array([*map(np.searchsorted, devs, recordings)]), devs.shape[1])
        if has_tail:
            rarity = scipy.special.log_ndtr(devs[:, :1]) - scipy.special.log_ndtr(recordings)
            evidence += rarity.clip(0, _MOST_TAIL_EVIDENCE)
        part[:] = _best_totals(evidence.T)
    return totals


def _correlation(scores: np.ndarray, speakers: pd.Series) -> float:
    """An upper confidence limit of the intraclass correlation, by one-way analysis of variance."""
    normal = scipy.special.ndtri(pd.Series(scores, speakers.index).rank() / (len(scores) + 1))
    groups = normal.groupby(speakers)
    sizes, means = groups.size(), groups.mean()
    between_df, within_df = len(sizes) - 1, sizes.sum() - len(sizes)
    within = (groups.var(ddof=0) * sizes).sum()
    if between_df < 2 or within == 0:
        return _UNKNOWN_CORRELATION
    between = sizes @ (means - np.average(means, weights=sizes)) ** 2
    ratio = (between / between_df) / (within / within_df)
    ratio /= scipy.special.fdtri(between_df, within_df, 1 - _CORRELATION_CONFIDENCE)
    size = (sizes.sum() - sizes @ sizes / sizes.sum()) / between_df
    return max(float((ratio - 1) / (ratio - 1 + size)), _LEAST_CORRELATION)


class Verdict(NamedTuple):
    label: str  # bonafide, partly_spoof or spoof
    p_value: float  # the chance of windows so low in a real recording
    suspect_runs: list[slice]  # of its windows


def recording_score(windows: pd.DataFrame) -> float:
    return float(np.average(windows["score"], weights=windows["speech_s"]))


@dataclass(frozen=True)
class RecordingCalibration:
    """All that verdicts need of dev, whose clips were prepared as recordings are."""

    corpus: str
    trials: int  # in all of dev; the two counts below are of those that were scored
    bonafide: int
    spoof: int
    attacks: int
    layout: str  # with the level, how speech is prepared
    level_dbfs: float
    whole: Calibration
    real_windows: RealWindows
    miss_rate: float = 0.0
    false_alarm_rate: float = 0.0

    @classmethod
    def fit(cls, windows: pd.DataFrame, **about: Any) -> "RecordingCalibration":
        """`windows` has each one's utterance, label, speaker, attack, score and speech_s."""
        clips = [clip for _, clip in windows.groupby("utterance", sort=False)]
        table = windows.drop_duplicates("utterance").assign(score=[*map(recording_score, clips)])
        is_real, real = table["label"] == "bonafide", windows[windows["label"] == "bonafide"]
        fitted = cls(
            **about,
            bonafide=int(is_real.sum()),
            spoof=int((~is_real).sum()),
            attacks=len(set(table["attack"]) - {ABSENT}),
            whole=Calibration.fit(table),
            real_windows=RealWindows.fit(real),
        )
        passes = np.array([fitted.verdict(clip).label == "bonafide" for clip in clips])
        return replace(
            fitted,
            miss_rate=float(passes[~is_real].mean()),
            false_alarm_rate=float((~passes)[is_real].mean()),
        )

    def verdict(self, windows: pd.DataFrame) -> Verdict:
        p_value, runs = self.real_windows.suspect_runs(windows)
        runs = list(self._fake_parts(windows, runs)) if p_value <= FALSE_ALARM_RATE else []
        if not self._is_spoof(windows):
            return Verdict("partly_spoof" if runs else "bonafide", p_value, runs)
        rest = windows.iloc[np.delete(np.arange(len(windows)), np.r_[0:0, *runs])]
        is_large = rest["speech_s"].sum() >= _LEAST_REAL_SHARE * windows["speech_s"].sum()
        has_real_part = is_large and not self._is_spoof(rest)
        return Verdict("partly_spoof" if has_real_part else "spoof", p_value, runs)

    def _fake_parts(self, windows: pd.DataFrame, runs: list[slice]) -> Iterator[slice]:
        """Ranking low is not enough: a suspect span, and both its ends, also score as fakes."""
        is_spoof = self.whole.is_spoof(windows["score"].to_numpy())
        for run in runs:
            rows = (run.start + np.flatnonzero(is_spoof[run])).tolist()
            if rows and self._is_spoof(windows.iloc[part := slice(rows[0], rows[-1] + 1)]):
                yield part

    def _is_spoof(self, windows: pd.DataFrame) -> bool:
        return bool(self.whole.is_spoof(np.array(recording_score(windows))))

    @property
    def dev(self) -> str:
        counts = len(self.real_windows.per_speaker), self.attacks
        speakers, attacks = (
            f" of {count} {noun}{'s' * (count > 1)}" if count else ""
            for count, noun in zip(counts, ("speaker", "attack"), strict=True)
        )
        rest = f", out of {self.trials:,}" * (self.bonafide + self.spoof < self.trials)
        return (
            f"{self.corpus} dev: {self.bonafide} bona fide clips{speakers} "
            f"and {self.spoof} fakes{attacks}{rest}"
        )

    def as_plain(self) -> dict[str, Any]:
        return {"method_version": METHOD_VERSION, **asdict(self)}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "RecordingCalibration | None":
        """None if it was made for another method."""
        try:
            values = dict(plain)
            if values.pop("method_version") != METHOD_VERSION:
                return None
            whole, real = values.pop("whole"), values.pop("real_windows")
            stored = cls(**values, whole=Calibration(**whole), real_windows=RealWindows(**real))
            stored._check()
        except (KeyError, TypeError, ValueError) as error:
            raise InputError("The stored calibration for recordings is damaged.") from error
        return stored

    def _check(self) -> None:
        """It may come from a stranger's checkpoint."""
        real = self.real_windows
        numbers = [*real.scores, real.slope, real.shortest_s, real.longest_s, self.level_dbfs]
        numbers += asdict(self.whole).values()
        counts = [self.trials, self.bonafide, self.spoof, self.attacks, *real.per_speaker]
        shares = [real.correlation, self.miss_rate, self.false_alarm_rate]
        if not (
            np.isfinite(numbers).all()
            and all(isinstance(count, int) and count >= 0 for count in counts)
            and all(0 <= share <= 1 for share in shares)
            and sum(real.per_speaker) <= len(real.scores) > 0
            and 0 < real.shortest_s <= real.longest_s
        ):
            raise ValueError


def judged(
    windows: pd.DataFrame, calibration: RecordingCalibration | None, speech_dbfs: float
) -> tuple[dict[str, Any], pd.DataFrame]:
    """The recording's row, and the windows with their own verdicts."""
    scores = windows["score"].to_numpy()
    row: dict[str, Any] = {"score": recording_score(windows), "windows": len(scores)}
    row |= {"speech_s": windows["speech_s"].sum(), "lowest_score": scores.min()}
    row["speech_dbfs"] = speech_dbfs
    if calibration is None:
        return row, windows
    verdict, is_spoof = calibration.verdict(windows), calibration.whole.is_spoof(scores)
    is_suspect, spans = np.zeros(len(scores), bool), []
    for run in verdict.suspect_runs:
        is_suspect[run], part = True, windows.iloc[run]
        spans.append(f"{part['start_s'].min():.2f}-{part['stop_s'].max():.2f} s")
    row |= {
        "verdict": verdict.label,
        "log_likelihood_ratio": float(calibration.whole.log_likelihood_ratios(row["score"])),
        "spoof_windows": is_spoof.sum(),
        "suspect_spans": ", ".join(spans) or None,
        "partly_spoof_p": verdict.p_value,
        "dev_miss_rate": calibration.miss_rate,
        "dev_false_alarm_rate": calibration.false_alarm_rate,
        "dev": calibration.dev,
    }
    row["note"] = " ".join(_remarks(row, verdict, calibration)) or None
    return row, windows.assign(verdict=np.where(is_spoof, "spoof", "bonafide"), suspect=is_suspect)


def _remarks(row: dict[str, Any], verdict: Verdict, calibration: RecordingCalibration) -> list[str]:
    ratio, whole, remarks = row["log_likelihood_ratio"], calibration.whole, []
    if whole.slope == 0:
        remarks.append("The ratio is 0 and the verdict a guess: on dev, fakes scored no lower.")
    elif verdict.label == "partly_spoof":
        remarks.append("The ratio is of the whole recording, and the verdict of its suspect spans.")
    elif (ratio < 0) != (verdict.label == "spoof"):
        at_threshold = whole.log_likelihood_ratios(np.array(whole.threshold))
        remarks.append(
            "A close call, where the ratio leans the other way: the verdict changes where dev's "
            f"two error rates are equal, at a log ratio of {at_threshold:+.2f} and not at 0."
        )
    if row["speech_s"] < _LITTLE_SPEECH_S:
        remarks.append(f"Only {row['speech_s']:.2f} s of it is speech.")
    if row["speech_dbfs"] < _FAINT_SPEECH_DBFS:
        remarks.append(
            f"Its speech is at {row['speech_dbfs']:.0f} dBFS. If it was ever saved so quiet in 16 "
            "bits or compressed, the added noise may sway the verdict."
        )
    could_hide_a_part = verdict.label == "bonafide" and row["windows"] > 1
    if could_hide_a_part and row["spoof_windows"]:
        remarks.append(
            f"{row['spoof_windows']} of its {row['windows']} windows scored as fake, "
            "which a real recording's could by chance."
        )
    if could_hide_a_part and not calibration.real_windows.can_show_a_part_of(row["windows"]):
        remarks.append("Dev is too small to show that a part of this recording is fake.")
    return remarks
