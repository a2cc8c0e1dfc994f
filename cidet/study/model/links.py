"""The two kinds of decision noise, and the log-likelihood of counts under each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, expit, logit, ndtr, ndtri


class _Tails(NamedTuple):
    """The likelier and the rarer answer at a distance from the criterion. Stable far out."""

    log_likely: np.ndarray
    log_rare: np.ndarray
    hazard_likely: np.ndarray  # density / probability
    hazard_rare: np.ndarray
    decay: np.ndarray  # -density' / density


class Terms(NamedTuple):
    loglik: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray  # minus the second derivative


@dataclass(frozen=True)
class Link:
    cdf: Callable[..., np.ndarray]
    quantile: Callable[..., np.ndarray]
    _tails: Callable[[np.ndarray], _Tails]

    def terms(self, level: np.ndarray, yes: np.ndarray, n: np.ndarray) -> Terms:
        """For `yes` of `n` answers, each given with probability cdf(level)."""
        tails, sign = self._tails(np.abs(level)), np.copysign(1.0, level)
        n_likely = n / 2 + sign * (yes - n / 2)
        n_rare = n - n_likely
        outward, inward = n_likely * tails.hazard_likely, n_rare * tails.hazard_rare
        return Terms(
            n_likely * tails.log_likely + n_rare * tails.log_rare,
            sign * (outward - inward),
            outward * (tails.hazard_likely + tails.decay)
            + inward * (tails.hazard_rare - tails.decay),
        )

    def fisher_weights(self, level: np.ndarray, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The expected curvature, and its derivative."""
        tails = self._tails(np.abs(level))
        weights = n * tails.hazard_likely * tails.hazard_rare
        growth = tails.hazard_rare - tails.hazard_likely - 2 * tails.decay
        return weights, np.sign(level) * weights * growth


def _normal_tails(distance: np.ndarray) -> _Tails:
    log_density = -0.5 * distance**2 - 0.5 * np.log(2 * np.pi)
    hazard_rare = np.sqrt(2 / np.pi) / erfcx(distance * np.sqrt(0.5))
    density = np.exp(log_density)
    likely = 1 - density / hazard_rare
    log_rare = log_density - np.log(hazard_rare)
    return _Tails(np.log(likely), log_rare, density / likely, hazard_rare, distance)


def _logistic_tails(distance: np.ndarray) -> _Tails:
    odds = np.exp(-distance)
    likely = 1 / (1 + odds)
    log_likely, rare = np.log(likely), odds * likely
    return _Tails(log_likely, log_likely - distance, rare, likely, likely - rare)


LINKS = {"probit": Link(ndtr, ndtri, _normal_tails), "logit": Link(expit, logit, _logistic_tails)}
