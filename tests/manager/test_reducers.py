import numpy as np
import pytest
import support

import composable_logs as cl

RAW = np.random.default_rng(0).normal(size=48)
RAW[33] = np.nan


def feed(log, steps):
    for step in steps:
        log.log_train_data({"x": RAW[step], "rare": RAW[step] if step % 4 == 1 else None}, step)
        if step == 24:
            log.save_data(1, step, 0)


@pytest.mark.parametrize("how", ["last", "mean", "min", "max", "sum"])
@pytest.mark.parametrize("killed", [False, True])
def test_against_numpy(how, killed):
    def build():
        children = {"csv": cl.CsvLogger(train_interval=10, reduce=how), "raw": cl.JsonlLogger()}
        return cl.LoggerManager(children, train_interval=1, resume=True)

    log = build()
    if killed:
        feed(log, range(38))
        support.crash(log)
        log = build()
        assert log.restore_data() == (1, 24, 0)
    feed(log, range(24 if killed else 0, 48))  # the checkpoint's own step again: it counts once
    log.close()
    found = support.points(log.run_dir, "csv")
    windows = [np.arange(start, min(start + 10, 48)) for start in range(0, 48, 10)]
    if how == "last":
        expected = [(w[-1], RAW[w[-1]]) for w in windows[:-1]]
        rare = [(step, value) for step, value in expected if step % 4 == 1]
    else:
        expected = [(w[-1], getattr(np, how)(RAW[w])) for w in windows]
        rare = [(w[-1], getattr(np, how)(RAW[w[w % 4 == 1]])) for w in windows]
    np.testing.assert_allclose(found["train/x"], expected, rtol=1e-13)
    np.testing.assert_allclose(found["train/rare"], rare, rtol=1e-13)
    np.testing.assert_array_equal(support.points(log.run_dir, "raw")["train/x"], [*enumerate(RAW)])


def test_by_glob_the_first_match_wins():
    rules = {"*/loss": "mean", "train/lr": "last", "train/*": "max"}
    with support.manager("csv", train_interval=3, reduce=rules) as log:
        for step, value in enumerate([5, 9, 1, 4]):
            log.log_train_data({"loss": value, "lr": value, "r": value, "text": "t"}, step)
    assert support.points(log.run_dir) == {
        "train/loss": [(2, 5), (3, 4)],
        "train/lr": [(2, 1)],
        "train/r": [(2, 9), (3, 4)],
    }


def test_two_log_calls_a_step_give_each_metric_once_a_window():
    with support.manager("csv", interval=3, reduce="sum") as log:
        for step in range(8):
            log.log({"a": 1}, step)
            log.log({"b": 1, "rare": 1 if step == 4 else None}, step)
    each = [(0, 1), (3, 3), (6, 3), (7, 1)]
    assert support.points(log.run_dir) == {"a": each, "b": each, "rare": [(6, 1)]}


def test_a_kill_between_the_last_checkpoint_and_close_loses_no_window():
    log = support.manager("csv", train_interval=10, reduce="sum", resume=True)
    for step in range(14):
        log.log_train_data({"x": 1}, step)
    log.save_data(1, 13, 0)
    support.crash(log)
    for _ in range(2):
        support.manager("csv", train_interval=10, reduce="sum", resume=True).close()
        assert support.points(log.run_dir) == {"train/x": [(9, 10), (13, 4)]}


def test_a_second_scoped_call_at_a_step_stays_at_that_step():
    with support.manager("csv", reduce="mean") as log:
        for step in (0, 10, 20):
            log.log_test_data({"a": step}, step)
            log.log_test_data({"b": step}, step)
    each = [(0, 0), (10, 10), (20, 20)]
    assert support.points(log.run_dir) == {"test/a": each, "test/b": each}
