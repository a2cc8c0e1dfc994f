"""The audio that participants hear, rewritten so that only its sound tells the classes apart."""

import logging
import wave
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cidet.data import read_audio
from cidet.data.silence import trim_silence
from cidet.errors import InputError
from cidet.progress import progress_bar
from cidet.settings import check_choice, check_number
from cidet.study.survey.database import audio_path
from cidet.study.survey.pool import Clip, Stimulus

log = logging.getLogger(__name__)

SAMPLE_RATE = 16000
MAX_CLIP_S = 120

_FULL_SCALE = 32767
_TELLING_SHARE = 0.7


@dataclass(frozen=True)
class Preparation:
    level_dbfs: float | None
    trim_silence: bool
    simulate: Callable[[np.ndarray, str], np.ndarray] | None = None  # of samples and utterance

    def __post_init__(self) -> None:
        if self.level_dbfs is not None:
            check_number("level_dbfs", self.level_dbfs, -50, -10)
        check_choice("trim_silence", self.trim_silence, [True, False])


def write_recordings(folder: Path, pool: list[Stimulus], preparation: Preparation) -> None:
    durations_s, n_turned_down = np.zeros(len(pool)), 0
    with progress_bar("Preparing audio", len(pool), "trial") as bar:
        for number, stimulus in enumerate(pool):
            for slot, clip in enumerate(stimulus.clips):
                for is_simulated, samples in enumerate(_versions(clip, preparation)):
                    path = audio_path(folder, number, slot, bool(is_simulated))
                    n_turned_down += _write_wav(path, samples)
                durations_s[number] += len(samples) / SAMPLE_RATE
            bar.update()
    if n_turned_down:
        log.warning("%d recordings were turned down so that they do not clip.", n_turned_down)
    _warn_of_telling_durations(durations_s, np.array([each.truth == 1 for each in pool]))


def _versions(clip: Clip, preparation: Preparation) -> list[np.ndarray]:
    """The original, then the simulated one if any. The simulator gets what a detector's would."""
    original = read_audio(clip["path"], SAMPLE_RATE)
    if len(original) > MAX_CLIP_S * SAMPLE_RATE:
        raise InputError(f"{clip['path']} is longer than a survey's limit of {MAX_CLIP_S} s.")
    versions = [trim_silence(original) if preparation.trim_silence else original]
    if preparation.simulate is not None:
        versions.append(preparation.simulate(versions[0], clip["utterance"]))
    if not all(samples.any() and np.isfinite(samples).all() for samples in versions):
        raise InputError(f"{clip['path']} would give listeners nothing to hear.")
    return [_at_level(samples, preparation.level_dbfs) for samples in versions]


def _at_level(samples: np.ndarray, level_dbfs: float | None) -> np.ndarray:
    if level_dbfs is None:
        return samples
    # Without the silent edges: real clips often have longer ones, and would come out louder.
    rms = np.sqrt(np.mean(np.square(trim_silence(samples), dtype=np.float64)))
    return samples * (10 ** (level_dbfs / 20) / rms)


def _write_wav(path: Path, samples: np.ndarray) -> bool:
    """Write 16 bits under a bare 44-byte header. Returns whether it had to be turned down."""
    peak = float(np.abs(samples).max())
    path.parent.mkdir(exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, len(samples), "NONE", ""))
        file.writeframes(np.rint(samples * (_FULL_SCALE / max(peak, 1))).astype(np.int16).tobytes())
    return peak > 1


def _warn_of_telling_durations(durations_s: np.ndarray, is_target: np.ndarray) -> None:
    """A player shows the duration, so it is the one thing besides the sound that can tell."""
    signs = np.sign(durations_s[is_target, None] - durations_s[~is_target])
    share = (1 + abs(signs.mean())) / 2
    if share > _TELLING_SHARE:
        log.warning(
            "Duration alone tells the classes apart (AUC %.2f): targets last %.1f s on average "
            "and the others %.1f s. Listeners may use that.",
            share,
            durations_s[is_target].mean(),
            durations_s[~is_target].mean(),
        )
