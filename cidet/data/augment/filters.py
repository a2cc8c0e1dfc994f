"""Random band-stop filters."""

from functools import reduce

import numpy as np

RATE_HZ = 16000


def band_stops(centres_hz: np.ndarray, widths_hz: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Hamming-windowed band-stop filters of odd lengths, in series."""
    from scipy.signal import firwin  # slow to import, and most runs never augment

    edges_hz = np.stack([centres_hz - widths_hz / 2, centres_hz + widths_hz / 2], axis=1)
    edges_hz = edges_hz.clip(1e-3, RATE_HZ / 2 - 1e-3)
    filters = (firwin(n, edges, fs=RATE_HZ) for n, edges in zip(taps, edges_hz, strict=True))
    return reduce(np.convolve, filters, np.ones(1))


def filtered(samples: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Without delay, and at the same length."""
    from scipy.signal import oaconvolve

    return oaconvolve(samples, taps.astype(samples.dtype))[len(taps) // 2 :][: len(samples)]


def scaled_to_snr(noise: np.ndarray, signal: np.ndarray, snr_db: float) -> np.ndarray:
    # Not np.linalg.norm, whose threads would spin on beside PyTorch's.
    signal_size, noise_size = (np.sqrt((each**2).sum()) for each in (signal, noise))
    return noise * float(signal_size / noise_size * 10 ** (-snr_db / 20) if noise_size else 0)
