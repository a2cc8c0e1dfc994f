import multiprocessing
import shutil
import stat
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cidet.runtime.array_cache import ArrayCache, content_key

ENTRY_BYTES = 4004


def values(name):
    return np.random.default_rng(name).random(1000, np.float32)


def key(name):
    return content_key(str(name))


def fill(cache, names):
    for name in names:
        cache.put({key(name): values(name)})


def held(cache, names):
    found = {name: cache.get(key(name)) for name in names}
    assert all(np.array_equal(v, values(name)) for name, v in found.items() if v is not None)
    return [name for name, each in found.items() if each is not None]


def stored_bytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*.f32"))


def test_another_job_finds_an_entry_and_no_other_user_can(tmp_path):
    fill(ArrayCache(tmp_path / "cache", 1e6), [1, 2])
    assert held(ArrayCache(tmp_path / "cache", 1e6), range(4)) == [1, 2]
    assert stat.S_IMODE((tmp_path / "cache").stat().st_mode) == 0o700


def test_keys_tell_parts_apart():
    assert len({content_key("ab", "c"), content_key("a", "bc"), content_key("abc")}) == 3


@given(st.integers(0, ENTRY_BYTES - 1), st.sampled_from(["cut", "flip", "zero", "swap"]))
def test_a_damaged_entry_is_a_missing_one(tmp_path_factory, place, damage):
    cache = ArrayCache(tmp_path_factory.mktemp("cache"), 1e6)
    fill(cache, [1, 2])
    file, other = (next(cache.folder.rglob(f"{key(name)}*")) for name in (1, 2))
    content = bytearray(file.read_bytes())
    content[place] ^= 1
    damaged = {"cut": file.read_bytes()[:place], "flip": content, "zero": bytes(place)}
    file.write_bytes(damaged.get(damage, other.read_bytes()))
    assert held(cache, [1, 2]) == [2]
    fill(cache, [1])
    assert held(cache, [1, 2]) == [1, 2]


def test_a_corpus_larger_than_the_cache_keeps_its_first_clips(tmp_path):
    fill(cache := ArrayCache(tmp_path, 10 * ENTRY_BYTES), range(25))
    assert held(cache, range(25)) == list(range(10))


def test_a_later_job_drops_what_was_used_longest_ago(tmp_path):
    fill(ArrayCache(tmp_path, 10 * ENTRY_BYTES), range(10))
    later = ArrayCache(tmp_path, 10 * ENTRY_BYTES)
    held(later, [0])
    fill(later, [10])
    assert held(later, range(11)) == [0, *range(3, 11)]


def test_it_takes_at_most_a_quarter_of_a_small_disk(tmp_path, monkeypatch):
    def usage(_):
        return SimpleNamespace(free=20 * ENTRY_BYTES - stored_bytes(tmp_path))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    fill(ArrayCache(tmp_path, 1e9), range(12))
    assert stored_bytes(tmp_path) == 5 * ENTRY_BYTES


@pytest.mark.parametrize("lost", ["bytes", "??"])
def test_files_that_a_cleaner_removed_are_counted_again(tmp_path, lost):
    fill(ArrayCache(tmp_path, 4 * ENTRY_BYTES), range(4))
    for each in list(tmp_path.glob(lost)):
        shutil.rmtree(each) if each.is_dir() else each.unlink()
    fill(cache := ArrayCache(tmp_path, 4 * ENTRY_BYTES), range(4, 12))
    assert held(cache, range(12)) == [4, 5, 6, 7]


def test_a_cache_that_cannot_be_written_only_misses(tmp_path):
    (tmp_path / "taken").write_text("a file")
    fill(cache := ArrayCache(tmp_path / "taken", 1e6), [1])
    assert held(cache, [1]) == []


def work(folder, start):
    for first in range(start, start + 60, 10):
        fill(cache := ArrayCache(folder, 30 * ENTRY_BYTES), range(first, first + 20))
        held(cache, range(100))


def test_jobs_at_once_keep_the_bound_and_read_only_whole_entries(tmp_path):
    context = multiprocessing.get_context("spawn")
    jobs = [context.Process(target=work, args=(tmp_path, 5 * n)) for n in range(3)]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    assert [job.exitcode for job in jobs] == [0, 0, 0]
    assert 20 * ENTRY_BYTES <= stored_bytes(tmp_path) <= 30 * ENTRY_BYTES
