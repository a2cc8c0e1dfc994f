"""Write docs/api.md from the docstrings of cidet's public names: python -m scripts.api_reference"""

import inspect
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import cidet

PAGE = Path(__file__).parents[1] / "docs" / "api.md"

_HEAD = """# Python reference

These names give the same numbers as the commands. The [tutorial](tutorial.md) shows them at work. A
script that uses several devices must guard its work with `if __name__ == "__main__":`.

<!-- Written from the docstrings by: python -m scripts.api_reference -->
"""
# Each public name, with the members that users need.
_SHOWN = {
    "train": [],
    "evaluate": [],
    "load": [],
    "load_preprocessor": [],
    "Chain": ["forward", "label"],
    "Pipeline": ["forward", "score", "under"],
    "Run": ["metrics", "scores", "per_attack", "history", "settings", "best_checkpoint"],
    "InputError": [],
}


def page() -> str:
    return "\n".join([_HEAD, *_sections()])


def _sections() -> Iterator[str]:
    for name, members in _SHOWN.items():
        public = getattr(cidet, name)
        yield f"## `cidet.{name}{_arguments(public)}`\n\n{inspect.getdoc(public)}\n"
        for member in members:
            own = vars(public)[member]
            yield f"**`.{member}{_arguments(own)}`**: {inspect.getdoc(own)}\n"


def _arguments(public: Any) -> str:
    if isinstance(public, property | cached_property) or public is cidet.InputError:
        return ""
    function = vars(public)["__init__"] if isinstance(public, type) else public
    given = inspect.signature(function).parameters
    hidden = ("self", "provenance", "was_finished")
    shown = [
        each.replace(annotation=each.empty) for key, each in given.items() if key not in hidden
    ]
    return str(inspect.Signature(shown))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
