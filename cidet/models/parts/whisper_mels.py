"""Whisper's input features, with gradients."""

from typing import Any

import torch
from torch import Tensor


def whisper_mels(extractor: Any, clips: Tensor) -> Tensor:
    """(..., time) to (..., mel, frame) as by a `WhisperFeatureExtractor`, but without padding."""
    window = torch.hann_window(extractor.n_fft).to(clips)
    spectra = clips.stft(extractor.n_fft, extractor.hop_length, window=window, return_complex=True)
    power = torch.view_as_real(spectra[..., :-1]).square().sum(-1)
    levels = (torch.from_numpy(extractor.mel_filters).to(clips).T @ power).clamp(min=1e-10).log10()
    return (levels.maximum(levels.amax((-2, -1), keepdim=True) - 8) + 4) / 4
