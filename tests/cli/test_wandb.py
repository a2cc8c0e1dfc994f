"""What reaches W&B, read back from its offline logs."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from cidet.data import read_audio, write_audio
from tests.cli.support import ROOT, logged, metrics_in, wandb_records, write_own_corpus


def test_without_a_login_the_run_is_offline_and_complete(trained):
    folder, outcome = trained
    assert "W&B is offline, since there is no login" in outcome.err
    (records,) = wandb_records(folder)
    config = {
        item.key: json.loads(item.value_json) for r in records for item in r.run.config.update
    }
    assert (config["simulator"]["name"], config["trainer"]["max_epochs"]) == ("gmt", 3)

    history, metrics = logged(records, "history"), metrics_in(folder)
    assert history["dev/eer"] == pd.read_csv(folder / "history.csv")["dev_eer"].tolist()
    assert history["train/loss"]
    assert logged(records, "summary")["eer"] == [metrics["eer"]]

    (files,) = folder.glob("wandb/offline-run-*/files")
    table = json.loads((files / history["per_attack.path"][0]).read_text())
    eers = pd.DataFrame(table["data"], columns=table["columns"]).set_index("name")["eer"]
    assert eers[["A01", "A05"]].to_dict() == metrics["per_attack_eer"]
    assert (files / history["det.path"][0]).read_bytes() == (folder / "det.png").read_bytes()
    clips = [read_audio(files / clip["path"]) for clip in history["audio/simulated.audio"][0]]
    assert [10 * np.log10(np.mean(clip**2)) for clip in clips] == pytest.approx([-25] * 3, abs=0.01)
    assert len(history["audio/original.audio"][0]) == 3


def test_each_job_of_a_sweep_has_its_own_run_even_after_a_failure(tiny, tmp_path):
    command = [sys.executable, ROOT / "train.py", *tiny, "trainer.learning_rate=1e30,1e-3", "-m"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    exit_codes = {}
    for folder in (tmp_path / "outputs").glob("asvspoof2019-*"):
        (records,) = wandb_records(folder)
        (run_id,) = {record.run.run_id for record in records if record.HasField("run")}
        (exit_codes[run_id],) = [r.exit.exit_code for r in records if r.HasField("exit")]
    assert sorted(exit_codes.values()) == [0, 1]


def uploadable(folder):
    """All that `wandb sync` would send from under a folder, and the names of the files."""
    records = [r for run in folder.rglob("wandb") for rs in wandb_records(run.parent) for r in rs]
    for record in (each for each in records if each.HasField("artifact")):
        for entry in record.artifact.manifest.contents:
            entry.ClearField("local_path")  # tells the uploader where to read
    files = [f for f in folder.rglob("wandb/offline-run-*/files/**/*") if f.is_file()]
    content = [r.SerializeToString() for r in records] + [file.read_bytes() for file in files]
    return b"".join(content), [file.name for file in files]


def test_nothing_of_the_users_own_audio_is_logged_unless_they_ask(cidet, tmp_path):
    own = write_own_corpus(tmp_path / "hidden-folder")
    own.write_text(own.read_text().replace("eval0", "Annabel").replace("train0", "Annabel"))
    settings = "detector=silence", "dataset=custom", f"dataset.root={own}", "logger=wandb"
    cidet("train", *settings, "seed=0,1", "report=true", "output_dir=private").succeeded()
    checkpoint = "checkpoint=private/custom-silence-none-seed0/best.ckpt"
    cidet("evaluate", checkpoint, "logger=wandb", "simulator=level_matched").succeeded()
    brief = "clips=1", "deletion=false", "randomised_clips=0", "attacks=[xtts]"
    cidet("explain", checkpoint, *brief).succeeded()
    content, names = uploadable(tmp_path / "private")
    assert b"per_attack_eer" in content and any(name.startswith("det") for name in names)
    assert not [name for name in names if name.endswith((".wav", ".html")) or "mask" in name]
    for secret in ("secret", "hidden-folder", "Annabel", str(tmp_path), sys.prefix):
        assert secret.encode() not in content, secret

    cidet("train", *settings, "logger.audio_clips=1", "output_dir=clips").succeeded()
    content, names = uploadable(tmp_path / "clips")
    assert sum(name.endswith(".wav") for name in names) == 2 and b"secret" not in content
    cidet("train", *settings, "logger.share_own_data=true", "output_dir=shared").succeeded()
    content, names = uploadable(tmp_path / "shared")
    assert sum(name.endswith(".wav") for name in names) == 4
    assert b"eval-secret-0" in content and b"Annabel" in content


def test_a_published_corpus_in_the_users_own_noise_is_not_logged(cidet, tiny, tmp_path):
    write_audio(tmp_path / "ward/talk.flac", np.random.default_rng(0).normal(0, 0.1, 48000), 16000)
    settings = "detector=silence", "channel=room+noise", "channel.noise_folder=ward", "logger=wandb"
    cidet("train", *tiny[:2], *settings, "output_dir=run").succeeded()
    content, names = uploadable(tmp_path / "run")
    assert b"per_attack_eer" in content and not [name for name in names if name.endswith(".wav")]
