"""Which clips an epoch holds."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cidet.training.sampling import epoch_rows

VOICES = {("bonafide", "-", "a"): 16, ("bonafide", "-", "b"): 1}
VOICES |= {("spoof", "A01", "a"): 81, ("spoof", "A02", "a"): 4, ("spoof", "A02", "b"): 1}
TRIALS = pd.DataFrame(
    [voice for voice, count in VOICES.items() for _ in range(count)],
    columns=["label", "attack", "speaker"],
)


def test_the_share_is_kept_and_voices_count_by_their_square_roots():
    drawn = TRIALS.iloc[epoch_rows(TRIALS, 100_000, 0.75, seed=0)].value_counts(normalize=True)
    expected = [0.75 * 4 / 5, 0.75 / 5, 0.25 * 9 / 12, 0.25 * 2 / 12, 0.25 / 12]
    assert drawn[list(VOICES)].tolist() == pytest.approx(expected, abs=0.004)


@given(count=st.integers(1, 400), seed=st.integers(0, 2**32))
def test_without_a_share_no_clip_gets_ahead_of_another(count, seed):
    rows = epoch_rows(TRIALS, count, None, seed)
    assert len(rows) == count and np.ptp(np.bincount(rows, minlength=len(TRIALS))) <= 1
    assert (rows[:103] == np.random.default_rng(seed).permutation(103)[:count]).all()
