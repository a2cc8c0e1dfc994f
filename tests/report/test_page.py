import errno
import re
import resource
import shutil
import subprocess

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread

from cidet.errors import InputError
from cidet.report import build_report
from cidet.report.page.latex import escaped
from tests.report.support import evaluation, judged, scored, train_job, trial_list, write_plan

AWKWARD = r"=<b id=own>$\frac_&% 1$"
NOTICE = "Demo figures are not research results."


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Every kind of figure, with a job missing and awkward text wherever a user can put it."""
    root, trials = tmp_path_factory.mktemp("runs"), trial_list()
    trials["attack"] = trials["attack"].replace("A07", AWKWARD)
    for n, simulator in enumerate(["gmt", {"name": "gmt", "spread": 2}]):
        job = train_job(root / str(n), AWKWARD, simulator, 0, judged(trials, 3, n), NOTICE)
    evaluation(job, "none", scored(trials, 1, 0))
    job = train_job(root / "vtr", "vtr", "none", 0, scored(trials, 1, 0).round())
    rates = dict.fromkeys(["precision", "recall", "false_positive_rate"], 0.5)
    tests = {"test": "real vs fake, clean", "rule": ["max", "min"], "split": "eval"}
    pd.DataFrame(tests | rates).to_csv(job.path / "vtr_tests.csv")
    train_job(root / "failed", AWKWARD, "mvc").error.write_text(AWKWARD)
    write_plan(root, [("gone", "vtr", "gmt", 0), ("0", AWKWARD, "gmt", 0)], [AWKWARD])
    return build_report(root, root / "report")


def test_every_table_and_figure_is_written_in_both_forms(report):
    folder = report.page.parent
    for name, table in report.tables.items():
        assert pd.read_csv(folder / "tables" / f"{name}.csv").shape == table.shape
        assert NOTICE in (folder / "tables" / f"{name}.tex").read_text()
    figures = sorted(folder.glob("figures/*.png"))
    kinds = [re.split(r"[_.]", figure.name)[0] for figure in figures]
    assert kinds == ["det", "got", "matrix", "per", "sweep", "tts", "vtr"]
    for figure in figures:
        assert imread(figure).std() > 0.05
        assert figure.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_the_page_is_self_contained_and_leads_with_its_notices(report):
    page = report.page.read_text()
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))
    assert page.index(NOTICE) < page.index("<table")


def test_users_text_stays_text(report):
    page, tables = report.page.read_text(), report.page.parent / "tables"
    assert "<b id=own>" not in page and "&lt;b id=own&gt;" in page
    assert f"'{AWKWARD}" in pd.read_csv(tables / "table_i.csv")["detector"].tolist()
    assert all(r"\frac" not in file.read_text() for file in tables.glob("*.tex"))


@given(st.text() | st.text(r"\{}$&#^_%~[]*a" + "\n"))
def test_escaped_text_holds_only_harmless_latex(text):
    harmless = r"\\[&%$#_{}]|\\(text[a-z]+|allowbreak|dots)\{\}|\{[\[*]\}|-\{\}|\$\\pm\$"
    rest = re.sub(harmless, "", escaped(text))
    assert not re.search(r"[\\{}$&#^_%~\[*\n]", rest) and all(ord(c) < 256 for c in rest)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_a_browser_shows_every_figure_without_scrolling_sideways(report, tmp_path):
    probe = """<script>onload = () => {
        document.querySelectorAll("details").forEach(each => each.open = true);
        const root = document.documentElement;
        document.title = [[...document.images].filter(each => each.naturalWidth).length,
            root.scrollWidth > root.clientWidth, !!document.getElementById("own")].join();
    }</script>"""
    (page := tmp_path / "alone.html").write_text(report.page.read_text() + probe)
    # Containers run as root, where Chromium's sandbox cannot start.
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    command = ["chromium", *options, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<title>7,false,false</title>" in shown


def test_rebuilding_replaces_only_the_earlier_report(tmp_path, report_of):
    table = scored(trial_list(), 3, 0)
    crossed = evaluation(train_job(tmp_path / "a", table=table), "gmt", table)
    tables = report_of().page.parent / "tables"
    assert (tables / "matrix.csv").exists()
    (tables / "mine.csv").write_text("mine")
    crossed.path.rename(tmp_path / ".hidden")
    report_of()
    assert not (tables / "matrix.csv").exists() and (tables / "mine.csv").exists()

    (tables / "matrix.csv").write_text("mine")
    (tmp_path / ".hidden").rename(crossed.path)
    with pytest.raises(InputError, match=r"matrix\.csv is not from an earlier report"):
        report_of()
    assert (tables / "matrix.csv").read_text() == "mine"


def test_bad_folders_are_refused(tmp_path, report_of):
    with pytest.raises(InputError, match="is not a folder"):
        build_report(tmp_path / "absent", tmp_path / "report")
    (tmp_path / "config.yaml").write_text("another: program")
    with pytest.raises(InputError, match="holds no runs"):
        report_of()
    with pytest.raises(InputError, match="is a file"):
        build_report(tmp_path, tmp_path / "config.yaml")
    (tmp_path / "sweep.json").write_text('{"format_version": 1, "jobs": [{}]}')
    with pytest.raises(InputError, match=r"sweep\.json is damaged"):
        report_of()
    assert not (tmp_path / "report").exists()


def test_a_full_disk_is_the_reports_own_and_costs_no_earlier_report(tmp_path, monkeypatch):
    train_job(tmp_path / "runs/a", table=scored(trial_list(), 2, 0))
    page = build_report(tmp_path / "runs", tmp_path / "out").page
    before = page.read_bytes(), sorted(page.parent.iterdir())
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "no such disk"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(OSError) as failure:
            build_report(tmp_path / "runs", tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (failure.value.errno, failure.value.filename) == (errno.EFBIG, str(tmp_path / "out"))
    assert (page.read_bytes(), sorted(page.parent.iterdir())) == before
