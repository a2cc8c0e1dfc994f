"""The level of every test and interval, and the correction for many tests."""

import numpy as np
from numpy.typing import ArrayLike

ALPHA = 0.05


def holm(p_values: ArrayLike) -> np.ndarray:
    """Holm's adjusted p-values. NaN is no test: it stays, and does not count in the family."""
    p = np.asarray(p_values, np.float64)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
