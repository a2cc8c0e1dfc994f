"""ASVspoof 2019, Logical Access, in its official layout."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from cidet.data.audio_files import undoubled
from cidet.data.corpora.official import (
    clip_folders,
    download_hint,
    official_manifest,
    read_asv_scores,
    root_folder,
    subset_notice,
)
from cidet.data.manifest import (
    Manifest,
    MissingSplitError,
    require_both_classes,
    require_known_attacks,
)
from cidet.errors import InputError, first_few
from cidet.io.spreadsheets import ABSENT
from cidet.io.text_table import read_text_table

PROTOCOL_COLUMNS = ("speaker", "utterance", "-", "attack", "label")

# Attack: (family, method of waveform generation).
ATTACKS = {
    "A01": ("tts", "neural waveform"),
    "A02": ("tts", "vocoder"),
    "A03": ("tts", "vocoder"),
    "A04": ("tts", "waveform concatenation"),
    "A05": ("vc", "vocoder"),
    "A06": ("vc", "spectral filtering"),
    "A07": ("tts", "vocoder and GAN"),
    "A08": ("tts", "neural waveform"),
    "A09": ("tts", "vocoder"),
    "A10": ("tts", "neural waveform"),
    "A11": ("tts", "Griffin-Lim"),
    "A12": ("tts", "neural waveform"),
    "A13": ("tts_vc", "waveform concatenation and filtering"),
    "A14": ("tts_vc", "vocoder"),
    "A15": ("tts_vc", "neural waveform"),
    "A16": ("tts", "waveform concatenation"),
    "A17": ("vc", "waveform filtering"),
    "A18": ("vc", "vocoder"),
    "A19": ("vc", "spectral filtering"),
}

_PROTOCOL_FOLDER = "ASVspoof2019_LA_cm_protocols"
# Split: (bona fide, spoof).
_OFFICIAL_COUNTS = {"train": (2580, 22800), "dev": (2548, 22296), "eval": (7355, 63882)}


def read_asvspoof2019(split: str, root: Path | None) -> Manifest:
    folder = _find_la_folder(root)
    kind = "trn" if split == "train" else "trl"
    protocol = undoubled(folder / _PROTOCOL_FOLDER) / f"ASVspoof2019.LA.cm.{split}.{kind}.txt"
    if not protocol.exists():
        raise MissingSplitError(f"{protocol} does not exist.")
    rows = read_text_table(
        protocol, ["speaker", "utterance", "attack", "label"], [PROTOCOL_COLUMNS]
    )
    require_known_attacks(protocol, rows := with_attack_details(rows))
    require_both_classes(protocol, rows["label"])
    if not (folders := clip_folders([home := folder / f"ASVspoof2019_LA_{split}"])):
        raise MissingSplitError(
            f"{home / 'flac'} does not exist. It should hold the {split} clips."
        )
    counts = _OFFICIAL_COUNTS[split]
    subset = subset_notice(f"{split} split", "ASVspoof 2019 LA", rows["label"], counts)
    manifest = official_manifest("asvspoof2019", split, protocol, rows, folders, subset)
    asv_folder = undoubled(folder / "ASVspoof2019_LA_asv_scores")
    asv_scores = asv_folder / f"ASVspoof2019.LA.asv.{split}.gi.trl.scores.txt"
    reader = partial(read_asv_scores, asv_scores) if asv_scores.is_file() else None
    return replace(manifest, asv_reader=reader, asv_source=asv_scores)


def with_attack_details(
    trials: pd.DataFrame, known: Mapping[str, tuple[str, str]] = ATTACKS
) -> pd.DataFrame:
    """Add the `family` and `method` of each trial's attack, or `-` where it is not `known`."""
    codes, attacks = trials["attack"].factorize()
    rows = [known.get(attack, (ABSENT, ABSENT)) for attack in attacks]
    details = pd.DataFrame(rows, columns=["family", "method"], dtype=trials["attack"].dtype.name)
    return trials.assign(**details.take(codes).set_axis(trials.index))


def is_asvspoof2019(trials: pd.DataFrame) -> bool:
    """Whether `ATTACKS` describes these trials. Ids decide, as ASVspoof 5 reuses attack names."""
    attacks, ids = set(trials["attack"].unique()) - {ABSENT}, np.asarray(trials["utterance"])
    return (
        bool(attacks)
        and attacks <= set(ATTACKS)
        and all(name.startswith(("LA_T_", "LA_D_", "LA_E_")) for name in ids)
    )


def _find_la_folder(root: Path | None) -> Path:
    root = root_folder("asvspoof2019", root, "LA/")
    for place in ("", "LA/", "LA/LA/", "*/", "*/LA/", "*/LA/LA/"):  # Kaggle's copy is in LA/LA.
        folders = sorted(each.parent for each in root.glob(place + _PROTOCOL_FOLDER))
        if len(folders) > 1:
            raise InputError(f"{root} holds several copies. Name one: {first_few(folders, 5)}.")
        if folders:
            return folders[0]
    raise InputError(
        f"dataset.root {root} does not hold ASVspoof 2019 LA: "
        f"neither it nor {root / 'LA'} contains {_PROTOCOL_FOLDER}/. "
        + download_hint("asvspoof2019")
    )
