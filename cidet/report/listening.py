"""The fakes that got past and that a run kept as audio, for the page to play."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass

from cidet.errors import InputError
from cidet.io.spreadsheets import ABSENT
from cidet.report.chains import DetectorInChain
from cidet.report.results import ScoredRun
from cidet.runs.examples import CREDITS, ExampleFolder

# Users' text is escaped, so only the template can write these tags.
_SECTION = re.compile(r'<section id="listen">.*?</section>', re.DOTALL)


@dataclass(frozen=True)
class PlayedFake:
    title: str
    detail: str
    sounds: dict[str, str]  # FLAC in base64, by what a reader is told of it


@dataclass(frozen=True)
class Listening:
    introduction: str
    fakes: Sequence[PlayedFake]
    terms: str  # on which the audio may be passed on
    is_free: bool


def listening(candidates: Sequence[DetectorInChain]) -> tuple[Listening | None, list[str]]:
    """From the first run that kept any, and a notice on each whose audio is damaged."""
    notices: list[str] = []
    for each in candidates:
        for result in each.cell.results:
            try:
                if found := _read(each, result):
                    return found, notices
            except (InputError, OSError) as error:
                notices.append(f"The examples of {result.run.name} cannot be played: {error}")
    return None, notices


def without_audio(page: str) -> str:
    return _SECTION.sub("", page)


def _read(each: DetectorInChain, result: ScoredRun) -> Listening | None:
    folder = ExampleFolder(result.run.folder)
    examples, is_own = folder.read(result.run.metrics)
    fakes = []
    for number, example in enumerate(examples):
        before, after = (base64.b64encode(f.read_bytes()).decode() for f in folder.files(number))
        sounds = {"Before": before, "After": after} if before != after else {"As heard": after}
        details = [example.method, example.utterance, "only its start" * example.is_cut]
        detail = ", ".join(str(text) for text in details if text not in ("", ABSENT))
        fakes.append(
            PlayedFake("A fake" if example.attack == ABSENT else example.attack, detail, sounds)
        )
    if not fakes:
        return None
    seed = f" with seed {result.model.seed}" * (len(each.cell.results) > 1)
    introduction = (
        f"These got past {each.name}{seed}. Each has a middling score among those of its attack "
        "that did."
    )
    if is_changed := any("After" in fake.sounds for fake in fakes):
        introduction += f" “After” is the sound that the detector was given: {each.chain.title}."
    if is_own:
        terms = "This page holds your own audio. Build it with listen=false before you share it."
    elif result.corpus in CREDITS:
        terms = f"The audio is from {CREDITS[result.corpus]}." + " “After” is changed." * is_changed
    else:
        terms = "This corpus's licence may forbid sharing. Use listen=false to leave its audio out."
    return Listening(introduction, fakes, terms, not is_own and result.corpus in CREDITS)
