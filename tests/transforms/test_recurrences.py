"""HiRes 120's recurrences against plain loops."""

from unittest.mock import patch

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from cidet.transforms.gmt import gain_control
from cidet.transforms.gmt.recurrences import linear_scan


@given(st.integers(0, 200), st.sampled_from([1, 16]), st.booleans(), st.booleans(), st.booleans())
def test_a_linear_scan_equals_its_loop(steps, lanes, backwards, is_split, is_constant):
    random = np.random.default_rng(steps)
    keep, add = torch.tensor(random.uniform(0.9, 1, (2, 3, steps, lanes)))
    keep = torch.full_like(keep, 0.97) if is_constant else keep
    state = torch.tensor(random.normal(size=(3, lanes)))
    with patch.object(torch.Tensor, "is_cpu", not is_split):
        states, last = linear_scan(0.97 if is_constant else keep, add, state, backwards)
    expected = torch.empty_like(add)
    for step in range(steps)[:: -1 if backwards else 1]:
        expected[:, step], state = state, keep[:, step] * state + add[:, step]
    torch.testing.assert_close((states, last), (expected, state), rtol=1e-12, atol=1e-12)


def plain_levels(heard):
    """The levels, and the cases that occurred."""
    slow = fast = floor = 0.0005
    hold, levels, cases = 0, [], set()
    for now in heard:
        ceiling, lowered = min(1, 10**0.4 * slow), np.clip(10**-0.4 * now, -1, 1)
        if now > slow and now > ceiling:
            case = "to full scale" if ceiling == 1 else "sudden"
            slow, fast = 0.9967 * slow + 0.0033 * ceiling, 0.25 * fast + 0.75 * lowered
        else:
            case = "rising" if now > slow else "holding" if hold else "falling"
            hold = min(hold + 2, 1305) if now > slow else max(hold - 1, 0)
            fast, floor = 0.9901 * fast + 0.0099 * lowered, 10**-0.5 * slow
            slow += {"rising": 0.0033, "holding": 0, "falling": 0.0012}[case] * (now - slow)
        slow, fast = max(slow, 2 ** (4.476 - 15)), max(fast, floor)
        levels.append(max(slow, fast))
        cases.add(case)
    return levels, cases


def test_the_gain_control_follows_its_table_through_every_case():
    loudness = np.repeat([1e-5, 0.05, 5, 0.8, 1e-4, 0.02], [100, 900, 1200, 1500, 2500, 801])
    heard = loudness * np.random.default_rng(0).uniform(-0.02, 2, len(loudness))
    expected, cases = plain_levels(heard)
    assert len(cases) == 5
    heard = torch.tensor(heard).view(1, -1, 1).requires_grad_()

    def levels(values):
        return gain_control._FollowLevel.apply(values, gain_control.first_gain_state(values))[0]

    np.testing.assert_allclose(levels(heard.detach()).ravel() * 2 ** (4.476 - 15), expected, 1e-11)
    assert torch.autograd.gradcheck(levels, heard, eps=1e-9, atol=1e-4, fast_mode=True)
