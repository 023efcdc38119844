"""The stores that an import reads, and the one line of marks that they hold between them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from composable_logs.core.backend import StoreHooks
from composable_logs.core.errors import LoggingError, OutsidePath, warn
from composable_logs.core.mark import Mark, Position
from composable_logs.core.record import NUMBERS, Record, Value
from composable_logs.core.series import SeriesKey
from composable_logs.formats.cursors import CursorFile, Cursors, falls_short
from composable_logs.readers.base import Reader
from composable_logs.readers.jsonl import SpoolReader
from composable_logs.readers.kinds import reader_of
from composable_logs.run.ranks import child_dir


def series_key(record: Record, name: str, value: Value) -> SeriesKey:
    return record.scope, record.axis, name, type(value) in NUMBERS


class _StoreReader:
    """A user's own store, read through its `position` and `read`."""

    def __init__(self, store: StoreHooks) -> None:
        self.position, self.read, self.exactness = store.position, store.read, store.exactness

    def stretches(self, ends: Iterable[Position | None]) -> Iterator[Iterator[Record]]:
        since: Position | None = None
        for end in ends:
            end = None if end is None else dict(end)
            yield self.read(since, end)
            since = end


@dataclass(eq=False)
class Source:
    """One store's marks and records. A store that cannot be read has only its marks."""

    name: str
    cursors: Cursors
    reader: Reader | _StoreReader | None
    #: Whether the last attempt that wrote had it among its children, and gave it everything.
    current: bool = True
    thinned: bool = False
    #: Whether its directory had been deleted.
    is_gone: bool = False
    #: Whether it is a user's own store that this launch does not have, and so cannot read.
    is_unselected: bool = False
    #: Set by `survey`: how much it holds, and the number of points in each series.
    position: Position = field(default_factory=dict)
    points: Counter[SeriesKey] = field(default_factory=Counter)

    @property
    def reduces(self) -> bool:
        return any("window" in gate for c in self.cursors.cursors for gate in c.gates.values())

    @property
    def holds_something(self) -> bool:
        return any(self.position.values()) or bool(self.cursors.marks())

    @property
    def is_cut(self) -> bool:
        """Whether its files end before its last cursor."""
        return falls_short(self.cursors.cursors, self.position)

    @property
    def took_nothing(self) -> bool:
        """Whether that is why it is empty, and not that its records are elsewhere or lost."""
        sends_only = isinstance(self.reader, SpoolReader) and self.reader.is_stale()
        is_there = self.reader is not None and not self.is_gone and not sends_only
        return is_there and not self.points and not self.is_cut

    def survey(self) -> None:
        if self.reader is not None:
            self.position = self.reader.position()
            for record in self.reader.read():
                self.points.update(series_key(record, *item) for item in record.items())

    def worth(self, series: SeriesKey) -> tuple[Any, ...]:
        """The store with the highest worth has the best copy of a series."""
        exactness = self.reader.exactness if self.reader else 0
        return not self.reduces, self.current, self.points[series], not self.thinned, exactness


def source_of(name: str, store: StoreHooks, place: Mapping[str, Any] | None = None) -> Source:
    """A child of this launch. `place` is what `run.json` said of it before."""
    cursors = CursorFile(store.log_dir, store.kind).read()
    flags = (place["current"], place.get("thinned", False)) if place else (True, False)
    return Source(name, cursors, store.own_reader() or _StoreReader(store), *flags)


def stored_sources(children: Mapping[str, Any], run_dir: Path, rank: int) -> Iterator[Source]:
    """The stores among children that only `run.json` knows of."""
    for name, place in children.items():
        directory = child_dir(run_dir, place, rank)
        cursors = CursorFile(directory, place["kind"]).read()
        reader = reader_of(run_dir, place, rank)
        if reader or place.get("store") or cursors.marks():
            flags = place["current"], place.get("thinned", False), not directory.is_dir()
            yield Source(name, cursors, reader, *flags, is_unselected=reader is None)


def survey(sources: Sequence[Source], *, has_journal: bool) -> None:
    """Read each once. One that cannot be read is an error if nothing else can be."""
    errors = []
    for source in sources:
        try:
            source.survey()
        except OutsidePath:
            raise
        except Exception as error:
            errors.append(f"the records of {source.name!r} cannot be read: {error}")
            source.reader, source.position, source.points = None, {}, Counter()
    if errors and not has_journal and not any(source.points for source in sources):
        raise LoggingError(errors[0])
    for message in errors:
        warn(f"{message}. It is written anew from the others, and its files go to rewound/")
    if not any(source.current and source.points for source in sources):
        for source in sources:
            source.current |= source.holds_something


def line_of_marks(sources: Sequence[Source], known: Sequence[Mark]) -> list[Mark]:
    """The marks of the run, oldest first. `known` are those that the journal still has.

    A store that was dropped, or failing at a rewind, may hold marks that have been abandoned.
    """
    held = [marks for source in sources if source.current and (marks := source.cursors.marks())]
    lead = max(
        [*held, *([list(known)] if known else [])], key=lambda m: m[-1].wall_time, default=[]
    )
    for marks in held:
        if lead and any(mark.id == lead[-1].id for mark in marks[:-1]):
            lead = marks
    ids = {mark.id for mark in (*known, *lead)}
    line = {mark.id: mark for mark in (*lead, *known)}
    serials = {mark.serial for mark in line.values()}
    for mark in (mark for source in sources for mark in source.cursors.marks()):
        if (
            lead
            and mark.id not in ids
            and mark.serial not in serials
            and mark.serial < lead[-1].serial
        ):
            line[mark.id] = mark
            serials.add(mark.serial)
    return sorted(line.values(), key=lambda mark: mark.serial)
