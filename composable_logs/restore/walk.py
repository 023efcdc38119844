"""Reading one store's files for an import, from each mark that it holds to the next."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from composable_logs.core.errors import warn
from composable_logs.core.mark import Mark
from composable_logs.core.record import Record
from composable_logs.formats.cursors import Cursor, held, with_positions
from composable_logs.restore.sources import Source


class Walk:
    """One source on its way along the line of marks. It stops at those that it has a cursor for."""

    def __init__(self, source: Source, cursors: dict[str, Cursor]) -> None:
        self.source, self.name, self.cursors = source, source.name, cursors
        #: The number of marks that lay behind it at its last stop.
        self.marks_passed = 0
        self.format_1 = {old.mark.id: old for old in source.cursors.format_1}
        ends = (
            position
            for cursor, position in with_positions(source.cursors.cursors)
            if cursor.mark and cursors.get(cursor.mark.id) is cursor
        )
        self._stretches = source.reader.stretches(chain(ends, [None])) if source.reader else None

    def stops_at(self, mark: Mark | None) -> bool:
        """None is the end of the run."""
        return self._stretches is not None and (
            mark.id in self.cursors if mark else self.source.current
        )

    def read(self) -> Iterator[Record]:
        """The records up to its next stop."""
        assert self._stretches is not None
        return next(self._stretches)

    def skip(self) -> None:
        for _ in self.read():
            pass


def usable_cursors(
    source: Source, sources: Sequence[Source], line: Sequence[Mark], in_journal: Collection[str]
) -> dict[str, Cursor]:
    """Its cursors along the line, by mark.

    One that points past the end of its files counts only if nothing else has that mark.
    """
    if not source.points:  # as for a service, which keeps no records
        return {}
    own, elsewhere = _by_mark(source), set(in_journal)
    if not all(whole for _, whole in own.values()):
        for other in (other for other in sources if other.points):
            elsewhere.update(key for key, (_, whole) in _by_mark(other).items() if whole)
    places, usable, last = {mark.id: i for i, mark in enumerate(line)}, {}, -1
    for key, (cursor, whole) in own.items():
        if places.get(key, -1) > last and (whole or key not in elsewhere):
            usable[key], last = cursor, places[key]
    if not all(own[key][1] for key in usable):
        warn(f"the files of {source.name!r} lack records of a checkpoint, which are lost")
    return usable


def _by_mark(source: Source) -> dict[str, tuple[Cursor, bool]]:
    """Each cursor, and whether the files still reach it."""
    cursors = source.cursors.cursors if source.reader else []
    pairs = zip(cursors, held(cursors, source.position), strict=True)
    return {cursor.mark.id: (cursor, whole) for cursor, whole in pairs if cursor.mark}
