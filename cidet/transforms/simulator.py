"""What every stage of a chain offers, be it a channel or an implant simulator."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from math import isfinite
from typing import Annotated

import torch
from annotated_types import Ge
from torch import Tensor, nn

from cidet.allocator import reuse_medium_allocations
from cidet.errors import InputError
from cidet.settings import Configured, check
from cidet.transforms.clips import without_padding
from cidet.transforms.precision import at_least_float32, full_precision

SampleRate = Annotated[int, Ge(1000)]
PerClip = Tensor | Sequence[int] | None

_CPU_GROUP_SAMPLES = 2**18  # per thread; keeps a group's intermediate signals in the cache


class Stage(Configured, nn.Module, ABC):
    """Changes a sound on its way to the listener, and keeps its rate and length.

    A clip's output depends on its own samples and seed only. It is computed on the waveform's
    device, in float64 for float64 input and otherwise in float32.
    """

    def __init__(self, sample_rate: int = 16000) -> None:
        super().__init__()
        check("sample_rate", sample_rate, SampleRate)
        self.sample_rate = sample_rate
        reuse_medium_allocations()

    @abstractmethod
    def simulate(self, waveform: Tensor, lengths: Tensor, seeds: Tensor) -> Tensor:
        """`forward` for checked input, which it must not change.

        Padding is zero in the input and must be in the output.
        """

    def forward(self, waveform: Tensor, lengths: PerClip = None, seeds: PerClip = None) -> Tensor:
        """Simulate a (batch, time) waveform.

        `lengths` counts each clip's own samples; the rest is ignored and comes out as zeros.
        `seeds` holds one integer per clip and fixes its carrier; the default is 0 for all.
        """
        waveform, lengths = checked_clips(waveform, lengths)
        seeds = _per_clip("seeds", seeds, 0, waveform)
        if waveform.numel() == 0:
            return waveform
        with full_precision(waveform.device):
            if not waveform.is_cpu:
                return self._simulate_group(without_padding(waveform, lengths), lengths, seeds)
            if len(waveform) == 1 and lengths.item() == waveform.shape[1]:
                return self._simulate_group(waveform, lengths, seeds)
            clips, counts = waveform.unbind(), lengths.tolist()
            rows: dict[int, Tensor] = {}
            for group, width in _groups_of_similar_length(counts):
                stacked, own = _stacked([clips[index][:width] for index in group]), lengths[group]
                if counts[group[-1]] < width:
                    stacked = without_padding(stacked, own)
                simulated = self._simulate_group(stacked, own, seeds[group])
                if width < waveform.shape[1]:
                    simulated = nn.functional.pad(simulated, (0, waveform.shape[1] - width))
                rows.update(zip(group, simulated, strict=True))
            return _stacked([rows[index] for index in range(len(clips))])

    def _simulate_group(self, waveform: Tensor, lengths: Tensor, seeds: Tensor) -> Tensor:
        # Thresholds would turn a clip with NaN into plausible sound; keep it NaN instead.
        totals = waveform.detach().sum(dim=1)
        is_finite = totals.is_cpu and isfinite(sum(totals.tolist()))
        heard = self.simulate(waveform, lengths, seeds)
        return heard if is_finite else heard + 0 * totals[:, None]


class Simulator(Stage):
    """The last stage, which turns speech into what an implant user is left with."""


def checked_clips(waveform: Tensor, lengths: PerClip) -> tuple[Tensor, Tensor]:
    """The waveform in working precision and its lengths on the same device."""
    if waveform.ndim != 2 or not waveform.is_floating_point():
        raise InputError(
            "The waveform must be a floating-point (batch, time) tensor, "
            f"not {waveform.dtype} of shape {tuple(waveform.shape)}."
        )
    width = waveform.shape[1]
    if lengths is None:
        return at_least_float32(waveform), _per_clip("lengths", None, width, waveform)
    lengths = _per_clip("lengths", lengths, width, waveform)
    fits = ((lengths >= 0) & (lengths <= width)).all()
    message = f"Every length must lie between 0 and the waveform's {width} samples."
    if lengths.device.type != "cpu":
        torch._assert_async(fits, message)  # reading the answer would stall the device
    elif not fits:
        raise InputError(message)
    return at_least_float32(waveform), lengths


def _per_clip(name: str, values: PerClip, default: int, waveform: Tensor) -> Tensor:
    if values is None:
        return torch.full(waveform.shape[:1], default, device=waveform.device)
    tensor = torch.as_tensor(values)
    if tensor.shape != waveform.shape[:1] or (tensor.is_floating_point() and len(tensor)):
        raise InputError(f"{name} must hold one integer for each of the {len(waveform)} clips.")
    return tensor.to(waveform.device, torch.int64, non_blocking=tensor.device.type == "cpu")


def _stacked(clips: list[Tensor]) -> Tensor:
    """A single clip is not copied, for it may be an hour long."""
    return torch.stack(clips) if len(clips) > 1 else clips[0][None]


def _groups_of_similar_length(lengths: list[int]) -> Iterator[tuple[list[int], int]]:
    """Clip indices and their longest length, so that little time is spent on padding."""
    waiting = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while waiting:
        width = max(lengths[waiting[0]], 1)
        count = max(1, _CPU_GROUP_SAMPLES * torch.get_num_threads() // width)
        group = [index for index in waiting[:count] if 2 * max(lengths[index], 1) > width]
        yield group, width
        del waiting[: len(group)]
