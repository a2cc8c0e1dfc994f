"""Channels through a real codec: a phone line, an internet call, or a compressed file."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Annotated, Any, Literal

import numpy as np
import scipy
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from cidet.settings import OneOf, check, check_number
from cidet.transforms.channel.active_level import active_share
from cidet.transforms.channel.base import Channel, Ranged, Span, generator
from cidet.transforms.channel.formats import (
    FORMATS,
    G711,
    OPUS_CALL,
    Format,
    lost_opus_packet,
    resampled,
)
from cidet.transforms.clips import without_padding
from cidet.transforms.fft_filter import centred_convolution

_NARROWBAND_HZ = 8000
_BAND_HZ, _BAND_EDGE_HZ, _BAND_STOP_DB = (300, 3400), 150, 60
_LINE_LEVEL_DBFS = -26  # at which speech codecs are designed and tested
_HIGHEST_PEAK = 0.7  # leaves room for the overshoot of filters and decoders
_BAND_BLOCK_SAMPLES = 2048
_MARGIN_S = 0.02  # of zeros after a clip, for the resampler


class _Coded(Channel):
    """Speech enters the codec at a fixed level, and leaves it at its own again.

    Otherwise a quiet corpus would get more coding noise, and a loud one would be clipped.
    Gradients pass straight through the codec, and exactly through the telephone band's filter.
    """

    def __init__(self, sample_rate: int, codec: Format, kbps: Span) -> None:
        super().__init__(sample_rate)
        check_number("sample_rate", sample_rate, _NARROWBAND_HZ)
        self._codec, self._kbps = codec, kbps
        self._is_narrow = codec.rate_hz == _NARROWBAND_HZ

    def simulate(self, waveform: Tensor, lengths: Tensor, seeds: Tensor) -> Tensor:
        clips = waveform.detach().cpu().numpy()
        heard = np.zeros_like(clips)

        def fill(row: int, length: int, seed: int) -> None:
            clip = clips[row, :length]
            if 0 < (peak := float(np.abs(clip).max(initial=0))) < np.inf:  # nor NaN
                scaled = (clip / peak).astype(np.float32, copy=False)
                np.multiply(self._heard(scaled, seed), peak, out=heard[row, :length])

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # FFmpeg releases the GIL
            each: Any = pool.map if min(len(clips), torch.get_num_threads()) > 1 else map
            list(each(fill, range(len(clips)), lengths.tolist(), seeds.tolist()))
        output = torch.from_numpy(heard).to(waveform.device)
        if not (waveform.requires_grad and torch.is_grad_enabled()):
            return output
        linear = waveform
        if self._is_narrow:
            taps = torch.from_numpy(_telephone_band(self.sample_rate)).to(waveform)
            linear = centred_convolution(waveform, taps)
        return output + without_padding(linear - linear.detach(), lengths)

    def _heard(self, clip: np.ndarray, seed: int) -> np.ndarray:
        """For a clip whose peak is 1."""
        speech_rms = float(clip.std()) / active_share(clip, self.sample_rate) ** 0.5
        gain = 1 / max(speech_rms * 10 ** (-_LINE_LEVEL_DBFS / 20), 1 / _HIGHEST_PEAK)
        sent = np.pad(clip * gain, (0, round(_MARGIN_S * self.sample_rate)))
        sent = resampled(sent, self.sample_rate, self._codec.rate_hz)
        if self._is_narrow:
            sent = _within_band(sent)
        decoded, rate_hz = self._codec.round_trip(sent, self._kbps.draw(seed), self._network(seed))
        return resampled(decoded, rate_hz, self.sample_rate)[: len(clip)] / gain

    def _network(self, seed: int) -> Callable[[list[bytes]], list[bytes]]:
        """What becomes of the packets."""
        return list


class Phone(_Coded):
    """A landline: 300 to 3400 Hz, and G.711 with America's mu-law or Europe's A-law."""

    def __init__(self, sample_rate: int = 16000, law: Literal["mu", "a"] = "mu") -> None:
        check("law", law, Literal["mu", "a"])
        super().__init__(sample_rate, G711[law], Span("kbps", 64, 64))


class VoIP(_Coded):
    """An internet call: Opus in packets of 20 ms. The decoder conceals those that are lost.

    Args:
        kbps: The mean bit rate that the encoder aims at.
        loss_percent: The chance of each packet to be lost.
        burst_ratio: How many times longer the runs of lost packets are than by chance.
    """

    def __init__(
        self,
        sample_rate: int = 16000,
        kbps: Ranged = 16.0,
        loss_percent: Ranged = 2.0,
        burst_ratio: Ranged = 1.0,
    ) -> None:
        super().__init__(sample_rate, OPUS_CALL, Span.within("kbps", kbps, 6, 128))
        self._loss_percent = Span.within("loss_percent", loss_percent, 0, 50)
        self._burst_ratio = Span.within("burst_ratio", burst_ratio, 1, 10)

    def lost_packets(self, count: int, seed: int) -> list[bool]:
        """Which of a clip's first packets are lost: a Markov chain with two states."""
        loss, ratio = self._loss_percent.draw(seed) / 100, self._burst_ratio.draw(seed)
        chance, lost = loss, []
        for share in generator(seed, "packets").random(count).tolist():
            lost.append(share < chance)
            chance = 1 - (1 - loss) / ratio if lost[-1] else loss / ratio
        return lost

    def _network(self, seed: int) -> Callable[[list[bytes]], list[bytes]]:
        return partial(self._arriving, seed=seed)

    def _arriving(self, payloads: list[bytes], seed: int) -> list[bytes]:
        fates = zip(payloads, self.lost_packets(len(payloads), seed), strict=True)
        return [lost_opus_packet(payload) if is_lost else payload for payload, is_lost in fates]


class Codec(_Coded):
    """Another codec. Those at 8 kHz get the telephone's band.

    Args:
        kbps: One of the format's bit rates, or a range of them; by default its usual one.
    """

    def __init__(
        self, sample_rate: int = 16000, format: str = "mp3", kbps: Ranged | None = None
    ) -> None:
        check("format", format, Annotated[str, OneOf(FORMATS)])
        codec = FORMATS[format]
        given = codec.usual_kbps if kbps is None else kbps
        super().__init__(
            sample_rate, codec, Span.among(f"{format}'s kbps", given, codec.every_kbps)
        )


def _within_band(samples: np.ndarray) -> np.ndarray:
    """At 8 kHz, by overlap-save. SciPy's `oaconvolve` takes longer to plan it."""
    taps = _telephone_band(_NARROWBAND_HZ)
    padded = np.pad(samples, (len(taps) // 2, _BAND_BLOCK_SAMPLES))
    blocks = sliding_window_view(padded, _BAND_BLOCK_SAMPLES)[
        :: _BAND_BLOCK_SAMPLES + 1 - len(taps)
    ]
    spectra = scipy.fft.rfft(blocks) * scipy.fft.rfft(taps, _BAND_BLOCK_SAMPLES)
    return scipy.fft.irfft(spectra)[:, len(taps) - 1 :].ravel()[: len(samples)]


@cache
def _telephone_band(sample_rate: int) -> np.ndarray:
    """Taps of linear phase: flat within the band, with its edges just outside."""
    count, beta = scipy.signal.kaiserord(_BAND_STOP_DB, 2 * _BAND_EDGE_HZ / sample_rate)
    cutoffs_hz = _BAND_HZ[0] - _BAND_EDGE_HZ / 2, _BAND_HZ[1] + _BAND_EDGE_HZ / 2
    taps = scipy.signal.firwin(
        count | 1, cutoffs_hz, window=("kaiser", beta), pass_zero=False, fs=sample_rate
    )
    return taps.astype(np.float32)
