"""The opening sentences, and the shares that they rest on."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from cidet.report.findings import percent
from tests.report.support import evaluation, judged, one, scored, train_job, trial_list

TRIALS = trial_list(20, ("A07", "A08", "A09", "A17"), 5)


@pytest.fixture
def opening(report_of):
    return lambda: " ".join(report_of().findings)


def passes(table, rows):
    return (table["score"][rows] > table.attrs["threshold"]).to_numpy()


def test_one_run_beside_its_clean_result_and_the_control(tmp_path, report_of):
    table = judged(TRIALS.assign(attack=TRIALS["attack"].replace("A17", "=A17")), 2.5)
    train_job(tmp_path / "gmt", "air", "gmt", 0, table)
    clean = table.assign(score=np.where(table["label"] == "spoof", -9.0, 9.0))
    train_job(tmp_path / "clean", "air", "none", 0, clean)
    train_job(
        tmp_path / "control",
        "silence",
        "gmt",
        0,
        table.assign(score=judged(TRIALS, 1)["score"] - 0.75),
    )
    report = report_of()

    past, real = passes(table, table["label"] == "spoof"), passes(table, table["label"] != "spoof")
    row = one(report.tables["got_past"], detector="AIR", chain="GMT")
    assert row.got_past_percent == pytest.approx(100 * past.mean())
    assert row.false_alarms_percent == pytest.approx(100 - 100 * real.mean())
    attack = one(report.tables["got_past_per_attack"], detector="AIR", chain="GMT", attack="=A17")
    assert attack.got_past_percent == pytest.approx(
        100 * passes(table, table["attack"] == "=A17").mean()
    )
    headline, attacks, clean, control, scope = report.findings
    assert f"GMT, the detector AIR let {100 * past.mean():.0f}% of the fakes past" in headline
    assert "1 got past clearly more often than fakes overall: =A17 at" in attacks
    assert "AIR let 0% past (0 to 0.9%)" in clean
    assert clean.endswith("more fakes got past and more real clips were flagged.")
    assert "clearly beat that" in control and "another training may fall outside" in scope
    assert "table_i" not in report.tables and "not run" not in report.page.read_text()


@pytest.mark.parametrize(
    ("margin", "said"), [(-3, "worse than guessing"), (0, "not clearly better than guessing")]
)
def test_a_useless_detector_names_no_attack(tmp_path, opening, margin, said):
    train_job(tmp_path / "a", "air", "gmt", 0, judged(TRIALS, margin))
    assert said in opening() and "A17" not in opening()


def test_a_constant_score_just_above_its_threshold(tmp_path, opening):
    table = TRIALS.assign(score=0.1234567890123456789)
    table.attrs["threshold"] = np.nextafter(table["score"][0], 0)
    train_job(tmp_path / "a", "air", "gmt", 0, table)
    assert "let 100% of the fakes past" in opening() and "than guessing" in opening()


def test_an_attack_of_three_clips_is_not_named_though_all_got_past(tmp_path, report_of):
    table = judged(TRIALS[TRIALS["speaker"].isin(["s0", "s1", "s2"])], 6)
    table = table[(table["label"] != "spoof") | table["utterance"].str.endswith("_0")]
    table.loc[table["attack"] == "A17", "score"] = 9.0
    train_job(tmp_path / "a", "air", "gmt", 0, table)
    report = report_of()
    attack = one(report.tables["got_past_per_attack"], attack="A17")
    assert attack.got_past_low_percent == pytest.approx(100 * binomtest(3, 3).proportion_ci().low)
    assert "None has more than 3 clips" in report.findings[1]
    assert "Too few speakers" in report.findings[-1]


def test_seeds_that_disagree_support_no_claim(tmp_path, opening):
    for seed, margin in enumerate([1, 7, 7]):
        train_job(tmp_path / f"gmt{seed}", "air", "gmt", seed, judged(TRIALS, margin, seed))
        train_job(tmp_path / f"clean{seed}", "air", "none", seed, judged(TRIALS, 7, seed))
    text = opening()
    assert "do not show what the implant changes" in text and "means over 3 seeds" in text


def test_dev_and_not_the_test_chooses_the_leading_detector(tmp_path, opening):
    train_job(tmp_path / "a", "air", "gmt", 0, judged(TRIALS, 8, dev_eer=0.2))
    train_job(tmp_path / "b", "aasist", "gmt", 0, judged(TRIALS, 1.5, dev_eer=0.1))
    easy = judged(TRIALS, 1.5, 1, dev_eer=0.0)
    train_job(tmp_path / "c", "btse", "gmt", 0, easy, train_families=["tts"])
    text = opening()
    assert "the detector AASIST let" in text and "and AIR did clearly better." in text


def test_a_detector_no_better_than_silence(tmp_path, opening):
    train_job(tmp_path / "a", "air", "gmt", 0, judged(TRIALS, 3))
    assert "Train detector=silence" in opening()
    train_job(tmp_path / "b", "silence", "gmt", 0, judged(TRIALS, 3, 1))
    assert "silence may explain its result" in opening()


def test_every_stage_of_a_chain_shows(tmp_path, report_of):
    stages = {"channel_label": "phone", "preprocessor_label": "learned_1a2b", "trim_silence": True}
    job = train_job(tmp_path / "a", "air", "ace", 0, judged(TRIALS, 2), trim_silence=True)
    train_job(tmp_path / "b", "air", "ace", 0, judged(TRIALS, 8), **stages)
    evaluation(job, "ace", judged(TRIALS, 1), label="other", preprocessor_label="learned_ffff")
    report = report_of()
    whole = "phone + pre-processor learned_1a2b + ACE, trimmed"
    chains = ["ACE, trimmed", whole, "pre-processor learned_ffff + ACE"]
    assert sorted(report.tables["got_past"]["chain"]) == sorted(chains)
    assert set(report.tables["got_past"]["detector"]) == {"AIR"}
    assert "simulator ACE with silence trimmed" in report.findings[0]


def test_a_long_simulator_is_abridged_only_where_its_name_tells_it_apart(tmp_path, opening):
    vocoder = {"name": "vocoder", "channels": 4, "low_hz": 300, "high_hz": 4000}
    train_job(tmp_path / "a", "air", vocoder, 0, judged(TRIALS, 3))
    assert "“vocoder (…)” stands for vocoder (4 channels, to 4000 Hz, from 300 Hz)." in opening()
    train_job(tmp_path / "b", "air", vocoder | {"channels": 6}, 0, judged(TRIALS, 3))
    assert "…" not in opening()


def test_no_share_is_given_unless_every_seed_has_a_dev_threshold(tmp_path, report_of):
    train_job(tmp_path / "a", "air", "gmt", 0, judged(TRIALS, 3))
    train_job(tmp_path / "b", "air", "gmt", 1, scored(TRIALS, 3, 1))
    report = report_of()
    assert report.tables["got_past"]["got_past_percent"].isna().all()
    assert "cannot say which fakes get past" in report.findings[1]


def test_a_threshold_from_another_dev_split_has_its_own_row(tmp_path, report_of):
    table = judged(TRIALS, 3, threshold_source={"corpus": "asvspoof2019", "digest": "a"})
    job = train_job(tmp_path / "a", "air", "gmt", 0, table)
    evaluation(job, "gmt", judged(TRIALS, 2, threshold_source={"corpus": "custom", "digest": "b"}))
    assert one(report_of().tables["got_past"], detector="AIR (threshold from=custom dev)").n_seeds


def test_costs_and_codecs_are_averaged_over_seeds(tmp_path, report_of):
    trials = TRIALS.assign(codec=np.resize(["alaw", "opus"], len(TRIALS)))
    metrics = [
        train_job(
            tmp_path / str(seed), "air", "gmt", seed, judged(trials, 2, seed, min_tdcf_2021=tdcf)
        ).read_metrics()
        for seed, tdcf in enumerate([0.2, 0.4])
    ]
    report = report_of().tables
    costs = one(report["costs"], chain="GMT")
    for key in ("min_tdcf_2021", "min_dcf", "act_dcf", "cllr"):
        assert costs[key] == pytest.approx(np.mean([each[key] for each in metrics]))
    assert np.isnan(costs.min_tdcf_2019)
    eers = [each["per_condition_eer"]["codec"]["opus"] for each in metrics]
    codec = one(report["per_condition"], condition="codec", value="opus")
    assert codec.eer_percent == pytest.approx(100 * np.mean(eers))


@given(st.floats(0, 1))
def test_only_none_and_all_are_written_as_0_and_100(share):
    written = float(percent(share))
    assert abs(written - 100 * share) <= 0.5
    assert (written == 0) == (share == 0) and (written == 100) == (share == 1)
