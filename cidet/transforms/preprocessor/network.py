"""An equaliser whose gains a small causal network sets every 4 ms, at 16 kHz.

The network sees the fine detail of the spectrum, which an implant discards. Its gains shape the
envelopes of broad bands, which an implant keeps.
"""

from math import log

import torch
import torch.nn.functional as F
from torch import Tensor, nn

HOP = 64
FRAME = 2 * HOP  # no output sample depends on input that is this much later

_CONTEXT = 8 * HOP  # ends with its frame, and resolves the harmonics of a voice
_BANDS, _WIDTH, _DILATIONS = 16, 32, (1, 3, 9)
_BINS = FRAME // 2 + 1
_FLOOR = 1e-8  # of the mean power; near the rounding noise of a quiet 16-bit recording
_ENVELOPE_BINS, _ENVELOPE_SCALE = 9, 0.1
_SILENCE = 1e-20
_LOUDNESS_EXPONENT = 0.3  # Stevens's law

MEMORY = _CONTEXT + 2 * sum(_DILATIONS) * HOP  # no output sample depends on earlier input


class GainNetwork(nn.Module):
    """It starts as the identity, does the same at any level, and leaves silence silent."""

    max_gain_db: Tensor
    _windows: Tensor
    _band_shapes: Tensor

    def __init__(self, max_gain_db: float) -> None:
        super().__init__()
        self.register_buffer("max_gain_db", torch.tensor(float(max_gain_db)), persistent=False)
        windows = torch.cat([torch.hann_window(FRAME).sqrt(), torch.hann_window(_CONTEXT)])
        self.register_buffer("_windows", windows, persistent=False)
        self.register_buffer("_band_shapes", _band_shapes(), persistent=False)
        # The generator is put back, so that all else in a run draws alike with and without it.
        with torch.random.fork_rng(devices=[]):
            self.first = nn.Linear(_BINS + _CONTEXT // 2 + 1, _WIDTH)
            self.layers = nn.ModuleList(nn.Linear(3 * _WIDTH, _WIDTH) for _ in _DILATIONS)
            self.last = nn.Linear(_WIDTH, _BANDS, bias=False)
        nn.init.zeros_(self.last.weight)

    def forward(self, waveform: Tensor) -> Tensor:
        """From (batch, time) to the same shape, without delay."""
        spectra, _, gains_db = self._analysed(waveform)
        return self._equalised(waveform, spectra, gains_db)

    def changes(self, waveform: Tensor) -> tuple[Tensor, Tensor]:
        """For each clip, its bands' mean squared gain in dB², and the change of its level in dB.

        Frames count by their loudness, so padding does not count.
        """
        spectra, power, gains_db = self._analysed(waveform)
        loudness = F.normalize(power.detach().sum(dim=2) ** _LOUDNESS_EXPONENT, p=1)
        sounds = waveform, self._equalised(waveform, spectra, gains_db)
        before, after = ((each.square().sum(dim=1) + _SILENCE).log10() for each in sounds)
        return (gains_db.square().mean(dim=2) * loudness).sum(dim=1), 10 * (after - before)

    def _equalised(self, waveform: Tensor, spectra: Tensor, gains_db: Tensor) -> Tensor:
        # Only the change is resynthesised, so that 0 dB gives the input to the bit.
        change = torch.fft.irfft(spectra * torch.expm1(gains_db @ self._band_shapes * log(10) / 20))
        change = change * self._windows[:FRAME]
        blocks = change[:, :-1, HOP:] + change[:, 1:, :HOP]
        return waveform + F.pad(blocks.flatten(1), (0, waveform.shape[1] - blocks.shape[1] * HOP))

    def _analysed(self, waveform: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The frames' spectra and powers, (batch, frame, bin), and gains, (batch, frame, band)."""
        contexts = F.pad(waveform, (_CONTEXT - HOP, 2 * FRAME)).unfold(1, _CONTEXT, HOP)
        spectra = torch.fft.rfft(contexts[..., -FRAME:] * self._windows[:FRAME])
        power, fine = _power(spectra), _power(torch.fft.rfft(contexts * self._windows[FRAME:]))
        hidden = self.first(_features(torch.cat([power, fine], dim=2)))
        for layer, dilation in zip(self.layers, _DILATIONS, strict=True):
            taps = [F.pad(hidden, (0, 0, n * dilation, 0))[:, : hidden.shape[1]] for n in range(3)]
            hidden = hidden + layer(F.gelu(torch.cat(taps, dim=2)))
        gains = self.last(F.layer_norm(hidden, hidden.shape[2:])).tanh()
        return spectra, power, self.max_gain_db * gains


def _features(powers: Tensor) -> Tensor:
    """Log spectra without their level. The envelope is scaled down, lest it drown the detail."""
    levels = (powers + (_FLOOR * powers.mean(dim=2, keepdim=True) + _SILENCE)).log()
    envelope = F.avg_pool1d(levels, _ENVELOPE_BINS, 1, _ENVELOPE_BINS // 2, count_include_pad=False)
    return levels - envelope + _ENVELOPE_SCALE * (envelope - envelope.mean(dim=2, keepdim=True))


def _power(spectra: Tensor) -> Tensor:
    return spectra.real.square() + spectra.imag.square()


def _band_shapes() -> Tensor:
    """(band, bin) triangles that are evenly spaced in mel and sum to one."""
    mels = torch.log1p(torch.linspace(0, 8000, _BINS) / 700)
    return (1 - (mels / mels[-1] * (_BANDS - 1) - torch.arange(_BANDS)[:, None]).abs()).clamp(min=0)
