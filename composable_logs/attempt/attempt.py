"""One launch of a run, from opening its directory to its final status."""

import logging
import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from composable_logs.attempt.checkpoints import Checkpoints, Origin
from composable_logs.attempt.opening import open_journal, prepare_journal
from composable_logs.attempt.recorder import Phase, Recorder
from composable_logs.attempt.run_json import RunJson
from composable_logs.children.child import Child
from composable_logs.core import disk
from composable_logs.core.backend import Status
from composable_logs.core.errors import LoggingError, warn
from composable_logs.core.mark import CheckpointFn, Counters
from composable_logs.core.worker import Worker
from composable_logs.host import process
from composable_logs.host.forks import Inbox
from composable_logs.host.sigterm import CLOSER_THREAD
from composable_logs.host.status import raised_by_a_handler
from composable_logs.pipeline.unwritten import warn_of_the_unwritten
from composable_logs.readers.kinds import READERS
from composable_logs.restore.finished_job import FinishedJob, ends_of
from composable_logs.run.ranks import child_dir, rank_dir
from composable_logs.run.run import Run
from composable_logs.run.settings import RunSettings


class Attempt:
    """One launch of a run: its recorder, its checkpoints and its entry in `run.json`.

    With no `run`, as under `logger=[]`, it writes nothing.
    """

    def __init__(
        self, run: Run | None, children: Sequence[Child], settings: RunSettings, inbox: Inbox
    ) -> None:
        self.run = run
        self.recorder = Recorder(settings, inbox)
        self.checkpoints = Checkpoints(self.recorder, run, settings)
        #: Whether SIGTERM has come, and the app's own handler has let the program go on.
        self.signalled = False
        self._settings = settings
        self._clock = Worker("clock", self._tick, 1.0)
        if run is None:
            for child in children:  # a forked worker only needs to know what they would take
                self.recorder.add_taker(child)
            if inbox.in_worker:
                self.recorder.become_worker()
            return
        self._run_json = RunJson(run, self.recorder)
        try:
            open_journal(run, self.recorder)
            self.attach(children)
        except BaseException:
            if self._run_json.has_started:
                self.close("failed")
            self.abandon()  # otherwise `run.json` stays as it was
            raise
        self.recorder.on_writing = self._on_writing
        process.register(self, hooks=settings.process_hooks)

    # Starting

    def attach(self, children: Sequence[Child]) -> None:
        """Add children. Only before the first record."""
        run, recorder = self.run, self.recorder
        assert run is not None
        with recorder.pipeline.lock:
            members = [recorder.add(child, self._make_room(child, run)) for child in children]
            self.checkpoints.beginning = prepare_journal(run, recorder)
            if run.previous is not None or run.rank:
                self._restore(run)
            else:
                run.attempt["restored"] = None
                if self.checkpoints.origin is not Origin.NOWHERE:
                    self.checkpoints.restore(again=True)
            self._run_json.start()
            for member in members:
                try:
                    recorder.fanout.start(member, run.info())
                except Exception as error:
                    if raised_by_a_handler(error):
                        raise
                    name = member.child.name
                    raise LoggingError(f"logger.{name} cannot start: {error}") from error
            waits = (
                member.child.options["flush_secs"] or 4.0 for member in recorder.fanout.members
            )
            self._clock.period = min(max(min(waits) / 4, 0.02), 1.0)
            self._clock.wake()

    def _make_room(self, child: Child, run: Run) -> Path:
        place = self._run_json.places[child.name] = child.place(run.manifest.name, run.dir)
        disk.make_dir(rank_dir(run.dir, run.rank))
        return child_dir(run.dir, place, run.rank)

    def _restore(self, run: Run) -> None:
        self.checkpoints.restore(again=True)
        if run.rank:
            return
        mark, previous = self.recorder.mark, run.previous or {}
        run.attempt["restored"] = mark and {k: v for k, v in mark.facts().items() if k != "serial"}
        unchanged = self._settings.resume_epoch is None and not run.attempt["changed_params"]
        stores = {store.name for store in self.recorder.fanout.stores}
        is_finished_job = run.in_sweep and unchanged and "ends" in previous
        is_finished_job = is_finished_job and stores <= self.checkpoints.complete_children()
        self.recorder.finished_job = FinishedJob(previous["ends"]) if is_finished_job else None
        where = f"epoch {mark.epoch}" if mark else "its start, as it has no checkpoint"
        logging.getLogger("composable_logs").info("Resuming %s from %s", run.dir, where)

    def _on_writing(self) -> None:
        if self.run is not None and self.run.previous is not None:  # the children may be others
            self._run_json.write()

    # Calls

    def save(self, counters: Counters, step: int | None, function: CheckpointFn | None) -> None:
        self.checkpoints.save(counters, step, function)
        self._warn_of_a_harmed_journal()
        if self.run is not None:
            self._run_json.write()

    def add_params(self, params: Mapping[str, Any]) -> None:
        if (run := self.run) is not None:
            with self.recorder.call("log_params"):
                if self._run_json.add_params(params):
                    self.recorder.fanout.each(
                        lambda backend: backend.write_params(run.info().params)
                    )

    def each(self, kind: type, action: Callable[[Any], object]) -> None:
        """Do something with each backend of a class, under its error policy."""
        with self.recorder.call("a trainer's call"):
            self.recorder.fanout.each(action, kind)

    def _tick(self) -> None:
        recorder = self.recorder
        try:
            if recorder.pipeline.lock.acquire(timeout=0.05):
                try:
                    if recorder.phase in (Phase.OPEN, Phase.RESTORED, Phase.WRITING):
                        recorder.read_inbox()
                        recorder.fanout.tick()
                finally:
                    recorder.pipeline.lock.release()
        except Exception as error:
            recorder.health.defer(error)

    # For the process

    def on_sigterm(self) -> None:
        self.signalled = True
        self.recorder.fanout.hurry()

    def is_stuck(self, since: float) -> bool:
        return self.recorder.fanout.is_stuck(since)

    # Ending

    def close(self, status: Status) -> None:
        recorder, calm = self.recorder, status == "finished"
        # At SIGTERM, the main thread may be in a long call with the lock in hand.
        forced = threading.current_thread().name == CLOSER_THREAD
        locked = recorder.pipeline.lock.acquire(timeout=0.5 if forced else -1)
        try:
            if recorder.phase is Phase.CLOSING:  # a signal has cut into another `close`
                recorder.fanout.flush()
            if recorder.phase in (Phase.CLOSING, Phase.CLOSED, Phase.FORKED):
                return
            self._close(status)
        finally:
            if locked:
                recorder.pipeline.lock.release()
        if calm:
            recorder.health.raise_deferred()
        elif error := recorder.health.unraised:  # the caller has an exception already
            warn(str(error))

    def _close(self, status: Status) -> None:
        recorder, ending, ends = self.recorder, None, None
        try:
            try:
                recorder.read_inbox()
                status = self.checkpoints.before_close(status)
            except LoggingError as error:
                recorder.health.defer(error)
            job = recorder.finished_job
            ending = recorder.close(status)
            if ending == "finished" and self.run is not None and self.run.in_sweep:
                ends = job.ends if job else ends_of(recorder.pipeline.streams)
        finally:
            recorder.stop()
            if self.run is not None:
                self._run_json.end(ending or "interrupted", ends)
            self.abandon()
        if recorder.rewind is None:
            warn_of_the_unwritten(recorder.pipeline.streams)
        self._warn_of_what_is_missing()

    def _warn_of_a_harmed_journal(self) -> None:
        if (journal := self.recorder.fanout.journal) and journal.harmed_segment:
            self.recorder.health.warn(
                f"{journal.harmed_segment} was deleted or changed while the run was writing it. "
                "The next resume or replay mends the journal from the backends' files",
                "harmed journal",
            )

    def _warn_of_what_is_missing(self) -> None:
        self._warn_of_a_harmed_journal()
        for store in self.recorder.fanout.stores:
            if store.has_begun and (store.has_holes or not store.has_caught_up):
                self.recorder.health.warn(
                    f"{store.name!r} is incomplete ({store.health.reason}). The journal has every "
                    "record: to write the rest, run the job again with logging.resume, or run: "
                    f"{self._replay_command(store.name)} --source {shlex.quote(store.name)}"
                )
        for name in self.checkpoints.left_unfilled:
            self.recorder.health.warn(
                f"the run had finished and this attempt logged nothing, so {name!r} was not "
                f"filled. To fill it, run: {self._replay_command(name)}"
            )

    def _replay_command(self, child: str) -> str:
        assert self.run is not None
        config = [] if child in READERS else ["-cd", "ITS_CONFIG_DIR"]
        return shlex.join(["composable-logs", "replay", str(self.run.dir), *config, "--to", child])

    def abandon(self) -> None:
        """Let go of the run and the process, and write nothing more."""
        self.recorder.stop()
        self._clock.stop()
        process.unregister(self)
        if self.run is not None:
            self._run_json.stop()
            self.run.release()
