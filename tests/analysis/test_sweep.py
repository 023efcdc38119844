import json
import math

import numpy as np
import pytest
import support
from scipy import stats

import composable_logs as cl
from composable_logs.run.job import Job

pytestmark = pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")


def run(scores, status="finished", kinds=("csv",), options=None, **params):
    log = support.manager(*kinds, params=params, **options or {})
    for step, score in enumerate(scores, 1):
        log.log_test_data({"score": score}, step)
    if status != "running":
        log.close(status)
    return log


def rows(summary, *columns):
    return list(summary[list(columns)].itertuples(index=False, name=None))


def test_runs_and_metrics_have_the_params_that_vary():
    run([1, 2], seed=0, model={"depth": 2, "act": "relu"}, api_key="one")
    run([3], "failed", seed=1, model={"depth": 3, "act": "relu"}, api_key="two", extra=7)
    sweep = cl.load_sweep("logs")
    columns = ["run", "status", "last_step", "seed", "model.depth", "extra", "path"]
    assert list(sweep.runs.columns) == columns
    assert rows(sweep.runs, *columns[1:-1]) == [("finished", 2, 0, 2, None), ("failed", 1, 1, 3, 7)]
    assert rows(sweep.metrics, "scope", "name", "step", "value", "seed", "extra") == [
        ("test", "score", 1, 1, 0, None),
        ("test", "score", 2, 2, 0, None),
        ("test", "score", 1, 3, 1, 7),
    ]
    assert list(sweep.metrics.run) == list(sweep.runs.run.repeat([2, 1]))


@pytest.mark.parametrize(("value", "pick"), [("last", -1), ("max", 1), ("min", 0)])
def test_the_interval_is_students_t(value, pick):
    curves = np.sort(np.random.default_rng(0).normal(size=(2, 4, 3)))[:, :, [0, 2, 1]]
    for lr, seeds in zip((10, 9), curves, strict=True):
        for seed, scores in enumerate(seeds):
            run(scores, lr=lr, seed=seed)
    summary = cl.load_sweep("logs").summary("test/score", value=value)
    assert list(summary.lr) == [9, 10]
    for row, values in zip(summary.itertuples(), curves[::-1, :, pick], strict=True):
        interval = stats.ttest_1samp(values, 0).confidence_interval()
        assert row[2:] == pytest.approx((4, values.mean(), stats.tstd(values), *interval))


def test_the_interquartile_mean_has_a_seeded_bootstrap():
    values = np.append(np.random.default_rng(1).normal(size=12), 1000)
    for seed, value in enumerate(values):
        run([value], seed=seed)
    sweep = cl.load_sweep("logs")
    (row,) = sweep.summary("test/score", statistic="iqm").itertuples()
    assert row.iqm == pytest.approx(stats.trim_mean(values, 0.25))
    peer = stats.bootstrap(
        [values],
        lambda x, axis: stats.trim_mean(x, 0.25, axis=axis),
        method="percentile",
        random_state=0,
    )
    assert (row.ci_low, row.ci_high) == pytest.approx(peer.confidence_interval, abs=0.05)
    again, other = (sweep.summary("test/score", statistic="iqm", bootstrap_seed=s) for s in (0, 1))
    assert again.ci_low[0] == row.ci_low != other.ci_low[0]


def test_one_run_has_no_spread():
    run([5], seed=0)
    (row,) = cl.load_sweep("logs").summary("test/score").itertuples(index=False)
    assert row[:2] == (1, 5) and np.isnan(row[2:]).all()


@pytest.mark.parametrize("statistic", ["mean", "iqm"])
def test_a_diverged_run_is_not_hidden(statistic):
    for seed in range(5):
        run([1, math.nan if seed == 2 else 2], seed=seed)
    sweep = cl.load_sweep("logs")
    with pytest.warns(cl.LoggingWarning, match="NaN or infinite"):
        summary = sweep.summary("test/score", statistic=statistic)
    assert summary.n[0] == 5 and math.isnan(summary[statistic][0])
    assert sweep.summary("test/score", value="max")["mean"][0] == 1.8


def test_unfinished_runs_are_counted_aloud_and_live_ones_can_be_read():
    run([1], lr=1, seed=0)
    run([3], "failed", lr=1, seed=1)
    support.crash(run([5], "running", lr=2, seed=0))
    run([7], "running", lr=2, seed=1).flush()
    sweep = cl.load_sweep("logs")
    with pytest.warns(cl.LoggingWarning, match="3 of 4 .*: 1 failed, 1 interrupted, 1 running"):
        assert rows(sweep.summary("test/score"), "lr", "n") == [(1, 1), (2, 0)]
    assert rows(sweep.summary("test/score", unfinished=True), "n", "mean") == [(2, 2), (2, 6)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("run.json", "{"),
        ("run.json", "[]"),
        ("run.json", {"params": None}),
        ("run.json", {"children": {"csv": {}}}),
        ("run.json", {"progress": {"test/env_step": "far"}}),
        ("csv/test.csv", "env_step,wall_time,score\nTotal,0,9\n"),
        ("csv/test.csv", "env_step,wall_time,score\n1,0,\0\0\0\n"),
    ],
)
def test_a_damaged_run_is_reported_and_stops_nothing(name, text):
    directory, *_ = (run([seed], seed=seed).run_dir for seed in range(3))
    if isinstance(text, dict):
        text = json.dumps(json.loads((directory / name).read_text()) | text)
    (directory / name).write_text(text)
    with pytest.warns(cl.LoggingWarning, match=f"{directory.name} is left out"):
        sweep = cl.load_sweep("logs", "csv")
        assert rows(sweep.summary("test/score"), "n", "mean") == [(2, 1.5)]
        assert list(sweep.metrics.value) == [1, 2]
    assert list(sweep.damaged) == [directory.name]


def test_params_that_restate_the_seed_split_nothing():
    for lr in (0.1, 0.2):
        for seed in range(3):
            more = {"out": f"runs/{lr}/{seed:02}", "env": {"seed": seed + 100}, "fold": seed}
            run([lr], lr=lr, seed=seed, **more)
    summary = cl.load_sweep("logs").summary("test/score")
    assert list(summary.columns[:2]) == ["lr", "n"] and list(summary.n) == [3, 3]


def test_a_multirun_tells_which_params_follow_the_seed():
    for seed in range(3):
        job = Job(overrides=[f"seed={seed}"], sweep={"id": "a", "dir": "", "job": seed})
        run([1], options={"_job": job}, seed=seed, port=8000 + 7 * seed)
    assert list(cl.load_sweep("logs").summary("test/score").n) == [3]


def test_settings_with_seeds_of_their_own_stay_apart():
    for seed in range(4):
        run([seed], lr=seed // 2, seed=seed)
    assert rows(cl.load_sweep("logs").summary("test/score"), "lr", "n") == [(0, 2), (1, 2)]


def test_a_random_search_is_not_averaged():
    for seed, lr in enumerate((0.01, 0.1, 0.2)):
        run([seed], lr=lr, seed=seed)
    sweep = cl.load_sweep("logs")
    with pytest.warns(cl.LoggingWarning, match="no two runs differ only in seed"):
        assert list(sweep.summary("test/score").n) == [1, 1, 1]
    assert list(sweep.summary("test/score", by=[]).n) == [3]
    assert list(sweep.summary("test/score", over=["seed", "lr"]).n) == [3]


def test_a_name_with_the_seed_in_it_may_still_be_a_choice():
    for model in ("small", "big"):
        for seed in range(2):
            run([1], model=f"{model}-{seed}", seed=seed)
    with pytest.warns(cl.LoggingWarning, match="stands alone"):
        assert len(cl.load_sweep("logs").summary("test/score")) == 4


def test_experiments_and_values_of_any_type_are_told_apart():
    for name, n in [("a", 1), ("a", 1.0), ("a", True), ("a", [1]), ("a", "1"), ("b", 1)]:
        run([1], options={"experiment_name": name}, n=n)
    summary = cl.load_sweep("logs").summary("test/score")
    assert list(summary.columns[:3]) == ["experiment_name", "params.n", "n"]
    assert list(map(repr, summary["params.n"])) == ["True", "1", "'1'", "[1]", "1"]
    assert list(summary.n) == [1, 2, 1, 1, 1]


def test_a_sweep_that_was_launched_twice_is_pointed_out():
    for seed in (0, 1, 0, 1):
        run([seed], seed=seed)
    with pytest.warns(cl.LoggingWarning, match="2 of the runs repeat"):
        assert list(cl.load_sweep("logs").summary("test/score").n) == [4]


def test_a_trainers_params_serve_when_the_app_has_none():
    for lr in (1, 2):
        with support.manager("csv") as log:
            log.log_params({"lr": lr})
            log.log({"loss": lr}, 0)
    assert rows(cl.load_sweep("logs").summary("loss"), "lr", "mean") == [(1, 1), (2, 2)]


def test_a_metric_is_found_in_whichever_store_has_it():
    children = {"jsonl": cl.JsonlLogger(exclude="test/*"), "csv": cl.CsvLogger()}
    with cl.LoggerManager(children, params={"seed": 0}) as log:
        log.log_test_data({"score": 4}, 1)
    run([], seed=1)
    with pytest.warns(cl.LoggingWarning, match="1 of the runs have no test/score"):
        assert rows(cl.load_sweep("logs").summary("test/score"), "n", "mean") == [(1, 4)]


@pytest.mark.parametrize("kind", support.STORES)
def test_a_mistyped_metric_gets_the_nearest_name(kind):
    run([1], kinds=[kind], seed=0)
    sweep = cl.load_sweep("logs", source=kind)
    assert sweep.summary("test/score")["mean"][0] == 1
    with pytest.raises(cl.ConfigError, match=r"Did you mean test/score\?"):
        sweep.summary("test/scoer")


def test_other_mistakes_name_what_is_wrong():
    with pytest.raises(cl.LoggingError, match="not a directory"):
        cl.load_sweep("logs")
    with pytest.raises(cl.LoggingError, match="there is no run under"):
        cl.load_sweep(".")
    for seed in range(2):
        run([1], "failed", trainer={"seed": seed})
    sweep = cl.load_sweep("logs")
    for options, message in [
        ({}, "Set over to trainer.seed"),
        ({"over": "trainer.sed"}, "Did you mean trainer.seed"),
        ({"over": "trainer.seed"}, r"no run has finished \(2 failed\)"),
        ({"value": "best"}, "one of last, max, min"),
    ]:
        with pytest.raises(cl.LoggingError, match=message):
            sweep.summary("test/score", **options)
