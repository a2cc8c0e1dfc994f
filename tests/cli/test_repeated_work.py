"""What a sweep, or a run started again, does only once; and that it notices a change."""

import shutil
from collections import Counter

from cidet.cli import trials
from cidet.training.batches import Split


def test_a_sweep_checks_each_split_once_until_a_clip_changes(cidet, corpus, tmp_path, monkeypatch):
    checks, check = Counter(), Split.checked

    def counted(manifest, *rest):
        checks[manifest.split] += 1
        return check(manifest, *rest)

    monkeypatch.setattr(Split, "checked", counted)
    root = shutil.copytree(corpus, tmp_path / "copy")
    sweep = "train", "detector=silence", "dataset=asvspoof2019", "dataset.root=copy", "-m"
    cidet(*sweep, "seed=0,1", "test_simulators=[level_matched]").succeeded()
    assert checks == {"train": 1, "dev": 1, "eval": 1}

    (root / "LA/ASVspoof2019_LA_eval/flac/LA_E_003.flac").write_text("not audio")
    outcome = cidet(*sweep, "seed=2,3")
    assert outcome.err.count("LA_E_003.flac") == 2 and checks["train"] == 1


def test_keys_are_read_again_only_if_they_or_the_results_changed(
    cidet, corpus, tmp_path, monkeypatch
):
    read, load = [], trials.load_manifest
    monkeypatch.setattr(
        trials, "load_manifest", lambda name, *a, **k: read.append(name) or load(name, *a, **k)
    )
    shutil.copytree(corpus / "LA/ASVspoof2019_LA_dev/flac", "ASVspoof2021_LA_eval/flac")
    kinds = ["bonafide bonafide"] * 8 + ["A07 spoof"] * 8
    lines = [
        f"LA_0009 LA_D_{n:03} alaw ita_tx {kind} notrim eval\n" for n, kind in enumerate(kinds)
    ]
    keys = tmp_path / "keys/LA/CM/trial_metadata.txt"
    keys.parent.mkdir(parents=True)
    keys.write_text("".join(lines))

    def train():
        read.clear()
        settings = "dataset=asvspoof2019", f"dataset.root={corpus}", "detector=silence"
        return cidet("train", *settings, "test_datasets.asvspoof2021_la=.", "output_dir=run")

    train().succeeded()
    assert train().succeeded() and "asvspoof2021_la" not in read
    result = tmp_path / "run/eval/asvspoof2021_la/eval/none"
    shutil.rmtree(result)
    assert train().succeeded() and (result / "metrics.json").exists()
    keys.write_text("".join(lines[1:]))
    train().refused("other settings")
