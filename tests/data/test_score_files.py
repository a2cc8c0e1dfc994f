import gzip
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cidet.data import read_asv_scores, read_keyed_scores
from cidet.errors import InputError

KEYS = """LA_0001 LA_E_1 - - bonafide
LA_0001 LA_E_2 - A07 spoof
LA_0002 LA_E_3 - A17 spoof
"""
SCORES = "LA_E_3 -0.1\nLA_E_1 2.5e-3\nLA_E_2 -7\n"
EXPECTED = [
    ["LA_E_3", "LA_0002", "A17", "spoof", -0.1, "vc", "waveform filtering"],
    ["LA_E_1", "LA_0001", "-", "bonafide", 0.0025, "-", "-"],
    ["LA_E_2", "LA_0001", "A07", "spoof", -7.0, "tts", "vocoder and GAN"],
]
VARIANTS = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "aligned": lambda text: text.replace(" ", " \t  "),
    "commas": lambda text: text.replace(" ", ","),
    "commas and spaces": lambda text: text.replace(" ", ", "),
    "decimal commas": lambda text: text.replace(" ", ";").replace(".", ","),
    "spaces and decimal commas": lambda text: text.replace(".", ","),
    "quoted": lambda text: re.sub(r"\S+", r'"\g<0>"', text).replace(" ", ","),
    "empty cells": lambda text: ";;\n" + text.replace(" ", ";").replace("\n", ";;\n;;;\n"),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" * 70 + text.replace("\n", "\n \n"),
    "title": lambda text: "ASVspoof 2019 LA - eval set\n\n" + text,
    "comment": lambda text: "# bonafide scores 1.0\n" + text,
    "label spellings": lambda text: text.replace("bonafide", "Bona-fide").replace("spoof", "FAKE"),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(scores, keys=None):
        (folder / "scores.txt").write_bytes(scores.encode())
        (folder / "keys.txt").write_bytes((keys or "").encode())
        return read_keyed_scores(folder / "scores.txt", keys and folder / "keys.txt")

    return read


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("header", [False, True])
def test_variants_give_the_clean_result(read, variant, header):
    scores = "filename cm-score\n" * header + SCORES
    keys = "Speaker Utterance - Attack Key\n" * header + KEYS
    table = read(VARIANTS[variant](scores), VARIANTS[variant](keys))
    assert " ".join(table) == "utterance speaker attack label score family method"
    assert table.to_numpy().tolist() == EXPECTED


def test_a_skipped_title_is_announced(read, caplog):
    read("My scores\n" + SCORES, KEYS)
    assert "scores.txt, line 1: skipped as a title: 'My scores'" in caplog.text


def test_ids_stay_text_and_may_hold_spaces(read):
    ids = ["007", "7", "NA", "1e3", "my clip é.wav"]
    scores = "".join(f"{name}\t{n}\n" for n, name in enumerate(ids))
    keys = "label,file\nreal,007\n" + "".join(f"fake,{name}\n" for name in ids[1:])
    table = read(scores, keys)
    assert table["utterance"].tolist() == ids
    assert table["label"].tolist() == ["bonafide"] + ["spoof"] * 4
    assert set(table["attack"]) == set(table["speaker"]) == {"-"}


def test_optional_columns_are_found_in_any_letter_case(read):
    table = read("SCORE,Label,Speaker ID,ID,Attack,Family\n1,real,s,a,,-\n0,fake,t,b,X,vc\n")
    assert table.iloc[1].to_dict() == {
        "utterance": "b",
        "speaker": "t",
        "attack": "X",
        "label": "spoof",
        "score": 0,
        "family": "vc",
    }


def test_four_columns_need_no_keys(read):
    table = read("LA_E_1 A00 bonafide 1\nLA_E_2 A17 spoof 0\n")
    assert table[["attack", "family"]].to_numpy().tolist() == [["-", "-"], ["A17", "vc"]]


def test_asvspoof5_attacks_do_not_get_the_families_of_2019(read):
    assert "family" not in read("E_01 - bonafide 1\nE_02 A17 spoof 0\n")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=9))
def test_scores_are_read_exactly(read, scores):
    rows = [f"u{n};-;{'spoof' if n else 'real'};{score!r}\n" for n, score in enumerate(scores)]
    assert read("".join(rows))["score"].tolist() == scores
    assert read("".join(rows).replace(".", ","))["score"].tolist() == scores


@pytest.mark.parametrize(
    "first",
    [
        "LA_E_9",
        "LA_E_9 A01",
        "LA_E_9 A01 spoof",
        "LA_E_9 A01 spof 1",
        "LA_E_9 A01 spoof nan",
        "0.5",
    ],
)
def test_a_malformed_first_line_is_not_a_title(read, first):
    with pytest.raises(InputError, match=r"scores\.txt, line 1: "):
        read(f"{first}\nLA_E_1 - bonafide 1\nLA_E_2 A07 spoof 0\n")


@pytest.mark.parametrize(
    ("scores", "keys", "message"),
    [
        (SCORES + "LA_E_1 3\nLA_E_2 3", KEYS, r"line 4: a duplicate.* 2 lines .*LA_E_2. \(line 5"),
        (SCORES + "LA_E_9 3", KEYS, r"scores.txt, line 4: a score has no key .*LA_E_9"),
        ("LA_E_1 1\nLA_E_2 0", KEYS, r"keys.txt, line 3: a key has no score .*LA_E_3"),
        (SCORES.replace("E_3", "E_9"), KEYS, r"(?s)no key .*LA_E_9.*no score .*LA_E_3"),
        *[
            (SCORES.replace("-7", bad), KEYS, f"line 3: the score is not a finite number: '{bad}'")
            for bad in ["nan", "-inf", "1e999", "high", "1_0"]
        ],
        (SCORES.replace("-7", "7,5"), KEYS, "line 3: the score has a comma"),
        ("LA_E_1\t1,250\nLA_E_2\t900", KEYS, "line 1: the comma may mark thousands"),
        (SCORES, None, "holds no labels"),
        (SCORES, KEYS.replace("bonafide", "1"), "keys.txt, line 1: the label is not bonafide or"),
        (SCORES, KEYS.replace("- bonafide", "A07 bonafide"), "line 1: a bona fide trial names"),
        (SCORES, KEYS.replace("- bonafide", "A07 spoof"), "keys.txt has only one class"),
        (SCORES, "a b c d e f spoof\n", "keys.txt, line 1: expected the columns"),
        ("a - real 1\nb - fake 0", "a fake\nb real", "line 1: the label differs"),
        ("a - real 1\nb X fake 0", "s a - - real\ns b - Y fake", "line 2: the attack differs"),
        ("id,score\n", KEYS, "a header but no rows"),
        ("id,score,score\na,1,2", KEYS, "line 1: two columns are 'score'"),
        ("id,label,score,duration\na,real,1,3\nb,fake,3", None, "line 3: expected 4 fields"),
        ("id,label,score\na,real,1\n,fake,3", None, "line 3: the utterance is missing"),
        ("c,real,1\nid,label,score\na,real,1\nb,fake,0", None, "line 1: a row stands above"),
        ('id,label,score,note\na,real,1,\nb,fake,0,"x\nc,fake,2,\n', None, "line 3: .*quote"),
    ],
)
def test_bad_files_are_named_with_line_and_cause(read, scores, keys, message):
    with pytest.raises(InputError, match=message):
        read(scores, keys)


@given(st.text('ab01 ,;.\t\n"-', max_size=30), st.integers(0, len(SCORES)))
def test_damage_gives_all_trials_or_a_message(read, damage, position):
    try:
        table = read(SCORES[:position] + damage + SCORES[position:], KEYS)
    except InputError as error:
        assert ".txt" in str(error)
    else:
        assert table["utterance"].tolist() == ["LA_E_3", "LA_E_1", "LA_E_2"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("s.txt", SCORES.encode("utf-16"), "not UTF-8"),
        ("s.gz", gzip.compress(SCORES.encode())[:-9], "cannot be read"),
        ("s.gz", SCORES.encode(), "cannot be read"),
    ],
    ids=["utf-16", "truncated", "not gzip"],
)
def test_unreadable_files_are_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} .*{cause}"):
        read_keyed_scores(tmp_path / name, None)


def test_asv_scores_need_all_three_kinds_of_trial(tmp_path):
    path = tmp_path / "asv.txt"
    path.write_text("bonafide target 1.5\nbonafide Non-Target -2\nA07 spoof 0\n")
    assert read_asv_scores(path).to_dict("list") == {
        "source": ["bonafide", "bonafide", "A07"],
        "key": ["target", "nontarget", "spoof"],
        "score": [1.5, -2, 0],
    }
    path.write_text("Source Key Score\nbonafide target 1.5\nbonafide nontarget -2\n")
    with pytest.raises(InputError, match=r"asv\.txt has no spoof trials"):
        read_asv_scores(path)


def test_a_spreadsheets_minus_signs_dashes_and_capitals_change_nothing(read):
    table = read(
        "Utterance;Speaker;Label;Score;Test Simulator\n"
        "a;\N{EN DASH};real;\N{MINUS SIGN}1,5;gmt\nb;ann;fake;2;gmt\n",
        None,
    )
    assert table[["speaker", "score", "test_simulator"]].iloc[0].tolist() == ["-", -1.5, "gmt"]


def test_a_comma_in_tab_separated_scores_is_not_taken_for_the_delimiter(read):
    with pytest.raises(InputError, match="the score has a comma"):
        read("a\t3,25\nb\t1.250,5\n", "a bonafide\nb spoof\n")
