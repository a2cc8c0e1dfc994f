"""Channels through the air: noise, other talkers and rooms. All are differentiable."""

import math
from abc import abstractmethod
from functools import cache
from pathlib import Path

import numpy as np
import scipy
import torch
from torch import Tensor, nn

from cidet.errors import InputError
from cidet.transforms.channel.active_level import active_share
from cidet.transforms.channel.base import Channel, Ranged, Span, generator
from cidet.transforms.channel.recordings import Folder, SoundFolder
from cidet.transforms.clips import energy, gain_between

_SPECTRUM_S = 0.032
_T60_S, _DISTANCE_M, _VOLUME_M3 = 0.6, 1.0, 100.0
_SABINE_S_PER_M = 0.161
_FIRST_REFLECTION_S = 0.003
_TAIL_DB = 70
_LONGEST_RESPONSE_S = 30
_ONSET_DB, _DIRECT_SOUND_S = 20, 0.001


class _Acoustic(Channel):
    @abstractmethod
    def _heard(self, clip: Tensor, seed: int) -> Tensor:
        """For one clip without padding, which has some samples."""

    def simulate(self, waveform: Tensor, lengths: Tensor, seeds: Tensor) -> Tensor:
        rows = []
        for clip, length, seed in zip(waveform, lengths.tolist(), seeds.tolist(), strict=True):
            heard = self._heard(clip[:length], seed) if length else clip[:0]
            rows.append(nn.functional.pad(heard, (0, len(clip) - length)))
        return torch.stack(rows)


class _Additive(_Acoustic):
    def __init__(self, sample_rate: int, snr_db: Ranged) -> None:
        super().__init__(sample_rate)
        self._snr_db = Span.within("snr_db", snr_db, -40, 100)

    @abstractmethod
    def _masker(self, length: int, seed: int) -> np.ndarray:
        """At any level but silence."""

    def _heard(self, clip: Tensor, seed: int) -> Tensor:
        masker = torch.from_numpy(self._masker(len(clip), seed)).to(clip)
        share = active_share(clip.detach().cpu().numpy(), self.sample_rate)
        wanted = energy((clip - clip.mean())[None]) / share / 10 ** (self._snr_db.draw(seed) / 10)
        return clip + gain_between(energy(masker[None]), wanted).to(clip) * masker


class Noise(_Additive):
    """Steady noise with the long-term spectrum of speech, or a stretch of a recording.

    Args:
        snr_db: The level of the active speech above that of the noise.
        noise_folder: Recordings, of which each clip gets one, from a random start.
    """

    def __init__(
        self, sample_rate: int = 16000, snr_db: Ranged = 10.0, noise_folder: Folder | None = None
    ) -> None:
        super().__init__(sample_rate, snr_db)
        if noise_folder is not None:
            self.recordings = SoundFolder("noise_folder", noise_folder, sample_rate)

    def _masker(self, length: int, seed: int) -> np.ndarray:
        rng = generator(seed, "noise")
        if self.recordings is not None:
            sounds = self.recordings.sounds
            return _excerpt(sounds[rng.integers(len(sounds))], length, rng)
        taps = _speech_filter(self.sample_rate)
        white = rng.standard_normal(length + len(taps) - 1, np.float32)
        return scipy.signal.oaconvolve(white, taps, "valid")


class Babble(_Additive):
    """Several people who talk at once, equally loud.

    Args:
        snr_db: The level of the active speech above that of all talkers together.
        talkers: How many. No recording is used twice before all have been used.
        talkers_folder: Recordings in place of cidet's twelve, which are from none of its corpora.
    """

    def __init__(
        self,
        sample_rate: int = 16000,
        snr_db: Ranged = 10.0,
        talkers: int | tuple[int, int] = 6,
        talkers_folder: Folder | None = None,
    ) -> None:
        super().__init__(sample_rate, snr_db)
        self._talkers = Span.within("talkers", talkers, 1, 32, whole=True)
        if talkers_folder is not None:
            self.recordings = SoundFolder("talkers_folder", talkers_folder, sample_rate)

    def _masker(self, length: int, seed: int) -> np.ndarray:
        sounds = self.recordings.sounds if self.recordings else _talkers(self.sample_rate)
        rng = generator(seed, "babble")
        babble = np.zeros(length, np.float32)
        for index in np.resize(rng.permutation(len(sounds)), int(self._talkers.draw(seed))):
            babble += _excerpt(sounds[index], length, rng)
        return babble


class Room(_Acoustic):
    """Reverberation. The direct sound keeps its time, and the clip its RMS level.

    The response is the direct sound and then Gaussian noise that decays alike at all frequencies.

    Args:
        t60_s: The time in which the reverberation falls by 60 dB.
        distance_m, volume_m3: With `t60_s`, these set its strength by Sabine's theory.
        impulse_folder: Measured impulse responses instead, of which each clip gets one.
    """

    def __init__(
        self,
        sample_rate: int = 16000,
        t60_s: Ranged = _T60_S,
        distance_m: Ranged = _DISTANCE_M,
        volume_m3: Ranged = _VOLUME_M3,
        impulse_folder: Folder | None = None,
    ) -> None:
        super().__init__(sample_rate)
        self._t60_s = Span.within("t60_s", t60_s, 0.05, 10)
        self._distance_m = Span.within("distance_m", distance_m, 0.05, 50)
        self._volume_m3 = Span.within("volume_m3", volume_m3, 1, 100_000)
        if impulse_folder is not None:
            if (t60_s, distance_m, volume_m3) != (_T60_S, _DISTANCE_M, _VOLUME_M3):
                raise InputError(
                    "With impulse_folder, the recordings are the room. "
                    "Leave out t60_s, distance_m and volume_m3."
                )
            self.recordings = SoundFolder(
                "impulse_folder", impulse_folder, sample_rate, _LONGEST_RESPONSE_S
            )

    def _heard(self, clip: Tensor, seed: int) -> Tensor:
        response, direct = self._response(seed)
        taps = torch.from_numpy(response[: direct + len(clip)]).to(clip)
        size = scipy.fft.next_fast_len(len(clip) + len(taps), real=True)
        heard = torch.fft.irfft(torch.fft.rfft(clip, size) * torch.fft.rfft(taps, size), size)
        heard = heard[direct : direct + len(clip)]
        return heard * gain_between(energy(heard[None]), energy(clip[None])).to(clip)

    def _response(self, seed: int) -> tuple[np.ndarray, int]:
        """And the sample at which its direct sound peaks."""
        rng = generator(seed, "room")
        if self.recordings is not None:
            sounds = self.recordings.sounds
            response = sounds[rng.integers(len(sounds))]
            # A reflection may be stronger than the direct sound, but cannot come before it.
            size = np.abs(response)
            onset = np.argmax(size >= size.max() * 10 ** (-_ONSET_DB / 20))
            reach = math.ceil(_DIRECT_SOUND_S * self.sample_rate)
            return response, int(onset + size[onset : onset + reach].argmax())
        t60_s = self._t60_s.draw(seed)
        time_s = np.arange(round(t60_s * _TAIL_DB / 60 * self.sample_rate)) / self.sample_rate
        response = rng.standard_normal(len(time_s)) * np.exp(-3 * math.log(10) / t60_s * time_s)
        response[time_s < _FIRST_REFLECTION_S] = 0
        absorption_m2 = _SABINE_S_PER_M * self._volume_m3.draw(seed) / t60_s
        tail_to_direct = 16 * math.pi * self._distance_m.draw(seed) ** 2 / absorption_m2
        response *= math.sqrt(tail_to_direct / np.square(response).sum())
        response[0] = 1
        return response, 0


def _excerpt(sound: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """From a random start, repeating the sound where it is too short."""

    def starting_at(start: int) -> np.ndarray:
        first = sound[start : start + length]
        return np.concatenate([first, np.resize(sound[:length], length - len(first))])

    excerpt = starting_at(int(rng.integers(len(sound))))
    # No gain would bring a gap of digital silence to the SNR.
    return excerpt if excerpt.any() else starting_at(rng.choice(np.flatnonzero(sound)))


@cache
def _talkers(sample_rate: int) -> list[np.ndarray]:
    return SoundFolder("talkers", Path(__file__).with_name("talkers"), sample_rate).sounds


@cache
def _speech_filter(sample_rate: int) -> np.ndarray:
    """Taps that give white noise the long-term spectrum of the babble's talkers."""
    speech = np.concatenate(_talkers(sample_rate))
    size = 2 * round(_SPECTRUM_S * sample_rate / 2)
    _, power = scipy.signal.welch(speech, nperseg=size, detrend=False)
    taps = scipy.fft.fftshift(scipy.fft.irfft(np.sqrt(power)))
    return (taps * scipy.signal.get_window(("tukey", 0.5), size)).astype(np.float32)
