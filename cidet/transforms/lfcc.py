"""Linear-frequency cepstral coefficients and their deltas."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchaudio.functional import create_dct

HOP_SAMPLES = 160
FRAME_SAMPLES = 320
FFT_SAMPLES = 512
BAND_COUNT = 20
COEFFICIENT_COUNT = 20
PRE_EMPHASIS = 0.97
ENERGY_FLOOR = 2.0**-52


def frame_counts(lengths: Tensor) -> Tensor:
    """Frames in clips of these lengths. The last frame is zero-filled, so there is always one."""
    return ((lengths - 1) // HOP_SAMPLES).clamp(min=1)


def triangular_filters(corner_bins: Tensor, bin_count: int) -> Tensor:
    """(bands, bins): a triangle of height 1 over each three consecutive corners."""
    left, centre, right = corner_bins[:, None].unfold(0, 3, 1).unbind(-1)
    bins = torch.arange(bin_count, dtype=corner_bins.dtype)
    rising, falling = (bins - left) / (centre - left), (right - bins) / (right - centre)
    return rising.minimum(falling).clamp(min=0)


def deltas(features: Tensor, frame_counts: Tensor) -> Tensor:
    """Next frame minus previous frame of (batch, rows, frames), repeating each clip's own edges."""
    frames = torch.arange(features.shape[-1], device=features.device)
    following = torch.minimum(frames + 1, frame_counts[:, None, None] - 1).expand_as(features)
    return features.gather(-1, following) - features[..., (frames - 1).clamp(min=0)]


class Cepstra(nn.Module):
    """Power spectra (batch, bins, frames) to (batch, 60, frames), in the spectra's precision."""

    filters: Tensor
    dct: Tensor

    def __init__(self, corner_bins: Tensor, fft_samples: int) -> None:
        super().__init__()
        filters = triangular_filters(corner_bins.double(), fft_samples // 2 + 1).float()
        self.register_buffer("filters", filters, persistent=False)
        dct = create_dct(COEFFICIENT_COUNT, len(filters), "ortho").T
        self.register_buffer("dct", dct, persistent=False)

    def forward(self, power: Tensor, frame_counts: Tensor) -> Tensor:
        energies = self.filters.to(power.dtype) @ power
        static = self.dct.to(power.dtype) @ (energies + ENERGY_FLOOR).log10()
        delta = deltas(static, frame_counts)
        return torch.cat([static, delta, deltas(delta, frame_counts)], dim=1)


def _fourier_kernels() -> Tensor:
    """(2, bins, 1, frame): cosines and sines under a symmetric Hamming window.

    nnAudio has no such window, and importing it takes a quarter of the time of scoring a clip.
    """
    bins, samples = np.ogrid[: FFT_SAMPLES // 2 + 1, :FRAME_SAMPLES]
    angles = 2 * np.pi * bins * samples / FFT_SAMPLES
    waves = torch.tensor(np.array([np.cos(angles), np.sin(angles)])).float()
    window = torch.hamming_window(FRAME_SAMPLES, periodic=False, dtype=torch.float64)
    return (waves * window).float()[:, :, None]


class LFCC(nn.Module):
    """(batch, time) at 16 kHz to (batch, 60, frames): 20 static, delta and double-delta rows.

    These are AIR's features (Zhang, Jiang and Duan, 2021). A clip's first `frame_counts(lengths)`
    frames never depend on its padding; later ones are finite filler. Autocast does not lower the
    precision.
    """

    kernels: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("kernels", _fourier_kernels(), persistent=False)
        corner_bins = torch.linspace(0, FFT_SAMPLES // 2, BAND_COUNT + 2, dtype=torch.float64)
        self.cepstra = Cepstra(corner_bins, FFT_SAMPLES)

    def forward(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        batch, width = waveform.shape
        if lengths is None:
            lengths = torch.full((batch,), width, device=waveform.device)
        with torch.autocast(waveform.device.type, enabled=False):
            waveform = waveform.to(self.cepstra.filters.dtype)
            emphasised = waveform - PRE_EMPHASIS * F.pad(waveform[:, :-1], (1, 0))
            is_own_sample = torch.arange(width, device=waveform.device) < lengths[:, None]
            tail = max(-width % HOP_SAMPLES, FRAME_SAMPLES - width)
            emphasised = F.pad(emphasised.where(is_own_sample, 0), (0, tail))
            real, imaginary = (
                F.conv1d(emphasised[:, None], k, stride=HOP_SAMPLES) for k in self.kernels
            )
            return self.cepstra(real.square() + imaginary.square(), frame_counts(lengths))
