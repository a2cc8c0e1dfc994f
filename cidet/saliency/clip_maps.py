"""Everything that is found out about one clip, and the file that holds it."""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cidet.errors import InputError
from cidet.files import atomic_path
from cidet.saliency.explanation import PASSED

ORIGINAL, HEARD, THROUGH = "original", "heard", "through"
FATE = "fate"


@dataclass(frozen=True, eq=False)
class ClipMaps:
    """Arrays are (bands, frames), and named `<view>_<kind>` or `fate`."""

    trial: dict[str, str]  # utterance, attack, family, label, target
    views: dict[str, dict[str, Any]] = field(default_factory=dict)  # plain values
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def group(self) -> str:
        return "bonafide" if self.trial["label"] == "bonafide" else self.trial["attack"]

    def has_passed(self, view: str) -> bool:
        return self.views[view]["status"] == PASSED

    def save(self, path: Path) -> None:
        about = json.dumps({"trial": self.trial, "views": self.views})
        with atomic_path(path) as scratch:
            np.savez_compressed(scratch, allow_pickle=False, about=about, **self.arrays)

    @classmethod
    def load(cls, path: Path) -> "ClipMaps":
        try:
            with np.load(path) as file:
                arrays = dict(file)
            return cls(**json.loads(str(arrays.pop("about"))), arrays=arrays)
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise InputError(f"{path} is damaged. Delete it, and run the command again.") from error
