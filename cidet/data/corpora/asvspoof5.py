"""ASVspoof 5, track 1. Its attack names are not those of 2019, so their families are unknown."""

from pathlib import Path

import pandas as pd

from cidet.data.audio_files import undoubled
from cidet.data.corpora.official import (
    clip_folders,
    download_hint,
    official_manifest,
    root_folder,
    subset_notice,
)
from cidet.data.manifest import Manifest, MissingSplitError
from cidet.errors import InputError
from cidet.io.columns import masked
from cidet.io.spreadsheets import ABSENT
from cidet.io.text_table import read_text_table

KEY_LAYOUT = (
    *("speaker", "utterance", "gender", "codec", "codec_quality"),
    *("-", "adaptation", "attack", "label", "-"),
)
EVAL_FOLDER = "flac_E_eval"

# Split: (protocol, audio folder, (bona fide, spoof)).
_SPLITS = {
    "train": ("ASVspoof5.train.tsv", "flac_T", (18797, 163560)),
    "dev": ("ASVspoof5.dev.track_1.tsv", "flac_D", (31334, 109616)),
    "eval": ("ASVspoof5.eval.track_1.tsv", EVAL_FOLDER, (138688, 542086)),
}


def read_asvspoof5(split: str, root: Path | None) -> Manifest:
    root = root_folder("asvspoof5", root, "the ASVspoof5.*.tsv protocols and the flac_* folders")
    name, audio_folder, counts = _SPLITS[split]
    protocol = _find_protocols(root) / name
    folders = clip_folders([root / audio_folder, root / audio_folder.replace("flac", "wav")], [""])
    if not (protocol.exists() and folders):
        needed = root / audio_folder if protocol.exists() else protocol
        raise MissingSplitError(f"{needed} does not exist. The {split} split needs it.")
    rows = with_uncoded_named(read_text_table(protocol, ["utterance", "label"], [KEY_LAYOUT]))
    subset = subset_notice(f"{split} split", "ASVspoof 5", rows["label"], counts)
    return official_manifest("asvspoof5", split, protocol, rows, folders, subset)


def with_uncoded_named(rows: pd.DataFrame) -> pd.DataFrame:
    """Beside coded trials, `-` is a condition of its own and not a missing value."""
    if "codec" not in rows or (uncoded := rows["codec"].isin([ABSENT])).all():
        return rows
    return rows.assign(codec=masked(rows["codec"], uncoded, "none"))


def _find_protocols(root: Path) -> Path:
    for folder in (root, undoubled(root / "ASVspoof5_protocols")):
        if any((folder / name).is_file() for name, _, _ in _SPLITS.values()):
            return folder
    raise InputError(
        f"dataset.root {root} holds no ASVspoof 5 protocol, such as ASVspoof5.train.tsv. "
        + download_hint("asvspoof5")
    )
