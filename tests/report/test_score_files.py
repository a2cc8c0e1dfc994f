"""Outside score files beside runs, and the audio on the page."""

import base64

import pytest

import cidet
from cidet.report import build_report
from cidet.runs.examples import Example, ExampleFolder
from tests.report.support import judged, one, scored, train_job, trial_list

TRIALS = trial_list()


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """Evaluates a table as someone's file, in another order of rows."""
    monkeypatch.setattr("cidet.jobs.results.save_det_plot", lambda *_: None)

    def measure(name, table, **settings):
        table[::-1].to_csv(file := tmp_path / f"{name}.csv", index=False)
        return cidet.evaluate(scores=file, output_dir=tmp_path / name, **settings)

    return measure


def test_they_stand_in_the_tables_of_runs_on_the_same_trials(tmp_path, report_of, measure):
    train_job(tmp_path / "run", "air", "gmt", 0, judged(TRIALS, 2), deviations=["One."])
    dev = scored(TRIALS, 4, 9).assign(utterance="dev" + TRIALS["utterance"])
    dev.to_csv(tmp_path / "dev.csv", index=False)
    stated = {"detector": "fusion", "simulator": "gmt", "dev_scores": tmp_path / "dev.csv"}
    runs = [measure(f"f{seed}", scored(TRIALS, 4, seed), seed=seed, **stated) for seed in range(3)]
    bare = scored(TRIALS, 4, 0)[["utterance", "label", "score"]]
    measure("bare", bare, detector="theirs", simulator="gmt", channel="phone")
    measure("other", scored(TRIALS.assign(utterance="x" + TRIALS["utterance"]), 4, 0))
    report = report_of()

    table = report.tables["got_past"]
    fused = one(table, detector="fusion (score file)", chain="GMT", train_simulator="not stated")
    assert fused.trials == one(table, detector="AIR").trials and fused.low_percent > 0
    assert fused.got_past_percent == pytest.approx(
        100 - sum(r.metrics["recall"] for r in runs) / 0.03
    )
    assert one(report.tables["table_i"], detector=fused.detector, test_simulator="gmt").n_seeds == 3
    theirs = one(table, chain="phone + GMT")
    assert theirs.trials == fused.trials and theirs.isna()["got_past_percent"]
    assert not one(report.tables["costs"], chain="phone + GMT").calibrated
    assert one(table, detector="other.csv (score file)").trials == "Score files"
    assert "the detector fusion (score file) let" in report.findings[0]


@pytest.mark.parametrize("seeds", [(None, None), (None, 1), (1, 1)])
def test_files_without_seeds_of_their_own_are_not_averaged(report_of, measure, seeds):
    for n, seed in enumerate(seeds):
        measure(f"f{n}", scored(TRIALS, 3, n), detector="fusion", seed=seed)
    assert report_of().tables["results"]["n_seeds"].tolist() == [1, 1]


def test_the_page_plays_only_a_results_own_examples_and_wandb_gets_none(tmp_path, report_of):
    job = train_job(tmp_path / "run", "air", "gmt", 0, judged(TRIALS, 2))
    folder, sound = ExampleFolder(job), base64.b64encode(b"0-after.flac").decode()
    folder.write([Example("</section>", "A17", "-", False)], job.read_metrics(), is_own=True)
    for file in folder.files(0):
        file.write_text(file.name)
    report = report_of()
    assert sound in report.page.read_text() and "your own audio" in report.page.read_text()
    assert "<audio" not in report.page_without_audio() and "Method" in report.page_without_audio()
    assert sound not in build_report(tmp_path, tmp_path / "out", listen=False).page.read_text()

    folder.files(0)[0].unlink()
    assert "examples of run cannot be played" in report_of().notices[-1]
    job.write_metrics(job.read_metrics() | {"weights_digest": "of a later training"})
    assert not report_of().notices and "<audio" not in report.page.read_text()
