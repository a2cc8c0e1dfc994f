"""Real detectors, trained to find an artefact whose place is known, must be salient there."""

import numpy as np
import pytest
import torch

from cidet.data import load_manifest, read_audio
from cidet.models import build_detector
from cidet.saliency import Method, Probe, explain
from cidet.saliency.checks import deletion_drops, overlap_with, with_shuffled_weights
from tests.saliency.support import rows_between

SAMPLES, START, STOP, LOW_HZ, HIGH_HZ = 8000, 4000, 6400, 2000, 2800
DETECTORS = {
    "air": {"channels": [8, 8], "crop_s": 0.5},
    "rawnet2": {"channels": [8] * 4, "gru_width": 16, "gru_layers": 1, "crop_s": 0.5},
}


def speech(split, count):
    trials = load_manifest("demo", split).trials
    clips = (read_audio(path) for path in trials["path"][trials["label"] == "bonafide"][:count])
    return torch.tensor(np.stack([np.resize(clip[2000:], SAMPLES) for clip in clips]))


def in_noise(clips, snr_db):
    """Flat noise in both classes, so that the flat baseline is no evidence of either."""
    gains = 10 ** (-snr_db / 20)
    mixed = clips + torch.randn_like(clips) * clips.std(1, keepdim=True) * gains
    return mixed / mixed.std(1, keepdim=True) * 0.05


def planted(clips):
    """A burst of band noise at the clip's own RMS level."""
    hz = torch.fft.rfftfreq(STOP - START, 1 / 16000)
    spectrum = (
        torch.fft.rfft(torch.randn(len(clips), STOP - START)) * (hz > LOW_HZ) * (hz < HIGH_HZ)
    )
    burst = torch.fft.irfft(spectrum)
    burst *= clips.std(1, keepdim=True) / burst.std(1, keepdim=True)
    return clips + torch.nn.functional.pad(burst, (START, SAMPLES - STOP))


@pytest.fixture(scope="module", params=DETECTORS)
def explained(request):
    torch.manual_seed(0)
    detector = build_detector({"architecture": request.param, **DETECTORS[request.param]})
    clips, is_bonafide, steps = speech("train", 64), torch.arange(16) < 8, 60
    schedules = detector.schedules(3e-3, 1, steps)
    for _ in range(steps):
        batch = in_noise(clips[torch.randperm(len(clips))[:8]], 30 * torch.rand(8, 1) - 10)
        batch = torch.cat([batch, planted(batch)])
        detector.loss(batch, torch.full((16,), SAMPLES), is_bonafide).backward()
        for schedule in schedules:
            schedule.optimizer.step()
            schedule.optimizer.zero_grad()
    detector.eval().requires_grad_(False)
    held_out = in_noise(speech("dev", 5), 0)  # so that regions follow the burst, not speech
    assert detector(held_out).min() > detector(planted(held_out)).max()
    probes = [Probe(detector, clip, "spoof") for clip in planted(held_out)]
    return [(probe, explain(probe)) for probe in probes]


def test_the_artefact_is_the_most_salient_place(explained):
    box = np.ix_(rows_between(LOW_HZ, HIGH_HZ), np.arange(START // 160, STOP // 160))
    passed = [found for _, found in explained if found.status == "passed"]
    assert len(passed) >= 4
    assert np.mean([found.mask[box].mean() for found in passed]) > 0.9
    assert np.mean([(found.ranks[box] < 0.1).mean() for found in passed]) > 0.8  # chance: 0.1


def test_deleting_salient_regions_beats_deleting_random_ones(explained):
    drops = [deletion_drops(probe, found, n) for n, (probe, found) in enumerate(4 * explained)]
    salient, random = (np.mean([each[key] for each in drops], 0) for key in ("salient", "random"))
    assert (salient[:3] > random[:3]).all()
    assert salient[1] > 2 * abs(random[1])


def test_randomised_weights_destroy_the_map(explained):
    """A random network ranks a loud or small region first or last, as its sign falls.

    So masks of half the plane overlap nearly as `chance` says, and those of 30% a third more.
    """
    method = Method("gradients", top_share=0.5, steps=4, max_steps=4)
    halves = [(probe, explain(probe, method)) for probe, _ in explained]
    overlaps = [
        overlap_with(with_shuffled_weights(probe.detector, seed), probe, found, method)
        for seed, (probe, found) in enumerate(20 * halves)
    ]
    overlap, chance = np.mean(overlaps, 0)
    assert overlap < 1.22 * chance  # in shared area, a sixth of the way to identical masks
