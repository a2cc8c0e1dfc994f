"""Phone times, and reading them from Praat TextGrids or TIMIT's pairs of .phn and .wrd files."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cidet.errors import InputError
from cidet.io.columns import nfc_form, refuse_rows
from cidet.io.files import check_file
from cidet.io.text_table import read_text_table
from cidet.runtime.extras import import_extra

SAMPLE_RATE = 16000

# A clip's phones are an array of this, in order and without pauses. Times are in samples.
PHONE = np.dtype([("name", "U16"), ("word", "i4"), ("start", "i4"), ("end", "i4")])


MAX_TEXTGRID_BYTES = 32 * 2**20

_SUFFIXES = (".textgrid", ".phn", ".wrd")
_PAUSES = {"", "SIL", "SP", "SPN", "H#", "PAU", "EPI", "+NSN+", "+SPN+"}
_OVERHANG_S = 0.03  # Aligners round a clip up to whole frames.
_LONGEST_NAME = PHONE["name"].itemsize // np.dtype("U1").itemsize


class _Span(NamedTuple):
    start: float  # in samples
    end: float
    label: str


class AlignmentFolder:
    """A file is named after its utterance, and may lie at any depth."""

    def __init__(self, folder: str | Path) -> None:
        self._folder = Path(folder).expanduser()

    def phones(self, utterance: str, clip_samples: int) -> np.ndarray:
        if grid := self._find(utterance, ".textgrid"):
            return _phones_in_words(grid, *_read_textgrid(grid), clip_samples)
        phones, words = self._find(utterance, ".phn"), self._find(utterance, ".wrd")
        if phones is None or words is None:
            raise InputError(
                f"{self._folder} (alignment_folder) has neither {utterance}.TextGrid, "
                f"nor both of {utterance}.phn and {utterance}.wrd."
            )
        return _phones_in_words(phones, _read_timit(phones), _read_timit(words), clip_samples)

    def _find(self, utterance: str, suffix: str) -> Path | None:
        paths = self._files.get((nfc_form(utterance), suffix), [])
        if len(paths) > 1:
            raise InputError(f"{paths[0]} and {paths[1]} both align {utterance}. Keep one.")
        return paths[0] if paths else None

    @cached_property
    def _files(self) -> dict[tuple[str, str], list[Path]]:
        if not self._folder.is_dir():
            raise InputError(f"alignment_folder: {self._folder} is not a folder.")
        files = defaultdict(list)
        for path in sorted(self._folder.rglob("*")):
            if path.suffix.lower() in _SUFFIXES:
                files[nfc_form(path.stem), path.suffix.lower()].append(path)
        return files


def _read_timit(path: Path) -> list[_Span]:
    columns = ["start", "end", "name"]
    table = read_text_table(path, columns, [columns])
    for times in (table["start"], table["end"]):
        refuse_rows(path, times[~times.str.fullmatch("[0-9]+")], "a time is not a count of samples")
    return [_Span(float(start), float(end), name) for start, end, name in table[columns].to_numpy()]


def _read_textgrid(path: Path) -> tuple[list[_Span], list[_Span]]:
    """The phones and the words."""
    textgrid = import_extra("praatio.textgrid", "vtr")
    check_file(path, MAX_TEXTGRID_BYTES)
    try:
        grid = textgrid.openTextgrid(str(path), includeEmptyIntervals=True, reportingMode="error")
    except Exception as error:  # Its parser fails in many ways on text that is not a TextGrid.
        raise InputError(f"{path} cannot be read as a TextGrid: {error}") from error
    tiers = {tier.name.lower(): tier for tier in grid if isinstance(tier, textgrid.IntervalTier)}
    if not {"phones", "words"} <= tiers.keys():
        raise InputError(f"{path} needs interval tiers named 'words' and 'phones'.")
    phones, words = (
        [_Span(start * SAMPLE_RATE, end * SAMPLE_RATE, label) for start, end, label in tier.entries]
        for tier in (tiers["phones"], tiers["words"])
    )
    return phones, words


def _phones_in_words(
    path: Path, phones: list[_Span], words: list[_Span], clip_samples: int
) -> np.ndarray:
    """A phone belongs to the first word that holds its middle. Others are left out as pauses."""
    words = [word for word in words if word.label.strip()]
    rows, reached = [], 0.0
    for start, end, label in phones:
        if not reached <= start <= end:
            raise InputError(f"{path}: the phone {label!r} is out of order or overlaps another.")
        if end > clip_samples + _OVERHANG_S * SAMPLE_RATE:
            raise InputError(
                f"{path} runs to {end / SAMPLE_RATE:.2f} s, but its clip ends at "
                f"{clip_samples / SAMPLE_RATE:.2f} s. Times must be those of the clip at 16 kHz "
                "as the detector gets it, so after any trimming."
            )
        reached = end
        name = label.strip().upper().rstrip("012")  # ARPAbet's stress marks
        if len(name) > _LONGEST_NAME:
            raise InputError(f"{path}: the phone {label!r} has over {_LONGEST_NAME} characters.")
        holders = (n for n, word in enumerate(words) if word.start <= (start + end) / 2 < word.end)
        if name not in _PAUSES and (holder := next(holders, None)) is not None:
            rows.append((name, holder, round(start), round(end)))
    return np.array(rows, PHONE)
