"""`summarize_records`, `plot_certified_accuracy` and `stn report`."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import stn_core as stn
from stn_core.cli import cli
from stn_core.reporting.tables import format_summary
from tests.synthetic_records import (
    INCORRECT,
    UNANIMOUS,
    format_cohen_log,
    make_radius_run,
    make_run,
)
from tests.test_curves import COHEN_LOG, RESAVED_LOGS

MARKUP_NAME = r"=1+1 <b>![x](y) a|b_c_ 5% \end{x} `$#&"


@pytest.fixture
def run_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("log.tsv").write_text(COHEN_LOG)
    return lambda line: CliRunner().invoke(cli, f"report {line}", catch_exceptions=False).stdout


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_summary_has_accuracy_acr_and_protocol():
    run = make_run(0.5, [UNANIMOUS, UNANIMOUS, "0=800 1=200", INCORRECT])
    radii = [
        stn.certify_votes(counts, sigma=0.5, confidence=0.99).radii["renyi"]
        for counts in ([1000, 0], [1000, 0], [800, 200])
    ]
    table = stn.summarize_records(run, radii=[0, 0.5, 2], confidence=0.99, bound="renyi")
    [row] = table.to_dict("records")
    assert [row[name] for name in ("r=0", "r=0.5", "r=2")] == [0.75, 0.5, 0]
    assert row["acr"] == pytest.approx(sum(radii) / 4)
    protocol = [row[name] for name in ("sigma", "n", "confidence", "bound", "images")]
    assert protocol == [0.5, 1000, 0.99, "renyi", 4]


def test_summary_of_cohen_log_invents_no_protocol():
    runs = stn.read_records(COHEN_LOG.encode())
    table = stn.summarize_records(runs)
    assert table["acr"].tolist() == pytest.approx([(0.512 + 1.234) / 4])
    assert table[["sigma", "n", "confidence", "bound"]].isna().all(axis=None)
    assert list(table.filter(like="r=")) == ["r=0", "r=0.25", "r=0.5", "r=0.75", "r=1"]
    for function in (stn.summarize_records, stn.plot_certified_accuracy):
        with pytest.raises(stn.InputError, match="confidence must be omitted"):
            function(runs, confidence=0.99)


def test_summary_of_radius_run_reports_its_target():
    table = stn.summarize_records(make_radius_run(0.5, [1.6, 0.1], 1.58))
    assert table[["r=1.58", "target_radii"]].to_numpy().tolist() == [[0.5, "1.58"]]


@pytest.mark.parametrize(("runs", "message"), [([], "at least one run"), ("a.tsv", "got a str")])
def test_summary_rejects_invalid_runs(runs, message):
    with pytest.raises(stn.InputError, match=message):
        stn.summarize_records(runs)


def test_user_text_is_escaped_in_each_format():
    table = stn.summarize_records(make_run(0.5, [UNANIMOUS], model=MARKUP_NAME), [0])
    tokens = MarkdownIt("js-default", {"html": True}).parse(format_summary(table, "markdown"))
    cells = [[(c.type, c.content) for c in token.children] for token in tokens if token.children]
    assert [("text", MARKUP_NAME)] in cells and [("text", "100.0")] in cells
    assert parse_csv(format_summary(table, "csv"))[0]["model"] == f"'{MARKUP_NAME}"
    assert (
        r"=1+1 \textless{}b\textgreater{}!{[}x{]}(y) a\textbar{}b\_c\_ 5\% "
        r"\textbackslash{}end\{x\} `\$\#\& & toy & l2 & 0.5 & 1,000 & 99.9\% & Cohen"
    ) in format_summary(table, "latex")


def test_plot_draws_each_run_with_its_own_protocol():
    run = make_run(0.5, [UNANIMOUS, INCORRECT], model="<b>%{x}")
    early = make_radius_run(0.5, [1.1, 0.2], 1.0, confidence=0.5)
    figure = stn.plot_certified_accuracy([run, early])
    first, second = (trace for trace in figure.data if trace.name)
    assert first.y == pytest.approx(np.where(first.x <= stn.certified_radii(run)[0], 0.5, 0))
    assert first.name == "&lt;b&gt;%{x} (n = 1,000, 99.9% confidence)"
    assert "&lt;b&gt;&#37;{x}" in first.hovertemplate
    assert second.name == "early (n = 5,000, 50% confidence, evaluated for radius 1 only)"
    assert figure.layout.title.subtitle.text == "σ = 0.5, Cohen bound, 2 images"


def test_report_prints_same_figures_for_resaved_log(run_report):
    Path("excel.csv").write_bytes(RESAVED_LOGS["German"])
    rows = parse_csv(run_report("log.tsv excel.csv --radius 0 --radius 255/255 --format csv"))
    assert [(row["model"], row["r=0"], row["r=1"]) for row in rows] == [
        ("log.tsv", "0.5", "0.25"),
        ("excel.csv", "0.5", "0.25"),
    ]
    assert "\\toprule" in run_report("log.tsv --format latex")
    assert "|  50.0 |" in run_report("log.tsv")


def test_report_reads_pretrained_records_by_name(run_report):
    rows = parse_csv(run_report("mnist-stn --n 100 --bound renyi --radius 0.5 --format csv"))
    expected = [
        np.mean(stn.certified_radii(run, n=100, bound="renyi") >= 0.5)
        for run in stn.shipped_runs("mnist-stn")
    ]
    assert [float(row["r=0.5"]) for row in rows] == pytest.approx(expected)


def test_report_replaces_plot_only_with_overwrite(run_report):
    run_report("log.tsv --plot out/curves.html")
    original = Path("out/curves.html").read_bytes()
    assert b'"name":"log.tsv"' in original and b'<script src="http' not in original
    Path("other.tsv").write_text(format_cohen_log(range(4), range(4)))
    for arguments, message in [
        ("--plot out/curves.html", "already exists"),
        ("--plot log.tsv --overwrite", "must end in .html"),
        ("--plot out/curves.html --overwrite --n 100", "other.tsv: n must be omitted"),
    ]:
        with pytest.raises(stn.InputError, match=message):
            run_report(f"other.tsv {arguments}")
    assert Path("out/curves.html").read_bytes() == original
    run_report("other.tsv --plot out/curves.html --overwrite")
    assert b'"name":"other.tsv"' in Path("out/curves.html").read_bytes()
