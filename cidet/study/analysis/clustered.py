"""Intervals for answers that are not independent, because they share a listener or a clip."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from cidet.study.analysis.inference import NONE, UPPER, Interval, Outcome, t_outcome


@dataclass(frozen=True, eq=False)
class Share:
    hits: np.ndarray  # for each cluster
    totals: np.ndarray
    are_copies: bool = False  # a detector gives one clip the same answer every time

    @classmethod
    def of(cls, hits: np.ndarray, clusters: np.ndarray, n_clusters: int = 0) -> "Share":
        """From a value and a cluster's number for each answer."""
        sums = np.bincount(clusters, np.asarray(hits, np.float64), n_clusters)
        return cls(sums, np.bincount(clusters, minlength=n_clusters))

    @property
    def n(self) -> int:
        return int(self.totals.sum())

    @property
    def n_clusters(self) -> int:
        return int(np.count_nonzero(self.totals))

    @property
    def each_percent(self) -> np.ndarray:
        """NaN for a cluster without answers."""
        return 100 * self.hits / np.where(self.totals, self.totals, np.nan)

    @property
    def percent(self) -> Interval:
        """Of all answers, with Korn and Graubard's interval: exact, at the effective size."""
        if not self.n:
            return NONE
        rate, n_clusters = self.hits.sum() / self.n, self.n_clusters
        if n_clusters < 2:
            return Interval(100 * rate)
        size = self.n**2 / (self.totals**2).sum() if self.are_copies else self.n
        if variance := _variance_of_mean((self.hits - rate * self.totals)[self.totals > 0], self.n):
            t_ratio = special.stdtrit(self.n - 1, UPPER) / special.stdtrit(n_clusters - 1, UPPER)
            size = min(size, rate * (1 - rate) / variance * t_ratio**2)
        hits, misses = size * rate, size * (1 - rate)
        low = special.betaincinv(hits, misses + 1, 1 - UPPER) if hits else 0
        high = special.betaincinv(hits + 1, misses, UPPER) if misses else 1
        return Interval(100 * rate, 100 * low, 100 * high)


def crossed_mean(values: np.ndarray, listeners: np.ndarray, clips: np.ndarray) -> Outcome:
    """Whether the answers' mean is zero, clustered by listener and by clip at once.

    The variance is that of Cameron, Gelbach and Miller, and at least that of either way alone.
    """
    pairs = listeners.astype(np.int64) * (clips.max() + 1) + clips
    mean, n = values.mean(), len(values)
    sums = [
        np.bincount(np.unique(each, return_inverse=True)[1], values - mean)
        for each in (listeners, clips, pairs)
    ]
    n_listeners, df = len(sums[0]), min(map(len, sums)) - 1
    if df < 1 or np.ptp(values) == 0:
        why = "no variation" if df else "under 2 listeners or clips"
        return Outcome("clustered", n_listeners, Interval(mean), why_none=why)
    by_listener, by_clip, by_pair = (_variance_of_mean(each, n) for each in sums)
    variance = max(by_listener + by_clip - by_pair, by_listener, by_clip)
    if not variance:
        return Outcome("clustered", n_listeners, Interval(mean), why_none="no variation")
    return t_outcome("clustered", n_listeners, mean, np.sqrt(variance), df)


def kappa(first: np.ndarray, second: np.ndarray, clusters: np.ndarray) -> tuple[float, Interval]:
    """The share of yes/no judgements that agree, and Cohen's kappa with a jackknife interval.

    `first` and `second` are (answers, questions). Several questions give the pooled kappa of De
    Vries et al., from their mean observed and mean chance agreement. A fraction stands for the
    share of several judges who said yes.
    """
    first, second = (np.asarray(each, np.float64) for each in (first, second))
    agreed = first * second + (1 - first) * (1 - second)
    per_answer = np.stack([np.ones_like(first), agreed, first, second], axis=1)
    numbers = np.unique(clusters, return_inverse=True)[1]
    sums = np.zeros((numbers.max() + 1, *per_answer.shape[1:]))
    np.add.at(sums, numbers, per_answer)
    return float(agreed.mean()), _jackknife(_kappa_of_sums, sums)


def _kappa_of_sums(sums: np.ndarray) -> np.ndarray:
    """From (..., 4, questions): the answers, the agreements and each judge's yeses."""
    observed, first, second = (sums[..., k, :] / sums[..., 0, :] for k in (1, 2, 3))
    by_chance = (first * second + (1 - first) * (1 - second)).mean(axis=-1)
    return (observed.mean(axis=-1) - by_chance) / (1 - by_chance)


def _jackknife(statistic: Callable[[np.ndarray], np.ndarray], sums: np.ndarray) -> Interval:
    total, n = sums.sum(axis=0), len(sums)
    with np.errstate(divide="ignore", invalid="ignore"):  # kappa needs some yeses and some noes
        value, without_each = float(statistic(total)), statistic(total - sums)
    if not np.isfinite(without_each).all() or np.ptp(without_each) < 1e-12:
        return Interval(value)
    _, low, high = Interval.around(value, np.sqrt((n - 1) * without_each.var()), n - 1)
    return Interval(value, max(low, -1), min(high, 1))


def _variance_of_mean(residual_sums: np.ndarray, n_answers: int) -> float:
    n = len(residual_sums)
    return float(n / (n - 1) * (residual_sums**2).sum() / n_answers**2)
