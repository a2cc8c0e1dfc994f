"""Every command in the docs and in `--help` is valid, and those that are cheap really run."""

import json
import re
import shlex
import shutil
from functools import cache

import pytest
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from cidet.cli import COMMANDS, with_verb_as_setting
from cidet.cli.command_line import overrides_of, parse
from cidet.cli.translation import Translation
from cidet.errors import InputError
from cidet.models import build_detector
from cidet.runtime.composition import composed, config_option, plain
from cidet.runtime.config_folder import using_folders
from cidet.training.recipe import Hardware, Recipe
from cidet.transforms import build_simulator
from cidet.transforms.build import with_map_read
from tests.cli.support import ROOT
from tests.study.analysis.support import clip_pool, people

START = r"(?:cidet|python -m cidet|python (?=\w+\.py))"
TINY_AASIST = "detector.channels=[4,4] detector.crop_s=0.1 trainer.batch_size=8"
BRIEF = "clips=1 steps=2 max_steps=2 deletion=false randomised_clips=0 through_implant=false"
# What makes each command quick, and a file that it must write.
RUNS = {
    "train": (f"{TINY_AASIST} trainer.max_epochs=1", "metrics.json"),
    "evaluate": ("", "metrics.json"),
    "explain": (f"{BRIEF} attacks=[bonafide] logger=none", "clips.csv"),
    "score": ("", "scores.csv"),
    "simulate": ("", "*.wav"),
    "report": ("", "report.html"),
    "study create": ("trials_per_person=4", "pool.csv"),
    "study export": ("", "trials.csv"),
    "study payments": ("", "*.csv"),
    "study analyse": ("", "analysis.html"),
    "study fit": ("", "fit.json"),
    "study simulate": ("listeners=4 trials_per_listener=4 dev_clips=4", "trials.csv"),
    "study power": ("n_trials=20 n_hearing=equal simulations=0", "*.csv"),
}
# These need a network, a cluster, other files or minutes. Tests of their own cover them.
ONLY_VALIDATED = re.compile(
    r"--|experiment=|launcher|sweeper|devices=|weights=|compare=|scores=|_sheet_file|fit_file|asvspoof2021"
    r"|asvspoof5|in_the_wild|custom|^(train|explain) .*,|^train(?!.* detector=aasist )"
    r"|^evaluate(?!.* checkpoint=)|weights_file="
)


def commands_in(page):
    """Whole lines of code blocks, and code within sentences, as (command, arguments)."""
    parts = re.split(r"^ *```.*$", page.replace("\\\n", " "), flags=re.M)
    lines = [line for block in parts[1::2] for line in block.splitlines()]
    lines += [code for prose in parts[::2] for code in re.findall(r"`([^`]+)`", prose)]
    for line in lines:
        if found := re.match(rf"\s*(?:\$ )?(?:\w+=\S+ )*{START}\s*(?<=\s)(\S.*)", line, re.S):
            command, *arguments = shlex.split(found[1], comments=True)
            if command == "study" and arguments and not arguments[0].startswith("-"):
                command += f" {arguments.pop(0)}"
            yield command.removesuffix(".py"), tuple(arguments)


def documented():
    """Each distinct command, with where it first appears."""
    files = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    pages = {file.name: file.read_text() for file in files}
    for file in sorted((ROOT / "conf").glob("*.yaml")):
        if header := yaml.safe_load(file.read_text()).get("hydra", {}).get("help"):
            pages[file.name] = "\n".join(
                ["```", *re.findall(r"^ .*", header["header"], re.M), "```"]
            )
    found = {}
    for name, page in pages.items():
        for command in commands_in(page):
            found.setdefault(command, name)
    return found


DOCUMENTED = documented()
CHEAP = [
    (command, arguments)
    for command, arguments in DOCUMENTED
    if command in RUNS
    and DOCUMENTED[command, arguments] != "tutorial.md"  # which has a test of its own
    and DOCUMENTED[command, arguments].endswith(".md")  # the examples in --help repeat them
    and any("=" in each for each in arguments)
    and not ONLY_VALIDATED.search(" ".join([command, *arguments]))
]


def each_of(commands):
    ids = [f"{DOCUMENTED[each]}: {' '.join([each[0], *each[1]])}" for each in commands]
    return pytest.mark.parametrize(("command", "arguments"), commands, ids=ids)


translation_of = cache(Translation.of)


@cache
def build(builder, settings):
    return type(builder(json.loads(settings)))


def documented_map(folder):
    (example,) = re.findall(r"```text\n(.*?)```", (ROOT / "docs/simulators.md").read_text(), re.S)
    (folder / "map.csv").write_text(example)
    return folder / "map.csv"


def validate(command, arguments, user_folder):
    """As the command line does, and then as far as a job gets without its files."""
    if command in ("--help", "--version", "-sc", "study", "COMMAND"):
        return
    assert command in COMMANDS
    line = parse(with_verb_as_setting(command, list(arguments)))
    if not line.overrides or line.shell_completion:
        return
    name = command.replace(" ", "_")
    with using_folders(str(user_folder.with_name(each)) for each in line.config_dir):
        translation = translation_of(name)
        lines = overrides_of(line.overrides, translation.groups, line.multirun)
        last = []
        for each in OverridesParser.create().parse_overrides(lines):
            if each.is_interval_sweep():
                last.append(f"{each.get_key_element()}={each.value().end}")
            elif each.is_sweep_override():
                last.append(f"{each.get_key_element()}={[*each.sweep_string_iterator()][-1]}")
            else:
                last.append(each.input_line)
        settings = plain(composed(line.config_name or name, last))
        if "trainer" in settings:
            on_cpu = settings["trainer"] | {"accelerator": "cpu"}  # GPUs may be few
            Hardware.from_settings(on_cpu, trains=command == "train")
        if command == "train":
            Recipe.from_settings(settings["trainer"])
        simulators = [settings.get("simulator"), *settings.get("test_simulators", [])]
        # A score file's detector is only a name.
        used = [] if settings.get("scores") else [(build_detector, settings.get("detector"))]
        used += [
            (build_simulator, config_option("simulator", each) if isinstance(each, str) else each)
            for each in simulators
        ]
        for builder, given in used:
            if given and given.get("map_file"):
                given = with_map_read(given | {"map_file": documented_map(user_folder.parent)})
            if given and given["name"]:
                build(builder, json.dumps(given))


@each_of(DOCUMENTED)
def test_a_documented_command_is_valid(command, arguments, user_folder):
    validate(command, arguments, user_folder)


@pytest.mark.parametrize(
    "page",
    [
        "Run `cidet study\nfits responses=FILE`.",
        "```\npython train.py \\\n  detector=aasist_xl\n```",
        "| `cidet evaluate splits=dev` |",
        "```sh\nA=1 cidet train simulator=gmt simulator.spread=-1  # wide\n```",
        "```\ncidet train seed=1,2\n```",
    ],
)
def test_a_stale_command_would_be_noticed(page, user_folder):
    ((command, arguments),) = commands_in(page)
    with pytest.raises((InputError, HydraException, AssertionError)):
        validate(command, arguments, user_folder)


def test_every_command_is_documented_and_most_are_run():
    assert {command for command, arguments in DOCUMENTED if arguments} >= set(COMMANDS)
    assert {command for command, _ in CHEAP} == set(RUNS)


@each_of(CHEAP)
def test_a_cheap_command_runs(cidet, command, arguments, trained, corpus, tmp_path):
    shutil.copytree(trained[0], "RUN", ignore=shutil.ignore_patterns("wandb"))
    documented_map(tmp_path)
    (tmp_path / "form.md").write_text("You may leave at any time.")
    answers = people(clip_pool(20), sizes=(("CI", 5), ("HP", 5)))
    answers.filter(["listener", "group", "stimulus", "truth", "response", "attack"]).to_csv(
        "answers.csv", index=False
    )
    values = {
        "dataset.root": corpus,
        "audio": corpus / "LA/ASVspoof2019_LA_eval/flac/LA_E_000.flac",
        "runs": "RUN",
        "study": "STUDY",
        "attacks": "[A01,A05]",
        "responses": "answers.csv",
        **dict.fromkeys(["consent_file", "gdpr_file"], "form.md"),
    }
    tiny_corpus = ["dataset=asvspoof2019", f"dataset.root={corpus}"]
    if command != "study create" and any(each.startswith("study=") for each in arguments):
        forms = "consent_file=form.md", "gdpr_file=form.md", "trials_per_person=4"
        cidet("study create", "study=STUDY", *forms, *tiny_corpus).succeeded()
    filled = [
        f"{key}={values[key]}" if (key := each.partition("=")[0]) in values else each
        for each in arguments
    ]
    quick, result = RUNS[command]
    filled += [*quick.split(), *tiny_corpus * (command == "train")]
    before = set(tmp_path.rglob(result))
    cidet(command, *filled).succeeded()
    assert set(tmp_path.rglob(result)) > before
