"""Tables by task, panels, and the example that makes them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import support
from PIL import Image

import composable_logs as cl
from composable_logs.figures import page


@pytest.fixture
def sweep():
    """`a` is better on `x`, and has no runs on `z`."""
    means = {("a", "x"): 20, ("a", "y"): 1, ("b", "x"): 10, ("b", "y"): 2, ("b", "z"): 3}
    for (algo, env), mean in means.items():
        for seed in (0, 1, 2):
            with support.manager("csv", params={"algo": algo, "env": env, "seed": seed}) as log:
                for step in (1, 2):
                    log.log({"score": mean + seed - 1 + 2 * (2 - step), "loss": 1 / mean}, step)


@pytest.fixture
def figures(monkeypatch):
    saved, save = [], page.save
    monkeypatch.setattr(page, "save", lambda *given: (saved.append(given[0]), save(*given)))
    return saved


def cells(markdown):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in markdown.splitlines()]


def test_a_table_of_algorithm_by_environment(sweep, cli):
    options = "compare", "-m", "score", "--columns", "env", "--digits", "3"
    head, _, *rows = cells(cli(*options, "-f", "markdown", "--label", "a=A_1").out)
    assert [head, *rows] == [
        ["algo", "n", "x", "y", "z"],
        ["A_1", "3", "**20.0 ± 2.5**", "1.00 ± 2.48", ""],
        ["b", "3", "10.0 ± 2.5", "**2.00 ± 2.48**", "3.00 ± 2.48"],
    ]
    latex = cli(*options, "-f", "latex", "--mode", "min", "--last", "2").out
    assert r"a & $3$ & $21.0 \pm 2.5$ & $\mathbf{2.00 \pm 2.48}$ &  \\" in latex
    rows = json.loads(cli(*options, "-f", "json", "--at", "1").out)
    assert [(row["algo"], row["env"], row["mean"]) for row in rows][:2] == [
        ("a", "x", 22),
        ("a", "y", 3),
    ]


def test_several_metrics_each_have_their_own_best(sweep, cli):
    options = "-m", "score", "-m", "loss", "--mode", "max", "--mode", "min", "--where", "env=x"
    head, _, first, second = cells(cli("compare", *options, "-f", "markdown").out)
    assert head == ["algo", "n", "score", "loss"]
    assert [cell.startswith("**") for cell in first[2:] + second[2:]] == [True, True, False, False]


def test_panels_share_their_colours_and_one_legend(sweep, cli, figures):
    cli("plot", "-m", "score", "-m", "loss", "--panels", "env", "--label", "a=Ours")
    (figure,) = figures
    assert [axes.get_title() for axes in figure.axes] == ["x", "y", "z"] * 2
    assert [axes.get_ylabel() for axes in figure.axes] == ["score", "", "", "loss", "", ""]
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.get_texts()] == ["Ours", "b"]
    ours, other = (line.get_color() for line in legend.get_lines())
    drawn = [{line.get_color(): line.get_ydata()[-1] for line in a.lines} for a in figure.axes[:3]]
    assert drawn == [{ours: 20, other: 10}, {ours: 1, other: 2}, {other: 3}]
    assert legend.get_window_extent().height < figure.bbox.height / 8


def test_each_run_behind_its_mean(sweep, cli, figures):
    cli("plot", "-m", "score", "--where", "env=z", "--runs", "--band", "minmax", "--smooth", "2")
    *runs, mean = figures[0].axes[0].lines
    assert sorted(list(line.get_ydata()) for line in runs) == [[4, 3], [5, 4], [6, 5]]
    assert list(mean.get_ydata()) == [5, 4] and all(line.zorder < mean.zorder for line in runs)
    assert Image.open("plot.png").width == 3.3 * 300


@pytest.mark.parametrize(
    ("options", "message", "code"),
    [
        (["--label", "scor=Score"], "names no param, value or metric.*score", 1),
        (["--panels", "envs"], "no param 'envs'.*env", 1),
        (["--alias", "a=b", "--alias", "b=a"], "circle", 1),
        (["--pattern", "{a}/{a}"], "each param once", 1),
        (["--smooth", "2.5"], "whole number", 2),
        (["--log-y"], "--log-y cannot show", 0),
    ],
)
def test_slips_are_named(cli, make_run, options, message, code):
    make_run(1, env="x", metric="score")
    assert re.search(message, cli("plot", "-m", "test/score", *options, code=code).err)


def test_two_metrics_under_each_task_and_greek_in_latex(sweep, cli):
    options = "-m", "score", "-m", "loss", "--columns", "env", "--where", "env=x,y", "--mode", "max"
    cli("compare", *options, "--label", "a=TD(λ) ≥ $x$", "-o", "a.tex", "-o", "a.md")
    assert cells(Path("a.md").read_text())[0][2:] == ["x score", "x loss", "y score", "y loss"]
    _, _, upper, rules, lower, _, first, *_ = Path("a.tex").read_text().splitlines()
    assert upper == r"\multicolumn{2}{c}{} & \multicolumn{2}{c}{x} & \multicolumn{2}{c}{y} \\"
    assert rules == r"\cmidrule(lr){3-4} \cmidrule(lr){5-6}"
    assert lower == r"algo & n & score & loss & score & loss \\"
    assert first.startswith(r"TD(\ensuremath{\lambda}) \ensuremath{\geq} \$x\$ & ")


def test_two_params_make_rows_and_columns_of_panels(cli, make_run, figures):
    for env in "xyz":
        for lr in (1, 2):
            make_run(1, env=env, lr=lr, metric="score")
    cli("plot", "-m", "test/score", "--panels", "env", "--panels", "lr")
    assert figures[0].axes[0].get_gridspec().get_geometry() == (3, 2)


def test_a_setting_that_the_table_does_not_show_is_named(cli, make_run):
    for algo, env in (("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")):
        epochs = 12 if (algo, env) == ("b", "y") else 3
        make_run(1, algo=algo, env=env, epochs=epochs, size=ord(env), name=algo + env)
    options = "compare", "-m", "test/score", "--columns", "env"
    assert "the groups also differ in epochs. " in cli(*options).err
    assert "epochs" in cli(*options, "--by", "algo", "--by", "epochs").out


def test_a_loss_across_tasks_has_to_be_turned_round(sweep, cli):
    options = "aggregate", "--tasks", "env", "--where", "env=x,y", "--resamples", "10", "-f", "json"
    assert "a high loss counts as good on x, y" in cli(*options, "-m", "loss").err
    support.write("ranges.csv", "best,worst,env\n0,1,x\n0,2,y\n")
    result = cli(*options, "-m", "loss", "--normalize", "ranges.csv")
    assert not result.err and json.loads(result.out)[0]["value"] == pytest.approx((0.95 + 0.5) / 2)
    support.write("ranges.yaml", "x: [0, 30]\ny: [3, 0]")
    assert (
        "a low score is good on y" in cli(*options, "-m", "score", "--normalize", "ranges.yaml").err
    )


def test_nothing_that_was_asked_for_is_dropped_in_silence(sweep, cli):
    assert "no run has env=yy." in cli("runs", "--where", "env=x,yy").err
    assert "warning" not in cli("runs", "--where", "seed=0,1.0").err
    for command in (["best"], ["aggregate", "--tasks", "env"]):
        assert "one metric" in cli(*command, "-m", "score", "-m", "loss", code=2).err
    with support.manager("csv", params={"algo": "a", "env": "x", "seed": 3}) as log:
        log.log({"score": float("nan")}, 2)
    assert "score is at times NaN" in cli("plot", "-m", "score", "--panels", "env").err


@pytest.mark.early
def test_the_example():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", support.ROOT / "examples/paper/paper.sh"],
        env={**os.environ, "PATH": path, "STEPS": "1536"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert len(cl.load_sweep("logs/paper").runs) == 18
    rows = [line.split(" & ") for line in Path("logs/paper/table.tex").read_text().splitlines()]
    assert [row[:2] for row in rows if len(row) == 4] == [
        ["Algorithm", "n"],
        *([algo, "$3$"] for algo in ("A2C", "DQN", "PPO")),
    ]
    for name in ("curves", "aggregate"):
        assert Image.open(f"logs/paper/{name}.png").width == 3.3 * 300
