"""The rules, the detector, and the paper's tests."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from sklearn.metrics import precision_score, recall_score

from cidet.data import load_manifest, read_audio
from cidet.errors import InputError
from cidet.models import Clips, build_detector
from cidet.models.vtr.paper_tests import (
    TESTS,
    MeasuredClip,
    choose_threshold,
    run_in_sample_tests,
    run_tests,
)
from cidet.models.vtr.rules import RULES, Limits, Rulebook
from cidet.models.vtr.tracts import Tracts
from cidet.runs.identity import difference
from cidet.transforms import MVC


def tracts(bigrams, areas):
    return Tracts(np.array(bigrams, str), np.zeros((len(bigrams), 15)) + np.array(areas)[:, None])


def random_tracts(rng, count, mean, windows=6):
    return [
        Tracts(rng.choice(["A B", "B C"], windows), rng.normal(mean, 1, (windows, 15)))
        for _ in range(count)
    ]


def test_shares_by_hand_and_unseen_bigrams_are_left_out():
    limits = Limits.fit([tracts(["A B", "A B", "B C"], [2, 4, 9])], [])
    clip = tracts(["A B"] * 4 + ["B C", "Z Z", "A A"], [1, 2, 4, 5, 10, 0, 0])
    np.testing.assert_array_equal(limits.shares(clip), [2 / 5, 1 / 5, 3 / 5, np.nan])
    assert limits.knows(clip).tolist() == [True] * 5 + [False] * 2


@given(seed=st.integers(0, 999))
def test_ideal_features_match_a_plain_search(seed):
    rng = np.random.default_rng(seed)
    organic, other = rng.normal(0, 1, (20, 15)), rng.normal(2.6, 1, (20, 15))
    classes = [[Tracts(np.array(["A B"] * 20), areas)] for areas in (organic, other)]
    expected = np.full(15, np.nan)
    for k in range(15):
        for threshold in np.linspace(organic[:, k].min(), organic[:, k].max(), 25)[::-1]:
            caught, wronged = sum(other[:, k] > threshold), sum(organic[:, k] > threshold)
            if caught >= 18 and caught >= 9 * wronged:
                expected[k] = threshold
    np.testing.assert_allclose(Limits.fit(*classes).ideal_cm2[0], expected)


def test_a_surplus_of_spoofs_makes_no_feature_ideal():
    rng = np.random.default_rng(0)
    assert Limits.fit(random_tracts(rng, 20, 0), random_tracts(rng, 400, 0)).ideal_features == 0


def test_the_neutral_share_lies_between_held_out_classes():
    rng = np.random.default_rng(0)
    rulebook = Rulebook.fit(random_tracts(rng, 10, 0), random_tracts(rng, 10, 2))
    organic, other = (
        np.median([rulebook.judge(clip)[0][2] for clip in random_tracts(rng, 50, mean)])
        for mean in (0, 2)
    )
    for clip in (tracts([], []), tracts(["Z Z"], [1])):
        shares, is_neutral = rulebook.judge(clip)
        assert is_neutral.all()
        assert shares[2] == pytest.approx((organic + other) / 2, abs=0.05)


def test_each_search_takes_its_first_passing_candidate_or_falls_back():
    negative, positive = np.full(10, 0.05), np.full(10, 0.15)
    expected = {"max": 0.004 + 24 * 0.196 / 99, "min": 0.039 + 7 * 0.161 / 99, "either": 14.8 / 99}
    for rule, threshold in expected.items():
        assert choose_threshold(rule, negative, positive) == (pytest.approx(threshold), "search")
    assert choose_threshold("max", negative + 0.5, positive + 0.5) == (
        pytest.approx(0.6),
        "dev EER",
    )
    assert choose_threshold("max", negative, negative)[0] >= 0.05  # all tied: nothing is flagged
    assert 0.49999 < choose_threshold("ideal", negative, positive)[0] < 0.5


def random_trials(seed, simulator_shift=0):
    rng = np.random.default_rng(seed)
    return [
        MeasuredClip(is_bonafide, clean, simulated)
        for is_bonafide, count, mean in [(True, 20, 0), (False, 30, 0.6)]
        for clean, simulated in zip(
            random_tracts(rng, count, mean),
            random_tracts(rng, count, mean + simulator_shift),
            strict=True,
        )
    ]


def test_the_four_tests_compare_the_right_clips_and_never_tune_on_eval():
    splits = {name: random_trials(n, 9) for n, name in enumerate(["train", "dev", "eval"])}
    results, _ = run_tests(splits)
    assert len(results) == 4 * 4 * 2
    rows = results.query("rule == 'max' and split == 'eval'").set_index("test").loc[list(TESTS)]
    assert rows["n_negative"].tolist() == [20, 20, 20, 30]
    assert rows["n_positive"].tolist() == [30, 30, 20, 30]
    assert (rows["eer"] == 0).tolist() == [False, False, True, True]

    row = rows.loc["real vs fake, simulated"]
    limits = Limits.fit([each.simulated for each in splits["train"][:20]], [])
    flagged = [limits.shares(each.simulated)[0] > row["threshold"] for each in splits["eval"]]
    is_spoof = np.arange(50) >= 20
    assert row["precision"] == pytest.approx(precision_score(is_spoof, flagged))
    assert row["recall"] == pytest.approx(recall_score(is_spoof, flagged))
    assert row["false_positive_rate"] == pytest.approx(np.mean(flagged[:20]))

    again, _ = run_tests(splits | {"eval": random_trials(7)})
    assert again["threshold"].equals(results["threshold"])


@given(seed=st.integers(0, 999))
@hypothesis_settings(max_examples=3)
def test_the_papers_procedure_takes_all_from_the_split_that_it_scores(seed):
    splits = {name: random_trials(seed + n, 9) for n, name in enumerate(["dev", "eval"])}
    rows = run_in_sample_tests(splits).set_index(["split", "rule", "test"]).sort_index()
    assert not {"precision", "recall", "false_positive_rate", "eer", "threshold"} & set(rows)
    assert not rows.drop("ideal", level="rule")["in_sample_false_positive_rate"].any()
    for split, trials in splits.items():
        row = rows.loc[split, "max", "real vs fake, clean"]
        real, fake = trials[:20], [each.clean for each in trials[20:]]
        highest = {
            bigram: np.vstack([c.areas_cm2[c.bigrams == bigram] for _, c, _ in real]).max(axis=0)
            for bigram in ("A B", "B C")
        }
        shares = [np.mean(c.areas_cm2 > [highest[each] for each in c.bigrams]) for c in fake]
        assert row["in_sample_recall"] == np.mean(shares > row["in_sample_threshold"])
        assert row["threshold_from"] in ("search", f"{split} EER")


def test_the_papers_procedure_finds_fakes_where_there_are_none():
    rng = np.random.default_rng(0)
    splits = {
        name: [
            MeasuredClip(n < 30, each, each) for n, each in enumerate(random_tracts(rng, 90, 0, 30))
        ]
        for name in ("train", "dev", "eval")
    }
    wanted = "rule == 'either' and split == 'eval'"
    in_sample = run_in_sample_tests(splits).query(wanted).iloc[0]
    assert in_sample["in_sample_precision"] == 1 and in_sample["in_sample_recall"] > 0.5
    assert 0.3 < run_tests(splits)[0].query(wanted)["tie_aware_eer"].item() < 0.7


def test_a_clip_with_nothing_to_check_is_never_flagged():
    splits = {name: random_trials(n, 9) for n, name in enumerate(["train", "dev", "eval"])}
    nothing = tracts([], [])
    splits["eval"] = [MeasuredClip(each.is_bonafide, nothing, nothing) for each in splits["eval"]]
    rows = run_tests(splits)[0].query("split == 'eval'")
    assert (rows["n_neutral"] == rows["n_negative"] + rows["n_positive"]).all()
    assert not rows[["recall", "false_positive_rate"]].to_numpy().any()


SAMPLES = 4000


def batch(seed, count=12):
    """Noise through one of two filters. Every clip is aligned by the same file."""
    rng, is_bonafide = np.random.default_rng(seed), torch.arange(count) % 2 == 0
    clips = [lfilter([1], [1, -0.3 if b else -0.9], rng.normal(size=SAMPLES)) for b in is_bonafide]
    waveform = 0.02 * torch.tensor(np.array(clips), dtype=torch.float32)
    return Clips(waveform, torch.full((count,), SAMPLES), waveform, ["a"] * count, is_bonafide)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vtr")
    (folder / "a.phn").write_text("0 2000 s\n2000 4000 iy\n")
    (folder / "a.wrd").write_text("0 4000 see\n")
    folders = {"alignment_folder": str(folder), "cache_folder": str(folder / "cache")}
    return {"architecture": "vtr", **folders}


def fitted(settings, **changes):
    detector = build_detector(settings | changes)
    detector.fit([batch(0), batch(1)])
    return detector


@pytest.mark.parametrize("rule", ["max", "either", "ideal"])
def test_bona_fide_scores_higher_before_and_after_a_checkpoint(settings, rule):
    detector, clips, file = fitted(settings, rule=rule), batch(2), io.BytesIO()
    scores = detector.score(clips)
    assert scores[clips.is_bonafide].min() > scores[~clips.is_bonafide].max()
    torch.save(detector.state_dict(), file)
    loaded = build_detector(settings | {"rule": rule, "use_cache": False})
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(loaded.score(clips._replace(is_bonafide=None)), scores)


def test_a_score_ignores_batch_and_padding(settings):
    detector, clips = fitted(settings, use_cache=False), batch(3, 5)
    padded = torch.cat([clips.waveform[3:4], torch.full((1, 99), torch.nan)], dim=1)
    alone = detector.score(Clips(padded, clips.lengths[:1], padded, ["a"], None))
    assert alone == detector.score(clips)[3]


def test_reused_times_follow_the_delay(settings):
    clips = batch(2)
    bursts = clips.waveform * torch.sin(torch.arange(SAMPLES) * torch.pi * 5 / SAMPLES) ** 2
    original = torch.nn.functional.pad(bursts, (1600, 4000))
    on_time = clips._replace(waveform=original, original=original, lengths=clips.lengths + 5600)
    late = on_time._replace(waveform=original.roll(800, 1))
    reusing, trusting = fitted(settings), fitted(settings, align_on="heard")
    assert torch.equal(reusing.score(late), reusing.score(on_time))
    assert not torch.equal(trusting.score(late), trusting.score(on_time))


def test_a_silent_clip_is_neutral_named_and_counted(settings, caplog):
    detector, clips = fitted(settings), batch(2)
    clips.waveform[0] = 0
    neutral = detector.rulebook.neutral_shares[RULES.index("either")]
    assert detector.score(clips)[0].item() == detector.neutral_score == pytest.approx(-neutral)
    assert "nothing to check in 1 of 12 clips (a)" in caplog.text

    report = detector.report({"train": [batch(0)], "dev": [batch(1)], "eval": [clips]})
    assert set(report["vtr_tests"]["test"]) == {"real vs fake, clean"}
    rows = report["vtr_tests"].query("rule == 'either'")
    assert rows[["n_neutral", "n_negative"]].to_numpy().tolist() == [[0, 6], [1, 6]]
    totals = report["vtr_coverage"][["clips", "clips_without_windows", "silent_windows"]].sum()
    assert totals.tolist() == [36, 1, 7]


def test_a_simulator_brings_all_four_tests_and_a_figure(settings):
    splits = {
        name: [(clips := batch(n))._replace(waveform=MVC()(clips.waveform))]
        for n, name in enumerate(["train", "dev", "eval"])
    }
    report = fitted(settings).report(splits)
    assert report["vtr_tests"]["test"].unique().tolist() == list(TESTS)
    drawn = [bar.get_height() for bar in report["vtr_checks"].axes[1].containers[1]]
    recalls = report["vtr_tests"].query("rule == 'min' and split == 'eval'")["recall"]
    assert drawn == pytest.approx((100 * recalls).tolist())
    report["vtr_checks"].savefig(io.BytesIO())


def test_the_papers_procedure_adds_a_labelled_table_and_changes_nothing_else(settings):
    splits = {name: [batch(n)] for n, name in enumerate(["train", "dev", "eval"])}
    plain, both = fitted(settings), fitted(settings, also_ranges_from="scored_clips")
    usual, report = plain.report(splits), both.report(splits)
    assert report.keys() - usual.keys() == {"vtr_in_sample"}
    assert all(report[name].equals(usual[name]) for name in ("vtr_tests", "vtr_coverage"))
    assert torch.equal(both.score(batch(3)._replace(is_bonafide=None)), plain.score(batch(3)))

    panels = report["vtr_checks"].axes
    assert ["NOT held out" in each.get_title() for each in panels] == [False, False, True, True]
    row = report["vtr_in_sample"].query("rule == 'min' and split == 'eval'")
    drawn = [bars[0].get_height() for bars in panels[3].containers[1:]]
    assert drawn == pytest.approx([100 * row["in_sample_recall"].item(), 0])


def test_forward_recognises_speech_by_itself(tmp_path):
    trials = load_manifest("demo", "train", None).trials
    paths = trials["path"][trials["label"] == "bonafide"]
    seen, unseen = (torch.from_numpy(read_audio(path))[None] for path in paths.iloc[:2])
    detector = build_detector({"architecture": "vtr", "cache_folder": str(tmp_path)})
    detector.fit([Clips(seen, torch.tensor([seen.shape[1]]), seen, ["a"], torch.tensor([True]))])
    assert detector(seen) == 0
    assert detector(seen + 0.003 * torch.sin(1.3 * torch.arange(seen.shape[1]))) < 0
    assert detector(unseen).isfinite()


@pytest.mark.parametrize(
    "change",
    [
        {"rule": "most"},
        {"align_on": "x"},
        {"also_ranges_from": "eval"},
        {"use_cache": 1},
        {"cache_folder": False},
    ],
)
def test_bad_settings_are_named(change):
    with pytest.raises(InputError, match=next(iter(change))):
        build_detector({"architecture": "vtr"} | change)


def test_what_cannot_work_is_refused(settings):
    clips = batch(0)
    with pytest.raises(InputError, match="no organic ranges"):
        build_detector(settings).score(clips)
    with pytest.raises(InputError, match="no words"):
        build_detector(settings).fit([clips._replace(waveform=0 * clips.waveform)])
    with pytest.raises(InputError, match="No feature"):
        only_real = clips._replace(is_bonafide=torch.ones(12, dtype=torch.bool))
        build_detector(settings | {"rule": "ideal"}).fit([only_real])
    with pytest.raises(InputError, match="alignment_folder needs the clips' names"):
        fitted(settings)(clips.waveform)
    with pytest.raises(InputError, match="not all finite"):
        fitted(settings).score(clips._replace(waveform=clips.waveform / 0))


def test_asking_for_the_papers_procedure_is_another_job_unless_the_folder_predates_it():
    unasked, asked = ({"detector": {"also_ranges_from": each}} for each in (None, "scored_clips"))
    assert "also_ranges_from" in difference(unasked, asked)
    assert difference({"detector": {}}, asked) is difference({"detector": {}}, unasked) is None
