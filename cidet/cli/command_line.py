"""The command line as people type it, split into flags and key=value words."""

import argparse
import re
from dataclasses import dataclass

from cidet.errors import InputError

_NEED_MULTIRUN = ("hydra/launcher=", "experiment=", "report=true")  # ignored without it


@dataclass(frozen=True)
class CommandLine:
    words: list[str]  # all that is not one of the flags below
    wants_help: bool
    is_multirun: bool
    config_folders: list[str]
    query: list[str]  # Hydra's flags that print something and run nothing

    @classmethod
    def parse(cls, arguments: list[str]) -> "CommandLine":
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        parser.add_argument("-h", "--help", action="store_true")
        parser.add_argument("-m", "--multirun", action="store_true")
        parser.add_argument("-cd", "--config-dir", action="append", default=[])
        parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"])
        parser.add_argument("-p", "--package")
        parser.add_argument("-i", "--info", nargs="?", const="all")
        parser.add_argument("--resolve", action="store_true")
        try:
            # -max_epochs would be read as -m.
            flags, words = parser.parse_known_args(
                [re.sub(r"^-(?=\w{3}|c[np]$)", "--", argument) for argument in arguments]
            )
        except argparse.ArgumentError as error:
            raise InputError(f"{error.argument_name}: {error.message}.") from None
        given = {name: vars(flags)[name] for name in ("cfg", "package", "info")}
        query = [f"--{name}={value}" for name, value in given.items() if value]
        query += ["--resolve"] * flags.resolve
        if query and bool(flags.cfg) == bool(flags.info):
            raise InputError("To print the settings, write --cfg job.")
        needs_multirun = any(word.lstrip("+").lower().startswith(_NEED_MULTIRUN) for word in words)
        is_multirun = (flags.multirun or needs_multirun) and not query
        return cls(words, flags.help, is_multirun, flags.config_dir, query)
