import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

from cidet.report.names import SimulatorLabel, published_recipe
from cidet.report.sweeps import VOCODER_NULLS
from cidet.scoring import eer
from cidet.scoring.significance import holm
from tests.report.support import (
    evaluation,
    one,
    scored,
    train_job,
    trial_list,
    write_config,
    write_plan,
)

TRIALS = trial_list()
LEVEL = {"name": "none", "level_dbfs": -25}


def percent(table, attacks=("A07", "A13", "A17")):
    scores = table["score"]
    return 100 * eer(scores[table["label"] == "bonafide"], scores[table["attack"].isin(attacks)])


def test_means_spreads_and_groups_of_attacks(tmp_path, report_of):
    tables = [scored(TRIALS, 3, seed) for seed in range(3)]
    for seed, table in enumerate(tables):
        operational = {"max_epochs": 100, "loader_workers": seed}
        digests = {"train": f"sample {seed}", "eval": "same"}
        path = tmp_path / "deep" / str(seed)
        changes = {"deviations": ["As the paper's experiment lists them."]}
        changes |= {"trainer": operational, "digests": digests, "sample": {"train": 100}}
        train_job(path, "air", "gmt", seed, table, **changes)
    report = report_of().tables

    cell = one(report["table_i"], train_simulator="gmt")
    eers = [percent(table) for table in tables]
    assert (cell.detector, cell.n_seeds, cell.status) == ("AIR", 3, "")
    assert (cell.eer_percent, cell.sd_percent) == pytest.approx(
        (np.mean(eers), np.std(eers, ddof=1))
    )
    assert cell.low_percent < cell.eer_percent < cell.high_percent
    assert one(report["table_i"], train_simulator="mvc").status == "not run"
    for found, attacks in [
        (one(report["tts_vc"], spoofs="tts"), ["A07", "A13"]),
        (one(report["tts_vc"], spoofs="vc"), ["A17"]),
        (one(report["per_attack"], attack="A13"), ["A13"]),
    ]:
        assert found.eer_percent == pytest.approx(np.mean([percent(t, attacks) for t in tables]))


def test_other_settings_or_trials_are_never_averaged(tmp_path, report_of):
    train_job(tmp_path / "a", seed=0, table=scored(TRIALS, 3, 0))
    short = {"max_epochs": 5, "fixed_carrier": True}
    train_job(tmp_path / "b", seed=1, table=scored(TRIALS, 3, 1), trainer=short)
    renamed = TRIALS.assign(utterance="x" + TRIALS["utterance"])
    train_job(tmp_path / "c", seed=2, table=scored(renamed, 3, 2))
    train_job(tmp_path / "d", seed=3, table=scored(TRIALS.assign(speaker="one"), 3, 3))
    results = report_of().tables["results"]
    assert results["n_seeds"].tolist() == [1] * 4
    assert results["trials"].nunique() == 3
    assert set(results["detector"]) == {
        "AIR (trainer.max_epochs=100)",
        "AIR (trainer.max_epochs=5)",
    }


def test_a_copy_or_a_repeated_evaluation_is_not_a_further_seed(tmp_path, report_of):
    table = scored(TRIALS, 3, 0)
    evaluation(train_job(tmp_path / "a", table=table), "none", table)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    shutil.copytree(tmp_path / "a", tmp_path / "a" / "wandb" / "files")
    report = report_of().tables
    assert one(report["results"], detector="AIR").n_seeds == 1
    assert report["jobs"]["state"].tolist() == ["left out"] * 3 + ["finished"]
    assert "repeats a," in one(report["jobs"], folder="b").message


def test_an_evaluation_belongs_to_the_weights_that_it_scored(tmp_path, report_of):
    table = scored(TRIALS, 3, 0)
    job = train_job(tmp_path / "a", table=table)
    evaluation(job, "gmt", table, digests={"weights": "an earlier epoch's", "eval": "e"})
    evaluation(job, "mvc", table).path.rename(tmp_path / "elsewhere")
    results = report_of().tables["results"]
    assert one(results, test_simulator="mvc").detector == "AIR"
    assert one(results, test_simulator="gmt").detector == "AIR (checkpoint, weights=best.ckpt)"


def test_jobs_without_a_result_show_in_their_cells(tmp_path, report_of):
    table = scored(TRIALS, 3, 0)
    jobs = [(f"{d}{s}", d, "gmt", s) for d in ("air", "btse") for s in range(6)]
    write_plan(tmp_path, jobs, ["One more deviation."])
    done = train_job(tmp_path / "air0", "air", "gmt", 0, table)
    evaluation(done, "none", table)
    evaluation(done, "mvc", None)
    train_job(tmp_path / "air1", "air", "gmt", 1).error.write_text("Out of memory")
    evaluation(train_job(tmp_path / "air2", "air", "gmt", 2), "none", table)
    train_job(tmp_path / "air4", "air", "gmt", 4, table).scores.write_text("cut sho")
    train_job(tmp_path / "air5", "air", "gmt", 5, table)
    (tmp_path / "btse0").mkdir()
    (tmp_path / "btse0" / "job_error.txt").write_text("No corpus")
    report = report_of()

    lacking = "seed 1 failed; seed 2 unfinished; seed 3 missing; seed 4 unreadable"
    air = one(report.tables["table_i"], detector="AIR", train_simulator="gmt")
    assert (air.n_seeds, air.status) == (2, lacking)
    assert np.isnan(air.low_percent) and "2 of the 3 seeds" in air.why_no_interval
    btse = one(report.tables["table_i"], detector="BTS-E", train_simulator="gmt")
    assert btse.status == "seed 0 failed; seeds 1, 2, 3, 4, 5 missing"
    crossed = one(report.tables["matrix"], test_simulator="none")
    assert (crossed.n_seeds, crossed.status) == (1, f"{lacking}; seed 5 not scored")
    assert (
        one(report.tables["jobs"], folder="air0/eval/asvspoof2019/eval/mvc").state == "unfinished"
    )
    page = report.page.read_text()
    assert all(text in page for text in (lacking, "Out of memory", "One more deviation."))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("scores.csv", lambda text: text[: text.rindex("\n", 0, 3000)]),
        ("scores.csv", lambda text: text.replace(",-", ",").replace(",,,,", ",-,-,-,")),
        ("scores.csv", lambda text: ""),
        ("metrics.json", lambda text: text[:50]),
        ("metrics.json", lambda text: '{"format_version": 1}'),
        ("config.yaml", lambda text: "format_version: 1\ncommand: train"),
        ("config.yaml", lambda text: "format_version: 99"),
    ],
)
def test_a_damaged_run_is_listed_and_hides_no_other(tmp_path, report_of, name, damage):
    for seed in range(2):
        train_job(tmp_path / str(seed), seed=seed, table=scored(TRIALS, 3, seed))
    (tmp_path / "1" / name).write_text(damage((tmp_path / "1" / name).read_text()))
    report = report_of().tables
    assert one(report["results"], detector="AIR").n_seeds == 1
    job = one(report["jobs"], folder="1")
    assert job.state == "unreadable" and name in job.message


def test_a_sweep_in_which_nothing_finished(tmp_path, report_of):
    write_plan(tmp_path, [("a", "air", "none", 0), ("b", "vtr", "vocoder+channels_4", 0)])
    report = report_of()
    assert report.summary == "Jobs: 2 missing."
    assert report.tables["results"]["status"].tolist() == ["missing"] * 2


def test_ties_give_the_marked_tie_aware_eer(tmp_path, report_of):
    train_job(tmp_path / "a", table=TRIALS.assign(score=0.0))
    report = report_of()
    cell = one(report.tables["results"], detector="AIR")
    assert (cell.eer_percent, cell.tie_aware) == (50, True)
    assert report.tables["per_attack"]["tie_aware"].all() and "50.00*" in report.page.read_text()


def test_differences_are_paired_by_seed_and_corrected(tmp_path, report_of):
    eers = {}
    for simulator, margin, seeds in [
        ("none", 4, [0, 1, 2, 3]),
        ("gmt", 1, [1, 2, 3]),
        ("mvc", 3, [1, 2, 3]),
    ]:
        for seed in seeds:
            table = scored(TRIALS, margin, seed)
            eers[simulator, seed] = percent(table)
            job = train_job(tmp_path / f"{simulator}{seed}", "air", simulator, seed, table)
            if simulator == "none":
                evaluation(job, "gmt", scored(TRIALS, 1, seed))
                evaluation(job, LEVEL, scored(TRIALS, 2, seed), label="none+level_dbfs_-25")
    report = report_of().tables

    table = report["simulator_differences"]
    gmt = one(table, comparison="GMT minus Clean")
    expected = np.mean([eers["gmt", seed] - eers["none", seed] for seed in (1, 2, 3)])
    assert (gmt.n_seeds, gmt.holm_family_size) == (3, 3)
    assert gmt.difference_points == pytest.approx(expected) and gmt.p < gmt.p_holm < 0.05
    assert table["p_holm"].tolist() == holm(table["p"]).tolist()
    assert (report["family_differences"]["difference_points"] > 0).all()
    control = "Trained Clean: tested GMT minus Clean, -25 dBFS"
    assert one(report["mismatch_differences"], comparison=control).difference_points > 0
    assert "sweeps" not in report  # the level-matched control is no sweep


def test_swept_settings_include_defaults_null_and_missing_jobs(tmp_path, report_of):
    slope = "synthesis_slope_db_per_octave"
    write_plan(tmp_path, [("0", "air", "vocoder", 0), ("gone", "air", "vocoder+channels_22", 0)])
    changes = [
        {slope: None},
        {"channels": 4},
        {"channels": 16},
        {slope: 12.0},
        {"basal_shift_mm": 3},
    ]
    tables = [scored(TRIALS, 1 + n / 2, n) for n in range(len(changes))]
    for n, change in enumerate(changes):
        train_job(tmp_path / str(n), simulator={"name": "vocoder", **change}, table=tables[n])
    for rate in (0.1, 0.01):
        train_job(tmp_path / str(rate), "btse", table=tables[0], trainer={"learning_rate": rate})
    job = train_job(tmp_path / "clean", "aasist", table=tables[0])
    for n in (2, 3):
        evaluation(job, {"name": "gmt", "spread": n}, tables[n], label=f"gmt+spread_{n}")
    sweeps = report_of().tables["sweeps"]

    assert sweeps.groupby("parameter")["value"].agg(list).to_dict() == {
        "simulator.basal_shift_mm": ["0", "3"],
        "simulator.channels": ["4", "8", "16", "22"],
        f"simulator.{slope}": ["12", "null"],
        "test simulator.spread": ["2", "3"],
        "trainer.learning_rate": ["0.01", "0.1"],
    }
    assert one(sweeps, value="16").eer_percent == pytest.approx(percent(tables[2]))
    assert one(sweeps, value="22").status == "missing"


def test_vocal_tract_rates_are_averaged_on_eval(tmp_path, report_of):
    for seed, recall in enumerate([0.8, 0.6, None]):
        job = train_job(tmp_path / str(seed), "vtr", "gmt", seed, scored(TRIALS, 1, seed))
        rows = {"split": ["dev", "eval", "eval"], "rule": ["max", "max", "min"]}
        rates = {"precision": [1, 1, np.nan if seed else 1], "recall": [0, recall, 0]}
        if recall:
            tests = pd.DataFrame(rows | rates).assign(false_positive_rate=0.1)
            tests.assign(test="real vs fake, simulated").to_csv(job.path / "vtr_tests.csv")
    table = report_of().tables["vtr"]
    found = one(table, check="max")
    assert (found.recall_percent, found.precision_percent) == pytest.approx((70, 100))
    assert (found.n_seeds, found.paper_recall_percent) == (2, 93)
    assert found.status == "seed 2 unreadable (vtr_tests.csv)"
    assert np.isnan(one(table, check="min").precision_percent)


def test_vtrs_in_sample_rates_stand_apart_from_held_out_ones(tmp_path, report_of):
    about = {"test": "real vs fake, clean", "rule": ["max", "min"], "split": "eval"}
    rates = pd.DataFrame({"precision": [0.5] * 2, "recall": 0.4, "false_positive_rate": 0.3})
    for seed in range(2):
        job = train_job(tmp_path / str(seed), "vtr", "none", seed, scored(TRIALS, 1, seed))
        detector = {"name": "vtr", "also_ranges_from": "scored_clips"}
        write_config(job, job.read_config() | {"detector": detector})
        rates.assign(**about).to_csv(job.path / "vtr_tests.csv")
    (2 * rates).add_prefix("in_sample_").assign(**about).to_csv(job.path / "vtr_in_sample.csv")
    report = report_of()
    held_out, in_sample = (one(report.tables[t], check="max") for t in ("vtr", "vtr_in_sample"))
    assert (held_out.recall_percent, held_out.n_seeds) == (40, 2)
    assert in_sample.in_sample_recall_percent == 80 and "recall_percent" not in in_sample
    assert in_sample.status == "seed 0 unreadable (vtr_in_sample.csv)"
    assert "NOT held out" in (report.page.parent / "tables/vtr_in_sample.tex").read_text()
    assert "also_ranges_from" not in report.page.read_text()


def test_deviations_are_found_in_the_settings(tmp_path, report_of):
    recipe = published_recipe("btse")
    assert (recipe["trainer.batch_size"], recipe["trainer.max_epochs"]) == (64, 100)
    trainer = {"max_epochs": 5, "batch_size": 64, "fixed_carrier": False}
    train_job(tmp_path / "a", "btse", "gmt", table=scored(TRIALS, 3, 0), trainer=trainer)
    assert "instead of 100" not in report_of().page.read_text()
    write_plan(tmp_path, [("a", "btse", "gmt", 0)], ["As the paper's experiment lists them."])
    page = report_of().page.read_text()
    assert "trainer.max_epochs=5 instead of 100" in page and "batch_size" not in page
    assert "new carrier every epoch" in page and "not the full official list" in page


def test_simulators_are_labelled_as_the_commands_label_them():
    from cidet.runtime.config_folder import CONFIG_FOLDER
    from cidet.transforms import simulator_label

    options = [yaml.safe_load(file.read_text()) for file in CONFIG_FOLDER.glob("simulator/*")]
    options.append({"name": "vocoder", "edges_hz": [100, 800.0], "basal_shift_mm": 1.5})
    for settings in (each for each in options if "makers" not in each):  # as format 1 has them
        assert SimulatorLabel.of_settings(settings).label == simulator_label(settings)


def test_the_vocoders_nulls_stand_for_what_the_report_says():
    import torch

    from cidet.transforms import ChannelVocoder

    noise = torch.randn(1, 1600, generator=torch.Generator().manual_seed(0))
    spelt_out = ChannelVocoder(**VOCODER_NULLS)(noise, seeds=[0])
    assert torch.equal(ChannelVocoder()(noise, seeds=[0]), spelt_out)
