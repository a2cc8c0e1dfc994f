"""Outside score files with their detector, chain and dev scores."""

import numpy as np
import pandas as pd
import pytest

import cidet as api
from tests.cli.support import metrics_in


def write_scores(path, prefix, real, fake, **columns):
    labels = ["bonafide"] * len(real) + ["spoof"] * len(fake)
    ids = [f"{prefix}{n}" for n in range(len(labels))]
    table = pd.DataFrame({"utterance": ids, "label": labels, "score": np.r_[real, fake]})
    table.assign(**columns).to_csv(path, index=False)


@pytest.fixture(autouse=True)
def tested(tmp_path):
    write_scores(tmp_path / "eval.csv", "e", [9, 8, 7, 1], [5, 4, 3, 0])


def test_the_threshold_comes_from_dev_or_there_is_none(cidet, tmp_path):
    write_scores(tmp_path / "dev.csv", "d", [3, 4], [0, 1])
    stated = "scores=eval.csv", "detector.name=fusion", "simulator=mvc", "channel=phone"
    cidet("evaluate", *stated, "dev_scores=dev.csv", "output_dir=with").succeeded()
    found = metrics_in(tmp_path / "with")
    assert (found["threshold"], found["recall"], found["false_positive_rate"]) == (2, 0.25, 0.25)
    cidet("evaluate", *stated, "output_dir=without").succeeded()
    assert metrics_in(tmp_path / "without")["threshold"] is None

    chain = api.Chain("mvc", channel="phone")
    run = api.evaluate(chain=chain, scores="eval.csv", detector="fusion", output_dir="python")
    assert run.settings["chain_label"] == chain.label == "phone-mvc"
    assert run.scores.equals(api.Run(tmp_path / "without").scores)
    assert run.scores.loc[0, ["detector", "test_simulator"]].tolist() == ["fusion", "mvc"]


@pytest.mark.parametrize(
    ("prefix", "columns", "arguments", "message"),
    [
        ("e", {}, [], "shares 4 of its ids"),
        ("d", {"utterance": ["e0.wav", "x", "y", "z"]}, [], "shares 1 of its ids"),
        ("LA_E_", {}, [], "of an eval split"),
        ("d", {"part": "test"}, [], "of an eval split"),
        ("d", {"test_simulator": "gmt"}, ["simulator=mvc"], "test_simulator is gmt, not mvc"),
        ("d", {"test_trimmed": "TRUE"}, ["simulator=mvc"], "test_trimmed is TRUE, not False"),
        ("d", {}, ["seed=1"], "Add detector.name"),
        ("d", {}, ["trim_silence=true"], "simulator too"),
    ],
)
def test_what_could_give_a_wrong_threshold_is_refused(
    cidet, tmp_path, prefix, columns, arguments, message
):
    write_scores(tmp_path / "dev.csv", prefix, [3, 4], [0, 1], **columns)
    cidet("evaluate", "scores=eval.csv", "dev_scores=dev.csv", *arguments).refused(message)
