"""The lock that says a process is writing a run. The system drops it when that process dies."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from composable_logs.core.errors import LoggingError, announce, warn
from composable_logs.host import forks

_held: set["RunLock"] = set()


class RunInUse(LoggingError):
    """A live job is writing the run."""


class RunLock:
    """A job's lock keeps out all others. A `visitor`'s only makes a job that starts wait for it.

    A visitor is a process that takes appended records into the run. It does not make it look alive.
    """

    def __init__(self, directory: Path, *, visitor: bool = False) -> None:
        self._directory = directory
        self._file = (directory / ".lock").open("a+b")
        deadline = time.monotonic() + (0 if visitor else 2)  # a dying writer may still hold it
        has_said = False
        while True:
            try:
                fcntl.flock(
                    self._file, (fcntl.LOCK_SH if visitor else fcntl.LOCK_EX) | fcntl.LOCK_NB
                )
            except BlockingIOError:
                is_early = time.monotonic() < deadline
                if not visitor and (is_early or not is_locked(directory)):
                    if not (is_early or has_said):
                        announce(f"Waiting for a script to finish appending to {directory}")
                    has_said = not is_early
                    time.sleep(0.02)
                    continue
                self._file.close()
                here = any(lock._directory == directory for lock in _held)
                raise RunInUse(
                    f"{directory} is in use: a live process is still running it. "
                    + ("It is this one: close" if here else "Stop that process, or close")
                    + " its logger before you resume the run. To add results to it meanwhile, "
                    "use logging.append_to"
                ) from None
            except OSError as error:
                warn(f"{directory} cannot be locked ({error}), so a second writer goes unnoticed")
            break
        _held.add(self)

    def release(self) -> None:
        _held.discard(self)
        self._file.close()


def is_locked(directory: Path) -> bool:
    """Whether a job holds the lock."""
    try:
        with (directory / ".lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for a lock on a file, which the system drops when this process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        with suppress(OSError):  # a file system without locks, of which the run has warned
            fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            with suppress(OSError):  # closing would not do, if a worker was forked meanwhile
                fcntl.flock(file, fcntl.LOCK_UN)


def _let_go() -> None:
    # A forked worker shares the lock, and might outlive a parent that is killed.
    for lock in list(_held):
        lock.release()


forks.call_in_workers(_let_go)
