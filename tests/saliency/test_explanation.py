"""The plane, the attributions and the checks, with detectors whose hearing is known."""

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from nnAudio.features import MelSpectrogram

from cidet.errors import InputError
from cidet.models import build_detector
from cidet.saliency import Method, Probe, explain
from cidet.saliency.checks import Fate, fates
from cidet.saliency.explanation import integrated_gradients
from cidet.saliency.probe import Plane, band_centres_hz
from cidet.saliency.summary import Summary
from cidet.saliency.views import ClipMaps
from cidet.transforms import GMT, MVC, Simulator
from tests.saliency.support import BandLevels, rows_between
from tests.signals import babble, band_level_db, level_db, tone

LOW = BandLevels({(312, 624): 1})


def test_the_plane_is_nnaudio_s_mel_spectrogram():
    clip = babble(8000)
    mel = MelSpectrogram(16000, 512, n_mels=128, hop_length=160, pad_mode="constant", verbose=False)
    expected = 10 * mel(clip)[0].log10().numpy()
    np.testing.assert_allclose(
        Plane(clip, 16000, None).mel_db, expected.clip(expected.max() - 80), atol=0.02
    )
    loudest = Plane(tone(2000), 16000, None).mel_db[:, 50].argmax()
    assert band_centres_hz(16000)[loudest] == pytest.approx(2000, abs=30)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(samples=st.integers(1, 5000), window=st.none() | st.integers(1, 5000))
def test_full_presence_is_the_clip_and_none_keeps_its_level(samples, window):
    clip = babble(samples, samples)
    plane = Plane(clip, 16000, window)
    whole, flat = plane.sound(torch.tensor([1.0, 0])[:, None, None].expand(2, *plane.mel_db.shape))
    assert torch.equal(whole, clip)
    assert level_db(flat) == pytest.approx(level_db(clip), abs=0.01)
    assert torch.equal(flat[window or samples :], clip[window or samples :])


def test_the_baseline_is_flat_in_frequency_and_time():
    plane = Plane(babble(16000), 16000, None)
    flat = plane.sound(torch.zeros(1, *plane.mel_db.shape))[0]
    assert np.ptp([band_level_db(plane.clip, hz, hz + 1000) for hz in range(0, 8000, 1000)]) > 25
    assert np.ptp([band_level_db(flat, hz, hz + 1000) for hz in range(0, 8000, 1000)]) < 3
    assert np.ptp([level_db(part) for part in flat.split(1600)]) < 3


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("simulator", [GMT(), MVC()], ids=["gmt", "mvc"])
def test_the_explained_score_is_the_real_one_signed_by_the_target(simulator, after):
    clip = babble(6000)
    real = LOW(simulator(clip[None], seeds=[7])).item()
    for target, sign in {"bonafide": 1, "spoof": -1}.items():
        probe = Probe(LOW, clip, target, simulator, after_simulator=after, seed=7)
        found = integrated_gradients(probe, 2, 2, 1)
        assert found.score == pytest.approx(sign * real, rel=1e-6)
        assert np.abs(found.cells).sum() > 0


@pytest.mark.parametrize("method", ["gradients", "occlusion"])
def test_saliency_lies_in_the_only_band_that_is_heard(method):
    explained = explain(Probe(LOW, babble(8000), "bonafide"), Method(method, top_share=0.03))
    assert explained.status == "passed"
    assert explained.mask[rows_between(150, 800)].sum() > 0.9 * explained.mask.sum()


def midpoint_sum(probe, steps):
    path = ((torch.arange(steps) + 0.5) / steps)[:, None, None].repeat(1, *probe.plane.mel_db.shape)
    probe(path.requires_grad_()).sum().backward()
    return path.grad.mean(0).numpy()


def test_tripled_steps_equal_a_plain_midpoint_sum_in_bounded_batches():
    probe, sizes = Probe(LOW, babble(16000), "bonafide"), []
    probe.batch_size = 4
    with LOW.register_forward_hook(lambda _, given, __: sizes.append(len(given[0]))):
        found = integrated_gradients(probe, steps=2, max_steps=18, max_error=1e-9)
    assert found.steps == 18
    assert max(sizes) <= probe.batch_size
    assert sum(sizes) == 18 + 2  # no step is taken twice

    np.testing.assert_allclose(found.cells, midpoint_sum(probe, 18), atol=1e-6)
    assert found.completeness_error < 1e-3


class Threshold(BandLevels):
    """Like a trained detector, it changes its mind within a short stretch of the path."""

    def __init__(self, middle_db, width_db):
        super().__init__(LOW.weights)
        self.middle_db, self.width_db = middle_db, width_db

    def forward(self, waveform, lengths=None):
        return ((super().forward(waveform) - self.middle_db) / self.width_db).sigmoid()


@settings(max_examples=12, deadline=None, derandomize=True)
@given(place=st.floats(0.1, 0.9), width=st.floats(0.004, 0.01))
@example(place=1 / 3, width=0.004)
def test_steps_gather_where_the_score_is_steep_and_give_the_fine_integral(place, width):
    probe = Probe(LOW, babble(1600), "bonafide")
    presences = torch.tensor([place, place + width])[:, None, None]
    at, beyond = probe(presences.expand(-1, *probe.plane.mel_db.shape)).tolist()
    probe = Probe(Threshold(at, beyond - at), probe.plane.clip, "bonafide")
    found, fine = integrated_gradients(probe, 16, 144, 0.01), midpoint_sum(probe, 300)
    assert found.completeness_error <= 0.01 and found.steps <= 48
    assert abs(found.cells - fine).sum() < 0.02 * abs(fine).sum()


def test_a_map_that_stays_incomplete_says_so_without_taking_every_step():
    stepped = BandLevels({(312, 624): 1}, step_db=0.5)  # half of its change passes no gradient
    method = Method("gradients", steps=4, max_steps=400)
    explained = explain(Probe(stepped, babble(4000), "bonafide"), method)
    assert (explained.status, explained.attribution.steps) == ("incomplete", 12)
    assert explained.attribution.completeness_error == pytest.approx(0.5, abs=0.1)


def test_means_leave_out_failed_maps_and_frames_past_a_clip_s_end():
    def clip(frames, is_salient, status="passed"):
        trial = {"attack": "A", "label": "spoof", "family": "tts"}
        mask, sounding = np.zeros((128, frames), bool), np.ones((128, frames), bool)
        mask[rows_between(312, 624) if is_salient else rows_between(0, 100)] = True
        views = {"original": {"status": status, "completeness_error": 0, "method": "gradients"}}
        return ClipMaps(trial, views, {"original_mask": mask, "original_sounding": sounding})

    clips = [clip(2, False), clip(4, True), clip(6, False, "incomplete")]
    summary = Summary(clips, band_centres_hz(16000))
    assert summary.means["A", "original"].values[20].tolist() == [0.5, 0.5, 1, 1]
    bands = summary.tables()["bands"].set_index("band_hz")
    assert bands["share_of_mask"].tolist() == [0.5, 0.5, 0, 0, 0, 0]
    assert bands.loc["312-624", "n_clips"] == 2


@pytest.mark.parametrize("simulator", [None, GMT()], ids=["clean", "gmt"])
@pytest.mark.parametrize("architecture", ["aasist", "air"])
def test_silent_short_and_padded_clips_give_finite_maps(architecture, simulator):
    torch.manual_seed(0)
    detector = build_detector({"architecture": architecture, "channels": [4] * 4, "crop_s": 0.5})
    quick = Method("gradients", steps=2, max_steps=2, max_error=1)

    def explained(clip, after=False):
        result = explain(
            Probe(detector.eval(), clip, "spoof", simulator, after_simulator=after), quick
        )
        assert np.isfinite(result.xrai).all()
        return result

    silent = explained(torch.zeros(3000))
    assert (silent.status, silent.mask.any()) == ("no effect", False)
    assert explained(torch.tensor([0.1])).mask.shape == (128, 1)
    mask = explained(torch.cat([babble(3200), torch.zeros(4000)]), after=True).mask
    assert not mask[:, 22:].any()  # a window reaches 1.6 frames past the last sample
    assert 0.3 <= mask[:, :22].mean() <= 0.45


class HidesHighBand(Simulator):
    """Removes everything above 2 kHz, or only its gradient."""

    def __init__(self, keeps_sound):
        super().__init__()
        self.keeps_sound = keeps_sound

    def simulate(self, waveform, lengths, seeds):
        is_low = torch.fft.rfftfreq(waveform.shape[1], 1 / 16000) < 2000
        low = torch.fft.irfft(torch.fft.rfft(waveform) * is_low)
        return low + (waveform - low).detach() * self.keeps_sound


@pytest.mark.parametrize(
    ("keeps_sound", "expected"), [(False, Fate.LOST), (True, Fate.UNCONFIRMED)]
)
def test_only_occlusion_confirms_that_a_region_is_lost(keeps_sound, expected):
    clip = 0.01 * babble(8000) + tone(500, 8000) + tone(4000, 8000)
    detector = BandLevels({(400, 600): 1, (3800, 4200): 1})
    before = Probe(detector, clip, "bonafide")
    through = Probe(detector, clip, "bonafide", HidesHighBand(keeps_sound))
    two_bands, one_band = (Method("gradients", share, max_error=1) for share in (0.16, 0.08))
    fate = fates(before, explain(before, two_bands), through, explain(through, one_band))
    assert (fate[rows_between(480, 520)] == Fate.STILL_COUNTS).mean() > 0.9
    assert (fate[rows_between(3950, 4050)] == expected).mean() > 0.9


def test_unusable_input_is_refused():
    with pytest.raises(InputError, match="finite samples"):
        Probe(LOW, torch.tensor([float("nan")]), "spoof")
    with pytest.raises(InputError, match="training mode"):
        Probe(BandLevels({}).train(), babble(100), "spoof")
