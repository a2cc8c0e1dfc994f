"""A frozen encoder's features are computed once, and change no score."""

import pytest
import torch

from cidet.runtime.array_cache import ArrayCache, lending
from tests.models import test_huggingface, test_ssl

pytestmark = test_huggingface.pytestmark
WAVEFORM = 0.1 * torch.randn(3, 3000, generator=torch.Generator().manual_seed(0))
LENGTHS = torch.tensor([3000, 1900, 1900])


@pytest.fixture
def cache(tmp_path):
    return ArrayCache(tmp_path / "cache", 1e8)


def counting(encoder):
    """The list grows by one for each clip that reaches the encoder's last layer."""
    clips = []
    last = [each for each in encoder.modules() if isinstance(each, torch.nn.Linear)][-1]
    last.register_forward_hook(lambda _, inputs, __: clips.extend(range(len(inputs[0]))))
    return clips


def frozen_ssl(tmp_path, **settings):
    test_ssl.save_model(tmp_path)
    detector = test_ssl.fitted(tmp_path, freeze_front_end=True, **settings).eval()
    return detector, counting(detector.front_end)


def test_ssl_scores_are_the_same_from_the_cache_until_a_weight_changes(tmp_path, cache):
    detector, clips = frozen_ssl(tmp_path)
    plain = detector(WAVEFORM, LENGTHS)
    with lending(cache):
        detector(WAVEFORM[1:2], LENGTHS[1:2])
        assert torch.equal(detector(WAVEFORM, LENGTHS), plain) and len(clips) == 3 + 3
        with torch.autocast("cpu", torch.bfloat16):
            detector(WAVEFORM, LENGTHS)
        assert len(clips) == 9
        next(detector.front_end.parameters()).data.add_(0.5)
        changed = detector(WAVEFORM, LENGTHS)
    assert torch.equal(changed, detector(WAVEFORM, LENGTHS)) and not torch.equal(changed, plain)


@pytest.mark.parametrize(("crop", "kept"), [(None, 2), ("start", 3)])
def test_a_random_crop_is_not_kept(tmp_path, cache, crop, kept):
    detector, clips = frozen_ssl(tmp_path, training_crop=crop)
    with lending(cache):
        for _ in range(3):
            detector.train().loss(WAVEFORM, LENGTHS, torch.tensor([True, False, True])).backward()
    assert len(list(cache.folder.rglob("*.f32"))) == kept and len(clips) == 9 - 2 * kept


@pytest.mark.parametrize("kind", test_huggingface.KINDS)
def test_a_classifiers_head_gets_what_its_encoder_would_give(kind, tmp_path, cache):
    folder = test_huggingface.save_classifier(tmp_path, kind)
    expected = test_huggingface.loaded(folder)(WAVEFORM, LENGTHS)
    detector = test_huggingface.loaded(folder, freeze_encoder=True)
    clips, plain = counting(next(detector.network.children())), detector(WAVEFORM, LENGTHS)
    torch.testing.assert_close(plain, expected, rtol=0, atol=1e-4)
    with lending(cache):
        assert all(torch.equal(detector(WAVEFORM, LENGTHS), plain) for _ in range(3))
    assert len(clips) == 3 + 3
