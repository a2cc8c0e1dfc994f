"""The lines of a text file, a gzipped one or each sheet of a workbook, within a size limit."""

import csv
import gzip
import io
import warnings
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cidet.errors import InputError

MAX_TABLE_BYTES = 256 * 2**20
MAX_LINES = 4_000_000
MAX_WORKBOOK_CELLS = 5_000_000

_TOO_LARGE = f"is larger than the limit of {MAX_TABLE_BYTES // 2**20} MiB for a table"


def read_lines(path: Path) -> dict[str, list[str]]:
    """The lines of each sheet by its name. A text file is one sheet without a name."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} {_TOO_LARGE}.")
        if path.suffix.lower() == ".xlsx":
            return _workbook_lines(path)
        return {"": _text_lines(path)}
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}.") from error


def _text_lines(path: Path) -> list[str]:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        content = file.read(MAX_TABLE_BYTES + 1)
    if len(content) > MAX_TABLE_BYTES:
        raise InputError(f"{path} {_TOO_LARGE}.")
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_LINES:
        raise InputError(f"{path} has more than the limit of {MAX_LINES:,} lines.")
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").readlines()


def _workbook_lines(path: Path) -> dict[str, list[str]]:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_TABLE_BYTES:
                raise InputError(f"{path} {_TOO_LARGE}, once unpacked.")
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return {sheet.title: _sheet_lines(path, sheet) for sheet in workbook.worksheets}
    except (InputError, OSError):
        raise
    except Exception as error:  # openpyxl passes on whatever its XML and zip layers raise.
        raise InputError(f"{path} is damaged, or is not an Excel workbook: {error}.") from error


def _sheet_lines(path: Path, sheet: Any) -> list[str]:
    """One tab-separated line per row, even if a cell has line breaks, so lines count rows."""
    sheet.reset_dimensions()  # Some programs declare a wrong range, which would hide rows.
    rows, n_cells = [], 0
    for row in sheet.iter_rows(values_only=True):
        n_cells += len(row) + 1
        if n_cells > MAX_WORKBOOK_CELLS:
            raise InputError(f"{path} has more than the limit of {MAX_WORKBOOK_CELLS:,} cells.")
        rows.append(row)
    width = max(map(len, rows), default=0)
    return [_csv_line([*row, *[None] * (width - len(row))]) for row in rows]


def _csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter="\t").writerow(cells)
    return line.getvalue()
