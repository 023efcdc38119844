"""Reading what a service is to get as it grows, and telling whether it still begins as it did."""

import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

import orjson

from composable_logs.core import codec, disk
from composable_logs.core.errors import LoggingError
from composable_logs.core.record import Record
from composable_logs.journal import blocks
from composable_logs.journal.history import History, Scanner, report, with_records

_BATCH_BYTES = 1 << 17

#: Yields records from the first, and None whenever there are no more for now.
Feed: TypeAlias = Iterator[Record | None]


class Place(NamedTuple):
    """The first so many records, known by the size and the hash of their JSON lines."""

    records: int
    size: int
    digest: str


START = Place(0, 0, hashlib.sha256().hexdigest())


def journal_feed(directory: Path, rank: int, child: str, until: int | None) -> Feed:
    """What a child took, up to an entry or else as the journal grows. It stops at a new rewind."""
    scanner = Scanner(directory, rank)
    history = History(directory, scanner.new_entries())
    if scanner.strays:
        raise LoggingError(
            f"{directory} has segments of two runs, or of two copies of one. load_run names those "
            "to move away"
        )
    trouble = child in history.incomplete and f"{directory} lacks some of its records"
    if until is not None:
        history = history.until(until, at_least=until)
    # With fewer records than were sent, a whole remote run would be superseded.
    if cause := trouble or history.first_damage():
        raise LoggingError(
            f"{cause}. To send what the backends' files have, resume the run, or run: "
            f"composable-logs replay RUN --to {child}"
        )
    yield from history.records(child, report)
    while True:
        yield None
        new = scanner.new_entries() if until is None else []
        if any(entry.head.rewind != history.rewind for entry in new):
            until = history.end
            continue
        for entry in with_records(new):
            yield from blocks.taken_by(child, blocks.tables_in(entry, report), report)


def spool_feed(path: Path) -> Feed:
    """For a run in format 1, where the child kept a copy of its own."""
    try:
        for line in disk.lines(path) if path.exists() else ():
            yield codec.from_json(orjson.loads(line))
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    while True:
        yield None


class Tail:
    """A reader of a feed, which knows its `place` there."""

    place: Place

    def __init__(self, feed: Callable[[], Feed]) -> None:
        self._open = feed
        self._start_again()

    def go_to(self, place: Place) -> bool:
        """Whether the records begin with that content. If they do not, go to their start."""
        if place.records < self.place.records:
            self._start_again()
        while self.place.records < place.records and self.take(place.records - self.place.records):
            pass
        if not (found := self.place == place):
            self._start_again()
        return found

    def take(self, most: int | None = None) -> list[Record]:
        """The next records: about a batch's bytes, or one record if that is larger."""
        records: list[Record] = []
        size = 0
        while size < _BATCH_BYTES and len(records) != most and (record := self._next()):
            self._hash.update(line := codec.to_line(record))
            records.append(record)
            size += len(line)
        count = self.place.records + len(records)
        self.place = Place(count, self.place.size + size, self._hash.hexdigest())
        return records

    def rest(self) -> Iterator[Record]:
        """The records that follow. The place is not kept up, so the tail is of no further use."""
        return iter(self._next, None)

    def _next(self) -> Record | None:
        # The first None may date from the feed's last look at the journal. Asking again looks anew.
        return next(self._feed) or next(self._feed)

    def _start_again(self) -> None:
        self._feed, self._hash, self.place = self._open(), hashlib.sha256(), START
