"""What is made of a corpus's clips before a listener, human or virtual, hears them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval
from numpy.lib.stride_tricks import sliding_window_view

from cidet.data import read_audio
from cidet.data.silence import FRAME_S, THRESHOLD_DB, trim_silence
from cidet.errors import InputError
from cidet.settings import OneOf, check, checked

EXCERPTS, PAPER, TRIMMED = _NAMES = "excerpts", "paper", "paper+trimmed"
SHARED_STAGES = "channel", "preprocessor"  # through which every listener hears the clips
MAX_CLIP_S = 120
SAMPLE_RATE = 16000
SAMPLES_PER_MS = SAMPLE_RATE // 1000
FRAME_MS = round(1000 * FRAME_S)

_FRAME = FRAME_MS * SAMPLES_PER_MS
_EDGE_FRAMES = 3  # longer than a click
_EDGE_DB = 15.0  # below the loudest speech, and so above breath and room noise
_MAX_PAUSE_SHARE = 1 / 3
_FADE = np.sin(np.linspace(0, np.pi / 2, _FRAME, dtype=np.float32)) ** 2
_NAME = re.compile(r"(.+)@(\d{1,8})-(\d{1,8})ms", re.DOTALL)

Clip = dict[str, Any]  # a row of the manifest
Simulate = Callable[[np.ndarray, str], np.ndarray]  # of samples and utterance


@checked
@dataclass(frozen=True)
class Protocol:
    name: Annotated[str, OneOf(_NAMES)]
    level_dbfs: Annotated[float, Interval(ge=-50, le=-10)] | None
    # None for whole clips, or until the corpus has decided it.
    excerpt_s: Annotated[float, Interval(ge=0.2, le=MAX_CLIP_S)] | None = None
    # The settings and the label of a channel, through which everyone hears the clips.
    channel: dict[str, Any] | None = None
    channel_label: str | None = None
    # Likewise of a frozen pre-processor, which follows the channel.
    preprocessor: dict[str, Any] | None = None
    preprocessor_label: str | None = None

    def __post_init__(self) -> None:
        if self.excerpt_s is not None:
            if round(self.excerpt_s, 1) != self.excerpt_s:
                raise InputError(f"excerpt_s must be in tenths of a second; not {self.excerpt_s}.")
            if not self.cuts_excerpts:
                raise InputError(f"protocol={self.name} has whole clips. Leave out excerpt_s.")

    @classmethod
    def chosen(cls, settings: Mapping[str, Any]) -> "Protocol":
        name, trims = settings["protocol"], settings["trim_silence"]
        check("protocol", name, Annotated[str, OneOf(_NAMES)])
        check("trim_silence", trims, bool | None)
        if trims is False and name != PAPER:
            raise InputError(f"Only protocol={PAPER} keeps the silent edges. Choose that.")
        name = TRIMMED if trims and name == PAPER else name
        return cls(name, settings["level_dbfs"], settings["excerpt_s"])

    @classmethod
    def recorded(cls, record: Mapping[str, Any]) -> "Protocol":
        """A record that names none is of whole clips."""
        name = record.get("protocol", TRIMMED if record["trim_silence"] else PAPER)
        further = {
            key: record.get(key) for each in SHARED_STAGES for key in (each, f"{each}_label")
        }
        return cls(name, record["level_dbfs"], record.get("excerpt_s"), **further)

    @property
    def record(self) -> dict[str, Any]:
        keys = (key for each in self.stages for key in (each, f"{each}_label"))
        return {
            "protocol": self.name,
            "excerpt_s": self.excerpt_s,
            "level_dbfs": self.level_dbfs,
            "trim_silence": self.name != PAPER,
        } | {key: getattr(self, key) for key in keys}

    @property
    def stages(self) -> dict[str, str]:
        """The label of each stage through which everyone hears the clips, in order."""
        return {
            each: getattr(self, f"{each}_label") for each in SHARED_STAGES if getattr(self, each)
        }

    @property
    def cuts_excerpts(self) -> bool:
        return self.name == EXCERPTS

    @property
    def cautions(self) -> list[str]:
        cues = {PAPER: "silent edges and duration", TRIMMED: "duration"}.get(self.name)
        whole = f"The clips are whole (protocol {self.name}), so their {cues} can tell the answer."
        level = "The clips keep the corpus's level, which can tell the answer."
        return [whole] * bool(cues) + [level] * (self.level_dbfs is None) + self.channel_notes

    @property
    def channel_notes(self) -> list[str]:
        stages = self.stages.items()
        return [f"The clips have passed through the {key} {each}." for key, each in stages]

    def utterance_of(self, name: str) -> str:
        """The corpus's id of the clip that is heard under this name."""
        excerpt = Excerpt.named(name) if self.cuts_excerpts else None
        return excerpt.utterance if excerpt else name

    def heard(self, clip: Clip, transmit: Simulate | None) -> np.ndarray:
        """An excerpt's `utterance` is its own name, and its `path` that of the whole clip.

        `transmit` is this protocol's `stages`, which need torch and so are built by the caller.
        """
        assert (transmit is None) == (not self.stages)
        samples = read_audio(clip["path"], SAMPLE_RATE)
        if self.cuts_excerpts:
            excerpt = Excerpt.named(clip["utterance"])
            assert excerpt is not None
            if len(samples) < excerpt.stop_ms * SAMPLES_PER_MS:
                raise InputError(f"{clip['path']} is too short to hold {excerpt.name}.")
            samples = excerpt.cut_from(samples)
        elif len(samples) > MAX_CLIP_S * SAMPLE_RATE:
            raise InputError(f"{clip['path']} is longer than a survey's limit of {MAX_CLIP_S} s.")
        samples = self.finished(trim_silence(samples) if self.name == TRIMMED else samples, clip)
        if transmit is None:
            return samples
        return self.finished(transmit(samples.astype(np.float32), clip["utterance"]), clip)

    def finished(self, samples: np.ndarray, clip: Clip) -> np.ndarray:
        """At the level, and with the edges, that every recording has."""
        if self.cuts_excerpts:  # A cut through speech would click.
            middle = np.ones(len(samples) - 2 * _FRAME, np.float32)
            samples = samples * np.r_[_FADE, middle, _FADE[::-1]]
        _check_audible(samples, clip["path"])
        if self.level_dbfs is None:
            return samples
        # Without the silent edges: real clips often have longer ones, and would come out louder.
        sounding = samples if self.cuts_excerpts else trim_silence(samples)
        rms = np.sqrt(np.mean(np.square(sounding, dtype=np.float64)))
        return samples * (10 ** (self.level_dbfs / 20) / rms)


@dataclass(frozen=True)
class Excerpt:
    """All have one length, and begin and end in speech, so neither edges nor duration tell."""

    utterance: str
    start_ms: int
    stop_ms: int

    @property
    def name(self) -> str:
        """An id of its own, so that answers to it never join a score of the whole clip."""
        return f"{self.utterance}@{self.start_ms}-{self.stop_ms}ms"

    @property
    def duration_s(self) -> float:
        return (self.stop_ms - self.start_ms) / 1000

    @classmethod
    def named(cls, name: str) -> "Excerpt | None":
        found = _NAME.fullmatch(name)
        if not found or int(found[3]) - int(found[2]) < 2 * FRAME_MS:
            return None
        return cls(found[1], int(found[2]), int(found[3]))

    def cut_from(self, samples: np.ndarray) -> np.ndarray:
        return samples[self.start_ms * SAMPLES_PER_MS : self.stop_ms * SAMPLES_PER_MS]


class SpeechEdges:
    """Where in a clip an excerpt may begin and end. The clip's gain plays no part."""

    def __init__(self, samples: np.ndarray) -> None:
        frames = samples[: len(samples) // _FRAME * _FRAME].reshape(-1, _FRAME)
        power = np.zeros(max(len(frames), _EDGE_FRAMES))
        power[: len(frames)] = frames.var(axis=1, dtype=np.float64)  # an offset is no sound
        sustained = sliding_window_view(power, _EDGE_FRAMES).min(axis=1)
        loudest = sustained.max()
        (self._edges,) = np.nonzero(sustained > loudest * 10 ** (-_EDGE_DB / 10))
        self._pauses_before = np.r_[0, np.cumsum(power < loudest * 10 ** (-THRESHOLD_DB / 10))]
        n_frames = np.ptp(self._edges) + _EDGE_FRAMES if len(self._edges) else 0
        self.duration_s = float(n_frames) * FRAME_S

    def excerpt(self, utterance: str, duration_s: float) -> Excerpt | None:
        """The earliest one, since the best one would be better where there is more to choose."""
        n_frames, edges = round(duration_s / FRAME_S), self._edges
        starts = edges[np.isin(edges + n_frames - _EDGE_FRAMES, edges)]
        n_paused = self._pauses_before[starts + n_frames] - self._pauses_before[starts]
        if not len(starts := starts[n_paused <= _MAX_PAUSE_SHARE * n_frames]):
            return None
        return Excerpt(utterance, int(starts[0]) * FRAME_MS, int(starts[0] + n_frames) * FRAME_MS)


class Cutter:
    """Finds clips' excerpts. It reads a file once, and only when it is asked about it."""

    def __init__(self) -> None:
        self.speech = cache(_speech)

    def cut(self, clip: Clip, protocol: Protocol) -> Clip | None:
        """The clip under the name by which it is heard, or None if it has too little speech."""
        if protocol.excerpt_s is None:
            return clip
        excerpt = self.speech(clip["path"]).excerpt(clip["utterance"], protocol.excerpt_s)
        return None if excerpt is None else clip | {"utterance": excerpt.name}


def _speech(path: str) -> SpeechEdges:
    _check_audible(samples := read_audio(path, SAMPLE_RATE), path)
    return SpeechEdges(samples)


def _check_audible(samples: np.ndarray, path: str) -> None:
    if not (samples.any() and np.isfinite(samples).all()):
        raise InputError(f"{path} would give listeners nothing to hear.")
