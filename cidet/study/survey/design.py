"""What a study asks and of whom. It is fixed when the study is created."""

import math
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from annotated_types import Ge, Interval

from cidet.errors import InputError
from cidet.io.files import check_file
from cidet.settings import Count, OneOf, Positive, check, checked
from cidet.study.survey.protocol import Protocol
from cidet.study.trial_columns import REAL_FAKE, SAME_DIFFERENT

IMPLANT_USERS, HEARING, HEARING_LOSS = GROUPS = ("CI", "HP", "HL")
# The target's word, then the other's.
ANSWER_WORDS = {
    REAL_FAKE: ("Real", "Fake"),
    SAME_DIFFERENT: ("Same speaker", "Different speakers"),
}
TEXTS = ("consent", "gdpr", "instructions")
CODES = ("completion_code", "screened_out_code")
NO_SIMULATOR = "none"
N_ATTENTION_CHECKS = 2
MAX_TEXT_BYTES = 2**18


class Arm(NamedTuple):
    """People who are treated alike. Each arm judges the whole pool, with its group's repeats."""

    group: str
    practises: bool = False


@checked
@dataclass(frozen=True)
class SurveyDesign:
    consent: str
    gdpr: str
    instructions: str
    title: str
    language: str
    trial_kind: Annotated[str, OneOf(ANSWER_WORDS)]
    trials_per_person: Annotated[int, Interval(ge=2, le=1000)]
    repeats: dict[str, Annotated[int, Ge(0)]]  # judgements of each stimulus; 0 turns a group away
    hold_minutes: Positive
    completion_code: str
    screened_out_code: str
    simulator: str  # the label of what hearing people listen through
    provenance: dict[str, Any]  # how the pool was drawn and prepared
    study_id: str = field(default_factory=lambda: secrets.token_hex(4))
    # A study of format 1 stores none of these, so their defaults are its procedure.
    checks_listening: bool = False  # a test sound, how people listen, and no answer unheard
    practice_trials: Annotated[int, Interval(ge=0, le=100)] = 0
    practice_for: Literal["half", "all"] = "half"
    close_when_full: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.repeats, dict) or set(self.repeats) != set(GROUPS):
            raise InputError(f"repeats needs a number for each of {', '.join(GROUPS)}, only.")
        check("The sum of the repeats", sum(self.repeats.values()), Count)
        if (n := self.practice_trials) % 2:
            raise InputError(f"practice_trials must be even, for two classes of one size; not {n}.")
        if self.simulator != NO_SIMULATOR and not self.repeats[HEARING]:
            raise InputError(f"Only hearing people get simulated audio, but repeats.{HEARING}=0.")
        for name in ("title", "language"):
            if not (text := getattr(self, name)).strip():
                raise InputError(f"{name} must be text; not {text!r}.")
        for name in CODES:
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", code := getattr(self, name)):
                raise InputError(f"{name} must be up to 64 letters and digits; not {code!r}.")
        if self.completion_code == self.screened_out_code:
            raise InputError("completion_code and screened_out_code must differ.")

    @property
    def protocol(self) -> Protocol:
        return Protocol.recorded(self.provenance)

    @property
    def cautions(self) -> list[str]:
        return [*filter(None, [self.provenance["notice"]]), *self.protocol.cautions]

    @property
    def clips_per_trial(self) -> int:
        return 2 if self.trial_kind == SAME_DIFFERENT else 1

    @property
    def n_pages(self) -> int:
        return self.trials_per_person + N_ATTENTION_CHECKS

    @property
    def groups(self) -> list[str]:
        return [group for group in GROUPS if self.repeats[group]]

    def simulator_of(self, group: str) -> str:
        return self.simulator if group == HEARING else NO_SIMULATOR

    @property
    def arms(self) -> list[Arm]:
        conditions = [False, True] if self.practice_for == "half" else [True]
        conditions = conditions if self.practice_trials else [False]
        return [Arm(group, practises) for group in self.groups for practises in conditions]

    def label(self, arm: Arm) -> str:
        """Such as HP+gmt, CI+phone or CI+practice, which no analysis pools with plain HP or CI."""
        simulator = self.simulator_of(arm.group)
        marks = [simulator] * (simulator != NO_SIMULATOR) + ["practice"] * arm.practises
        return "+".join([arm.group, *self.protocol.stages.values(), *marks])

    def people_needed(self, group: str, pool_size: int) -> int:
        return math.ceil(self.repeats[group] * pool_size / self.trials_per_person)


def read_text(path: Path) -> str:
    """A short text of the researcher's, such as the consent form."""
    check_file(path, MAX_TEXT_BYTES)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as plain text in UTF-8.") from error
    if not text.strip():
        raise InputError(f"{path} is empty.")
    return text
