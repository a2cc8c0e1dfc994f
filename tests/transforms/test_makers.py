"""`hires120`, `ace` and `cis` beyond their references: nerve, pitch, gradients and settings."""

import numpy as np
import pytest
import scipy.signal
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cidet.errors import InputError
from cidet.runtime.composition import config_option
from cidet.transforms import ACE, CIS, GMT, HiRes120, simulator_label
from cidet.transforms.implant import cochlea
from cidet.transforms.implant.followers import Follower, Shape, whole_segments
from tests.signals import babble, band_level_db, level_db, snr_db, tone

every_maker = pytest.mark.parametrize("maker", [HiRes120, ACE, CIS])
CLIP = babble(3000)[None]


def dense_nerve(pulses_ua, places_hz, block, decay_ms=1.5, spread=1):
    """From (electrode, sample), written out sample by sample in float64."""
    octaves = np.log2(cochlea.PLACES_HZ[:, None] / places_hz) / spread
    weights = np.interp(octaves, cochlea._SPREAD_OCTAVES, cochlea._SPREAD_WEIGHT)
    activity = np.expm1(5 * np.clip(1.25 * (weights @ pulses_ua - 50) / 550, 0, 1)) / np.expm1(5)
    follower, state, decay = np.zeros_like(activity), 0, np.exp(-1 / 55.556 / decay_ms)
    for n, now in enumerate(activity.T):
        state = follower[:, n] = np.maximum(decay * state + (1 - decay) * now, now)
    blocks = follower[:, : follower.shape[1] // block * block].reshape(len(follower), -1, block)
    energy = (blocks.sum(axis=2) + blocks[..., -1]) / block
    return cochlea.TONE_WEIGHTS[: len(weights), 2:].T @ energy


@settings(max_examples=6)
@given(st.integers(1, 12), st.sampled_from([2, 3, 8]), st.floats(0.3, 3), st.sampled_from([1, 3]))
def test_cis_drives_the_nerve_as_the_dense_model_does(channels, divisor, spread, block_ms):
    places_hz, rate = np.geomspace(300, 5000, channels), 4000 / divisor
    given = {"places_hz": places_hz, "spread": spread, "block_ms": block_ms, "true_comfort": 500}
    cis = CIS(rate, channels=channels, **given)
    currents = cis.stages(CLIP).currents[0].double().numpy()
    number, hop = np.arange(currents.size), 12 * divisor
    pulses = np.zeros((channels, currents.shape[1] * hop * 55556 // 48000 + 1))
    times = number * hop * 55556 // (channels * 48000)
    pulses[number % channels, times] = 50 + 450 * 1.17 * (currents.T.ravel() - 60) / (500 - 60)
    expected = dense_nerve(
        pulses[:, :-1], places_hz, round(55.556 * block_ms), 2 * block_ms, spread
    )
    assert snr_db(cis.tone_amplitudes(CLIP)[0, 2:], expected) > 80


def test_aces_electrodogram_and_nerve_hold_each_pulse_at_its_electrode_and_time():
    places_hz = np.geomspace(300, 5000, 20)
    ace = ACE(720, 5, electrodes_off=[21, 3], places_hz=places_hz, true_threshold=120)
    stages, active = ace.stages(CLIP), np.delete(np.arange(22), [1, 19])
    channels, levels, currents_ua = (
        each.flatten().numpy()
        for each in (stages.pulse_channels, stages.pulse_levels, stages.pulse_ua)
    )
    times, ours = np.arange(len(levels)) * 23 * 55556 // (5 * 16000), ace.electrodogram(CLIP)[0]
    expected, felt = np.zeros(ours.shape), np.zeros((20, ours.shape[1]))
    expected[active[channels], times] = -currents_ua
    expected[active[channels], times + 1] = currents_ua
    assert expected.any() and np.array_equal(ours, expected)
    largest = ace.electrode_currents(CLIP)[0].numpy()
    assert np.array_equal(largest[active[channels], np.arange(len(levels)) // 5], currents_ua)
    felt[channels, times] = (50 + 450 * 0.84 * (levels - 120) / 80).clip(0)
    assert snr_db(ace.tone_amplitudes(CLIP)[0, 2:], dense_nerve(felt, places_hz, 80)) > 80


@settings(max_examples=10)
@given(st.integers(1, 22), st.integers(1, 12), st.integers(0, 99))
def test_ace_fires_the_strongest_channels_and_the_higher_wins_a_tie(channels, maxima, seed):
    maxima = min(maxima, channels)
    power = torch.randint(5, (1, channels, 32), generator=torch.Generator().manual_seed(seed))
    _, fired = ACE(maxima=maxima, channels=channels)._processor._selected(power.float(), 0)
    strongest = power.mT.argsort(stable=True)[..., -maxima:]
    assert torch.equal(fired, strongest.sort(descending=True).values)


def test_hires120_at_another_rate_drives_the_nerve_as_the_dense_model_does():
    hires = HiRes120(926)
    assert hires.cycle_rate_hz == pytest.approx(926, abs=0.1)
    pulses = hires.electrodogram(CLIP)[0].double().numpy().clip(0)
    expected = dense_nerve(pulses, np.geomspace(381.5, 5046.4, 16), 60)
    assert snr_db(hires.tone_amplitudes(CLIP)[0, 2:], expected) > 80


def test_hires120_on_the_toolboxs_blocks_is_gmt_without_its_hum():
    ours = HiRes120(block_ms=5, channels=9).tone_amplitudes(CLIP)
    theirs = GMT(presentation_db_spl=65, channels=9).tone_amplitudes(CLIP)
    assert torch.equal(ours[:, 2:], theirs[:, 2:]) and not ours[:, :2].any()


def strongest_modulation_hz(simulator, f0_hz):
    """Of two unresolved harmonics, which beat at their fundamental."""
    lower_hz = 4500 if isinstance(simulator, HiRes120) else 6000  # both within one channel
    harmonics = tone(lower_hz, 24000) + tone(lower_hz + f0_hz, 24000)
    heard = simulator(harmonics[None])[0, 8000:].numpy()
    frequencies_hz, power = scipy.signal.periodogram(heard**2, 16000)
    return frequencies_hz[30 + power[30:500].argmax()]


@every_maker
def test_voice_pitch_comes_out_at_its_own_rate_unlike_on_the_toolboxs_blocks(maker):
    simulator = maker(carrier="tone")
    for f0_hz in (120, 160, 220, 300):
        assert strongest_modulation_hz(simulator, f0_hz) == pytest.approx(f0_hz, abs=2)
    toolbox = maker(carrier="tone", block_ms=5)
    assert strongest_modulation_hz(toolbox, 160) < 100


@every_maker
def test_a_steady_sound_gains_no_beat_from_the_pulse_rate(maker):
    amplitudes = maker().tone_amplitudes(tone(4000, 24000)[None])[0, :, 1000:-9].sum(dim=0)
    assert amplitudes.std() / amplitudes.mean() < 0.02


def test_noise_bands_carry_the_tones_levels_but_no_lines():
    clip = 0.02 * torch.randn(1, 96000, generator=torch.Generator().manual_seed(0))
    tones, noise = CIS(carrier="tone")(clip)[0], CIS()(clip)[0]
    assert level_db(noise) == pytest.approx(-25, abs=1e-4)
    for band in range(3, 16):
        edges_hz, centre_hz = cochlea.TONE_EDGES_HZ[band : band + 2], cochlea.TONE_HZ[band]
        assert abs(band_level_db(noise, *edges_hz) - band_level_db(tones, *edges_hz)) < 1.5
        line = centre_hz - 3, centre_hz + 3
        assert band_level_db(noise, *line) < band_level_db(tones, *line) - 8


@pytest.mark.parametrize(
    "simulator",
    [
        HiRes120(2900, channels=9),
        ACE(rounds_levels=False, presentation_db_spl=80),
        ACE(rounds_levels=False, power_sum=True, channels=7, carrier="tone"),
        CIS(presentation_db_spl=102, saturation=0.1),
        CIS(800, channels=5, true_threshold=100),
    ],
)
def test_gradients_match_finite_differences(simulator):
    generator = torch.Generator().manual_seed(0)
    clips = torch.stack([babble(3000, seed, dtype=torch.float64) for seed in range(2)])
    weights, step = torch.randn(2, *clips.shape, dtype=torch.float64, generator=generator)

    def loss(waveform):
        return (simulator(waveform, [3000, 1901]) * weights).sum()

    (gradient,) = torch.autograd.grad(loss(clips.requires_grad_()), clips)
    change = (loss(clips + 1e-11 * step) - loss(clips - 1e-11 * step)).item() / 2e-11
    assert (gradient * step).sum().item() == pytest.approx(change, rel=1e-3)


@pytest.mark.parametrize("shape", Shape)
@settings(max_examples=4)
@given(st.integers(1, 400), st.floats(0.8, 0.999), st.floats(0, 2))
def test_followers_equal_their_recurrences(shape, samples, decay, start):
    generator = torch.Generator().manual_seed(samples)
    signal = torch.randn(1, whole_segments(samples), generator=generator).double().requires_grad_()
    x, states = 1.5 * signal[0, :samples], [torch.tensor(start, dtype=torch.float64)]
    for taken in {Shape.LEVEL: x**2, Shape.LIMITER: x.abs()}.get(shape, x):
        mixed = decay * states[-1] + (1 - decay) * taken * (shape != Shape.LIMITER)
        states.append(mixed.maximum(taken) if shape >= Shape.LIMITER else mixed)
    y = torch.stack(states[1:])
    expected = {
        Shape.SMOOTH: y,
        Shape.HIGHPASS: x - y,
        Shape.LEVEL: y.clamp(min=1.2).log2(),
        Shape.LIMITER: 1 / y.clamp(min=1),
        Shape.COMPRESSOR: 2 ** (-y.relu() / 3 - (y - 1.2).relu() / 6),
    }
    both = Follower(shape, decay, start, 1.5, 1.2)(signal)[0, :samples], expected[shape]
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad(x.exp().sum(), signal) for x in both))


@pytest.mark.parametrize(
    ("maker", "threshold", "comfort"), [(HiRes120, 5, 45), (CIS, 5, 45), (ACE, 20, 170)]
)
def test_any_map_counts_as_well_fitted_unless_the_true_levels_differ(maker, threshold, comfort):
    fitted, usual = maker(threshold=threshold, comfort=comfort), maker()
    assert snr_db(fitted.tone_amplitudes(CLIP), usual.tone_amplitudes(CLIP)) > 35
    assert fitted.electrode_currents(CLIP).max() < 0.6 * usual.electrode_currents(CLIP).max()
    weak = maker(threshold=threshold, comfort=comfort, true_comfort=1.5 * comfort)
    assert weak.tone_amplitudes(CLIP).sum() < 0.6 * fitted.tone_amplitudes(CLIP).sum()


@pytest.mark.parametrize(
    ("maker", "edges_hz", "row"),
    [
        (ACE, [188, 1500, 2500, 3500, 7938], 7),
        (CIS, [200, 1500, 2500, 3500, 8000], 4),
        (HiRes120, [300, 1000, 1900, 5000, 8000], 8),
    ],
)
def test_a_frequency_table_sends_a_tone_to_its_electrode(maker, edges_hz, row):
    currents = maker(edges_hz=edges_hz).electrode_currents(tone(2000, 4000)[None])[0].mean(dim=1)
    assert currents.argmax() == row and (currents > 0).sum() <= len(edges_hz)


@every_maker
def test_a_dead_region_is_silent_and_leaves_the_rest_alone(maker):
    dead, living = (
        maker(dead_regions_hz=each).tone_amplitudes(CLIP)[0] for each in ([[900, 2500]], [])
    )
    inside = (cochlea.TONE_HZ > 1000) & (cochlea.TONE_HZ < 2300)
    outside = (cochlea.TONE_HZ < 750) | (cochlea.TONE_HZ > 2700)
    assert living[inside].any() and not dead[inside].any()
    assert snr_db(dead[outside], living[outside]) > 100


@pytest.mark.parametrize(
    ("maker", "array", "lost"), [(ACE, "contour_advance", 5), (CIS, "standard", 3)]
)
def test_anatomical_places_raise_the_pitch_and_warn_of_lost_contacts(maker, array, lost):
    with pytest.warns(UserWarning, match=f"ends at 8000 Hz, and {lost} of"):
        placed = maker(places_hz=array)
    strongest = [
        each.tone_amplitudes(tone(500, 4000)[None]).sum(2).argmax() for each in (placed, maker())
    ]
    assert strongest[0] > strongest[1]


@pytest.mark.parametrize("name", ["hires120", "ace", "cis"])
def test_the_config_holds_the_defaults_and_long_lists_get_short_labels(name):
    given = config_option("simulator", name)
    assert simulator_label(given) == name
    dead = given | {"dead_regions_hz": [[1000, 2000]]}
    assert simulator_label(dead) == f"{name}+dead_regions_hz_1000_2000"
    lists = [150] * 12, [150.0] * 12, [150] * 11 + [151]
    first, same, other = (simulator_label(given | {"comfort": each}) for each in lists)
    assert first == same != other and len(first) < 30


@pytest.mark.parametrize(
    ("maker", "given", "message"),
    [
        (ACE, {"rate": 1800, "maxima": 9}, "room for 8 maxima"),
        (ACE, {"channels": 6, "maxima": 8}, "at most the 6 channels"),
        (ACE, {"maxima": 7.5}, "whole number"),
        (ACE, {"comfort": [200] * 21 + [300]}, "Electrode 1: its comfort must be from 0 to 255"),
        (ACE, {"comfort": [200] * 20, "threshold": [100] * 19}, "comfort lists 20 values, but 19"),
        (ACE, {"comfort": [200] * 23}, "from 1 to 22 electrodes"),
        (ACE, {"edges_hz": [188, 200, 4000]}, "Electrode 22: its band holds none"),
        (ACE, {"places_hz": "standard"}, "must be one of contour_advance"),
        (CIS, {"rate": 1500}, "1333 and 2000"),
        (CIS, {"true_comfort": 60}, "true_comfort must lie above its true_threshold"),
        (CIS, {"electrodes_off": [0]}, "from 1 to 12"),
        (CIS, {"electrodes_off": [1], "channels": 4}, "already fix channels"),
        (CIS, {"edges_hz": [100, 900, 800]}, "must rise"),
        (CIS, {"dead_regions_hz": [[2000, 1000]]}, "lower edge first"),
        (CIS, {"dead_regions_hz": [1000, 2000]}, "dead_regions_hz must be"),
        (CIS, {"dead_regions_hz": [[0, 9000]]}, "whole nerve"),
        (HiRes120, {"electrodes_off": list(range(2, 17))}, "from 2 to 16 electrodes"),
        (HiRes120, {"channels": 4, "edges_hz": [300, 8000]}, "must list 5 edges"),
        (HiRes120, {"block_ms": 6}, "block_ms must be"),
    ],
)
def test_bad_settings_are_named(maker, given, message):
    with pytest.raises(InputError, match=message):
        maker(**given)
