"""Giving a chain the tests, and the same observers the clean sounds."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import Interval

from cidet.errors import InputError
from cidet.io.files import short_digest
from cidet.jobs.hearing import psychoacoustics
from cidet.jobs.hearing.curves import Reading, ScoreCurve, crossings
from cidet.jobs.hearing.findings import Assessment, Hearing, Performance, SpeechEffect
from cidet.jobs.hearing.measures import MEASURES
from cidet.jobs.hearing.observers import SAMPLE_RATE
from cidet.jobs.hearing.playback import Playback
from cidet.jobs.hearing.psychoacoustics import DEPTHS_DB, RATES_HZ, TARGET
from cidet.jobs.hearing.recogniser import DEFAULT_RECOGNISER, Recogniser
from cidet.jobs.hearing.sentences import SHIPPED_LIST, read_sentences
from cidet.jobs.hearing.speech import HALF, SNRS_DB, SpeechTest
from cidet.runtime.cautions import cautions_so_far
from cidet.runtime.progress import progress_bar
from cidet.settings import Seed, check_choice, checked
from cidet.transforms.chain import Chain

log = logging.getLogger(__name__)

CHANNEL_COUNTS = (1, 2, 4, 6, 8, 12)

_N_OF_M = ("maxima", "peaks")  # settings that cannot exceed the number of channels
_PLATEAU = 0.9  # of the best score
_TRUSTED_CLEAN_SCORE = 0.85


@checked
def measure_hearing(
    chain: Chain,
    tests: Sequence[str] = tuple(MEASURES),
    *,
    recogniser: Recogniser | str | Path = DEFAULT_RECOGNISER,
    sentences_file: str | Path | None = None,
    language: str = "en",
    level_dbfs: Annotated[float, Interval(ge=-100, le=0)] = -20.0,
    seed: Seed = 0,
    device: torch.device | str = "cpu",
) -> Hearing:
    """`level_dbfs` is the sounds' RMS level; the default is near that of ASVspoof's clips."""
    for name in tests:
        check_choice("Each of tests", name, MEASURES)
    if not tests:
        raise InputError(f"Name at least one test: {', '.join(MEASURES)}.")
    if chain.sample_rate != SAMPLE_RATE:
        raise InputError(f"The hearing tests need a chain at {SAMPLE_RATE} Hz.")
    chain.refuse_untrained()
    names = [name for name in MEASURES if name in tests]
    speech = None
    if any(MEASURES[name].uses_recogniser for name in names):
        sentences = read_sentences(sentences_file or SHIPPED_LIST)
        if not isinstance(recogniser, Recogniser):
            recogniser = Recogniser(str(recogniser), language, device)
        speech = SpeechTest(sentences, recogniser)

    play = Playback(chain.to(device), level_dbfs, seed, device)
    clinic, control = _Clinic(chain, play, speech), None
    if chain.preprocessor is not None:
        bare = chain.changed({"preprocessor": None}).to(device)
        control = _Clinic(bare, replace(play, chain=bare), speech)
    described = clinic.checked_speech(sentences_file) if speech else None
    findings = {}
    with progress_bar("Hearing tests", len(names), "test") as bar:
        for name in names:
            without = getattr(control, name)()[0] if control else None
            own, clean = getattr(clinic, name)()
            findings[name] = Assessment(MEASURES[name], own, clean, without)
            bar.update()
    effect = clinic.effect_against(control, sentences_file) if control else None
    if effect and effect.harms:
        log.warning("%s", effect.sentence)
    settings = {"chain": chain.settings, "level_dbfs": level_dbfs, "seed": seed}
    return Hearing(chain.label, findings, settings, described, cautions_so_far(), effect)


_Pair = tuple[Performance, Performance | None]  # the chain's, and that with clean audio


class _Clinic:
    """A method for each of MEASURES."""

    def __init__(self, chain: Chain, play: Playback, speech: SpeechTest | None) -> None:
        self._chain, self._play, self._clean = chain, play, replace(play, chain=Chain())
        self._has_speech = speech is not None
        if speech is not None:
            self._speech = speech

    def ripple(self) -> _Pair:
        chain, clean = map(psychoacoustics.ripple_curve, (self._play, self._clean))
        steps = psychoacoustics.RIPPLES_PER_OCTAVE
        return _discrimination(chain, steps), _discrimination(clean, steps)

    def pitch(self) -> _Pair:
        chain, clean = map(psychoacoustics.pitch_curve, (self._play, self._clean))
        steps = psychoacoustics.SEMITONES
        return _discrimination(chain, steps), _discrimination(clean, steps)

    def modulation(self) -> _Pair:
        return _modulation(self._play), _modulation(self._clean)

    def quiet(self) -> _Pair:
        return Performance(_percent(self._in_quiet)), Performance(_percent(self._clean_in_quiet))

    def channels(self) -> _Pair:
        chains, settings = {}, self._chain.settings
        for count in CHANNEL_COUNTS:
            simulator = settings["simulator"] | {"channels": count}
            simulator |= {key: min(simulator[key], count) for key in _N_OF_M if simulator.get(key)}
            with suppress(InputError):  # such as for more channels than it has electrodes
                chains[count] = self._chain.changed({"simulator": simulator})
        if not set(CHANNEL_COUNTS[1:-1]) <= set(chains):
            why = "The number of channels cannot be changed with this simulator and its settings."
            return Performance(None, why_none=why), None
        scores = {
            count: self._resampled(replace(self._play, chain=chain.to(self._play.device)))
            for count, chain in chains.items()
        }
        curve: dict[float, Reading] = {count: _percent(each) for count, each in scores.items()}
        best = np.max([self._in_quiet, *scores.values()], axis=0)
        if best[0] < HALF:
            why = "The recogniser gets under half the key words with any number of channels."
            return Performance(None, curve, why_none=why), None
        counts = np.array(list(scores))
        short_of = _PLATEAU * best[:, None] - np.transpose(list(scores.values()))
        needed = np.ceil(crossings(counts, short_of, is_log=True))
        return Performance(Reading.of(needed, counts[0], counts[-1]), curve), None

    def noise(self) -> _Pair:
        lowest, highest = min(SNRS_DB), max(SNRS_DB)
        clean = self._speech.in_noise(self._clean, -5)
        chain = self._speech.in_noise(self._play, 5 if self._in_quiet[0] > HALF else highest)
        normal_db = np.clip(clean.thresholds(HALF), lowest, highest)

        def performance(curve: ScoreCurve) -> Performance:
            srt_db = curve.thresholds(HALF)
            loss = Reading.of(srt_db - normal_db, lowest - normal_db[0], highest - normal_db[0])
            return Performance(loss, _points(curve), Reading.of(srt_db, lowest, highest))

        return performance(chain), performance(clean)

    def effect_against(self, control: "_Clinic", sentences_file: str | Path | None) -> SpeechEffect:
        """What this chain's pre-processor does to real sentences; `control` is without it."""
        clips = [each.samples for each in read_sentences(sentences_file or SHIPPED_LIST)]

        def levels_db(chain: Chain) -> np.ndarray:
            """At the implant's input, since most implants set their own level."""
            play = replace(self._play, chain=chain.changed({"simulator": None}))
            return 10 * np.log10([np.mean(each**2) for each in play(clips, range(len(clips)))])

        change_db = levels_db(self._chain) - levels_db(control._chain)
        resampled = ScoreCurve(np.zeros(1), change_db[None], np.ones(len(clips))).resampled()
        level_db = Reading.of(resampled[:, 0], -np.inf, np.inf)
        if not self._has_speech:
            return SpeechEffect(level_db, None)
        points = 100 * (self._in_quiet - control._in_quiet)
        return SpeechEffect(level_db, Reading.of(points, -np.inf, np.inf))

    def checked_speech(self, sentences_file: str | Path | None) -> dict[str, Any]:
        """What to store of the material, once the recogniser has shown that it follows it."""
        speech, score = self._speech, self._clean_in_quiet[0]
        problem = (
            f"Even in clean audio, {speech.recogniser.name} gets only {score:.0%} of the key "
            "words right. Check that the texts and language match the recordings, or choose a "
            "larger recogniser."
        )
        if score <= HALF:
            raise InputError(problem)
        if score < _TRUSTED_CLEAN_SCORE:
            log.warning("%s", problem)
        return {
            "recogniser": speech.recogniser.name,
            "language": speech.recogniser.language,
            "sentences_file": sentences_file and Path(sentences_file).name,
            "texts_digest": short_digest(*speech.texts),
            "n_sentences": len(speech.texts),
            "n_key_words": int(speech.n_key_words.sum()),
        }

    @cached_property
    def _in_quiet(self) -> np.ndarray:
        return self._resampled(self._play)

    @cached_property
    def _clean_in_quiet(self) -> np.ndarray:
        return self._resampled(self._clean)

    def _resampled(self, play: Playback) -> np.ndarray:
        scores = self._speech.in_quiet(play)
        return ScoreCurve(np.zeros(1), scores[None], self._speech.n_key_words).resampled()[:, 0]


def _discrimination(curve: ScoreCurve, steps: Sequence[float]) -> Performance:
    thresholds = curve.thresholds(TARGET, is_log=True)
    return Performance(Reading.of(thresholds, min(steps), max(steps)), _points(curve))


def _modulation(play: Playback) -> Performance:
    curves = psychoacoustics.modulation_curves(play)
    thresholds_db = {rate_hz: curve.thresholds(TARGET) for rate_hz, curve in curves.items()}
    curve: dict[float, Reading] = {
        rate_hz: Reading.of(each, min(DEPTHS_DB), max(DEPTHS_DB))
        for rate_hz, each in thresholds_db.items()
    }
    slowest = curve[RATES_HZ[0]]
    if all(each.beyond == "above" for each in curve.values()):
        return Performance(None, curve, slowest, "Even full modulation goes unheard.")
    cutoffs_hz = psychoacoustics.cutoffs_hz(np.transpose(list(thresholds_db.values())))
    return Performance(Reading.of(cutoffs_hz, RATES_HZ[0], RATES_HZ[-1]), curve, slowest)


def _points(curve: ScoreCurve) -> dict[float, Reading]:
    return dict(zip(curve.steps.tolist(), map(_percent, curve.resampled().T), strict=True))


def _percent(resampled: np.ndarray) -> Reading:
    return Reading.of(np.clip(100 * resampled, 0, 100), 0, 100)
