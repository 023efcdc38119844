"""The sign that a writer may have left something here which the bucket lacks."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from composable_logs.bucket.address import BOOKKEEPING
from composable_logs.bucket.files import remove
from composable_logs.core import disk
from composable_logs.run.lock import RunLock, is_locked

_DIR_NAME = "unsent"
_GONE_FILE, _DELETED_FILE = "gone.json", "deleted"


class Unsent:
    """A locked directory of one process, which also holds its snapshots.

    It is removed once everything has been sent.
    """

    def __init__(self, run_dir: Path, writer: str, token: str, stale_secs: float) -> None:
        earlier = _dirs(run_dir, writer)
        self.dir = run_dir / BOOKKEEPING / _DIR_NAME / f"{writer}.{token}"
        disk.make_dir(self.dir)
        self._lock = RunLock(self.dir, stale_secs=stale_secs)
        #: The marks whose checkpoints an earlier process would have pruned, had it got through.
        self.gone: set[str] = set()
        self.is_left = False
        for directory in earlier:
            with suppress(FileNotFoundError):
                self.gone.update(json.loads((directory / _GONE_FILE).read_bytes()))
            remove(directory)

    def leave(self, gone: Iterable[str]) -> None:
        """Note the marks that are `gone`, and unlock. After `remove`, nothing is written."""
        self.is_left = True
        with suppress(OSError):
            if marks := sorted(gone):
                disk.write_json(self.dir / _GONE_FILE, marks)
        self._lock.release()

    def note_deletion(self) -> None:
        """The job has seen its run vanish from the bucket."""
        with suppress(OSError):
            (self.dir / _DELETED_FILE).touch()

    def remove(self) -> None:
        self._lock.release()
        remove(self.dir)


def has_unsent(run_dir: Path, writer: str = "*") -> bool:
    return bool(_dirs(run_dir, writer))


def saw_a_deletion(run_dir: Path, writer: str) -> bool:
    return any((directory / _DELETED_FILE).exists() for directory in _dirs(run_dir, writer))


def forget(run_dir: Path, writer: str) -> None:
    for directory in _dirs(run_dir, writer):
        remove(directory)


def writers_that_left(run_dir: Path) -> list[str]:
    """The writers that have something unsent, and no process that still sees to it."""
    found = _dirs(run_dir, "*")
    return sorted({one.stem for one in found} - {one.stem for one in found if is_locked(one)})


def _dirs(run_dir: Path, writer: str) -> list[Path]:
    return list((run_dir / BOOKKEEPING / _DIR_NAME).glob(f"{writer}.*"))
