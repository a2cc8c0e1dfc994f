"""How much of a clip is active speech, after method B of ITU-T P.56."""

import math

import numpy as np
import scipy

_STEP_S, _SMOOTHING_S, _HANGOVER_S = 0.001, 0.03, 0.2
_MARGIN_DB = 15.9


def active_share(samples: np.ndarray, sample_rate: int) -> float:
    """The clip's power divided by this is the power of its speech, pauses aside.

    Speech is active while its envelope lies less than the margin below that power. The standard
    tries thresholds 6 dB apart; here every one is tried, so that the clip's gain changes nothing.
    """
    step = round(_STEP_S * sample_rate)
    centred = samples - samples.mean()
    magnitudes = np.add.reduceat(np.abs(centred), np.arange(0, len(samples), step)) / step
    decay = math.exp(-step / sample_rate / _SMOOTHING_S)
    envelope = scipy.signal.lfilter([(1 - decay) ** 2], [1, -2 * decay, decay**2], magnitudes)
    hangover = round(_HANGOVER_S * sample_rate / step)
    held = scipy.ndimage.maximum_filter1d(
        envelope, hangover, mode="constant", origin=(hangover - 1) // 2
    )
    # With the threshold at the nth highest value, n steps are active.
    shares = np.arange(1, len(held) + 1) / len(held)
    thresholds = np.sort(held)[::-1]
    (fitting,) = np.nonzero(thresholds**2 * shares * 10 ** (_MARGIN_DB / 10) >= centred.var())
    return float(shares[fitting[-1]]) if len(fitting) else 1.0  # clicks alone never fit
