from itertools import pairwise

import numpy as np
import pytest
import scipy.signal
import torch
import torchaudio

from cidet.errors import InputError
from cidet.transforms import GMT
from cidet.transforms.implant import cochlea
from cidet.transforms.polyphase import resampler
from tests.signals import babble, band_level_db, level_db, snr_db, tone


def dense_nerve(electrodogram, spread=1, insertion_shift_mm=0, **_):
    """The nerve model written out sample by sample, in float64."""
    place_mm = np.log10(np.geomspace(381.5, 5046.4, 16) / 165.4 + 0.88) / 0.06  # Greenwood's map
    electrodes_hz = 165.4 * (10 ** (0.06 * (place_mm + insertion_shift_mm)) - 0.88)
    octaves = np.log2(cochlea.PLACES_HZ[:, None] / electrodes_hz) / spread
    weights = np.interp(octaves, cochlea._SPREAD_OCTAVES, cochlea._SPREAD_WEIGHT)
    drive = np.clip(1.25 * (weights @ electrodogram.clip(0) - 50) / 550, 0, 1)
    activity, decay = np.expm1(5 * drive) / np.expm1(5), np.exp(-1 / 555.56)
    follower, state = np.zeros_like(activity), 0
    for n, now in enumerate(activity.T):
        state = follower[:, n] = np.maximum(decay * state + (1 - decay) * now, now)
    blocks = follower[:, : follower.shape[1] // 278 * 278].reshape(len(follower), -1, 278)
    return cochlea.TONE_WEIGHTS[: len(weights)].T @ ((blocks.sum(axis=2) + blocks[..., -1]) / 278)


@pytest.mark.parametrize(
    "settings",
    [
        {"spread": 0.3},
        {"comfort_ua": 900},
        {"spread": 4, "comfort_ua": 350},
        {"spread": 0.05, "channels": 1, "insertion_shift_mm": -0.5},
        {"channels": 6, "insertion_shift_mm": 3.5},
    ],
)
def test_the_sparse_nerve_equals_the_dense_model(settings):
    gmt, clip = GMT(**settings), babble(5000)[None]
    expected = dense_nerve(gmt.electrodogram(clip)[0].double().numpy(), **settings)
    assert expected.any() and snr_db(gmt.tone_amplitudes(clip)[0], expected) > 85


def test_fewer_channels_merge_bands_and_steer_between_the_electrodes_that_are_left():
    gmt, clip = GMT(channels=4), babble(5000)[None]
    active, first_bins = np.array([0, 4, 8, 11, 15]), [5, 12, 23, 38, 119]
    stages = gmt.stages(clip)
    signal = np.pad(stages.gain_controlled.signal[0].double().numpy(), (236, 0))
    frames = np.lib.stride_tricks.sliding_window_view(signal, 256)[::20]
    bins = np.fft.rfft(frames * (np.blackman(256) + np.hanning(256)) / 2) * (-1) ** np.arange(129)
    for channel, (start, stop) in enumerate(pairwise(first_bins)):
        runs = np.add.reduceat(bins[:, start:stop], np.arange(0, stop - start, 4), axis=1)
        expected = np.log2(2**16 * (abs(runs) ** 2).sum(axis=1)).clip(0)
        assert snr_db(stages.envelope[0, : len(frames), channel], expected) > 90

    share = ((stages.peaks.place[0, :, :4].numpy() - active[:-1]) / np.diff(active)).clip(0, 1)
    assert abs(stages.peaks.steering[0, :, :4].numpy() - share).max() <= 1 / 16 + 1e-6
    for pulses in (gmt.electrodogram(clip), gmt.electrode_currents(clip)):
        assert pulses[0].any(dim=1).nonzero().flatten().tolist() == active.tolist()
    usual = GMT(channels=4, threshold_ua=0).electrode_currents(clip)[0]
    fitted = GMT(channels=4, threshold_ua=0, comfort_ua=(50.0 * np.arange(16)).tolist())
    assert snr_db(fitted.electrode_currents(clip)[0], usual * torch.arange(16)[:, None] / 10) > 100


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_the_resampler_is_exact_within_its_pass_band(rate):
    frequency_hz = 0.93 * min(rate, 17400) / 2
    resampled = resampler(rate, 17400)(
        tone(frequency_hz, rate, rate=rate)[None], torch.tensor([rate]), 17400
    )
    expected = tone(frequency_hz, 17400, rate=17400)
    assert snr_db(resampled[0, 500:-500], expected[500:-500]) > 70


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_the_resampler_equals_torchaudios(rate):
    clip = babble(3000, dtype=torch.float64)[None]
    expected = torchaudio.functional.resample(clip, rate, 17400, 64, 0.99, "sinc_interp_kaiser", 9)
    assert snr_db(resampler(rate, 17400)(clip, None, expected.shape[1]), expected) > 130


@pytest.mark.parametrize("rate", [8000, 16000, 48000])
def test_other_rates_hear_the_same_sound(rate):
    native = scipy.signal.sosfilt(
        scipy.signal.cheby2(12, 90, 3600, fs=17400, output="sos"), babble(17400, rate=17400)
    )
    native *= scipy.signal.windows.tukey(17400, 0.1)
    resampled = torch.tensor(scipy.signal.resample(native, rate))[None].float()
    expected = GMT(17400).stages(torch.tensor(native)[None].float()).envelope[0, :860, :12]
    assert snr_db(GMT(rate).stages(resampled).envelope[0, :860, :12], expected) > 60
    assert level_db(GMT(rate)(resampled)) == pytest.approx(-25, abs=1e-4)


@pytest.mark.parametrize("carrier", ["tone", "noise"])
def test_output_is_at_minus_25_dbfs_and_follows_the_input_in_frequency(carrier):
    low, high = GMT(carrier=carrier)(torch.stack([tone(500), tone(4000)]))
    assert [level_db(low), level_db(high)] == pytest.approx([-25, -25], abs=1e-4)
    assert band_level_db(low, 200, 1000) > band_level_db(low, 2500, 6000) + 20
    assert band_level_db(high, 2500, 6000) > band_level_db(high, 200, 1000) + 10


def test_noise_bands_carry_the_tones_levels_but_no_lines():
    clip = 0.02 * torch.randn(1, 96000, generator=torch.Generator().manual_seed(0))
    tones, noise = GMT()(clip)[0], GMT(carrier="noise")(clip)[0]
    for band in range(3, 16):
        edges_hz, centre_hz = cochlea.TONE_EDGES_HZ[band : band + 2], cochlea.TONE_HZ[band]
        assert band_level_db(noise, *edges_hz) == pytest.approx(
            band_level_db(tones, *edges_hz), abs=1.5
        )
        line = centre_hz - 3, centre_hz + 3
        assert band_level_db(noise, *line) < band_level_db(tones, *line) - 8


def test_fitting_levels_set_the_currents_of_each_electrode():
    clip = babble(8000)[None]
    usual = GMT().electrodogram(clip)[0]
    halved = np.where(np.arange(16) % 3 == 0, 0.5, 1)
    fitted = GMT(threshold_ua=(50 * halved).tolist(), comfort_ua=(500 * halved).tolist())
    assert snr_db(fitted.electrodogram(clip)[0], usual * torch.tensor(halved)[:, None]) > 100


def test_a_narrower_input_range_steepens_the_map_about_the_comfort_level():
    clip = babble(8000)[None]
    usual, narrow = (
        GMT(input_range_db=range_db).stages(clip).stimulation.currents_ua.sum(dim=2)[..., :15]
        for range_db in (60, 30)
    )
    assert snr_db(narrow, (500 + 2 * (usual - 500)).clamp(min=0)) > 100


def test_presentation_level_replaces_the_level_of_the_file():
    clip = babble(8000)[None]
    at_65 = clip * 10 ** ((65 - 111.6 - level_db(clip)) / 20)
    expected = GMT().stages(at_65).envelope
    for scale in (0.01, 4):
        assert snr_db(GMT(presentation_db_spl=65).stages(scale * clip).envelope, expected) > 90


def gain_control_workout():
    """Silence-like quiet, a sudden bang, a swell, then a long fade: every branch of the control."""
    envelope = np.concatenate(
        [np.full(3000, 0.02), np.full(500, 60), np.geomspace(1, 30, 5000), np.full(17000, 0.3)]
    )
    return babble(len(envelope), dtype=torch.float64) * torch.tensor(envelope)


@pytest.mark.parametrize(
    "settings",
    [{}, {"carrier": "noise", "presentation_db_spl": 70}, {"channels": 5, "insertion_shift_mm": 2}],
)
def test_gradients_match_finite_differences_with_the_discrete_choices_fixed(settings):
    gmt, workout = GMT(**settings), gain_control_workout()
    clips = torch.stack([workout, babble(len(workout), 1, dtype=torch.float64)]).requires_grad_()
    lengths, generator = [len(workout), 9000], torch.Generator().manual_seed(0)
    weights = torch.randn(clips.shape, dtype=torch.float64, generator=generator)
    (gmt(clips, lengths) * weights).sum().backward()

    def choices(waveform):
        stages = gmt.stages(waveform, lengths)
        return stages.peaks.steering[0], stages.stimulation.carrier[0] < 1

    for start in range(0, len(workout), 4250):
        step = torch.zeros_like(clips)
        step[:, start : start + 4250] = 1e-11 * torch.randn(2, 4250, generator=generator)
        with torch.no_grad():
            assert all(map(torch.equal, choices(clips + step), choices(clips - step)))
            change = ((gmt(clips + step, lengths) - gmt(clips - step, lengths)) * weights).sum() / 2
        assert change.item() == pytest.approx((clips.grad * step).sum().item(), rel=1e-3, abs=0)


def test_the_carriers_depth_passes_a_gradient_through_the_peak_frequency():
    clip = (tone(1400, 3000).double() + 0.01 * babble(3000, dtype=torch.float64))[None]

    def currents(waveform):
        return GMT().stages(waveform).stimulation.currents_ua[0, 100:300, :, 7].sum()

    def peak_hz(waveform):
        return GMT().stages(waveform).peaks.frequency_hz[0, 20:45, 7].sum()

    # Stretching time moves the peak but hardly the envelope.
    chirp = (
        1e-9
        * torch.arange(3000)
        / 3000
        * torch.cos(2 * np.pi * 1400 / 16000 * torch.arange(3000).double())
    )
    for measure in (peak_hz, currents):
        (gradient,) = torch.autograd.grad(measure(clip.requires_grad_()), clip)
        change = (measure(clip + chirp) - measure(clip - chirp)).item() / 2
        assert change > 0
        assert (gradient * chirp).sum().item() == pytest.approx(change, rel=1e-3, abs=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"carrier": "pulse"}, "carrier must be one of tone, noise"),
        ({"channels": 16}, "channels must be a whole number, at least 1 and at most 15"),
        ({"insertion_shift_mm": 11}, "insertion_shift_mm must be"),
        ({"spread": 0}, "spread must be"),
        ({"spread": float("nan")}, "spread must be"),
        ({"comfort_ua": [500] * 15}, "16: one for each electrode"),
        ({"comfort_ua": 40}, "below threshold_ua"),
        ({"threshold_ua": "low"}, "threshold_ua must be"),
        ({"sample_rate": 16001}, "common sample rate"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        GMT(**settings)
