"""Tests and 95% intervals: on one value per listener, or on answers that are clustered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import nan
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from cidet.scoring.shares import exact_interval
from cidet.scoring.significance import ALPHA

UPPER = 1 - ALPHA / 2  # the quantile at the top of every interval

_ROUNDING = 1e-9  # values this close count as equal


class Interval(NamedTuple):
    value: float = nan
    low: float = nan
    high: float = nan

    @classmethod
    def around(cls, value: float, se: float, df: float = np.inf) -> "Interval":
        half_width = special.stdtrit(df, UPPER) * se
        return cls(float(value), float(value - half_width), float(value + half_width))


NONE = Interval()


@dataclass(frozen=True)
class Outcome:
    test: str
    n: int
    estimate: Interval = NONE  # in the values' own unit
    effect_name: str = ""
    effect: Interval = NONE
    statistic: float = nan  # F where there are two degrees of freedom, else t
    df: tuple[float, ...] = ()
    p: float = nan
    why_none: str = ""


def mean_of(values: pd.Series, highest: float = np.inf) -> Interval:
    """With Student's interval, cut to what the values can be: from zero to `highest`."""
    if len(values) and _is_constant(values.to_numpy()):  # which shows nothing of their spread
        return Interval(values.mean())
    value, low, high = Interval.around(values.mean(), values.sem(), len(values) - 1)
    return Interval(value, *np.clip([low, high], 0, highest))


def two_samples(first: np.ndarray, second: np.ndarray, equal_variances: bool = False) -> Outcome:
    """First minus second, with Hedges' g.

    Its interval is that of Hedges and Olkin, with the test's own standard error and degrees of
    freedom, so that it never excludes zero where the test does not.
    """
    first, second = _given(first), _given(second)
    name, n = "Student" if equal_variances else "Welch", len(first) + len(second)
    if min(len(first), len(second)) < 2:
        return Outcome(name, n, why_none="under 2 listeners on one side")
    difference = first.mean() - second.mean()
    if _is_constant(first) and _is_constant(second):
        return Outcome(name, n, Interval(difference), why_none="no variation")
    sizes, variances = np.array([[len(each), each.var(ddof=1)] for each in (first, second)]).T
    pooled = (sizes - 1) @ variances / (n - 2)
    squared_errors = (pooled if equal_variances else variances) / sizes
    welch_df = squared_errors.sum() ** 2 / (squared_errors**2 / (sizes - 1)).sum()
    se, df = np.sqrt(squared_errors.sum()), n - 2 if equal_variances else welch_df
    g = difference / np.sqrt(pooled) * _unbiasing(n - 2)
    effect = Interval.around(g, np.sqrt(se**2 / pooled + g**2 / (2 * n)), df)
    return t_outcome(name, n, difference, se, df, "g", effect)


def paired(differences: np.ndarray) -> Outcome:
    """Whether their mean is zero, with Cohen's dz and its large-sample interval."""
    differences = _given(differences)
    if (n := len(differences)) < 2:
        return Outcome("paired", n, why_none="under 2 listeners")
    mean, sd = differences.mean(), differences.std(ddof=1)
    if _is_constant(differences):
        return Outcome("paired", n, Interval(mean), why_none="no variation")
    effect = Interval.around(mean / sd, np.sqrt(1 / n + (mean / sd) ** 2 / (2 * n)), n - 1)
    return t_outcome("paired", n, mean, sd / np.sqrt(n), n - 1, "dz", effect)


def anova(samples: Sequence[np.ndarray]) -> Outcome:
    """One-way, with eta squared and its interval from the noncentral F (Steiger)."""
    samples = [given for each in samples if len(given := _given(each))]
    n = sum(map(len, samples))
    if len(samples) < 2 or n == len(samples):
        return Outcome("ANOVA", n, why_none="too few listeners")
    if all(map(_is_constant, samples)):
        return Outcome("ANOVA", n, why_none="no variation")
    mean = np.concatenate(samples).mean()
    between = sum(len(each) * (each.mean() - mean) ** 2 for each in samples)
    within = sum(len(each) * each.var() for each in samples)
    df = len(samples) - 1, n - len(samples)
    f = between / df[0] / (within / df[1])
    low, high = (_noncentrality(f, df, quantile) for quantile in (UPPER, 1 - UPPER))
    effect = Interval(between / (between + within), low / (low + n), high / (high + n))
    return Outcome("ANOVA", n, NONE, "eta²", effect, f, df, float(special.fdtrc(*df, f)))


def pearson(x: np.ndarray, y: np.ndarray) -> Outcome:
    """r with Fisher's interval. The estimate is the least-squares slope of y on x."""
    is_given = ~np.isnan(x) & ~np.isnan(y)
    x, y, n = x[is_given], y[is_given], int(is_given.sum())
    if n < 4:
        return Outcome("Pearson", n, why_none="under 4 listeners")
    if _is_constant(x) or _is_constant(y):
        return Outcome("Pearson", n, why_none="no variation")
    r, scale = np.corrcoef(x, y)[0, 1], y.std() / x.std()
    se = scale * np.sqrt((1 - r**2) / (n - 2))
    return t_outcome("Pearson", n, r * scale, se, n - 2, "r", _fisher_interval(r, 1 / (n - 3)))


def spearman(x: np.ndarray, y: np.ndarray) -> Interval:
    """With the interval of Bonett and Wright."""
    if len(x) < 4 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return NONE
    rho = np.corrcoef(pd.Series(x).rank(), pd.Series(y).rank())[0, 1]
    return _fisher_interval(rho, (1 + rho**2 / 2) / (len(x) - 3))


def t_outcome(
    test: str,
    n: int,
    value: float,
    se: float,
    df: float,
    effect_name: str = "",
    effect: Interval = NONE,
) -> Outcome:
    t = float(value / se) if se else float(np.copysign(np.inf, value))
    p = float(2 * special.stdtr(df, -abs(t)))
    return Outcome(test, n, Interval.around(value, se, df), effect_name, effect, t, (df,), p)


def _given(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _is_constant(values: np.ndarray) -> bool:
    return bool(np.ptp(values) <= _ROUNDING * max(np.abs(values).max(), 1))


def _unbiasing(df: float) -> float:
    return float(np.exp(special.gammaln(df / 2) - special.gammaln((df - 1) / 2)) / np.sqrt(df / 2))


def _fisher_interval(r: float, variance: float) -> Interval:
    with np.errstate(divide="ignore"):  # at r = ±1
        _, low, high = Interval.around(np.arctanh(r), np.sqrt(variance))
    return Interval(float(r), float(np.tanh(low)), float(np.tanh(high)))


def _noncentrality(f: float, df: tuple[int, int], quantile: float) -> float:
    """That at which `f` is this quantile, or zero."""
    from scipy.optimize import brentq  # slow to import

    def excess(noncentrality: float) -> float:
        return float(special.ncfdtr(*df, noncentrality, f)) - quantile

    if excess(0) <= 0:
        return 0.0
    top = df[0] * f + 1
    while excess(top) > 0:
        top *= 2
    return float(brentq(excess, 0, top))


class Share:
    """Counts for each cluster. `are_copies` is for a detector, which always repeats its answer."""

    def __init__(self, hits: np.ndarray, totals: np.ndarray, are_copies: bool = False) -> None:
        self.hits, self.totals, self.are_copies = hits, totals, are_copies
        self.n, self.n_clusters = int(totals.sum()), int(np.count_nonzero(totals))

    @classmethod
    def of(cls, hits: np.ndarray, clusters: np.ndarray, n_clusters: int = 0) -> "Share":
        """From a value and a cluster's number for each answer."""
        sums = np.bincount(clusters, np.asarray(hits, np.float64), n_clusters)
        return cls(sums, np.bincount(clusters, minlength=n_clusters))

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
        low, high = exact_interval(rate, size)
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
