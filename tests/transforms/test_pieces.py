"""A long clip, simulated in pieces, sounds as it would in one."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cidet.transforms import ACE, CIS, GMT, MVC, ChannelVocoder, HiRes120, Population, clips
from cidet.transforms.gmt import timing
from cidet.transforms.implant import processor, resynthesis
from cidet.transforms.pieces import joined, overlapping
from cidet.transforms.vocoder import simulator as vocoder
from tests.signals import babble, snr_db

PERIOD = 86400  # samples in the shortest piece that GMT can have
GMTS = partial(Population, makers="gmt", carrier="tone", presentation_db_spl=None)
SPEECH = babble(12345)


def long_clip(samples):
    """Loud, soft and sudden by turns, so that no state is at rest where pieces meet."""
    loudness = np.random.default_rng(0).lognormal(0, 1.5, samples // 3000 + 1).repeat(3000)
    return torch.tensor(np.resize(SPEECH, samples) * loudness[:samples]).float()[None]


@pytest.fixture
def built(monkeypatch):
    """A simulator that works in the smallest pieces, or in one."""

    def build(kind, is_whole, **settings):
        monkeypatch.setattr(timing, "PERIODS_PER_PIECE", 99 if is_whole else 1)
        monkeypatch.setattr(processor, "_PIECE_S", 99 if is_whole else 1.3)
        monkeypatch.setattr(resynthesis, "_PIECE_SAMPLES", 10**9 if is_whole else 777 * 278)
        monkeypatch.setattr(vocoder, "_PIECE_VALUES", 10**9 if is_whole else 1)
        monkeypatch.setattr(vocoder, "_KEPT_VALUES", 50000)
        return kind(**settings)

    return build


@pytest.mark.parametrize(
    ("kind", "settings", "samples"),
    [
        (GMT, {}, 2 * PERIOD + 20000),
        (GMT, {"carrier": "noise", "presentation_db_spl": 70}, PERIOD + 20000),
        (GMT, {"sample_rate": 1000}, 12000),
        (GMT, {"sample_rate": 8004}, 28 * 8004),
        (GMTS, {}, PERIOD + 20000),
        (HiRes120, {"rate": 2900}, PERIOD + 20000),
        (ACE, {"rounds_levels": False}, 64000),
        (CIS, {"sample_rate": 22050, "rate": 1333, "carrier": "tone"}, 55000),
        (MVC, {}, 30000),
        (ChannelVocoder, {"carrier": "tone", "peaks": 3, "residual_hearing_hz": 200}, 50000),
        (ChannelVocoder, {"synthesis_slope_db_per_octave": 6, "envelope_cutoff_hz": 16}, 90000),
        (ChannelVocoder, {"envelope": "hilbert", "channels": 2}, 190000),
    ],
)
def test_sound_and_gradient_equal_those_of_one_piece(built, kind, settings, samples):
    clip, results = long_clip(samples).double(), []
    weights = torch.randn(clip.shape, generator=torch.Generator().manual_seed(0))
    for is_whole in (False, True):
        simulator, watched = built(kind, is_whole, **settings), clip.clone().requires_grad_()
        heard = simulator(watched, seeds=[3])
        (heard * weights).sum().backward()
        assert torch.equal(simulator(clip, seeds=[3]), heard)  # lean, without gradients
        results.append((heard.detach(), watched.grad))
    for in_pieces, whole in zip(*results, strict=True):
        assert whole.any() and snr_db(in_pieces, whole) > 140


def test_the_processor_fires_the_same_pulses_to_the_bit(built):
    clip = long_clip(2 * PERIOD + 20000)
    whole = built(GMT, True).electrode_currents(clip)
    assert torch.equal(built(GMT, False).electrode_currents(clip), whole)
    part = built(GMT, False).electrode_currents(clip, cycles=slice(9000, 11000))
    assert torch.equal(part, whole[..., 9000:11000])


def test_aces_electrodes_are_joined_with_their_currents(built):
    clip, span = long_clip(50000).double(), slice(900, 2500)
    whole = built(ACE, True).electrode_currents(clip)[..., span]
    assert torch.equal(built(ACE, False).electrode_currents(clip, cycles=span), whole)


def test_envelopes_of_a_span_are_those_of_the_whole(built):
    clip = long_clip(40000)
    whole = built(MVC, True).envelopes(clip)[..., 15000:36000]
    assert snr_db(built(MVC, False).envelopes(clip, samples=slice(15000, 36000)), whole) > 110


@pytest.mark.parametrize(("kind", "cut"), [(GMTS, PERIOD), (ACE, 20808), (CIS, 20800), (MVC, 8192)])
def test_clips_that_end_near_a_cut_depend_on_neither_padding_nor_neighbours(built, kind, cut):
    simulator = built(kind, False)
    lengths = [cut + extra for extra in (-1, 0, 1, 170, 2048, 6500, 8700)]
    batch = long_clip(cut + 9000).expand(len(lengths), -1)
    # Not through `forward`, which on a CPU would spare most of them the longest one's width.
    given = torch.tensor(lengths)
    together = simulator.simulate(clips.without_padding(batch, given), given, given)
    for length, heard in zip(lengths, together, strict=True):
        assert torch.equal(heard[:length], simulator(batch[:1, :length], seeds=[length])[0])
        assert not heard[length:].any()


@given(st.integers(1, 40), st.integers(1, 12), st.integers(-45, 45), st.integers(-45, 45))
def test_joined_pieces_give_any_span(total, hop, start, stop):
    span = slice(start, stop)
    signal = torch.arange(float(total))[None]
    assert torch.equal(joined(overlapping(signal, hop, 0, 0), total, span), signal[:, span])
