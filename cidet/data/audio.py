"""Reading audio through PyAV, and writing it through soundfile."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
import soundfile

from cidet.errors import InputError
from cidet.files import atomic_path

MAX_DURATION_S = 2 * 3600
MAX_FILE_BYTES = 4 * 2**30

# Playlists are left out, because they make FFmpeg open further files and addresses.
_OPEN_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": "flac,wav,aiff,mp3,aac,mov,ogg,matroska",
}
# Python 3.11 gets PyAV 18, which by default refuses a file whose tags are not UTF-8.
_BAD_TAGS_PASS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}
# Headers of lossy files count the encoder's delay and padding, which the decoder drops.
_LOSSY_SHORTFALL_S = 0.25
# Programs that write WAV to a pipe cannot know its size, and declare 2 GiB or 4 GiB.
_UNKNOWN_WAV_BYTES = 0x7FFF0000
_TOO_LONG = f"is longer than the limit of {MAX_DURATION_S // 3600} hours. Split it first"


def read_audio(path: str | Path, sample_rate: int = 16000) -> np.ndarray:
    """Decode a local file to float32 (time,) at `sample_rate`, averaging its channels."""
    path = Path(path)
    try:
        _check_file(path)
        # The prefix stops FFmpeg from reading a name with a colon as an address.
        with av.open(
            f"file:{path}", container_options=_OPEN_OPTIONS, **_BAD_TAGS_PASS
        ) as container:
            if not container.streams.audio or not container.streams.audio[0].codec_context.rate:
                raise InputError(f"{path} cannot be decoded: it holds no audio.")
            if container.format.name == "wav":
                _check_wav_size(path)
            # A bytearray grows in place, where joining a list of blocks would double the memory.
            content = bytearray()
            for block in _mono_blocks(_whole_frames(path, container), sample_rate):
                content += block.data
    except InputError:
        raise
    except (av.FFmpegError, OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be decoded as audio: {reason}.") from error
    if not content:
        raise InputError(f"{path} holds no samples at {sample_rate} Hz.")
    samples = np.frombuffer(content, np.float32)
    if not np.isfinite(_peak(samples)):
        raise InputError(f"{path} holds samples that are not finite.")
    return samples


def write_audio(path: Path, samples: np.ndarray, sample_rate: int) -> None:
    """Write (time,) samples: WAV as 32-bit float, which cannot clip, and FLAC as 16-bit."""
    subtype = {".wav": "FLOAT", ".flac": "PCM_16"}.get(path.suffix.lower())
    if subtype is None:
        raise InputError(f"{path} cannot be written: the name must end in .wav or .flac.")
    peak = _peak(samples)
    if not np.isfinite(peak):
        raise InputError(f"{path} was not written: some samples are not finite.")
    if peak > 1 and subtype != "FLOAT":
        raise InputError(f"{path} would clip: its peak is {peak:.3g}. Write a .wav file instead.")
    with atomic_path(path) as scratch:
        soundfile.write(scratch, samples, sample_rate, subtype=subtype)


def _peak(samples: np.ndarray) -> float:
    """The largest magnitude, or NaN, without a copy of the samples."""
    return float(np.maximum(samples.max(initial=0), -samples.min(initial=0)))


def _check_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    n_bytes = path.stat().st_size
    if n_bytes == 0:
        raise InputError(f"{path} is empty.")
    if n_bytes > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**30} GiB.")


def _check_wav_size(path: Path) -> None:
    """FFmpeg shortens a WAV file's duration to what is there, so read the declared size here."""
    with path.open("rb") as file:
        if file.read(12)[:4] != b"RIFF":
            return
        while len(header := file.read(8)) == 8:
            name, declared = struct.unpack("<4sI", header)
            if name == b"data":
                present = path.stat().st_size - file.tell()
                if present < declared < _UNKNOWN_WAV_BYTES:
                    raise InputError(
                        f"{path} is truncated: it holds {present:,} of {declared:,} bytes of audio."
                    )
                return
            file.seek(declared + declared % 2, os.SEEK_CUR)


def _whole_frames(path: Path, container: av.container.InputContainer) -> Iterator[av.AudioFrame]:
    """Decode the first audio stream, refusing one that is too long or ends early."""
    stream = container.streams.audio[0]
    declared_s = _declared_duration_s(stream)
    if declared_s > MAX_DURATION_S:
        raise InputError(f"{path} {_TOO_LONG}.")
    exact = container.format.name == "flac"
    if exact:
        # By default FFmpeg decodes a frame that fails its checksum into wrong samples.
        stream.codec_context.options = {"err_detect": "crccheck+explode"}
    decoded_s = 0.0
    for frame in container.decode(stream):
        decoded_s += frame.samples / frame.sample_rate
        if decoded_s > MAX_DURATION_S + _LOSSY_SHORTFALL_S:
            raise InputError(f"{path} {_TOO_LONG}.")
        yield frame
    if decoded_s < declared_s - (0.5 / stream.codec_context.rate if exact else _LOSSY_SHORTFALL_S):
        raise InputError(
            f"{path} is truncated or damaged: {decoded_s:.3f} s of {declared_s:.3f} s decode."
        )


def _declared_duration_s(stream: av.AudioStream) -> float:
    """The duration in the file's header, or 0 where FFmpeg only guesses it from the bit rate."""
    container = stream.container.format.name
    # Only an MP3 with a Xing header, which counts its frames, has a start delay.
    guessed = container == "aac" or (container == "mp3" and not stream.start_time)
    if guessed or stream.duration is None or stream.time_base is None:
        return 0.0
    return float(stream.duration * stream.time_base)


def _mono_blocks(frames: Iterator[av.AudioFrame], sample_rate: int) -> Iterator[np.ndarray]:
    resampler = av.AudioResampler(format="flt", rate=sample_rate)
    for frame in frames:
        if (frame.format.name, frame.layout.nb_channels, frame.rate) == ("s16", 1, sample_rate):
            # The corpora's own format skips FFmpeg's filter graph, which is slow to set up.
            yield frame.to_ndarray()[0] * np.float32(2**-15)
        else:
            yield from map(_channel_mean, resampler.resample(frame))
    yield from map(_channel_mean, resampler.resample(None))


def _channel_mean(frame: av.AudioFrame) -> np.ndarray:
    # FFmpeg's own downmix would raise the level of stereo by 3 dB.
    with np.errstate(invalid="ignore", over="ignore"):
        return frame.to_ndarray().reshape(frame.samples, -1).mean(axis=1)
