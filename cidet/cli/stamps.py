"""Telling that files are unchanged, without reading them."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cidet.files import write_text

_FORMAT_VERSION = 1


def file_stamp(path: Path | str) -> str | None:
    """The time of the last change counts too, as unpacking and `cp -p` set the other one."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@dataclass(frozen=True)
class Receipt:
    """Says that `request` was met. One that is stale or unreadable only costs a closer look."""

    path: Path
    request: dict[str, Any]

    def write(self, files: Iterable[Path]) -> None:
        """`files` are those that the work read and wrote."""
        write_text(self.path, self._text(str(file.resolve()) for file in files))

    def still_holds(self) -> bool:
        try:
            text = self.path.read_text(encoding="utf-8")
            return text == self._text(json.loads(text)["files"])
        except (OSError, ValueError, KeyError, TypeError):
            return False

    def _text(self, files: Iterable[str]) -> str:
        content = {"format_version": _FORMAT_VERSION, "request": self.request}
        content["files"] = {file: file_stamp(file) for file in files}
        return json.dumps(content, indent=2) + "\n"
