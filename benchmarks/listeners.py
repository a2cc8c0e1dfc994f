"""The signal-detection model on simulated answers, with a probit link. The peer is a whole run of
Rscript that reads the same file and fits lme4's `glmer` with its default settings. It is given
counts per listener and truth, its fastest form. Its Laplace approximation is less work than
cidet's default quadrature, and it draws nothing.
"""

from collections.abc import Iterator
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
lme4::glmer(cbind(yes, no) ~ truth + (truth | listener), counts, binomial("probit"))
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
        glmer = Result(remark="no program at --rscript")
        if rscript := bench.checkouts["rscript"]:
            glmer = bench.command(rscript, "-e", "; ".join(_GLMER.strip().splitlines()), responses)
        beside_glmer = partial(Row, peer_name="glmer", peer=glmer, limit_s=2)
        for method in ("quadrature", "laplace"):
            yield beside_glmer(
                f"`fit_model`, {method}, {size}", bench.call(fit_step, listeners, method)
            )
        settings = f"responses={responses}", f"output_dir=fit-{listeners}"
        command = bench.command(*CIDET, "study", "fit", *settings)
        yield beside_glmer(f"`cidet study fit`, {size}", command, without_torch=True)
