"""Two ways to make a fake from real speech. Both leave traces in the envelopes of its bands."""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from cidet.data.augment.filters import RATE_HZ

# Products are einsums, because BLAS's threads would spin on beside PyTorch's.
_HOP, _FFT = RATE_HZ // 100, 512
_WINDOW = np.hanning(2 * _HOP + 1)[:-1].astype(np.float32)  # Its overlaps sum to one.
SHORTEST_SAMPLES = 40 * _HOP  # that leave a splice somewhere else to go

_BAND_COUNT = 20
_MEL_LIKE = np.log1p(np.fft.rfftfreq(_FFT, 1 / RATE_HZ) / 500)
_BAND_NUMBERS = _MEL_LIKE / _MEL_LIKE[-1] * (_BAND_COUNT + 1) - 1
_BANDS = (1 - abs(_BAND_NUMBERS - np.arange(_BAND_COUNT)[:, None])).clip(0).astype(np.float32)
_SHORTEST_UNIT_HOPS, _MEAN_UNIT_HOPS, _SHORTEST_JUMP_HOPS = 5, (6, 14), 8
_JOIN_CANDIDATES = 3, 10, 30
_FADE = np.linspace(0, 1, _HOP, dtype=np.float32)

_QUEFRENCIES = 24
_CONVERTED_RANGE_DB, _DONATED_RANGE_DB = (20, 50), 35  # below the loudest frame
_CODEBOOK_SIZE, _SOFTNESS = (32, 256), (0.02, 0.3)


def spliced(clip: np.ndarray, samples: int, rng: np.random.Generator) -> np.ndarray:
    """Unit selection: short pieces of the clip, each starting much as the one before ended."""
    power = np.einsum("tf,bf->tb", abs(_spectra(clip)) ** 2, _BANDS)
    bands = np.log(power + 1e-3 * abs(clip).max() ** 2)
    last_stop = len(clip) // _HOP - 1
    starts = bands[: last_stop - _SHORTEST_UNIT_HOPS - 2]
    mean_extra = rng.uniform(*_MEAN_UNIT_HOPS) - _SHORTEST_UNIT_HOPS
    candidates = rng.choice(_JOIN_CANDIDATES)
    start, joined = int(rng.integers(len(starts))), clip[:0]
    while len(joined) < samples:
        stop = min(start + _SHORTEST_UNIT_HOPS + int(rng.exponential(mean_extra)), last_stop)
        unit = clip[max(0, start - 1) * _HOP : stop * _HOP]  # with a hop to overlap
        joined = _joined(joined, unit)
        costs = np.square(starts - bands[stop]).sum(axis=1)
        costs[max(0, stop - _SHORTEST_JUMP_HOPS) : stop + _SHORTEST_JUMP_HOPS] = np.inf
        start = rng.choice(np.argsort(costs)[:candidates])
    return joined[:samples]


def refiltered(
    clip: np.ndarray, donors: Sequence[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Voice conversion: each loud frame takes the spectral envelope of like frames in `donors`."""
    spectra = _spectra(clip)
    cepstra, is_loud = _cepstra(spectra), _is_loud(spectra, rng.uniform(*_CONVERTED_RANGE_DB))
    donated = np.concatenate([s[_is_loud(s, _DONATED_RANGE_DB)] for s in map(_spectra, donors)])
    codebook = _cepstra(rng.choice(donated, rng.integers(*_CODEBOOK_SIZE)))
    # A converter discounts some of the difference between the voices when it matches frames.
    sought = cepstra - rng.random(dtype=np.float32) * (cepstra[is_loud].mean(0) - codebook.mean(0))
    nearness = 2 * np.einsum("tq,kq->tk", sought, codebook) - np.square(codebook).sum(axis=1)
    shares = scipy.special.softmax(nearness / rng.uniform(*_SOFTNESS), axis=1)
    change = (np.einsum("tk,kq->tq", shares, codebook) - cepstra) * is_loud[:, None]
    # A cepstrum without negative quefrencies is a minimum-phase filter.
    converted = spectra * np.exp(scipy.fft.rfft(np.pad(change, [(0, 0), (1, 0)]), _FFT))
    if rng.random() < 0.5:  # Some converters keep each frame's energy, and some its residual's.
        converted *= np.sqrt(_energies(spectra) / (_energies(converted) + 1e-12))[:, None]
    return _sound(converted)[: len(clip)]


def _spectra(clip: np.ndarray) -> np.ndarray:
    """(frame, bin), with a frame centred on every hop."""
    frames = sliding_window_view(np.pad(clip, (_HOP, 2 * _HOP)), len(_WINDOW))[::_HOP]
    return scipy.fft.rfft(frames * _WINDOW, _FFT)


def _sound(spectra: np.ndarray) -> np.ndarray:
    """Undoes `_spectra`, and keeps one hop of each filter's ringing."""
    frames = scipy.fft.irfft(spectra)[:, : 3 * _HOP].reshape(-1, 3, _HOP)
    hops = [np.pad(frames[:, late], [(late, 2 - late), (0, 0)]) for late in range(3)]
    return np.sum(hops, axis=0).ravel()[_HOP:]


def _cepstra(spectra: np.ndarray) -> np.ndarray:
    """Of the power, and without the level."""
    return scipy.fft.irfft(np.log(abs(spectra) ** 2 + 1e-9))[:, 1:_QUEFRENCIES]


def _energies(spectra: np.ndarray) -> np.ndarray:
    return np.square(abs(spectra)).sum(axis=1)


def _is_loud(spectra: np.ndarray, range_db: float) -> np.ndarray:
    energies = _energies(spectra)
    return energies >= energies.max() * 10 ** (-range_db / 10)


def _joined(head: np.ndarray, tail: np.ndarray) -> np.ndarray:
    """Faded into each other where they are in phase, so that no click marks the join."""
    if not len(head):
        return tail
    size = len(_FADE)
    tail = tail[np.correlate(tail[: size + _HOP], head[-size:]).argmax() :]
    faded = head[-size:] + _FADE * (tail[:size] - head[-size:])
    return np.concatenate([head[:-size], faded, tail[size:]])
