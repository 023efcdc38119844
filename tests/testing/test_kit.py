import runpy

import pytest
import support

import composable_logs as cl
from composable_logs.testing import MemoryLogger, StoreContract

EXAMPLE = support.ROOT / "examples/sqlite_backend"
SqliteLogger = runpy.run_path(str(EXAMPLE / "sqlite_logger.py"))["SqliteLogger"]


class TestExampleBackend(StoreContract):
    store = SqliteLogger


def test_the_example_backend_is_short_and_selected_from_yaml(monkeypatch):
    assert len((EXAMPLE / "sqlite_logger.py").read_text().splitlines()) < 40
    monkeypatch.syspath_prepend(EXAMPLE)
    overrides = "logger=[sqlite]", "logger.sqlite.train_interval=2"
    with cl.compose_logger(*overrides, config_dir=EXAMPLE / "conf") as log:
        for step in range(5):
            log.log_train_data({"r": step}, step)
    assert [record.step for record in SqliteLogger(log.run_dir / "sqlite").read()] == [1, 3]


class NeverRewinds(SqliteLogger):
    def truncate(self, position):
        pass


class Rounds(SqliteLogger):
    def append(self, records):
        super().append([r._replace(values=[round(v, 6) for v in r.values]) for r in records])


@pytest.mark.parametrize(
    ("store", "test"),
    [
        (NeverRewinds, "test_a_killed_run_reads_back_like_an_unbroken_one"),
        (Rounds, "test_numbers_read_back_bit_for_bit"),
    ],
)
def test_the_contract_fails_a_faulty_store(store, test, tmp_path):
    contract = type("Contract", (StoreContract,), {"store": store})()
    with pytest.raises(AssertionError, match="found"):
        getattr(contract, test)(tmp_path)


def test_memory_logger_as_a_child():
    memory = MemoryLogger()
    with cl.LoggerManager([memory], train_interval=2, params={"token": "x", "a": 1}) as log:
        for step in range(5):
            log.log_train_data({"r": step / 2}, step)
        assert memory.points("train/r") == [(1, 0.5), (3, 1.5)]
    assert (memory.params, memory.status) == ({"token": "***", "a": 1}, "finished")
    with pytest.raises(KeyError, match="Did you mean train/r"):
        memory.points("train/x")


def test_memory_logger_alone_writes_no_file(tmp_path):
    memory = MemoryLogger()
    memory.log({"a": {"b": "text"}}, 3)
    assert memory.points("a/b") == [(3, "text")]
    assert not list(tmp_path.iterdir())
