"""Drawing a study's stimuli from a corpus: half targets, and the rest evenly over the attacks."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cidet.data import Manifest
from cidet.errors import InputError
from cidet.settings import check_number
from cidet.spreadsheets import ABSENT

DEFAULT_POOL_SIZE = 660

Clip = dict[str, Any]  # a row of the manifest


@dataclass(frozen=True)
class Stimulus:
    """One clip, or a real clip and the one to compare with it."""

    truth: int
    clips: tuple[Clip, ...]

    @property
    def name(self) -> str:
        return "+".join(clip["utterance"] for clip in self.clips)

    @property
    def attack(self) -> str:
        return self.clips[-1]["attack"]

    @property
    def family(self) -> str:
        return self.clips[-1]["family"]


Couples = Iterator[tuple[Stimulus, Stimulus]]  # a target and a non-target at a time


def draw_pool(
    manifest: Manifest, as_pairs: bool, size: int | None, attacks: Sequence[str] | None, seed: int
) -> list[Stimulus]:
    """The stimuli in random order. No clip is used twice, and the corpus's order plays no part."""
    check_number("seed", seed, at_least=0, whole=True)
    if size is not None:
        check_number("pool_size", size, at_least=2, whole=True)
        if size % 2:
            raise InputError(f"pool_size must be even, for two classes of one size; not {size}.")
    rng = np.random.default_rng(seed)
    trials = manifest.trials.sort_values("utterance")
    clips = trials.iloc[rng.permutation(len(trials))].to_dict("records")
    real = [clip for clip in clips if clip["label"] == "bonafide"]
    fakes = _by("attack", [clip for clip in clips if clip["label"] == "spoof"])
    if attacks is not None:
        if not attacks or (set(attacks) - set(fakes)):
            raise InputError(
                f"attacks must be among those of the {manifest.split} split, which are "
                f"{', '.join(sorted(fakes))}; not [{', '.join(attacks)}]."
            )
        fakes = {attack: fakes[attack] for attack in sorted(set(attacks))}
    elif as_pairs:
        fakes = {}
    # The largest first, since they are the ones that can give one more than the others.
    strata = sorted(fakes.values(), key=len, reverse=True)
    couples = _pairs(real, strata, rng) if as_pairs else _single_clips(real, strata)
    wanted = size or DEFAULT_POOL_SIZE
    pool = list(itertools.chain.from_iterable(itertools.islice(couples, wanted // 2)))
    if len(pool) < (size or 2):
        needs = " Pairs need named speakers with several real clips each." if as_pairs else ""
        raise InputError(
            f"{manifest.source} gives a balanced pool of at most {len(pool)}, not {wanted}. "
            f"Lower pool_size, or leave the scarcest attacks out with attacks=[...].{needs}"
        )
    if left_out := sorted(set(fakes) - {each.attack for each in pool}):
        raise InputError(
            f"A pool of {len(pool)} has no room for {', '.join(left_out)}. "
            "Raise pool_size, or choose fewer with attacks=[...]."
        )
    return [pool[index] for index in rng.permutation(len(pool))]


def _by(column: str, clips: list[Clip]) -> dict[str, list[Clip]]:
    grouped = defaultdict(list)
    for clip in clips:
        grouped[clip[column]].append(clip)
    return dict(grouped)


def _single_clips(real: list[Clip], strata: list[list[Clip]]) -> Couples:
    for clip, fakes in zip(real, itertools.cycle(strata)):
        if not fakes:
            return
        yield Stimulus(1, (clip,)), Stimulus(0, (fakes.pop(),))


def _pairs(real: list[Clip], strata: list[list[Clip]], rng: np.random.Generator) -> Couples:
    """Speakers take turns, and a turn opens one pair of each class: the first voice tells nothing.

    The non-target ends in another speaker's clip or, given attacks, in a fake of the same one.
    """
    unused = _by("speaker", [clip for clip in real if clip["speaker"] != ABSENT])
    turns = list(unused)
    for fakes in itertools.cycle([_by("speaker", stratum) for stratum in strata] or [{}]):
        able = (name for name in turns if len(unused[name]) >= 3 and (fakes.get(name) or not fakes))
        if (speaker := next(able, None)) is None:
            return
        turns.remove(speaker)
        turns.append(speaker)
        if fakes:
            impostor = fakes[speaker].pop()
        elif others := [name for name in turns if name != speaker and unused[name]]:
            impostor = unused[others[rng.integers(len(others))]].pop()
        else:
            return
        own = unused[speaker]
        yield Stimulus(1, (own.pop(), own.pop())), Stimulus(0, (own.pop(), impostor))
