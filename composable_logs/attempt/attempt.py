"""One launch of a run, from opening its directory to its final status."""

import logging
import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from composable_logs.attempt.checkpoints import Checkpoints, Origin
from composable_logs.attempt.live_intake import LiveIntake
from composable_logs.attempt.opening import open_journal, prepare_journal
from composable_logs.attempt.provenance import Provenance
from composable_logs.attempt.recorder import Phase, Recorder
from composable_logs.attempt.run_json import RunJson
from composable_logs.attempt.sampling import Sampling
from composable_logs.attempt.shortfalls import warn_of_a_harmed_journal, warn_of_what_is_missing
from composable_logs.bucket.hold import Hold
from composable_logs.bucket.layout import fetch_the_unnumbered
from composable_logs.bucket.uploader import Uploader
from composable_logs.children.child import Child
from composable_logs.core import disk
from composable_logs.core.backend import Status
from composable_logs.core.errors import LoggingError, warn
from composable_logs.core.fence import TakenOver
from composable_logs.core.mark import CheckpointFn, Mark
from composable_logs.core.worker import Worker
from composable_logs.host import process
from composable_logs.host.forks import Inbox
from composable_logs.host.sigterm import CLOSER_THREAD
from composable_logs.host.status import raised_by_a_handler
from composable_logs.pipeline.unwritten import warn_of_the_unwritten
from composable_logs.restore.finished_job import FinishedJob, ends_of
from composable_logs.run import remarks
from composable_logs.run.origin import error_facts
from composable_logs.run.ranks import child_dir, rank_dir
from composable_logs.run.run import Run
from composable_logs.run.settings import RunSettings


class Attempt:
    """One launch of a run: its recorder, its checkpoints and its entry in `run.json`.

    With no `run`, as under `logger=[]`, it writes nothing.
    """

    def __init__(
        self,
        run: Run | None,
        children: Sequence[Child],
        settings: RunSettings,
        inbox: Inbox,
        hold: Hold | None = None,
    ) -> None:
        """A run in a bucket comes with a `hold`."""
        self.run = run
        self.run_dir = run.dir if run else None
        #: Called at the end, once the run's lock is free.
        self.after_close: Callable[[], object] = lambda: None
        self.recorder = Recorder(settings, inbox)
        self.checkpoints = Checkpoints(self.recorder, run, settings)
        #: Whether SIGTERM has come, and the app's own handler has let the program go on.
        self.signalled = False
        self._settings = settings
        self._clock = Worker("clock", self._tick, 1.0)
        self._provenance: Provenance | None = None
        self._sampling: Sampling | None = None
        self._uploader: Uploader | None = None
        self._intake = LiveIntake(self.recorder) if run and not run.rank else None
        #: Whether a trainer has given params that the children have not heard of.
        self._has_new_params = False
        self._is_ending = False
        if run is None:
            for child in children:  # a forked worker only needs to know what they would take
                self.recorder.add_taker(child)
            if inbox.in_worker:
                self.recorder.become_worker()
            return
        self._run_json = RunJson(run, self.recorder)
        run.fence.on_loss = partial(self.recorder.refuse_calls, run.fence.error)
        try:
            if hold:
                hold.on_loss, hold.attempt = run.fence.lose, len(run.manifest.attempts)
                self.checkpoints.uploader = self._new_uploader(hold, run.dir)
            if run.manifest.parent and not run.previous:
                self._run_json.write_ahead()
            open_journal(run, self.recorder)
            self.attach(children)
            if hold and self._uploader:
                self._uploader.start()
                fetch_the_unnumbered(hold.head, run.dir)
                self.checkpoints.fetch_restored()
            if not run.rank:
                self._describe(run)
        except BaseException as error:
            if self._run_json.has_started:
                self.close("failed", error)
            run.site.leave()
            self.abandon()  # otherwise `run.json` stays as it was
            raise
        self.recorder.on_writing = self._on_writing
        if settings.system_secs:
            self._sampling = Sampling(run, self.recorder, settings.system_secs)
        process.register(self, hooks=settings.process_hooks)

    # Starting

    def attach(self, children: Sequence[Child]) -> None:
        """Add children. Only before the first record."""
        run, recorder = self.run, self.recorder
        assert run is not None
        with recorder.pipeline.lock:
            members = [recorder.add(child, self._make_room(child, run)) for child in children]
            self.checkpoints.beginning = prepare_journal(run, recorder)
            if run.has_a_past or run.rank:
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

    def _new_uploader(self, hold: Hold, run_dir: Path) -> Uploader:
        self._uploader = Uploader(hold, run_dir, self._settings, self.recorder.health.warn)
        return self._uploader

    def _describe(self, run: Run) -> None:
        remarks.on_masked_params(run.job, self._settings.secrets, resumed=bool(run.previous))
        self._provenance = Provenance(run, self._settings, self._run_json, self.recorder.health)
        if not run.is_idle:
            self._provenance.keep()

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
        goes_back = self._settings.resume_epoch is not None and not self._settings.fork_from
        unchanged = not goes_back and not run.attempt["changed_params"]
        stores = {store.name for store in self.recorder.fanout.stores}
        is_finished_job = run.in_sweep and unchanged and "ends" in previous
        is_finished_job = is_finished_job and stores <= self.checkpoints.complete_children()
        self.recorder.finished_job = FinishedJob(previous["ends"]) if is_finished_job else None
        where = f"epoch {mark.epoch}" if mark else "its start, as it has no checkpoint"
        parent = None if previous else run.manifest.parent
        what = f"Forking {parent['name']} into" if parent else "Resuming"
        name = self._uploader.address if self._uploader else run.dir
        logging.getLogger("composable_logs").info("%s %s from %s", what, name, where)

    def _on_writing(self) -> None:
        """The attempt takes the run over, unless it only fills a finished run's new store."""
        if (run := self.run) is None or not run.has_a_past:
            return
        takes_over = run.is_idle and not (self._is_ending and run.stored.status == "finished")
        if takes_over:
            self._run_json.change(run.take_over)
        else:
            self._run_json.write()  # the children may be others
        if takes_over and self._provenance:
            self._provenance.keep()
        if takes_over and self._has_new_params:
            self._send_params(run)

    # Calls

    def save(self, mark: Mark, function: CheckpointFn | None) -> None:
        self.checkpoints.save(mark, function)
        self.checkpoints.warn_of_lost_results()
        warn_of_a_harmed_journal(self.recorder)
        if self.run is not None:
            self._run_json.write()

    def add_params(self, params: Mapping[str, Any]) -> None:
        if (run := self.run) is not None:
            with self.recorder.call("log_params"):
                are_new, changed = self._run_json.add_params(params)
                self._has_new_params |= are_new
                if are_new and not run.is_idle:
                    self._send_params(run)
                if self._provenance:
                    self._provenance.hear_of_params()
                ignore = self._settings.resume_ignore
                remarks.on_trainer_params(run.dir.name, changed, run.changed_params(), ignore)

    def _send_params(self, run: Run) -> None:
        self.recorder.fanout.each(lambda backend: backend.write_params(run.info().params))

    def best_rule(self) -> dict[str, str] | None:
        """The `metric` and `mode` by which the run's best checkpoint is chosen."""
        return self.run.manifest.best if self.run else None

    def note_best(self, rule: dict[str, str]) -> None:
        if self.run is not None:
            self._run_json.change(partial(setattr, self.run.manifest, "best", rule))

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
                        recorder.write_held(only_old=True)
                        recorder.fanout.tick()
                    if self._intake:
                        self._intake.tick()
                    if self._sampling:
                        self._sampling.hand_to_children()
                finally:
                    recorder.pipeline.lock.release()
        except Exception as error:
            recorder.health.defer(error)

    # For the process

    def on_sigterm(self) -> None:
        self.signalled = True
        self.recorder.fanout.hurry()

    def is_stuck(self, since: float) -> bool:
        is_sending = self._uploader and self._uploader.is_closing  # which has limits of its own
        return not is_sending and self.recorder.fanout.is_stuck(since)

    # Ending

    def close(self, status: Status, cause: BaseException | None = None) -> None:
        """`cause` is the exception that ends it, if any."""
        recorder, calm = self.recorder, status == "finished"
        # At SIGTERM, the main thread may be in a long call with the lock in hand.
        forced = threading.current_thread().name == CLOSER_THREAD
        locked = recorder.pipeline.lock.acquire(timeout=0.5 if forced else -1)
        try:
            if recorder.phase is Phase.CLOSING:  # a signal has cut into another `close`
                recorder.fanout.flush()
            if recorder.phase in (Phase.CLOSING, Phase.CLOSED, Phase.FORKED):
                return
            with suppress(TakenOver):
                self._close(status, cause)
        finally:
            if locked:
                recorder.pipeline.lock.release()
        if self.run is not None and self.run.fence.is_lost:
            if calm:
                raise self.run.fence.error()
            if not isinstance(cause, TakenOver):
                warn(str(self.run.fence.error()))
            return
        try:
            self.after_close()
        except (LoggingError, OSError) as error:
            warn(
                f"what was appended has not reached the backends ({error}). Nothing is lost. Run: "
                f"composable-logs sync {shlex.quote(str(self.run_dir))}"
            )
        if calm:
            recorder.health.raise_deferred()
        elif unraised := recorder.health.unraised:  # the caller has an exception already
            warn(str(unraised))

    def _close(self, status: Status, cause: BaseException | None) -> None:
        recorder, ending, ends = self.recorder, None, None
        with suppress(OSError):  # the writes below report it
            if self.run is not None and not self.run.fence.holds():
                self.abandon()
                return
        try:
            try:
                recorder.read_inbox()
                self._is_ending = True
                self._before_children_finish(status, cause)
                status = self.checkpoints.before_close(status)
                if self._intake:
                    self._intake.take_in()
                if self._sampling:
                    self._sampling.stop()
                    self._sampling.hand_to_children()
            except LoggingError as error:
                recorder.health.defer(error)
            job = recorder.finished_job
            ending = recorder.close(status)
            if ending == "finished" and self.run is not None and self.run.in_sweep:
                ends = job.ends if job else ends_of(recorder.pipeline.streams)
        finally:
            try:
                if ending is None:  # an exception, as from a signal handler, has cut into it
                    with suppress(LoggingError):
                        recorder.fanout.sync_journal()
                recorder.stop()
                self._note_end(ending or "interrupted", ends)
                self._send_the_rest()
            finally:
                self.abandon()
        if recorder.rewind is None:
            warn_of_the_unwritten(recorder.pipeline.streams)
            with suppress(LoggingError):  # a journal that cannot be read is reported below
                self.checkpoints.warn_of_lost_results()
        if self.run_dir is not None:
            warn_of_what_is_missing(recorder, self.run_dir, self.checkpoints.left_unfilled)

    def _before_children_finish(self, status: Status, cause: BaseException | None) -> None:
        """MLflow's sender finds the commit and the error in `run.json`."""
        if self._provenance and not self._provenance.is_done:
            with suppress(LoggingError):  # closing tries again, and says so
                # A Ctrl-C in the wait must cost no record, and the stores can write meanwhile.
                self.recorder.fanout.sync_journal()
                self.recorder.fanout.wake_stores()
            self._provenance.wait(1 if status == "interrupted" else self._settings.patience_secs)
        if status == "failed" and cause is not None:
            self._note_error(cause)

    def _note_error(self, cause: BaseException) -> None:
        if (run := self.run) is not None:
            error = error_facts(cause, self._settings.secrets)
            self._run_json.change(partial(run.attempt.setdefault, "error", error))

    def _note_end(self, status: Status, ends: Mapping[str, Any] | None) -> None:
        if status == "failed" and (cause := self.recorder.health.unraised):
            self._note_error(cause)
        if self._provenance:  # the attempt may have taken the run over just now
            self._provenance.wait(1)
        if self.run is not None:
            self._run_json.end(status, ends)

    def _send_the_rest(self) -> None:
        if self._uploader:
            if self._provenance:
                self._provenance.stop()  # which completes the output
            left = self._uploader.close()
            if left and not (self.run and self.run.fence.is_lost):
                self.recorder.health.warn(left)

    def abandon(self) -> None:
        """Let go of the run and the process, and write nothing more."""
        self.recorder.stop()
        self._clock.stop()
        process.unregister(self)
        if self._sampling:
            self._sampling.stop()
        if self._provenance:
            self._provenance.stop()
        if self._uploader:
            self._uploader.stop()
        if self.run is not None:
            self._run_json.stop()
            self.run.release()
