"""Vowels from known tubes: what VTR can do, and the limits that its page states."""

import numpy as np
import pytest
from scipy.signal import find_peaks

from cidet.models.vtr.rules import GOAL
from scripts import vtr_controls as controls
from scripts.vtr_controls import IMPOSSIBLE, VOWELS, Tube


def test_the_synthesisers_plain_pipe_resonates_at_odd_quarter_waves():
    hz = np.arange(4000.0)
    gain = controls.flow_gain(Tube(np.full(7, 3.0), 17.5), hz, load=0, loss=0.006)
    assert find_peaks(np.abs(gain))[0].tolist() == [500, 1500, 2500, 3500]


@pytest.mark.parametrize("name", VOWELS)
def test_a_bare_response_gives_back_its_own_tubes_shape(name):
    _, fitted = controls.fitted_response(name)
    matches = {v: controls.correlation(controls.fitted_response(v)[0], fitted) for v in VOWELS}
    assert max(matches, key=matches.get) == name and matches[name] > 0.75


def test_spoken_vowels_are_told_apart_though_their_areas_are_not_the_tubes():
    (_, known), (true, new) = controls.fitted_vowels(100, 0), controls.fitted_vowels(100, 1)
    assert controls.share_told_apart(known, new) >= GOAL
    assert np.median(controls.correlation(true, new), axis=0).min() < 0


@pytest.fixture(scope="module")
def rates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tubes")
    detectors = {word: controls.fitted_detector(folder, word, 40) for word in controls.WORDS}
    return lambda word, name: controls.detection(detectors[word], word, IMPOSSIBLE[name], 16)


@pytest.mark.parametrize(
    ("word", "name"),
    [
        ("two vowels", "half as long"),
        ("one vowel", "a drinking straw"),
        ("one vowel", "a string of beads"),
    ],
)
def test_impossible_tracts_are_flagged_and_new_possible_ones_pass(rates, word, name):
    found = rates(word, name)
    assert found["flagged"] >= GOAL and found["false alarms"] <= 1 - GOAL


@pytest.mark.parametrize(
    ("word", "name"), [("two vowels", "a string of beads"), ("one vowel", "ten times the area")]
)
def test_a_shape_between_two_phones_or_a_mere_change_of_scale_gets_past(rates, word, name):
    assert rates(word, name)["EER"] > 0.3
