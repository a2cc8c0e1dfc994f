"""From a fitting to the tables that the processor and the nerve read, on any device."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cidet.transforms.gmt.cochlea import spread_weights
from cidet.transforms.gmt.filterbank import CHANNELS, channel_bins, envelope_scales
from cidet.transforms.gmt.nerve import pulse_tables
from cidet.transforms.gmt.stimulation import ELECTRODES, current_map
from cidet.transforms.table import Table

# What each of a fitting's values may be.
LIMITS = {"channels": (1, CHANNELS), "spread": (0.05, 20), "insertion_shift_mm": (-5, 10)}


class Fittings(NamedTuple):
    """One value of each for every clip, or one for all."""

    channels: Tensor  # int64
    spread: Tensor  # float64
    insertion_shift_mm: Tensor  # float64


class Implant(NamedTuple):
    """Each begins with an axis of fittings. A channel that is not in use has no bins or current."""

    first_bins: Tensor  # of each channel, and the end of the last
    envelope_scales: Tensor
    electrode_pairs: Tensor  # each channel's lower electrode, and how far it is to the upper
    current_maps: Tensor
    drive_weights: Tensor
    reach: Tensor


def active_electrodes(channels: int) -> NDArray[np.int64]:
    """One more than there are channels, as evenly along the whole array as they can be."""
    return (2 * np.arange(channels + 1) * CHANNELS + channels) // (2 * channels)


class Fitter:
    """Builds implants that share their current levels."""

    def __init__(
        self, threshold_ua: NDArray[np.float64], comfort_ua: NDArray[np.float64], range_db: float
    ) -> None:
        rows = []
        for channels in range(1, CHANNELS + 1):
            active = active_electrodes(channels)
            electrodes = np.pad(active, (0, ELECTRODES - len(active)), mode="edge")
            pairs = np.stack([electrodes, np.diff(electrodes, append=0).clip(1)]).astype(float)
            maps = current_map(threshold_ua[active], comfort_ua[active], range_db)
            bins = channel_bins(electrodes)
            rows.append((electrodes, bins, envelope_scales(bins), pairs, maps))
        self._by_channel_count = [Table(column) for column in zip(*rows, strict=True)]

    def implant(self, fittings: Fittings, dtype: torch.dtype) -> Implant:
        channels, spread, shift_mm = fittings
        electrodes, *processor = (t.like(spread)[channels - 1] for t in self._by_channel_count)
        tables = *processor, *pulse_tables(spread_weights(electrodes, spread, shift_mm), channels)
        return Implant(*(t.to(dtype) if t.is_floating_point() else t for t in tables))
