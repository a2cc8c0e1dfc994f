"""Score files from any system, joined to their keys."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from cidet.data.audio_files import AUDIO_SUFFIXES
from cidet.data.corpora import asvspoof5, asvspoof2021
from cidet.data.corpora.asvspoof2019 import PROTOCOL_COLUMNS, is_asvspoof2019, with_attack_details
from cidet.data.corpora.official import keep_phase
from cidet.data.manifest import require_both_classes, with_spoof_attacks_only
from cidet.errors import InputError
from cidet.io.columns import NAME_COLUMNS, NO_VALUE, SPLITS, describe_rows, refuse_rows, squeeze
from cidet.io.spreadsheets import ABSENT, rows_among
from cidet.io.text_table import read_text_table

log = logging.getLogger(__name__)

_SCORE_LAYOUTS = [
    ("utterance", "score"),
    ("utterance", "attack", "label", "score"),
    (*PROTOCOL_COLUMNS, "score"),  # the organisers' t-DCF package
    ("speaker", "utterance", "score", "label"),  # ASVspoof 5's first scorer
    ("speaker", "utterance", "attack", "label", "score"),  # and its AASIST baseline
    ("utterance", "label", "score"),
    ("utterance", "score", "label"),
]
_KEY_LAYOUTS = [
    PROTOCOL_COLUMNS,
    ("utterance", "label"),
    ("speaker", "utterance", "-", "-", "attack", "label"),  # ASVspoof 5, during the challenge
    *asvspoof2021.KEY_LAYOUTS,
    asvspoof5.KEY_LAYOUT,
]
_SUFFIX = r"(?i)\.(" + "|".join(each[1:] for each in AUDIO_SUFFIXES) + ")$"
_FOLDERS_AND_SUFFIX = _SUFFIX + r"|^.*[/\\]"
_ASVSPOOF_ID = re.compile(r"(?:^|[/\\])((?:LA_|PA_|DF_|(?=._\d{4}))([TDE]))_\d+(\.\w+)*$")
_SPLIT_LETTERS = {"T": "train", "D": "dev", "E": "eval"}
_LEADING_COLUMNS = ["utterance", "speaker", "attack", "label", "score"]


def read_keyed_scores(
    scores: Path, keys: Path | None = None, phase: str = "eval", *, categorical: bool = False
) -> pd.DataFrame:
    """A score table, in the score file's order, from a score file and its keys.

    `keys` may be None where the score file has labels. An unknown speaker or attack is `-`.
    Further columns that a header names are kept as text. The keys may cover further splits.
    Those of ASVspoof 2021 keep the trials of `phase` alone, and the column `phase` names it.
    With `categorical`, columns such as `label` may be categories, which are quicker to use.
    """
    table = read_text_table(scores, ["utterance", "score"], _SCORE_LAYOUTS, categorical=True)
    if "label" in table:
        table = with_spoof_attacks_only(scores, table)
    if keys is not None:
        table = _with_keys(scores, table, keys, phase)
    elif "label" not in table:
        raise InputError(f"{scores} holds no labels. Name its protocol with keys=FILE.")
    if phase != "eval" and not ("phase" in table and table["phase"].isin([phase]).all()):
        raise InputError(f"phase={phase} needs the keys of ASVspoof 2021, not {keys or scores}.")
    require_both_classes(keys or scores, table["label"])
    _refuse_pooled_splits(keys or scores, table)

    table = table.assign(**{name: ABSENT for name in ("speaker", "attack") if name not in table})
    if "family" not in table and is_asvspoof2019(table):
        table = with_attack_details(table)
    further = [name for name in table.columns if name not in _LEADING_COLUMNS]
    table = table[_LEADING_COLUMNS + further].reset_index(drop=True)
    return table if categorical else _as_text(table, table.select_dtypes("category"))


def _as_text(table: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    return table.astype(dict.fromkeys(columns, str))


def read_dev_scores(scores: Path, keys: Path | None, tested: pd.DataFrame) -> pd.DataFrame:
    """The scores that set a threshold for the `tested` ones, so they must be of other clips."""
    try:
        dev = read_keyed_scores(scores, keys)
    except InputError as error:
        raise InputError(str(error).replace(" keys=FILE", " dev_keys=FILE")) from error
    first = dev.iloc[0]
    named = [SPLITS[squeeze(first[column])] for column in _split_columns(dev)]
    ids, tested_ids = (
        table["utterance"].str.replace(_SUFFIX, "", regex=True) for table in (dev, tested)
    )
    why = "A threshold must come from dev clips, never from those that it is tested on."
    if (named or [_split_in(first["utterance"]) or ""])[0].endswith("eval"):
        raise InputError(f"{scores} holds scores of an eval split. {why}")
    if len(shared := ids[ids.isin(tested_ids)]):
        raise InputError(
            f"{scores} shares {len(shared):,} of its ids with the tested scores, such as "
            f"{shared.iloc[0]}. {why} If these are other clips, give them ids of their own."
        )
    return dev


def _split_columns(table: pd.DataFrame) -> list[str]:
    """Those that hold only words for splits, whatever they are called."""
    others = table.columns.drop([*_LEADING_COLUMNS, *NAME_COLUMNS], errors="ignore")
    return [
        name
        for name in others
        if squeeze(table[name].iloc[0]) in SPLITS
        and all(squeeze(each) in SPLITS for each in table[name].unique())
    ]


def _split_in(utterance: str) -> str | None:
    """The split that an id of ASVspoof names, with its track, or else one of its folders."""
    if match := _ASVSPOOF_ID.search(utterance):
        return f"{match[1][:-1].replace('_', ' ')}{_SPLIT_LETTERS[match[2]]}"
    folders = map(squeeze, re.split(r"[/\\]", utterance)[:-1])
    return next((SPLITS[name] for name in folders if name in SPLITS), None)


def _refuse_pooled_splits(path: Path, table: pd.DataFrame) -> None:
    for column in (columns := _split_columns(table)):
        splits = {SPLITS[squeeze(each)] for each in table[column].unique()}
        _refuse_several(path, f"the column {column} puts", splits)
    # A column overrules the ids, and so does cidet's own table: people split corpora anew.
    ids = np.asarray(table["utterance"])
    if not (columns or "test_simulator" in table) and _ASVSPOOF_ID.search(ids[0]):
        ends = filter(None, map(_ASVSPOOF_ID.search, (ids.min(), ids.max())))
        _refuse_several(path, "the ids put", {_SPLIT_LETTERS[match[2]] for match in ends})


def _refuse_several(path: Path, subject: str, splits: Iterable[str]) -> None:
    if len(names := sorted(splits)) > 1:
        raise InputError(
            f"{path}: {subject} the scored trials in several splits ({', '.join(names)}), which "
            "one EER must not pool. Keep the rows of one. If you have split them anew, give each "
            "row its split in a column named split."
        )


def _of_scored_split(path: Path, keys: pd.DataFrame, ids: pd.Series) -> pd.DataFrame:
    """Leave out the splits that have no score at all. A key of no known split stays."""
    if len(keys) <= len(ids):
        return keys
    if column := "split" if "split" in keys else next(iter(_split_columns(keys)), None):
        words = set(keys[column].unique()) - set(NO_VALUE)
        splits = keys[column].map({each: SPLITS.get(squeeze(each), each.lower()) for each in words})
    else:
        splits = keys["utterance"].map(_split_in)
    scored = splits[keys["utterance"].isin(ids)]
    is_other = splits.notna() & ~splits.isin(scored.unique())
    if scored.empty or scored.isna().any() or not is_other.any():
        return keys
    _refuse_several(path, f"the column {column} puts" if column else "the ids put", scored.unique())
    log.warning(
        "%s: only %s has scores, so the %s keys of %s are left out.",
        *(path, scored.iloc[0], f"{is_other.sum():,}", " and ".join(splits[is_other].unique())),
    )
    return keys[~is_other]


def _in_terms_of(keys: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """Where no id matches as it stands, match 0.wav, 0 and clips/0.wav, if that is unambiguous."""
    ids, key_ids = np.asarray(scores["utterance"]), np.asarray(keys["utterance"])
    if ids[0] in key_ids or not set(key_ids).isdisjoint(ids):  # The first id nearly always tells.
        return scores
    key_stems, stems = (
        table["utterance"].str.replace(_FOLDERS_AND_SUFFIX, "", regex=True)
        for table in (keys, scores)
    )
    if not (key_stems.is_unique and stems.is_unique):
        return scores
    matched = stems.map(keys["utterance"].set_axis(key_stems))
    return scores.assign(utterance=matched.fillna(scores["utterance"]))


def _with_keys(
    scores_path: Path, scores: pd.DataFrame, keys_path: Path, phase: str
) -> pd.DataFrame:
    keys = read_text_table(keys_path, ["utterance", "label"], _KEY_LAYOUTS, categorical=True)
    scores = _in_terms_of(keys, scores)
    if "phase" in keys and keys["utterance"].iloc[0].startswith(("LA_E_", "DF_E_")):
        kept = keep_phase(keys_path, keys, phase)
        scores = scores[~scores["utterance"].isin(keys["utterance"].drop(kept.index))]
        keys = asvspoof2021.described_keys(kept)
    else:
        keys = _of_scored_split(keys_path, keys, scores["utterance"])
    if "codec_quality" in keys:
        keys = asvspoof5.with_uncoded_named(keys)
    return _join(scores_path, scores, keys_path, with_spoof_attacks_only(keys_path, keys))


def _join(
    scores_path: Path, scores: pd.DataFrame, keys_path: Path, keys: pd.DataFrame
) -> pd.DataFrame:
    """Give each score its key's columns. The two files must list exactly the same trials."""
    ids = scores["utterance"]
    if not np.array_equal(keys["utterance"], ids):
        key_rows = rows_among(keys["utterance"], ids)
        if len(keys) != len(scores) or (key_rows < 0).any():
            unscored = keys["utterance"][~keys["utterance"].isin(ids)]
            faults = [
                (scores_path, ids[key_rows < 0], f"a score has no key in {keys_path}"),
                (keys_path, unscored, f"a key has no score in {scores_path}"),
            ]
            raise InputError("\n".join(describe_rows(*fault) for fault in faults if len(fault[1])))
        keys = keys.drop(columns="utterance").iloc[key_rows]

    keys = keys.set_axis(scores.index)
    in_both = [name for name in ("label", "attack") if name in scores and name in keys]
    scores, keys = _as_text(scores, in_both), _as_text(keys, in_both)
    for name in in_both:
        keys[name] = keys[name].where(keys[name] != ABSENT, scores[name])
        differs = (scores[name] != keys[name]) & (scores[name] != ABSENT)
        refuse_rows(scores_path, ids[differs], f"the {name} differs from that in {keys_path}")
    return scores.assign(
        **{name: keys[name] for name in keys if name not in ("utterance", "score")}
    )
