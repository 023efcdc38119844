"""Backends without a manager."""

import pickle
from pathlib import Path

import pandas as pd
import pytest
import support

import composable_logs as cl


@pytest.mark.parametrize("store", support.STORES.values())
def test_every_store_resumes_alone(store):
    calls, first = [], store("out", train_interval=1)
    for step in range(1, 6):
        first.log_train_data({"r": step}, step)
        if step == 3:
            first.save_data(1, 3, 0, lambda *counters: calls.append(counters) or "1.pt")
            first.log_info_data({"best": 3}, 1)
    with store("out", train_interval=1) as second:
        assert second.restore_data() == second.restore_data() == (1, 3, 0)
        second.log_info_data({"best": -3}, 1)
        for step in (3, 4):
            second.log_train_data({"r": -step}, step)
    assert (calls, second.checkpoint_path) == ([(1, 3, 0)], "1.pt")
    expected = {"train/r": [(1, 1), (2, 2), (3, 3), (4, -4)], "info/best": [(1, 3)]}
    assert support.points("out") == expected


@pytest.mark.parametrize("store", support.STORES.values())
def test_reopening_erases_nothing(store):
    for step in (1, 2):
        with store("out") as log:
            log.log({"x": step}, step)
    assert support.points("out") == {"x": [(1, 1), (2, 2)]}


def test_stores_that_worked_alone_agree_under_a_manager():
    for name, epochs in (("a", 3), ("b", 2)):
        with cl.PandasLogger(name) as log:
            for epoch in range(1, epochs + 1):
                log.log_test_data({name: epoch}, 10 * epoch)
                log.save_data(epoch, 10 * epoch, 0)
    with cl.LoggerManager([cl.PandasLogger("a"), cl.PandasLogger("b")]) as log:
        assert log.restore_data() == (2, 20, 0)
        log.log_test_data({"a": -3, "b": -3}, 30)
    for name in "ab":
        assert support.points(name)[f"test/{name}"] == [(10, 1), (20, 2), (30, -3)]


def test_pandas_rows_and_files(monkeypatch):
    log = cl.PandasLogger("out", 1, 1, 1, 1)
    log.log_train_data({"r": 0.5, "n": {"k": 2}}, 1)
    log.save_data(1, 1, 0)
    path = Path("out/train_log.csv")
    first, inode = path.read_bytes(), path.stat().st_ino
    log.log_train_data({"r": 1.5}, 2)
    log.save_data(2, 2, 0)
    assert path.read_bytes().startswith(first) and path.stat().st_ino == inode
    rows = [{"env_step": 1, "r": 0.5, "n/k": 2}, {"env_step": 2, "r": 1.5}]
    assert log.data[cl.DataScope.TRAIN] == rows
    log.close()
    assert pd.read_csv(path)["index"].tolist() == [0, 1]
    assert pd.read_pickle("out/train_log.pkl").r.tolist() == [0.5, 1.5]

    Path("out/train_log.pkl").write_bytes(b"not a pickle")
    monkeypatch.delattr(pickle, "load")
    again = cl.PandasLogger("out")
    assert repr([again.restore_data(), again.restore_data()]) == "[(2, 2, 0), (2, 2, 0)]"
    assert again.data["train"] == rows


def test_pandas_rows_are_current_under_a_manager():
    child = cl.PandasLogger()
    log = cl.LoggerManager([child])
    for step in (1, 2):
        log.log_test_data({"r": 1}, step)
        assert len(child.data["test"]) == step


@pytest.mark.parametrize("managed", [False, True])
def test_pandas_restores_the_last_steps_where_there_are_no_marks(managed):
    support.write("out/info_log.csv", "index,best,epoch\n0,1.5,1\n1,2.5,2\n")
    support.write("out/train_log.csv", "index,r,env_step\n0,1.5,100.0\n")
    support.write("out/update_log.csv", "index,loss,gradient_step\n0,1.5,7\n")
    log = cl.PandasLogger("out", train_interval=1)
    with cl.LoggerManager([log]) if managed else log as log:
        assert repr(log.restore_data()) == "(2, 100, 7)"
        for step in (100, 101):
            log.log_train_data({"r": step}, step)
    assert support.points("out")["train/r"] == [(100, 1.5), (101, 101)]


def test_lazy_logger(tmp_path):
    log = cl.LazyLogger()
    log.log_test_data({"x": 1}, 1)
    log.save_data(1, 1, 1)
    assert (log.restore_data(), list(tmp_path.iterdir())) == ((0, 0, 0), [])


@pytest.mark.parametrize("store", [cl.CsvLogger, cl.JsonlLogger])
def test_with_no_checkpoint_a_restore_starts_again(store):
    for value in (1, 2):
        with store("out") as log:
            assert log.restore_data() == (0, 0, 0)
            log.log({"x": value}, 0)
    assert support.points("out") == {"x": [(0, 2)]}
