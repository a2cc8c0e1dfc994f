"""What is particular to the envelope detector. `test_detectors` has what holds for all."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from cidet.errors import InputError
from cidet.models import Clips, build_detector
from cidet.models.envelope import BandEnvelopes
from cidet.transforms.implant.cochlea import TONE_HZ


@pytest.fixture(scope="module")
def detector():
    torch.manual_seed(0)
    return build_detector({"architecture": "envelope", "channels": 4}).eval()


@pytest.mark.parametrize("band", range(3, 17))
def test_a_band_follows_its_own_tone_and_not_its_neighbours(band):
    times_s = np.arange(16000) / 16000
    swell = 1 + 0.8 * np.sin(2 * np.pi * 4 * times_s)
    amplitudes = np.where(np.arange(17)[:, None] == band, swell, 1)
    sound = (amplitudes * np.sin(2 * np.pi * np.outer(TONE_HZ, times_s))).sum(0)
    levels, counts = BandEnvelopes(16000)(torch.tensor(sound)[None], torch.tensor([16000]))
    heard = 2 * np.sqrt(levels[0, :200].exp().numpy() * np.mean(sound**2))
    assert counts.tolist() == [200]
    np.testing.assert_allclose(heard[5:-5, 1:], amplitudes.T[::80][5:-5, 1:], atol=0.06)


@given(gain_db=st.floats(-60, 20))
@torch.no_grad()
def test_loudness_makes_no_difference(detector, gain_db):
    clips = torch.randn(2, 8000, generator=torch.Generator().manual_seed(0))
    louder = detector(clips * 10 ** (gain_db / 20))
    torch.testing.assert_close(louder, detector(clips), rtol=0, atol=1e-4)


@torch.no_grad()
def test_each_network_is_scored_on_four_classes_and_the_score_is_their_mean_log_odds(detector):
    waveform, lengths = torch.randn(4, 8000), torch.tensor([8000, 5000, 7000, 300])
    is_bonafide, forgeries = torch.tensor([True, False, False, False]), torch.tensor([0, 0, 1, 2])
    clips = Clips(waveform, lengths, waveform, list("abcd"), is_bonafide, True, forgeries)
    logs = log_softmax(detector.logits(waveform, lengths).double().numpy(), axis=1)
    expected = -0.98 * logs[range(4), range(4)].mean() - 0.02 * logs.mean()
    assert detector.batch_loss(clips).item() == pytest.approx(expected, rel=1e-5)
    real = np.exp(logs[:, 0])
    np.testing.assert_allclose(detector.score(clips), np.log(real / (1 - real)).mean(1), atol=1e-5)


@pytest.mark.parametrize("views", [[], ["level"], "levels"])
def test_bad_views_are_named(views):
    with pytest.raises(InputError, match=r"detector\.views"):
        build_detector({"architecture": "envelope", "views": views})
