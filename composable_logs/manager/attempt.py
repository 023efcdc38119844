"""One attempt at a run: its children, from the claim of the directory to the final status."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from composable_logs.core import disk
from composable_logs.core.backend import Status
from composable_logs.core.errors import LoggingError, warn
from composable_logs.core.mark import CheckpointFn, Counters, as_path
from composable_logs.core.store import Store
from composable_logs.manager import process
from composable_logs.manager.checkpoints import Checkpoints
from composable_logs.manager.children import Child
from composable_logs.manager.fanout import Fanout, warn_of_the_unwritten
from composable_logs.manager.inbox import Inbox
from composable_logs.manager.notes import Notes
from composable_logs.manager.resume import FinishedJob
from composable_logs.manager.route import Route
from composable_logs.run.ranks import child_dir, rank_dir
from composable_logs.run.run import Run
from composable_logs.run.secrets import Secrets
from composable_logs.run.settings import RunSettings

_SHARED_WITH_RANKS = (
    *("id", "epoch", "env_step", "gradient_step", "step"),
    *("wall_time", "path", "path_in_run"),
)


class Attempt:
    """With no `run`, as under `logger=[]`, it writes nothing."""

    def __init__(self, run: Run | None, children: Sequence[Child], settings: RunSettings) -> None:
        self.run = run
        self.fanout = Fanout(Secrets(settings.secret_keys))
        self.checkpoints = Checkpoints(self.fanout, run, settings, self._note)
        self.signalled = False
        self._settings = settings
        self._started: list[Route] = []
        self._inbox: Inbox | None = None
        self._stopped = threading.Event()
        if run is None:
            return
        self._notes = Notes(run, self.fanout, lambda: self.checkpoints.pending is None)
        try:
            self.attach(children)
        except BaseException:
            if "restored" in run.attempt:
                self.close("failed")
            run.release()  # otherwise `run.json` stays as it was
            raise
        process.register(self)
        threading.Thread(target=self._keep_time, name="composable_logs", daemon=True).start()

    # Starting

    def attach(self, children: Sequence[Child]) -> None:
        """Add children. Only before the first record."""
        run = self.run
        assert run is not None
        with self.fanout.lock:
            routes = [self._route_to(child, run) for child in children]
            if run.previous is not None or run.rank:
                self._restore(run)
            else:
                run.attempt["restored"] = None
                if self.checkpoints.restored:
                    self.checkpoints.restore(again=True)
            self._notes.update()
            run.save()
            for route in routes:
                try:
                    route.backend.start(run.info())
                except Exception as error:
                    raise LoggingError(f"logger.{route.name} cannot start: {error}") from error
                self._started.append(route)

    def _route_to(self, child: Child, run: Run) -> Route:
        place = self._notes.places[child.name] = child.place(run.manifest.name, run.dir)
        backend, route = child.backend, Route(child, self.fanout.health)
        backend._dir = child_dir(run.dir, place, run.rank)
        backend._drain = self.flush
        self.fanout.add(route)
        disk.make_dir(rank_dir(run.dir, run.rank))
        if isinstance(backend, Store):
            disk.make_dir(backend.log_dir)
        return route

    def _restore(self, run: Run) -> None:
        self.checkpoints.restore(again=True)
        if run.rank:
            return
        mark, previous = self.checkpoints.mark, run.previous or {}
        run.attempt["restored"] = mark and {key: getattr(mark, key) for key in _SHARED_WITH_RANKS}
        unchanged = self._settings.resume_epoch is None and not run.attempt["changed_params"]
        known = {name for name, child in run.manifest.children.items() if child["current"]}
        unchanged = unchanged and all(route.name in known for route in self.checkpoints.stores)
        if run.in_sweep and unchanged and "ends" in previous:
            self.checkpoints.finished_job = FinishedJob(previous["ends"])
        where = f"epoch {mark.epoch}" if mark else "its start, as it has no checkpoint"
        logging.getLogger("composable_logs").info("Resuming %s from %s", run.dir, where)

    def _note(self, *, anyway: bool = False) -> None:
        if self.run is not None:
            self._notes.write(anyway=anyway)

    # Calls

    @contextmanager
    def call(self, name: str) -> Iterator[None]:
        """Hold the lock for a call, and raise afterwards what the error policies ask for."""
        if self.fanout.forward:
            raise LoggingError(f"{name} belongs in the process that made the logger, not in a fork")
        with self.fanout.lock:
            if self.fanout.closed:
                raise LoggingError("this LoggerManager is closed")
            self._read_inbox()
            yield
            self.fanout.raise_deferred()

    def flush(self) -> None:
        if not self.fanout.forward and not self.fanout.closed:
            with self.call("flush"):
                self.fanout.flush()
                for route in self.fanout.routes:
                    if not isinstance(route.backend, Store) and route.health.working:
                        route.attempt(route.backend.sync)

    def save(self, counters: Counters, step: int | None, function: CheckpointFn | None) -> None:
        if function is not None and not callable(function):
            raise TypeError(
                f"save_checkpoint_fn is a function that saves a checkpoint, not {function!r}"
            )
        with self.call("save_data"):
            if not (old := self.checkpoints.is_old(counters)):
                self.checkpoints.make_durable()
        # Without the lock, as the function may take long, or wait for a thread that logs.
        path = as_path(function(*counters)) if function else None
        if path is not None and self.run is not None and os.path.isfile(path):
            disk.sync(Path(path))
        if not old:
            with self.call("save_data"):
                self.checkpoints.save(counters, step, path)
                self._note()

    def add_params(self, params: Mapping[str, Any]) -> None:
        if self.run is not None:
            with self.call("log_params"):
                before = dict(self.run.manifest.params)
                self.run.add_params(params)
                if self.run.manifest.params != before:
                    self._note(anyway=True)
                    for route in self.fanout.routes:
                        route.attempt(route.backend.write_params, self.run.info().params)

    def each(self, kind: type, action: Callable[[Any], object]) -> None:
        """Do something with each backend of a class, under its error policy."""
        with self.call("a trainer's call"):
            for route in self.fanout.routes:
                if isinstance(route.backend, kind):
                    route.attempt(action, route.backend)

    # The clock

    def _keep_time(self) -> None:
        while not self._stopped.wait(min(max(self._shortest_wait() / 4, 0.02), 1.0)):
            with self.fanout.lock:
                try:
                    if not self.fanout.closed:
                        self._tick()
                except Exception as error:
                    self.fanout.health.defer(error)

    def _tick(self) -> None:
        self._read_inbox()
        now = time.monotonic()
        for route in self._started:
            if now - route.flushed_at >= route.options["flush_secs"] / 2:
                route.flush()
            if route.health.working:
                route.attempt(route.backend.tick)
        if now - self._notes.written_at >= max(self._shortest_wait() / 2, 1.0):
            self._note()

    def _shortest_wait(self) -> float:
        return min((route.options["flush_secs"] or 4.0 for route in self._started), default=4.0)

    # Signals and forks

    def on_sigterm(self) -> None:
        self.signalled = True
        # In a thread of its own, since the handler may have cut into a call that holds the lock.
        flusher = threading.Thread(target=self._flush_quietly, daemon=True)
        flusher.start()
        flusher.join(0.5)

    def _flush_quietly(self) -> None:
        with self.fanout.lock:
            if not self.fanout.closed:
                self.fanout.flush()

    def before_fork(self) -> None:
        self._inbox = self._inbox or Inbox()

    def after_fork(self) -> None:
        assert self._inbox is not None
        self.fanout.lock, self.fanout.forward = threading.RLock(), self._inbox.send
        self.fanout.health.unraised = None
        self.fanout.slow_down()

    def _read_inbox(self) -> None:
        for record, setting in self._inbox.receive() if self._inbox else ():
            stream = self.fanout.stream(record.scope, record.axis, setting)
            if any(lane.reduces or lane.opens(record.step) for lane in stream.lanes):
                self.checkpoints.admit(stream, record)

    # Ending

    def close(self, status: Status) -> None:
        fanout, calm = self.fanout, status == "finished"
        with fanout.lock:
            if fanout.closed or fanout.forward:
                return
            fanout.closed = True
            self._stopped.set()
            try:
                status = self._close_children(status)
            finally:
                process.unregister(self)
                if self._inbox:
                    self._inbox.close()
                if self.run is not None:
                    self._end(self.run, "failed" if fanout.health.unraised else status)
                fanout.slow_down()
            if calm:
                fanout.raise_deferred()
            elif error := fanout.health.unraised:  # the caller has an exception already
                warn(str(error))
        if self.checkpoints.pending is None:
            warn_of_the_unwritten(fanout)

    def _close_children(self, status: Status) -> Status:
        try:
            self._read_inbox()
            status = self.checkpoints.close(status)
        except Exception as error:
            self.fanout.health.defer(error)
        self.fanout.flush()
        live = [route for route in self._started if not route.health.retired]
        for route in live:
            route.attempt(route.backend.sync)
        for route in live:
            route.attempt(route.backend.finish, "failed" if self.fanout.health.unraised else status)
        return status

    def _end(self, run: Run, status: Status) -> None:
        if status == "finished" and run.in_sweep:
            job = self.checkpoints.finished_job
            run.attempt["ends"] = job.ends if job else FinishedJob.ends_of(self.fanout)
        self._notes.end(status)
