"""The wording of every question. Stored values are part of the study's format."""

from cidet.study.survey.design import ANSWER_WORDS, HEARING, HEARING_LOSS, IMPLANT_USERS, Design
from cidet.study.survey.forms import (
    MAX_REASON_CHARACTERS,
    Choice,
    Number,
    PersonalCode,
    Plays,
    ProlificId,
    Question,
    Reason,
    Scale,
)

UNDISCLOSED = "undisclosed"

_YES_NO = {1: "Yes", 0: "No"}
_AGREEMENT = {1: "Yes, I agree", 0: "No, I do not want to take part"}
_MAY_BE_EMPTY = "Leave it empty if you prefer not to say."


def _personal(name: str, label: str, *options: str, hint: str = "") -> Choice:
    shown = {option.lower(): option for option in options}
    return Choice(name, label, hint, shown | {UNDISCLOSED: "Prefer not to say"})


CONSENT = [Choice("agrees", "Do you agree to take part in this study?", options=_AGREEMENT)]
PRIVACY = [Choice("agrees", "Do you agree to this use of your data?", options=_AGREEMENT)]
RETURN = [PersonalCode("code", "Your personal code", "It has four groups of four characters.")]
ABOUT = [
    _personal("gender", "What is your gender?", "Female", "Male", "Non-binary", "Other"),
    _personal("age", "How old are you?", "18-24", "25-34", "35-44", "45-54", "55-64", "65+"),
    _personal(
        "education",
        "What is the highest level of education that you have finished?",
        "Less than secondary school",
        "Secondary school",
        "Vocational training",
        "Undergraduate degree",
        "Postgraduate degree",
    ),
    _personal(
        "hearing_loss",
        "How much hearing loss do you have?",
        "No hearing loss",
        "Mild",
        "Moderate",
        "Severe",
        "Profound",
        hint="Think of your better ear, without any device.",
    ),
    Choice("uses_implant", "Do you use a cochlear implant?", options=_YES_NO),
]
DEVICE = [
    _personal(
        "device", "What do you use?", "One implant", "Two implants", "Implant and hearing aid"
    ),
    _personal(
        "device_make",
        "Who made your implant?",
        "Advanced Bionics",
        "Cochlear",
        "MED-EL",
        "Oticon Medical",
        "Other or not sure",
    ),
    Number("years_implanted", "How many years ago was your first implant?", _MAY_BE_EMPTY, 80),
    Number("daily_hours", "How many hours a day do you use it?", _MAY_BE_EMPTY, 24),
]


def screening(design: Design) -> list[Question]:
    hearing = {
        IMPLANT_USERS: "I use a cochlear implant",
        HEARING_LOSS: "I am deaf or hard of hearing, and use no implant",
        HEARING: "I have typical hearing",
    }
    return [
        Choice("is_adult", "Are you 18 or older?", options=_YES_NO),
        Choice("has_language", f"Is {design.language} your main language?", options=_YES_NO),
        Choice("group", "Which describes your hearing?", options=hearing),
        ProlificId("prolific_id", "Your Prolific ID", "Leave it empty if you do not use Prolific."),
    ]


def trial(design: Design, is_check: bool) -> list[Question]:
    label = "Is this voice real or fake?" if design.clips_per_trial == 1 else "Who is speaking?"
    target, other = ANSWER_WORDS[design.trial_kind]
    scale = {level: str(level) for level in range(1, 6)}
    judgement: list[Question] = [
        Choice("response", label, options={1: target, 0: other}),
        Scale("confidence", "How confident are you?", "1 is low, 5 is high.", scale),
    ]
    if is_check:
        return judgement
    hint = f"A few words are enough (at most {MAX_REASON_CHARACTERS} characters). Leave out names."
    return [*judgement, Reason("reason", "What made you decide?", hint), Plays("plays", "")]
