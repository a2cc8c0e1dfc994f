"""Time per clip of speech, on one thread. GMT's peer is the toolbox's Python port, which is spared
the resampling. MVC's is the same vocoder in float64 SciPy. That of ACE's processor is the
port in phastc, up to its pulse sequence. No peer has batches.
"""

import importlib
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.signal

from benchmarks import scipy_vocoder
from benchmarks.harness import Bench
from benchmarks.inputs import speech
from benchmarks.table import Row
from benchmarks.timing import Result, Step

SIZES = [(32, 4.0), (1, 1.0), (2, 20.0)]  # clips, and seconds each
_MOST_BACKWARD_COST = 3  # forward passes
_BUDGET = Result(0.006)  # for a clip of 4 s


def simulator_step(name: str, clips: int, seconds: float, backward: bool = False) -> Step:
    import torch  # here, so that it is no part of the peers' memory

    from cidet.transforms import build_simulator

    simulator = build_simulator({"name": name}, 16000)
    waveform = torch.from_numpy(speech(clips, seconds))
    simulate = partial(simulator, seeds=torch.arange(clips))
    if backward:
        return lambda: simulate(waveform.detach().requires_grad_()).square().sum().backward()
    return lambda: simulate(waveform)


def port_step(checkout: Path, seconds: float) -> Step:
    """Its own demo, with plotting and validation switched off."""
    sys.path.insert(0, str(checkout))
    demo: Any = importlib.import_module("GpyT.Demo.proceduralDemo")
    draw = demo.f120ElectrodogramFunc
    demo.f120ElectrodogramFunc = lambda settings, words: draw(
        settings | {"enablePlot": False}, words
    )
    demo.validateOutputFunc = lambda *_: False
    resampled = scipy.signal.resample_poly(speech(1, seconds).astype(float), 87, 80, axis=1)
    demo.readWavFunc = lambda _: (resampled, "speech")
    return demo.demo4_procedural


def ace_processor_step(clips: int, seconds: float) -> Step:
    import torch

    from cidet.transforms import ACE

    ace, waveform = ACE(), torch.from_numpy(speech(clips, seconds))
    # In the groups of four in which a simulator takes such clips.
    groups = [(each, torch.full((len(each),), each.shape[1])) for each in waveform.split(4)]
    return lambda: [list(ace._pulses(*group, as_felt=False)) for group in groups]


def phast_step(folder: Path, seconds: float) -> Step:
    sys.path.insert(0, str(folder))
    port: Any = importlib.import_module("phast.scs.ace")
    clip = speech(1, seconds)[0].astype(float)
    port.mapping.ElectrodeSequence.to_pulse_table = lambda _: np.zeros((1, 1))
    return lambda: port.ace(audio_signal=clip, audio_fs=16000)


def scipy_step(seconds: float) -> Step:
    clip, rng = speech(1, seconds)[0].astype(float), np.random.default_rng(0)
    return lambda: scipy_vocoder.mvc(clip, rng.uniform(-1, 1, (5, len(clip))))


def rows(bench: Bench) -> Iterator[Row]:
    sizes = bench.size(SIZES, [(2, 0.5)])
    for name in ("gmt", "mvc"):
        for clips, seconds in sizes:
            label = f"{clips} x {seconds:g} s"
            forward = bench.call(simulator_step, name, clips, seconds, threads=1).per(clips)
            if name == "gmt":
                port = bench.original("gmt", port_step, seconds, threads=1)
                yield Row(
                    f"GMT forward, {label}", forward, "Python port", port, 300 if clips > 1 else 200
                )
            else:
                plain = bench.call(scipy_step, seconds, threads=1)
                yield Row(f"MVC forward, {label}", forward, "SciPy", plain, 5)
            if (clips, seconds) == sizes[0]:
                both = bench.call(simulator_step, name, clips, seconds, True, threads=1).per(clips)
                work = f"{name.upper()} forward and backward, {label}"
                yield Row(work, both, "its own forward", forward, 1 / (1 + _MOST_BACKWARD_COST))
    clips, seconds = sizes[0]
    label = f"{clips} x {seconds:g} s"
    for name in ("hires120", "ace", "cis", "population"):
        forward = bench.call(simulator_step, name, clips, seconds, threads=1).per(clips)
        yield Row(f"{name} forward, {label}", forward, "its budget", _BUDGET, 1)
        both = bench.call(simulator_step, name, clips, seconds, True, threads=1).per(clips)
        yield Row(f"{name} forward and backward, {label}", both, "its own forward", forward)
    processor = bench.call(ace_processor_step, clips, seconds, threads=1).per(clips)
    port = bench.original("phast", phast_step, seconds, threads=1)
    yield Row(f"ACE's processor, {label}", processor, "phastc", port, 50)
