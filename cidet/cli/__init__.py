"""The `cidet` command. Nothing heavy is imported until a job starts."""

import sys

from cidet import __version__

COMMANDS = {
    "train": "train a detector behind a simulator, then score the eval split",
    "evaluate": "score a checkpoint or published weights, or measure a score file",
    "explain": "show which times and frequencies a detector relies on",
    "score": "give your own recordings a score and a verdict",
    "simulate": "write what an implant user would hear of your own recordings",
    "report": "turn a folder of runs into report.html, tables and figures",
    "dashboard": "add a ready-made workspace to your W&B project",
    "data": "download a corpus, or check that all its clips decode",
    "study create": "draw a listening study's clips from a corpus",
    "study serve": "run the survey for its participants",
    "study export": "write the survey's answers as a trial table",
    "study analyse": "turn a trial table into a page of tables and figures",
    "study fit": "fit the signal-detection model to a trial table",
    "study simulate": "let virtual listeners, each with an implant fitting, answer",
    "study power": "work out how many listeners a study needs",
}


def main() -> None:
    command, *arguments = sys.argv[1:] or ["--help"]
    if command == "study":
        verb, *arguments = arguments or ["--help"]
        command = verb if verb.startswith("-") else f"study {verb}"
    if command in COMMANDS:
        run_command(command, arguments)
    elif command == "--version":
        print(__version__)
    elif command in ("-h", "--help"):
        print(_usage())
    else:
        sys.exit(f"Error: there is no command {command!r}.\n\n{_usage()}")


def run_command(command: str, arguments: list[str] | None = None) -> None:
    from cidet.cli.hydra_entry import launch

    arguments = sys.argv[1:] if arguments is None else arguments
    if command == "data":  # its verb is a setting like any other
        arguments = [f"action={each}" if each.isalpha() else each for each in arguments]
    launch(command, arguments)


def _usage() -> str:
    lines = [f"  {name:15} {purpose}" for name, purpose in COMMANDS.items()]
    return "\n".join(
        [
            "Usage: cidet COMMAND [key=value ...] [-m]\n",
            *lines,
            "\nFor example: cidet train detector=aasist simulator=gmt",
            "See a command's settings with: cidet COMMAND --help",
        ]
    )
