"""`cidet report`."""

from cidet.errors import InputError
from cidet.jobs.job import Job
from cidet.report import build_report


def run(job: Job) -> None:
    runs = job.path("runs")
    if runs is None:
        raise InputError("Name the folder that holds the runs: cidet report runs=DIR.")
    report = build_report(runs, job.path("output_dir") or runs / "report", job.settings["listen"])
    print(report.summary, *report.findings, sep="\n")
    for notice in report.notices:
        print(f"Note: {notice}")
    print(f"Report: {report.page}")
