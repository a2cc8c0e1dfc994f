"""The pre-processor as a stage."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cidet.errors import InputError
from cidet.transforms import MVC, Chain
from cidet.transforms.channel import Phone
from cidet.transforms.preprocessor import LearnedPreprocessor, stages
from tests.signals import babble, band_level_db, level_db, snr_db


def taught(seed=0, **settings):
    """One whose gains swing widely with the sound."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        stage = LearnedPreprocessor(**settings)
        torch.nn.init.normal_(stage.network.last.weight, std=0.2)
    return stage


FROZEN, SPEECH = taught().frozen(), babble(6000)[None]


def test_it_starts_as_the_identity_and_can_learn_from_there():
    stage = LearnedPreprocessor()
    heard = stage(SPEECH)
    assert torch.equal(heard, SPEECH) and not stage.penalty(SPEECH, torch.tensor([True])).any()
    heard.square().sum().backward()
    assert stage.network.last.weight.grad.abs().min() > 0
    assert sum(each.numel() for each in stage.parameters()) < 25_000


@given(st.integers(200, 5800))
def test_it_looks_less_than_10_ms_ahead(onset):
    other = torch.cat([SPEECH[:, :onset], babble(6000, seed=1)[None, onset:]], dim=1)
    first_change = (FROZEN(other) != FROZEN(SPEECH)).nonzero()[0, 1]
    assert onset - 128 < first_change <= onset


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=4))
def test_a_clip_does_not_depend_on_its_batch(lengths):
    batch = torch.stack([babble(3000, seed) for seed in range(len(lengths))])
    for clip, heard, n in zip(batch, FROZEN(batch, lengths), lengths, strict=True):
        torch.testing.assert_close(heard[:n], FROZEN(clip[None, :n])[0], atol=2e-5, rtol=0)
        assert not heard[n:].any()


@pytest.mark.parametrize("samples", [4096, 4097, 8192 + 100, 13000])
def test_pieces_give_the_sound_and_the_gradient_of_the_whole(samples, monkeypatch):
    monkeypatch.setattr(stages, "_PIECE", 4096)
    clip = babble(samples, dtype=torch.float64)[None].requires_grad_()
    pieced, whole = taught()(clip), taught().network.double()(clip)
    assert pieced.dtype == torch.float64 and snr_db(pieced.detach(), whole.detach()) > 200
    ours, expected = (torch.autograd.grad(each.square().sum(), clip)[0] for each in (pieced, whole))
    assert snr_db(ours, expected) > 200


def test_it_does_the_same_at_any_level_and_keeps_silence():
    assert snr_db(FROZEN(SPEECH), SPEECH) < 10
    assert snr_db(100 * FROZEN(SPEECH / 100), FROZEN(SPEECH)) > 60
    stage, silence = taught(), torch.zeros(1, 500, requires_grad=True)
    (stage(silence).sum() + stage.penalty(silence, torch.tensor([True])).sum()).backward()
    assert not stage(silence).any()
    assert all(each.grad.isfinite().all() for each in (silence, *stage.parameters()))


def test_the_penalty_measures_what_is_done_to_the_sound():
    stage = taught(max_gain_db=6, distortion_weight=1, level_weight=0)
    stage.network.last.register_forward_hook(lambda *seen: torch.full_like(seen[-1], -50))
    assert snr_db(stage(SPEECH).detach(), SPEECH * 10 ** (-6 / 20)) > 100  # at the bound
    penalties = stage.penalty(SPEECH.repeat(2, 1), torch.tensor([True, False]))
    assert penalties.tolist() == pytest.approx([36, 0])

    stage = taught(distortion_weight=0, level_weight=1)
    heard = stage(SPEECH).detach()[0]
    padded = torch.nn.functional.pad(SPEECH, (0, 999))
    for clip in (SPEECH, padded):
        penalty = stage.penalty(clip, torch.tensor([False])).item()
        assert penalty**0.5 == pytest.approx(abs(level_db(heard) - level_db(SPEECH)), abs=0.05)
    bands = [(low, low + 1000) for low in range(0, 8000, 1000)]
    assert all(abs(band_level_db(heard, *b) - band_level_db(SPEECH[0], *b)) < 12.5 for b in bands)


def test_the_penalty_is_for_what_the_channel_lets_through():
    chain, real = Chain(MVC(), channel=Phone(), preprocessor=taught()), torch.tensor([True])
    expected = chain.preprocessor.penalty(Phone()(SPEECH), real)
    assert torch.equal(chain.penalty(SPEECH, [6000], [0], real), expected)
    assert torch.equal(chain(SPEECH), MVC()(chain.preprocessor(Phone()(SPEECH))))


def test_it_exports_for_any_length(tmp_path):
    torch.export.save(FROZEN.exported(), tmp_path / "stage.pt2")
    program = torch.export.load(tmp_path / "stage.pt2").module()
    for clips, samples in [(1, 1), (1, 63), (3, 64), (2, 4001), (1, 70000)]:
        batch = torch.stack([babble(samples, seed) for seed in range(clips)])
        torch.testing.assert_close(program(batch), FROZEN(batch), atol=2e-5, rtol=0)


def test_a_frozen_one_is_known_by_its_weights_and_cannot_change():
    chain = Chain("mvc", preprocessor=copy.deepcopy(FROZEN)).half().requires_grad_()
    assert chain.label == f"learned_{FROZEN.digest}-mvc" and not chain.parameter_groups(1.0)
    assert torch.equal(chain.changed({"simulator": None})(SPEECH), taught()(SPEECH))
    others = [taught(seed=1).frozen(), taught(max_gain_db=6).frozen()]
    assert len({each.digest for each in (FROZEN, taught().frozen(), *others)}) == 3

    rebuilt = Chain.from_settings(chain.settings)
    with pytest.raises(InputError, match="do not hold the weights"):
        rebuilt(SPEECH)
    with pytest.raises(InputError, match="not the weights"):
        rebuilt.preprocessor.load_state_dict(others[0].state_dict())


def test_labels_and_refusals():
    assert Chain(preprocessor="none").settings == Chain().settings
    assert Chain("mvc", preprocessor="learned").label == "jointly_learned-mvc"
    assert Chain(preprocessor=taught(max_gain_db=6)).label == "jointly_learned+max_gain_db_6-none"
    for words, make in {
        "learned nothing": LearnedPreprocessor().exported,
        "preprocessor.max_gain_db": lambda: LearnedPreprocessor(max_gain_db=-1),
        "16000": lambda: Chain(preprocessor="learned", sample_rate=8000),
        "load_preprocessor": lambda: Chain(preprocessor={"name": "learned", "weights_file": "a"}),
        "as a channel": lambda: Chain(preprocessor=Phone()).label,
    }.items():
        with pytest.raises(InputError, match=words):
            make()
