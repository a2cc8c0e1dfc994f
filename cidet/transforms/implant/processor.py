"""What the nerve needs of any maker's sound processor."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from math import ceil, gcd, lcm
from typing import Any

from torch import Tensor

from cidet.transforms.clips import delay
from cidet.transforms.implant.schedule import Number, Pulses, Schedule
from cidet.transforms.pieces import overlapping
from cidet.transforms.polyphase import resampler

FULL_SCALE_DB_SPL = 111.6  # of a waveform's RMS of 1

_SHORTEST_MS = 11  # two of the longest blocks
_PIECE_S = 16
_SETTLING_S = 0.6  # in which ACE's gain control, the slowest, lets go of 200 dB
_NERVE_AND_RESAMPLER_S = 0.4


class Processor(ABC):
    """From sound to pulses. Its own signals run at `rate_hz`, and are at least `shortest` long."""

    schedule: Schedule
    piece_cycles: int
    settled_cycle: int  # from where in a piece the cut before it no longer shows

    def __init__(self, sample_rate: int, rate_hz: int, shortest: int) -> None:
        self._sample_rate, self._rate_hz, self._shortest = sample_rate, rate_hz, shortest
        self._resampler = None if sample_rate == rate_hz else resampler(sample_rate, rate_hz)

    @abstractmethod
    def cycles(self, samples: Number) -> Number: ...

    @abstractmethod
    def stages(self, waveform: Tensor, lengths: Tensor) -> Any:
        """Every signal inside, in one piece. Values past a clip's own end mean nothing."""

    @abstractmethod
    def pulses(self, waveform: Tensor, lengths: Tensor, *, as_felt: bool) -> Iterator[Pulses]:
        """Overlapping pieces, one every `piece_cycles`.

        The currents are the device's, or `as_felt`: those that do the same to the modelled nerve.
        """

    def _pieces(
        self, waveform: Tensor, lengths: Tensor, hop: int, overlap: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Pieces of the waveform and their lengths. The sizes count the processor's samples."""
        hop, overlap = (size * self._sample_rate // self._rate_hz for size in (hop, overlap))
        for number, piece in enumerate(overlapping(waveform, hop, 0, overlap)):
            yield piece, (lengths - number * hop).clamp(0, piece.shape[1])

    def _resampled(
        self, waveform: Tensor, lengths: Tensor, width: int = 0
    ) -> tuple[Tensor, Tensor]:
        width, own_lengths = (
            width or self._own_samples(waveform.shape[1]),
            self._own_samples(lengths),
        )
        if self._resampler is None:
            return delay(waveform, lengths, 0, width), own_lengths
        return self._resampler(waveform, lengths, width), own_lengths

    def _own_samples(self, samples: Number) -> Number:
        count = (samples * self._rate_hz + (self._sample_rate - 1)) // self._sample_rate
        if isinstance(count, Tensor):
            return count.clamp(min=self._shortest)
        return max(count, self._shortest)


class ForgetfulProcessor(Processor):
    """Has a cycle every `hop` samples, and states that die away: its pieces need only overlap."""

    def __init__(self, sample_rate: int, rate_hz: int, hop: int) -> None:
        super().__init__(sample_rate, rate_hz, shortest=_SHORTEST_MS * rate_hz // 1000)
        self._hop, self.settled_cycle = hop, ceil(_SETTLING_S * rate_hz / hop)
        # A piece holds whole cycles and whole periods of the resampler.
        period = lcm(hop, rate_hz // gcd(rate_hz, sample_rate))
        self.piece_cycles = ceil(_PIECE_S * rate_hz / period) * period // hop

    @abstractmethod
    def _fired(self, waveform: Tensor, lengths: Tensor, as_felt: bool) -> Pulses: ...

    def cycles(self, samples: Number) -> Number:
        return -(-self._own_samples(samples) // self._hop)

    def pulses(self, waveform: Tensor, lengths: Tensor, *, as_felt: bool) -> Iterator[Pulses]:
        overlap = int((_SETTLING_S + _NERVE_AND_RESAMPLER_S) * self._rate_hz)
        for piece in self._pieces(waveform, lengths, self.piece_cycles * self._hop, overlap):
            yield self._fired(*piece, as_felt)


def amplified(signal: Tensor, gain: Tensor) -> Tensor:
    """In the gain's place, unless a gradient needs that."""
    return signal * gain if gain.requires_grad else gain.mul_(signal)


def magnitude(power: Tensor) -> Tensor:
    """The square root, which passes no gradient at 0."""
    return power.clamp(min=1e-30).sqrt()
