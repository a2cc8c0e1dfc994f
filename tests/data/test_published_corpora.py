import gzip
import json
import shutil

import numpy as np
import pandas as pd
import pytest

from cidet.data import MissingSplitError, load_manifest, read_asv_scores, read_keyed_scores
from cidet.data.corpora import holds_eval_audio
from cidet.errors import InputError
from cidet.scoring import compute_metrics

LA_KEYS = """LA_0001 LA_E_1 alaw ita_tx A07 spoof notrim eval
LA_0001 LA_E_2 none - bonafide bonafide notrim eval
LA_0002 LA_E_3 gsm loc_tx A17 spoof notrim progress
LA_0002 LA_E_4 gsm loc_tx bonafide bonafide notrim progress
LA_0002 LA_E_5 opus sin_tx A13 spoof trim hidden
LA_0002 LA_E_6 opus sin_tx bonafide bonafide trim hidden
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def corpus_2021(root, track, keys, layout="keys/{}/CM"):
    (root / f"ASVspoof2021_{track}_eval/flac").mkdir(parents=True)
    return write(root / layout.format(track) / "trial_metadata.txt", keys)


@pytest.fixture(scope="module")
def real(shared):
    return shared / "data/protocols-and-scores"


@pytest.mark.parametrize("layout", ["keys/{}/CM", "keys/CM", "{}-keys-full/keys/LA/CM"])
@pytest.mark.parametrize(("phase", "ids"), [("eval", "12"), ("progress", "34"), ("hidden", "56")])
def test_2021_keeps_one_phase(tmp_path, layout, phase, ids):
    keys = LA_KEYS.replace("hidden", "hidden_track") if layout == "keys/CM" else LA_KEYS
    corpus_2021(tmp_path, "LA", keys, layout)
    for root in (tmp_path, tmp_path / "ASVspoof2021_LA_eval"):
        manifest = load_manifest("asvspoof2021_la", "eval", root, phase=phase)
        folder = tmp_path / "ASVspoof2021_LA_eval/flac"
        assert list(manifest.trials["path"]) == [str(folder / f"LA_E_{n}.flac") for n in ids]
    assert manifest.trials["attack"][1] == "-"
    assert (manifest.conditions, manifest.asv_table()) == (("codec",), None)
    metrics = compute_metrics(manifest.trials.assign(score=[0.0, 1.0]))
    assert metrics["phase"] == phase and f"the {phase} phase" in metrics["notes"][0]


def test_stage_1_keys_may_hold_only_ids_labels_and_phases(tmp_path):
    corpus_2021(
        tmp_path, "DF", "- DF_E_1 - - - spoof - eval\n- DF_E_2 - - - bonafide - eval", "keys/CM"
    )
    manifest = load_manifest("asvspoof2021_df", "eval", tmp_path)
    assert (list(manifest.trials["label"]), manifest.conditions) == (["spoof", "bonafide"], ())
    with pytest.raises(InputError, match="does not say which family"):
        manifest.with_families(["tts"])


def test_real_df_keys_with_parts_in_their_own_folders(real, tmp_path):
    keys = real / "asvspoof2021/DF.trial_metadata.excerpt.txt"
    rows = pd.read_csv(keys, sep=" ", header=None)
    rows = rows[rows[7] == "eval"]
    write(tmp_path / "elsewhere/DF/CM/trial_metadata.txt", keys.read_text())
    part = "audio/ASVspoof2021_DF_eval_part0{}/ASVspoof2021_DF_eval/flac/{}.flac"
    paths = [write(tmp_path / part.format(n % 4, name), "") for n, name in enumerate(rows[1])]
    manifest = load_manifest(
        "asvspoof2021_df", "eval", tmp_path / "audio", keys_folder=str(tmp_path / "elsewhere")
    )
    trials = manifest.trials
    assert list(trials["path"]) == list(map(str, paths))
    columns = ["speaker", "codec", "source", "attack", "label", "vocoder"]
    np.testing.assert_array_equal(trials[columns], rows[[0, 2, 3, 4, 5, 8]])
    families = dict(zip(trials["attack"], trials["family"], strict=True))
    assert [families[a] for a in ("A09", "A13", "HUB-N06", "Task2-team12")] == [
        "tts",
        "tts_vc",
        "vc",
        "vc",
    ]
    assert manifest.conditions == ("codec", "vocoder") and "519,059" in manifest.notice


def test_2021_explains_what_is_missing(tmp_path):
    def refused(message, corpus="asvspoof2021_df", **options):
        with pytest.raises(InputError, match=message):
            load_manifest(corpus, "eval", tmp_path, **options)

    refused("holds no ASVspoof2021_DF_eval/flac/.*cidet data download")
    (tmp_path / "ASVspoof2021_DF_eval/flac").mkdir(parents=True)
    refused("come apart from its audio, in DF-keys-full.tar.gz")
    corpus_2021(tmp_path, "LA", LA_KEYS.replace("hidden", "progress"), "keys/CM")
    refused("does not hold the DF keys")
    refused("dataset.phase must be one of", phase="all")
    refused("no trials of the hidden phase", "asvspoof2021_la", phase="hidden")
    refused("no setting dataset.phase", "asvspoof5", phase="eval")


@pytest.mark.parametrize("corpus", ["asvspoof2021_la", "asvspoof2021_df", "in_the_wild"])
@pytest.mark.parametrize("split", ["train", "dev"])
def test_evaluation_only_corpora_say_so(tmp_path, corpus, split):
    with pytest.raises(MissingSplitError, match=r"evaluation only.*cidet evaluate"):
        load_manifest(corpus, split, tmp_path)


def test_2021_tdcf_equals_the_official_figure_despite_other_phases(real, tmp_path):
    """The real 2019 scores pose as the eval phase, beside a progress phase that would spoil it."""

    def lines(name):
        return [
            line.split()
            for line in gzip.decompress((real / name).read_bytes()).decode().splitlines()
        ]

    keys, scores, asv_keys, asv_scores = [], [], [], []
    for name, attack, label, score in lines("scores/ocsoftmax_eval_cm_scores.txt.gz"):
        keys.append(f"S {name} none - {attack} {label} notrim eval")
        scores.append(f"{name} {-float(score)}")
    asv_lines = lines("asvspoof2019/ASVspoof2019.LA.asv.eval.gi.trl.scores.txt.gz")
    for n, (source, key, score) in enumerate(asv_lines):
        for phase, sign in [("eval", 1), ("progress", -1)][: 1 + (n % 9 == 0)]:
            asv_keys.append(f"S-none LA_E_{n // 2}-none none - {source} {key} notrim {phase}")
            asv_scores.append(f"S-none LA_E_{n // 2}-none {sign * float(score)}")
    keys += [f"S LA_E_x{n} none - A07 spoof notrim progress" for n in range(500)]
    scores += [f"LA_E_x{n} 99" for n in range(500)]
    protocol = corpus_2021(tmp_path, "LA", "\n".join(keys))
    write(tmp_path / "keys/LA/ASV/trial_metadata.txt", "\n".join(asv_keys))
    write(tmp_path / "keys/LA/ASV/ASVTorch_Kaldi/score.txt", "\n".join(asv_scores))

    table = read_keyed_scores(write(tmp_path / "scores.txt", "\n".join(scores)), protocol)
    asv = load_manifest("asvspoof2021_la", "eval", tmp_path).asv_table()
    metrics = compute_metrics(table, asv_scores=asv)
    official = json.loads((real / "expected.json").read_text())["ocsoftmax"]["negated"]["pooled"]
    assert metrics["min_tdcf_2021"] == pytest.approx(official["min_tdcf_2021"], abs=1e-9)
    assert metrics["per_condition_eer"]["codec"]["none"] == pytest.approx(official["eer"], abs=1e-9)


@pytest.mark.parametrize(
    ("scores", "message"),
    [("S a 1\nS c 2\nS b 3", "line 2: the trial is not the next"), ("S a 1", "has 1 trials, but")],
)
def test_2021_asv_scores_must_follow_their_keys(tmp_path, scores, message):
    keys = zip("abc", ["target", "nontarget", "spoof"], strict=True)
    write(tmp_path / "trial_metadata.txt", "".join(f"S {t} - - - {k} - eval\n" for t, k in keys))
    with pytest.raises(InputError, match=message):
        read_asv_scores(write(tmp_path / "ASVTorch_Kaldi/score.txt", scores))


def test_a_2021_submission_needs_only_the_chosen_phase(tmp_path):
    keys = write(tmp_path / "keys.txt", LA_KEYS)
    scores = write(tmp_path / "scores.txt", "LA_E_4 1\nLA_E_3 0\nLA_E_1 5\n")
    table = read_keyed_scores(scores, keys, "progress")
    assert table[["utterance", "family", "phase"]].to_numpy().tolist() == [
        ["LA_E_4", "-", "progress"],
        ["LA_E_3", "vc", "progress"],
    ]
    with pytest.raises(InputError, match=r"a key has no score.*LA_E_2"):
        read_keyed_scores(scores, keys)
    with pytest.raises(InputError, match=r"a score has no key.*LA_E_9"):
        read_keyed_scores(write(scores, "LA_E_1 1\nLA_E_2 0\nLA_E_9 5\n"), keys)
    with pytest.raises(InputError, match="phase=hidden needs the keys of ASVspoof 2021"):
        read_keyed_scores(write(scores, "a 1\nb 0"), write(keys, "a real\nb fake"), "hidden")


@pytest.mark.parametrize(
    ("split", "sample", "protocol", "folder"),
    [
        ("train", "train.excerpt", "train", "flac_T"),
        ("dev", "dev.track_1.excerpt", "dev.track_1", "flac_D"),
        ("eval", "eval.track_1.derived", "eval.track_1", "flac_E_eval"),
    ],
)
def test_real_asvspoof5_rows(real, tmp_path, split, sample, protocol, folder):
    keys = shutil.copy(real / f"asvspoof5/{sample}.tsv", tmp_path / f"ASVspoof5.{protocol}.tsv")
    with pytest.raises(MissingSplitError, match=folder):
        load_manifest("asvspoof5", split, tmp_path)
    (tmp_path / folder).mkdir()
    manifest = load_manifest("asvspoof5", split, tmp_path)
    rows = pd.read_csv(keys, sep=" ", header=None)
    rows[7] = rows[7].replace("bonafide", "-")
    scored = read_keyed_scores(write(tmp_path / "s.txt", "".join(rows[1] + " 0.5\n")), keys)
    for table in (manifest.trials, scored):
        np.testing.assert_array_equal(
            table[["speaker", "utterance", "attack", "label"]], rows[[0, 1, 7, 8]]
        )
        assert list(table["codec"]) == list(
            rows[3].replace("-", "none" if split == "eval" else "-")
        )
    assert set(manifest.trials["family"]) == {"-"} and "family" not in scored
    assert manifest.trials["path"][0] == str(tmp_path / folder / f"{rows[1][0]}.flac")
    assert manifest.conditions == (("codec",) if split == "eval" else ())
    assert "subset" in manifest.notice


def test_real_in_the_wild_labels(real, tmp_path):
    labels = gzip.decompress((real / "in-the-wild/labels.derived.csv.gz").read_bytes()).decode()
    meta = write(tmp_path / "release_in_the_wild/meta.csv", labels)
    manifest = load_manifest("in_the_wild", "eval", tmp_path)
    assert manifest.notice is None
    assert manifest.trials["path"][7] == str(meta.parent / "7.wav")
    shutil.copy(real / "in-the-wild/meta.excerpt.csv", meta)
    subset = load_manifest("in_the_wild", "eval", meta.parent)
    assert subset.trials["speaker"][0] == "Bernie Sanders" and "subset" in subset.notice
    assert subset.digest() != manifest.digest()


@pytest.mark.parametrize("form", ["{}.wav", "{}", "/data/wild/{}.wav"])
def test_scores_match_meta_csv_with_or_without_folder_and_suffix(tmp_path, form):
    keys = write(tmp_path / "meta.csv", "file,speaker,label\n0.wav,A B,spoof\n1.wav,C,bona-fide\n")
    scores = write(tmp_path / "scores.txt", f"{form.format(1)} 2\n{form.format(0)} -3\n")
    assert read_keyed_scores(scores, keys).to_numpy().tolist() == [
        ["1.wav", "C", "-", "bonafide", 2],
        ["0.wav", "A B", "-", "spoof", -3],
    ]


def test_a_corpus_is_noticed_by_its_folder(tmp_path):
    (tmp_path / "ASVspoof2021_DF_eval_part00").mkdir()
    assert holds_eval_audio("asvspoof2021_df", tmp_path)
    assert not holds_eval_audio("asvspoof2021_la", tmp_path)
    with pytest.raises(InputError, match="cannot be found by itself"):
        holds_eval_audio("custom", tmp_path)


def test_a_number_is_not_a_family(tmp_path):
    corpus_2021(tmp_path, "LA", LA_KEYS)
    with pytest.raises(InputError, match="Unknown attack family '5'"):
        load_manifest("asvspoof2021_la", "eval", tmp_path).with_families(5)
