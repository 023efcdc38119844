import csv
import io
import json
import math
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import composable_logs as cl

ODD = [
    "=SUM(A1)",
    "-1+2",
    'a,"b"\nc',
    "\x1b[31m[bold]x[/]",
    "a|b *c* <i>d</i> _e_ `f` [g](h) &amp; \\",
    r"[50%] $\frac & a_b #{~^} --",
    "損失",
]


@pytest.fixture
def sweep(make_run):
    for lr in (1e-5, 0.1):
        for seed in range(3):
            make_run(lr + seed / 3, lr=lr, seed=seed)
    make_run(7, lr=2, seed=0)
    make_run(9, "failed", lr=2, seed=1)


@pytest.fixture
def odd(make_run):
    for text in ODD:
        make_run(1, **{"@key|_%": text})


def compare(cli, *arguments):
    return cli("compare", "--metric", "test/score", *arguments)


def test_the_table_is_rounded_and_the_unfinished_are_counted(cli, sweep):
    done = compare(cli, "logs")
    assert done.lines[0] == ["lr", "n", "mean", "std", "ci_low", "ci_high"]
    assert done.lines[3:] == [
        ["0.1", "3", "0.4333", "0.3333", "-0.3947", "1.261"],
        ["2", "1", "7.000"],
    ]
    assert done.err == "warning: 1 of 8 runs are unfinished and left out: 1 failed\n"
    chosen = compare(cli, "--unfinished", "--where", "lr=2", "--statistic", "iqm", "--digits", "2")
    assert (chosen.lines[0][:2], chosen.lines[2][:2]) == (["n", "iqm"], ["2", "8.0"])
    assert compare(cli, "--value", "min", "--by", "seed").lines[2][:3] == ["0", "3", "0.000"]


def test_csv_and_json_have_every_digit(cli, sweep):
    with pytest.warns(cl.LoggingWarning):
        summary = cl.load_sweep("logs").summary("test/score")
    compare(cli, "-o", "out/a.csv"), compare(cli, "-o", "out/a.json")
    rows = json.loads(Path("out/a.json").read_text(), parse_constant=pytest.fail)
    for frame in (pd.read_csv("out/a.csv", float_precision="round_trip"), pd.DataFrame(rows)):
        pd.testing.assert_frame_equal(frame, summary, check_exact=True)


def test_a_logged_nan_is_not_a_gap(cli, make_run):
    make_run(math.nan, lr=1), make_run(-math.inf, lr=2)
    rows = json.loads(compare(cli, "-f", "json").out, parse_constant=pytest.fail)
    assert [(row["mean"], row["std"]) for row in rows] == [("NaN", None), ("-Infinity", None)]
    assert r"$-\infty$" in compare(cli, "-f", "latex").out


def test_latex_is_a_booktabs_table(cli, sweep):
    lines = compare(cli, "-f", "latex").out.splitlines()
    assert lines[:3] == [
        r"\begin{tabular}{rrrrrr}",
        r"\toprule",
        r"lr & n & mean & std & ci\_low & ci\_high \\",
    ]
    assert lines[4] == r"$1\times10^{-5}$ & $3$ & $0.3333$ & $0.3333$ & $-0.4947$ & $1.161$ \\"
    assert lines[-2:] == [r"\bottomrule", r"\end{tabular}"]


def test_text_stays_text_in_a_spreadsheet_and_in_json(cli, odd):
    cells = [row[0] for row in csv.reader(io.StringIO(compare(cli, "-f", "csv").out))]
    assert [cell.removeprefix("'") for cell in cells] == ["@key|_%", *sorted(ODD)]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
    assert [row["@key|_%"] for row in json.loads(compare(cli, "-f", "json").out)] == sorted(ODD)


def test_text_stays_text_on_a_terminal_and_in_markdown(cli, odd):
    spelled = [text.replace("\n", r"\n").replace("\x1b", r"\x1b") for text in sorted(ODD)]
    lines = compare(cli).out.splitlines()[2:]
    assert all(line.startswith(text) for line, text in zip(lines, spelled, strict=True))
    page = MarkdownIt("commonmark").enable("table").render(compare(cli, "-f", "markdown").out)
    rows = list(ElementTree.fromstring(page).iter("tr"))
    assert [row[0].text for row in rows] == ["@key|_%", *spelled]


def test_text_stays_text_in_latex(cli, odd):
    lines = compare(cli, "-f", "latex").out.splitlines()
    assert lines[2].startswith(r"@key\textbar{}\_\% & n")
    expected = (
        r"{[}50\%{]} \$\textbackslash{}frac \& a\_b \#\{\textasciitilde{}\textasciicircum{}\} -{}-"
    )
    assert expected in [line.partition(" & ")[0] for line in lines]


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("figures/a.pdf", b"%PDF")])
def test_plot_writes_the_format_of_its_name(cli, sweep, name, start):
    cli("plot", "-m", "test/score", "-o", name, "--log-y", "--statistic", "iqm")
    assert Path(name).read_bytes().startswith(start)


def test_the_figure_has_labelled_axes_and_text_stays_text(cli, make_run):
    for name in (r"$\nonsense$", "<b>&"):
        for seed in range(2):
            make_run(seed, metric="$a_$", _model=name, seed=seed)
    cli("plot", "-m", "test/$a_$", "-o", "a.svg", "--title", "100$ and 5$")
    texts = {node.text for node in ElementTree.parse("a.svg").iterfind(".//{*}text")}
    assert texts >= {"env_step", "test/$a_$", "100$ and 5$", "Mean, 95% interval"}
    assert texts >= {r"_model=$\nonsense$ (n=2)", "_model=<b>& (n=2)"}


def test_too_many_curves_are_refused(cli, make_run):
    for lr in range(29):
        make_run(1, lr=lr)
    assert "29 curves cannot be told apart" in cli("plot", "-m", "test/score", code=1).err
