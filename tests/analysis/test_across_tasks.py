import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import support
from rliable import library, metrics

import composable_logs as cl

pytestmark = pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")


def sweep_of(**methods):
    """Each method's scores have a row for each seed and a column for each task."""
    rows = [
        {"algo": algo, "env": f"task{task}", "seed": seed, "score": score}
        for algo, scores in methods.items()
        for (seed, task), score in np.ndenumerate(scores)
    ]
    pd.DataFrame(rows).to_csv("scores.csv", index=False, na_rep="nan")
    return cl.load_sweep("scores.csv")


def generated(seed, shape=(5, 7)):
    """Rounded, so that there are ties."""
    return np.random.default_rng(seed).lognormal(-0.5, 0.8, shape).round(1)


def assert_agree(found, values, intervals, noise):
    """`noise` is a share of the interval's width."""
    np.testing.assert_allclose(found.value, values, rtol=1e-12)
    low, high = intervals
    assert (np.abs(found[["ci_low", "ci_high"]].T - intervals) <= noise * (high - low)).all(None)


def test_aggregates_agree_with_rliable():
    scores, low, high = generated(0), np.arange(7) - 3, 10.0 * np.arange(1, 8)
    ranges = {f"task{i}": pair for i, pair in enumerate(zip(low, high, strict=True))}
    found = sweep_of(a=low + scores * (high - low)).aggregate("score", "env", ranges)
    assert found.statistic.tolist() == ["mean", "median", "iqm", "optimality_gap"]

    def four(table):
        return np.array([getattr(metrics, f"aggregate_{name}")(table) for name in found.statistic])

    np.random.seed(0)
    values, intervals = library.get_interval_estimates({"a": scores}, four, reps=5000)
    assert_agree(found, values["a"], intervals["a"], 0.06)


def test_improvement_agrees_with_rliable():
    one, other = generated(1, (5, 4)), generated(2, (6, 4))
    found = sweep_of(a=one, b=other).improvement("score", "env")
    assert found[["algo", "other.algo"]].to_numpy().tolist() == [["a", "b"], ["b", "a"]]
    np.random.seed(0)
    pairs = {"ab": (one, other), "ba": (other, one)}
    values, intervals = library.get_interval_estimates(
        pairs, metrics.probability_of_improvement, reps=700
    )
    assert_agree(found, list(values.values()), np.hstack(list(intervals.values())), 0.1)


def test_profiles_agree_with_rliable():
    scores, thresholds = generated(3, (10, 8)), [0.3, 0.5, 1.0]
    found = sweep_of(a=scores).profile("score", "env", thresholds=thresholds)
    np.random.seed(0)
    values, intervals = library.create_performance_profile({"a": scores}, thresholds)
    assert found.threshold.tolist() == thresholds
    assert_agree(found, values["a"], intervals["a"], 0.1)


def test_intervals_are_seeded_and_stay_within_each_task():
    sweep = sweep_of(a=generated(0))
    first, again, other = (
        sweep.aggregate("score", "env", resamples=200, bootstrap_seed=seed) for seed in (0, 0, 1)
    )
    assert first.equals(again) and not first.equals(other)
    alike = sweep_of(a=[[0, 1, 4]] * 3).aggregate("score", "env")
    assert alike.value.tolist() == alike.ci_low.tolist() == alike.ci_high.tolist()
    assert sweep_of(a=[[0, 1]]).aggregate("score", "env").ci_low.isna().all()


def test_a_diverged_run_is_never_a_good_one():
    sweep = sweep_of(a=[[np.nan, 1], [1, 1]], b=[[0, 0], [0, 0]])
    with pytest.warns(cl.LoggingWarning, match="NaN"):
        assert sweep.aggregate("score", "env").value.isna().tolist() == [True] * 4 + [False] * 4
        assert sweep.improvement("score", "env").value.tolist() == [0.75, 0.25]
        assert sweep.profile("score", "env", thresholds=[0.5]).value.tolist() == [0.75, 0]


def run(score, **params):
    with support.manager("csv", params=params) as log:
        log.log({"score": score}, 1)


def test_a_missing_task_and_a_missing_seed():
    for algo, env, seed, score in (("a", "x", 0, 0), ("a", "x", 1, 1), ("a", "y", 0, 2)):
        run(score, algo=algo, env=env, seed=seed)
    run(1, algo="b", env="x", seed=0)
    with pytest.warns(cl.LoggingWarning) as caught:
        found = cl.load_sweep("logs").aggregate("score", "env")
    assert [str(warning.message) for warning in caught] == [
        "algo=a has 2 runs of some tasks, and fewer of y (1, without seed 1). "
        "Those weigh less in its IQM, optimality gap and profile",
        "algo=b has no run of the task y, and is judged without it",
    ]
    assert found.value[0] == 1.25


def test_a_setting_that_was_tuned_for_each_task_makes_no_further_method():
    for seed in range(2):
        for algo, env, lr in (("a", "x", 1), ("a", "y", 2), ("b", "x", 2), ("b", "y", 3)):
            run(lr, algo=algo, env=env, lr=lr, seed=seed)
    with pytest.warns(cl.LoggingWarning, match="also differ in lr"):
        found = cl.load_sweep("logs").aggregate("score", "env").query("statistic == 'mean'")
    assert found[["algo", "value"]].to_numpy().tolist() == [["a", 1.5], ["b", 2.5]]


def test_runs_that_were_made_by_different_code():
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    app = support.hydra_app("instantiate(cfg.logging).log({'score': 1}, 1)", "seed: 0\nenv: x")
    for command in (["init"], ["add", "."]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    for seed in range(2):
        subprocess.run([*git, "commit", "--allow-empty", "-qm", str(seed)], check=True)
        support.python(app, f"seed={seed}", "logger=[csv]")
    with pytest.warns(cl.LoggingWarning, match="different code: the commits"):
        cl.load_sweep("logs").aggregate("score", "env")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.yaml", "task0: [-1, 1e1]\ntask1: {high: 4.5, low: 0.5}\nno: [1, 1]\n"),
        ("r.csv", "game,human,random\ntask0,10,-1\ntask1,4.5,0.5\n"),
        ("r.csv", "task0,-1,10\ntask1,0.5,4.5\n"),
        ("r.csv", "\ufeffScores\r\n\r\nTask; Min; Max\r\nTask0;-1;10\r\ntask1;0,5;4,5\r\n"),
        ("r.csv", ",task,low,high\n0,task0,-1,10\n1,task1,0.5,4.5\n"),
    ],
)
def test_files_to_normalize_by(name, text):
    Path(name).write_bytes(text.encode())
    assert sweep_of(a=[[10, 2.5]]).aggregate("score", "env", name).value[0] == 0.75


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("task1: [0, 1]", "no scores for the task 'task0'"),
        ("task0: [1, 1]", "'task0' needs two different numbers"),
        ("task0: 3", "'task0' needs two different numbers"),
        ("task0: [0, 1]\ntask0: [0, 2]", "'task0' twice"),
        ("- 1", "a line for each task"),
        ("a: [", "no valid YAML"),
    ],
)
def test_ranges_that_are_refused(text, cause):
    with pytest.raises(cl.ConfigError, match=f"r.yaml.*{cause}"):
        sweep_of(a=[[1]]).aggregate("score", "env", support.write("r.yaml", text))


def test_raw_returns_get_a_warning():
    sweep = sweep_of(a=[[100, 200]] * 2)
    with pytest.warns(cl.LoggingWarning, match="not normalised"):
        sweep.aggregate("score", "env")
    with pytest.warns(cl.LoggingWarning, match="different env are pooled.*`aggregate`"):
        sweep.summary("score", by="algo", statistic="iqm")


@pytest.mark.parametrize(
    ("kind", "call", "texts"),
    [
        ("scores", "aggregate", ["IQM", "Optimality gap", "Ours"]),
        ("improvement", "improvement", ["Ours &gt; b"]),
        ("profile", "profile", ["Share of runs above it", "Ours"]),
    ],
)
def test_the_command_gives_the_same_as_a_table_and_a_figure(cli, kind, call, texts):
    sweep = sweep_of(a=generated(0) + 1, b=generated(1))
    options = "scores.csv", "-m", "score", "--tasks", "env", "--kind", kind
    expected = getattr(sweep, call)(
        "score", "env", **{"thresholds": 11} if kind == call[:7] else {}
    )
    assert json.loads(cli("aggregate", *options, "-f", "json").out) == expected.to_dict("records")
    cli("aggregate", *options, "--label", "a=Ours", "-o", "a.svg", "-o", "a.md")
    assert all(f">{text}<" in Path("a.svg").read_text() for text in texts)
    assert f"{expected.value[1]:.2f}"[:3] in Path("a.md").read_text()
