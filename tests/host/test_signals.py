"""Signals, forks and exits, in real processes."""

import signal
import subprocess
import sys

import pytest
import support
from support import points

import composable_logs as cl

START = """
import os, signal, sys, threading, time
import composable_logs as cl
from composable_logs.testing import MemoryLogger
"""


def script(body, check=True):
    return support.python("-c", START + body, check=check, timeout=200)


def terminated(body):
    """The exit code of a job that gets SIGTERM once it has printed a line."""
    with subprocess.Popen([sys.executable, "-c", START + body], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        job.terminate()
        try:
            return job.wait(60)
        finally:
            job.kill()


def assert_written(count):
    run = support.only_run()
    assert cl.load_run(run).status == "interrupted"
    assert points(run, "csv") == {"x": [(step, step) for step in range(count)]}


@pytest.mark.parametrize("in_a_call", [False, True])
def test_sigterm_during_a_long_c_call_ends_the_job_with_its_records_written(in_a_call):
    body = f"""
import hashlib
def work():
    threading.Timer(0.2, print, kwargs={{"flush": True}}).start()
    hashlib.pbkdf2_hmac("sha512", b"a", b"b", 2**31 - 1)
class Figure:
    savefig = lambda *_, **__: work()
log = cl.LoggerManager([cl.CsvLogger(), cl.JsonlLogger()], flush_secs=1000)
for step in range(5):
    log.log({{"x": step}}, step)
log.log({{"view": Figure()}}, 5) if {in_a_call} else work()
"""
    assert terminated(body) == 128 + signal.SIGTERM
    assert_written(5)


def test_a_job_that_is_suspended_while_sigterm_closes_it_still_finishes_closing():
    body = """
import subprocess
class Suspended(cl.CsvLogger):
    def append(self, records):
        pid = os.getpid()
        subprocess.run(f"kill -STOP {pid}; sleep 6; kill -CONT {pid}", shell=True, check=True)
        time.sleep(0.3)
        super().append(records)
log = cl.LoggerManager({"csv": Suspended()}, patience_secs=3, flush_secs=1000)
for step in range(5):
    log.log({"x": step}, step)
print(flush=True)
time.sleep(3600)
"""
    assert terminated(body) == -signal.SIGTERM
    assert_written(5)


@pytest.mark.parametrize("hook", ["append", "finish"])
@pytest.mark.parametrize("batch_size", [1, 256])
def test_sigterm_ends_a_job_whose_child_hangs(hook, batch_size):
    body = f"""
class Hangs(MemoryLogger):
    batch_size = {batch_size}
    def {hook}(self, given):
        if given == "interrupted" or given[-1].step == 4:
            time.sleep(3600)
log = cl.LoggerManager([Hangs(), cl.CsvLogger()], patience_secs=1)
threading.Timer(1, print, kwargs={{"flush": True}}).start()
for step in range(5):
    log.log({{"x": step}}, step)
time.sleep(3600)
"""
    assert terminated(body) in (-signal.SIGTERM, 128 + signal.SIGTERM)
    assert_written(5)


@pytest.mark.parametrize("handler", ["time_up", "Limit().once", "functools.partial(time_up, 0)"])
def test_a_handlers_exception_always_reaches_the_loop_and_nothing_is_lost(handler):
    body = f"""
import functools, warnings
warnings.simplefilter("error")
class TimeUp(Exception): pass
def time_up(*_): raise TimeUp
class Limit:
    def once(self, number, frame):
        signal.signal(number, signal.SIG_IGN)
        raise TimeUp
children = [cl.CsvLogger(), cl.TensorboardLogger(reduce="sum"), MemoryLogger()]
with cl.LoggerManager(children) as log:
    step = 0
    for round in range(150):
        signal.signal(signal.SIGALRM, {handler})
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.001 + round / 50_000)
            for _ in range(10**6):
                step += 1
                log.log({{"x": 1}}, step)
                if step % 300 == 0:
                    log.save_data(step, 0, 0)
            sys.exit("swallowed")
        except TimeUp:
            pass
print(step)
"""
    steps = int(script(body).stdout)
    found = [points(support.only_run(), source)["x"] for source in ("csv", "tensorboard")]
    assert found[0] == found[1] == sorted(set(found[0]))
    assert len(found[0]) >= steps - 150  # each time, the call that was cut into may be missing


def test_sys_exit_in_a_handler_is_a_system_exit():
    body = """
signal.signal(signal.SIGALRM, lambda *_: sys.exit(0))
with cl.LoggerManager([cl.CsvLogger()]):
    for _ in range(200):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            while True:
                for x in range(1000):
                    if x > 2000:
                        print(x)
        except SystemExit:
            pass
"""
    assert script(body).stdout == ""


def test_ctrl_c_while_a_users_store_appends_doubles_nothing():
    body = """
class Rows(cl.JsonlLogger):
    def append(self, records):
        super().append(records)
        if records[0].step == 0:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.05)
signal.signal(signal.SIGINT, signal.default_int_handler)
with cl.LoggerManager([Rows()]) as log:
    for step in range(10**8):
        log.log({"x": step}, step)
"""
    assert script(body, check=False).returncode == -signal.SIGINT
    steps = [step for step, _ in points(support.only_run(), "jsonl")["x"]]
    assert steps == list(range(len(steps)))


def test_a_handler_may_save_inside_a_save_or_a_rewind():
    body = """
real, countdown = os.fsync, 0
def fsync(descriptor):
    global countdown
    if (countdown := countdown - 1) == 0:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)
        time.sleep(0.05)
    real(descriptor)
os.fsync = fsync
signal.signal(signal.SIGALRM, lambda *_: log.save_data(step, 0, 0))
with cl.LoggerManager([cl.CsvLogger(), cl.JsonlLogger()]) as log:
    for step in range(24):
        countdown = step // 2 % 6 + 1 if step % 2 else 0
        log.log({"x": step, f"new{step}": 1}, step)
        log.save_data(step, 0, 0)
        log.flush()
        countdown = 0
        time.sleep(0.01)
        if step % 4 == 0:
            log.log({"x": -1}, 99)
            log.restore_data()
"""
    script(body)
    for source in ("csv", "jsonl", None):
        assert points(support.only_run(), source)["x"] == [(step, step) for step in range(24)]


@pytest.mark.parametrize("ending", ["log.close()", ""])
def test_workers_that_are_forked_before_the_first_use_share_one_run(ending):
    body = f"""
import multiprocessing
log = cl.LoggerManager([cl.CsvLogger()])
def work(i):
    log.log({{"x": i}}, i)
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(work, range(20), 1)
{ending}
"""
    script(body)
    run = support.only_run()
    assert sorted(points(run, "csv")["x"]) == [(i, i) for i in range(20)]
    assert cl.load_run(run).status == "finished"


def test_a_worker_that_opens_the_manager_itself_owns_the_run():
    body = """
log = cl.LoggerManager([cl.CsvLogger()])
if not os.fork():
    with log:
        log.log({"x": 1}, 0)
        log.save_data(1, 0, 0)
    os._exit(0)
assert os.wait()[1] == 0
"""
    script(body)
    assert points(support.only_run(), "csv") == {"x": [(0, 1)]}


def test_terminating_a_worker_at_once_is_not_taken_for_the_parents_signal():
    body = """
with cl.LoggerManager([cl.CsvLogger()]):
    for _ in range(50):
        if not (pid := os.fork()):
            time.sleep(60)
        os.kill(pid, signal.SIGTERM)
        os.wait()
    time.sleep(1.5)
"""
    script(body)
    assert cl.load_run(support.only_run()).status == "finished"


def test_with_the_hooks_off_the_program_is_left_alone():
    body = """
before = signal.getsignal(signal.SIGTERM), sys.exit
with cl.LoggerManager([cl.CsvLogger()], process_hooks=False) as log:
    log.log({"x": 1}, 0)
    assert (signal.getsignal(signal.SIGTERM), sys.exit) == before
    assert signal.set_wakeup_fd(-1) == -1
    if not os.fork():
        try:
            log.log({"x": 2}, 1)
        except cl.LoggingError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
"""
    assert "logging.process_hooks is false" in script(body).stdout
    assert points(support.only_run(), "csv") == {"x": [(0, 1)]}


def test_an_event_loops_wake_up_descriptor_is_left_in_place():
    body = """
_, theirs = os.pipe()
os.set_blocking(theirs, False)
signal.set_wakeup_fd(theirs)
with cl.LoggerManager([cl.CsvLogger()]):
    assert signal.set_wakeup_fd(theirs) == theirs
print(signal.set_wakeup_fd(-1) == theirs)
"""
    assert script(body).stdout == "True\n"
