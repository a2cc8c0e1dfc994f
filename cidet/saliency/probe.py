"""One clip as a plane of mel bands by frames, and a detector's score as its cells are faded out."""

from collections.abc import Iterable
from functools import cache, cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from nnAudio.features.mel import get_mel
from nnAudio.librosa_functions import mel_frequencies
from scipy.sparse import csr_array
from torch import Tensor

from cidet.errors import InputError
from cidet.models import Clips, Detector
from cidet.saliency.regions import segment
from cidet.settings import check_choice
from cidet.transforms import Chain, Simulator
from cidet.transforms.precision import full_precision

MEL_BANDS = 128
FFT_S = 0.032  # bins of 31.25 Hz, as in the paper
HOP_S = 0.01

_MOST_GAIN_DB = 100  # beyond this a bin holds only rounding error
_SHOWN_RANGE_DB = 80
_BATCH_SAMPLES = {"cpu": 2**18, "cuda": 2**20}  # with gradients
_SCORING_BATCHES = 4  # fit in the memory of one with gradients


class Plane:
    """`sound(presence)` turns (batch, MEL_BANDS, frames) values from 0 to 1 into waveforms.

    Presence 1 is the clip itself. Presence 0 is the baseline: the clip's phase, with one magnitude
    in every bin and frame, at the clip's RMS level. Between them each gain is linear in decibels.
    Only the first `explained_samples` are on the plane; the rest of the clip stays as it is.
    No gain changes digital silence, so such frames are left out of `sounding`.
    """

    def __init__(self, clip: Tensor, sample_rate: int, explained_samples: int | None) -> None:
        self.clip, self._head = clip, clip[:explained_samples]
        self.duration_s = len(self._head) / sample_rate
        n_fft = round(FFT_S * sample_rate)
        window = torch.hann_window(n_fft, device=clip.device)
        hop = round(HOP_S * sample_rate)
        self._framing: dict[str, Any] = {"n_fft": n_fft, "hop_length": hop, "window": window}
        self._spectrum = torch.stft(
            self._head, **self._framing, pad_mode="constant", return_complex=True
        )
        filters, self._shares = (each.to(clip.device) for each in _mel_tables(sample_rate, n_fft))
        magnitudes = self._spectrum.abs().double()
        mel_db = 10 * (filters.double() @ magnitudes.square()).clamp(min=1e-30).log10()
        self.mel_db = mel_db.clamp(min=mel_db.max() - _SHOWN_RANGE_DB).float().cpu().numpy()
        self.sounding = np.tile(magnitudes.any(0).cpu().numpy(), (MEL_BANDS, 1))

        self._log_gains = torch.zeros_like(self._spectrum.real)
        if self._head.any():
            level = magnitudes.square().mean().sqrt()
            flattening = level / magnitudes.clamp(min=level * 10 ** (-_MOST_GAIN_DB / 20))
            # Overlapping frames of a changed spectrogram partly cancel, which lowers the level.
            flat = self._resynthesised(flattening.float() * self._spectrum)
            makeup = self._head.double().norm() / flat.double().norm()
            self._log_gains = (flattening * makeup).log().float()

    @cached_property
    def segments(self) -> csr_array:
        return segment(self.mel_db)

    def sound(self, presence: Tensor) -> Tensor:
        change = torch.expm1(self._shares @ (1 - presence) * self._log_gains)
        added = self._resynthesised(change * self._spectrum)
        return self.clip + torch.nn.functional.pad(added, (0, len(self.clip) - len(self._head)))

    def _resynthesised(self, spectrum: Tensor) -> Tensor:
        return torch.istft(spectrum, **self._framing, length=len(self._head))


def band_centres_hz(sample_rate: int) -> np.ndarray:
    return mel_frequencies(MEL_BANDS + 2, fmin=0, fmax=sample_rate / 2)[1:-1]


@cache
def _mel_tables(sample_rate: int, n_fft: int) -> tuple[Tensor, Tensor]:
    """nnAudio's (bands, bins) filters, and each band's share of each bin as (bins, bands)."""
    filters = torch.from_numpy(get_mel(sample_rate, n_fft, MEL_BANDS))
    weights = filters.T.clone()
    weights[0, 0] = weights[-1, -1] = 1  # no filter reaches 0 Hz or the Nyquist frequency
    return filters, weights / weights.sum(1, keepdim=True)


class Probe:
    """The score is signed so that higher always favours `target`, "bonafide" or "spoof".

    `clip` is one row of samples. With a `simulator`, the plane is that of
    the audio before it, and `seed` holds its carrier fixed. With `after_simulator`, the plane is
    that of the simulator's output instead.
    """

    def __init__(
        self,
        detector: Detector,
        clip: Tensor,
        target: str,
        simulator: Simulator | Chain | None = None,
        *,
        after_simulator: bool = False,
        seed: int = 0,
        utterance: str = "clip",
        is_excerpt: bool = False,
    ) -> None:
        check_choice("The target", target, ["bonafide", "spoof"])
        if clip.ndim != 1 or not len(clip) or not clip.isfinite().all():
            raise InputError(f"{utterance} must be one row of finite samples, and not empty.")
        if detector.training:
            raise InputError("A detector in training mode gives random scores. Call its eval().")
        self.detector, self.target, self.utterance = detector, target, utterance
        self._original, self._seed, self._is_excerpt = clip.float(), seed, is_excerpt
        self._simulator, framing = simulator, (detector.sample_rate, detector.window_samples)
        self.plane = original = Plane(self._original, *framing)
        if after_simulator:
            self.plane, self._simulator = Plane(self._heard(original.clip[None])[0], *framing), None
            self.plane.sounding &= original.sounding  # a simulator may fill a file's own padding
        # Memory follows the detector's window, unless the simulator has a far longer clip.
        window = detector.window_samples if detector.fills_window else None
        width = max(window or len(clip), len(clip) // 2)
        self.batch_size = max(1, _BATCH_SAMPLES[clip.device.type] // width)

    def __call__(self, presence: Tensor) -> Tensor:
        """(batch, bands, frames) to (batch,)."""
        with full_precision(presence.device):
            heard = self._heard(self.plane.sound(presence))
            lengths = torch.full(heard.shape[:1], heard.shape[1], device=heard.device)
            unknown = torch.zeros_like(lengths, dtype=torch.bool)
            about = [self.utterance] * len(heard), unknown, self._is_excerpt
            clips = Clips(heard, lengths, self._original.expand_as(heard), *about)
            scores = self.detector.score(clips)
        return scores if self.target == "bonafide" else -scores

    @property
    def is_differentiable(self) -> bool:
        """A simulator does not declare whether it passes gradients, so it is tried."""
        if not self.detector.is_differentiable:
            return False
        try:
            with torch.enable_grad():
                return self._heard(self._original.detach()[None].requires_grad_()).requires_grad
        except RuntimeError:  # as from NumPy; any other cause comes up again when it is scored
            return False

    @torch.no_grad()
    def scores_without(self, masks: Iterable[np.ndarray]) -> np.ndarray:
        """The score with each mask's cells at the baseline, and all others as they are."""
        scores, waiting = [], iter(masks)
        while batch := list(islice(waiting, _SCORING_BATCHES * self.batch_size)):
            scores += self(torch.from_numpy(~np.stack(batch)).to(self._original)).tolist()
        return np.array(scores)

    def _heard(self, waveforms: Tensor) -> Tensor:
        if self._simulator is None:
            return waveforms
        return self._simulator(waveforms, seeds=[self._seed] * len(waveforms))
