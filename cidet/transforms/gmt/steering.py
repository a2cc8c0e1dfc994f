"""Each channel's spectral peak, which sets its pulse rate and its place between two electrodes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cidet.transforms.gmt.filterbank import PEAK_POWER_FLOOR
from cidet.transforms.gmt.frame_fft import FRAME_SAMPLES
from cidet.transforms.gmt.timing import PROCESSOR_RATE_HZ
from cidet.transforms.table import Table

_STEERING_STEPS = 8
# fmt: off
_PLACE_OF_BIN = np.array([0] * 6 + [
    256, 640, 896, 1280, 1664, 1920, 2176, 2432, 2688, 2944, 3157, 3328, 3499, 3648, 3776, 3904,
    4032, 4160, 4288, 4416, 4544, 4659, 4762, 4864, 4966, 5069, 5163, 5248, 5333, 5419, 5504,
    5589, 5669, 5742, 5815, 5888, 5961, 6034, 6107, 6176, 6240, 6304, 6368, 6432, 6496, 6560,
    6624, 6682, 6733, 6784, 6835, 6886, 6938, 6989, 7040, 7091, 7142, 7189, 7232, 7275, 7317,
    7360, 7403, 7445, 7488, 7531, 7573, 7616, 7659,
] + [7679] * 53) / 512
# fmt: on
_PLACE, _PLACE_PER_BIN = Table(_PLACE_OF_BIN), Table(np.diff(_PLACE_OF_BIN))


class Peaks(NamedTuple):
    """All (batch, triples + 1, channel). Frame m reads row (m + 1) // 3; row 0 is zero."""

    frequency_hz: Tensor
    place: Tensor  # in electrodes from the apex
    steering: Tensor  # the share of the current that goes to the upper electrode


def locate_peaks(peak_bin: Tensor, peak_powers: Tensor, electrode_pairs: Tensor) -> Peaks:
    below, at, above = peak_powers.clamp(min=PEAK_POWER_FLOOR)
    rise, fall = (at / below).log(), (at / above).log()
    # With a side that does not slope away, this is half a bin towards the higher neighbour.
    lean = rise - fall
    offset = 0.5 * lean / (rise + fall).maximum(lean.abs()).clamp(min=1e-30)
    position = torch.nn.functional.pad(peak_bin + offset, (0, 0, 1, 0))

    bins = position.detach()
    lower = bins.int().clamp_(0, len(_PLACE_OF_BIN) - 2).flatten()
    place = _PLACE.like(bins).index_select(0, lower).view_as(bins)
    place += bins.frac() * _PLACE_PER_BIN.like(bins).index_select(0, lower).view_as(bins)
    share = (place - electrode_pairs[:, :1]).div_(electrode_pairs[:, 1:]).clamp_(0, 1)
    steering = (share * _STEERING_STEPS + 0.5).floor_() / _STEERING_STEPS
    return Peaks(position * (PROCESSOR_RATE_HZ / FRAME_SAMPLES), place, steering)
