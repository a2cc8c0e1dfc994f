"""The list of trials that every corpus becomes."""

import logging
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from cidet.data.fingerprints import content_digest
from cidet.errors import InputError
from cidet.io.columns import masked, refuse_rows, squeeze
from cidet.io.files import short_digest
from cidet.io.spreadsheets import ABSENT
from cidet.settings import Count, checked_under

log = logging.getLogger(__name__)


TRIAL_COLUMNS = ["utterance", "speaker", "attack", "family", "method", "label", "path"]
FAMILIES = ("tts", "vc", "tts_vc")

_PUBLISHED_ID = re.compile(r"((LA|DF)_)?[TDE]_\d+|\d+\.wav")
_FAMILY_SPELLINGS = {squeeze(family): family for family in FAMILIES} | dict.fromkeys(
    ["both", "tts&vc", "tts+vc"], "tts_vc"
)


@dataclass(frozen=True, eq=False)
class Manifest:
    """One split of one corpus.

    `trials` has `TRIAL_COLUMNS`, all text, then any further columns of the corpus, of which
    `conditions` are worth a breakdown. `source` is the protocol file, or the folder where there
    is none, and `notice` a caution to show with any result.
    """

    corpus: str
    split: str
    trials: pd.DataFrame
    source: Path
    notice: str | None = None
    conditions: tuple[str, ...] = ()
    asv_reader: Callable[[], pd.DataFrame] | None = None
    asv_source: Path | None = None  # the file or folder that it reads

    def asv_table(self) -> pd.DataFrame | None:
        """The corpus's speaker-verification scores for the t-DCF, read only when asked for."""
        return None if self.asv_reader is None else self.asv_reader()

    def digest(self) -> str:
        """A short hash of the trials' ids, labels and attacks, in their order."""
        return self._digest

    @cached_property
    def _digest(self) -> str:
        return short_digest(*map(self._joined, ("utterance", "label", "attack")))

    def digests(self) -> dict[str, str]:
        """A short hash of the audio's bytes, and of each column but the paths."""
        columns = self.trials.columns.drop("path")
        audio = content_digest(self.source, self.trials["path"].tolist())
        return {"audio": audio} | {f"column {c}": short_digest(self._joined(c)) for c in columns}

    @cached_property
    def has_own_audio(self) -> bool:
        """People also lay out their own recordings as a published corpus, under other ids."""
        ids = np.asarray(self.trials["utterance"])
        is_published = self.corpus != "custom" and all(map(_PUBLISHED_ID.fullmatch, ids))
        return not (is_published or self.corpus == "demo")

    def _joined(self, column: str) -> str:
        return "\0".join(np.asarray(self.trials[column]))

    def with_families(self, families: Sequence[str] | None) -> "Manifest":
        """Keep every bona fide trial and the spoofs of these families; None keeps all."""
        return replace(self, trials=keep_families(self.source, self.trials, families))


class MissingSplitError(InputError):
    """The corpus is there, but without this split."""


def keep_families(path: Path, trials: pd.DataFrame, families: Sequence[str] | None) -> pd.DataFrame:
    if families is None:
        return trials
    if "family" not in trials or trials["family"].isin([ABSENT]).all():
        raise InputError(
            f"{path} does not say which family each attack belongs to. "
            "Set train_families and test_families to null."
        )
    is_list = isinstance(families, Collection) and not isinstance(families, str)
    wanted = [_parse_family(str(family)) for family in (families if is_list else [families])]
    spoofs = trials["family"].isin(wanted)
    if not spoofs.any():
        present = sorted(set(trials["family"].unique()) - {ABSENT})
        raise InputError(
            f"{path}: no spoof is in the families [{', '.join(wanted)}]. "
            f"It has {', '.join(present)}."
        )
    bonafide = trials["label"].isin(["bonafide"])
    if n_unknown := (trials["family"].isin([ABSENT]) & ~bonafide).sum():
        log.warning(
            "%s: the family filter leaves out %d spoofs of no known family.", path, n_unknown
        )
    return trials[spoofs | bonafide].reset_index(drop=True)


def standard_family(name: str) -> str:
    """One of `FAMILIES` under any of its spellings; other names stay as they are."""
    return _FAMILY_SPELLINGS.get(squeeze(name), name)


def _parse_family(name: str) -> str:
    if (family := standard_family(name)) in FAMILIES:
        return family
    raise InputError(f"Unknown attack family '{name}'. Choose from {', '.join(FAMILIES)}.")


def require_both_classes(path: Path | str, labels: pd.Series) -> None:
    if labels.nunique() < 2:
        raise InputError(
            f"{path} has only one class: all {len(labels):,} trials are {labels.iloc[0]}. "
            "Both bonafide and spoof trials are needed."
        )


def require_known_attacks(path: Path, trials: pd.DataFrame) -> None:
    """For corpora in which every spoof, and nothing else, has an attack and a family."""
    spoof = trials["label"] == "spoof"
    ids, attacked = trials["utterance"], ~trials["attack"].isin([ABSENT, ""])
    refuse_rows(path, ids[attacked & ~spoof], "a bona fide trial names an attack")
    refuse_rows(path, ids[~attacked & spoof], "a spoof trial names no attack")
    unknown = spoof & ~trials["family"].isin(FAMILIES)
    refuse_rows(path, trials["attack"][unknown], "the attack is of no known family")


def with_spoof_attacks_only(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    """Replace whatever stands for "no attack" (A00, bonafide, a blank) with `-`."""
    if "attack" not in table:
        return table
    named = table["label"].isin(["spoof"]) & ~table["attack"].isin([""])
    attacks = set(table["attack"][named].unique()) - {ABSENT}
    contradictory = ~named & table["attack"].isin(attacks)
    refuse_rows(path, table["utterance"][contradictory], "a bona fide trial names an attack")
    return table.assign(attack=masked(table["attack"], ~named, ABSENT))


def validated_trials(path: Path, trials: pd.DataFrame) -> pd.DataFrame:
    """Check trials that are indexed by their line in `path`, and put them in standard form."""
    require_both_classes(path, trials["label"])
    trials = with_spoof_attacks_only(path, trials)
    spoof = trials["label"].isin(["spoof"])
    details = {
        name: trials[name].where(spoof, ABSENT) for name in ("family", "method") if name in trials
    }
    unknown = {name: ABSENT for name in TRIAL_COLUMNS if name not in trials}
    further = [name for name in trials.columns if name not in TRIAL_COLUMNS]
    return trials.assign(**details, **unknown)[TRIAL_COLUMNS + further].reset_index(drop=True)


def joined_notices(*notices: str | None) -> str | None:
    return " ".join(filter(None, notices)) or None


def known_conditions(trials: pd.DataFrame) -> tuple[str, ...]:
    """Those of `codec` and `vocoder` that the trials have values for."""
    present = (name for name in ("codec", "vocoder") if name in trials)
    return tuple(name for name in present if not trials[name].isin([ABSENT]).all())


@checked_under("sample")
def sampled(manifest: Manifest, bonafide: Count, per_attack: Count, seed: int) -> Manifest:
    """At most that many bona fide trials and that many of each attack, in the same order."""
    trials = manifest.trials
    shuffled = trials.iloc[np.random.default_rng(seed).permutation(len(trials))]
    limits = np.where(shuffled["label"] == "bonafide", bonafide, per_attack)
    kept = shuffled[shuffled.groupby(["label", "attack"]).cumcount() < limits].sort_index()
    if len(kept) == len(trials):
        return manifest
    notice = (
        f"These are a random sample of {len(kept):,} of {len(trials):,} {manifest.split} trials."
    )
    kept = kept.reset_index(drop=True)
    return replace(manifest, trials=kept, notice=joined_notices(manifest.notice, notice))
