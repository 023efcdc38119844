"""Going back to a checkpoint: what the journal gets, and where the gates then stand.

A rewind changes no entry. It adds one segment, whole or not at all, which holds:

1. an entry that names the mark to go back to;
2. for a checkpoint with no mark, the records since the mark before it that belong to it;
3. for each store that was not there, the records that it would have taken;
4. the late records of the mark, logged again;
5. the records that scripts have appended since the mark;
6. the system metrics that children have taken since the mark.
"""

import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from composable_logs.core.backend import StoreHooks
from composable_logs.core.mark import GateState, Mark, apply_changes, changes, gates_of
from composable_logs.core.record import Record
from composable_logs.journal import samples
from composable_logs.journal.appended import appended_in, rows_of
from composable_logs.journal.entries import Kind
from composable_logs.journal.history import History
from composable_logs.journal.rows import (
    ANYONE,
    Note,
    Row,
    Shape,
    ShapeCache,
    note_row,
    part_of,
    row_of,
)
from composable_logs.pipeline.lanes import ReducingLane
from composable_logs.pipeline.stream import Delivery
from composable_logs.pipeline.streams import Streams
from composable_logs.pipeline.taker import Taker
from composable_logs.restore import gates
from composable_logs.restore.filling import Filler


def mark_row(mark: Mark, changed: GateState) -> Row:
    return note_row(Note(Kind.MARK, vars(mark), changed))


class ForkPoint(NamedTuple):
    """The id of the mark at which a fork began, and the time at which it did."""

    mark: str
    began: float


class Rewind:
    """The plan for going back to `mark`. Making it only reads."""

    def __init__(
        self,
        history: History,
        mark: Mark | None,
        takers: Sequence[Taker],
        *,
        beginning: int = 0,
        known_gates: GateState | None = None,
        fork: ForkPoint | None = None,
    ) -> None:
        """With no mark, it goes back to the entry `beginning`. `known_gates` win over stored."""
        self.history, self._takers, self._fork = history, takers, fork
        self._stores = [taker for taker in takers if isinstance(taker.backend, StoreHooks)]
        self._is_unmarked = mark is not None and all(m.id != mark.id for m in history.marks)
        #: The newest of the journal's marks that stays.
        self._base = _newest_not_past(history.marks, mark) if mark and self._is_unmarked else mark
        #: The last entry that stays.
        self.kept = history.mark_numbers[self._base.id] if self._base else beginning
        #: The gates as the journal's last mark has them, and as they are to go on.
        self.marked_gates = history.gates_at(self.kept)
        self.gates: GateState = {}
        self._at_mark = _copy(self.marked_gates)
        #: The stores that have everything up to the mark.
        self._whole = set(self._base.stores if self._base else ())
        self.mark = mark
        #: Whether the recorder has asked for it to be carried out, and whether that has been done.
        self.is_begun = self.is_done = False
        if mark and self._is_unmarked:
            self._plan_unmarked(mark)
        apply_changes(self._at_mark, known_gates or {})
        self._log_late_again(self._at_mark)

    def rows(self) -> Iterator[Row]:
        """Parts 2 to 6 above, which the journal's thread reads. Only then is `gates` final."""
        state, shapes = _copy(self._at_mark), ShapeCache()
        for shape, record in self._unmarked_rows():
            takers = {name: c for name, c in shape.takers.items() if name in self._whole}
            yield from shapes.copy(shape, record, takers)
        for store in self._stores if self.mark else ():
            if store.name not in self._whole:
                yield from self._fill(store, state)
        if self.mark and self._is_unmarked:
            yield mark_row(self.mark, changes(self.marked_gates, state))
        for delivery in self._log_late_again(state):
            yield row_of(*delivery)
        yield from rows_of(self._appended_that_stay(), Streams(self._takers).shares)
        if self._is_unmarked:  # then part 2 has the system metrics
            self.marked_gates = state
        else:
            yield from samples.rows_to_keep(self.history, self.kept)

    def _appended_that_stay(self) -> Iterator[Record]:
        """All, but a fork that goes back behind its start gives up its parent's results."""
        fork, mark = self._fork, self.mark
        is_behind = fork and self.kept < self.history.mark_numbers.get(fork.mark, 0)
        for record in appended_in(self.history, self.kept):
            is_inherited = fork and is_behind and record.wall_time < fork.began
            if not is_inherited or (mark and mark.covers(record.axis, record.step)):
                yield record

    def count_outdated(self) -> int:
        """The appended records that are about a checkpoint which is now abandoned."""
        numbers, mark = self.history.mark_numbers, self.mark
        if not (abandoned := [m for m in self.history.marks if numbers[m.id] > self.kept]):
            return 0
        newest = abandoned[-1]
        return sum(
            (newest.counter(r.axis) is None or newest.covers(r.axis, r.step))
            and not (mark and mark.covers(r.axis, r.step))
            for r in self._appended_that_stay()
        )

    def dropped_windows(self) -> list[str]:
        """The children that had values in a reducer at the mark, and now have no reducer."""
        plain = (taker.name for taker in self._takers if taker.options["reduce"] == "last")
        gates = {name: self._at_mark.get(gates_of(name), {}).values() for name in plain}
        return [name for name, own in gates.items() if any(gate.get("window") for gate in own)]

    def loses_records(self) -> bool:
        """Whether anything is abandoned that a run which ended at the mark would not have."""
        if self._base and self._base.id != self.history.marks[-1].id:
            return True
        watched = {s.name for s in self._stores if s.name in self._whole or not self._base}
        return any(True for _ in self._lost(watched or {ANYONE}))

    def count_lost(self) -> int:
        return sum(1 for _ in self._lost({ANYONE}))

    def _lost(self, watched: set[str]) -> Iterator[Record]:
        """What these takers had after the mark, and will not get again."""
        streams = Streams(self._takers, self._at_mark)
        late = (streams.offer(*row) for row in self._late_rows())
        expected: Counter[tuple[object, ...]] = Counter()
        for shape, record in chain(chain.from_iterable(late), streams.close_windows()):
            expected.update((name, *record[:3]) for name in shape.takers)
        for shape, record in self.history.rows(self.kept):
            if shape.appended or (self._is_unmarked and self._belongs(shape, record)):
                continue
            for point in ((name, *record[:3]) for name in watched & shape.takers.keys()):
                expected[point] -= 1
                if expected[point] < 0:
                    yield record

    def _log_late_again(self, state: GateState) -> list[Delivery]:
        streams = Streams(self._takers, state)
        made = [delivery for row in self._late_rows() for delivery in streams.offer(*row)]
        self.gates = streams.dump()
        return made

    def _late_rows(self) -> Iterator[tuple[Shape, Record]]:
        if self.mark and not self._is_unmarked:
            yield from self.history.late_for(self.mark)

    def _fill(self, store: Taker, state: GateState) -> Iterator[Row]:
        """From the last mark that it was there for, or else from the start."""
        history, section = self.history, gates_of(store.name)
        numbers = (history.mark_numbers[m.id] for m in history.marks if store.name in m.stores)
        since = max((number for number in numbers if number <= self.kept), default=0)
        if self._is_partly_filled(store.name, since):
            yield note_row(Note(Kind.RESTART, {"child": store.name}))
            since = 0
        filler = Filler(store, history.gates_at(since))
        unmarked = (
            (shape, part_of(record, shape.takers[ANYONE]))
            for shape, record in self._unmarked_rows()
            if ANYONE in shape.takers and record.names == shape.names
        )
        yield from filler.rows(filler.fill(chain(history.rows(since, self.kept, ANYONE), unmarked)))
        yield from filler.rows(filler.write_reduced(ReducingLane.release))
        state[section] = filler.gates()

    def _is_partly_filled(self, store: str, since: int) -> bool:
        """Whether a replay or an import has left it some of what a fill would give it again."""
        kept = self.history.until(self.kept)
        return kept.start_of(store) > since or any(kept.records(store, lambda _: None, since))

    # A checkpoint that has no mark

    def _plan_unmarked(self, mark: Mark) -> None:
        took: set[str] = set()
        for shape, record in self.history.rows(self.kept):
            took.update(shape.takers)
            if self._belongs(shape, record):
                gates.note_row(self._at_mark, shape, record)
        # A store is not whole if a replay has begun it anew since, or an import left it a hole.
        restarted = {name for name, at in self.history.restarts.items() if at > self.kept}
        self._whole = (took or self._whole) - restarted - self.history.incomplete
        stores = tuple(store.name for store in self._stores)
        serial = self._base.serial + 1 if self._base else 1
        self.mark = replace(mark, id=uuid.uuid4().hex[:12], serial=serial, stores=stores, voters=())

    def _unmarked_rows(self) -> Iterator[tuple[Shape, Record]]:
        rows = self.history.rows(self.kept) if self._is_unmarked else ()
        return (row for row in rows if self._belongs(*row))

    @cached_property
    def _appended_since(self) -> set[tuple[object, ...]]:
        return {record[:4] for record in appended_in(self.history, self.kept)}

    def _belongs(self, shape: Shape, record: Record) -> bool:
        """It is judged by its step, or else by its time."""
        assert self.mark is not None
        if shape.appended:  # one that part 5 logs again must not be kept here too
            return record[:4] not in self._appended_since
        before = max(self.mark.wall_time, self._base.wall_time if self._base else 0)
        covered = self.mark.covers(shape.axis, shape.trainer_step(record.step))
        return covered or record.wall_time <= before


def _newest_not_past(marks: Sequence[Mark], limit: Mark) -> Mark | None:
    def not_past(mark: Mark) -> bool:
        return all(own <= most for own, most in zip(mark.counters, limit.counters, strict=True))

    return next(filter(not_past, reversed(marks)), None)


def _copy(state: GateState) -> GateState:
    return {section: dict(values) for section, values in state.items()}
