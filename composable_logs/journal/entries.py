"""The entries of a segment file: how one is framed, and finding the whole ones."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple

from google_crc32c import extend as extend_crc
from google_crc32c import value as crc32c

from composable_logs.core.errors import LoggingError

MAGIC = b"\xc1LOG"
_HEAD = struct.Struct("<4sBIQQQIIQI")
_CHECK = struct.Struct("<I")
HEAD_SIZE = _HEAD.size + _CHECK.size
_SEARCH_BYTES = 1 << 20
_MOST_KEPT_BYTES = 2048


class Damage(LoggingError):
    """A part of the journal cannot be read. The message names the file."""


class Kind(IntEnum):
    """What an entry is. `docs/format.md` has the contents of each."""

    #: Never written: it stands for entries that the numbers show to be lost.
    MISSING = 0
    BLOCK = 1
    #: A block with records that came after a mark and belong to its checkpoint.
    LATE_BLOCK = 2
    MARK = 3
    REWIND = 4
    #: Names the children that were failing when the mark before it was to be stored.
    EXCUSE = 5
    #: Names a child for which the entries before it no longer count.
    RESTART = 6
    #: Ends an import, with the position of each store that was read, and those left incomplete.
    IMPORT = 7
    #: A block of records that a script has appended. No rewind abandons them.
    APPENDED_BLOCK = 8


BLOCKS = (Kind.BLOCK, Kind.LATE_BLOCK, Kind.APPENDED_BLOCK)


class Head(NamedTuple):
    """The fixed fields at the front of an entry."""

    kind: int
    attempt: int
    #: Counts a rank's entries from 1, across segments.
    number: int
    #: The number of the latest rewind, and the last entry that it kept. Every entry repeats them,
    #: so that abandoned records do not come back if the rewind itself is damaged.
    rewind: int
    kept: int
    rows: int
    meta_size: int
    body_size: int
    crc: int


class Entry(NamedTuple):
    """An entry and where it lies. It may come with its payload, which is then known to be sound."""

    head: Head
    path: Path
    offset: int
    payload: bytes | None = None

    @property
    def number(self) -> int:
        return self.head.number

    @property
    def end(self) -> int:
        return self.offset + HEAD_SIZE + self.head.meta_size + self.head.body_size

    def read(self) -> tuple[memoryview, memoryview]:
        """Its JSON part and its binary part."""
        if self.head.kind == Kind.MISSING:
            raise Damage(f"{self.path} is damaged, or a segment is gone: {self._lost()}")
        if (payload := self.payload) is None:
            try:
                with self.path.open("rb", buffering=0) as file:
                    file.seek(self.offset + HEAD_SIZE)
                    payload = file.read(self.head.meta_size + self.head.body_size)
            except OSError as error:
                raise Damage(f"{self.path} cannot be read: {error}") from error
            if crc32c(payload) != self.head.crc:
                raise Damage(f"{self.path} fails a checksum: {self._lost()}")
        view = memoryview(payload)
        return view[: self.head.meta_size], view[self.head.meta_size :]

    def is_intact(self) -> bool:
        try:
            self.read()
        except Damage:
            return False
        return True

    def _lost(self) -> str:
        return f"entry {self.number}, at byte {self.offset}, is lost"


def unchecked_metas(found: Iterable[Entry]) -> Iterator[bytes]:
    """The JSON parts alone. The checksum is of both parts, so these may be damaged."""
    for path, own in groupby(found, lambda entry: None if entry.payload else entry.path):
        if path is None:
            yield from (bytes(entry.read()[0]) for entry in own)
            continue
        with suppress(OSError), path.open("rb", buffering=0) as file:
            for entry in own:
                file.seek(entry.offset + HEAD_SIZE)
                yield file.read(entry.head.meta_size)


def missing(number: int, path: Path, offset: int) -> Entry:
    return Entry(Head(Kind.MISSING, 0, number, 0, 0, 0, 0, 0, 0), path, offset)


def token_of(segment: Path) -> str:
    """The random last part of a segment's name."""
    return segment.name[-16:-8]


def pack_head(head: Head, segment: Path) -> bytes:
    fields = _HEAD.pack(MAGIC, *head)
    return fields + _CHECK.pack(extend_crc(_seed(segment), fields))


def scan(segment: Path, offset: int = 0) -> list[Entry]:
    """The entries from an offset on. Those at the end that are torn are left out."""
    try:
        with segment.open("rb") as file:
            found = list(_entries(file, segment, offset))
    except OSError as error:
        raise Damage(f"{segment} cannot be read: {error}") from error
    while found and not found[-1].is_intact():
        found.pop()
    return found


class Scans:
    """Spares a job, which reads its journal several times, the segments that have not changed."""

    def __init__(self) -> None:
        self._found: dict[Path, tuple[tuple[int, ...], list[Entry]]] = {}

    def of(self, segment: Path, offset: int) -> list[Entry]:
        """As `scan`."""
        with suppress(OSError):
            facts = segment.stat()
            stamp = offset, facts.st_ino, facts.st_size, facts.st_ctime_ns
            if (known := self._found.get(segment)) is None or known[0] != stamp:
                known = self._found[segment] = stamp, scan(segment, offset)
            return known[1]
        return scan(segment, offset)  # which says what is wrong


def _entries(file: BinaryIO, segment: Path, offset: int) -> Iterator[Entry]:
    size, seed = file.seek(0, 2), _seed(segment)
    while offset + HEAD_SIZE <= size:
        file.seek(offset)
        fields, check = file.read(_HEAD.size), file.read(_CHECK.size)
        if check == _CHECK.pack(extend_crc(seed, fields)):
            entry = Entry(Head(*_HEAD.unpack(fields)[1:]), segment, offset)
            if entry.end <= size:
                yield _with_payload(entry, file) if entry.head.kind not in BLOCKS else entry
                offset = entry.end
                continue
        offset = _next_magic(file, offset + 1, size)


def _with_payload(entry: Entry, file: BinaryIO) -> Entry:
    """Marks are read again and again, so a small one that is sound is kept at hand."""
    size = entry.head.meta_size + entry.head.body_size
    if size <= _MOST_KEPT_BYTES and crc32c(payload := file.read(size)) == entry.head.crc:
        return Entry(*entry[:3], payload)
    return entry


def _next_magic(file: BinaryIO, offset: int, size: int) -> int:
    step = 256  # grows, so that neither many near hits nor one far hit takes long
    while offset < size:
        file.seek(offset)
        if (at := file.read(step + len(MAGIC)).find(MAGIC)) >= 0:
            return offset + at
        offset, step = offset + step, min(2 * step, _SEARCH_BYTES)
    return size


def _seed(segment: Path) -> int:
    """With the segment's token in each checksum, no logged value can pass for an entry."""
    return int(token_of(segment), 16)
