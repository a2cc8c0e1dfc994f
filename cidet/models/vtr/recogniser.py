"""Phones of English speech without a transcript, from pocketsphinx."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from joblib import Parallel, delayed

from cidet.io.files import file_digest
from cidet.models.vtr.cache import MeasurementCache
from cidet.models.vtr.phones import PHONE, SAMPLE_RATE
from cidet.runtime.extras import import_extra

# The lattice pass can give words that the phone pass cannot align. The limits save a third.
_OPTIONS = {"bestpath": False, "maxhmmpf": 3000, "maxwpf": 10, "loglevel": "FATAL"}
_FRAME_SAMPLES = SAMPLE_RATE // 100
_NOT_SPEECH = {"SIL", "+NSN+", "+SPN+"}
_PEAK = 30000


def recognise_phones(clips: Sequence[np.ndarray], store: MeasurementCache) -> list[np.ndarray]:
    """The phones of each clip, on as many cores as PyTorch uses. A clip may have none."""
    _pocketsphinx()
    recipe = repr(("phones", file_digest(Path(__file__)), PHONE, version("pocketsphinx")))
    return store.map(_decode_all, [_as_pcm(clip) for clip in clips], recipe)


def _pocketsphinx() -> ModuleType:
    return import_extra("pocketsphinx", "vtr")


def _as_pcm(clip: np.ndarray) -> np.ndarray:
    """At a fixed peak, so that loud audio does not wrap round and quiet audio keeps its detail."""
    peak = float(np.abs(clip).max(initial=0)) or 1.0
    return np.rint(clip.astype(np.float64) * (_PEAK / peak)).astype(np.int16)


def _decode_all(clips: list[np.ndarray]) -> Iterable[np.ndarray]:
    # Processes, because the decoder holds the interpreter's lock.
    workers = torch.get_num_threads() if len(clips) > 1 else 1
    return Parallel(workers, return_as="generator", max_nbytes=None)(map(delayed(_decode), clips))


def _decode(pcm: np.ndarray) -> np.ndarray:
    """Every clip needs an unused decoder: the search tree keeps traces that no call resets."""
    if not pcm.any():  # It would hear words in digital silence.
        return np.empty(0, PHONE)
    if os.name != "posix":
        return _use_up_decoder(pcm)
    _unused_decoder()  # Building one takes as long as decoding a second, so a fork uses a copy.
    with ProcessPoolExecutor(1, get_context("fork")) as fork:
        return fork.submit(_use_up_decoder, pcm).result()


@cache
def _unused_decoder() -> Any:
    return _pocketsphinx().Decoder(**_OPTIONS)


def _use_up_decoder(pcm: np.ndarray) -> np.ndarray:
    decoder, no_phones = _unused_decoder(), np.empty(0, PHONE)
    _unused_decoder.cache_clear()
    _listen(decoder, pcm)
    if decoder.hyp() is None:
        return no_phones
    try:
        decoder.set_alignment()
        _listen(decoder, pcm)
    except RuntimeError:  # No path through the words' phones reaches the end of the clip.
        return no_phones
    phones = [
        (
            phone.name,
            n,
            phone.start * _FRAME_SAMPLES,
            (phone.start + phone.duration) * _FRAME_SAMPLES,
        )
        for n, word in enumerate(decoder.get_alignment())
        for phone in word
        if phone.name not in _NOT_SPEECH
    ]
    return np.array(phones, PHONE)


def _listen(decoder: Any, pcm: np.ndarray) -> None:
    decoder.reinit_feat()  # Both passes start from the same noise estimate.
    decoder.start_utt()
    decoder.process_raw(pcm.tobytes(), full_utt=True)
    decoder.end_utt()
