"""What the readers of the published corpora share, the organisers' ASV scores included."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from cidet.data.audio_files import undoubled
from cidet.data.manifest import (
    Manifest,
    MissingSplitError,
    joined_notices,
    known_conditions,
    validated_trials,
)
from cidet.errors import InputError
from cidet.io.columns import ASV_KEYS, nfc_form, parse_words, refuse_rows
from cidet.io.spreadsheets import ABSENT
from cidet.io.text_table import read_text_table
from cidet.settings import check_choice

_CONVERTED_SUFFIXES = (".wav", ".WAV", ".flac", ".FLAC")
PHASES = ("eval", "progress", "hidden")
_SPELLINGS = {phase: phase for phase in PHASES} | {"hiddentrack": "hidden"}


ASV_2021_SYSTEM = "ASVTorch_Kaldi"

_ASV_COLUMNS = ["source", "key", "score"]
_2021_SCORE_COLUMNS = ["speaker", "trial", "score"]
_2021_KEY_COLUMNS = ["-", "trial", "-", "-", "source", "key", "-", "phase"]


def root_folder(corpus: str, root: Path | None, content: str) -> Path:
    """`dataset.root` as an absolute path. `content` tells the user what it should hold."""
    if root is None:
        raise InputError(f"{corpus} needs dataset.root=DIR, the folder that holds {content}.")
    root = Path(root).expanduser().absolute()
    if not root.is_dir():
        raise InputError(
            f"dataset.root {root} is not a folder. Name the one that holds {content}. "
            + download_hint(corpus)
        )
    return undoubled(root)


def download_hint(corpus: str) -> str:
    return f"To fetch and unpack the corpus: cidet data download dataset={corpus} dataset.root=DIR"


def require_eval_split(corpus: str, split: str) -> None:
    if split != "eval":
        raise MissingSplitError(
            f"{corpus} is for evaluation only, so it has no {split} split. Train on another "
            f"corpus, such as asvspoof2019, then run: cidet evaluate checkpoint=FILE "
            f"dataset={corpus} dataset.root=DIR"
        )


def clip_folders(homes: Iterable[Path], inner: Sequence[str] = ("flac", "wav", "")) -> list[Path]:
    """Where people keep the clips of these official folders, of those places that exist."""
    tops = dict.fromkeys(top for home in homes for top in (home, home / home.name))
    # A folder that should hold flac/ counts itself only if clips lie loose in it.
    return [
        top / name
        for top in tops
        for name in inner
        if (top / name).is_dir()
        and (
            name
            or name == inner[0]
            or any(each.suffix in _CONVERTED_SUFFIXES for each in top.iterdir())
        )
    ]


def official_manifest(
    corpus: str,
    split: str,
    protocol: Path,
    rows: pd.DataFrame,
    folders: Sequence[Path],
    notice: str | None,
    suffix: str = ".flac",
) -> Manifest:
    """Each clip's `path` is its official file, or else a conversion. The notice counts those."""
    names = (rows["utterance"] + suffix).tolist()
    found: dict[str, str] = {}
    listings = {folder: os.listdir(folder) for folder in folders}  # noqa: PTH208 (Paths are slow)
    if not set(listings[folders[0]]).issuperset(names):
        for folder, listing in reversed(listings.items()):
            found |= {nfc_form(name): f"{folder}{os.sep}{name}" for name in listing}
    default, converted = f"{folders[0]}{os.sep}", []
    for name in (name for name in names if name not in found) if found else ():
        stem = re.sub(r"\.(flac|wav)$", "", name)
        others = (base + ending for base in (stem, name) for ending in _CONVERTED_SUFFIXES)
        if other := next((each for each in others if each in found), None):
            found[name] = found[other]
            converted.append(other)
    if converted:
        notice = joined_notices(
            notice,
            f"{len(converted):,} of the {len(names):,} clips are converted files, such as "
            f"{converted[0]}. Figures match published ones only if the conversion kept the "
            "samples.",
        )
    rows = rows.assign(path=[found.get(name) or default + name for name in names])
    trials = validated_trials(protocol, rows)
    return Manifest(corpus, split, trials, protocol, notice, known_conditions(trials))


def subset_notice(
    part: str, title: str, labels: pd.Series, official: tuple[int, int]
) -> str | None:
    """A caution unless the counts of (bona fide, spoof) are the official ones."""
    n_bonafide = int(labels.isin(["bonafide"]).sum())
    n_spoof = len(labels) - n_bonafide
    if (n_bonafide, n_spoof) == official:
        return None
    return (
        f"This {part} is a subset of {title}: {n_bonafide:,} bona fide and "
        f"{n_spoof:,} spoof trials, where the official one has {official[0]:,} and "
        f"{official[1]:,}. Its figures are not comparable with published results."
    )


def keep_phase(path: Path, rows: pd.DataFrame, phase: str) -> pd.DataFrame:
    check_choice("phase", phase, PHASES)
    phases = parse_words(path, rows["phase"], _SPELLINGS)
    kept = phases.isin([phase])
    if not kept.any():
        raise InputError(
            f"{path} has no trials of the {phase} phase, only of {' and '.join(phases.unique())}."
        )
    return rows[kept].assign(phase=phase)


def read_asv_scores(path: Path, phase: str = "eval") -> pd.DataFrame:
    """Speaker-verification scores, with columns `source`, `key` and `score`.

    2021's ASV/ASVTorch_Kaldi/score.txt is joined to the keys above it, and cut to `phase`.
    """
    if path.absolute().parent.name == ASV_2021_SYSTEM:
        table = _read_2021(path.absolute(), phase)
    else:
        table = read_text_table(path, _ASV_COLUMNS, [_ASV_COLUMNS])
    if missing := sorted(set(ASV_KEYS) - set(table["key"].unique())):
        raise InputError(f"{path} has no {' or '.join(missing)} trials, which the t-DCF needs.")
    return table[_ASV_COLUMNS].reset_index(drop=True)


def _read_2021(path: Path, phase: str) -> pd.DataFrame:
    """The official scorer pairs the two files line by line; here the trials must agree too."""
    keys_path = path.parents[1] / "trial_metadata.txt"
    keys = read_text_table(keys_path, ["trial", "source", "key", "phase"], [_2021_KEY_COLUMNS])
    scores = read_text_table(path, _2021_SCORE_COLUMNS, [_2021_SCORE_COLUMNS])
    if len(scores) != len(keys):
        raise InputError(f"{path} has {len(scores):,} trials, but {keys_path} has {len(keys):,}.")
    expected = keys["trial"].to_numpy()
    differs = (scores["trial"].to_numpy() != expected) & (expected != ABSENT)
    refuse_rows(path, scores["trial"][differs], f"the trial is not the next one in {keys_path}")
    return keep_phase(keys_path, keys.assign(score=scores["score"].to_numpy()), phase)
