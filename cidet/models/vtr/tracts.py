"""From a clip and its phones to the tube areas of its windows."""

from collections.abc import Sequence
from functools import cache, partial
from importlib.metadata import version
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.signal import correlate, fftconvolve

from cidet.models.vtr import tube
from cidet.models.vtr.cache import MeasurementCache
from cidet.transforms.kernels.disk_cache import source_digest

WINDOW_SAMPLES = 565
_HOP_SAMPLES = 450
_STRIDE_SAMPLES = 4
_LONGEST_STRIDES = 400  # 100 ms either way
# Envelopes keep 5 to 50 Hz or so: faster detail is pitch, and gain control alters what is slower.
_FINE_STRIDES = 10
_COARSE_STRIDES = 100


class Tracts(NamedTuple):
    """What was measured in one clip."""

    bigrams: np.ndarray  # (windows,)
    areas_cm2: np.ndarray  # (windows, sections)
    silent_windows: int = 0  # left out, because digital silence has no spectrum to fit
    delay_samples: int = 0  # by which the phones were moved


def place_windows(phones: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bigram and the first sample of each window. A bigram is two touching phones of a word."""
    bigrams, starts = [], []
    for first, second in pairwise(phones.tolist()):
        first_name, first_word, start, boundary = first
        second_name, second_word, second_start, end = second
        if first_word != second_word or second_start != boundary:
            continue
        centred = boundary - WINDOW_SAMPLES // 2
        backwards = range(centred, start, -_HOP_SAMPLES)
        forwards = range(centred + _HOP_SAMPLES, end - WINDOW_SAMPLES, _HOP_SAMPLES)
        starts += [*reversed(backwards), *forwards]
        bigrams += [f"{first_name} {second_name}"] * (len(backwards) + len(forwards))
    return np.array(bigrams, str), np.array(starts, np.int64)


def cut_windows(clip: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """(windows, samples), with zeros wherever a window overhangs the clip."""
    positions = starts[:, None] + np.arange(WINDOW_SAMPLES)
    return np.pad(clip, 1).take(positions + 1, mode="clip")


def measure_tracts(
    clips: Sequence[np.ndarray],
    phones: Sequence[np.ndarray],
    delays_samples: Sequence[int],
    device: torch.device,
    store: MeasurementCache,
) -> list[Tracts]:
    sounding, about = [], []
    for clip, its_phones, delay in zip(clips, phones, delays_samples, strict=True):
        bigrams, starts = place_windows(its_phones)
        windows = cut_windows(clip, starts + delay)
        sounds = windows.any(axis=1)
        sounding.append(windows[sounds])
        about.append((bigrams[sounds], int((~sounds).sum()), delay))
    areas = store.map(partial(_fit_together, device=device), sounding, _recipe(device.type))
    return [
        Tracts(bigrams, its_areas, *rest)
        for (bigrams, *rest), its_areas in zip(about, areas, strict=True)
    ]


def _fit_together(clips_windows: list[np.ndarray], device: torch.device) -> list[np.ndarray]:
    # Spectra are taken clip by clip: a library's rounding may depend on a row's place in a batch.
    targets = [tube.target_spectra_db(windows) for windows in clips_windows]
    areas = tube.areas_cm2(tube.fit_reflections(np.concatenate(targets), device))
    return np.split(areas, np.cumsum([len(each) for each in targets[:-1]], dtype=int))


@cache
def _recipe(device_type: str) -> str:
    versions = version("numba"), np.__version__, scipy.__version__
    return repr(("areas", source_digest(tube.fit_reflections), versions, device_type))


def delay_samples(original: np.ndarray, heard: np.ndarray) -> int:
    """How much later `heard` is. From envelopes, because a vocoder keeps no waveform."""
    if np.array_equal(original, heard):
        return 0
    late = np.pad(_envelope(heard), _LONGEST_STRIDES)
    match = correlate(late, _envelope(original), mode="valid", method="fft")
    return _STRIDE_SAMPLES * (int(match.argmax()) - _LONGEST_STRIDES) if match.any() else 0


def _envelope(clip: np.ndarray) -> np.ndarray:
    # Differencing weights the bands more evenly, as an implant's pre-emphasis does.
    power = np.diff(clip.astype(np.float64), prepend=0) ** 2
    power = np.add.reduceat(power, np.arange(0, len(clip), _STRIDE_SAMPLES))
    loudness = gaussian_filter1d(power, _FINE_STRIDES) ** 0.25
    # The wide bell is applied by FFT, or it would take most of the time.
    offsets = np.arange(-4 * _COARSE_STRIDES, 4 * _COARSE_STRIDES + 1)
    bell = np.exp(-0.5 * (offsets / _COARSE_STRIDES) ** 2)
    mirrored = np.pad(loudness, offsets[-1], "symmetric")
    return loudness - fftconvolve(mirrored, bell / bell.sum(), "valid")
