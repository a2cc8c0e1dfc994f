"""Frequency scales for a vocoder's bands."""

from typing import TypeVar

import numpy as np
import scipy.signal
from numpy.typing import NDArray
from torch import Tensor

Hertz = NDArray[np.float64]
_Frequencies = TypeVar("_Frequencies", Hertz, Tensor)

# Each scale is log(f + offset) up to a factor, so equal steps differ only in this offset.
# Greenwood (1990): f = 165.4 (10^(0.06 x) - 0.88), x in mm from the apex.
# Glasberg and Moore (1990): ERB number = 21.4 log10(1 + 0.00437 f).
SPACING_OFFSET_HZ = {"greenwood": 165.4 * 0.88, "erb": 1 / 0.00437, "log": 0.0}
_DECADES_PER_MM = 0.06
_SLOPE_FILTER_S = 0.256


def spaced_edges_hz(spacing: str, channels: int, low_hz: float, high_hz: float) -> Hertz:
    offset_hz = SPACING_OFFSET_HZ[spacing]
    edges_hz = np.geomspace(low_hz + offset_hz, high_hz + offset_hz, channels + 1) - offset_hz
    edges_hz[[0, -1]] = low_hz, high_hz  # exactly: an edge at Nyquist opens the top band
    return edges_hz


def shifted_hz(frequencies_hz: _Frequencies, basal_shift_mm: _Frequencies | float) -> _Frequencies:
    """The frequencies heard that much nearer the base of the cochlea."""
    growth = 10 ** (_DECADES_PER_MM * basal_shift_mm) - 1
    return frequencies_hz + (frequencies_hz + SPACING_OFFSET_HZ["greenwood"]) * growth


def slope_gains(centres_hz: Hertz, frequencies_hz: Hertz, db_per_octave: float) -> Hertz:
    """(centre, frequency) gains that fall evenly on both sides of each centre."""
    octaves = np.log2(np.maximum(frequencies_hz, 1e-9) / centres_hz[:, None])
    return 10 ** (-db_per_octave * np.abs(octaves) / 20)


def slope_filters(centres_hz: Hertz, db_per_octave: float, sample_rate: int) -> Hertz:
    """(centre, tap) linear-phase filters with the responses of `slope_gains`."""
    taps = round(_SLOPE_FILTER_S * sample_rate) | 1
    grid_hz = np.linspace(0, sample_rate / 2, 2 * taps + 1)
    return np.array(
        [
            scipy.signal.firwin2(taps, grid_hz, gains, window=("tukey", 0.5), fs=sample_rate)
            for gains in slope_gains(centres_hz, grid_hz, db_per_octave)
        ]
    )
