"""Where phones come from, and the cache that keeps them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from cidet.data import load_manifest, read_audio
from cidet.errors import InputError
from cidet.models.vtr.cache import MeasurementCache
from cidet.models.vtr.phones import AlignmentFolder
from cidet.models.vtr.recogniser import recognise_phones

PHN = "0 1600 h#\n1600 3200 sh\n3200 4800 iy\n4800 5600 epi\n5600 6400 g\n6400 8000 ow\n"
WRD = "1600 4800 she\n4800 8000 go\n"
EXPECTED = [("SH", 1600, 3200), ("IY", 3200, 4800), ("G", 5600, 6400), ("OW", 6400, 8000)]
TEXTGRID = """File type = "ooTextFile"
Object class = "TextGrid"

0
0.5
<exists>
2
"IntervalTier"|"words"|0|0.5|3|0|0.1|""|0.1|0.3|"she"|0.3|0.5|"go"
"IntervalTier"|"phones"|0|0.5|6|0|0.1|""|0.1|0.2|"SH"|0.2|0.3|"IY1"|0.3|0.35|"sp"
0.35|0.4|"G"|0.4|0.5|"OW1"
""".replace("|", "\n")


def folder_of(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    return AlignmentFolder(root)


@pytest.mark.parametrize(
    "files", [{"a.1.PHN": PHN, "a.1.WRD": WRD}, {"speaker/a.1.TextGrid": TEXTGRID}], ids=len
)
def test_both_formats_give_the_same_phones(tmp_path, files):
    phones = folder_of(tmp_path, files).phones("a.1", 8000)
    assert phones[["name", "start", "end"]].tolist() == EXPECTED
    assert phones["word"].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.phn": PHN}, "neither a.TextGrid"),
        ({"a.phn": PHN + "8000 9000 h#\n", "a.wrd": WRD}, r"a.phn runs to 0.56 s.*trimming"),
        ({"a.phn": PHN.replace("3200 4800", "3000 4800"), "a.wrd": WRD}, "a.phn.*overlaps"),
        ({"a.phn": PHN, "a.wrd": "0.1 0.3 she\n"}, "a.wrd, line 1: a time is not"),
        ({"a.phn": PHN.replace("sh", "s" * 17), "a.wrd": WRD}, "over 16 characters"),
        ({"a.TextGrid": "hello"}, "a.TextGrid cannot be read"),
        ({"a.TextGrid": TEXTGRID.replace("phones", "sounds")}, "tiers named"),
        ({"a.TextGrid": TEXTGRID, "b/a.TextGrid": TEXTGRID}, "both align a"),
    ],
)
def test_bad_alignments_are_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        folder_of(tmp_path, files).phones("a", 8000)


def test_real_speech_gets_its_phones_whatever_came_before(shared, monkeypatch):
    trials = load_manifest("asvspoof2019", "train", shared / "data/asvspoof2019-subset").trials
    paths = sorted(trials["path"], key=str)
    clip, other = read_audio(paths[20]), read_audio(paths[0])[:24000]
    (alone,) = recognise_phones([clip], MeasurementCache(None))
    assert "S K AA T L AH N D" in " ".join(alone["name"])  # it ends with "Scotland"
    assert alone["end"][-1] <= len(clip) and (alone["end"][:-1] <= alone["start"][1:]).all()
    for workers in (1, 2):
        monkeypatch.setattr(torch, "get_num_threads", lambda workers=workers: workers)
        _, after = recognise_phones([other, 8 * clip], MeasurementCache(None))
        assert np.array_equal(after, alone)


def test_silence_and_scraps_have_no_phones():
    clips = [np.zeros(16000), np.ones(1), np.random.default_rng(0).normal(size=300)]
    assert [len(each) for each in recognise_phones(clips, MeasurementCache(None))] == [0, 0, 0]


class Doubler:
    calls = 0

    def __call__(self, arrays):
        self.calls += len(arrays)
        return [2 * each for each in arrays]


def test_the_cache_goes_by_content_and_recipe(tmp_path):
    double, ones = Doubler(), np.ones(4)
    inputs = [ones, ones + 1, ones.copy(), ones.reshape(2, 2), ones.view(np.int64)]
    for recipe, calls in [("a", 4), ("a", 4), ("b", 8)]:
        results = MeasurementCache(tmp_path).map(double, inputs, recipe)
        assert all(np.array_equal(out, 2 * each) for out, each in zip(results, inputs, strict=True))
        assert double.calls == calls


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:-1] + b"?", lambda b: b""])
def test_a_damaged_entry_is_computed_again(tmp_path, damage):
    double, cache = Doubler(), MeasurementCache(tmp_path)
    cache.map(double, [np.ones(4)], "")
    (entry,) = tmp_path.glob("*/*")
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        assert cache.map(double, [np.ones(4)], "")[0].tolist() == [2] * 4
    assert double.calls == 2


def test_jobs_can_share_a_cache(tmp_path):
    inputs = [np.full(5000, n) for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda _: MeasurementCache(tmp_path).map(Doubler(), inputs, ""), range(8))
        )
    assert all(np.array_equal(each, 2 * np.array(inputs)) for each in results)
    assert len(list(tmp_path.glob("*/*"))) == 8


def test_an_unwritable_cache_says_what_to_set(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="use_cache=false"):
        MeasurementCache(tmp_path / "file").map(Doubler(), [np.ones(1)], "")


def test_without_a_folder_only_each_recipes_latest_call_is_remembered():
    cache, computed = MeasurementCache(None), []

    def negate(arrays):
        computed.extend(int(each[0]) for each in arrays)
        return [-each for each in arrays]

    for value, recipe in [(1, "a"), (2, "b"), (1, "a"), (3, "a"), (1, "a")]:
        assert cache.map(negate, [np.array([value])], recipe)[0] == -value
    assert computed == [1, 2, 3, 1]
