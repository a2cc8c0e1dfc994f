"""Which clips go together in a batch, and reading them."""

import signal
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from cidet.data import Manifest, read_audio
from cidet.data.audio_check import check_changed_audio
from cidet.data.augment import Augmentation, Unchanged
from cidet.data.augment.forgery import UNFORGED, Forgery
from cidet.data.fingerprints import file_fingerprint
from cidet.data.silence import trim_silence
from cidet.errors import InputError
from cidet.runtime.array_cache import ArrayCache, content_key
from cidet.training.recipe import Hardware
from cidet.training.seeds import carrier_seed
from cidet.transforms import Chain
from cidet.transforms.channel.base import refuse_clips_as_noise

_Item = TypeVar("_Item")

# A scoring batch's padded size: one long clip makes its batch smaller, not larger.
_SCORING_BATCH_SAMPLES = 2**21
_SCORING_BATCH_CLIPS = 32
# In training, longer clips (16 s) are padded only beside others of up to twice their length.
_USUAL_CLIP_SAMPLES = 2**18


class Batch(NamedTuple):
    waveform: Tensor  # (batch, time), padded with zeros
    lengths: Tensor
    seeds: Tensor  # of the simulator's carriers
    is_bonafide: Tensor
    rows: Tensor  # in the manifest
    utterances: list[str]
    are_excerpts: bool
    forgeries: Tensor | None = None  # what the augmentation did to each clip, if it forges
    recurs: bool = False  # the detector will hear these very clips again
    heard: Tensor | None = None  # what the chain makes of them, where that is known already
    cache: ArrayCache | None = None  # for what the detector computes of clips that recur


class _Clip(NamedTuple):
    samples: np.ndarray
    row: int
    forgery: int = UNFORGED


class Draw(NamedTuple):
    """The rows of one batch. The defaults give the clips as they are scored."""

    rows: list[int]
    carrier_salt: int | None = None
    augmentation_seed: int | None = None


@dataclass(frozen=True, eq=False)
class Split:
    """A manifest whose clips are all known to decode."""

    manifest: Manifest
    lengths: np.ndarray  # before any trimming
    trims_silence: bool = False
    augmentation: Augmentation = field(default_factory=Unchanged)
    fingerprints: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    sample_rate: int = 16000
    cache: ArrayCache | None = None  # of decoded clips

    @classmethod
    def checked(cls, manifest: Manifest, chain: Chain | None = None) -> "Split":
        """Its clips are read at the chain's rate, and trimmed if the chain trims."""
        lengths, fingerprints = check_changed_audio(manifest)
        if chain is not None:
            refuse_clips_as_noise(chain, manifest)
        trims, rate = (chain.trim_silence, chain.sample_rate) if chain else (False, 16000)
        return cls(manifest, lengths, trims, Unchanged(), fingerprints, rate)

    def with_cache(self, cache: ArrayCache | None) -> "Split":
        return replace(self, cache=cache)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, draw: Draw) -> Batch:
        return self._padded(self._read(draw), draw)

    def groups(self, draw: Draw) -> list[Batch]:
        """The clips of one draw, with unusually long ones set apart so that they pad no others."""
        groups = defaultdict(list)
        for clip in self._read(draw):
            groups[((len(clip.samples) - 1) // _USUAL_CLIP_SAMPLES).bit_length()].append(clip)
        return [self._padded(groups[doublings], draw) for doublings in sorted(groups)]

    def augments(self, draw: Draw) -> bool:
        return draw.augmentation_seed is not None and not isinstance(self.augmentation, Unchanged)

    def _read(self, draw: Draw) -> list[_Clip]:
        trials = self.manifest.trials.iloc[draw.rows]
        clips = cached_audio(trials["path"].tolist(), self.sample_rate, self.cache)
        if self.trims_silence:
            clips = [trim_silence(clip, self.sample_rate) for clip in clips]
        if self.augments(draw):
            rng = np.random.default_rng(draw.augmentation_seed)
            if isinstance(self.augmentation, Forgery):
                clips, kinds = self.augmentation(clips, list(trials["label"] == "bonafide"), rng)
                return list(map(_Clip, clips, draw.rows, kinds))
            clips = self.augmentation(clips, rng)
        return list(map(_Clip, clips, cycle(draw.rows)))

    def _padded(self, clips: list[_Clip], draw: Draw) -> Batch:
        samples, rows, kinds = zip(*clips, strict=True)
        trials, forgeries = self.manifest.trials.iloc[list(rows)], torch.tensor(kinds)
        forges = self.augments(draw) and isinstance(self.augmentation, Forgery)
        return Batch(
            pad_sequence([torch.from_numpy(clip) for clip in samples], batch_first=True),
            torch.tensor([len(clip) for clip in samples]),
            torch.tensor([carrier_seed(name, draw.carrier_salt) for name in trials["utterance"]]),
            torch.tensor((trials["label"] == "bonafide").tolist()) & (forgeries == UNFORGED),
            torch.tensor(rows),
            trials["utterance"].tolist(),
            self.trims_silence or forges,
            forgeries if forges else None,
        )

    def scoring_draws(self) -> list[Draw]:
        """Every clip once, beside others of similar length."""
        groups = similar_lengths(self.lengths, _SCORING_BATCH_CLIPS, _SCORING_BATCH_SAMPLES)
        return [Draw(rows) for rows in groups]

    def score_table(self, scores: np.ndarray) -> pd.DataFrame:
        trials = self.manifest.trials
        if len(bad_paths := trials["path"][~np.isfinite(scores)]):
            raise InputError(
                f"The detector's score is not finite for {len(bad_paths):,} of {len(trials):,} "
                f"{self.manifest.split} clips, such as {bad_paths.iloc[0]}."
            )
        table = trials.drop(columns="path")
        table.insert(table.columns.get_loc("label") + 1, "score", scores)
        return table.assign(corpus=self.manifest.corpus, split=self.manifest.split)


def cached_audio(
    paths: Sequence[str], sample_rate: int, cache: ArrayCache | None
) -> list[np.ndarray]:
    """`read_audio` of each file."""
    if cache is None:
        return [read_audio(path, sample_rate) for path in paths]
    keys = [content_key(f"{file_fingerprint(p)}{Path(p).suffix} at {sample_rate}") for p in paths]
    found = {key: clip for key in keys if (clip := cache.get(key)) is not None}
    new = {
        k: read_audio(p, sample_rate) for k, p in zip(keys, paths, strict=True) if k not in found
    }
    cache.put(new)
    return [found[key] if key in found else new[key] for key in keys]


def similar_lengths(lengths: np.ndarray, max_clips: int, max_samples: int) -> Iterator[list[int]]:
    """Groups of indices, longest clips first. `max_samples` counts the padding too."""
    order, start = np.argsort(-lengths, kind="stable").tolist(), 0
    while start < len(order):
        count = int(np.clip(max_samples // lengths[order[start]], 1, max_clips))
        yield order[start : start + count]
        start += count


@dataclass(frozen=True, eq=False)
class _Reading(Dataset[_Item]):
    read: Callable[[Draw], _Item]

    def __getitem__(self, draw: Draw) -> _Item:
        return self.read(draw)


def loader(
    read: Callable[[Draw], _Item], draws: Sequence[Draw], hardware: Hardware
) -> DataLoader[_Item]:
    return DataLoader(
        _Reading(read),
        batch_size=None,
        collate_fn=_as_it_is,
        sampler=draws,
        num_workers=hardware.worker_count,
        worker_init_fn=_ignore_slurm_warning,
        pin_memory=hardware.uses_cuda,
    )


def _as_it_is(item: _Item) -> _Item:
    return item


def _ignore_slurm_warning(_: int) -> None:
    """A worker inherits submitit's handler, and would requeue the job a second time."""
    if hasattr(signal, "SIGUSR2"):
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
