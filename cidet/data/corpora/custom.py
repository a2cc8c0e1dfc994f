"""A user's own corpus: a CSV file of paths and labels, or labelled folders."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from cidet.data.audio_files import (
    AUDIO_SUFFIXES,
    files_under,
    is_hidden,
    on_disk,
    stored_names,
    undoubled,
)
from cidet.data.leaks import refuse_repeated_clips, shared_speaker_notice
from cidet.data.manifest import (
    TRIAL_COLUMNS,
    Manifest,
    MissingSplitError,
    joined_notices,
    known_conditions,
    require_both_classes,
    standard_family,
    validated_trials,
)
from cidet.errors import InputError, first_few
from cidet.io.columns import (
    LABELS,
    N_EXAMPLES,
    NAME_COLUMNS,
    SPLITS,
    nfc_form,
    parse_words,
    refuse_rows,
    squeeze,
    with_one_spelling,
)
from cidet.io.spreadsheets import ABSENT
from cidet.io.text_table import read_text_table

_FORMS = "a CSV file with the columns path and label, or a folder that holds real/ and fake/"
_NOT_KNOWN = ("unknown", "none", "n/a", "?")
_HAVE_OTHER_USES = ("utterance", "path", "label", "score", *NAME_COLUMNS)
_SUSPECT_NAME = re.compile(r"(cv|k)?fold.*|.*split.*|(is|for|in)?(train|test|dev|eval)(ing|set)?")
_SUSPECT_VALUE = re.compile(r"train(ing)?(set|split|data|\d+)?")


def read_custom(split: str, root: Path | None, conditions: Sequence[str] = ()) -> Manifest:
    if root is None:
        raise InputError(f"custom needs dataset.root=PATH, {_FORMS}.")
    root = Path(root).expanduser().absolute()
    if not root.exists():
        raise InputError(f"dataset.root {root} does not exist. It should be {_FORMS}.")
    conditions = [
        *map(nfc_form, map(str, [conditions] if isinstance(conditions, str) else conditions))
    ]
    if root.is_dir():
        rows, left_out = _list_labelled_folders(
            root if squeeze(root.name) in SPLITS else undoubled(root)
        )
    else:
        rows, left_out = _read_csv(root, conditions), None
    if "split" not in rows:
        rows = rows.assign(split="eval")
    if split not in set(rows["split"]):
        how = (
            "put real/ and fake/ inside each of the folders train/, dev/ and eval/"
            if root.is_dir()
            else "give every row train, dev or eval in a column named split"
        )
        raise MissingSplitError(
            f"{root} has no {split} split, only {' and '.join(rows['split'].unique())}. "
            f"Training needs all three splits, best with different speakers: {how}."
        )
    refuse_repeated_clips(root, rows)

    chosen = rows[rows["split"] == split].drop(columns="split")
    require_both_classes(f"The {split} split of {root}", chosen["label"])
    trials = validated_trials(root, chosen)
    notice = joined_notices(shared_speaker_notice(rows, split), left_out)
    return Manifest("custom", split, trials, root, notice, _conditions(root, trials, conditions))


def _read_csv(source: Path, conditions: Sequence[str]) -> pd.DataFrame:
    rows = read_text_table(source, ["path", "label"], [("path", "label")])
    # The detector's score takes this column's place in every result.
    rows = rows.drop(columns="score", errors="ignore")
    rows = _with_split_column(source, rows, conditions)
    for name in set(conditions) & set(rows.columns) - set(TRIAL_COLUMNS):
        rows[name] = with_one_spelling(rows[name])
    names = rows["path"].str.replace("\\", "/", regex=False)
    if "utterance" in rows:
        ids = rows["utterance"]
        refuse_rows(source, rows["path"][ids == ""], "the utterance is missing")
        refuse_rows(source, ids[ids.duplicated()], "a duplicate of an earlier utterance")
    else:
        rows["utterance"] = names
    rows = rows.replace("", ABSENT)
    for name in {"speaker", "attack", "family"} & set(rows.columns):
        rows[name] = rows[name].mask(rows[name].str.lower().isin(_NOT_KNOWN), ABSENT)
    if "family" in rows:
        rows["family"] = rows["family"].map(
            {f: standard_family(f) for f in rows["family"].unique()}
        )
    folder = str(source.parent)
    paths = [os.path.join(folder, os.path.expanduser(name)) for name in names.tolist()]  # noqa: PTH111, PTH118
    names_in = cache(stored_names)
    return rows.assign(path=[p if p.isascii() else str(on_disk(Path(p), names_in)) for p in paths])


def _conditions(root: Path, trials: pd.DataFrame, wanted: Sequence[str]) -> tuple[str, ...]:
    further = [name for name in trials.columns if name not in TRIAL_COLUMNS]
    for name in wanted:
        if name not in further:
            raise InputError(
                f"dataset.conditions names '{name}', but the further columns of {root} are: "
                f"{', '.join(further) or 'none'}."
            )
    return tuple(dict.fromkeys([*known_conditions(trials), *wanted]))


def _with_split_column(
    path: Path, table: pd.DataFrame, conditions: Collection[str]
) -> pd.DataFrame:
    """With a standard `split`, if a column gives it. One that only may give it is refused."""
    if "split" not in table:
        others = [name for name in table if name not in (*_HAVE_OTHER_USES, *conditions)]
        words = {name: {squeeze(each) for each in table[name].unique()} for name in others}
        certain = [name for name in others if words[name] <= set(SPLITS)]
        if len(certain) == 1:
            table = table.rename(columns={certain[0]: "split"})
        elif suspects := certain or [name for name in others if _is_suspect(name, words[name])]:
            raise InputError(
                f"{path}: the column {suspects[0]} ({first_few(table[suspects[0]].unique(), 4)}) "
                "may say which clips are for training, but that is not certain. Add a column "
                "named split that gives every row train, dev or eval."
            )
        else:
            return table
    return table.assign(split=parse_words(path, table["split"], SPLITS))


def _is_suspect(name: str, words: set[str]) -> bool:
    is_named_so = _SUSPECT_NAME.fullmatch(squeeze(name)) and squeeze(name) != "folder"
    return len(words) > 1 and bool(is_named_so or any(map(_SUSPECT_VALUE.fullmatch, words)))


def _list_labelled_folders(root: Path) -> tuple[pd.DataFrame, str | None]:
    """Rows of `utterance`, `label`, `path` and perhaps `split`; and a note on what is left out."""
    splits = _subfolders(root, SPLITS)
    if splits and (classes := _subfolders(root, LABELS)):
        raise InputError(
            f"{root} holds both {next(iter(splits)).name}/ and {next(iter(classes)).name}/. "
            "Either put every clip in a split, or none."
        )
    rows, left_out = [], []
    if splits:
        left_out += [each for each in _entries(root) if each not in splits]
    for parent, split in (splits or {root: "eval"}).items():
        classes = _subfolders(parent, LABELS)
        if len(set(classes.values())) < 2:
            raise InputError(
                f"{parent} must hold the folders real/ and fake/. dataset.root names a folder of "
                "those, or of train/, dev/ and eval/ with those in each, or else a CSV file."
            )
        left_out += [each for each in _entries(parent) if each not in classes]
        for folder, label in classes.items():
            files = list(files_under(folder, is_hidden))
            clips = [file for file in files if file.suffix.lower() in AUDIO_SUFFIXES]
            if not clips:
                raise InputError(f"{folder} holds no audio files, such as .wav, .flac or .mp3.")
            left_out += [file for file in files if file.suffix.lower() not in AUDIO_SUFFIXES]
            rows += [(clip.relative_to(root).as_posix(), label, str(clip), split) for clip in clips]

    table = pd.DataFrame(rows, columns=["utterance", "label", "path", "split"])
    table["utterance"] = ids = table["utterance"].map(nfc_form)
    if len(twins := ids[ids.duplicated()]):
        raise InputError(
            f"{root} holds two files named {twins.iloc[0]}, whose accents are stored differently. "
            "Rename one."
        )
    examples = ", ".join(str(each.relative_to(root)) for each in left_out[:N_EXAMPLES])
    notice = (
        f"Left out, as not audio or not under real/ or fake/: {len(left_out):,} of the files and "
        f"folders in {root}, such as {examples}."
    )
    return table if splits else table.drop(columns="split"), notice if left_out else None


def _entries(folder: Path) -> list[Path]:
    return sorted((each for each in folder.iterdir() if not is_hidden(each)), key=str)


def _subfolders(parent: Path, meanings: Mapping[str, str]) -> dict[Path, str]:
    named = (each for each in _entries(parent) if squeeze(each.name) in meanings)
    return {each: meanings[squeeze(each.name)] for each in named if each.is_dir()}
