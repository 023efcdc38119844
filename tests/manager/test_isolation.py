import errno
import json
import time

import pytest
import support

import composable_logs as cl
from composable_logs.core import disk
from composable_logs.testing import MemoryLogger


class Flaky(MemoryLogger):
    def append(self, records):
        if 5 <= records[0].step <= 8:
            raise ConnectionError("https://me:hunter2@host is down")
        super().append(records)


def gaps(log):
    return json.loads((log.run_dir / "run.json").read_text())["attempts"][-1]["gaps"]


def test_a_failing_child_is_reported_once_and_harms_no_other(recwarn):
    flaky = Flaky()
    with cl.LoggerManager({"flaky": flaky, "csv": cl.CsvLogger()}) as log:
        for step in range(1, 11):
            log.log({"x": step}, step)
    assert len(support.points(log.run_dir)["x"]) == 10
    assert [record.step for record in flaky.records] == [1, 2, 3, 4, 9, 10]
    error = "ConnectionError: https://me:***@host is down"
    assert [f"'flaky' failed ({error})" in str(w.message) for w in recwarn] == [True]
    assert gaps(log) == [
        {"child": "flaky", "error": error, "records": 4, "steps": {"metrics/step": [5, 8]}}
    ]
    assert cl.load_run(log.run_dir).status == "finished"


def test_on_error_raise_still_serves_the_others():
    log = cl.LoggerManager({"flaky": Flaky(on_error="raise"), "csv": cl.CsvLogger()})
    with pytest.raises(ConnectionError, match="'flaky'"), log:
        log.log({"x": 1}, 5)
    assert support.points(log.run_dir) == {"x": [(5, 1)]}


def test_the_console_does_not_count_as_a_store():
    log = cl.LoggerManager([Flaky(), cl.ConsoleLogger()])
    with pytest.raises(cl.LoggingError, match="no child that stores records is left"):
        log.log({"x": 1}, 5)
    log.log({"x": 1}, 9)


def test_a_child_that_fails_slowly_is_not_waited_for_at_every_step():
    class Slow(MemoryLogger):
        tries = 0

        def append(self, records):
            self.tries += 1
            time.sleep(0.5)
            raise TimeoutError

    slow = Slow()
    with pytest.warns(match="failed"), cl.LoggerManager([slow, cl.CsvLogger()]) as log:
        for step in range(20):
            log.log({"x": 1}, step)
    assert (slow.tries, gaps(log)[0]["records"]) == (1, 20)


def test_a_child_that_cannot_start_is_an_error():
    class Broken(MemoryLogger):
        def start(self, run):
            raise OSError("no route")

    with pytest.raises(cl.LoggingError, match=r"logger\.b cannot start: no route"):
        cl.LoggerManager({"a": cl.CsvLogger(), "b": Broken()}).log({"x": 1}, 0)
    assert cl.load_run(support.only_run()).status == "failed"


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
def test_a_store_that_fails_for_good_holds_no_checkpoint_back(monkeypatch):
    def append(path, *rest, real=disk.append):
        if path.parent.name == "csv" and broken:
            raise OSError(errno.EIO, "gone")
        real(path, *rest)

    monkeypatch.setattr(disk, "append", append)
    log = support.manager("csv", "jsonl")
    for step in range(1, 6):
        broken = step > 2
        log.log_train_data({"x": step}, step)
        log.save_data(step, step, 0)
    support.crash(log)
    broken = False
    with support.manager("csv", "jsonl", resume=True) as log:
        assert log.restore_data() == (5, 5, 0)
        log.log_train_data({"x": 6}, 6)
    assert support.points(log.run_dir, "csv") == {"train/x": [(s, s) for s in range(1, 7)]}


@pytest.mark.parametrize("room", [10, 30_000])
def test_a_full_disk_is_a_clear_error_and_the_run_resumes(room):
    """A limit on file size makes the system itself cut writes short and then refuse them."""
    body = """
    import resource
    with instantiate(cfg.logging) as log:
        for step in range(log.restore_data()[1] + 1, 5001):
            if step == 250 and (room := int(os.environ.get("ROOM", 0))):
                resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
            log.log_train_data({"x": step}, step)
            if step % 100 == 0:
                log.save_data(step // 100, step, 0)
    """
    # With room left in each file, TensorBoard gets round the limit by starting a new one.
    kinds = [kind for kind in support.STORES if kind != "tensorboard" or room == 10]
    command = support.hydra_app(body), f"logger=[{','.join(kinds)}]", "logging.train_interval=1"
    done = support.python(*command, env={"ROOM": str(room)}, check=False)
    assert "no child that stores records is left working" in done.stderr
    assert "File too large" in done.stderr
    assert cl.load_run(support.only_run()).status == ("interrupted" if room == 10 else "failed")
    support.python(*command, "logging.resume=true")
    for source in kinds:
        found = support.points(support.only_run(), source)
        assert found == {"train/x": [(step, step) for step in range(1, 5001)]}, source


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
@pytest.mark.parametrize("broken", [{2}, {2, 3, 4}])
def test_a_store_gets_back_what_it_missed_also_if_no_sibling_could_hold_it(broken, monkeypatch):
    def append(path, *rest, real=disk.append):
        if "tfevents" in path.name and step in broken:
            raise OSError(errno.EIO, "gone")
        real(path, *rest)

    monkeypatch.setattr(disk, "append", append)
    for steps in (range(1, 5), [5]):
        with support.manager("csv", "tensorboard", resume=True) as log:
            log.restore_data()
            for step in steps:
                log.log({"x": step, "h": cl.Histogram([step])}, step)
                log.save_data(step, 0, 0)
    run = cl.load_run(log.run_dir, "tensorboard")
    assert run.media.step.tolist() == run.metrics.step.tolist() == [1, 2, 3, 4, 5]
