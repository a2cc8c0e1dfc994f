"""The tests' results, judged against users' ranges and put into words."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from cidet import __version__
from cidet.jobs.hearing.curves import Reading
from cidet.jobs.hearing.measures import MEASURES, HearingTest

FORMAT_VERSION = 1

_MOST_LEVEL_CHANGE_DB, _MOST_LOST_POINTS = 1, 5  # that a pre-processor may cost real speech


@dataclass(frozen=True)
class Performance:
    """One listener's in one test."""

    result: Reading | None
    curve: dict[float, Reading] = field(default_factory=dict)
    also: Reading | None = None
    why_none: str = ""

    def as_plain(self) -> dict[str, Any]:
        curve = [{"step": step, **asdict(each)} for step, each in sorted(self.curve.items())]
        return asdict(self) | {"curve": curve}


@dataclass(frozen=True)
class Assessment:
    measure: HearingTest
    chain: Performance
    clean: Performance | None  # the same observer without the chain
    without: Performance | None = None  # the same chain without its pre-processor, if it has one

    @property
    def verdict(self) -> Literal["below", "inside", "above"] | None:
        if (result := self.chain.result) is None:
            return None
        past = {"below": -math.inf, "above": math.inf, None: result.value}[result.beyond]
        return self._side(math.nextafter(result.value, past))

    @property
    def is_borderline(self) -> bool:
        """Whether the interval reaches across an end of the users' range."""
        result = self.chain.result
        return result is not None and self._side(result.low) != self._side(result.high)

    @property
    def verdict_text(self) -> str:
        words = {"below": self.measure.below, "above": self.measure.above, None: "not judged"}
        return words.get(self.verdict, "within users' range") + ", borderline" * self.is_borderline

    @property
    def users_text(self) -> str:
        return with_unit("{:g} to {:g}".format(*self.measure.users), self.measure.unit)

    @property
    def sentence(self) -> str:
        measure, result = self.measure, self.chain.result
        if result is None:
            return f"{measure.title}: not judged. {self.chain.why_none}"
        value = with_unit(number_text(result, measure.digits), measure.unit)
        unreached = measure.unreached if result.beyond == "above" else ""
        statement = unreached or measure.statement.format(value)
        return f"{statement}: {self.verdict_text} ({self.users_text})."

    def _side(self, value: float) -> Literal["below", "inside", "above"]:
        low, high = self.measure.users
        return "below" if value < low else "above" if value > high else "inside"


@dataclass(frozen=True)
class SpeechEffect:
    """What a pre-processor changes in real sentences, against the same chain without it."""

    level_db: Reading
    key_word_points: Reading | None  # in quiet; None unless a test used the recogniser

    @property
    def harms(self) -> bool:
        loses_words = self.key_word_points and self.key_word_points.value < -_MOST_LOST_POINTS
        return bool(loses_words) or abs(self.level_db.value) > _MOST_LEVEL_CHANGE_DB

    @property
    def sentence(self) -> str:
        def spelt(change: Reading, unit: str) -> str:
            return f"{change.value:+z.1f} {unit} [{change.low:z.1f}, {change.high:z.1f}]"

        changes = f"The pre-processor changes real speech's level by {spelt(self.level_db, 'dB')}"
        limits = f"{_MOST_LEVEL_CHANGE_DB} dB"
        if words := self.key_word_points:
            changes += f" and its key words in quiet by {spelt(words, 'points')}"
            limits += f" and {_MOST_LOST_POINTS} lost points"
        untested = " Intelligibility was not tested; add the test quiet." * (words is None)
        return f"{changes}: {'beyond' if self.harms else 'within'} the limit of {limits}.{untested}"


@dataclass(frozen=True)
class Hearing:
    label: str
    findings: dict[str, Assessment]  # by the names in MEASURES
    settings: dict[str, Any]
    speech: dict[str, Any] | None  # the recogniser and its material, if a test used them
    cautions: list[str]
    preprocessor: SpeechEffect | None = None

    @property
    def sentences(self) -> list[str]:
        return [each.sentence for each in (*self.findings.values(), self.preprocessor) if each]

    @property
    def headline(self) -> str:
        judged = [each for each in self.findings.values() if each.verdict]
        outside = [each.measure.title for each in judged if each.verdict != "inside"]
        if not judged:
            return "No test could be judged."
        headline = (
            f"It is within real users' range on {len(judged) - len(outside)} of "
            f"{len(judged)} judged test{'s' * (len(judged) > 1)}."
        )
        return headline + f" Outside: {'; '.join(outside)}." * bool(outside)

    def as_plain(self) -> dict[str, Any]:
        """The content of hearing.json."""
        tests = {
            name: {
                "unit": MEASURES[name].unit,
                "users": list(MEASURES[name].users),
                "verdict": each.verdict,
                "is_borderline": each.is_borderline,
                "chain": each.chain.as_plain(),
                "clean": each.clean and each.clean.as_plain(),
                **({"without": each.without.as_plain()} if each.without else {}),
                "also": MEASURES[name].also or None,
                "observer": MEASURES[name].observer,
                "source": MEASURES[name].source,
            }
            for name, each in self.findings.items()
        }
        effect = self.preprocessor
        return {
            "format_version": FORMAT_VERSION,
            "cidet_version": __version__,
            "label": self.label,
            "settings": self.settings,
            "speech": self.speech,
            "tests": tests,
            "cautions": self.cautions,
        } | ({"preprocessor": asdict(effect) | {"harms": effect.harms}} if effect else {})


def number_text(reading: Reading, digits: int) -> str:
    if reading.beyond:
        return f"{'under' if reading.beyond == 'below' else 'over'} {reading.value:z.3g}"
    return f"{reading.value:z.{digits}f}"


def with_unit(number: str, unit: str) -> str:
    return f"{number}{' ' * (unit != '%')}{unit}"
