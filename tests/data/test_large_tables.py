"""Large tables are read and written by blocks, with shortcuts. None may change a value."""

import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cidet.data import read_keyed_scores
from cidet.errors import InputError
from cidet.io import spreadsheets, text_table
from cidet.io.columns import TableForm, plain_numbers
from cidet.io.text_table import read_fields
from cidet.scoring import compute_metrics

FORM = TableForm(["utterance", "b"], [], {}, {})
FIELD = st.text("a7é\0", max_size=2)


@given(
    st.lists(st.lists(FIELD, min_size=2, max_size=2) | st.lists(FIELD, max_size=5)),
    st.sampled_from([" ", "\t", ";", ","]),
    st.integers(1, 30),
)
def test_blocks_are_split_as_single_lines_are(tmp_path_factory, rows, delimiter, block):
    lines = [delimiter.join(row) for row in [["utterance", "b"], *[["x", "y"]] * 51, *rows]]
    path = tmp_path_factory.mktemp("table") / "a.txt"
    path.write_text("\n".join(lines), encoding="utf-8")
    split = map(str.split, lines) if delimiter == " " else csv.reader(lines, delimiter=delimiter)
    expected = {n: row for n, row in enumerate(split, 1) if n > 1 and any(row)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_table, "_BLOCK_CHARACTERS", block)
        if bad := [n for n, row in expected.items() if len(row) < 2 or any(row[2:])]:
            with pytest.raises(InputError, match=f"line {bad[0]}: expected 2 fields"):
                read_fields(path, FORM)
        else:
            table = read_fields(path, FORM)[0]
            assert table.T.to_dict("list") == {n: row[:2] for n, row in expected.items()}


def test_a_line_break_in_a_cell_stays_and_rows_keep_their_numbers(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["utterance", "b"], ["x\ny", "two\nlines"], ["z", "one"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "a.xlsx")
    table = read_fields(tmp_path / "a.xlsx", FORM)[0]
    assert table.T.to_dict("list") == {2: ["x\ny", "two\nlines"], 3: ["z", "one"]}


def test_a_late_decimal_comma_is_judged_with_the_whole_column(tmp_path):
    rows = [f"u{n} {('spoof', 'bonafide')[n % 2]} {n}" for n in range(5000)]
    (path := tmp_path / "s.txt").write_text("\n".join([*rows, "last spoof 0,5"]))
    assert read_keyed_scores(path)["score"].tolist() == [*range(5000), 0.5]
    path.write_text("\n".join(["first spoof 0.5", *rows, "last spoof 0,5"]))
    with pytest.raises(InputError, match="line 5002: the score has a comma"):
        read_keyed_scores(path)


def test_every_digit_is_written_and_read_as_python_does(tmp_path):
    rng = np.random.default_rng(0)
    any_bits = rng.integers(2**63 - 2**52, size=5000).view(np.float64)
    numbers = np.r_[any_bits, rng.normal(size=5000) * 10.0 ** rng.integers(-6, 18, 5000), -0.0]
    spreadsheets.write_csv(tmp_path / "a.csv", pd.DataFrame({"id": "a", "score": numbers}))
    texts = [row[1] for row in csv.reader(io.StringIO((tmp_path / "a.csv").read_text()))][1:]
    assert texts == list(map(repr, numbers.tolist()))
    for spelt in (texts, [f"{each:.30e}" for each in numbers], ["-0", "1.5"], [".5", "+1", "7."]):
        assert plain_numbers(spelt).tobytes() == np.array(list(map(float, spelt))).tobytes()


@pytest.mark.parametrize("text", ["1.5,2.5", "", "true", "null", '"1.0"', "[1.0]", "1e999", "1_0"])
def test_only_numbers_are_plain(text):
    assert plain_numbers([text]) is None and plain_numbers(["0.5", text]) is None


def test_ids_with_equal_hashes_find_their_own_rows(monkeypatch):
    monkeypatch.setattr(spreadsheets, "_hashes", lambda ids: np.zeros(len(ids), int))
    assert spreadsheets.rows_among(pd.Series([*"abc"]), pd.Series([*"cax"])).tolist() == [2, 0, -1]


def test_categories_give_the_same_metrics_as_text(tmp_path):
    """A codec and an attack of another phase remain as categories without rows."""
    kinds = ["alaw x - bonafide - eval", "alaw x A07 spoof - eval", "gsm x A17 spoof - progress"]
    (tmp_path / "k").write_text("\n".join(f"S LA_E_{n} {kinds[n % 3]}" for n in range(30)))
    (tmp_path / "s").write_text("\n".join(f"LA_E_{n} {n % 7}" for n in reversed(range(30))))
    text, coded = (
        read_keyed_scores(tmp_path / "s", tmp_path / "k", categorical=c) for c in (False, True)
    )
    assert coded["codec"].dtype == "category" and text.select_dtypes("category").empty
    assert compute_metrics(coded) == compute_metrics(text)
    assert list(compute_metrics(coded)["per_condition_eer"]["codec"]) == ["alaw"]
