"""Records from forked workers, on their way to the process that owns the run."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import orjson

from composable_logs.core import codec
from composable_logs.core.record import Record


class Inbox:
    """A nameless file that workers inherit. Unlike a pipe, it never makes a worker wait."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        flags = fcntl.fcntl(self._file, fcntl.F_GETFL)
        fcntl.fcntl(self._file, fcntl.F_SETFL, flags | os.O_APPEND)

    def send(self, record: Record, setting: str | None) -> None:
        # The line break in front sets it apart from whatever a killed worker left unfinished.
        line = b"\n" + orjson.dumps([codec.to_json(record), setting])
        with self._locked() as descriptor:
            os.write(descriptor, line)

    def receive(self) -> Iterator[tuple[Record, str | None]]:
        with self._locked() as descriptor:
            data = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
            os.ftruncate(descriptor, 0)
        for line in data.split(b"\n")[1:]:
            try:
                document, setting = orjson.loads(line)
            except orjson.JSONDecodeError:
                continue
            yield codec.from_json(document), setting

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _locked(self) -> Iterator[int]:
        fcntl.lockf(self._file, fcntl.LOCK_EX)  # held by a process, where flock's would be shared
        try:
            yield self._file.fileno()
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)
