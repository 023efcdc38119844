"""Children that hang, lag or fail for a while, each behind a writer of its own."""

import errno
import json
import shutil
import threading
import time
import tracemalloc
from types import SimpleNamespace

import pytest
import support
from chaos.own_store import OwnStore
from services.servers import until
from support import points

import composable_logs as cl
from composable_logs.children import health, store_follower
from composable_logs.core import disk
from composable_logs.run.secrets import Secrets
from composable_logs.testing import MemoryLogger


class Stuck(cl.JsonlLogger):
    """Hangs until it is let go."""

    def __init__(self, **options):
        super().__init__(**options)
        self.free = threading.Event()

    def append(self, records):
        self.free.wait()
        super().append(records)


def count(log, steps):
    for step in steps:
        log.log({"x": step}, step)


def every(last):
    return {"x": [(step, step) for step in range(last)]}


def test_a_child_that_hangs_stops_nothing_and_catches_up():
    stuck = Stuck()
    with cl.LoggerManager({"stuck": stuck, "csv": cl.CsvLogger()}, patience_secs=0.5) as log:
        count(log, range(5000))
        with pytest.warns(match="'stuck' hangs.*patience_secs"):
            log.save_data(1, 0, 0)
        count(log, range(5000, 100_000))
        log.flush()
        assert points(log.run_dir, "csv") == points(log.run_dir) == every(100_000)
        stuck.free.set()
        until(lambda: stuck.position())
    assert points(log.run_dir, "stuck") == every(100_000)


@pytest.mark.filterwarnings("ignore:.*hangs")
def test_one_that_never_comes_back_costs_no_checkpoint_and_is_filled_by_the_next_attempt():
    stuck = Stuck()
    stuck.free.set()
    log = cl.LoggerManager({"jsonl": stuck}, patience_secs=0.5)
    count(log, range(5))
    log.save_data(1, 0, 0)
    log.save_data(2, 0, 0, lambda *_: (stuck.free.clear(), count(log, range(5, 10))))
    with pytest.warns(match="'jsonl' is incomplete.*replay .* --to jsonl --source jsonl"):
        log.close()
    (gap,) = json.loads((log.run_dir / "run.json").read_text())["attempts"][0]["gaps"]
    assert (gap["records"], gap["steps"]) == (5, {"metrics/step": [5, 9]})
    with support.manager("jsonl", resume=True) as log:
        assert log.restore_data() == (2, 0, 0)
    assert points(log.run_dir, "jsonl") == every(10)


class HangsOnce(OwnStore):
    """The next call of the hook that `hang` names waits to be let go."""

    def __init__(self):
        super().__init__()
        self.hang, self.free, self.thread = None, threading.Event(), None

    def wait_in(self, hook):
        if self.hang == hook:
            self.hang, self.thread = None, threading.current_thread()
            self.free.wait()

    def append(self, records):
        self.wait_in("append")
        super().append(records)

    def position(self):
        self.wait_in("position")
        return super().position()

    def come_back(self):
        self.free.set()
        self.thread.join()


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
@pytest.mark.parametrize("successor", ["is writing", "has ended"])
def test_a_call_that_hung_at_close_and_lands_after_the_next_attempts_writes_doubles_nothing(
    successor,
):
    log = cl.LoggerManager({"own": (first := HangsOnce())}, patience_secs=0.5)
    count(log, range(5))
    log.save_data(1, 0, 0)
    first.hang = "append"
    count(log, range(5, 10))
    log.save_data(2, 0, 0)
    log.close()
    with cl.LoggerManager({"own": OwnStore()}, resume=True) as log:
        log.restore_data()
        count(log, range(10, 15))
        log.flush()
        if successor == "is writing":
            first.come_back()
        log.save_data(3, 0, 0)
    if successor == "has ended":
        first.come_back()
        cl.LoggerManager({"own": OwnStore()}, resume=True).close()
    assert [record.step for record in OwnStore(log.run_dir / "own").read()] == list(range(15))


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
def test_a_store_that_comes_back_after_the_close_notes_no_position():
    log = cl.LoggerManager({"own": (store := HangsOnce())}, patience_secs=0.5)
    count(log, range(5))
    log.save_data(1, 0, 0)
    store.hang = "position"
    log.save_data(2, 0, 0)
    log.close()
    before = support.snapshot(log.run_dir)
    store.come_back()
    assert support.snapshot(log.run_dir) == before


def test_a_write_that_is_under_way_when_a_run_is_let_go_ends_first(monkeypatch):
    monkeypatch.setattr(store_follower, "_LAST_WRITE_SECS", 60)
    log = cl.LoggerManager({"own": (store := HangsOnce())}, flush_secs=0.05)
    store.hang = "append"
    count(log, [0])
    until(lambda: store.thread)
    threading.Timer(0.3, store.free.set).start()
    log._ready().abandon()
    assert store.position() == {"lines": 1}
    assert not (log.run_dir / "own/.late-write").exists()


def test_a_slow_child_is_waited_for_as_long_as_it_gets_somewhere():
    class Slow(MemoryLogger):
        batch_size = 10

        def append(self, records):
            time.sleep(0.2)
            super().append(records)

    with cl.LoggerManager([slow := Slow()], patience_secs=1.5) as log:
        count(log, range(120))
    assert (slow.points("x"), slow.status) == (every(120)["x"], "finished")


def test_a_process_that_is_suspended_while_it_waits_does_not_take_that_for_a_hang():
    script = """
import os, subprocess, time
import composable_logs as cl

class Suspended(cl.JsonlLogger):
    def append(self, records):
        time.sleep(0.2)
        pid = os.getpid()
        subprocess.run(f"kill -STOP {pid}; sleep 3; kill -CONT {pid}", shell=True, check=True)
        time.sleep(0.2)
        super().append(records)

with cl.LoggerManager({"jsonl": Suspended()}, patience_secs=2) as log:
    log.log({"x": 0}, 0)
"""
    assert "hangs" not in support.python("-c", script).stderr
    assert points(support.only_run(), "jsonl") == every(1)


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
@pytest.mark.parametrize(("call", "rest"), [(2, 18), (8 * 3600, 600)], ids=["time-out", "a night"])
def test_a_child_rests_after_a_slow_failure_for_ten_minutes_at_most(call, rest, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(health, "time", clock)
    child = health.Health(Secrets(), lambda: None).watch("remote", False, "continue")
    now = 0
    child.fail(TimeoutError(), call, "")
    now = rest - 1
    assert child.resting()
    now = rest + 1
    assert not child.resting()


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
def test_what_a_child_has_missed_waits_on_disk_and_not_in_memory():
    stuck, row = Stuck(), {f"m{i}": 0.5 for i in range(100)}
    log = cl.LoggerManager([stuck], patience_secs=0.2)
    tracemalloc.start()
    for step in range(60_000):  # 49 MB of numbers
        log.log(row, step)
    log.close()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


@pytest.mark.parametrize("background", [False, True])
def test_a_child_of_single_records_has_a_writer_only_if_it_asks(background):
    class Notes(MemoryLogger):
        def append(self, records):
            self.thread = threading.current_thread()
            super().append(records)

    with cl.LoggerManager([child := Notes(background=background)]) as log:
        count(log, range(3))
    assert child.points("x") == every(3)["x"]
    assert (child.thread is threading.current_thread()) != background


def test_another_librarys_logger_in_the_background_from_yaml_gets_records_and_marks_in_order():
    source = """
    import threading
    import composable_logs as cl
    calls = []
    class Theirs:
        def write(self, step_type, step, data): calls.append(step)
        def save_data(self, epoch, *_): calls.append(threading.current_thread().name)
        def restore_data(self): return 0, 0, 0
    """
    support.write("theirs.py", source)
    support.write("conf/logger/theirs.yaml", "theirs: {_target_: theirs.Theirs, background: true}")
    script = """
import composable_logs as cl, theirs
with cl.compose_logger("logger=[theirs]", config_dir="conf") as log:
    log.log({"x": 1}, 1); log.save_data(1, 1, 1); log.log({"x": 1}, 2)
print(theirs.calls)
"""
    assert support.python("-c", script).stdout == "[1, 'composable_logs theirs', 2]\n"


def test_a_store_of_single_records_is_written_at_once_on_the_callers_thread_and_rewound():
    class Single(OwnStore):
        batch_size = 1

        def append(self, records):
            assert threading.current_thread() is threading.main_thread() and len(records) == 1
            super().append(records)

    with cl.LoggerManager([child := Single()], on_error="raise") as log:
        for step in (1, 2):
            log.log({"x": step}, step)
            assert child.position() == {"lines": step}
            if step == 1:
                log.save_data(1, 0, 0)
        log.restore_data()
        log.log({"x": -2}, 2)
        assert [record.values for record in child.read()] == [(1,), (-2,)]


def test_flush_secs_0_has_each_record_in_the_files_when_the_call_returns():
    with support.manager("csv", flush_secs=0) as log:
        for step in range(3):
            log.log({"x": step}, step)
            assert points(log.run_dir, "csv") == every(step + 1)


@pytest.mark.filterwarnings("ignore:.*failed")
@pytest.mark.parametrize("kind", support.STORES)
def test_a_quota_that_passes_leaves_no_hole(kind, monkeypatch):
    def append(path, *rest, real=disk.append):
        if path.parent.name == kind and full:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        real(path, *rest)

    monkeypatch.setattr(disk, "append", append)
    with cl.LoggerManager([support.STORES[kind](), OwnStore()]) as log:
        for epoch in range(6):
            full = epoch in (0, 2, 3, 4)
            count(log, range(100 * epoch, 100 * epoch + 100))
            log.save_data(epoch, 0, 0)
    assert points(log.run_dir, kind) == every(600)


def test_records_wait_in_memory_while_the_journal_cannot_be_written():
    script = """
import resource, time, composable_logs as cl
def limit(size): resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
with cl.LoggerManager([cl.CsvLogger()], flush_secs=0.05) as log:
    for step in range(9000):
        log.log({"x": step}, step)
        if step == 2000:
            log.flush()
            limit(100)
        if step == 7000:
            try:
                log.save_data(1, 0, 0)
            except cl.LoggingError as error:
                print(error)
            limit(resource.RLIM_INFINITY)
"""
    assert "journal cannot be written" in support.python("-c", script).stdout
    assert points(run := support.only_run(), "csv") == points(run, "journal") == every(9000)


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
@pytest.mark.parametrize("kind", [*support.STORES, "own"])
def test_a_directory_that_is_deleted_under_a_live_run_is_written_again(kind):
    child = {**support.STORES, "own": OwnStore}[kind]()
    with cl.LoggerManager([child, MemoryLogger()]) as log:
        for epoch in range(3):
            count(log, range(10 * epoch, 10 * epoch + 10))
            log.save_data(epoch, 0, 0)
            if epoch != 1:
                shutil.rmtree(child.log_dir)
    assert [record.step for record in child.read()] == list(range(30))


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
@pytest.mark.parametrize("kind", support.STORES)
def test_files_that_are_deleted_in_the_moment_before_an_append_leave_no_hole(kind, monkeypatch):
    def append(path, *rest, real=disk.append):
        if path.parent.name == kind and not path.name.startswith(".") and once:
            once.pop()
            path.unlink()
            (path.parent / f".{kind}-sums").write_bytes(b"{}\n")  # as if begun anew by another file
        real(path, *rest)

    once = []
    monkeypatch.setattr(disk, "append", append)
    with support.manager(kind) as log:
        count(log, range(3))
        log.save_data(1, 0, 0)
        once.append(True)
        count(log, range(3, 30))
    assert not once and points(log.run_dir, kind) == every(30)


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
@pytest.mark.parametrize("saves_again", [False, True])
@pytest.mark.parametrize("kind", support.STORES)
def test_a_list_of_marks_that_is_deleted_under_a_live_run_leaves_no_hole(kind, saves_again):
    with support.manager(kind) as log:
        count(log, range(3))
        log.save_data(1, 0, 0)
        (log.run_dir / kind / f".{kind}-marks").unlink()
        if saves_again:
            log.save_data(2, 0, 0)
    with support.manager(kind, resume=True) as log:
        log.restore_data()
        count(log, range(3, 6))
    assert points(log.run_dir, kind) == every(6)


class Picky(OwnStore):
    """Refuses step 2."""

    batch_size = 2

    def append(self, records):
        if any(record.step == 2 for record in records):
            raise ValueError("not that one")
        super().append(records)


@pytest.mark.filterwarnings("ignore:.*failed")
@pytest.mark.parametrize("last", range(3, 9))
def test_a_store_that_has_left_a_batch_out_holds_no_later_checkpoint_back(last):
    log = cl.LoggerManager([Picky(), cl.CsvLogger()], flush_secs=99)
    for step in range(last):
        count(log, [step])
        log.save_data(step + 1, 0, 0)
    support.crash(log, flush=False)
    with cl.LoggerManager([own := OwnStore(), cl.CsvLogger()], resume=True) as log:
        assert log.restore_data() == (last, 0, 0)
    assert [record.step for record in own.read()] == list(range(last))


@pytest.mark.filterwarnings("ignore:.*failed")
def test_a_record_that_a_store_cannot_stand_does_not_hold_up_the_rest():
    children = [picky := Picky(), cl.CsvLogger()]
    with (
        pytest.warns(match="'own' is incomplete"),
        cl.LoggerManager(children, flush_secs=99) as log,
    ):
        count(log, range(8))
    assert [record.step for record in picky.read()] == [0, 1, 4, 5, 6, 7]
    (gap,) = json.loads((log.run_dir / "run.json").read_text())["attempts"][0]["gaps"]
    assert (gap["records"], gap["steps"]) == (2, {"metrics/step": [2, 3]})


def test_two_backends_alone_share_a_directory():
    for step in (1, 2):
        for store in (cl.JsonlLogger, cl.TensorboardLogger):
            log = store("out")
            assert log.restore_data()[0] == step - 1
            log.log({"x": step}, step)
            log.save_data(step, 0, 0)
            log.log({"x": 0}, 9)
    for store in (cl.JsonlLogger, cl.TensorboardLogger):
        assert [record.step for record in store("out").read()] == [1, 2, 9]


def test_a_backend_alone_that_is_never_closed_is_added_to_and_leaves_no_thread():
    before = set(threading.enumerate())
    for step in range(3):
        cl.CsvLogger("out").log({"x": step}, step)
    assert points("out") == every(3)
    assert not list(cl.CsvLogger("out").log_dir.glob("rewound"))
    until(lambda: set(threading.enumerate()) <= before)
