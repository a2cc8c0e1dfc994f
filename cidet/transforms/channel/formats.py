"""FFmpeg's encoders and decoders, run back to back in memory on mono float32 samples."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import av
import av.filter
import numpy as np

_FLUSH_S = 0.02  # of zeros after a clip, for the delay of codecs that do not flush


@dataclass(frozen=True)
class Format:
    encoder: str
    decoder: str
    rate_hz: int
    usual_kbps: float
    # Encoders would quietly round or miss any other.
    every_kbps: tuple[float, ...] = ()
    options: Mapping[str, str] = field(default_factory=dict)
    unreported_delay: int = 0  # in samples

    def round_trip(
        self,
        samples: np.ndarray,
        kbps: float,
        in_transit: Callable[[list[bytes]], list[bytes]] = list,
    ) -> tuple[np.ndarray, int]:
        """From samples at `rate_hz`, the decoder's with the delay removed, and their rate.

        They run on a little past the end.
        """
        encoder = self._context(self.encoder, "w", kbps)
        encoder.format = encoder.codec.audio_formats[0]
        encoder.options = dict(self.options)
        encoder.open()
        length = len(samples) + round(_FLUSH_S * self.rate_hz)
        length += -length % (encoder.frame_size or 1)
        frame = _frame(np.pad(samples, (0, length - len(samples))), self.rate_hz)
        packets = encoder.encode(frame) + encoder.encode(None)

        # Given bare payloads and no header, decoders skip nothing, in any version of FFmpeg.
        decoder = self._context(self.decoder, "r", kbps)
        payloads = in_transit([bytes(packet) for packet in packets])
        if self.decoder == "g726":
            decoder.options = {"bits_per_coded_sample": str(round(1000 * kbps / self.rate_hz))}
            payloads = [b"".join(payloads)]  # a plain stream of bits, decoded faster at once
        frames = [frame for payload in payloads for frame in decoder.decode(av.Packet(payload))]
        decoded = _joined(frames)
        if decoded.dtype == np.int16:
            decoded = decoded * np.float32(2**-15)
        delay = self.unreported_delay or -packets[0].pts
        return decoded[delay * frames[0].rate // self.rate_hz :], frames[0].rate

    def _context(self, name: str, mode: Any, kbps: float) -> Any:
        context: Any = av.CodecContext.create(name, mode)
        context.sample_rate, context.layout = self.rate_hz, "mono"
        context.bit_rate = round(1000 * kbps)
        return context


G711 = {
    "mu": Format("pcm_mulaw", "pcm_mulaw", 8000, 64),
    "a": Format("pcm_alaw", "pcm_alaw", 8000, 64),
}
OPUS_CALL = Format("libopus", "libopus", 16000, 16, options={"application": "voip"})
FORMATS = {
    "mp3": Format("libmp3lame", "mp3float", 16000, 32, (8, 16, 24, 32, 40, 48, 56, 64, 96, 128)),
    "aac": Format("aac", "aac", 16000, 32, (16, 24, 32, 48, 64)),
    "opus": Format("libopus", "libopus", 16000, 16, (6, 8, 12, 16, 24, 32, 48, 64)),
    "mp2": Format("mp2", "mp2float", 16000, 64, (32, 48, 64, 96, 128)),
    "ac3": Format("ac3", "ac3", 32000, 64, (32, 48, 64, 96, 128)),
    "g722": Format("g722", "g722", 16000, 64, (64,), unreported_delay=22),
    "g726": Format("g726", "g726", 8000, 32, (16, 24, 32, 40)),
    "g723_1": Format("g723_1", "g723_1", 8000, 6.3, (6.3,), unreported_delay=60),
    "msbc": Format("sbc", "sbc", 16000, 60.8, (60.8,), {"msbc": "1"}, unreported_delay=73),
}


def lost_opus_packet(payload: bytes) -> bytes:
    """Its first byte alone: a frame of no length, which libopus conceals (RFC 6716, 3.2.1).

    PyAV cannot pass on the null packet by which other callers ask for that.
    """
    return bytes([payload[0] & 0b11111100])


def resampled(samples: np.ndarray, from_hz: int, to_hz: int) -> np.ndarray:
    """Without delay. The input must be longer than the filter, which takes a few milliseconds."""
    if from_hz == to_hz:
        return samples
    graph, frames = av.filter.Graph(), list[Any]()
    graph.threads = 1  # `av.AudioResampler` starts threads, which takes longer than its work
    source = graph.add("abuffer", f"sample_rate={from_hz}:sample_fmt=flt:channel_layout=mono")
    graph.link_nodes(source, graph.add("aresample", str(to_hz)), graph.add("abuffersink"))
    graph.push(_frame(samples, from_hz))
    graph.push(None)
    with suppress(EOFError):
        while True:
            frames.append(graph.pull())
    return _joined(frames)


def _frame(samples: np.ndarray, rate_hz: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate, frame.pts = rate_hz, 0
    return frame


def _joined(frames: list[av.AudioFrame]) -> np.ndarray:
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])
