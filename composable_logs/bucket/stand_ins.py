"""Checkpoints that are in the bucket and not on this disk.

Each has a small note in its place, from which it is fetched when it is needed. A trainer so finds
the files that it has saved, and when it deletes one, the checkpoint can go from the bucket too.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from google_crc32c import extend as extend_crc

from composable_logs.bucket.address import BOOKKEEPING, Address
from composable_logs.bucket.client import Bucket, Missing, each
from composable_logs.bucket.files import draft_name, remove
from composable_logs.bucket.head import Part, Saved
from composable_logs.core import disk
from composable_logs.core.errors import LoggingError
from composable_logs.core.options import PathText
from composable_logs.run.lock import locked

#: The note of a checkpoint that is a directory.
_NOTE_FILE = "IN-THE-BUCKET.txt"
_FIRST_LINE = b"This is no checkpoint. It stands for one that any client can fetch from:\n"


class StandIn(NamedTuple):
    """The note in a checkpoint's place: the run's address, and the objects that it stands for."""

    run: Address
    saved: Saved

    @classmethod
    def at(cls, path: Path) -> "StandIn | None":
        try:
            with (path / _NOTE_FILE if path.is_dir() else path).open("rb") as file:
                if file.read(len(_FIRST_LINE)) != _FIRST_LINE:
                    return None
                run, saved = json.loads(file.readlines()[-1])
        except (OSError, ValueError):  # a mark's path may be any text
            return None
        return cls(Address(*run), Saved.from_json(saved))

    @property
    def address(self) -> Address:
        return self.run / self.saved.key

    def put(self, path: Path) -> None:
        """Write the note. It gets the checkpoint's own time, as trainers may sort by that."""
        saved, draft = self.saved, path.with_name(draft_name())
        note = draft if "" in saved.parts else draft / _NOTE_FILE
        disk.make_dir(note.parent)
        text = f"{self.address}\n{json.dumps([self.run, vars(saved)])}\n"
        note.write_bytes(_FIRST_LINE + text.encode())
        for made in (note, draft):
            _set_time(made, min(part.mtime_ns for part in saved.parts.values()))
        _move(draft, path)

    def fetch(self, path: Path) -> None:
        """Put the checkpoint at a path, whole or not at all."""
        bucket, draft = Bucket(self.run), path.with_name(f".{path.name}.fetching")
        remove(draft)

        def fetch_part(name: str) -> None:
            part, key, crc = self.saved.parts[name], self.saved.key_of(name), 0
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            with (draft / name).open("wb") as file:
                for chunk in bucket.chunks(key, part.size):
                    file.write(chunk)
                    crc = extend_crc(crc, chunk)
            if crc != part.crc:
                raise LoggingError(f"{self.run / key} is damaged: it fails its checksum")
            disk.sync(draft / name)
            _set_time(draft / name, part.mtime_ns)

        try:
            each(fetch_part, list(self.saved.parts))
            for folder in (one for one in (draft, *draft.rglob("*")) if one.is_dir()):
                _set_time(folder, max(part.mtime_ns for part in self.saved.parts.values()))
            _move(draft, path)
        except Missing:
            raise LoggingError(
                f"the checkpoint {self.address} is no longer kept. Set logging.resume_epoch to "
                "one that is: composable-logs show lists them"
            ) from None
        finally:
            remove(draft)


def fetch_if_stand_in(path: PathText | None, run_dir: Path) -> None:
    """Replace a stand-in with its checkpoint. Of several ranks, one fetches and the others wait."""
    if path and StandIn.at(place := Path(path)):
        with locked(run_dir / BOOKKEEPING / "fetch-lock"):
            if stand_in := StandIn.at(place):
                stand_in.fetch(place)


def whereabouts(checkpoint: Path | None) -> str | None:
    """Where a user finds a checkpoint: at its path, or else at its address."""
    if checkpoint is None:
        return None
    return str(stand_in.address if (stand_in := StandIn.at(checkpoint)) else checkpoint)


def parts_at(path: Path) -> dict[str, Part]:
    """A checkpoint's files as they are now, with no checksums. Empty if there is none."""
    found = {}
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.is_file():
            facts, name = file.stat(), "" if file == path else file.relative_to(path).as_posix()
            found[name] = Part(facts.st_size, facts.st_mtime_ns)
    return found


def are_alike(one: Mapping[str, Part], other: Mapping[str, Part]) -> bool:
    return {n: p[:2] for n, p in one.items()} == {n: p[:2] for n, p in other.items()}


def is_at(path: Path, saved: Saved) -> bool:
    """Whether the checkpoint is there, or its note."""
    stand_in = StandIn.at(path)
    return stand_in.saved.key == saved.key if stand_in else are_alike(parts_at(path), saved.parts)


def _set_time(path: Path, nanoseconds: int) -> None:
    os.utime(path, ns=(nanoseconds, nanoseconds))


def _move(draft: Path, path: Path) -> None:
    """Put the draft at `path`. What is there moves away first, unless both are files."""
    old = path.with_name(draft_name())
    if path.is_dir() or (draft.is_dir() and path.exists()):
        path.rename(old)
    draft.replace(path)
    remove(old)
