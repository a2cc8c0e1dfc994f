"""ACE's microphone and its channels, each of which is a filter made of bins of a 128-point DFT."""

import numpy as np
import scipy
from numpy.typing import NDArray

from cidet.transforms.polyphase import PolyphaseFilter

PROCESSOR_RATE_HZ = 16000
FRAME_SAMPLES = 128
BIN_HZ = PROCESSOR_RATE_HZ / FRAME_SAMPLES

# fmt: off
_MICROPHONE_DB = {
    0: -24, 125: -17, 250: -10, 500: -5, 1000: 0, 2000: 5, 3000: 8, 3500: 9, 4000: 8, 4500: 5,
    5000: 2, 6000: -2, 6500: -4, 7000: -8, 7250: -17, 7500: -34, 8000: -120,
}
_BINS_PER_CHANNEL = (  # for 1 to 22 channels
    (62,),
    (7, 55),
    (7, 15, 40),
    (7, 8, 16, 31),
    (3, 4, 8, 16, 31),
    (3, 4, 6, 9, 15, 25),
    (3, 4, 4, 6, 9, 14, 22),
    (2, 2, 3, 4, 6, 9, 14, 22),
    (2, 2, 3, 3, 5, 7, 9, 13, 18),
    (2, 2, 3, 3, 4, 5, 7, 9, 12, 15),
    (1, 2, 2, 2, 3, 4, 5, 7, 9, 12, 15),
    (1, 2, 2, 2, 2, 3, 4, 5, 7, 9, 11, 14),
    (1, 2, 2, 2, 2, 3, 3, 4, 5, 7, 8, 10, 13),
    (1, 2, 2, 2, 2, 2, 3, 3, 4, 5, 6, 8, 9, 13),
    (1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 5, 6, 8, 9, 13),
    (1, 1, 1, 2, 2, 2, 2, 2, 3, 4, 4, 5, 6, 7, 9, 11),
    (1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9),
    (1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9),
    (1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9),
    (1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8),
    (1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 4, 5, 6, 6, 7, 8),
    (1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 4, 5, 5, 6, 7, 8),
)
# fmt: on
_GAIN = 10**1.8
_TONE_POWER = {1: 1024, 2: 1475.5967}  # that a unit tone gives in so many bins; 1536 in more


def designed_microphone() -> NDArray[np.float64]:
    """129 symmetric taps, which are also the pre-emphasis."""
    frequencies_hz = np.linspace(0, PROCESSOR_RATE_HZ / 2, 513)
    gains_db = np.interp(frequencies_hz, list(_MICROPHONE_DB), list(_MICROPHONE_DB.values()))
    gains = 10 ** (gains_db / 20)
    return scipy.signal.firwin2(129, frequencies_hz, gains, window=None, fs=PROCESSOR_RATE_HZ)


def usual_first_bins(channels: int) -> NDArray[np.int64]:
    """Of each channel, and the end of the last."""
    return np.cumsum([2, *_BINS_PER_CHANNEL[channels - 1]])


def channel_gain(bins: int) -> float:
    """The largest response to a unit tone, among 2,048 frequencies."""
    return abs(np.fft.fft(_bin_filters(np.arange(bins)).sum(axis=1), 2048)).max() / 2


def analysis_filter(first_bins: NDArray[np.int64], hop: int, power_sum: bool) -> PolyphaseFilter:
    """Gives each frame's real parts, then its imaginary ones: of channels, or else of bins."""
    bins, widths = np.arange(first_bins[0], first_bins[-1]), np.diff(first_bins)
    filters = _GAIN * _bin_filters(bins)
    if power_sum:
        filters /= np.sqrt([_TONE_POWER.get(width, 1536) for width in widths]).repeat(widths)
    else:
        filters = np.add.reduceat(filters, first_bins[:-1] - bins[0], axis=1)
        filters /= [channel_gain(width) for width in widths]
    return PolyphaseFilter(np.hstack([filters.real, filters.imag]), hop, FRAME_SAMPLES - hop)


def _bin_filters(bins: NDArray[np.int64]) -> NDArray[np.complex128]:
    """(sample, bin), with the alternating signs that put neighbouring bins in phase."""
    turns = np.arange(FRAME_SAMPLES)[:, None] * bins / FRAME_SAMPLES
    window = scipy.signal.get_window("hann", FRAME_SAMPLES)
    return window[:, None] * (-1.0) ** bins * np.exp(-2j * np.pi * turns)
