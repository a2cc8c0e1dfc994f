"""`experiment=robust` and its ingredients, as users run them."""

import numpy as np
import pandas as pd
import pytest
import torch

from cidet.data.audio import write_audio
from cidet.models import GradientDetector
from cidet.models.envelope import EnvelopeEnsemble
from cidet.training.module import TrainingModule
from cidet.training.pipeline import Pipeline
from tests.cli.support import metrics_in


@pytest.fixture
def robust(cidet, tiny):
    small = "detector.channels=2", "trainer.clips_per_epoch=48", "trainer.batch_size=8"
    recipe = "experiment=robust", "simulator=gmt", "trim_silence=true", "trainer.accelerator=cpu"
    return lambda *more: cidet("train", *tiny[:2], *recipe, *small, *more)


def recorded(monkeypatch, owner, method):
    """The first argument of each call."""
    calls, original = [], getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda self, one: calls.append(one) or original(self, one))
    return calls


def test_forgeries_of_real_training_clips_count_as_fakes_and_never_reach_a_test(
    robust, monkeypatch
):
    learnt = recorded(monkeypatch, EnvelopeEnsemble, "batch_loss")
    scored = recorded(monkeypatch, EnvelopeEnsemble, "score")
    heard = recorded(monkeypatch, Pipeline, "hear_together")
    robust("output_dir=run").succeeded()
    names = [name for clips in learnt for name in clips.utterances]
    assert len(names) == 48 and all(name.startswith("LA_T_") for name in names)
    was_real = torch.tensor([int(name[-3:]) < 8 for name in names])
    forgeries = torch.cat([clips.forgeries for clips in learnt])
    assert set(forgeries[was_real].tolist()) == {0, 1, 2} and not forgeries[~was_real].any()
    is_bonafide = torch.cat([clips.is_bonafide for clips in learnt])
    assert torch.equal(is_bonafide, was_real & (forgeries == 0))
    assert scored and all(clips.forgeries is None for clips in scored)
    carriers = [
        (name, seed)
        for (b,) in heard
        for name, seed in zip(b.utterances, b.seeds.tolist(), strict=True)
    ]
    assert len({seed for _, seed in carriers}) > 2 * len(set(names))
    assert metrics_in("run")["augment"] == "forgery"


def test_any_detector_learns_from_forgeries(cidet, tiny, monkeypatch):
    learnt = recorded(monkeypatch, GradientDetector, "batch_loss")
    cidet("train", *tiny, "augment=forgery", "trainer.max_epochs=1").succeeded()
    forged = torch.cat([clips.is_bonafide[clips.forgeries > 0] for clips in learnt])
    assert len(forged) and not forged.any()


def test_an_interrupted_run_ends_with_the_same_scores(robust, tmp_path, monkeypatch):
    robust("output_dir=whole").succeeded()
    again, step = ("output_dir=run", "trainer.checkpoint_minutes=0"), TrainingModule.training_step
    with monkeypatch.context() as patch:
        patch.setattr(
            TrainingModule, "training_step", lambda m, b: 1 / (m.step != 3) and step(m, b)
        )
        assert "ZeroDivisionError" in robust(*again).err
    assert "Resuming from step 3" in robust(*again).succeeded().err
    assert (tmp_path / "run/scores.csv").read_text() == (tmp_path / "whole/scores.csv").read_text()
    robust(*again, "trainer.bonafide_share=0.5").refused("bonafide_share is 0.75 there")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("trainer.clips_per_epoch=7", "trainer.clips_per_epoch gives 7 training clips"),
        ("trainer.bonafide_share=1", "trainer.bonafide_share must be"),
    ],
)
def test_bad_settings_are_named(robust, setting, message):
    robust(setting).refused(message)


def test_a_long_recording_without_a_pause_is_scored_in_parts(cidet, robust, tmp_path):
    robust("output_dir=run").succeeded()
    noise = np.random.default_rng(0).normal(0, 0.05, 70 * 16000)
    write_audio(tmp_path / "long.wav", noise, 16000)
    cidet("score", "checkpoint=run/best.ckpt", "audio=long.wav", "output_dir=out").succeeded()
    windows = pd.read_csv("out/windows.csv")
    durations_s = windows["stop_s"] - windows["start_s"]
    assert durations_s.max() <= 30 and durations_s.sum() == pytest.approx(70, abs=0.1)
