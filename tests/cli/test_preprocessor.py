"""`preprocessor=` through the commands and the Python API."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import cidet as library
from cidet.cli import run_command
from cidet.data import read_audio
from cidet.errors import InputError
from cidet.jobs.hearing import measure_hearing
from cidet.jobs.hearing.curves import Reading
from cidet.jobs.hearing.findings import SpeechEffect
from cidet.models import GradientDetector
from cidet.report.page.plot import Plot
from cidet.scoring import read_score_table
from cidet.scoring.score_table import JOINT_CAUTION, JOINT_MARK
from cidet.transforms import Chain
from tests.cli.support import metrics_in
from tests.signals import snr_db

BRIEF = ["trainer.max_epochs=1", "simulator=mvc"]


@pytest.fixture(scope="module")
def learnt(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("joint") / "run"
    learning = ["preprocessor=learned", "preprocessor.learning_rate=0.01", f"output_dir={folder}"]
    run_command("train", [*tiny, *BRIEF, *learning, "logger=none"])
    return folder


@pytest.fixture
def joint(learnt, tmp_path):
    return shutil.copytree(learnt, tmp_path / "runs" / "joint") / "best.ckpt"


@pytest.fixture
def frozen(joint):
    """The settings that name it, the stage and its label."""
    stage = library.load_preprocessor(joint)
    named = "preprocessor=learned", f"preprocessor.weights_file={joint}"
    return named, stage, f"learned_{stage.digest}"


@pytest.fixture
def clip(corpus):
    return corpus / "LA/ASVspoof2019_LA_eval/flac/LA_E_000.flac"


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr(Plot, "render", lambda *_: {"png": b"", "pdf": b""})  # which is slow
    monkeypatch.setattr("cidet.jobs.results.save_det_plot", lambda *_: None)


def test_an_empty_stage_leaves_no_trace(trained):
    for name in ("config.yaml", "scores.csv", "metrics.json"):
        assert not re.search("preprocessor|jointly", (trained[0] / name).read_text())


def test_a_joint_detector_is_marked_wherever_it_goes(cidet, joint, frozen, clip):
    stored = metrics_in(joint.parent)
    assert JOINT_MARK in stored["title"] and JOINT_CAUTION in stored["cautions"]
    assert stored["train_preprocessor"] == "jointly_learned+learning_rate_0.01"
    assert JOINT_CAUTION in library.load(joint).score(clip).attrs["notes"]

    # Neither freezing the pre-processor, fine-tuning nor a detour by the score file clears it.
    for command, *settings in [
        ("evaluate", f"checkpoint={joint}", *frozen[0]),
        ("evaluate", f"scores={joint.with_name('scores.csv')}"),
        ("train", f"checkpoint={joint}", *frozen[0], BRIEF[0], "trainer.batch_size=4"),
    ]:
        printed = cidet(command, *settings).succeeded()
        assert JOINT_MARK in printed.out.splitlines()[-1] and JOINT_CAUTION in printed.err
    assert JOINT_CAUTION in cidet("score", f"checkpoint={joint}", f"audio={clip}").succeeded().err
    cidet("evaluate", "detector=air", "detector.channels=[4,4]", f"weights={joint}").refused()


def test_the_sweep_that_judges_it(cidet, tiny, joint, frozen, clip, tmp_path):
    (_, file), stage, label = frozen
    sweep = [*tiny, *BRIEF, "preprocessor=none,learned", file, "output_dir=runs", "-m"]
    printed = cidet("train", *sweep).succeeded()
    assert JOINT_MARK not in printed.out and JOINT_CAUTION not in printed.err
    control, fresh = (Path(f"runs/asvspoof2019-air-{each}mvc-seed0") for each in ("", f"{label}-"))
    assert "preprocessor" not in yaml.safe_load((control / "config.yaml").read_text())

    # The weights identify the job, wherever their file lies.
    moved = shutil.copy(joint, tmp_path / "moved.ckpt")
    again = [*tiny, *BRIEF, "preprocessor=learned", f"output_dir={fresh}"]
    assert "already" in cidet("train", *again, f"preprocessor.weights_file={moved}").succeeded().out
    other = torch.load(moved)
    other["state_dict"]["cidet_chain.preprocessor.network.last.weight"] *= 2
    torch.save(other, moved)
    cidet("train", *again, f"preprocessor.weights_file={moved}").refused("preprocessor.digest")

    joint.unlink()
    pipeline, waveform = library.load(fresh / "best.ckpt"), torch.tensor(read_audio(clip))[None]
    assert torch.equal(pipeline.chain.preprocessor(waveform), stage(waveform))
    assert library.load_preprocessor(fresh / "best.ckpt").digest == stage.digest
    tests = [f"checkpoint={fresh}/best.ckpt", "preprocessor=none,learned", "-m"]
    cidet("evaluate", *tests).succeeded()
    own, same, without = (
        read_score_table(fresh / place / "scores.csv")["score"]
        for place in ("", *(f"eval/asvspoof2019/eval/{each}mvc" for each in (f"{label}-", "")))
    )
    assert own.equals(same) and not own.equals(without)

    cidet("report", "runs=runs", "output_dir=report").succeeded()
    tables = "".join(each.read_text() for each in Path("report/tables").glob("*.csv"))
    assert f"preprocessor={label})" in tables and "test preprocessor=none" in tables
    assert "left out" in tables and "private signal" in tables
    for each in Path("report/tables").glob("*.csv"):
        if "eer_percent" in (table := pd.read_csv(each)):
            assert "jointly" not in table.dropna(subset="eer_percent").to_csv()


def test_the_clips_that_taught_it_are_no_test(cidet, tiny, corpus, frozen, tmp_path):
    rows = [
        (path, "real" if n < 8 else "fake", now)
        for before, now in {"train": "eval", "dev": "dev", "eval": "train"}.items()
        for n, path in enumerate(sorted(corpus.glob(f"LA/*_{before}/flac/*.flac")))
    ]
    pd.DataFrame(rows, columns=["path", "label", "split"]).to_csv("swapped.csv", index=False)
    swapped = "dataset=custom", "dataset.root=swapped.csv"
    cidet("train", *tiny[2:], *swapped, *frozen[0]).refused("trained on", "flatter")


def test_an_untrained_one_is_never_used(cidet, trained, joint, frozen, clip):
    plain, forms = trained[0] / "best.ckpt", ["consent_file=form.md", "gdpr_file=form.md"]
    for command, *settings in [
        ("evaluate", f"checkpoint={plain}"),
        ("explain", f"checkpoint={plain}"),
        ("score", f"checkpoint={plain}", f"audio={clip}"),
        ("simulate", f"audio={clip}"),
        ("hearing",),
        ("study create", "study=study", *forms),
    ]:
        cidet(command, *settings, "preprocessor=learned").refused("learned nothing")
    with pytest.raises(InputError, match="learned nothing"):
        library.load(plain).under({"preprocessor": "learned"}).score(clip)
    with pytest.raises(InputError, match="learned nothing"):
        measure_hearing(Chain(preprocessor="learned"))

    cidet("hearing", frozen[0][0], f"preprocessor.weights_file={plain}").refused("holds no pre-")
    cidet("hearing", *frozen[0], "preprocessor.max_gain_db=3").refused("Leave out", "max_gain_db")
    cidet("train", f"checkpoint={joint}", frozen[0][1]).refused("preprocessor=learned")


class Deaf(GradientDetector):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, waveform, lengths=None):
        return self.scale * waveform.detach().std(dim=1)


def test_the_penalty_alone_does_not_count_as_learning(corpus, tmp_path):
    data = {"dataset": "asvspoof2019", "root": corpus, "trainer": {"batch_size": 4}}
    with pytest.raises(InputError, match="no gradient reaches"):
        library.train(Deaf, Chain(preprocessor="learned"), output_dir=tmp_path, **data)


def test_simulate_and_explain(cidet, joint, frozen, clip):
    named, stage, _ = frozen
    cidet("simulate", f"audio={clip}", *named, "simulator=none", "output_dir=out").succeeded()
    waveform = torch.tensor(read_audio(clip))[None]
    heard = read_audio(f"out/{clip.stem}.wav")
    assert snr_db(heard, stage(waveform)[0]) > 50 > snr_db(heard, waveform[0])

    brief = ["clips=1", "steps=2", "max_steps=2", "deletion=false", "randomised_clips=0"]
    brief += ["attacks=[A01]"]
    cidet("explain", f"checkpoint={joint}", *brief, "logger=none", "output_dir=maps").succeeded()
    assert JOINT_CAUTION in metrics_in("maps")["cautions"]
    assert len(set(pd.read_csv("maps/clips.csv")["view"])) == 3


def test_hearing_sets_it_beside_the_same_implant_without_it(cidet, frozen):
    command = "simulator=none", "tests=ripple", "output_dir=out"
    printed = cidet("hearing", *command, *frozen[0]).succeeded().out
    stored = json.loads(Path("out/hearing.json").read_text())
    ripple = stored["tests"]["ripple"]
    assert ripple["without"] == ripple["clean"] != ripple["chain"]
    assert f"level by {stored['preprocessor']['level_db']['value']:+z.1f} dB" in printed
    assert "No pre-processor" in Path("out/hearing.html").read_text() and "not tested" in printed


@pytest.mark.parametrize(
    ("level_db", "points", "harms"),
    [(-0.9, -4, False), (0, 9, False), (-2, 0, True), (0, -6, True)],
)
def test_a_change_of_level_or_lost_words_count_as_harm(level_db, points, harms):
    effect = SpeechEffect(*(Reading(each, each - 1, each + 1) for each in (level_db, points)))
    assert effect.harms == harms == ("beyond the limit" in effect.sentence)


def test_a_survey_condition(cidet, tiny, joint, frozen):
    named, stage, label = frozen
    Path("form.md").write_text("You may leave at any time.")
    common = [*tiny[:2], "consent_file=form.md", "gdpr_file=form.md", "trials_per_person=4"]
    common += ["protocol=paper", "pool_size=4", "level_dbfs=null"]
    cidet("study create", "study=plain", *common).succeeded()
    printed = cidet("study create", "study=study", *common, *named, "simulator=mvc").succeeded()
    assert f"CI+{label}:" in printed.out and f"HP+{label}+mvc:" in printed.out
    for name in pd.read_csv("study/pool.csv")["path"]:
        expected = stage(torch.tensor(read_audio(f"plain/{name}"))[None])[0]
        assert snr_db(read_audio(f"study/{name}"), expected) > 40

    # A detector hears the pool through it once, and needs no file but its own.
    moved = f"checkpoint={joint.rename(joint.with_name('moved.ckpt'))}"
    pool = "dataset=custom", "dataset.root=study/pool.csv", "output_dir=pool"
    cidet("evaluate", moved, *pool).succeeded()
    stored = metrics_in("pool")
    assert stored["test_preprocessor"] == "none" and label in stored["notice"]
    assert np.isfinite(stored["threshold"])
