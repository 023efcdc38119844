"""Random logs, saves, faults, resumes, appending scripts and forks, against a model of the promise.

The model keeps the calls that survive, and says what a run that made only those would hold.
"""

import errno
import os
import random
import shutil
import signal
import tempfile
import threading
from pathlib import Path

import pytest
import support
from chaos import damage
from chaos.own_store import OwnStore
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from services.servers import until

import composable_logs as cl
from composable_logs.core import disk
from composable_logs.testing.memory import points_of

AXES = {"train": 1, "test": 1, "update": 2, "info": 0, "metrics": 3}
child = st.tuples(st.integers(1, 5), st.sampled_from(["last", "last", "sum", "max"]))
action = st.one_of(
    st.tuples(st.sampled_from(list(AXES)), st.integers(0, 3), st.sampled_from(["a", "ab", "b"])),
    st.tuples(st.sampled_from(list(AXES)), st.integers(0, 1), st.just("a")),
    st.tuples(st.just("save")),
    st.tuples(
        st.just("crash"),
        st.sampled_from(["flushed", "unflushed", "exception", "signal", "power", "rollback"]),
        st.sets(st.sampled_from(list(support.STORES))),  # left out at the relaunch
    ),
    st.tuples(st.just("handler"), st.sampled_from(["saves", "raises"])),
    st.tuples(st.sampled_from(["quota", "delete"]), st.sampled_from(list(support.STORES))),
    st.tuples(st.just("hang")),
    st.tuples(st.just("append"), st.integers(1, 12), st.sampled_from(["closes", "dies", "stays"])),
    st.tuples(st.just("fork"), st.sets(st.sampled_from(list(support.STORES)))),
)


def expected_points(calls, interval, how):
    """Each series of a run that made these calls, one for each step of a scope, and closed."""
    found = {}
    for scope in AXES:
        own = [(step, values) for s, step, values in calls if s == scope]
        last, window = None if scope == "metrics" else -1, {}
        for i, (step, values) in enumerate(own):
            window = {} if how == "last" else window
            for name, value in values.items():
                window.setdefault(name, []).append(value)
            closing = how != "last" and i == len(own) - 1
            if last is None or step - last >= interval or closing:
                for name, held in window.items():
                    series = name if scope == "metrics" else f"{scope}/{name}"
                    found.setdefault(series, []).append(
                        (step, (max if how == "max" else sum)(held))
                    )
                last, window = step, {}
    return found


class TimeUp(Exception):
    pass


class Signaller(cl.Backend):
    """Has a signal come in the middle of a call."""

    keeps_records = False
    armed = False

    def append(self, records):
        if Signaller.armed:
            Signaller.armed = False
            signal.raise_signal(signal.SIGUSR1)


class Hanging(OwnStore):
    """It takes every call, so the others can be filled exactly."""

    free = threading.Event()

    def append(self, records):
        self.free.wait()
        super().append(records)


class World:
    """A job with its faults, and beside it the calls that should survive."""

    def __init__(self, root, children, patch):
        self.root, self.children = root, children
        self.calls, self.steps, self.mark = [], [0, 0, 0, 0], None
        self.full, self.synced = set(), {}
        #: What scripts have appended, those that are still open, and the run that was forked.
        self.appended, self.scripts, self.parent = [], [], None
        append, fsync = disk.append, os.fsync

        def limited(path, *rest):
            if path.parent.name in self.full:
                raise OSError(errno.EDQUOT, "Disk quota exceeded")
            append(path, *rest)

        def noted(descriptor):
            self.synced[os.fstat(descriptor).st_ino] = os.fstat(descriptor).st_size
            fsync(descriptor)

        patch.setattr(disk, "append", limited)
        patch.setattr(os, "fsync", noted)
        Hanging.free.set()
        Signaller.armed = False
        self.launch(())

    def launch(self, left_out):
        intervals = ("train_interval", "test_interval", "update_interval", "info_interval")
        loggers = {
            kind: support.STORES[kind](reduce=how, **dict.fromkeys((*intervals, "interval"), n))
            for kind, (n, how) in self.children.items()
            if kind not in left_out
        }
        loggers |= {"own": Hanging(), "signaller": Signaller()}
        options = {"train_interval": 1, "update_interval": 1, "patience_secs": 60}
        options |= {"resume": True, "fork_from": self.parent, "record_code": False}
        self.log = cl.LoggerManager(loggers, root_dir=self.root, **options)
        assert self.log.restore_data() == tuple(self.steps[:3])

    def call(self, scope, advance, names, value):
        self.steps[AXES[scope]] += advance
        step, values = self.steps[AXES[scope]], dict.fromkeys(names, value)
        if not any(call[:2] == (scope, step) for call in self.calls):
            self.calls.append((scope, step, values))
            method = "log" if scope == "metrics" else f"log_{scope}_data"
            try:
                getattr(self.log, method)(values, step)
            except TimeUp:  # the record was in by then, and the loop goes on
                self.log.flush()

    def save(self, *_):
        self.log.save_data(*self.steps[:3])
        self.mark = list(self.steps), len(self.calls)

    def handler(self, what):
        def time_up(*_):
            raise TimeUp

        signal.signal(signal.SIGUSR1, self.save if what == "saves" else time_up)
        Signaller.armed = True

    def quota(self, kind):
        self.full ^= {kind}

    def delete(self, kind):
        damage.delete_backend(self.log.run_dir, kind)

    def hang(self):
        hangs = Hanging.free.is_set()
        (Hanging.free.clear if hangs else Hanging.free.set)()
        self.log._ready().recorder.fanout.patience = 0.02 if hangs else 60

    def append(self, step, ending):
        script = cl.LoggerManager(append_to=self.log.run_dir)
        self.appended.append((step, len(self.calls)))
        script.log_test_data({"appended": len(self.calls)}, step)
        script.flush()
        {"closes": cl.LoggerManager.close, "dies": support.crash, "stays": self.scripts.append}[
            ending
        ](script)

    def close_scripts(self):
        while self.scripts:
            self.scripts.pop().close()

    def fork(self, left_out):
        """The job goes on in a fork of its newest checkpoint, and the parent is deleted."""
        if self.mark:
            self.crash("flushed", left_out, forks=True)
            self.appended = [point for point in self.appended if point[0] <= self.steps[1]]
            self.close_scripts()
            shutil.rmtree(self.parent)

    def crash(self, how, left_out, forks=False):
        if not Hanging.free.is_set():
            self.hang()
            until(
                lambda: not any(f.still_hangs() for f in self.log._ready().recorder.fanout.stores)
            )
        if how in ("exception", "signal"):
            self.log.close("failed" if how == "exception" else "interrupted")
        elif how != "rollback":
            support.crash(self.log, flush=how == "flushed")
        steps, before = self.mark or ([0, 0, 0, 0], 0)
        late = [c for c in self.calls[before:] if self.mark and c[0] != "metrics"]
        self.steps = list(steps)
        self.calls[before:] = late = [c for c in late if c[1] <= steps[AXES[c[0]]]]
        if how == "power":
            # A late record is promised to outlive the process, and not the machine.
            spared = (self.log.run_dir / "journal").glob("*") if late else ()
            spared = [*spared, *self.log.run_dir.glob("journal/appended/*/*")]  # nor is a flush
            synced = self.synced | {path.stat().st_ino: 2**62 for path in spared}
            damage.lose_unsynced_ends(self.log.run_dir, synced, random.Random(len(self.calls)))
        self.parent = self.log.run_dir if forks else self.parent
        if how == "rollback":
            assert self.log.restore_data() == tuple(steps[:3])
        else:
            self.launch(left_out)


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
@pytest.mark.usefixtures("no_waiting_for_the_disk")
@settings(
    max_examples=int(os.environ.get("MODEL_EXAMPLES", 150)),
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.fixed_dictionaries(dict.fromkeys(support.STORES, child)), st.lists(action, min_size=12))
def test_a_resumed_run_reads_like_one_that_made_only_the_surviving_calls(children, actions):
    before = signal.getsignal(signal.SIGUSR1)
    with tempfile.TemporaryDirectory() as root, pytest.MonkeyPatch.context() as patch:
        world = World(Path(root), children, patch)
        try:
            for value, (kind, *details) in enumerate(actions):
                if kind in AXES:
                    world.call(kind, *details, value)
                else:
                    getattr(world, kind)(*details)
            world.full.clear()
            world.save()
            if len(world.log.loggers) < len(children) + 2 or not Hanging.free.is_set():
                world.crash("flushed", ())
            world.log.close()
            world.close_scripts()
        finally:
            Hanging.free.set()
            signal.signal(signal.SIGUSR1, before)
        for kind, (interval, how) in (children | {"own": (1, "last")}).items():
            found = support.points(support.only_run(root), kind)
            assert sorted(found.pop("test/appended", [])) == sorted(world.appended), kind
            assert found == expected_points(world.calls, interval, how), kind
        stored = points_of(list(OwnStore(world.log.run_dir / "own").read()))
        assert sorted(stored.pop("test/appended", [])) == sorted(world.appended)
        assert stored == expected_points(world.calls, 1, "last")
