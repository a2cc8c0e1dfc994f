"""A vocoder's bands: those that it analyses, and those that it plays."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

import numpy as np
import scipy
from annotated_types import Interval
from numpy.typing import NDArray
from torch import Tensor

from cidet.errors import InputError
from cidet.settings import OneOf, check_number, checked

Hertz = NDArray[np.float64]
_Frequencies = TypeVar("_Frequencies", Hertz, Tensor)

# Each scale is log(f + offset) up to a factor, so equal steps differ only in this offset.
# Greenwood (1990): f = 165.4 (10^(0.06 x) - 0.88), x in mm from the apex.
# Glasberg and Moore (1990): ERB number = 21.4 log10(1 + 0.00437 f).
SPACING_OFFSET_HZ = {"greenwood": 165.4 * 0.88, "erb": 1 / 0.00437, "log": 0.0}
LOWEST_HZ = 10
_MAX_CHANNELS = 128
_HIGHEST_SHARE_OF_NYQUIST = 0.99  # a shifted band must begin below this to be played
_DECADES_PER_MM = 0.06
_SLOPE_FILTER_S = 0.256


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


def analysed_hz(
    nyquist_hz: float,
    channels: int | None = None,
    spacing: str | None = None,
    low_hz: float | None = None,
    high_hz: float | None = None,
    edges_hz: Sequence[float] | None = None,
) -> Hertz:
    given = {"channels": channels, "spacing": spacing, "low_hz": low_hz, "high_hz": high_hz}
    spaced: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if edges_hz is None:
        return _spaced_hz(nyquist_hz, **spaced)
    if spaced:
        raise InputError(f"edges_hz already fixes the bands; leave out {', '.join(spaced)}.")
    return _explicit_hz(nyquist_hz, edges_hz)


def channels_left(settings: Mapping[str, Any], nyquist_hz: float = 8000) -> str | None:
    """Such as 14_of_16, for the label of a vocoder whose shift loses channels."""
    names = ("channels", "spacing", "low_hz", "high_hz", "edges_hz")
    try:
        check_number("basal_shift_mm", shift_mm := settings.get("basal_shift_mm", 0), 0, 15)
        edges_hz = analysed_hz(nyquist_hz, *map(settings.get, names))
    except InputError:  # Bad settings are refused when the vocoder is built.
        return None
    played = _n_played(shifted_hz(edges_hz, shift_mm), nyquist_hz)
    return f"{played}_of_{len(edges_hz) - 1}" if played < len(edges_hz) - 1 else None


@checked
def _spaced_hz(
    nyquist_hz: float,
    channels: Annotated[int, Interval(ge=1, le=_MAX_CHANNELS)] = 8,
    spacing: Annotated[str, OneOf(SPACING_OFFSET_HZ)] = "greenwood",
    low_hz: float = 250,
    high_hz: float = 8000,
) -> Hertz:
    check_number("low_hz", low_hz, LOWEST_HZ, nyquist_hz - 1)
    check_number("high_hz", high_hz, low_hz + 1, nyquist_hz)
    offset_hz = SPACING_OFFSET_HZ[spacing]
    edges_hz = np.geomspace(low_hz + offset_hz, high_hz + offset_hz, channels + 1) - offset_hz
    edges_hz[[0, -1]] = low_hz, high_hz  # exactly: an edge at Nyquist opens the top band
    return edges_hz


def _explicit_hz(nyquist_hz: float, edges_hz: Sequence[float]) -> Hertz:
    if np.ndim(edges_hz) != 1 or not 2 <= len(edges_hz) <= _MAX_CHANNELS + 1:
        raise InputError(f"edges_hz must list from 2 to {_MAX_CHANNELS + 1} frequencies.")
    for edge_hz in edges_hz:
        check_number("Each band edge", edge_hz, LOWEST_HZ, nyquist_hz)
    if (np.diff(edges_hz) <= 0).any():
        raise InputError(f"edges_hz must rise, unlike {list(edges_hz)}.")
    return np.array(edges_hz, dtype=np.float64)


def played_hz(edges_hz: Hertz, shift_mm: float, nyquist_hz: float) -> Hertz:
    """The shifted edges of the bands that the sample rate can still carry."""
    moved_hz = shifted_hz(edges_hz, shift_mm)
    played = _n_played(moved_hz, nyquist_hz)
    if moved_hz[0] < LOWEST_HZ or not played:
        raise InputError(f"basal_shift_mm={shift_mm} moves the bands out of the audible range.")
    if lost := len(edges_hz) - 1 - played:
        warnings.warn(
            f"basal_shift_mm={shift_mm} moves the top {lost} of {len(edges_hz) - 1} channels above "
            f"{nyquist_hz:g} Hz, where they cannot be played. Lower high_hz to keep them all.",
            stacklevel=3,
        )
    return np.minimum(moved_hz[: played + 1], nyquist_hz)


def _n_played(moved_hz: Hertz, nyquist_hz: float) -> int:
    return int((moved_hz[:-1] < _HIGHEST_SHARE_OF_NYQUIST * nyquist_hz).sum())
