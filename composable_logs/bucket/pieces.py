"""A file as a list of objects, since an object cannot be added to."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from google_crc32c import value as crc32c

from composable_logs.bucket.client import CHUNK_BYTES, Bucket, Missing, each
from composable_logs.bucket.files import write
from composable_logs.bucket.head import Piece
from composable_logs.core import disk
from composable_logs.core.errors import LoggingError

#: So many pieces of one level are sent again as one, which keeps the list short.
_MERGED = 16


def size_of(pieces: Sequence[Piece]) -> int:
    return sum(piece.size for piece in pieces)


def grown(
    bucket: Bucket, path: Path, pieces: list[Piece], end: int | None, new_key: Callable[[], str]
) -> Iterator[list[Piece]]:
    """Send a file's further bytes, up to `end` if given. It yields the list after each request."""
    with path.open("rb") as file:
        end = file.seek(0, 2) if end is None else end
        while (start := size_of(pieces)) < end:
            file.seek(start)
            if not (data := file.read(min(end - start, CHUNK_BYTES))):
                return
            kept, level = pieces, 0
            while merged := _to_merge(file, kept, level, CHUNK_BYTES - len(data)):
                kept, level, data = kept[: 1 - _MERGED], level + 1, merged + data
            bucket.put(key := new_key(), data)
            yield (pieces := [*kept, Piece(key, len(data), crc32c(data), level)])


def _to_merge(file: BinaryIO, pieces: list[Piece], level: int, room: int) -> bytes:
    """The bytes of the last pieces, if enough of them have this level and they fit in `room`.

    Otherwise none; also if they have been damaged on disk since they were sent.
    """
    last = pieces[1 - _MERGED :]
    if [piece.level for piece in last] != [level] * (_MERGED - 1) or size_of(last) > room:
        return b""
    file.seek(size_of(pieces) - size_of(last))
    parts = [file.read(piece.size) for piece in last]
    return b"".join(parts) if [*map(crc32c, parts)] == [piece.crc for piece in last] else b""


def intact_bytes(path: Path, pieces: Sequence[Piece]) -> int:
    """How far a local file is the same as the pieces, counting whole pieces."""
    if not path.is_file():
        return 0
    found = 0
    with path.open("rb") as file:
        for piece in pieces:
            if crc32c(file.read(piece.size)) != piece.crc:
                break
            found += piece.size
    return found


def fetch_rest(bucket: Bucket, path: Path, pieces: Sequence[Piece]) -> None:
    """Write the pieces that a file lacks. A reader of the file only ever sees it grow."""
    start, has, wanted = 0, intact_bytes(path, pieces), []
    for piece in pieces:
        wanted += [(start, piece)] if start + piece.size > has else []
        start += piece.size
    if not wanted:
        return
    disk.make_dir(path.parent)
    path.touch()
    with path.open("r+b") as file:
        for first in range(0, len(wanted), 8):
            batch = wanted[first : first + 8]
            file.seek(batch[0][0])
            file.writelines(each(lambda one: _content(bucket, one[1]), batch))
    disk.sync(path)


def fetch_exactly(bucket: Bucket, path: Path, pieces: Sequence[Piece]) -> None:
    """Make a file the same as the pieces, also if it is longer. A small one changes in one step."""
    size = size_of(pieces)
    if len(pieces) > 1:
        fetch_rest(bucket, path, pieces)
        if path.stat().st_size > size:
            os.truncate(path, size)
    elif not (path.is_file() and path.stat().st_size == size == intact_bytes(path, pieces)):
        write(path, b"".join(_content(bucket, piece) for piece in pieces))


def _content(bucket: Bucket, piece: Piece) -> bytes:
    try:
        data = b"".join(bucket.chunks(piece.key, piece.size))
    except Missing:
        raise Missing(f"{bucket.address / piece.key} is gone from the bucket") from None
    if crc32c(data) != piece.crc:
        raise LoggingError(f"{bucket.address / piece.key} is damaged: it fails its checksum")
    return data
