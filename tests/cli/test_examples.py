"""The fakes that a run keeps as audio."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import cidet as api
from cidet.data import load_manifest, read_audio, write_audio
from cidet.jobs.examples import typical_passes
from cidet.runs.examples import CREDITS
from cidet.training.seeds import carrier_seed
from tests.cli.support import write_own_corpus


def listed(folder):
    return json.loads((folder / "examples/examples.json").read_text())["examples"]


def test_they_got_past_and_sound_as_the_detector_heard_them(tmp_path, monkeypatch):
    few = {"bonafide": 6, "per_attack": 2}
    chain = api.Chain("mvc", channel="noise", trim_silence=True)
    sample = dict.fromkeys(["train", "dev", "eval"], few)
    run = api.train("silence", chain, sample=sample, output_dir=tmp_path / "run")
    scores = run.scores.set_index("utterance")
    paths = load_manifest("demo", "eval").trials.set_index("utterance")["path"]
    examples = listed(run.path)
    assert len(examples) == 3
    for n, name in enumerate(each["utterance"] for each in examples):
        assert scores["label"][name] == "spoof" and scores["score"][name] > run.metrics["threshold"]
        clip, lengths, _ = chain.trimmed(torch.from_numpy(read_audio(paths[name]))[None], None)
        heard = chain.pass_stages(clip, lengths, [carrier_seed(name, None)])
        for side, expected in (("before", clip), ("after", heard)):
            stored = read_audio(run.path / f"examples/{n}-{side}.flac")
            np.testing.assert_allclose(stored, expected[0, : lengths[0]], atol=2**-14, rtol=0)
    assert not list((run.path / "eval").rglob("*.flac"))  # dev only gave the threshold

    def kept(name, **settings):
        further = api.evaluate(
            run.best_checkpoint, sample={"eval": few}, output_dir=tmp_path / name, **settings
        )
        return (further.path / "examples").exists()

    write_audio(tmp_path / "noises/home.wav", np.random.default_rng(0).normal(0, 0.1, 9000), 16000)
    assert not kept("own noise", channel={"name": "noise", "noise_folder": tmp_path / "noises"})
    assert kept("again") and not kept("off", examples=0)
    monkeypatch.delitem(CREDITS, "demo")
    assert not kept("no licence to pass clips on")


def test_own_audio_is_kept_only_if_asked_even_after_the_job(cidet, tmp_path):
    own = write_own_corpus(tmp_path / "own", eval_is_reversed=True)
    job = "train", "detector=silence", "dataset=custom", f"dataset.root={own}", "output_dir=run"
    job += ("test_simulators=[level_matched]",)
    cidet(*job).succeeded()
    assert not list((tmp_path / "run").rglob("*.flac"))
    assert "already finished" in cidet(*job, "examples=2").succeeded().out
    assert len(listed(tmp_path / "run")) == 2
    assert len(list((tmp_path / "run").rglob("*.flac"))) == 8
    cidet(*job, "examples=true").refused("examples must be auto")


@pytest.mark.parametrize(("threshold", "expected"), [(0, ["b2", "a2", "b1", "a1"]), (9, [])])
def test_the_attacks_that_get_past_most_take_turns_with_middling_clips(threshold, expected):
    scores = {"a0": -1, "a1": 1, "a2": 2, "a3": 8, "b1": 1, "b2": 2, "b3": 8, "c0": 0, "-0": 5}
    table = pd.DataFrame({"utterance": list(scores), "score": list(scores.values())})
    table["attack"] = table["utterance"].str[0]
    table["label"] = np.where(table["attack"] == "-", "bonafide", "spoof")
    assert typical_passes(table, threshold, 4)["utterance"].tolist() == expected
