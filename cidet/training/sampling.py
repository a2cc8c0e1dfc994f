"""Which training clips an epoch holds."""

import numpy as np
import pandas as pd


def chances(trials: pd.DataFrame, bonafide_share: float) -> np.ndarray:
    """Of each clip being drawn.

    Within a class, a voice (one speaker under one attack) counts by the square root of its clips.
    So a prolific voice does not drown the rest, and a lone clip is not heard all the time.
    """
    sizes = trials.groupby(["attack", "speaker"])["label"].transform("size")
    weights, labels = sizes**-0.5, trials["label"]
    shares = np.where(labels == "bonafide", bonafide_share, 1 - bonafide_share)
    return (shares * weights / weights.groupby(labels).transform("sum")).to_numpy()


def epoch_rows(
    trials: pd.DataFrame, count: int, bonafide_share: float | None, seed: int
) -> np.ndarray:
    """Without a share, every clip comes once before any comes again."""
    rng = np.random.default_rng(seed)
    if bonafide_share is not None:
        return rng.choice(len(trials), count, p=chances(trials, bonafide_share))
    passes = -(-count // len(trials))
    return np.concatenate([rng.permutation(len(trials)) for _ in range(passes)])[:count]
