"""Vocal-tract reconstruction (Blue et al., 2022): could a human tract have made this sound?"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from torch import Tensor

from cidet.errors import InputError, first_few
from cidet.models.detector import Clips, Detector, Findings
from cidet.models.parts.crops import unpadded
from cidet.models.vtr.cache import MeasurementCache
from cidet.models.vtr.paper_tests import MeasuredClip, checks_figure, run_in_sample_tests, run_tests
from cidet.models.vtr.phones import SAMPLE_RATE, AlignmentFolder
from cidet.models.vtr.recogniser import recognise_phones
from cidet.models.vtr.rules import RULES, Rulebook
from cidet.models.vtr.tracts import Tracts, delay_samples, measure_tracts
from cidet.runtime.caches import data_cache
from cidet.scoring.checks_plot import HELD_OUT, IN_SAMPLE
from cidet.settings import OneOf, checked_under

log = logging.getLogger(__name__)

_NAMED_CLIPS = 3


@checked_under("detector")
class VocalTractReconstruction(Detector):
    """A clip's score is minus the share of its tube areas that break `rule`.

    Scores always use the ranges from training. `also_ranges_from` only adds to `report`.
    """

    sample_rate = SAMPLE_RATE
    window_samples = 30 * SAMPLE_RATE

    def __init__(
        self,
        *,
        rule: Annotated[str, OneOf(RULES)] = "either",
        align_on: Literal["original", "heard"] = "original",
        also_ranges_from: Literal["scored_clips"] | None = None,
        alignment_folder: str | None = None,
        cache_folder: str | None = None,
        use_cache: bool = True,
    ) -> None:
        super().__init__()
        self.rule, self.align_on, self.also_ranges_from = rule, align_on, also_ranges_from
        self._alignments = None if alignment_folder is None else AlignmentFolder(alignment_folder)
        cache = None if cache_folder is None else Path(cache_folder).expanduser()
        self._cache = MeasurementCache((cache or data_cache("vtr")) if use_cache else None)
        self.rulebook: Rulebook | None = None

    def forward(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        """With neither names nor original audio, this can only recognise what it hears."""
        if self._alignments is not None:
            # pocketsphinx's phones would be judged by ranges that the files' phones gave.
            raise InputError("alignment_folder needs the clips' names, so call score(Clips(...)).")
        clips = _finite_arrays(waveform, lengths)
        phones = recognise_phones(clips, self._cache)
        tracts = measure_tracts(clips, phones, [0] * len(clips), waveform.device, self._cache)
        return self._scores(tracts, [f"clip {n}" for n in range(len(clips))], waveform.device)

    def score(self, clips: Clips) -> Tensor:
        return self._scores(self._measure(clips), clips.utterances, clips.waveform.device)

    @property
    def neutral_score(self) -> float:
        """What a clip with nothing to check is given, rounded as scores are."""
        return float(np.float32(0 - self._fitted().neutral_shares[RULES.index(self.rule)]))

    def fit(self, train: Iterable[Clips]) -> None:
        bonafide: list[Tracts] = []
        spoof: list[Tracts] = []
        for clips in train:
            for tracts, is_bonafide in zip(self._measure(clips), clips.is_bonafide, strict=True):
                (bonafide if is_bonafide else spoof).append(tracts)
        rulebook = Rulebook.fit(bonafide, spoof)
        n_bigrams, n_ideal = len(rulebook.limits.bigrams), rulebook.limits.ideal_features
        if not n_bigrams:
            raise InputError(
                f"vtr found no words in the {len(bonafide):,} bona fide training clips. It needs "
                "English speech, or alignments in detector.alignment_folder."
            )
        if self.rule == "ideal" and not n_ideal:
            raise InputError("No feature of these clips is ideal. Choose another detector.rule.")
        log.info("Organic ranges for %d bigrams; %d ideal features", n_bigrams, n_ideal)
        self.rulebook = rulebook

    def report(self, splits: Mapping[str, Iterable[Clips]]) -> Findings:
        measured: Mapping[str, Iterable[MeasuredClip]]
        measured, in_sample = {name: self._measured(each) for name, each in splits.items()}, {}
        if self.also_ranges_from:
            measured = kept = {name: list(each) for name, each in measured.items()}
            in_sample[IN_SAMPLE] = run_in_sample_tests(kept)
            log.info("%s.csv is not held out. %s", IN_SAMPLE.stem, IN_SAMPLE.explanation)
        held_out, coverage = run_tests(measured)
        results = {HELD_OUT: held_out} | in_sample
        return {
            **{procedure.stem: table for procedure, table in results.items()},
            "vtr_coverage": coverage,
            "vtr_checks": checks_figure(results),
        }

    def get_extra_state(self) -> dict[str, Any]:
        return {} if self.rulebook is None else self.rulebook.as_plain()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.rulebook = Rulebook.from_plain(state) if state else None

    def _measure(self, clips: Clips) -> list[Tracts]:
        heard = _finite_arrays(clips.waveform, clips.lengths)
        is_heard = self.align_on == "heard"
        aligned = heard if is_heard else _finite_arrays(clips.original, clips.lengths)
        if self._alignments is None:
            phones = recognise_phones(aligned, self._cache)
        else:
            clips.check_whole("alignment_folder")
            phones = list(map(self._alignments.phones, clips.utterances, map(len, aligned)))
        delays = list(map(delay_samples, aligned, heard))
        return measure_tracts(heard, phones, delays, clips.waveform.device, self._cache)

    def _measured(self, batches: Iterable[Clips]) -> Iterator[MeasuredClip]:
        for clips in batches:
            clean = simulated = self._measure(clips._replace(waveform=clips.original))
            if not torch.equal(clips.waveform, clips.original):
                simulated = self._measure(clips)
            yield from map(MeasuredClip, clips.is_bonafide.tolist(), clean, simulated)

    def _fitted(self) -> Rulebook:
        if self.rulebook is None:
            raise InputError("vtr has no organic ranges yet. Train it, then use the checkpoint.")
        return self.rulebook

    def _scores(self, tracts: list[Tracts], names: Sequence[str], device: torch.device) -> Tensor:
        rule = RULES.index(self.rule)
        judged = [self._fitted().judge(each) for each in tracts]
        if neutral := [name for name, (_, flags) in zip(names, judged, strict=True) if flags[rule]]:
            log.warning(
                "vtr found nothing to check in %d of %d clips (%s). Their score is neutral: %.4f.",
                len(neutral),
                len(names),
                first_few(neutral, _NAMED_CLIPS),
                self.neutral_score,
            )
        scores = [0 - shares[rule] for shares, _ in judged]  # 0 - 0 is not written as -0.0
        return torch.tensor(scores, dtype=torch.float32, device=device)


def _finite_arrays(waveform: Tensor, lengths: Tensor | None) -> list[np.ndarray]:
    clips = [clip.numpy() for clip in unpadded(waveform.detach().float().cpu(), lengths)]
    if not all(np.isfinite(clip).all() for clip in clips):
        raise InputError("vtr was given a clip whose samples are not all finite.")
    return clips


DETECTOR = VocalTractReconstruction
