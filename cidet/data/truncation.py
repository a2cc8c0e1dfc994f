"""Noticing audio files that were cut short, most of which FFmpeg decodes without complaint."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, Literal

from cidet.errors import InputError

log = logging.getLogger(__name__)

# Programs that write to a pipe cannot know the size, and declare about 2 GiB or 4 GiB.
_UNKNOWN_CHUNK_BYTES = (range(0x7FFF0000, 0x80001000), range(0xFFFF0000, 2**32))
_OGG_HEADER_BYTES, _OGG_LAST_PAGE = 27, 0x04
# Two hours in pieces of 2.5 ms, the shortest that any of these formats has.
_MAX_PIECES = 3_000_000

# Layer III, by the header's index: kbit/s for MPEG-1, then for MPEG-2 and 2.5.
_MP3_KBPS = (
    (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
)


def check_container(path: Path, format_name: str) -> None:
    """Refuse a file whose chunks, pages or elements declare more bytes than it has."""
    if (find_end := _DECLARED_END.get(format_name)) is None:
        return
    with path.open("rb") as file:
        declared = find_end(file)
    if declared > (present := path.stat().st_size):
        raise InputError(
            f"{path} is truncated: it holds {present:,} of {declared:,} or more bytes."
        )


def check_last_mp3_frame(path: Path, frame: bytes, sample_rate: int) -> None:
    """An MP3 file need not declare its length, but each of its frames does."""
    if len(frame) < 4 or frame[0] != 0xFF or frame[1] & 0xE6 != 0xE2:
        return
    is_mpeg1 = frame[1] & 0x18 == 0x18
    kbps = _MP3_KBPS[not is_mpeg1][frame[2] >> 4]
    if len(frame) < (144_000 if is_mpeg1 else 72_000) * kbps // sample_rate:
        raise InputError(f"{path} is truncated: it ends in the middle of a frame.")


def _chunks_end(file: BinaryIO) -> int:
    """Where the samples of a WAV or AIFF file should end."""
    kind = file.read(12)[:4]
    order: Literal["big", "little"] = "big" if kind in (b"FORM", b"RIFX") else "little"
    rf64_bytes = 0
    for _ in range(_MAX_PIECES):
        if len(header := file.read(8)) < 8:
            break
        name, n_bytes, start = header[:4], int.from_bytes(header[4:], order), file.tell()
        if name == b"ds64":
            rf64_bytes = int.from_bytes(file.read(16)[8:], "little")
        if name in (b"data", b"SSND"):
            is_unknown = any(n_bytes in sizes for sizes in _UNKNOWN_CHUNK_BYTES)
            return start + (rf64_bytes if is_unknown else n_bytes)
        file.seek(start + n_bytes + n_bytes % 2)
    return 0


def _ogg_end(file: BinaryIO) -> int:
    """Where the last page should end. What follows a closed stream, such as a tag, is ignored."""
    end, is_closed = 0, True
    for _ in range(_MAX_PIECES):
        header = file.read(_OGG_HEADER_BYTES)
        if not header or not b"OggS".startswith(header[:4]):
            break
        if len(header) < _OGG_HEADER_BYTES:
            return end + _OGG_HEADER_BYTES
        is_closed = bool(header[5] & _OGG_LAST_PAGE)
        end = file.seek(file.tell() + header[-1] + sum(file.read(header[-1])))
    if not is_closed and end == file.seek(0, os.SEEK_END):
        # Some messaging apps never close the stream, so this cannot be refused.
        log.warning("%s has no end-of-stream mark, so it may have been cut short.", file.name)
    return end


def _matroska_end(file: BinaryIO) -> int:
    """Where the last element should end. Browsers leave the size of the outer ones unknown."""
    for _ in range(_MAX_PIECES):
        if not (first := file.read(1)) or first[0] < 0x10:
            break
        is_segment = first + file.read(8 - first[0].bit_length()) == b"\x18\x53\x80\x67"
        if not (first := file.read(1)):
            return file.tell() + 1
        if not first[0]:
            break
        width, start = 9 - first[0].bit_length(), file.tell() - 1
        unknown = 2 ** (7 * width) - 1
        n_bytes = int.from_bytes((first + file.read(width - 1)).ljust(width, b"\0")) & unknown
        end = start + width + (0 if n_bytes == unknown else n_bytes)
        if (is_segment and n_bytes != unknown) or end >= file.seek(0, os.SEEK_END):
            return end
        file.seek(end)
    return 0


_DECLARED_END: dict[str, Callable[[BinaryIO], int]] = {
    "wav": _chunks_end,
    "aiff": _chunks_end,
    "ogg": _ogg_end,
    "matroska,webm": _matroska_end,
}
