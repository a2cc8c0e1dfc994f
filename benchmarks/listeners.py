"""The signal-detection model on simulated answers, with a probit link. The peer is lme4's `glmer`
with its default settings on counts per listener and truth, its fastest form. Its Laplace
approximation is less work than cidet's default quadrature. `fit_model` stands beside that call
alone, and the command beside a whole run of Rscript, which reads the same file but draws nothing.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.harness import CIDET, Bench
from benchmarks.inputs import LISTENERS, TRIALS_EACH, trial_table
from benchmarks.table import Row
from benchmarks.timing import Result, Step
from cidet.study.model import fit_model

_GLMER = """
trials <- read.csv(commandArgs(TRUE)[1])
counts <- aggregate(cbind(yes = response, no = 1 - response) ~ listener + truth, trials, sum)
library(lme4)
spent <- system.time(glmer(cbind(yes, no) ~ truth + (truth | listener), counts, binomial("probit")))
cat(spent[["elapsed"]], file = commandArgs(TRUE)[2])
"""


def fit_step(listeners: int, method: str = "quadrature") -> Step:
    return partial(fit_model, trial_table(listeners), method=method)


def write_responses(folder: Path, listeners: int) -> Path:
    path = folder / f"responses-{listeners}.csv"
    trial_table(listeners).to_csv(path, index=False)
    return path


def rows(bench: Bench) -> Iterator[Row]:
    for listeners in bench.size([LISTENERS, 35], [20]):
        size = f"{listeners * TRIALS_EACH:,} trials of {listeners:,} listeners"
        responses = write_responses(bench.scratch, listeners)
        glmer, rscript = _glmer(bench, responses)
        for method in ("quadrature", "laplace"):
            fit = bench.call(fit_step, listeners, method)
            yield Row(f"`fit_model`, {method}, {size}", fit, "glmer", glmer, limit_s=2)
        settings = f"responses={responses}", f"output_dir={bench.new_folder()}"
        command = bench.command(*CIDET, "study", "fit", *settings)
        work = f"`cidet study fit`, {size}"
        yield Row(work, command, "Rscript", rscript, limit_s=2, without_torch=True)


def _glmer(bench: Bench, responses: Path) -> tuple[Result, Result]:
    """The call as R times it, and the whole run."""
    if not (rscript := bench.checkouts["rscript"]):
        absent = Result(remark="no program at --rscript")
        return absent, absent
    folder = bench.new_folder()
    (folder / "fit.R").write_text(_GLMER)
    whole = bench.command(rscript, folder / "fit.R", responses, folder / "seconds")
    if whole.failed:
        return whole, whole
    return replace(whole, seconds=float((folder / "seconds").read_text())), whole
