"""A head: the one object through which a writer's part of a run is found.

Everything else that a writer sends is written once, under a key that is never used again, and
counts only when a head names it. So replacing the head changes the run in one step.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from composable_logs.bucket.address import Address, is_plain_name
from composable_logs.core.errors import LoggingError
from composable_logs.core.mark import Mark
from composable_logs.run.manifest import FILE_NAME

LAYOUT_VERSION = 1
#: The writer that is rank 0. Its head is `run.json`.
JOB = "rank0"
_WRITER = re.compile(r"rank[1-9]\d*|script-[\w-]+", re.ASCII)


class Piece(NamedTuple):
    """An object that holds the next bytes of a file. `level` counts how often it was merged."""

    key: str
    size: int
    crc: int
    level: int = 0


class Part(NamedTuple):
    """One file of a checkpoint."""

    size: int
    mtime_ns: int
    crc: int = 0


@dataclass(frozen=True)
class Saved:
    """A checkpoint in the bucket, and where its mark says that it lies on disk."""

    key: str
    #: By their paths within it. A checkpoint that is one file has the path "".
    parts: dict[str, Part]
    path: str
    path_in_run: str | None
    full_path: str | None
    #: Whether a later mark names the same place, with other contents.
    is_displaced: bool = False

    @classmethod
    def of(cls, mark: Mark, key: str, parts: dict[str, Part]) -> "Saved":
        """The objects under `key`, as that mark's checkpoint."""
        return cls(key, parts, str(mark.path), mark.path_in_run, mark.full_path)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Saved":
        parts = {name: Part(*map(int, part)) for name, part in document["parts"].items()}
        saved = cls(**{**document, "parts": parts})
        for path in filter(None, [saved.key, saved.path_in_run, *parts]):
            check_relative(path)
        return saved

    @property
    def place(self) -> str:
        return self.path_in_run or self.full_path or self.path

    @property
    def name(self) -> str:
        """The name of its file or directory."""
        return self.key.rpartition("/")[2]

    def key_of(self, name: str) -> str:
        return f"{self.key}/{name}" if name else self.key

    def mark(self, mark_id: str) -> Mark:
        """As much of its mark as it takes to find the file."""
        return Mark(
            mark_id, 0, 0, 0, path=self.path, path_in_run=self.path_in_run, full_path=self.full_path
        )


class Holder(NamedTuple):
    """The process that has written a head."""

    token: str
    machine: str
    pid: int
    stale_secs: float
    #: False once it has let go.
    holds: bool = True

    @property
    def beat_secs(self) -> float:
        """The time between two writes of its head."""
        return min(self.stale_secs / 6, 5.0)


@dataclass(frozen=True)
class Head:
    """What one writer has in the bucket."""

    #: The fields of `run.json`, in the job's head. Empty while a new run has only taken its name.
    run: dict[str, Any] = field(default_factory=dict)
    holder: Holder | None = None
    #: The attempt that has written it, from 1. 0 if it was no attempt, or one not yet in `run`.
    attempt: int = 0
    #: By their paths from the run's directory.
    files: dict[str, list[Piece]] = field(default_factory=dict)
    #: By the ids of their marks, oldest first.
    checkpoints: dict[str, Saved] = field(default_factory=dict)
    #: The counters of its newest mark.
    marked: tuple[int, ...] = ()
    #: How many media files the run had. Readers list them only when this has changed.
    media: int = 0

    @classmethod
    def parse(cls, data: bytes, address: Address) -> "Head":
        try:
            run = json.loads(data)
            if "bucket" not in run and "format_version" in run:
                raise LoggingError(
                    f"{address} was copied there from a local directory. Copy the run back to "
                    "open it: only a job whose root_dir is the bucket writes a run there"
                )
            own = run.pop("bucket")
            if own["version"] > LAYOUT_VERSION:
                raise LoggingError(f"{address} was written by a later release. Upgrade to open it")
            files = {
                check_relative(path): [Piece(check_relative(k), *map(int, n)) for k, *n in pieces]
                for path, pieces in own["files"].items()
            }
            saved = {check_relative(id): Saved.from_json(s) for id, s in own["checkpoints"].items()}
            holder, marked = Holder(*own["holder"]), tuple(own["marked"])
            return cls(run, holder, int(own["attempt"]), files, saved, marked, int(own["media"]))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise LoggingError(f"{address} is damaged, or is not ours: {error!r}") from error

    def dump(self, beat: int) -> bytes:
        """The `beat` makes each write differ from the last, and so gives it another tag."""
        own = {"version": LAYOUT_VERSION, "beat": beat, **vars(self)}
        own["checkpoints"] = {mark_id: vars(saved) for mark_id, saved in self.checkpoints.items()}
        run = own.pop("run")
        return json.dumps({**self.run, "bucket": own} if run else {"bucket": own}).encode()

    def keys(self) -> Iterator[str]:
        """The keys of all the objects that it names."""
        for pieces in self.files.values():
            yield from (piece.key for piece in pieces)
        for saved in self.checkpoints.values():
            yield from map(saved.key_of, saved.parts)


def head_key(writer: str) -> str:
    return FILE_NAME if writer == JOB else f"{writer}.json"


def writer_of(key: str) -> str | None:
    """The writer whose head has this key; None if the object is no head."""
    if key == FILE_NAME:
        return JOB
    writer = key.removesuffix(".json")
    return writer if writer != key and _WRITER.fullmatch(writer) else None


def rank_of(writer: str) -> int | None:
    """None for a script that appends."""
    return int(writer.removeprefix("rank")) if writer.startswith("rank") else None


def check_relative(path: str) -> str:
    if not all(map(is_plain_name, path.split("/"))):
        raise ValueError(f"{path!r} leads out of the run")
    return path
