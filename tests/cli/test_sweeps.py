import gzip
import json
import shutil
import subprocess
import sys
from collections import Counter

import pytest
import torch
import yaml

from cidet.cli import dashboard
from cidet.data import load_manifest
from cidet.data.manifest import sampled
from cidet.runs.identity import flattened
from cidet.scoring import read_score_table
from tests.cli.support import ROOT, logged, metrics_in, wandb_records


def modification_times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("*/**/*.c*")}


def test_a_sweep_run_again_skips_finished_jobs_and_refuses_other_settings(cidet, tiny, tmp_path):
    arguments = "train", *tiny, "simulator=none,mvc", "output_dir=sweep", "-m"
    assert "2 of 2 jobs are finished" in cidet(*arguments).succeeded().out
    names = ["asvspoof2019-air-none-seed0", "asvspoof2019-air-mvc-seed0"]
    plan = json.loads((tmp_path / "sweep/sweep.json").read_text())
    assert [job["folder"] for job in plan["jobs"]] == names

    before = modification_times(tmp_path / "sweep")
    assert cidet(*arguments).succeeded().out.count("already finished") == 2
    changed = cidet(*arguments, "trainer.max_epochs=4")
    assert changed.status == 1 and changed.err.count("max_epochs is 3 there and 4 here") == 2
    assert modification_times(tmp_path / "sweep") == before


def test_a_failed_job_leaves_its_cause_until_it_succeeds(cidet, tiny, corpus, tmp_path):
    clip = shutil.copytree(corpus, tmp_path / "copy") / "LA/ASVspoof2019_LA_eval/flac/LA_E_012.flac"
    clip.rename("aside")
    arguments = (
        "train",
        *tiny,
        "dataset.root=copy",
        "test_families=vc,tts",
        "output_dir=sweep",
        "-m",
    )
    outcome = cidet(*arguments)
    outcome.refused("LA_E_012.flac")
    assert outcome.err.index("LA_E_012") < outcome.err.index("Epoch 1")
    assert "1 of 2 jobs are finished" in outcome.out
    (error,) = tmp_path.glob("sweep/*-test_families_vc/job_error.txt")
    assert "LA_E_012.flac" in error.read_text()

    (tmp_path / "aside").rename(clip)
    cidet(*arguments).succeeded()
    assert not error.exists()


def test_test_simulators_are_an_axis_of_their_own(cidet, tiny, trained, tmp_path):
    run = shutil.copytree(trained[0], tmp_path / "run", symlinks=True)
    arguments = "train", *tiny, "simulator=gmt", "output_dir=run"
    outcome = cidet(*arguments, "test_simulators=[none,gmt,{name:gmt,spread:2}]").succeeded()
    assert "already finished" in outcome.out and "Epoch" not in outcome.err
    calibrations = torch.load(run / "best.ckpt")["cidet"]["calibrations"]
    assert list(calibrations) == ["gmt", "none", "gmt+spread_2"]
    for condition in ("none", "gmt+spread_2"):
        metrics = metrics_in(run / "eval/asvspoof2019/eval" / condition)
        assert (metrics["train_simulator"], metrics["test_simulator"]) == ("gmt", condition)
        assert metrics["threshold"] == calibrations[condition]["threshold"]

    stored = run / "eval/asvspoof2019/eval/none/scores.csv"
    cidet(
        "evaluate",
        f"checkpoint={trained[0]}/best.ckpt",
        "simulator=none",
        "split=eval",
        "output_dir=alone",
    )
    assert (tmp_path / "alone/scores.csv").read_bytes() == stored.read_bytes()
    assert "already finished" in cidet("evaluate", "checkpoint=run/best.ckpt", "simulator=none").out


def test_the_paper_experiment_plans_the_studys_grid(cidet, tmp_path):
    outcome = cidet("train", "experiment=paper", "dataset.root=absent", "-m")
    assert outcome.status == 1 and "0 of 36 jobs" in outcome.out
    plan = json.loads((tmp_path / "outputs/paper-asvspoof2019/sweep.json").read_text())
    assert {(job["detector"], job["simulator"], job["seed"]) for job in plan["jobs"]} == {
        (detector, simulator, seed)
        for detector in ("air", "fastaudio", "btse", "vtr")
        for simulator in ("none", "gmt", "mvc")
        for seed in range(3)
    }
    assert (
        "is not a folder"
        in (tmp_path / "outputs/paper-asvspoof2019/report/report.html").read_text()
    )


def test_vtr_gets_the_studys_2300_clips(cidet, shared, tmp_path):
    config = yaml.safe_load(cidet("train", "experiment=paper", "detector=vtr", "--cfg", "job").out)
    assert config["trainer"]["fixed_carrier"]
    assert config["detector"]["also_ranges_from"] == "scored_clips"
    protocols = tmp_path / "ASVspoof2019_LA_cm_protocols"
    protocols.mkdir()
    for packed in (shared / "data/protocols-and-scores/asvspoof2019").glob("*.cm.*"):
        (protocols / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    counts = Counter()
    for split, sizes in config["sample"].items():
        (tmp_path / f"ASVspoof2019_LA_{split}/flac").mkdir(parents=True)
        manifest = load_manifest("asvspoof2019", split, tmp_path)
        first, again, other = (sampled(manifest, **sizes, seed=seed) for seed in (0, 0, 1))
        assert first.digest() == again.digest() != other.digest()
        assert first.trials["speaker"].nunique() > 15 and "random sample" in first.notice
        counts.update(first.trials["attack"])
    assert counts.total() == 2300
    assert {count for attack, count in counts.items() if attack != "-"} == {80, 100}


def test_the_paper_experiment_scores_2021_where_present_and_ends_with_a_report(
    tiny, corpus, tmp_path
):
    root = shutil.copytree(corpus, tmp_path / "corpora")
    clips, keys = root / "ASVspoof2021_LA_eval/flac", root / "keys/LA/CM/trial_metadata.txt"
    shutil.copytree(root / "LA/ASVspoof2019_LA_eval/flac", clips)
    lines = []
    for number, clip in enumerate(sorted(clips.iterdir())):
        clip.rename(clips / f"LA_E_9{number}.flac")
        kind = "bonafide bonafide" if number < 8 else "A07 spoof"
        lines.append(f"LA_0009 LA_E_9{number} alaw ita_tx {kind} notrim eval\n")
    keys.parent.mkdir(parents=True)
    keys.write_text("".join(lines))

    narrowed = [*tiny, f"dataset.root={root / 'LA'}", "simulator=gmt", "seed=0,1"]
    command = [sys.executable, ROOT / "train.py", "experiment=paper", "-m", *narrowed]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "asvspoof2021_df is not beside" in done.stderr
    sweep = tmp_path / "outputs/paper-asvspoof2019"
    for condition in ("none", "none+level_dbfs_-25", "gmt", "mvc"):
        folder = sweep / "asvspoof2019-air-gmt-seed1/eval/asvspoof2021_la/eval" / condition
        assert len(read_score_table(folder / "scores.csv")) == 16
        assert metrics_in(folder)["calibrated"]

    runs = [
        records for folder in (*sweep.glob("*-seed?"), sweep) for records in wandb_records(folder)
    ]
    groups = [next(r.run.run_group for r in records if r.HasField("run")) for records in runs]
    assert len(groups) == 3 and len(set(groups)) == 1 and groups[0].startswith("paper-asvspoof2019")
    summary = logged(runs[-1], "history")
    tables = {path.stem for path in (sweep / "report").rglob("*.csv")}
    assert tables and {f"report/{name}.path" for name in tables} | {"report.path"} <= set(summary)


def test_the_fitting_experiment_sweeps_three_vocoder_settings(cidet, tiny, tmp_path):
    narrowed = (
        "simulator.channels=4,16",
        "simulator.synthesis_slope_db_per_octave=12",
        "simulator.basal_shift_mm=4",
    )
    outcome = cidet("train", "experiment=fitting", *tiny, *narrowed, "seed=0", "-m").succeeded()
    assert "cannot be played" not in outcome.err
    sweep = tmp_path / "outputs/fitting-asvspoof2019"
    configs = [yaml.safe_load(path.read_text()) for path in sweep.glob("*/config.yaml")]
    assert sorted(config["simulator"]["channels"] for config in configs) == [4, 16]
    assert "channels" in (sweep / "report/report.html").read_text()


def test_the_dashboard_shows_only_what_a_run_logs(trained):
    (records,) = wandb_records(trained[0])
    history = {key.partition(".")[0] for key in logged(records, "history")}
    assert {*dashboard.CURVES, *dashboard.MEDIA, "per_attack", "trainer/global_step"} <= history
    assert set(dashboard.RESULTS) <= set(flattened(metrics_in(trained[0])))
    assert set(dashboard.GROUPS) <= set(
        flattened(yaml.safe_load((trained[0] / "config.yaml").read_text()))
    )
    spec = dashboard.workspace("someone", "cidet")._to_model().model_dump_json()
    assert all(key in spec for key in (*dashboard.CURVES, *dashboard.MEDIA, *dashboard.RESULTS))


@pytest.mark.parametrize(
    ("arguments", "cause"), [((), "logger.entity"), (("logger.entity=me",), "wandb login")]
)
def test_the_dashboard_command_never_prompts(cidet, arguments, cause):
    cidet("dashboard", *arguments).refused(cause)
