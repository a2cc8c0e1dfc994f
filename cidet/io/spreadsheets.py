"""CSV files in which text stays text when a spreadsheet opens them."""

import csv
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import orjson
import pandas as pd

from cidet.io.files import atomic_path

ABSENT = "-"  # stands in a table for no attack, an unknown speaker and the like
MAX_TABLE_BYTES = 256 * 2**20

_BLOCK_ROWS = 2_000

# What a spreadsheet would run. It gains an apostrophe on disk, and so does the same text behind
# apostrophes of its own, which makes the step reversible. A lone "-" is harmless.
_FORMULA = r"(?='*(?:[=+@\t\r]|-.))"
_UNGUARDED = re.compile(f"^{_FORMULA}", re.DOTALL)
_GUARDED = re.compile(f"^'{_FORMULA}", re.DOTALL)
# In cells that each follow a comma, the start of one that may need a guard.
_SUSPECT_CELL = re.compile(r",(?:['=+@\t]|-[^,])")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write atomically, with every digit of the numbers."""
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.writelines(_plain_csv(table) if _is_plain(table) else [_guarded_csv(table)])


def repeated_rows(ids: pd.Series) -> np.ndarray:
    """A mask of the ids that stood earlier too. Sorted hashes rule that out in half the time."""
    hashes = np.sort(_hashes(ids))
    if (hashes[1:] == hashes[:-1]).any():
        return ids.duplicated().to_numpy()
    return np.zeros(len(ids), bool)


def rows_among(known: pd.Series, ids: pd.Series) -> np.ndarray:
    """Where each id stands among the distinct `known` ones, or -1.

    Sorted hashes match a reordering of the same ids in half the time.
    """
    if len(known) == len(ids):
        rows = np.empty(len(ids), np.intp)
        rows[_hashes(ids).argsort()] = _hashes(known).argsort()
        if np.array_equal(np.asarray(known)[rows], ids):
            return rows
    return pd.Index(known).get_indexer(ids)


def _hashes(ids: pd.Series) -> np.ndarray:
    return np.fromiter(map(hash, np.asarray(ids)), np.int64, len(ids))


def _plain_csv(table: pd.DataFrame) -> Iterator[str]:
    """What `_guarded_csv` gives for a plain table, some rows at a time."""
    yield ",".join(table.columns) + "\n"
    columns = [np.asarray(column) for _, column in table.items()]
    for start in range(0, len(table), _BLOCK_ROWS):
        parts = (column[start : start + _BLOCK_ROWS] for column in columns)
        texts = (_spelt(part) if part.dtype == np.float64 else part.tolist() for part in parts)
        yield "\n".join(map(",".join, zip(*texts, strict=True))) + "\n"


def _spelt(numbers: np.ndarray) -> list[str]:
    """As by `repr`. orjson finds the same digits far sooner, but spells exponents its own way."""
    texts = orjson.dumps(numbers.tolist()).decode()[1:-1].split(",")
    for row in np.flatnonzero((abs(numbers) < 1e-4) | (abs(numbers) >= 1e15)):
        texts[row] = float.__repr__(numbers[row])
    return texts


def _is_plain(table: pd.DataFrame) -> bool:
    """Whether there are only floats, and texts that need no quote or guard."""
    floats = table.loc[:, (table.dtypes == np.float64).to_numpy()]
    others = (column for _, column in table.items() if column.dtype != np.float64)
    texts = (np.asarray(c.unique() if c.dtype == "category" else c).tolist() for c in others)
    return (
        table.shape[1] > 1
        and not floats.isna().any(axis=None)
        and all(map(_are_plain, chain([table.columns.tolist()], texts)))
    )


def _are_plain(cells: list[str]) -> bool:
    try:
        text = "," + ",".join(cells)
    except TypeError:  # Some are not text.
        return False
    needs_quotes = text.count(",") != len(cells) or any(mark in text for mark in '"\r\n\0')
    return not (needs_quotes or _SUSPECT_CELL.search(text))


def _guarded_csv(table: pd.DataFrame) -> str:
    table = _replace_in_text(table, _UNGUARDED, "'")
    text = table.to_csv(index=False, lineterminator="\n")
    if "\r" in text:  # Minimal quoting can leave a carriage return to end the row.
        text = table.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    return text


def without_guards(table: pd.DataFrame) -> pd.DataFrame:
    """The text as it was before `write_csv`."""
    return _replace_in_text(table, _GUARDED, "")


def _replace_in_text(table: pd.DataFrame, pattern: re.Pattern[str], text: str) -> pd.DataFrame:
    """Substitute in the column names and in every column that is not numeric."""
    table = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        matches = filter(pattern.match, map(str, table[name].unique().tolist()))
        if changed := {value: pattern.sub(text, value, count=1) for value in matches}:
            table[name] = [changed.get(str(value), value) for value in table[name]]
    return table.rename(columns=lambda name: pattern.sub(text, name, count=1))
