"""Forged fakes, on sounds whose every part can be traced."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from cidet.data.augment import build_augmentation
from cidet.data.augment.filters import recoloured
from cidet.data.augment.forgers import refiltered, spliced
from cidet.data.augment.forgery import REFILTERED, SPLICED, UNFORGED, Forgery
from cidet.errors import InputError

RATE = 16000
TIMES_S = np.arange(2 * RATE) / RATE
seeds = st.integers(0, 2**32)


def tone(hz):
    return (0.3 * np.sin(2 * np.pi * hz * TIMES_S)).astype(np.float32)


def vowel(pitch_hz, formant_hz):
    pulses = np.diff(np.floor(pitch_hz * TIMES_S), prepend=0)
    pole = 0.93 * np.exp(2j * np.pi * formant_hz / RATE)
    return signal.lfilter([0.1], np.poly([pole, pole.conjugate()]), pulses).astype(np.float32)


def strongest_hz(clip):
    return np.fft.rfftfreq(len(clip), 1 / RATE)[abs(np.fft.rfft(clip)).argmax()]


@given(speed=st.floats(0.7, 1.4))
def test_speed_scales_pitch_and_length_alike_and_keeps_the_level(speed):
    played = recoloured(tone(1000), np.zeros(6), speed)
    assert len(played) == pytest.approx(len(TIMES_S) / speed, rel=0.04)
    assert strongest_hz(played) * len(played) / RATE == pytest.approx(2000, abs=1)  # cycles
    assert played.std() == pytest.approx(tone(1000).std(), rel=1e-3)


@pytest.mark.parametrize(("hz", "gain_db"), [(100, -6), (6000, 12)])
def test_the_equaliser_has_the_gains_asked_for(hz, gain_db):
    played = recoloured(tone(hz), np.array([-6, -6, 0, 0, 12, 12]))
    assert 20 * np.log10(played.std() / tone(hz).std()) == pytest.approx(gain_db, abs=0.05)


@given(seed=seeds)
def test_a_splice_jumps_about_in_the_clip(seed):
    """In a rising glide, the pitch tells where each moment came from."""
    glide = (0.3 * signal.chirp(TIMES_S, 300, 2, 4000, "logarithmic")).astype(np.float32)
    fake = spliced(glide, 3 * len(glide), np.random.default_rng(seed))
    hz = np.array([strongest_hz(frame * np.hanning(320)) for frame in fake.reshape(-1, 320)])
    assert hz.min() >= 250 and hz.max() <= 4600
    assert (hz[1:] < 0.95 * hz[:-1]).sum() >= 3


@given(seed=seeds)
def test_no_click_marks_a_join(seed):
    fake = spliced(tone(200), RATE, np.random.default_rng(seed))
    above = signal.sosfiltfilt(signal.butter(8, 2000, "high", fs=RATE, output="sos"), fake)
    assert abs(above[400:-400]).max() < 0.01 * abs(fake).max()


@given(seed=seeds)
def test_refiltering_takes_the_donors_formant_and_keeps_the_pitch(seed):
    fake = refiltered(vowel(125, 750), [vowel(180, 2500)], np.random.default_rng(seed))
    assert len(fake) == len(TIMES_S)
    assert strongest_hz(fake) == pytest.approx(2500, abs=130)
    assert strongest_hz(fake) % 125 == 0


def test_a_steady_voice_that_is_its_own_donor_comes_back():
    clip = vowel(100, 800)  # Every frame is alike, since the period is one hop.
    fake = refiltered(clip, [clip], np.random.default_rng(0))
    np.testing.assert_allclose(fake[1000:-1000], clip[1000:-1000], atol=0.01 * clip.max())


@given(
    kinds=st.lists(
        st.tuples(st.integers(1, 500) | st.integers(6300, 6500) | st.just(30000), st.booleans()),
        min_size=1,
        max_size=6,
    ),
    level=st.sampled_from([0.0, 1e-6, 0.9]),
    seed=seeds,
)
def test_any_batch_keeps_its_clips_and_only_real_ones_are_forged(kinds, level, seed):
    rng, is_bonafide = np.random.default_rng(seed), [is_real for _, is_real in kinds]
    clips = [(level * rng.uniform(-1, 1, size)).astype(np.float32) for size, _ in kinds]
    before, forgery = [clip.copy() for clip in clips], Forgery(0.45, 0.45)
    excerpts, forgeries = forgery(clips, is_bonafide, np.random.default_rng(seed))
    again, _ = forgery(clips, is_bonafide, np.random.default_rng(seed))
    assert all(map(np.array_equal, clips + excerpts, before + again))
    for clip, is_real, excerpt, done in zip(clips, is_bonafide, excerpts, forgeries, strict=True):
        assert is_real or done == UNFORGED
        assert excerpt.dtype == np.float32 and 0 < len(excerpt) <= 1.4 * RATE
        assert 0.45 * abs(clip).max() <= abs(excerpt).max() <= 1.2 * abs(clip).max()


def test_the_shares_are_kept_and_length_and_level_give_no_forgery_away():
    clips = [vowel(100 + n, 500 + 20 * n)[:9000] for n in range(30)]
    forgery, rng = Forgery(spliced_share=0.2, refiltered_share=0.3), np.random.default_rng(0)
    batches = [forgery(clips, [True] * 30, rng) for _ in range(80)]
    kinds = np.concatenate([forgeries for _, forgeries in batches])
    excerpts = [excerpt for each, _ in batches for excerpt in each]
    lengths, peaks = np.array([(len(each), abs(each).max()) for each in excerpts]).T
    for kind, share in {UNFORGED: 0.5, SPLICED: 0.2, REFILTERED: 0.3}.items():
        assert (kinds == kind).mean() == pytest.approx(share, abs=0.05)
        assert lengths[kinds == kind].mean() == pytest.approx(lengths.mean(), rel=0.03)
        assert peaks[kinds == kind].mean() == pytest.approx(peaks.mean(), rel=0.08)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"spliced_share": 0.6, "refiltered_share": 0.4}, "no clip would stay real"),
        ({"spliced_share": -0.1}, "augment.spliced_share"),
        ({"excerpt_s": 0.1}, "augment.excerpt_s"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        build_augmentation({"name": "forgery", **settings})
