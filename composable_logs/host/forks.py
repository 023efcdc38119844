"""Forked workers: their records go to the process that made the logger."""

import atexit
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO
from weakref import WeakSet

import orjson

from composable_logs.core import codec
from composable_logs.core.errors import LoggingError
from composable_logs.core.record import Record

_inboxes: WeakSet["Inbox"] = WeakSet()
_in_workers: list[Callable[[], None]] = []


class Inbox:
    """A nameless file that workers inherit. Unlike a pipe, it never makes a worker wait.

    It is made at the first fork, unless `enabled` is false. `on_fork` is then called in each
    worker, and `at_exit` in the owner if it ends with records unread.
    """

    def __init__(
        self, on_fork: Callable[[], None], at_exit: Callable[[], None], *, enabled: bool = True
    ) -> None:
        self._on_fork, self._at_exit, self._enabled = on_fork, at_exit, enabled
        self._owner = os.getpid()
        self._file: IO[bytes] | None = None
        _inboxes.add(self)

    @property
    def in_worker(self) -> bool:
        return os.getpid() != self._owner

    def owner_is_alive(self) -> bool:
        try:
            os.kill(self._owner, 0)
        except OSError:
            return False
        return True

    def take_over(self) -> None:
        """Make this process the owner of a logger that no other has opened."""
        self._owner, self._file = os.getpid(), None

    def send(self, record: Record, gate: str | None) -> None:
        if self._file is None:
            raise LoggingError("a forked worker cannot log, as logging.process_hooks is false")
        # The line break in front sets it apart from whatever a killed worker left unfinished.
        line = b"\n" + orjson.dumps([codec.to_json(record), gate])
        with _locked(self._file) as descriptor:
            os.write(descriptor, line)

    def receive(self) -> Iterator[tuple[Record, str | None]]:
        if self._file is None:
            return
        with _locked(self._file) as descriptor:
            data = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
            os.ftruncate(descriptor, 0)
        for line in data.split(b"\n")[1:]:
            try:
                document, gate = orjson.loads(line)
            except orjson.JSONDecodeError:
                continue
            yield codec.from_json(document), gate

    def close(self) -> None:
        _inboxes.discard(self)
        atexit.unregister(self._read_at_exit)
        file, self._file = self._file, None
        if file:
            file.close()

    def before_fork(self) -> None:
        import fcntl  # Windows lacks it, and has no forks either

        if self._enabled and self._file is None:
            self._file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
            flags = fcntl.fcntl(self._file, fcntl.F_GETFL)
            fcntl.fcntl(self._file, fcntl.F_SETFL, flags | os.O_APPEND)
            atexit.register(self._read_at_exit)

    def after_fork(self) -> None:
        self._on_fork()

    def _read_at_exit(self) -> None:
        if not self.in_worker and self._file and os.fstat(self._file.fileno()).st_size:
            self._at_exit()


@contextmanager
def _locked(file: IO[bytes]) -> Iterator[int]:
    import fcntl

    fcntl.lockf(file, fcntl.LOCK_EX)  # held by a process, where flock's would be shared
    try:
        yield file.fileno()
    finally:
        fcntl.lockf(file, fcntl.LOCK_UN)


def call_in_workers(action: Callable[[], None]) -> None:
    """Have each process that is forked from now on begin with this."""
    _in_workers.append(action)


def call_at_forks(**actions: Callable[[], None]) -> None:
    """`os.register_at_fork`, where there are forks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**actions)


def _before_fork() -> None:
    for inbox in list(_inboxes):
        inbox.before_fork()


def _after_fork() -> None:
    for action in (*_in_workers, *(inbox.after_fork for inbox in list(_inboxes))):
        action()


call_at_forks(before=_before_fork, after_in_child=_after_fork)
