"""Help, and what a mistyped command says."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from cidet.cli import COMMANDS, main
from cidet.cli.composition import composed
from cidet.cli.overrides import Overrides
from cidet.errors import InputError
from tests.cli.support import ROOT

EVERY_HELP = """
import contextlib, io, json, sys
from cidet.cli import COMMANDS, run_command
pages = {}
for command in COMMANDS:
    with contextlib.redirect_stdout(io.StringIO()) as page:
        run_command(command, ["--help"])
    pages[command] = page.getvalue()
print(json.dumps([pages, sorted({"torch", "pandas", "numpy", "wandb"} & set(sys.modules))]))
"""


@pytest.fixture(scope="module")
def helps():
    output = subprocess.check_output([sys.executable, "-c", EVERY_HELP], cwd=ROOT)
    return json.loads(output)


def test_help_loads_no_heavy_library(helps):
    assert helps[1] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_help_says_what_a_command_does_and_gives_an_example(helps, command):
    page = helps[0][command]
    assert re.match(r"[A-Z]\w+,? \w+", page) and f"\n  cidet {command}" in page
    assert "hydra." not in page.partition("Change a setting")[2]


@pytest.mark.parametrize(
    ("command", "groups"),
    [
        ("train", ["augment", "dataset", "detector", "experiment", "logger", "simulator"]),
        ("score", ["dataset", "detector", "simulator"]),
        ("data", ["dataset"]),
        ("report", []),
    ],
)
def test_help_lists_only_the_groups_that_apply(helps, command, groups):
    section = helps[0][command].partition("group=option")[2].partition("\n\n")[0]
    assert re.findall(r"^  (\S+)", section, re.M) == groups


def test_help_explains_the_settings_of_the_chosen_option(cidet):
    page = cidet("train", "simulator=gmt", "--help").succeeded().out
    assert re.search(r"simulator\.spread=1 +as a multiple", page)
    assert "simulator.level_dbfs" not in page


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("trian", "cidet train"),
        ("eval", "cidet evaluate"),
        ("fit", "cidet study fit"),
        ("study analyze", "cidet study analyse"),
        ("study simulat", "cidet study simulate"),
        ("download", "cidet data download"),
        ("detector=air", "The command comes first"),
    ],
)
def test_a_mistyped_command_names_the_likely_one(monkeypatch, typed, meant):
    monkeypatch.setattr(sys, "argv", ["cidet", *typed.split()])
    with pytest.raises(SystemExit, match=meant):
        main()


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ("train --detector air", "Did you mean detector=air?"),
        ("train -max-epochs=3", "Did you mean trainer.max_epochs=3?"),
        ("train --trim-silence", "Did you mean trim_silence=true?"),
        ("train --multi", "Did you mean --multirun?"),
        ("train aasist", "Did you mean detector=aasist?"),
        ("train seed = 3", "Did you mean seed=3?"),
        ("train detector=assist", "Did you mean detector=aasist?"),
        ("train detector=gmt", "Did you mean simulator=gmt?"),
        ("train simulator=gmt,mcv -m", "Did you mean simulator=mvc?"),
        ("train simulator=[gmt,mvc]", "Did you mean simulator=gmt,mvc -m?"),
        ("train logger=false", "write logger=none"),
        ("train dataset=/data/LA", "dataset.root=/data/LA"),
        ("train model=air", "Did you mean detector=air?"),
        ("train lr=0.1", "Did you mean trainer.learning_rate=0.1?"),
        ("train ++sed=1", "Did you mean seed=1?"),
        ("train simulator=gmt simulator.sprad=2", "Did you mean simulator.spread=2?"),
        ("train simulator.spread=2", "goes with simulator=gmt"),
        ("train hydra/launcher=slurm partition=a", "Did you mean hydra.launcher.partition=a?"),
        ("train test_datasets=asvspoof5", "test_datasets.asvspoof5=VALUE"),
        ("train output_dir=", "has no value"),
        ("train --config-name mine", "experiment=NAME"),
        ("train --config-dir absent", "absent is not a folder"),
        ("score overwrite=no", "True, False"),
        ("report dataset=demo", "takes no dataset"),
        ("report somewhere", "cidet report runs=DIR"),
        ("data chek dataset=demo", "Did you mean check?"),
    ],
)
def test_a_mistyped_setting_names_the_likely_one(cidet, tmp_path, arguments, fix):
    outcome = cidet(*arguments.split())
    outcome.refused(fix)
    assert outcome.err.count("\n") < 5 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        ("checkpoint", "run", "run/best.ckpt"),
        ("checkpoint", "rnu/best.pt", "run/best.ckpt"),
        ("scores", "run", "run/scores.csv"),
    ],
)
def test_a_mistyped_path_names_the_likely_one(cidet, tmp_path, key, typed, meant):
    (tmp_path / "run").mkdir()
    (tmp_path / meant).touch()
    cidet("evaluate", f"{key}={typed}").refused(f"Did you mean {key}={tmp_path / meant}?")


def test_a_file_is_no_output_folder(cidet, tmp_path):
    (tmp_path / "notes").write_text("mine")
    cidet("train", "output_dir=notes").refused("notes is a file")


def test_a_failure_under_multirun_is_one_line_too(cidet):
    outcome = cidet("train", "dataset=asvspoof2019", "-m")
    outcome.refused("needs dataset.root")
    assert outcome.err.count("\n") == 1


def test_a_swept_group_takes_settings_that_its_default_lacks(cidet, tmp_path):
    arguments = "simulator=gmt,vocoder", "simulator.carrier=noise", "dataset=asvspoof2019", "-m"
    assert "0 of 2 jobs" in cidet("train", *arguments).out  # both start, and lack a corpus
    jobs = json.loads((tmp_path / "outputs/sweep.json").read_text())["jobs"]
    assert [job["simulator"] for job in jobs] == ["gmt+carrier_noise", "vocoder"]


def test_hydras_plus_and_plain_text_are_taken_as_meant(cidet):
    arguments = "+experiment=fitting", "logger=wandb", "logger.project=Étude (2)", "--cfg", "job"
    config = yaml.safe_load(cidet("train", *arguments).succeeded().out)
    assert (config["simulator"]["name"], config["logger"]["project"]) == ("vocoder", "Étude (2)")


def test_ids_and_titles_stay_text():
    lines = Overrides("study_create", ["completion_code=5e12", "title=Real, or not"], False).lines
    config = composed("study_create", lines)
    assert (config["completion_code"], config["title"]) == ("5e12", "Real, or not")


@settings(max_examples=10)
@given(st.text("ab 0,.()='\"\\é语{}]-", min_size=1).filter(lambda path: path[0] not in "'\""))
def test_a_path_reaches_the_job_as_typed(path):
    assert composed("report", Overrides("report", [f"runs={path}"], False).lines)["runs"] == path


@given(st.lists(st.from_regex(r"[-+~]{0,2}(runs|swept|[a.@/]*)=?[][{},:'a1 ]*", fullmatch=True)))
def test_any_words_give_overrides_or_a_message(words):
    try:
        assert len(Overrides("report", words, True).lines) == len(words)
    except InputError as error:
        assert len(str(error)) < 600
