"""The entries of a journal that the bucket lacks, and how many of them may go."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from composable_logs.bucket.kept import Kept
from composable_logs.bucket.marks import LiveMarks, is_on_disk, mark_in
from composable_logs.bucket.snapshot import Snapshot
from composable_logs.core.mark import Mark
from composable_logs.journal.entries import Entry, token_of
from composable_logs.journal.history import Scanner


class Item(NamedTuple):
    """An entry, which stands for the entries before it too, back to the last item."""

    entry: Entry
    mark: Mark | None


class Backlog:
    """The queue of one writer's entries that have not been sent.

    No mark goes before its checkpoint, and no entry before an earlier one. A mark whose checkpoint
    was deleted before its turn waits for the next mark that has one.
    """

    def __init__(self, scanner: Scanner, kept: Kept, fork_mark: str | None) -> None:
        self.items: list[Item] = []
        #: Of the entries that have been sent: the marks that count, and the last entry.
        self.marks = LiveMarks()
        self._last: Entry | None = None
        self._scanner, self._kept, self._fork_mark = scanner, kept, fork_mark

    def read_on(self, sent: dict[Path, int]) -> None:
        """`sent` has the bytes of each segment that are in the bucket."""
        for entry in self._scanner.new_entries():
            if mark := mark_in(entry):
                self._kept.note_mark(mark, entry.number)
            if not self.items and entry.end <= sent.get(entry.path, 0):
                self.marks.read(entry, mark)
                self._last = entry
                continue
            if mark and is_on_disk(mark):
                # A fork copies its first checkpoint just before it writes its first segment.
                is_a_copy = mark.id == self._fork_mark
                moment = entry.path.stat().st_mtime if is_a_copy else mark.wall_time
                self._kept.adopt(mark, moment)
            if self.items and _can_be_merged(self.items[-1], entry) and not mark:
                self.items.pop()
            self.items.append(Item(entry, mark))

    def snapshots(self) -> Iterator[Snapshot]:
        """The checkpoints that have yet to be sent, in order."""
        for _, mark in self.items:
            if mark and (snapshot := self._waiting_for(mark)):
                yield snapshot

    def ready(self, *, is_last: bool) -> list[Item]:
        """The items at the front that may be sent now. `is_last` says that no round follows."""
        held: int | None = None
        for number, (_, mark) in enumerate(self.items):
            if mark and mark.id in self._kept.saved:
                held = None
            elif mark and mark.id in self._kept.pending:
                if held is None:  # a fork's first segment comes whole or not at all
                    held = 0 if mark.id == self._fork_mark else number
                if self._waiting_for(mark):
                    return self.items[:held]
        # A dropped checkpoint's successor may have a snapshot already, and no mark yet.
        may_come = any(map(self._waiting_for, (s.mark for s in [*self._kept.pending.values()])))
        return self.items[: held if may_come and not is_last else None]

    def note_sent(self, items: list[Item]) -> None:
        for entry, mark in items:
            self.marks.read(entry, mark)
            self._last = entry
            if mark and is_on_disk(mark):
                self._kept.note_sent(mark)
        del self.items[: len(items)]

    def as_far_as_sent(self, run: dict[str, Any]) -> dict[str, Any]:
        """The fields of `run.json`, saying no more than the bucket's journal bears out."""
        tokens, last = self._scanner.tokens, self._last
        run["journal_end"] = last.number if last else 0
        run["journal_segments"] = tokens[: tokens.index(token_of(last.path)) + 1] if last else []
        for number in {item.entry.head.attempt for item in self.items}:
            for attempt in run["attempts"][number - 1 : number]:
                attempt.pop("ends", None)
                if attempt["status"] == "finished":
                    is_last = attempt is run["attempts"][-1]
                    attempt["status"] = "running" if is_last else "interrupted"
        if self.items and run["status"] == "finished":
            run["status"] = "running"
        return run

    def _waiting_for(self, mark: Mark) -> Snapshot | None:
        snapshot = self._kept.pending.get(mark.id)
        is_done = snapshot is None or snapshot.is_dropped or mark.id in self._kept.saved
        return None if is_done else snapshot


def _can_be_merged(item: Item, following: Entry) -> bool:
    """Whether the following entry can stand for it, so that an outage costs little memory."""
    one, other = ((e.path, e.head.rewind, e.head.attempt) for e in (item.entry, following))
    return item.mark is None and one == other
