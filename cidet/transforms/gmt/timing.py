"""The processor's clocks: samples, analysis frames and stimulation cycles."""

from cidet.transforms.implant.schedule import Number

PROCESSOR_RATE_HZ = 17400
FRAME_HOP = 20  # processor samples
FRAMES_PER_PEAK = 3

# Samples, gain blocks, frame triples and cycles begin together every 5.4 s, and so do pieces.
PERIOD_FRAMES = 4698
PERIOD_SAMPLES = PERIOD_FRAMES * FRAME_HOP
PERIOD_S = PERIOD_SAMPLES / PROCESSOR_RATE_HZ
TOOLBOX_PERIOD_CYCLES = 10000
PERIODS_PER_PIECE = 3
# From where in a piece the cut before it no longer shows, stage by stage.
SETTLED_SAMPLE = 2400  # past the resampler's taps (1,125 at most) and the pre-emphasis' run-in
SETTLED_FRAME = 140  # a frame and a triple later
OVERLAP_SAMPLES = 9400  # all that, the nerve's run-in, and the resampler's taps at the far end


def frame_count(processor_samples: Number) -> Number:
    return (processor_samples + (FRAME_HOP - 2)) // FRAME_HOP


def cycle_rate_hz(period_cycles: int) -> int:
    return round(period_cycles / PERIOD_S)
