"""Virtual listeners: which clips each one gets, and its scores as answers in the trial table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cidet.data import Manifest
from cidet.errors import InputError
from cidet.scoring import Calibration, tie_aware_eer
from cidet.scoring.score_table import class_scores
from cidet.study.trial_columns import FITTING, REAL_FAKE
from cidet.study.trials import read_trials


def rows_answered_in(responses: Path, manifest: Manifest) -> np.ndarray:
    """The manifest's rows for the stimuli of a trial table."""
    trials = read_trials(responses)
    if (trials["trial_kind"] != REAL_FAKE).any():
        raise InputError(f"{responses} has same/different trials, which a detector cannot answer.")
    stimuli = trials.drop_duplicates("stimulus")
    rows = pd.Index(manifest.trials["utterance"]).get_indexer(stimuli["stimulus"])
    corpus = f"{manifest.corpus} {manifest.split}"
    if len(unknown := stimuli["stimulus"][rows < 0]):
        raise InputError(
            f"{responses}: {len(unknown):,} of {len(stimuli):,} stimuli, such as "
            f"{unknown.iloc[0]}, are not in {corpus}. Name their corpus with dataset= and split=."
        )
    is_real = manifest.trials["label"].to_numpy()[rows] == "bonafide"
    if len(differing := stimuli["stimulus"][is_real != stimuli["truth"]]):
        raise InputError(
            f"{responses}: the truth of {len(differing):,} stimuli, such as {differing.iloc[0]}, "
            f"contradicts their label in {corpus}. In truth, 1 means real speech."
        )
    return np.sort(rows)


def draw_rows(trials: pd.DataFrame, count: int | None, rng: np.random.Generator) -> np.ndarray:
    """Rows in rising order: all, or half of `count` from each class as far as it has them."""
    if count is None:
        return trials.index.to_numpy()
    is_real = (trials["label"] == "bonafide").to_numpy()
    classes = (trials.index[is_real], count // 2), (trials.index[~is_real], count - count // 2)
    drawn = [rng.choice(rows, min(len(rows), share), replace=False) for rows, share in classes]
    return np.sort(np.concatenate(drawn))


@dataclass(frozen=True, eq=False)
class VirtualListener:
    name: str
    group: str
    simulator: dict[str, Any]  # its fixed implant
    dev_rows: np.ndarray
    test_rows: np.ndarray

    def answers(self, dev: pd.DataFrame, tested: pd.DataFrame) -> pd.DataFrame:
        """Trial-table rows, from the score tables of its dev and test clips."""
        calibration, scores = Calibration.fit(dev), tested["score"].to_numpy()
        return pd.DataFrame(
            {
                "listener": self.name,
                "group": self.group,
                "stimulus": tested["utterance"],
                "truth": (tested["label"] == "bonafide").astype(int),
                "response": (~calibration.is_spoof(scores)).astype(int),
                "trial_kind": REAL_FAKE,
                "attack": tested["attack"],
                "family": tested["family"],
                "rating": scores - calibration.threshold,
                "simulated": True,
                **{name: self.simulator[name] for name in FITTING},
                "score": scores,
                "threshold": calibration.threshold,
                "dev_eer": tie_aware_eer(*class_scores(dev)),
            }
        )


def listener_table(trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each listener, with an EER that does not depend on its threshold."""

    def measured(own: pd.DataFrame) -> dict[str, float]:
        real, fake = (own["score"][own["truth"] == truth] for truth in (1, 0))
        accuracy = (own["truth"] == own["response"]).mean()
        return {"n_trials": len(own), "accuracy": accuracy, "eer": tie_aware_eer(real, fake)}

    given = ["listener", "group", "simulated", *FITTING, "threshold", "dev_eer"]
    listeners = trials.groupby("listener", sort=False)
    return pd.DataFrame(own[given].iloc[0].to_dict() | measured(own) for _, own in listeners)
