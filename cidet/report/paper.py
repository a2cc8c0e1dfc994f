"""What the paper published, and when our figures may stand beside it."""

from collections.abc import Sequence
from math import nan

from cidet.report.names import CLEAN
from cidet.report.results import ALL, TRAINED, TTS, ScoredRun

CORPUS = "asvspoof2019"
SIMULATORS = ("none", "gmt", "mvc")
DETECTORS = ("air", "fastaudio", "btse", "vtr")

# (corpus, split): (bona fide, spoof)
OFFICIAL_COUNTS = {
    (CORPUS, "dev"): (2548, 22296),
    (CORPUS, "eval"): (7355, 63882),
    ("asvspoof2021_la", "eval"): (14816, 133360),
    ("asvspoof2021_df", "eval"): (14869, 519059),
}
# A run records only the digest of its training trials. These are of the official protocol:
# whole, and without voice conversion, as BTS-E is trained.
OFFICIAL_TRAIN_DIGESTS = ("fd0afdf5261a010a", "294687fbc39546d6")

# Percent, under SIMULATORS. Table I has the pooled EERs of AIR and FastAudio; the rest is from
# the text.
_Eers = dict[tuple[str, str], tuple[float, ...]]
_EERS_2019: _Eers = {
    ("air", ALL): (2.84, 9.42, 9.25),
    ("air", "A17"): (13.82, nan, nan),
    ("fastaudio", ALL): (5.36, 8.42, 8.82),
    ("fastaudio", "A17"): (13.48, nan, nan),
    ("fastaudio", "A18"): (22.84, nan, nan),
    ("btse", ALL): (16.4, 17.6, 16.6),
    ("btse", TTS): (0.394, 0.326, 0.491),
    ("btse", "A17"): (nan, nan, 47.6),
}
_EERS_2021: _Eers = {("air", ALL): (9.54, 17.26, 16.42), ("fastaudio", ALL): (11.56, 15.37, 12.67)}
_EERS = {CORPUS: _EERS_2019, "asvspoof2021_la": _EERS_2021, "asvspoof2021_df": _EERS_2021}

# In percent, by test.
VTR_RATES = {
    "real vs fake, clean": {"precision": 100},
    "real vs fake, simulated": {"precision": 100, "recall": 93},
    "clean vs simulated, real": {"precision": 100, "recall": 50},
    "clean vs simulated, fake": {"precision": 100, "recall": 30},
}


def published_eer_percent(seeds: Sequence[ScoredRun], spoofs: str) -> float:
    """The paper's figure for a cell's results, or NaN. `spoofs` is a group of attacks, or one."""
    if not seeds or not all(map(_follows_the_paper, seeds)):
        return nan
    first = seeds[0]
    eers = _EERS.get(first.corpus, {}).get((first.model.recipe.detector, spoofs))
    return eers[SIMULATORS.index(first.tested.label)] if eers else nan


def has_eers(detector: str, corpus: str) -> bool:
    """Any other corpus stands in for 2019, as the demo does."""
    return (detector, ALL) in _EERS.get(corpus, _EERS_2019)


def _follows_the_paper(result: ScoredRun) -> bool:
    model = result.model
    return (
        model.recipe.origin == TRAINED
        and model.run.config["digests"].get("train") in OFFICIAL_TRAIN_DIGESTS
        and result.split == "eval"
        and result.measured.counts == OFFICIAL_COUNTS.get((result.corpus, result.split))
        and result.run.channel == model.recipe.channel == CLEAN
        and result.run.preprocessor == model.recipe.preprocessor == CLEAN
        and result.tested == model.trained
        and result.tested.label in SIMULATORS
    )
