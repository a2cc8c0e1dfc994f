"""Settings that several study commands read alike."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cidet.cli.job import Job
from cidet.errors import InputError
from cidet.settings import check_choice


def listed(job: Job, key: str) -> list[Any]:
    """A setting that takes one value or a list of them."""
    value = job.settings[key]
    return value if isinstance(value, list) else [value] * (value is not None)


def check_overwrite(job: Job, paths: Iterable[Path], source: Path | None = None) -> None:
    """Earlier results are replaced only under overwrite=true, and the job's `source` never."""
    check_choice("overwrite", job.settings["overwrite"], [True, False])
    existing = [path for path in paths if path.exists()]
    if source and any(path.samefile(source) for path in existing):
        raise InputError(f"{source} could be overwritten. Choose another output_dir.")
    if existing and not job.settings["overwrite"]:
        raise InputError(f"{existing[0]} exists. Add overwrite=true, or choose another output_dir.")
