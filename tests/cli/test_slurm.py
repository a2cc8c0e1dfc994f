import os
import subprocess
import sys
import time

import pytest
import yaml

from cidet.scoring import read_score_table
from tests.cli import slurm_cluster
from tests.cli.slurm_cluster import ask
from tests.cli.support import ROOT, wait_for


@pytest.fixture(scope="module")
def slurm():
    if reason := slurm_cluster.why_not():
        (pytest.fail if os.environ.get("CIDET_TEST_SLURM") else pytest.skip)(reason)
    with slurm_cluster.running() as inside:
        yield inside


def submit(slurm, folder, *arguments):
    command = [*slurm, sys.executable, ROOT / "train.py", *arguments, "logger=none"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        [*command, "hydra/launcher=slurm", "-m"], cwd=folder, env=environment, **pipes
    )


def outcome_of(process):
    try:
        output, _ = process.communicate(timeout=400)
    finally:
        process.kill()
    return process.returncode, output


def test_a_sweep_runs_as_an_array_and_names_its_failed_job(slurm, tiny, tmp_path):
    arguments = *tiny, "trainer.learning_rate=1e30,1e-3", "output_dir=my sweep"
    status, output = outcome_of(submit(slurm, tmp_path, *arguments))
    assert status == 1 and "Traceback" not in output, output
    assert "failed: Training diverged" in output and "1 of 2 jobs are finished" in output
    (scores,) = tmp_path.glob("my sweep/*/scores.csv")
    assert len(read_score_table(scores)) == 16


@pytest.mark.parametrize(
    # With under ten minutes, submitit takes the signal for a time-out; else for pre-emption.
    ("tasks", "timeout_min"),
    [(1, 720), (2, 9)],
    ids=["pre-empted, one task starts both ranks", "timed out, a task each as across nodes"],
)
def test_a_two_rank_job_is_requeued_and_ends_with_the_same_scores(
    slurm, cidet, tiny, user_folder, tmp_path, tasks, timeout_min
):
    arguments = *tiny, "trainer.devices=2", "trainer.max_epochs=25", "trainer.checkpoint_minutes=0"
    arguments += "simulator=telephone", f"--config-dir={user_folder}"
    layout = f"hydra.launcher.tasks_per_node={tasks}", f"hydra.launcher.cpus_per_task={2 // tasks}"
    limit = f"hydra.launcher.timeout_min={timeout_min}"
    wiped = "hydra.launcher.setup=['unset CIDET_CONFIG_DIR']"  # some clusters export nothing
    process = submit(slurm, tmp_path, *arguments, *layout, limit, wiped, "output_dir=run")
    wait_for(lambda: (tmp_path / "run/best.ckpt").exists() or process.poll() is not None)
    job = ask(slurm, "squeue", "-h", "-o", "%i")
    ask(slurm, "scancel", "--signal=USR2", job)  # what Slurm sends before a time-out or pre-emption
    wait_for(lambda: ask(slurm, "squeue", "-h", "-o", "%t") == "PD", 120)
    assert not (tmp_path / "run/metrics.json").exists()
    time.sleep(2)  # Slurm can lose a job that restarts within a second of its requeueing
    ask(slurm, "scontrol", "update", f"JobId={job}", "StartTime=now")
    status, output = outcome_of(process)
    assert status == 0, output
    assert "Resuming from step" in "".join(
        log.read_text() for log in tmp_path.glob("run/.hydra/.submitit/*/*.out")
    )

    cidet("train", *arguments, "output_dir=whole").succeeded()
    assert (tmp_path / "run/scores.csv").read_bytes() == (
        tmp_path / "whole/scores.csv"
    ).read_bytes()


def test_a_request_that_slurm_refuses_gives_its_message(slurm, tiny, tmp_path):
    status, output = outcome_of(submit(slurm, tmp_path, *tiny, "hydra.launcher.partition=absent"))
    assert status == 1 and "invalid partition" in output.lower() and "Traceback" not in output, (
        output
    )


def test_a_lone_job_that_fails_early_says_why_where_it_was_submitted(slurm, tiny, tmp_path):
    status, output = outcome_of(submit(slurm, tmp_path, *tiny, "dataset.root=absent"))
    assert status == 1 and "absent is not a folder" in output, output


def test_gpus_and_nodes_follow_the_trainer(cidet):
    arguments = "hydra/launcher=slurm", "trainer.devices=4", "trainer.num_nodes=2"
    shown = cidet("train", *arguments, "--cfg", "all", "--resolve", "--package", "hydra.launcher")
    launcher = yaml.safe_load(shown.out)
    assert [launcher[key] for key in ("nodes", "gpus_per_node", "cpus_per_task")] == [2, 4, 32]


@pytest.mark.parametrize("cpus", ["8", None])
def test_srun_is_told_the_jobs_cores(cpus):
    """From 22.05 to 23.02 it reads its own variable, and not the one that sbatch sets."""
    setup = yaml.safe_load((ROOT / "conf/hydra/launcher/slurm.yaml").read_text())["setup"]
    script = "\n".join([*setup, "bash -c 'echo ${SRUN_CPUS_PER_TASK-None}'"])
    environment = {"PATH": os.environ["PATH"]} | ({"SLURM_CPUS_PER_TASK": cpus} if cpus else {})
    shown = subprocess.check_output(["bash", "-ec", script], env=environment, text=True)
    assert shown.strip() == str(cpus)
