"""`.<kind>-sums`: the size and checksum of each of a store's files when it was last synced."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from google_crc32c import extend as extend_crc

from composable_logs.core import disk

_CHUNK_BYTES = 1 << 18
#: A rewind nearly always goes to one of the last few syncs.
_RECENT_SYNCS = 4


class Extent(NamedTuple):
    """The beginning of a file: its frames, such as rows, its bytes and their CRC-32C."""

    frames: int = 0
    size: int = 0
    crc: int = 0

    def grown(self, data: bytes, frames: int) -> "Extent":
        return Extent(self.frames + frames, self.size + len(data), extend_crc(self.crc, data))

    def begins(self, file: BinaryIO) -> bool:
        """Whether a file begins with this. If so, it is left at the first byte after."""
        return extent_of(file, self.frames, self.size) == self


def extent_of(file: BinaryIO, frames: int, size: int, read: Extent | None = None) -> Extent:
    """Of the first `size` bytes, or of as many as there are. `read` is what lies behind already."""
    _, done, crc = read or Extent()
    while chunk := file.read(max(min(size - done, _CHUNK_BYTES), 0)):
        done, crc = done + len(chunk), extend_crc(crc, chunk)
    return Extent(frames, done, crc)


def beginnings_of(file: BinaryIO, extents: Iterable[Extent]) -> list[Extent]:
    """Those that a file begins with, in one pass. It is left after the longest that was given."""
    found, read = [], Extent()
    for extent in sorted(extents, key=lambda extent: extent.size):
        if (read := extent_of(file, extent.frames, extent.size, read)) == extent:
            found.append(extent)
    return found


class Sums:
    """A store's file of checksums. Each line has the extents that have changed."""

    def __init__(self, path: Path) -> None:
        self._lines = disk.JsonLines(path)
        self.exists = path.exists()
        self.extents: dict[str, Extent] = {}
        #: For each file, its extents in the last lines that there were at first.
        self.recent: dict[str, deque[Extent]] = defaultdict(lambda: deque(maxlen=_RECENT_SYNCS))
        self._is_sound = not self.exists
        with suppress(FileNotFoundError, ValueError, TypeError, AttributeError):
            for line in self._lines.documents():
                for name, extent in {n: Extent(*map(int, e)) for n, e in line.items()}.items():
                    self.extents[name] = extent
                    self.recent[name].append(extent)
            self._is_sound = True

    def add(self, extents: Mapping[str, Extent]) -> None:
        """It is not synced: a line that is lost only leaves more of a file unchecked."""
        if not self._is_sound:
            self.replace({**self.extents, **extents})
        elif extents:
            self._lines.add(extents)
            self.extents.update(extents)
            self.exists = True

    def replace(self, extents: Mapping[str, Extent]) -> None:
        self._lines.replace([extents])
        self.extents, self.exists, self._is_sound = dict(extents), True, True
