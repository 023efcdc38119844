"""The lock that says a process is writing a run. The system drops it when that process dies."""

import fcntl
import time
from pathlib import Path

from composable_logs.core.errors import LoggingError, warn
from composable_logs.host import forks

_held: set["RunLock"] = set()


class RunLock:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._file = (directory / ".lock").open("ab")
        deadline = time.monotonic() + 2  # a reader holds it for a moment, a dying writer longer
        while True:
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() < deadline:
                    time.sleep(0.02)
                    continue
                self._file.close()
                here = any(lock._directory == directory for lock in _held)
                raise LoggingError(
                    f"{directory} is in use: a live process is still running it. "
                    + ("It is this one: close" if here else "Stop that process, or close")
                    + " its logger before you resume the run"
                ) from None
            except OSError as error:
                warn(f"{directory} cannot be locked ({error}), so a second writer goes unnoticed")
            break
        _held.add(self)

    def release(self) -> None:
        _held.discard(self)
        self._file.close()


def is_locked(directory: Path) -> bool:
    try:
        with (directory / ".lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _let_go() -> None:
    # A forked worker shares the lock, and might outlive a parent that is killed.
    for lock in list(_held):
        lock.release()


forks.call_in_workers(_let_go)
