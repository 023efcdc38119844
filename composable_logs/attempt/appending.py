"""A script that adds results to a run, and changes nothing else in it."""

import socket
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from composable_logs.attempt.attempt import Attempt
from composable_logs.attempt.checkpoints import Checkpoints
from composable_logs.attempt.recorder import Recorder
from composable_logs.bucket.client import Bucket, BucketError
from composable_logs.bucket.copies import Copy, Depth, deepen
from composable_logs.bucket.hold import Hold
from composable_logs.children.child import Child
from composable_logs.core import disk
from composable_logs.core.backend import BackendHooks, Status
from composable_logs.core.base import LazyLogger
from composable_logs.core.errors import LoggingError, warn
from composable_logs.core.mark import Counters
from composable_logs.core.record import EVERYTHING, Record, series_name
from composable_logs.host import process
from composable_logs.host.forks import Inbox
from composable_logs.journal import appended
from composable_logs.journal import history as journals
from composable_logs.journal.history import History
from composable_logs.journal.rows import part_of
from composable_logs.readers.shares import StoredShares
from composable_logs.readers.stored import StoredRun
from composable_logs.restore.choice import marked_at
from composable_logs.restore.lookup import look_up, written_over
from composable_logs.run.job import Job
from composable_logs.run.launch import Launch
from composable_logs.run.lock import is_locked
from composable_logs.run.manifest import FORMAT_VERSION, Manifest
from composable_logs.run.origin import error_facts, origin_of
from composable_logs.run.redact import Redactor
from composable_logs.run.settings import RunSettings
from composable_logs.run.site import Site

CANNOT_SAVE = (
    "save_data is an error under logging.append_to, which only adds results. To train on, use "
    "logging.resume or logging.fork_from"
)


class Appending(Attempt):
    """Takes an attempt's place under `logging.append_to`. It needs no lock on the run.

    Its records go to a journal of its own, which `journal/appended.py` describes. Of the children
    that it is given it feeds only those that keep nothing, such as the console.
    """

    run_dir: Path

    def __init__(
        self,
        children: Sequence[Child],
        options: Mapping[str, Any],
        settings: RunSettings,
        site: Site,
        job: Job,
        inbox: Inbox,
        take_in: Callable[[Path], object],
    ) -> None:
        """`options` has its intervals. `take_in` gets what has been appended into the backends."""
        super().__init__(None, (), settings, inbox)
        self.run_dir = site.named("append_to", settings.append_to or "")
        deepen(self.run_dir, Depth.RECORDS)
        self._target = run = Manifest.read(self.run_dir)
        if run.format_version < FORMAT_VERSION and is_locked(self.run_dir):
            raise LoggingError(f"an earlier release is writing {self.run_dir}. Append when it ends")
        self.checkpoints = _Lookups(self.recorder, self.run_dir, settings)
        self.checkpoints.restore()
        if run.parent and not run.journal_end and self.recorder.mark is None:
            raise LoggingError(f"{self.run_dir} is a fork that has not copied its parent yet")
        self._take_in = take_in
        self._script: dict[str, Any] = {"started": time.time(), "host": socket.gethostname()}
        self._script |= origin_of(job, settings.secrets)
        self._script["note"] = settings.note and Redactor(settings.secrets).text(settings.note)
        name = f"{datetime.now(UTC):%Y%m%d%H%M%S%f}-{uuid.uuid4().hex[:8]}"
        self._dir = self.run_dir / journals.DIR_NAME / appended.DIR_NAME / name
        if not (launch := Launch.detect()).rank:
            stores = _AllStores(StoredShares(run.children), self.recorder)
            shown = [child for child in children if not child.backend.keeps_records]
            self._start([Child(appended.TAKER, stores, {**options, "background": False}), *shown])
        elif settings.ranks == "all":
            warn("logging.ranks is 'all', and only rank 0 appends to a run")
        elif launch.may_go_alone:
            warn(
                f"task {launch.rank} appends nothing, as only rank 0 does. If each task is an "
                "evaluation of its own, set RANK=0 and WORLD_SIZE=1"
            )

    def _start(self, children: Sequence[Child]) -> None:
        recorder, info = self.recorder, self._target.info(self.run_dir)
        recorder.open_journal(History(self._dir, []), 0, 0)
        for child in children:
            recorder.fanout.start(recorder.add(replace(child, takes_any_order=True), None), info)
        recorder.on_writing = self._on_writing
        self._clock.wake()
        process.register(self, hooks=self._settings.process_hooks)

    def best_rule(self) -> dict[str, str] | None:
        return self._target.best

    def _on_writing(self) -> None:
        """A script that logs nothing leaves no trace."""
        if self._is_ending:
            return
        if Manifest.read(self.run_dir).format_version < FORMAT_VERSION:
            self._take_in(self.run_dir)  # which gives it a journal
        disk.make_dir(self._dir)
        self._write_script("running")
        if copy := Copy.at(self.run_dir):  # its backends get the records wherever it next runs
            writer = f"script-{self._dir.name}"
            hold = Hold(Bucket(copy.address), writer, self._settings.stale_secs)
            self._new_uploader(hold, self.run_dir).start()
            hold.keep_alive()
        else:
            self.after_close = lambda: self._take_in(self.run_dir)

    def _note_error(self, cause: BaseException) -> None:
        self._script.setdefault("error", error_facts(cause, self._settings.secrets))

    def _note_end(self, status: Status, ends: Mapping[str, Any] | None) -> None:
        if self._dir.is_dir():
            self._script["ended"] = time.time()
            self._write_script(status)

    def _write_script(self, status: Status) -> None:
        mark = self.recorder.mark
        facts = {**self._script, "status": status, "epoch": mark.epoch if mark else None}
        try:
            disk.write_json(self._dir / appended.SCRIPT_FILE, facts)
        except OSError as error:
            self.recorder.health.warn(f"{self._dir} could not be written: {error}")


class _Lookups(Checkpoints):
    """The run's checkpoints, which can be loaded and not gone back to."""

    def __init__(self, recorder: Recorder, run_dir: Path, settings: RunSettings) -> None:
        super().__init__(recorder, None, settings)
        self._dir = run_dir
        self._has_looked = False

    def restore(self, *, again: bool = False) -> None:
        """Each call looks afresh, so a script can follow a live job."""
        if self._has_looked and (copy := Copy.at(self._dir)):
            try:
                copy.update(Depth.RECORDS)
            except BucketError as error:
                self._recorder.health.warn(f"there may be newer checkpoints: {error}", "lookup")
        self._has_looked = True
        mark, is_overwritten = look_up(
            self._dir, Manifest.read(self._dir), self._settings.resume_epoch
        )
        if mark and is_overwritten and self._settings.resume_epoch is not None:
            self._recorder.health.warnings.once(written_over(mark))
        self._recorder.mark = mark

    def resume_at(self, counters: Counters, step: int | None) -> None:
        marks = StoredRun.open(self._dir).marks()
        self._recorder.mark = marked_at(marks, counters) or self._recorder.mark

    def prepare(self, counters: Counters) -> bool:
        raise LoggingError(CANNOT_SAVE)


class _AllStores(LazyLogger, BackendHooks):
    """Stands for the run's own stores. It keeps nothing, and warns of what none of them takes."""

    holds = EVERYTHING
    keeps_records = False

    def __init__(self, shares: StoredShares, recorder: Recorder) -> None:
        super().__init__()
        self._shares, self._health = shares, recorder.health

    def append(self, records: Sequence[Record]) -> None:
        for record in records if self._shares.stores else ():
            parts = (part_of(record, columns) for columns in self._shares(record).values())
            for name in set(record.names).difference(*(part.names for part in parts)):
                self._health.warn(
                    f"{series_name(record.scope, name)!r} is appended to the journal alone: the "
                    "backends exclude it, or cannot hold it. load_run(source='journal') has it"
                )
