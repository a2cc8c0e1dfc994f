"""Kinds of question, each of which checks what a browser sent for it."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from cidet.study.survey.codes import parse_code, parse_prolific_id

MAX_REASON_CHARACTERS = 500

_MAX_PLAYS = 999


class _AnswerError(Exception):
    """Holds what the participant is told."""


@dataclass(frozen=True)
class Question:
    name: str
    label: str
    hint: str = ""

    widget: ClassVar[str] = "line"

    def parse(self, text: str) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Choice(Question):
    options: Mapping[Any, str] = field(default_factory=dict)  # stored value: what is shown

    widget: ClassVar[str] = "choice"

    def parse(self, text: str) -> Any:
        for value in self.options:
            if str(value) == text:
                return value
        raise _AnswerError("Choose an answer.")


class Scale(Choice):
    widget = "scale"


class Reason(Question):
    widget = "reason"
    max_characters = MAX_REASON_CHARACTERS

    def parse(self, text: str) -> str:
        visible = "".join(" " if unicodedata.category(c) == "Cc" else c for c in text)
        if not (reason := " ".join(visible.split())):
            raise _AnswerError("Write a few words.")
        if len(reason) > self.max_characters:
            raise _AnswerError(f"Use at most {self.max_characters} characters, not {len(reason)}.")
        return reason


@dataclass(frozen=True)
class Number(Question):
    """May be left empty."""

    at_most: int = 0

    widget: ClassVar[str] = "number"

    def parse(self, text: str) -> float | None:
        if not text:
            return None
        if re.fullmatch(r"[0-9]{1,3}([.,][0-9]{1,2})?", text):
            number = float(text.replace(",", "."))
            if number <= self.at_most:
                return number
        raise _AnswerError(f"Write a number from 0 to {self.at_most}, or leave it empty.")


class Plays(Question):
    """Counted by the page's script. Without it the count is unknown, which is not zero."""

    widget = "hidden"

    def parse(self, text: str) -> int | None:
        return min(int(text), _MAX_PLAYS) if re.fullmatch(r"[0-9]{1,9}", text) else None


class ProlificId(Question):
    def parse(self, text: str) -> str | None:
        if (prolific_id := parse_prolific_id(text)) is None and text:
            raise _AnswerError("Write its 24 letters and digits, or leave it empty.")
        return prolific_id


class PersonalCode(Question):
    def parse(self, text: str) -> str:
        if (code := parse_code(text)) is None:
            raise _AnswerError("Write its 16 letters and digits.")
        return code


def read_form(
    questions: Iterable[Question], sent: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The answers and the errors, each by the question's name."""
    answers, errors = {}, {}
    for question in questions:
        try:
            answers[question.name] = question.parse(sent.get(question.name, "").strip())
        except _AnswerError as error:
            errors[question.name] = str(error)
    return answers, errors
