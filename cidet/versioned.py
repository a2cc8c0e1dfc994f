"""Stored files that name their format, so that one from a newer cidet is refused clearly."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from cidet.errors import InputError


def read_versioned(
    path: Path, newest: int, parse: Callable[[str], Any] = json.loads
) -> dict[str, Any]:
    try:
        content = parse(path.read_text(encoding="utf-8"))
        version = int(content["format_version"])
    except (ValueError, TypeError, KeyError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"{path} is damaged, or was not written by cidet.") from error
    check_version(path, version, newest)
    return content


def check_version(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(f"{path} has format {version}, from a newer cidet. Upgrade cidet.")
