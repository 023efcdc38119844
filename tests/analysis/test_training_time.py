"""On a clock that the test sets, so that nothing here depends on speed."""

import time

import pytest
import support

import composable_logs as cl
from composable_logs.analysis.comparison import Comparison
from composable_logs.analysis.curves import Shaping, curves_of


@pytest.fixture
def wait(monkeypatch):
    """Moves the wall clock on by so many hours."""
    real, hours = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + 3600 * sum(hours))
    return hours.append


def train(log, steps, wait, save_at=None):
    for step in steps:
        wait(1)
        log.log_train_data({"loss": step}, step)
        if step == save_at:
            log.save_data(step, step, 0, lambda *_: str(support.write(log.run_dir / "c.pt", "")))


def hours(root="logs", metric="train/loss"):
    comparison = Comparison(cl.load_sweep(root)._reader)
    (curve,) = curves_of(comparison, metric, Shaping(by_time=True))
    return list(zip((curve.steps / 3600).round().tolist(), curve.estimate.centre, strict=True))


def test_pauses_and_rewound_stretches_do_not_count(wait):
    log = support.manager("csv")
    log.restore_data()
    train(log, range(1, 6), wait, save_at=2)
    log.close("interrupted")
    wait(100)
    with support.manager("csv", resume=True) as log:
        log.restore_data()
        train(log, range(3, 7), wait)
    assert hours() == [(step, step) for step in range(1, 7)]


def test_a_rewind_within_an_attempt(wait):
    with support.manager("csv") as log:
        train(log, range(1, 6), wait, save_at=2)
        log.restore_data()
        train(log, range(3, 5), wait)
    assert hours() == [(step, step) for step in range(1, 5)]


def test_a_later_evaluation_stands_at_its_checkpoint(wait):
    with support.manager("csv") as log:
        train(log, range(1, 4), wait, save_at=2)
    wait(100)
    with cl.LoggerManager(append_to=log.run_dir) as later:
        later.log_test_data({"score": 7}, 2)
    assert hours(metric="test/score") == [(2, 7)]
