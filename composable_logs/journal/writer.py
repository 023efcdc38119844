"""The journal's own thread, which takes rows from memory to disk and tells the children."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from composable_logs.core.errors import LoggingError
from composable_logs.core.fence import TakenOver
from composable_logs.core.worker import Job, Worker
from composable_logs.journal.chain import Known
from composable_logs.journal.entries import Entry, Kind, Scans
from composable_logs.journal.history import History
from composable_logs.journal.rows import Row
from composable_logs.journal.segments import Draft, Segments, drafts_of

#: How much may wait in memory for a disk that refuses it, before the caller gets an error.
_MOST_UNWRITTEN_BYTES = 64 << 20
_RETRY_SECS = 0.5


class JournalWriter:
    """Adds to one rank's journal. Callers append to `waiting`; all else happens on its thread."""

    def __init__(
        self,
        history: History,
        rank: int,
        attempt: int,
        period: float | None,
        on_failure: Callable[[LoggingError], None],
    ) -> None:
        """`on_failure` hears of each write that fails with no caller waiting for it."""
        self.dir, self.rank = history.dir, rank
        #: The rows that have been logged and not yet written.
        self.waiting: list[Row] = []
        #: Called with each entry once it is written.
        self.listeners: list[Callable[[Entry], None]] = []
        self.worker = Worker("journal", self._write_quietly, period)
        self._segments = Segments(history, rank, attempt)
        self._scans = Scans()
        self._on_failure = on_failure
        self._unwritten: deque[Draft] = deque()
        self._unwritten_bytes = 0
        self._unannounced: list[Entry] = []
        self._retry_at = 0.0
        #: The last entry that the listeners have heard of.
        self.end = history.end

    @property
    def on_disk(self) -> Known:
        """The last entry that this writer has synced, or 0, and the segments."""
        return Known(self._segments.synced, self._segments.tokens)

    @property
    def harmed_segment(self) -> Path | None:
        """One that something else has deleted or changed while it was being written."""
        return self._segments.harmed

    @property
    def is_full(self) -> bool:
        """Whether no more can wait in memory for the disk."""
        return self._unwritten_bytes > _MOST_UNWRITTEN_BYTES

    def history(self) -> History:
        """Read from disk, as far as the listeners have heard."""
        known = Known(self.end, self._segments.tokens)
        history = History.read(self.dir, self.rank, known, self._scans)
        return history.until(known.end, at_least=known.end)

    def flush(self, *, sync: bool = False) -> None:
        """Wait until every row so far is written."""
        self.start_flush(sync=sync).result()

    def start_flush(self, *, sync: bool = False) -> Job:
        return self.worker.submit(partial(self._write, sync=sync))

    def keep_up(self) -> None:
        """For a caller that is far ahead: wait for the thread, so that memory stays bounded."""
        self.worker.submit(self._write_or_hold).result()

    def add_unannounced(self, rows: Iterable[Row], kept: int | None = None) -> None:
        """Add `rows` whole or not at all; with `kept`, after a rewind to that entry.

        No listener is told. Call it on the journal's thread, or before anything is logged.
        """
        self._write(sync=False)
        try:
            self._segments.add_at_once(rows, kept, self.worker.report_progress)
        except OSError as error:
            raise self._refusal(error) from error
        self.end = self._segments.end

    def _write_quietly(self) -> None:
        try:
            self._write_or_hold()
        except Exception as error:
            self._on_failure(error if isinstance(error, LoggingError) else self._refusal(error))

    def _write_or_hold(self) -> None:
        """While the disk refuses, rows wait in memory, up to a limit."""
        self._encode()
        if self.is_full or time.monotonic() >= self._retry_at:
            try:
                self._write(sync=False)
            except TakenOver:  # the attempt has been told
                return
            except LoggingError as error:
                self._retry_at = time.monotonic() + _RETRY_SECS
                if self.is_full:
                    raise
                self._on_failure(error)

    def _encode(self) -> None:
        if rows := self.waiting[:]:
            drafts = list(drafts_of(rows))
            del self.waiting[: len(rows)]
            self._unwritten += drafts
            self._unwritten_bytes += sum(map(_size, drafts))

    def _write(self, *, sync: bool) -> None:
        self._encode()
        try:
            while self._unwritten:
                self._unannounced.append(self._segments.add(self._unwritten[0]))
                self._unwritten_bytes -= _size(self._unwritten.popleft())
                self.worker.report_progress()
            # No child may hold a mark that a crash of the machine could take from the journal.
            if sync or any(entry.head.kind == Kind.MARK for entry in self._unannounced):
                self._segments.sync()
        except OSError as error:
            raise self._refusal(error) from error
        written, self._unannounced = self._unannounced, []
        for entry in written:
            for listener in self.listeners:
                listener(entry)
            self.end = entry.number

    def _refusal(self, error: Exception) -> LoggingError:
        return LoggingError(
            f"the journal in {self.dir} cannot be written ({error}), so no child that stores "
            "records is left working"
        )


def _size(draft: Draft) -> int:
    return len(draft.payload) + sum(map(len, draft.files.values()))
