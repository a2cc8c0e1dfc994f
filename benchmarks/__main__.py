"""Time cidet beside its peers on the CPU, and print the tables in Markdown as rows finish.

A row whose original is not given says so. For a GPU, see python -m benchmarks.gpu.
"""

import argparse
import importlib
import inspect
import os
import platform
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import ORIGINALS, Bench, add_originals
from benchmarks.table import print_table

# Each is a module with `rows(bench)`, and a docstring that gives the method.
SECTIONS = {
    "simulators": "Simulators",
    "serial_steps": "Serial steps on a GPU",
    "channels": "Channels",
    "preprocessor": "The pre-processor",
    "detectors": "Detectors",
    "vtr": "The vocal-tract fit",
    "metrics": "Metrics",
    "saliency": "Saliency",
    "listeners": "The listener model",
    "commands": "Whole commands",
    "growth": "Growth",
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to try the benchmark")
    add_originals(parser, *ORIGINALS)
    parser.add_argument(
        "--rscript",
        type=Path,
        default=shutil.which("Rscript"),
        metavar="PATH",
        help="R's Rscript, with lme4; by default the one on PATH",
    )
    given = parser.parse_args()

    print(
        f"{os.cpu_count()} cores, OMP_NUM_THREADS {os.environ.get('OMP_NUM_THREADS', 'not set')}, "
        f"Python {platform.python_version()}, torch {version('torch')}."
    )
    if given.quick:
        print("**A quick run: its figures and verdicts mean nothing.**")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory(prefix="cidet-benchmarks-") as scratch:
        paths = {name: getattr(given, name) for name in [*ORIGINALS, "rscript"]}
        bench = Bench(paths, Path(scratch), given.quick)
        failed = [name for name in given.only if not _print_section(name, bench)]
    if failed:
        sys.exit(f"Some measurements failed in: {', '.join(failed)}.")


def _print_section(name: str, bench: Bench) -> bool:
    section = importlib.import_module(f"benchmarks.{name}")
    return print_table(SECTIONS[name], inspect.getdoc(section) or "", section.rows(bench))


if __name__ == "__main__":
    main()
