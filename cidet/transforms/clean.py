"""The control condition: no implant."""

from torch import Tensor

from cidet.settings import check_number
from cidet.transforms.clips import set_level
from cidet.transforms.simulator import Simulator


class Clean(Simulator):
    """Passes audio on as it is, or scaled to an RMS level to match a simulator's."""

    def __init__(self, sample_rate: int = 16000, level_dbfs: float | None = None) -> None:
        super().__init__(sample_rate)
        if level_dbfs is not None:
            check_number("level_dbfs", level_dbfs, -120, 0)
        self._level_dbfs = level_dbfs

    def simulate(self, waveform: Tensor, lengths: Tensor, seeds: Tensor) -> Tensor:
        copy = waveform.clone()
        return copy if self._level_dbfs is None else set_level(copy, lengths, self._level_dbfs)
