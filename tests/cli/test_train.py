import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from sklearn.metrics import accuracy_score, precision_score, recall_score

from cidet.data import read_audio
from cidet.models import build_detector
from cidet.scoring import read_score_table
from cidet.training.module import TrainingModule
from cidet.training.pipeline import Pipeline
from cidet.training.seeds import carrier_seed
from cidet.transforms import GMT
from tests.cli.support import metrics_in

TINY_AASIST = ["detector.channels=[4,4,4]", "detector.crop_s=0.1", "trainer.batch_size=4"]


def test_a_run_leaves_its_folder_and_ends_with_a_table(trained):
    folder, outcome = trained
    names = {path.name for path in folder.iterdir()} - {".lock"}
    assert names == {
        *("config.yaml", "best.ckpt", "last.ckpt", "history.csv", "eval", "wandb"),
        *("scores.csv", "metrics.json", "per_attack.csv", "det.png", "examples"),
    }
    assert [path.name for path in folder.parent.iterdir()] == ["run"]
    table, metrics = read_score_table(folder / "scores.csv"), metrics_in(folder)
    assert len(table) == 16
    about = table[["split", "train_simulator", "test_simulator"]].drop_duplicates()
    assert about.to_numpy().tolist() == [["eval", "gmt", "gmt"]]
    for attack in ("A01", "A05"):
        (line,) = [line for line in outcome.out.splitlines() if attack in line.split()]
        assert f"{100 * metrics['per_attack_eer'][attack]:.2f}" in line
    assert "not comparable with published results" in outcome.out
    assert "Warning" not in outcome.err


def test_the_checkpoint_and_its_threshold_are_chosen_on_dev(trained):
    folder, _ = trained
    about = torch.load(folder / "best.ckpt", weights_only=True)["cidet"]
    history = pd.read_csv(folder / "history.csv")
    assert about["format_version"] == 2
    assert about["epochs"] == [history["dev_eer"].idxmin() + 1]
    dev_folder = folder / "eval/asvspoof2019/dev/gmt"
    assert about["dev_eer"] == history["dev_eer"].min() == metrics_in(dev_folder)["eer"]

    threshold, dev = (
        about["calibrations"]["gmt"]["threshold"],
        read_score_table(dev_folder / "scores.csv"),
    )
    assert (dev["score"][dev["label"] == "bonafide"] <= threshold).mean() == about["dev_eer"]
    table, metrics = read_score_table(folder / "scores.csv"), metrics_in(folder)
    truth, flagged = table["label"] == "spoof", table["score"] <= threshold
    assert metrics["recall"] == recall_score(truth, flagged)
    assert metrics["accuracy"] == accuracy_score(truth, flagged)
    assert metrics["precision"] == (precision_score(truth, flagged) if flagged.any() else None)


def test_scores_are_the_best_weights_on_each_whole_simulated_clip(trained, corpus):
    folder, _ = trained
    checkpoint = torch.load(folder / "best.ckpt", weights_only=True)
    detector = build_detector(checkpoint["cidet"]["detector"]).eval()
    detector.load_state_dict(checkpoint["state_dict"])
    for trial in read_score_table(folder / "scores.csv").itertuples():
        clip = read_audio(corpus / f"LA/ASVspoof2019_LA_eval/flac/{trial.utterance}.flac")
        heard = GMT()(torch.tensor(clip)[None], seeds=[carrier_seed(trial.utterance)])
        assert detector(heard).item() == pytest.approx(trial.score, abs=1e-5)


def test_the_same_seed_gives_the_same_scores_and_another_does_not(cidet, tiny, trained, tmp_path):
    cidet(
        "train", "seed=0,1", *tiny[:2], "-m", *tiny[2:], "simulator=gmt", "output_dir=sweep"
    ).succeeded()
    same, other = sorted((tmp_path / "sweep").glob("asvspoof2019-air-gmt-seed?"))
    assert (same / "scores.csv").read_bytes() == (trained[0] / "scores.csv").read_bytes()
    scores = [read_score_table(folder / "scores.csv")["score"] for folder in (same, other)]
    assert not np.isclose(*scores).any()


@pytest.mark.parametrize("fixed", [False, True])
def test_carriers_change_every_epoch_unless_fixed(cidet, tiny, monkeypatch, fixed):
    seeds, hear = {}, Pipeline.hear

    def spy(module, batch):
        if module.training:
            for row, seed in zip(batch.rows.tolist(), batch.seeds.tolist(), strict=True):
                seeds.setdefault(row, set()).add(seed)
        return hear(module, batch)

    monkeypatch.setattr(Pipeline, "hear", spy)
    cidet("train", *tiny, "simulator=mvc", f"trainer.fixed_carrier={fixed}").succeeded()
    assert len(seeds) == 16
    assert {len(each) for each in seeds.values()} == {1 if fixed else 3}


def test_families_filter_training_dev_and_testing(cidet, tiny, tmp_path):
    outcome = cidet("train", *tiny, "train_families=[tts]", "test_families=vc", "output_dir=run")
    assert "12 clips" in outcome.succeeded().err
    assert list(metrics_in(tmp_path / "run")["per_attack_eer"]) == ["A05"]
    assert list(metrics_in(tmp_path / "run/eval/asvspoof2019/dev/none-tts")["per_attack_eer"]) == [
        "A01"
    ]


@pytest.mark.parametrize("detector", ["aasist", "aasist_l"])
def test_aasist_also_tries_the_mean_of_its_best_epochs(
    cidet, tiny, tmp_path, monkeypatch, detector
):
    monkeypatch.setattr("cidet.training.fit.eer", lambda *_: 0.25)  # every epoch ties
    for epochs in (1, 2):
        arguments = [f"trainer.max_epochs={epochs}", "detector.final_learning_rate=1e-4"]
        cidet(
            "train",
            *tiny[:2],
            f"detector={detector}",
            *TINY_AASIST,
            *arguments,
            f"output_dir={epochs}",
        ).succeeded()
    first, second, mean = (
        torch.load(tmp_path / name) for name in ("1/last.ckpt", "2/last.ckpt", "2/best.ckpt")
    )
    assert mean["cidet"]["epochs"] == [1, 2]
    name = "output.weight"
    expected = (first["state_dict"][name] + second["state_dict"][name]) / 2
    torch.testing.assert_close(mean["state_dict"][name], expected, rtol=0, atol=1e-7)
    assert mean["state_dict"]["front_norm.num_batches_tracked"] == 4


@pytest.mark.parametrize(
    ("detector", "recipe"),
    [("aasist", (100, 24, 1e-4)), ("aasist_l", (100, 24, 1e-4)), ("air", (100, 64, 3e-4))],
)
def test_the_published_recipes_are_the_defaults(cidet, detector, recipe):
    config = yaml.safe_load(
        cidet("train", "dataset=asvspoof2019", f"detector={detector}", "--cfg", "job").out
    )
    assert (
        tuple(config["trainer"][key] for key in ("max_epochs", "batch_size", "learning_rate"))
        == recipe
    )
    count = sum(parameter.numel() for parameter in build_detector(config["detector"]).parameters())
    assert count == {"aasist": 297_354, "aasist_l": 85_034, "air": 12_450_032}[detector]


@pytest.mark.parametrize("step", [2, 4, 6])
def test_an_interrupted_run_resumes_to_the_same_scores(
    cidet, tiny, trained, tmp_path, monkeypatch, step
):
    arguments = "train", *tiny, "simulator=gmt", "output_dir=run", "trainer.checkpoint_minutes=0"
    training_step = TrainingModule.training_step

    def fail_once(module, batch):
        if module.step == step:
            monkeypatch.setattr(TrainingModule, "training_step", training_step)
            raise OSError("No space left on device")
        training_step(module, batch)

    monkeypatch.setattr(TrainingModule, "training_step", fail_once)
    cidet(*arguments).refused("No space left")
    assert not (tmp_path / "run/metrics.json").exists()
    assert f"Resuming from step {step}" in cidet(*arguments).succeeded().err
    for name in ("scores.csv", "history.csv"):
        assert (tmp_path / "run" / name).read_bytes() == (trained[0] / name).read_bytes()


def test_a_finished_run_is_never_overwritten(cidet, tiny, trained, tmp_path):
    folder = shutil.copytree(trained[0], tmp_path / "run", symlinks=True)

    def snapshot():
        return {path: path.stat().st_mtime_ns for path in folder.glob("*.*")}

    before = snapshot()
    again = cidet("train", *tiny, "simulator=gmt", "output_dir=run").succeeded()
    assert "already finished" in again.out and "A05" in again.out
    cidet("train", *tiny, "simulator=gmt", "output_dir=run", "seed=1").refused(
        "seed is 0 there and 1 here"
    )
    cidet("evaluate", "checkpoint=run/best.ckpt", "output_dir=run").refused("other settings")
    assert snapshot() == before


def test_files_of_other_programs_are_not_overwritten(cidet, tiny, tmp_path):
    for name in ("scores.csv", "config.yaml"):
        (tmp_path / name).write_text("mine: 1\n")
        cidet("train", *tiny, "output_dir=.").refused(name)
        assert (tmp_path / name).read_text() == "mine: 1\n"
        (tmp_path / name).unlink()


def test_a_failed_job_fails_the_sweep_but_not_the_other_jobs(cidet, tiny, tmp_path):
    cidet("train", *tiny, "simulator=gmt", "simulator.spread=-1,2", "-m").refused("spread must be")
    failed, finished = sorted((tmp_path / "outputs").glob("asvspoof2019-*"))
    assert [path.name for path in failed.iterdir()] == ["job_error.txt"]
    assert metrics_in(finished)["test_simulator"] == "gmt+spread_2"
