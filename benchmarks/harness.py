"""What each section is handed: the originals, a scratch folder and ways to measure."""

import argparse
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from benchmarks.timing import Result, Step, in_fresh_process, time_call, time_command

T = TypeVar("T")

CIDET = (sys.executable, "-m", "cidet")
_TIMED_SPAN_S = 1.5
_LONGEST_MEASUREMENT_S = 180  # under a deadline


class Original(NamedTuple):
    what: str
    landmark: str  # a file that a checkout must hold


ORIGINALS = {
    "gmt": Original(
        "jabeim/AB-Generic-Python-Toolbox, which needs h5py and nnresample",
        "GpyT/Demo/proceduralDemo.py",
    ),
    "phast": Original(
        "a folder from pip install --target FOLDER phastc==1.1.7", "phast/scs/ace/__init__.py"
    ),
    "aasist": Original("clovaai/aasist", "models/AASIST.py"),
    "air": Original("yzyouzhang/AIR-ASVspoof", "resnet.py"),
    "asvspoof2019": Original(
        "the folder that holds the corpus's LA/, or a subset of it",
        "LA/ASVspoof2019_LA_cm_protocols/ASVspoof2019.LA.cm.eval.trl.txt",
    ),
    "asvspoof2021": Original(
        "asvspoof-challenge/2021, for RawNet2 and the scorer", "LA/Baseline-RawNet2/model.py"
    ),
    "asvspoof5": Original(
        "asvspoof-challenge/asvspoof5", "evaluation-package/calculate_modules.py"
    ),
    "btse": Original(
        "josebeo2016/BTS-Encoder-ASVspoof", "asvspoof2021/LA/Baseline-RawNet2-bio/model.py"
    ),
    "fastaudio": Original("magnumresearchgroup/Fastaudio", "models/custom_model.py"),
    "speechbrain": Original(
        "a folder with speechbrain 0.5.7, hyperpyyaml, ruamel.yaml and sentencepiece, from "
        "pip install --no-deps --target",
        "speechbrain/__init__.py",
    ),
}


def add_originals(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:

        def checkout(text: str, landmark: str = ORIGINALS[name].landmark) -> Path:
            if not Path(text, landmark).is_file():
                raise argparse.ArgumentTypeError(f"{text} holds no {landmark}")
            return Path(text).absolute()

        parser.add_argument(f"--{name}", type=checkout, metavar="PATH", help=ORIGINALS[name].what)


@dataclass(frozen=True)
class Bench:
    """Every measurement has a process of its own, and one that fails loses no other."""

    checkouts: Mapping[str, Path | None]
    scratch: Path  # deleted after the run
    quick: bool = False
    deadline_s: float | None = None  # on the clock of time.monotonic

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def call(
        self,
        make_step: Callable[..., Step],
        *arguments: Any,
        threads: int | None = None,
        warm_up: bool = True,
    ) -> Result:
        """Time the step that `make_step(*arguments)` returns. All of these must be picklable.

        Without a warm-up it runs exactly once, which suits slow steps that compile nothing.
        """
        least_s = self.size(_TIMED_SPAN_S, 0) if warm_up else None
        return self.measure(time_call, make_step, arguments, least_s, threads=threads)

    def original(
        self, names: str, make_step: Callable[..., Step], *arguments: Any, **options: Any
    ) -> Result:
        """`call`, with the checkouts of the space-separated `names` as the first arguments."""
        if absent := [f"--{name}" for name in names.split() if not self.checkouts.get(name)]:
            return Result(remark=f"no checkout at {' and '.join(absent)}")
        checkouts = [self.checkouts[name] for name in names.split()]
        return self.call(make_step, *checkouts, *arguments, **options)

    def command(self, *command: object, runs: int = 1, threads: int | None = None) -> Result:
        """Time a whole program, such as `command(*CIDET, "--help")`, run in `scratch`."""
        words = list(map(str, command))
        return self.measure(time_command, words, self.size(runs, 1), self.scratch, threads=threads)

    def measure(
        self, function: Callable[..., Result], *arguments: Any, threads: int | None = None
    ) -> Result:
        limit_s = 0
        if self.deadline_s is not None:
            limit_s = min(int(self.deadline_s - time.monotonic()), _LONGEST_MEASUREMENT_S)
            if limit_s < 1:
                return Result(remark="no time was left", failed=True)
        try:
            return in_fresh_process(function, *arguments, threads=threads, limit_s=limit_s)
        except BrokenProcessPool:
            return Result(remark="failed (its process died or ran out of time)", failed=True)
        except Exception as error:
            traceback.print_exc()
            last_line = f"{type(error).__name__}: {error}".strip().splitlines()[-1]
            return Result(remark=f"failed ({last_line[:120]})", failed=True)
