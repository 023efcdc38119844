"""Finding the last point at which a store and the journal agree. It changes nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from composable_logs.core import codec
from composable_logs.core.mark import Position
from composable_logs.core.record import Record
from composable_logs.formats.cursors import Cursor, held, moved
from composable_logs.journal.blocks import OnDamage
from composable_logs.journal.entries import Kind, token_of
from composable_logs.journal.history import History


@dataclass
class Start:
    """Where a store goes on from."""

    #: It is cut back to `position`, and is given the records after entry `after`, less `skip`.
    position: Position = field(default_factory=dict)
    after: int = 0
    skip: int = 0
    #: The cursors that still hold, and the position at the last of them.
    cursors: list[Cursor] = field(default_factory=list)
    noted: Position = field(default_factory=dict)
    #: Whether it has less than it once had, and should still have.
    lacks_records: bool = False


def find_start(
    history: History,
    child: str,
    cursors: Sequence[Cursor],
    holds: Position | None,
    on_damage: OnDamage,
) -> Start:
    """`holds` is the store's position; None if it keeps no records, and so lacks none."""
    cursors = _with_import(history, child, cursors)
    if holds is None:
        cursors = [replace(cursor, moved={}) for cursor in cursors]
    numbers = [history.number_of(cursor.mark, cursor.entry) for cursor in cursors]
    is_held = list(held(cursors, holds or {}))
    first, live = history.start_of(child), {entry.number for entry in history.entries}
    # At a mark that an import made without this store, the journal lacks what the store holds.
    live -= {history.mark_numbers[mark.id] for mark in history.marks if child not in mark.stores}
    start, position, skipped = Start(after=first), Position(), Position()
    for cursor, number, has_it in zip(cursors, numbers, is_held, strict=True):
        position.update(cursor.moved)
        skipped.update(cursor.moved)
        if number is not None and number in live and number >= first:
            start.lacks_records = not has_it
            if has_it:
                start.cursors.append(Cursor(cursor.mark, cursor.entry, skipped, cursor.gates))
                start.noted.update(skipped)
                start.after, skipped = number, {}
    start.position = dict(start.noted)
    if skipped and is_held[-1] and cursors[-1].entry and (end := numbers[-1]):
        # It was closed in a stretch that has been abandoned. It may hold only records that have
        # been logged again since, and then it need not be cut.
        then = history.until(end)
        after = start.after if start.cursors else 0
        if not after or (then.between(after - 1, after) and then.start_of(child) <= after):
            had, due = (one.records(child, on_damage, after) for one in (then, history))
            if (count := shared_beginning(had, due)) is not None:
                start.position, start.skip = position, count
    return start


def shared_beginning(first: Iterable[Record], second: Iterable[Record]) -> int | None:
    """The number of records in `first`, if `second` begins with them all."""
    count, rest = 0, iter(second)
    for record in first:
        other = next(rest, None)
        # By text, so that a NaN equals itself.
        if other is None or (record != other and codec.to_line(record) != codec.to_line(other)):
            return None
        count += 1
    return count


def _with_import(history: History, child: str, cursors: Sequence[Cursor]) -> list[Cursor]:
    """An import notes how far it read each store, which is a cursor until the store has newer."""
    for entry, meta in history.notes(Kind.IMPORT):
        newer = any(
            (history.number_of(cursor.mark, cursor.entry) or 0) >= entry.number
            for cursor in cursors
        )
        if child in meta["positions"] and not newer:
            before = Position()
            for cursor in cursors:
                before.update(cursor.moved)
            place = entry.number, token_of(entry.path)
            return [*cursors, Cursor(entry=place, moved=moved(before, meta["positions"][child]))]
    return list(cursors)
