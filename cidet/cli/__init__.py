"""The `cidet` command. Nothing heavy is imported until a job starts."""

import atexit
import gc
import os
import sys

from cidet import __version__
from cidet.errors import closest, did_you_mean
from cidet.runtime.imports import start_helper, without_collecting

COMMANDS = {
    "train": "train a detector behind a simulator, then score the eval split",
    "evaluate": "score a checkpoint or published weights, or measure a score file",
    "explain": "show which times and frequencies a detector relies on",
    "score": "give your own recordings a score and a verdict",
    "simulate": "write what an implant user would hear of your own recordings",
    "hearing": "give a simulator the clinic's tests, beside real users' results",
    "report": "turn a folder of runs into report.html, tables and figures",
    "dashboard": "add a ready-made workspace to your W&B project",
    "data": "download a corpus, or check that all its clips decode",
    "doctor": "say what this machine will use, and check every kernel",
    "study create": "draw a listening study's clips from a corpus",
    "study serve": "run the survey for its participants",
    "study export": "write the survey's answers as a trial table",
    "study payments": "list the survey's Prolific ids to pay, apart from the answers",
    "study erase": "erase a participant from a survey on request",
    "study analyse": "turn a trial table into a page of tables and figures",
    "study fit": "fit the signal-detection model to a trial table",
    "study simulate": "let virtual listeners, each with an implant fitting, answer",
    "study power": "work out how many listeners a study needs",
}
_RESUMING = ("train", "explain")
_DATA_VERBS = ("download", "check")
_FOR_THE_DET_PLOT = "matplotlib.figure", "matplotlib.backends.backend_agg", "cidet.scoring.det_plot"


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:], "--help"]
    command, *arguments = arguments or ["--help"]
    if command == "study":
        verb, *arguments = arguments or ["--help"]
        command = f"study {verb}"
    if command in COMMANDS:
        _prepare_process(command, arguments)
        run_command(command, arguments)
    elif command in ("-sc", "--shell-completion"):
        _complete([command, *arguments])
    elif command in ("--version", "-V", "version"):
        print(__version__)
    elif command in ("-h", "--help"):
        print(_usage("", "train detector=aasist simulator=gmt"))
    elif command in ("study -h", "study --help"):
        print(_usage("study ", "study fit responses=FILE output_dir=OUT"))
    else:
        hint = " It comes first." if "=" in command else did_you_mean(command, COMMANDS)
        sys.exit(f"Error: there is no command {command!r}.{hint}\nSee: cidet --help")


def run_command(command: str, arguments: list[str] | None = None) -> None:
    """Without `arguments`, the command is this whole process, and takes the command line's."""
    if arguments is None:
        _prepare_process(command, arguments := sys.argv[1:])
    try:
        with without_collecting():
            from cidet.cli.entry import launch

        launch(command, with_verb_as_setting(command, arguments))
    except KeyboardInterrupt as interrupt:
        advice = ["The same command carries on from what was last saved."] * (command in _RESUMING)
        print("\nInterrupted.", *getattr(interrupt, "__notes__", advice), file=sys.stderr)
        sys.exit(130)


def _prepare_process(command: str, arguments: list[str]) -> None:
    atexit.register(gc.freeze)  # The collector would scan every library once more.
    if command not in ("train", "explain"):  # where a cycle may hold large activations
        gc.set_threshold(50_000)
    if command == "evaluate" and any(each.startswith("scores=") for each in arguments):
        from cidet.runtime.caches import give_matplotlib_a_folder

        give_matplotlib_a_folder()
        start_helper(_FOR_THE_DET_PLOT)


def with_verb_as_setting(command: str, arguments: list[str]) -> list[str]:
    return [
        f"action={each}"
        if command == "data" and each.isalpha() and closest(each, _DATA_VERBS)
        else each
        for each in arguments
    ]


def _complete(arguments: list[str]) -> None:
    """Tab completion. Hydra's shell script passes no command, so it is read from the typed line."""
    typed = os.environ.get("COMP_LINE", "").partition(" ")[2].lstrip()
    command = next((name for name in COMMANDS if typed.startswith(f"{name} ")), None)
    if not arguments[-1].startswith("query="):
        run_command("train", arguments)
    elif command is None:
        words = (name.split()[typed.count(" ")] for name in COMMANDS if name.startswith(typed))
        print(*dict.fromkeys(words))
    else:
        os.environ["COMP_LINE"] = f"cidet{typed.removeprefix(command)}"
        run_command(command, arguments)


def _usage(prefix: str, example: str) -> str:
    lines = [f"  {name:15} {use}" for name, use in COMMANDS.items() if name.startswith(prefix)]
    return "\n".join(
        [
            "Usage: cidet COMMAND [key=value ...] [-m]\n",
            *lines,
            f"\nFor example: cidet {example}",
            "See a command's settings with: cidet COMMAND --help",
        ]
    )
