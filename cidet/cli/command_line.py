"""The command line as people type it, turned into Hydra's flags and overrides."""

import argparse
import os
import re
from collections.abc import Collection
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from cidet.cli.output_folders import HYDRA_FOLDERS
from cidet.errors import InputError
from cidet.runtime.config_folder import option_files
from cidet.settings import is_path_setting

_NEED_MULTIRUN = ("hydra/launcher=", "hydra/sweeper=", "experiment=", "report=true")
_OVERRIDE = re.compile(r"~\w.*|\+{0,2}\w[\w./@]*=.*", re.DOTALL)
# Taken as typed: Hydra would read the id 5e12 as a number, and a comma as a sweep.
_TEXT = ("title", "participant", "completion_code", "screened_out_code")


def hydra_flags() -> argparse.ArgumentParser:
    """Hydra's own, but that --config-dir can be repeated and flags can stand anywhere."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for *names, text in [
        ("-h", "--help", "list the command's settings"),
        ("--hydra-help", "show Hydra's help"),
        ("-r", "--run", "run one job"),
        ("-m", "--multirun", "run one job for each combination of key=a,b"),
        ("--resolve", "with --cfg, resolve interpolations"),
        ("-sc", "--shell-completion", "set up tab completion, with install=bash"),
    ]:
        parser.add_argument(*names, action="store_true", help=text)
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"], help="print the settings")
    parser.add_argument("-p", "--package", help="with --cfg, print only this part")
    parser.add_argument("-i", "--info", nargs="?", const="all", help="print Hydra's information")
    parser.add_argument("-cd", "--config-dir", action="append", default=[], help="add a folder")
    parser.add_argument("-cp", "--config-path", help="look in this folder first")
    parser.add_argument("-cn", "--config-name", help="start from this config file")
    parser.add_argument("overrides", nargs="*", help="key=value, +key=value or ~key")
    return parser


def parse(arguments: list[str]) -> argparse.Namespace:
    try:
        # -max_epochs would be read as -m.
        spelt = [re.sub(r"^-(?=\w{3})", "--", argument) for argument in arguments]
        line, others = hydra_flags().parse_known_args(spelt)
    except argparse.ArgumentError as error:
        raise InputError(f"{error.argument_name}: {error.message}.") from None
    line.overrides += others
    for word in (word for word in [*others, *line.overrides] if not _OVERRIDE.fullmatch(word)):
        raise InputError(
            f"Cannot read {word}: settings are written key=value, without dashes or spaces."
        )
    if (line.resolve or line.package) and not line.cfg:
        raise InputError("To print the settings, write --cfg job.")
    line.multirun |= any(w.lstrip("+").lower().startswith(_NEED_MULTIRUN) for w in line.overrides)
    return line


def overrides_of(words: list[str], groups: Collection[str], is_multirun: bool) -> list[str]:
    """Paths and text are quoted, and a + that Hydra would miss or mind is put right."""
    parsed = [_parse(word, is_multirun) for word in words]
    swept = [each.key_or_group for each in parsed if each.is_sweep_override()]
    if swept and not is_multirun:
        raise InputError(
            f"{swept[0]} has several values, which makes a multirun. For a job with each, add -m. "
            f"For a list write {swept[0]}=[a,b], and for text with a comma {swept[0]}=\"'a,b'\"."
        )
    # Hydra looks for these groups' settings in their default options, which are not the ones used.
    unknown = [group for group in groups if group in swept]
    if "experiment" in groups and any(word.startswith("checkpoint=") for word in words):
        unknown += ["detector", "dataset", "channel", "preprocessor", "simulator"]
    lines: list[str] = []
    for each in parsed:
        line, key = str(each.input_line), each.key_or_group
        if key == "logger" and isinstance(names := each.value(), list):  # Hydra would merge them.
            if "wandb" in names:
                raise InputError("logger=wandb cannot be in a list. Lightning's WandbLogger can.")
            lines = [earlier for earlier in lines if not earlier.startswith("logger=")]
            lines += ["~logger", *(f"+logger@logger.{name}={name}" for name in names)]
            continue
        is_added = line.startswith("+") or (line[0] != "~" and key.partition(".")[0] in unknown)
        if key in groups and not each.package:
            if not (each.is_delete() or each.is_sweep_override()) and not isinstance(
                each.value(), str | list
            ):
                raise InputError(f"{key} takes the name of an option, such as {key}=none.")
            line = line.lstrip("+")
        elif is_added and not option_files(key):  # A group of the user's own keeps its single +.
            line = f"++{line.lstrip('+')}"
        lines.append(line)
    return lines


def _parse(word: str, is_multirun: bool) -> Any:
    key, equals, value = word.partition("=")
    if equals and not value:  # often an unset shell variable; as a path it would mean this folder
        raise InputError(f"{key} has no value. Write {key}=VALUE, with no space after the =.")
    name = key.lstrip("+")
    if name == "channel":  # Hydra would merge a list's options into one.
        value = re.sub(r"\[(.*?)\]", lambda row: "+".join(re.findall(r"\w+", row[1])), value)
    is_path = is_path_setting(name) or name.startswith("test_datasets.") or name in HYDRA_FOLDERS
    if (is_path or name in _TEXT) and not re.match(r"null$|['\"]|.*\$\{", value):
        value = _quoted_paths(value, name, is_multirun) if is_path else _quoted(value)
    for spelling in (value, _quoted(value)):  # such as a title with brackets in it
        try:
            return OverridesParser.create().parse_overrides([key + equals + spelling])[0]
        except HydraException:
            if value.startswith(tuple("[{'\"")):
                break
    raise InputError(
        f"Cannot read {word}. Write a list as key=[a,b] and a mapping as "
        "key='{a:1,b:2}', with no spaces."
    )


def _quoted_paths(value: str, key: str, is_multirun: bool) -> str:
    """Hydra's grammar rejects many characters that paths may hold, and reads 007 as a number."""
    if key in ("output_dir", *HYDRA_FOLDERS) or os.path.exists(value):  # noqa: PTH110 (a long list is no error here)
        return _quoted(value)
    if value[0] + value[-1] == "[]" and "." not in key:
        return f"[{','.join(_quoted(path.strip()) for path in value[1:-1].split(',') if path)}]"
    return ",".join(map(_quoted, value.split(",") if is_multirun else [value]))


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
