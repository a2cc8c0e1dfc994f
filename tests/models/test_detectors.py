"""What holds for every detector, checked on small ones."""

import pytest
import torch
from hypothesis import given
from torch._subclasses.fake_tensor import FakeTensorMode

from cidet.models import build_detector
from tests.models import checks

SMALL = {
    "aasist": {"architecture": "aasist", "crop_s": 0.25, "channels": [8, 8, 12, 12]},
    "air": {"architecture": "air", "crop_s": 0.25, "channels": [8, 8, 16, 16]},
    "envelope": {"architecture": "envelope", "channels": 4},
}
either_precision = pytest.mark.parametrize("bfloat16", [False, True], ids=["float32", "bfloat16"])


@pytest.fixture(scope="module", params=SMALL)
def settings(request):
    return SMALL[request.param]


def tones_and_noise(count):
    """Bona fide clips are tones, and spoofs are noise of the same power."""
    is_bonafide = torch.arange(count) % 2 == 0
    tones = 0.14 * torch.sin(torch.arange(6000) * (0.1 + 0.3 * torch.rand(count, 1)))
    waveform = torch.where(is_bonafide[:, None], tones, 0.1 * torch.randn(count, 6000))
    return waveform, torch.randint(3000, 6000, (count,)), is_bonafide


def train(settings, steps, *, bfloat16=False, seed=0):
    torch.manual_seed(seed)
    detector = build_detector(settings)
    schedules = detector.schedules(3e-3, epochs=1, steps_per_epoch=steps)
    batch = tones_and_noise(6)
    for _ in range(steps):
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = detector.loss(*batch)
        loss.backward()
        for schedule in schedules:
            schedule.optimizer.step()
            schedule.optimizer.zero_grad()
            schedule.step()
    return detector.eval(), batch


@pytest.fixture(scope="module")
def trained(settings):
    return train(settings, 40)


def test_overfits_with_bona_fide_scoring_higher(trained):
    detector, (waveform, lengths, is_bonafide) = trained
    scores = detector(waveform, lengths)
    assert scores[is_bonafide].min() > scores[~is_bonafide].max() + 0.5


@given(lengths=checks.batch_lengths, padding=checks.paddings)
def test_score_ignores_padding_and_neighbours(trained, lengths, padding):
    checks.assert_scores_ignore_padding_and_neighbours(trained[0], lengths, padding)


def test_a_batch_scored_in_pieces_keeps_its_order(trained):
    detector, (waveform, lengths, _) = trained
    checks.assert_pieces_keep_their_order(detector, waveform, lengths, clips=130)


@either_precision
@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize("level", [0.0, 0.1])
def test_tiny_and_silent_clips_give_finite_gradients(settings, level, training, bfloat16):
    torch.manual_seed(0)
    checks.assert_tiny_clips_give_finite_gradients(
        build_detector(settings).train(training), level, bfloat16
    )


def test_input_gradient_matches_finite_differences(settings):
    checks.assert_input_gradient_matches_finite_differences(train(settings, 3)[0])


@either_precision
def test_the_seed_alone_decides_training(settings, bfloat16):
    first, again, other = (
        torch.nn.utils.parameters_to_vector(
            p.flatten() for p in train(settings, 2, bfloat16=bfloat16, seed=seed)[0].parameters()
        )
        for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@torch.no_grad()
def test_state_dict_restores_the_scores(settings, trained, tmp_path):
    detector, (waveform, lengths, _) = trained
    torch.save(detector.state_dict(), tmp_path / "state.pt")
    restored = build_detector(settings).eval()
    restored.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    assert torch.equal(restored(waveform, lengths), detector(waveform, lengths))


def test_lengths_of_another_batch_are_refused(trained):
    detector, (waveform, lengths, _) = trained
    with pytest.raises(ValueError, match="Expected 6 lengths"):
        detector(waveform, lengths[:1])


@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
def test_stays_on_another_device_and_reads_no_value_back(settings, training):
    """Fake tensors have no values to read, and refuse to mix with tensors of another device."""
    detector = build_detector(settings).train(training)
    with FakeTensorMode(allow_non_fake_inputs=True):
        state = dict([*detector.named_parameters(), *detector.named_buffers()])
        state = {k: torch.empty(v.shape, dtype=v.dtype, device="cuda") for k, v in state.items()}
        waveform = torch.empty(3, 5000, device="cuda")
        lengths = torch.empty(3, dtype=torch.int64, device="cuda")
        scores = torch.func.functional_call(detector, state, (waveform, lengths))
    assert (scores.device.type, scores.shape, scores.dtype) == ("cuda", (3,), torch.float32)
