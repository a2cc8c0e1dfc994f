"""`channel=` through the commands and the Python API."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import cidet as library
from cidet.data import read_audio, write_audio
from cidet.errors import InputError
from cidet.jobs.survey import survey_channel
from cidet.report.page.plot import Plot
from cidet.scoring import read_score_table
from cidet.study.virtual import Audible
from cidet.training.seeds import carrier_seed
from cidet.transforms import MVC, Chain
from cidet.transforms.channel import Noise, Phone, Room
from tests.cli.support import metrics_in
from tests.signals import band_level_db, level_db, snr_db, tone


@pytest.fixture
def run(trained, tmp_path):
    ignored = shutil.ignore_patterns("wandb")
    return shutil.copytree(trained[0], tmp_path / "runs" / "gmt", ignore=ignored)


def clips_of(corpus, split):
    return sorted(corpus.glob(f"LA/*_{split}/flac/*.flac"))


def test_a_row_is_the_same_chain_by_name_by_settings_and_by_objects():
    by_objects = Chain(MVC(), channel=[Room(), Noise(snr_db=(0, 5)), Phone(law="a")])
    assert by_objects.label == "room+noise+snr_db_0_5+phone+law_a-mvc"
    again, clip = Chain.from_settings(by_objects.settings), tone(500, 4000)[None]
    assert torch.equal(again(clip), by_objects(clip))
    assert Chain(channel="codec+voip").settings["channel"]["voip_kbps"] == 16
    assert Chain(channel="none").settings == Chain().settings
    with pytest.raises(InputError, match="own channels"):
        Chain(channel=[Phone(), MVC()])


def test_an_empty_channel_leaves_no_trace(cidet, tiny, run):
    for name in ("config.yaml", "scores.csv", "metrics.json"):
        keys = (run / name).read_text().replace("channels", "")
        assert "channel" not in keys.replace(run.name, "")
    before = (run / "scores.csv").stat().st_mtime_ns
    cidet("train", *tiny, "simulator=gmt", "channel=none", f"output_dir={run}").succeeded()
    assert (run / "scores.csv").stat().st_mtime_ns == before


def test_a_sweep_of_tests_and_its_report(cidet, run, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(Plot, "render", lambda _: {"png": b"", "pdf": b""})  # which is slow
    sweep = ["channel=noise,[noise,phone]", "channel.snr_db=0,20", "simulator=none", "-m"]
    cidet("evaluate", f"checkpoint={run}/best.ckpt", *sweep).succeeded()
    folder = run / "eval/asvspoof2019/eval/noise+snr_db_0+phone-none"
    table = read_score_table(folder / "scores.csv")
    assert set(table["test_channel"]) == {"noise+snr_db_0+phone"}
    assert set(table["train_channel"]) == {"none"}

    # Each score is that of the clip through the channels by hand, with dev's threshold likewise.
    detector = library.load(run / "best.ckpt").under(Chain())
    clip = clips_of(corpus, "eval")[0]
    seeds, heard = [carrier_seed(clip.stem)], torch.from_numpy(read_audio(clip))[None]
    for stage in (Noise(snr_db=0), Phone()):
        heard = stage(heard, seeds=seeds)
    expected = detector(heard).item()
    assert table.set_index("utterance")["score"][clip.stem] == pytest.approx(expected, abs=1e-5)
    dev = read_score_table(run / "eval/asvspoof2019/dev" / folder.name / "scores.csv")
    assert set(dev["test_channel"]) == {"noise+snr_db_0+phone"}
    assert dev["score"].min() <= metrics_in(folder)["threshold"] <= dev["score"].max()

    cidet("report", f"runs={run}", f"output_dir={tmp_path / 'report'}").succeeded()
    curves = pd.read_csv(tmp_path / "report/tables/channel_sweeps.csv")
    assert len(curves) == 4 and curves["series"].nunique() == 2


def test_training_in_the_users_noise(cidet, tiny, corpus, tmp_path):
    noises, folder = tmp_path / "noises", tmp_path / "run"
    write_audio(noises / "hum.wav", tone(100).numpy(), 16000)
    job = [*tiny, "channel=room+noise", "channel.snr_db=[0,20]", f"channel.noise_folder={noises}"]
    cidet("train", *job, f"output_dir={folder}").succeeded()
    label = "room+noise+noise_folder_noises+snr_db_0_20"
    assert yaml.safe_load((folder / "config.yaml").read_text())["channel_label"] == label
    kept = library.evaluate(folder / "best.ckpt", output_dir=tmp_path / "kept")
    assert kept.metrics["test_channel"] == label
    assert kept.metrics["threshold"] == metrics_in(folder)["threshold"]

    # Other recordings under the same name are another job, and need another threshold.
    write_audio(noises / "hum.wav", tone(3000).numpy(), 16000)
    cidet("train", *job, f"output_dir={folder}").refused("noise_folder")
    changed = library.evaluate(folder / "best.ckpt", output_dir=tmp_path / "changed")
    assert changed.metrics["threshold"] != kept.metrics["threshold"]

    shutil.rmtree(noises)
    clip = f"audio={clips_of(corpus, 'eval')[0]}"
    cidet("score", f"checkpoint={folder}/best.ckpt", clip).refused("noise_folder cannot be used")
    by_phone = cidet(
        "score", f"checkpoint={folder}/best.ckpt", clip, "channel=phone", "output_dir=s"
    )
    assert "through: phone-none" in " ".join(by_phone.succeeded().out.split())
    assert pd.read_csv("s/scores.csv")["test_channel"].tolist() == ["phone"]


@pytest.mark.parametrize("split", ["dev", "eval"])
def test_babble_never_comes_from_a_split_under_test(split, cidet, run, corpus, tmp_path):
    write_audio(tmp_path / "talkers/copy.wav", read_audio(clips_of(corpus, split)[3]), 16000)
    job = [f"checkpoint={run}/best.ckpt", "channel=babble", "channel.talkers_folder=talkers"]
    cidet("evaluate", *job).refused(f"asvspoof2019 {split}, which is under test")


def test_simulate_puts_the_channel_before_the_implant(cidet, corpus):
    clip = clips_of(corpus, "eval")[0]
    cidet("simulate", f"audio={clip}", "channel=room+phone", "simulator=mvc").succeeded()
    heard = read_audio(f"outputs/simulated-room+phone-mvc/{clip.stem}.wav")
    expected = torch.from_numpy(read_audio(clip))[None]
    for stage in (Room(), Phone(), MVC()):
        expected = stage(expected, seeds=[carrier_seed(clip.stem)])
    assert snr_db(heard, expected[0]) > 100


def test_every_view_of_an_explanation_has_the_channel(cidet, run):
    quick = ["clips=1", "attacks=[A01]", "steps=2", "max_steps=2", "max_error=1", "deletion=false"]
    quick += ["randomised_clips=0", "logger=none", "method=gradients", "through_implant=false"]
    job = [f"checkpoint={run}/best.ckpt", "channel=phone", "simulator=none"]
    cidet("explain", *job, *quick, "output_dir=why").succeeded()
    assert "through phone" in metrics_in(run.parents[1] / "why")["views"]["original"]["title"]
    explained = pd.read_csv("why/clips.csv").iloc[0]
    cidet("evaluate", *job, "output_dir=tested").succeeded()
    scores = read_score_table(run.parents[1] / "tested/scores.csv").set_index("utterance")["score"]
    np.testing.assert_allclose(-explained["score"], scores[explained["utterance"]], atol=1e-4)


@pytest.mark.parametrize(
    ("command", "settings", "words"),
    [
        ("train", ["channel=room+fone"], "room+fone"),
        ("train", ["channel=phone", "channel.snr_db=5"], "no setting channel.snr_db"),
        ("evaluate", ["scores=x.txt", "channel=phone"], "simulator too"),
    ],
)
def test_mistakes_are_named(command, settings, words, cidet):
    cidet(command, *settings).refused(words)


def test_people_and_detectors_hear_a_study_through_one_channel(cidet, run, corpus, tmp_path):
    (text := tmp_path / "text.md").write_text("Text.")
    job = [f"consent_file={text}", f"gdpr_file={text}", "dataset=asvspoof2019"]
    job += [f"dataset.root={corpus}", "pool_size=4", "trials_per_person=2", "excerpt_s=1"]
    made = cidet("study create", "study=s", *job, "channel=phone", "simulator=mvc").succeeded()
    assert "CI+phone:" in made.out and "HP+phone+mvc:" in made.out
    for file in Path("s/audio").iterdir():
        served = read_audio(file)
        assert band_level_db(served, 4600, 8000) < band_level_db(served, 300, 3400) - 50
        assert level_db(served) == pytest.approx(-26, abs=0.01)

    # What prepares dev's clips makes the very files of the study from their sources.
    pool = Audible.of_study(tmp_path / "s")
    sources = pool.manifest.trials.assign(path=pool.manifest.trials["corpus_file"])
    again = Audible(replace(pool.manifest, trials=sources), pool.protocol, None)
    transmit = survey_channel(pool.protocol, again.manifest)
    remade = again.recorded(np.arange(4), tmp_path, transmit).trials["path"]
    for one, other in zip(remade, pool.manifest.trials["path"], strict=True):
        assert np.array_equal(read_audio(one), read_audio(other))

    checkpoint = f"checkpoint={run}/best.ckpt"
    pooled = ["dataset=custom", "dataset.root=s/pool.csv", "simulator=none", "output_dir=e"]
    cidet("evaluate", checkpoint, *pooled).succeeded()
    assert "through the channel phone" in metrics_in("e")["notice"]
    crowd = [checkpoint, "listeners=1", "trials_per_listener=4", "dev_clips=4"]
    cidet("study simulate", *crowd, "study=s", "channel=voip").refused("whose channel is phone")
    for name, source in {"phone": ["study=s"], "room": ["channel=room", "excerpt_s=1"]}.items():
        cidet("study simulate", *crowd, *source, f"output_dir={name}").succeeded()
        assert set(pd.read_csv(f"{name}/trials.csv")["group"]) == {f"virtual+{name}"}
