"""Passing clips through the chain ahead of the detector: many in one call, and each only once."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from cidet.errors import InputError
from cidet.extensions.code import code_digests
from cidet.runs.inputs import chain_inputs
from cidet.runtime.array_cache import ArrayCache, content_key
from cidet.training.batches import Batch, Draw, Split, loader, similar_lengths
from cidet.training.checkpoint import weights_digest
from cidet.training.pipeline import Pipeline
from cidet.training.recipe import Hardware
from cidet.transforms import Chain
from cidet.transforms.clean import Clean

# A GPU takes hardly longer for this many clips than for a few.
_CLIPS_PER_CALL, _SAMPLES_PER_CALL = 64, 2**22
_PROBE_S = (0.61, 1.0)
_GPU_TOLERANCE = 1e-4  # its libraries choose their order of summing by the batch's shape


class _Pending(NamedTuple):
    batch: Batch  # whose `heard` holds the clips that were in the cache, if any
    unheard: dict[int, str | None]  # the other rows, with the keys under which to keep them


class Simulation:
    """The chain as it is now. Its clips come out exactly as `Pipeline.hear` would give them.

    A chain that learns, costs nothing or fails the probe is left to `Pipeline.hear`.
    """

    def __init__(self, pipeline: Pipeline, device: torch.device, cache: ArrayCache | None) -> None:
        self._pipeline, self._device, self._cache = pipeline, device, cache
        chain = pipeline.chain
        self.is_clean = all(type(stage) is Clean for stage in chain.stages.values())
        learns = any(each.requires_grad for each in chain.parameters())
        self.key = None if self.is_clean or learns else _chain_key(chain, device)

    def __call__(self, batch: Batch) -> Batch:
        """On the device, and ready for `Pipeline.hear`."""
        return self.completed([_looked_up(batch, self.key, self._cache)])[0]

    @torch.no_grad()
    def completed(self, pending: Sequence[_Pending]) -> list[Batch]:
        batches, clips = [], []
        for on_host, unheard in pending:
            batch = self._pipeline.placed(on_host, self._device)
            if unheard and batch.heard is None:
                batch = batch._replace(heard=torch.zeros_like(batch.waveform))
            batches.append(batch)
            lengths, seeds = on_host.lengths.tolist(), on_host.seeds.tolist()
            clips += [(batch, row, lengths[row], seeds[row], key) for row, key in unheard.items()]
        all_lengths = np.array([length for _, _, length, _, _ in clips])
        for group in similar_lengths(all_lengths, _CLIPS_PER_CALL, _SAMPLES_PER_CALL):
            self._simulate([clips[index] for index in group])
        return [each._replace(cache=self._cache) if each.recurs else each for each in batches]

    def _simulate(self, clips: list[tuple[Batch, int, int, int, str | None]]) -> None:
        batches, rows, lengths, seeds, keys = zip(*clips, strict=True)
        places = list(zip(batches, rows, lengths, strict=True))
        waveform = pad_sequence([b.waveform[row, :n] for b, row, n in places], batch_first=True)
        heard = self._pipeline.chain.pass_stages(
            waveform, torch.tensor(lengths), torch.tensor(seeds)
        )
        for (batch, row, length), clip in zip(places, heard, strict=True):
            batch.heard[row, :length] = clip[:length]
        if self._cache is not None and any(keys):
            kept = zip(keys, heard.cpu().numpy(), lengths, strict=True)
            self._cache.put({key: clip[:length] for key, clip, length in kept if key})


@dataclass(frozen=True, eq=False)
class TrainingBatches:
    """A loader for Lightning. Each item is one draw, in the groups of `Split.groups`."""

    pipeline: Pipeline
    split: Split
    draws: Sequence[Draw]
    hardware: Hardware
    sets_long_clips_apart: bool = True

    def __len__(self) -> int:
        return len(self.draws)

    def __iter__(self) -> Iterator[list[Batch]]:
        # Only now, as the chain has reached its device and mode, and callbacks have had their say.
        simulation = Simulation(self.pipeline, self.hardware.device, self.hardware.cache)
        read = partial(
            _read,
            self.split.with_cache(self.hardware.cache),
            self.sets_long_clips_apart,
            simulation.key,
            simulation.is_clean,
        )
        for bundle in _bundles(loader(read, self.draws, self.hardware)):
            batches = iter(simulation.completed([each for groups in bundle for each in groups]))
            yield from ([next(batches) for _ in groups] for groups in bundle)


class ScoringBatches:
    """A loader for Lightning, with one batch for each draw."""

    def __init__(
        self, pipeline: Pipeline, split: Split, draws: Sequence[Draw], hardware: Hardware
    ) -> None:
        self._groups = TrainingBatches(pipeline, split, draws, hardware, False)

    def __len__(self) -> int:
        return len(self._groups)

    def __iter__(self) -> Iterator[Batch]:
        return (batch for (batch,) in self._groups)


def heard_singly(
    pipeline: Pipeline, split: Split, rows: Sequence[int], hardware: Hardware
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A few clips as they are scored, each before the chain and after it."""
    draws, in_process = [Draw([row]) for row in rows], replace(hardware, loader_workers=0)
    for batch in ScoringBatches(pipeline.to(hardware.device), split, draws, in_process):
        with torch.no_grad():
            clips = pipeline.hear(batch)
        yield clips.original[0].cpu().numpy(), clips.waveform[0].cpu().numpy()


def _read(
    split: Split, in_groups: bool, chain_key: str | None, is_clean: bool, draw: Draw
) -> list[_Pending]:
    """What a loader's worker does."""
    recurs = not split.augments(draw) and (is_clean or draw.carrier_salt is None)
    batches = split.groups(draw) if in_groups else [split[draw]]
    return [_looked_up(each._replace(recurs=recurs), chain_key, split.cache) for each in batches]


def _looked_up(batch: Batch, chain_key: str | None, cache: ArrayCache | None) -> _Pending:
    if chain_key is None:
        return _Pending(batch, {})
    if cache is None or not batch.recurs:
        return _Pending(batch, dict.fromkeys(range(len(batch.waveform))))
    heard, unheard = torch.zeros_like(batch.waveform), dict[int, str | None]()
    clips = zip(batch.waveform.numpy(), batch.lengths.tolist(), batch.seeds.tolist(), strict=True)
    for row, (clip, length, seed) in enumerate(clips):
        key = content_key(chain_key, str(seed), clip[:length])
        if (found := cache.get(key)) is None:
            unheard[row] = key
        else:
            heard[row, :length] = torch.from_numpy(found)
    return _Pending(batch._replace(heard=heard), unheard)


def _bundles(draws: Iterable[list[_Pending]]) -> Iterator[list[list[_Pending]]]:
    """Successive draws, until they fill one call of the chain or one of them needs none."""
    bundle, clips, samples = [], 0, 0
    for groups in draws:
        bundle.append(groups)
        clips += (unheard := sum(len(each.unheard) for each in groups))
        samples += sum(each.batch.waveform.numel() for each in groups)
        if not unheard or clips >= _CLIPS_PER_CALL or samples >= _SAMPLES_PER_CALL:
            yield bundle
            bundle, clips, samples = [], 0, 0
    if bundle:
        yield bundle


def _chain_key(chain: Chain, device: torch.device) -> str | None:
    """All that its output follows from. The probe's sound stands for the hardware, and for
    whatever else settings and code do not show."""
    if (sound := _probe(chain, device)) is None:
        return None
    settings = chain.settings | {"trim_silence": None}  # clips come trimmed
    has_modes = any(code_digests(settings).values())  # only a user's stage can ask for its mode
    about = [settings, chain_inputs(settings), chain.training and has_modes]
    weights = weights_digest({name: each.detach() for name, each in chain.named_parameters()})
    return content_key(json.dumps(about, sort_keys=True, default=repr), weights, sound)


@torch.no_grad()
def _probe(chain: Chain, device: torch.device) -> np.ndarray | None:
    """What the chain makes of some noise, if that is the same alone and beside a longer clip.

    Otherwise a score would depend on the batch in which its clip first met the cache.
    """
    short, long = (round(seconds * chain.sample_rate) for seconds in _PROBE_S)
    noise = np.random.default_rng(0).normal(0, [[0.1], [0.03]], (2, long)).astype(np.float32)
    noise[1, short:] = 0
    clips = torch.from_numpy(noise).to(device)
    lengths, seeds = torch.tensor([long, short]), torch.tensor([1, 2])
    with suppress(InputError):  # It may want speech.
        together = chain.pass_stages(clips, lengths, seeds).cpu()
        alone = chain.pass_stages(clips[1:, :short], lengths[1:], seeds[1:]).cpu()
        padded = torch.nn.functional.pad(alone[0], (0, long - short))
        tolerance = 0 if device.type == "cpu" else _GPU_TOLERANCE
        if together.dtype == clips.dtype and torch.allclose(together[1], padded, 0, tolerance):
            return together.numpy()
    return None
