import tracemalloc

import pytest
import support

import composable_logs as cl

pytestmark = pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")


def run(points, **params):
    with support.manager("csv", params=params) as log:
        for step, value in points:
            log.write("metrics/step", step, {"score": value})


def mean(**options):
    return cl.load_sweep("logs").summary("score", **options)["mean"].item()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 6),
        ({"last": 2}, 4),
        ({"at": 20}, 2),
        ({"at": 25}, 4),
        ({"at": 25, "last": 2}, 1.5),
        ({"at": 25, "value": "max"}, 2),
    ],
)
def test_steps_count_and_not_the_order_of_logging(options, expected):
    run([(10, 1), (30, 3), (30, 6), (30, 9), (20, 2)])
    assert mean(**options) == expected


def test_runs_of_different_lengths():
    run([(0, 0), (3000, 1)], seed=0)
    run([(0, 0), (3000, 3), (30_000, 9)], seed=1)
    with pytest.warns(cl.LoggingWarning, match="step 3,000.* at 30,000.*--at"):
        assert mean() == 5
    assert mean(at=3000) == 2
    with pytest.warns(cl.LoggingWarning, match=r"\(0 to 3000\) have no score at step 30000"):
        assert mean(at=30_000) == 9
    with pytest.warns(cl.LoggingWarning, match="fewer than 3 points"):
        assert mean(at=3000, last=3) == 1
    with pytest.raises(cl.ConfigError, match="no run has score at step 40000"):
        mean(at=40_000)


@pytest.mark.parametrize("options", [{"last": 0}, {"last": 2, "value": "max"}, {"at": "end"}])
def test_options_that_are_refused(options):
    run([(1, 1)])
    with pytest.raises(cl.ConfigError, match=next(iter(options))):
        mean(**options)


def test_a_series_takes_memory_for_that_metric_alone():
    runs, steps, names = 40, 1000, 30
    for seed in range(runs):
        with support.manager("csv", params={"seed": seed, "algo": "ab"[seed % 2]}) as log:
            for step in range(steps):
                log.log({f"m{i}": float(seed + i) for i in range(names)}, step)
    sweep = cl.load_sweep("logs")
    sweep.series("m0")
    tracemalloc.start()
    try:
        found = sweep.series("m1")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(found) == runs * steps and (found.value == found.seed + 1).all()
    assert peak < runs * steps * names * 8 / 3
