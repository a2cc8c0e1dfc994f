"""Positive controls for VTR: vowels from known tubes. Run `python -m scripts.vtr_controls`.

The synthesiser shares nothing with the fit. It multiplies the pressure and flow matrices of lossy
tubes of any length, ends them in the lips' radiation, and drives them with glottal pulses.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.fft import irfft, rfft, rfftfreq
from scipy.stats import zscore

from cidet.models import Clips, Detector, build_detector
from cidet.models.vtr import tube
from cidet.models.vtr.tracts import cut_windows
from cidet.scoring import Calibration, tie_aware_eer

RATE = 16000
SOUND_CM_PER_S = 35000
VOWEL_SAMPLES = 1600

# Rough shapes of an adult's tract in cm², at even steps from the glottis to the lips.
VOWELS = {
    "aa": [2.0, 1.2, 0.7, 0.9, 2.5, 5.5, 7.5, 7.0, 5.0],
    "iy": [2.5, 6.0, 8.5, 8.0, 4.0, 1.0, 0.5, 0.9, 3.0],
    "uw": [2.5, 6.0, 6.5, 3.0, 1.0, 2.5, 7.0, 5.0, 0.5],
}
# The same sound, aligned as one word of three phones, or as three words of one vowel twice.
# A bigram's range then spans two vowels, or only one.
WORDS = {"two vowels": 1, "one vowel": 2}  # phones for each vowel

_PIECES = 32
_SECTION_CM = SOUND_CM_PER_S / (2 * RATE)  # of the model: there and back in one sample
_SETTLING_SAMPLES = 448  # before each vowel, and dropped
_NOISE_DB = -50


class Tube(NamedTuple):
    areas_cm2: np.ndarray  # of equally long pieces, from the glottis
    length_cm: float


Change = Callable[[Tube], Tube]

IMPOSSIBLE: dict[str, Change] = {
    "half as long": lambda t: Tube(t.areas_cm2, t.length_cm / 2),
    "twice as long": lambda t: Tube(t.areas_cm2, t.length_cm * 2),
    "a drinking straw": lambda t: Tube(np.full(_PIECES, 0.3), t.length_cm),
    "a string of beads": lambda t: Tube(np.resize(np.repeat([0.3, 12], 4), _PIECES), t.length_cm),
    "ten times the area": lambda t: Tube(t.areas_cm2 * 10, t.length_cm),
}


def unchanged(possible: Tube) -> Tube:
    return possible


def flow_gain(tract: Tube, hz: np.ndarray, load: np.ndarray | float, loss: float) -> np.ndarray:
    """Flow at the lips over flow at the glottis. Impedances are in units of air's, per cm²."""
    pressure, flow = load + 0j * hz, np.ones(len(hz), complex)
    turn = (loss + 2j * np.pi * hz / SOUND_CM_PER_S) * tract.length_cm / len(tract.areas_cm2)
    cosh, sinh = np.cosh(turn), np.sinh(turn)
    for area in tract.areas_cm2[::-1]:
        pressure, flow = cosh * pressure + sinh / area * flow, sinh * area * pressure + cosh * flow
    return 1 / flow


def vowel(tract: Tube, pitch_hz: float, rng: np.random.Generator) -> np.ndarray:
    """The pressure in front of the lips, at an RMS of 0.05, with faint noise."""
    count = VOWEL_SAMPLES + _SETTLING_SAMPLES
    glide = np.linspace(1, rng.uniform(0.95, 1.05), count)
    phase = (rng.random() + np.cumsum(pitch_hz * glide) / RATE) % 1
    opening, closing = np.sin(np.pi * phase / 0.8) ** 2, np.cos(np.pi * (phase - 0.4) / 0.32)
    pulses = np.select([phase < 0.4, phase < 0.56], [opening, closing])  # Rosenberg's
    hz = rfftfreq(count, 1 / RATE)
    # A piston in a wall radiates like a resistance beside an inductance (Flanagan).
    lips_cm2 = tract.areas_cm2[-1]
    ka = 2 * np.pi * hz / SOUND_CM_PER_S * np.sqrt(lips_cm2 / np.pi)
    resistance, reactance = 128 / (9 * np.pi**2), 8j * ka / (3 * np.pi)
    load = resistance * reactance / (resistance + reactance) / lips_cm2
    gain = flow_gain(tract, hz, load, loss=0.006)  # per cm: resonances about 70 Hz wide
    sound = irfft(rfft(pulses) * gain * 1j * hz)[_SETTLING_SAMPLES:]
    return 0.05 * (sound / sound.std() + 10 ** (_NOISE_DB / 20) * rng.normal(size=len(sound)))


def speaker(rng: np.random.Generator, change: Change = unchanged) -> list[tuple[Tube, np.ndarray]]:
    """Each of `VOWELS` from a new adult: 14 to 18 cm, 90 to 220 Hz, and areas varied by 20%."""
    length_cm, pitch_hz = rng.uniform(14, 18), rng.uniform(90, 220)
    spoken = []
    for shape in VOWELS.values():
        knots = np.log(shape) + rng.normal(0, 0.2, len(shape))
        areas = np.exp(np.interp(np.linspace(0, len(shape) - 1, _PIECES), range(len(shape)), knots))
        tract = change(Tube(areas, length_cm))
        spoken.append((tract, vowel(tract, pitch_hz, rng)))
    return spoken


def fitted_response(name: str) -> tuple[np.ndarray, np.ndarray]:
    """True and fitted log areas from a bare frequency response, of a tube that the model holds."""
    shape = np.log(VOWELS[name])
    areas = np.exp(np.interp(np.linspace(0, len(shape) - 1, 16), range(len(shape)), shape))[:-1]
    lossless = Tube(areas, len(areas) * _SECTION_CM)
    gain = flow_gain(lossless, 15.625 * np.arange(tube.POINTS), load=1 / (5 * areas[-1]), loss=0)
    reflections = tube.fit_reflections(20 * np.log10(np.abs(gain))[None], torch.device("cpu"))
    # The first section is fixed, and the last area stands for the air outside.
    return np.log(areas[1:]), np.log(tube.areas_cm2(reflections)[0, :-1])


def correlation(true: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    return (zscore(true, axis=-1) * zscore(fitted, axis=-1)).mean(axis=-1)


def fitted_vowels(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """True and fitted log areas of one window each, as (speakers, vowels, sections)."""
    rng = np.random.default_rng(seed)
    spoken = [each for _ in range(count) for each in speaker(rng)]
    windows = np.concatenate([cut_windows(sound, np.array([500])) for _, sound in spoken])
    reflections = tube.fit_reflections(tube.target_spectra_db(windows), torch.device("cpu"))
    middles_cm = (np.arange(tube.SECTIONS) + 1.5) * _SECTION_CM
    true = [
        np.interp(middles_cm, (np.arange(_PIECES) + 0.5) * t.length_cm / _PIECES, t.areas_cm2)
        for t, _ in spoken
    ]
    shape = count, len(VOWELS), tube.SECTIONS
    return np.log(true).reshape(shape), np.log(tube.areas_cm2(reflections)).reshape(shape)


def share_told_apart(known: np.ndarray, new: np.ndarray) -> float:
    """How many of the new speakers' fits lie nearest to the known ones' mean for their vowel."""
    distances = np.linalg.norm(new[:, :, None] - known.mean(axis=0), axis=-1)
    return float((distances.argmin(axis=-1) == range(len(VOWELS))).mean())


def words(changes: Sequence[Change], seed: int, word: str) -> Clips:
    """One clip of the three vowels for each change, each from a new speaker."""
    rng = np.random.default_rng(seed)
    clips = [np.concatenate([sound for _, sound in speaker(rng, each)]) for each in changes]
    waveform = torch.tensor(np.array(clips), dtype=torch.float32)
    lengths = torch.full((len(clips),), waveform.shape[1])
    is_possible = torch.tensor([each is unchanged for each in changes])
    return Clips(waveform, lengths, waveform, [word] * len(clips), is_possible)


def fitted_detector(folder: Path, word: str, count: int) -> Detector:
    """With default settings and the true phone times, after hearing `count` possible speakers."""

    def write(suffix: str, labels: list[str]) -> None:
        size = len(VOWELS) * VOWEL_SAMPLES // len(labels)
        rows = (f"{n * size} {(n + 1) * size} {label}\n" for n, label in enumerate(labels))
        (folder / f"{word}{suffix}").write_text("".join(rows))

    write(".phn", [name for name in VOWELS for _ in range(WORDS[word])])
    write(".wrd", list(VOWELS) if WORDS[word] > 1 else ["all"])
    folders = {"alignment_folder": str(folder), "cache_folder": str(folder / "cache")}
    detector = build_detector({"architecture": "vtr", **folders})
    detector.fit([words([unchanged] * count, 0, word)])
    return detector


def detection(detector: Detector, word: str, change: Change, count: int) -> dict[str, float]:
    """On `count` new speakers of each class, at the EER threshold of as many others."""
    dev, tested = (words([unchanged] * count + [change] * count, seed, word) for seed in (1, 2))
    labels = np.where(dev.is_bonafide, "bonafide", "spoof")
    calibration = Calibration.fit(pd.DataFrame({"label": labels, "score": detector.score(dev)}))
    possible, impossible = detector.score(tested).double().numpy().reshape(2, count)
    return {
        "flagged": (impossible <= calibration.threshold).mean(),
        "false alarms": (possible <= calibration.threshold).mean(),
        "EER": tie_aware_eer(possible, impossible),
    }


def main() -> None:
    (_, known), (true, new) = fitted_vowels(100, 0), fitted_vowels(100, 1)
    print(f"Vowels told apart: {share_told_apart(known, new):.1%}")
    exact = [correlation(*fitted_response(name)) for name in VOWELS]
    spoken = np.median(correlation(true, new), axis=0)
    print("Correlation of true and fitted log areas")
    print(pd.DataFrame({"exact response": exact, "vowel": spoken}, list(VOWELS)).round(2))
    for word in WORDS:
        with TemporaryDirectory() as folder:
            detector = fitted_detector(Path(folder), word, 100)
            rates = {name: detection(detector, word, each, 50) for name, each in IMPOSSIBLE.items()}
        print(f"\nBigrams of {word}, in %\n{(100 * pd.DataFrame(rates).T).round(1)}")


if __name__ == "__main__":
    main()
