import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from benchmarks.shares import CASES, simulate
from cidet.scoring.shares import ErrorShare, SpeakerErrors, count_errors


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.booleans())
def test_without_clusters_the_interval_is_the_exact_one(errors, is_one_speaker):
    speakers = np.arange(len(errors)) * (not is_one_speaker)
    share = ErrorShare([count_errors(np.array(errors), speakers, 0 * speakers)[0]])
    assert share.bounds == pytest.approx(tuple(binomtest(sum(errors), len(errors)).proportion_ci()))
    assert share.covers_speakers == (not is_one_speaker or len(errors) == 1)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5), st.integers(0, 3)), min_size=1))
def test_counts_are_those_of_pandas(rows):
    table = pd.DataFrame(rows, columns=["wrong", "speaker", "group"])
    found = count_errors(*(table[name].to_numpy() for name in table))
    expected = {
        group: own.groupby("speaker")["wrong"].agg(["sum", "size"]).T.to_numpy().tolist()
        for group, own in table.groupby("group")
    }
    assert {group: np.array(each).tolist() for group, each in found.items()} == expected


def test_speakers_who_always_or_never_get_past_count_once_each():
    share = ErrorShare([SpeakerErrors(np.repeat([100, 0], 20), np.full(40, 100))])
    assert share.bounds == pytest.approx(tuple(binomtest(20, 40).proportion_ci()), abs=0.01)


@pytest.mark.parametrize("case", ["one run", "3 seeds that differ widely"])
def test_coverage_and_false_claims(case):
    found = simulate(CASES[case], 60)
    assert 0.92 < found["coverage"] < 0.99 and found["an attack is named"] <= 0.1
