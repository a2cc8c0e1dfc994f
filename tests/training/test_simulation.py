"""Clips are simulated many at a time and once, and come out as they would have one by one."""

from dataclasses import replace

import pytest
import torch

from cidet.data import load_manifest
from cidet.data.augment import build_augmentation
from cidet.models import build_detector
from cidet.training.batches import Draw, Split
from cidet.training.pipeline import Pipeline
from cidet.training.recipe import Hardware
from cidet.training.simulation import Simulation, TrainingBatches
from cidet.transforms import Chain, Simulator

CPU = torch.device("cpu")
DRAWS = [Draw([n, n + 1]) for n in range(0, 12, 2)]


class Hiss(Simulator):
    def __init__(self, sample_rate=16000):
        super().__init__(sample_rate)
        self.calls, self.gain = [], 1.0

    def forward(self, waveform, lengths=None, seeds=None):
        if seeds.max() > 2:  # not the probe
            self.calls.append(len(waveform))
        return super().forward(waveform, lengths, seeds)

    def simulate(self, waveform, lengths, seeds):
        return waveform * (self.gain + (seeds % 97)[:, None])


class Restless(Hiss):
    def simulate(self, waveform, lengths, seeds):
        return waveform * torch.rand(len(waveform), 1)


class Leaky(Hiss):
    def simulate(self, waveform, lengths, seeds):
        return waveform / waveform.abs().max()


class Learner(Hiss):
    def __init__(self, sample_rate=16000):
        super().__init__(sample_rate)
        self.gain = torch.nn.Parameter(torch.ones(()))


@pytest.fixture(scope="module")
def split():
    manifest = load_manifest("demo", "dev")
    return Split.checked(replace(manifest, trials=manifest.trials.head(12)))


@pytest.fixture
def hardware(tmp_path):
    return Hardware("cpu", cache_folder=str(tmp_path))


def behind(simulator, **stages):
    return Pipeline(build_detector({"architecture": "silence"}), Chain(simulator, **stages))


def calls_for(pipeline, split, hardware, draws=DRAWS):
    """The sizes of the simulator's calls in one pass, whose every clip is checked."""
    calls = getattr(pipeline.chain.simulator, "calls", [])
    calls.clear()
    batches = [batch for (batch,) in TrainingBatches(pipeline, split, draws, hardware)]
    made = list(calls)
    for batch, draw in zip(batches, draws, strict=True):
        plain = split[draw]
        assert torch.equal(batch.waveform, plain.waveform)
        assert torch.equal(batch.heard, pipeline.hear(plain).waveform)
    return made


def test_small_batches_share_a_call_and_no_clip_is_simulated_again(split, hardware):
    assert calls_for(behind(Hiss()), split, hardware, DRAWS[:4]) == [8]
    regrouped = [Draw([11, 0, 5]), Draw([1, 9, 3])]
    assert calls_for(behind(Hiss()), split, replace(hardware), regrouped) == [2]
    assert calls_for(behind(Hiss()), split, replace(hardware, loader_workers=2), regrouped) == []


def test_new_carriers_and_augmented_clips_are_not_kept(split, hardware, tmp_path):
    augmented = replace(split, augmentation=build_augmentation({"name": "rawboost"}))
    for clips, draw in [(split, Draw([0, 1], 7)), (augmented, Draw([0, 1], None, 7))]:
        assert [calls_for(behind(Hiss()), clips, hardware, [draw]) for _ in "12"] == [[2], [2]]
    assert len(list(tmp_path.rglob("*.f32"))) == 2  # the decoded clips


def test_a_change_that_no_setting_shows_is_noticed(split, hardware):
    pipeline = behind(Hiss())
    calls_for(pipeline, split, hardware)
    pipeline.chain.simulator.gain = 2.0
    assert calls_for(pipeline, split, hardware) == [12]


def test_without_a_cache_nothing_is_written(split, hardware, tmp_path):
    off = replace(hardware, cache_gb=0)
    assert [calls_for(behind(Hiss()), split, off) for _ in "12"] == [[12], [12]]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", [Restless, Leaky, Learner])
def test_a_chain_that_could_give_another_sound_is_left_to_each_step(kind, split, hardware):
    batches = list(TrainingBatches(behind(kind()), split, DRAWS, hardware))
    assert all(batch.heard is None for (batch,) in batches)


@pytest.mark.parametrize(
    ("simulator", "channel"),
    [
        *((name, None) for name in ["gmt", "hires120", "ace", "cis", "mvc", "population"]),
        *(("level_matched", name) for name in ["phone", "voip", "noise", "babble", "room"]),
    ],
)
def test_built_in_chains_are_kept_and_lose_no_digit(simulator, channel, split, hardware):
    pipeline = behind(simulator, channel=channel)
    assert Simulation(pipeline, CPU, None).key
    calls_for(pipeline, split, hardware, DRAWS[:2])
    calls_for(pipeline, split, hardware, [Draw([3]), Draw([4, 0])])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("simulator", ["gmt", "hires120", "ace", "cis", "mvc"])
def test_on_a_gpu_clips_are_simulated_ahead_and_kept(simulator, split, hardware):
    gpu = replace(hardware, accelerator="cuda")
    pipeline = behind(simulator).to(gpu.device)
    first, again = (list(TrainingBatches(pipeline, split, DRAWS, gpu)) for _ in "12")
    for (batch,), (kept,), draw in zip(first, again, DRAWS, strict=True):
        plain = pipeline.hear(pipeline.placed(split[draw], gpu.device))
        assert torch.equal(kept.heard, batch.heard)
        torch.testing.assert_close(batch.heard, plain.waveform, rtol=0, atol=1e-4)
