"""The one way from the backends to the journal: for format 1, and for a lost or damaged journal.

The run is written again a stretch at a time, from one mark to the next. A stretch that the old
journal still has whole is copied from it. Any other is read from each store's own files. A store
that cannot give its part is left with a hole, and no later mark counts it among its `stores`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from composable_logs.core.gate import stream_key
from composable_logs.core.mark import GateState, Mark, Position, apply_changes, changes, gates_of
from composable_logs.core.record import Record, Value, usual_gate
from composable_logs.core.series import SeriesKey
from composable_logs.formats.cursors import Format1Mark
from composable_logs.journal.appended import Originals
from composable_logs.journal.entries import Kind
from composable_logs.journal.rows import ANYONE, Note, Row, ShapeCache, note_row, places_of
from composable_logs.journal.samples import is_sampled
from composable_logs.restore.gates import note_step
from composable_logs.restore.old_journal import OldJournal
from composable_logs.restore.rewind import mark_row
from composable_logs.restore.sources import Source, line_of_marks, series_key
from composable_logs.restore.walk import Walk, usable_cursors


class Import:
    """The rows of a journal that has all that `sources` and `old` hold between them."""

    def __init__(self, sources: Sequence[Source], old: OldJournal, appended: Originals) -> None:
        self._old, self._appended = old, appended
        self._marks = line_of_marks(sources, list(old.marks.values()))
        self._walks = [
            Walk(source, usable_cursors(source, sources, self._marks, old.marks))
            for source in sources
        ]
        #: The stores that this import cannot read, as they are not selected.
        self.unread = [source.name for source in sources if source.is_unselected]
        #: The stores that the last import could not read, and this one can.
        self._back = {s.name for s in sources if s.name in old.unread and s.reader}
        self._shapes = ShapeCache()
        #: The gates at the last mark that was written, and what has changed since.
        self._gates: GateState = {}
        self._changed: GateState = {}
        #: The number of marks behind the last stretch that has its copy for `ANYONE`.
        self._shared_until = 0
        #: Since the old journal was last copied: the stores that were read from their own files,
        #: and those of them that gave the copy for `ANYONE`.
        self._replaced: set[str] = set()
        self._sharers: set[Source] = set()
        #: The stores with a hole that their next stop may fill, and with one that stays.
        self._awaited: set[str] = set()
        self._holed = old.incomplete - self._back
        self._positions: dict[str, Position] = {}

    def rows(self) -> Iterator[Row]:
        starts: list[Mark | None] = [None, *self._marks]
        for number, (start, end) in enumerate(zip(starts, [*self._marks, None], strict=True)):
            is_whole = self._old.is_whole(start, end)
            stopping = [walk for walk in self._walks if walk.stops_at(end)]
            lacking = (walk for walk in stopping if not is_whole or walk.name in self._back)
            used = [walk for walk in lacking if self._is_needed(walk, number)]
            yield from self._stretch(number, start, end, used, is_whole=is_whole)
            self._note_holes(end, stopping, used, is_whole=is_whole)
            for walk in stopping:
                if walk not in used:
                    walk.skip()
                elif end is None:
                    self._positions[walk.name] = walk.source.position
                walk.marks_passed = number + 1
            if end is not None:
                yield self._mark(number, end, used)
        meta = {"positions": self._positions, "incomplete": self.incomplete()}
        yield note_row(Note(Kind.IMPORT, meta | {"unread": self.unread}))

    def incomplete(self) -> list[str]:
        """Once `rows` has been read: the current stores for which they lack records."""
        cut = {w.name for w in self._walks if w.name in self._positions and w.source.is_cut}
        lacking = self._awaited | self._holed | cut
        return [walk.name for walk in self._walks if walk.source.current and walk.name in lacking]

    def _is_needed(self, walk: Walk, number: int) -> bool:
        """Not if the old journal has given some of what it has since its last stop."""
        passed = self._marks[walk.marks_passed : number]
        copied = any(walk.name in self._old.stores_at(mark) for mark in passed)
        return not copied and any(walk.source.position.values())

    def _note_holes(
        self, end: Mark | None, stopping: list[Walk], used: list[Walk], *, is_whole: bool
    ) -> None:
        if not is_whole:
            there = self._old.stores_at(end) if end and self._old.reaches(end) else None
            takers = (walk.name for walk in self._walks if not walk.source.took_nothing)
            self._awaited.update(name for name in takers if there is None or name in there)
        self._awaited.difference_update(walk.name for walk in used)
        self._holed |= self._awaited.intersection(walk.name for walk in stopping)

    def _stretch(
        self, number: int, start: Mark | None, end: Mark | None, used: list[Walk], *, is_whole: bool
    ) -> Iterator[Row]:
        sharers = [walk.source for walk in used if walk.marks_passed >= self._shared_until]
        if is_whole and self._had_records(end or start):
            sharers = []  # a store that is back adds only its own copy
        late = self._stored_late(start, end, is_whole=is_whole) if start else None
        yield from late or ()
        self._replaced.update(walk.name for walk in used)
        self._sharers.update(sharers)
        if self._old.reaches(end):
            yield from self._old.copy(end, self._replaced, self._is_shared)
            self._replaced, self._sharers = set(), set()
        yield from self._read(used, sharers, start if late is None else None)
        if sharers or is_whole:
            self._shared_until = number + 1

    def _had_records(self, mark: Mark | None) -> bool:
        """Whether the old journal has some other store's records at a mark, or with none at all."""
        others = (w.name for w in self._walks if w.source.points and w.name not in self._back)
        return any(mark is None or name in self._old.stores_at(mark) for name in others)

    def _is_shared(self, record: Record) -> bool:
        keys = (series_key(record, *item) for item in record.items())
        return any(source.points[key] for key in keys for source in self._sharers)

    def _read(self, used: list[Walk], sharers: list[Source], mark: Mark | None) -> Iterator[Row]:
        """From the stores' files. The records that `mark` covers are taken for late ones."""

        @cache
        def best(series: SeriesKey) -> Source | None:
            having = (source for source in sharers if source.points[series])
            return max(having, key=lambda source: source.worth(series), default=None)

        late: dict[tuple[str, str, int], tuple[Record, dict[str, Value]]] = {}
        for walk in used:
            source, reduced = walk.source, walk.source.reduces
            for record in (record for record in walk.read() if record.names):
                if is_sampled(record):
                    yield self._shapes.row(record, None, {source.name: None}, appended=True)
                    continue
                gate = usual_gate(record.scope, record.axis)
                own = {k: v for k, v in record.items() if best(series_key(record, k, v)) is source}
                takers = {source.name: None} | ({ANYONE: places_of(record, own)} if own else {})
                if original := self._appended.recognised(record):
                    yield self._shapes.row(original, gate, takers, source.name, appended=True)
                    continue
                yield self._shapes.row(record, gate, takers, source.name, reduced=reduced)
                if own and not reduced:
                    note_step(self._changed, stream_key(*record[:2], gate), record.with_items(own))
                    if mark and mark.covers(record.axis, record.step):
                        late.setdefault(record[:3], (record, {}))[1].update(own)
        for record, values in late.values():
            gate = usual_gate(record.scope, record.axis)
            yield self._shapes.row(record.with_items(values), gate, {}, late=True)

    def _format_1(self, mark: Mark) -> Format1Mark | None:
        found = (walk.format_1[mark.id] for walk in self._walks if mark.id in walk.format_1)
        return max(found, key=lambda old: len(old.late), default=None)

    def _stored_late(self, mark: Mark, end: Mark | None, *, is_whole: bool) -> list[Row] | None:
        """The calls that came late for a mark, if they were kept as such."""
        if is_whole:
            rows = self._old.late_rows(end)
            return [self._shapes.row(r, s.gate, {}, late=True, as_of=s.as_of) for s, r in rows]
        if old := self._format_1(mark):
            return [self._shapes.row(record, gate, {}, late=True) for record, gate in old.late]
        return None

    def _mark(self, number: int, mark: Mark, used: list[Walk]) -> Row:
        changed, self._changed = self._changed, {}
        holders = [w.name for w in self._walks if mark.id in w.source.cursors.mark_ids]
        voters = mark.voters or tuple(holders)
        if old := self._format_1(mark):
            apply_changes(changed, old.state)
        if mark.id in self._old.marks:
            apply_changes(changed, self._old.gate_changes(mark))
        elif mark.was_made_alone:
            voters = tuple(walk.name for walk in self._walks if walk.source.holds_something)
        for walk in self._walks:
            if cursor := walk.cursors.get(mark.id):
                apply_changes(changed, {gates_of(walk.name): cursor.gates})
        changed = changes(self._gates, changed)
        apply_changes(self._gates, changed)
        stores = {*(walk.name for walk in used), *self._old.stores_at(mark)}
        whole = tuple(sorted(stores - self._awaited - self._holed))
        return mark_row(replace(mark, serial=number + 1, stores=whole, voters=voters), changed)
