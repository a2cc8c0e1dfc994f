"""Keeping a study command's results off its own input."""

from collections.abc import Iterable
from pathlib import Path

from cidet.cli.job import Job
from cidet.errors import InputError


def check_outputs(job: Job, outputs: Iterable[Path], source: Path | None) -> None:
    """Not even overwrite=true replaces the job's `source`."""
    existing = [path for path in outputs if path.exists()]
    if source and any(path.samefile(source) for path in existing):
        raise InputError(f"{source} could be overwritten. Choose another output_dir.")
    job.check_overwrite(existing)
