"""A rank that was away for some attempts, as when a run is resumed on fewer ranks."""

from collections.abc import Mapping, Sequence
from typing import Any

from composable_logs.core.mark import Counters
from composable_logs.journal.entries import Kind
from composable_logs.journal.history import History
from composable_logs.journal.rows import ShapeCache
from composable_logs.journal.segments import with_rows


def last_attempt(own: History) -> int:
    """The last one in which a rank has written; 0 if it never has."""
    return own.written[-1].head.attempt if own.written else 0


def as_left(own: History, of_rank_0: History, until_attempt: int) -> History:
    """A rank's journal without what rank 0 has taken back since that rank last wrote."""
    away = range(last_attempt(own) + 1, until_attempt + 1)
    heads = (entry.head for entry in of_rank_0.written if entry.head.kind == Kind.REWIND)
    if (kept := min((head.kept for head in heads if head.attempt in away), default=None)) is None:
        return own
    if not (marks := of_rank_0.until(kept).marks):
        return own.until(0)
    if not (same := [mark for mark in own.marks if mark.counters == marks[-1].counters]):
        return own  # it has not saved along with rank 0, so nothing tells where to cut
    mark, shapes = same[-1], ShapeCache()
    late = (
        row
        for shape, record in own.late_for(mark)
        for row in shapes.copy(shape, record, shape.takers)
    )
    return with_rows(own.until(own.mark_numbers[mark.id]), late)


def saved_without(
    rank: int, own: History, of_rank_0: History, attempts: Sequence[Mapping[str, Any]]
) -> set[Counters]:
    """The checkpoints of the attempts that a rank had no part in."""
    present = {entry.head.attempt for entry in own.written}
    away = {
        number
        for number, attempt in enumerate(attempts, 1)
        if number not in present and rank >= attempt.get("writing_ranks", rank + 1)
    }
    ids = {meta["id"] for entry, meta in of_rank_0.notes(Kind.MARK) if entry.head.attempt in away}
    return {mark.counters for mark in of_rank_0.marks if mark.id in ids}
