"""What must hold for every gradient detector."""

import torch
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

batch_lengths = st.lists(st.integers(1, 900) | st.integers(1500, 9000), min_size=1, max_size=4)
paddings = st.sampled_from([0.0, 1e30, float("inf"), float("nan")])


def trained_on(draw_batch, detector, steps, rate, bfloat16):
    (schedule,) = detector.train().schedules(rate, epochs=1, steps_per_epoch=steps)
    for _ in range(steps):
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = detector.loss(*draw_batch())
        loss.backward()
        schedule.optimizer.step()
        schedule.optimizer.zero_grad()
        schedule.step()
    return detector.eval()


@torch.no_grad()
def assert_scores_ignore_padding_and_neighbours(detector, lengths, padding, levels=(0.1,) * 4):
    generator = torch.Generator().manual_seed(sum(lengths))
    clips = [levels[n] * torch.randn(size, generator=generator) for n, size in enumerate(lengths)]
    together = detector(pad_sequence(clips, True, padding), torch.tensor(lengths))
    alone = torch.cat([detector(clip[None]) for clip in clips])
    torch.testing.assert_close(together, alone, rtol=0, atol=1e-4)


@torch.no_grad()
def assert_pieces_keep_their_order(detector, waveform, lengths, clips):
    order = torch.randint(len(waveform), (clips,), generator=torch.Generator().manual_seed(0))
    scores = detector(waveform[order], lengths[order])
    torch.testing.assert_close(scores, detector(waveform, lengths)[order], rtol=0, atol=1e-4)


def assert_tiny_clips_give_finite_gradients(detector, level, bfloat16, of_weights=True):
    lengths = torch.tensor([1, 2, 160, 161, 480, 639, 4000, 5000])
    is_padding = torch.arange(5000) >= lengths[:, None]
    waveform = (level * torch.randn(8, 5000)).masked_fill(is_padding, torch.nan).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        scores = detector(waveform, lengths)
        loss = detector.loss(waveform, lengths, lengths % 2 == 0)
    loss.backward()
    assert scores.dtype == loss.dtype == torch.float32
    assert scores.shape == (8,) and scores.isfinite().all() and loss.isfinite()
    assert waveform.grad.isfinite().all() and not waveform.grad[is_padding].any()
    if of_weights:
        assert all(parameter.grad.isfinite().all() for parameter in detector.parameters())


def assert_input_gradient_matches_finite_differences(detector):
    detector = detector.eval().double()
    waveform = (0.1 * torch.randn(2, 5000, dtype=torch.float64)).requires_grad_()
    lengths = torch.tensor([1500, 5000])
    (gradient,) = torch.autograd.grad(detector(waveform, lengths).sum(), waveform)
    step = 1e-9 * torch.randn_like(waveform)
    with torch.no_grad():
        change = detector(waveform + step, lengths) - detector(waveform - step, lengths)
    assert change.all()
    torch.testing.assert_close((gradient * step).sum(1), change / 2, rtol=1e-3, atol=0)
