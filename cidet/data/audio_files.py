"""Finding the audio files in a folder."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from cidet.errors import InputError, first_few
from cidet.io.columns import nfc_form

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 4 * 2**30
# Videos count, for their sound.
AUDIO_SUFFIXES = {
    *(".wav", ".wave", ".w64", ".rf64", ".bwf", ".aif", ".aiff", ".aifc", ".caf", ".au", ".snd"),
    *(".sph", ".nist", ".voc", ".sox", ".nsp", ".flac", ".wv", ".ape", ".tta", ".tak", ".shn"),
    *(".mp3", ".mp2", ".mpga", ".m4a", ".m4b", ".m4r", ".aac", ".ogg", ".oga", ".opus", ".spx"),
    *(".weba", ".mka", ".wma", ".ac3", ".eac3", ".dts", ".mpc", ".ra"),
    *(".amr", ".awb", ".3ga", ".3gpp", ".gsm", ".g722", ".g729", ".qcp", ".dss"),
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".webm", ".mkv", ".avi", ".wmv", ".asf"),
    *(".flv", ".ogv", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".vob", ".mxf", ".rm"),
}

_NAMED_FILES = 3


def find_audio(path: Path) -> list[Path]:
    """The file itself, or the audio files at any depth of a folder, sorted."""
    return audio_and_others(path)[0]


def audio_and_others(path: Path, excluding: Path | None = None) -> tuple[list[Path], list[Path]]:
    """`find_audio`'s files, and those that it passes over but a user may have meant."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        return [path], []

    def is_skipped(entry: Path) -> bool:
        is_clutter = entry.name.startswith("._") or entry.suffix.lower() not in AUDIO_SUFFIXES
        return entry == excluding if entry.is_dir() else is_hidden(entry) and is_clutter

    files = list(files_under(path, is_skipped))
    audio = sorted(f for f in files if f.suffix.lower() in AUDIO_SUFFIXES and not is_hidden(f))
    if not audio:
        raise InputError(f"{path} holds no audio files, such as .wav, .flac or .mp3.")
    if others := sorted(set(files) - set(audio)):
        log.warning(
            "Passed over as hidden, or not audio by name: %s", first_few(others, _NAMED_FILES)
        )
    return audio, others


def on_disk(path: Path, names_in: Callable[[Path], Mapping[str, list[str]]]) -> Path:
    """The file of this name, whichever way its accents are stored. Cache `stored_names` for it."""
    if str(path).isascii() or path == path.parent:
        return path
    folder = on_disk(path.parent, names_in)
    name, *others = names_in(folder).get(nfc_form(path.name), [path.name])
    if others:
        raise InputError(
            f"{folder} holds two files named {name}, whose accents are stored differently. "
            "Rename one."
        )
    return folder / name


def stored_names(folder: Path) -> dict[str, list[str]]:
    """The folder's entries under their composed names. Empty if it cannot be listed."""
    names: dict[str, list[str]] = {}
    with suppress(OSError, ValueError):
        for name in os.listdir(folder):  # noqa: PTH208 (a Path for each clip is slow)
            names.setdefault(nfc_form(name), []).append(name)
    return names


def undoubled(folder: Path) -> Path:
    """Kaggle and Windows unpack LA.zip to LA/LA."""
    inner = folder / folder.name
    is_alone = inner.is_dir() and list(filterfalse(is_hidden, folder.iterdir())) == [inner]
    return inner if is_alone else folder


def is_hidden(entry: Path) -> bool:
    """Hidden files include the ._clip.wav that macOS leaves beside each clip."""
    return entry.name.startswith(".")


def files_under(
    folder: Path, is_skipped: Callable[[Path], bool], ancestors: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """At any depth, through links, in order of name."""
    if (resolved := folder.resolve()) in ancestors:
        raise InputError(f"{folder} is a link to a folder that contains it.")
    for entry in sorted(filterfalse(is_skipped, folder.iterdir()), key=str):
        if entry.is_dir():
            yield from files_under(entry, is_skipped, (*ancestors, resolved))
        else:
            yield entry
