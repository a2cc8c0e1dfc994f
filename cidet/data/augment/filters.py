"""The filters that augmentations share."""

from functools import reduce

import numpy as np
import scipy

RATE_HZ = 16000
COLOUR_POINTS = 6
_RINGING_SAMPLES = 256


def band_stops(centres_hz: np.ndarray, widths_hz: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Hamming-windowed band-stop filters of odd lengths, in series."""
    edges_hz = np.stack([centres_hz - widths_hz / 2, centres_hz + widths_hz / 2], axis=1)
    edges_hz = edges_hz.clip(1e-3, RATE_HZ / 2 - 1e-3)
    sizes = zip(taps, edges_hz, strict=True)
    filters = (scipy.signal.firwin(count, edges, fs=RATE_HZ) for count, edges in sizes)
    return reduce(np.convolve, filters, np.ones(1))


def filtered(samples: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Without delay, and at the same length."""
    whole = scipy.signal.oaconvolve(samples, taps.astype(samples.dtype))
    return whole[len(taps) // 2 :][: len(samples)]


def recoloured(samples: np.ndarray, gains_db: np.ndarray, speed: float = 1) -> np.ndarray:
    """Through an equaliser whose points are about even in octaves, then at about this speed."""
    size = scipy.fft.next_fast_len(len(samples) + _RINGING_SAMPLES, real=True)
    new_size = scipy.fft.next_fast_len(round(size / speed), real=True)
    spectrum = scipy.fft.rfft(samples, size, norm="forward")
    places = np.log(np.linspace(200, 200 + RATE_HZ / 2, len(spectrum), dtype=np.float32))
    curve_db = np.interp(places, np.linspace(places[0], places[-1], len(gains_db)), gains_db)
    spectrum *= np.exp(np.log(10) / 20 * curve_db, dtype=np.float32)
    played = scipy.fft.irfft(spectrum, new_size, norm="forward")
    return played[: max(1, len(samples) * new_size // size)]


def scaled_to_snr(noise: np.ndarray, signal: np.ndarray, snr_db: float) -> np.ndarray:
    # Not np.linalg.norm, whose threads would spin on beside PyTorch's.
    signal_size, noise_size = (np.sqrt((each**2).sum()) for each in (signal, noise))
    return noise * float(signal_size / noise_size * 10 ** (-snr_db / 20) if noise_size else 0)
