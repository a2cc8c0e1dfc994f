"""The share of trials that a threshold gets wrong, with an interval for any number of them.

The interval is Korn and Graubard's: the exact binomial one, at the number of independent trials
that would be as precise as these clustered ones. Seeds lower that number further.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from cidet.scoring.intervals import MIN_EFFECTIVE_SPEAKERS, MIN_SEEDS
from cidet.scoring.significance import ALPHA


class Bounds(NamedTuple):
    low: float
    high: float

    def side_of(self, other: "Bounds") -> int:
        """1 if wholly above the other, -1 if wholly below, and 0 if they overlap."""
        return int(self.low > other.high) - int(self.high < other.low)


class SpeakerErrors(NamedTuple):
    """Of one model on one group of trials, for each speaker who has any."""

    wrong: np.ndarray
    trials: np.ndarray


def count_errors(
    is_wrong: np.ndarray, speakers: np.ndarray, groups: np.ndarray
) -> dict[int, SpeakerErrors]:
    """For each group that has trials. `speakers` and `groups` are codes from 0 on."""
    n_speakers = int(speakers.max()) + 1
    pairs, place = np.unique(groups.astype(np.int64) * n_speakers + speakers, return_inverse=True)
    found, starts = np.unique(pairs // n_speakers, return_index=True)
    wrong, trials = (np.split(np.bincount(place, each), starts[1:]) for each in (is_wrong, None))
    return dict(zip(found.tolist(), map(SpeakerErrors, wrong, trials), strict=True))


@dataclass(frozen=True, eq=False)
class ErrorShare:
    """The mean over models that met the same trials. Unnamed speakers count as one."""

    seeds: Sequence[SpeakerErrors]

    @cached_property
    def n_trials(self) -> int:
        return int(self.seeds[0].trials.sum())

    @cached_property
    def of_seeds(self) -> np.ndarray:
        return np.array([seed.wrong.sum() for seed in self.seeds]) / self.n_trials

    @property
    def mean(self) -> float:
        return float(self.of_seeds.mean())

    @property
    def covers_speakers(self) -> bool:
        """Otherwise its interval holds for further clips of these speakers only."""
        return self._n_speakers >= min(MIN_EFFECTIVE_SPEAKERS, self.n_trials)

    @property
    def covers_seeds(self) -> bool:
        """Otherwise its interval holds for these trained models only."""
        return len(self.seeds) >= MIN_SEEDS

    @cached_property
    def bounds(self) -> Bounds:
        return exact_interval(self.mean, self.size)

    @cached_property
    def size(self) -> float:
        """The number of independent trials that would give as wide a 95% interval."""
        n, mean, trials = self.n_trials, self.mean, self.seeds[0].trials
        z, binomial = special.ndtri(ALPHA / 2), mean * (1 - mean)
        inverse_size = 1 / n
        if self.covers_speakers and binomial and trials.max() > 1:
            residuals = np.mean([seed.wrong for seed in self.seeds], axis=0) - mean * trials
            variance = (residuals**2).sum() / n**2 * self._n_speakers / (self._n_speakers - 1)
            t, t_of_all = special.stdtrit([self._n_speakers - 1, n - 1], ALPHA / 2)
            inverse_size = max(inverse_size, variance / binomial * (t / t_of_all) ** 2)
        if self.covers_seeds and binomial:
            t = special.stdtrit(len(self.seeds) - 1, ALPHA / 2)
            inverse_size += self.of_seeds.var(ddof=1) / len(self.seeds) / binomial * (t / z) ** 2
        return float(1 / inverse_size)

    @cached_property
    def _n_speakers(self) -> float:
        """Kish's effective number."""
        return self.n_trials**2 / float((self.seeds[0].trials.astype(float) ** 2).sum())


def exact_interval(share: float, size: float, alpha: float = ALPHA) -> Bounds:
    """Clopper and Pearson's, for a number of trials that need not be whole."""
    hits, misses = size * share, size * (1 - share)
    low = special.betaincinv(hits, misses + 1, alpha / 2) if hits else 0
    high = special.betaincinv(hits + 1, misses, 1 - alpha / 2) if misses else 1
    return Bounds(float(low), float(high))


def total_error(passed: ErrorShare, flagged: ErrorShare) -> Bounds:
    """Of the two shares' sum, which is 1 for guessing. Their margins add in quadrature."""
    margins = [np.array(each.bounds) - each.mean for each in (passed, flagged)]
    below, above = np.hypot(*margins)
    total = passed.mean + flagged.mean
    return Bounds(float(total - below), float(total + above))


def stands_out(attack: ErrorShare, pooled: ErrorShare, n_attacks: int) -> bool:
    """Whether it gets past more than all fakes do, allowing for the search among all attacks."""
    widened = exact_interval(attack.mean, attack.size, ALPHA / n_attacks)
    return attack.bounds.side_of(pooled.bounds) > 0 and widened.low > pooled.mean
