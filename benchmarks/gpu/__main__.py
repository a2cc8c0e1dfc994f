"""Check and time cidet on one GPU within ten minutes, and print the tables in Markdown.

Checks run in order of importance, each in its own process. One that fails or runs out of time says
so in its row. --device cpu tries the script itself at a tiny size, and its figures mean nothing.
"""

import argparse
import inspect
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.gpu import sections
from benchmarks.harness import Bench, add_originals
from benchmarks.table import print_table

_BUDGET_S = 570  # leaves time to start and to print


def main() -> None:
    deadline_s = time.monotonic() + _BUDGET_S
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", nargs="+", choices=sections.ALL, default=list(sections.ALL))
    add_originals(parser, "aasist", "air")
    given = parser.parse_args()

    is_trial = given.device == "cpu"
    if is_trial:
        print("**A trial of the script on the CPU: its figures and verdicts mean nothing.**")
    elif torch.cuda.is_available():
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}.")
    else:
        sys.exit("PyTorch finds no GPU. To try the script without one, add --device cpu.")
    with tempfile.TemporaryDirectory(prefix="cidet-benchmarks-") as scratch:
        checkouts = {"aasist": given.aasist, "air": given.air}
        bench = Bench(checkouts, Path(scratch), is_trial, deadline_s)
        failed = [name for name in given.only if not _print_section(name, bench, given.device)]
    if failed:
        sys.exit(f"Some measurements failed in: {', '.join(failed)}.")


def _print_section(name: str, bench: Bench, device: str) -> bool:
    rows = sections.ALL[name]
    return print_table(name.capitalize(), inspect.getdoc(rows) or "", rows(bench, device))


if __name__ == "__main__":
    main()
