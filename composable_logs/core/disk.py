"""Writes that a kill cannot leave half done."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from composable_logs.core import fence
from composable_logs.core.errors import FilesChanged, LoggingError


def sync(path: Path) -> None:
    """Put a file, or a directory's list of files, on the disk itself."""
    # Windows cannot open a directory, and syncs only a file that is open for writing.
    opens_directories = hasattr(os, "O_DIRECTORY")
    if not opens_directories and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if opens_directories else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_dir(path: Path) -> None:
    """Create a directory and its parents, durably."""
    if not path.is_dir():
        make_dir(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)


@contextmanager
def replacing(path: Path, draft_name: str | None = None) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` whole, or not at all."""
    # TensorBoard reads any file with "tfevents" in its name.
    draft = path.with_name(draft_name or f".{path.name.replace('tfevents', 'events')}.draft")
    fence.check(path)
    draft.unlink(missing_ok=True)  # a writer that was taken for dead may still have it open
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        fence.check(path)
        draft.replace(path)
    except BaseException:
        fence.check(path)  # the draft may be another's by now
        draft.unlink(missing_ok=True)
        raise
    sync(path.parent)


def write_json(path: Path, document: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(document, indent=2).encode() + b"\n")


def append(path: Path, data: bytes, after: int | None = None) -> None:
    """Add to a file, which must have `after` bytes. If that fails, the file is left as it was."""
    fence.check(path)
    with open(path, "ab", buffering=0) as file:
        size = file.tell()
        if after not in (None, size):  # only the open file can tell: it may just have been deleted
            raise FilesChanged.at(path)
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)
            raise


def size_of(path: Path) -> int:
    """0 for a file that is not there."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def shorten(path: Path, size: int) -> None:
    """Cut a file's end off, durably."""
    with path.open("r+b") as file:  # first, so that a file which another job has replaced is safe
        fence.check(path)
        file.truncate(size)
        os.fsync(file.fileno())


def lines(path: Path) -> Iterator[bytes]:
    """A file's whole lines. A last line with no line end was cut off, and is no data."""
    with path.open("rb") as file:
        for line in file:
            if line.endswith(b"\n") and not line.isspace():
                yield line


def drop_torn_line(path: Path) -> int:
    """Make a file of lines safe to add to. Returns the bytes left in it."""
    if not path.exists():
        return 0
    os.truncate(path, size := path.read_bytes().rfind(b"\n") + 1)
    return size


class JsonLines:
    """A small file of JSON documents, one a line, that grows at its end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._ends_whole = self._is_new = False

    def read(self) -> list[Any]:
        if not self.path.exists():
            return []
        try:
            return list(self.documents())
        except ValueError as error:
            raise LoggingError(f"{self.path} is damaged: {error}") from error

    def documents(self) -> Iterator[Any]:
        return map(json.loads, lines(self.path))

    def add(self, document: Any, after: int | None = None) -> int:
        """Returns the bytes that were added. `after` is as in `append`."""
        if not self._ends_whole:
            self._is_new = not drop_torn_line(self.path)
            self._ends_whole = True
        append(self.path, line := _line(document), after)
        return len(line)

    def sync(self) -> None:
        sync(self.path)
        if self._is_new:
            sync(self.path.parent)
            self._is_new = False

    def replace(self, documents: Iterable[Any]) -> int:
        """Returns the file's size."""
        data = b"".join(map(_line, documents))
        if not self.path.is_file() or self.path.read_bytes() != data:
            with replacing(self.path) as file:
                file.write(data)
        self._ends_whole = True
        return len(data)


def _line(document: Any) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode() + b"\n"
