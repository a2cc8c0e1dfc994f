"""Each detector, made small, through train, evaluate, score and explain, under every simulator."""

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import Wav2Vec2Config, Wav2Vec2FeatureExtractor, Wav2Vec2Model

from cidet.report.page.plot import Plot
from cidet.runtime.config_folder import CONFIG_FOLDER
from cidet.scoring import read_score_table
from tests.cli.support import metrics_in

RAWNET = ["channels=[4,4]", "gru_width=8", "gru_layers=1", "crop_s=0.3"]
SMALL = {
    "aasist": ["channels=[4,4,4]", "crop_s=0.1"],
    "aasist_l": ["channels=[4,4,4]", "crop_s=0.1"],
    "air": ["channels=[4,4]", "crop_s=0.3"],
    "envelope": ["channels=2"],
    "fastaudio": ["channels=16"],
    "rawnet2": RAWNET,
    "btse": RAWNET,
    "ssl": ["model_folder={files}/model", "crop_s=0.3"],
    "vtr": ["alignment_folder={files}/phones", "cache_folder={files}/cache"],
    "silence": [],
}
SIMULATORS = ["none", "none+level_dbfs_-25", "mvc", "vocoder"]
OWN_FILES = {"fastaudio": "filters.png", "btse": "token_shares.csv", "vtr": "vtr_tests.csv"}


@pytest.fixture(scope="module")
def files(tmp_path_factory, corpus):
    folder = tmp_path_factory.mktemp("detector files")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = Wav2Vec2Config(**sizes, intermediate_size=16, conv_dim=[8] * 7)
    torch.manual_seed(0)
    for part in (Wav2Vec2Model(config), Wav2Vec2FeatureExtractor()):
        part.save_pretrained(folder / "model")
    (folder / "phones").mkdir()
    for clip in corpus.rglob("*.flac"):
        (folder / f"phones/{clip.stem}.phn").write_text("4000 5000 aa\n5000 6000 b\n")
        (folder / f"phones/{clip.stem}.wrd").write_text("4000 6000 ab\n")
    return folder


def small(name, files):
    settings = [f"detector.{setting.format(files=files)}" for setting in SMALL[name]]
    return [f"detector={name}", *settings, "trainer.batch_size=4", "trainer.max_epochs=1"]


def test_no_detector_is_left_out():
    with_own_test = {"huggingface"}
    assert {*SMALL, *with_own_test} == {
        file.stem for file in (CONFIG_FOLDER / "detector").glob("*.yaml")
    }


@pytest.mark.parametrize("name", SMALL)
def test_train_evaluate_score_and_explain(cidet, tiny, corpus, files, tmp_path, monkeypatch, name):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    # Drawing takes most of the time, is the same for every detector, and has tests of its own.
    monkeypatch.setattr(Plot, "render", lambda _, formats: dict.fromkeys(formats, b""))
    others = "test_simulators=[none,level_matched,mvc,vocoder]"
    cidet(
        "train", *tiny[:2], *small(name, files), "simulator=gmt", others, "output_dir=run"
    ).succeeded()
    run = tmp_path / "run"
    assert (run / OWN_FILES.get(name, "det.png")).stat().st_size > 100
    for simulator in SIMULATORS:
        metrics = metrics_in(run / "eval/asvspoof2019/eval" / simulator)
        assert (metrics["n_spoof"], metrics["calibrated"]) == (8, True)

    cidet("evaluate", "checkpoint=run/best.ckpt", "output_dir=again").succeeded()
    assert (tmp_path / "again/scores.csv").read_bytes() == (run / "scores.csv").read_bytes()

    clip = corpus / "LA/ASVspoof2019_LA_eval/flac/LA_E_003.flac"
    cidet("score", "checkpoint=run/best.ckpt", f"audio={clip}", "output_dir=own").succeeded()
    (row,) = pd.read_csv("own/scores.csv").itertuples()
    assert np.isfinite(row.score) and row.verdict in ("bonafide", "partly_spoof", "spoof")
    assert row.test_trimmed == (name != "vtr")  # its alignment files fit only the whole clip

    quick = "steps=2", "max_steps=2", "clips=1", "attacks=A01", "through_implant=false"
    explain = "explain", "checkpoint=run/best.ckpt", *quick, "logger=none", "output_dir=maps"
    is_differentiable = name not in ("btse", "vtr", "silence")
    if not is_differentiable:
        cidet(*explain, "method=gradients").refused("Use method=occlusion")
    cidet(*explain, *["method=gradients"] * is_differentiable).succeeded()
    method = metrics_in("maps")["views"]["heard"]["method"]
    assert method == ("gradients" if is_differentiable else "occlusion")
    (explained,) = pd.read_csv("maps/clips.csv").itertuples()
    scores = read_score_table(run / "scores.csv").set_index("utterance")["score"]
    assert -explained.score == pytest.approx(scores[explained.utterance], abs=1e-4)


@pytest.mark.parametrize("name", ["btse", "ssl", "fastaudio", "vtr"])
def test_two_ranks_write_what_one_reads_back(cidet, tiny, files, tmp_path, monkeypatch, name):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    arguments = *tiny[:2], *small(name, files), "trainer.accelerator=cpu", "trainer.devices=2"
    cidet("train", *arguments, "output_dir=run").succeeded()
    cidet(
        "evaluate", "checkpoint=run/best.ckpt", "trainer.accelerator=cpu", "output_dir=again"
    ).succeeded()
    together, alone = (read_score_table(tmp_path / f / "scores.csv") for f in ("run", "again"))
    pd.testing.assert_frame_equal(together, alone, rtol=0, atol=1e-5)


def test_times_from_files_are_refused_for_trimmed_clips(cidet, tiny, files, tmp_path):
    (tmp_path / "spans.csv").write_text("utterance,start_s,end_s,class\nLA_T_000,0,1,speech\n")
    trimmed = "train", *tiny[:2], "trim_silence=true"
    cidet(*trimmed, *small("vtr", files)).refused("alignment_folder do not fit")
    labelled = *small("btse", files), "detector.span_labels_file=spans.csv"
    cidet(*trimmed, *labelled).refused("span_labels_file do not fit")


def test_a_checkpoint_does_not_choose_where_the_cache_is_written(
    cidet, tiny, files, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "default"))
    cidet("train", *tiny[:2], *small("vtr", files), "output_dir=run").succeeded()
    content = torch.load("run/best.ckpt")
    content["cidet"]["detector"]["cache_folder"] = str(tmp_path / "chosen")
    torch.save(content, "foreign.ckpt")
    cidet("evaluate", "checkpoint=foreign.ckpt").succeeded()
    assert not (tmp_path / "chosen").exists()
