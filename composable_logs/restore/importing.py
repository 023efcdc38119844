"""The one way from the backends to the journal: for format 1, and for a lost or damaged journal.

The run is written again a stretch at a time, from one mark to the next. A stretch that the old
journal still has whole is copied from it. Any other is read from each store's own files.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, pairwise

from composable_logs.core.errors import warn
from composable_logs.core.gate import stream_key
from composable_logs.core.mark import GateState, Mark, Position, apply_changes, changes, gates_of
from composable_logs.core.record import Record, Value, usual_gate
from composable_logs.formats.cursors import Cursor, Format1Mark, held, with_positions
from composable_logs.journal.entries import Kind
from composable_logs.journal.history import History, read_note
from composable_logs.journal.rows import ANYONE, Note, Row, ShapeCache, note_row, places_of
from composable_logs.restore.gates import note_step
from composable_logs.restore.rewind import mark_row
from composable_logs.restore.sources import SeriesKey, Source, line_of_marks, series_key


class _Walk:
    """One source on its way along the line of marks."""

    def __init__(self, source: Source, cursors: dict[str, Cursor]) -> None:
        self.source, self.name, self.cursors = source, source.name, cursors
        #: The number of marks that lay behind it at its last cursor.
        self.since = 0
        self.format_1 = {old.mark.id: old for old in source.cursors.format_1}
        own = source.cursors.cursors
        ends: Iterator[Position] = (
            position
            for c, position in with_positions(own)
            if c.mark and cursors.get(c.mark.id) is c
        )
        self.stretches = source.reader.stretches(chain(ends, [None])) if source.reader else None

    def stops_at(self, mark: Mark | None) -> bool:
        """None is the end of the run."""
        return self.stretches is not None and (
            mark.id in self.cursors if mark else self.source.current
        )


class Import:
    """The rows of a journal that has all that `sources` and `old` hold between them."""

    def __init__(self, sources: Sequence[Source], old: History | None) -> None:
        self._old = old
        self._old_marks = {mark.id: mark for mark in old.marks} if old else {}
        self._marks = line_of_marks(sources, old.marks if old else ())
        self._walks = [_Walk(source, self._usable(source, sources)) for source in sources]
        self._shapes = ShapeCache()
        self._state: GateState = {}
        self._changed: GateState = {}
        #: The number of marks before the last stretch for which a copy for `ANYONE` was written.
        self._shared_until = 0
        self._positions: dict[str, Position] = {}
        #: The last old entry that has been dealt with, and what the stores have given since.
        self._copied_until = 0
        self._replaced: set[str] = set()
        self._sharers: set[Source] = set()

    def _usable(self, source: Source, sources: Sequence[Source]) -> dict[str, Cursor]:
        """Its cursors along the line. One past the end of its files counts if no other has it."""

        def by_mark(one: Source) -> dict[str, tuple[Cursor, bool]]:
            cursors = one.cursors.cursors if one.reader else []
            pairs = zip(cursors, held(cursors, one.position), strict=True)
            return {cursor.mark.id: (cursor, whole) for cursor, whole in pairs if cursor.mark}

        own = by_mark(source)
        if not source.points:  # as for a service, which keeps no records
            return {}
        elsewhere = set(self._old_marks)
        if not all(whole for _, whole in own.values()):
            for other in (other for other in sources if other.points):
                elsewhere.update(key for key, (_, whole) in by_mark(other).items() if whole)
        places, usable, last = {mark.id: i for i, mark in enumerate(self._marks)}, {}, -1
        for key, (cursor, whole) in own.items():
            if places.get(key, -1) > last and (whole or key not in elsewhere):
                usable[key], last = cursor, places[key]
        if not all(own[key][1] for key in usable):
            warn(f"the files of {source.name!r} lack records of a checkpoint, which are lost")
        return usable

    def rows(self) -> Iterator[Row]:
        marks: list[Mark | None] = [*self._marks, None]
        for number, (start, end) in enumerate(zip([None, *self._marks], marks, strict=True)):
            stores: set[str] = set()
            yield from self._stretch(number, start, end, stores)
            if end is not None:
                yield self._mark(number, end, stores)
        yield note_row(Note(Kind.IMPORT, {"positions": self._positions}))

    def _stretch(
        self, number: int, start: Mark | None, end: Mark | None, stores: set[str]
    ) -> Iterator[Row]:
        """`stores` gets those that were read from their own files."""
        span = self._old_span(end)
        is_whole = self._is_whole(start, span)
        used: list[tuple[_Walk, Iterator[Record]]] = []
        for walk in (walk for walk in self._walks if walk.stops_at(end)):
            assert walk.stretches is not None
            records = next(walk.stretches)
            passed = self._marks[walk.since : number]
            copied = any(walk.name in self._old_stores(mark) for mark in passed)
            if is_whole or copied or not any(walk.source.position.values()):
                for _ in records:  # the next stretch begins after them
                    pass
            else:
                used.append((walk, records))
                stores.add(walk.name)
                self._positions |= {} if end else {walk.name: walk.source.position}
        sharers = [walk.source for walk, _ in used if walk.since >= self._shared_until]
        late = self._stored_late(start, span if is_whole else None)
        yield from late or ()
        self._replaced |= stores
        self._sharers.update(sharers)
        if self._old and span:
            yield from self._copy(self._old, span)
            self._copied_until, self._replaced, self._sharers = span[1], set(), set()
        yield from self._read(used, sharers, start if late is None else None)
        if sharers or is_whole:
            self._shared_until = number + 1
        for walk in (walk for walk in self._walks if walk.stops_at(end)):
            walk.since = number + 1

    # From the stores

    def _read(
        self, used: list[tuple[_Walk, Iterator[Record]]], sharers: list[Source], mark: Mark | None
    ) -> Iterator[Row]:
        """The records that `mark` covers are taken for late ones."""

        @cache
        def best(series: SeriesKey) -> Source | None:
            having = (source for source in sharers if source.points[series])
            return max(having, key=lambda source: source.worth(series), default=None)

        late: dict[tuple[str, str, int], tuple[Record, dict[str, Value]]] = {}
        for walk, records in used:
            source, reduced = walk.source, walk.source.reduces
            for record in (record for record in records if record.names):
                gate = usual_gate(record.scope, record.axis)
                own = {k: v for k, v in record.items() if best(series_key(record, k, v)) is source}
                takers = {source.name: None} | ({ANYONE: places_of(record, own)} if own else {})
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

    def _stored_late(self, mark: Mark | None, span: tuple[int, int] | None) -> list[Row] | None:
        """The calls that came late for a mark, if they were kept as such."""
        if mark and self._old and span:
            rows = self._old.late_rows(*span)
            return [self._shapes.row(r, s.gate, {}, late=True, as_of=s.as_of) for s, r in rows]
        if mark and (old := self._format_1(mark)):
            return [self._shapes.row(record, gate, {}, late=True) for record, gate in old.late]
        return None

    def _mark(self, number: int, mark: Mark, stores: set[str]) -> Row:
        changed, self._changed = self._changed, {}
        holders = [w.name for w in self._walks if mark.id in w.source.cursors.mark_ids]
        voters = mark.voters or tuple(holders)
        if old := self._format_1(mark):
            apply_changes(changed, old.state)
        if self._old and mark.id in self._old_marks:
            entry = self._old.written_entry(self._old.mark_numbers[mark.id])
            apply_changes(changed, read_note(entry)[1] if entry else {})
        elif mark.was_made_alone:
            voters = tuple(walk.name for walk in self._walks)
        for walk in self._walks:
            if cursor := walk.cursors.get(mark.id):
                apply_changes(changed, {gates_of(walk.name): cursor.gates})
        changed = changes(self._state, changed)
        apply_changes(self._state, changed)
        whole = tuple(sorted({*stores, *self._old_stores(mark)}))
        return mark_row(replace(mark, serial=number + 1, stores=whole, voters=voters), changed)

    # From the old journal

    def _old_stores(self, mark: Mark) -> list[str]:
        if self._old is None or mark.id not in self._old_marks:
            return []
        number, stores = self._old.mark_numbers[mark.id], self._old_marks[mark.id].stores
        return [name for name in stores if self._old.start_of(name) < number]

    def _old_span(self, end: Mark | None) -> tuple[int, int] | None:
        """The old entries up to a mark. Those before a lost mark go with the stretch after it."""
        if self._old is None or (end and end.id not in self._old_marks):
            return None
        return self._copied_until, self._old.mark_numbers[end.id] if end else self._old.end

    def _is_whole(self, start: Mark | None, span: tuple[int, int] | None) -> bool:
        if self._old is None or span is None or (start and start.id not in self._old_marks):
            return False
        return all(entry.is_intact() for entry in self._old.between(*span))

    def _copy(self, old: History, span: tuple[int, int]) -> Iterator[Row]:
        """The old rows, less what the stores' own files are to give."""
        restarts = old.restarts
        cuts = sorted({*span, *(n for n in restarts.values() if span[0] < n < span[1])})
        for after, until in pairwise(cuts):
            gone = self._replaced | {name for name, number in restarts.items() if number >= until}
            for shape, record in old.rows(after, until, on_damage=lambda _: None):
                takers = {name: c for name, c in shape.takers.items() if name not in gone}
                keys = (series_key(record, *item) for item in record.items())
                if any(source.points[key] for key in keys for source in self._sharers):
                    takers.pop(ANYONE, None)
                yield from self._shapes.copy(shape, record, takers)
