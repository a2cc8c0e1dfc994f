import gzip

import numpy as np
import pandas as pd
import pytest

from cidet.data import load_manifest
from cidet.report.paper import OFFICIAL_COUNTS, OFFICIAL_TRAIN_DIGESTS
from tests.report.support import evaluation, one, scored, train_job

FULL = {"train": OFFICIAL_TRAIN_DIGESTS[0], "eval": "e"}

ELSEWHERE = {"name": "asvspoof2019", "root": "/a subset"}


def of_size(n_bonafide, n_spoof):
    spoof = np.arange(n_bonafide + n_spoof) >= n_bonafide
    trials = pd.DataFrame({"utterance": np.arange(len(spoof)).astype(str), "speaker": "s"})
    details = {"attack": "A17", "family": "tts_vc"}
    trials = trials.assign(**{key: np.where(spoof, value, "-") for key, value in details.items()})
    return scored(trials.assign(label=np.where(spoof, "spoof", "bonafide")), 3, 0)


def test_published_figures_need_full_training_and_test_sets(tmp_path, report_of):
    full, part = of_size(7355, 63882), of_size(73, 638)
    job = train_job(tmp_path / "a", "btse", "mvc", table=full, digests=FULL, deviations=["One."])
    evaluation(job, "gmt", full)
    train_job(tmp_path / "b", "air", "gmt", table=full, dataset=ELSEWHERE)
    train_job(tmp_path / "c", "fastaudio", "gmt", table=part, digests=FULL)
    report = report_of()

    shown = {
        name: table["paper_eer_percent"].dropna().tolist()
        for name, table in report.tables.items()
        if name in ("table_i", "results", "tts_vc", "per_attack")
    }
    assert shown == {"table_i": [16.6], "results": [16.6], "tts_vc": [0.491], "per_attack": [47.6]}
    assert "subset of 711 trials" in one(report.tables["results"], detector="FastAudio").trials
    assert "Paper: 16.6" in report.page.read_text()


@pytest.mark.parametrize("split", ["train", "dev", "eval"])
def test_the_counts_and_digests_are_those_of_the_official_protocols(shared, tmp_path, split):
    (packed,) = shared.glob(f"data/protocols-and-scores/asvspoof2019/*.cm.{split}.*")
    (tmp_path / f"ASVspoof2019_LA_{split}" / "flac").mkdir(parents=True)
    (folder := tmp_path / "ASVspoof2019_LA_cm_protocols").mkdir()
    (folder / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    manifest = load_manifest("asvspoof2019", split, tmp_path)
    if split == "train":
        digests = manifest.digest(), manifest.with_families(["tts"]).digest()
        assert digests == OFFICIAL_TRAIN_DIGESTS
    else:
        counts = manifest.trials["label"].value_counts()
        assert (counts["bonafide"], counts["spoof"]) == OFFICIAL_COUNTS["asvspoof2019", split]
