"""CSV files in which text stays text when a spreadsheet opens them."""

import csv
import re
from pathlib import Path

import pandas as pd

from cidet.files import write_text

ABSENT = "-"  # stands in a table for no attack, an unknown speaker and the like
MAX_TABLE_BYTES = 256 * 2**20

# What a spreadsheet would run. It gains an apostrophe on disk, and so does the same text behind
# apostrophes of its own, which makes the step reversible. A lone "-" is harmless.
_FORMULA = r"(?='*(?:[=+@\t\r]|-.))"
_UNGUARDED = re.compile(f"^{_FORMULA}", re.DOTALL)
_GUARDED = re.compile(f"^'{_FORMULA}", re.DOTALL)


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write atomically, with every digit of the numbers."""
    table = _replace_in_text(table, _UNGUARDED, "'")
    text = table.to_csv(index=False, lineterminator="\n")
    if "\r" in text:  # Minimal quoting can leave a carriage return to end the row.
        text = table.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    write_text(path, text)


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
