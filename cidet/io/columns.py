"""What the columns of a text table may be called, and how their values are read."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import numpy as np
import orjson
import pandas as pd

from cidet.errors import InputError
from cidet.io.spreadsheets import ABSENT

N_EXAMPLES = 3
# How spreadsheets, R, Python and databases write a missing value.
NO_VALUE = ["", ABSENT, "NA", "N/A", "n/a", "na", "NaN", "nan", "#N/A", "NULL", "null", "None"]

# Keys are lower case, without spaces, hyphens or underscores.
LABELS = {
    **dict.fromkeys(["bonafide", "real", "genuine"], "bonafide"),
    **dict.fromkeys(["spoof", "spoofed", "fake"], "spoof"),
}
SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "development", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["eval", "evaluation", "test", "testing"], "eval"),
}
ASV_KEYS = {key: key for key in ["target", "nontarget", "spoof"]}
VOCABULARIES = {"label": LABELS, "key": ASV_KEYS}
NAME_COLUMNS = ("speaker", "attack", "family", "method", "codec", "vocoder")
_SYNONYMS = {
    "utterance": ["utteranceid", "utt", "uttid", "trial", "trialid", "filename", "file", "id"],
    "speaker": ["speakerid", "spk", "spkid"],
    "attack": ["attackid"],
    "label": ["cmlabel", "key", "class"],
    "score": ["cmscore", "scores"],
    **{name: [] for name in ("family", "method", "codec", "vocoder", "phase", "split", "seed")},
    **{name: [] for name in ("detector", "train_simulator", "test_simulator")},
    **{name: [] for name in ("train_channel", "test_channel")},
}
# These apply only to a table of clips, which must have a path.
_CLIP_SYNONYMS = {
    "path": ["filepath", "audiopath", "wavpath", "audiofile", "audio", "wav", "file", "filename"],
    "split": ["subset", "partition", "set"],
}

_MINUS_SIGN = "\N{MINUS SIGN}"  # Some locales' spreadsheets write it.
NUMBER = re.compile(rf"[-+{_MINUS_SIGN}]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = rf"[-+{_MINUS_SIGN}]?[1-9]\d{{0,2}},\d{{3}}"


def nfc_form(text: str) -> str:
    """With each accented letter as one character. macOS often writes the accent apart."""
    return normalize("NFC", text)


def squeeze(word: str) -> str:
    """Drop what varies between spellings of one word."""
    return re.sub(r"[\s_-]", "", word).lower()


@dataclass(frozen=True)
class TableForm:
    """The columns that a kind of table must have, and the ways in which people spell them.

    A header names the `required` columns, or else the file has one of the `headerless` column
    lists. `synonyms` and the keys of `vocabularies` are squeezed.
    """

    required: Sequence[str]
    headerless: Sequence[Sequence[str]]
    synonyms: Mapping[str, Sequence[str]]
    vocabularies: Mapping[str, Collection[str]]

    def name_columns(self, header: Sequence[str]) -> list[str]:
        """Give each known column its own name, whatever the header calls it; keep other names."""
        names = list(map(nfc_form, header))
        squeezed = list(map(squeeze, names))
        taken = set(self.required)
        for column in dict.fromkeys([*self.required, *self.synonyms]):
            free = [name for name in self.synonyms.get(column, []) if name not in taken]
            if used := next((name for name in [squeeze(column), *free] if name in squeezed), None):
                taken.add(used)
                names = [column if s == used else n for s, n in zip(squeezed, names, strict=True)]
        return names

    def is_plausible(self, column: str, field: str) -> bool:
        """Whether one field could be a value of this column."""
        if column in self.vocabularies:
            return squeeze(field) in self.vocabularies[column]
        if column == "score":
            return NUMBER.fullmatch(field) is not None
        if column in self.required and (not field or "\t" in field):
            return False
        return not field.endswith((",", ";"))


def corpus_form(required: Sequence[str], headerless: Sequence[Sequence[str]]) -> TableForm:
    """The form of a protocol, a list of clips or a score file."""
    synonyms = _SYNONYMS | (_CLIP_SYNONYMS if "path" in required else {})
    return TableForm(required, headerless, synonyms, VOCABULARIES)


def describe_rows(path: Path, values: pd.Series, problem: str) -> str:
    """Name the file, the first line, the count and some examples. The index holds line numbers."""
    where = f"{path}, line {values.index[0]}: {problem}"
    if len(values) == 1:
        return f"{where}: {values.iloc[0]!r:.80}."
    examples = ", ".join(f"{v!r:.80} (line {n})" for n, v in values.head(N_EXAMPLES).items())
    return f"{where}. {len(values):,} lines are affected, such as {examples}."


def refuse_rows(path: Path, values: pd.Series, problem: str) -> None:
    """Raise if there are any offending values."""
    if len(values):
        raise InputError(describe_rows(path, values, problem))


def parse_words(path: Path, fields: pd.Series, vocabulary: Mapping[str, str]) -> pd.Series:
    """The meaning of each field. The vocabulary's keys are squeezed."""
    codes, spellings = fields.factorize()
    meanings = pd.Series([vocabulary.get(squeeze(spelling)) for spelling in spellings])
    *others, last = dict.fromkeys(vocabulary.values())
    expected = f"{', '.join(others)} or {last}"
    refuse_rows(
        path, fields[meanings.isna().to_numpy()[codes]], f"the {fields.name} is not {expected}"
    )
    return meanings.astype(fields.dtype.name).take(codes).set_axis(fields.index)


def masked(column: pd.Series, rows: pd.Series, text: str) -> pd.Series:
    """With `text` in these rows, also where the column is categorical."""
    if column.dtype == "category" and text not in column.cat.categories:
        column = column.cat.add_categories(text)
    return column.mask(rows, text)


def with_one_spelling(names: pd.Series) -> pd.Series:
    """Names that differ only in letter case, spacing or Unicode form take the commonest one."""
    spellings = names.unique().tolist()
    keys = {each: " ".join(normalize("NFKC", each).casefold().split()) for each in spellings}
    if len(set(keys.values())) == len(keys):
        return names
    commonest: dict[str, str] = {}
    for spelling in (
        names.value_counts(sort=False).sort_values(ascending=False, kind="stable").index
    ):
        commonest.setdefault(keys[spelling], spelling)
    return names.map({spelling: commonest[key] for spelling, key in keys.items()})


def plain_numbers(texts: list[str]) -> np.ndarray | None:
    """In float64, if all are finite and have nothing but a decimal point.

    orjson and float() round correctly, which pd.to_numeric does not. orjson is thrice as quick.
    """
    joined = ",".join(texts)
    with suppress(ValueError):
        values = orjson.loads(f"[{joined}]")
        if len(values) == len(texts) and set(map(type, values)) == {float}:
            return np.array(values)
    with suppress(ValueError):  # such as .5 or +1
        numbers = np.fromiter(map(float, texts), np.float64, len(texts))
        if "_" not in joined and np.isfinite(numbers).all():  # float() accepts 1_0
            return numbers
    return None


def parse_numbers(path: Path, fields: pd.Series, delimiter: str | None) -> pd.Series:
    """Read finite float64 numbers exactly, with decimal points or with decimal commas."""
    characters = "".join(np.asarray(fields).tolist())
    decimals = fields.str.replace(_MINUS_SIGN, "-") if _MINUS_SIGN in characters else fields
    if "," in characters:
        with_comma = fields[fields.str.contains(",", regex=False)]
        if "." in characters:
            problem = f"the {fields.name} has a comma, but others have a decimal point"
            refuse_rows(path, with_comma, problem)
        if delimiter != ";" and with_comma.str.fullmatch(_THOUSANDS).all():
            refuse_rows(path, with_comma, "the comma may mark thousands; write a decimal point")
        decimals = decimals.str.replace(",", ".", regex=False)
    if (numbers := plain_numbers(np.asarray(decimals).tolist())) is not None:
        return pd.Series(numbers, index=fields.index, name=fields.name)
    finite = decimals.map(lambda text: bool(NUMBER.fullmatch(text) and np.isfinite(float(text))))
    raise InputError(
        describe_rows(path, fields[~finite], f"the {fields.name} is not a finite number")
    )
