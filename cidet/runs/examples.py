"""The fakes that a run keeps as audio, in its folder examples/."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cidet.errors import InputError
from cidet.io.files import read_versioned, write_text
from cidet.runs.folder import RunFolder

FORMAT_VERSION = 1

_ODC_BY = "ODC-By 1.0 (opendatacommons.org/licenses/by/1-0)"
# The corpora whose licence lets clips be passed on, with the credit that it asks for. Those of
# ASVspoof 2021 DF and In-the-Wild do not say so.
CREDITS = {
    "demo": "cidet's demo corpus, CC BY-SA 3.0 (creativecommons.org/licenses/by-sa/3.0), made from "
    "the Asterisk Core Sounds by Allison Smith, June Wallack, Carlo Flora and Maxim Topal, and "
    "from eSpeak NG and Piper voices",
    "asvspoof2019": f"ASVspoof 2019 LA, by the ASVspoof consortium, {_ODC_BY}",
    "asvspoof2021_la": f"ASVspoof 2021 LA, by the ASVspoof consortium, {_ODC_BY}",
    "asvspoof5": f"ASVspoof 5, by the ASVspoof consortium, {_ODC_BY} and CC BY 4.0",
}
# Examples count only beside the result that they were chosen from.
_OF_THE_RESULT = ("weights_digest", "threshold", "eer")


@dataclass(frozen=True)
class Example:
    utterance: str
    attack: str
    method: str
    is_cut: bool  # only the clip's start is stored


class ExampleFolder:
    def __init__(self, run: RunFolder) -> None:
        self.path = run.path / "examples"
        self.index = self.path / "examples.json"  # written last

    def files(self, number: int) -> tuple[Path, Path]:
        """Before the chain, and after it. No name of a user's clip becomes a path."""
        return self.path / f"{number}-before.flac", self.path / f"{number}-after.flac"

    def write(self, examples: Sequence[Example], metrics: Mapping[str, Any], is_own: bool) -> None:
        content: dict[str, Any] = {"format_version": FORMAT_VERSION, "has_own_audio": is_own}
        content |= {key: metrics.get(key) for key in _OF_THE_RESULT}
        listed = {"examples": list(map(asdict, examples))}
        write_text(self.index, json.dumps(content | listed, indent=2) + "\n")

    def read(self, metrics: Mapping[str, Any]) -> tuple[list[Example], bool]:
        """Those of the result with these metrics, and whether they hold the user's own audio."""
        if not self.index.exists():
            return [], False
        content = read_versioned(self.index, FORMAT_VERSION)
        try:
            if any(content[key] != metrics.get(key) for key in _OF_THE_RESULT):
                return [], False
            return [Example(**each) for each in content["examples"]], content["has_own_audio"]
        except (KeyError, TypeError) as error:
            raise InputError(f"{self.index} is damaged, or was not written by cidet.") from error
