"""The writer of a store, which can also go back and so can always be made whole."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from composable_logs.children.child import Child
from composable_logs.children.follower import Follower
from composable_logs.children.health import ChildHealth
from composable_logs.children.realign import Start, find_start
from composable_logs.core import disk, fence
from composable_logs.core.backend import StoreHooks
from composable_logs.core.errors import FilesChanged, LoggingError
from composable_logs.core.mark import Mark, Position, gates_of
from composable_logs.core.record import Record
from composable_logs.formats.cursors import LATE_WRITE, Cursor, CursorFile, moved
from composable_logs.host.status import raised_by_a_handler
from composable_logs.journal import blocks
from composable_logs.journal.blocks import Table
from composable_logs.journal.entries import Entry, token_of
from composable_logs.journal.history import History, read_note
from composable_logs.journal.writer import JournalWriter

#: Arrays cost more to set up than records, and less for each row.
_LEAST_ROWS_FOR_COLUMNS = 64
_LAST_WRITE_SECS = 1.0


class _Rewound(Exception):
    """The journal was rewound while the store was being written."""


class StoreFollower(Follower):
    """Notes the store's position at each mark, and takes it back there when the two disagree."""

    backend: StoreHooks
    _cursors: CursorFile

    def __init__(self, child: Child, health: ChildHealth, journal: JournalWriter) -> None:
        super().__init__(child, health, journal.dir)
        self._history = journal.history
        #: Counted, so that a request which comes during a realignment is not lost.
        self._realignments_asked = self._realignments_done = 0
        self._position: Position = {}
        #: The last entry that has been read, and the last that has a cursor.
        self._reached: Entry | None = None
        self._noted: Entry | None = None
        #: Records at the front of what follows that the store has already.
        self._skip = 0
        #: Whether it has refused a batch, which was then left out.
        self.has_holes = False
        #: For `replay`: the records handed over, and whether others were set aside.
        self.written, self.set_aside = 0, False
        #: Whether a call that changes the store is under way, and whether the run may be another's.
        self._is_writing = self._is_let_go = False

    @property
    def has_begun(self) -> bool:
        """Until the first realignment is asked for, the store's files are not touched."""
        return self._realignments_asked > 0

    @property
    def _must_realign(self) -> bool:
        return self._realignments_asked != self._realignments_done

    @property
    def can_hold_marks(self) -> bool:
        return super().can_hold_marks and not self.has_holes

    def cursor_file(self) -> CursorFile:
        return CursorFile(self.backend.log_dir, self.backend.kind)

    def realign_soon(self) -> None:
        """Have the store compared with the journal: when writing begins, and after a rewind."""
        self._realignments_asked += 1
        if not self.child.on_callers_thread:
            self.worker.wake()

    def missing(self) -> Iterator[Record]:
        if not self._must_realign:
            return super().missing()
        return self._history().records(self.name, self._report, self._noted_number())

    def flush(self, *, sync: bool) -> bool:
        if not self.has_begun:
            return True
        has_all = super().flush(sync=sync)
        if has_all and self.child.alone:  # it may never be closed
            self.try_hook(self.note_end)
        return has_all

    def catch_up(self) -> bool:
        return not self.has_begun or super().catch_up()

    def end(self) -> None:
        if not self.has_begun:
            return
        try:
            self._check_for_a_late_write()
            self.backend.check_files()
            if not self._must_realign:
                self._cursors.check()
        except FilesChanged:
            self._realignments_asked += 1
        super().end()
        if self.has_holes or self._must_realign:
            self._realignments_asked += 1
            super().end()
        if self.health.working:
            self.try_hook(self.note_end)

    def let_go(self) -> None:
        """After `give_up`, and before the run is free. A write under way gets a moment to end."""
        is_awaited = self._is_writing and not (self._is_let_go or self.still_hangs())
        try:
            if is_awaited and not self.child.on_callers_thread:
                self.worker.submit(lambda: None).wait(_LAST_WRITE_SECS)
        finally:
            self._is_let_go = True

    def note_end(self) -> None:
        """Note how far the store has got, so that a later attempt can go on from there."""
        entry = self._reached
        if entry is not None and entry is not self._noted and not (self._batch or self._skip):
            self._note(Cursor(entry=(entry.number, token_of(entry.path))), entry, sync=False)

    # The work

    def _work_through(self) -> None:
        failures = 0
        while True:
            try:
                if (asked := self._realignments_asked) != self._realignments_done:
                    self._realign()
                    self._realignments_done = asked
                return super()._work_through()
            except _Rewound:
                continue
            except FilesChanged:
                self._realignments_asked, failures = self._realignments_asked + 1, failures + 1
                if failures > 1:
                    raise

    def _before_entry(self) -> None:
        super()._before_entry()
        if self._must_realign:
            raise _Rewound

    def _realign(self) -> None:
        """Go back to the last point at which the store and the journal agree."""
        history, store = self._history(), self.backend
        if history.end and not history.written:
            raise LoggingError(f"{history.dir} is gone. Was the run moved or deleted?")
        with suppress(FilesChanged):
            store.check_files()
        disk.make_dir(store.log_dir)
        self._cursors = self.cursor_file()
        holds = None if store.reads_the_journal else store.position()
        is_spoiled = self._late_write_note.exists()
        cursors = [] if is_spoiled else self._cursors.read().cursors
        start = find_start(history, self.name, cursors, holds, self._report)
        if start.lacks_records or is_spoiled:
            self.health.warn(
                f"the files of {self.name!r}, in {store.log_dir}, are not as they were written. "
                "They are made whole from the journal, and what was there goes to rewound/"
            )
        # The cursors go first, so that none is left that points into what is set aside.
        newest = history.marks[-1].id if history.marks else None
        has_it = any(cursor.mark and cursor.mark.id == newest for cursor in start.cursors)
        self._check_turn()
        self._cursors.replace(start.cursors, None if has_it else newest)
        if is_spoiled:
            self._late_write_note.unlink(missing_ok=True)
        self._write(store.truncate, start.position)
        self.set_aside |= any(n > start.position.get(key, 0) for key, n in (holds or {}).items())
        self._queue_entries_from(start, history)

    def _write(self, hook: Callable[[Any], Any], argument: Any) -> Any:
        """A job that has lost its run during the call, or closed it, tells its successor.

        That could not tell by itself what has got into a user's store, whose files we do not know.
        """
        self._check_turn()
        try:
            self._is_writing = True
            return hook(argument)
        finally:
            is_late = self._is_let_go or not fence.is_ours(self._journal_dir)
            if is_late and not self.backend.reads_the_journal:
                with suppress(OSError):
                    self._late_write_note.touch()
            self._is_writing = False

    @property
    def _late_write_note(self) -> Path:
        return self.backend.log_dir / LATE_WRITE

    def _check_for_a_late_write(self) -> None:
        if self._late_write_note.exists():
            raise FilesChanged(f"an earlier job has written into {self.backend.log_dir}")

    def _queue_entries_from(self, start: Start, history: History) -> None:
        while self._entries and self._entries[0].number <= history.end:
            self._entries.popleft()
        self._entries.extendleft(reversed(history.between(start.after)))
        self._reached = self._noted = next(
            iter(history.between(start.after - 1, start.after)), None
        )
        self._position, self._skip = dict(start.noted), start.skip
        self._batch, self.has_holes = [], False
        self.health.forget_gaps()

    def _take(self, tables: list[Table]) -> None:
        own = [table for table in tables if self.name in table.shape.takers]
        rows = sum(map(len, own))
        if self.backend.reads_the_journal or self._append_columns(own):
            self.written += rows
            return
        records = blocks.taken_by(self.name, own, self._report)
        skipped = min(self._skip, len(records))
        self._batch += records[skipped:]
        self._skip, self.written = self._skip - skipped, self.written + len(records) - skipped

    def _append_columns(self, own: list[Table]) -> bool:
        if len(own) != 1 or own[0].others or len(own[0]) < _LEAST_ROWS_FOR_COLUMNS or self._skip:
            return False
        self._hand_over(everything=True)
        columns = own[0].numbers(own[0].shape.takers[self.name])
        return bool(self._write(self.backend.append_columns, columns))

    def _leaves_out(self, batch: list[Record], error: Exception) -> bool:
        left_out = self.backend.log_dir.is_dir() and super()._leaves_out(batch, error)
        self.has_holes |= left_out
        return left_out

    def _reach_mark(self, entry: Entry) -> None:
        meta, changed = read_note(entry)
        if self.name in (mark := Mark.from_json(meta)).stores and not self._skip:
            self._check_for_a_late_write()
            self._sync()
            self._note(Cursor(mark, gates=changed.get(gates_of(self.name), {})), entry, sync=True)

    def _note(self, cursor: Cursor, entry: Entry, *, sync: bool) -> None:
        if self.has_holes:  # with no cursor past the hole, the next realignment fills it
            return
        position = self.backend.position()
        cursor.moved = moved(self._position, position)
        if any(count < self._position.get(key, 0) for key, count in cursor.moved.items()):
            raise FilesChanged(f"{self.backend.log_dir} holds less than it did")
        self._check_turn()  # the store may have hung, and be another attempt's by now
        self._cursors.add(cursor, sync=sync)
        self._position, self._noted = dict(position), entry

    def _noted_number(self) -> int:
        return self._noted.number if self._noted else 0

    def _passed(self, entry: Entry) -> None:
        self._reached = entry
        super()._passed(entry)

    def _sync(self) -> None:
        try:
            super()._sync()
        except Exception:
            self._realignments_asked += 1  # what was not synced may be gone
            raise

    def _failed(self, error: BaseException) -> None:
        cut_short = not isinstance(error, Exception) or raised_by_a_handler(error)
        is_changed = isinstance(error, FilesChanged) or not self.backend.log_dir.is_dir()
        if self.has_begun and (cut_short or is_changed):
            self._realignments_asked += 1
