"""The model's clocks: processor samples, analysis frames, stimulation cycles and nerve blocks."""

from typing import TypeVar

from torch import Tensor

PROCESSOR_RATE_HZ = 17400
FRAME_HOP = 20  # processor samples
FRAMES_PER_PEAK = 3
PULSE_RATE_HZ = 55556
CYCLE_SAMPLES = 30  # at the pulse rate: 15 biphasic pulses
BLOCK_SAMPLES = 278  # at the pulse rate
FRAMES_PER_10000_CYCLES = 4698

# Samples, gain blocks, frame triples and cycles begin together every 5.4 s, and so do pieces.
PERIOD_CYCLES = 10000
PERIOD_SAMPLES = FRAMES_PER_10000_CYCLES * FRAME_HOP
PERIODS_PER_PIECE = 3
# From where in a piece the cut before it no longer shows, stage by stage.
SETTLED_SAMPLE = 2400  # past the resampler's taps (1,125 at most) and the pre-emphasis' run-in
SETTLED_FRAME = 140  # a frame and a triple later
SETTLED_CYCLE = 300
OVERLAP_SAMPLES = 9400  # all that, the nerve's run-in, and the resampler's taps at the far end

Count = TypeVar("Count", int, Tensor)


def frame_count(processor_samples: Count) -> Count:
    return (processor_samples + FRAME_HOP - 2) // FRAME_HOP


def cycle_count(frames: Count) -> Count:
    return (frames * 10000 - 1) // FRAMES_PER_10000_CYCLES


def block_count(cycles: Count) -> Count:
    return cycles * CYCLE_SAMPLES // BLOCK_SAMPLES
