"""Where in a recording somebody speaks, to the sample, and the clips that a detector hears of it.

The answer moves with the speech when silence is added or trimmed, and ignores gain, offset and
polarity. All levels are relative to a reference: the power that the loudest frames reach.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

USUAL_LEVEL_DBFS = -16.0  # of the speech in ASVspoof 2019

_SHORTEST_UTTERANCE_S = 1.0


_FRAME_S = 0.01
_LOUD_FRAMES = 10  # reach the reference, so that a click does not set it
_SHORTEST_SOUND_FRAMES, _PAUSE_FRAMES, _SHORTEST_VOICE_FRAMES = 3, 30, 80
_FRAMES_AT_ONCE = 3000

_RANGE_DB = 22.0  # less than other tools keep, so that their trimming changes nothing
_EDGE_DB = 10.0  # a stretch starts and stops with a sample at least this high
_QUIETER_VOICE_DB = 10.0

_PITCH_FRAMES = 4  # hold two periods of the lowest voice
_PITCH_HZ = 60, 400
_VOICED_CORRELATION = 0.5
_LEAST_VOICED_S = 0.3


_FADE_S = 0.03  # against a click where a detector repeats a short clip
_PADDED_S, _PADDED_SPEECH_SHARE = 4.1, 5 / 8  # at most
_PADDING_DB = -55.0  # from the speech; not zeros, whose logarithm no detector has met


@dataclass(frozen=True, eq=False)
class Speech:
    samples: np.ndarray  # the whole recording
    stretches: np.ndarray  # (stretch, start or stop), with pauses between them
    sample_rate: int

    @classmethod
    def find(cls, samples: np.ndarray, sample_rate: int) -> "Speech":
        """There are no stretches where nothing sounds."""
        return cls(samples, speech_stretches(samples, sample_rate), sample_rate)

    def windows(self, longest: int | None) -> list[np.ndarray]:
        """All stretches, regrouped: each window is an utterance, or an equal share of a long one.

        A stretch too short to be an utterance joins its neighbour, without the pause.
        """
        ends = np.cumsum(self.stretches[:, 1] - self.stretches[:, 0])  # with the pauses cut out
        shortest, cuts = _SHORTEST_UTTERANCE_S * self.sample_rate, [0]
        for end in ends:
            if end == ends[-1] or min(end - cuts[-1], ends[-1] - end) >= shortest:
                count = -(-(end - cuts[-1]) // (longest or end))
                cuts += np.linspace(cuts[-1], end, count + 1)[1:].round().astype(int).tolist()
        pauses = (self.stretches[:, 1] - ends)[:, None]
        parts = (np.clip(self.stretches - pauses, *cut) + pauses for cut in pairwise(cuts))
        return [part[part[:, 0] < part[:, 1]] for part in parts]

    def sound(self, window: np.ndarray) -> np.ndarray:
        """The window's stretches, joined, in float64 and without offset."""
        joined = np.concatenate([self.samples[start:stop] for start, stop in window], dtype=float)
        return joined - joined.mean()

    def level_dbfs(self) -> float:
        """The RMS level, pauses and offset aside."""
        sounds = map(self.sound, self.windows(30 * self.sample_rate))
        # No dot product: BLAS's threads would spin on, and slow PyTorch's down severalfold.
        energy, count = np.sum([((sound**2).sum(), len(sound)) for sound in sounds], axis=0)
        return float(10 * np.log10(energy / count))


def set_speech_level(samples: np.ndarray, sample_rate: int, level_dbfs: float) -> None:
    """Scale a whole recording in place, without its offset. One without speech stays as it is."""
    speech = Speech.find(samples, sample_rate)
    if len(speech.stretches):
        gain = 10 ** ((level_dbfs - speech.level_dbfs()) / 20)
        samples -= np.float32(samples.mean(dtype=float))
        samples *= np.float32(gain)


class _Sound(NamedTuple):
    start: int  # in frames
    stop: int
    reference: float


def speech_stretches(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """(stretch, start or stop), with pauses between them. Empty where nothing sounds."""
    # Digital silence goes first, since it may lie off the offset of the rest.
    first = int((samples != 0).argmax())
    inner = samples[first : len(samples) - (samples[::-1] != 0).argmax()]
    if len(inner) < _SHORTEST_SOUND_FRAMES * _FRAME_S * sample_rate:
        return np.empty((0, 2), int)
    frames = _Frames(inner, sample_rate)
    sounds = sorted(frames.sounds(0, len(frames.powers), trusts_level=True))
    spans = np.array([*map(frames.exact_span, sounds)], int).reshape(-1, 2)
    return first + spans[spans[:, 1] - spans[:, 0] >= frames.size]


class _Frames:
    def __init__(self, samples: np.ndarray, sample_rate: int) -> None:
        size, mean = round(_FRAME_S * sample_rate), samples.mean(dtype=float)
        self.samples, self.size = samples, size
        # The sample at which the first frame starts; not above 0.
        # Counted from a peak, frames fall alike whatever is added before the speech.
        self.origin = int(min(samples.argmax(), samples.argmin())) % size - size
        powers = []
        for start in range(self.origin, len(samples), size * _FRAMES_AT_ONCE):
            piece = samples[max(start, 0) : start + size * _FRAMES_AT_ONCE] - mean
            before = max(-start, 0)
            piece = np.pad(piece, (before, -(before + len(piece)) % size)).reshape(-1, size)
            powers.append((piece - piece[:, :1]).var(axis=1))  # exactly 0 for a constant
        self.powers = np.concatenate(powers)  # about each frame's own mean

    def sounds(self, start: int, stop: int, trusts_level: bool) -> list[_Sound]:
        """What sounds between two frames. A quieter voice is then sought between the loud ones.

        There the level proves nothing, so only what is voiced counts.
        """
        reference = _reference(self.powers[start:stop])
        runs = start + _runs(self.powers[start:stop] > _below(reference, _RANGE_DB))
        runs = runs[runs[:, 1] - runs[:, 0] >= _SHORTEST_SOUND_FRAMES]
        groups = np.split(runs, np.flatnonzero(runs[1:, 0] - runs[:-1, 1] >= _PAUSE_FRAMES) + 1)
        found = [_Sound(group[0, 0], group[-1, 1], reference) for group in groups if len(group)]
        least, margin = _below(reference, _QUIETER_VOICE_DB), _PAUSE_FRAMES // 2
        loud = [each for each in found if _reference(self.powers[each.start : each.stop]) >= least]
        if not trusts_level:
            found = list(filter(self._is_voiced, loud))
        gaps = zip(
            [start, *(each.stop + margin for each in loud)],
            [*(each.start - margin for each in loud), stop],
            strict=True,
        )
        quieter = [
            sound
            for gap in gaps
            if loud and gap[1] - gap[0] >= _SHORTEST_VOICE_FRAMES
            for sound in self.sounds(*gap, trusts_level=False)
        ]
        is_taken = np.zeros(stop, bool)
        for each in quieter:
            is_taken[each.start : each.stop] = True
        return quieter + [each for each in found if not is_taken[each.start : each.stop].any()]

    def exact_span(self, sound: _Sound) -> tuple[int, int]:
        """In samples, so that a frame more or less at the sound's edge changes nothing."""
        span = self._span(sound)
        part, height = self.samples[span], np.sqrt(_below(sound.reference, _EDGE_DB))
        offset = part.mean(dtype=float)
        is_high = (part > offset + height) | (part < offset - height)
        if not is_high.any():
            return 0, 0
        return span.start + is_high.argmax(), span.stop - is_high[::-1].argmax()

    def _span(self, sound: _Sound) -> slice:
        start, stop = (self.origin + frame * self.size for frame in (sound.start, sound.stop))
        return slice(max(start, 0), min(stop, len(self.samples)))

    def _is_voiced(self, sound: _Sound) -> bool:
        """Whether it has a pitch, unlike breath and noise, and dips, unlike hum."""
        if sound.stop - sound.start < _SHORTEST_VOICE_FRAMES:
            return False
        size, rate = _PITCH_FRAMES * self.size, round(self.size / _FRAME_S)
        # The difference removes rumble, which would seem periodic.
        slope = np.diff(self.samples[self._span(sound)][: _FRAMES_AT_ONCE * self.size])
        blocks = slope[: len(slope) // size * size].reshape(-1, size).astype(float)
        by_lag = np.fft.irfft(np.abs(np.fft.rfft(blocks, 2 * size)) ** 2)
        energies = by_lag[:, 0]
        at_pitch = by_lag[:, rate // _PITCH_HZ[1] : rate // _PITCH_HZ[0]].max(axis=1)
        voiced = energies[at_pitch > _VOICED_CORRELATION * energies]
        if len(voiced) * size < _LEAST_VOICED_S * rate:
            return False
        low, high = np.percentile(voiced, [10, 90])
        return bool(low < _below(high, 6))


def _reference(powers: np.ndarray) -> float:
    return np.sort(powers[powers > 0])[-_LOUD_FRAMES:].min(initial=np.inf)


def _below(power: float, decibels: float) -> float:
    return power * 10 ** (-decibels / 10)


def _runs(flags: np.ndarray) -> np.ndarray:
    """(run, start or stop) of true values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


@dataclass(frozen=True)
class Preparation:
    """`layout` says what a clip holds.

    bare: one window of speech.
    padded: the same, then a standard silence. A detector that was trained on untrimmed clips may
        take any clip without silence for a fake.
    uncut: the whole recording, for a detector that reads times from the user's files.
    """

    layout: str = "padded"
    level_dbfs: float = USUAL_LEVEL_DBFS

    def windows(self, speech: Speech, window_samples: int | None) -> list[np.ndarray]:
        if self.layout == "uncut":
            return [np.array([[0, len(speech.samples)]])]
        if self.layout == "padded":
            window_samples = int(_PADDED_SPEECH_SHARE * _padded_size(speech, window_samples))
        return speech.windows(window_samples)

    def clip(self, speech: Speech, window: np.ndarray, window_samples: int | None) -> np.ndarray:
        """In float32, with the speech at the level and its larger peaks pointing up."""
        sound = speech.sound(window)
        sound /= np.sqrt(np.mean(sound**2)) or 1
        sound *= -1 if (sound * sound**2).sum() < 0 else 1
        ramp = np.linspace(0, np.pi / 2, min(round(_FADE_S * speech.sample_rate), len(sound) // 8))
        for edge in (sound, sound[::-1]):
            edge[: len(ramp)] *= np.sin(ramp) ** 2
        if self.layout == "padded":
            sound = np.append(sound, _padding(_padded_size(speech, window_samples))[len(sound) :])
        return (10 ** (self.level_dbfs / 20) * sound).astype(np.float32)


def _padded_size(speech: Speech, window_samples: int | None) -> int:
    longest = round(_PADDED_S * speech.sample_rate)
    return min(longest, window_samples or longest)


@cache
def _padding(samples: int) -> np.ndarray:
    # Unlike a Generator's, these numbers stay the same in every NumPy.
    return 10 ** (_PADDING_DB / 20) * np.random.RandomState(0).normal(size=samples)
