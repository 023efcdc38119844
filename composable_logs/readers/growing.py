"""Reading a run again and again, at the cost of what it has added since."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from composable_logs.core.record import kind_of, series_name
from composable_logs.core.series import Series, Wanted
from composable_logs.journal.blocks import OnDamage
from composable_logs.journal.chain import Known, chain_in
from composable_logs.journal.entries import Damage, Entry
from composable_logs.journal.history import DIR_NAME, History, Scanner
from composable_logs.journal.series import Names, names_in, series_in
from composable_logs.readers.stored import StoredRun, journal_of
from composable_logs.run.manifest import Manifest


class GrowingJournal:
    """A rank's journal. While it only grows in its last segment, just the new heads are read."""

    def __init__(self) -> None:
        self._segments: list[Path] = []
        self._written: list[Entry] = []
        self._scanner: Scanner | None = None

    def history(self, directory: Path, run: Manifest, rank: int) -> History:
        known = Known() if rank else Known(run.journal_end, run.journal_segments)
        chain = chain_in(directory / DIR_NAME, rank, known.tokens)
        if self._scanner is None or chain.paths != self._segments:
            self._scanner = Scanner(directory / DIR_NAME, rank, known)
            self._segments, self._written = chain.paths, []
        self._written = self._written + self._scanner.new_entries()
        if self._scanner.strays:
            return journal_of(directory, run, rank)  # which says so
        return History(directory / DIR_NAME, self._written, known.end)


@dataclass
class Bookmark:
    """How far some entries have been read, and what was found in them."""

    count: int = 0
    last: Entry | None = None
    series: list[Series] = field(default_factory=list)
    names: Names = field(default_factory=Names)
    damage: list[Damage] = field(default_factory=list)

    def is_in(self, entries: Sequence[Entry]) -> bool:
        """False after a rewind. No entry ever changes, so the last one vouches for all."""
        return not self.count or list(entries[self.count - 1 : self.count]) == [self.last]


class GrowingRun(StoredRun):
    """A run as it is now. It goes on from `bookmarks`, which serve one choice of names.

    A value in the journal that is no number comes as a `Stored`, whose file is not read yet.
    """

    def __init__(
        self,
        directory: Path,
        run: Manifest,
        rank: int,
        history: Callable[[], History],
        bookmarks: dict[Any, Bookmark],
    ) -> None:
        super().__init__(directory, run, rank)
        self._read_history, self._bookmarks = history, bookmarks

    @cached_property
    def as_written(self) -> History:
        return self._read_history()

    def names(self) -> Names:
        """Of all that some child has taken."""
        if self.history is not None:
            bookmark, new = self._go_on("", self.history.entries)
            bookmark.names = bookmark.names | names_in(new)
            return bookmark.names
        found = Names()
        for source in self.sources if not self._is_new() else ():
            found |= names_of(self.series(source))
        return found

    def _from_journal(self, taker: str, on_damage: OnDamage, wanted: Wanted) -> list[Series]:
        history = self._journal()
        bookmark, new = self._go_on(taker, history.between(history.start_of(taker)))
        added = series_in(new, taker, bookmark.damage.append, wanted, unread=True)
        bookmark.series = _extended(bookmark.series, added)
        for damage in bookmark.damage:
            on_damage(damage)
        return list(bookmark.series)

    def _go_on(self, taker: str, entries: list[Entry]) -> tuple[Bookmark, list[Entry]]:
        bookmark = self._bookmarks.get(key := (self._rank, taker))
        if bookmark is None or not bookmark.is_in(entries):
            bookmark = self._bookmarks[key] = Bookmark()
        new = entries[bookmark.count :]
        bookmark.count, bookmark.last = len(entries), entries[-1] if entries else None
        return bookmark, new


def names_of(found: Sequence[Series]) -> Names:
    named = [(series_name(one.scope, one.name), one) for one in found if len(one.steps)]
    numbers = frozenset(name for name, one in named if one.values.dtype == np.float64)
    others = (name for name, one in named if kind_of(one.values[0]) != "number")
    return Names(numbers, frozenset(others))


def _extended(before: list[Series], added: list[Series]) -> list[Series]:
    whole = {(*one[:3], one.values.dtype): one for one in before}
    for one in added:
        if old := whole.get(key := (*one[:3], one.values.dtype)):
            one = Series(*one[:3], *map(np.concatenate, zip(old[3:], one[3:], strict=True)))
        whole[key] = one
    return list(whole.values())
