"""The cues with which coders tag listeners' reasons: table C1 of Pasternak et al."""

import pandas as pd

IRRELEVANT = "irrelevant"

_THEMES = {
    ("Prosody", "Pronunciation and clarity"): ["accent", "articulation"],
    ("Prosody", "Vocal expression"): ["emotion", "tone", "pitch"],
    ("Prosody", "Rate and fluency"): ["pauses", "rhythm", "speech rate"],
    ("Technical", "Sound quality"): ["background noise", "recording quality"],
    ("Technical", "Vocal artifacts"): ["breathing", "mouth noises", "nasal features"],
    ("Perception and intuition", "Perception"): ["familiarity", "intuition", "guess"],
    ("Perception and intuition", "Intuition"): ["human", "robotic"],
}

CUES = pd.DataFrame(
    [(cue, theme, category) for (category, theme), cues in _THEMES.items() for cue in cues],
    columns=["subtheme", "theme", "category"],
)
