"""Caches work with a read-only installation and home, and code is kept from other users."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import cidet
from cidet.runtime.caches import private_folder_in, temporary_cache
from cidet.transforms.kernels.disk_cache import build_name, source_digest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's permissions")

# Root obeys permission bits only once it has given up this capability.
OBEYING_PERMISSIONS = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
USE_EVERY_CACHE = """
import os, pathlib
from cidet.runtime import caches
caches.give_matplotlib_a_folder()
caches.give_wandb_folders(pathlib.Path("run"))
import matplotlib, torch
from cidet.transforms.clips import without_padding
assert without_padding(torch.ones(1, 3), torch.tensor([2])).tolist() == [[1, 1, 0]]
print(caches.__file__, caches.data_cache("vtr"), matplotlib.get_cachedir(), sep="\\n")
print(os.environ["WANDB_DATA_DIR"])
"""


def test_a_read_only_installation_and_home(tmp_path):
    locked, scratch, shared = (tmp_path / name for name in ("locked", "tmp", "shared"))
    unneeded = shutil.ignore_patterns("__pycache__", "demo_corpus")
    shutil.copytree(Path(cidet.__file__).parent, locked / "cidet", ignore=unneeded)
    scratch.mkdir(0o700)
    shared.mkdir()
    shared.chmod(0o777)
    folders = {"HOME": locked, "PYTHONPATH": locked, "TMPDIR": scratch, "NUMBA_CACHE_DIR": shared}
    command = [*OBEYING_PERMISSIONS * (os.getuid() == 0), sys.executable, "-c", USE_EVERY_CACHE]
    environment = folders | {key: os.environ.get(key, "") for key in ("PATH", "LD_LIBRARY_PATH")}

    subprocess.run(["chmod", "-R", "a-w", locked], check=True)
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", locked], check=True)

    assert (done.returncode, done.stderr) == (0, "")
    private = scratch / f"cidet-{os.getuid()}"
    expected = [locked / "cidet/runtime/caches.py", private / "vtr", private / "matplotlib"]
    assert list(map(Path, done.stdout.splitlines())) == [*expected, tmp_path / "run/wandb/data"]
    assert list(private.rglob("*.cpu")) and not list(shared.iterdir())


@pytest.mark.parametrize("depth", ["", "inner"])
@pytest.mark.parametrize(
    ("mode", "is_safe"), [(0o755, True), (0o1777, True), (0o777, False), (0o775, False)]
)
def test_code_is_not_kept_below_a_folder_that_others_can_write(tmp_path, mode, is_safe, depth):
    (outer := tmp_path / "outer").mkdir()
    outer.chmod(mode)
    folder = private_folder_in(outer / depth)
    assert (folder is not None) == is_safe
    assert folder is None or folder.stat().st_mode & 0o777 == 0o700


def left_open(folder):
    folder.chmod(0o777)


def made_a_link(folder):
    folder.symlink_to(folder.rename(folder.with_name("elsewhere")))


def given_away(folder):
    if os.getuid():
        pytest.skip("only root can give a folder to another user")
    os.chown(folder, 12345, -1)


@pytest.mark.parametrize("spoil", [left_open, made_a_link, given_away])
def test_a_folder_that_is_not_the_users_alone_is_passed_over(tmp_path, monkeypatch, spoil):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    folder = private_folder_in(tmp_path)
    assert temporary_cache("vtr") == folder / "vtr"
    spoil(folder)
    assert private_folder_in(tmp_path) is None
    assert temporary_cache("vtr").parent != folder


def test_results_are_retired_when_a_constant_beside_their_function_changes(tmp_path):
    digests = set()
    for name, points in {"before": 320, "same": 320, "after": 321}.items():
        (folder := tmp_path / name).mkdir()
        (folder / "spectrum.py").write_text(f"POINTS = {points}")
        (folder / "kernel.py").write_text(source := "def kernel(): ...")
        exec(compile(source, folder / "kernel.py", "exec"), found := {})
        digests.add(source_digest(found["kernel"]))
    assert len(digests) == 2


KERNEL_MODULE = """
import types
import numpy as np
timing = types.ModuleType("timing")
timing.HOP, timing.OTHER = 20, 31
WINDOW, GAIN, UNUSED = np.hanning(4000), np.float32(0.5), 41
def helper(x, by=3):  # a remark
    return x * GAIN + by
def kernel(x):
    return helper(x) * WINDOW[7] + timing.HOP
"""


def test_a_build_is_retired_by_what_its_kernel_uses_and_by_nothing_else():
    def name(old="", new=""):
        assert old in KERNEL_MODULE
        exec(KERNEL_MODULE.replace(old, new), found := {"__name__": "a.b.c"})
        return build_name(found["kernel"])

    unused = [("31", "32"), ("41", "42"), ("# a remark", "\n")]
    assert {name(*change) for change in unused} == {name()}
    used = [("20", "21"), ("0.5", "0.50001"), ("float32", "float64"), ("by=3", "by=4")]
    used += [("+ by", "- by"), ("[7]", "[8]"), ("(4000)", "(4000) + np.eye(1, 4000, 2000)[0]")]
    assert len({name(), *(name(*change) for change in used)}) == len(used) + 1
