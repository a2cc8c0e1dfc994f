"""What W&B's own client sends, to a server on loopback."""

import json
import shlex
import subprocess
import sys
from unittest.mock import patch

import pytest
import wandb

from cidet.jobs import tracking
from cidet.runs.folder import RunFolder
from tests.cli import wandb_server
from tests.cli.support import ROOT, metrics_in, write_own_corpus


@pytest.fixture
def server(monkeypatch):
    """With a login. W&B reads its environment once, so it is restarted before and after."""
    with wandb_server.running() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        wandb.teardown()
        yield server
        wandb.teardown()


def test_an_online_run_sends_results_and_nothing_of_a_custom_corpus(cidet, server, tmp_path):
    own = write_own_corpus(tmp_path / "hidden-folder")
    own.write_text(own.read_text().replace("eval0", "Annabel").replace("train0", "Annabel"))
    for git in (["init"], ["remote", "add", "origin", own.parent]):  # W&B reads the repository
        subprocess.run(["git", *git], cwd=tmp_path, check=True, capture_output=True)
    settings = "detector=silence", "dataset=custom", f"dataset.root={own}", "logger=wandb"
    outcome = cidet("train", *settings, "output_dir=run").succeeded()
    assert f"W&B run: {server.url}/team/cidet/runs/" in outcome.err

    [run] = server.runs
    *_, summary = server.streams[run, "wandb-summary.json"].values()
    assert json.loads(summary)["eer"] == metrics_in(tmp_path / "run")["eer"]
    assert (tmp_path / "run/det.png").read_bytes() in server.uploads.values()
    [table] = [content for name, content in server.uploads.items() if "per_attack" in name]
    assert b"xtts" in table

    sent = b"\n".join(server.received)
    secrets = "secret", "hidden-folder", "clips.csv", "Annabel", ".wav", "RIFF", "fLaC"
    for secret in (*secrets, str(tmp_path.parent), sys.prefix, str(ROOT)):
        assert (at := sent.find(secret.encode())) < 0, sent[at - 200 : at + 200]

    cidet("train", *settings, "logger.share_own_data=true", "output_dir=shared").succeeded()
    sent = b"\n".join(server.received)
    assert all(each in sent for each in (b"eval-secret-0", b"hidden-folder", b"RIFF"))
    assert b"CommitArtifact" in sent


def test_the_printed_command_uploads_every_part_of_a_resumed_offline_run(server, tmp_path):
    folder = RunFolder(tmp_path / "it's mine")
    settings = {"command": "train", "logger": {"mode": "offline", "project": "cidet"}}
    with patch.object(tracking, "log") as log:
        for epochs in ([1, 2], [3]):
            with tracking.tracked(folder, "name", settings) as tracker:
                for epoch in epochs:
                    tracker.lightning_loggers()[0].log_metrics({"epoch": epoch}, 10 * epoch)
            folder.last_checkpoint.touch()
    assert not server.received
    command = shlex.split(log.info.call_args.args[-1])
    subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, check=True, timeout=300)
    [run] = server.runs
    assert [row["epoch"] for row in server.history(run)] == [1, 2, 3]


def test_the_doctor_finds_the_login_without_asking_the_server(cidet, server, monkeypatch):
    page = cidet("doctor", "kernels=false", "trainer.accelerator=cpu").succeeded().out
    assert f"online at {server.url}" in page and not server.received
    subjects = [line.split()[0] for line in page.splitlines()]
    assert " ".join(subjects) == "cidet Device Compiler Cache Precision Codecs W&B Slurm"
    monkeypatch.delenv("WANDB_API_KEY")
    assert "there is no login" in cidet("doctor", "kernels=false", "trainer.accelerator=cpu").out
