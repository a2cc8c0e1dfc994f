"""Run folders with made-up scores, written as the commands write them."""

import json
import zlib

import numpy as np
import pandas as pd
import yaml

from cidet.data.corpora.asvspoof2019 import with_attack_details
from cidet.io.files import write_text
from cidet.runs.folder import RunFolder
from cidet.scoring import Calibration, compute_metrics, write_score_table


def trial_list(n_speakers=12, attacks=("A07", "A13", "A17"), clips=4):
    rows = [
        (
            f"s{speaker}_{attack}_{n}",
            f"s{speaker}",
            attack,
            "bonafide" if attack == "-" else "spoof",
        )
        for speaker in range(n_speakers)
        for attack in ("-", *attacks)
        for n in range(clips * (3 if attack == "-" else 1))
    ]
    return with_attack_details(
        pd.DataFrame(rows, columns=["utterance", "speaker", "attack", "label"])
    )


def scored(trials, margin, seed):
    """VC is harder than TTS, and speakers differ."""
    rng = np.random.default_rng(seed)
    speakers = pd.factorize(trials["speaker"])[0]
    offsets = np.random.default_rng(0).normal(0, 0.3, speakers.max() + 1)[speakers]
    gaps = np.where(trials["family"] == "vc", 0.5, 1) * (trials["label"] == "spoof") * margin
    return trials.assign(score=(rng.normal(-gaps) + offsets).astype(np.float32).astype(float))


def judged(trials, margin, seed=0, **metrics):
    """With the threshold that a dev split of TTS would give."""
    table = scored(trials, margin, seed)
    table.attrs = {"threshold": -margin / 2, "metrics": metrics}
    return table


def write_config(folder, settings):
    config = {"format_version": 1, "cidet_version": "0.1.0", "run_id": folder.path.name}
    write_text(folder.config, yaml.safe_dump(config | settings))


def finish(folder, table, split="eval", **about):
    """A table's `attrs` may give its dev `threshold`, and further `metrics`."""
    write_score_table(folder.scores, table)
    threshold = table.attrs.get("threshold")
    metrics = compute_metrics(table, None if threshold is None else Calibration(threshold, 1, 0))
    metrics |= table.attrs.get("metrics", {})
    folder.write_metrics({"title": "title", "split": split, **about, **metrics})


def digest_of(table):
    return str(zlib.crc32("".join(table["utterance"]).encode()))


def simulator_settings(simulator):
    return {"name": simulator} if isinstance(simulator, str) else simulator


def train_job(path, detector="air", simulator="none", seed=0, table=None, notice=None, **changes):
    """Without a table, the job is unfinished."""
    folder = RunFolder(path)
    settings = {
        "command": "train",
        "output_dir": str(path),
        "seed": seed,
        "trim_silence": False,
        "test_families": None,
        "trainer": {"max_epochs": 100, "fixed_carrier": True},
        "dataset": {"name": "asvspoof2019", "root": "/corpus"},
        "simulator": simulator_settings(simulator),
        "detector": {"name": detector},
        "digests": {"train": "t", "dev": "d", "eval": "" if table is None else digest_of(table)},
    }
    write_config(folder, settings | changes)
    if table is not None:
        finish(folder, table, notice=notice, seed=seed, weights_digest=path.name)
    return folder


def evaluation(job, simulator, table, corpus="asvspoof2019", split="eval", label=None, **changes):
    folder, trained = job.evaluation(corpus, split, label or simulator), job.read_config()
    settings = {
        "command": "evaluate",
        "weights_file": str(job.best_checkpoint),
        "detector": trained["detector"],
        "dataset": {"name": corpus, "root": "/corpus"},
        "simulator": simulator_settings(simulator),
        "trim_silence": False,
        "split": split,
        "test_families": None,
        "digests": {
            "weights": job.path.name,
            split: "" if table is None else digest_of(table),
        },
    }
    write_config(folder, settings | changes)
    if table is not None:
        finish(folder, table, split, seed=trained["seed"], train_simulator="none")
    return folder


def write_plan(root, jobs, deviations=()):
    keys = ("folder", "detector", "simulator", "seed")
    plan = {"jobs": [dict(zip(keys, job, strict=True)) for job in jobs], "deviations": deviations}
    write_text(root / "sweep.json", json.dumps({"format_version": 1, **plan}))


def one(frame, **values):
    rows = frame[(frame[list(values)] == pd.Series(values)).all(axis=1)]
    assert len(rows) == 1, frame
    return rows.iloc[0]
