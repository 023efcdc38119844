"""Real processes that end in every way."""

import signal
import subprocess
import sys
import time

import pytest
import support

import composable_logs as cl

START = """
import os, signal, sys, time
import composable_logs as cl
{before}
log = cl.LoggerManager([cl.CsvLogger(), cl.TensorboardLogger()], flush_secs=1000)
for step in range(5):
    log.log({{"x": step}}, step)
"""
TERM = "os.kill(os.getpid(), signal.SIGTERM); time.sleep(0.2)"
HANDLER = "signal.signal(signal.SIGTERM, lambda *_: {})"


@pytest.mark.parametrize(
    ("before", "ending", "status", "code"),
    [
        ("", "log.close()", "finished", 0),
        ("", "", "finished", 0),
        ("", "1 / 0", "failed", 1),
        ("", "with log: 1 / 0", "failed", 1),
        ("", "try: 1 / 0\nfinally: log.close()", "failed", 1),
        ("", "with log: sys.exit(0)", "finished", 0),
        ("", "with log: sys.exit(3)", "failed", 3),
        ("", "sys.exit(3)", "failed", 3),
        ("", "def main(): sys.exit('no')\ntry: main()\nfinally: print()", "failed", 1),
        ("", "try: sys.exit(3)\nexcept SystemExit: pass", "finished", 0),
        ("", HANDLER.format("sys.exit(0)") + f"\n{TERM}", "interrupted", 0),
        ("", "signal.raise_signal(signal.SIGINT)", "interrupted", -signal.SIGINT),
        ("", "with log: signal.raise_signal(signal.SIGINT)", "interrupted", -signal.SIGINT),
        ("", TERM, "interrupted", -signal.SIGTERM),
        (HANDLER.format("sys.exit(7)"), f"with log: {TERM}", "interrupted", 7),
        (HANDLER.format("sys.exit(0)"), TERM, "interrupted", 0),
        (HANDLER.format("os._exit(7)"), TERM, "interrupted", 7),
        (HANDLER.format("None"), TERM, "finished", 0),
        ("", HANDLER.format("sys.exit(0)") + f"\nwith log: {TERM}", "interrupted", 0),
        ("", "with log: sys.exit(143)", "interrupted", 143),
        ("", "log.flush(); os.kill(os.getpid(), 9)", "interrupted", -9),
    ],
)
def test_everything_is_written_and_the_status_is_true(before, ending, status, code):
    script = f"signal.signal(signal.SIGINT, signal.default_int_handler)\n{before}"
    done = support.python("-c", START.format(before=script) + ending, check=False)
    assert done.returncode == code, done.stderr
    run = support.only_run()
    assert cl.load_run(run).status == status
    for source in ("csv", "tensorboard"):
        assert support.points(run, source) == {"x": [(step, step) for step in range(5)]}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("delay", [0.011, 0.023, 0.037])
def test_a_signal_in_the_thick_of_logging_tears_and_doubles_nothing(number, delay):
    loop = f"""
import threading
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer({delay}, os.kill, (os.getpid(), {int(number)})).start()
with log:
    for step in range(5, 10**7):
        log.log({{"x": step}}, step)
"""
    support.python("-c", START.format(before="") + loop, check=False)
    run = support.only_run()
    assert cl.load_run(run).status == "interrupted"
    found = [cl.load_run(run, s).metrics.step.tolist() for s in ("csv", "tensorboard")]
    assert all(steps == list(range(len(steps))) for steps in found)
    assert len(found[0]) - len(found[1]) in (0, 1)  # the call that was cut into


def test_a_hydra_job_that_raises_without_closing_has_failed():
    body = "log = instantiate(cfg.logging)\nlog.log({'x': 1 / cfg.d}, 0)"
    support.python(support.hydra_app(body, "d: 0"), "-m", "d=1,0", "logger=[csv]", check=False)
    assert [cl.load_run(run).status for run in support.runs()] == ["failed", "finished"]


def test_a_multiprocessing_worker_ends_its_own_run():
    import multiprocessing

    def job():
        support.manager("csv").log({"x": 1}, 0)

    worker = multiprocessing.get_context("fork").Process(target=job)
    worker.start()
    worker.join()
    run = cl.load_run(support.only_run())
    assert (run.status, len(run.metrics)) == ("finished", 1)


def test_a_quiet_loop_is_flushed_and_a_live_run_cannot_be_resumed():
    code = START.format(before="").replace("1000", "0.2") + "print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as job:
        job.stdout.readline()
        run, deadline = support.only_run(), time.monotonic() + 60
        while len(cl.load_run(run).metrics) < 5:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert cl.load_run(run).status == "running"
        with pytest.raises(cl.LoggingError, match="live process"):
            support.manager("csv", resume=True).restore_data()
        job.kill()
    assert support.manager("csv", resume=True).run_dir == run


def test_our_signal_handler_is_gone_after_close():
    before = signal.getsignal(signal.SIGTERM)
    with support.manager("csv"):
        assert signal.getsignal(signal.SIGTERM) is not before
    assert signal.getsignal(signal.SIGTERM) is before


def test_a_signal_handler_that_saves_in_the_thick_of_logging_doubles_nothing():
    loop = """
def save(*_):
    log.save_data(1, 0, 0)
    signal.setitimer(signal.ITIMER_REAL, 0.0013)

signal.signal(signal.SIGALRM, save)
save()
with log:
    for step in range(5, 60_000):
        log.log({"x": step}, step)
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
"""
    support.python("-c", START.format(before="") + loop)
    for source in ("csv", "tensorboard"):
        assert cl.load_run(support.only_run(), source).metrics.step.tolist() == [*range(60_000)]
