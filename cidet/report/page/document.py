"""Writing sections as one page, with tables and figures, replacing only an earlier one."""

import base64
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cidet import __version__
from cidet.errors import InputError
from cidet.io.files import atomic_path, write_text
from cidet.io.spreadsheets import write_csv
from cidet.report.page.latex import as_latex
from cidet.report.page.plot import Plot, StoredPlot
from cidet.report.page.table import PageTable

Picture = Plot | StoredPlot


PAGE = "report.html"

_OWN_NAME = re.compile(r"\w+\.html|tables/\w+\.(csv|tex)|figures/\w+\.(pdf|png)")


@dataclass(frozen=True, eq=False)
class Section:
    title: str
    tables: Sequence[PageTable]  # one without blocks is written as CSV alone
    plots: Sequence[Picture] = ()
    is_main: bool = False
    remarks: Sequence[str] = ()
    about: str = ""  # beside the title of a section that starts closed


def write_page(
    page: Path,
    template: str,
    sections: Sequence[Section],
    cautions: Callable[[PageTable], Sequence[str]],
    **context: Any,
) -> None:
    """`template` is a path inside the package. `cautions` follow each table's LaTeX."""
    environment = Environment(
        loader=PackageLoader("cidet", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with staged_in(page.parent, page.name) as staged:
        for table in (table for section in sections for table in section.tables):
            stem = staged / "tables" / table.name
            write_csv(stem.with_suffix(".csv"), table.frame)
            if table.blocks:
                write_text(stem.with_suffix(".tex"), as_latex(table, cautions(table)))
        images = _save_figures([p for s in sections for p in s.plots], staged / "figures")
        context |= {"sections": sections, "images": images, "version": __version__}
        write_text(staged / page.name, environment.get_template(template).render(context))


def _save_figures(plots: Sequence[Picture], folder: Path) -> dict[Picture, tuple[str, str]]:
    """Each figure's file name, and its PNG in base64."""
    folder.mkdir()
    images, counts = {}, Counter[str]()
    for plot in plots:
        counts[plot.name] += 1
        stem = plot.name + (f"__{counts[plot.name]}" if counts[plot.name] > 1 else "")
        files = plot.render()
        for suffix, content in files.items():
            with atomic_path(folder / f"{stem}.{suffix}") as scratch:
                scratch.write_bytes(content)
        images[plot] = stem, base64.b64encode(files["png"]).decode()
    return images


def refuse_overwriting(output_dir: Path, names: list[str], page: str = PAGE) -> None:
    if output_dir.exists() and not output_dir.is_dir():
        raise InputError(f"output_dir {output_dir} is a file. Name a folder.")
    earlier = _earlier_files(output_dir, page)
    for path in (output_dir / name for name in names if name not in earlier):
        if path.exists() or path.is_symlink():
            raise InputError(
                f"{path} is not from an earlier {Path(page).stem}, and would be overwritten. "
                "Choose another output_dir."
            )


@contextmanager
def staged_in(output_dir: Path, page: str = PAGE) -> Iterator[Path]:
    """A hidden folder on the same disk, whose files are published if the block succeeds."""
    output_dir.mkdir(parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(prefix=".staged-", dir=output_dir) as scratch:
            yield Path(scratch)
            _publish(Path(scratch), output_dir, page)
    except OSError as error:
        if error.errno is None or ".staged-" not in str(error.filename or ".staged-"):
            raise
        raise OSError(error.errno, error.strerror, str(output_dir)) from error


def _publish(staged: Path, output_dir: Path, page: str) -> None:
    """Move a finished report into place, the page last, and drop what it no longer has."""
    files = (path.relative_to(staged).as_posix() for path in staged.rglob("*") if path.is_file())
    names = sorted(files, key=lambda name: (name == page, name))
    refuse_overwriting(output_dir, names, page)
    earlier = _earlier_files(output_dir, page)
    # Recorded first, so that an interrupted report can be replaced too.
    write_text(_record(output_dir, page), json.dumps(sorted({*earlier, *names}), indent=2))
    for name in names:
        (output_dir / name).parent.mkdir(exist_ok=True)
        (staged / name).replace(output_dir / name)
    for name in set(earlier) - set(names):
        (output_dir / name).unlink(missing_ok=True)
    write_text(_record(output_dir, page), json.dumps(names, indent=2))


def _record(output_dir: Path, page: str) -> Path:
    """Each kind of page has its own, so that it never replaces the files of another."""
    return output_dir / f".{Path(page).stem}-files.json"


def _earlier_files(output_dir: Path, page: str) -> list[str]:
    record = _record(output_dir, page)
    if not record.exists():
        return []
    try:
        return list(filter(_OWN_NAME.fullmatch, json.loads(record.read_text(encoding="utf-8"))))
    except (ValueError, TypeError) as error:
        raise InputError(f"{record} is damaged. Choose another output_dir.") from error
