"""A child's writer: it reads the journal's entries in order, and hands the child its share."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from composable_logs.children.child import Child
from composable_logs.children.health import ChildHealth
from composable_logs.core import fence
from composable_logs.core.backend import RunInfo, Status
from composable_logs.core.backoff import backoff
from composable_logs.core.errors import LoggingError
from composable_logs.core.mark import Mark
from composable_logs.core.record import Record
from composable_logs.core.worker import Job, Worker
from composable_logs.host.status import raised_by_a_handler
from composable_logs.journal import blocks
from composable_logs.journal.blocks import Table
from composable_logs.journal.entries import Damage, Entry, Kind
from composable_logs.journal.history import read_note, with_records

_OUTLOOK = "and it catches up from the journal when it works again"
#: Further behind than this, a follower keeps only where the entries lie, and reads them from disk.
_MOST_ENTRIES_IN_MEMORY = 32
#: A batch that is refused this often, and not by the system or the network, is left out.
_TRIES_FOR_A_BATCH = 3
_LONGEST_PAUSE = 5.0


class Follower:
    """Feeds one child from a thread of its own, so that it can be slow, fail or hang alone.

    The first group of methods is for other threads. The jobs are run through `ask`.
    """

    def __init__(self, child: Child, health: ChildHealth, journal_dir: Path) -> None:
        self.child, self.name, self.backend, self.health = child, child.name, child.backend, health
        self._journal_dir = journal_dir
        self._flush_secs = child.options["flush_secs"]
        period = min(max(self._flush_secs / 4, 0.02), 1.0) if self._flush_secs else 1.0
        self.worker = Worker(self.name, self._routine, period)
        self._tick_secs = 0.9 * period
        #: Whether the last wait for it was given up, and its last progress when that was done.
        self._hangs = False
        self._given_up_at: float | None = None
        self._entries: deque[Entry] = deque()
        #: The records that have been read from the entries and not yet stored.
        self._batch: list[Record] = []
        self._heard_rows = 0
        self._started = self._busy = False
        self._turn = threading.RLock()
        self._caught_up_at = self._ticked_at = time.monotonic()
        self._failures, self._retry_at = 0, 0.0

    # From other threads

    def hear(self, entry: Entry) -> None:
        """The journal has a new entry."""
        behind = len(self._entries) >= _MOST_ENTRIES_IN_MEMORY
        self._entries.append(entry._replace(payload=None) if behind else entry)
        self._heard_rows += entry.head.rows
        if self._is_due() and not self.child.on_callers_thread:
            self.worker.wake()

    def ask(self, action: Callable[[], Any]) -> Job:
        """Have something done on the child's thread."""
        if not self.child.on_callers_thread:
            return self.worker.submit(action)
        # A signal handler that has cut into the child's work leaves the rest to that.
        with self._turn:
            was_busy = self._busy
            job = Job((lambda: None) if was_busy else action)
            try:
                self._busy = True
                job.run()
            finally:
                self._busy = was_busy
        return job

    def tick_here(self) -> None:
        """For a child with no thread of its own, unless it is busy."""
        if self.child.on_callers_thread and self._turn.acquire(blocking=False):
            try:
                self.ask(self._tick)
            finally:
                self._turn.release()

    def wait(self, job: Job, patience: float) -> bool:
        """Whether the job was done, before the child had got nowhere for `patience` seconds."""
        progress_at = self.worker.progress_at
        # Time for which the whole process stood still is not the child's. So it always gets a
        # moment, and no one look at the job counts for much, however long it took.
        left = max(patience - (time.monotonic() - progress_at), min(patience, 1.0))
        while not job.done and not self.still_hangs():
            if self.worker.progress_at != progress_at:
                progress_at, left = self.worker.progress_at, patience
            if left > 0:
                began = time.monotonic()
                job.wait(0.02)
                left -= min(time.monotonic() - began, 0.1)
            else:
                self._given_up_at = progress_at
                self.health.stall(patience)
        self._hangs = not job.done
        return job.done

    @property
    def has_caught_up(self) -> bool:
        """Whether it had reached the journal's end when it was last waited for."""
        return self.health.working and not self._hangs and not self.still_hangs()

    @property
    def can_hold_marks(self) -> bool:
        return self.health.working and not self.still_hangs()

    def still_hangs(self) -> bool:
        return self.worker.progress_at == self._given_up_at

    def keeps_up(self) -> bool:
        """Whether it is worth waiting a moment for."""
        return self.health.working and not self.worker.is_slow()

    def give_up(self) -> None:
        """The attempt is over. A call that hangs is the last that the child gets."""
        self.worker.stop()

    def missing(self) -> Iterator[Record]:
        """The records that the child has not got."""
        yield from list(self._batch)
        for entry in with_records(list(self._entries)):
            yield from blocks.taken_by(
                self.name, blocks.tables_in(entry, self._report), self._report
            )

    # Jobs

    def start(self, run: RunInfo) -> None:
        self.backend.start(run)
        self._started = True

    def flush(self, *, sync: bool) -> bool:
        """Returns whether the child has everything."""
        if self.health.resting() or not self.catch_up():
            return False
        return not sync or self.try_hook(self._sync)

    def call(self, action: Callable[[], object]) -> bool:
        """One of the backend's hooks, after the records that came before it."""
        self.flush(sync=False)
        return self.try_hook(action)

    def end(self) -> None:
        """Before `finish`: the last try at getting everything into the child."""
        for _ in range(_TRIES_FOR_A_BATCH):
            if self.catch_up() or self.health.resting():
                break
        self.try_hook(self._sync)

    def finish(self, status: Status) -> None:
        self._started = False  # it gets no more records and no more ticks
        self.try_hook(partial(self.backend.finish, status))

    # The work

    def _is_due(self) -> bool:
        waited = time.monotonic() - self._caught_up_at
        return self._heard_rows >= self.backend.batch_size or waited >= self._flush_secs / 4

    def _routine(self) -> None:
        now = time.monotonic()
        if self._is_due() and now >= self._retry_at and not self.health.resting():
            self.catch_up()
        self._tick()

    def _tick(self) -> None:
        now = time.monotonic()
        if self._started and self.health.working and now - self._ticked_at >= self._tick_secs:
            self._ticked_at = now
            self.try_hook(self.backend.tick)

    def catch_up(self) -> bool:
        """The one repair. It serves a child that was slow, failing, damaged, added or away."""
        self._heard_rows, self._caught_up_at = 0, time.monotonic()
        if not self._started:
            return False
        if not self.try_hook(self._work_through):
            self._failures += 1
            self._retry_at = time.monotonic() + backoff(self._failures, 0.05, _LONGEST_PAUSE)
            return False
        self._failures, self._retry_at = 0, 0.0
        self.health.recover()
        return True

    def _work_through(self) -> None:
        self._hand_over(everything=True)  # what the last try has left
        for _ in range(len(self._entries)):
            entry = self._entries[0]
            self._before_entry()
            if entry.head.kind == Kind.MARK:
                self._hand_over(everything=True)
                self._reach_mark(entry)
            tables = blocks.tables_in(entry, self._report) if any(with_records([entry])) else []
            self._take(tables)
            self._passed(self._entries.popleft())
            self._hand_over(everything=self._is_heavy(tables))
        self._hand_over(everything=True)

    def _take(self, tables: list[Table]) -> None:
        self._batch += blocks.taken_by(self.name, tables, self._report)

    def _hand_over(self, *, everything: bool) -> None:
        size = self.backend.batch_size
        while len(self._batch) >= (1 if everything else size):
            self._check_turn()
            batch = self._batch[:size]
            try:
                self._write(self.backend.append, batch)
            except Exception as error:
                if not self._leaves_out(batch, error):
                    raise
            del self._batch[: len(batch)]
            self._failures = 0
            self.worker.report_progress()

    def _write(self, hook: Callable[[Any], Any], argument: Any) -> Any:
        return hook(argument)

    def _is_heavy(self, tables: list[Table]) -> bool:
        """Whether the batch may now be large for its length, with wide records or media."""
        own = (table for table in tables if self.name in table.shape.takers)
        return any(t.others or len(t.shape.names) * len(self._batch) > 1 << 16 for t in own)

    def _leaves_out(self, batch: list[Record], error: Exception) -> bool:
        """So that one record which a child cannot stand does not hold up all that follow."""
        passing = (
            isinstance(error, OSError | LoggingError)
            or self.child.options["on_error"] != "continue"
        )
        if passing or self._failures + 1 < _TRIES_FOR_A_BATCH or raised_by_a_handler(error):
            return False
        self.health.lose(batch)
        return True

    def _before_entry(self) -> None:
        self._check_turn()

    def _check_turn(self) -> None:
        if self.worker.stopped:
            raise _Over
        fence.check(self._journal_dir)

    def _reach_mark(self, entry: Entry) -> None:
        self._sync()
        self.backend.hear_of_mark(Mark.from_json(read_note(entry)[0]))

    def _passed(self, entry: Entry) -> None:
        self.worker.report_progress()

    def _sync(self) -> None:
        self.backend.sync()

    def _failed(self, error: BaseException) -> None:
        """A hook has raised."""

    def _report(self, damage: Damage) -> None:
        self.health.warn(f"{damage}. What it held is left out of {self.name!r}")

    def try_hook(self, action: Callable[[], object]) -> bool:
        """Call the backend under its error policy. Returns whether that worked."""
        if self.worker.stopped:
            return False
        self.worker.report_progress()
        try:
            self._check_turn()
            action()
        except (_Over, fence.TakenOver):
            return False
        except BaseException as error:
            self._failed(error)
            if not isinstance(error, Exception) or raised_by_a_handler(error):
                if self.child.on_callers_thread:
                    raise
                error = LoggingError(repr(error))
            assert isinstance(error, Exception)
            self.health.fail(error, time.monotonic() - self.worker.progress_at, _OUTLOOK)
            return False
        return True


class _Over(BaseException):
    """The attempt has ended without waiting for this child, which must write no more."""
