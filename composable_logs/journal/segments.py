"""Writing a rank's segment files. No byte is changed once it is written."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from google_crc32c import value as crc32c

from composable_logs.core import disk, fence
from composable_logs.journal import blocks, entries, media_files
from composable_logs.journal.chain import new_segment
from composable_logs.journal.entries import Entry, Head, Kind
from composable_logs.journal.history import History
from composable_logs.journal.rows import Note, Row, note_row

_SEGMENT_BYTES = 64 << 20
_UNWRITTEN = "unwritten.segment"


class Draft(NamedTuple):
    """An entry that has yet to be given a number and a place."""

    kind: int
    rows: int
    meta_size: int
    payload: bytes
    files: dict[str, bytes]


def drafts_of(rows: Iterable[Row]) -> Iterator[Draft]:
    """Rows cut into blocks, with the notes in their places between them."""
    block: list[Row] = []
    room, kind = 1.0, Kind.BLOCK
    for shape, alike in groupby(rows, itemgetter(0)):
        for row in alike:
            fits = shape is not None and shape.appended == (kind == Kind.APPENDED_BLOCK)
            if block and (room <= 0 or not fits):
                yield _block(block, kind)
                block, room, kind = [], 1.0, Kind.BLOCK
            if shape is None:
                yield row[2] if isinstance(row[2], Draft) else _note(row[2])
                continue
            before, most = len(block), shape.rows_per_block
            block.append(row)
            block += islice(alike, math.ceil(room * most) - 1)  # noqa: B031
            room -= (len(block) - before) / most
            if shape.appended or shape.late:
                kind = Kind.APPENDED_BLOCK if shape.appended else Kind.LATE_BLOCK
    if block:
        yield _block(block, kind)


def copy_of(entry: Entry, on_damage: blocks.OnDamage) -> Row:
    """An entry of another journal, with its media."""
    meta, body = map(bytes, entry.read())
    files = blocks.files_of(entry, on_damage) if b'"sha256"' in meta else {}
    return None, b"", Draft(entry.head.kind, entry.head.rows, len(meta), meta + body, files)


def with_rows(history: History, rows: Iterable[Row]) -> History:
    """For reading: a journal as it will be once it has these rows. Nothing is written."""
    added, rewind = [], (history.rewind, history.kept)
    for number, draft in enumerate(drafts_of(rows), history.end + 1):
        head = _head(draft, 0, number, rewind)
        added.append(Entry(head, history.dir / _UNWRITTEN, 0, draft.payload))
    return History(history.dir, [*history.written, *added])


def _head(draft: Draft, attempt: int, number: int, rewind: tuple[int, int]) -> Head:
    sizes = draft.meta_size, len(draft.payload) - draft.meta_size
    return Head(draft.kind, attempt, number, *rewind, draft.rows, *sizes, crc32c(draft.payload))


def _block(rows: list[Row], kind: Kind) -> Draft:
    files: dict[str, bytes] = {}
    meta, body = blocks.encode(rows, files)
    return Draft(kind, len(rows), len(meta), meta + body, files)


def _note(note: Note) -> Draft:
    # Not orjson: an open window may hold a NaN or a huge integer.
    meta, body = (json.dumps(part, separators=(",", ":")).encode() for part in note[1:])
    return Draft(note.kind, 0, len(meta), meta + (body if note.body else b""), {})


class Segments:
    """The files that one attempt adds to a rank's journal. One thread uses it at a time."""

    def __init__(self, history: History, rank: int, attempt: int) -> None:
        self.dir = history.dir
        self._rank, self._attempt = rank, attempt
        #: The number of the last entry that was written, and of the last that is surely on disk.
        self.end, self.synced = history.end, 0
        #: The tokens of the journal's segments; and one that was deleted or changed while in use.
        self.tokens = tuple(history.tokens)
        self.harmed: Path | None = None
        self._rewind = history.rewind, history.kept
        self._path: Path | None = None
        self._size = 0
        # The attempt before may have been killed with its last entries still in the system's cache.
        self._unsynced: set[Path] = {entry.path for entry in history.written[-1:]}

    def add(self, draft: Draft) -> Entry:
        """If this raises, the same draft can be added again, and goes into a new segment."""
        self._store_files(draft)
        head = _head(draft, self._attempt, self.end + 1, self._rewind)
        fence.check(self.dir)
        path, offset, self._path = self._path, self._size, None
        if path is not None and disk.size_of(path) != offset:
            path, self.harmed = None, path
        if path is None or offset > _SEGMENT_BYTES:
            path, offset = self._new_path(), 0
        try:
            with path.open("ab") as file:
                file.write(entries.pack_head(head, path) + draft.payload)
        except OSError:
            if not offset:  # it holds no entry
                with suppress(OSError):
                    path.unlink()
            raise
        if not offset:
            self.tokens += (entries.token_of(path),)
        entry = Entry(head, path, offset, draft.payload)
        self._path, self._size, self.end = path, entry.end, head.number
        self._unsynced.add(path)
        return entry

    def add_at_once(
        self, rows: Iterable[Row], kept: int | None, progress: Callable[[], None]
    ) -> None:
        """Add a segment whole or not at all. With `kept`, it begins with a rewind to that entry."""
        number, rewind = self.end, self._rewind
        parts = [drafts_of(rows)]
        if kept is not None:
            rewind = number + 1, kept
            parts.insert(0, drafts_of([note_row(Note(Kind.REWIND, {"kept": kept}))]))
        path = self._new_path()
        with disk.replacing(path, draft_name=f".rank{self._rank}.draft") as file:
            for draft in (draft for part in parts for draft in part):
                self._store_files(draft)
                head = _head(draft, self._attempt, number := number + 1, rewind)
                file.write(entries.pack_head(head, path) + draft.payload)
                progress()
            self.sync()
            size = file.tell()
        self.tokens += (entries.token_of(path),)
        self._path, self._size, self._rewind = path, size, rewind
        self.end = self.synced = number

    def sync(self) -> None:
        fence.check(self.dir)  # a checkpoint is written only after a sync
        for path in self._unsynced:
            with suppress(FileNotFoundError):  # a reader finds that it is gone, and says so
                disk.sync(path)
        self._unsynced, self.synced = set(), self.end

    def _new_path(self) -> Path:
        self._make_dir()
        self._unsynced.add(self.dir)
        return new_segment(self.dir, self._rank, self.tokens)

    def _store_files(self, draft: Draft) -> None:
        for name, content in draft.files.items():
            self._make_dir()
            media_files.store(self.dir, name, content)

    def _make_dir(self) -> None:
        """Not its parents: a run that was moved or deleted must not grow again in its old place."""
        if not self.dir.is_dir():
            self.dir.mkdir(exist_ok=True)
            self._unsynced.add(self.dir.parent)
