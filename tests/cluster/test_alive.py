"""Who is alive, on file systems where `flock` is missing or holds within one node only."""

import base64
import json
import os
import pickle
import shutil
import signal
import threading
import time
from pathlib import Path

import pytest
import support

import composable_logs as cl
from composable_logs.core.fence import TakenOver
from composable_logs.core.worker import Worker
from composable_logs.run.heartbeat import Claim, Life, judge

pytestmark = pytest.mark.warm("basics")

JOB = """
    import os, sys, time, nodes, support
    from composable_logs.core import disk
    from composable_logs.run import code

    sign, stop_at = int(sys.argv[1]), int(sys.argv[2])
    if is_slow_to_record_its_code := "SLOW_CODE" in os.environ:
        code.requirements = lambda: nodes.wait_for(f"go{sign}") or "late==1"

    def checkpoint(epoch, *_):
        with disk.replacing(path := log.run_dir / f"{epoch}.txt") as file:
            if os.environ.get("STOP_IN_SAVE") == str(epoch):
                pause()
            file.write(b"%d" % sign)
        return path

    def pause():
        provenance.wait(0 if is_slow_to_record_its_code else 200)
        print("stopped")
        if "FREEZE" in os.environ:
            nodes.freeze_between_writes(idle=provenance._worker)
        nodes.wait_for(f"go{sign}")
        provenance.wait(200)

    with support.manager(resume=True, stale_secs=float(os.environ.get("STALE", 2))) as log:
        print("restored", start := log.restore_data()[1])
        provenance = log._ready()._provenance
        for step in range(start + 1, 31):
            log.log_train_data({"x": sign * step}, step)
            if step % 10 == 0:
                log.save_data(step // 10, step, 0, checkpoint)
            if step == stop_at:
                pause()
"""
KINDS = ["shared", "local", "missing"]


@pytest.fixture
def job(start):
    script = support.write("job.py", JOB)
    shutil.copy(support.__file__, "support.py")
    return lambda sign, stop_at=0, **env: start(script, sign, stop_at, **env)


def attempts(run):
    return json.loads((run / "run.json").read_bytes())["attempts"]


def series(*signs):
    """With a sign for each ten steps."""
    return {"train/x": [(step, signs[(step - 1) // 10] * step) for step in range(1, 31)]}


@pytest.mark.parametrize("flock", KINDS)
def test_a_live_run_on_another_node_is_running_and_takes_no_second_writer(job, flock):
    first = job(1, 15, NODE="a", FLOCK=flock, STALE=20)
    first.until("stopped")
    assert cl.load_run(support.only_run()).status == "running"
    assert "is in use: a live process" in job(-1, NODE="b", FLOCK=flock).end(1)
    Path("go1").touch()
    first.end()
    support.assert_everywhere(support.only_run(), series(1, 1, 1))
    assert not list(support.only_run().glob(".lock-*"))


@pytest.mark.parametrize("flock", KINDS)
def test_a_job_that_is_requeued_at_once_waits_for_the_old_one_to_go_stale(job, flock):
    first = job(1, 15, NODE="a", FLOCK=flock, STALE=5)
    first.until("stopped")
    first.kill()
    (claim,) = support.only_run().glob(".lock-*")
    last_beat = claim.stat().st_mtime
    assert "restored 10" in job(-1, NODE="b", FLOCK=flock).end()
    assert attempts(support.only_run())[1]["started"] > last_beat + 4.9
    support.assert_everywhere(support.only_run(), series(1, -1, -1))


def test_on_one_node_a_dead_job_never_blocks_and_a_copy_is_not_alive(job):
    first = job(1, 15, FLOCK="missing", STALE=3600)
    first.until("stopped")
    assert cl.load_run(support.only_run()).status == "running"
    assert cl.load_run(shutil.copytree(support.only_run(), "copy")).status == "interrupted"
    first.kill()  # and not waited for, so that it keeps its pid
    assert "restored 10" in job(-1, FLOCK="missing").end()


def test_a_job_that_died_on_another_node_reads_as_interrupted_once_it_is_stale(job):
    first = job(1, 15, NODE="a", FLOCK="missing", STALE=3600)
    first.until("stopped")
    first.kill()
    first.wait()
    run = support.only_run()
    assert cl.load_run(run).status == "running"
    os.utime(next(run.glob(".lock-*")), (time.time() - 3601,) * 2)
    assert cl.load_run(run).status == "interrupted"


@pytest.mark.parametrize(
    "where",
    [{"stop_at": 15}, {"stop_at": 19}, {"STOP_IN_SAVE": 2}, {"stop_at": 15, "SLOW_CODE": 1}],
    ids=str,
)
@pytest.mark.parametrize("successor", ["has ended", "is running"])
def test_a_writer_that_was_taken_for_dead_and_comes_back_changes_nothing(job, where, successor):
    first = job(1, NODE="a", FLOCK="local", FREEZE=1, **where)
    first.until("stopped")
    assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1])
    second = job(-1, 25 * (successor == "is running"), NODE="b", FLOCK="local", STALE=20)
    second.until("stopped") if successor == "is running" else second.end()
    before = support.snapshot(run := support.only_run())
    Path("go1").touch()
    first.send_signal(signal.SIGCONT)
    said = first.end(1)
    assert "was taken over by another process" in said and "Warning" not in said
    if successor == "is running":
        Path("go-1").touch()
        assert "Warning" not in second.end()
    else:
        assert support.snapshot(run) == before
    support.assert_everywhere(run, series(1, -1, -1))
    assert [(run / f"{epoch}.txt").read_text() for epoch in (1, 2, 3)] == ["1", "-1", "-1"]
    assert [one["status"] for one in attempts(run)] == ["interrupted", "finished"]


def test_a_thread_that_wakes_after_the_lost_run_was_closed_writes_nothing():
    log, closed = support.manager("csv"), threading.Event()
    log.log({"x": 1}, 1)
    run = log._ready().run
    thread = Worker("late", lambda: None, None)
    late = thread.submit(lambda: closed.wait(60) and run.stored.write(run.dir))
    run.fence.is_lost = True
    with pytest.raises(TakenOver):
        log.close()
    closed.set()
    with pytest.raises(TakenOver):
        late.result()
    with support.manager("csv", append_to=log.run_dir) as script:  # the process itself may go on
        script.log({"y": 1}, 1)
    assert support.points(log.run_dir, "csv")["y"] == [(1, 1)]


def test_a_paused_job_keeps_its_run_where_flock_works_or_nobody_wants_it(job):
    first = job(1, 15, STALE=1)
    first.until("stopped")
    first.send_signal(signal.SIGSTOP)
    assert "is in use" in job(-1).end(1)
    Path("go1").touch()
    first.send_signal(signal.SIGCONT)
    first.end()
    support.assert_everywhere(support.only_run(), series(1, 1, 1))


def test_of_many_jobs_that_resume_at_once_one_writes(job):
    first = job(1, 15, FLOCK="missing")
    first.until("stopped")
    first.kill()
    rivals = [job(-1, 25, NODE=f"n{n}", FLOCK="missing", STALE=20) for n in range(4)]
    deadline = time.monotonic() + 200
    while sum(rival.poll() is None for rival in rivals) > 1:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    Path("go-1").touch()
    assert sorted(rival.wait(200) for rival in rivals) == [0, 1, 1, 1]
    support.assert_everywhere(support.only_run(), series(1, -1, -1))


def test_a_script_appends_beside_a_job_on_another_node(job, start):
    first = job(1, 15, NODE="a", FLOCK="local", STALE=20)
    first.until("stopped")
    script = """
        import sys, nodes, support
        with support.manager(append_to=sys.argv[1]) as log:
            log.log_test_data({"score": 7}, 10)
    """
    start(support.write("add.py", script), support.only_run(), NODE="b", FLOCK="local").end()
    Path("go1").touch()
    assert "Warning" not in first.end()
    support.assert_everywhere(support.only_run(), series(1, 1, 1) | {"test/score": [(10, 7)]})


def test_tags_from_many_nodes_at_once_are_all_kept(start):
    with support.manager("csv") as log:
        log.log({"x": 1}, 0)
    script = """
        import sys, nodes
        from pathlib import Path
        from composable_logs.run import tags
        Path(f"up{sys.argv[2]}").touch()
        nodes.wait_for("up0", "up1", "up2")
        for number in range(20):
            with tags.editing(Path(sys.argv[1])) as stored:
                stored.tags.append(f"t{sys.argv[2]}-{number}")
    """
    script = support.write("tag.py", script)
    for one in [start(script, log.run_dir, n, NODE=n, FLOCK="missing") for n in range(3)]:
        one.end()
    assert len(cl.load_run(log.run_dir).tags) == 60


@pytest.mark.parametrize(
    ("age", "still_for", "has_beaten", "life"),
    [
        (0.5, 0.1, False, Life.UNSURE),  # it may have been killed a moment ago
        (0.5, 0.1, True, Life.ALIVE),
        (10, 9, True, Life.UNSURE),
        (3600, 1, False, Life.UNSURE),  # our clock may be an hour ahead
        (3600, 1, True, Life.ALIVE),
        (31, 3.1, False, Life.DEAD),
        (-3600, 29, False, Life.UNSURE),  # or an hour behind
        (-3600, 31, False, Life.DEAD),
    ],
)
def test_the_rule(age, still_for, has_beaten, life):
    claim = Claim.new(Path(".lock"), "job", 30)
    assert judge(claim, age=age, still_for=still_for, has_beaten=has_beaten) is life


def test_stale_secs_is_checked():
    with pytest.raises(cl.ConfigError, match=r"logging\.stale_secs is 0"):
        support.manager("csv", stale_secs=0)


OWN_STORE = """
    import os, sys, nodes
    import composable_logs as cl
    from own_store import OwnStore

    sign = int(sys.argv[1])

    class Slow(OwnStore):
        def append(self, records):
            if sign < 0:
                print("writing")
                nodes.wait_for("late")
            super().append(records)

    with cl.LoggerManager({"own": Slow()}, resume=True, stale_secs=1, patience_secs=200) as log:
        log.restore_data()
        for step in (1, 2, 3):
            log.log({"x": sign * step}, step)
            log.save_data(step, 0, 0)
            if step == int(sys.argv[2]):
                print("waiting")
                nodes.wait_for("go")
"""


@pytest.mark.parametrize("step", [1, 3])
def test_a_late_write_into_a_users_store_is_mended(start, step):
    shutil.copy(support.ROOT / "tests/chaos/own_store.py", "own_store.py")
    script = support.write("own.py", OWN_STORE)
    old = start(script, -1, 0, NODE="a", FLOCK="missing")
    old.until("writing")
    old.send_signal(signal.SIGSTOP)
    new = start(script, 1, step, NODE="b", FLOCK="missing")
    new.until("waiting")
    Path("late").touch()
    old.send_signal(signal.SIGCONT)
    assert "taken over" in old.end(1)
    Path("go").touch()
    new.end()
    lines = (support.only_run() / "own/records.txt").read_bytes().split()
    assert [pickle.loads(base64.b64decode(line)).values[0] for line in lines] == [1, 2, 3]


def test_a_late_write_after_the_runs_end_is_named_until_a_resume_mends_it():
    with support.manager("csv") as log:
        log.log({"x": 1}, 1)
        log.save_data(1, 0, 0)
    with (log.run_dir / "csv/metrics.csv").open("a") as file:
        file.write("2,0,-1\n")
    (log.run_dir / "csv/.late-write").touch()
    with pytest.warns(cl.LoggingWarning, match="taken for dead has written into .*csv"):
        assert support.points(log.run_dir, "csv") == {"x": [(1, 1), (2, -1)]}
    with pytest.warns(cl.LoggingWarning, match="made whole from the journal"):
        support.manager("csv", resume=True).close()
    assert support.points(log.run_dir, "csv") == {"x": [(1, 1)]}
    assert not (log.run_dir / "csv/.late-write").exists()
