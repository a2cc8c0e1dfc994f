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
from cidet.cli.command_line import overrides_of, parse
from cidet.errors import InputError
from cidet.runtime.composition import composed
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
        (
            "train",
            [
                "augment",
                "callbacks",
                "channel",
                "dataset",
                "detector",
                "experiment",
                "logger",
                "optimizer",
                "preprocessor",
                "scheduler",
                "simulator",
            ],
        ),
        ("score", ["channel", "dataset", "detector", "preprocessor", "simulator"]),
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
        ("trian", "Did you mean train?"),
        ("eval", "Did you mean evaluate?"),
        ("study analyze", "Did you mean study analyse?"),
        ("study simulat", "Did you mean study simulate?"),
        ("detector=air", "It comes first"),
    ],
)
def test_a_mistyped_command_names_the_likely_one(monkeypatch, typed, meant):
    monkeypatch.setattr(sys, "argv", ["cidet", *typed.split()])
    with pytest.raises(SystemExit, match=meant):
        main()


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ("train --detector air", "Cannot read --detector"),
        ("train -max-epochs=3", "without dashes"),
        ("train aasist", "settings are written key=value"),
        ("train seed = 3", "without dashes or spaces"),
        ("train detector=assist", "Did you mean aasist?"),
        ("train simulator=gmt,mcv -m", "Did you mean mvc?"),
        ("train ++sed=1", "Did you mean seed?"),
        ("train trainer.epochs=3", "Did you mean trainer.max_epochs?"),
        ("train +trainer.limit_train_batch=1", "Did you mean limit_train_batches?"),
        ("train simulator=gmt simulator.sprad=2", "Did you mean simulator.spread?"),
        ("train simulator.spread=2", "There is no setting simulator.spread here"),
        ("train test_datasets=asvspoof5", "test_datasets.asvspoof5=VALUE"),
        ("train +sample.test=1", "no setting sample.test"),
        ("train +dataset.phase=1", "phase"),
        ("train output_dir=", "has no value"),
        ("train --config-name mine", "mine"),
        ("evaluate checkpoint=foo.ckpt", "foo.ckpt is not a file"),
        ("train --config-dir absent", "absent is not a folder"),
        ("score overwrite=no", "true or false"),
        ("report dataset=demo", "no setting dataset here"),
        ("report somewhere", "key=value"),
        ("data chek dataset=demo", "Did you mean check?"),
    ],
)
def test_a_mistyped_setting_names_the_likely_one(cidet, tmp_path, arguments, fix):
    outcome = cidet(*arguments.split())
    outcome.refused(fix)
    assert outcome.err.count("\n") < 5 and not list(tmp_path.iterdir())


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
    lines = overrides_of(["completion_code=5e12", "title=Real, or not"], [], False)
    config = composed("study_create", lines)
    assert (config["completion_code"], config["title"]) == ("5e12", "Real, or not")


@settings(max_examples=10)
@given(st.text("ab 0,.()='\"\\é语{}]-", min_size=1).filter(lambda path: path[0] not in "'\""))
def test_a_path_reaches_the_job_as_typed(path):
    assert composed("report", overrides_of([f"runs={path}"], [], False))["runs"] == path


@given(st.lists(st.from_regex(r"[-+~]{0,2}(runs|swept|[a.@/]*)=?[][{},:'a1 ]*", fullmatch=True)))
def test_any_words_give_overrides_or_a_message(words):
    try:
        assert len(overrides_of(parse(words).overrides, [], True)) == len(words)
    except InputError as error:
        assert len(str(error)) < 600
