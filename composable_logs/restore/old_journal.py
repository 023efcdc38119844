"""What an import can still take from a journal that is damaged."""

from collections.abc import Callable, Collection, Iterator
from itertools import pairwise

from composable_logs.core.mark import GateState, Mark
from composable_logs.core.record import Record
from composable_logs.journal.history import History, read_note
from composable_logs.journal.rows import ANYONE, Row, Shape, ShapeCache


class OldJournal:
    """The journal that an import replaces, copied a stretch at a time. It may be empty.

    A stretch lies between two marks, and None stands for the run's start or its end.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self.marks = {mark.id: mark for mark in history.marks}
        #: The stores for which it has a hole, and those that it was made without.
        self.incomplete, self.unread = history.incomplete, history.unread
        self._copied_until = 0
        self._shapes = ShapeCache()

    def reaches(self, end: Mark | None) -> bool:
        """Whether it can be copied up to a mark. What is before a lost one goes with the next."""
        return bool(self._history.written) and (end is None or end.id in self.marks)

    def is_whole(self, start: Mark | None, end: Mark | None) -> bool:
        """For the next stretch."""
        if not (self.reaches(start) and self.reaches(end)):
            return False
        return all(entry.is_intact() for entry in self._history.between(*self._span(end)))

    def stores_at(self, mark: Mark) -> list[str]:
        """Those for which it had everything up to a mark."""
        if mark.id not in self.marks:
            return []
        number, stores = self._history.mark_numbers[mark.id], self.marks[mark.id].stores
        return [name for name in stores if self._history.start_of(name) < number]

    def gate_changes(self, mark: Mark) -> GateState:
        entry = self._history.written_entry(self._history.mark_numbers[mark.id])
        return read_note(entry)[1] if entry else {}

    def late_rows(self, end: Mark | None) -> Iterator[tuple[Shape, Record]]:
        """The calls in the next stretch that came late for the mark at its start."""
        return self._history.late_rows(*self._span(end))

    def copy(
        self, end: Mark | None, replaced: Collection[str], is_shared: Callable[[Record], bool]
    ) -> Iterator[Row]:
        """The rows up to a mark, less what comes from the stores' own files.

        That is all that the `replaced` stores took, and the copy for `ANYONE` if `is_shared`.
        """
        first, last = self._span(end)
        restarts = self._history.restarts
        cuts = sorted({first, last, *(n for n in restarts.values() if first < n < last)})
        for after, until in pairwise(cuts):
            gone = {*replaced, *(name for name, number in restarts.items() if number >= until)}
            for shape, record in self._history.rows(after, until, on_damage=lambda _: None):
                takers = {name: c for name, c in shape.takers.items() if name not in gone}
                if is_shared(record):
                    takers.pop(ANYONE, None)
                yield from self._shapes.copy(shape, record, takers)
        self._copied_until = last

    def _span(self, end: Mark | None) -> tuple[int, int]:
        return self._copied_until, self._history.mark_numbers[end.id] if end else self._history.end
