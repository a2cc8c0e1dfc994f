import re
import subprocess
import sys

import pandas as pd
import pytest
from matplotlib.image import imread

from cidet.errors import InputError
from cidet.report import build_report
from cidet.study.analysis import analyse, write_blank_sheet
from cidet.study.trial_columns import REQUIRED
from cidet.study.trials import write_trials
from tests.study.analysis.support import coded, detector_run, virtual

AWKWARD = r"=<b id=own>$\frac_&% 1$"
COMMAND = """
import sys
from cidet.cli import main
main()
assert "torch" not in sys.modules
"""


@pytest.fixture(scope="module")
def folder(clips, trials, tmp_path_factory):
    """Every kind of figure from the command itself, with awkward text wherever it can stand."""
    root = tmp_path_factory.mktemp("study")
    own = trials.query("group == 'HP'")[[*REQUIRED, "attack", "confidence", "gender", "reason"]]
    own = own.replace(["HP", "A08", "male"], AWKWARD)
    write_trials(root / "people.csv", own)
    write_trials(root / "virtual.csv", virtual(clips, 12).drop(columns=["spread", "attack"]))
    write_blank_sheet(root / "blank.csv", own)
    for n in range(2):
        coded(pd.read_csv(root / "blank.csv"), n).to_csv(root / f"{n}.csv", index=False)
    detector_run(root / "run", clips, AWKWARD)
    settings = "responses=[people.csv,virtual.csv] scores=run coder_sheet_file=[0.csv,1.csv]"
    command = [sys.executable, "-c", COMMAND, "study", "analyse", *settings.split()]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    assert "Simulated listeners, not people" in done.stdout
    (made,) = (root / "outputs").iterdir()
    return made


def test_every_figure_is_in_the_page_and_in_both_formats(folder):
    page, figures = (folder / "analysis.html").read_text(), sorted(folder.glob("figures/*.png"))
    assert len(figures) == page.count("<img") == 11
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))
    for figure in figures:
        assert imread(figure).std() > 0.05
        assert figure.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_users_text_stays_text_and_latex_carries_the_notices(folder):
    page = (folder / "analysis.html").read_text()
    assert "<b id=own>" not in page and "&lt;b id=own&gt;" in page
    assert f"'{AWKWARD}" in pd.read_csv(folder / "tables/accuracy.csv")["group"].tolist()
    tables = [file.read_text() for file in folder.glob("tables/*.tex")]
    assert len(tables) > 20
    assert all(r"\frac" not in each and "not people" in each for each in tables)


def test_only_an_earlier_analysis_is_replaced(clips, trials, no_figures, tmp_path):
    detector_run(tmp_path / "run", clips)
    report = build_report(tmp_path / "run", tmp_path / "report")
    with pytest.raises(InputError, match="is not from an earlier analysis"):
        analyse(trials).write(report.page.parent)
    analyse(trials).write(tmp_path)
    assert (tmp_path / "tables/demographics.csv").exists()
    analyse(trials[REQUIRED]).write(tmp_path)
    assert not (tmp_path / "tables/demographics.csv").exists()
