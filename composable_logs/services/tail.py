"""Reading a spool as it grows, and telling whether it still begins with what was read before."""

import hashlib
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import orjson

from composable_logs.core import codec
from composable_logs.core.record import Record

_BATCH_BYTES = 1 << 17
_BLOCK_BYTES = 1 << 20


class Place(NamedTuple):
    """A beginning of a spool, known by its content."""

    records: int
    size: int
    digest: str


START = Place(0, 0, hashlib.sha256().hexdigest())


class Tail:
    """It keeps its file open. A rewind puts a new file in its place, so the two never mix."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        self._hash = hashlib.sha256()
        self.place = START

    def go_to(self, place: Place) -> bool:
        """Whether the spool begins with that content. If it does not, go to its start."""
        if place == self.place:
            return True
        self._hash, self.place = hashlib.sha256(), START
        seen, file, wanted = hashlib.sha256(), self._at_place(), place.size
        while file and wanted and (block := file.read(min(wanted, _BLOCK_BYTES))):
            seen.update(block)
            wanted -= len(block)
        if seen.hexdigest() == place.digest:
            self._hash, self.place = seen, place
        return self.place == place

    def take(self) -> list[Record]:
        """The next whole records: about a batch's bytes, or one record if that is larger."""
        file = self._at_place()
        lines = file.readlines(_BATCH_BYTES) if file else []
        if lines and not lines[-1].endswith(b"\n"):
            lines.pop()
        try:
            records = [codec.from_json(orjson.loads(line)) for line in lines if not line.isspace()]
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{self._path} is damaged: {error!r}") from error
        self._hash.update(data := b"".join(lines))
        count, size, _ = self.place
        self.place = Place(count + len(records), size + len(data), self._hash.hexdigest())
        return records

    def count_rest(self) -> int:
        file, count = self._at_place(), 0
        while file and (block := file.read(_BLOCK_BYTES)):
            count += block.count(b"\n")
        return count

    def _at_place(self) -> BinaryIO | None:
        if self._file is None and self._path.exists():
            self._file = self._path.open("rb")
        if self._file:
            self._file.seek(self.place.size)
        return self._file

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()
