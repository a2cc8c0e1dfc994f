"""A model's own feature extractor, and twins of the common ones that pass gradients."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torchaudio.compliance import kaldi
from torchaudio.functional import resample

from cidet.models.parts.hub import VARIANCE_FLOOR, transformers
from cidet.models.parts.whisper_mels import whisper_mels
from cidet.settings import check_choice, check_number

_KIND = "feature_extractor_type"
_KALDI_FRAME_S, _KALDI_HOP_S = 0.025, 0.01
_TWIN_TOLERANCE = 1e-3


class Preprocessing:
    """One unpadded clip at `sample_rate` to the model's inputs, each with a batch axis of one."""

    def __init__(self, settings: Mapping[str, Any], sample_rate: int) -> None:
        known = transformers.models.auto.feature_extraction_auto.FEATURE_EXTRACTOR_MAPPING_NAMES
        check_choice("Its feature extractor", settings[_KIND], sorted(set(known.values())))
        kind = getattr(transformers, settings[_KIND])
        # Other keys can name code. Dither would make a clip's score random.
        keys = {*inspect.signature(kind).parameters, "padding_side", _KIND} - {"dither"}
        self.settings = {key: value for key, value in settings.items() if key in keys}
        self._extractor = kind(**{k: v for k, v in self.settings.items() if k != _KIND})
        self._rates = sample_rate, self._extractor.sampling_rate
        check_number("Its sampling_rate", self._rates[1], 1000, 192_000, whole=True)
        self._twin = _TWINS.get(settings[_KIND])
        if self._twin and not self._twin_agrees():
            self._twin = None
        self.is_differentiable = self._twin is not None
        # The extractor drops whatever comes later.
        self.longest_s: float | None = getattr(self._extractor, "chunk_length", None)
        if settings[_KIND] == "ASTFeatureExtractor":
            self.longest_s = _KALDI_FRAME_S + (self._extractor.max_length - 1) * _KALDI_HOP_S

    def __call__(self, clip: Tensor) -> dict[str, Tensor]:
        clip = resample(clip, *self._rates)  # as in transformers' pipeline
        if self._twin is None:
            return {name: each.to(clip.device) for name, each in self._extracted(clip).items()}
        # Without padding, an attention mask would change nothing.
        return {self._extractor.model_input_names[0]: self._twin(self._extractor, clip)[None]}

    def _extracted(self, clip: Tensor) -> Mapping[str, Tensor]:
        samples = clip.detach().float().cpu().numpy()
        return self._extractor(samples, sampling_rate=self._rates[1], return_tensors="pt")

    def _twin_agrees(self) -> bool:
        """A later release of transformers may extract in another way."""
        assert self._twin is not None
        noise = torch.randn(self._rates[1], generator=torch.Generator().manual_seed(0))
        probe = (0.01 + noise) * torch.logspace(-4, -1, len(noise))
        own = self._extracted(probe)[self._extractor.model_input_names[0]][0]
        twin = self._twin(self._extractor, probe)
        return own.shape == twin.shape and torch.allclose(own, twin, rtol=0, atol=_TWIN_TOLERANCE)


def _waveform(extractor: Any, clip: Tensor) -> Tensor:
    return F.layer_norm(clip, clip.shape, eps=VARIANCE_FLOOR) if extractor.do_normalize else clip


def _padded_whisper_mels(extractor: Any, clip: Tensor) -> Tensor:
    padding = 0, extractor.n_samples - len(clip)
    return whisper_mels(extractor, F.pad(clip, padding, value=extractor.padding_value))


def _kaldi_mels(extractor: Any, clip: Tensor) -> Tensor:
    levels = kaldi.fbank(
        clip[None],
        sample_frequency=extractor.sampling_rate,
        window_type="hanning",
        num_mel_bins=extractor.num_mel_bins,
    )
    levels = F.pad(levels, (0, 0, 0, extractor.max_length - len(levels)))
    return (levels - extractor.mean) / (2 * extractor.std) if extractor.do_normalize else levels


_TWINS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "Wav2Vec2FeatureExtractor": _waveform,
    "WhisperFeatureExtractor": _padded_whisper_mels,
    "ASTFeatureExtractor": _kaldi_mels,
}
