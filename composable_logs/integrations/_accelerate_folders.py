"""The folders that accelerate's `save_state` writes: our note in each, and when one is whole."""

import json
import os
import re
import shutil
import time
import zlib
from pathlib import Path
from typing import NamedTuple

from composable_logs.core import disk
from composable_logs.core.errors import LoggingError, announce
from composable_logs.run.manifest import Manifest

NOTE = "composable_logs.json"
_WAIT_SECS, _SHARD_WAIT_SECS = 10.0, 300.0


class Note(NamedTuple):
    """Where the logs stood when a checkpoint was saved."""

    #: Counts the checkpoints from 1. It is the epoch of the mark.
    number: int
    #: The highest step that the checkpoint includes.
    step: int
    #: The step for the next record that is given none.
    next_step: int


def begin(folder: Path) -> None:
    """An empty note says that the folder is being written, until `complete` replaces it."""
    disk.make_dir(folder)
    disk.write_json(folder / NOTE, None)


def complete(folder: Path, note: Note) -> None:
    for path in folder.rglob("*"):
        if path.exists():  # and is no dangling link
            disk.sync(path)
    disk.write_json(folder / NOTE, note._asdict())


def read_note(folder: Path) -> Note | None:
    """None for a checkpoint that was saved without our tracker."""
    if not (path := folder / NOTE).is_file():
        return None
    try:
        if (document := json.loads(path.read_bytes())) is not None:
            return Note(*(int(document[key]) for key in Note._fields))
    except (KeyError, TypeError, ValueError) as error:
        raise LoggingError(f"{path} is damaged: {error!r}") from error
    raise LoggingError(
        f"the checkpoint {folder} is not whole: its job ended while it was saving there. Load "
        "another. If each checkpoint has a folder of its own, log.checkpoint_path is always whole"
    )


def numbered(home: Path) -> dict[int, Path]:
    """The folders of automatic naming, oldest first."""
    matches = ((re.fullmatch(r"checkpoint_(\d+)", path.name), path) for path in home.glob("*"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def prune(home: Path, keep: int) -> None:
    """Leave the newest few. One that was cut short does not count as one of them."""
    whole = []
    for folder in numbered(home).values():
        try:
            if any(folder.iterdir()):
                read_note(folder)
                whole.append(folder)
        except LoggingError:
            continue
    for folder in set(numbered(home).values()) - set(whole[-keep:]):
        shutil.rmtree(folder)


class Receipts:
    """Files in the run by which the other ranks tell rank 0 that they have saved their part.

    Many loops call `save_state` on rank 0 alone, and a barrier would then never be passed.
    """

    def __init__(self, run_dir: Path, ranks: int) -> None:
        self._run_dir, self._attempt = run_dir, len(Manifest.read(run_dir).attempts)
        self._others = self._expected = set(range(1, ranks))

    def give(self, folder: Path, rank: int) -> None:
        self._file(folder, rank).touch()

    def collect(self, folder: Path, *, is_sharded: bool) -> None:
        """Unless the model is sharded, a rank that stays away is not waited for a second time."""
        wait = _SHARD_WAIT_SECS if is_sharded else _WAIT_SECS
        deadline = time.monotonic() + wait
        while True:
            came = {rank for rank in self._others if self._file(folder, rank).exists()}
            if came >= self._expected or time.monotonic() > deadline:
                break
            time.sleep(0.01)
        if missing := self._expected - came:
            late = f"rank {min(missing)} had not saved {folder} {wait:.0f} s after rank 0"
            if is_sharded:
                raise LoggingError(f"{late}, so it has no mark. Attach the tracker on every rank")
            announce(f"As {late}, checkpoints are marked without waiting for its random state")
        self._expected = came
        for rank in came:
            self._file(folder, rank).unlink()

    def _file(self, folder: Path, rank: int) -> Path:
        which = zlib.crc32(os.fsencode(folder.name))
        return self._run_dir / f".saved-{self._attempt}-{which:08x}-rank{rank}"
