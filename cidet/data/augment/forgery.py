"""An augmentation that turns some real clips into fakes, and gives every clip another voice."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from annotated_types import Interval

from cidet.data.augment.filters import COLOUR_POINTS, RATE_HZ, recoloured, scaled_to_snr
from cidet.data.augment.forgers import SHORTEST_SAMPLES, refiltered, spliced
from cidet.errors import InputError
from cidet.settings import checked_under

FORGERIES = UNFORGED, SPLICED, REFILTERED = range(3)

_Share = Annotated[float, Interval(ge=0, lt=1)]
_DONORS = 4
_PEAK_CHANGE_DB = -6, 1
_NOISY_SHARE, _SNR_DB, _NOISE_COLOUR_DB = 0.3, (35, 55), 5
_NOISE_TILT_DB = np.linspace(10, -10, COLOUR_POINTS)


@checked_under("augment")
class Forgery:
    """Forged or not, all clips get the same changes afterwards, so that none of those is a cue."""

    def __init__(
        self,
        spliced_share: _Share = 0.33,
        refiltered_share: _Share = 0.17,
        excerpt_s: Annotated[float, Interval(ge=0.5, le=30)] = 1.4,
        max_speed_change: Annotated[float, Interval(ge=0, le=0.5)] = 0.15,
        colour_db: Annotated[float, Interval(ge=0, le=20)] = 3.0,
    ) -> None:
        if spliced_share + refiltered_share >= 1:
            raise InputError(
                "augment.spliced_share and augment.refiltered_share must add up to less than 1, "
                "or no clip would stay real."
            )
        self._shares = 1 - spliced_share - refiltered_share, spliced_share, refiltered_share
        self._samples = round(excerpt_s * RATE_HZ)
        self._max_speed_change, self._colour_db = max_speed_change, colour_db

    def __call__(
        self, clips: list[np.ndarray], is_bonafide: Sequence[bool], rng: np.random.Generator
    ) -> tuple[list[np.ndarray], list[int]]:
        """An excerpt of each clip, and which of `FORGERIES` was done to it."""
        real = [n for n, clip in enumerate(clips) if is_bonafide[n] and _can_be_forged(clip)]
        excerpts, forgeries = [], []
        for number, clip in enumerate(clips):
            forgery = int(rng.choice(FORGERIES, p=self._shares)) if number in real else UNFORGED
            speed = np.exp(self._max_speed_change * rng.uniform(-1, 1))
            excerpt = _excerpt(clip, round(self._samples * speed), rng)
            if forgery == SPLICED:
                excerpt = spliced(clip, len(excerpt), rng)
            elif forgery == REFILTERED:
                others = rng.choice([n for n in real if n != number] or real, _DONORS)
                donors = [_excerpt(clips[n], self._samples, rng) for n in others]
                excerpt = refiltered(excerpt, donors, rng)
            excerpts.append(self._revoiced(excerpt, speed, abs(clip).max(), rng))
            forgeries.append(forgery)
        return excerpts, forgeries

    def _revoiced(
        self, excerpt: np.ndarray, speed: float, peak: float, rng: np.random.Generator
    ) -> np.ndarray:
        gains_db = rng.normal(0, self._colour_db, COLOUR_POINTS)
        excerpt = recoloured(excerpt, gains_db, speed)[: self._samples]
        excerpt *= peak / (abs(excerpt).max() or 1) * 10 ** (rng.uniform(*_PEAK_CHANGE_DB) / 20)
        if rng.random() < _NOISY_SHARE:
            white = rng.standard_normal(len(excerpt), np.float32)
            noise = recoloured(white, rng.normal(_NOISE_TILT_DB, _NOISE_COLOUR_DB))
            excerpt += scaled_to_snr(noise, excerpt, rng.uniform(*_SNR_DB))
        return excerpt


def _can_be_forged(clip: np.ndarray) -> bool:
    return len(clip) >= SHORTEST_SAMPLES and bool(clip.any())


def _excerpt(clip: np.ndarray, samples: int, rng: np.random.Generator) -> np.ndarray:
    start = rng.integers(max(0, len(clip) - samples) + 1)
    return clip[start : start + samples]
