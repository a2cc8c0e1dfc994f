"""Runs with different channels are kept apart, and laid out against simulators and the SNR."""

import pytest

from cidet.report import paper
from cidet.report.channels import ChannelLabel
from cidet.scoring import eer
from tests.report.support import evaluation, one, scored, train_job, trial_list

TRIALS = trial_list()


def percent(table):
    return 100 * eer(*(table["score"][table["label"] == each] for each in ("bonafide", "spoof")))


def behind(label):
    if label == "none":
        return {}
    return {"channel": {"name": label.partition("+")[0]}, "channel_label": label}


def test_models_of_other_channels_are_no_seeds_of_each_other(tmp_path, report_of):
    cases = [("none", "gmt", 0), ("phone", "gmt", 1), ("phone", "gmt", 2), ("phone", "none", 1)]
    tables = {case: scored(TRIALS, 3 - n / 2, n) for n, case in enumerate(cases)}
    for (channel, simulator, seed), table in tables.items():
        path = tmp_path / f"{channel}{simulator}{seed}"
        train_job(path, "air", simulator, seed, table, **behind(channel))
    train_job(tmp_path / "unfinished", "air", "gmt", **behind("voip"))
    report = report_of().tables

    assert one(report["results"], detector="AIR", test_simulator="gmt").n_seeds == 1
    cell = one(report["channels"], test_channel="phone", test_simulator="gmt")
    assert (cell.detector, cell.n_seeds) == ("AIR (channel=phone)", 2)
    assert cell.eer_percent == pytest.approx(sum(percent(tables[c]) for c in cases[1:3]) / 2)
    assert one(report["channels"], test_channel="voip").status == "unfinished"


def test_one_model_against_the_snr(tmp_path, report_of):
    job = train_job(
        tmp_path / "run", "air", "gmt", 0, quiet := scored(TRIALS, 4, 0), deviations=["One."]
    )
    labels = {-5: "noise+snr_db_-5", 10: "noise", 2.5: "noise+snr_db_2.5"}
    tables = {snr: scored(TRIALS, 2 + snr / 10, 1) for snr in labels}
    for snr, label in labels.items():
        evaluation(job, "gmt", tables[snr], label=label, **behind(label))
    evaluation(job, "gmt", quiet, label="range", **behind("noise+snr_db_0_20"))
    report = report_of()

    assert "left out" not in report.summary
    assert set(report.tables["table_i"]["detector"]) == {"AIR"}
    curve = report.tables["channel_sweeps"]
    assert curve["value"].tolist() == ["-5", "2.5", "10", "quiet"]
    expected = [*(percent(tables[snr]) for snr in sorted(tables)), percent(quiet)]
    assert curve["eer_percent"].tolist() == pytest.approx(expected)
    cost = one(report.tables["channel_differences"], detector="AIR (test channel=noise)")
    assert cost.difference_points == pytest.approx(percent(tables[10]) - percent(quiet))


def test_dev_is_shown_only_where_it_alone_met_a_channel(tmp_path, report_of):
    job = train_job(tmp_path / "run", "air", "gmt", 0, table := scored(TRIALS, 3, 0))
    for split in ("dev", "eval"):
        evaluation(job, "gmt", table, split=split, label="phone", **behind("phone"))
    assert not report_of().tables["channels"]["trials"].str.contains("dev").any()
    evaluation(job, "gmt", table, split="dev", label="voip", **behind("voip"))
    assert "dev" in one(report_of().tables["channels"], test_channel="voip").trials


def test_the_papers_figure_never_stands_beside_a_channel(tmp_path, report_of, monkeypatch):
    counts = tuple(int((TRIALS["label"] == each).sum()) for each in ("bonafide", "spoof"))
    monkeypatch.setitem(paper.OFFICIAL_COUNTS, ("asvspoof2019", "eval"), counts)
    monkeypatch.setattr(paper, "OFFICIAL_TRAIN_DIGESTS", ("t",))
    table = scored(TRIALS, 3, 0)
    job = train_job(tmp_path / "clean", "air", "gmt", 0, table)
    evaluation(job, "gmt", table, label="phone", **behind("phone"))
    train_job(tmp_path / "voip", "air", "gmt", 0, table, **behind("voip"))
    results = report_of().tables["results"]
    assert len(results) == 3
    assert results.dropna(subset="paper_eer_percent")["detector"].tolist() == ["AIR"]


def test_without_channels_there_is_no_such_section(tmp_path, report_of):
    job = train_job(tmp_path / "run", "air", "gmt", 0, scored(TRIALS, 3, 0))
    evaluation(job, "none", scored(TRIALS, 3, 1))
    assert not [name for name in report_of().tables if "channel" in name]


@pytest.mark.parametrize(
    ("label", "title"),
    [
        (
            "room+t60_s_0.3+noise+snr_db_0_20+phone",
            "room (t60_s=0.3) + noise (snr_db=[0,20]) + phone",
        ),
        ("codec+format_g723_1", "codec (format=g723_1)"),
        ("noise+noise_folder_2020_01", "noise (snr_db=10, noise_folder=2020_01)"),
    ],
)
def test_titles(label, title):
    assert ChannelLabel.of(label).title == title
