"""What shortens a command's start must not change its outcome."""

import shutil
import subprocess
import sys

import pytest

from cidet.cli import translation
from cidet.runtime import composition
from tests.cli.support import ROOT

WITH_A_HELPER = """
import multiprocessing, os, sys, warnings
from cidet.runtime import imports

def task():
    is_helper = multiprocessing.parent_process() is not None
    print("helper" if is_helper else "command", flush=True)
    if is_helper:
        exec(sys.argv[1])

if __name__ == "__main__":
    imports.core_count = lambda: 2
    imports.start_helper(["json"])
    if sys.argv[1] == "orphan":
        os._exit(0)
    with imports.meanwhile(task):
        pass
"""


@pytest.mark.parametrize(
    ("fate", "workers"),
    [
        ("pass", ["helper"]),
        ("1 / 0", ["helper", "command"]),
        ("warnings.warn('no such glyph')", ["helper", "command"]),
        ("os._exit(9)", ["helper", "command"]),
        ("orphan", []),  # A helper that lived on would hold the output open.
    ],
)
def test_a_helpers_trouble_leaves_the_task_to_the_command(tmp_path, fate, workers):
    (tmp_path / "command.py").write_text(
        f"import sys; sys.path[:0] = [{str(ROOT)!r}]{WITH_A_HELPER}"
    )
    command = [sys.executable, tmp_path / "command.py", fate]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert (done.stdout.split(), done.stderr) == (workers, "")


def test_kept_defaults_follow_the_files_and_survive_damage(tmp_path, monkeypatch):
    conf = shutil.copytree(translation.CONFIG_FOLDER, tmp_path / "conf")
    monkeypatch.setattr(translation, "CONFIG_FOLDER", conf)
    monkeypatch.setattr(translation, "data_cache", lambda _: tmp_path)
    monkeypatch.setattr(composition.new_hydra, "__defaults__", (conf,))
    fresh = translation.Translation.of("train")
    assert translation.Translation.of("train") == fresh
    (tmp_path / "train.json").write_text("{")
    assert translation.Translation.of("train") == fresh
    (conf / "logger/wandb.yaml").write_text("mode: offline")
    assert translation.Translation.of("train").defaults["logger"] == {"mode": "offline"}


def test_scoring_imports_no_slow_library_that_it_may_not_need():
    slow = {"scipy.signal", "scipy.special", "matplotlib", "pytorch_lightning", "sklearn"}
    used = "cidet.cli.score, cidet.cli.simulate, cidet.models.air, cidet.models.aasist"
    code = f"import sys, {used}; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"
