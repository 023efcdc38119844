"""The series of a catalog's runs, kept in memory and read on from where they had got to."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from composable_logs.analysis.catalog import Catalog
from composable_logs.analysis.entry import Entry
from composable_logs.analysis.index import Listing
from composable_logs.analysis.reading import MetricReader
from composable_logs.core.errors import LoggingError, collecting, warn
from composable_logs.core.record import series_name
from composable_logs.core.series import Series
from composable_logs.core.shelf import Shelf
from composable_logs.external.run import ExternalRun
from composable_logs.journal.history import History
from composable_logs.journal.series import Names
from composable_logs.readers.growing import Bookmark, GrowingJournal, GrowingRun, names_of
from composable_logs.run.ranks import ranks_in

_MOST_BYTES = 400 << 20
_BYTES_A_HEAD = 500


@dataclass
class _Read:
    """What one question about a run gave at a tick, with its warnings."""

    tick: int = -1
    found: Any = None
    notes: list[str] = field(default_factory=list)
    bookmarks: dict[Any, Bookmark] = field(default_factory=dict)


class Feeds(MetricReader):
    """A reader that touches a run's files only if the catalog has seen them change.

    Our own runs are read on from a bookmark. Another tool's run is read again whole.
    """

    def __init__(self, catalog: Catalog) -> None:
        super().__init__(Listing(catalog.listing.aliases))
        self._catalog = catalog
        self._shelf = Shelf[_Read](_MOST_BYTES)
        self._names: dict[tuple[Path, str], _Read] = {}
        self._journals: dict[tuple[Path, int], GrowingJournal] = {}
        self._histories = Shelf[History](_MOST_BYTES // 8)
        #: Steps and wall times are mostly the same for a run's metrics, and steps for its seeds.
        self._columns: WeakValueDictionary[Hashable, NDArray[Any]] = WeakValueDictionary()
        #: The bookmarks of the question that is being answered.
        self._bookmarks: dict[Any, Bookmark] = {}

    def version(self, entry: Entry) -> int:
        """A number that changes whenever the run does."""
        return self._catalog.changed_at.get(entry.path, 0)

    def one(
        self, entry: Entry, metric: str, note_name: Callable[[str], None] = lambda _: None
    ) -> Series | None:
        read = partial(super().one, entry, metric, note_name)
        found = self._shelved(entry, metric, lambda: list(filter(None, [read()])))
        return found[0] if found else None

    def names(self, entry: Entry) -> Names:
        """The names of a run's numbers and media, with the aliases applied."""
        known = self._names.setdefault((entry.path, entry.name), _Read())
        if known.tick != self.version(entry):
            self._answer(entry, known, partial(self._read_names, entry))
        found: Names = known.found
        return found

    def trouble(self, entry: Entry) -> list[str]:
        """The warnings that came up when its names were read."""
        return self._names.get((entry.path, entry.name), _Read()).notes

    def media(self, entry: Entry, name: str) -> Series | None:
        """The values of that name which are no numbers. Some may be `Stored`."""

        def read() -> list[Series]:
            candidates = self._candidates(entry, lambda own: self.listing.aliases(own) == name)
            others = ([s for s in found if s.values.dtype == object] for found in candidates)
            return next(filter(None, others), [])[:1]

        found = self._shelved(entry, (name, "media"), read)
        return found[0] if found else None

    def open(self, entry: Entry, rank: int) -> GrowingRun:
        assert entry.manifest is not None
        history = partial(self._history, entry, rank)
        return GrowingRun(entry.path, entry.manifest, rank, history, self._bookmarks)

    def _history(self, entry: Entry, rank: int) -> History:
        """While a job runs, its journal is scanned on from where it had got to."""
        assert entry.manifest is not None
        if (history := self._histories.get(key := (entry.path, rank, self.version(entry)))) is None:
            journal = self._journals.pop((entry.path, rank), GrowingJournal())
            history = journal.history(entry.path, entry.manifest, rank)
            if entry.status == "running":
                self._journals[entry.path, rank] = journal
            else:
                self._histories.put(key, history, size=_BYTES_A_HEAD * (len(history.written) + 4))
        return history

    def _read_names(self, entry: Entry) -> Names:
        found = Names()
        try:
            if isinstance(entry.origin, ExternalRun):
                found = names_of(self._all_of(entry, entry.origin))
            ranks = (0, *ranks_in(entry.path)) if entry.manifest else ()
            for rank in ranks:
                found |= self.open(entry, rank).names()
            if len(ranks) > 1:
                warn(
                    "where several ranks logged a name, only the lowest is shown. load_run has all"
                )
        except (LoggingError, OSError) as error:
            warn(f"the run {entry.name} cannot be read: {error}")
        alias = self.listing.aliases
        return Names(*(frozenset(map(alias, names)) for names in found)) if alias else found

    def _all_of(self, entry: Entry, run: ExternalRun) -> list[Series]:
        """Other tools' files have no index, so one metric costs as much as all."""
        return self._shelved(entry, None, run.series)

    def _of_another_tool(
        self, entry: Entry, run: ExternalRun, wanted: Callable[[str], bool]
    ) -> list[Series]:
        return [one for one in self._all_of(entry, run) if wanted(series_name(one.scope, one.name))]

    def _shelved(
        self, entry: Entry, question: Hashable, read: Callable[[], list[Series]]
    ) -> list[Series]:
        known = self._shelf.get(key := (entry.path, entry.name, question)) or _Read()
        if known.tick != self.version(entry):
            self._answer(entry, known, read)
            if entry.manifest and entry.status != "running":
                known.found, known.bookmarks = [*map(self._compact, known.found)], {}
            self._shelf.put(key, known, _arrays_in(known.found))
        for note in known.notes:
            warn(note)
        found: list[Series] = known.found
        return found

    def _answer(self, entry: Entry, known: _Read, read: Callable[[], object]) -> None:
        """Read anew into `known`. If that fails its bookmarks are lost, as they may have moved."""
        tick, bookmarks = self.version(entry), known.bookmarks
        self._bookmarks, known.bookmarks = bookmarks, {}
        with collecting() as notes:
            known.found = read()
        known.tick, known.notes, known.bookmarks = tick, notes, bookmarks

    def _compact(self, series: Series) -> Series:
        steps, times = self._shared(series.steps), self._shared(series.wall_times)
        return Series(*series[:3], steps, times, series.values.copy())

    def _shared(self, column: NDArray[Any]) -> NDArray[Any]:
        known = self._columns.get(key := (column.dtype.kind, crc32c(column.tobytes())))
        if known is None or not np.array_equal(known, column):
            known = self._columns[key] = column.copy()
        return known


def _arrays_in(found: list[Series]) -> list[NDArray[Any]]:
    """Another tool's media is in memory, and counts too."""
    values = (value for one in found if one.values.dtype == object for value in one.values)
    files = (value.data for value in values if isinstance(getattr(value, "data", None), bytes))
    columns = (column for one in found for column in (one.steps, one.wall_times, one.values))
    return [*columns, *(np.frombuffer(file, np.uint8) for file in files)]
