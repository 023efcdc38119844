"""`.<kind>-sums`: the size and checksum of each of a store's files when it was last synced."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from google_crc32c import extend as extend_crc

from composable_logs.core import disk

_CHUNK_BYTES = 1 << 20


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


def extent_of(file: BinaryIO, frames: int, size: int) -> Extent:
    """Of the next `size` bytes, or of as many as there are."""
    extent = Extent(frames)
    while chunk := file.read(max(min(size - extent.size, _CHUNK_BYTES), 0)):
        extent = extent.grown(chunk, 0)
    return extent


class Sums:
    """The file. Each line has the extents that have changed."""

    def __init__(self, path: Path) -> None:
        self._lines = disk.JsonLines(path)
        self.exists = path.exists()
        self.extents: dict[str, Extent] = {}
        self._is_sound = not self.exists
        with suppress(FileNotFoundError, ValueError, TypeError, AttributeError):
            for line in self._lines.documents():
                self.extents.update({name: Extent(*map(int, e)) for name, e in line.items()})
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
