"""Long FIR filters, by FFT."""

import scipy
import torch
from torch import Tensor

HILBERT_REACH = 2**15  # samples on each side


def centred_convolution(signal: Tensor, taps: Tensor) -> Tensor:
    """Filter along time without delay or wrap-around; leading axes broadcast. `taps` is odd."""
    width, half = signal.shape[-1], taps.shape[-1] // 2
    size = scipy.fft.next_fast_len(max(width + half, taps.shape[-1]), real=True)
    spectrum = torch.fft.rfft(signal, size) * torch.fft.rfft(taps, size)
    return torch.fft.irfft(spectrum, size)[..., half : half + width]


def hilbert_transform(signal: Tensor) -> Tensor:
    """Of a signal that is zero outside. The ideal taps fade over the far half of their reach."""
    reach = min(signal.shape[-1], HILBERT_REACH)
    lags = torch.arange(1 - reach, reach, device=signal.device, dtype=signal.dtype)
    fade = (torch.pi * (lags.abs() / HILBERT_REACH).clamp(min=0.5)).sin().square()
    return centred_convolution(signal, torch.where(lags % 2 == 1, 2 / torch.pi * fade / lags, 0))
