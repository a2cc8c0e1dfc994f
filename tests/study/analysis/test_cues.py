import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import cohen_kappa_score

from cidet.errors import InputError
from cidet.study.analysis import analyse, write_blank_sheet
from cidet.study.trial_columns import REQUIRED
from tests.report.support import one
from tests.study.analysis.support import coded

# listener, stimulus, truth, response, and the cues of each coder
CASES = [
    ("a", "r1", 1, 1, "pitch; accent", "pitch; accent"),
    ("a", "f1", 0, 1, "pitch", "pitch; robotic"),
    ("b", "r1", 1, 1, "irrelevant", "irrelevant"),
    ("b", "f1", 0, 0, "robotic", "robotic"),
    ("b", "f2", 0, 0, "tone", "emotion"),
]


@pytest.fixture
def small(tmp_path):
    table = pd.DataFrame(CASES, columns=["listener", "stimulus", "truth", "response", "A", "B"])
    for name in "AB":
        sheet = table[["listener", "stimulus"]].assign(cue=table[name])
        sheet.to_csv(tmp_path / f"{name}.csv", index=False)
    return table.assign(group="g")[REQUIRED], [tmp_path / "A.csv", tmp_path / "B.csv"]


def test_shares_and_accuracies_by_hand(small):
    def percent(tables, cue, measure, trials="all"):
        return one(tables["cues"], cue=cue, measure=measure, trials=trials)["percent"]

    agreed = analyse(small[0], coder_sheets=small[1]).tables
    assert percent(agreed, "pitch", "share") == percent(agreed, "pitch", "accuracy") == 50
    assert percent(agreed, "Prosody", "share") == 75
    assert percent(agreed, "Prosody", "accuracy") == approx(200 / 3)
    assert percent(agreed, "robotic", "share", "Fake") == 50
    identical = agreed["coder_agreement"].set_index("level")["identical_percent"]
    assert identical.to_dict() == {"subtheme": 60, "theme": 80, "category": 80}
    every = analyse(small[0], coder_sheets=small[1], cue_rule="any").tables
    assert percent(every, "robotic", "share") == approx(200 / 7)
    assert percent(every, "robotic", "accuracy") == 50


def test_rows_that_fit_no_answer_or_several_are_never_used_silently(small):
    trials, sheets = small
    notices = analyse(trials.query("listener == 'b'"), coder_sheets=sheets[:1]).notices
    assert any(notice.startswith("2 rows of coder A match no answer") for notice in notices)
    for table, paths, message in [
        (pd.concat([trials, trials[:1]]), sheets, "a judged r1 more than once"),
        (trials.assign(listener="c"), sheets, "no row has the listener and stimulus"),
        (trials, sheets[:1] * 2, "named twice"),
    ]:
        with pytest.raises(InputError, match=message):
            analyse(table, coder_sheets=paths)


def test_the_blank_sheet_is_blind_and_finds_its_way_back(trials, tmp_path):
    trials = trials[[*REQUIRED, "reason"]]
    trials = pd.concat([trials, trials[:1].assign(reason="=heard again")], ignore_index=True)
    assert write_blank_sheet(tmp_path / "blank.csv", trials) == len(trials)
    blank = pd.read_csv(tmp_path / "blank.csv")
    assert list(blank) == ["listener", "stimulus", "reason", "cue"] and blank["listener"].is_unique
    assert "CI" not in blank.to_csv() and "LA_E" not in blank.to_csv()
    assert "'=heard again" in blank["reason"].tolist()
    groups = blank["reason"].map(trials.set_index("reason")["group"])
    assert (groups != groups.shift()).sum() > len(blank) / 4
    with pytest.raises(InputError, match="exists"):
        write_blank_sheet(tmp_path / "blank.csv", trials)

    sheets = [coded(blank, seed) for seed in range(2)]
    for n, sheet in enumerate(sheets):
        sheet.to_csv(tmp_path / f"{n}.csv", index=False)
    tables = analyse(trials, coder_sheets=[tmp_path / "0.csv", tmp_path / "1.csv"]).tables
    first, second = (sheet["cue"].str.contains("pitch") for sheet in sheets)
    kappa = one(tables["coder_agreement_per_cue"], cue="pitch")["kappa"]
    assert kappa == approx(cohen_kappa_score(first, second))
    own = trials[trials["reason"].isin(blank["reason"][first & second])].query("group == 'HP'")
    row = one(tables["cues"], group="HP", cue="pitch", measure="accuracy", trials="all")
    assert (row["count"], row["n_answers"]) == ((own["truth"] == own["response"]).sum(), len(own))
