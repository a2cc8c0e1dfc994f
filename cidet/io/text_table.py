"""The one reader beneath protocols, keys, score files and response sheets."""

import csv
import gzip
import io
import logging
import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cidet.errors import InputError
from cidet.io.columns import (
    LABELS,
    NAME_COLUMNS,
    NUMBER,
    VOCABULARIES,
    TableForm,
    corpus_form,
    nfc_form,
    parse_numbers,
    parse_words,
    plain_numbers,
    refuse_rows,
    squeeze,
    with_one_spelling,
)
from cidet.io.files import check_size, zip_members
from cidet.io.spreadsheets import ABSENT, MAX_TABLE_BYTES, repeated_rows, without_guards

MAX_COLUMNS, MAX_CELLS = 1_000, 40_000_000

_GORILLAS_LAST_LINE = "END OF FILE"  # which has no delimiters after it
_BLOCK_CELLS, _BLOCK_CHARACTERS = 10_000, 2**15  # few enough to stay in the processor's cache
_LINE_MARK = "\0"
_SELDOM_REPEATED = ("utterance", "score")
# What autocorrect makes of a lone hyphen.
_DASHES = dict.fromkeys(["\N{EN DASH}", "\N{EM DASH}"], ABSENT)
log = logging.getLogger(__name__)
# None stands for any run of blanks. Where two delimiters fit equally well, the earlier wins.
DELIMITERS = ("\t", ";", None, ",")
_N_SAMPLE_LINES = 50
NumberedRow = tuple[int, list[str]]
MAX_LINES = 4_000_000
MAX_LINE_CHARACTERS = 100_000
MAX_WORKBOOK_BYTES = 128 * 2**20  # unpacked
MAX_WORKBOOK_CELLS = 2_000_000
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".xlsm", ".ods", ".numbers")


@dataclass(frozen=True)
class Layout:
    delimiter: str | None
    columns: Sequence[str]
    header_line: int | None

    def fits(self, form: TableForm, fields: Sequence[str]) -> bool:
        width = len(self.columns)
        return (
            len(fields) >= width
            and not any(fields[width:])
            and all(map(form.is_plausible, self.columns, fields))
        )


def read_text_table(
    path: Path,
    required: Sequence[str],
    headerless: Sequence[Sequence[str]] = (),
    categorical: bool = False,
) -> pd.DataFrame:
    """Read a table of clips or scores into a frame indexed by line number.

    The file has a header that names the `required` columns, or else one of the `headerless`
    column lists. Every column is text, except that `score` is float64. `label` and `key` get
    their standard spelling, each speaker or attack gets one, and `utterance` must be unique.
    With `categorical`, its other texts may be categories, which make large tables quick to use.
    """
    numeric = "score" if "score" in required else None
    table, delimiter = read_fields(path, corpus_form(required, headerless), categorical, numeric)
    texts = [name for name in required if table[name].dtype != np.float64]
    refuse_blanks(path, table, texts)
    for column in {*required, "label"} & set(VOCABULARIES) & set(table.columns):
        table[column] = parse_words(path, table[column], VOCABULARIES[column])
    for column in set(NAME_COLUMNS) & set(table.columns):
        table[column] = with_one_spelling(table[column])
    if "score" in texts:
        table["score"] = parse_numbers(path, table["score"], delimiter)
    if "utterance" in required:
        ids = table["utterance"]
        refuse_rows(path, ids[repeated_rows(ids)], "a duplicate of an earlier utterance")
    return table


def read_fields(
    path: Path, form: TableForm, categorical: bool = False, numeric: str | None = None
) -> tuple[pd.DataFrame, str | None]:
    """Every field as text, indexed by line number, and the delimiter between them.

    Accents are composed, so that a name is the same from any computer. The column `numeric` is
    float64 if it holds only plain numbers, which spares the memory and time of their texts.
    """
    try:
        text, layout, first_line = _only_table(path, form)
        table = _read_rows(path, text, layout, first_line, categorical, numeric)
    except csv.Error as error:
        raise InputError(f"{path}, {error}.") from error
    if layout.header_line and "'" in text:
        table = without_guards(table)
    return table, layout.delimiter


def refuse_blanks(path: Path, table: pd.DataFrame, columns: Sequence[str]) -> None:
    for column in columns:
        blank = table[table[column].isin([""])]
        rows = [" ".join(filter(None, map(str, row))) for row in blank.to_numpy()]
        refuse_rows(path, pd.Series(rows, index=blank.index), f"the {column} is missing")


def _only_table(path: Path, form: TableForm) -> tuple[str, Layout, int]:
    """The text and layout of the one sheet that has this form. Others may hold notes."""
    tables, errors = {}, []
    for name, text in read_sheets(path).items():
        try:
            tables[name] = (text, *find_layout(path, text, form, ["\t"] if name else DELIMITERS))
        except InputError as error:
            errors.append(error)
    if len(tables) > 1:
        raise InputError(f"{path} has several such tables: {', '.join(tables)}. Join their sheets.")
    if not tables:
        raise errors[0] if errors else InputError(f"{path} is empty.")
    return tables.popitem()[1]


def _read_rows(
    path: Path, text: str, layout: Layout, first_line: int, categorical: bool, numeric: str | None
) -> pd.DataFrame:
    """Split the lines into the layout's columns, leaving out those that have no name."""
    width = len(layout.columns)
    if width > MAX_COLUMNS or width * text.count("\n") > MAX_CELLS:
        raise InputError(
            f"{path} has more than the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells."
        )
    names = [name for name in layout.columns if name not in ("", "-")]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{path}, line {layout.header_line}: two columns are '{repeated[0]}'.")

    codes = {name: defaultdict[str, int](count().__next__) for name in names}
    index, parts = [], {name: list[Any]() for name in names}
    for numbers, cells in filter(itemgetter(1), _cell_blocks(path, text, layout, first_line)):
        if not text.isascii():
            cells = list(map(_DASHES.get, cells, map(nfc_form, cells)))
        index.append(numbers)
        for name, part in parts.items():
            fields = cells[layout.columns.index(name) :: width]
            if name == numeric:
                part.append(plain_numbers(fields))
                if part[-1] is None:
                    return _read_rows(path, text, layout, first_line, categorical, None)
            elif name in _SELDOM_REPEATED:
                part.append("\r".join(fields))
            else:
                part.append(np.fromiter(map(codes[name].__getitem__, fields), np.int32))
    if not index:
        raise InputError(f"{path} has a header but no rows.")

    def column(name: str) -> Any:
        if name == numeric:
            return np.concatenate(parts[name])
        if name in _SELDOM_REPEATED:  # Made anew, these lie in order in memory: twice as quick.
            return _text_column("\r".join(parts.pop(name)).split("\r"))
        coded, texts = np.concatenate(parts[name]), _text_column(codes[name])
        return pd.Categorical.from_codes(coded, texts) if categorical else texts.take(coded)

    return pd.DataFrame({name: column(name) for name in names}, np.concatenate(index), copy=False)


def _text_column(texts: Collection[str]) -> pd.Index:
    return pd.Index(np.fromiter(texts, object, len(texts)), dtype=str, copy=False)


def _cell_blocks(
    path: Path, text: str, layout: Layout, first_line: int
) -> Iterator[tuple[np.ndarray, list[str]]]:
    """Some rows at a time: their line numbers, and their fields in one flat list."""
    width, delimiter, malformed = len(layout.columns), layout.delimiter, set()
    is_quoted = delimiter is not None and '"' in text  # Then a row may span lines.
    end = 0
    for block in [text] if is_quoted else _blocks(text):
        start, end = end, end + block.count("\n")
        is_plain = not is_quoted and start + 1 >= first_line
        if is_plain and (cells := _even_cells(block, end - start, delimiter, width)):
            yield np.arange(start, end) + 1, cells
            continue
        numbers, cells = [], []
        for number, fields in split_rows(_lines(block), delimiter, strict=True):
            if start + number < first_line:
                continue
            if fields == [_GORILLAS_LAST_LINE]:
                fields += [""] * (width - 1)
            if len(fields) < width or any(fields[width:]):
                malformed.add(start + number)
                continue
            numbers.append(start + number)
            cells += fields[:width]
            if len(cells) > _BLOCK_CELLS:
                yield np.array(numbers, np.int64), cells
                numbers, cells = [], []
        yield np.array(numbers, np.int64), cells
    if malformed:
        lines = {n: line.strip() for n, line in enumerate(_lines(text), 1) if n in malformed}
        refuse_rows(path, pd.Series(lines), f"expected {width} fields ({' '.join(layout.columns)})")


def _even_cells(block: str, n_lines: int, delimiter: str | None, width: int) -> list[str]:
    """The fields of unquoted lines from a single split, if each line has `width`. Else none."""
    cells = block.replace("\n", _LINE_MARK.center(3, delimiter or " ")).split(delimiter)
    if delimiter is not None:
        cells = list(map(str.strip, cells[:-1]))
    marks = slice(width, None, width + 1)
    if _LINE_MARK in block or cells[marks] != [_LINE_MARK] * n_lines:
        return []
    del cells[marks]
    return cells if all(cells[::width]) else []  # A row of empty fields is no row.


def _blocks(text: str) -> Iterator[str]:
    """Each holds whole lines."""
    end = 0
    while end < len(text):
        start, end = end, text.find("\n", end + _BLOCK_CHARACTERS) + 1 or len(text)
        yield text[start:end]


def _lines(text: str) -> Iterator[str]:
    """With their ends, and with any line breaks in a workbook's cells."""
    lines = chain.from_iterable(map(io.StringIO, _blocks(text)))
    return (line.replace("\r", "\n") for line in lines) if "\r" in text else lines


def split_rows(lines: Iterable[str], delimiter: str | None, strict: bool) -> Iterator[NumberedRow]:
    """The line number and fields of each row that is not blank. `strict` refuses stray quotes."""
    if delimiter is None:
        return filter(itemgetter(1), enumerate(map(str.split, lines), 1))
    return _csv_rows(lines, delimiter, strict)


def _csv_rows(lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[NumberedRow]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = 1
    try:
        for row in reader:
            fields = list(map(str.strip, row))
            if any(fields):
                yield number, fields
            number = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {number}: a quote is misplaced or left open ({error})") from error


def find_layout(
    path: Path, text: str, form: TableForm, delimiters: Sequence[str | None]
) -> tuple[Layout, int]:
    """The layout that most of the first lines fit, and the line at which rows may begin."""
    first_line = next((n for n, line in enumerate(_lines(text), 1) if line.strip()), None)
    if first_line is None:
        raise InputError(f"{path} is empty.")
    lines = list(islice(_lines(text), first_line + _N_SAMPLE_LINES))

    candidates, headers = [], []
    for delimiter in delimiters:
        rows = list(split_rows(lines, delimiter, strict=False))
        layouts = [Layout(delimiter, columns, None) for columns in form.headerless]
        for number, fields in rows:
            columns = form.name_columns(fields)
            missing = [name for name in form.required if name not in columns]
            headers.append((len(missing), number, missing, fields))
            if not missing:
                layouts = [Layout(delimiter, columns, number)]
                break
        candidates += [(each, [row for row in rows if each.fits(form, row[1])]) for each in layouts]
    # A header is believed over a guess, unless it is a title that no row bears out.
    layout, fitting = max(
        candidates,
        key=lambda c: (bool(c[1]), c[0].header_line is not None, len(c[1])),
        default=(None, []),
    )
    if layout is None or not (fitting or layout.header_line):
        n_missing, number, missing, fields = min(headers, default=(len(form.required), 0, [], []))
        if n_missing < len(form.required) and not form.headerless:
            raise InputError(
                f"{path}, line {number}: the header has no column {' or '.join(missing)}. "
                f"It needs {', '.join(form.required)}; found {', '.join(fields):.200}."
            )
        lists = " or ".join(f"'{' '.join(columns)}'" for columns in form.headerless)
        forms = [f"the columns {lists}"] * bool(lists)
        forms.append(f"a header that names {', '.join(form.required)}")
        found = lines[first_line - 1].strip()
        raise InputError(
            f"{path}, line {first_line}: expected {', or '.join(forms)}; found {found!r:.120}."
        )

    if layout.header_line:
        if fitting and fitting[0][0] < layout.header_line:
            raise InputError(f"{path}, line {fitting[0][0]}: a row stands above the header.")
        return layout, layout.header_line + 1
    for number, line in enumerate(lines[: fitting[0][0] - 1], 1):
        words = [word for word in re.split(r'[\s,;"]+', line) if word]
        if not words:
            continue
        if _resembles_row(words, [fields for _, fields in fitting]):
            return layout, number
        log.warning("%s, line %d: skipped as a title: %.80r", path, number, line.strip())
    return layout, fitting[0][0]


def _resembles_row(words: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether a line above the first good row is a damaged row rather than a title."""
    if words[0].startswith("#") and not any(row[0].startswith("#") for row in rows):
        return False
    values = {field for row in rows for field in row} - {ABSENT}
    return _shape(words[0]) in {_shape(row[0]) for row in rows} or any(
        word in values or squeeze(word) in LABELS or ("." in word and NUMBER.fullmatch(word))
        for word in words
    )


def _shape(word: str) -> frozenset[str]:
    """The kinds of character in a word: LA_T_1138215 and LA_D_7 have the same shape."""
    if squeeze(word) in LABELS:
        return frozenset(["label"])
    return frozenset("a" if c.isalpha() else "0" if c.isdigit() else c for c in word)


def read_sheets(path: Path) -> dict[str, str]:
    """The text of each sheet by its name. A text file is one sheet without a name.

    Every line ends in a line feed. A carriage return stands for a break in a workbook's cell.
    """
    try:
        check_size(path, path.stat().st_size, MAX_TABLE_BYTES)
        if path.suffix.lower() in _OTHER_WORKBOOKS:
            raise InputError(f"{path} cannot be read in this format. Save it as .xlsx or as CSV.")
        if path.suffix.lower() == ".xlsx":
            return _workbook_texts(path)
        return {"": _file_text(path)}
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except IsADirectoryError as error:
        raise InputError(f"{path} is a folder. Name a file.") from error
    except UnicodeDecodeError as error:
        advice = 'Save it as UTF-8 (in Excel, "CSV UTF-8" or .xlsx)'
        raise InputError(f"{path} is not UTF-8 text. {advice}.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}.") from error


def _file_text(path: Path) -> str:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        content = file.read(MAX_TABLE_BYTES + 1)
    check_size(path, len(content), MAX_TABLE_BYTES)
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{path} has more than the limit of {MAX_LINES:,} lines.")
    long_blocks = (block for block in _blocks(text) if len(block) > MAX_LINE_CHARACTERS)
    if any(max(map(len, block.split("\n"))) >= MAX_LINE_CHARACTERS for block in long_blocks):
        raise InputError(f"{path} has a line over the limit of {MAX_LINE_CHARACTERS:,} characters.")
    return text if text.endswith("\n") else f"{text}\n"


def _workbook_texts(path: Path) -> dict[str, str]:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            _check_workbook_size(path, zipfile.ZipFile(file))
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return _sheet_texts(path, workbook.worksheets)
    except (InputError, OSError):
        raise
    except Exception as error:  # openpyxl passes on whatever its XML and zip layers raise.
        raise InputError(f"{path} is damaged, or is not an Excel workbook: {error}.") from error


def _check_workbook_size(path: Path, archive: zipfile.ZipFile) -> None:
    """openpyxl keeps an object for each XML element, of which a filled cell has two."""
    parts, n_elements = zip_members(archive), 0
    check_size(path, sum(part.file_size for part in parts), MAX_WORKBOOK_BYTES)
    for part in parts:
        with archive.open(part) as content:
            while block := content.read(2**20):
                n_elements += block.count(b"<") - block.count(b"</")
                _check_cell_count(path, n_elements // 2)


def _check_cell_count(path: Path, n_cells: int) -> None:
    if n_cells > MAX_WORKBOOK_CELLS:
        limit = f"the limit of {MAX_WORKBOOK_CELLS:,} cells"
        raise InputError(f"{path} has more than {limit} for a workbook. Save it as CSV.")


def _sheet_texts(path: Path, sheets: Iterable[Any]) -> dict[str, str]:
    """One tab-separated line per row, even if a cell has line breaks, so lines count rows."""
    texts, n_cells, n_characters = {}, 0, 0
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs declare a wrong range, which would hide rows.
        rows, width = [], 1
        for row in sheet.iter_rows(values_only=True):
            rows.append(row)
            width = max(width, len(row))
            _check_cell_count(path, n_cells + width * len(rows))
            # A workbook stores a long text once, however many cells show it.
            n_characters += sum(len(cell) for cell in row if isinstance(cell, str))
            check_size(path, n_characters, MAX_WORKBOOK_BYTES)
        n_cells += width * len(rows)
        texts[sheet.title] = "".join(_csv_line([*r, *[None] * (width - len(r))]) for r in rows)
    return texts


def _csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter="\t").writerow(cells)
    return re.sub(r"\r?\n", "\r", line.getvalue().removesuffix("\r\n")) + "\n"
